"""The studies, profiles and prices that come with tokenplan."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.study.prices import Price

EXAMPLES = {
    "accelerators": "H100, H200 and B200 for a 70B model, from published latencies",
    "own-or-rent": "Owned, rented and per-token, where the winner changes with utilization",
}


def shipped(name: str) -> str:
    return files("tokenplan.scenarios.examples").joinpath(name).read_text(encoding="utf-8")


def write_new(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path}: exists already and is left as it is; choose another name") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write there: {error.strerror}") from None


@dataclass(frozen=True)
class Listed:
    block: dict[str, Any]  # as a study would hold it

    @property
    def price(self) -> Price:
        return Price.model_validate(self.block)

    @property
    def candidate(self) -> dict[str, Any]:
        return {"url": "http://127.0.0.1:8000/v1", "devices_per_replica": 1, "price": self.block}


def price_list() -> dict[str, Listed]:
    return {name: Listed(block) for name, block in yaml.load(shipped("prices.yaml"), yaml.BaseLoader).items()}


def catalogue() -> str:
    prices = {name: listed.price for name, listed in price_list().items()}
    rows = [f"  {name:16}{price.rent!s:22}{price.as_of}  {price.source}" for name, price in prices.items()]
    examples = [f"  {name:16}{what}" for name, what in EXAMPLES.items()]
    return "\n".join(
        ["Examples, for --example:", *examples, "Prices in USD, for --price. Replace them with your own quotes:", *rows]
    )


def _known(flag: str, name: str, names: Collection[str]) -> str:
    if name not in names:
        raise InputError(f'{flag}: there is no "{name}"; choose from {", ".join(names)}')
    return name


def write_starter(path: Path, prices: Sequence[str] = ()) -> None:
    text, listed = shipped("starter.yaml"), price_list()
    if prices:
        chosen = {_known("--price", name, listed): listed[name].candidate for name in prices}
        block = yaml.safe_dump({"candidates": chosen}, sort_keys=False, allow_unicode=True, width=200).replace("'", "")
        text = (
            text[: text.index("\ncandidates:")]
            + "\n# Put in each candidate's address, its devices, and your own quote.\n"
            + block
        )
    write_new(path, text)


def write_example(name: str, path: Path) -> None:
    """With the profiles that it names, beside it."""
    text = shipped(f"{_known('--example', name, EXAMPLES)}.yaml")
    profiles = {path.parent / file: shipped(file) for file in re.findall(r"profile: ([\w.-]+)", text)}
    missing = {at: own for at, own in profiles.items() if not (at.is_file() and at.read_bytes() == own.encode())}
    for at, own in sorted({**missing, path: text}.items(), key=lambda pair: not pair[0].exists()):
        write_new(at, own)  # any that exists comes first, and stops the rest
