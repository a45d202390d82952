"""How long a proof is predicted to take, against theory and against the verdict's own rule."""

import math

import numpy as np
import pytest

from tests.synthetic import lengths_of, record, recorded
from tokenplan.loadgen.results.prospect import (
    independent_samples_to_prove,
    rehearsed_samples_to_prove,
    time_to_prove_s,
)
from tokenplan.loadgen.results.summary import summarize
from tokenplan.loadgen.results.verdict import judge, would_pass
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.sla import parse_rule
from tokenplan.simulator.kernel.simulation import open_loop

RULE = parse_rule("ttft p99 <= 1s")


def stage_of(ttfts_s, rate=4):
    records = [record(start_s=n / rate, ttft_s=float(ttft_s)) for n, ttft_s in enumerate(ttfts_s)]
    return recorded(records, closes_s=len(records) / rate, purpose="confirm", concurrency=2)


def test_a_proof_takes_longer_the_nearer_the_misses_are_to_those_allowed():
    sizes = [independent_samples_to_prove(RULE, share) for share in (0, 0.001, 0.003, 0.005, 0.01)]
    assert sizes == sorted(set(sizes))
    assert (sizes[0], sizes[-1]) == (363, math.inf)


@pytest.mark.parametrize("spread", [0.2, 0.35, 0.5])
def test_a_rehearsal_comes_to_the_verdict_of_a_real_stage(spread):
    rng = np.random.default_rng(1)
    samples = [0.3 * rng.lognormal(0, spread, size) for size in (300, 400, 700, 1500)]
    rehearsed = [would_pass(sample, RULE, 2, open_loop=False) for sample in samples]
    assert rehearsed == [judge(stage_of(sample), RULE).verdict == "pass" for sample in samples]


def test_a_load_that_misses_has_no_proof_in_reach():
    latencies_s = np.where(np.arange(20_000) % 50 == 0, 2.0, 0.1)
    assert rehearsed_samples_to_prove(latencies_s, RULE, 2, open_loop=False) == math.inf
    assert rehearsed_samples_to_prove(np.full(20_000, 0.1), RULE, 2, open_loop=False) == 363


def test_a_clean_stage_that_was_cut_short_says_how_long_its_proof_takes():
    summary = summarize(stage_of([0.1] * 100), [RULE], "emulated")
    assert time_to_prove_s(summary) == pytest.approx(363 / 4, rel=0.02)


def test_random_arrivals_at_the_very_limit_of_a_tpot_rule_seldom_pass():
    """The limit is put at the long run's own P99, and each stretch is looked at again and again."""
    step = {"base": "16ms", "per_prefill_token": "45us", "per_decode_sequence": "50us", "per_kv_token": "20ns"}
    rng = np.random.default_rng(3)
    lengths = lengths_of({"median": 1800, "p99": 6000}, {"median": 270, "p99": 900}).draw(600_000, rng)
    run = open_loop(Profile(step=step, max_batch=64).engine, np.cumsum(rng.exponential(1 / 3, 600_000)), lengths)
    tpots_s = run.latencies_s("tpot")
    rule = parse_rule(f"tpot p99 <= {1e6 * np.quantile(tpots_s, 0.99):.0f}us")
    sizes = np.geomspace(363, 2000, 12).astype(int)
    passed = [
        any(would_pass(stretch[:size], rule, 26, open_loop=True) for size in sizes)
        for stretch in np.array_split(tpots_s, 290)
    ]
    assert np.mean(passed) <= 0.05
