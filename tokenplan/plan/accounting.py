"""One candidate's books: its cost month by month, in cash, at other loads, and under uncertainty."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import asdict, replace

from tokenplan.inputs.case import Case
from tokenplan.plan.pricing import plain_lines, priced, total_of
from tokenplan.scenarios.records.accounts import BridgeStep, Cash, Commitment, Exposure, Month, Spread, Working, Year
from tokenplan.scenarios.records.projections import Range
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.schema.documents import CandidatePlan, Priced
from tokenplan.simulator.cost import lines
from tokenplan.simulator.cost.bridge import LEVELS, bridge_of
from tokenplan.simulator.cost.inputs import values_of
from tokenplan.simulator.cost.lines import Usage
from tokenplan.simulator.cost.risk import FLEET, LUCK, Outlook, Uncertain
from tokenplan.simulator.cost.supply import FORECAST, Flow, Supply, months_in
from tokenplan.simulator.kernel.arrays import Floats

_MONTHS_AHEAD = 120
_DEMANDS = np.geomspace(0.01, 100, 161)
_SLOWEST = 2.0  # times the fleet, where the slow end of its range has none


def flow_of(case: Case, lengths: Lengths) -> Flow:
    cached = 0 if case.lengths.shared_tokens is None else float(case.lengths.shared_tokens.mean())
    inputs, outputs = float(lengths.input_tokens.mean()), float(lengths.output_tokens.mean())
    return Flow(case.demand.mean_rate, inputs, min(cached, inputs), outputs, len(case.demand.traffic.monthly_factors))


@dataclass(frozen=True)
class Books:
    case: Case
    flow: Flow
    supply: Supply | None = None  # None for a per-token API
    flat_out_rate: float = 0
    peak_load: float = 0  # of the busiest window, in replicas at their limit

    @cached_property
    def prices(self) -> dict[str, float]:
        return values_of(self.case.inputs)

    def usage(self, demand: Floats, luck: Floats | float = 1, planned: Usage | None = None) -> Usage:
        return self.supply.usage(demand, luck, planned) if self.supply else self.flow.usage(demand)

    @cached_property
    def factors(self) -> Floats:
        return np.array([self.case.demand.traffic.monthly_factors])

    @cached_property
    def planned(self) -> Usage:
        return self.usage(self.factors)

    @property
    def mean_cost(self) -> float:
        return float(np.mean(lines.cost_of(self.prices, self.planned)))

    @property
    def most_kw(self) -> float | None:
        most = float(np.max(self.planned.peak_nodes))
        return lines.kilowatts(self.prices, most, most)

    def priced(self) -> Priced:
        first = self.planned.of_month(0)
        return priced(self.case.price, self.prices, first, self.supply, self.case.finance.output_to_input)

    def bridge_replicas(self) -> dict[str, float]:
        if (supply := self.supply) is None:
            return {}
        held, paid = supply.held(FORECAST), self.priced().mean_paid_replicas or 0
        serving, load = float(held.mean_replicas[0, 0]), self.flow.mean_rate / supply.limit_rate
        busy = min(load * (1 - self.planned.of_month(0).api_share), serving)
        bursts = float(np.clip(load * float(held.replicas[0, 0]) / self.peak_load, busy, serving))
        flat_out = busy * supply.limit_rate / self.flat_out_rate
        return dict(zip(LEVELS, (flat_out, busy, bursts, serving, float(held.mean_size[0, 0]), paid), strict=True))

    def bridge(self) -> list[BridgeStep]:
        first = self.planned.of_month(0)
        steps = bridge_of(self.prices, first, self.bridge_replicas(), lines.cost_of(self.prices, first))
        return [BridgeStep(name, float(cost), float(cost) / first.output_tokens * 1e6) for name, cost in steps.items()]

    def months(self) -> list[Month]:
        months = []
        for index, factor in enumerate(self.factors[0].tolist()):
            usage = self.planned.of_month(index)
            cost = total_of(own := plain_lines(self.prices, usage))
            months.append(
                Month(
                    month=index + 1,
                    mean_rate=factor * self.flow.mean_rate,
                    replicas=round(usage.replicas) or None,
                    paid_replicas=round(usage.paid_replicas) or None,
                    cost_per_month=cost,
                    cost_per_m_output_tokens=cost / usage.output_tokens * 1e6,
                    cash=float(lines.cash_of(self.prices, usage, own)),
                    lines=own,
                    usage={name: value for name, value in vars(usage).items() if value},
                )
            )
        return months

    def cash(self, months: list[Month]) -> Cash:
        prices, rate, last = self.prices, self.case.finance.discount_rate, self.planned.of_month(-1)
        left = float(lines.value_left(prices, last))
        years = [
            Year(
                year=first // 12 + 1,
                months=len(own := months[first : first + 12]),
                cost=sum(month.cost_per_month for month in own),
                cash=sum(month.cash for month in own),
                cost_of_leaving=float(lines.cost_of_leaving(prices, self.planned.of_month(own[-1].month - 1))),
            )
            for first in range(0, len(months), 12)
        ]
        flows = [*(month.cash for month in months), -left]
        return Cash(
            up_front=float(lines.paid_ahead(prices, self.planned.of_month(0))),
            years=years,
            total=sum(month.cash for month in months),
            owed_from_the_start=float(lines.owed_from_the_start(prices, self.planned.of_month(0))),
            total_commitment=float(np.sum(lines.commitment_of(prices, self.planned))),
            value_left=left,
            npv=None if rate is None else sum(cash / (1 + rate) ** (n / 12) for n, cash in enumerate(flows)),
        )

    def cash_ahead(self) -> list[float]:
        """Prepaid rent counts as it is used, or a rival's next term would pass for a payback."""
        usage = self.usage(np.pad(self.factors, ((0, 0), (0, _MONTHS_AHEAD - self.flow.months)), "edge"))
        cash = lines.cash_of(self.prices, usage, lines.lines_of(self.prices, usage))[0]
        prepaid = lines.prepaid_left(self.prices, usage)
        return list(map(float, cash if prepaid is None else cash - np.diff(prepaid[0], prepend=0)))

    def commitment(self) -> Commitment | None:
        supply, terms = self.supply, self.case.price.committed
        if supply is None or terms is None:
            return None
        factors = self.factors[:, : months_in(terms.term_s)]
        nodes = supply.held(factors).nodes[0]
        best = supply.best_commitment(nodes)

        def cost_with(committed: int) -> float:
            planned = Usage(**vars(self.planned) | {"committed_nodes": np.full(factors.shape, committed)})
            return float(np.mean(lines.cost_of(self.prices, supply.usage(factors, planned=planned))))

        return Commitment(
            nodes=round(self.planned.of_month(0).committed_nodes),
            best_nodes=best,
            best_share=best / float(nodes.max()),
            best_saving_per_month=cost_with(0) - cost_with(best) if self.case.price.rent else None,
        )

    def _per_million(self, usage: Usage) -> Floats:
        """Over the horizon, like the rank."""
        costs = np.broadcast_to(lines.cost_of(self.prices, usage), usage.output_tokens.shape)
        return np.asarray(costs.sum(axis=1) / usage.output_tokens.sum(axis=1) * 1e6)

    def by_utilization(self, planned: float) -> list[tuple[float, float]]:
        """Of the first month's peak fleet and commitments, held for the whole horizon."""
        assert self.supply
        level = np.ones(self.factors.shape)
        signed = self.usage(level)
        return [
            (share, float(self._per_million(self.supply.at_utilization(share).usage(level, planned=signed))[0]))
            for share in sorted({planned, *(percent / 100 for percent in range(5, 101, 5))})
        ]

    def by_demand(self) -> list[tuple[float, float]]:
        """By the first month's rate, with a fleet planned afresh for each."""
        parts = np.array_split(_DEMANDS[:, None] * self.factors, self.flow.months // 12 + 1)
        each = np.concatenate([self._per_million(self.usage(part)) for part in parts])
        return [
            (float(f"{rate:.6g}"), float(f"{cost:.6g}"))
            for rate, cost in zip(_DEMANDS * self.flow.mean_rate, each, strict=True)
        ]

    def luck(self, interval: Range | None) -> tuple[float, float]:
        """What multiplies the need for replicas at each end of the fixed fleet's range."""
        if interval is None or self.supply is None or self.supply.spill:
            return 1, 1
        need = self.supply.sizes.needs[1]
        low, high = (
            1 if end == math.ceil(need) else (end - 0.5) / need
            for end in (interval.low, interval.high or _SLOWEST * need + 0.5)
        )
        return low, high

    def outlook(self, interval: Range | None) -> Outlook:
        ranges = [*self.case.ranges, Uncertain(FLEET, {LUCK: self.luck(interval)})]
        growth = self.case.demand.traffic.growth or 0
        return Outlook(
            self.prices, lambda demand, luck: self.usage(demand, luck, self.planned), growth, self.flow.months, ranges
        )

    def risks(self) -> list[Exposure]:
        rate, found = self.prices.get("exchange_rate", 1), []
        for name, risk in self.case.price.risks.items():
            chance, amount = (risk.probability, risk.amount and rate * risk.amount) if risk else (None, None)
            cost = None if chance is None or amount is None else chance * amount / self.flow.months
            found.append(Exposure(name, chance, amount, cost))
        return found


def _spread(draws: Floats) -> Spread:
    return Spread(*np.percentile(draws, [10, 50, 90]).tolist())


def _with_fleet_figures(plan: CandidatePlan, books: Books, supply: Supply, interval: Range) -> CandidatePlan:
    ends = books.usage(np.repeat(books.factors, 2, axis=0), np.array(books.luck(interval))[:, None])
    (few, many), (low, high) = ends.replicas[:, 0].tolist(), lines.cost_of(books.prices, ends)[:, 0].tolist()
    share = books.flow.mean_rate / supply.limit_rate / supply.peak().replicas
    return replace(
        plan,
        replicas_for_mean_load=min(math.ceil(books.peak_load), supply.peak().replicas),
        replicas_range=None if supply.spill else Range(round(few), interval.high and round(many)),
        cost_per_month_range=None if supply.spill else Range(low, interval.high and high),
        overflow_share=books.planned.of_month(0).api_share if supply.spill else None,
        flat_out_tokens_per_s=books.flat_out_rate * books.flow.output_tokens,
        peak_utilization=share,
        cost_by_utilization=books.by_utilization(share),
        commitment=books.commitment(),
    )


def accounted(plan: CandidatePlan, books: Books, interval: Range | None) -> CandidatePlan:
    """`interval` is that of the fixed fleet's replicas."""
    case, months, outlook = books.case, books.months(), books.outlook(interval)
    costs, per_m = outlook.draws(case.seed, zlib.crc32(case.name.encode()))
    plan = replace(
        plan,
        **asdict(books.priced()),
        inputs=case.inputs,
        bridge=books.bridge(),
        bridge_replicas=books.bridge_replicas(),
        months=months,
        mean_cost_per_month=books.mean_cost,
        cash=books.cash(months),
        mean_cost_spread=_spread(costs),
        cost_per_m_spread=_spread(per_m),
        drivers=outlook.drivers(),
        risks=books.risks(),
        cost_by_demand=books.by_demand(),
        working=Working(
            costs.tolist(), books.cash_ahead(), months_in(case.price.own.life_s) if case.price.own else None
        ),
    )
    return _with_fleet_figures(plan, books, books.supply, interval) if books.supply and interval else plan
