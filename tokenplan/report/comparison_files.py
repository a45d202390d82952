"""A comparison in Markdown and as JUnit XML."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from tokenplan.report.markdown import as_document, as_table, bullets, escaped
from tokenplan.report.sections.comparison import (
    HEADLINES,
    basis,
    change_cells,
    changes_sheet,
    differences,
    printable,
    terms,
    title,
)
from tokenplan.scenarios.errors import Exit
from tokenplan.schema.comparison import CandidateChange, Comparison

# JUnit's tag for a test case that did not pass. A regression is a failure, and what is unproven an error, so that the
# file agrees with the exit status.
_TAG_BY_EXIT: dict[int, str] = {Exit.SLA_MISSED: "failure", Exit.UNPROVEN: "error"}
_TAG_BY_OUTCOME = {"regression": "failure", "unproven": "error", "another model": "skipped"}
_TAG_BY_JUDGEMENT = {"regression": "failure", "too few samples": "skipped", "not judged": "skipped"}
_COUNTED_TAGS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def _candidate_blocks(candidate: CandidateChange) -> list[str]:
    reason = escaped(f"{candidate.reason}. {basis(candidate)}")
    blocks = [f"## {escaped(title(candidate))}", f"**{candidate.outcome.capitalize()}**: {reason}"]
    blocks += bullets(differences(candidate))
    sheet = changes_sheet(candidate)
    if sheet.rows:
        blocks.append(as_table(sheet))
    return blocks + bullets(sheet.warnings)


def render_markdown(comparison: Comparison) -> str:
    blocks = [f"# {HEADLINES[comparison.outcome]}"]
    blocks += [f"> {escaped(text)}" for text in comparison.unlike]
    if comparison.winner:
        blocks.append(f"**{escaped(comparison.winner.reason)}**")
    blocks.append(escaped(terms(comparison)))
    blocks += bullets(comparison.warnings)
    for candidate in comparison.candidates:
        blocks += _candidate_blocks(candidate)
    return printable(as_document(blocks))


def _add_case(suite: Element, name: str, tag: str | None, message: str) -> None:
    """Adds a test case, which passes if it has no tag."""
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=name)
    if tag:
        SubElement(case, tag, message=message).text = message
    else:
        SubElement(case, "system-out").text = message


def _add_overall_suite(root: Element, comparison: Comparison) -> None:
    suite = SubElement(root, "testsuite", name="comparison")
    texts = [HEADLINES[comparison.outcome], *comparison.unlike, terms(comparison), *comparison.warnings]
    _add_case(suite, "no regression", _TAG_BY_EXIT.get(comparison.exit_status), " ".join(texts))
    if winner := comparison.winner:
        _add_case(suite, "winner", "skipped" if winner.holds is None else None, winner.reason)


def _add_candidate_suite(root: Element, candidate: CandidateChange) -> None:
    suite = SubElement(root, "testsuite", name=title(candidate))
    reason = f"{candidate.reason}. {basis(candidate)}".strip()
    _add_case(suite, "no regression", _TAG_BY_OUTCOME.get(candidate.outcome), reason)
    for change in candidate.changes:
        cells = change_cells(change)
        name = f"{cells.figure}, load {cells.load}" if cells.load else cells.figure
        message = f"{cells.judgement}: {cells.a} → {cells.b}, {cells.change} (interval {cells.interval})"
        _add_case(suite, name, _TAG_BY_JUDGEMENT.get(change.judgement), message)
    SubElement(suite, "system-out").text = "\n".join([*differences(candidate), *candidate.warnings])


def _set_counts(element: Element) -> None:
    for attribute, tag in _COUNTED_TAGS.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))


def render_junit(comparison: Comparison) -> str:
    root = Element("testsuites", name="tokenplan compare")
    _add_overall_suite(root, comparison)
    for candidate in comparison.candidates:
        _add_candidate_suite(root, candidate)
    _set_counts(root)
    for suite in root:
        _set_counts(suite)
    ElementTree.indent(root)
    return printable(f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n')
