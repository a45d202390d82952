"""report.xlsx. Every cost is a formula over the Inputs sheet, made by running the cost's own code on cell references.

Each formula also carries its value, for viewers that do not recalculate.
"""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import xlsxwriter
from xlsxwriter.utility import xl_rowcol_to_cell

from tokenplan.report.sections import finance, wording
from tokenplan.schema.documents import CandidatePlan, Plan
from tokenplan.simulator.cost import lines
from tokenplan.simulator.cost.arithmetic import Formula
from tokenplan.simulator.cost.bridge import LEVELS, STEPS, bridge_of
from tokenplan.simulator.cost.inputs import LOGGED
from tokenplan.simulator.cost.lines import Usage

_FORMATS: dict[str, dict[str, Any]] = {
    "text": {},
    "title": {"bold": True, "font_size": 14},
    "heading": {"bold": True, "bottom": 1, "text_wrap": True, "valign": "bottom"},
    "input": {"font_color": "#0000c0", "bg_color": "#fff8e5"},
    "money": {"num_format": "#,##0.00", "align": "right"},
    "total": {"num_format": "#,##0.00", "bold": True, "top": 1},
    "price": {"num_format": "0.0000", "align": "right"},
    "quantity": {"num_format": "#,##0.00", "font_color": "#595959"},
}
_QUANTITIES = [field.name for field in fields(Usage)]
_NOTE = (
    "Change a yellow cell on Inputs and every cost follows. Quantities (grey) come from the simulation, so a change of "
    "traffic or fleet, and the best commitment, replacement dates and ranges, need `tokenplan plan` again."
)

Cell = Formula | str | float | None


class _Tab:
    """Rows are added one after another. Text is always written as text."""

    def __init__(self, book: Any, styles: dict[str, Any], name: str, widths: Sequence[int]) -> None:
        self._sheet, self._styles, self._name, self.row = book.add_worksheet(name), styles, name, 0
        for column, width in enumerate(widths):
            self._sheet.set_column(column, 200 if column == len(widths) - 1 else column, width)
        self._sheet.set_landscape()
        self._sheet.fit_to_pages(1, 0)

    def put(self, column: int, cell: Cell, style: str = "money") -> Formula:
        """Returns a reference to it."""
        form = self._styles[style]
        if isinstance(cell, Formula):
            self._sheet.write_formula(self.row, column, f"={cell.text}", form, cell.value)
        elif isinstance(cell, str):
            self._sheet.write_string(self.row, column, cell[:32_000], form)
        elif cell is not None:
            self._sheet.write_number(self.row, column, cell, form)
        value = cell.value if isinstance(cell, Formula) else 0 if cell is None or isinstance(cell, str) else cell
        return Formula(f"{self._name}!{xl_rowcol_to_cell(self.row, column, row_abs=True, col_abs=True)}", value)

    def add(self, label: str, cells: Iterable[Cell] = (), style: str = "money") -> list[Formula]:
        self.put(0, label, style if style in ("title", "heading", "total") else "text")
        references = [self.put(column, cell, style) for column, cell in enumerate(cells, 1)]
        self.row += 1
        return references

    def head(self, *headings: str) -> None:
        self.add(headings[0], headings[1:], "heading")
        self._sheet.freeze_panes(self.row, 1)


def _over(function: str, cells: Sequence[Formula]) -> Formula:
    """SUM or AVERAGE, of cells that lie side by side."""
    value = sum(cell.value for cell in cells) / (len(cells) if function == "AVERAGE" else 1)
    return Formula(f"{function}({cells[0].text}:{cells[-1].text.partition('!')[2]})", value)


@dataclass(frozen=True)
class _Month:
    usage: Usage
    lines: dict[str, Formula | None]
    cost: Formula
    cash: Formula
    commitment: Formula
    discounted: Formula | None


@dataclass(frozen=True)
class _Ledger:
    plan: CandidatePlan
    prices: dict[str, Formula]
    months: list[_Month]

    def total(self, name: str, function: str = "SUM") -> Formula:
        return _over(function, [getattr(month, name) for month in self.months])


