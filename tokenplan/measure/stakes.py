"""What a replica's proven rate means for a candidate's fleet: a quick look, between the stages of a load test.

It sizes a fixed fleet as the plan does, but on a quarter of the simulated requests, and with the profile so far.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tokenplan.inputs.case import Case
from tokenplan.scenarios.units import MONTH_HOURS
from tokenplan.simulator.cost.inputs import values_of
from tokenplan.simulator.cost.pricing import price_figures
from tokenplan.simulator.fleet.sizing import Service
from tokenplan.simulator.fleet.warm.service import WarmService
from tokenplan.simulator.replica.tally import Model
from tokenplan.simulator.runtime.layout import Siting

_MANY = 960  # replicas, which fill whole nodes of any usual size


class RoughFleet(NamedTuple):
    replicas: int
    spares: int
    cost_per_month: float


def exchange_rate(case: Case) -> float:
    """Returns what one unit of the price's currency is worth in the study's."""
    return float(values_of(case.terms.inputs).get("exchange_rate", 1))


def _priced(case: Case, replicas: int, *, with_spares: bool) -> RoughFleet:
    fleet = case.placement.fleet
    siting = case.placement.siting(fleet.survive, fleet.zones, fleet.nodes_in_maintenance, "fixed")
    if not with_spares:
        siting = Siting(devices_per_replica=siting.devices_per_replica, devices_per_node=siting.devices_per_node)
    busy_share = case.demand.mean_rate / case.demand.busiest_rate(fleet.window_s, fleet.window_s)
    priced = price_figures(case.terms.price, siting, replicas, busy_share, 1, None)
    return RoughFleet(replicas, priced.spares or 0, (priced.cost_per_month or 0) * exchange_rate(case))


def replica_hour_price(case: Case) -> float:
    """Returns what one more replica costs an hour, so without the costs of a fleet as a whole."""
    smaller, larger = (_priced(case, replicas, with_spares=False).cost_per_month for replicas in (_MANY, 2 * _MANY))
    return (larger - smaller) / _MANY / MONTH_HOURS


@dataclass(frozen=True)
class Stakes:
    cases: list[Case]  # the study's own, and then its scenarios
    model: Model  # of one replica
    fastest_rate: float  # that one replica could be given

    @cached_property
    def _service(self) -> Service:
        case = self.cases[0]
        kind = Service if self.model.sessions is None else WarmService
        return kind(self.model, case.demand, case.placement.fleet, self.fastest_rate, rough=True)

    @cached_property
    def _simulated(self) -> int:
        """The replicas that the peak needs in simulation, whatever rate is proven."""
        return self._service.size().replicas or self._service.floor

    def _need(self, rate: float) -> float:
        """Returns the serving replicas of the first month, before rounding up."""
        if self.model.sessions is not None:
            return self._simulated * max(self.fastest_rate / rate, 1)
        return max(self._simulated, self._service.mean_load * self.fastest_rate / rate)

    def size(self, rate: float) -> float:
        """Returns the mean of the serving replicas, over the months and the scenarios."""
        own = self.cases[0]
        factors = [
            case.peak_rate / own.peak_rate * np.array(case.demand.traffic.monthly_factors) for case in self.cases
        ]
        needs = self._need(rate) * np.concatenate(factors)
        return float(np.mean(needs if own.placement.scales else np.ceil(needs.round(9))))

    def priced(self, rate: float) -> RoughFleet:
        return _priced(self.cases[0], math.ceil(round(self._need(rate), 9)), with_spares=True)
