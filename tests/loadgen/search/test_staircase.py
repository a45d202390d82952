from collections import Counter

import numpy as np
import pytest

from tokenplan.loadgen.search.staircase import POINTS, next_round, shape_of
from tokenplan.scenarios.traces.trace import Lengths

TOKENS = np.linspace(41, 2000, POINTS).round()
UNPADDED = {
    "line": lambda n: 10 + 0.05 * n,
    "attention": lambda n: 10 + 0.02 * n + 3e-5 * n**2,
    "floor": lambda n: 10 + 0.05 * np.maximum(n, 900),
    "saturating": lambda n: 10 + 2 * np.sqrt(n),
    "chunked prefill": lambda n: 12 * np.ceil(n / 512) + 0.05 * n,
    "flat": lambda n: 30 + 0 * n,
}


def padded(width):
    return lambda n: 10 + 0.05 * width * np.ceil(n / width)


def measure(curve, noise, seed, rounds=5):
    """With noise in step with the latency, late outliers, and a drift from round to round."""
    rng = np.random.default_rng(seed)
    size = (POINTS, rounds)
    late = rng.exponential(300 * noise, size) * (rng.random(size) < 0.1)
    drift = 1 + rng.normal(0, noise / 2, rounds)
    return shape_of(TOKENS.tolist(), list(curve(TOKENS)[:, None] * rng.lognormal(0, noise, size) * drift + late))


def shapes(curve, noise, repeats=12, rounds=5):
    return Counter(measure(curve, noise, seed, rounds).shape for seed in range(repeats))


def test_lines_curves_and_chunked_prefill_are_seldom_taken_for_padding():
    each = [shapes(curve, noise, 6, r) for curve in UNPADDED.values() for noise in (0.002, 0.03, 0.2) for r in (3, 5)]
    assert sum(each, Counter())["steps"] <= 2  # of 216


@pytest.mark.parametrize("width", [256, 512])
def test_padding_is_found_where_it_is(width):
    found = measure(padded(width), 0.01, 0)
    assert found.steps_at == pytest.approx(list(range(width, 2000, width)), abs=25)
    assert shapes(padded(width), 0.02)["steps"] >= 11


def test_buckets_that_double_are_found():
    found = measure(lambda n: 10 + 0.05 * 2 ** np.ceil(np.log2(np.maximum(n, 256))), 0.02, 0)
    assert found.steps_at == pytest.approx([256, 512, 1024], abs=25)


def test_a_slow_first_length_does_not_hide_a_single_step():
    found = measure(lambda n: np.select([n < 50, n > 1024], [21, 33], default=18), 0.005, 0)
    assert found.steps_at == pytest.approx([1024], abs=25)


def test_a_quiet_line_is_smooth_and_a_noisy_or_flat_one_cannot_be_told():
    quiet = measure(UNPADDED["line"], 0.005, 0)
    assert (quiet.shape, quiet.resolution_tokens <= 256) == ("smooth", True)
    assert shapes(UNPADDED["line"], 0.8) == shapes(UNPADDED["flat"], 0.01) == {"unclear": 12}


def test_padding_hidden_in_noise_is_not_said_to_be_absent():
    each = [measure(padded(512), noise, seed) for noise in (0.02, 0.1, 0.2) for seed in range(12)]
    assert sum(one.shape == "smooth" and one.resolution_tokens <= 512 for one in each) == 0


def test_two_rounds_are_too_few():
    found = measure(padded(256), 0.01, 0, rounds=2)
    assert (found.shape, found.requests, "search.time_budget" in found.reason) == ("unclear", 96, True)


def test_no_prompt_is_longer_than_the_workloads_longest_and_short_ones_get_no_round():
    load = next_round([], Lengths(np.array([100, 900]), np.array([50, 1])), 10)
    assert (load.lengths.input_tokens.max(), load.lengths.output_tokens.max(), load.requests) == (900, 1, POINTS)
    assert next_round([], Lengths(np.array([60]), np.array([5])), 10) is None
