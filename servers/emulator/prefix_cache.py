"""What one engine's prefix cache does for its scheduler, with or without a second tier in host memory."""

from collections.abc import Hashable

from tokenplan.scenarios.profile import Engine
from tokenplan.servers.emulator.block_pool import BlockPool
from tokenplan.servers.emulator.sequence import Sequence


class PrefixCache:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._block_tokens = engine.block_tokens
        self.device = BlockPool()
        self._host = BlockPool()
        # As vLLM counts them: prompt tokens at a request's first admission, and those of them found on the device.
        self.queried_tokens = 0
        self.hit_tokens = 0
        self.loaded_tokens = 0

    @property
    def saved_tokens(self) -> int:
        return self.device.saved * self._block_tokens

    def held_tokens(self, sequence: Sequence) -> int:
        """Returns the tokens of a waiting sequence that need no more memory, since a running one holds them."""
        return self.device.held(sequence.prompt_blocks) * self._block_tokens

    def _filled_up(self, named: list[Hashable], sequence: Sequence, count: int) -> list[Hashable]:
        """Returns `count` blocks: the named ones, and then ones that only this sequence can find."""
        return named[:count] + [(sequence.identity, place) for place in range(len(named), count)]

    def admit(self, sequence: Sequence) -> tuple[int, int]:
        """Returns the tokens that were found in either tier, and how many of them must be loaded from the host."""
        blocks = self._filled_up(sequence.prompt_blocks, sequence, sequence.context // self._block_tokens)
        sequence.found_blocks = self.device.found(blocks)
        most = (sequence.context - 1) // self._block_tokens  # the last token is computed, since it yields the next
        hit = min(sequence.found_blocks, most) * self._block_tokens
        loaded = max(min(self._host.found(sequence.prompt_blocks), most) * self._block_tokens - hit, 0)
        self.device.hold(sequence.prompt_blocks)
        self.device.forget(blocks)
        if not sequence.has_run:
            sequence.cached_tokens = hit + loaded
            self.queried_tokens += sequence.input_tokens
            self.hit_tokens += hit
            self.loaded_tokens += loaded
        sequence.has_run = True
        return hit + loaded, loaded

    def release(self, sequence: Sequence) -> None:
        """Keeps what a sequence has computed, whether it has finished or was stopped."""
        count = (sequence.context - sequence.to_prefill) // self._block_tokens
        if sequence.to_prefill:
            count = max(count, sequence.found_blocks)
        named = sequence.prompt_blocks + sequence.answer_blocks if sequence.finished else sequence.prompt_blocks
        blocks = self._filled_up(named, sequence, count)
        self.device.release(sequence.prompt_blocks)
        self.device.keep(blocks)
        if sequence.finished and self._engine.host_tokens:
            self._host.keep(blocks)
            self._host.evict(self._engine.host_tokens // self._block_tokens)

    def evict(self, kv_needed: int) -> None:
        """Leaves to idle blocks only the memory that running sequences do not need."""
        self.device.evict((self._engine.kv_tokens - kv_needed) // self._block_tokens)
