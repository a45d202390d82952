"""What `drill` prints."""

from rich.console import Console

from tokenplan.report.sections import wording
from tokenplan.report.sections.drills import heading, overview, parts, sentences
from tokenplan.report.terminal.console import COLOURS, say, table, warn
from tokenplan.schema.documents import DrillRun


def show_drills(console: Console, run: DrillRun) -> None:
    for one in run.drills:
        *story, verdict = sentences(one)
        say(console, heading(one), "bold")
        say(console, " ".join(story), indent=2)
        say(console, verdict, COLOURS[one.verdict], indent=2)
        if (sheet := parts(one)).rows:
            table(console, sheet.headings, sheet.rows)
    if run.drills:
        table(console, (sheet := overview(run.drills)).headings, sheet.rows)
    reasons = dict.fromkeys((one.candidate, one.reason) for one in run.skipped)
    for candidate, reason in reasons:
        names = ", ".join(one.drill for one in run.skipped if (one.candidate, one.reason) == (candidate, reason))
        warn(console, [wording.sentence(f"{candidate} did not have {names}: {reason}", capital=False)])
