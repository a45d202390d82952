"""Placing replicas on whole nodes in equal zones, with the spares that a loss calls for."""

import math
from dataclasses import dataclass

from tokenplan.scenarios.fleet import Loss


@dataclass(frozen=True)
class Layout:
    replicas: int  # serving, at the peak
    spares: int
    zones: int
    devices_per_replica: int
    devices_per_node: int

    @property
    def _slots_per_unit(self) -> int:
        """A unit is one node, or the nodes that one replica spans."""
        return max(self.devices_per_node // self.devices_per_replica, 1)

    @property
    def _units(self) -> int:
        per_zone = math.ceil((self.replicas + self.spares) / self.zones)
        return self.zones * math.ceil(per_zone / self._slots_per_unit)

    @property
    def nodes(self) -> int:
        return self._units * math.ceil(self.devices_per_replica / self.devices_per_node)

    @property
    def devices(self) -> int:
        return self.nodes * self.devices_per_node

    @property
    def paid_replicas(self) -> int:
        return self._units * self._slots_per_unit

    def survives_nodes(self, count: int) -> bool:
        """With replicas spread evenly, and the fullest nodes lost."""
        each, fuller = divmod(self.replicas + self.spares, self._units)
        return count * each + min(count, fuller) <= self.spares


def lay_out(replicas: int, loss: Loss, zones: int, devices_per_replica: int, devices_per_node: int | None) -> Layout:
    """The fewest spares that leave `replicas` serving after the loss."""

    def with_spares(spares: int, zones: int = zones) -> Layout:
        return Layout(replicas, spares, zones, devices_per_replica, devices_per_node or devices_per_replica)

    if loss.unit == "region":
        return with_spares(replicas, 2 * zones)
    if loss.unit == "zone":
        return with_spares(zones * math.ceil(replicas / (zones - loss.count)) - replicas)
    spares = loss.count
    while loss.unit == "node" and not with_spares(spares).survives_nodes(loss.count):
        spares += 1
    return with_spares(spares)
