"""What `drill` prints."""

from collections.abc import Sequence

from rich.console import Console

from tokenplan.report.sections import drills, wording
from tokenplan.report.terminal.console import COLOURS, say, table, warn
from tokenplan.schema.documents import DrillRun, SkippedDrill


def _skipped(skipped_drills: Sequence[SkippedDrill]) -> list[str]:
    """Returns one sentence for all the drills that a candidate skipped for the same reason."""
    names_by_cause: dict[tuple[str, str], list[str]] = {}
    for skipped in skipped_drills:
        names_by_cause.setdefault((skipped.candidate, skipped.reason), []).append(skipped.drill)
    return [
        wording.sentence(f"{candidate} skipped {', '.join(names)}: {reason}", capital=False)
        for (candidate, reason), names in names_by_cause.items()
    ]


def show_drills(console: Console, run: DrillRun) -> None:
    for rehearsal in run.drills:
        say(console, drills.heading(rehearsal), "bold")
        say(console, " ".join(drills.story(rehearsal)), indent=2)
        say(console, drills.verdict(rehearsal), COLOURS[rehearsal.verdict], indent=2)
        if rehearsal.measured:
            stretches = drills.stretches_sheet(rehearsal)
            table(console, stretches.headings, stretches.rows)
    if run.drills:
        overview = drills.overview(run.drills)
        table(console, overview.headings, overview.rows)
    warn(console, _skipped(run.skipped))
