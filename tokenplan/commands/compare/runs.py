"""One side of a comparison, read from a run folder or from a folder of repeated runs."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from tokenplan.commands.compare.plans import SavedCandidate, SavedPlan
from tokenplan.inputs.stored import measurements_at
from tokenplan.loadgen.results.contrasts import by_load, load_of
from tokenplan.loadgen.results.folder import Facts, Measurement, StageLog, read_json
from tokenplan.loadgen.results.limit import Trial, conclude, trial_of
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.loadgen.results.summary import summarize
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records.setups import plain_precision
from tokenplan.scenarios.records.stages import GRID, WATCHED, Stage
from tokenplan.scenarios.sla import Rule, Verdict, parse_rule

MAX_RUNS = 50
_RESULTS = ("plan.json", "search.json", "bench.json")
_COST_SETTINGS = ("currency", "traffic", "finance", "price", "fleet")


@dataclass(frozen=True, kw_only=True, eq=False)
class ComparedCandidate:
    """One candidate in one run."""

    name: str
    run: Path
    rules: Sequence[Rule] = ()
    facts: Facts | None = None
    stages: Sequence[Recorded] = ()
    plan: SavedCandidate | None = None
    workload: str | None = None
    cost_settings: dict[str, str] = field(default_factory=dict)
    gates: dict[str, str] = field(default_factory=dict)
    parity_tolerance: float | None = None
    finished: bool = True
    warnings: Sequence[str] = ()

    @cached_property
    def loads(self) -> dict[str, Recorded]:
        return by_load(self.stages)

    @cached_property
    def trials(self) -> list[Trial]:
        return [trial_of(one.stage, summarize(one, self.rules, "measured")) for one in self.stages]

    @property
    def is_search(self) -> bool:
        return any(one.stage.purpose in WATCHED and one.stage.concurrency for one in self.stages)

    @property
    def verdict(self) -> Verdict | None:
        """Of the candidate as a whole. A bench has one only for each load."""
        return self.plan.verdict if self.plan else conclude(self.trials).verdict if self.is_search else None

    @property
    def sla_verdict(self) -> Verdict | None:
        """Before parity and the gates had their say."""
        return (self.plan and self.plan.sla_verdict) or self.verdict

    @property
    def evidence(self) -> str | None:
        return self.facts.evidence if self.facts else self.plan.evidence if self.plan else None

    @property
    def flaws(self) -> list[str]:
        """An invalid stage that was run again is none, nor is the last one of a search that ran out of time."""
        flaws = [] if self.finished else [f"{self.run} was stopped before its end"]
        for one in self.stages:
            load, stage = load_of(one), one.stage
            if stage.invalid and load not in self.loads and not (stage.purpose in WATCHED and stage.cut_short):
                flaws.append(f"load {load} of {self.run} is invalid: {stage.invalid}")
        return list(dict.fromkeys(flaws))

    @cached_property
    def setup(self) -> dict[str, str | None]:
        """The fingerprint, with all else that decides the figures."""
        facts, plan = self.facts, self.plan
        found: dict[str, str | None] = {"model": None, "workload": self.workload}
        found |= {"SLA": ", ".join(sorted(map(str, self.rules))) or "none", "evidence": self.evidence}
        if plan:
            devices = plan.devices_per_replica
            found |= {"model": plan.model, "engine": plan.engine, "devices per replica": str(devices or "") or None}
        if facts:
            found |= {"model": facts.model, "workload": facts.workload, "engine": facts.engine, "url": facts.url}
            found |= {"protocol": facts.protocol, "replicas": str(facts.replicas), "tokenplan": facts.tokenplan}
        told = facts.fingerprint if facts else plan.fingerprint if plan else {}
        found |= {aspect: value for aspect, value in told.items() if value}
        found["precision"] = plain_precision(found.get("precision") or "") or None
        return found | self.cost_settings | self.gates

    @property
    def digest(self) -> str:
        """Equal for copies of one measurement, which are not repeats."""
        times = [one.rows[name].tobytes() for one in self.stages for name in ("start_s", "ended_s")]
        return hashlib.sha256(b"".join(times) or msgspec.json.encode(self.plan)).hexdigest()


@dataclass(frozen=True)
class Run:
    path: Path
    entries: list[ComparedCandidate]
    plan: SavedPlan | None = None


def _flat(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        yield from (pair for name, inner in value.items() for pair in _flat(inner, f"{key}.{name}"))
    elif value not in (None, []):
        yield key, value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _cost_settings(study: dict[str, Any], own: dict[str, Any]) -> dict[str, str]:
    """All that moves a cost and is no property of the server."""
    checklist, hourly = own.get("readiness") or {}, study.get("readiness") or {}
    hours = sum(one["hours"] for one in checklist.get("obstacles", ()))
    risks = {row: {"risk": claim.get("risk")} for row, claim in checklist.items() if isinstance(claim, dict)}
    api = (study.get("candidates") or {}).get(own.get("overflow")) or {}
    settings = {key: own.get(key) or study.get(key) for key in _COST_SETTINGS} | {
        "readiness": risks | (hourly | {"hours": hours} if hours and hourly.get("hourly_rate") else {}),
        "overflow": {"price": api.get("price")},
    }
    return dict(pair for key, value in settings.items() for pair in _flat(value, key))


def _rules(texts: Sequence[str], path: Path, stages: Sequence[Stage]) -> list[Rule]:
    try:
        return [rule for rule in map(parse_rule, texts) if all(rule.scope in (None, *one.kinds) for one in stages)]
    except ValueError as error:
        raise InputError(f"{path}: damaged: {error}") from None


def _logs(measurement: Measurement) -> dict[StageLog, Stage]:
    stages = {log: log.described()[0] for log in measurement.stage_logs()}
    return {log: stage for log, stage in stages.items() if stage.purpose not in (*GRID, "drill")}


def _dated(path: Path) -> list[tuple[Facts, Measurement]]:
    found = [(facts, one) for one in measurements_at(path) if (facts := one.facts())]
    return sorted(found, key=lambda pair: (pair[0].started, pair[1].path.stat().st_mtime_ns))


def _unplanned(path: Path, only: str | None) -> list[ComparedCandidate]:
    """Each `bench` or `search` into one folder adds a measurement, and nothing says that they are repeats."""
    found, entries = [(facts, one) for facts, one in _dated(path) if _logs(one)], []
    for name, (facts, measurement) in {facts.candidate: (facts, one) for facts, one in found}.items():
        logs, count = _logs(measurement), sum(other.candidate == name for other, _ in found)
        rules = _rules(list(logs.values())[-1].sla, measurement.path, list(logs.values()))
        several = f"{path} holds {count} measurements, and the latest is used. Give each repeat a folder of its own."
        entry = ComparedCandidate(
            name=name,
            run=path,
            rules=rules,
            facts=facts,
            stages=[log.read(rules) for log in logs] if only in (None, name) else (),
            finished=any((measurement.path.resolve().parent.parent / result).is_file() for result in _RESULTS),
            warnings=[several] * (count > 1),
        )
        entries.append(entry)
    return entries


def _sources(path: Path, results: Any) -> Iterator[tuple[Facts, Measurement]]:
    """The run's own measurements, and those of the runs that the study names, wherever they may lie now."""
    yield from _dated(path)
    named = [Path(one) for one in results if isinstance(one, str)] if isinstance(results, list) else []
    for place in {(base / one).resolve() for one in named for base in (Path(), path.resolve().parent)} - {
        path.resolve()
    }:
        with suppress(InputError, OSError):
            yield from _dated(place)


