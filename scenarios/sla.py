"""SLA rules, such as `ttft p99 <= 500ms`."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from tokenplan.scenarios import units

Metric = Literal["ttft", "tpot", "itl", "e2e"]
Verdict = Literal["pass", "fail", "unproven"]
METRICS: tuple[Metric, ...] = get_args(Metric)

CLASS_NAME = r"[\w.-]{1,40}"
_RULE = re.compile(r"(\w+?)[\s_]*p(\d+(?:\.\d+)?)\s*(?:<=|≤|<)\s*(.+)")


@dataclass(frozen=True)
class Rule:
    metric: Metric
    percentile: float
    limit_s: float
    scope: str | None = None  # the class of a mix that it applies to

    @property
    def tolerance(self) -> float:
        """The share of samples that may miss the limit."""
        return round(1 - self.percentile / 100, 12)

    def __str__(self) -> str:
        scope = f" for {self.scope}" if self.scope else ""
        return f"{self.metric} p{self.percentile:g} <= {units.write_duration(self.limit_s)}{scope}"


def parse_rule(text: object) -> Rule:
    written = str(text).strip()
    scope = None
    if scoped := re.fullmatch(rf"(.*\S)\s+for\s+({CLASS_NAME})", written):
        written, scope = scoped.groups()
    match = _RULE.fullmatch(written.lower())
    if not match:
        # A stray word among the flags arrives here, and may be the end of a header that lacks its quotes.
        subject = f'"{text}"' if re.search("[<>≤≥]|ttft|tpot|itl|e2e", written.lower()) else "a value"
        raise ValueError(f'{subject} is not an SLA rule; write it like "ttft p99 <= 500ms"')
    metric = next((metric for metric in METRICS if metric == match[1]), None)
    if metric is None:
        raise ValueError(f'"{match[1]}" is not a metric; choose from {", ".join(METRICS)}')
    percentile = float(match[2])
    if not 50 <= percentile < 100:
        raise ValueError(f'the percentile in "{text}" must be at least 50 and below 100, like p99 or p99.9')
    limit = written[-len(match[3]) :]  # in its own letter case
    limit_s = units.wait(limit) if metric == "e2e" else units.latency(limit)
    if limit_s == 0:
        raise ValueError(f'the limit in "{text}" must be more than zero')
    return Rule(metric, percentile, limit_s, scope)
