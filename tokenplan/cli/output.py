"""Results on stdout, progress on stderr."""

import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Self, TypeVar

import msgspec
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from tokenplan.loadgen.progress import Progress
from tokenplan.report.sections import wording
from tokenplan.report.terminal import plan as terminal
from tokenplan.scenarios.records.stages import GRID, StageSummary
from tokenplan.schema.documents import Plan

T = TypeVar("T")

_LOG_EVERY_S = 15.0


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
        parts = [f"{summary.requests.ok:,} of {summary.requests.sent:,} ok"]
        parts.append(f"{wording.figure(summary.output_tokens_per_s)} tokens/s")
        parts += [f"{re.sub(r' <= [^ ]+', '', r.rule)} {wording.figure(r.observed_ms)} ms" for r in summary.rules]
        if not summary.valid:
            parts.append("invalid")
        elif summary.verdict == "unproven":
            parts.append("within the SLA so far" if all(r.holds for r in summary.rules) else "misses so far")
        elif summary.verdict:
            parts.append(summary.verdict)
        if summary.purpose in GRID:
            parts[1:] = [f"{wording.figure(summary.mean_input_tokens, 1)} tokens in"]
        emulated = " (emulated)" if summary.evidence == "emulated" else ""
        self.say(f"{summary.purpose} at {wording.level(summary)}: {', '.join(parts)}{emulated}")


def print_json(document: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n")
    sys.stdout.flush()


def show(document: T, as_json: bool, as_text: Callable[[Console, T], None]) -> None:
    if as_json:
        print_json(document)
    else:
        as_text(Console(highlight=False), document)


def show_plan(plan: Plan, out: Path, as_json: bool) -> None:
    show(plan, as_json, terminal.show_plan)
    name_reports(out, as_json)


def name_reports(out: Path, as_json: bool) -> None:
    print(
        f"Report: {out / 'report.html'}, with report.xlsx, report.md, record.html and tables/ beside it",
        file=sys.stderr if as_json else sys.stdout,
    )
