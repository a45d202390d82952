"""`tokenplan cost`: the price of a fixed fleet, from figures that the user has."""

from pathlib import Path

from msgspec.structs import asdict

from tokenplan.scenarios import units
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.ranges import parsed_with, take_ranges
from tokenplan.scenarios.files.settings import Document, parse_option
from tokenplan.scenarios.study.prices import Price
from tokenplan.schema.documents import CostResult
from tokenplan.simulator.cost.pricing import price_figures, stale_price
from tokenplan.simulator.runtime.layout import Siting


def _check_amount(flag: str, value: float) -> None:
    if not 1e-9 <= value <= 1e12:  # also refuses nan
        raise InputError(f"{flag}: must be more than zero and at most 1e12, not {value:g}")


def _read_price(path: Path, devices_per_replica: int) -> Price:
    document = Document(path)
    ranges = take_ranges(document, [()])
    price = document.parse(Price)
    for written in ranges:  # only the middle is priced, but a wrong end makes a wrong middle
        parsed_with(document, Price, written, written.low)
        parsed_with(document, Price, written, written.high)
    if price.per_million:
        raise document.error(("per_million",), "a per-token API has no replicas; price it as a study's candidate")
    if price.power and price.power.busy_kw is None:
        raise document.error(("power", "busy"), "this key is required")
    if unclear := price.unclear_rent(devices_per_replica):
        key, message = unclear
        raise document.error((key,), message)
    return price


def _stated_price(hourly: float | None, path: Path | None, devices_per_replica: int) -> Price:
    if hourly is not None and path is None:
        _check_amount("--hourly", hourly)
        # With no devices_per_node, a node is one replica.
        return Price.model_validate({"rent": f"{hourly!r}/h per node"})
    if path is not None and hourly is None:
        return _read_price(path, devices_per_replica)
    raise InputError("give exactly one of --hourly and --price")


def price_fleet(
    *,
    tokens_per_second: float,
    hourly: float | None,
    price: Path | None,
    devices_per_replica: int,
    replicas: int,
    spares: int,
    zones: int,
    utilization: str | None,
    input_tokens_per_second: float | None,
) -> CostResult:
    stated = _stated_price(hourly, price, devices_per_replica)
    busy_share = 1.0 if utilization is None else parse_option("--utilization", units.share, utilization)
    if input_tokens_per_second is not None:
        _check_amount("--input-tokens-per-second", input_tokens_per_second)
    _check_amount("--tokens-per-second", tokens_per_second)
    siting = Siting(
        zones=zones,
        devices_per_replica=devices_per_replica,
        devices_per_node=stated.devices_per_node,
        least_spares=((replicas, spares),),
    )
    priced = price_figures(stated, siting, replicas, busy_share, tokens_per_second, input_tokens_per_second)

    warnings = []
    if utilization is None:
        warnings.append("--utilization is not stated, so the replicas are assumed busy every hour.")
    if stated.spot:
        warnings.append("Each spot interruption is assumed to cost a cold start of 5 minutes.")
    warnings += stale_price(stated)
    return CostResult(**asdict(priced), warnings=warnings)
