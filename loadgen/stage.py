"""Holding one load level: warm-up, the steady window, and the drain.

The window closes at a moment before which every request has ended, so the judged requests all ran under
full load, and slow ones are not left out. Only the clock or an interrupt leaves any unfinished.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from tokenplan.loadgen.messages import Arrivals, Order, Report, Stop, Users
from tokenplan.loadgen.probe import Target
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import Measurement
from tokenplan.loadgen.results.summary import Recorded
from tokenplan.loadgen.swarm import Swarm
from tokenplan.scenarios.errors import MeasurementError, TokenplanError
from tokenplan.scenarios.records import RequestRecord
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.stages import Purpose, Stage
from tokenplan.scenarios.trace import Lengths
from tokenplan.servers.telemetry.prometheus import EngineWatch

_LEAD_S = 0.15  # for the orders to arrive and the users to connect
_LENGTHS_PER_WORKER = 20_000
_SILENCE_S = 30.0
_ABANDON_S = 5.0
_MAX_CPU_SHARE = 0.9
_LOOK_AGAIN_AFTER = 1.02  # judging costs CPU, which the workers need


@dataclass(frozen=True)
class Rig:
    """What stays the same from stage to stage."""

    swarm: Swarm
    target: Target
    lengths: Lengths
    rules: Sequence[Rule]
    seed: int
    measurement: Measurement
    progress: Progress
    check_server: Callable[[], None]  # raises if the server has gone


@dataclass(frozen=True, kw_only=True)
class Load:
    purpose: Purpose
    concurrency: int | None = None
    rate: float | None = None
    ramp_s: float = 0  # users start evenly over this time, so that they do not move in lockstep
    timeout_s: float
    time_limit_s: float = math.inf
    # One of these three ends the stage.
    requests: int | None = None
    duration_s: float | None = None
    enough: Callable[[Recorded], bool] | None = None

    def __str__(self) -> str:
        return f"concurrency {self.concurrency}" if self.concurrency else f"rate {self.rate:g}/s"


def _orders(rig: Rig, load: Load, number: int) -> list[Order]:
    workers = min(rig.swarm.workers, load.concurrency or rig.swarm.workers, load.requests or rig.swarm.workers)
    # Every candidate gets the same lengths in its nth stage, and a repeated level gets a new sample.
    rng = np.random.default_rng([rig.seed, number])
    drawn = rig.lengths.draw(min(load.requests or 2**62, workers * _LENGTHS_PER_WORKER), rng)
    pairs = list(zip(drawn.input_tokens.tolist(), drawn.output_tokens.tolist(), strict=True))
    starts_at = time.time() + _LEAD_S

    def pacing(worker: int) -> Users | Arrivals:
        if load.concurrency:
            return Users([load.ramp_s * user / load.concurrency for user in range(worker, load.concurrency, workers)])
        assert load.rate
        return Arrivals(load.rate / workers, int(rng.integers(2**62)))

    return [
        Order(
            worker=worker,
            endpoint=rig.target.endpoint,
            scale=rig.target.scale,
            pacing=pacing(worker),
            lengths=pairs[worker::workers],
            requests=len(range(worker, load.requests, workers)) if load.requests else None,
            timeout_s=load.timeout_s,
            starts_at=starts_at,
        )
        for worker in range(workers)
    ]


class _Holding:
    def __init__(self, rig: Rig, load: Load, number: int) -> None:
        self._rig, self._load = rig, load
        self._log = rig.measurement.new_stage()
        self._orders = _orders(rig, load, number)
        self._epoch = time.monotonic() + self._orders[0].starts_at - time.time()
        self._records: list[RequestRecord] = []
        self._latest: dict[int, Report] = {}
        self._heard_s = dict.fromkeys(range(len(self._orders)), 0.0)
        self._opens_s: float | None = 0.0 if load.requests else None
        self._closes_s: float | None = None
        self._cut_short = False
        self._looked_at = 0

    @property
    def _now_s(self) -> float:
        return time.monotonic() - self._epoch

    @property
    def _done(self) -> bool:
        return sum(report.done for report in self._latest.values()) == len(self._orders)

    def _collect(self) -> None:
        if report := self._rig.swarm.receive(0.1):
            self._records += report.records
            self._latest[report.worker] = report
            self._heard_s[report.worker] = math.inf if report.done else self._now_s
            self._log.append(report.records)
            if report.fault:
                raise MeasurementError(f"a Locust worker failed: {report.fault}")
        elif self._now_s - min(self._heard_s.values()) > _SILENCE_S:
            raise MeasurementError(f"a Locust worker has been silent for {_SILENCE_S:g} s")

    def _view(self, closes_s: float, invalid: str | None = None, watch: EngineWatch | None = None) -> Recorded:
        load = self._load
        stage = Stage(
            purpose=load.purpose,
            concurrency=load.concurrency,
            rate=load.rate,
            opens_s=min(closes_s if self._opens_s is None else self._opens_s, closes_s),
            closes_s=closes_s,
            duration_s=self._now_s + _LEAD_S,
            cut_short=self._cut_short,
            sla=tuple(map(str, self._rig.rules)),
            workers=self._rig.swarm.workers,
            invalid=invalid,
            client_cpu_share=max((report.cpu_share for report in self._latest.values()), default=None),
            engine_batch=watch.peak_running if watch else None,
            server_totals=watch.totals if watch else None,
        )
        return Recorded(stage, self._records)

    def _window_end(self) -> float | None:
        """Where the window closes, once the stage has seen enough."""
        load, reports = self._load, self._latest.values()
        if load.requests:
            return max((record.start_s + record.ended_s for record in self._records), default=0) if self._done else None
        if len(reports) < len(self._orders):
            return None
        if self._opens_s is None:
            now_s = max(report.now_s for report in reports)
            if now_s >= load.ramp_s and len(self._records) >= (load.concurrency or 1):
                self._opens_s = now_s
            return None
        settled_s = min(report.settled_s for report in reports)
        if load.duration_s is not None:
            return self._opens_s + load.duration_s if settled_s >= self._opens_s + load.duration_s else None
        if len(self._records) <= self._looked_at * _LOOK_AGAIN_AFTER:
            return None
        self._looked_at = len(self._records)
        assert load.enough
        return settled_s if load.enough(self._view(settled_s)) else None

    def _tick(self, phase: str) -> None:
        in_flight = sum(report.in_flight for report in self._latest.values())
        self._rig.progress.tick(
            f"{self._load.purpose}, {self._load}: {phase}, {self._now_s:,.0f} s, "
            f"{len(self._records):,} ended, {in_flight:,} in flight"
        )

    def _wind_down(self, *, abandon: bool, until_s: float) -> None:
        for order in self._orders:
            self._rig.swarm.send(Stop(order.worker, abandon))
        while not self._done and self._now_s < until_s:
            self._collect()
            self._tick("draining")

    def _drive(self) -> None:
        for order in self._orders:
            self._rig.swarm.send(order)
        while self._closes_s is None and self._now_s < self._load.time_limit_s:
            self._collect()
            self._tick("warming up" if self._opens_s is None else "measuring")
            self._closes_s = self._window_end()
        if self._closes_s is not None:
            # Letting answers end leaves the server idle for the next stage, and its counters comparable.
            self._wind_down(abandon=False, until_s=self._load.time_limit_s)

    def _abandon(self) -> None:
        if self._closes_s is None:
            self._closes_s, self._cut_short = max(self._now_s, 0), True
        self._wind_down(abandon=True, until_s=self._now_s + _ABANDON_S)
        if not self._done:
            raise MeasurementError("a Locust worker did not stop when told to")

    def hold(self) -> Recorded:
        watch, invalid = EngineWatch(self._rig.target.endpoint), None
        try:
            try:
                self._drive()
            except KeyboardInterrupt:
                self._abandon()
                raise
            self._abandon()
            if any(record.outcome == "failed" for record in self._records):
                self._rig.check_server()
        except TokenplanError as error:
            invalid, self._cut_short = str(error).splitlines()[0].rstrip(".:"), True
            raise
        finally:
            watch.close()
            recorded = self._view(self._now_s if self._closes_s is None else self._closes_s, invalid, watch)
            if invalid is None and (share := recorded.stage.client_cpu_share or 0) > _MAX_CPU_SHARE:
                invalid = f"a worker used {share:.0%} of a core, so the client was the limit; add workers"
                recorded = Recorded(msgspec.structs.replace(recorded.stage, invalid=invalid), self._records)
            self._log.finish(recorded)
        return recorded


def hold(rig: Rig, load: Load, number: int) -> Recorded:
    """Run one stage and save it, also when it is interrupted or the server dies."""
    rig.swarm.wait_until_ready()
    return _Holding(rig, load, number).hold()
