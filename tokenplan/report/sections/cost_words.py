"""What reports call the lines and the steps of a cost, whose keys in plan.json are short."""

from tokenplan.scenarios.records.accounts import Lines
from tokenplan.scenarios.records.priced import Priced

API_TOKENS = "API tokens"  # The key is `hosting`, which holds whatever a provider charges to run the model.

_STEP_NAMES = {
    "list price": "API bill, prompts included",
    "flat out": "hardware at full load",
    "held to the SLA": "load limited by the SLA",
    "bursts": "room for uneven arrivals",
    "failover": "spares for failures",
    "whole nodes": "empty slots on nodes",
    "overflow": "overflow to an API",
    "until delivery": "stand-in until delivery",
    "overheads": "all other costs",
}


def step_name(key: str) -> str:
    return _STEP_NAMES.get(key, key)


def line_name(key: str, priced: Priced) -> str:
    return API_TOKENS if key == "hosting" and not priced.replicas else key


def shown_lines(priced: Priced) -> Lines:
    """Returns a cost's lines by the names that reports give them."""
    return {line_name(key, priced): amount for key, amount in priced.lines.items()}
