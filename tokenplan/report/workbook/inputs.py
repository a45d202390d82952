"""The Inputs sheet: every price as a cell that a reader can change."""

from collections.abc import Sequence

from tokenplan.report.workbook.tabs import Tab
from tokenplan.scenarios.records.accounts import Input
from tokenplan.schema.documents import CandidatePlan
from tokenplan.simulator.cost.arithmetic import Formula
from tokenplan.simulator.cost.inputs import LOGGED

PriceCells = dict[str, Formula]  # by the input's key

_VALUE_COLUMN = 2
_OVERFLOW = "overflow."


def _write_row(tab: Tab, owner: str, key: str, value: float | Formula, unit: str, style: str) -> Formula:
    cell = tab.put(_VALUE_COLUMN, value, style)
    tab.add_row(owner, [key, None, unit], "text")
    return cell


def write_input(tab: Tab, owner: str, key: str, value: float, unit: str) -> Formula:
    """Adds a row with one yellow cell, and returns a reference to that cell."""
    return _write_row(tab, owner, key, value, unit, "input")


def _write_cost_of_obstacles(tab: Tab, owner: str, price: Input, cells: PriceCells) -> Formula:
    """Writes the cost of the logged hours as a formula, so that it follows the hours and their rate."""
    cost = cells[f"{LOGGED}.hours"] * cells[f"{LOGGED}.hourly_rate"]
    if "exchange_rate" in cells:
        cost = cost / cells["exchange_rate"]
    return _write_row(tab, owner, price.key, cost, price.unit, "money")


def write_prices(tab: Tab, plans: Sequence[CandidatePlan]) -> dict[str, PriceCells]:
    """Writes every candidate's prices, and returns their cells by the candidate's name."""
    cells_by_name: dict[str, PriceCells] = {plan.name: {} for plan in plans}
    for plan in plans:
        cells = cells_by_name[plan.name]
        for price in plan.inputs:
            if price.key == f"{LOGGED}.once":
                cells[price.key] = _write_cost_of_obstacles(tab, plan.name, price, cells)
            elif not price.key.startswith(_OVERFLOW):
                cells[price.key] = write_input(tab, plan.name, price.key, price.value, price.unit)

    # A fleet's overflow is priced from its API's own cells, so it comes after all of those.
    for plan in plans:
        api_cells = cells_by_name.get(plan.overflow or "", {})
        for price in plan.inputs:
            if price.key.startswith(_OVERFLOW):
                cell = api_cells.get(price.key.removeprefix(_OVERFLOW))
                if cell is None:
                    cell = write_input(tab, plan.name, price.key, price.value, price.unit)
                cells_by_name[plan.name][price.key] = cell
    return cells_by_name
