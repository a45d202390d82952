"""How a log format is described: the lines that show a fallback, and those without which it cannot be clean."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tokenplan.scenarios.records.audits import FindingKind


def fewer(match: re.Match[str]) -> bool:
    return int(match["some"]) < int(match["all"])


@dataclass(frozen=True)
class Sign:
    kind: FindingKind
    pattern: str
    sentence: str  # may name the pattern's groups
    when: Callable[[re.Match[str]], bool] = bool
    after: str | None = None  # a pattern that an earlier line must have matched
    fine_on_cpu: bool = False  # expected of a candidate whose platform is the CPU


@dataclass(frozen=True)
class RequiredLine:
    pattern: str
    otherwise: str
    moot_on_cpu: bool = False
    only_with: str | None = None  # a pattern that marks the logs which need it


@dataclass(frozen=True)
class Runtime:
    name: str
    marks: tuple[str, ...]  # any of these patterns shows that the log is this runtime's
    needs: tuple[RequiredLine, ...]
    signs: tuple[Sign, ...]
    embeds: tuple[str, ...] = ()  # runtimes whose lines are part of its own log
