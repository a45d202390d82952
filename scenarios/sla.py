"""SLA rules, such as `ttft p99 <= 500ms`."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from tokenplan.scenarios import units

Metric = Literal["ttft", "tpot", "itl", "e2e"]
Verdict = Literal["pass", "fail", "unproven"]
METRICS: tuple[Metric, ...] = get_args(Metric)

_RULE = re.compile(r"(\w+?)[\s_]*p(\d+(?:\.\d+)?)\s*(?:<=|≤|<)\s*(.+)")


@dataclass(frozen=True)
class Rule:
    metric: Metric
    percentile: float
    limit_s: float

    @property
    def tolerance(self) -> float:
        """The share of samples that may miss the limit."""
        return round(1 - self.percentile / 100, 12)

    def __str__(self) -> str:
        return f"{self.metric} p{self.percentile:g} <= {units.write_duration(self.limit_s)}"


def parse_rule(text: object) -> Rule:
    match = _RULE.fullmatch(str(text).strip().lower())
    if not match:
        raise ValueError(f'"{text}" is not an SLA rule; write it like "ttft p99 <= 500ms"')
    metric = next((metric for metric in METRICS if metric == match[1]), None)
    if metric is None:
        raise ValueError(f'"{match[1]}" is not a metric; choose from {", ".join(METRICS)}')
    if not 50 <= float(match[2]) < 100:
        raise ValueError(f'the percentile in "{text}" must be at least 50 and below 100, like p99 or p99.9')
    limit_s = units.seconds(match[3])
    if limit_s == 0:
        raise ValueError(f'the limit in "{text}" must be more than zero')
    return Rule(metric, float(match[2]), limit_s)
