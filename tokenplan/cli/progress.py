"""Progress, on stderr."""

import re
import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from tokenplan.loadgen.progress import Progress
from tokenplan.report.sections import wording
from tokenplan.scenarios.records.stages import GRID, StageSummary

_LOG_EVERY_S = 15.0


def _standing(summary: StageSummary) -> str | None:
    if not summary.valid:
        return "invalid"
    if summary.verdict == "unproven":
        return "within the SLA so far" if all(result.holds for result in summary.rules) else "misses so far"
    return summary.verdict


def _stage_line(summary: StageSummary) -> str:
    parts = [f"{summary.requests.ok:,} of {summary.requests.sent:,} ok"]
    if summary.purpose in GRID:
        parts.append(f"{wording.figure(summary.mean_input_tokens, 1)} tokens in")
    else:
        parts.append(f"{wording.figure(summary.output_tokens_per_s)} tokens/s")
        for result in summary.rules:
            rule_without_limit = re.sub(r" <= [^ ]+", "", result.rule)
            parts.append(f"{rule_without_limit} {wording.figure(result.observed_ms)} ms")
        if standing := _standing(summary):
            parts.append(standing)
    emulated = " (emulated)" if summary.evidence == "emulated" else ""
    return f"{summary.purpose} at {wording.level(summary)}: {', '.join(parts)}{emulated}"


class TerminalProgress(Progress):
    """A terminal gets one live line. A log gets that line now and then."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._spinner = Spinner("dots")
        self._live = Live(
            self._spinner, console=self._console, transient=True, refresh_per_second=4, redirect_stdout=False
        )
        self._prefix = ""
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._live.stop()

    def begin(self, candidate: str) -> None:
        self._prefix = f"{candidate}: " if candidate else ""

    def say(self, text: str) -> None:
        self._spinner.update(text=Text(self._prefix))
        self._console.print(Text(self._prefix + text), soft_wrap=True)
        self._last_line = time.monotonic()

    def tick(self, text: str) -> None:
        if self._console.is_interactive:
            self._spinner.update(text=Text(self._prefix + text))
        elif time.monotonic() - self._last_line > _LOG_EVERY_S:
            self.say(text)

    def stage_ended(self, summary: StageSummary) -> None:
        self.say(_stage_line(summary))
