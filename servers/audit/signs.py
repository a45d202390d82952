"""How a log format is described: the lines that show a fallback, and those without which it cannot be clean."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from tokenplan.scenarios.records.audits import FindingKind


def fewer_than_all(match: re.Match[str]) -> bool:
    """Returns whether a line like "offloaded 20/33 layers" falls short, by its groups `some` and `all`."""
    return int(match["some"]) < int(match["all"])


def always(match: re.Match[str]) -> bool:
    return True


@dataclass(frozen=True)
class Sign:
    """A line that shows a fallback, and the sentence that tells the user of it."""

    kind: FindingKind
    pattern: str
    sentence: str  # may name the pattern's groups
    when: Callable[[re.Match[str]], bool] = always  # a further test of the match
    after: str | None = None  # a pattern that an earlier line must have matched
    fine_on_cpu: bool = False  # expected of a candidate whose platform is the CPU

    def is_shown_by(self, match: re.Match[str], seen: Collection[str]) -> bool:
        """Returns whether a match of the pattern counts, given the patterns `seen` on earlier lines."""
        if self.after is not None and self.after not in seen:
            return False
        return self.when(match)


@dataclass(frozen=True)
class RequiredLine:
    """A line that proves that the log holds the part in which a fallback would show."""

    pattern: str
    otherwise: str  # why a log without it is not audited
    moot_on_cpu: bool = False
    only_with: str | None = None  # a pattern that marks the logs which need it

    def is_missing(self, seen: Collection[str], *, on_cpu: bool) -> bool:
        if on_cpu and self.moot_on_cpu:
            return False
        if self.only_with is not None and self.only_with not in seen:
            return False
        return self.pattern not in seen


@dataclass(frozen=True)
class Runtime:
    name: str
    marks: tuple[str, ...]  # any of these patterns shows that the log is this runtime's
    needs: tuple[RequiredLine, ...]
    signs: tuple[Sign, ...]
    embeds: tuple[str, ...] = ()  # runtimes whose lines are part of its own log

    @property
    def patterns(self) -> set[str]:
        """Every pattern that the audit must look for on this runtime's behalf."""
        patterns: list[str | None] = [*self.marks]
        for need in self.needs:
            patterns += [need.pattern, need.only_with]
        for sign in self.signs:
            patterns += [sign.pattern, sign.after]
        return {pattern for pattern in patterns if pattern}
