"""The audit. A log is clean only if we know its runtime, and it holds the part in which a fallback would show."""

import os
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
_PATTERNS = {
    *STARTS,
    *(mark for runtime in _RUNTIMES for mark in runtime.marks),
    *(one for runtime in _RUNTIMES for need in runtime.needs for one in (need.pattern, need.only_with) if one),
    *(pattern for sign in _SIGNS for pattern in (sign.pattern, sign.after) if pattern),
}


def _recognized(seen: set[str]) -> list[Runtime]:
    marked = [runtime for runtime in _RUNTIMES if seen.intersection(runtime.marks)]
    return [runtime for runtime in marked if not any(runtime.name in other.embeds for other in marked)]


def _gap(runtimes: list[Runtime], seen: set[str], on_cpu: bool) -> str | None:
    if not runtimes:
        return f"it is not a log of {', '.join(runtime.name for runtime in _RUNTIMES[:-1])} or the {_RUNTIMES[-1].name}"
    needs = [need for runtime in runtimes for need in runtime.needs if not (on_cpu and need.moot_on_cpu)]
    unmet = (need for need in needs if need.pattern not in seen and (need.only_with is None or need.only_with in seen))
    return next((need.otherwise for need in unmet), None)


def audit_lines(lines: Iterable[str], *, on_cpu: bool = False, secrets: Collection[str] = ()) -> Audit:
    """With `on_cpu`, the candidate is meant to run on the CPU, and is not blamed for that."""
    seen: set[str] = set()
    quoted: dict[str, Fallback] = {}
    ranks: dict[str, int] = {}  # of the signs with one sentence, the one listed first gives the quote
    counts: Counter[str] = Counter()
    signs = [sign for sign in _SIGNS if not (on_cpu and sign.fine_on_cpu)]
    for number, line, matches in scan(lines, _PATTERNS):
        if matches.keys() & STARTS:
            seen.discard(SERVING)  # a restart compiles again, and not under load
        shown = set()
        for rank, sign in enumerate(signs):
            if (match := matches.get(sign.pattern)) and (sign.after is None or sign.after in seen) and sign.when(match):
                sentence = sign.sentence.format(**match.groupdict())
                if rank < ranks[sentence] if sentence in ranks else len(ranks) < MAX_FINDINGS:
                    ranks[sentence] = rank
                    quoted[sentence] = Fallback(
                        kind=sign.kind,
                        sentence=without_secrets(sentence, secrets),
                        line=quote(line, match, secrets),
                        line_number=number,
                        count=0,
                    )
                shown.add(sentence)
        counts.update(shown & quoted.keys())
        seen.update(matches)
    runtimes = _recognized(seen)
    findings = tuple(replace(finding, count=counts[sentence]) for sentence, finding in quoted.items())
    reason = _gap(runtimes, seen, on_cpu) if runtimes or not findings else "its runtime's start-up part is missing"
    return Audit(
        status="findings" if findings else "not audited" if reason else "clean",
        runtimes=tuple(runtime.name for runtime in runtimes),
        findings=findings,
        reason=reason,
    )


def audit_log(path: Path, *, on_cpu: bool = False, secrets: Collection[str] = ()) -> Audit:
    """Besides `secrets`, the values of the environment's keys and tokens are kept out of the quotes."""
    own = [value for name, value in os.environ.items() if names_a_secret(name)]
    return audit_lines(log_lines(path), on_cpu=on_cpu, secrets=[*secrets, *own])
