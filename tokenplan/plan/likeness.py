"""Whether the candidates are alike enough to compare: in what they ran, and in what they answer."""

import re
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.records.setups import plain_precision
from tokenplan.scenarios.study.parity import Answers, ParityResult, against_answers, against_reference, of_replica
from tokenplan.scenarios.study.study import Study
from tokenplan.schema.documents import CandidatePlan

_LENGTHS_DIFFER_ABOVE = 1.1


def _groups(plans: Sequence[CandidatePlan], value_of: Callable[[CandidatePlan], str | None]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for plan in plans:
        if value := value_of(plan):
            groups.setdefault(value, []).append(plan.variant_of or plan.name)
    return groups


def _listed(groups: Mapping[str, list[str]]) -> str:
    return "; ".join(f"{', '.join(dict.fromkeys(names))}: {value}" for value, names in groups.items())


def _precision(plan: CandidatePlan) -> str | None:
    return plain_precision(plan.fingerprint.get("precision") or "") or None


def _lengths(plan: CandidatePlan) -> tuple[float, float] | None:
    """Of the stage with the most requests."""
    stage = max(plan.stages, key=lambda stage: stage.requests.ok or 0, default=None)
    known = stage and stage.mean_input_tokens and stage.mean_output_tokens
    return (stage.mean_input_tokens or 0, stage.mean_output_tokens or 0) if stage and known else plan.fitted_lengths


def unlike(plans: Sequence[CandidatePlan]) -> list[str]:
    """What a reader must know before comparing. The rest of a fingerprint is meant to differ."""
    texts = []
    weights = _groups(plans, lambda plan: plan.fingerprint.get("weights"))
    digests = {name: found[1] for name in weights if (found := re.search(r"\((\w+)\)$", name))}
    names = {name.rstrip("/").rpartition("/")[2].casefold() for name in weights if name not in digests}
    if len(models := _groups(plans, lambda plan: plan.fingerprint.get("model") or plan.model)) > 1:
        texts.append(f"The candidates name different models ({_listed(models)}).")
    elif len(set(digests.values())) > 1 or len(names) > 1:
        texts.append(f"The candidates loaded different weights ({_listed(weights)}).")
    if len(precisions := _groups(plans, _precision)) > 1:
        texts.append(f"The candidates run at different precisions ({_listed(precisions)}).")
    if texts and not any(plan.parity for plan in plans):
        texts[-1] += " Only speed and cost are compared; a parity block would compare their answers."
    lengths = {plan.name: pair for plan in plans if (pair := _lengths(plan))}
    if any(max(side) > _LENGTHS_DIFFER_ABOVE * min(side) for side in zip(*lengths.values(), strict=True)):
        groups = _groups(
            plans, lambda p: "{:,.0f} tokens in, {:,.0f} out".format(*lengths[p.name]) if p.name in lengths else None
        )
        texts.append(f"The candidates were measured on different workloads ({_listed(groups)}).")
    return texts


def parities(study: Study, answers: Mapping[str, Answers]) -> dict[str, ParityResult]:
    """For every candidate, so that one which was never asked is seen not to have been."""
    if (parity := study.parity) is None:
        return {}
    usual = None if parity.has_answers else next(iter(study.answering), None)
    reference = study.named(parity.reference)[0] if parity.reference else usual

    def whole(name: str | None, replica: int) -> Answers | None:
        own = of_replica(answers.get(name or "", {}), replica)
        return own if all(question.key in own for question in parity.asked) else None

    def result(name: str, replica: int) -> ParityResult:
        if (ours := whole(name, replica)) is None:
            cause = "`run` asks those that it measures" if study.candidates[name].is_live else "it has no server to ask"
            return ParityResult(verdict="unproven", reason=f"it has not answered every parity question; {cause}")
        if (theirs := whole(reference, 0)) is None and reference:
            return ParityResult(verdict="unproven", reason=f"the reference, {reference}, has not answered yet")
        if (name, replica) == (reference, 0):
            own = against_answers(parity, ours, None, None).correct_share if parity.has_answers else None
            reason = "it is the reference" + (f", and gets {own:.0%} of the questions right" if own is not None else "")
            return ParityResult(verdict="pass", reason=reason, reference=name, correct_share=own)
        if parity.has_answers or not (reference and theirs):
            return against_answers(parity, ours, reference, theirs)
        return against_reference(parity, ours, reference, theirs)

    def worst(name: str) -> ParityResult:
        replicas = {int(key.partition("@")[2] or 0) for key in answers.get(name, {})} | {0}
        each = {replica: result(name, replica) for replica in sorted(replicas)}
        replica = min(each, key=lambda number: ("fail", "unproven", "pass").index(each[number].verdict))
        return replace(each[replica], reason=f"at URL {replica + 1}, " * bool(replica) + each[replica].reason)

    return {name: worst(name) for name in study.candidates}


def with_parity(plan: CandidatePlan, parity: ParityResult | None) -> CandidatePlan:
    plan = replace(plan, parity=parity)
    if parity is None or parity.verdict == "pass" or plan.verdict == "fail":
        return plan
    if parity.verdict == "fail":
        return replace(plan, verdict="fail", reason=f"it answers wrongly: {parity.reason}", exit_status=Exit.SLA_MISSED)
    if plan.verdict != "pass":
        return plan
    reason = f"{plan.reason}; but its answers are unproven: {parity.reason}"
    return replace(plan, verdict="unproven", reason=reason, exit_status=Exit.UNPROVEN)
