"""A study's plan: every candidate projected from what is stored, then ranked. Sends no request."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tokenplan import __version__, projection
from tokenplan.documents import CandidatePlan, Plan
from tokenplan.evidence import stored_for
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import RunFolder, write_file
from tokenplan.scenarios.errors import Exit, TokenplanError
from tokenplan.simulator.ranking import rank
from tokenplan.study_file import StudyFile

_BEST_FIRST = (Exit.DONE, Exit.UNPROVEN, Exit.SLA_MISSED, Exit.SERVER_UNUSABLE)


def _candidate(file: StudyFile, name: str, folder: RunFolder, failure: TokenplanError | None) -> CandidatePlan:
    if file.source(name) == "api":
        return projection.from_price_list(file, name)
    if file.source(name) == "profile":
        return projection.from_profile(file, name)
    stored = stored_for(file, name, folder)
    if stored is None or not stored.stages:
        if failure:
            return projection.unplanned(file, name, str(failure), failure.exit_code)
        return projection.unplanned(file, name, "not measured yet for this model, workload and engine", None)
    plan, profile = projection.from_stages(file, name, stored)
    if profile:
        measurement = file.measurement(folder, name)
        measurement.create()
        write_file(path := measurement.path / "profile.yaml", profile.to_yaml())
        plan = replace(plan, profile=path.relative_to(folder.path).as_posix())
    if failure:
        status = plan.exit_status if plan.verdict == "pass" else failure.exit_code
        plan = replace(plan, exit_status=status, warnings=[f"The search ended early: {failure}", *plan.warnings])
    return plan


def _comparison_warnings(priced: Sequence[CandidatePlan]) -> list[str]:
    warnings = []
    if emulated := [plan.name for plan in priced if plan.evidence == "emulated"]:
        warnings.append(f"Emulated: {', '.join(emulated)}. These figures describe a profile, not real hardware.")
    for plan in priced[1:]:
        if (plan.cost_per_month or 0) < (priced[0].cost_per_month or 0):
            warnings.append(
                f"{plan.name} would cost less, but is {'emulated' if plan.verdict == 'pass' else 'unproven'}."
            )
    if len({tuple(amount is None for amount in plan.lines.values()) for plan in priced}) > 1:
        warnings.append("The candidates state different cost lines, so their totals may not be like for like.")
    return warnings


def make_plan(file: StudyFile, folder: RunFolder, progress: Progress, failures: Mapping[str, TokenplanError]) -> Plan:
    study, plans = file.study, []
    for name in study.candidates:
        progress.begin(name)
        progress.tick("simulating the fleet")
        plans.append(_candidate(file, name, folder, failures.get(name)))
    plans = rank(plans)
    priced = [plan for plan in plans if plan.cost_per_month is not None]
    statuses = [Exit(plan.exit_status) for plan in plans if plan.exit_status is not None]
    return Plan(
        tokenplan=__version__,
        study=study.name,
        model=study.model,
        workload=str(study.workload),
        sla=list(map(str, study.sla)),
        currency=study.currency,
        traffic=file.forecast,
        recommended=priced[0].name if priced else None,
        verdict=plans[0].verdict,
        exit_status=min(statuses, key=_BEST_FIRST.index, default=Exit.UNPROVEN),
        warnings=_comparison_warnings(priced) + file.warnings,
        candidates=plans,
    )
