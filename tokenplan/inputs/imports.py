"""`tokenplan import`, and the imported results that `fit` and a study rest on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenplan.loadgen.importers import saved
from tokenplan.loadgen.importers.checks import MOST_FAILED, Checked, check
from tokenplan.loadgen.importers.deployment import disagreement, mixture, stated
from tokenplan.loadgen.importers.gathering import Source, gather
from tokenplan.loadgen.importers.judging import stage_of
from tokenplan.loadgen.results.folder import write_file, writing
from tokenplan.loadgen.results.verdict import overall
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.study.result_files import ResultColumns
from tokenplan.schema.documents import EXIT_OF
from tokenplan.schema.imported import Imported
from tokenplan.simulator.fit.imports import observation_of

_MOST_SOURCES = 50  # named in a profile


def _why_unusable(point: Checked) -> str | None:
    result = point.result
    if result.timings:
        table = result.timings.to_replay(Path())
        missing = table.failed + table.abandoned if table else 0
        if missing > MOST_FAILED * (result.sent or 0):
            return (
                f"{missing:,} requests failed or never ended, over {MOST_FAILED:.0%}; "
                "a fit to the survivors would make the server look faster than it is"
            )
    if point.fault or observation_of(point):
        return point.fault
    is_request_table = result.origin.tool == "request table"
    if not result.latencies_ms:
        if is_request_table:
            return "no row has ttft_ms or e2e_ms, so it is a trace with nothing to fit"
        return "it has no latency"
    if not result.input_tokens or not result.output_tokens or is_request_table:
        return (
            "it does not say how long the requests were; give input_tokens and output_tokens, as flags or beside `file`"
        )
    if not (result.concurrency or result.rate or result.flat_out):
        return "it does not say what the load was; add the tool's summary of the run"
    return "it has no TTFT, TPOT or E2E that can be trusted"


def _never_settled(point: Checked) -> bool:
    return point.saturated is None and bool(point.result.rate and point.throughput)


@dataclass(frozen=True)
class Imports:
    points: list[Checked]
    warnings: list[str]

    def __str__(self) -> str:
        saturated = [point for point in self.points if point.saturated]
        return f"{len(self.points):,} imported points, {len(saturated):,} of them saturated"

    def check_usable(self, advice: str) -> None:
        """Refuses results that cannot be fitted. `advice` says what to do about several deployments."""
        if several := mixture(self.points):
            raise InputError(f"these results are of {several}; {advice}")
        reasons = [_why_unusable(point) for point in self.points]
        if all(reasons):
            raise InputError(f"{self.points[0].result.origin.file}: {reasons[0]}")

    def _so_many(self, points: Sequence[Checked]) -> str:
        return f"{len(points):,} of {len(self.points):,} imported points"

    @property
    def caveats(self) -> list[str]:
        """What a fit to these points cannot show."""
        notes = []
        if saturated := [point for point in self.points if point.saturated]:
            notes.append(
                f"{self._so_many(saturated)} are saturated: requests came faster than they were answered. "
                "They show the most that a replica can serve, but little about its latency within an SLA."
            )
        if short := [point for point in self.points if _never_settled(point)]:
            notes.append(
                f"{self._so_many(short)} ended before their load settled. Their latency may be lower "
                "than under a lasting load, and only the rate that they served is credited, not the rate offered."
            )
        if unused := [point for point in self.points if _why_unusable(point)]:
            example = f"{unused[0].result.origin.file}: {_why_unusable(unused[0])}"
            notes.append(f"{self._so_many(unused)} are not fitted, such as {example}.")
        if doubted := [point for point in self.points if point.doubted]:
            notes.append(f"{self._so_many(doubted)} contradict themselves; the figures in doubt are not used.")
        return notes

    @property
    def origin(self) -> dict[str, Any]:
        """The keys of a profile's `fit`."""
        files = list(dict.fromkeys(Path(point.result.origin.file).name for point in self.points))
        return {
            "evidence": "imported",
            "model": next(iter(stated(self.points, "model")), None),
            "engine": next(iter(stated(self.points, "engine")), None),
            "measured_on": min(stated(self.points, "date"), default=None),
            "sources": tuple(files[:_MOST_SOURCES]),
        }


def read_imports(sources: Sequence[Source]) -> Imports:
    gathered = gather(sources)
    points = check(gathered.results)
    return Imports(points, gathered.warnings + ([] if mixture(points) else disagreement(points)))


def _target(out: Path) -> Path:
    with writing(out):
        out = out / "imported.json" if out.is_dir() else out
        if out.exists() and out.stat().st_size:
            with out.open("rb") as file:
                if saved.TOOL.encode() not in file.read(100):
                    raise InputError(f"{out}: is not a saved import, and would be overwritten; choose another name")
    return out


def import_files(paths: Sequence[Path], layout: ResultColumns, rules: Sequence[Rule], out: Path | None) -> Imported:
    if out:
        out = _target(out)
    gathered = gather([(path, layout) for path in paths])
    points = check(gathered.results)
    if out:
        write_file(out, saved.encode(gathered.results))
    several = mixture(points)
    warnings = [f"These results are of {several}. A fit or a candidate takes one."] if several else disagreement(points)
    stages = [stage_of(point, rules) for point in points]
    verdict = overall([rule for stage in stages for rule in stage.rules])
    return Imported(
        files=len(gathered.files),
        path=str(out) if out else None,
        sla=list(map(str, rules)),
        verdict=verdict,
        exit_status=EXIT_OF[verdict],
        warnings=gathered.warnings + warnings,
        stages=stages,
    )
