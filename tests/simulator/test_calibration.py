import pytest

from tests.synthetic import FACTS, closed_stage, lengths_of, record, recorded
from tokenplan.scenarios.profile import Profile, load_profile
from tokenplan.scenarios.sla import parse_rule
from tokenplan.simulator.calibration import fit_profile

RULES = [parse_rule("ttft p99 <= 5s")]
LENGTHS = lengths_of({"median": 300, "p99": 900}, {"median": 30, "p99": 60})
STEP = {"base": "12ms", "per_prefill_token": "50us", "per_decode_sequence": "300us"}


def fitted(truth):
    stages = [closed_stage(truth, LENGTHS, users, 30 * users) for users in (1, 4, 16, 32)]
    return fit_profile(stages, stages[2], RULES, FACTS)


def test_the_fit_recovers_the_costs_that_made_the_data(tmp_path):
    profile = fitted(Profile(step=STEP, ingress="5ms"))
    assert profile.step.base_s == pytest.approx(0.012, rel=0.05)
    assert profile.step.per_prefill_token_s == pytest.approx(50e-6, rel=0.05)
    assert profile.step.per_decode_sequence_s + 350 * profile.step.per_kv_token_s == pytest.approx(300e-6, rel=0.1)
    assert profile.fit.worst_median_error < 0.05
    assert (profile.max_batch, "max_batch" in profile.fit.undetermined) == (32, True)
    (tmp_path / "profile.yaml").write_text(profile.to_yaml())
    assert load_profile(tmp_path / "profile.yaml").engine == profile.engine


def test_the_fit_finds_a_batch_limit_that_it_was_not_told():
    profile = fitted(Profile(step=STEP, max_batch=6))
    assert (profile.max_batch, "max_batch" in profile.fit.undetermined) == (6, False)


def test_a_tail_that_the_kernel_lacks_is_kept():
    stage = recorded([record(start_s=n, ttft_s=0.6 if n % 40 == 7 else 0.1) for n in range(400)])
    assert fit_profile([stage], stage, RULES, FACTS).fit.tail_gap["ttft_p99"] == pytest.approx(0.5, abs=0.03)


def test_a_stage_of_failures_fits_nothing():
    stage = recorded([record(start_s=n, outcome="failed" if n % 2 else "ok") for n in range(100)])
    assert fit_profile([stage], stage, RULES, FACTS) is None
