"""What `compare` prints."""

from rich.console import Console

from tokenplan.report.sections.comparison import HEADLINES, basis, changes_sheet, differences, printable, terms, title
from tokenplan.report.terminal.console import say, table, warn
from tokenplan.scenarios.errors import Exit
from tokenplan.schema.comparison import CandidateChange, Comparison

_STYLES = {Exit.DONE: "bold green", Exit.SLA_MISSED: "bold red", Exit.UNPROVEN: "bold yellow"}


def _show_candidate(console: Console, candidate: CandidateChange) -> None:
    say(console, printable(f"{title(candidate)}: {candidate.outcome}; {candidate.reason}."), "bold")
    for text in (basis(candidate), *differences(candidate)):
        say(console, printable(text), indent=2)
    sheet = changes_sheet(candidate)
    if sheet.rows:
        table(console, sheet.headings, [list(map(printable, row)) for row in sheet.rows])
    warn(console, map(printable, sheet.warnings), indent=2)


def show_comparison(console: Console, comparison: Comparison) -> None:
    say(console, HEADLINES[comparison.outcome], _STYLES[Exit(comparison.exit_status)])
    warn(console, map(printable, comparison.unlike))
    if comparison.winner:
        say(console, printable(comparison.winner.reason), "bold")
    say(console, printable(terms(comparison)))
    warn(console, map(printable, comparison.warnings))
    for candidate in comparison.candidates:
        console.print()
        _show_candidate(console, candidate)
