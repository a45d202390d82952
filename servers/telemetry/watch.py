"""Following every source through one stage."""

import time
from dataclasses import dataclass
from typing import Any

from tokenplan.scenarios.records.stages import TokenTotals
from tokenplan.scenarios.records.telemetry import DeviceFigures, Telemetry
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
class Observed:
    telemetry: Telemetry | None
    peak_running: int | None = None  # these three are of the whole stage
    totals: TokenTotals | None = None
    cache_share: float | None = None


def _note(sampler: Sampler[Any], problem: str | None = None) -> str:
    return f"No telemetry from {sampler.name}: {problem or sampler.problem or 'it did not answer in time'}."


class Watch:
    """Make it before the first request, and close it after the last answer.

    Counters need a reading on either side of the load, so both ends give the metrics pages a short grace. Nothing
    else is waited for.
    """

    def __init__(self, sources: Sources, period_s: float = _PERIOD_S, grace_s: float = _GRACE_S) -> None:
        self._sources, self._period_s, self._grace_s = sources, period_s, grace_s
        devices = device_source(sources) if sources.devices else None
        clock = time.monotonic(), period_s
        self._pages = [Sampler(repr(page), engine_source(page), *clock) for page in sources.pages]
        self._devices = Sampler(*devices, *clock) if devices else None
        self._host = Sampler("this host", host_source(sources), *clock)
        for page in self._pages:
            if page.name not in _late and not page.answered.wait(clock[0] + grace_s - time.monotonic()):
                _late.add(page.name)
        self._began_s = self._ended_s = time.monotonic()

    def close(self) -> None:
        self._ended_s = time.monotonic()
        for sampler in (*self._pages, self._devices, self._host):
            if sampler:
                sampler.stop.set()
        for page in self._pages:
            if page.readings and page.readings[-1].answered_s - page.readings[-1].asked_s < self._grace_s:
                _late.discard(page.name)
            if page.name not in _late and not page.finished.wait(self._ended_s + self._grace_s - time.monotonic()):
                _late.add(page.name)

    def _device_figures(self, span: Span, notes: list[str]) -> DeviceFigures | None:
        if (sampler := self._devices) is None:
            return None
        try:
            if not (readings := list(sampler.readings)):
                raise SourceUnreadable
            return device_figures(readings, span, sampler.name, exported=isinstance(self._sources.devices, Page))
        except SourceUnreadable as error:
            notes.append(_note(sampler, str(error)))
            return None

    def observed(self, epoch_s: float, opens_s: float, closes_s: float) -> Observed:
        """The load began at `epoch_s` on the monotonic clock, and the window counts from there."""

        def moment_s(time_s: float) -> float:
            return min(max(epoch_s + time_s, self._began_s), self._ended_s)

        span = Span(moment_s(0), moment_s(opens_s), moment_s(closes_s), self._ended_s, self._period_s)
        pages = [list(page.readings) for page in self._pages]
        # Many servers have no page, which is worth a word only if one was named, or others of the fleet have one.
        expected = any(pages) or any(page.named for page in self._sources.pages)
        notes = [_note(page) for page, readings in zip(self._pages, pages, strict=True) if expected and not readings]
        engine = EngineHistory(pages, span) if all(pages) else None
        if engine and engine.counters_fell:
            notes.append(
                "The server's counters fell, so they are left out. It restarted, or a balancer hides several; "
                "list each one's page in telemetry.metrics."
            )
        counted, devices = engine.counted() if engine else None, self._device_figures(span, notes)
        telemetry = Telemetry(
            engine=engine.figures() if engine else None,
            devices=devices,
            host=host_figures(list(self._host.readings), span),
            by_server=counted,
            notes=tuple(notes),
        )
        if engine is None:
            return Observed(None if telemetry == Telemetry() else telemetry)
        totals = None
        if counted and counted.input_tokens is not None and counted.output_tokens is not None:
            totals = TokenTotals(counted.input_tokens, counted.output_tokens)
        return Observed(telemetry, engine.peak_running, totals, engine.hit_share())
