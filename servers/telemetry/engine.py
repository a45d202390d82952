"""The readings of a fleet's metrics pages, as one stage's figures. A sum that lacks a page is unknown."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from tokenplan.scenarios.records.telemetry import Counted, EngineFigures, Gauge
from tokenplan.servers.telemetry.prometheus import LINGERING, SHARES, EngineState
from tokenplan.servers.telemetry.sampling import Reading, Span

Readings = Sequence[Reading[EngineState]]


def _values(readings: Readings, figure: str) -> list[float]:
    return [value for reading in readings if (value := getattr(reading.value, figure)) is not None]


def _falls(readings: Readings, counter: str) -> bool:
    return any(later < earlier for earlier, later in pairwise(_values(readings, counter)))


def _ratio(part: float | None, whole: float | None, scale: float = 1) -> float | None:
    return scale * part / whole if part is not None and whole else None


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)


@dataclass(frozen=True)
class EngineHistory:
    pages: Sequence[Readings]  # none is empty
    span: Span

    @property
    def counters_fell(self) -> bool:
        """The engine restarted, or a balancer showed us several engines' pages in turn."""
        return any(_falls(page, name) for page in self.pages for name in ("input_tokens", "output_tokens"))

    def _series(self, figure: str) -> list[Reading[float]]:
        """The fleet's gauge, at each tick at which every page gave it."""
        by_tick = [{reading.tick: reading for reading in page} for page in self.pages]
        series = []
        for first in self.pages[0]:
            values = _values([page[first.tick] for page in by_tick if first.tick in page], figure)
            if len(values) == len(self.pages):
                value = fmean(values) if figure in SHARES else sum(values)
                series.append(Reading(first.tick, first.asked_s, first.answered_s, value))
        return series

    def _gauge(self, figure: str) -> Gauge | None:
        values = [reading.value for reading in self.span.inside(self._series(figure))]
        return Gauge(fmean(values), max(values)) if values else None

    def _rise(self, counter: str, *, in_window: bool = False) -> float | None:
        """From the last reading before the stage, or its window, to the first one after."""
        span, total = self.span, 0.0
        from_s, to_s = (span.opens_s, span.closes_s) if in_window else (span.began_s, span.ended_s)
        for page in self.pages:
            before = [reading for reading in page if reading.answered_s <= from_s][-1:]
            after = _values([reading for reading in page if reading.asked_s >= to_s][:1], counter)
            if not before or not after or _falls(page, counter):
                return None
            earlier = _values(before, counter)
            # A counter appears at its first rise, so one that has not been seen yet is zero.
            if not earlier and _values([one for one in page if one.asked_s < before[0].asked_s], counter):
                return None
            total += after[0] - sum(earlier)
        return None if self.counters_fell else total

    def hit_share(self, *, in_window: bool = False) -> float | None:
        share = _ratio(self._rise("cache_hits", in_window=in_window), self._rise("cache_queries", in_window=in_window))
        return share if share is not None and share <= 1 else None

    @property
    def peak_running(self) -> int | None:
        """Over the whole stage."""
        span, series = self.span, self._series("running")
        return (
            round(max((one.value for one in series if span.began_s <= one.asked_s < span.ended_s), default=0)) or None
        )

    def _busy_before(self) -> int | None:
        firsts = [page[0] for page in self.pages]
        late = any(first.answered_s > self.span.began_s for first in firsts)
        if late or any(first.value.server in LINGERING or first.value.running is None for first in firsts):
            return None
        return round(sum(_values(firsts, "running") + _values(firsts, "queue")))

    def figures(self) -> EngineFigures:
        return EngineFigures(
            server=", ".join(dict.fromkeys(page[0].value.server or "" for page in self.pages)),
            queue=self._gauge("queue"),
            running=self._gauge("running"),
            batch_share=self._gauge("batch_share"),
            kv_share=self._gauge("kv_share"),
            preemptions=_whole(self._rise("preemptions", in_window=True)),
            prefix_hit_share=self.hit_share(in_window=True),
            busy_before=self._busy_before(),
        )

    def counted(self) -> Counted | None:
        counted = Counted(
            requests=_whole(self._rise("e2e_count")),
            input_tokens=_whole(self._rise("input_tokens")),
            output_tokens=_whole(self._rise("output_tokens")),
            mean_ttft_ms=_ratio(self._rise("ttft_sum_s"), self._rise("ttft_count"), 1000),
            mean_e2e_ms=_ratio(self._rise("e2e_sum_s"), self._rise("e2e_count"), 1000),
        )
        return None if counted == Counted() else counted
