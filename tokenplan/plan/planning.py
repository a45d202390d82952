"""A study's plan: every candidate in every scenario, projected from what is stored, then ranked. Sends no request."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import partial

from msgspec.structs import asdict, replace

from tokenplan import __version__
from tokenplan.inputs.case import Case
from tokenplan.inputs.imports import Imports
from tokenplan.inputs.modelling import fit_imports, fit_stages
from tokenplan.inputs.stored import Stored, imports_for, rehearsals_of, stored_for
from tokenplan.inputs.study_file import StudyFile
from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import Facts, RunFolder, write_file
from tokenplan.loadgen.search.staircase import staircase_of
from tokenplan.plan import projection
from tokenplan.plan.assumptions import of_candidate, of_study
from tokenplan.plan.decision import decide
from tokenplan.plan.efficiency import with_efficiency
from tokenplan.plan.fleet_plan import warned
from tokenplan.plan.gating import Screening, ruled_out
from tokenplan.plan.import_plan import from_imports
from tokenplan.plan.likeness import parities, unlike, with_parity
from tokenplan.plan.metered import with_times
from tokenplan.plan.observations import with_observations
from tokenplan.plan.parallel import Pool, run_all
from tokenplan.plan.pricing import stale_price
from tokenplan.plan.readiness import with_checklist
from tokenplan.scenarios.errors import Exit, TokenplanError
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.records.rehearsals import Rehearsal
from tokenplan.scenarios.study.parity import ParityResult
from tokenplan.schema.documents import CandidatePlan, Plan, Ranking, ScenarioPlan

_BEST_FIRST = (Exit.DONE, Exit.UNPROVEN, Exit.SLA_MISSED, Exit.SERVER_UNUSABLE)

Projected = tuple[CandidatePlan, Profile | None]


@dataclasses.dataclass(frozen=True)
class Effort:
    pool: Pool = dataclasses.field(default_factory=Pool)
    replay: bool = False


USUAL = Effort()


def _project(case: Case, stored: Stored | Imports | None, profile: Profile | None) -> Projected:
    if isinstance(stored, Imports):
        return from_imports(case, stored, profile)
    if case.source == "api":
        return projection.from_price_list(case, stored), None
    if stored:
        return projection.from_stages(case, stored, profile)
    if profile:
        return projection.from_profile(case, profile), None
    return projection.unplanned(case, "not measured yet for this model, workload and engine", None), None


def _after(failure: TokenplanError | None, plan: CandidatePlan) -> CandidatePlan:
    if failure is None:
        return plan
    if not plan.stages:
        return replace(plan, reason=str(failure), exit_status=failure.exit_code)
    status = plan.exit_status if plan.verdict == "pass" else failure.exit_code
    return replace(plan, exit_status=status, warnings=[f"The search ended early: {failure}", *plan.warnings])


def _ranking(file: StudyFile, scenario: str | None, plans: Sequence[CandidatePlan], differences: list[str]) -> Ranking:
    rules = list(map(str, file.study.sla_of(scenario)))
    ranking = decide(
        with_efficiency(plans), file.study.finance, rules, file.forecast(scenario), file.warnings(scenario)
    )
    return replace(ranking, unlike=differences, warnings=differences + ranking.warnings)


def _tasks(
    file: StudyFile,
    found: Mapping[str, Stored | None],
    drills: Mapping[str, list[Rehearsal]],
    progress: Progress,
    effort: Effort,
) -> dict[tuple[str | None, str], Callable[[], Projected]]:
    """Each candidate is fitted once, for all scenarios."""
    names = file.study.candidates
    measured = {name: stored for name, stored in found.items() if stored and stored.stages}
    facts = {name: stored.facts for name, stored in measured.items()}
    fitted = {name: stored for name, stored in measured.items() if file.source(name) != "api"}
    progress.tick("fitting profiles")
    imported = {name: imports for name in names if (imports := imports_for(file, name))}
    work = [partial(fit_stages, stored.stages, stored.facts) for stored in fitted.values()]
    work += [partial(fit_imports, imports, file.study.workload.lengths) for imports in imported.values()]
    profiles = dict(zip([*fitted, *imported], run_all(work, effort.pool), strict=True)) | {
        n: file.profiles[n] for n in names if file.source(n) == "profile"
    }
    return {
        (scenario, name): partial(
            _project,
            dataclasses.replace(
                with_times(file.case(name, scenario), facts.get(name), drills[name]), replay=effort.replay
            ),
            measured.get(name) or imported.get(name),
            profiles.get(name),
        )
        for scenario in (None, *file.study.scenarios)
        for name in names
    }


def _parities(file: StudyFile, found: Mapping[str, Stored | None]) -> dict[str, ParityResult]:
    """A candidate that the gates rule out is never asked, so the usual reference is the first that is."""
    study, answers = file.study, {name: stored.facts.answers for name, stored in found.items() if stored}
    if (parity := study.parity) is None or not study.has_gates:
        return parities(study, answers)
    barred = [name for name in study.answering if not answers.get(name) and ruled_out(file, name, found.get(name))]
    if parity.reference and (named := study.named(parity.reference)[0]) in barred:
        reason = f"the reference, {named}, is ruled out by the gates and gets no questions; name another"
        return dict.fromkeys(study.candidates, ParityResult(verdict="unproven", reason=reason))
    if not (parity.reference or parity.has_answers):
        first = next((name for name in study.answering if name not in barred), None)
        study = study.model_copy(update={"parity": parity.model_copy(update={"reference": first})})
    return parities(study, answers)


def _with_origins(file: StudyFile, plan: CandidatePlan, facts: Facts | None) -> CandidatePlan:
    seen = (facts.fingerprint | {"engine": facts.engine}) if facts else {}
    given = {**file.study.candidates[plan.name].fingerprint, "model": ""}  # a model's name is only ever asked for
    stated = [aspect for aspect in given if aspect == "model" or not seen.get(aspect)]
    return replace(plan, stated_aspects=stated, measured_with=facts.tokenplan if facts else None)


def make_plan(
    file: StudyFile, folder: RunFolder, progress: Progress, failures: Mapping[str, TokenplanError], effort: Effort
) -> Plan:
    progress.begin("")
    study = file.study
    found = {name: stored_for(file, name, folder) for name in study.candidates if file.source(name) != "profile"}
    facts = {name: stored.facts for name, stored in found.items() if stored}
    drills = {name: rehearsals_of(file, name, folder) for name in study.candidates}
    tasks, parity = _tasks(file, found, drills, progress, effort), _parities(file, found)
    stairs = {
        name: staircase_of(stored.stages, study.workload.lengths)
        for name, stored in found.items()
        if stored and study.search.staircase and file.source(name) != "api"
    }
    plans: dict[str | None, list[CandidatePlan]] = {scenario: [] for scenario, _ in tasks}
    progress.tick(f"simulating fleets: 0 of {len(tasks)}")
    results = zip(tasks, run_all(list(tasks.values()), effort.pool), strict=True)
    for done, ((scenario, name), (plan, profile)) in enumerate(results, 1):
        progress.tick(f"simulating fleets: {done} of {len(tasks)}")
        plan = warned(
            _after(failures.get(name), plan), *(file.profiles[name].warnings if name in file.profiles else ())
        )
        plan = warned(plan, *stale_price(study.candidates[name].price))
        plan = replace(plan, sla_verdict=plan.verdict, sla_reason=plan.reason, staircase=stairs.get(name))
        plan = with_parity(with_observations(file, plan, facts.get(name), drills[name]), parity.get(name))
        plan = with_checklist(study, _with_origins(file, plan, facts.get(name)))
        if scenario is not None:
            plan = replace(plan, stages=[], imported=[], drills=[], prefill=[], decode=[])
            plan = replace(plan, checklist=[], obstacles=[], staircase=None)
        else:
            plan = replace(plan, assumptions=of_candidate(file, plan))
        if profile and scenario is None:
            measurement = file.measurement(folder, name)
            measurement.create()
            write_file(path := measurement.path / "profile.yaml", profile.to_yaml())
            plan = replace(plan, profile=path.relative_to(folder.path).as_posix())
        plans[scenario].append(Screening(file, name, found.get(name), scenario).after(plan))
    ranking = _ranking(file, None, plans[None], differences := unlike(plans[None]))
    statuses = [Exit(plan.exit_status) for plan in ranking.candidates if plan.exit_status is not None]
    return Plan(
        **asdict(ranking),
        tokenplan=__version__,
        planned_on=date.today().isoformat(),
        study=study.name,
        model=study.model,
        workload=str(study.workload),
        currency=study.currency,
        baseline=study.finance.baseline,
        output_to_input=study.finance.output_to_input,
        discount_rate=study.finance.discount_rate,
        baseline_cost=study.finance.baseline_cost,
        assumptions=of_study(file),
        exit_status=min(statuses, key=_BEST_FIRST.index, default=Exit.UNPROVEN),
        scenarios=[
            ScenarioPlan(name=name, **asdict(_ranking(file, name, plans[name], differences)))
            for name in study.scenarios
        ],
    )
