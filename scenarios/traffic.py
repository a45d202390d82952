"""The traffic forecast: a mean rate, a shape over time, and burst episodes."""

import difflib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationInfo, field_validator, model_validator

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.settings import Duration, Positive, Rate, Settings, beside_the_file, refuse
from tokenplan.scenarios.trace import read_arrivals
from tokenplan.scenarios.units import DAY_S

# Relative demand in each hour from midnight. These are assumed shapes, not measured ones.
SHAPES: dict[str, tuple[float, ...]] = {
    "flat": (1,) * 24,
    "business-day": (12, 10, 10, 10, 10, 12, 20, 40, 70, 92, 100, 96, 82, 88, 95, 90, 76, 55, 38, 30, 26, 22, 18, 14),
    "evening-peak": (42, 28, 20, 16, 15, 17, 24, 34, 42, 48, 52, 56, 60, 60, 60, 62, 66, 72, 80, 92, 100, 96, 82, 60),
}
MIN_TRACE_S = 120
MAX_TRACE_DAYS = 92


class Bursts(Settings):
    height: Annotated[float, Field(ge=1, le=100)]
    length_s: Annotated[Duration, Positive] = Field(alias="length")
    every_s: Annotated[Duration, Positive] = Field(alias="every")

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.length_s < 1:
            raise refuse("must be at least 1s; gap_cv describes variation below that", "length")
        if self.length_s >= self.every_s:
            raise refuse('must be shorter than "every"', "length")
        return self

    @property
    def mean_multiplier(self) -> float:
        return 1 + (self.height - 1) * self.length_s / self.every_s


class Traffic(Settings):
    mean_rate: Rate
    shape: str = "flat"
    peak_to_mean: Annotated[float, Field(ge=1, le=20)] | None = None
    bursts: Bursts | None = None
    gap_cv: Annotated[float, Field(ge=0, le=10)] = 1

    @field_validator("shape")
    @classmethod
    def _named_or_file(cls, shape: str, info: ValidationInfo) -> str:
        if shape in SHAPES:
            return shape
        path = beside_the_file(Path(shape), info)
        if not path.is_file():
            close = difflib.get_close_matches(shape, SHAPES, n=1)
            hint = f'did you mean "{close[0]}"?' if close else f"the shapes are {', '.join(SHAPES)}"
            raise ValueError(f'"{shape}" is neither a shape nor a file; {hint}')
        return str(path.absolute())

    @model_validator(mode="after")
    def _peak_needs_a_day(self) -> Self:
        if self.peak_to_mean not in (None, 1) and self.shape == "flat":
            raise refuse("a flat shape has no peak; choose a shape such as business-day", "peak_to_mean")
        if self.peak_to_mean is not None and self.shape not in SHAPES:
            raise refuse("the shape's file decides the peak; remove this key", "peak_to_mean")
        return self

    @cached_property
    def trace_arrivals_s(self) -> NDArray[np.float64] | None:
        """The arrivals that give the shape, when it is a file."""
        if self.shape in SHAPES:
            return None
        arrivals_s = read_arrivals(Path(self.shape))
        if not MIN_TRACE_S <= arrivals_s[-1] <= MAX_TRACE_DAYS * DAY_S:
            raise InputError(
                f"{self.shape}: spans {arrivals_s[-1]:,.0f} s; a shape needs {MIN_TRACE_S} s to {MAX_TRACE_DAYS} days"
            )
        return arrivals_s

    @property
    def warnings(self) -> list[str]:
        if self.bursts is None and self.shape in SHAPES:
            return ["traffic.bursts is not stated, so the fleet has no headroom for bursts. Real traffic has them."]
        return []
