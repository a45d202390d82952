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
    table = result.timings and result.timings.to_replay(Path())
    if table and (missing := table.failed + table.abandoned) > MOST_FAILED * (result.sent or 0):
        return (
            f"{missing:,} requests failed or never ended, over {MOST_FAILED:.0%}; "
            "a fit to the survivors would make the server look faster than it is"
        )
    if point.fault or observation_of(point):
        return point.fault
    if not result.latencies_ms:
        is_trace = result.origin.tool == "request table"
        return "no row has ttft_ms or e2e_ms, so it is a trace with nothing to fit" if is_trace else "it has no latency"
    if not result.input_tokens or not result.output_tokens or result.origin.tool == "request table":
        return (
            "it does not say how long the requests were; give input_tokens and output_tokens, as flags or beside `file`"
        )
    if not (result.concurrency or result.rate or result.flat_out):
        return "it does not say what the load was; add the tool's summary of the run"
    return "it has no TTFT, TPOT or E2E that can be trusted"


@dataclass(frozen=True)
class Imports:
    points: list[Checked]
    warnings: list[str]

    def __str__(self) -> str:
        return (
            f"{len(self.points):,} imported points, {sum(bool(p.saturated) for p in self.points):,} of them saturated"
        )

    def check_usable(self, advice: str) -> None:
        """For a fit. `advice` says what to do about several deployments."""
        if several := mixture(self.points):
            raise InputError(f"these results are of {several}; {advice}")
        if all(reasons := list(map(_why_unusable, self.points))):
            raise InputError(f"{self.points[0].result.origin.file}: {reasons[0]}")

    @property
    def caveats(self) -> list[str]:
        """What a fit to them cannot show."""
        count, notes = len(self.points), []
        if saturated := sum(bool(point.saturated) for point in self.points):
            notes.append(
                f"{saturated:,} of {count:,} imported points are saturated. They bound what a replica can serve, "
                "and say next to nothing of its latency within an SLA."
            )
        if short := sum(p.saturated is None and bool(p.result.rate and p.throughput) for p in self.points):
            notes.append(
                f"{short:,} of {count:,} imported points ended before their load settled. Their latency may be lower "
                "than under a lasting load, and only the rate that they served is credited, not the rate offered."
            )
        if unused := [(p.result.origin.file, reason) for p in self.points if (reason := _why_unusable(p))]:
            notes.append(
                f"{len(unused):,} of {count:,} imported points are not fitted, such as {': '.join(unused[0])}."
            )
        if doubted := sum(bool(point.doubted) for point in self.points):
            notes.append(
                f"{doubted:,} of {count:,} imported points contradict themselves; the figures in doubt are not used."
            )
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
    out = out and _target(out)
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
