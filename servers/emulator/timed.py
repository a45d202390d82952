"""The scheduler, run against the wall clock."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from tokenplan.scenarios.profile import Engine
from tokenplan.servers.emulator.faults import Faults
from tokenplan.servers.emulator.scheduler import Scheduler
from tokenplan.servers.emulator.sequence import Sequence


@dataclass(eq=False)
class Ticket(Sequence):
    """A request inside the engine, through which the HTTP handler hears of its new tokens."""

    ready_ns: int = 0  # when it reaches the scheduler
    unsent: list[int] = field(default_factory=list)  # the tokens of each step
    progress: asyncio.Event = field(default_factory=asyncio.Event)


class TimedEngine:
    """Sleeps through each step. Steps end on the model's own clock, so a late wake-up never adds up."""

    def __init__(self, engine: Engine, faults: Faults) -> None:
        self._faults = faults
        self.scheduler = Scheduler(engine)
        self.input_tokens = 0
        self.output_tokens = 0
        self._arriving: deque[Ticket] = deque()
        self._arrival = asyncio.Event()

    def submit(self, ticket: Ticket) -> None:
        engine = self.scheduler.engine
        padding_tokens = -ticket.input_tokens % self._faults.pad_to
        padding_ns = padding_tokens * engine.per_prefill_token_ps // 1000
        ticket.ready_ns = time.monotonic_ns() + engine.ingress_ns + padding_ns
        self._arriving.append(ticket)
        self._arrival.set()

    @property
    def outstanding(self) -> int:
        return len(self._arriving) + len(self.scheduler.waiting) + len(self.scheduler.running)

    def cancel(self, ticket: Ticket) -> None:
        if ticket in self._arriving:
            self._arriving.remove(ticket)
        self.scheduler.cancel(ticket)

    async def run(self) -> None:
        scheduler = self.scheduler
        clock_ns = 0
        while True:
            if not scheduler.running and not scheduler.waiting:
                while not self._arriving:
                    self._arrival.clear()
                    await self._arrival.wait()
                clock_ns = max(clock_ns, self._arriving[0].ready_ns)
            while self._arriving and self._arriving[0].ready_ns <= clock_ns:
                scheduler.waiting.append(self._arriving.popleft())
            length_ns, yielding = scheduler.schedule()
            clock_ns += self._faults.step_ns(length_ns)
            await asyncio.sleep((clock_ns - time.monotonic_ns()) / 1e9)
            for ticket, tokens in yielding.items():
                assert isinstance(ticket, Ticket)
                new_tokens = min(tokens, ticket.output_tokens - ticket.generated)
                if not ticket.generated:
                    self.input_tokens += ticket.input_tokens
                self.output_tokens += new_tokens
                ticket.unsent.append(new_tokens)
                ticket.progress.set()
            scheduler.complete(yielding)
