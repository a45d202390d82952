"""The workload: how long prompts and answers are."""

import hashlib
import math
from functools import cached_property
from statistics import NormalDist
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.settings import FilePath, Settings, Whole, refuse
from tokenplan.scenarios.trace import MAX_TOKENS, Lengths, read_lengths

Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS), Whole]

# A distribution stands as this many evenly spaced quantiles, so that the load test and the simulator
# draw from the same finite population, and its longest request is known before any is sent.
_QUANTILES = 1000


class Length(Settings):
    """One number, or a log-normal distribution through a median and a P99."""

    median: Tokens
    p99: Tokens
    max: Tokens | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_number(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return given
        if not str(given).isdecimal() or not 1 <= int(given) <= MAX_TOKENS:
            raise ValueError(f'"{given}" is not a token count; write it like 250 or {{median: 1000, p99: 4000}}')
        return {"median": given, "p99": given}

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.p99 < self.median:
            raise refuse("must be at least the median", "p99")
        if self.max is not None and self.max < self.p99:
            raise refuse("must be at least the P99", "max")
        return self

    def quantiles(self) -> NDArray[np.int64]:
        normal = NormalDist()
        sigma = math.log(self.p99 / self.median) / normal.inv_cdf(0.99)
        scores = np.array([normal.inv_cdf((index + 0.5) / _QUANTILES) for index in range(_QUANTILES)])
        return np.asarray(np.clip(np.rint(self.median * np.exp(sigma * scores)), 1, self.max or MAX_TOKENS), np.int64)

    def __str__(self) -> str:
        return f"{self.median:,}" if self.median == self.p99 else f"median {self.median:,}, P99 {self.p99:,}"


class Workload(Settings):
    input_tokens: Length | None = None
    output_tokens: Length | None = None
    trace: FilePath | None = None
    scale: Annotated[float, Field(gt=0, le=100)] = 1

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = (self.input_tokens is not None, self.output_tokens is not None, self.trace is not None)
        if given not in ((True, True, False), (False, False, True)):
            raise ValueError("give both input_tokens and output_tokens, or a trace")
        if self.scale != 1 and self.trace is None:
            raise refuse("applies to a trace only", "scale")
        return self

    @cached_property
    def _traced(self) -> Lengths | None:
        return read_lengths(self.trace) if self.trace else None

    @cached_property
    def lengths(self) -> Lengths:
        """The population that requests are drawn from."""
        if self._traced is None:
            assert self.input_tokens
            assert self.output_tokens
            independent = np.random.default_rng(0).permutation(_QUANTILES)
            return Lengths(self.input_tokens.quantiles(), self.output_tokens.quantiles()[independent])
        pairs = np.stack([self._traced.input_tokens, self._traced.output_tokens])
        pairs = pairs[:, pairs.all(axis=0)]
        if not pairs.size:
            raise InputError(f"{self.trace}: no row has both input and output tokens")
        inputs, outputs = np.maximum(np.rint(pairs[:, np.lexsort(pairs)] * self.scale), 1).astype(np.int64)
        return Lengths(inputs, outputs)

    @property
    def warnings(self) -> list[str]:
        left_out = len(self._traced) - len(self.lengths) if self._traced else 0
        if not left_out:
            return []
        return [f"{left_out:,} rows of the workload's trace have no input or no output and are left out."]

    @property
    def signature(self) -> str:
        """Equal for workloads that draw the same lengths, wherever their files lie."""
        if self.input_tokens and self.output_tokens:
            source = repr([(n.median, n.p99, n.max) for n in (self.input_tokens, self.output_tokens)]).encode()
        else:
            source = np.stack([self.lengths.input_tokens, self.lengths.output_tokens]).astype("<i8").tobytes()
        return hashlib.sha256(source).hexdigest()[:16]

    def __str__(self) -> str:
        if self.trace is None:
            return f"{self.input_tokens} tokens in; {self.output_tokens} out"
        scaled = "" if self.scale == 1 else f" × {self.scale:g}"
        means = f"mean {self.lengths.input_tokens.mean():,.0f} tokens in, {self.lengths.output_tokens.mean():,.0f} out"
        return f"lengths of {self.trace.name}{scaled} ({means})"