def _planned(path: Path, whole: SavedPlan, plan: SavedCandidate, study: dict[str, Any]) -> ComparedCandidate:
    """A folder keeps stale measurements too, so the plan's stages are told by their windows."""
    own = (study.get("candidates") or {}).get(plan.name) or {}
    windows = {(one.purpose, one.window_s) for one in plan.stages}
    used: dict[StageLog, Stage] = {}
    facts, finished = None, True
    for found, measurement in _sources(path, own.get("results")):
        logs = _logs(measurement)
        matching = {log: s for log, s in logs.items() if (s.purpose, max(s.closes_s - s.opens_s, 0)) in windows}
        if matching and (found.candidate == plan.name or plan.source == "results") and not used.keys() & matching:
            used, facts = used | matching, facts or found
            finished &= plan.source == "results" or len(matching) == len(logs)
    rules = _rules(whole.sla, path / "plan.json", list(used.values()))
    lost = f"The requests behind {path} are in another run folder, which was not found; compare that folder instead."
    latest = max((found.started for found, _ in _dated(path) if found.candidate == plan.name), default="")
    stale = f"{path} holds a later measurement than its plan uses; if a run was stopped, finish it first."
    return ComparedCandidate(
        name=plan.name,
        run=path,
        rules=rules,
        facts=facts,
        stages=[log.read(rules) for log in used],
        plan=plan,
        workload=whole.workload,
        cost_settings=_cost_settings(study, own),
        gates={key: value for key, value in _flat(study.get("gates"), "gates") if value != "false"},
        parity_tolerance=(study.get("parity") or {}).get("tolerance"),
        finished=finished,
        warnings=[lost] * bool(plan.stages and not used) + [stale] * bool(facts and latest > facts.started),
    )


def read_run(path: Path, only: str | None = None) -> Run:
    """With `only`, the other candidates' requests are not read."""
    measurements_at(path)
    if not (path / "plan.json").is_file():
        return Run(path, _unplanned(path, only))
    plan = read_json(path / "plan.json", SavedPlan)
    study = read_json(path / "study.json", dict[str, Any]) if (path / "study.json").is_file() else {}
    entries = [
        _planned(path, plan, one, study) if only in (None, one.name) else ComparedCandidate(name=one.name, run=path)
        for one in plan.candidates
    ]
    return Run(path, entries, plan)


def read_side(path: Path, only: str | None = None) -> list[Run]:
    try:
        if not path.is_dir():
            raise InputError(
                f"{path}: {'is not a' if path.exists() else 'no such'} folder; give the -o folder of a run"
            )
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
