"""What a candidate must hold and run for any demand: the quantities that prices multiply.

Everything here takes a table of multiples of the forecast, with a row for each draw and a column for each month.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from tokenplan.scenarios.study.prices import Price
from tokenplan.scenarios.units import MONTH_S
from tokenplan.simulator.cost.lines import Usage
from tokenplan.simulator.cost.spill import Spill
from tokenplan.simulator.fleet.sizes import Sizes
from tokenplan.simulator.kernel.arrays import Floats
from tokenplan.simulator.runtime.layout import Layout, Siting

FORECAST = np.ones((1, 1))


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

    def usage(self, demand: Floats) -> Usage:
        """Of a per-token API."""
        requests = self.mean_rate * MONTH_S * demand
        tokens = {name: requests * getattr(self, name) for name in ("input_tokens", "cached_tokens", "output_tokens")}
        month = np.broadcast_to(np.arange(1.0, demand.shape[1] + 1), demand.shape)
        return Usage(month=month, months=self.months, requests=requests, api_share=1, **tokens)


@dataclass(frozen=True, eq=False)
class Held:
    """By draw and month; `nodes` and `given_back` also by cell."""

    replicas: Floats
    paid_replicas: Floats
    mean_replicas: Floats
    mean_size: Floats  # with the spares
    nodes: Floats
    given_back: Floats


@dataclass(frozen=True, eq=False)
class Supply:
    flow: Flow
    price: Price  # for its terms; the amounts come as inputs
    siting: Siting
    sizes: Sizes
    limit_rate: float
    cold_start_s: float = 0
    spill: Spill | None = None
    live_shares: tuple[Floats, Floats] = (np.ones(1), np.ones(1))  # of the replicas, and the chance of each

    def peak(self) -> Layout:
        return self.siting.layout(int(self.sizes.replicas(FORECAST)[0, 0, -1]))

    def held(self, demand: Floats, luck: Floats | float = 1) -> Held:
        replicas, shares = self.sizes.replicas(demand, luck), self.sizes.shares
        counts, places = np.unique(replicas, return_inverse=True)
        layouts, places = [self.siting.layout(count) for count in counts.tolist()], places.reshape(replicas.shape)
        sizes, nodes, paid = np.array([(one.size, one.nodes, one.paid_replicas) for one in layouts], np.float64).T
        nodes = nodes[places]
        given_back = np.diff(nodes, prepend=nodes[..., :1]) * self.sizes.falls
        serving, size = (np.round(table @ shares, 9) for table in (replicas, sizes[places]))
        return Held(replicas[..., -1].astype(np.float64), paid[places[..., -1]], serving, size, nodes, given_back)

    def best_commitment(self, nodes: Floats) -> int:
        """For months by cells. One more node is worth committing to if it would be used for long enough."""
        price = self.price
        assert price.committed
        if price.rent is None:
            return int(nodes.max())
        devices = self.siting.devices_per_node or self.siting.devices_per_replica
        monthly = {key: r.per_month * (devices if r.basis == "device" else 1) for key, r in price.rents.items()}
        if spot := price.spot:
            monthly["rent"] += spot.share * (monthly["spot"] * (1 + self._spot_waste) - monthly["rent"])
        levels = np.unique(nodes)
        used = np.array([((nodes >= level) @ self.sizes.shares).mean() for level in levels])
        return int(levels[used * monthly["rent"] > monthly["committed"]].max(initial=0))

    def commitments(self, nodes: Floats) -> Floats:
        """By month. They are signed a term at a time; with no rent on demand, also whenever the fleet grows."""
        if (committed := self.price.committed) is None:
            return np.zeros(len(nodes))
        terms = np.split(nodes, range(term := months_in(committed.term_s), len(nodes), term))
        if self.price.rent is None:
            return np.concatenate([np.maximum.accumulate(months[:, -1]) for months in terms])
        return np.concatenate(
            [np.full(len(months), committed.nodes or self.best_commitment(months)) for months in terms]
        )

    @property
    def _spot_waste(self) -> float:
        return self.cold_start_s / self.price.spot.interrupted_every_s if self.price.spot else 0

    def _rented(self, usage: Usage, held: Held, planned: Usage | None) -> Usage:
        if planned is None:
            committed = np.array([self.commitments(row) for row in held.nodes])
        else:
            committed = np.broadcast_to(planned.committed_nodes[:, : held.nodes.shape[1]], held.replicas.shape)
        if self.price.committed and self.price.rent is None:
            committed = np.maximum(committed, held.nodes[..., -1])
        above = held.nodes - committed[..., None]
        uncommitted = np.round(np.maximum(above, 0) @ self.sizes.shares, 9)
        term = months_in(self.price.committed.term_s) if self.price.committed else 1
        into_term = np.arange(committed.shape[1]) % term
        added = np.where(into_term == 0, committed, np.diff(committed, prepend=0))
        return replace(
            usage,
            nodes=committed + uncommitted,
            committed_nodes=committed,
            uncommitted_nodes=uncommitted,
            nodes_given_back=(held.given_back * (above > 0)).sum(axis=-1),
            spot_waste=self._spot_waste,
            node_months_signed=added * (term - into_term),
            node_months_left=committed * (term - into_term - 1),
        )

    def _owned(self, usage: Usage, planned: Usage | None) -> Usage:
        """Nodes are bought a lead time ahead and stay for their life. Then those still needed are replaced."""
        own, needed = self.price.own, usage.peak_nodes
        assert own
        life, lead = months_in(own.life_s), months_in(own.lead_time_s)
        nodes, bought, sold, lives_left = np.zeros((4, *needed.shape))
        kept = np.zeros(len(needed))
        for month in range(needed.shape[1]):
            sold[:, month] = bought[:, month - life] if month >= life else 0
            kept = kept - sold[:, month]
            signed = planned.nodes[0, 0] if planned and month == 0 else 0
            nodes[:, month] = np.maximum(needed[:, month : month + lead + 1].max(axis=1), np.maximum(kept, signed))
            bought[:, month], kept = nodes[:, month] - kept, nodes[:, month]
            lives_left[:, month] = bought[:, : month + 1] @ np.maximum(1 - np.arange(month + 1, 0, -1) / life, 0)
        return replace(usage, nodes=nodes, nodes_bought=bought, nodes_sold=sold, node_lives_left=lives_left)

    def api_share(self, replicas: Floats, demand: Floats) -> Floats:
        if self.spill is None:
            return np.zeros(demand.shape)
        pairs, places = np.unique(
            np.stack([replicas, np.round(np.log(demand), 3)]).reshape(2, -1), axis=1, return_inverse=True
        )
        each = [
            chance * self.spill.share(pairs[0] * live, np.exp(pairs[1]))
            for live, chance in zip(*self.live_shares, strict=True)
        ]
        return np.asarray(np.sum(each, axis=0)[places.reshape(demand.shape)])

    def usage(self, demand: Floats, luck: Floats | float = 1, planned: Usage | None = None) -> Usage:
        """With `planned`, its commitments and first purchase stand, whatever the demand turns out to be."""
        held, peak = self.held(demand, luck), self.peak()
        api_share = self.api_share(held.replicas / luck, demand)
        busy_replicas = self.flow.mean_rate * demand * (1 - api_share) * luck / self.limit_rate
        usage = replace(
            self.flow.usage(demand),
            api_share=api_share,
            replicas=held.replicas,
            peak_nodes=held.nodes[..., -1],
            running_nodes=np.round(held.nodes @ self.sizes.shares, 9),
            busy_nodes=busy_replicas * peak.devices_per_replica / peak.devices_per_node,
        )
        usage = self._owned(usage, planned) if self.price.own else self._rented(usage, held, planned)
        most_nodes = np.maximum(usage.peak_nodes, usage.nodes)
        return replace(usage, paid_replicas=np.round(held.paid_replicas * most_nodes / usage.peak_nodes))

    def at_utilization(self, share: float) -> "Supply":
        """The same peak fleet with more or less to do. One that scales holds more or less of it."""
        demand = share * self.peak().replicas * self.limit_rate / self.flow.mean_rate
        return replace(
            self,
            flow=replace(self.flow, mean_rate=self.flow.mean_rate * demand),
            sizes=self.sizes.busier(demand),
            spill=self.spill and replace(self.spill, loads=self.spill.loads * demand),
        )
