"""Following every source through one stage."""

import time
from dataclasses import dataclass
from threading import Event
from typing import Any

from tokenplan.scenarios.records.stages import TokenTotals
from tokenplan.scenarios.records.telemetry import Counted, DeviceFigures, KvCache, Telemetry
from tokenplan.servers.telemetry.devices import device_figures
from tokenplan.servers.telemetry.engine import EngineHistory
from tokenplan.servers.telemetry.hardware import device_source
from tokenplan.servers.telemetry.host import host_figures, host_source
from tokenplan.servers.telemetry.prometheus import engine_source
from tokenplan.servers.telemetry.sampling import Sampler, SourceUnreadable, Span
from tokenplan.servers.telemetry.settings import Page, Sources

_PERIOD_S = 1.0
_GRACE_S = 2.0
# Pages that have used up the grace. No later stage waits for one until it has answered in time again.
_late: set[str] = set()


@dataclass(frozen=True)
class WatchedStage:
    telemetry: Telemetry | None
    # These three cover the whole stage, and not only its window.
    peak_running: int | None = None
    totals: TokenTotals | None = None
    cache_share: float | None = None
    kv_cache: KvCache | None = None


def _no_telemetry_note(sampler: Sampler[Any], problem: str | None = None) -> str:
    problem = problem or sampler.problem or "it did not answer in time"
    return f"No telemetry from {sampler.name}: {problem}."


def _token_totals(counted: Counted | None) -> TokenTotals | None:
    if counted is None or counted.input_tokens is None or counted.output_tokens is None:
        return None
    return TokenTotals(counted.input_tokens, counted.output_tokens)


def _wait_for_page(page: Sampler[Any], event: Event, until_s: float) -> None:
    """Waits for one of a page's events, unless the page is known to be late. If it does not come, the page is."""
    if page.name in _late:
        return
    if not event.wait(until_s - time.monotonic()):
        _late.add(page.name)


class Watch:
    """Samples a candidate's sources. Make it before the first request, and close it after the last answer.

    Counters need a reading on either side of the load, so both ends give the metrics pages a short grace. Nothing
    else is waited for.
    """

    def __init__(self, sources: Sources, period_s: float = _PERIOD_S, grace_s: float = _GRACE_S) -> None:
        self._sources = sources
        self._period_s = period_s
        self._grace_s = grace_s
        devices = device_source(sources) if sources.devices else None  # before the clock starts, as it imports
        origin_s = time.monotonic()
        self._pages = [Sampler(repr(page), engine_source(page), origin_s, period_s) for page in sources.pages]
        self._devices = None
        if devices:
            name, source = devices
            self._devices = Sampler(name, source, origin_s, period_s)
        self._host = Sampler("this host", host_source(sources), origin_s, period_s)
        for page in self._pages:
            _wait_for_page(page, page.answered, until_s=origin_s + grace_s)
        self._began_s = time.monotonic()
        self._ended_s = self._began_s

    @property
    def counts_requests(self) -> bool:
        """Whether every engine says how many requests it is running."""
        return bool(self._pages) and all(
            page.readings and page.readings[-1].value.running is not None for page in self._pages
        )

    def is_idle_since(self, moment_s: float) -> bool:
        """Returns whether every engine has said, after this moment on the monotonic clock, that it has no request."""
        latest = [page.readings[-1] for page in self._pages]
        return all(one.asked_s > moment_s and not one.value.running and not one.value.queue for one in latest)

    def close(self) -> None:
        self._ended_s = time.monotonic()
        for sampler in (*self._pages, self._devices, self._host):
            if sampler:
                sampler.stop.set()
        for page in self._pages:
            latest = page.readings[-1] if page.readings else None
            if latest and latest.answered_s - latest.asked_s < self._grace_s:
                _late.discard(page.name)
            _wait_for_page(page, page.finished, until_s=self._ended_s + self._grace_s)

    def _engine_history(self, span: Span, notes: list[str]) -> EngineHistory | None:
        """Returns the readings of the metrics pages, if every page has some. Adds what went wrong to `notes`."""
        readings = [list(page.readings) for page in self._pages]
        if not all(readings):
            # Many servers have no page, which is worth a word only if one was named, or others of the fleet have one.
            if any(readings) or any(page.named for page in self._sources.pages):
                for page, page_readings in zip(self._pages, readings, strict=True):
                    if not page_readings:
                        notes.append(_no_telemetry_note(page))
            return None
        engine = EngineHistory(readings, span)
        if engine.counters_fell:
            notes.append(
                "The server's counters fell, so they are left out. It restarted, or a balancer hides several; "
                "list each one's page in telemetry.metrics."
            )
        return engine

    def _device_figures(self, span: Span, notes: list[str]) -> DeviceFigures | None:
        """Returns the devices' figures, if they can be had. Adds what went wrong to `notes`."""
        sampler = self._devices
        if sampler is None:
            return None
        readings = list(sampler.readings)
        if not readings:
            notes.append(_no_telemetry_note(sampler))
            return None
        try:
            return device_figures(readings, span, sampler.name, exported=isinstance(self._sources.devices, Page))
        except SourceUnreadable as error:
            notes.append(_no_telemetry_note(sampler, str(error)))
            return None

    def observed(self, epoch_s: float, opens_s: float, closes_s: float) -> WatchedStage:
        """Returns what was seen. The load began at `epoch_s` on the monotonic clock; the window counts from there."""

        def moment_s(time_s: float) -> float:
            return min(max(epoch_s + time_s, self._began_s), self._ended_s)

        span = Span(moment_s(0), moment_s(opens_s), moment_s(closes_s), self._ended_s, self._period_s)
        notes: list[str] = []
        engine = self._engine_history(span, notes)
        devices = self._device_figures(span, notes)
        counted = engine.counted() if engine else None
        telemetry = Telemetry(
            engine=engine.figures() if engine else None,
            devices=devices,
            host=host_figures(list(self._host.readings), span),
            by_server=counted,
            notes=tuple(notes),
        )
        if engine is None:
            return WatchedStage(None if telemetry == Telemetry() else telemetry)
        return WatchedStage(telemetry, engine.peak_running, _token_totals(counted), engine.hit_share(), engine.kv_cache)
