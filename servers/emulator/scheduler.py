"""A plain continuous-batching scheduler. It drives the emulator, and is the oracle for the fast kernel.

Each step gives a token, or several, to every decoding sequence and spends the rest of the token budget on prompts,
first come first served. The step that ends a prompt yields a token. When KV memory runs out, the newest
sequence is preempted, and later recomputes all it had.
"""

from collections import deque
from dataclasses import dataclass

from tokenplan.scenarios.profile import NOISE_STEPS, NOISE_UNIT, Engine, noise_factors


@dataclass(eq=False)
class Sequence:
    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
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
        self.steps = 0

    def cancel(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self.running.remove(sequence)
        elif sequence in self.waiting:
            self.waiting.remove(sequence)

    def schedule(self) -> tuple[int, dict[Sequence, int]]:
        """Plan a step. Returns its length in nanoseconds, and the tokens that sequences get at its end."""
        engine = self.engine
        reserve = engine.most_tokens_a_step
        kv_needed = sum(sequence.context + reserve for sequence in self.running)
        while kv_needed > engine.kv_tokens:
            preempted = self.running.pop()
            kv_needed -= preempted.context + reserve
            self.waiting.appendleft(preempted)

        decoding = [sequence for sequence in self.running if not sequence.to_prefill]
        before, after = (steps * engine.tokens_per_1000_steps // 1000 for steps in (self.steps, self.steps + 1))
        yielding = dict.fromkeys(decoding, after - before)
        tokens = len(decoding)
        length_ps = engine.base_ps + engine.per_decode_sequence_ps * len(decoding)
        length_ps += engine.per_kv_token_ps * sum(sequence.context for sequence in decoding)
        while tokens < engine.token_budget:
            if not (self.running and self.running[-1].to_prefill):
                if not self.waiting or len(self.running) >= engine.max_batch:
                    break
                kv_needed += self.waiting[0].context + reserve
                if kv_needed > engine.kv_tokens:
                    break
                self.running.append(self.waiting.popleft())
                self.running[-1].to_prefill = self.running[-1].context - self.running[-1].cached_tokens
            sequence = self.running[-1]
            chunk = min(sequence.to_prefill, engine.token_budget - tokens)
            pairs = chunk * (sequence.context - sequence.to_prefill) + chunk**2 // 2
            length_ps += engine.per_prompt_ps + engine.per_prefill_token_ps * chunk
            length_ps += engine.per_attention_pair_ps * pairs
            sequence.to_prefill -= chunk
            tokens += chunk
            if not sequence.to_prefill:
                yielding[sequence] = 1

        length_ps += -(-engine.saturating_ps * tokens // (tokens + engine.half_at_tokens))  # rounded up
        noise = noise_factors(engine.step_noise)[self.steps % NOISE_STEPS]
        return length_ps // 1000 * noise // NOISE_UNIT, yielding

    def complete(self, yielding: dict[Sequence, int]) -> None:
        self.steps += 1
        for sequence, tokens in yielding.items():
            sequence.generated = min(sequence.generated + tokens, sequence.output_tokens)
        self.running = [sequence for sequence in self.running if not sequence.finished]
