"""The spares that cover cold caches. After a loss, the survivors prefill again every session that has moved to them.

The loss is tried at the peak, between bursts, with the lost replicas drained. So what is judged is the moved sessions,
and not the requests that go to a dead replica before it is noticed, which no spare can save.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from tokenplan.scenarios.bisection import smallest
from tokenplan.scenarios.study.failures import Loss
from tokenplan.simulator.fleet.sizing import Service
from tokenplan.simulator.runtime import outages
from tokenplan.simulator.runtime.layout import Siting

_FEW_SPARES = 8  # that any fleet may be given
_SIZES = 32
_MOST_TIMES = 16  # the fleet, up to which its spares are worked out size by size


def _spares(siting: Siting, replicas: int) -> int:
    return siting.layout(replicas).spares - siting.standbys


@dataclass(frozen=True)
class Failover:
    service: Service
    replicas: int  # the fixed fleet
    _tried: dict[tuple[int, int, bool], bool] = field(default_factory=dict)

    def _bears(self, siting: Siting, spares: int, *, once_settled: bool) -> bool:
        layout = replace(siting, standbys=0, least_spares=((self.replicas, spares),)).layout(self.replicas)
        places = layout.places()
        lost = outages.fullest(places, siting.loss)
        before = layout.size - len(outages.fullest(places, Loss(siting.nodes_in_maintenance, "node"), spared=lost))
        after = before - len(lost)
        change = before, after, once_settled
        if change not in self._tried:
            peak_s = self.service.demand.peak_s
            self._tried[change] = self.service.bears_change(peak_s, before, after, once_settled=once_settled)
        return self._tried[change]

    def _enough(self, siting: Siting) -> int:
        """Where the moved sessions break the SLA on any fleet, the spares are for the survivors to recover."""
        least = _spares(siting, self.replicas)
        most = max(2 * (least + self.replicas), _FEW_SPARES)
        for once_settled in (False, True):

            def bears(spares: int, once_settled: bool = once_settled) -> bool:
                return self._bears(siting, spares, once_settled=once_settled)

            if bears(least):
                return least
            if bears(most):
                return smallest(bears, least + 1, most, least + 1) or most
        return least

    def covered(self, siting: Siting) -> Siting:
        """Returns the siting with enough spares. At any other size, they are as many times what the loss takes."""
        if not siting.loss.count:
            return siting
        enough = self._enough(siting)
        if enough == _spares(siting, self.replicas):
            return siting
        for_the_loss = replace(siting, least_spares=())
        times = enough / _spares(for_the_loss, self.replicas)
        sizes = {self.replicas, *(size for size, _ in siting.least_spares)}
        sizes |= {round(size) for size in np.geomspace(1, _MOST_TIMES * self.replicas, _SIZES)}
        least_spares = [
            (size, max(math.ceil(round(times * _spares(for_the_loss, size), 9)), siting.spares_at_least(size)))
            for size in sorted(sizes)
        ]
        return replace(siting, least_spares=tuple(least_spares))
