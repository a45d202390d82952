"""One side of a comparison, read from a run folder or from a folder of repeated runs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from tokenplan.commands.compare.plans import SavedCandidate, SavedPlan
from tokenplan.commands.compare.runs import ComparedCandidate, Run
from tokenplan.inputs.stored import measurements_at
from tokenplan.loadgen.results.folder import Facts, Measurement, StageLog, read_json
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records.stages import GRID, Stage
from tokenplan.scenarios.sla import Rule, parse_rule

MAX_RUNS = 50
_RESULT_FILES = ("plan.json", "search.json", "bench.json")
_COST_SETTINGS = ("currency", "traffic", "finance", "price", "fleet")

Block = dict[str, Any]  # of study.json, which may be from any earlier release


def _flattened(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Yields each stated value of a block as text, under a dotted key like price.rent."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(inner, f"{key}.{name}")
    elif isinstance(value, str):
        yield key, value
    elif value not in (None, []):
        yield key, msgspec.json.encode(value).decode()


def _readiness_costs(study: Block, candidate: Block) -> Block:
    """Returns the parts of the readiness checklist that cost money: its risks, and its hours if they have a rate."""
    checklist = candidate.get("readiness") or {}
    costs = {row: {"risk": claim.get("risk")} for row, claim in checklist.items() if isinstance(claim, dict)}
    hours = sum(obstacle["hours"] for obstacle in checklist.get("obstacles", ()))
    rates = study.get("readiness") or {}
    if hours and rates.get("hourly_rate"):
        costs |= rates | {"hours": hours}
    return costs


def _cost_settings(study: Block, candidate: Block) -> dict[str, str]:
    """Returns all that moves a cost and is no property of the server."""
    blocks = {key: candidate.get(key) or study.get(key) for key in _COST_SETTINGS}
    blocks["readiness"] = _readiness_costs(study, candidate)
    overflow_api = (study.get("candidates") or {}).get(candidate.get("overflow")) or {}
    blocks["overflow"] = {"price": overflow_api.get("price")}
    settings: dict[str, str] = {}
    for key, block in blocks.items():
        settings.update(_flattened(block, key))
    return settings


def _applicable_rules(texts: Sequence[str], path: Path, stages: Sequence[Stage]) -> list[Rule]:
    """Returns the rules, less those for a class of request that some stage lacks."""
    try:
        rules = [parse_rule(text) for text in texts]
    except ValueError as error:
        raise InputError(f"{path}: damaged: {error}") from None
    return [rule for rule in rules if all(rule.scope in (None, *stage.kinds) for stage in stages)]


def _workload_stages(measurement: Measurement) -> dict[StageLog, Stage]:
    stages = {log: log.described()[0] for log in measurement.stage_logs()}
    return {log: stage for log, stage in stages.items() if stage.purpose not in (*GRID, "drill")}


def _oldest_first(path: Path) -> list[tuple[Facts, Measurement]]:
    measurements = []
    for measurement in measurements_at(path):
        if facts := measurement.facts():
            measurements.append((facts, measurement))
    return sorted(measurements, key=lambda pair: (pair[0].started, pair[1].path.stat().st_mtime_ns))


def _unplanned_candidates(path: Path, only: str | None) -> list[ComparedCandidate]:
    """Each `bench` or `search` into one folder adds a measurement, and nothing says that they are repeats."""
    by_name: dict[str, list[tuple[Facts, Measurement]]] = {}
    for facts, measurement in _oldest_first(path):
        if _workload_stages(measurement):
            by_name.setdefault(facts.candidate, []).append((facts, measurement))
    entries = []
    for name, measurements in by_name.items():
        facts, latest = measurements[-1]
        logs = _workload_stages(latest)
        stages = list(logs.values())
        rules = _applicable_rules(stages[-1].sla, latest.path, stages)
        warnings = []
        if len(measurements) > 1:
            warnings.append(
                f"{path} holds {len(measurements)} measurements, and the latest is used. "
                "Give each repeat a folder of its own."
            )
        run_folder = latest.path.resolve().parent.parent
        entry = ComparedCandidate(
            name=name,
            run=path,
            rules=rules,
            facts=facts,
            stages=[log.read(rules) for log in logs] if only in (None, name) else (),
            finished=any((run_folder / file).is_file() for file in _RESULT_FILES),
            warnings=warnings,
        )
        entries.append(entry)
    return entries


def _reachable_measurements(path: Path, results: Any) -> Iterator[tuple[Facts, Measurement]]:
    """Yields the run's own measurements, and then those of the runs that the study names in `results`.

    Those are looked for from the current folder and from beside the run, since they may have moved.
    """
    yield from _oldest_first(path)
    if not isinstance(results, list):
        return
    named = [Path(entry) for entry in results if isinstance(entry, str)]
    places = {(base / name).resolve() for name in named for base in (Path(), path.resolve().parent)}
    for place in places - {path.resolve()}:
        with suppress(InputError, OSError):
            yield from _oldest_first(place)


@dataclass
class _UsedStages:
    """The stored stages that a candidate's plan rests on."""

    logs: dict[StageLog, Stage] = field(default_factory=dict)
    facts: Facts | None = None  # of the first measurement among them
    finished: bool = True  # false if one of those measurements went on after the plan was written


