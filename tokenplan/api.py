"""The Python API. Each function imports what it needs when it is called, so that `import tokenplan` is instant."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pandas as pd


def run(study: str | PathLike[str], out: str | PathLike[str], *, only: Iterable[str] | None = None) -> dict[str, Any]:
    """`tokenplan run`: measure the study's candidates into the folder `out`, and return its plan.json."""
    import msgspec

    from tokenplan.loadgen.progress import Progress
    from tokenplan.pipeline import run_study

    if isinstance(only, str):
        only = [only]
    result = run_study(Path(study), Path(out), Progress(), None if only is None else list(only))
    return msgspec.json.decode(msgspec.json.encode(result), type=dict[str, Any])


def plan(study: str | PathLike[str], out: str | PathLike[str]) -> dict[str, Any]:
    """`tokenplan plan`: `run` without sending a request."""
    return run(study, out, only=())


def frame(run: str | PathLike[str], table: Literal["stages", "requests"] = "stages") -> "pd.DataFrame":
    """`tokenplan export`: one of its two tables of the folder `run`, as a pandas data frame."""
    from tokenplan.commands import export

    return export.frame(run, table)
