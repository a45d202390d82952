"""The page's sliders: their stops and labels, beside the totals that what-if.js adds up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import astuple

from tokenplan.report.brief.quotes import quote
from tokenplan.report.sections.finance import costed, mean_millions
from tokenplan.scenarios.records.what_ifs import AtDemand, Choice, Totals
from tokenplan.scenarios.sla import Verdict
from tokenplan.schema.documents import CandidatePlan, Plan
from tokenplan.simulator.cost.inputs import PRICE_STEPS, least_main_price


@dataclass(frozen=True)
class SliderStop:
    multiple: float
    label: str


@dataclass(frozen=True)
class Slider:
    name: str
    stops: list[SliderStop]

    @property
    def planned(self) -> int:
        """The place of the study's own value among the stops."""
        return [stop.multiple for stop in self.stops].index(1)


Amounts = tuple[float, ...]  # the fields of `Totals` in order. Their names would be most of the page's size


class PackedChoice(NamedTuple):
    replicas: int | None
    totals: Amounts
    effects: list[tuple[int, list[tuple[float, Amounts]]]]  # by the place of a price's slider


class PackedCandidate(NamedTuple):
    name: str
    verdict: Verdict
    standing: int | None
    choices: list[PackedChoice]


@dataclass(frozen=True)
class PackedDemand:
    demand: float
    simulated: bool
    candidates: list[PackedCandidate]


@dataclass(frozen=True)
class WhatIf:
    demand: Slider
    prices: list[Slider]
    at_demands: list[PackedDemand]
    amounts: Sequence[str]  # the names of `Amounts`
    millions: list[float]  # of output tokens in a mean month at the forecast, for the candidate of each of `prices`
    overflows: list[str]  # the candidates whose size follows the prices
    deciding: str  # the key of the total that ranks


def _change(multiple: float) -> str:
    return "as planned" if multiple == 1 else f"{multiple - 1:+.0%}".replace("-", "−")


def _price_slider(plan: CandidatePlan) -> Slider:
    least = least_main_price(plan.inputs)
    multiples = [multiple for multiple in PRICE_STEPS if multiple > 0 and multiple >= least]
    return Slider(plan.name, [SliderStop(one, f"{quote(plan, one)} ({_change(one)})") for one in multiples])


def _demand_stop(plan: Plan, multiple: float) -> SliderStop:
    times = "as planned" if math.isclose(multiple, 1) else f"{multiple:g} times the forecast"
    return SliderStop(multiple, f"{plan.traffic.mean_rate * multiple:,.6g} requests/s on average ({times})")


def _packed_choice(choice: Choice, sliders: Sequence[str]) -> PackedChoice:
    effects = [
        (sliders.index(effect.price_of), [(step, astuple(added)) for step, added in effect.added])
        for effect in choice.effects
        if effect.price_of in sliders
    ]
    return PackedChoice(choice.replicas, astuple(choice.totals), effects)


def _packed(stop: AtDemand, sliders: Sequence[str]) -> PackedDemand:
    candidates = [
        PackedCandidate(
            one.name, one.verdict, one.standing, [_packed_choice(choice, sliders) for choice in one.choices]
        )
        for one in stop.candidates
    ]
    return PackedDemand(stop.demand, stop.simulated, candidates)


def what_if_of(plan: Plan) -> WhatIf | None:
    if not plan.what_if:
        return None
    candidates = costed(plan)
    names = [candidate.name for candidate in candidates]
    return WhatIf(
        demand=Slider("Demand", [_demand_stop(plan, stop.demand) for stop in plan.what_if]),
        prices=[_price_slider(candidate) for candidate in candidates],
        at_demands=[_packed(stop, names) for stop in plan.what_if],
        amounts=Totals.__struct_fields__,
        millions=[mean_millions(candidate) for candidate in candidates],
        overflows=[candidate.name for candidate in candidates if candidate.overflow],
        deciding="present_cost_if_ended" if plan.after_horizon == "ends" else "present_cost",
    )
