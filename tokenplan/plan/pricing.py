"""A month's cost as its document, the same for a plan and for `tokenplan cost`."""

from datetime import date

from msgspec.structs import replace

from tokenplan.scenarios.records.accounts import Lines, Split
from tokenplan.scenarios.study.failures import Loss
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.scenarios.study.prices import Finance, Price
from tokenplan.scenarios.units import MONTH_S
from tokenplan.schema.documents import Priced
from tokenplan.simulator.cost.inputs import inputs_of, values_of
from tokenplan.simulator.cost.lines import Prices, Usage, kilowatts, lines_of
from tokenplan.simulator.cost.supply import FORECAST, Flow, Supply
from tokenplan.simulator.fleet.sizes import Sizes
from tokenplan.simulator.runtime.layout import Siting

STALE_AFTER_DAYS = 180
_USUAL_HORIZON = 12  # months


def stale_price(price: Price) -> list[str]:
    if price.as_of is None or (days := (date.today() - price.as_of).days) <= STALE_AFTER_DAYS:
        return []
    return [f"The price is stale: it is of {price.as_of}, {days:,} days ago. Get a current quote."]


def plain_lines(prices: Prices, usage: Usage) -> Lines:
    return {name: None if amount is None else float(amount) for name, amount in lines_of(prices, usage).items()}


def total_of(lines: Lines) -> float:
    return sum(amount for amount in lines.values() if amount is not None)


def split_of(cost: float, usage: Usage, output_to_input: float) -> Split:
    """The rule of Google's GKE recommender, in which an output token is worth so many input tokens."""
    output = cost / (usage.output_tokens + usage.input_tokens / output_to_input) * 1e6
    return Split(output / output_to_input, output)


def priced(price: Price, prices: Prices, usage: Usage, supply: Supply | None, output_to_input: float) -> Priced:
    """`usage` is the first month's."""
    cost = total_of(lines := plain_lines(prices, usage))
    found = Priced(
        output_tokens_per_month=usage.output_tokens,
        cost_per_month=cost,
        cost_per_m_output_tokens=cost / usage.output_tokens * 1e6,
        cost_per_k_requests=cost / usage.requests * 1000,
        split_per_m=split_of(cost, usage, output_to_input),
        lines=lines,
        included=[line for line in price.included if lines[line] is None],
    )
    if supply is None:
        return found
    layout, mean_replicas = supply.peak(), float(supply.held(FORECAST).mean_replicas[0, 0])
    busy_replicas = usage.busy_nodes * layout.devices_per_node / layout.devices_per_replica
    mean_paid_replicas = layout.paid_replicas * usage.nodes / layout.nodes
    kw = kilowatts(prices, usage.running_nodes, usage.busy_nodes)
    return replace(
        found,
        replicas=layout.replicas,
        spares=layout.spares,
        paid_replicas=round(usage.paid_replicas),
        mean_replicas=mean_replicas,
        mean_paid_replicas=mean_paid_replicas,
        nodes=round(max(usage.nodes, usage.peak_nodes)),
        zones=layout.zones,
        devices_per_replica=layout.devices_per_replica,
        survives_one_node=layout.survives(Loss(1, "node")),
        output_tokens_per_s=supply.limit_rate * supply.flow.output_tokens,
        utilization=busy_replicas / mean_replicas,
        paid_utilization=busy_replicas / mean_paid_replicas,
        tokens_per_joule=usage.output_tokens * (1 - usage.api_share) / (kw * 1000 * MONTH_S) if kw else None,
        peak_kw=kilowatts(prices, usage.peak_nodes, usage.peak_nodes),
    )


def price_figures(
    price: Price, siting: Siting, replicas: int, utilization: float, tokens_per_s: float, inputs_per_s: float | None
) -> Priced:
    """Of a fixed fleet whose requests are not known, so each output token stands for one."""
    flow = Flow(replicas * tokens_per_s * utilization, (inputs_per_s or 0) / tokens_per_s, 0, 1, _USUAL_HORIZON)
    supply = Supply(flow, price, siting, Sizes.fixed({1: replicas}), tokens_per_s, Fleet().cold_start_s)
    prices = values_of(inputs_of(price, siting.devices_per_replica))
    found = priced(price, prices, supply.usage(FORECAST).of_month(0), supply, Finance().output_to_input)
    return replace(found, cost_per_k_requests=None, split_per_m=found.split_per_m if inputs_per_s else None)
