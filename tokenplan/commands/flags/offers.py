"""From `simulate`'s flags to the loads that it offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenplan.commands.flags.bounds import SIMULATED_REQUESTS
from tokenplan.commands.flags.hit_model import HitModel
from tokenplan.commands.flags.replays import trace_part
from tokenplan.commands.flags.shared import duration_s, flag_named, parse_rate, parse_users
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import Document, parse_option
from tokenplan.scenarios.profile import Engine
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.scenarios.traces.timings import Point, PointTable, read_timings
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.units import DAY_S
from tokenplan.scenarios.workload.traffic import Traffic
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.simulator.traffic import offers, session_offers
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

    def offers(self, workload: Workload, hits: HitModel, seed: int, notes: list[str]) -> list[Offer]:
        """What the user should know of the traffic is added to `notes`."""
        if self.trace:
            return [self._trace_offer(self.trace, hits, notes)]
        prefix_tokens = [request_class.prefix_tokens for request_class in workload.classes]
        asked = hits.requests(workload.lengths, workload.population.sessions, prefix_tokens, notes)
        engine = hits.profile.engine
        if self.traffic:
            return [self._traffic_offer(self.traffic, asked, engine, seed, notes)]
        if self.rate is not None:
            return [self._rate_offer(text, asked, engine, seed) for text in self.rate.split(",")]
        assert self.concurrency is not None
        levels = [parse_option("--concurrency", parse_users, text) for text in self.concurrency.split(",")]
        return [self._users_offer(users, asked, seed) for users in levels]

    def _trace_offer(self, trace: Path, hits: HitModel, notes: list[str]) -> Offer:
        replay = trace_part(trace, self.speed, self.requests, self.duration, notes)
        offer = offers.of_trace(replay.arrivals_s, replay.lengths)
        _check_size(0, offer.duration_s)
        if replay.shared is None:
            return offer
        asked = hits.requests(replay.lengths, replay.shared.sessions(), [0], notes)
        if isinstance(asked, Lengths):
            return offer
        return session_offers.of_trace(offer, replay.shared.session_starts_s, asked)

    def _traffic_offer(
        self, traffic: Path, asked: Lengths | Sessions, engine: Engine, seed: int, notes: list[str]
    ) -> Offer:
        demand = Demand.from_traffic(Document(traffic).parse_part(Traffic, "traffic"))
        span_s = demand.period.duration_s if self.duration is None else duration_s("--duration", self.duration)
        _check_size(demand.mean_rate * span_s, span_s)
        if demand.traffic.series:
            notes.extend(demand.traffic.series.notes)
        curve = demand.period.part(0, span_s)
        if isinstance(asked, Lengths):
            return offers.of_curve(asked, curve, demand.traffic.gap_cv, seed)
        if curve.mix is not None:
            notes.append("The traffic's changes of length over time are left out: sessions keep their own lengths.")
        return session_offers.of_curve(asked, engine, curve, demand.traffic.gap_cv, seed)

    def _rate_offer(self, text: str, asked: Lengths | Sessions, engine: Engine, seed: int) -> Offer:
        rate = parse_option("--rate", parse_rate, text)
        gap_cv = 1 if self.gap_cv is None else self.gap_cv
        if self.duration is None:
            count = self.requests or _USUAL_REQUESTS
            _check_size(count, count / rate)
            if isinstance(asked, Lengths):
                return offers.of_rate(asked, rate, gap_cv, count, seed)
            return session_offers.of_curve(asked, engine, Curve.flat(rate, count / rate), gap_cv, seed, count)
        curve = Curve.flat(rate, duration_s("--duration", self.duration))
        _check_size(curve.requests, curve.duration_s)
        if isinstance(asked, Lengths):
            return offers.of_curve(asked, curve, gap_cv, seed)
        return session_offers.of_curve(asked, engine, curve, gap_cv, seed)

    def _users_offer(self, users: int, asked: Lengths | Sessions, seed: int) -> Offer:
        count = self.requests or max(_USUAL_REQUESTS, 10 * users)
        if isinstance(asked, Lengths):
            return offers.of_users(asked, users, count, seed)
        return session_offers.of_users(asked, users, count, seed)
