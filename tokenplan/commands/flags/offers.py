"""From `simulate`'s flags to the loads that it offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenplan.commands.flags.bounds import SIMULATED_REQUESTS
from tokenplan.commands.flags.replays import trace_part
from tokenplan.commands.flags.shared import duration_s, flag_named, parse_rate, parse_users
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import Document, parse_option
from tokenplan.scenarios.traces.timings import Point, PointTable, read_timings
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.units import DAY_S
from tokenplan.scenarios.workload.traffic import Traffic
from tokenplan.simulator.traffic import offers
from tokenplan.simulator.traffic.curve import Curve
from tokenplan.simulator.traffic.demand import Demand
from tokenplan.simulator.traffic.offers import Offer

_USUAL_REQUESTS = 10_000
_MOST_DAYS = 3660
_LOADS = ("concurrency", "rate", "trace", "traffic", "points")
_GOES_WITH = {
    "requests": ("concurrency", "rate", "trace"),
    "duration": ("rate", "trace", "traffic"),
    "gap_cv": ("rate",),
    "speed": ("trace",),
}


def _any_of(names: Sequence[str]) -> str:
    """Returns the flags as a choice, like "--rate, --trace or --traffic"."""
    *others, last = map(flag_named, names)
    return f"{', '.join(others)} or {last}" if others else last


def _check_size(requests: float, span_s: float) -> None:
    if requests > SIMULATED_REQUESTS.most or span_s > _MOST_DAYS * DAY_S:
        raise InputError(f"a simulation takes at most {SIMULATED_REQUESTS.most:,} requests over {_MOST_DAYS:,} days")


@dataclass(frozen=True, kw_only=True)
class SimulatedLoadFlags:
    concurrency: str | None
    rate: str | None
    trace: Path | None
    traffic: Path | None
    points: Path | None
    requests: int | None
    duration: str | None
    gap_cv: float | None
    speed: float | None

    @property
    def is_several_loads(self) -> bool:
        return self.points is not None or "," in (self.concurrency or self.rate or "")

    @property
    def file_with_lengths(self) -> Path | None:
        return self.trace or self.points

    def check(self, *, has_lengths: bool) -> None:
        """Refuses flags that do not go together."""
        given = [name for name in _LOADS if getattr(self, name) is not None]
        if len(given) != 1:
            raise InputError(f"give exactly one of {_any_of(_LOADS)}")
        load = given[0]
        for name, loads in _GOES_WITH.items():
            if getattr(self, name) is not None and load not in loads:
                raise InputError(f"{flag_named(name)}: goes with {_any_of(loads)}")
        if has_lengths and self.file_with_lengths:
            raise InputError(f"--{load}: has its own lengths; remove --input-tokens, --output-tokens and --workload")
        if self.rate and self.requests and self.duration is not None:
            raise InputError("give --requests or --duration, not both")
        if self.gap_cv is not None and not 0 <= self.gap_cv <= 10:
            raise InputError("--gap-cv: must be from 0 (constant) through 1 (Poisson) to 10")

    def read_points(self) -> list[Point]:
        assert self.points
        table = read_timings(self.points)
        if not isinstance(table, PointTable):
            raise InputError(f"{self.points}: is a request table; give it to --trace")
        return table.points

    def offers(self, lengths: Lengths, seed: int, notes: list[str]) -> list[Offer]:
        """What the user should know of the traffic is added to `notes`."""
        if self.trace:
            return [self._trace_offer(self.trace, notes)]
        if self.traffic:
            return [self._traffic_offer(self.traffic, lengths, seed, notes)]
        if self.rate is not None:
            return [self._rate_offer(text, lengths, seed) for text in self.rate.split(",")]
        assert self.concurrency is not None
        levels = [parse_option("--concurrency", parse_users, text) for text in self.concurrency.split(",")]
        return [self._users_offer(users, lengths, seed) for users in levels]

    def _trace_offer(self, trace: Path, notes: list[str]) -> Offer:
        replay = trace_part(trace, self.speed, self.requests, self.duration, notes)
        offer = offers.of_trace(replay.arrivals_s, replay.lengths)
        _check_size(0, offer.duration_s)
        return offer

    def _traffic_offer(self, traffic: Path, lengths: Lengths, seed: int, notes: list[str]) -> Offer:
        demand = Demand.from_traffic(Document(traffic).parse_part(Traffic, "traffic"))
        span_s = demand.period.duration_s if self.duration is None else duration_s("--duration", self.duration)
        _check_size(demand.mean_rate * span_s, span_s)
        if demand.traffic.series:
            notes.extend(demand.traffic.series.notes)
        return offers.of_curve(lengths, demand.period.part(0, span_s), demand.traffic.gap_cv, seed)

    def _rate_offer(self, text: str, lengths: Lengths, seed: int) -> Offer:
        rate = parse_option("--rate", parse_rate, text)
        gap_cv = 1 if self.gap_cv is None else self.gap_cv
        if self.duration is None:
            count = self.requests or _USUAL_REQUESTS
            _check_size(count, count / rate)
            return offers.of_rate(lengths, rate, gap_cv, count, seed)
        curve = Curve.flat(rate, duration_s("--duration", self.duration))
        _check_size(curve.requests, curve.duration_s)
        return offers.of_curve(lengths, curve, gap_cv, seed)

    def _users_offer(self, users: int, lengths: Lengths, seed: int) -> Offer:
        count = self.requests or max(_USUAL_REQUESTS, 10 * users)
        return offers.of_users(lengths, users, count, seed)
