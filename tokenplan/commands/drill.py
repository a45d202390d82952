"""`tokenplan drill`: measure and plan what is missing, rehearse, and plan again with what the drills showed."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from tokenplan.inputs.modelling import model_of
from tokenplan.inputs.study_file import StudyFile, load_study
from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.load import Rig
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import RunFolder, open_run, write_json
from tokenplan.loadgen.swarm import Swarm
from tokenplan.measure.drill_sites import CommandedSite, LaunchedSite, obstacle
from tokenplan.measure.rehearsal import DrillSubject, rehearse
from tokenplan.pipeline import chosen, run_study
from tokenplan.scenarios.errors import Exit, InputError, MeasurementError, ServerError
from tokenplan.scenarios.profile import load_profile
from tokenplan.scenarios.records.rehearsals import DRILLS, Drill, Rehearsal
from tokenplan.schema.documents import EXIT_OF, CandidatePlan, DrillRun, Plan, SkippedDrill

_WORST_FIRST = (Exit.SLA_MISSED, Exit.SERVER_UNUSABLE, Exit.UNPROVEN, Exit.DONE)


def _wanted(file: StudyFile, asked: Sequence[str]) -> tuple[list[Drill], bool]:
    """And whether they were asked for by name."""
    for name in set(asked) - set(DRILLS):
        raise InputError(f'--drill: there is no drill "{name}"; choose from {", ".join(DRILLS)}')
    named = [drill for drill in DRILLS if drill in (asked or file.study.drills.only)]
    return named or [drill for drill in DRILLS if drill != "soak"], bool(named)


def _rehearse_all(
    file: StudyFile, plan: CandidatePlan, drills: Sequence[Drill], folder: RunFolder, swarm: Swarm, progress: Progress
) -> Iterator[Rehearsal]:
    """A drill that does not pass may leave its mark, so the next gets fresh servers."""
    name, study, case = plan.name, file.study, file.case(plan.name)
    model = model_of(
        case, load_profile(folder.path / plan.profile) if plan.profile else file.profiles[name], case.lengths
    )
    allowance, home, site = Allowance(study.candidates[name].limits), file.drill_folder(folder, name), None
    home.create()
    with ExitStack() as stack:
        for drill in drills:
            if site is None:
                launches = name in file.drill_launches
                site = (
                    LaunchedSite(file, name, home.path, progress, allowance)
                    if launches
                    else CommandedSite(file, name, progress, allowance)
                )
                stack.enter_context(closing(site))
            rig = Rig(
                swarm=swarm,
                target=site.served.target,
                peers=site.served.endpoints[1:],
                workload=study.workload,
                rules=study.sla,
                seed=study.seed,
                timeout_s=study.search.timeout_s(study.sla),
                measurement=(own := dataclasses.replace(home, path=home.path / drill)),
                progress=progress,
                check_server=lambda: None,  # servers are meant to go
                allowance=allowance,
            )
            own.create()
            result = rehearse(DrillSubject(case, plan, model, site, rig), study.drills, drill)
            write_json(own.path / "drill.json", result)
            progress.say(f"{drill}: {result.verdict}; {result.reason}")
            yield result
            if allowance.is_spent:
                return
            if result.verdict != "pass":
                stack.close()
                site = None


def _rehearse(file: StudyFile, plan: Plan, work: dict[str, list[Drill]], out: Path, progress: Progress) -> DrillRun:
    done, skipped, statuses = [], [], []
    with open_run(out) as folder, Swarm(file.study.search, progress) as swarm:
        swarm.start()
        for own in (own for own in plan.candidates if work.get(own.name)):
            progress.begin(own.name)
            if own.verdict == "fail" and not own.requests_per_s:
                skipped += [SkippedDrill(own.name, drill, f"it is ruled out: {own.reason}") for drill in work[own.name]]
                continue
            left, reason, status = list(work[own.name]), "its limits were reached", Exit.UNPROVEN
            try:
                if not own.requests_per_s:
                    raise MeasurementError(f"there is no load that it is known to carry: {own.reason}")
                swarm.start()
                for result in _rehearse_all(file, own, work[own.name], folder, swarm, progress):
                    done.append(result)
                    left.remove(result.drill)
            except (ServerError, MeasurementError) as error:
                reason, status = str(error), error.exit_code
            skipped += [SkippedDrill(own.name, drill, reason) for drill in left]
            statuses += [status] * bool(left)
    statuses += [EXIT_OF[result.verdict] for result in done]
    return DrillRun(
        drills=done, skipped=skipped, exit_status=min(statuses, key=_WORST_FIRST.index, default=Exit.SLA_MISSED)
    )


def drill_study(
    path: Path, out: Path, progress: Progress, only: Sequence[str] | None, asked: Sequence[str], *, allow_commands: bool
) -> DrillRun:
    file = load_study(path)
    (drills, by_name), names = _wanted(file, asked), chosen(file, only)
    barred = [
        SkippedDrill(name, drill, reason)
        for name in names
        for drill in drills
        if (reason := obstacle(file, name, drill, allow_commands=allow_commands))
    ]
    left_out = {(one.candidate, one.drill) for one in barred}
    work = {name: own for name in names if (own := [drill for drill in drills if (name, drill) not in left_out])}
    # A drill that was asked for by name is never passed over in silence by a candidate that has others.
    for one in barred if not work else [one for one in barred if by_name and (one.candidate in work or only)]:
        raise InputError(f'"{one.candidate}" cannot have the drill {one.drill}: {one.reason}')
    run = _rehearse(file, run_study(path, out, progress, list(work)), work, out, progress)
    run_study(path, out, progress, ())
    return DrillRun(drills=run.drills, skipped=[*run.skipped, *barred], exit_status=run.exit_status)
