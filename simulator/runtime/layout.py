"""Placing replicas on whole nodes in equal zones, with the spares that a loss calls for."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.study.failures import NOTHING, Loss, Unit


@dataclass(frozen=True)
class Layout:
    replicas: int  # serving, at the peak
    spares: int
    zones: int  # in all regions
    devices_per_replica: int
    devices_per_node: int
    regions: int = 1
    packed: bool = False  # a fleet that scales fills one node after another, to give them back; others spread evenly

    @property
    def size(self) -> int:
        return self.replicas + self.spares

    @property
    def _slots_per_unit(self) -> int:
        """A unit is one node, or the nodes that one replica spans."""
        return max(self.devices_per_node // self.devices_per_replica, 1)

    @property
    def _units(self) -> int:
        return self.zones * math.ceil(math.ceil(self.size / self.zones) / self._slots_per_unit)

    @property
    def nodes_per_replica(self) -> int:
        return math.ceil(self.devices_per_replica / self.devices_per_node)

    @property
    def nodes(self) -> int:
        return self._units * self.nodes_per_replica

    @property
    def devices(self) -> int:
        return self.nodes * self.devices_per_node

    @property
    def paid_replicas(self) -> int:
        return self._units * self._slots_per_unit

    def _on_fullest(self, nodes: int, zone_sizes: list[int]) -> int:
        """The replicas on so many of the fullest nodes."""
        if not self.packed:
            each, fuller = divmod(sum(zone_sizes), self._units // self.zones * len(zone_sizes))
            return nodes * each + min(nodes, fuller)
        slots = self._slots_per_unit
        full = min(nodes, sum(size // slots for size in zone_sizes))
        return full * slots + sum(sorted((size % slots for size in zone_sizes), reverse=True)[: nodes - full])

    def survives(self, loss: Loss, nodes_out: int = 0) -> bool:
        """With the fullest places lost, and then the fullest nodes out for maintenance."""
        sizes = [len(range(zone, self.size, self.zones)) for zone in range(self.zones)]
        if loss.unit == "zone":
            sizes = sizes[loss.count :]
        elif loss.unit == "region":
            sizes = [size for zone, size in enumerate(sizes) if zone % self.regions]
        if not sizes:
            return False
        lost = self._on_fullest(nodes_out + (loss.count if loss.unit == "node" else 0), sizes)
        return sum(sizes) - lost - (loss.count if loss.unit == "replica" else 0) >= self.replicas

    def places(self) -> dict[Unit, NDArray[np.int64]]:
        """Where each replica stands."""
        replicas = np.arange(self.size)
        zones = replicas % self.zones
        packed_nodes = zones + self.zones * (replicas // self.zones // self._slots_per_unit)
        nodes = packed_nodes if self.packed else replicas % self._units
        return {"replica": replicas, "node": nodes, "zone": zones, "region": zones % self.regions}


@dataclass(frozen=True)
class Siting:
    """What decides the layout of any number of serving replicas."""

    loss: Loss = NOTHING
    zones: int = 1  # in one region
    devices_per_replica: int = 1
    devices_per_node: int | None = None
    nodes_in_maintenance: int = 0
    packed: bool = False
    standbys: int = 0  # on top of all else
    least_spares: tuple[tuple[int, int], ...] = ()  # for some numbers of replicas, in order

    def spares_at_least(self, replicas: int) -> int:
        if not self.least_spares:
            return 0
        sizes, spares = zip(*self.least_spares, strict=True)
        return math.ceil(round(float(np.interp(replicas, sizes, spares)) * max(replicas / sizes[-1], 1), 9))

    def layout(self, replicas: int) -> Layout:
        """The fewest spares that leave `replicas` serving after the loss."""
        return _lay_out(self, replicas)


@lru_cache(maxsize=2**16)
def _lay_out(siting: Siting, replicas: int) -> Layout:
    loss, devices = siting.loss, siting.devices_per_replica
    regions = 2 if loss.unit == "region" else 1
    equal_parts = siting.zones if loss.unit == "zone" else regions
    lost_parts = loss.count if loss.unit in ("zone", "region") else 0
    least = replicas + siting.spares_at_least(replicas)
    size = equal_parts * max(math.ceil(replicas / (equal_parts - lost_parts)), math.ceil(least / equal_parts))
    zones, per_node = regions * siting.zones, siting.devices_per_node or devices
    layout = Layout(replicas, size - replicas, zones, devices, per_node, regions, siting.packed)
    while not layout.survives(loss, siting.nodes_in_maintenance):
        layout = replace(layout, spares=layout.spares + equal_parts)
    return replace(layout, spares=layout.spares + siting.standbys)
