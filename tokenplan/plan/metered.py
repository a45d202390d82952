"""Where something was measured, it stands in for what a study leaves to a default."""

from collections.abc import Sequence
from dataclasses import replace

from tokenplan.inputs.case import Case
from tokenplan.loadgen.results.folder import Facts
from tokenplan.scenarios.records.accounts import Assumption, Input
from tokenplan.scenarios.records.rehearsals import Rehearsal
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.scenarios.units import write_duration

COLD_START, DETECTION = "cold start", "time to detect a failure"
_POWER = ("power.idle", "power.busy")


def _noted(case: Case, found: Assumption, *warnings: str) -> Case:
    return replace(case, metered=(*case.metered, found), warnings=(*case.warnings, *warnings))


def _with_cold_start(case: Case, facts: Facts | None, rehearsals: Sequence[Rehearsal]) -> Case:
    """The slowest replacement in a drill, or else the launch. Only the user's own commands wait for a node."""
    fleet, drilled = case.fleet, max(rehearsals, key=lambda one: one.replacement_s or 0, default=None)
    if drilled and drilled.replacement_s:
        time_s, how, evidence, whole = drilled.replacement_s, "in a drill", drilled.evidence, not drilled.launched
    elif facts and facts.startup and facts.evidence == "measured":
        time_s, how, evidence, whole = facts.startup.cold_start_s, "at its launch", "measured", False
    else:
        return case
    if "cold_start_s" in fleet.model_fields_set:
        slower = f"A replica took {time_s:,.0f} s to start {how}, which is longer than fleet.cold_start."
        return replace(case, warnings=(*case.warnings, *[slower] * (time_s > fleet.cold_start_s)))
    added_s = 0 if whole else fleet.provisioning_s or 0
    matters = {fleet.scaling, *fleet.compare} != {"fixed"} or fleet.failures.hazards
    gap = f"The cold start of {time_s:,.0f} s is the engine's alone; state the wait for a node as fleet.provisioning."
    value = f"{time_s:.3g} s {how}" + (f", and {write_duration(added_s)} assumed for a node" if added_s else "")
    return _noted(
        replace(case, fleet=fleet.model_copy(update={"cold_start_s": time_s + added_s})),
        Assumption(COLD_START, value, evidence),
        *[gap] * bool(matters and not whole and fleet.provisioning_s is None),
    )


def _with_detection(case: Case, rehearsals: Sequence[Rehearsal]) -> Case:
    failures, drilled = case.fleet.failures, max(rehearsals, key=lambda one: one.detection_s or 0, default=None)
    if drilled is None or not (time_s := drilled.detection_s):
        return case
    if "detection_s" in failures.model_fields_set:
        slower = f"A drill's failure took {time_s:.3g} s to detect, which is longer than fleet.failures.detection."
        late = time_s > failures.detection_s and not drilled.own_balancer
        return replace(case, warnings=(*case.warnings, *[slower] * late))
    fleet = case.fleet.model_copy(update={"failures": failures.model_copy(update={"detection_s": time_s})})
    ours = f"Failures are noticed in {time_s:.2g} s, as by tokenplan's health check; set fleet.failures.detection."
    found = Assumption(DETECTION, f"{time_s:.3g} s in a drill", drilled.evidence)
    return _noted(replace(case, fleet=fleet), found, *[ours] * drilled.own_balancer)


def with_times(case: Case, facts: Facts | None, rehearsals: Sequence[Rehearsal]) -> Case:
    """An emulator's times count only for a candidate that is itself emulated."""
    own = [one for one in rehearsals if one.evidence == "measured" or (facts and facts.evidence == one.evidence)]
    return _with_detection(_with_cold_start(case, facts, own), own)


def with_power(case: Case, facts: Facts, stage: StageSummary) -> Case:
    """`stage` is at the replica's limit. A stated idle figure brings in the rest of the node."""
    power, devices = case.price.power, stage.telemetry.devices if stage.telemetry else None
    if power is None:
        return case
    if devices is None or not devices.mean_power_w:
        unknown = "No power was measured and price.power.busy is not stated, so energy is not in the total."
        return replace(case, warnings=(*case.warnings, *[unknown] * (power.busy_kw is None)))
    to_node_kw = (case.price.devices_per_node or case.devices_per_replica) / devices.count / 1000
    # With no reading at rest, a device is taken to draw the same.
    busy_kw, idle_kw = (
        to_node_kw * min(watts or devices.mean_power_w, devices.mean_power_w) for watts in (None, facts.idle_power_w)
    )
    if facts.idle_power_w is None and power.busy_kw:
        return case
    rest_kw = max((power.idle_kw or 0) - idle_kw, 0)
    inputs = [one for one in case.inputs if one.key not in _POWER]
    inputs += [Input(key, kw + rest_kw, "kW per node") for key, kw in zip(_POWER, (idle_kw, busy_kw), strict=True)]
    ranges = [replace(one, ends={k: v for k, v in one.ends.items() if k not in _POWER}) for one in case.ranges]
    rest = f", and {rest_kw:.3g} kW for the rest from price.power.idle" if rest_kw else ""
    alone = "Energy is of the devices alone; state a whole node's draw at rest as price.power.idle."
    return _noted(
        replace(case, inputs=inputs, ranges=ranges),
        Assumption(
            "a node's devices", f"{idle_kw:.3g} kW at rest and {busy_kw:.3g} kW at the limit{rest}", facts.evidence
        ),
        *[alone] * (not rest_kw),
    )
