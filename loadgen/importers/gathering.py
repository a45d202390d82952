"""The results in files, folders and globs, with each run counted once."""

import glob
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import label
from tokenplan.loadgen.importers.formats import read_file
from tokenplan.loadgen.importers.result import Result, completed_by
from tokenplan.loadgen.importers.tables import NoResults
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.study.result_files import ResultColumns
from tokenplan.scenarios.traces.timings import MAX_POINTS

MAX_FILES = 2000
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".gz", ".parquet", ".xlsx")
_FORMULAS_WITHIN = 0.01  # a tool's and ours, on the same records
_MARKER_BYTES = 2**16
_PRINTED_MS = 0.006  # a CSV has two decimals

Source = tuple[Path, ResultColumns]


@dataclass(frozen=True)
class Gathered:
    results: list[Result]
    files: list[Path]  # that were read
    warnings: list[str]


def is_run(path: Path) -> bool:
    """Whether it is a run folder of our own, or a measurement in one."""
    for name in ("run.json", "measurement.json"):
        # Another tool's result may have one of these names.
        with suppress(OSError), (path / name).open("rb") as file:
            if b"tokenplan" in file.read(_MARKER_BYTES) or (path / "measurements").is_dir():
                return True
    return False


def _under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and not is_run(Path(parent, name)))
        yield from (Path(parent, n) for n in sorted(names) if n.lower().endswith(_SUFFIXES) and not n.startswith("."))


def _files(path: Path) -> list[Path]:
    if is_run(path):
        raise InputError(f"{path}: is a run folder, which `fit` and `results:` take as it is, and `export` tabulates")
    found = [path]
    if not os.path.lexists(path) and glob.has_magic(str(path)):
        root = next((parent for parent in path.parents if os.path.isdir(parent)), Path())  # noqa: PTH112
        matches = glob.iglob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        if not (found := [root / name for name in sorted(itertools.islice(matches, MAX_FILES + 1))]):
            raise InputError(f"{path}: no file matches")
    each = (_under(one) if os.path.isdir(one) else [one] for one in found if not is_run(one))  # noqa: PTH112
    if len(files := list(itertools.islice(itertools.chain.from_iterable(each), MAX_FILES + 1))) > MAX_FILES:
        raise InputError(f"{path}: holds more than the limit of {MAX_FILES:,} files; name fewer")
    return files


def _stated(result: Result) -> tuple[object, ...]:
    origin = result.origin
    return result.concurrency, result.rate, origin.model, origin.engine, origin.hardware


def _is_same_run(one: Result, other: Result) -> bool:
    """A summary and its records, or the same report as JSON and as CSV. Separate runs never agree this closely."""
    if one.ok is None or one.ok != other.ok or one.origin.tool != other.origin.tool or "table" in one.origin.tool:
        return False
    pairs = [(one.latencies_ms.get(name), other.latencies_ms.get(name)) for name in ("ttft_mean", "ttft_p50")]
    first, second = next((pair for pair in pairs if all(pair)), (None, None))
    if not (first and second and math.isclose(first, second, abs_tol=_PRINTED_MS)):
        return False
    later = "e2e_mean" if "e2e_mean" in one.latencies_ms.keys() & other.latencies_ms.keys() else "tpot_mean"
    others = [(one.latencies_ms.get(later), other.latencies_ms.get(later))]
    others += [(one.input_tokens, other.input_tokens), (one.output_tokens, other.output_tokens)]
    if any(a and b and not math.isclose(a, b, rel_tol=_FORMULAS_WITHIN) for a, b in others):
        return False
    return all(a is None or b is None or a == b for a, b in zip(_stated(one), _stated(other), strict=True))


def _once_each(results: Sequence[Result]) -> list[Result]:
    kept: list[Result] = []
    for result in results:
        if (place := next((n for n, other in enumerate(kept) if _is_same_run(other, result)), None)) is None:
            kept.append(result)
        else:
            # The account that says more of its load is the tool's own summary.
            pair = sorted((kept[place], result), key=lambda one: _stated(one).count(None))
            kept[place] = completed_by(*pair)
    return kept


def _may_repeat(result: Result) -> bool:
    is_whole = {"inference-perf": result.pooled, "AIPerf": result.timings is not None}.get(result.origin.tool, False)
    return is_whole and not (result.concurrency or result.rate)


def _without_pooled(results: list[Result]) -> tuple[list[Result], list[str]]:
    """A report of a whole run, or some of its records, only repeats the summaries beside it."""

    def home(result: Result) -> tuple[str, Path]:
        return result.origin.tool, Path(result.origin.file).parent

    staged = {home(one) for one in results if one.concurrency or one.rate}
    repeats = [_may_repeat(one) and home(one) in staged for one in results]
    left_out = [one.origin.file for one in itertools.compress(results, repeats)]
    return [one for one, again in zip(results, repeats, strict=True) if not again], left_out


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def _name(path: Path) -> str:
    """With its folder, since tools give every run's file the same name."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100  # a link keeps its own name
    return label(f"{whole.parent.name}/{whole.name}") or ""


def gather(sources: Sequence[Source]) -> Gathered:
    """A file that is named must hold results. In a folder or a glob, one of no known kind is passed over."""
    results: list[Result] = []
    read, unknown, seen = [], [], set()
    for source, layout in sources:
        before, files, again = len(results), _files(source), False
        for path in files:
            if (key := (os.path.realpath(path), layout.model_dump_json(exclude={"file"}))) in seen:
                again = True
                continue
            seen.add(key)
            try:
                own = read_file(path, layout)
            except NoResults:
                if path == source:
                    raise
                unknown.append(_name(path))
                continue
            read.append(path)
            results += [
                one if one.origin.file else replace(one, origin=replace(one.origin, file=_name(path))) for one in own
            ]
            if len(results) > MAX_POINTS:
                raise InputError(f"{source}: brings the results to more than the limit of {MAX_POINTS:,}; name fewer")
        if len(results) == before and not again and files != [source]:
            where = f" where {' and '.join(f'{k} is {v}' for k, v in layout.where.items())}" if layout.where else ""
            raise InputError(
                f"{source}: holds no results{where} that tokenplan can read; docs/results.md lists the formats"
            )
    if not results:
        raise InputError(
            f"{sources[0][0]}: no result is left by the filter; `tokenplan import` without it shows what they state"
        )
    results, repeats = _without_pooled(_once_each(results))
    warnings = [f"Passed over, as no results of a known kind: {_some(unknown)}."] if unknown else []
    warnings += [f"Left out, as other accounts of the stages beside them: {_some(repeats)}."] if repeats else []
    return Gathered(results, read, warnings)
