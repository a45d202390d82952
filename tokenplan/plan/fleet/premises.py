"""Warnings about what a fleet's plan takes for granted."""

from tokenplan.inputs.case import Case
from tokenplan.plan.capacity.value import Replica
from tokenplan.scenarios.units import write_duration

_SHARP_STEP_S = 300


def premises(case: Case, replica: Replica) -> list[str]:
    fleet = case.placement.fleet
    price = case.terms.price
    requirements = case.requirements
    model = requirements.model_of(replica.profile, replica.counted_lengths)
    series = case.demand.traffic.series

    warnings = [*model.profile.warnings, *model.profile.doubts(requirements.rules)]
    if case.placement.starts_replicas and "cold_start_s" not in fleet.model_fields_set:
        assumed = write_duration(fleet.cold_start_s)
        warnings.append(f"fleet.cold_start is not stated, so a replica is assumed to start in {assumed}.")
    if price.own and case.placement.scales:
        warnings.append("Owned nodes are paid for even when idle, so scaling saves only their energy.")
    if "autoscaled" in (fleet.scaling, *fleet.compare) and series and series.step_s > _SHARP_STEP_S:
        warnings.append(
            "The file in traffic.shape changes rate in sudden steps, which is harder on an autoscaler than real "
            "traffic, so the fleet may be oversized. Use a file with steps of 5 minutes or less."
        )
    if requirements.loses_cache_hits(replica.profile, replica.counted_lengths):
        warnings.append(
            "A conversation's later turns are assumed to miss the prefix cache; "
            "set fleet.routing to session if your router keeps a conversation on one replica."
        )
    if price.spot:
        warnings.append(
            "Spot nodes are assumed to be interrupted one at a time. A provider may take them all back at once."
        )
    return warnings
