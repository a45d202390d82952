import itertools

import numpy as np
import pytest

from tokenplan.loadgen.client.shapes import Arrivals


@pytest.mark.parametrize("gap_cv", [0, 0.5, 1, 3])
def test_gaps_have_the_asked_mean_and_variation(gap_cv):
    gaps_s = np.diff(list(itertools.islice(Arrivals(40, gap_cv, seed=1).times_s(), 200_000)))
    assert (1 / gaps_s.mean(), gaps_s.std() / gaps_s.mean()) == pytest.approx((40, gap_cv), rel=0.03, abs=1e-6)


@pytest.mark.parametrize(
    ("first", "last", "counts"), [(10, 50, [150, 250, 350, 450, 500]), (50, 10, [450, 350, 250, 150, 100])]
)
def test_a_ramp_runs_in_a_straight_line_and_then_stays(first, last, counts):
    times_s = list(itertools.islice(Arrivals(last, 0, 0, first, ramp_s=40).times_s(), 2000))
    assert np.histogram(times_s, range(0, 51, 10))[0] == pytest.approx(counts, abs=1)
