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
from tokenplan.loadgen.importers.result import Result, completed_by, with_load_reached
from tokenplan.loadgen.importers.tables import NoResults
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.study.result_files import ResultColumns
from tokenplan.scenarios.traces.timings import MAX_POINTS

MAX_FILES = 2000
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".gz", ".parquet", ".xlsx")
_FORMULAS_WITHIN = 0.01  # a tool's and ours, on the same records
_MOST_EXPLAINED = 5  # files that were skipped
_MARKER_BYTES = 2**16
_PRINTED_MS = 0.006  # a CSV has two decimals

Source = tuple[Path, ResultColumns]


@dataclass(frozen=True)
class Gathered:
    results: list[Result]
    files: list[Path]  # that were read
    warnings: list[str]


def is_run(path: Path) -> bool:
    """Returns whether it is a run folder of our own, or a measurement in one."""
    for name in ("run.json", "measurement.json"):
        # Another tool's result may have one of these names.
        with suppress(OSError), (path / name).open("rb") as file:
            if b"tokenplan" in file.read(_MARKER_BYTES) or (path / "measurements").is_dir():
                return True
    return False


def _under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and not is_run(Path(parent, name)))
        for name in sorted(names):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield Path(parent, name)


def _matching(pattern: Path) -> list[Path]:
    root = next((parent for parent in pattern.parents if os.path.isdir(parent)), Path())  # noqa: PTH112
    names = glob.iglob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    matches = [root / name for name in sorted(itertools.islice(names, MAX_FILES + 1))]
    if not matches:
        raise InputError(f"{pattern}: no file matches")
    return matches


