"""`tokenplan fit`: a profile from run folders, other tools' results and tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenplan.inputs.imports import Imports, read_imports
from tokenplan.inputs.stored import measurements_at
from tokenplan.loadgen.importers.gathering import is_run
from tokenplan.loadgen.results.folder import Facts, Measurement, write_file
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.profile import Profile, load_profile
from tokenplan.scenarios.sla import Rule, parse_rule
from tokenplan.scenarios.study.result_files import ResultColumns
from tokenplan.scenarios.traces.timings import TIMED
from tokenplan.schema.documents import Fitted
from tokenplan.simulator.fit.fitting import fit_profile
from tokenplan.simulator.fit.imports import observations_of
from tokenplan.simulator.fit.points import PointLoad
from tokenplan.simulator.fit.replays import MOST_TABLE_ROWS, Replay
from tokenplan.simulator.fit.stages import known_from, origin_of, replays_of
from tokenplan.simulator.fit.structure import Known
from tokenplan.simulator.fit.tail import with_tail_gap

MAX_FITTED_POINTS = 200
_PLAIN = ResultColumns()
_OVERFULL = 1.1  # times a limit, which the client's clock alone cannot explain


@dataclass
class _Gathered:
    replays: list[Replay] = field(default_factory=list)
    points: list[PointLoad] = field(default_factory=list)
    measurements: list[tuple[Measurement, Facts]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_imports(self, imports: Imports) -> None:
        imports.check_usable("a profile describes one, so choose with --where or a glob")
        self.replays, self.points = observations_of(imports.points)
        if len(self.points) > MAX_FITTED_POINTS:
            raise InputError(
                f"a fit takes at most {MAX_FITTED_POINTS} points, and these files hold {len(self.points):,}"
            )
        self.warnings += [*imports.warnings, *imports.caveats]
        if failed := sum(point.result.failed or 0 for point in imports.points if not point.fault):
            self.warnings.append(f"{failed:,} failed requests are left out.")
        if any(replay.judged[-1] - replay.judged[0] + 1 >= MOST_TABLE_ROWS for replay in self.replays):
            self.warnings.append(f"At most the first {MOST_TABLE_ROWS:,} latencies of each run are used.")

    def add_run(self, path: Path, candidate: str | None) -> None:
        found = [(measurement, facts) for measurement in measurements_at(path) if (facts := measurement.facts())]
        if not (own := [pair for pair in found if candidate in (None, pair[1].candidate)]):
            held = ", ".join(sorted({facts.candidate for _, facts in found})) or "none"
            raise InputError(f"{path}: holds no measurement{f' of {candidate}' if candidate else ''}; it has {held}")
        if len(names := sorted({facts.candidate for _, facts in own})) > 1:
            raise InputError(f"{path}: holds several candidates; choose one with --candidate: {', '.join(names)}")
        self.measurements += own


def _one_deployment(measurements: Sequence[tuple[Measurement, Facts]]) -> Facts:
    each = sorted((facts for _, facts in measurements), key=lambda facts: facts.started)
    for what, values in {
        "models": {facts.model for facts in each},
        "engines": {f"{facts.engine or 'unknown'} ({facts.evidence})" for facts in each},
    }.items():
        if len(values) > 1:
            raise InputError(
                f"a profile describes one deployment, and these runs hold several {what}: {', '.join(sorted(values))}"
            )
    if any((facts.launch, facts.replicas) != (each[0].launch, each[0].replicas) for facts in each):
        folders = ", ".join(str(measurement.path) for measurement, _ in measurements)
        raise InputError(f"these runs have different launch settings; name the measurements to use: {folders}")
    return each[0]


def _with_searched_tail(profile: Profile, stages: Sequence[Recorded]) -> Profile:
    """At the level that a search spent the most on, under that search's rules."""
    proofs = [recorded for recorded in stages if recorded.stage.purpose == "confirm" and recorded.stage.concurrency]
    longest = max(proofs, key=lambda recorded: len(recorded.judged), default=None)
    return with_tail_gap(profile, longest, list(map(parse_rule, longest.stage.sla))) if longest else profile


def _check_limits(gathered: _Gathered, known: Known) -> None:
    each = [replay.typical for replay in gathered.replays] + [point.typical for point in gathered.points]
    if known.kv_tokens and (longest := max(typical.longest for typical in each)) > known.kv_tokens:
        raise InputError(
            f"--kv-tokens: {known.kv_tokens:,} cannot hold a request of about {longest:,} tokens in the data"
        )
    if known.max_batch and known.token_budget and known.token_budget < known.max_batch:
        raise InputError("--token-budget: must be at least the batch limit, since each sequence takes a token a step")


def _doubts(gathered: _Gathered, profile: Profile) -> list[str]:
    streams = max((replay.typical.streams for replay in gathered.replays), default=0)
    if profile.max_batch and streams > _OVERFULL * profile.max_batch * profile.engines:
        return [f"{streams:,} answers streamed at once, more than the batch limit allows; is it several --engines?"]
    return []


def _check_output(out: Path) -> None:
    if out.is_dir() or not out.absolute().parent.is_dir():
        raise InputError(f"{out}: cannot write there; name a file in a folder that exists")
    try:
        if out.exists() and out.stat().st_size:
            load_profile(out)
    except InputError:
        raise InputError(f"{out}: is not a profile, and would be overwritten; choose another name") from None


def fit_files(
    paths: Sequence[Path],
    out: Path,
    given: Known,
    candidate: str | None,
    labels: dict[str, str],
    layout: ResultColumns = _PLAIN,
) -> Fitted:
    _check_output(out)
    gathered, known, stages = _Gathered(), given, []
    origin: dict[str, Any] = {}
    if files := [(path, layout) for path in paths if not is_run(path)]:
        gathered.add_imports(imports := read_imports(files))
        origin |= imports.origin
    for path in {path.resolve(): path for path in paths if is_run(path)}.values():
        gathered.add_run(path, candidate)
        origin["sources"] = (*origin.get("sources", ()), path.resolve().name)
    if gathered.measurements:
        facts = _one_deployment(gathered.measurements)
        stages = [stage for measurement, _ in gathered.measurements for stage in measurement.stages(())]
        if not (replays := replays_of(stages)):
            raise InputError(f"{paths[0]}: no valid stage has enough successful requests to fit a profile")
        gathered.replays += replays
        known = known_from(stages, facts, given)
        origin |= origin_of(facts)
        if files and facts.evidence == "measured":
            origin["evidence"] = "imported"  # the weaker of the two
    _check_limits(gathered, known)
    profile = _with_searched_tail(fit_profile(gathered.replays, gathered.points, known, origin | labels), stages)
    profile = profile.of_one(gathered.measurements[0][1].replicas if gathered.measurements else 1)
    write_file(out, profile.to_yaml())
    fit = profile.fit
    assert fit
    doubts = {fit.doubt(Rule(metric, 99, 1)): None for metric in TIMED if not fit.flaw}
    tails = [f"The profile cannot vouch for every rule: {doubt}." for doubt in doubts if doubt]
    return Fitted(
        path=str(out),
        profile=profile.stated,
        evidence=fit.evidence,
        requests=sum(len(replay.judged) for replay in gathered.replays),
        points=len(gathered.points),
        held_out_error=fit.held_out_error,
        inferred=list(fit.inferred),
        undetermined=list(fit.undetermined),
        usable=fit.flaw is None,
        warnings=[*profile.warnings, *tails, *_doubts(gathered, profile), *gathered.warnings],
    )
