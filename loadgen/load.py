"""What a stage is asked to do, and each worker's order for it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.client.messages import Order
from tokenplan.loadgen.client.prompts import Kind, PromptWriter
from tokenplan.loadgen.client.shapes import Arrivals, Shape, TraceReplay, Users
from tokenplan.loadgen.director import Director
from tokenplan.loadgen.probe.probe import Target
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import Measurement
from tokenplan.loadgen.results.recorded import Floats, Recorded
from tokenplan.loadgen.swarm import Swarm
from tokenplan.scenarios.records.stages import WATCHED, Purpose
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.study.study import MAX_CONCURRENCY
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.workload.population import Population
from tokenplan.scenarios.workload.scripts import Script, Turn
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.servers.endpoint import Endpoint
from tokenplan.servers.telemetry.settings import Sources

_TURNS_PER_STAGE = 10_000  # then the lengths repeat, with fresh text
_MOST_USERS_AHEAD = 1024


@dataclass(frozen=True)
class Rig:
    """What stays the same from stage to stage."""

    swarm: Swarm
    target: Target
    workload: Workload
    rules: Sequence[Rule]
    seed: int
    timeout_s: float
    measurement: Measurement
    progress: Progress
    check_server: Callable[[], None]  # raises if the server has gone
    allowance: Allowance = field(default_factory=Allowance)
    sources: Sources | None = None  # of telemetry; None is the target's own metrics page
    peers: tuple[Endpoint, ...] = ()  # more replicas of the target

    @cached_property
    def kinds(self) -> list[Kind]:
        scale = self.target.scale
        writer = PromptWriter(0, scale.words)

        def prefix(tokens: int) -> str:
            return writer.fresh(max(round(tokens / scale.per_word), 1)) + " " if tokens else ""

        return [Kind(prefix(c.shared_prefix), c.shared_prefix, c.think_s, c.verbatim) for c in self.workload.classes]


@dataclass(frozen=True, kw_only=True)
class Load:
    purpose: Purpose
    concurrency: int | None = None
    rate: float | None = None
    gap_cv: float = 1
    beside: tuple[int, float] | None = None
    max_in_flight: int | None = None
    ramp_from: float | None = None  # with it, the load rises from here over the whole duration
    settle_s: float = 0  # users start evenly over this time, so that they do not move in lockstep
    arrivals_s: Floats | None = None  # of a replay
    lengths: Lengths | None = None  # instead of the workload's, in this order
    time_limit_s: float = math.inf
    long_request: tuple[int, int] = (1, 1)  # which a drill puts in at these places, as a class after the workload's
    long_at: tuple[int, ...] = ()
    # One of these four ends the stage.
    director: Director | None = None
    requests: int | None = None
    duration_s: float | None = None
    enough: Callable[[Recorded], bool] | None = None

    @property
    def thinks(self) -> bool:
        """The search is for a batch, so its users never pause. Nor do a drill's, whose rate must follow its script."""
        return self.lengths is None and self.purpose != "drill" and not (self.concurrency and self.purpose in WATCHED)

    def __str__(self) -> str:
        start = "" if self.ramp_from is None else f"{self.ramp_from:g} to "
        if self.concurrency:
            return f"concurrency {start}{self.concurrency}"
        return f"rate {start}{self.rate:.3g}/s" if self.rate else "all at once"


def _shape(load: Load, mean_turns: float, seed: int) -> Shape:
    if load.arrivals_s is not None:
        return TraceReplay(load.arrivals_s.tolist())
    ramp_s = 0 if load.ramp_from is None else load.duration_s or 0
    if load.rate:
        return Arrivals(load.rate / mean_turns, load.gap_cv, seed, (load.ramp_from or 0) / mean_turns, ramp_s)
    assert load.concurrency
    if load.ramp_from is None:
        return Users([load.settle_s * user / load.concurrency for user in range(load.concurrency)])
    first = int(load.ramp_from)
    return Users(
        [ramp_s * max(user + 1 - first, 0) / (load.concurrency + 1 - first) for user in range(load.concurrency)]
    )


def orders_for(rig: Rig, load: Load, number: int) -> list[Order]:
    """Every candidate gets the same lengths in its nth stage, and a repeated level gets a new sample."""
    most_users = load.concurrency or load.max_in_flight or MAX_CONCURRENCY
    # Arrivals under a cap wait in one queue, so one worker holds it.
    workers = 1 if load.max_in_flight else min(rig.swarm.workers, most_users, load.requests or most_users)
    rng, population = np.random.default_rng([rig.seed, number]), rig.workload.population
    scripts: list[Script]
    if load.lengths is None:
        count = min(load.requests or _TURNS_PER_STAGE, math.ceil(_TURNS_PER_STAGE / population.mean_turns))
        count = len(load.arrivals_s) if load.long_at and load.arrivals_s is not None else count
        scripts, kinds = population.draw(max(count, workers), rng), rig.kinds
        for place in load.long_at:
            scripts[place] = Script(len(kinds), [Turn(*load.long_request)])
        kinds = [*kinds, Kind()] if load.long_at else kinds
        kinds = kinds if load.thinks else [Kind(kind.prefix, kind.prefix_tokens, 0, kind.verbatim) for kind in kinds]
    else:
        population, kinds = Population.of(load.lengths), [Kind()]
        scripts = population.parts[0].scripts(np.arange(max(len(load.lengths), workers)) % len(load.lengths), 0, 0)
    shape, target = _shape(load, population.mean_turns, int(rng.integers(2**62))), rig.target
    expected = 2 * (load.ramp_from or load.rate or 0) * target.e2e_s + 2
    # Each user has an equal part of a closed loop's requests, and each worker of an open loop's.
    senders, total = load.concurrency or workers, load.requests or load.concurrency or workers
    requests = [sum(len(range(user, total, senders)) for user in range(w, senders, workers)) for w in range(workers)]
    sizes = [sum(turn.input_tokens + turn.output_tokens for turn in script.turns) for script in scripts]
    tokens = [sum(own := sizes[w::workers]) * requests[w] // len(own) for w in range(workers)]
    allowed_requests, allowed_tokens = rig.allowance.shares(requests, tokens)
    return [
        Order(
            worker=worker,
            endpoint=target.endpoint,
            peers=list(rig.peers),
            variables=target.endpoint.variables,
            scale=target.scale,
            shape=shape,
            every=(worker, workers),
            scripts=scripts[worker::workers],
            kinds=kinds,
            texts=population.texts,
            return_text=not target.counts_tokens and rig.workload.tokenizer is not None,
            users_ahead=len(range(worker, min(math.ceil(expected), most_users, _MOST_USERS_AHEAD), workers)),
            max_users=len(range(worker, most_users, workers)),
            requests=requests[worker] if load.requests else None,
            allowed_requests=allowed_requests[worker],
            allowed_tokens=allowed_tokens[worker],
            timeout_s=rig.timeout_s,
        )
        for worker in range(workers)
    ]
