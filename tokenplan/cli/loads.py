"""From `bench`'s flags to the loads that it holds."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tokenplan.cli.options import duration_s
from tokenplan.loadgen.load import Load
from tokenplan.scenarios import units
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import Document, parse_option
from tokenplan.scenarios.study.study import MAX_CONCURRENCY
from tokenplan.scenarios.tables.cells import Floats
from tokenplan.scenarios.tables.table_file import TableFile
from tokenplan.scenarios.traces.trace import Lengths, read_requests

_MAX_RATE = 100_000
_MAX_REPLAY = 1_000_000
_GAP_CV = {"poisson": 1.0, "constant": 0.0, "gamma": None}


def parse_users(text: object) -> float:
    if not str(text).strip().isdecimal() or not 1 <= int(str(text)) <= MAX_CONCURRENCY:
        raise ValueError(f'"{text}" is not a whole number from 1 to {MAX_CONCURRENCY:,}; write 8, 1,8,64 or 1..64')
    return int(str(text))


def parse_rate(text: object) -> float:
    if not 0 < (rate := units.per_second(text)) <= _MAX_RATE:
        raise ValueError(f'"{text}" must be above 0 and at most {_MAX_RATE:,}/s')
    return rate


def _levels(flag: str, parse: Callable[[object], float], text: str) -> list[tuple[float | None, float]]:
    """Each level, with where it starts if it is a ramp."""
    ends = [[parse_option(flag, parse, end) for end in part.split("..", 1)] for part in text.split(",")]
    return [(pair[0] if len(pair) > 1 else None, pair[-1]) for pair in ends]


def gap_cv_of(arrivals: str | None, gap_cv: float | None) -> float:
    name = (arrivals or ("poisson" if gap_cv is None else "gamma")).lower()
    if name not in _GAP_CV:
        raise InputError(f"--arrivals: choose from {', '.join(_GAP_CV)}")
    if (fixed := _GAP_CV[name]) is not None and gap_cv is None:
        return fixed
    if fixed is not None or gap_cv is None or not 0 <= gap_cv <= 10:
        raise InputError("--arrivals gamma goes with --gap-cv, from 0 (constant) through 1 (Poisson) to 10")
    return gap_cv


def level_loads(
    concurrency: str | None,
    rate: str | None,
    requests: int | None,
    duration: str | None,
    gap_cv: float,
    cap: int | None,
) -> list[Load]:
    if requests is not None and duration is not None:
        raise InputError("give --requests or --duration, not both")
    span_s = None if requests else duration_s("--duration", "30s" if duration is None else duration)
    users = "1" if concurrency is None else concurrency
    levels = _levels("--concurrency", parse_users, users) if rate is None else _levels("--rate", parse_rate, rate)
    for first, last in levels:
        if first is not None and requests:
            raise InputError("a ramp takes --duration, not --requests")
        if first is not None and rate is None and first >= last:
            raise InputError("--concurrency: a ramp of users must rise, like 1..64")
    return [
        Load(
            purpose="counted" if requests else "timed" if first is None else "ramp",
            concurrency=int(last) if rate is None else None,
            rate=None if rate is None else last,
            ramp_from=first,
            gap_cv=gap_cv,
            max_in_flight=cap,
            requests=requests,
            duration_s=span_s,
        )
        for first, last in levels
    ]


def _source(trace: Path) -> TableFile:
    """A YAML file says how to read the trace: it is that block, or a study whose workload has one."""
    if trace.suffix.lower() not in (".yaml", ".yml"):
        return TableFile(file=trace)
    document = Document(trace)
    if not isinstance(workload := document.data.get("workload"), dict):
        return document.parse(TableFile)
    if "trace" not in workload:
        raise document.error(("workload",), "names no trace")
    return document.parse(TableFile, ("workload", "trace"))


def trace_part(
    trace: Path, speed: float, requests: int | None, duration: str | None, notes: list[str]
) -> tuple[Floats, Lengths]:
    """`requests` and `duration` take the start of the trace."""
    if not 1e-3 <= speed <= 1e6:
        raise InputError("--speed: must be from 0.001 to 1,000,000; 2 plays the trace twice as fast")
    starts_s, lengths = read_requests(_source(trace), notes)
    starts_s /= speed
    within = len(starts_s) if duration is None else int(np.searchsorted(starts_s, duration_s("--duration", duration)))
    count = min(within, requests or within)
    return starts_s[:count], lengths[:count]


def replay_load(trace: Path, speed: float, requests: int | None, duration: str | None, cap: int | None) -> Load:
    notes: list[str] = []
    starts_s, lengths = trace_part(trace, speed, requests, duration, notes)
    for note in notes:  # before any load is sent
        print(f"! {note}", file=sys.stderr)
    if (count := len(starts_s)) > _MAX_REPLAY:
        raise InputError(f"{trace}: a replay takes at most {_MAX_REPLAY:,} requests; give --requests or --duration")
    rate = (count - 1) / span_s if (span_s := float(starts_s[-1])) else None
    return Load(
        purpose="replay",
        rate=rate,
        arrivals_s=starts_s,
        lengths=lengths,
        requests=count,
        max_in_flight=cap,
    )
