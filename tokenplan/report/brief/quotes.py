"""A candidate's main price as its vendor would quote it."""

from decimal import ROUND_DOWN, Context, Decimal

from tokenplan.report.sections.wording import Sheet
from tokenplan.schema.documents import CandidatePlan, Ranking
from tokenplan.simulator.cost.inputs import is_main_price

_WHAT_FOR = {
    "own.purchase": " a node",
    "rent": "/h",
    "managed": "/h",
    "committed": "/h committed",
    "spot": "/h spot",
    "per_million.input": " in",
    "per_million.output": " out",
}


def _amount(value: float, digits: int) -> str:
    """Rounds down, so that a price that is said to win does win."""
    rounded = Context(digits, ROUND_DOWN).create_decimal(Decimal(f"{value:.10g}")).normalize()
    decimals = -int(rounded.as_tuple().exponent)
    return f"{rounded:,.{max(decimals, 2) if decimals > 0 else 0}f}"


def quote(plan: CandidatePlan, multiple: float = 1, digits: int = 7) -> str:
    """Writes every rate of the main price, like "2.30/h, 1.60/h committed, per device"."""
    figures = [figure for figure in plan.inputs if is_main_price(figure.key)]
    bases = [figure.unit.removeprefix("an hour, ") for figure in figures]
    rates = []
    for figure, basis in zip(figures, bases, strict=True):
        what_for = _WHAT_FOR.get(figure.key, f" {figure.key.removeprefix('per_million.').replace('_', ' ')}")
        rate = _amount(figure.value * multiple, digits) + what_for
        rates.append(rate if len(set(bases)) == 1 else f"{rate} {basis}")
    text = ", ".join(rates)
    if len(set(bases)) == 1 and figures[0].key != "own.purchase":
        text += f", {bases[0]}" if len(rates) > 1 else f" {bases[0]}"
    currencies = [figure.unit.removeprefix("for one ") for figure in plan.inputs if figure.key == "exchange_rate"]
    return " ".join([*currencies, text])


def prices_sheet(ranking: Ranking) -> Sheet:
    rows = [[plan.name, quote(plan)] for plan in ranking.candidates if plan.inputs]
    return Sheet("Prices, as their vendors quote them", ["Candidate", "Main price"], rows)
