"""The finite set of conversations that a workload's load is drawn from.

The load test and the simulator draw from the same set, and its longest request is known before any is sent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.traces.trace import Lengths, shuffled_rows
from tokenplan.scenarios.workload.scripts import Message, Script, Turn

_MIX_POINTS = 10_000


@dataclass(frozen=True, eq=False)
class Conversations:
    """One class of a workload: a row for each conversation and a column for each turn, zero past its last."""

    new_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    texts: list[list[Message]] = field(default_factory=list)  # the user's own, turn after turn
    prefix_tokens: int = 0

    @cached_property
    def lengths(self) -> Lengths:
        """The lengths of every request, with the history that it carries."""
        totals = np.cumsum(self.new_tokens + self.output_tokens, axis=1) - self.output_tokens
        shared = np.maximum(totals - self.new_tokens, self.prefix_tokens)
        sent = self.output_tokens > 0
        return Lengths(totals[sent], self.output_tokens[sent], None, shared[sent] if shared.any() else None)

    @property
    def mean_turns(self) -> float:
        return len(self.lengths) / len(self.new_tokens)

    def scripts(self, rows: NDArray[np.int64], kind: int, first_text: int) -> list[Script]:
        """Returns a script for each row. `first_text` is where this class's texts start among the population's."""
        turn_counts = (self.output_tokens > 0).sum(axis=1)
        first_texts = (np.cumsum(turn_counts) - turn_counts + first_text)[rows].tolist()
        new_tokens = self.new_tokens[rows].tolist()
        output_tokens = self.output_tokens[rows].tolist()
        scripts = []
        for inputs, outputs, first in zip(new_tokens, output_tokens, first_texts, strict=True):
            turns = [
                Turn(inputs[turn], outputs[turn], first + turn if self.texts else None)
                for turn in range(len(outputs))
                if outputs[turn]
            ]
            scripts.append(Script(kind, turns))
        return scripts


@dataclass(frozen=True, eq=False)
class Population:
    parts: Sequence[Conversations]
    shares: Sequence[float]  # of requests
    names: tuple[str, ...] = ()  # of a mix's classes

    @classmethod
    def from_lengths(cls, lengths: Lengths) -> "Population":
        return cls([Conversations(lengths.input_tokens[:, None], lengths.output_tokens[:, None])], [1])

    @cached_property
    def lengths(self) -> Lengths:
        """The lengths of requests, with each class in its share."""
        if not self.names:
            return self.parts[0].lengths
        rng = np.random.default_rng(0)
        drawn = [
            part.lengths.draw(max(round(share * _MIX_POINTS), 1), rng)
            for part, share in zip(self.parts, self.shares, strict=True)
        ]
        kinds = np.repeat(np.arange(len(drawn)), list(map(len, drawn)))
        return _joined(drawn, kinds)

    @cached_property
    def made_up(self) -> Lengths | None:
        """Every request whose length is ours to choose, and so is known."""
        known = [part.lengths for part in self.parts if not part.texts]
        return _joined(known) if known else None

    @property
    def texts(self) -> list[list[Message]]:
        return [text for part in self.parts for text in part.texts]

    @property
    def _starts(self) -> NDArray[np.float64]:
        """How many conversations of each class begin, for each request of the workload."""
        return np.array([share / part.mean_turns for part, share in zip(self.parts, self.shares, strict=True)])

    @property
    def mean_turns(self) -> float:
        return 1 / float(self._starts.sum())

    def draw(self, count: int, rng: np.random.Generator) -> list[Script]:
        # Evenly spaced, then shuffled in blocks, so that even a short stage has the asked mix.
        block = min(count, 100)
        spots = np.concatenate([(rng.permutation(block) + rng.random()) / block for _ in range(count // block + 1)])
        kinds = np.searchsorted(np.cumsum(self._starts)[:-1] * self.mean_turns, spots[:count], "right")
        scripts_by_kind = []
        first_text = 0
        for kind, part in enumerate(self.parts):
            rows = shuffled_rows(len(part.new_tokens), int((kinds == kind).sum()), rng)
            scripts_by_kind.append(iter(part.scripts(rows, kind, first_text)))
            first_text += len(part.texts)
        return [next(scripts_by_kind[kind]) for kind in kinds.tolist()]


def _shared_tokens(lengths: Lengths) -> NDArray[np.int64]:
    return np.zeros_like(lengths.input_tokens) if lengths.shared_tokens is None else lengths.shared_tokens


def _joined(parts: Sequence[Lengths], kinds: NDArray[np.int64] | None = None) -> Lengths:
    inputs = np.concatenate([part.input_tokens for part in parts])
    outputs = np.concatenate([part.output_tokens for part in parts])
    shared = np.concatenate([_shared_tokens(part) for part in parts])
    return Lengths(inputs, outputs, kinds, shared if shared.any() else None)
