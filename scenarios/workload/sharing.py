"""What a study says that its requests share: prefixes, and the turns of a conversation with the pauses between."""

import math
from statistics import NormalDist
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer, model_validator

from tokenplan.scenarios import units
from tokenplan.scenarios.files.settings import Pause, Settings, refuse
from tokenplan.scenarios.tables.cells import MAX_TOKENS, Floats
from tokenplan.scenarios.workload.lengths import QUANTILES, SCORES, Integers

MAX_TURNS = 1000
MAX_THINK_S = 3600
MAX_GROUPS = 10_000

_FRESH_TOKENS = 16
_PROMPTS_ALIKE_WITHIN = 1.1


def _log_normal(median: float, p99: float, most: float, count: int) -> Floats:
    """Returns `count` evenly spaced quantiles, in a mixed order that is the same each time."""
    spread = math.log(p99 / median) / NormalDist().inv_cdf(0.99)
    scores = SCORES[((np.arange(count) + 0.5) * QUANTILES / count).astype(np.int64)]
    return np.random.default_rng(1).permutation(np.minimum(median * np.exp(spread * scores), most))


def _check_order(median: float, p99: float, most: float | None) -> None:
    if p99 < median:
        raise refuse("must be at least the median", "p99")
    if most is not None and most < p99:
        raise refuse("must be at least the P99", "max")


class SharedPrefix(Settings):
    """The start that a prompt has in common with the others of its group."""

    tokens: int | str  # a count, or a share of each prompt like 80%
    groups: Annotated[int, Field(ge=1, le=MAX_GROUPS)] = 1

    @model_validator(mode="before")
    @classmethod
    def _tokens_alone(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"tokens": cls._count_or_share(given)}

    @field_validator("tokens", mode="before")
    @classmethod
    def _count_or_share(cls, given: Any) -> int | str:
        text = str(given).strip()
        if text.endswith("%"):
            share = units.percentage(text)
            if share >= 1:
                raise ValueError("must be below 100%, since each prompt ends with something new")
            return f"{100 * share:g}%" if share else 0
        if not text.isdecimal() or int(text) > MAX_TOKENS:
            raise ValueError(
                f'"{given}" is not a count or a share; write it like 6000, 80% or {{tokens: 6000, groups: 150}}'
            )
        return int(text)

    @model_validator(mode="after")
    def _groups_share_something(self) -> Self:
        if self.groups > 1 and not self.tokens:
            raise refuse("must be above 0 if there are groups", "tokens")
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, whole: SerializerFunctionWrapHandler) -> Any:
        return whole(self) if self.groups > 1 else self.tokens

    def __bool__(self) -> bool:
        return bool(self.tokens)

    @property
    def least_fresh_tokens(self) -> int:
        """What follows the prefix in a prompt that was drawn too short for it."""
        return _FRESH_TOKENS if isinstance(self.tokens, int) else 1

    def of_prompts(self, input_tokens: Integers) -> Integers:
        """Returns how much of each prompt is the prefix.

        Under a share, prompts of about the same length get the same prefix, their mean, so that a group's text is cut
        in few places.
        """
        if isinstance(self.tokens, int):
            return np.full_like(input_tokens, self.tokens)
        _, bands = np.unique(np.log(input_tokens) // math.log(_PROMPTS_ALIKE_WITHIN), return_inverse=True)
        means = np.bincount(bands, input_tokens) / np.bincount(bands)
        shortest = np.full(len(means), MAX_TOKENS)
        np.minimum.at(shortest, bands, input_tokens)
        prefixes = np.minimum(np.rint(means * units.percentage(self.tokens)), shortest - 1)
        return np.asarray(prefixes[bands], np.int64)

    def __str__(self) -> str:
        size = f"{self.tokens:,}" if isinstance(self.tokens, int) else self.tokens
        return f"a shared prefix of {size}" if self.groups == 1 else f"{self.groups:,} shared prefixes of {size}"


_TurnCount = Annotated[int, Field(ge=1, le=MAX_TURNS)]


class Turns(Settings):
    """The requests in a conversation: one number, or a log-normal distribution."""

    median: _TurnCount
    p99: _TurnCount
    max: _TurnCount | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_number(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return given
        if not str(given).isdecimal() or not 1 <= int(given) <= MAX_TURNS:
            raise ValueError(
                f'"{given}" is not a whole number from 1 to {MAX_TURNS:,}; write it like 5 or {{median: 5, p99: 40}}'
            )
        return {"median": given, "p99": given}

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        _check_order(self.median, self.p99, self.max)
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, whole: SerializerFunctionWrapHandler) -> Any:
        return whole(self) if self.varies else self.median

    @property
    def varies(self) -> bool:
        return self.p99 > self.median

    @property
    def several(self) -> bool:
        return self.p99 > 1

    def draw(self, count: int) -> Integers:
        turns = np.rint(_log_normal(self.median, self.p99, self.max or MAX_TURNS, count))
        return np.maximum(turns, 1).astype(np.int64)

    def __str__(self) -> str:
        return f"median {self.median}, P99 {self.p99}" if self.varies else str(self.median)


_Pause = Annotated[Pause, Field(le=MAX_THINK_S)]


class ThinkTime(Settings):
    """The pause after an answer: one duration, or a log-normal distribution."""

    median_s: _Pause = Field(alias="median")
    p99_s: _Pause = Field(alias="p99")
    max_s: _Pause | None = Field(None, alias="max")

    @model_validator(mode="before")
    @classmethod
    def _one_duration(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return given
        if units.seconds(given) > MAX_THINK_S:
            raise ValueError(f"must be at most {units.write_duration(MAX_THINK_S)}")
        return {"median": given, "p99": given}

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        _check_order(self.median_s, self.p99_s, self.max_s)
        if self.varies and not self.median_s:
            raise refuse("must be above 0 if the P99 is", "median")
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, whole: SerializerFunctionWrapHandler) -> Any:
        return whole(self) if self.varies else units.write_duration(self.median_s)

    def __bool__(self) -> bool:
        return bool(self.p99_s)

    @property
    def varies(self) -> bool:
        return self.p99_s > self.median_s

    def draw(self, count: int) -> Floats:
        if not self.varies:
            return np.full(count, self.median_s)
        return _log_normal(self.median_s, self.p99_s, self.max_s or MAX_THINK_S, count)

    def __str__(self) -> str:
        median = units.write_duration(self.median_s)
        return f"median {median}, P99 {units.write_duration(self.p99_s)}" if self.varies else median


NO_PREFIX = SharedPrefix.model_validate(0)
ONE_TURN = Turns.model_validate(1)
NO_PAUSE = ThinkTime.model_validate("0s")
