"""Every check of a candidate that its costs do not settle. Some depend on the day, so none is cached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tokenplan.inputs.study_file import StudyFile
from tokenplan.plan.findings import FailsGates, Finding, MeasuringFailed, caveats
from tokenplan.plan.projection import Projection
from tokenplan.plan.review.checklist import ChecklistReview, Observations, review_checklist
from tokenplan.plan.review.gates import GateReview, Screening, gate_findings
from tokenplan.plan.review.parity import parity_findings, parity_results
from tokenplan.plan.review.setup import Setup, setup_of
from tokenplan.scenarios.errors import TokenplanError
from tokenplan.scenarios.study.parity import ParityResult
from tokenplan.simulator.cost.pricing import stale_price


@dataclass(frozen=True)
class Review:
    """One candidate in one scenario, with all that is known of it alone."""

    projection: Projection
    setup: Setup
    parity: ParityResult | None
    checklist: ChecklistReview
    gates: GateReview
    sla_findings: list[Finding]  # those of the chain's steps, before parity and the gates have their say

    @property
    def name(self) -> str:
        return self.projection.name

    @property
    def findings_before_gates(self) -> list[Finding]:
        warnings = [*self.setup.warnings, *self.checklist.warnings]
        return [*self.sla_findings, *caveats(warnings), *parity_findings(self.parity)]

    @property
    def findings(self) -> list[Finding]:
        is_priced = self.projection.costs.account is not None
        return self.findings_before_gates + gate_findings(self.gates.results, is_priced=is_priced)

    @property
    def is_ruled_out(self) -> bool:
        return any(isinstance(finding, FailsGates) for finding in self.findings)


def _sla_findings(file: StudyFile, projection: Projection, failure: TokenplanError | None) -> list[Finding]:
    findings = projection.findings
    if failure:
        has_stages = bool(projection.capacity.observed.stages)
        findings.append(MeasuringFailed(str(failure), failure.exit_code, has_stages))
    if projection.name in file.profiles:  # an emulator's profile can be poor, like any other
        findings += caveats(file.profiles[projection.name].warnings)
    return findings + caveats(stale_price(projection.case.terms.price))


def _gates(file: StudyFile, projection: Projection) -> GateReview:
    screening = Screening(file, projection.name, projection.evidence.stored, projection.case.scenario)
    costs = projection.costs
    if costs.account and costs.fleet:
        return screening.after(costs.account, costs.fleet.headroom, projection.capacity.batch.found)
    return GateReview(screening.before())


def _checklist(file: StudyFile, projection: Projection, setup: Setup, parity: ParityResult | None) -> ChecklistReview:
    provenance = projection.evidence.provenance
    seen = Observations(
        model=projection.case.deployment.model,
        evidence=provenance.kind,
        stages=projection.capacity.observed.stages,
        engine=provenance.engine,
        audit=setup.audit,
        parity=parity,
        staircase=setup.staircase,
    )
    return review_checklist(file.study, projection.name, seen)


def review_all(
    file: StudyFile, projections: Sequence[Projection], failures: Mapping[str, TokenplanError]
) -> list[Review]:
    """`failures` are those of the servers that this run tried to measure."""
    evidence = {projection.name: projection.evidence for projection in projections}
    setups = {name: setup_of(file, name, known) for name, known in evidence.items()}
    parities = parity_results(file, evidence)
    reviews = []
    for projection in projections:
        setup = setups[projection.name]
        parity = parities.get(projection.name)
        checklist = _checklist(file, projection, setup, parity)
        findings = _sla_findings(file, projection, failures.get(projection.name))
        reviews.append(Review(projection, setup, parity, checklist, _gates(file, projection), findings))
    return reviews
