"""Which prompts the emulator has seen the start of. Like vLLM's cache, it holds whole blocks, chained by hash."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence

_BLOCK_TOKENS = 16
_MOST_BLOCKS = 200_000


def _block_hashes(tokens: Sequence[Hashable]) -> Iterator[int]:
    """Yields a hash for each whole block, which stands for the block and all the tokens before it."""
    chain = 0
    for end in range(_BLOCK_TOKENS, len(tokens) + 1, _BLOCK_TOKENS):
        chain = hash((chain, *tokens[end - _BLOCK_TOKENS : end]))
        yield chain


class PrefixCache:
    def __init__(self) -> None:
        self._blocks: OrderedDict[int, None] = OrderedDict()  # the least recently used first

    def cached_tokens(self, tokens: Sequence[Hashable]) -> int:
        """Returns how many tokens at the start of a prompt are in the cache."""
        cached = 0
        for block in _block_hashes(tokens):
            if block not in self._blocks:
                break
            cached += _BLOCK_TOKENS
        return cached

    def add(self, tokens: Sequence[Hashable]) -> None:
        for block in _block_hashes(tokens):
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while len(self._blocks) > _MOST_BLOCKS:
            self._blocks.popitem(last=False)
