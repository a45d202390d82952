"""`tokenplan export`: a run folder's stages and requests as tables. docs/results.md describes the columns."""

import csv
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import asdict

from tokenplan.inputs.stored import measurements_at
from tokenplan.loadgen.importers.stages import ImportedStage
from tokenplan.loadgen.results.folder import Facts, StageLog, read_json, writing
from tokenplan.loadgen.results.summary import summarize
from tokenplan.report.tables import as_text
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.outputs import drafts_of
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.records.stages import Latency, Stage, StageSummary
from tokenplan.scenarios.sla import METRICS, parse_rule
from tokenplan.schema.documents import Versioned

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

_GROUP_ROWS = 20_000
_BETWEEN_STAGES_S = 60
# Each latency column, like ttft_p99_ms, with the field of a stage and the statistic that it holds.
_LATENCIES = {
    f"{metric}_{statistic}_ms": (f"{metric}_ms", statistic)
    for metric in METRICS
    for statistic in Latency.__struct_fields__
}
_TEXT = pa.string()
_WHOLE = pa.int64()
_REAL = pa.float64()
_FLAG = pa.bool_()


def _schema(*groups: tuple[Any, str]) -> Any:
    """Each group is a type, and the names of the next columns, which have it."""
    return pa.schema([(name, column_type) for column_type, names in groups for name in names.split()])


_SCHEMAS = {
    "stages": _schema(
        (_TEXT, "candidate stage model engine evidence purpose"),
        (_WHOLE, "concurrency"),
        (_REAL, "rate"),
        (_WHOLE, "sent ok failed unfinished"),
        (_REAL, f"input_tokens output_tokens {' '.join(_LATENCIES)} window_s achieved_concurrency"),
        (_REAL, "requests_per_s input_tokens_per_s output_tokens_per_s goodput_requests_per_s"),
        (_FLAG, "saturated valid"),
        (_TEXT, "verdict warnings"),
    ),
    "requests": _schema(
        (_TEXT, "candidate stage"),
        (_REAL, "start_s"),
        (_WHOLE, "input_tokens output_tokens"),
        (_REAL, "ttft_ms e2e_ms"),
        (_TEXT, "outcome"),
        (_REAL, "tpot_ms longest_gap_ms stage_start_s"),
        (_FLAG, "in_window"),
        (_WHOLE, "cached_tokens asked_input_tokens asked_output_tokens"),
        (_TEXT, "class error"),
    ),
}


class Exported(Versioned, frozen=True, kw_only=True):
    stages: int
    requests: int
    files: list[str]


class _CandidateImports(msgspec.Struct):
    name: str
    imported: list[ImportedStage] = []


class _RunResult(msgspec.Struct):
    """What an export needs of plan.json, search.json or bench.json."""

    sla: list[str] = []
    candidates: list[_CandidateImports] = []


class _NamedLog(NamedTuple):
    name: str  # like the path of the stage below measurements/
    log: StageLog
    facts: Facts


def _result_of(run: Path) -> _RunResult:
    for name in ("plan.json", "search.json", "bench.json"):
        if (run / name).is_file():
            return read_json(run / name, _RunResult)
    return _RunResult()


def _stage_logs(run: Path) -> Iterator[_NamedLog]:
    for measurement in measurements_at(run):
        if facts := measurement.facts():
            for log in measurement.stage_logs():
                yield _NamedLog(f"{measurement.path.resolve().name}/{log.path.stem}", log, facts)


def _figures(stage: StageSummary | ImportedStage) -> Row:
    """Returns more keys than the table has columns. The schema chooses among them."""
    row = asdict(stage) | asdict(stage.requests)
    row["input_tokens"] = stage.mean_input_tokens
    row["output_tokens"] = stage.mean_output_tokens
    for column, (metric, statistic) in _LATENCIES.items():
        row[column] = getattr(getattr(stage, metric), statistic)
    row["warnings"] = " ".join(stage.warnings) or None
    return row


def _stage_rows(run: Path) -> Iterator[Row]:
    result = _result_of(run)
    for name, log, facts in _stage_logs(run):
        stage, _ = log.described()
        rules = [rule for rule in map(parse_rule, result.sla or stage.sla) if rule.scope in (None, *stage.kinds)]
        figures = _figures(summarize(log.read(rules), rules, facts.evidence))
        yield figures | {"candidate": facts.candidate, "stage": name, "model": facts.model, "engine": facts.engine}
    for candidate in result.candidates:
        for imported in candidate.imported:
            labels = asdict(imported.source) | {"candidate": candidate.name, "stage": imported.source.file}
            yield _figures(imported) | labels


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else round(1000 * seconds, 3)


