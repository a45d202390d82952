"""A plain continuous-batching scheduler. It drives the emulator, and is the oracle for the fast kernel.

Each step gives one token to every decoding sequence and spends the rest of the token budget on prompts,
first come first served. The step that ends a prompt yields a token. When KV memory runs out, the newest
sequence is preempted, and later recomputes all it had.
"""

from collections import deque
from dataclasses import dataclass

from tokenplan.scenarios.profile import Engine


@dataclass(eq=False)
class Sequence:
    input_tokens: int
    output_tokens: int
    generated: int = 0
    to_prefill: int = 0

    @property
    def context(self) -> int:
        return self.input_tokens + self.generated

    @property
    def finished(self) -> bool:
        return self.generated >= self.output_tokens


class Scheduler:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []

    def fits(self, sequence: Sequence) -> bool:
        """Whether it could ever run, even alone."""
        return sequence.input_tokens + sequence.output_tokens <= self.engine.kv_tokens

    def cancel(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self.running.remove(sequence)
        elif sequence in self.waiting:
            self.waiting.remove(sequence)

    def schedule(self) -> tuple[int, list[Sequence]]:
        """Plan a step. Returns its length in nanoseconds, and the sequences that get a token at its end."""
        engine = self.engine
        kv_needed = sum(sequence.context + 1 for sequence in self.running)
        while kv_needed > engine.kv_tokens:
            preempted = self.running.pop()
            kv_needed -= preempted.context + 1
            self.waiting.appendleft(preempted)

        decoding = [sequence for sequence in self.running if not sequence.to_prefill]
        budget = engine.token_budget - len(decoding)
        prefilled, yielding = 0, list(decoding)
        while prefilled < budget:
            if not (self.running and self.running[-1].to_prefill):
                if not self.waiting or len(self.running) >= engine.max_batch:
                    break
                kv_needed += self.waiting[0].context + 1
                if kv_needed > engine.kv_tokens:
                    break
                self.running.append(self.waiting.popleft())
                self.running[-1].to_prefill = self.running[-1].context
            sequence = self.running[-1]
            chunk = min(sequence.to_prefill, budget - prefilled)
            sequence.to_prefill -= chunk
            prefilled += chunk
            if not sequence.to_prefill:
                yielding.append(sequence)

        length_ps = (
            engine.base_ps
            + engine.per_prefill_token_ps * prefilled
            + engine.per_decode_sequence_ps * len(decoding)
            + engine.per_kv_token_ps * sum(sequence.context for sequence in decoding)
        )
        return length_ps // 1000, yielding

    def complete(self, yielding: list[Sequence]) -> None:
        for sequence in yielding:
            sequence.generated += 1
        self.running = [sequence for sequence in self.running if not sequence.finished]
