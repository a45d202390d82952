"""`tokenplan cost`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tokenplan.cli.options import Json, number, tokens, whole
from tokenplan.commands.flags import bounds
from tokenplan.scenarios.errors import Exit


def cost(
    tokens_per_second: Annotated[float, tokens("Output tokens/s of one replica, within the SLA.")],
    hourly: Annotated[float | None, number("The price of one replica for an hour.")] = None,
    price: Annotated[
        Path | None, Option(metavar="FILE", help="A YAML file with a price, written as in a study.")
    ] = None,
    devices_per_replica: Annotated[int, whole(bounds.DEVICES, "GPUs or other accelerators in one replica.")] = 1,
    replicas: Annotated[int, whole(bounds.PRICED_REPLICAS, "Replicas that serve traffic.")] = 1,
    spares: Annotated[int, whole(bounds.SPARES, "Extra replicas for failover. They add cost and no tokens.")] = 0,
    zones: Annotated[int, whole(bounds.ZONES, "Availability zones. Each gets the same number of whole nodes.")] = 1,
    utilization: Annotated[
        str | None, Option(metavar="SHARE", help="How busy the serving replicas are, like 60%. Default: 100%.")
    ] = None,
    input_tokens_per_second: Annotated[
        float | None, tokens("Input tokens/s of one replica, to price input and output separately.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Price a fleet whose throughput you already know."""
    from tokenplan.cli.output import show
    from tokenplan.commands.cost import price_fleet
    from tokenplan.report.terminal.cost import show_cost

    result = price_fleet(
        tokens_per_second=tokens_per_second,
        hourly=hourly,
        price=price,
        devices_per_replica=devices_per_replica,
        replicas=replicas,
        spares=spares,
        zones=zones,
        utilization=utilization,
        input_tokens_per_second=input_tokens_per_second,
    )
    show(result, as_json, show_cost)
    return Exit.DONE
