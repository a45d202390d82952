"""A month's cost, line by line. A line that the price does not state is None, never zero."""

from dataclasses import dataclass

from tokenplan.scenarios.prices import Price
from tokenplan.scenarios.units import MONTH_HOURS, MONTH_S
from tokenplan.simulator.layout import Layout

LINES = ("hardware", "hosting", "software", "energy", "networking", "operations", "engineering")


@dataclass(frozen=True)
class Cost:
    lines: dict[str, float | None]
    output_tokens: float  # in a month

    @property
    def per_month(self) -> float:
        return sum(amount for amount in self.lines.values() if amount is not None)

    @property
    def per_m_output_tokens(self) -> float:
        return self.per_month / self.output_tokens * 1e6


def _times(count: float, amount: float | None) -> float | None:
    return None if amount is None else count * amount


def _fleet_lines(price: Price) -> dict[str, float | None]:
    one_off = price.engineering
    engineering = one_off.once * MONTH_S / one_off.over_s if one_off else None
    return {"networking": price.networking, "operations": price.operations, "engineering": engineering}


def _hardware(price: Price, layout: Layout) -> float:
    if price.own:
        return layout.nodes * (price.own.purchase - price.own.resale) * MONTH_S / price.own.life_s
    assert price.rent
    return price.rent.per_month * (layout.devices if price.rent.basis == "device" else layout.nodes)


def _energy(price: Price, layout: Layout, utilization: float) -> float | None:
    if (power := price.power) is None:
        return None
    load = layout.replicas * utilization * layout.devices_per_replica / layout.devices
    node_kw = power.idle_kw + (power.busy_kw - power.idle_kw) * load
    return layout.nodes * node_kw * power.pue * MONTH_HOURS * power.per_kwh


def fleet_cost(price: Price, layout: Layout, tokens_per_s: float, utilization: float) -> Cost:
    """`tokens_per_s` is one replica's output within the SLA, and `utilization` the share of that which is used."""
    lines = {
        "hardware": _hardware(price, layout),
        "hosting": _times(layout.nodes, price.hosting),
        "software": _times(layout.nodes, price.software),
        "energy": _energy(price, layout, utilization),
    }
    return Cost(lines | _fleet_lines(price), layout.replicas * tokens_per_s * utilization * MONTH_S)


def api_cost(price: Price, input_tokens_per_s: float, output_tokens_per_s: float) -> Cost:
    """A per-token API's bill is its `hosting` line. Prompts are taken to be uncached."""
    assert price.per_million
    bill = (
        (input_tokens_per_s * price.per_million.input + output_tokens_per_s * price.per_million.output) * MONTH_S / 1e6
    )
    return Cost(dict.fromkeys(LINES) | {"hosting": bill} | _fleet_lines(price), output_tokens_per_s * MONTH_S)
