"""Faults to plant in the emulator, to see that a drill catches them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tokenplan.scenarios import units
from tokenplan.scenarios.errors import InputError

_WEDGED_SLOWDOWN = 5
_PARSERS: dict[str, Callable[[str], float]] = {
    "shed_above": int,
    "wedge_above": int,
    "pad_to": int,
    "warm_up": units.seconds,
    "leak": units.percentage,
}


@dataclass
class Faults:
    shed_above: int | None = None  # requests in flight, beyond which it answers 503
    wedge_above: int | None = None  # requests in flight, after which it is slow for good
    pad_to: int = 1  # a prompt takes as long as the next multiple of this
    warm_up: float = 0  # seconds that it stalls at its first request, though it has said that it is ready
    leak: float = 0  # how much slower it gets in each minute from then
    _first_request_s: float | None = field(default=None, init=False)
    _wedged: bool = field(default=False, init=False)

    def admits(self, in_flight: int) -> bool:
        """Notes a request's arrival beside `in_flight` others, and returns whether it is let in."""
        if self._first_request_s is None:
            self._first_request_s = time.monotonic()
        if self.wedge_above is not None and in_flight >= self.wedge_above:
            self._wedged = True
        return self.shed_above is None or in_flight < self.shed_above

    def step_ns(self, healthy_ns: int) -> int:
        """Returns how long a step takes with the faults. The first step pays for the whole warm-up."""
        stall_ns = round(self.warm_up * 1e9)
        self.warm_up = 0
        minutes = 0.0 if self._first_request_s is None else (time.monotonic() - self._first_request_s) / 60
        length_ns = healthy_ns * (1 + self.leak * minutes)
        if self._wedged:
            length_ns *= _WEDGED_SLOWDOWN
        return stall_ns + round(length_ns)


def parse_faults(texts: Sequence[str]) -> Faults:
    faults = Faults()
    for text in texts:
        name, _, value = text.partition("=")
        try:
            setattr(faults, name, units.positive(_PARSERS[name](value)))
        except (KeyError, ValueError):
            raise InputError(
                f'--fault: "{text}" is none of shed_above=8, wedge_above=20, pad_to=256, warm_up=2s and leak=10%'
            ) from None
    return faults
