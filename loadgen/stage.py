"""Holding one load level: warm-up, the steady window, and the drain.

The window closes at a moment before which every request has ended, so the judged requests all ran under
full load, and slow ones are not left out. Only the clock or an interrupt leaves any unfinished.
"""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator

from msgspec.structs import replace

from tokenplan.loadgen.client.messages import Go, Report, Route, Stop
from tokenplan.loadgen.load import Load, Rig, orders_for
from tokenplan.loadgen.results.client import client_fault
from tokenplan.loadgen.results.folder import StageLog
from tokenplan.loadgen.results.recorded import OK, Recorded, RowCollector
from tokenplan.scenarios.errors import InputError, MeasurementError, ServerError, TokenplanError
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.records.stages import GRID, Stage
from tokenplan.scenarios.workload.tokenizer import load_counter
from tokenplan.servers.telemetry.settings import Sources
from tokenplan.servers.telemetry.watch import Watch

_SILENCE_S = 15.0
_ARMING_S = 60.0
_ABANDON_S = 5.0
_LOOK_AGAIN_AFTER = 1.02  # judging costs CPU, which the workers need


class _Holding:
    def __init__(self, rig: Rig, load: Load, number: int) -> None:
        self._rig, self._load = rig, load
        self._orders = orders_for(rig, load, number)
        self._workers = range(len(self._orders))
        self.log = rig.measurement.new_stage()
        self._began = self._epoch = time.monotonic()
        self._tally = RowCollector(rig.rules)
        self._ended = self._looked_at = 0
        self._last_end_s = 0.0
        self._causes: set[str] = set()
        self._latest: dict[int, Report] = {}
        self._silent_at = dict.fromkeys(self._workers, self._began + _ARMING_S)
        self._opens_s: float | None = 0.0 if load.requests or load.director or load.ramp_from is not None else None
        self._routes: tuple[int, ...] | None = None
        self._closes_s: float | None = None
        self._cut_short = False
        self._writable = True

    @property
    def _now_s(self) -> float:
        return time.monotonic() - self._epoch

    @property
    def _done(self) -> bool:
        return sum(report.done for report in self._latest.values()) == len(self._workers)

    @property
    def _has_time(self) -> bool:
        return self._now_s < self._load.time_limit_s and self._rig.allowance.time_left_s > 0

    def _counted(self, report: Report) -> list[RequestRecord]:
        if not report.answers or self._rig.workload.tokenizer is None:
            return report.records
        counts = load_counter(self._rig.workload.tokenizer)(report.answers)
        return [
            replace(record, output_tokens=count, counted_events=False, counted_locally=True)
            if record.counted_events and count
            else record
            for record, count in zip(report.records, counts, strict=True)
        ]

    def _keep(self, records: list[RequestRecord]) -> None:
        self._rig.allowance.spend(records)
        self._writable = False
        self.log.append(records)
        self._writable = True
        self._ended += len(records)
        self._last_end_s = max(self._last_end_s, *(record.start_s + record.ended_s for record in records))
        self._causes |= {record.error.partition(":")[0] for record in records if record.error}
        if self._load.enough:
            self._tally.add(records)

    def _collect(self) -> None:
        swarm = self._rig.swarm
        if (report := swarm.receive(0.1)) and report.worker in self._workers:
            if report.records:
                self._keep(self._counted(report))
            self._latest[report.worker] = replace(report, records=[], answers=[])
            self._silent_at[report.worker] = math.inf if report.done else time.monotonic() + _SILENCE_S
            self._rig.allowance.exhausted |= report.exhausted
            if report.fault:
                raise MeasurementError(f"the Locust worker on {swarm.hosts[report.worker]} failed: {report.fault}")
        # While others talk there may be a backlog of reports, so silence counts against the freshest of them.
        heard_until = time.monotonic() if report is None else self._epoch + report.now_s
        for worker, silent_at in self._silent_at.items():
            if heard_until > silent_at:
                raise MeasurementError(
                    f"the Locust worker on {swarm.hosts[worker]} is lost: silent for {_SILENCE_S:g} s"
                )

    def _stage(self, closes_s: float) -> Stage:
        load, rig = self._load, self._rig
        healths = [report.health for report in self._latest.values() if report.health]
        own_workload = load.lengths is None
        return Stage(
            purpose=load.purpose,
            concurrency=load.concurrency,
            rate=load.rate,
            ramp_from=load.ramp_from,
            gap_cv=load.gap_cv,
            beside=load.beside,
            max_in_flight=load.max_in_flight,
            thinks=load.thinks and any(kind.think_s for kind in rig.kinds),
            kinds=rig.workload.population.names if own_workload else (),
            lengths=None if load.lengths is None or load.purpose not in GRID else load.lengths.pair(0),
            template_tokens=max(rig.target.scale.overhead, 0),
            opens_s=min(closes_s if self._opens_s is None else self._opens_s, closes_s),
            closes_s=closes_s,
            duration_s=time.monotonic() - self._began,
            cut_short=self._cut_short,
            sla=tuple(map(str, rig.rules)),
            workers=len(self._workers),
            client_cpu_share=max((health.cpu_share for health in healths), default=None),
            client_wait_share=max((h.wait_share for h in healths if h.wait_share is not None), default=None),
            client_stalled_s=max((health.stalled_s for health in healths), default=None),
            kernel_timestamps=all(health.kernel_timestamps for health in healths) if healths else None,
        )

    def _window_end(self) -> float | None:
        """Where the window closes, once the stage has seen enough."""
        load, reports = self._load, self._latest.values()
        settled_s = min(report.settled_s for report in reports)
        if load.director and not self._rig.allowance.exhausted:
            return self._now_s if load.director.is_over else None
        if load.requests:
            self._cut_short = self._ended < load.requests and self._done
            return self._last_end_s + 1e-6 if self._done else None
        if any(report.exhausted or report.done for report in reports):
            self._cut_short = True
            return min(report.settled_s if report.exhausted else report.now_s for report in reports)
        if self._opens_s is None:
            now_s = max(report.now_s for report in reports)
            if now_s >= load.settle_s and self._ended >= (load.concurrency or 1):
                self._opens_s = now_s
            return None
        if load.duration_s is not None:
            return self._opens_s + load.duration_s if settled_s >= self._opens_s + load.duration_s else None
        if self._ended <= self._looked_at * _LOOK_AGAIN_AFTER:
            return None
        self._looked_at = self._ended
        assert load.enough
        return settled_s if load.enough(self._tally.recorded(self._stage(settled_s))) else None

    def _tick(self, phase: str) -> None:
        in_flight = sum(report.in_flight for report in self._latest.values())
        self._rig.progress.tick(
            f"{self._load.purpose}, {self._load}: {phase}, {self._now_s:,.0f} s, "
            f"{self._ended:,} ended, {in_flight:,} in flight"
        )

    def _tell_all(self, command: Go | Stop | Route) -> None:
        for worker in self._workers:
            self._rig.swarm.send(worker, command)

    def _steer(self) -> None:
        if (director := self._load.director) and director.routes != self._routes:
            self._routes = director.routes
            self._tell_all(Route(self._routes))

    def _drive(self) -> None:
        for order in self._orders:
            self._rig.swarm.send(order.worker, order)
        self._orders.clear()
        while len(self._latest) < len(self._workers):
            self._collect()
        self._steer()
        self._epoch = time.monotonic()
        self._tell_all(Go())
        if self._load.director:
            self._load.director.start(self._epoch)
        while self._closes_s is None and self._has_time:
            self._collect()
            self._steer()
            self._tick("warming up" if self._opens_s is None else "measuring")
            self._closes_s = self._window_end()
        if self._closes_s is not None:
            # Letting answers end leaves the server idle for the next stage, and its counters comparable.
            self._tell_all(Stop(abandon=False))
            while not self._done and self._has_time:
                self._collect()
                self._tick("draining")

    def _abandon(self) -> None:
        if self._closes_s is None:
            self._closes_s, self._cut_short = self._now_s, True
            if self._opens_s is not None and self._load.duration_s is not None:
                self._closes_s = min(self._closes_s, self._opens_s + self._load.duration_s)
        self._tell_all(Stop(abandon=True))
        until_s = self._now_s + _ABANDON_S
        while not self._done and self._now_s < until_s:
            self._collect()
        if not self._done:
            raise MeasurementError("a Locust worker did not stop when told to")

    def _check_failures(self) -> None:
        """Some failures say nothing about a load level."""
        if "HTTP 401" in self._causes:
            raise ServerError(f"{self._rig.target.endpoint!r} refused a worker's key (HTTP 401)")
        if self._causes:
            self._rig.check_server()

    def _final(self, watch: Watch, invalid: str | None) -> Recorded:
        stage = self._stage(self._now_s if self._closes_s is None else self._closes_s)
        if self._opens_s is None:
            stage = replace(stage, opens_s=0)  # it never warmed up; show what there is, which cannot be a proof
            invalid = invalid or "the stage ended before it had warmed up"
        observed = watch.observed(self._epoch, stage.opens_s, stage.closes_s)
        stage = replace(
            stage,
            invalid=invalid,
            engine_batch=observed.peak_running,
            server_totals=observed.totals,
            server_cache_share=observed.cache_share,
            telemetry=observed.telemetry,
        )
        self.log.describe(stage, self._ended)
        recorded = self.log.read(self._rig.rules)
        if stage.purpose == "decode" and len(rows := recorded.rows) and (rows["outcome"] == OK).all():
            first_s, last_s = (rows["start_s"] + rows["ttft_s"]).max(), (rows["start_s"] + rows["e2e_s"]).min()
            self.log.describe(replace(stage, decoding_s=(float(first_s), float(last_s))), self._ended)
            recorded = self.log.read(self._rig.rules)
        return recorded

    def hold(self) -> Recorded:
        self.log.describe(self._stage(0))
        watch, invalid = Watch(self._rig.sources or Sources.of(None, [self._rig.target.endpoint])), None
        try:
            try:
                self._drive()
            except KeyboardInterrupt:
                with contextlib.suppress(TokenplanError):
                    self._abandon()
                raise
            self._abandon()
            self._check_failures()
        except TokenplanError as error:
            invalid, self._cut_short = str(error).splitlines()[0].rstrip(".: "), True
            if not isinstance(error, ServerError):
                self._rig.swarm.close()  # whatever is left of it may still be sending
            raise
        finally:
            watch.close()
            if self._writable:
                recorded = self._final(watch, invalid)
        return recorded