def _write_inputs(tab: _Tab, plans: Sequence[CandidatePlan]) -> dict[str, dict[str, Formula]]:
    """A fleet's overflow is priced from its API's own cells."""
    prices: dict[str, dict[str, Formula]] = {plan.name: {} for plan in plans}
    rows = [(one.key.startswith("overflow."), plan, one) for plan in plans for one in plan.inputs]
    for shared, plan, one in sorted(rows, key=lambda row: row[0]):
        cell = prices.get(plan.overflow or "", {}).get(one.key.removeprefix("overflow.")) if shared else None
        if one.key == f"{LOGGED}.once":
            own = prices[plan.name]
            product = own[f"{LOGGED}.hours"] * own[f"{LOGGED}.hourly_rate"]
            cell = tab.put(2, product / own["exchange_rate"] if "exchange_rate" in own else product)
            tab.add(plan.name, [one.key, None, one.unit], "text")
        prices[plan.name][one.key] = cell or _write_input(tab, plan.name, one.key, one.value, one.unit)
    return prices


def _write_input(tab: _Tab, owner: str, key: str, value: float, unit: str) -> Formula:
    cell = tab.put(2, value, "input")
    tab.add(owner, [key, None, unit], "text")
    return cell


def _write_months(
    tab: _Tab, plan: CandidatePlan, prices: dict[str, Formula], names: list[str], rate: Formula | None
) -> list[_Month]:
    months, after = [], len(names) + 2
    for month in plan.months:
        columns = {name: 1 if name == "month" else after + 3 + place for place, name in enumerate(_QUANTITIES)}
        usage = Usage(
            **{n: tab.put(at, month.usage.get(n, 0), "text" if at == 1 else "quantity") for n, at in columns.items()}
        )
        amounts = lines.lines_of(prices, usage)
        cells = [tab.put(at, amounts.get(name) or finance.line(plan, name)) for at, name in enumerate(names, 2)]
        own = {name: cell if amounts.get(name) else None for name, cell in zip(names, cells, strict=True)}
        cost, cash = tab.put(after, _over("SUM", cells)), tab.put(after + 1, lines.cash_of(prices, usage, own))
        commitment = tab.put(after + 2, lines.commitment_of(prices, usage))
        discounted = tab.put(after + 3, cash / (1 + rate) ** ((usage.month - 1) / 12)) if rate else None
        months.append(_Month(usage, own, cost, cash, commitment, discounted))
        tab.add(plan.name)
    return months


def _write_bridge(tab: _Tab, ledgers: Sequence[_Ledger]) -> None:
    names = [ledger.plan.name for ledger in ledgers]
    tab.head("Replicas reached, on average", *names)
    reached = {
        level: tab.add(level, [one.plan.bridge_replicas.get(level) for one in ledgers], "quantity") for level in LEVELS
    }
    each = [
        bridge_of(
            one.prices, one.months[0].usage, {level: cells[at] for level, cells in reached.items()}, one.months[0].cost
        )
        for at, one in enumerate(ledgers)
    ]
    tab.add("")
    tab.add("Per million output tokens", names, "heading")
    rows = [
        tab.add(
            name,
            [
                s[name] / one.months[0].usage.output_tokens * 1e6 if name in s else None
                for s, one in zip(each, ledgers, strict=True)
            ],
            "price",
        )
        for name in STEPS
        if any(name in steps for steps in each)
    ]
    tab.add("total", [_over("SUM", cells) for cells in zip(*rows, strict=True)], "price")


