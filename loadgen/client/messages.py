"""What the controlling process and the Locust workers tell each other."""

import msgspec

from tokenplan.loadgen.client.prompts import Kind, TokenScale
from tokenplan.loadgen.client.shapes import Shape
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.workload.scripts import Message, Script
from tokenplan.servers.endpoint import Endpoint

# Locust's name for all our messages.
CHANNEL = "tokenplan"


class Order(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """One worker's part of a stage. The worker makes ready, reports, and waits for `Go`."""

    worker: int
    endpoint: Endpoint
    peers: list[Endpoint] = []  # more replicas of it, which share the load
    variables: list[str]  # that the worker's own environment must hold
    scale: TokenScale
    shape: Shape
    every: tuple[int, int] = (0, 1)  # of the shape's times, this worker's first and its stride
    scripts: list[Script]  # used in turn, and again from the start
    under_way: list[tuple[float, Script]] = []  # each played once: at its time, or in a closed loop as a user's first
    kinds: list[Kind]
    text_seed: int = 0  # the same for every worker and stage of a command, so that they agree on shared text
    attempt: str = ""  # the same for every worker of one attempt at a stage, whose traces share no text with another's
    thinks: bool = True  # whether users keep the pauses in their scripts
    texts: list[list[Message]]
    return_text: bool  # the server gives no counts, and the controller has a tokenizer
    users_ahead: int  # of an open loop, those to connect before it starts
    max_users: int
    requests: int | None
    allowed_requests: int | None
    allowed_tokens: int | None
    timeout_s: float


class Go(msgspec.Struct, frozen=True, tag=True):
    """The order to start. Each worker times from its own receipt of it, so hosts need not agree on the time of day."""


class Stop(msgspec.Struct, frozen=True, tag=True):
    """Send no more requests. With `abandon`, hang up on those in flight too."""

    abandon: bool


class Route(msgspec.Struct, frozen=True, tag=True):
    """Names the endpoints that get new requests in a drill. The peers count from 1."""

    servers: tuple[int, ...]


class Joined(msgspec.Struct, frozen=True, tag=True):
    host: str
    version: str


class Health(msgspec.Struct, frozen=True):
    cpu_share: float
    wait_share: float | None
    stalled_s: float
    pauses: int
    paused_share: float
    kernel_timestamps: bool | None


class Report(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    worker: int
    records: list[RequestRecord] = []
    answers: list[str] = []  # one for each record, if asked for
    now_s: float = 0
    settled_s: float = 0  # every request due before this has been reported
    in_flight: int = 0
    health: Health | None = None
    exhausted: bool = False  # it has used up what it was allowed
    fault: str | None = None  # a failure of the worker itself, not of the server
    done: bool = False


encode = msgspec.json.encode
decode_command = msgspec.json.Decoder(Order | Go | Stop | Route).decode
decode_news = msgspec.json.Decoder(Joined | Report).decode