def _mark(log: StageLog, recorded: Recorded, stage: Stage) -> Recorded:
    log.describe(stage, len(recorded.rows))
    return Recorded(stage, recorded.rows, recorded.causes, recorded.stall_limits_s, recorded.gaps_by_kind)


def hold(rig: Rig, load: Load, number: int) -> Iterator[Recorded]:
    """Run one stage and save it, also when it is interrupted or the server dies.

    A stage that the client limited is run again, with more workers while there are cores for them, and once
    more after that in case it was a passing stall. Every attempt is yielded. A counted stage is never repeated.
    """
    if rig.swarm.is_remote and any(endpoint.holds_a_secret for endpoint in (rig.target.endpoint, *rig.peers)):
        raise InputError("remote workers take keys from their own environment; move the key to a variable")
    repeated, deadline = False, time.monotonic() + load.time_limit_s
    while True:
        rig.swarm.wait_until_ready()
        holding = _Holding(rig, load, number)
        with rig.allowance.sending():
            recorded = holding.hold()
        if recorded.stage.invalid or (fault := client_fault(recorded)) is None:
            yield recorded
            return
        time_left_s = deadline - time.monotonic() if load.enough else load.time_limit_s
        may_repeat = (
            not (load.requests or load.director or recorded.stage.cut_short or rig.allowance.is_spent)
            and time_left_s > 0
        )
        grew = not load.max_in_flight and (load.concurrency or math.inf) > rig.swarm.workers and rig.swarm.grow()
        again = may_repeat and (grew or not repeated)
        repeated = not grew
        advice = "it is run again" if again else "give it more --workers or cores, or remote workers"
        invalid = f"the client was the limit ({fault}); {advice}"
        yield _mark(
            holding.log, recorded, replace(recorded.stage, invalid=invalid, cut_short=again or recorded.stage.cut_short)
        )
        if not again:
            return
        load = dataclasses.replace(load, time_limit_s=time_left_s)
