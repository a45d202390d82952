"""From `bench`'s flags to the loads that it holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tokenplan.commands.flags.replays import trace_part
from tokenplan.commands.flags.shared import duration_s, parse_rate, parse_users
from tokenplan.loadgen.load import Load
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import parse_option
from tokenplan.scenarios.records.stages import Purpose
from tokenplan.scenarios.workload.workload import Workload

_MAX_REPLAY = 1_000_000
_GAP_CV = {"poisson": 1.0, "constant": 0.0, "gamma": None}  # None is for --gap-cv to say


class _AskedLevel(NamedTuple):
    """A number of users or a rate. A ramp ends there."""

    value: float
    ramp_from: float | None


def _parse_levels(flag: str, parse: Callable[[object], float], text: str) -> list[_AskedLevel]:
    levels = []
    if parse is parse_rate and re.search(r"\d,\d", text):
        raise InputError(f"{flag}: a comma parts two rates, each with its unit; write 2/s,5/s, or 2.5/s with a point")
    for part in text.split(","):
        ends = [parse_option(flag, parse, end) for end in part.split("..", 1)]
        levels.append(_AskedLevel(value=ends[-1], ramp_from=ends[0] if len(ends) > 1 else None))
    return levels


@dataclass(frozen=True, kw_only=True)
class BenchLoadFlags:
    concurrency: str | None
    rate: str | None
    arrivals: str | None
    gap_cv: float | None
    trace: Path | None
    speed: float | None
    max_in_flight: int | None
    requests: int | None
    duration: str | None

    def check(self, workload: Workload) -> None:
        """Refuses flags that do not go together."""
        loads = [load for load in (self.concurrency, self.rate, self.trace) if load is not None]
        if len(loads) > 1:
            raise InputError("give one of --concurrency, --rate and --trace, not both")
        if self.arrivals is not None and self.rate is None:
            raise InputError("--arrivals: goes with --rate")
        if self.gap_cv is not None and self.rate is None:
            raise InputError("--gap-cv: goes with --rate")
        if self.speed is not None and self.trace is None:
            raise InputError("--speed: goes with --trace")
        if self.max_in_flight is not None and not (self.rate or self.trace):
            raise InputError("--max-in-flight: goes with --rate")
        if self.max_in_flight and workload.thinks:
            raise InputError(
                "--max-in-flight: does not go with a think time, since a conversation keeps its slot between turns; "
                "remove one of them"
            )

    def _chosen_gap_cv(self) -> float:
        default = "poisson" if self.gap_cv is None else "gamma"
        arrivals = (self.arrivals or default).lower()
        if arrivals not in _GAP_CV:
            raise InputError(f"--arrivals: choose from {', '.join(_GAP_CV)}")
        implied = _GAP_CV[arrivals]
        if implied is not None and self.gap_cv is None:
            return implied
        if implied is None and self.gap_cv is not None and 0 <= self.gap_cv <= 10:
            return self.gap_cv
        raise InputError("--arrivals gamma goes with --gap-cv, from 0 (constant) through 1 (Poisson) to 10")

    def _levels(self) -> list[_AskedLevel]:
        if self.rate is not None:
            levels = _parse_levels("--rate", parse_rate, self.rate)
        else:
            levels = _parse_levels("--concurrency", parse_users, "1" if self.concurrency is None else self.concurrency)
        for level in levels:
            if level.ramp_from is None:
                continue
            if self.requests:
                raise InputError("a ramp takes --duration, not --requests")
            if self.rate is None and level.ramp_from >= level.value:
                raise InputError("--concurrency: a ramp of users must rise, like 1..64")
        return levels

    def _purpose(self, level: _AskedLevel) -> Purpose:
        if self.requests:
            return "counted"
        return "timed" if level.ramp_from is None else "ramp"

    def level_loads(self) -> list[Load]:
        """Returns a load for each level of --concurrency or --rate."""
        gap_cv = self._chosen_gap_cv()
        if self.requests is not None and self.duration is not None:
            raise InputError("give --requests or --duration, not both")
        span_s = None
        if not self.requests:
            span_s = duration_s("--duration", "30s" if self.duration is None else self.duration)
        return [
            Load(
                purpose=self._purpose(level),
                concurrency=int(level.value) if self.rate is None else None,
                rate=None if self.rate is None else level.value,
                ramp_from=level.ramp_from,
                gap_cv=gap_cv,
                max_in_flight=self.max_in_flight,
                requests=self.requests,
                duration_s=span_s,
            )
            for level in self._levels()
        ]

    def replay_load(self, warn: Callable[[str], None]) -> Load:
        """Returns the load of --trace. What the user should know of the file goes to `warn`, before any is sent."""
        assert self.trace
        notes: list[str] = []
        replay = trace_part(self.trace, self.speed, self.requests, self.duration, notes)
        starts_s = replay.arrivals_s
        for note in notes:
            warn(note)
        count = len(starts_s)
        if count > _MAX_REPLAY:
            raise InputError(
                f"{self.trace}: a replay takes at most {_MAX_REPLAY:,} requests; give --requests or --duration"
            )
        if self.max_in_flight and replay.shared and replay.shared.numbers is not None:
            raise InputError("--max-in-flight: does not go with a trace of sessions, since a session keeps its place")
        span_s = float(starts_s[-1])
        return Load(
            purpose="replay",
            rate=(count - 1) / span_s if span_s else None,
            arrivals_s=starts_s,
            lengths=replay.lengths,
            shared=replay.shared,
            requests=count,
            max_in_flight=self.max_in_flight,
        )
