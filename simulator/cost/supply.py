"""What a candidate must hold and run for any demand: the quantities that prices multiply.

Everything here takes a table of multiples of the forecast, with a row for each draw and a column for each month.
A fleet that scales adds a third axis: the cells into which `Sizes` cuts a month's time, of which the last is the peak.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tokenplan.scenarios.study.prices import Price
from tokenplan.scenarios.units import MONTH_S
from tokenplan.simulator.cost.lines import Usage
from tokenplan.simulator.cost.present import Valuation
from tokenplan.simulator.cost.spill import Spill
from tokenplan.simulator.fleet.sizes import Sizes
from tokenplan.simulator.kernel.arrays import Floats, Integers
from tokenplan.simulator.runtime.layout import Layout, Siting

FORECAST = np.ones((1, 1))
LEAST_SAVING = 1e-12  # of a cost; less is a float's error
_CELLS_AT_ONCE = 2**16  # few enough to stay in the processor's cache


def months_in(span_s: float) -> int:
    return math.ceil(round(span_s / MONTH_S, 6))


@dataclass(frozen=True)
class Flow:
    """The forecast's requests."""

    mean_rate: float
    input_tokens: float  # each
    cached_tokens: float
    output_tokens: float
    months: int  # of the horizon
    written_tokens: float = 0

    def usage(self, demand: Floats) -> Usage:
        """Returns the usage of a per-token API."""
        requests = self.mean_rate * MONTH_S * demand
        return Usage(
            month=np.broadcast_to(np.arange(1.0, demand.shape[1] + 1), demand.shape),
            months=self.months,
            requests=requests,
            input_tokens=requests * self.input_tokens,
            cached_tokens=requests * self.cached_tokens,
            written_tokens=requests * self.written_tokens,
            output_tokens=requests * self.output_tokens,
            api_share=1,
        )


def _distinct(counts: Integers) -> tuple[Integers, Integers]:
    """Returns the distinct counts in order, and each count's place among them."""
    if counts.max() > counts.size:
        distinct, places = np.unique(counts, return_inverse=True)
        return distinct, places.reshape(counts.shape)
    # Among many small counts, a tally is ten times as fast as that sort.
    occurs = np.bincount(counts.ravel()) > 0
    place_of_count = np.cumsum(occurs) - 1
    return np.flatnonzero(occurs), place_of_count.take(counts)


def _mean_over_time(by_cell: Floats | Integers, sizes: Sizes) -> Floats:
    """The rounding keeps a whole number whole, though the cells' shares add up to one only nearly."""
    return np.asarray(np.round(by_cell @ sizes.shares, 9))


class Held:
    """What a fleet holds, by draw and month. Each distinct number of replicas is laid out once."""

    def __init__(self, replicas_by_cell: Integers, sizes: Sizes, siting: Siting) -> None:
        self._replicas_by_cell = replicas_by_cell
        self._sizes = sizes
        counts, self._places = _distinct(replicas_by_cell)
        self._layouts = [siting.layout(count) for count in counts.tolist()]

    @cached_property
    def replicas(self) -> Floats:
        """The replicas that serve at the peak."""
        return self._replicas_by_cell[..., -1].astype(np.float64)

    @property
    def paid_replicas(self) -> Floats:
        """The replicas that the peak's nodes have room for."""
        paid = np.array([layout.paid_replicas for layout in self._layouts], np.float64)
        return paid.take(self._places[..., -1])

    @property
    def mean_replicas(self) -> Floats:
        return _mean_over_time(self._replicas_by_cell, self._sizes)

    @property
    def mean_size(self) -> Floats:
        """The mean of the replicas with their spares."""
        with_spares = np.array([layout.size for layout in self._layouts], np.float64)
        return _mean_over_time(with_spares.take(self._places), self._sizes)

    @cached_property
    def nodes(self) -> Floats:
        """The nodes in each cell."""
        return np.array([layout.nodes for layout in self._layouts], np.float64).take(self._places)

    def given_back(self, committed: Floats) -> Floats:
        """Returns the nodes that are given back in a month, of those above the committed ones."""
        nodes = self.nodes
        dropped = np.zeros(nodes.shape)  # when the fleet falls from a cell to the one below
        np.subtract(nodes[..., 1:], nodes[..., :-1], out=dropped[..., 1:])
        dropped *= self._sizes.falls
        dropped *= nodes > committed[..., None]
        return np.asarray(dropped.sum(axis=-1))


class MonthlyFleet(NamedTuple):
    """A fleet by draw and month, with its cells summed up. The names are those of `Usage`."""

    replicas: Floats
    paid_replicas: Floats  # on the peak's nodes
    peak_nodes: Floats
    running_nodes: Floats
    committed_nodes: Floats
    uncommitted_nodes: Floats
    nodes_given_back: Floats


