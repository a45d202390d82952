"""From `simulate`'s flags to the loads that it offers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenplan.cli.loads import parse_rate, parse_users, trace_part
from tokenplan.cli.options import duration_s
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import Document, parse_option, parse_options
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.scenarios.traces.timings import Point, PointTable, read_timings
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.units import DAY_S
from tokenplan.scenarios.workload.traffic import Traffic
from tokenplan.simulator.traffic import offers
from tokenplan.simulator.traffic.curve import Curve
from tokenplan.simulator.traffic.demand import Demand

_USUAL_REQUESTS = 10_000
_MOST_REQUESTS = 2 * 10**9
_MOST_DAYS = 3660
_LOADS = ("concurrency", "rate", "trace", "traffic", "points")
_GOES_WITH = {
    "requests": ("concurrency", "rate", "trace"),
    "duration": ("rate", "trace", "traffic"),
    "gap_cv": ("rate",),
    "speed": ("trace",),
}


def _flags(names: tuple[str, ...]) -> str:
    return " or ".join(", ".join(f"--{name.replace('_', '-')}" for name in names).rsplit(", ", 1))


def _bounded(requests: float, span_s: float) -> None:
    if requests > _MOST_REQUESTS or span_s > _MOST_DAYS * DAY_S:
        raise InputError(f"a simulation takes at most {_MOST_REQUESTS:,} requests over {_MOST_DAYS:,} days")


def fleet_of(path: Path | None, flags: dict[str, Any]) -> Fleet:
    if path is None:
        return parse_options(Fleet, flags)
    document = Document(path)
    fleet = document.parse_part(Fleet, "fleet").overridden_by(parse_options(Fleet, flags))
    if problem := fleet.problem():
        raise document.error(("fleet",) * ("fleet" in document.data) + problem[:1], problem[1])
    return fleet


@dataclass(frozen=True)
class Asked:
    concurrency: str | None
    rate: str | None
    trace: Path | None
    traffic: Path | None
    points: Path | None
    requests: int | None
    duration: str | None
    gap_cv: float | None
    speed: float | None
    seed: int

    def check(self, *, has_lengths: bool) -> None:
        given = [name for name in _LOADS if getattr(self, name) is not None]
        if len(given) != 1:
            raise InputError(f"give exactly one of {_flags(_LOADS)}")
        for name, loads in _GOES_WITH.items():
            if getattr(self, name) is not None and given[0] not in loads:
                raise InputError(f"{_flags((name,))}: goes with {_flags(loads)}")
        if has_lengths and (self.trace or self.points):
            raise InputError(
                f"--{given[0]}: has its own lengths; remove --input-tokens, --output-tokens and --workload"
            )
        if self.rate and self.requests and self.duration is not None:
            raise InputError("give --requests or --duration, not both")
        if self.gap_cv is not None and not 0 <= self.gap_cv <= 10:
            raise InputError("--gap-cv: must be from 0 (constant) through 1 (Poisson) to 10")

    def read_points(self) -> list[Point]:
        assert self.points
        if not isinstance(table := read_timings(self.points), PointTable):
            raise InputError(f"{self.points}: is a request table; give it to --trace")
        return table.points

    def _at_rate(self, lengths: Lengths, rate: float) -> offers.Offer:
        gap_cv, count = 1 if self.gap_cv is None else self.gap_cv, self.requests or _USUAL_REQUESTS
        if self.duration is None:
            _bounded(count, count / rate)
            return offers.of_rate(lengths, rate, gap_cv, count, self.seed)
        curve = Curve.flat(rate, duration_s("--duration", self.duration))
        _bounded(curve.requests, curve.duration_s)
        return offers.of_curve(lengths, curve, gap_cv, self.seed)

    def offers(self, lengths: Lengths, notes: list[str]) -> list[offers.Offer]:
        """What the user should know of the traffic is added to `notes`."""
        if self.trace:
            speed = 1 if self.speed is None else self.speed
            offer = offers.of_trace(*trace_part(self.trace, speed, self.requests, self.duration, notes))
            _bounded(0, offer.duration_s)
            return [offer]
        if self.traffic:
            demand = Demand.of(Document(self.traffic).parse_part(Traffic, "traffic"))
            span_s = demand.period.duration_s if self.duration is None else duration_s("--duration", self.duration)
            _bounded(demand.mean_rate * span_s, span_s)
            notes += demand.traffic.series.notes if demand.traffic.series else ()
            return [offers.of_curve(lengths, demand.period.part(0, span_s), demand.traffic.gap_cv, self.seed)]
        if self.rate is not None:
            return [self._at_rate(lengths, parse_option("--rate", parse_rate, text)) for text in self.rate.split(",")]
        levels = [int(parse_option("--concurrency", parse_users, text)) for text in str(self.concurrency).split(",")]
        return [offers.of_users(lengths, n, self.requests or max(_USUAL_REQUESTS, 10 * n), self.seed) for n in levels]
