"""What `fit` prints."""

import yaml
from rich.console import Console

from tokenplan.report.sections import wording
from tokenplan.report.sections.wording import counted
from tokenplan.report.terminal.console import say, warn
from tokenplan.schema.documents import Fitted

_UNDETERMINED = {
    "max_batch": "--max-batch",
    "kv_tokens": "--kv-tokens",
    "token_budget": "--token-budget",
}


def show_fit(console: Console, fit: Fitted) -> None:
    used = [counted(number, noun) for number, noun in ((fit.requests, "request"), (fit.points, "point")) if number]
    say(console, f"{fit.path}: fitted to {' and '.join(used)} ({fit.evidence})", "bold")
    shown = {key: value for key, value in fit.profile.items() if key not in ("format", "fit")}
    for line in yaml.safe_dump(shown, sort_keys=False).splitlines():
        say(console, line, indent=2)
    say(console, wording.fit(fit.held_out_error))
    say(console, f"Inferred from the timings: {', '.join(fit.inferred)}." if fit.inferred else None)
    if limits := [name for name in fit.undetermined if name in _UNDETERMINED]:
        flags = ", ".join(_UNDETERMINED[name] for name in limits)
        say(console, f"The data show no {', '.join(limits)}, so the profile has none. Give what you know: {flags}.")
    if terms := [name for name in fit.undetermined if name not in (*_UNDETERMINED, "step_noise")]:
        say(console, f"The data cannot determine {', '.join(terms)}, so trust it only for loads like those measured.")
    warn(console, fit.warnings)
