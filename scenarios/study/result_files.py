"""An entry of `results:`: a path, or a block that also says how to read it."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, ValidationInfo, model_validator

from tokenplan.scenarios import units
from tokenplan.scenarios.files.settings import FilePath, Name, OneOrMore, Settings, beside_the_file, refuse
from tokenplan.scenarios.traces.timings import LATENCIES
from tokenplan.scenarios.traces.trace import LENGTHS, TIME

Unit = Literal["ns", "us", "ms", "s", "min", "h"]

CAPS = ("max_concurrency", "Maximum request concurrency", "Max request concurrency")  # which may go with a rate
LABELS = {
    "model": ("model", "model_id"),
    "engine": ("engine",),
    "hardware": ("hardware", "gpu", "gpu_name", "candidate"),
    "date": ("date",),
}


def _also_in_seconds(headers_ms: tuple[str, ...]) -> tuple[str, ...]:
    return *headers_ms, *(header.removesuffix("ms") + "s" for header in headers_ms)


# Our name for each column, to the headers that mean it unless a mapping says otherwise.
COLUMNS: dict[str, tuple[str, ...]] = {
    **TIME,
    **LENGTHS,
    **{name: _also_in_seconds(headers) for name, headers in LATENCIES.items()},
    **LABELS,
    "outcome": ("outcome",),
    "stage": ("stage",),
    # After our own name come the keys of vllm bench's JSON, and the labels that it and SGLang print.
    "concurrency": ("concurrency", *CAPS),
    "rate": ("rate", "request_rate", "Request rate configured (RPS)", "Traffic request rate"),
    "ok": ("ok", "completed", "Successful requests", "completed_requests", "requests"),
    "failed": ("failed", "Failed requests"),
    "unfinished": ("unfinished",),
    "sent": ("sent", "num_prompts"),
    "duration": ("duration_s", "duration", "Benchmark duration (s)", "benchmark_duration"),
    "total_input_tokens": ("total_input_tokens",),
    "total_output_tokens": ("total_output_tokens", "Total generated tokens"),
    "requests_per_s": ("requests_per_s", "request_throughput", "Request throughput (req/s)"),
    "output_tokens_per_s": (
        "output_tokens_per_s",
        "output_throughput",
        "Output token throughput (tok/s)",
        "output_token_throughput",
    ),
    "total_tokens_per_s": ("total_tokens_per_s", "total_token_throughput", "Total token throughput (tok/s)"),
}
TIMES = (*LATENCIES, "duration")


class _MappedColumn(NamedTuple):
    name: str  # ours
    unit: str | None  # that ends the key, if it is a time


def _column(key: str) -> _MappedColumn:
    """Reads a key of `columns` or `units`. A latency with no statistic, like `ttft_ms`, is a mean."""
    column = _MappedColumn(key, None)
    if timed := re.fullmatch(r"(ttft|tpot|itl|e2e|duration)(_mean|_p\d+)?(?:_(ns|us|ms|s|min|h))?", key):
        figure, statistic, unit = timed.groups()
        if not statistic:
            statistic = "" if figure == "duration" else "_mean"
        column = _MappedColumn(figure + statistic, unit)
    if column.name not in COLUMNS:
        close = difflib.get_close_matches(key, [name.removesuffix("_mean") for name in COLUMNS], n=1)
        hint = f'did you mean "{close[0]}"?' if close else "docs/results.md lists them"
        raise refuse(f'unknown column "{key}"; {hint}', "columns", key)
    return column


MeanTokens = Annotated[float, Field(ge=1, le=10**7), BeforeValidator(units.token_figure)]


class ResultColumns(Settings):
    columns: dict[str, Name] = Field(default_factory=dict)  # our name, to the file's header
    units: dict[str, Unit] = Field(default_factory=dict)
    where: dict[Name, Name] = Field(default_factory=dict)
    input_tokens: MeanTokens | None = None  # where the file does not say
    output_tokens: MeanTokens | None = None

    @property
    def headers(self) -> dict[str, str]:
        return {_column(name).name: header for name, header in self.columns.items()}

    @property
    def time_units(self) -> dict[str, str]:
        named = {column: unit for column, unit in map(_column, self.columns) if unit}
        return named | {_column(name).name: unit for name, unit in self.units.items()}

    @model_validator(mode="after")
    def _times_have_units(self) -> Self:
        for name, unit in self.units.items():
            column = _column(name).name
            if column not in TIMES:
                raise refuse("only a latency or a duration takes a unit", "units", name)
            for mapped in map(_column, self.columns):
                if mapped.name == column and mapped.unit not in (None, unit):
                    raise refuse("differs from the unit that ends the column's name", "units", name)
        for name, header in self.columns.items():
            column = _column(name).name
            header_says_ms = column != "duration" and re.search(r"[\W_]ms\)?$", header.lower())
            if column in TIMES and column not in self.time_units and not header_says_ms:
                raise refuse(f'say the unit of "{header}", by naming it {name}_s or {name}_ms', "columns", name)
        return self


class ResultFile(ResultColumns):
    file: FilePath


def _entry(given: Any, info: ValidationInfo) -> Path | ResultFile:
    if isinstance(given, str | Path):
        return beside_the_file(Path(given), info)
    return ResultFile.model_validate(given, context=info.context)


def _written(entry: Path | ResultFile) -> Any:
    return str(entry) if isinstance(entry, Path) else entry.model_dump(mode="json", exclude_defaults=True)


ResultFiles = Annotated[
    tuple[Annotated[Path | ResultFile, PlainValidator(_entry), PlainSerializer(_written)], ...],
    OneOrMore,
    BeforeValidator(lambda given: [given] if isinstance(given, dict) else given),
]
