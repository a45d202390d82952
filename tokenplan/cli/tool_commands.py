"""The commands that need neither a study nor a server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tokenplan.cli.options import Json
from tokenplan.scenarios import units
from tokenplan.scenarios.errors import Exit, InputError

if TYPE_CHECKING:
    from tokenplan.scenarios.study.prices import Price

_MOST = 10**7


def _amount(flag: str, value: float) -> float:
    if not 1e-9 <= value <= 1e12:  # also refuses nan
        raise InputError(f"{flag}: must be more than zero and at most 1e12, not {value:g}")
    return value


def _price(hourly: float | None, path: Path | None, devices_per_replica: int) -> "Price":
    from tokenplan.scenarios.files.ranges import take_ranges
    from tokenplan.scenarios.files.settings import Document
    from tokenplan.scenarios.study.prices import Price

    if hourly is not None and path is None:
        # With no devices_per_node, a node is one replica.
        return Price.model_validate({"rent": f"{_amount('--hourly', hourly)!r}/h per node"})
    if hourly is not None or path is None:
        raise InputError("give exactly one of --hourly and --price")
    document = Document(path)
    take_ranges(document, [()])
    price = document.parse(Price)
    if price.per_million:
        raise document.error(("per_million",), "a per-token API has no replicas; price it as a study's candidate")
    if price.power and price.power.busy_kw is None:
        raise document.error(("power", "busy"), "this key is required")
    if unclear := price.unclear_rent(devices_per_replica):
        raise document.error(unclear[:1], unclear[1])
    return price


def cost(
    tokens_per_second: Annotated[float, Option(metavar="N", help="Output of one replica, within the SLA.")],
    hourly: Annotated[float | None, Option(metavar="X", help="The price of one replica for an hour.")] = None,
    price: Annotated[Path | None, Option(metavar="FILE", help="A price block, as in a study.")] = None,
    devices_per_replica: Annotated[int, Option(min=1, max=_MOST, metavar="N")] = 1,
    replicas: Annotated[int, Option(min=1, max=_MOST, metavar="N", help="Serving replicas.")] = 1,
    spares: Annotated[int, Option(min=0, max=_MOST, metavar="N", help="Paid for, but add no tokens.")] = 0,
    zones: Annotated[int, Option(min=1, max=200, metavar="N", help="Equal zones of whole nodes.")] = 1,
    utilization: Annotated[str | None, Option(metavar="SHARE", help="Like 60% or 0.6. Default: 100%.")] = None,
    input_tokens_per_second: Annotated[
        float | None, Option(metavar="N", help="Of one replica, to split the price.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Price a fleet from figures that you have."""
    from msgspec.structs import asdict

    from tokenplan.cli.output import show
    from tokenplan.plan.pricing import price_figures, stale_price
    from tokenplan.report.terminal.cost import show_cost
    from tokenplan.scenarios.files.settings import parse_option
    from tokenplan.schema.documents import CostResult
    from tokenplan.simulator.runtime.layout import Siting

    stated = _price(hourly, price, devices_per_replica)
    siting = Siting(
        zones=zones,
        devices_per_replica=devices_per_replica,
        devices_per_node=stated.devices_per_node,
        least_spares=((replicas, spares),),
    )
    share = 1.0 if utilization is None else parse_option("--utilization", units.share, utilization)
    inputs_per_s = (
        None if input_tokens_per_second is None else _amount("--input-tokens-per-second", input_tokens_per_second)
    )
    priced = price_figures(
        stated, siting, replicas, share, _amount("--tokens-per-second", tokens_per_second), inputs_per_s
    )
    warnings = ["--utilization is not stated, so the replicas are assumed busy every hour."] * (utilization is None)
    warnings += ["Each spot interruption is assumed to cost a cold start of 5 minutes."] * bool(stated.spot)
    warnings += stale_price(stated)
    show(CostResult(**asdict(priced), warnings=warnings), as_json, show_cost)
    return Exit.DONE


def emulate(
    profile: Annotated[Path, Option(metavar="FILE", help="The replica to stand in for.")],
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS")] = "127.0.0.1",
    model: Annotated[str | None, Option(metavar="NAME", help="Answer to this name only.")] = None,
    max_batch: Annotated[int | None, Option(min=1, metavar="N", help="Instead of the profile's.")] = None,
    token_budget: Annotated[int | None, Option(min=1, metavar="N", help="Instead of the profile's.")] = None,
    fault: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="One to plant, for a drill. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Serve a profile as an OpenAI-compatible stand-in."""
    import json

    from tokenplan.scenarios.profile import load_profile
    from tokenplan.servers.emulator.faults import parse_faults
    from tokenplan.servers.emulator.server import serve

    limits = {"max_batch": max_batch, "token_budget": token_budget}
    served = load_profile(profile).model_copy(update={key: limit for key, limit in limits.items() if limit})

    def on_ready(url: str) -> None:
        text = " ".join(
            [f"Emulating {profile} at {url} until Ctrl-C. Its results are labelled emulated.", *served.warnings]
        )
        document = {"format": 1, "url": url, "evidence": "emulated", "warnings": served.warnings}
        print(json.dumps(document) if as_json else text, flush=True)

    serve(served, host=host, port=port, model=model, on_ready=on_ready, faults=parse_faults(fault or ()))
    return Exit.DONE
