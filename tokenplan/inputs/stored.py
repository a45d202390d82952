"""Finding the stored stages that a candidate is planned on."""

from dataclasses import dataclass
from pathlib import Path

from tokenplan.inputs.imports import Imports, read_imports
from tokenplan.inputs.study_file import StudyFile
from tokenplan.loadgen.importers.gathering import is_run
from tokenplan.loadgen.results.folder import Facts, Measurement, RunFolder, read_json
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records.rehearsals import DRILLS, Rehearsal
from tokenplan.scenarios.study.result_files import ResultColumns


@dataclass(frozen=True)
class Stored:
    facts: Facts
    stages: list[Recorded]

    def __str__(self) -> str:
        return f"{len(self.stages)} {self.facts.evidence} stages from {self.facts.started[:10]}"

    @property
    def warnings(self) -> list[str]:
        return list(self.facts.warnings)


def measurements_at(path: Path) -> list[Measurement]:
    """A run folder's measurements, or the one that the path names."""
    if Measurement(path).facts():
        RunFolder(path.resolve().parent.parent).check_format()
        return [Measurement(path)]
    RunFolder(path).check_format()
    return RunFolder(path).measurements()


def _chosen(file: StudyFile, name: str, path: Path) -> Stored:
    study, at = file.study, ("candidates", name, "results")
    found = {measurement: facts for measurement in measurements_at(path) if (facts := measurement.facts())}
    found = {measurement: facts for measurement, facts in found.items() if facts.candidate == name} or found
    model, signature = study.model_of(name), study.workload.signature
    fitting = [m for m, facts in found.items() if (facts.model, facts.workload_signature) == (model, signature)]
    if not fitting:
        held = "; ".join(sorted({f"{facts.model} with {facts.workload}" for facts in found.values()})) or "nothing"
        raise file.document.error(at, f"the study needs {model} with {study.workload}, but {path} holds {held}")
    if len(fitting) > 1:
        choices = ", ".join(str(measurement.path) for measurement in fitting)
        raise file.document.error(at, f"{path} holds several measurements; name the ones to use: {choices}")
    return Stored(found[fitting[0]], fitting[0].stages(study.every_rule))


def _runs(file: StudyFile, name: str) -> list[Path]:
    """None at all where the candidate's results are other tools' files."""
    entries = file.study.candidates[name].results or ()
    runs = [entry for entry in entries if isinstance(entry, Path) and is_run(entry)]
    if 0 < len(runs) < len(entries):
        other = next(entry if isinstance(entry, Path) else entry.file for entry in entries if entry not in runs)
        problem = (
            f"{runs[0]} is a run folder and {other} is not; a plan rests on runs or on imports, so make two candidates"
        )
        raise file.document.error(("candidates", name, "results"), problem)
    return runs


def imports_for(file: StudyFile, name: str) -> Imports | None:
    if not (entries := file.study.candidates[name].results) or _runs(file, name):
        return None
    try:
        imports = read_imports(
            [(one, ResultColumns()) if isinstance(one, Path) else (one.file, one) for one in entries]
        )
        imports.check_usable("make each a candidate, choosing by `where` or a glob")
    except InputError as error:
        raise file.document.error(("candidates", name, "results"), str(error)) from None
    return imports


def named_results(file: StudyFile, name: str) -> Stored | Imports:
    return imports_for(file, name) or _named_runs(file, name)


def _named_runs(file: StudyFile, name: str) -> Stored:
    paths = {path.resolve(): path for path in _runs(file, name)}.values()
    parts = sorted((_chosen(file, name, path) for path in paths), key=lambda part: part.facts.started)
    setups = [(part.facts.engine, part.facts.evidence, part.facts.launch, part.facts.replicas) for part in parts]
    if any(setup != setups[0] for setup in setups):
        raise file.document.error(
            ("candidates", name, "results"), "these come from different engines or settings; make each a candidate"
        )
    return Stored(parts[0].facts, [stage for part in parts for stage in part.stages])


def rehearsals_of(file: StudyFile, name: str, folder: RunFolder) -> list[Rehearsal]:
    """The latest of each drill."""
    paths = (file.drill_folder(folder, name).path / drill / "drill.json" for drill in DRILLS)
    return [read_json(path, Rehearsal) for path in paths if path.is_file()]


def stored_for(file: StudyFile, name: str, folder: RunFolder) -> Stored | None:
    if file.study.candidates[name].results:
        return _named_runs(file, name) if _runs(file, name) else None
    measurement = file.measurement(folder, name)
    facts = measurement.facts()
    return Stored(facts, measurement.stages(file.study.every_rule)) if facts else None
