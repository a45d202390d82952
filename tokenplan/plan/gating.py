"""A candidate against the study's gates: before any load, on the least that it could need, and again once sized."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from tokenplan.inputs.ranges import inputs_for
from tokenplan.inputs.stored import Stored
from tokenplan.inputs.study_file import StudyFile
from tokenplan.loadgen.results.limit import Levels
from tokenplan.loadgen.results.recorded import FAILED
from tokenplan.loadgen.search.history import History
from tokenplan.measure.memory import memory_of
from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.records.stages import STEADY, EvidenceKind
from tokenplan.scenarios.study.failures import NOTHING, Loss, parse_loss
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.scenarios.study.gates import (
    Gate,
    GateResult,
    Gates,
    Standing,
    failures,
    judged,
    on_paper,
    quantity,
    unknowns,
    unstated,
)
from tokenplan.schema.documents import CandidatePlan
from tokenplan.simulator.cost.inputs import values_of
from tokenplan.simulator.cost.lines import kilowatts
from tokenplan.simulator.runtime.layout import Siting


@dataclass(frozen=True)
class _Need:
    """The most nodes at any time in the horizon. Until the fleet is sized, a lower bound on that."""

    nodes: int
    subject: str  # in words
    prices: dict[str, float]  # for a node's power
    evidence: EvidenceKind
    sized: bool = False
    idle_nodes: int = 0  # that a commitment holds on top


def _waits(gate: Gate, required: str, found: str) -> GateResult:
    return GateResult(
        gate=gate, verdict="unknown", required=required, found=f"{found}; its real fleet is not sized yet"
    )


def _exempt(gate: Gate, required: str) -> GateResult:
    return GateResult(gate=gate, verdict="not applicable", required=required, found="a per-token API has no nodes")


@dataclass(frozen=True)
class Screening:
    """One candidate in one scenario, with whatever was measured of it before."""

    file: StudyFile
    name: str
    stored: Stored | None
    scenario: str | None = None

    @cached_property
    def _fleet(self) -> Fleet:
        return self.file.study.fleet_of(self.name, self.scenario)

    @property
    def _is_api(self) -> bool:
        return self.file.source(self.name) == "api"

    def _busiest_rate(self, span_s: float) -> float:
        demand = self.file.demands[self.scenario]
        return demand.busiest_rate(span_s, self._fleet.window_s) * max(demand.traffic.monthly_factors)

    def _nodes(self, replicas: int, loss: Loss, zones: int, drained: int) -> int:
        candidate, fleet = self.file.study.candidates[self.name], self._fleet
        devices = candidate.devices_per_replica, candidate.price.devices_per_node
        standbys = fleet.autoscaler.warm_standbys if fleet.scaling == "autoscaled" else 0
        return Siting(loss, zones, *devices, drained, fleet.scaling != "fixed", standbys).layout(replicas).nodes

    def _most_rate(self) -> float | None:
        """That a replica could serve within the SLA, however the search went on.

        Only a level that failed bounds it, and up to there throughput grows at most in step with concurrency.
        """
        if (stored := self.stored) is None:
            return None
        study = self.file.study
        rules = study.sla_of(self.scenario)
        history = History(stored.stages, rules, study.search, stored.facts.evidence, study.workload.lengths)
        bound, best = Levels(history.trials).bound, history.limit.operating
        if not (bound and best and best.concurrency and best.requests_per_s):
            return None
        return best.requests_per_s * max(bound / best.concurrency, 1) / stored.facts.replicas

    def _least(self) -> _Need:
        fleet, prices = self._fleet, values_of(inputs_for(self.file.study, self.name))
        if self.file.study.candidates[self.name].overflow:
            return _Need(self._nodes(1, NOTHING, fleet.zones, 0), "even the smallest fleet", prices, "assumed")
        rate = self._most_rate()
        replicas = math.ceil(self._busiest_rate(fleet.window_s) / rate) if rate else 1
        nodes = self._nodes(replicas, fleet.survive, fleet.zones, fleet.nodes_in_maintenance)
        if replicas > 1:
            return _Need(nodes, "even the smallest fleet that its measured speed allows", prices, "simulated")
        survives = f" that survives the loss of {fleet.survive}" * bool(fleet.survive.count)
        return _Need(nodes, f"even the smallest fleet{survives}", prices, "assumed")

    def _api_quota(self, amount: float, unit: str, required: str) -> GateResult:
        lengths = self.file.study.workload.lengths
        each = float((lengths.input_tokens + lengths.output_tokens).mean()) if unit == "tokens/min" else 1
        needed = math.ceil(round(60 * self._busiest_rate(60) * each, 6))
        return judged("quota", required, f"the busiest minute takes {quantity(needed, unit)}", holds=needed <= amount)

    def _quota(self, need: _Need | None) -> GateResult:
        candidate = self.file.study.candidates[self.name]
        if (quota := candidate.facts.quota) is None:
            return unstated("quota", "within its quota", "facts.quota")
        if quota.amount is None:
            return judged("quota", "within its quota", "unlimited", holds=True)
        required = f"within its quota of {quota}"
        if need is None:
            return self._api_quota(quota.amount, quota.unit, required)
        per_node = candidate.price.devices_per_node or candidate.devices_per_replica
        needed = (need.nodes + need.idle_nodes) * (per_node if quota.unit == "devices" else 1)
        found = f"{need.subject} takes {quantity(needed, quota.unit)}"
        if needed <= quota.amount and not need.sized:
            return _waits("quota", required, found.removeprefix("even "))
        return judged("quota", required, found, holds=needed <= quota.amount, evidence=need.evidence)

    def _power(self, cap_kw: float, need: _Need | None) -> GateResult:
        required = f"at most {cap_kw:,.10g} kW"
        if need is None:
            return _exempt("power", required)
        if (kw := kilowatts(need.prices, need.nodes, need.nodes)) is None:
            return unstated("power", required, "price.power.busy")
        found, holds = f"{need.subject} draws {round(kw, 3):,.10g} kW", bool(kw <= cap_kw * (1 + 1e-12))
        if holds and not need.sized:
            return _waits("power", required, found.removeprefix("even "))
        return judged("power", required, found, holds=holds, evidence=need.evidence)

    @cached_property
    def _memory(self) -> GateResult:
        """Having served the workload settles it, whatever the estimate."""
        required, stored = "weights and the longest request fit", self.stored
        if self._is_api:
            return _exempt("memory_fit", required)
        steady = [one for one in stored.stages if one.stage.purpose in STEADY] if stored else []
        whole = [one for one in steady if len(one.successful) and not (one.rows["outcome"] == FAILED).any()]
        if whole and stored and stored.facts.evidence == "measured":
            return judged("memory_fit", required, "it served the workload", holds=True, evidence="measured")
        if (fit := memory_of(self.file, self.name)).fits is not None:
            return judged("memory_fit", required, f"by estimate, {fit.reason}", holds=fit.fits)
        missing = "device_memory" if "device_memory" in fit.reason else None
        return GateResult(gate="memory_fit", verdict="unknown", required=required, found=fit.reason, missing=missing)

    def _overflow(self, api: str) -> list[GateResult]:
        """Its requests go there too."""
        theirs, required = dataclasses.replace(self, name=api, stored=None).before(), "its overflow passes the gates"
        if reason := failures(theirs):
            return [judged("overflow", required, f"{api} fails {reason}", holds=False)]
        found = f"of {api}, {unknowns(theirs)}"
        return [GateResult(gate="overflow", verdict="unknown", required=required, found=found)] * bool(unknowns(theirs))

    def _results(self, need: _Need | None, loss: Loss) -> list[GateResult]:
        study = self.file.study
        gates, candidate = study.gates or Gates(), study.candidates[self.name]
        regions = 2 if loss.unit == "region" and need and not candidate.overflow else 1
        results = on_paper(gates, candidate.stated, candidate.checklist.hours, regions)
        results += [self._memory] if gates.memory_fit else []
        results += [self._quota(need)] if gates.quota or candidate.facts.quota else []
        caps_kw = [cap for cap in (gates.power_kw, self._fleet.power_cap_kw) if cap and study.gates]
        results += [self._power(min(caps_kw), need)] if caps_kw else []
        return results + (self._overflow(candidate.overflow) if candidate.overflow else [])

    def before(self) -> list[GateResult]:
        if not self.file.study.has_gates:
            return []
        return self._results(None if self._is_api else self._least(), self._fleet.survive)

    def _sized(self, plan: CandidatePlan, nodes: int) -> _Need:
        replicas = [month.replicas or 0 for month in plan.months]
        when = f" in month {replicas.index(max(replicas)) + 1}" * (max(replicas) > replicas[0])
        doubt = " (which may be too large, since no limit of a replica was found)" * (plan.limit_found is False)
        committed = max(month.usage.get("committed_nodes", 0) for month in plan.months)
        idle = max(round(committed) - nodes, 0) if self.file.study.candidates[self.name].price.committed else 0
        return _Need(nodes, f"its fleet{when}{doubt}", values_of(plan.inputs), "simulated", sized=True, idle_nodes=idle)

    def _at_headroom(self, plan: CandidatePlan, survive: str, zones: int) -> Standing:
        loss, replicas = parse_loss(survive), max(month.replicas or 0 for month in plan.months)
        drained = self._fleet.nodes_in_maintenance if loss.count else 0
        nodes = self._nodes(replicas, loss, zones // 2 if loss.unit == "region" else zones, drained)
        gated = _gated(plan, self._results(self._sized(plan, nodes), loss))
        return Standing(verdict=gated.verdict, reason=gated.reason, gates=gated.gates)

    def after(self, plan: CandidatePlan) -> CandidatePlan:
        if not (plan.replicas and self.file.study.has_gates):
            return _gated(plan, self.before())
        levels = {step.survive: self._at_headroom(plan, step.survive, step.zones) for step in plan.headroom}
        headroom = [
            replace(step, problem=step.problem or failures(levels[step.survive].gates) or None)
            for step in plan.headroom
        ]
        nodes = round(max(month.usage["peak_nodes"] for month in plan.months))
        results = self._results(self._sized(plan, nodes), self._fleet.survive)
        return _gated(replace(plan, headroom=headroom, gates_by_headroom=levels if results else {}), results)


def _gated(plan: CandidatePlan, results: Sequence[GateResult]) -> CandidatePlan:
    plan = replace(plan, gates=list(results))
    if failed := failures(results):
        reason = f"it is ruled out by {failed}" + f"; besides, {plan.reason}" * (plan.verdict == "fail")
        # With no load that it may carry, it is not drilled either.
        return replace(
            plan, verdict="fail", reason=reason, lost_because=reason, exit_status=Exit.SLA_MISSED, requests_per_s=None
        )
    if plan.verdict == "fail" or not plan.months or not (unknown := unknowns(results)):
        return plan
    status = Exit.UNPROVEN if plan.exit_status == Exit.DONE else plan.exit_status
    reason = f"{plan.reason}; but it is not known to pass the gates ({unknown})"
    return replace(plan, verdict="unproven", reason=reason, exit_status=status)


def ruled_out(file: StudyFile, name: str, stored: Stored | None) -> str | None:
    """Why it gets no load. One that some scenario could still use is measured."""
    reasons = []
    for scenario in (None, *file.study.scenarios):
        reasons.append(failures(Screening(file, name, stored, scenario).before()))
        if not reasons[-1]:
            return None
    return reasons[0]
