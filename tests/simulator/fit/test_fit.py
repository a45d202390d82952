"""Fits to data whose truth is known, because a profile made them."""

from pathlib import Path

import numpy as np
import pytest

from tests.synthetic import FACTS, closed_stage, lengths_of, record, recorded
from tokenplan.plan.evidence import fit_stages
from tokenplan.scenarios.profile import Profile, load_profile
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.traces.timings import RequestTable
from tokenplan.simulator.fit.fitting import fit_profile
from tokenplan.simulator.fit.replays import Replay
from tokenplan.simulator.fit.structure import Known
from tokenplan.simulator.fit.tail import with_tail_gap
from tokenplan.simulator.kernel.simulation import open_loop

LENGTHS = lengths_of({"median": 300, "p99": 900}, {"median": 30, "p99": 60})
STEP = {"base": "12ms", "per_prefill_token": "50us", "per_decode_sequence": "300us"}


def fitted(truth):
    return fit_stages([closed_stage(truth, LENGTHS, users, 30 * users) for users in (1, 4, 16, 32)], FACTS)


def test_the_fit_recovers_the_costs_that_made_the_data(tmp_path):
    profile = fitted(Profile(step=STEP, ingress="5ms"))
    assert profile.step.base_s == pytest.approx(0.012, rel=0.05)
    assert profile.step.per_prefill_token_s == pytest.approx(50e-6, rel=0.1)
    assert profile.step.per_decode_sequence_s + 350 * profile.step.per_kv_token_s == pytest.approx(300e-6, rel=0.15)
    assert (profile.fit.speed_error < 0.03, profile.warnings) == (True, [])
    assert (profile.max_batch, profile.kv_tokens, profile.fit.inferred) == (None, None, ())
    assert {"max_batch", "kv_tokens"} <= set(profile.fit.undetermined)
    assert profile.as_measured().max_batch == 32
    (tmp_path / "profile.yaml").write_text(profile.to_yaml())
    assert load_profile(tmp_path / "profile.yaml").engine == profile.engine


def test_a_profile_that_takes_hidden_tokens_for_a_quick_pace_does_not_vouch_for_tpot():
    """Ten tokens came 30 ms apart after 30 hidden ones. TTFT and E2E alone imply 6.9 ms a token, which is 77% less."""
    hidden = {"ttft_s": 1.0, "gap_s": 0.03, "tokens": 10, "output_tokens": 40, "hidden_tokens": 30, "timed_tokens": 9}
    profile = fit_stages([recorded([record(start_s=1.27 * at, **hidden) for at in range(90)], closes_s=115)], FACTS)
    [doubt] = profile.doubts([parse_rule("tpot p99 <= 40ms"), parse_rule("e2e p99 <= 2s")])
    assert "its TPOT is 77% too low" in doubt


def test_the_fit_finds_a_batch_limit_that_it_was_not_told():
    profile = fitted(Profile(step=STEP, max_batch=6))
    assert (profile.max_batch, profile.fit.inferred) == (6, ("max_batch",))


def table_of(truth, rate, seed=0, noise=0):
    rng = np.random.default_rng(seed)
    starts_s = np.cumsum(rng.exponential(1 / (rate * np.repeat([0.3, 1, 0.3, 1], 150))))
    lengths = lengths_of({"median": 400, "p99": 2000}, {"median": 150, "p99": 400}).draw(600, rng)
    run = open_loop(truth.engine, starts_s, lengths)
    wobble = np.exp(rng.normal(0, noise, 12)).repeat(50)
    return RequestTable(Path(), starts_s, lengths, run.each_s("ttft") * wobble, run.each_s("e2e") * wobble, 0)


def fit_table(table, **known):
    return fit_profile([Replay.of_table(table)], [], Known(**known), {"evidence": "imported"})


def test_the_fit_tells_a_kv_limit_from_a_batch_limit():
    by_memory = fit_table(table_of(Profile(step=STEP, kv_tokens=12_000), 12))
    by_count = fit_table(table_of(Profile(step=STEP, max_batch=20), 12))
    assert (by_memory.max_batch, by_memory.kv_tokens) == (None, pytest.approx(12_000, rel=0.05))
    assert (by_count.max_batch, by_count.kv_tokens) == (20, None)


def test_a_fitted_profile_predicts_a_load_that_it_never_saw():
    step = STEP | {"per_kv_token": "100ns", "per_attention_pair": "20ns", "saturating": "8ms"}
    truth = Profile(step=step, ingress="8ms", max_batch=64, token_budget=1024)
    profile = fit_table(table_of(truth, 6), max_batch=64, token_budget=1024)
    unseen = table_of(truth, 9, seed=1)
    run = open_loop(profile.engine, unseen.starts_s, unseen.lengths)
    for metric, measured_s in (("ttft", unseen.ttft_s), ("e2e", unseen.e2e_s)):
        assert np.percentile(run.each_s(metric), [50, 99]) == pytest.approx(
            np.percentile(measured_s, [50, 99]), rel=0.1
        )


def test_one_prompt_length_cannot_tell_the_costs_of_a_prompt_apart():
    stage = closed_stage(Profile(step=STEP), lengths_of(300, 30), 1, 100)
    assert {"per_decode_sequence", "per_kv_token", "ingress"} <= set(fit_stages([stage], FACTS).fit.undetermined)


def test_erratic_data_make_a_profile_that_says_so():
    [warning] = fit_table(table_of(Profile(step=STEP), 3, noise=0.6)).warnings
    assert "too poor to plan on" in warning


def test_a_tail_that_the_kernel_lacks_is_kept():
    stage = recorded([record(start_s=n, ttft_s=0.6 if n % 40 == 7 else 0.1) for n in range(400)])
    profile = with_tail_gap(fit_stages([stage], FACTS), stage, [parse_rule("ttft p99 <= 5s")])
    assert profile.fit.tail_gap["ttft_p99"] == pytest.approx(0.5, abs=0.03)


def test_a_measured_gap_does_not_fall_as_the_percentile_rises():
    """One short prompt in twenty stalls for 0.5 s. The slowest hundredth are long prompts, which the kernel knows."""
    truth = fit_stages([closed_stage(Profile(step=STEP), LENGTHS, 1, 100)], FACTS)
    records = []
    for n in range(400):
        prompt = 20_000 if n % 100 == 50 else 300
        ttft_s = 0.012 + 50e-6 * prompt + (0.5 if n % 20 == 7 else 0)
        records.append(record(start_s=2 * n, ttft_s=ttft_s, input_tokens=prompt, asked_input_tokens=prompt))
    exact = Profile(step=STEP).model_copy(update={"fit": truth.fit})
    gaps_s = []
    for percentile in (90, 97, 99, 99.5):
        rule = parse_rule(f"ttft p{percentile} <= 5s")
        gaps_s.append(with_tail_gap(exact, recorded(records), [rule]).fit.tail_gap_s(rule))
    assert gaps_s == pytest.approx([0, 0.5, 0.5, 0.5], abs=0.01)


def test_a_stage_of_failures_fits_nothing():
    stage = recorded([record(start_s=n, outcome="failed" if n % 2 else "ok") for n in range(100)])
    assert fit_stages([stage], FACTS) is None
