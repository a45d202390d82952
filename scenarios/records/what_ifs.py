"""A plan's totals at other demands and prices. These stand in plan.json, so every key is public."""

import msgspec

from tokenplan.scenarios.sla import Verdict


class Totals(msgspec.Struct, frozen=True):
    first_month: float
    mean_month: float
    up_front: float
    cash: float  # over the horizon
    present_cost: float
    present_cost_if_ended: float


class PriceEffect(msgspec.Struct, frozen=True):
    """What is added to the totals at multiples of one candidate's main price. They run straight in between."""

    price_of: str
    added: list[tuple[float, Totals]]


class Choice(msgspec.Struct, frozen=True, kw_only=True):
    """One way for a candidate to serve a demand, at the study's prices. The fleet is the first month's."""

    replicas: int | None
    nodes: int | None
    most_nodes: int | None  # that serve in any month
    most_committed_nodes: int | None
    totals: Totals
    effects: list[PriceEffect]


class CandidateAtDemand(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    verdict: Verdict
    standing: int | None  # the lowest leads, and the cost decides among equals; None if it cannot lead
    choices: list[Choice]  # of which a plan takes the one with the least present cost


class AtDemand(msgspec.Struct, frozen=True, kw_only=True):
    demand: float  # times the forecast
    simulated: bool  # or else the fleets' sizes are interpolated
    candidates: list[CandidateAtDemand]


class RunnerUp(msgspec.Struct, frozen=True, kw_only=True):
    """The candidate in second place, and what would make it the cheapest."""

    name: str
    as_well_proven: bool  # as the leader; if not, it must also be proven to win
    wins_at_price: float | None  # times its main price
    wins_at_demand: tuple[float | None, float | None] | None  # from and to, in requests a second; None is open
