"""The end of what `plan` and `run` print: the brief, on one screen."""

import textwrap
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from tokenplan.report.brief.brief import Brief, brief_of
from tokenplan.report.sections import wording
from tokenplan.report.sections.finance import mean_per_million
from tokenplan.report.terminal.console import COLOURS, table
from tokenplan.schema.documents import STUDY_AND_FOLDER, Plan, deciding_cost

SCREEN_LINES = 24  # unless the terminal has more
_LINES_AFTER = 3  # that say what is left out and where the report is
_TABLE_FRAME_LINES = 4


class _Paragraph(NamedTuple):
    label: str
    text: str
    style: str = ""

    def lines(self, width: int) -> list[str]:
        whole = f"{self.label}: {self.text}" if self.label else self.text
        return [line for part in whole.splitlines() for line in textwrap.wrap(part, width)]


def _paragraphs(brief: Brief) -> list[_Paragraph]:
    paragraphs = [_Paragraph("", brief.headline, f"bold {COLOURS[brief.tone]}")]
    if brief.condition:
        paragraphs.append(_Paragraph("", brief.condition, "bold"))
    paragraphs += [_Paragraph(figure.label, figure.in_words) for figure in brief.figures]
    return paragraphs + [_Paragraph(fact.label, fact.text) for fact in brief.facts]


def _print(console: Console, paragraph: _Paragraph, arguments: str) -> None:
    """The terminal breaks a command's line itself, so that it can be copied whole."""
    label = Text(f"{paragraph.label}: " if paragraph.label else "", "bold")
    text = Text.assemble(label, (paragraph.text.replace(STUDY_AND_FOLDER, arguments), paragraph.style))
    console.print(text, soft_wrap=STUDY_AND_FOLDER in paragraph.text or not console.is_terminal)


def show_candidates(console: Console, plan: Plan) -> None:
    rows = [
        [
            candidate.name,
            candidate.verdict,
            wording.batch(candidate),
            wording.count(candidate.paid_replicas),
            wording.money(candidate.mean_cost_per_month),
            wording.figure(mean_per_million(candidate)),
            wording.money(deciding_cost(candidate, plan.after_horizon) if plan.after_horizon else None),
        ]
        for candidate in plan.candidates
    ]
    table(console, ["Candidate", "Verdict", "Batch", "Replicas", "A month", "Per M, all in", "Present cost"], rows)


def show_brief(console: Console, plan: Plan, arguments: str) -> None:
    """`arguments` are the study and the folder, for the commands that it suggests."""
    for paragraph in _paragraphs(brief_of(plan, plan.currency)):
        _print(console, paragraph, arguments)


def show_summary(console: Console, plan: Plan, arguments: str) -> None:
    """What the brief leaves of the screen goes to the warnings, and then to the table of candidates."""

    def height(paragraph: _Paragraph) -> int:
        return len(paragraph._replace(text=paragraph.text.replace(STUDY_AND_FOLDER, arguments)).lines(console.width))

    brief = brief_of(plan, plan.currency)
    screen_lines = max(console.height, SCREEN_LINES) if console.is_terminal else SCREEN_LINES
    room = screen_lines - _LINES_AFTER - sum(map(height, _paragraphs(brief)))
    warnings = [_Paragraph("", f"! {text}", "yellow") for text in (*brief.unlike, *brief.warnings)]
    shown = []
    for warning in warnings:
        if height(warning) <= room:
            shown.append(warning)
            room -= height(warning)
    if room >= len(plan.candidates) + _TABLE_FRAME_LINES:
        show_candidates(console, plan)
    for warning in shown:
        _print(console, warning, arguments)
    show_brief(console, plan, arguments)
    left_out = len(warnings) - len(shown)
    if left_out:
        more = f"{left_out} more" if shown else str(left_out)
        text = f"! {more} {'warning is' if left_out == 1 else 'warnings are'} in the report, and in --details."
        _print(console, _Paragraph("", text, "yellow"), arguments)
