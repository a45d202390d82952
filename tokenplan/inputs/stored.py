"""Finding the stored stages that a candidate is planned on."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from tokenplan.inputs.imports import Imports, read_imports
from tokenplan.inputs.setups import setup_of_workload
from tokenplan.inputs.study_file import StudyFile
from tokenplan.loadgen.importers.gathering import is_run
from tokenplan.loadgen.results.folder import Facts, Measurement, RunFolder, read_json
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.loadgen.results.timeouts import holds_under
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records.rehearsals import DRILLS, Rehearsal
from tokenplan.scenarios.study.result_files import ResultColumns


@dataclass(frozen=True)
class Stored:
    facts: Facts
    stages: list[Recorded]
    outdated: int = 0  # further stages, whose outcomes another request timeout decided

    def __str__(self) -> str:
        return f"{len(self.stages)} {self.facts.evidence} stages from {self.facts.started[:10]}"

    @property
    def warnings(self) -> list[str]:
        warnings = list(self.facts.warnings)
        if self.outdated:
            warnings.append(
                f"Stored stages that another search.request_timeout decided are left out: {self.outdated}. Under this "
                "one, some of their requests would have ended otherwise."
            )
        return warnings


def measurements_at(path: Path) -> list[Measurement]:
    """Returns a run folder's measurements, or the one that the path names."""
    if Measurement(path).facts():
        RunFolder(path.resolve().parent.parent).check_format()
        return [Measurement(path)]
    RunFolder(path).check_format()
    return RunFolder(path).measurements()


def _refusal(file: StudyFile, name: str, problem: str) -> InputError:
    return file.document.error(("candidates", name, "results"), problem)


def _measurement_in(file: StudyFile, name: str, path: Path) -> Stored:
    """Finds the one measurement of the study's model and workload, preferring those of a candidate of this name."""
    study = file.study
    found: dict[Measurement, Facts] = {}
    for measurement in measurements_at(path):
        if facts := measurement.facts():
            found[measurement] = facts
    found = {measurement: facts for measurement, facts in found.items() if facts.candidate == name} or found
    model = study.model_of(name)
    held_signatures = {facts.workload_signature for facts in found.values() if facts.model == model}
    signature = study.workload.signature
    if signature not in held_signatures:
        signature = study.workload.unshared_signature
    matching = [
        measurement
        for measurement, facts in found.items()
        if facts.model == model and facts.workload_signature == signature
    ]
    if not matching:
        held = "; ".join(sorted({f"{facts.model} with {facts.workload}" for facts in found.values()})) or "nothing"
        raise _refusal(file, name, f"the study needs {model} with {study.workload}, but {path} holds {held}")
    matching = [measurement for measurement in matching if measurement.may_be_of(setup_of_workload(study.workload))]
    if not matching:
        raise _refusal(file, name, f"the study needs other percentiles, max or mean of output_tokens than {path} holds")
    if len(matching) > 1:
        choices = ", ".join(str(measurement.path) for measurement in matching)
        raise _refusal(file, name, f"{path} holds several measurements; name the ones to use: {choices}")
    return Stored(found[matching[0]], matching[0].stages(study.every_rule))


def _run_folders(file: StudyFile, name: str) -> list[Path]:
    """Returns none at all where the candidate's results are other tools' files."""
    entries = file.study.candidates[name].results or ()
    runs = [entry for entry in entries if isinstance(entry, Path) and is_run(entry)]
    others = [entry if isinstance(entry, Path) else entry.file for entry in entries if entry not in runs]
    if runs and others:
        problem = f"{runs[0]} is a run folder and {others[0]} is not"
        raise _refusal(file, name, f"{problem}; a plan rests on runs or on imports, so make two candidates")
    return runs


def _named_runs(file: StudyFile, name: str) -> Stored:
    distinct = {path.resolve(): path for path in _run_folders(file, name)}
    parts = [_measurement_in(file, name, path) for path in distinct.values()]
    parts.sort(key=lambda part: part.facts.started)
    setups = [(part.facts.engine, part.facts.evidence, part.facts.launch, part.facts.replicas) for part in parts]
    if any(setup != setups[0] for setup in setups):
        raise _refusal(file, name, "these come from different engines or settings; make each a candidate")
    return Stored(parts[0].facts, [stage for part in parts for stage in part.stages])


def imports_for(file: StudyFile, name: str) -> Imports | None:
    entries = file.study.candidates[name].results
    if not entries or _run_folders(file, name):
        return None
    sources = [(entry, ResultColumns()) if isinstance(entry, Path) else (entry.file, entry) for entry in entries]
    try:
        imports = read_imports(sources)
        imports.check_usable("make each a candidate, choosing by `where` or a glob")
    except InputError as error:
        raise _refusal(file, name, str(error)) from None
    return imports


def named_results(file: StudyFile, name: str) -> Stored | Imports:
    return imports_for(file, name) or _named_runs(file, name)


def rehearsals_of(file: StudyFile, name: str, folder: RunFolder) -> list[Rehearsal]:
    """Reads the latest result of each drill."""
    home = file.drill_folder(folder, name).path
    paths = [home / drill / "drill.json" for drill in DRILLS]
    return [read_json(path, Rehearsal) for path in paths if path.is_file()]


def current_stages(file: StudyFile, stages: list[Recorded]) -> list[Recorded]:
    """Returns the stages that hold under the study's request timeout."""
    timeout_s = file.study.search.timeout_s(file.study.sla)
    return [recorded for recorded in stages if holds_under(recorded, timeout_s)]


def stored_for(file: StudyFile, name: str, folder: RunFolder) -> Stored | None:
    stored = _stored_for(file, name, folder)
    workload = file.study.workload
    if stored is None or workload.signature == workload.unshared_signature:
        return stored
    if stored.facts.workload_signature != workload.unshared_signature:
        return stored
    warning = (
        "The load test sent the trace's lengths without the prefixes that they share, so the plan has no cache hits. "
        "Measure again with `tokenplan run` to count them."
    )
    facts = msgspec.structs.replace(stored.facts, warnings=(*stored.facts.warnings, warning))
    return replace(stored, facts=facts)


def _stored_for(file: StudyFile, name: str, folder: RunFolder) -> Stored | None:
    candidate = file.study.candidates[name]
    if candidate.profile:
        return None
    if candidate.results:
        return _named_runs(file, name) if _run_folders(file, name) else None
    measurement = file.measurement(folder, name)
    facts = measurement.facts()
    if facts is None:
        return None
    stages = measurement.stages(file.study.every_rule)
    current = current_stages(file, stages)
    return Stored(facts, current, outdated=len(stages) - len(current))
