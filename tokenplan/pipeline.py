"""The whole job: measure, plan and report."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from tokenplan.inputs.stored import named_results, stored_for
from tokenplan.inputs.study_file import StudyFile, load_study
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import RunFolder, open_run, write_json
from tokenplan.loadgen.swarm import Swarm
from tokenplan.measure.job import Job
from tokenplan.plan.gating import ruled_out
from tokenplan.plan.parallel import check_pool
from tokenplan.plan.planning import USUAL, Effort, make_plan
from tokenplan.report.files import write_reports
from tokenplan.scenarios.errors import InputError, MeasurementError, ServerError, TokenplanError
from tokenplan.schema.documents import Plan


def chosen(file: StudyFile, only: Sequence[str] | None) -> list[str]:
    candidates = file.study.candidates
    for name in only or ():
        if not file.study.named(name):
            close = difflib.get_close_matches(name, candidates, n=1)
            hint = f'did you mean "{close[0]}"?' if close else f"it has {', '.join(candidates)}"
            raise InputError(f'--only: the study has no candidate "{name}"; {hint}')
    return [name for name in candidates if only is None or any(name in file.study.named(one) for one in only)]


def _admitted(file: StudyFile, name: str, folder: RunFolder, progress: Progress) -> bool:
    if reason := file.study.has_gates and ruled_out(file, name, stored_for(file, name, folder)):
        progress.begin(name)
        progress.say(f"ruled out, so it gets no load: {reason}")
    return not reason


def _measure(file: StudyFile, names: Sequence[str], folder: RunFolder, progress: Progress) -> dict[str, TokenplanError]:
    """A server that fails costs its own candidate alone. Returns those failures."""
    failures: dict[str, TokenplanError] = {}

    def attempt(job: Job, action: Callable[[], bool | None]) -> bool | None:
        progress.begin(job.name)
        try:
            return action()
        except (ServerError, MeasurementError) as error:
            if len(file.study.candidates) == 1 and not file.measurement(folder, job.name).stage_logs():
                raise
            progress.say(f"error: {error}")
            failures[job.name] = error
            return False

    jobs = [Job(file, name, folder, progress) for name in names if _admitted(file, name, folder, progress)]
    with Swarm(file.study.search, progress) as swarm:
        for job in [job for job in jobs if attempt(job, job.prepare)]:
            attempt(job, partial(job.measure, swarm))
            if job.allowance.is_spent:
                failures.setdefault(job.name, MeasurementError(job.allowance.warnings[0]))
    return failures


def run_study(
    path: Path, out: Path, progress: Progress, only: Sequence[str] | None = None, effort: Effort = USUAL
) -> Plan:
    """With an empty `only`, nothing is measured."""
    file = load_study(path)
    names = [name for name in chosen(file, only) if file.study.candidates[name].is_live]
    check_pool(effort.pool)
    with open_run(out) as folder:
        for name, candidate in file.study.candidates.items():
            if names and candidate.results:
                named_results(file, name)  # so that a wrong path stops the run before its load, not after
        write_json(out / "study.json", file.resolved_settings())
        result = make_plan(file, folder, progress, _measure(file, names, folder, progress), effort)
        write_json(out / "plan.json", result)
        write_reports(result, out)
    return result


def run(study: str | PathLike[str], out: str | PathLike[str], *, only: Iterable[str] | None = None) -> dict[str, Any]:
    """`tokenplan run`: measure the study's candidates into the folder `out`, and return its plan.json."""
    names = None if only is None else [only] if isinstance(only, str) else list(only)
    result = run_study(Path(study), Path(out), Progress(), names)
    return msgspec.json.decode(msgspec.json.encode(result), type=dict[str, Any])


def plan(study: str | PathLike[str], out: str | PathLike[str]) -> dict[str, Any]:
    """`tokenplan plan`: `run` without sending a request."""
    return run(study, out, only=())
