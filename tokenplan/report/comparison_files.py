"""A comparison in Markdown and as JUnit XML."""

from xml.etree import ElementTree

from tokenplan.report.markdown import as_list, as_table, escaped
from tokenplan.report.sections.comparison import (
    HEADLINES,
    basis,
    change_row,
    changes,
    differences,
    figure_name,
    printable,
    terms,
    title,
)
from tokenplan.scenarios.errors import Exit
from tokenplan.schema.comparison import Comparison


def render_markdown(comparison: Comparison) -> str:
    parts = [f"# {HEADLINES[comparison.outcome]}", *(f"> {escaped(text)}" for text in comparison.unlike)]
    parts += [f"**{escaped(comparison.winner.reason)}**"] if comparison.winner else []
    parts += [escaped(terms(comparison)), *as_list("", comparison.warnings)[1:]]
    for candidate in comparison.candidates:
        sheet = changes(candidate)
        parts.append(f"## {escaped(title(candidate))}")
        parts.append(f"**{candidate.outcome.capitalize()}**: {escaped(f'{candidate.reason}. {basis(candidate)}')}")
        parts += as_list("", differences(candidate))[1:]
        parts += [as_table(sheet)] * bool(sheet.rows) + as_list("", sheet.warnings)[1:]
    return printable("\n\n".join(parts) + "\n")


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
    texts = [HEADLINES[comparison.outcome], *comparison.unlike, terms(comparison), *comparison.warnings]
    tags: dict[int, str] = {Exit.SLA_MISSED: "failure", Exit.UNPROVEN: "error"}
    _case(whole, "no regression", tags.get(comparison.exit_status), " ".join(texts))
    if winner := comparison.winner:
        _case(whole, "winner", "skipped" if winner.holds is None else None, winner.reason)
    for candidate in comparison.candidates:
        suite = ElementTree.SubElement(root, "testsuite", name=title(candidate))
        tag = {"regression": "failure", "unproven": "error", "another model": "skipped"}.get(candidate.outcome)
        _case(suite, "no regression", tag, f"{candidate.reason}. {basis(candidate)}".strip())
        for change in candidate.changes:
            _, _, a, b, amount, interval, judgement = change_row(change)
            tag = {"regression": "failure", "too few samples": "skipped", "not judged": "skipped"}.get(judgement)
            name = figure_name(change) + (f", load {change.load}" if change.load else "")
            _case(suite, name, tag, f"{judgement}: {a} → {b}, {amount} (interval {interval})")
        notes = [*differences(candidate), *candidate.warnings]
        ElementTree.SubElement(suite, "system-out").text = "\n".join(notes)
    for element in (root, *root):
        for key, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(key, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return printable(f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n')
