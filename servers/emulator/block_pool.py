"""A plain pool of KV blocks, by the rules of vLLM's. It is the oracle for the fast kernel's cache.

A block's name stands for its tokens and all those before them. Running sequences hold blocks, and one that several hold
is in memory once. A block that nobody holds is idle: it can still be found, until its room is needed. The one that has
been idle longest goes first, and a sequence lets go of its last block first, so prefixes outlast their tails.
"""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator, Sequence


def block_names(tokens: Sequence[Hashable], block_tokens: int) -> Iterator[int]:
    """Yields a hash for each whole block, which stands for the block and all the tokens before it."""
    chain = 0
    for end in range(block_tokens, len(tokens) + 1, block_tokens):
        chain = hash((chain, *tokens[end - block_tokens : end]))
        yield chain


class BlockPool:
    def __init__(self) -> None:
        self._holders: Counter[Hashable] = Counter()
        self._idle: OrderedDict[Hashable, None] = OrderedDict()  # the least recently used first
        self.saved = 0  # blocks of memory that sharing saves: each holder of a block but the first

    def found(self, blocks: Sequence[Hashable]) -> int:
        """Returns how many blocks at the start of a text are in the pool."""
        for count, block in enumerate(blocks):
            if block not in self._holders and block not in self._idle:
                return count
        return len(blocks)

    def held(self, blocks: Sequence[Hashable]) -> int:
        return sum(block in self._holders for block in blocks)

    def hold(self, blocks: Sequence[Hashable]) -> None:
        self.saved += self.held(blocks)
        self._holders.update(blocks)
        self.forget(blocks)

    def release(self, blocks: Sequence[Hashable]) -> None:
        """Lets go of these blocks. Those that nobody else holds are gone, unless they are kept."""
        for block in blocks:
            self._holders[block] -= 1
            if self._holders[block]:
                self.saved -= 1
            else:
                del self._holders[block]

    def keep(self, blocks: Sequence[Hashable]) -> None:
        for block in reversed(blocks):
            if block not in self._holders:
                self._idle[block] = None
                self._idle.move_to_end(block)

    def forget(self, blocks: Sequence[Hashable]) -> None:
        for block in blocks:
            self._idle.pop(block, None)

    def evict(self, most_idle: int) -> None:
        while len(self._idle) > most_idle:
            self._idle.popitem(last=False)
