"""`tokenplan check`: is the study sound, do its servers answer, and how large will the search be?"""

import math
from pathlib import Path

from msgspec.structs import replace

from tokenplan.inputs.stored import Stored, named_results
from tokenplan.inputs.study_file import StudyFile, load_study
from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.search.decisions import proof_size
from tokenplan.measure.job import estimate_for
from tokenplan.measure.memory import memory_of
from tokenplan.measure.servers import reach, recipes_of
from tokenplan.plan.gating import Screening, ruled_out
from tokenplan.plan.pricing import stale_price
from tokenplan.scenarios.errors import Exit, ServerError
from tokenplan.schema.documents import CandidateCheck, Check
from tokenplan.servers.launch.engines import check_installed, shown


def _launched(file: StudyFile, name: str, warnings: list[str]) -> CandidateCheck:
    """The command and the fit are worth seeing on a machine that cannot run it, too."""
    recipes, missing = recipes_of(file, name), []
    try:
        check_installed(file.launches[name], recipes[0])
    except ServerError as error:
        missing.append(str(error))
    memory = None if file.launches[name].engine == "emulator" else memory_of(file, name)
    commands = list(map(shown, recipes))
    return CandidateCheck(
        name=name,
        source="launch",
        ok=not missing and (memory is None or memory.fits is not False),
        detail="\n".join([*missing, *(f"{'would' if missing else 'will'} start: {command}" for command in commands)]),
        commands=commands,
        memory=memory,
        estimate=estimate_for(file, name, None),
        warnings=[*warnings, *recipes[0].warnings],
    )


def _candidate(file: StudyFile, name: str) -> CandidateCheck:
    study, source = file.study, file.source(name)
    warnings = stale_price(study.candidates[name].price)
    estimate = None
    if study.candidates[name].url:
        target = reach(file, name, Allowance(study.candidates[name].limits)).target
        engine = f" ({target.engine})" if target.engine else ""
        detail = f"{target.endpoint!r}{engine} answers: one request alone takes about {target.e2e_s:.3g} s"
        warnings += target.warnings
        estimate = estimate_for(file, name, target.e2e_s)
        if source == "url":
            needed = math.ceil(proof_size(study.sla) * target.e2e_s / study.search.time_budget_s)
            if needed > 1:
                warnings.append(
                    f"A proof fits search.time_budget only if concurrency {needed} or more is within the SLA."
                )
    elif source == "launch":
        return _launched(file, name, warnings)
    elif source == "results":
        stored = named_results(file, name)
        detail, warnings = str(stored), [*warnings, *stored.warnings]
    else:
        detail = "will be simulated from its profile" if source == "profile" else "will be priced per token"
    return CandidateCheck(name=name, source=source, ok=True, detail=detail, estimate=estimate, warnings=warnings)


def _screened(file: StudyFile, name: str) -> CandidateCheck:
    """One that the gates rule out is not even probed."""
    results = named_results(file, name) if file.study.has_gates and file.source(name) == "results" else None
    stored = results if isinstance(results, Stored) else None
    gates, source = Screening(file, name, stored).before(), file.source(name)
    if ruled_out(file, name, stored):
        return CandidateCheck(name=name, source=source, ok=False, detail="it gets no load", gates=gates, ruled_out=True)
    try:
        return replace(_candidate(file, name), gates=gates)
    except ServerError as error:
        return CandidateCheck(name=name, source=source, ok=False, detail=str(error), gates=gates)


def _status(checks: list[CandidateCheck]) -> Exit:
    """To rule a candidate out is the gates' job, and no error while another is left."""
    if not (left := [check for check in checks if not check.ruled_out]):
        return Exit.SLA_MISSED
    return Exit.DONE if all(check.ok for check in left) else Exit.SERVER_UNUSABLE


def check_study(path: Path, progress: Progress) -> Check:
    file, checks = load_study(path), []
    study = file.study
    for name in study.candidates:
        progress.begin(name)
        progress.tick("checking")
        checks.append(_screened(file, name))
    return Check(
        study=study.name,
        model=study.model,
        workload=str(study.workload),
        sla=list(map(str, study.sla)),
        traffic=file.forecast(),
        exit_status=_status(checks),
        warnings=file.warnings(),
        candidates=checks,
    )
