"""A price as the flat list of figures that the cost's formulas take."""

from tokenplan.scenarios.records.accounts import Input
from tokenplan.scenarios.study.prices import Price
from tokenplan.scenarios.units import HOUR_S, MONTH_HOURS, MONTH_S

_OF_A_BILL = ("per_million.", "minimum", "regional_premium", "exchange_rate")
LOGGED = "obstacles"

Row = tuple[str, float | None, str]


def _capacity(price: Price, devices_per_node: int) -> list[Row]:
    rows: list[Row] = []
    for key, rent in price.rents.items():
        rows.append((key, rent.per_month / MONTH_HOURS, f"an hour, per {rent.basis or 'node'}"))
        rows.append((f"{key}.units", devices_per_node if rent.basis == "device" else 1, "of those in a node"))
    if committed := price.committed:
        rows.append(("committed.upfront", committed.upfront, "share"))
    if spot := price.spot:
        rows.append(("spot.share", spot.share, "share"))
    if own := price.own:
        rows += [
            ("own.purchase", own.purchase, "per node"),
            ("own.life", own.life_s / MONTH_S, "months"),
            ("own.resale", own.resale, "per node"),
            ("own.cost_of_capital", own.cost_of_capital, "share a year"),
            ("own.spare_parts", own.spare_parts, "share"),
        ]
    if prices := price.per_million:
        rows += [(f"per_million.{key}", value, "per million tokens") for key, value in prices]
    increment_s = price.billing_increment_s
    return [
        *rows,
        ("billing_increment", increment_s and increment_s / HOUR_S, "hours"),
        ("minimum", price.minimum, "a month"),
        ("regional_premium", price.regional_premium, "share"),
    ]


def _running(price: Price) -> list[Row]:
    rows: list[Row] = [(key, getattr(price, key), "a month, per node") for key in ("hosting", "software")]
    if storage := price.storage:
        rows += [("storage.size", storage.size_gb, "GB per node"), ("storage.per_gb", storage.per_gb, "a month")]
    if power := price.power:
        rows += [("power.idle", power.idle_kw, "kW per node"), ("power.busy", power.busy_kw, "kW per node")]
        rows += [("power.pue", power.pue, "ratio"), ("power.per_kwh", power.per_kwh, "per kWh")]
    if egress := price.egress:
        rows += [
            ("egress.per_gb", egress.per_gb, "per GB"),
            ("egress.bytes_per_token", egress.bytes_per_token, "bytes"),
        ]
    return rows + [(key, getattr(price, key), "a month") for key in ("networking", "operations")]


def _once(price: Price) -> list[Row]:
    rows: list[Row] = []
    works = {"engineering": price.engineering} | {f"one_off.{name}": work for name, work in price.one_off.items()}
    for key, work in works.items():
        rows += [(f"{key}.once", work.once, "once"), (f"{key}.over", work.over_s / MONTH_S, "months")] if work else []
    for name, risk in price.risks.items():
        if risk and risk.is_priced:
            rows += [
                (f"risks.{name}.probability", risk.probability, "share"),
                (f"risks.{name}.amount", risk.amount, "once"),
            ]
    return [*rows, ("exit", price.exit, "once")]


def inputs_of(price: Price, devices_per_replica: int, exchange_rate: float | None = None) -> list[Input]:
    """Money stays in the price's own currency. What is not stated is left out."""
    rows = [*_capacity(price, price.devices_per_node or devices_per_replica), *_running(price), *_once(price)]
    rows.append(("exchange_rate", exchange_rate, f"for one {price.currency}"))
    return [Input(key, float(value), unit) for key, value, unit in rows if value is not None]


def of_logged(hours: float, hourly_rate: float, months: float, exchange_rate: float | None) -> list[Input]:
    """One-off work like any other. The rate is in the study's currency, and the formulas take the price's."""
    return [
        Input(f"{LOGGED}.hours", hours, "hours logged"),
        Input(f"{LOGGED}.hourly_rate", hourly_rate, "an hour, in the study's currency"),
        Input(f"{LOGGED}.once", hours * hourly_rate / (exchange_rate or 1), "once"),
        Input(f"{LOGGED}.over", months, "months"),
    ]


def as_overflow(api: list[Input]) -> list[Input]:
    """An API's bill, for a fleet that sends it what it cannot take."""
    return [Input(f"overflow.{one.key}", one.value, one.unit) for one in api if one.key.startswith(_OF_A_BILL)]


def values_of(inputs: list[Input]) -> dict[str, float]:
    return {one.key: one.value for one in inputs}
