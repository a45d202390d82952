"""Reading a source on a thread of its own, so that one that hangs holds nothing up."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")
# Opening it gives the function that takes one reading.
Source = AbstractContextManager[Callable[[], T]]
Opened = Iterator[Callable[[], T]]  # what the generator behind a source returns

_LAST_TICK = -1  # of the reading that is taken on stopping


class SourceUnreadable(Exception):
    """Why a source gives nothing, in words that are safe to show."""


@dataclass(frozen=True)
class Reading(Generic[T]):
    tick: int  # readings of different sources with one tick were asked for together
    asked_s: float  # on the monotonic clock
    answered_s: float
    value: T

    def with_value(self, value: U) -> "Reading[U]":
        return Reading(self.tick, self.asked_s, self.answered_s, value)


@dataclass(frozen=True)
class Span:
    """A stage on the monotonic clock."""

    began_s: float  # before the first request
    opens_s: float  # the window that is measured
    closes_s: float
    ended_s: float  # after the last answer
    period_s: float  # between readings

    @property
    def window_s(self) -> float:
        return self.closes_s - self.opens_s

    def inside(self, readings: Sequence[Reading[T]]) -> list[Reading[T]]:
        """Returns the readings in the window, or none if they reach over too little of it to stand for it."""
        in_window = [reading for reading in readings if self.opens_s <= reading.asked_s <= self.closes_s]
        if not in_window:
            return []
        reach_s = in_window[-1].asked_s - in_window[0].asked_s + 2 * self.period_s
        return in_window if reach_s >= self.window_s / 2 else []


class Sampler(Generic[T]):
    """Reads at once, then at each tick, and a last time when stopped. It gives up if the first reading fails."""

    def __init__(self, name: str, source: Source[T], origin_s: float, period_s: float) -> None:
        self.name = name
        self.readings: list[Reading[T]] = []
        self.problem: str | None = None
        self.answered = threading.Event()  # set once the first reading has been tried
        self.finished = threading.Event()  # set once the last has
        self.stop = threading.Event()  # for the owner to set
        self._origin_s = origin_s
        self._period_s = period_s
        threading.Thread(target=self._run, args=(source,), name=f"telemetry: {name}", daemon=True).start()

    def _note_problem(self, error: Exception) -> None:
        if isinstance(error, SourceUnreadable):
            self.problem = str(error)
        else:
            self.problem = f"reading it failed ({type(error).__name__})"

    def _take(self, read: Callable[[], T], tick: int) -> None:
        try:
            asked_s = time.monotonic()
            value = read()
            self.readings.append(Reading(tick, asked_s, time.monotonic(), value))
        except Exception as error:  # a driver's binding may raise anything
            self._note_problem(error)

    def _run(self, source: Source[T]) -> None:
        try:
            with source as read:
                tick = 0
                self._take(read, tick)
                self.answered.set()
                stopped = not self.readings
                while not stopped:
                    next_on_clock = math.ceil((time.monotonic() - self._origin_s) / self._period_s)
                    tick = max(tick + 1, next_on_clock)  # a slow reading skips the ticks that it missed
                    stopped = self.stop.wait(self._origin_s + tick * self._period_s - time.monotonic())
                    self._take(read, _LAST_TICK if stopped else tick)
        except Exception as error:
            self._note_problem(error)
        finally:
            self.answered.set()
            self.finished.set()


def within(limit_s: float, call: Callable[[], T]) -> T | None:
    """Returns the call's result, or None if it fails or takes too long."""
    results: list[T] = []

    def run() -> None:
        with suppress(Exception):
            results.append(call())

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(limit_s)
    return results[0] if results else None