@dataclass(frozen=True, eq=False)
class Supply:
    flow: Flow
    price: Price  # for its terms; the amounts come as inputs
    siting: Siting
    sizes: Sizes
    limit_rate: float
    cold_start_s: float = 0
    spill: Spill | None = None
    valuation: Valuation = field(default_factory=Valuation)  # by which a size or a commitment costs least

    def peak(self) -> Layout:
        return self.siting.layout(int(self.sizes.replicas(FORECAST)[0, 0, -1]))

    def held(self, demand: Floats, sizing_error: Floats | float = 1) -> Held:
        return Held(self.sizes.replicas(demand, sizing_error), self.sizes, self.siting)

    @property
    def _spot_waste(self) -> float:
        return self.cold_start_s / self.price.spot.interrupted_every_s if self.price.spot else 0

    def _monthly_rents(self) -> tuple[float, float]:
        """Returns what a node costs on demand, with any share on spot, and what it costs when committed to."""
        devices = self.siting.devices_per_node or self.siting.devices_per_replica
        monthly = {}
        for key, rent in self.price.rents.items():
            monthly[key] = rent.per_month * devices if rent.basis == "device" else rent.per_month
        on_demand = monthly["rent"]
        if self.price.spot:
            on_demand += self.price.spot.share * (monthly["spot"] * (1 + self._spot_waste) - on_demand)
        return on_demand, monthly["committed"]

    def _best_commitments(self, nodes: Floats) -> Floats:
        """Returns the best commitment for each draw, over all the months of `nodes`.

        One more node is worth committing to if it would be used for long enough. Each further node is used for less
        time than the last, so this bisects, in all draws at once.
        """
        assert self.price.committed
        on_demand, committed = self._monthly_rents()
        terms = self.price.committed
        months = nodes.shape[1]
        cost_if_committed = committed * self.valuation.of_a_commitment(months_in(terms.term_s), terms.upfront, months)
        weights = self.valuation.weights(months)
        worth_it = np.zeros(len(nodes))
        too_many = nodes.max(axis=(1, 2)) + 1
        while np.any(too_many - worth_it > 1):
            middle = (worth_it + too_many) // 2
            months_used = ((nodes >= middle[:, None, None]) @ self.sizes.shares) @ weights
            saves = months_used * on_demand > cost_if_committed * (1 + LEAST_SAVING)
            worth_it = np.where(saves, middle, worth_it)
            too_many = np.where(saves, too_many, middle)
        return worth_it

    def best_commitment(self, nodes: Floats) -> int:
        """Returns the number of nodes to commit to that costs least. `nodes` is one draw's, by month and cell."""
        assert self.price.committed
        if self.price.rent is None:
            return int(nodes.max())
        return int(self._best_commitments(nodes[None])[0])

    def _commitments(self, nodes: Floats) -> Floats:
        """Commitments are signed a term at a time; with no rent on demand, also whenever the fleet grows."""
        committed = np.zeros(nodes.shape[:2])
        terms = self.price.committed
        if terms is None:
            return committed
        term = months_in(terms.term_s)
        for first in range(0, nodes.shape[1], term):
            months = slice(first, first + term)
            if self.price.rent is None:
                committed[:, months] = np.maximum.accumulate(nodes[:, months, -1], axis=1)
            elif terms.nodes:
                committed[:, months] = terms.nodes
            else:
                # A term that begins within the horizon is chosen for the horizon, however far a caller looks ahead.
                end = min(first + term, self.flow.months) if first < self.flow.months else first + term
                committed[:, months] = self._best_commitments(nodes[:, first:end])[:, None]
        return committed

    def _summed_up(self, held: Held, planned: Usage | None) -> MonthlyFleet:
        peak_nodes = held.nodes[..., -1].copy()  # a view would keep all the cells in memory
        if planned is None or self.price.committed is None:
            committed = self._commitments(held.nodes)
        else:
            committed = np.broadcast_to(planned.committed_nodes[:, : peak_nodes.shape[1]], peak_nodes.shape)
        if self.price.committed and self.price.rent is None:
            committed = np.maximum(committed, peak_nodes)
        above = held.nodes - committed[..., None]
        return MonthlyFleet(
            replicas=held.replicas,
            paid_replicas=held.paid_replicas,
            peak_nodes=peak_nodes,
            running_nodes=_mean_over_time(held.nodes, self.sizes),
            committed_nodes=committed,
            uncommitted_nodes=_mean_over_time(np.maximum(above, 0, out=above), self.sizes),
            nodes_given_back=held.given_back(committed),
        )

    def _fleet(self, demand: Floats, sizing_error: Floats | float, planned: Usage | None) -> MonthlyFleet:
        """This goes a few draws at a time, since a fleet that scales has about a hundred cells in each month."""
        sizing_errors = np.broadcast_to(sizing_error, demand.shape)
        draws, months = demand.shape
        draws_at_once = max(_CELLS_AT_ONCE // (months * len(self.sizes.shares)), 1)
        parts = []
        for first in range(0, draws, draws_at_once):
            rows = slice(first, first + draws_at_once)
            parts.append(self._summed_up(self.held(demand[rows], sizing_errors[rows]), planned))
        return MonthlyFleet(*map(np.concatenate, zip(*parts, strict=True)))

    def _rented(self, usage: Usage, fleet: MonthlyFleet) -> Usage:
        committed = fleet.committed_nodes
        term = months_in(self.price.committed.term_s) if self.price.committed else 1
        months_into_term = np.arange(committed.shape[1]) % term
        months_to_go = term - months_into_term
        newly_committed = np.where(months_into_term == 0, committed, np.diff(committed, prepend=0))
        return replace(
            usage,
            nodes=committed + fleet.uncommitted_nodes,
            committed_nodes=committed,
            uncommitted_nodes=fleet.uncommitted_nodes,
            nodes_given_back=fleet.nodes_given_back,
            spot_waste=self._spot_waste,
            node_months_signed=newly_committed * months_to_go,
            node_months_left=committed * (months_to_go - 1),
        )

    def owned(self, usage: Usage, planned: Usage | None, lives: Floats | None = None) -> Usage:
        """Nodes are bought a lead time ahead and stay for their life. Then those still needed are replaced.

        `lives` has the months of that life for each draw, where they are not the price's.
        """
        assert self.price.own
        lead = months_in(self.price.own.lead_time_s)
        needed = usage.peak_nodes
        draws, months = needed.shape
        nodes, bought, sold, lives_left = np.zeros((4, draws, months))
        life = np.full(draws, months_in(self.price.own.life_s)) if lives is None else np.ceil(lives).astype(np.int64)
        shortest_life = life.min()
        life_left_by_age = np.maximum(1 - np.arange(months, 0, -1) / life[:, None], 0)  # the oldest first
        kept = np.zeros(draws)
        for month in range(months):
            if month >= shortest_life:
                worn_out = np.flatnonzero(life <= month)
                sold[worn_out, month] = bought[worn_out, month - life[worn_out]]
                kept = kept - sold[:, month]
            wanted = needed[:, month : month + lead + 1].max(axis=1)
            if planned and month == 0:
                wanted = np.maximum(wanted, planned.nodes[0, 0])
            nodes[:, month] = np.maximum(wanted, kept)
            bought[:, month] = nodes[:, month] - kept
            kept = nodes[:, month]
            lives_left[:, month] = np.einsum("ij,ij->i", bought[:, : month + 1], life_left_by_age[:, -(month + 1) :])
        return replace(usage, nodes=nodes, nodes_bought=bought, nodes_sold=sold, node_lives_left=lives_left)

    def serving(self, replicas: Floats, demand: Floats, sizing_error: Floats | float = 1) -> Usage:
        """Returns the requests, the share of them that overflows from so many replicas, and the work of the rest."""
        api_share = self.spill.mean_share(replicas, demand * sizing_error) if self.spill else np.zeros(demand.shape)
        busy_replicas = self.flow.mean_rate * demand * (1 - api_share) * sizing_error / self.limit_rate
        layout = self.siting.layout(1)
        return replace(
            self.flow.usage(demand),
            api_share=api_share,
            replicas=replicas,
            busy_nodes=busy_replicas * layout.devices_per_replica / layout.devices_per_node,
        )

    def usage(self, demand: Floats, sizing_error: Floats | float = 1, planned: Usage | None = None) -> Usage:
        """With `planned`, its commitments and first purchase stand, whatever the demand turns out to be."""
        fleet = self._fleet(demand, sizing_error, planned)
        usage = self.serving(fleet.replicas, demand, sizing_error)
        usage = replace(usage, peak_nodes=fleet.peak_nodes, running_nodes=fleet.running_nodes)
        usage = self.owned(usage, planned) if self.price.own else self._rented(usage, fleet)
        most_nodes = np.maximum(usage.peak_nodes, usage.nodes)
        return replace(usage, paid_replicas=np.round(fleet.paid_replicas * most_nodes / usage.peak_nodes))

    def at_utilization(self, share: float) -> "Supply":
        """Returns the same peak fleet with more or less to do. One that scales holds more or less of it."""
        demand = share * self.peak().replicas * self.limit_rate / self.flow.mean_rate
        return replace(
            self,
            flow=replace(self.flow, mean_rate=self.flow.mean_rate * demand),
            sizes=self.sizes.busier(demand),
            spill=replace(self.spill, loads=self.spill.loads * demand) if self.spill else None,
        )
