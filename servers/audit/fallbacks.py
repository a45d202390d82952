"""The audit. A log is clean only if we know its runtime, and it holds the part in which a fallback would show."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from tokenplan.scenarios.records.audits import Audit, Fallback
from tokenplan.scenarios.secrets import names_a_secret
from tokenplan.servers.audit.engines import ENGINES, SERVING, STARTS
from tokenplan.servers.audit.graphs import GRAPH_RUNTIMES
from tokenplan.servers.audit.lines import log_lines, quote, scan, without_secrets
from tokenplan.servers.audit.signs import Runtime

MAX_FINDINGS = 50
_RUNTIMES = (*ENGINES, *GRAPH_RUNTIMES)
# Runtimes embed and borrow from each other, so every sign is looked for in every log.
_SIGNS = [sign for runtime in _RUNTIMES for sign in runtime.signs]
_PATTERNS = set(STARTS).union(*(runtime.patterns for runtime in _RUNTIMES))


class _Findings:
    """Collects one finding for each distinct sentence, with a line to quote and a count of the lines that show it."""

    def __init__(self, *, on_cpu: bool, secrets: Collection[str]) -> None:
        self._signs = [sign for sign in _SIGNS if not (on_cpu and sign.fine_on_cpu)]
        self._secrets = secrets
        self._by_sentence: dict[str, Fallback] = {}
        self._quoted_rank: dict[str, int] = {}  # the place in `_signs` of the sign whose line is quoted
        self._line_counts: Counter[str] = Counter()

    def _should_quote(self, sentence: str, rank: int) -> bool:
        """Of the signs with one sentence, the one listed first gives the quote."""
        if sentence in self._quoted_rank:
            return rank < self._quoted_rank[sentence]
        return len(self._quoted_rank) < MAX_FINDINGS

    def add_line(self, number: int, line: str, matches: dict[str, re.Match[str]], seen: set[str]) -> None:
        """Takes a line with its matches by pattern. `seen` are the patterns that earlier lines matched."""
        sentences = set()
        for rank, sign in enumerate(self._signs):
            match = matches.get(sign.pattern)
            if match is None or not sign.is_shown_by(match, seen):
                continue
            sentence = sign.sentence.format(**match.groupdict())
            sentences.add(sentence)
            if self._should_quote(sentence, rank):
                self._quoted_rank[sentence] = rank
                self._by_sentence[sentence] = Fallback(
                    kind=sign.kind,
                    sentence=without_secrets(sentence, self._secrets),
                    line=quote(line, match, self._secrets),
                    line_number=number,
                    count=0,
                )
        self._line_counts.update(sentences & self._by_sentence.keys())

    def counted(self) -> tuple[Fallback, ...]:
        findings = self._by_sentence.items()
        return tuple(replace(finding, count=self._line_counts[sentence]) for sentence, finding in findings)


def _recognized(seen: set[str]) -> list[Runtime]:
    """Returns the runtimes whose marks were seen, less those that another of them embeds."""
    marked = [runtime for runtime in _RUNTIMES if seen.intersection(runtime.marks)]
    embedded = {name for runtime in marked for name in runtime.embeds}
    return [runtime for runtime in marked if runtime.name not in embedded]


def _why_incomplete(runtimes: list[Runtime], seen: set[str], *, on_cpu: bool, has_findings: bool) -> str | None:
    """Returns why the log could hide a fallback, or None if it holds every part in which one would show."""
    if not runtimes and has_findings:
        return "its runtime's start-up part is missing"
    if not runtimes:
        *others, last = [runtime.name for runtime in _RUNTIMES]
        return f"it is not a log of {', '.join(others)} or the {last}"
    for runtime in runtimes:
        for need in runtime.needs:
            if need.is_missing(seen, on_cpu=on_cpu):
                return need.otherwise
    return None


def audit_lines(lines: Iterable[str], *, on_cpu: bool = False, secrets: Collection[str] = ()) -> Audit:
    """Audits a log's lines. With `on_cpu`, the candidate is meant to run on the CPU, and is not blamed for that."""
    seen: set[str] = set()  # the patterns that have matched
    collected = _Findings(on_cpu=on_cpu, secrets=secrets)
    for number, line, matches in scan(lines, _PATTERNS):
        if matches.keys() & STARTS:
            seen.discard(SERVING)  # a restart compiles again, and not under load
        collected.add_line(number, line, matches, seen)
        seen.update(matches)

    runtimes = _recognized(seen)
    names = tuple(runtime.name for runtime in runtimes)
    findings = collected.counted()
    reason = _why_incomplete(runtimes, seen, on_cpu=on_cpu, has_findings=bool(findings))
    if findings:
        return Audit(status="findings", runtimes=names, findings=findings, reason=reason)
    if reason:
        return Audit(status="not audited", runtimes=names, reason=reason)
    return Audit(status="clean", runtimes=names)


def audit_log(path: Path, *, on_cpu: bool = False, secrets: Collection[str] = ()) -> Audit:
    """Audits a log file. Besides `secrets`, the environment's keys and tokens are kept out of the quotes."""
    from_environment = [value for name, value in os.environ.items() if names_a_secret(name)]
    return audit_lines(log_lines(path), on_cpu=on_cpu, secrets=[*secrets, *from_environment])
