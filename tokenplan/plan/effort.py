"""How much work a plan takes, and where it is done."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    jobs: int | None = None  # processes; by default one a core, once the work is long enough to pay for them
    dask: str | None = None  # a scheduler's address
    replay: bool = False  # also run each fleet through every request of the traffic's period


USUAL = Effort()
