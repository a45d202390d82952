"""The readings of a fleet's metrics pages, as one stage's figures. A sum that lacks a page is unknown."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from tokenplan.scenarios.records.telemetry import Counted, EngineFigures, Gauge, KvCache
from tokenplan.servers.telemetry.prometheus import LINGERING, SHARES, EngineState
from tokenplan.servers.telemetry.sampling import Reading, Span

Readings = Sequence[Reading[EngineState]]


def _values(readings: Readings, figure: str) -> list[float]:
    values = [getattr(reading.value, figure) for reading in readings]
    return [value for value in values if value is not None]


def _falls(readings: Readings, counter: str) -> bool:
    return any(later < earlier for earlier, later in pairwise(_values(readings, counter)))


def _ratio(part: float | None, whole: float | None, scale: float = 1) -> float | None:
    return scale * part / whole if part is not None and whole else None


def _rounded(value: float | None) -> int | None:
    return None if value is None else round(value)


def _page_rise(page: Readings, counter: str, from_s: float, to_s: float) -> float | None:
    """Returns a counter's rise, from the last reading that was over by `from_s` to the first asked for after `to_s`."""
    before = [reading for reading in page if reading.answered_s <= from_s]
    after = [reading for reading in page if reading.asked_s >= to_s]
    if not before or not after or _falls(page, counter):
        return None
    first: float | None = getattr(before[-1].value, counter)
    last: float | None = getattr(after[0].value, counter)
    if last is None:
        return None
    if first is not None:
        return last - first
    # A counter appears at its first rise, so one that has not been seen yet is zero.
    earlier = [reading for reading in page if reading.asked_s < before[-1].asked_s]
    return None if _values(earlier, counter) else last


@dataclass(frozen=True)
class EngineHistory:
    """What the metrics pages of a fleet said during one stage."""

    pages: Sequence[Readings]  # none is empty
    span: Span

    @property
    def counters_fell(self) -> bool:
        """Whether a count of tokens fell: the engine restarted, or a balancer showed several engines' pages in turn."""
        return any(_falls(page, name) for page in self.pages for name in ("input_tokens", "output_tokens"))

    def _series(self, figure: str) -> list[Reading[float]]:
        """Returns the fleet's gauge, at each tick at which every page gave it."""
        by_tick = [{reading.tick: reading for reading in page} for page in self.pages]
        series = []
        for first in self.pages[0]:
            values = _values([page[first.tick] for page in by_tick if first.tick in page], figure)
            if len(values) == len(self.pages):
                value = fmean(values) if figure in SHARES else sum(values)
                series.append(first.with_value(value))
        return series

    def _gauge(self, figure: str) -> Gauge | None:
        values = [reading.value for reading in self.span.inside(self._series(figure))]
        return Gauge(fmean(values), max(values)) if values else None

    def _rise(self, counter: str, *, in_window: bool = False) -> float | None:
        """Returns the fleet's rise in a counter over the whole stage, or only over its window."""
        if self.counters_fell:
            return None
        from_s = self.span.opens_s if in_window else self.span.began_s
        to_s = self.span.closes_s if in_window else self.span.ended_s
        total = 0.0
        for page in self.pages:
            rise = _page_rise(page, counter, from_s, to_s)
            if rise is None:
                return None
            total += rise
        return total

    def hit_share(self, *, in_window: bool = False) -> float | None:
        share = _ratio(self._rise("cache_hits", in_window=in_window), self._rise("cache_queries", in_window=in_window))
        return share if share is not None and share <= 1 else None

    @property
    def peak_running(self) -> int | None:
        """The most requests that ran at once in the whole stage, or None if none was seen."""
        span = self.span
        series = self._series("running")
        running = [reading.value for reading in series if span.began_s <= reading.asked_s < span.ended_s]
        return round(max(running, default=0)) or None

    @property
    def kv_cache(self) -> KvCache | None:
        """What every page states of its cache, unless they differ."""
        stated = {page[-1].value.kv_cache for page in self.pages}
        return stated.pop() if len(stated) == 1 else None

    def _busy_before(self) -> int | None:
        """Returns the requests that the fleet held before our first, or None if a page cannot tell."""
        firsts = [page[0] for page in self.pages]
        for first in firsts:
            is_late = first.answered_s > self.span.began_s
            if is_late or first.value.server in LINGERING or first.value.running is None:
                return None
        return round(sum(_values(firsts, "running") + _values(firsts, "queue")))

    def figures(self) -> EngineFigures:
        return EngineFigures(
            server=", ".join(dict.fromkeys(page[0].value.server or "" for page in self.pages)),
            queue=self._gauge("queue"),
            running=self._gauge("running"),
            batch_share=self._gauge("batch_share"),
            kv_share=self._gauge("kv_share"),
            preemptions=_rounded(self._rise("preemptions", in_window=True)),
            prefix_hit_share=self.hit_share(in_window=True),
            busy_before=self._busy_before(),
        )

    def counted(self) -> Counted | None:
        """Returns the server's own counts over the whole stage, or None if it gave none."""
        counted = Counted(
            requests=_rounded(self._rise("e2e_count")),
            input_tokens=_rounded(self._rise("input_tokens")),
            output_tokens=_rounded(self._rise("output_tokens")),
            mean_ttft_ms=_ratio(self._rise("ttft_sum_s"), self._rise("ttft_count"), 1000),
            mean_e2e_ms=_ratio(self._rise("e2e_sum_s"), self._rise("e2e_count"), 1000),
        )
        return None if counted == Counted() else counted
