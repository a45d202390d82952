"""What the controlling process and the Locust workers tell each other."""

import msgspec

from tokenplan.loadgen.prompts import TokenScale
from tokenplan.scenarios.records import RequestRecord
from tokenplan.servers.endpoint import Endpoint

# Locust's name for all our messages.
CHANNEL = "tokenplan"


class Users(msgspec.Struct, frozen=True, tag=True):
    """A closed loop: each user sends its next request when its last has ended."""

    starts_s: list[float]


class Arrivals(msgspec.Struct, frozen=True, tag=True):
    """An open loop: Poisson arrivals, whatever the server does."""

    rate: float
    seed: int


class Order(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """One worker's part of a stage."""

    worker: int
    endpoint: Endpoint
    scale: TokenScale
    pacing: Users | Arrivals
    lengths: list[tuple[int, int]]  # used in turn, and again from the start
    requests: int | None
    timeout_s: float
    starts_at: float  # on the wall clock, which the workers share


class Stop(msgspec.Struct, frozen=True, tag=True):
    """Send no more requests. With `abandon`, hang up on those in flight too."""

    worker: int
    abandon: bool


class Ready(msgspec.Struct, frozen=True, tag=True):
    pass


class Report(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    worker: int
    records: list[RequestRecord]
    now_s: float
    settled_s: float  # every request due before this has been reported
    in_flight: int
    cpu_share: float
    fault: str | None  # a failure of the worker itself, not of the server
    done: bool


encode = msgspec.json.encode
decode_command = msgspec.json.Decoder(Order | Stop).decode
decode_news = msgspec.json.Decoder(Ready | Report).decode