def _request_row(record: RequestRecord, stage: Stage, offset_s: float) -> Row:
    ok = record.outcome == "ok"
    return {
        "start_s": round(offset_s + record.start_s, 6),
        "input_tokens": record.prompt_tokens,
        "output_tokens": record.output_tokens,
        "ttft_ms": _ms(record.ttft_s),
        "e2e_ms": _ms(record.e2e_s) if ok else None,
        "outcome": record.outcome,
        "tpot_ms": _ms(record.tpot_s) if ok else None,
        "longest_gap_ms": max(record.gaps_us) / 1000 if record.gaps_us else None,
        "stage_start_s": record.start_s,
        "in_window": stage.opens_s <= record.start_s < stage.closes_s,
        "cached_tokens": record.cached_tokens,
        "asked_input_tokens": record.asked_input_tokens,
        "asked_output_tokens": record.asked_output_tokens,
        "class": stage.kinds[record.kind] if stage.kinds else None,
        "error": record.error,
    }


def _request_rows(run: Path) -> Iterator[Row]:
    """Stages are laid end to end, so that the whole reads as one request table."""
    offset_s = 0.0
    for name, log, facts in _stage_logs(run):
        stage, count = log.described()
        end_s = 0.0
        for record in itertools.chain.from_iterable(log.batches(torn=count is None)):
            end_s = max(end_s, record.start_s + record.ended_s)
            yield {"candidate": facts.candidate, "stage": name} | _request_row(record, stage, offset_s)
        offset_s += round(end_s) + _BETWEEN_STAGES_S


def _row_groups(run: Path, table: str) -> Iterator[list[Row]]:
    rows = _stage_rows(run) if table == "stages" else _request_rows(run)
    while group := list(itertools.islice(rows, _GROUP_ROWS)):
        yield group


def _write_table(groups: Iterable[list[Row]], schema: Any, csv_path: Path, parquet_path: Path) -> int:
    """Returns the number of rows written."""
    count = 0
    names = schema.names
    with (
        # With a byte-order mark, or Excel reads it in a local code page.
        csv_path.open("w", encoding="utf-8-sig", newline="") as csv_file,
        pq.ParquetWriter(parquet_path, schema) as parquet_writer,
    ):
        csv_writer = csv.writer(csv_file)
        csv_writer.writerow(names)
        for rows in groups:
            parquet_writer.write_table(pa.Table.from_pylist(rows, schema))
            csv_writer.writerows([as_text(row.get(name)) for name in names] for row in rows)
            count += len(rows)
    return count


def _check_overwritable(path: Path, schema: Any) -> None:
    """Only an earlier export is overwritten. It is known by its first three columns."""
    if not path.exists():
        return
    with suppress(ValueError), path.open("rb") as file:
        if path.suffix == ".csv":
            names = file.readline(1000).decode("utf-8-sig").split(",")
        else:
            names = pq.read_schema(file).names
        if names[:3] == schema.names[:3]:
            return
    raise InputError(f"{path}: is not an earlier export, and would be overwritten; choose another folder")


def _has_stages(run: Path) -> bool:
    if next(_stage_logs(run), None):
        return True
    return any(candidate.imported for candidate in _result_of(run).candidates)


def export_run(run: Path, out: Path) -> Exported:
    """Writes all four files as drafts first, so that a failure leaves an earlier export whole."""
    if not _has_stages(run):
        raise InputError(f"{run}: holds no load tests to export; `run`, `bench` and `search` make them")
    files = [out / f"{table}.{suffix}" for table in _SCHEMAS for suffix in ("csv", "parquet")]
    counts = {}
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        for path in files:
            _check_overwritable(path, _SCHEMAS[path.stem])
        with drafts_of(files) as drafts:
            for table, schema in _SCHEMAS.items():
                csv_draft = drafts[out / f"{table}.csv"]
                parquet_draft = drafts[out / f"{table}.parquet"]
                counts[table] = _write_table(_row_groups(run, table), schema, csv_draft, parquet_draft)
    return Exported(stages=counts["stages"], requests=counts["requests"], files=[str(path) for path in files])


def table_as_frame(run: Path, table: str) -> "pd.DataFrame":
    if table not in _SCHEMAS:
        raise InputError(f'table is "{table}"; choose stages or requests')
    schema = _SCHEMAS[table]
    parts = [pa.Table.from_pylist(rows, schema) for rows in _row_groups(run, table)]
    frame: pd.DataFrame = pa.concat_tables(parts or [schema.empty_table()]).to_pandas()
    return frame
