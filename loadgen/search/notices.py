"""What a user is told of a blip."""

from tokenplan.loadgen.results.limit import shortfall
from tokenplan.loadgen.results.trial import Trial


def _load_of(trial: Trial) -> str:
    stage = trial.stage
    return f"concurrency {stage.concurrency}" if stage.concurrency else f"{stage.rate:.3g} requests/s"


def _what_happened(trial: Trial) -> str:
    errors = [warning for warning in trial.summary.warnings if " requests failed: " in warning]
    return errors[0].rstrip(".") if errors else f"it missed {shortfall(trial)}"


def blip_notice(trial: Trial) -> str:
    return (
        f"The server had a blip at {_load_of(trial)}: {_what_happened(trial)}. It kept the SLA when it was tried "
        "again, so that stage is set aside. Look for the cause in the server's logs, since users would have felt it."
    )


def doubt_notice(trial: Trial) -> str:
    return (
        f"The SLA was missed at {_load_of(trial)} at one moment only, which a passing fault could have caused. "
        "Until that load is tried again, the limit may be too low."
    )
