"""A candidate's variants against each other, by what each device serves within the SLA."""

from collections.abc import Sequence

from msgspec.structs import replace

from tokenplan.scenarios.study.variants import SIZES
from tokenplan.schema.documents import CandidatePlan


def _compared(plan: CandidatePlan, family: Sequence[CandidatePlan]) -> CandidatePlan:
    def tuning(one: CandidatePlan) -> dict[str, int]:
        return {key: value for key, value in one.settings.items() if key not in SIZES}

    def devices(one: CandidatePlan) -> int:
        return (one.devices_per_replica or 1) * (one.replicas_under_test or 1)

    own = plan.output_tokens_per_s_per_device or 0
    smallest = min((one for one in family if tuning(one) == tuning(plan)), key=devices)
    scales = plan.settings.keys() & set(SIZES) and plan.limit_found and smallest.limit_found
    return replace(
        plan,
        variant_rank=1 + sum((one.output_tokens_per_s_per_device or 0) > own for one in family),
        scaling_efficiency=own / (smallest.output_tokens_per_s_per_device or own) if scales else None,
    )


def with_efficiency(plans: Sequence[CandidatePlan]) -> list[CandidatePlan]:
    """Efficiency is against the variant with the same tuning on the fewest devices that met the SLA.

    It is unknown unless both searches reached their limit.
    """
    plans = [
        replace(plan, output_tokens_per_s_per_device=plan.output_tokens_per_s / plan.devices_per_replica)
        if plan.output_tokens_per_s and plan.devices_per_replica
        else plan
        for plan in plans
    ]
    ranked = [
        plan for plan in plans if plan.variant_of and plan.output_tokens_per_s_per_device and plan.verdict != "fail"
    ]
    return [
        _compared(plan, [one for one in ranked if one.variant_of == plan.variant_of])
        if any(plan is one for one in ranked)
        else plan
        for plan in plans
    ]
