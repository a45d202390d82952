"""Plays a drill's actions beside its load. They block, so they run in a thread, and the stage asks what is new."""

import threading
import time
from collections.abc import Callable, Sequence

from tokenplan.scenarios.errors import TokenplanError
from tokenplan.scenarios.records.rehearsals import Event, Happening


class _CancelledError(Exception):
    pass


class Director:
    def __init__(self, act: Callable[["Director"], None], routes: Sequence[int], cancelled: threading.Event) -> None:
        self.events: list[Event] = []
        self.problem: str | None = None  # why an action could not be carried out
        self.saw_it_down = False  # when the order to start came, so that the wait for it is a whole start
        self.routes = tuple(routes)
        self._act = act
        self._cancelled = cancelled
        self._epoch = 0.0
        self._crash: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def _run(self) -> None:
        try:
            self._act(self)
        except _CancelledError:
            pass
        except TokenplanError as error:
            self.problem = None if self._cancelled.is_set() else str(error)
        except Exception as error:
            self._crash = error

    def start(self, epoch: float) -> None:
        """Starts the actions. `epoch` is when the load began, on the monotonic clock."""
        self._epoch = epoch
        self._thread.start()

    @property
    def is_over(self) -> bool:
        return not self._thread.is_alive()

    def close(self) -> None:
        if self._thread.is_alive():
            self._cancelled.set()
            self._thread.join()
        if self._crash:
            raise self._crash

    @property
    def now_s(self) -> float:
        return time.monotonic() - self._epoch

    def wait(self, length_s: float) -> None:
        if self._cancelled.wait(max(length_s, 0)):
            raise _CancelledError

    def mark(self, what: Happening, replicas: Sequence[int] = (), routes: Sequence[int] | None = None) -> None:
        """Notes that something happened to these replicas. With `routes`, new requests go to those endpoints."""
        new_routes = None if routes is None else tuple(routes)
        self.events.append(Event(round(self.now_s, 3), what, tuple(replicas), new_routes))
        if new_routes is not None:
            self.routes = new_routes

    def time_of(self, what: Happening) -> float | None:
        return next((event.at_s for event in self.events if event.what == what), None)
