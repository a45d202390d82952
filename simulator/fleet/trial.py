"""Trying one fleet on one window of traffic, with the effort spent where the misses are.

Where a window has one short peak, such as an hourly burst, nearly all of its misses fall around that peak, and so does
nearly all of their variance. So the peak is replicated by itself, and the calm around it is sampled apart:

1. If the peak's misses alone are more than the whole window allows, the fleet fails.
2. Otherwise whole windows are simulated for the calm's misses. That sample is smaller, so they count double. If the
   SLA holds even so, the fleet passes.
3. Otherwise the window is judged on whole replications, as is one that has no such peak.

A search takes only the first step until it has found a fleet, since that step can never rule out one that would pass.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from tokenplan.scenarios.bisection import smallest
from tokenplan.scenarios.records.projections import MissShare
from tokenplan.simulator.fleet.pooling import MOST_REPLICATIONS, Replications, holds, pooled_attainment
from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.kernel.simulation import Simulated
from tokenplan.simulator.replica.tally import Model, Play, Slots
from tokenplan.simulator.traffic.curve import Curve

PAD_S = 120.0  # of traffic that is not judged, before and after a window
PEAK_ABOVE = 1.1  # times the window's mean rate
_BEFORE_PEAK_S = 120.0  # requests that arrived so long before a peak may still be in flight
_PEAK_LEAD_IN_S = 240.0
_LEAST_SETTLING_S = 120.0
_SETTLING_TIMES = 1.5  # the longest that a fleet could miss without a break, and still meet the SLA
_MOST_PEAK_COST = 1 / 3  # of a whole replication
_LEAST_REQUESTS = 5000  # in a window; with fewer, setting a run up takes longer than the run
_CALM_WEIGHT = 2
_NEGLIGIBLE = 0.02  # of a rule's tolerance


def _shares_in(attainment: list[MissShare]) -> Floats:
    return np.array([share.miss_share or 0.0 for share in attainment])


def _leaving_out(play: Play, start_s: float, end_s: float) -> Play:
    """Returns the same run, without the requests that arrived between these times."""

    def play_rest(stall_s: float) -> Iterator[Simulated]:
        for batch in play(stall_s):
            arrivals_ns = batch.column("arrival_ns")
            left_out = (arrivals_ns >= start_s * 1e9) & (arrivals_ns < end_s * 1e9)
            yield batch[~left_out] if left_out.any() else batch

    return play_rest


@dataclass(frozen=True)
class WindowTrial:
    model: Model
    window: Curve
    play: Callable[[Curve, int], Play]  # the fleet's run, given the traffic and the number of a replication
    pooled_requests: float
    careful: bool

    @cached_property
    def padded(self) -> Curve:
        return self.window.padded(PAD_S, PAD_S)

    @cached_property
    def whole(self) -> Replications:
        judged = Slots(PAD_S, self.window.duration_s)
        return Replications(lambda number: self.play(self.padded, number), judged, self.window.requests)

    @cached_property
    def _peak_span_s(self) -> tuple[float, float] | None:
        """Returns when the stretch around the peak starts and ends in the padded window. None if there is no peak."""
        window = self.window
        high = np.flatnonzero(window.rates > PEAK_ABOVE * window.mean_rate)
        if not len(high):
            return None
        settling_s = max(_SETTLING_TIMES * float(self.model.tolerances.max()) * window.duration_s, _LEAST_SETTLING_S)
        start_s = max(float(window.edges_s[high[0]]) - _BEFORE_PEAK_S, 0)
        end_s = min(float(window.edges_s[high[-1] + 1]) + settling_s, window.duration_s)
        return PAD_S + start_s, PAD_S + end_s

    @cached_property
    def peak(self) -> Replications | None:
        """Returns runs that count the peak's misses against the whole window's samples. None if they save little."""
        if self._peak_span_s is None or self.window.requests < _LEAST_REQUESTS:
            return None
        start_s, end_s = self._peak_span_s
        lead_in_s = min(start_s, _PEAK_LEAD_IN_S)
        curve = self.padded.part(start_s - lead_in_s, lead_in_s + end_s - start_s + PAD_S)
        if curve.requests > _MOST_PEAK_COST * self.padded.requests:
            return None
        return Replications(
            play=lambda number: self.play(curve, number),
            window=Slots(lead_in_s, end_s - start_s),
            requests=self.window.requests,
            simulated_share=self.padded.part(start_s, end_s - start_s).requests / self.window.requests,
        )

    def _pooled(self, replications: Replications) -> list[MissShare]:
        return pooled_attainment(self.model, replications, careful=self.careful, pooled_requests=self.pooled_requests)

    @cached_property
    def whole_attainment(self) -> list[MissShare]:
        return self._pooled(self.whole)

    @cached_property
    def least_attainment(self) -> list[MissShare]:
        """Returns shares of misses that the window has at least: those of its peak, if it has one."""
        return self.whole_attainment if self.peak is None else self._pooled(self.peak)

    def _calm_shares(self, most: Floats) -> Floats | None:
        """Returns each rule's misses outside the peak, as a share of the window's samples. None if above `most`."""
        assert self.peak
        assert self._peak_span_s
        model = self.model
        count = min(math.ceil(self.pooled_requests / _CALM_WEIGHT / self.window.requests), MOST_REPLICATIONS)
        most_misses = most * model.samples_a_request() * self.window.requests * count
        misses = np.zeros(len(model.rules))
        samples = np.zeros(len(model.rules))
        for number in range(count):
            play = _leaving_out(self.whole.play(number), *self._peak_span_s)
            tally = model.tally(play, self.whole.window, most_misses - misses)
            misses += tally.misses[:, 0]
            samples += tally.samples[:, 0]
            if (misses > most_misses).any():
                return None
        shares = misses / np.maximum(samples, 1) * (1 - self.peak.simulated_share)
        return shares if (shares <= most).all() else None

    @cached_property
    def attainment(self) -> list[MissShare]:
        """Returns each rule's share of misses. Where the peak alone fails, the calm's misses are left out."""
        if self.peak is None or not holds(self.least_attainment):
            return self.least_attainment
        room = self.model.tolerances - _shares_in(self.least_attainment)
        calm_shares = self._calm_shares(room / _CALM_WEIGHT)
        # A rule with no sample in the peak, such as that of a rare class, is known only from whole windows.
        if calm_shares is None or any(share.miss_share is None for share in self.least_attainment):
            return self.whole_attainment
        shares = (_shares_in(self.least_attainment) + calm_shares).tolist()
        return [
            MissShare(str(rule), share, rule.tolerance) for rule, share in zip(self.model.rules, shares, strict=True)
        ]

    @property
    def is_decided_at_peak(self) -> bool:
        """Returns whether each rule is next to never missed in the calm, or else is far from its tolerance."""
        if self.peak is None:
            return True
        tolerances = self.model.tolerances
        harmless = np.maximum(_NEGLIGIBLE * tolerances, tolerances / 2 - _shares_in(self.least_attainment))
        return self._calm_shares(harmless) is not None


def first_that_holds(
    trials_at: Callable[[int], Sequence[WindowTrial]], low: int, high: int, guess: int | None
) -> int | None:
    """Returns the first number from `low` to `high` whose trials all meet the SLA, given that those after it do."""
    trials_at = cache(trials_at)

    def may_hold(number: int) -> bool:
        return all(holds(trial.least_attainment) for trial in trials_at(number))

    def does_hold(number: int) -> bool:
        return all(holds(trial.attainment) for trial in trials_at(number))

    first = smallest(may_hold, low, high, guess)
    return None if first is None else smallest(does_hold, first, high, first)
