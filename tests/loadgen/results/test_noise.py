import numpy as np
import pytest
from scipy import stats

from tests.synthetic import record, recorded
from tokenplan.loadgen.results.contrasts import at_loads, load_of
from tokenplan.loadgen.results.noise import Blocks, adjusted_means, between_runs, share_bounds


def stage(ttfts_s, users=1):
    return recorded([record(start_s=n, ttft_s=float(s)) for n, s in enumerate(ttfts_s)], concurrency=users)


def contrast(figure, a, b):
    return next(one for one in at_loads({"load": [a, b]}, 1, []) if one.figure == figure)


def test_noise_between_runs_is_students():
    a = [1.0, 1.3, 0.9]
    b = [1.6, 1.4]
    known = stats.ttest_ind(b, a).confidence_interval(0.9)
    assert between_runs(a, b).margins(0.05)[0] == pytest.approx((known.high - known.low) / 2)
    assert between_runs([1.0], [2.0]) is None


def test_share_bounds_are_exact_binomial_ones():
    assert share_bounds(0.1, 70, 0.025) == pytest.approx(tuple(stats.binomtest(7, 70).proportion_ci(0.95)))


def test_a_draw_of_longer_requests_is_not_a_slowdown():
    rng = np.random.default_rng(0)
    lengths = [rng.normal(mean, 1, (100, 1)) for mean in (0, 0.5)]
    values = [own[:, 0] + shift + rng.normal(0, 0.01, 100) for own, shift in zip(lengths, (0, 0.02), strict=True)]
    (a, b), noise = adjusted_means(values, lengths, [Blocks(list(range(0, 100, 10)), 1)] * 2, 1)
    assert b - a == pytest.approx(0.02, abs=0.005)
    assert noise.variance**0.5 == pytest.approx(0.01 * (2 / 100) ** 0.5, rel=0.5)


def test_intervals_hold_when_a_whole_batch_is_slow_together():
    rng = np.random.default_rng(1)
    missed = 0
    for _ in range(60):
        a, b = (stage(np.repeat(rng.lognormal(-2, 0.2, 10), 8), users=8) for _ in "ab")
        found = contrast("TTFT typical", a, b)
        missed += abs(np.log(found.b[0] / found.a[0])) > found.margins(0.025)[0]
    assert missed <= 6  # as independent requests, about 29 would


def test_a_p99_has_bounds_only_in_a_large_sample():
    rng = np.random.default_rng(2)
    small, large = ([stage(rng.exponential(0.1, count)) for _ in "ab"] for count in (100, 3000))
    assert contrast("TTFT P99", *small).margins(0.05) == (np.inf, np.inf)
    # The P99 of n exponentials has a relative error of sqrt(99 / n) / ln(100).
    expected = 1.645 * 2**0.5 * (99 / 3000) ** 0.5 / np.log(100)
    assert contrast("TTFT P99", *large).margins(0.05) == pytest.approx((expected, expected), rel=0.6)


def test_a_cold_stage_is_not_the_load_of_a_warm_one():
    warm, searched, cold = (load_of(recorded([record()], purpose=p)) for p in ("timed", "confirm", "counted"))
    assert warm == searched != cold
