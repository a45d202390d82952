"""A row of a point table as a load that the kernel can run.

A summary hides how it was measured, and its mean TTFT is largely the opening burst. So the load is the one that
benchmark tools commonly send: all users start together, and each sends the same number of requests.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tokenplan.loadgen.results.recorded import percentile
from tokenplan.scenarios.profile import Profile, Sweep
from tokenplan.scenarios.traces.timings import TIMED, Point
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.fit.observation import SCATTER, Guess, Typical
from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.kernel.simulation import closed_loop, open_loop
from tokenplan.simulator.traffic.offers import Offer

_OPEN_LOOP_REQUESTS = 1000
_TAIL_SCATTER = 3  # times a mean's, for a percentile beside one
_GOLDEN, _SILVER = 0.6180339887498949, 0.41421356237309515


@lru_cache(maxsize=256)
def _lengths(input_tokens: int, output_tokens: int, count: int, spread: float) -> Lengths:
    """Evenly spread rather than random, so that even a short run has the stated mean."""
    return Lengths(*(
        np.maximum(np.rint(mean * (1 + spread * ((np.arange(count) * stride + 0.5) % 1 - 0.5))), 1).astype(np.int64)
        for mean, stride in ((input_tokens, _GOLDEN), (output_tokens, _SILVER))
    ))  # fmt: skip


def offer_of(point: Point, sweep: Sweep) -> Offer:
    usual = sweep.rounds * point.concurrency if point.concurrency else _OPEN_LOOP_REQUESTS
    count = max(point.requests or usual, point.concurrency or 2)
    lengths = _lengths(point.input_tokens, point.output_tokens, count, sweep.length_spread)
    if point.concurrency:
        return Offer(lengths, lambda: [(np.zeros(0), lengths)], concurrency=point.concurrency)
    shape = min(max(point.gap_cv, 0.01), 10) ** -2
    gaps = np.random.default_rng(0).gamma(shape, size=count) + 1e-12
    arrivals_s = (np.cumsum(gaps) - gaps[0]) / gaps[1:].mean() / (point.rate or 1)
    return Offer(lengths, lambda: [(arrivals_s, lengths)], float(arrivals_s[-1]), rate=point.rate)


def as_swept(profile: Profile, point: Point, sweep: Sweep, replicas: int = 1) -> Profile:
    if not (point.concurrency and sweep.one_waits):
        return profile
    slots = max(math.ceil((point.concurrency - 1) / profile.engines / replicas), 1)
    return profile.model_copy(update={"max_batch": min(slots, profile.max_batch or slots)})


@dataclass(frozen=True, eq=False)
class PointLoad:
    point: Point

    def ratios(self, trial: Guess) -> dict[str, float]:
        offer, engine = offer_of(self.point, trial.sweep), as_swept(trial.profile, self.point, trial.sweep).engine
        [(arrivals_s, lengths)], ratios = offer.arrivals(), {}
        users = offer.concurrency
        run = closed_loop(engine, np.zeros(users), lengths) if users else open_loop(engine, arrivals_s, lengths)
        for metric in TIMED:
            for name, measured_s in self.point.latencies_s.items():
                if name.startswith(metric):
                    each_s, statistic = run.latencies_s(metric), name.partition("_")[2]
                    each_s = each_s if len(each_s) else np.array([measured_s])  # TPOT of one token
                    simulated_s = each_s.mean() if statistic == "mean" else percentile(each_s, float(statistic[1:]))
                    ratios[name] = max(float(simulated_s), 1e-9) / measured_s
        if self.point.requests_per_s:
            ratios["throughput_mean"] = len(run) / float(run.seconds("last_ns").max()) / self.point.requests_per_s
        return ratios

    def _scatter(self, name: str) -> float:
        metric, _, statistic = name.partition("_")
        has_middle = self.point.latencies_s.keys() & {f"{metric}_mean", f"{metric}_p50"}
        return SCATTER[metric] * (_TAIL_SCATTER if has_middle and statistic not in ("mean", "p50") else 1)

    def residuals(self, trial: Guess) -> Floats:
        ratios = self.ratios(trial)
        return np.array([math.log(ratio) / self._scatter(name) for name, ratio in ratios.items()])

    def errors(self, trial: Guess) -> dict[str, tuple[float, int]]:
        return {name: (abs(ratio - 1), 1) for name, ratio in self.ratios(trial).items()}

    @cached_property
    def typical(self) -> Typical:
        point = self.point
        ttft_s, tpot_s, e2e_s = (
            min((value for name, value in point.latencies_s.items() if name.startswith(metric)), default=0)
            for metric in TIMED
        )
        step_s = tpot_s or max(e2e_s - ttft_s, 0) / point.output_tokens or ttft_s / 10
        decoding_s = step_s * point.output_tokens
        in_flight = point.concurrency or math.ceil((point.rate or 0) * (ttft_s + decoding_s))
        streams = max(round(in_flight * decoding_s / (ttft_s + decoding_s)), 1)
        lightest, token_s = in_flight, (ttft_s or step_s) / point.input_tokens
        crowded = in_flight > streams
        if point.saturated and point.requests_per_s:
            # The queue is no part of the batch, and no prompt took longer than the engine had for each request.
            lightest = streams = max(round(point.requests_per_s * decoding_s), 1)
            in_flight, token_s = streams + max(streams // 10, 2), 0.5 / point.requests_per_s / point.input_tokens
            crowded = True
        elif point.requests and not point.concurrency:
            peak = in_flight + math.ceil(2 * min(point.gap_cv, 1) * math.sqrt(in_flight))
            in_flight, streams, crowded = min(peak, point.requests), min(streams, point.requests), False
        return Typical(
            input_tokens=point.input_tokens,
            output_tokens=point.output_tokens,
            longest=math.ceil(1.1 * (point.input_tokens + point.output_tokens)) + 1,
            step_s=step_s,
            prefill_token_s=token_s,
            streams=streams,
            in_flight=in_flight,
            kv_tokens=round(streams * (point.input_tokens + point.output_tokens / 2)),
            lightest=min(lightest, in_flight),
            rough=point.concurrency is None and not point.saturated,
            crowded=crowded,
        )