def _expanded(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if is_run(path):
            continue
        if os.path.isdir(path):  # noqa: PTH112
            yield from _under(path)
        else:
            yield path


def _files(path: Path) -> list[Path]:
    if is_run(path):
        raise InputError(f"{path}: is a run folder, which `fit` and `results:` take as it is, and `export` tabulates")
    is_pattern = not os.path.lexists(path) and glob.has_magic(str(path))
    named = _matching(path) if is_pattern else [path]
    files = list(itertools.islice(_expanded(named), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"{path}: holds more than the limit of {MAX_FILES:,} files; name fewer")
    return files


def _stated(result: Result) -> tuple[object, ...]:
    """Returns what it says of its load and its deployment."""
    origin = result.origin
    return result.concurrency, result.rate, origin.model, origin.engine, origin.hardware


def _have_same_ttft(first: Result, second: Result) -> bool:
    for name in ("ttft_mean", "ttft_p50"):
        first_ms = first.latencies_ms.get(name)
        second_ms = second.latencies_ms.get(name)
        if first_ms and second_ms:
            return math.isclose(first_ms, second_ms, abs_tol=_PRINTED_MS)
    return False


def _is_same_run(first: Result, second: Result) -> bool:
    """Recognizes a summary and its records, or one report as JSON and as CSV. Separate runs never agree so closely."""
    tool = first.origin.tool
    if tool != second.origin.tool or "table" in tool:
        return False
    if first.ok is None or first.ok != second.ok or not _have_same_ttft(first, second):
        return False
    both_have_e2e = "e2e_mean" in first.latencies_ms and "e2e_mean" in second.latencies_ms
    latency = "e2e_mean" if both_have_e2e else "tpot_mean"
    figures = [
        (first.latencies_ms.get(latency), second.latencies_ms.get(latency)),
        (first.input_tokens, second.input_tokens),
        (first.output_tokens, second.output_tokens),
    ]
    if any(a and b and not math.isclose(a, b, rel_tol=_FORMULAS_WITHIN) for a, b in figures):
        return False
    return all(a is None or b is None or a == b for a, b in zip(_stated(first), _stated(second), strict=True))


def _once_each(results: Sequence[Result]) -> list[Result]:
    kept: list[Result] = []
    for result in results:
        place = next((place for place, earlier in enumerate(kept) if _is_same_run(earlier, result)), None)
        if place is None:
            kept.append(result)
        else:
            # The account that says more of its load is the tool's own summary.
            summary, other = sorted((kept[place], result), key=lambda account: _stated(account).count(None))
            kept[place] = completed_by(summary, other)
    return kept


def _may_repeat(result: Result) -> bool:
    if result.concurrency or result.rate:
        return False
    if result.origin.tool == "inference-perf":
        return result.pooled
    return result.origin.tool == "AIPerf" and result.timings is not None


def _restates(row: Result, run: Result) -> bool:
    """Recognizes a row that a script copied from a tool's own result, as into a summary.csv beside it."""
    if not _have_same_ttft(row, run):
        return False
    figures = zip((row.concurrency, row.rate, row.ok), (run.concurrency, run.rate, run.ok), strict=True)
    return all(stated is None or stated == own for stated, own in figures)


def _without_pooled(results: list[Result]) -> tuple[list[Result], list[str]]:
    """Returns the results to keep, and the files of the others.

    A report of a whole run, or some of its records, only repeats the summaries beside it. So does a table of them.
    """

    def home(result: Result) -> tuple[str, Path]:
        return result.origin.tool, Path(result.origin.file).parent

    homes_with_stages = {home(result) for result in results if result.concurrency or result.rate}
    runs = [result for result in results if result.origin.tool != "point table"]
    kept = []
    left_out = []
    for result in results:
        is_a_copy = result.origin.tool == "point table" and any(_restates(result, run) for run in runs)
        if is_a_copy or (_may_repeat(result) and home(result) in homes_with_stages):
            left_out.append(result.origin.file)
        else:
            kept.append(result)
    return kept, list(dict.fromkeys(left_out))


def _some(names: Sequence[str]) -> str:
    text = ", ".join(names[:3])
    if len(names) > 3:
        text += f" and {len(names) - 3:,} more"
    return text


def _name(path: Path) -> str:
    """Returns the file's name with its folder's, since tools give every run's file the same name."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100  # a link keeps its own name
    return label(f"{whole.parent.name}/{whole.name}") or ""


def _with_its_file(result: Result, path: Path) -> Result:
    if result.origin.file:
        return result  # it was imported before, and keeps its first file
    return replace(result, origin=replace(result.origin, file=_name(path)))


def _holds_none(source: Path, layout: ResultColumns) -> InputError:
    conditions = " and ".join(f"{header} is {value}" for header, value in layout.where.items())
    where = f" where {conditions}" if conditions else ""
    return InputError(f"{source}: holds no results{where} that tokenplan can read; docs/results.md lists the formats")


def _says_nothing(result: Result) -> bool:
    """Whether it has no figure of a server's speed under some load, like the tally of a script that ran a sweep."""
    has_load = result.concurrency or result.rate or result.flat_out or result.input_tokens
    has_failures = result.failed or result.ok == 0
    return not (result.latencies_ms or (has_load and (result.throughput or result.output_tokens_per_s or has_failures)))


def _skip_notes(faults: dict[Path, InputError]) -> list[str]:
    notes = []
    for path, error in itertools.islice(faults.items(), _MOST_EXPLAINED):
        notes.append(f"Skipped, as it cannot be read: {_name(path)}{str(error).removeprefix(str(path)).rstrip('.')}.")
    if others := list(faults)[_MOST_EXPLAINED:]:
        notes.append(f"Skipped too: {_some(list(map(_name, others)))}. Import one alone to see why.")
    return notes


class _Gatherer:
    """Reads source after source, and each file once for each layout."""

    def __init__(self) -> None:
        self.results: list[Result] = []
        self.files_read: list[Path] = []
        self.passed_over: list[str] = []
        self.faults: dict[Path, InputError] = {}  # of the files in folders that look like results, and cannot be read
        self._seen: set[tuple[str, str]] = set()

    def add(self, source: Path, layout: ResultColumns) -> None:
        files = _files(source)
        results_before = len(self.results)
        any_seen_before = False
        for path in files:
            key = (os.path.realpath(path), layout.model_dump_json(exclude={"file"}))
            if key in self._seen:
                any_seen_before = True
            else:
                self._seen.add(key)
                self._read(path, source, layout)
        if len(self.results) == results_before and not any_seen_before and files != [source]:
            faults = (self.faults[path] for path in files if path in self.faults)
            raise next(faults, _holds_none(source, layout))

    def _read(self, path: Path, source: Path, layout: ResultColumns) -> None:
        try:
            results = read_file(path, layout)
        except NoResults:
            if path == source:
                raise
            self.passed_over.append(_name(path))
            return
        except InputError as error:
            if path == source:
                raise
            self.faults[path] = error
            return
        if path != source and results and all(map(_says_nothing, results)):
            self.passed_over.append(_name(path))
            return
        self.files_read.append(path)
        self.results += [_with_its_file(result, path) for result in results]
        if len(self.results) > MAX_POINTS:
            raise InputError(f"{source}: brings the results to more than the limit of {MAX_POINTS:,}; name fewer")


def gather(sources: Sequence[Source]) -> Gathered:
    """A file that is named must hold results. In a folder or a glob, any other is skipped, with a warning."""
    gatherer = _Gatherer()
    for source, layout in sources:
        gatherer.add(source, layout)
    if not gatherer.results:
        first_source, _ = sources[0]
        raise InputError(
            f"{first_source}: no result is left by the filter; `tokenplan import` without it shows what they state"
        )
    results, repeats = _without_pooled(list(map(with_load_reached, _once_each(gatherer.results))))
    warnings = _skip_notes(gatherer.faults)
    if gatherer.passed_over:
        warnings.append(f"Passed over, as no results of a known kind: {_some(gatherer.passed_over)}.")
    if repeats:
        warnings.append(f"Left out, as other accounts of the stages beside them: {_some(repeats)}.")
    return Gathered(results, gatherer.files_read, warnings)