def _write_summary(tab: _Tab, plan: Plan, ledgers: Sequence[_Ledger], rate: Formula | None, ratio: Formula) -> None:
    firsts = [ledger.months[0] for ledger in ledgers]
    tab.add(f"{plan.currency or 'Cost'}, first month", [ledger.plan.name for ledger in ledgers], "heading")
    tab.add("verdict", [ledger.plan.verdict for ledger in ledgers])
    tab.add("evidence", [wording.evidence(ledger.plan) for ledger in ledgers])
    rows = [
        tab.add(name, [one.months[0].lines[name] or finance.line(one.plan, name) for one in ledgers])
        for name in firsts[0].lines
    ]
    costs = tab.add("cost a month", [_over("SUM", cells) for cells in zip(*rows, strict=True)], "total")
    used = [(cost, first.usage) for cost, first in zip(costs, firsts, strict=True)]
    tab.add("per million output tokens", [cost / u.output_tokens * 1e6 for cost, u in used], "price")
    split = tab.add(
        "split: per million output",
        [cost / (u.output_tokens + u.input_tokens / ratio) * 1e6 for cost, u in used],
        "price",
    )
    tab.add("split: per million input", [cell / ratio for cell in split], "price")
    tab.add("per thousand requests", [cost / u.requests * 1000 for cost, u in used], "price")
    tab.add("")
    tab.add(f"Over {len(ledgers[0].months)} months", [ledger.plan.name for ledger in ledgers], "heading")
    means = tab.add("mean cost a month", [ledger.total("cost", "AVERAGE") for ledger in ledgers])
    rivals = [mean for mean, one in zip(means, ledgers, strict=True) if one.plan.verdict != "fail"]
    if rivals:  # which come first
        least = Formula(f"MIN({_over('SUM', rivals).text[4:]}", min(mean.value for mean in rivals))
        tab.add("above the cheapest", [mean - least for mean in rivals])
    tab.add("up front", [lines.paid_ahead(one.prices, one.months[0].usage) for one in ledgers])
    for first in range(0, len(ledgers[0].months), 12):
        years = [one.months[first : first + 12] for one in ledgers]
        tab.add(f"year {first // 12 + 1}: cash", [_over("SUM", [month.cash for month in own]) for own in years])
        leaving = [lines.cost_of_leaving(one.prices, own[-1].usage) for one, own in zip(ledgers, years, strict=True)]
        tab.add(f"year {first // 12 + 1}: to leave at its end", leaving)
    tab.add("total cash", [ledger.total("cash") for ledger in ledgers])
    tab.add("owed from the start", [lines.owed_from_the_start(one.prices, one.months[0].usage) for one in ledgers])
    tab.add("total commitment", [ledger.total("commitment") for ledger in ledgers])
    left = tab.add("value left at the end", [lines.value_left(one.prices, one.months[-1].usage) for one in ledgers])
    if rate:
        later = (1 + rate) ** (len(ledgers[0].months) / 12)
        tab.add(
            "NPV of the cost", [one.total("discounted") - cell / later for one, cell in zip(ledgers, left, strict=True)]
        )


def _write_savings(tab: _Tab, inputs: _Tab, plan: Plan, ledgers: Sequence[_Ledger]) -> None:
    if plan.baseline_cost:
        name, base = "the baseline", _write_input(inputs, "all", "baseline_cost", plan.baseline_cost, "a month")
    elif baseline := next((one for one in ledgers if one.plan.name == plan.baseline), None):
        name, base = baseline.plan.name, baseline.total("cost", "AVERAGE")
    else:
        return
    tab.add(f"saved against {name}", [base * len(one.months) - one.total("cost") for one in ledgers])


def _write_assumptions(tab: _Tab, plan: Plan) -> None:
    tab.head("For", "What", "Evidence", "As stated")
    for owner, assumptions in [("all", plan.assumptions), *((one.name, one.assumptions) for one in plan.candidates)]:
        for one in assumptions:
            tab.add(owner, [one.name, one.evidence, one.value], "text")
    for owner, texts in [("all", plan.warnings), *((one.name, [one.reason, *one.warnings]) for one in plan.candidates)]:
        for text in texts:
            tab.add(owner, ["note", None, text], "text")


def render_workbook(plan: Plan) -> bytes:
    with xlsxwriter.Workbook(output := io.BytesIO(), {"in_memory": True}) as book:
        styles = {name: book.add_format(form) for name, form in _FORMATS.items()}
        widths = {
            "Summary": (34, 18),
            "Inputs": (24, 32, 14, 26),
            "Bridge": (30, 18),
            "Months": (20, 8, 19),
            "Assumptions": (20, 36, 12, 90),
        }
        summary, inputs, bridge, months, assumptions = (_Tab(book, styles, *tab) for tab in widths.items())
        summary.add(plan.study, style="title")
        summary.add(f"As planned: {wording.headline(plan)}")
        for text in (*_NOTE.split(". ", 1), ""):
            summary.add(wording.sentence(text) if text else "")
        if plans := finance.costed(plan):
            inputs.head("For", "Input", "Value", "Unit")
            prices, names = _write_inputs(inputs, plans), finance.line_names(plans)
            ratio = _write_input(inputs, "all", "output_to_input", plan.output_to_input, "input tokens")
            rate = (
                None
                if plan.discount_rate is None
                else _write_input(inputs, "all", "discount_rate", plan.discount_rate, "share a year")
            )
            quantities = (name.replace("_", " ") for name in _QUANTITIES[1:])
            months.head("Candidate", "Month", *names, "cost", "cash", "signed for", "discounted cash", *quantities)
            ledgers = [
                _Ledger(one, prices[one.name], _write_months(months, one, prices[one.name], names, rate))
                for one in plans
            ]
            _write_summary(summary, plan, ledgers, rate, ratio)
            _write_savings(summary, inputs, plan, ledgers)
            _write_bridge(bridge, ledgers)
        _write_assumptions(assumptions, plan)
    return output.getvalue()
