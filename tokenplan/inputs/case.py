"""One candidate in one scenario: all that its plan needs. It goes to other processes, so holds no address or key."""

from dataclasses import dataclass

from tokenplan.scenarios.records.accounts import Assumption, Input
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.scenarios.study.prices import Finance, Price
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.schema.documents import Source
from tokenplan.simulator.cost.risk import Uncertain
from tokenplan.simulator.traffic.demand import Demand


@dataclass(frozen=True)
class Case:
    name: str
    source: Source
    model: str
    engine: str | None
    price: Price
    inputs: list[Input]  # the price, and the bill of any API that takes the overflow
    overflow: str | None
    ranges: list[Uncertain]
    finance: Finance
    devices_per_replica: int
    fleet: Fleet
    demand: Demand
    rules: tuple[Rule, ...]
    search: Search
    seed: int
    lengths: Lengths
    kinds: tuple[str, ...]  # the classes of a mix
    prefix_tokens: tuple[int, ...]  # that all prompts of each class share
    own_prompts: bool
    has_tokenizer: bool
    replay: bool = False
    metered: tuple[Assumption, ...] = ()  # measurements that stand in for defaults
    warnings: tuple[str, ...] = ()  # about those

    @property
    def peak_rate(self) -> float:
        """Of the busiest minute, in the first month."""
        return self.demand.busiest_rate(60, self.fleet.window_s)
