"""What `check` prints."""

from rich.console import Console

from tokenplan.measure.estimates import describe_estimate
from tokenplan.report.sections import readiness
from tokenplan.report.terminal.console import say, warn
from tokenplan.report.terminal.plan import show_study
from tokenplan.schema.documents import Check


def show_check(console: Console, check: Check) -> None:
    show_study(console, check)
    warn(console, check.warnings)
    console.print()
    for candidate in check.candidates:
        state = "ok" if candidate.ok else "ruled out" if candidate.ruled_out else "unusable"
        say(console, f"{candidate.name}: {state}", "bold" if candidate.ok else "bold red")
        for line in [*candidate.detail.splitlines(), *readiness.gate_lines(candidate.gates)]:
            say(console, line, indent=2)
        if memory := candidate.memory:
            fits = {True: "Fits", False: "Does not fit", None: "Whether it fits is unknown"}[memory.fits]
            say(console, f"{fits} (estimated): {memory.reason}.", indent=2)
        say(console, describe_estimate(candidate.estimate) if candidate.estimate else None, indent=2)
        warn(console, candidate.warnings, 2)
