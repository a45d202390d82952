"""A comparison on a terminal, in Markdown and as JUnit XML."""

import re
from xml.etree import ElementTree

from rich.console import Console

from tokenplan.report import wording
from tokenplan.report.console import say, table, warn
from tokenplan.report.markdown import as_list, as_table, escaped
from tokenplan.report.wording import UNKNOWN, Sheet, counted
from tokenplan.scenarios.errors import Exit
from tokenplan.schema.comparison import CandidateChange, Change, Comparison, Outcome

_HEADLINES: dict[Outcome, str] = {
    "regression": "Regression: B is worse than A.",
    "no regression": "No regression.",
    "unproven": "Unproven: these runs cannot say whether B is worse than A.",
    "another model": "B is of another model, so nothing counts as a regression.",
}
_STYLES = {Exit.DONE: "bold green", Exit.SLA_MISSED: "bold red", Exit.UNPROVEN: "bold yellow"}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def _printable(text: str) -> str:
    """XML cannot hold these even when escaped, and a terminal would obey them."""
    return _UNPRINTABLE.sub("\ufffd", text)


def _signed(change: Change, amount: float) -> str:
    return f"{round(100 * amount, 1) or 0:+,.1f}{' pt' if change.unit == 'share' else '%'}"


def _interval(change: Change) -> str:
    low, high = (None if end is None else _signed(change, end) for end in (change.low, change.high))
    return f"{low} to {high}" if low and high else f"≥ {low}" if low else f"≤ {high}" if high else UNKNOWN


def _name(change: Change) -> str:
    return change.figure if change.unit in ("share", "money") else f"{change.figure} ({change.unit})"


def _row(change: Change) -> list[str]:
    digits = 1 if change.unit == "requests" else 3
    values = [wording.percent(x) if change.unit == "share" else wording.figure(x, digits) for x in (change.a, change.b)]
    return [
        _name(change),
        change.load or "",
        *values,
        _signed(change, change.change),
        _interval(change),
        change.judgement,
    ]


def _changes(candidate: CandidateChange) -> Sheet:
    """A search holds many loads briefly, and their figures would bury the rest."""
    decided = ("regression", "improvement")
    shown = [
        one
        for one in candidate.changes
        if one.load is None or one.judgement in decided or None not in (one.low, one.high)
    ] or candidate.changes
    hidden = len(candidate.changes) - len(shown)
    notes = [f"Left out for too few requests to give an interval: {counted(hidden, 'figure')}. --json has them."]
    headings = ["Figure", "Load", "A", "B", "Change", "Interval", "Judgement"]
    return Sheet("Changes", headings, list(map(_row, shown)), notes * bool(hidden) + candidate.warnings)


def _differences(candidate: CandidateChange) -> list[str]:
    texts = [f"{one.aspect}: {one.a or 'unknown'} → {one.b or 'unknown'}" for one in candidate.differences]
    return [f"Differs in {text}" for text in texts] or ["The fingerprints are the same."] * bool(candidate.name_in_b)


def _title(candidate: CandidateChange) -> str:
    renamed = candidate.name_in_b not in (None, candidate.name)
    return f"{candidate.name} → {candidate.name_in_b}" if renamed else candidate.name


def _basis(candidate: CandidateChange) -> str:
    if candidate.name_in_b is None:
        return ""
    sides = zip("AB", candidate.runs, candidate.evidence, candidate.sla_verdicts, strict=True)
    texts = [
        f"{label}: {counted(runs, 'run')}, {evidence or 'not measured'}{f', SLA {verdict}' if verdict else ''}."
        for label, runs, evidence, verdict in sides
    ]
    noise = candidate.noise_between_runs
    return f"{' '.join(texts)} Noise between runs is {'unknown' if noise is None else wording.percent(noise)}."


def _terms(comparison: Comparison) -> str:
    tolerance = f"The tolerance is {100 * comparison.tolerance:g}%"
    return f"A is {', '.join(comparison.a)}. B is {', '.join(comparison.b)}. {tolerance}."


def show_comparison(console: Console, comparison: Comparison) -> None:
    say(console, _HEADLINES[comparison.outcome], _STYLES[Exit(comparison.exit_status)])
    warn(console, map(_printable, comparison.unlike))
    say(console, _printable(comparison.winner.reason) if comparison.winner else None, "bold")
    say(console, _printable(_terms(comparison)))
    warn(console, map(_printable, comparison.warnings))
    for candidate in comparison.candidates:
        console.print()
        say(console, _printable(f"{_title(candidate)}: {candidate.outcome}; {candidate.reason}."), "bold")
        for text in (_basis(candidate), *_differences(candidate)):
            say(console, _printable(text), indent=2)
        if (sheet := _changes(candidate)).rows:
            table(console, sheet.headings, [list(map(_printable, row)) for row in sheet.rows])
        warn(console, map(_printable, sheet.warnings), indent=2)


def render_markdown(comparison: Comparison) -> str:
    parts = [f"# {_HEADLINES[comparison.outcome]}", *(f"> {escaped(text)}" for text in comparison.unlike)]
    parts += [f"**{escaped(comparison.winner.reason)}**"] if comparison.winner else []
    parts += [escaped(_terms(comparison)), *as_list("", comparison.warnings)[1:]]
    for candidate in comparison.candidates:
        sheet = _changes(candidate)
        parts.append(f"## {escaped(_title(candidate))}")
        parts.append(f"**{candidate.outcome.capitalize()}**: {escaped(f'{candidate.reason}. {_basis(candidate)}')}")
        parts += as_list("", _differences(candidate))[1:]
        parts += [as_table(sheet)] * bool(sheet.rows) + as_list("", sheet.warnings)[1:]
    return _printable("\n\n".join(parts) + "\n")


def _case(suite: ElementTree.Element, name: str, tag: str | None, message: str) -> None:
    case = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=name)
    if tag:
        ElementTree.SubElement(case, tag, message=message).text = message
    else:
        ElementTree.SubElement(case, "system-out").text = message


def render_junit(comparison: Comparison) -> str:
    """A regression is a failure, and what is unproven an error, so that the file agrees with the exit status."""
    root = ElementTree.Element("testsuites", name="tokenplan compare")
    whole = ElementTree.SubElement(root, "testsuite", name="comparison")
    texts = [_HEADLINES[comparison.outcome], *comparison.unlike, _terms(comparison), *comparison.warnings]
    tags: dict[int, str] = {Exit.SLA_MISSED: "failure", Exit.UNPROVEN: "error"}
    _case(whole, "no regression", tags.get(comparison.exit_status), " ".join(texts))
    if winner := comparison.winner:
        _case(whole, "winner", "skipped" if winner.holds is None else None, winner.reason)
    for candidate in comparison.candidates:
        suite = ElementTree.SubElement(root, "testsuite", name=_title(candidate))
        tag = {"regression": "failure", "unproven": "error", "another model": "skipped"}.get(candidate.outcome)
        _case(suite, "no regression", tag, f"{candidate.reason}. {_basis(candidate)}".strip())
        for change in candidate.changes:
            _, _, a, b, amount, interval, judgement = _row(change)
            tag = {"regression": "failure", "too few samples": "skipped", "not judged": "skipped"}.get(judgement)
            name = _name(change) + (f", load {change.load}" if change.load else "")
            _case(suite, name, tag, f"{judgement}: {a} → {b}, {amount} (interval {interval})")
        notes = [*_differences(candidate), *candidate.warnings]
        ElementTree.SubElement(suite, "system-out").text = "\n".join(notes)
    for element in (root, *root):
        for key, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(key, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return _printable(f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n')
