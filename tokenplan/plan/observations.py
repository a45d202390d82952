"""What was seen of a candidate beside its latencies, as its plan holds it."""

from collections.abc import Sequence

from msgspec.structs import replace

from tokenplan.inputs.study_file import StudyFile
from tokenplan.loadgen.results.folder import Facts
from tokenplan.plan.fleet_plan import warned
from tokenplan.scenarios.records.rehearsals import Rehearsal
from tokenplan.scenarios.records.setups import ASPECTS, Fingerprint, of_log, plain_precision
from tokenplan.schema.documents import CandidatePlan
from tokenplan.servers.audit.fallbacks import audit_log
from tokenplan.servers.audit.startup import read_startup


def _of_imports(plan: CandidatePlan) -> Fingerprint:
    """A candidate's files agree in whatever they state."""

    def stated(key: str) -> str | None:
        return next((str(value) for stage in plan.imported if (value := getattr(stage.source, key))), None)

    count, hardware = stated("devices"), stated("hardware")
    devices = f"{count} × {hardware}" if count and hardware else hardware
    return {"model": stated("model"), "engine": stated("engine"), "devices": devices}


def _fingerprint(file: StudyFile, plan: CandidatePlan, facts: Facts | None) -> Fingerprint:
    """What the study states fills what was not seen."""
    stated, seen = file.study.candidates[plan.name].fingerprint, facts.fingerprint if facts else _of_imports(plan)
    fit = file.profiles[plan.name].fit if plan.source == "profile" else None
    log = file.study.candidates[plan.name].log
    known = of_log(read_startup(log)) if log else {}
    known |= {"model": (fit and fit.model) or plan.model, "engine": plan.engine or known.get("engine")}
    own: Fingerprint = {aspect: seen.get(aspect) or stated.get(aspect) or known.get(aspect) for aspect in ASPECTS}
    return own | ({"model": stated["model"]} if "model" in stated else {})


def _contradictions(file: StudyFile, plan: CandidatePlan, facts: Facts) -> list[str]:
    candidate = file.study.candidates[plan.name]
    texts = [
        f"The study states its {aspect} as {stated}, and {seen} was seen."
        for aspect, stated in candidate.fingerprint.items()
        if aspect in ("precision", "engine", "devices")
        and (seen := facts.fingerprint.get(aspect))
        and plain_precision(stated) not in plain_precision(seen)
    ]
    if (facts.devices_per_replica or 0) > candidate.devices_per_replica:
        texts.append(
            f"A replica was measured on {facts.devices_per_replica} devices, "
            f"and is priced on {candidate.devices_per_replica}."
        )
    return texts


def with_observations(
    file: StudyFile, plan: CandidatePlan, facts: Facts | None, drills: Sequence[Rehearsal]
) -> CandidatePlan:
    variant = file.study.candidates[plan.name].variant
    fit = file.profiles[plan.name].fit if plan.source == "profile" else None
    plan = replace(
        plan,
        variant_of=variant and variant[0],
        settings=variant[1] if variant else {},
        fingerprint=_fingerprint(file, plan, facts),
        fitted_lengths=(fit.mean_input_tokens, fit.mean_output_tokens) if fit and not fit.input_range else None,
    )
    if facts:
        plan = replace(plan, replicas_under_test=facts.replicas, honours=facts.honours, startup=facts.startup)
        plan = warned(replace(plan, audit=facts.audit), *_contradictions(file, plan, facts))
    if log := file.study.candidates[plan.name].log:
        plan = replace(plan, audit=audit_log(log, on_cpu=(plan.fingerprint["devices"] or "").casefold() == "cpu"))
    fallbacks = [f"{one.sentence} Its log says: {one.line}" for one in plan.audit.findings] if plan.audit else []
    failed = [
        f"It failed the drill {one.drill}: {one.reason.splitlines()[0]}" for one in drills if one.verdict == "fail"
    ]
    return warned(replace(plan, drills=list(drills)), *fallbacks, *(text.rstrip(".:") + "." for text in failed))
