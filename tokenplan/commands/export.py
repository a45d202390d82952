"""`tokenplan export`: a run folder's stages and requests as tables. docs/results.md describes the columns."""

import csv
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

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
from tokenplan.scenarios.records.requests import RequestRecord
from tokenplan.scenarios.records.stages import Latency, Stage, StageSummary
from tokenplan.scenarios.sla import METRICS, parse_rule
from tokenplan.schema.documents import Versioned

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

_GROUP_ROWS = 20_000
_BETWEEN_STAGES_S = 60
_LATENCIES = {f"{m}_{name}_ms": (f"{m}_ms", name) for m in METRICS for name in Latency.__struct_fields__}


def _schema(*runs: tuple[Any, str]) -> Any:
    return pa.schema([(name, kind) for kind, names in runs for name in names.split()])


_TEXT, _WHOLE, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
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


class _Candidate(msgspec.Struct):
    name: str
    imported: list[ImportedStage] = []


class _Summary(msgspec.Struct):
    """What we need of plan.json, search.json or bench.json."""

    sla: list[str] = []
    candidates: list[_Candidate] = []


def _summary(run: Path) -> _Summary:
    paths = (run / f"{name}.json" for name in ("plan", "search", "bench"))
    return next((read_json(path, _Summary) for path in paths if path.is_file()), _Summary())


def _logs(run: Path) -> Iterator[tuple[Facts, str, StageLog]]:
    for measurement in measurements_at(run):
        if facts := measurement.facts():
            yield from (
                (facts, f"{measurement.path.resolve().name}/{log.path.stem}", log) for log in measurement.stage_logs()
            )


def _figures(stage: StageSummary | ImportedStage) -> Row:
    lengths = {"input_tokens": stage.mean_input_tokens, "output_tokens": stage.mean_output_tokens}
    latencies = {column: getattr(getattr(stage, metric), name) for column, (metric, name) in _LATENCIES.items()}
    return asdict(stage) | asdict(stage.requests) | lengths | latencies | {"warnings": " ".join(stage.warnings) or None}


def _stages(run: Path) -> Iterator[Row]:
    summary = _summary(run)
    for facts, name, log in _logs(run):
        stage, _ = log.described()
        rules = [rule for rule in map(parse_rule, summary.sla or stage.sla) if rule.scope in (None, *stage.kinds)]
        figures = _figures(summarize(log.read(rules), rules, facts.evidence))
        yield figures | {"candidate": facts.candidate, "stage": name, "model": facts.model, "engine": facts.engine}
    for candidate in summary.candidates:
        for one in candidate.imported:
            yield _figures(one) | asdict(one.source) | {"candidate": candidate.name, "stage": one.source.file}


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else round(1000 * seconds, 3)


def _request(record: RequestRecord, stage: Stage, offset_s: float) -> Row:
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


def _requests(run: Path) -> Iterator[Row]:
    """Stages are laid end to end, so that the whole reads as one request table."""
    offset_s = 0.0
    for facts, name, log in _logs(run):
        (stage, count), end_s = log.described(), 0.0
        for record in itertools.chain.from_iterable(log.batches(torn=count is None)):
            end_s = max(end_s, record.start_s + record.ended_s)
            yield {"candidate": facts.candidate, "stage": name} | _request(record, stage, offset_s)
        offset_s += round(end_s) + _BETWEEN_STAGES_S


def _groups(run: Path, table: str) -> Iterator[list[Row]]:
    rows = _stages(run) if table == "stages" else _requests(run)
    return iter(lambda: list(itertools.islice(rows, _GROUP_ROWS)), [])


def _write(groups: Iterable[list[Row]], schema: Any, csv_path: Path, parquet_path: Path) -> int:
    count = 0
    # With a byte-order mark, or Excel reads it in a local code page.
    with csv_path.open("w", encoding="utf-8-sig", newline="") as text, pq.ParquetWriter(parquet_path, schema) as packed:
        writer, names = csv.writer(text), schema.names
        writer.writerow(names)
        for rows in groups:
            packed.write_table(pa.Table.from_pylist(rows, schema))
            writer.writerows([as_text(row.get(name)) for name in names] for row in rows)
            count += len(rows)
    return count


def _check_ours(path: Path, schema: Any) -> None:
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


def export_run(run: Path, out: Path) -> Exported:
    if next(_logs(run), None) is None and not any(candidate.imported for candidate in _summary(run).candidates):
        raise InputError(f"{run}: holds no stages to export; `run`, `bench` and `search` measure them")
    files = {table: [out / f"{table}.{suffix}" for suffix in ("csv", "parquet")] for table in _SCHEMAS}
    drafts = {path: path.with_name(f".{path.name}.draft") for paths in files.values() for path in paths}
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        for path in drafts:
            _check_ours(path, _SCHEMAS[path.stem])
        try:
            counts = {t: _write(_groups(run, t), _SCHEMAS[t], drafts[a], drafts[b]) for t, (a, b) in files.items()}
            for path, draft in drafts.items():
                draft.replace(path)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
    return Exported(stages=counts["stages"], requests=counts["requests"], files=list(map(str, drafts)))


def frame(run: str | PathLike[str], table: Literal["stages", "requests"] = "stages") -> "pd.DataFrame":
    """`tokenplan export`: one of its two tables of the folder `run`, as a pandas data frame."""
    if table not in _SCHEMAS:
        raise InputError(f'table is "{table}"; choose stages or requests')
    parts = [pa.Table.from_pylist(rows, _SCHEMAS[table]) for rows in _groups(Path(run), table)]
    result: pd.DataFrame = pa.concat_tables(parts or [_SCHEMAS[table].empty_table()]).to_pandas()
    return result
