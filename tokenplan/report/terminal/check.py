"""What `check` prints."""

from rich.console import Console

from tokenplan.measure.estimates import describe_estimate
from tokenplan.measure.outlay import describe_outlay
from tokenplan.report.sections import readiness
from tokenplan.report.terminal.console import say, warn
from tokenplan.report.terminal.plan import show_study
from tokenplan.schema.documents import CandidateCheck, Check

_FITS = {True: "Fits", False: "Does not fit", None: "Whether it fits is unknown"}


def _state(candidate: CandidateCheck) -> str:
    if candidate.ok:
        return "ok"
    return "ruled out" if candidate.ruled_out else "unusable"


def _show_candidate(console: Console, candidate: CandidateCheck) -> None:
    say(console, f"{candidate.name}: {_state(candidate)}", "bold" if candidate.ok else "bold red")
    for line in [*candidate.detail.splitlines(), *readiness.gate_lines(candidate.gates)]:
        say(console, line, indent=2)
    if candidate.memory:
        say(console, f"{_FITS[candidate.memory.fits]} (estimated): {candidate.memory.reason}.", indent=2)
    if candidate.estimate:
        say(console, describe_estimate(candidate.estimate), indent=2)
    warn(console, candidate.warnings, indent=2)


def show_check(console: Console, check: Check) -> None:
    show_study(console, check)
    warn(console, check.warnings)
    console.print()
    for candidate in check.candidates:
        _show_candidate(console, candidate)
    if check.outlay:
        console.print()
        say(console, describe_outlay(check.outlay, check.currency))