def _used_stages(path: Path, plan: SavedCandidate, results: Any) -> _UsedStages:
    """A folder keeps stale measurements too, so the plan's stages are told by their windows."""
    windows = {(stage.purpose, stage.window_s) for stage in plan.stages}
    used = _UsedStages()
    for facts, measurement in _reachable_measurements(path, results):
        logs = _workload_stages(measurement)
        matching = {
            log: stage
            for log, stage in logs.items()
            if (stage.purpose, max(stage.closes_s - stage.opens_s, 0)) in windows
        }
        belongs_to_candidate = facts.candidate == plan.name or plan.has_named_results
        if not matching or not belongs_to_candidate or used.logs.keys() & matching.keys():
            continue
        used.logs |= matching
        if used.facts is None:
            used.facts = facts
        if len(matching) < len(logs) and not plan.has_named_results:
            used.finished = False
    return used


def _planned_candidate(path: Path, saved: SavedPlan, plan: SavedCandidate, study: Block) -> ComparedCandidate:
    settings = (study.get("candidates") or {}).get(plan.name) or {}
    used = _used_stages(path, plan, settings.get("results"))
    rules = _applicable_rules(saved.sla, path / "plan.json", list(used.logs.values()))
    warnings = []
    if plan.stages and not used.logs:
        warnings.append(
            f"The requests behind {path} are in another run folder, which was not found; compare that folder instead."
        )
    latest_start = max((facts.started for facts, _ in _oldest_first(path) if facts.candidate == plan.name), default="")
    if used.facts and latest_start > used.facts.started:
        warnings.append(f"{path} holds a later measurement than its plan uses; if a run was stopped, finish it first.")
    return ComparedCandidate(
        name=plan.name,
        run=path,
        rules=rules,
        facts=used.facts,
        stages=[log.read(rules) for log in used.logs],
        plan=plan,
        workload=saved.workload,
        cost_settings=_cost_settings(study, settings),
        gates={key: value for key, value in _flattened(study.get("gates"), "gates") if value != "false"},
        parity_tolerance=(study.get("parity") or {}).get("tolerance"),
        finished=used.finished,
        warnings=warnings,
    )


def read_run(path: Path, only: str | None = None) -> Run:
    """With `only`, the other candidates' requests are not read."""
    measurements_at(path)  # refuses a folder that this release cannot read
    if not (path / "plan.json").is_file():
        return Run(path, _unplanned_candidates(path, only))
    saved = read_json(path / "plan.json", SavedPlan)
    study = read_json(path / "study.json", Block) if (path / "study.json").is_file() else {}
    entries = []
    for plan in saved.candidates:
        if only in (None, plan.name):
            entries.append(_planned_candidate(path, saved, plan, study))
        else:
            entries.append(ComparedCandidate(name=plan.name, run=path))
    return Run(path, entries, saved)


def read_side(path: Path, only: str | None = None) -> list[Run]:
    try:
        if not path.is_dir():
            problem = "is not a folder" if path.exists() else "no such folder"
            raise InputError(f"{path}: {problem}; give the -o folder of a run")
        if (path / "run.json").exists() or (path / "measurement.json").exists():
            return [read_run(path, only)]
        runs = sorted(marker.parent for marker in path.glob("*/run.json"))
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
    if not runs:
        raise InputError(f"{path}: is not a tokenplan run folder, and holds none; give the -o folder of a run")
    if len(runs) > MAX_RUNS:
        raise InputError(f"{path}: holds {len(runs):,} runs, and the limit is {MAX_RUNS} on a side")
    return [read_run(run, only) for run in runs]
