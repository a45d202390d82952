"""From one replica's model and limit to a fleet, its alternatives, and the cost of each."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from msgspec.structs import asdict, replace

from tokenplan.inputs.case import Case
from tokenplan.inputs.modelling import service_of
from tokenplan.plan.accounting import Books, accounted, flow_of
from tokenplan.scenarios.errors import Exit
from tokenplan.scenarios.records.projections import Headroom, PeriodReplay, ScalingOption, missed
from tokenplan.scenarios.study.failures import NOTHING, Incident, Loss
from tokenplan.scenarios.units import DAY_S, HOUR_S, MONTH_S, write_duration
from tokenplan.schema.documents import CandidatePlan
from tokenplan.simulator.cost.spill import Spill
from tokenplan.simulator.cost.supply import Supply
from tokenplan.simulator.fleet.availability import live_chances
from tokenplan.simulator.fleet.provision import Provider, Provision
from tokenplan.simulator.fleet.resilience import Resilience
from tokenplan.simulator.fleet.sizes import Sizes
from tokenplan.simulator.fleet.sizing import worst_of
from tokenplan.simulator.replica.tally import Model
from tokenplan.simulator.runtime.layout import Siting

_HEADROOM = (NOTHING, Loss(1, "replica"), Loss(2, "replica"), Loss(1, "node"), Loss(1, "zone"), Loss(1, "region"))
_USUAL_ZONES = 3
_DAY_POINTS = 96
_OVERFLOW_SIZES = 40
_NOTABLE = 3  # times a rule's tolerance
_SHARP_STEP_S = 300


def warned(plan: CandidatePlan, *warnings: str) -> CandidatePlan:
    return replace(plan, warnings=list(dict.fromkeys([*plan.warnings, *warnings])))


def _over_the_cap(case: Case, books: Books) -> str | None:
    most_kw, cap_kw = books.most_kw, case.fleet.power_cap_kw
    over = most_kw and cap_kw and most_kw > cap_kw
    return f"its nodes draw up to {most_kw:,.4g} kW, above the power cap of {cap_kw:,.4g} kW" if over else None


@dataclass(frozen=True)
class _Option:
    """One way of scaling, with the spares that it needs."""

    case: Case
    resilience: Resilience
    siting: Siting
    problem: str | None
    needs: dict[float, float]
    flat_out_rate: float

    @classmethod
    def of(
        cls, case: Case, provider: Provider, provision: Provision, needs: dict[float, float], flat_out_rate: float
    ) -> "_Option":
        fleet, resilience, problem = case.fleet, Resilience(provider, provision), provision.problem
        devices = case.devices_per_replica, case.price.devices_per_node
        standbys = fleet.autoscaler.warm_standbys if provision.scaling == "autoscaled" else 0
        siting = Siting(
            fleet.survive, fleet.zones, *devices, fleet.nodes_in_maintenance, provision.scaling != "fixed", standbys
        )
        if fleet.availability and not problem:
            if enough := resilience.for_availability(siting, fleet.availability):
                return cls(case, resilience, enough, None, needs, flat_out_rate)
            best, unit = resilience.ceiling(siting)
            problem = (
                f"no number of spares reaches an availability of {100 * fleet.availability:.10g}%: {unit} failures "
                f"hold it to {100 * best:.6g}%; spread the fleet over more zones or regions, or retry lost requests"
            )
        return cls(case, resilience, siting, problem, needs, flat_out_rate)

    @property
    def provision(self) -> Provision:
        return self.resilience.provision

    @property
    def provider(self) -> Provider:
        return self.resilience.provider

    def books(self, siting: Siting | None = None, provision: Provision | None = None) -> Books:
        provider, case = self.provider, self.case
        sizes, service = provider.sizes(provision or self.provision, self.needs), provider.service
        flow = flow_of(case, service.model.lengths)
        supply = Supply(flow, case.price, siting or self.siting, sizes, service.limit_rate, case.fleet.cold_start_s)
        return Books(case, flow, supply, self.flat_out_rate, service.mean_load)

    def summary(self) -> ScalingOption:
        provision, schedule = self.provision, self.provision.schedule
        if self.problem:
            return ScalingOption(scaling=provision.scaling, problem=self.problem, target=provision.target)
        shared = {
            name: value
            for name, value in asdict(self.books().priced()).items()
            if name in ScalingOption.__struct_fields__
        }
        steps = list(zip(schedule.starts_s, schedule.replicas, strict=True)) if schedule else []
        return ScalingOption(scaling=provision.scaling, schedule=steps, target=provision.target, **shared)

    def headroom(self) -> list[Headroom]:
        steps = []
        for loss in _HEADROOM:
            zones = _USUAL_ZONES if loss.unit == "zone" and self.siting.zones == 1 else self.siting.zones
            drained = self.siting.nodes_in_maintenance if loss.count else 0
            siting = dataclasses.replace(
                self.siting, loss=loss, zones=zones, nodes_in_maintenance=drained, least_spares=()
            )
            books = self.books(siting)
            shared = {
                name: value for name, value in asdict(books.priced()).items() if name in Headroom.__struct_fields__
            }
            steps.append(
                Headroom(
                    **shared,
                    survive=str(loss),
                    problem=_over_the_cap(self.case, books),
                    mean_cost_per_month=books.mean_cost,
                    bridge=books.bridge(),
                    availability=self.resilience.availability(siting),
                )
            )
        return steps

    def day(self) -> list[tuple[float, float, float]]:
        """Bursts are left out, and the replicas of a fleet that scales are hourly means."""
        shape, hourly = self.case.demand.shape, self.provision.tenure.hourly
        start_s = min(self.case.demand.peak_s // DAY_S * DAY_S, max(shape.duration_s - DAY_S, 0))
        moments_s = start_s + (np.arange(_DAY_POINTS) + 0.5) * min(DAY_S, shape.duration_s) / _DAY_POINTS
        period_s = shape.duration_s if self.provision.schedule else self.case.demand.period.duration_s
        replicas = hourly[(moments_s / period_s * len(hourly)).astype(int)]
        columns = ((moments_s - start_s) / HOUR_S, shape.rates_at(moments_s), replicas)
        return [
            (round(hour, 4), float(f"{rate:.4g}"), round(held, 2)) for hour, rate, held in np.array(columns).T.tolist()
        ]

    def replay(self) -> PeriodReplay:
        operation, tally = self.resilience.replay(self.siting)
        duration_s, model = operation.duration_s, operation.model
        replayed = dataclasses.replace(self.provision, tenure=operation.control.timeline.tenure(0, duration_s))
        priced, windows = self.books(provision=replayed).priced(), tally.every(self.case.fleet.window_s)
        cost = priced.cost_per_month or 0
        millions = tally.output_tokens / duration_s * MONTH_S / 1e6
        return PeriodReplay(
            duration_s=duration_s,
            outcomes=tally.outcomes,
            windows=windows.slots.count,
            windows_missed=int(np.any(windows.excess > 0, axis=0).sum()),
            worst_window=worst_of(
                [model.shares(*pair) for pair in zip(windows.misses.T, windows.samples.T, strict=True)]
            ),
            incidents=operation.recoveries(tally),
            mean_paid_replicas=priced.mean_paid_replicas or 0,
            cost_per_month=cost,
            cost_per_m_output_tokens=cost / millions if millions else None,
        )


def _assumptions(case: Case, model: Model) -> list[str]:
    fleet, series, notes = case.fleet, case.demand.traffic.series, []
    scalings = {fleet.scaling, *fleet.compare}
    if "cold_start_s" not in fleet.model_fields_set and (scalings != {"fixed"} or fleet.failures.hazards):
        notes.append(
            f"fleet.cold_start is not stated, so a replica is assumed to start in {write_duration(fleet.cold_start_s)}."
        )
    if case.price.own and scalings != {"fixed"}:
        notes.append("Owned nodes are paid for even when idle, so scaling saves only their energy.")
    if "autoscaled" in scalings and series and series.step_s > _SHARP_STEP_S:
        notes.append(
            "The shape's file changes rate in sudden steps, which is harder on an autoscaler than real traffic."
        )
    if model.profile.prefix_hits and not fleet.session_affinity and model.lengths.has_history(case.prefix_tokens):
        notes.append(
            "A later turn is taken to miss the prefix cache; set fleet.session_affinity if your router keeps it."
        )
    if case.price.spot:
        notes.append("Spot nodes are taken to be interrupted one at a time. A provider may take them all back at once.")
    return notes


def _no_fleet(plan: CandidatePlan, reason: str, *, contradicts: bool) -> CandidatePlan:
    if contradicts and plan.source != "profile":
        return replace(plan, verdict="unproven", reason=f"{plan.reason}; yet {reason}", exit_status=Exit.UNPROVEN)
    return replace(plan, verdict="fail", reason=reason, exit_status=Exit.SLA_MISSED)


def _overflowing(option: _Option, concurrency: int) -> Books:
    """The fleet that costs least, when an API takes its peaks and its failures. It needs no spares."""
    case, service, most = option.case, option.provider.service, option.provider.replicas
    siting = Siting(NOTHING, case.fleet.zones, case.devices_per_replica, case.price.devices_per_node)
    whole = option.books(siting)
    spill = Spill.of(case.demand.period, service.limit_rate, concurrency)

    def of(replicas: int) -> Books:
        assert whole.supply
        chances = live_chances(case.fleet, siting.layout(replicas))
        likely = np.flatnonzero(chances > 1e-7)
        sizes = Sizes.fixed(
            {factor: need * (replicas - 0.5) / option.needs[1] for factor, need in option.needs.items()}
        )
        live = likely / replicas, chances[likely] / chances[likely].sum()
        return dataclasses.replace(
            whole, supply=dataclasses.replace(whole.supply, sizes=sizes, spill=spill, live_shares=live)
        )

    counts = sorted({round(count) for count in np.linspace(1, most, _OVERFLOW_SIZES)})
    return min(map(of, counts), key=lambda books: books.mean_cost)


def _with_incidents(plan: CandidatePlan, option: _Option) -> CandidatePlan:
    fleet = option.case.fleet
    incidents = [incident for incident in fleet.failures.incidents if incident.lose.count]
    if fleet.survive.count and not any(one.lose == fleet.survive and one.at_s is None for one in incidents):
        incidents.insert(0, Incident.model_construct(lose=fleet.survive))
    tried = [option.resilience.incident(option.siting, incident, number) for number, incident in enumerate(incidents)]
    plan = replace(plan, incidents=[recovery for recovery in tried if recovery])
    return plan if all(tried) else warned(plan, "The fleet is too large to simulate its failures request by request.")


def _within_bounds(plan: CandidatePlan, option: _Option, books: Books) -> CandidatePlan:
    """Over the whole horizon."""
    fleet, peak = option.case.fleet, max(month.replicas or 0 for month in plan.months)
    if fleet.scaling == "autoscaled" and fleet.autoscaler.max and peak > fleet.autoscaler.max:
        plan = warned(plan, f"With growth, autoscaler.max must rise from {fleet.autoscaler.max:,} to {peak:,}.")
    if (up := plan.availability) and up.of_requests < 1 - min(rule.tolerance for rule in option.case.rules):
        plan = warned(
            plan,
            f"At the stated failure rates only {up.of_requests:.1%} of requests are answered, which is fewer than the "
            "SLA's percentile; set fleet.availability to size for that.",
        )
    if fleet.power_cap_kw and books.most_kw is None:
        return warned(plan, "The price states no power, so fleet.power_cap is not checked.")
    return _no_fleet(plan, reason, contradicts=False) if (reason := _over_the_cap(option.case, books)) else plan


def with_fleet(case: Case, plan: CandidatePlan, model: Model, limit_rate: float) -> CandidatePlan:
    fleet, fit, service = case.fleet, model.profile.fit, service_of(case, model, limit_rate)
    sizing = service.size()
    plan = replace(
        warned(
            plan, *model.profile.warnings, *model.profile.doubts(case.rules), *_assumptions(case, model), *case.warnings
        ),
        assumptions=list(case.metered),
        cold_start_s=fleet.cold_start_s,
        detection_s=fleet.failures.detection_s,
        requests_per_s=limit_rate,
        survive=str(fleet.survive),
        scaling=fleet.scaling,
        simulated_misses=sizing.attainment,
        held_out_error=fit.held_out_error if fit else {},
    )
    if sizing.replicas is None:
        return _no_fleet(plan, f"no number of simulated replicas meets {missed(sizing.attainment)}", contradicts=True)
    provider = Provider(service, sizing.replicas, sizing.attainment)
    needs = provider.needs(case.demand.traffic.monthly_factors[-1])
    flat_out_rate = max([limit_rate, *(level.requests_per_s or 0 for level in plan.levels)])
    scalings = dict.fromkeys([fleet.scaling, *(() if case.overflow else fleet.compare)])
    options = [_Option.of(case, provider, provider.provide(name), needs, flat_out_rate) for name in scalings]
    chosen, interval = options[0], service.interval(sizing.replicas)
    if interval.high is None:
        plan = warned(plan, "At the slow end of its range, no fleet meets the SLA.")
    if case.overflow:
        books = _overflowing(chosen, plan.max_concurrency or 1)
        plan = replace(accounted(plan, books, interval), overflow=case.overflow, survive=None, simulated_misses=[])
        plan = replace(plan, day=[(hour, rate, float(plan.replicas or 0)) for hour, rate, _ in chosen.day()])
        return _within_bounds(plan, chosen, books)
    plan = replace(
        plan, scalings=[option.summary() for option in options], simulated_misses=chosen.provision.attainment
    )
    if chosen.problem:
        return _no_fleet(plan, chosen.problem, contradicts=False)
    plan = replace(
        accounted(plan, books := chosen.books(), interval),
        day=chosen.day(),
        headroom=chosen.headroom(),
        availability=chosen.resilience.availability(chosen.siting),
        replay=chosen.replay() if case.replay else None,
    )
    if plan.replay and (worst := [s for s in plan.replay.worst_window if (s.miss_share or 0) > _NOTABLE * s.tolerance]):
        plan = warned(plan, f"The replay's worst window, failures included, is far outside the SLA: {missed(worst)}.")
    return _within_bounds(_with_incidents(plan, chosen), chosen, books)
