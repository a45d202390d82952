"""How fast `trace` reads a large log, and whether its study block needs the fleet that the replayed trace needs.

The large logs, the profiles and the SLAs are made up. The traces are the reference data's.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from benchmarks.trial import TOKENPLAN, run_command
from tokenplan.commands.simulated_stage import Testbed, simulate_stage
from tokenplan.commands.trace import describe_trace
from tokenplan.scenarios.bisection import smallest
from tokenplan.scenarios.files.settings import Document
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.scenarios.tables.table_file import TableFile
from tokenplan.scenarios.traces.trace import read_requests
from tokenplan.scenarios.workload.traffic import Traffic
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.simulator.fleet.sizing import Service
from tokenplan.simulator.replica.tally import Model
from tokenplan.simulator.traffic import offers
from tokenplan.simulator.traffic.demand import Demand

TRACES = Path(__file__).parent.parent.parent / "shared/data/traces"
PROFILES = {
    "short of compute": {
        "step": {"base": "12ms", "per_prefill_token": "150us", "per_decode_sequence": "60us", "per_kv_token": "25ns"},
        "max_batch": 256,
        "token_budget": 2048,
        "kv_tokens": 400_000,
    },
    "short of slots": {
        "step": {"base": "30ms", "per_prefill_token": "30us", "per_decode_sequence": "200us", "per_kv_token": "50ns"},
        "max_batch": 12,
        "token_budget": 4096,
        "kv_tokens": 160_000,
    },
}
# Mooncake's longest prompts take seconds even alone.
_SLAS = {
    "AzureLLMInferenceTrace_conv.csv": ["ttft p99 <= 2s", "tpot p99 <= 100ms"],
    "conversation_trace.jsonl": ["ttft p99 <= 20s", "e2e p99 <= 90s"],
}
_ROWS = (2_500_000, 5_000_000, 10_000_000)


def _write_json_lines(table: pa.Table, file: pa.NativeFile) -> None:
    for batch in table.to_batches(100_000):
        time, asked, answered = (column.cast(pa.string()) for column in batch.columns)
        parts = ('{"startTime":"', time, '","usage":{"prompt_tokens":', asked, ',"completion_tokens":', answered)
        lines = pc.binary_join_element_wise(*parts, "}}\n", "")
        file.write("".join(lines.to_pylist()).encode())


def write_log(path: Path, rows: int) -> int:
    """Writes a week in Azure's layout, and returns the sum of its input tokens."""
    rng = np.random.default_rng(0)
    times = pa.array(np.sort(rng.integers(0, 7 * 86_400 * 10**6, rows)) + 1_770_000_000 * 10**6, pa.timestamp("us"))
    inputs = np.ceil(rng.lognormal(7, 0.8, rows)).astype(np.int64)
    outputs = np.ceil(rng.lognormal(5, 0.8, rows)).astype(np.int64)
    table = pa.table({"TIMESTAMP": times, "ContextTokens": inputs, "GeneratedTokens": outputs})
    if path.suffix == ".parquet":
        parquet.write_table(table, path)
    else:
        write = csv.write_csv if ".csv" in path.suffixes else _write_json_lines
        with pa.output_stream(path) as file:
            write(table, file)
    return int(inputs.sum())


def replayed_fleet(trace: Path, profile: Profile, sla: list[str], guess: int) -> int | None:
    """Returns the fewest replicas on which `simulate --trace` meets the SLA."""
    offer = offers.of_trace(*read_requests(trace))
    rules = tuple(map(parse_rule, sla))

    def works(replicas: int) -> bool:
        stage, _ = simulate_stage(Testbed(profile, replicas, 1, Fleet(), rules, 0), offer)
        return all(rule.holds for rule in stage.rules)

    return smallest(works, 1, 1024, guess)


def planned_fleet(block: Path, profile: Profile, sla: list[str]) -> int | None:
    """Returns the replicas as `plan` sizes them, but without its cap on the mean load, which a replay lacks too."""
    document = Document(block)
    model = Model(profile, document.parse_part(Workload, "workload").lengths, list(map(parse_rule, sla)), 0)
    return Service(model, Demand.from_traffic(document.parse_part(Traffic, "traffic")), Fleet(), 1e9).size().replicas


def write_block(trace: Path, block: Path) -> Path:
    block.write_text(describe_trace(TableFile(file=trace)).study_block or "")
    return block


def reading(folder: Path) -> None:
    cases = [("log.csv", rows) for rows in _ROWS]
    cases += [(name, _ROWS[-1]) for name in ("log.csv.gz", "log.jsonl", "log.parquet")]
    for name, rows in cases:
        path = folder / name
        inputs = write_log(path, rows)
        cost = run_command([TOKENPLAN, "trace", name, "--json"], folder)
        read = json.loads((folder / "output.txt").read_text())
        assert (read["requests"], read["input_tokens"]["sum"]) == (rows, inputs)
        print(
            f"{name:12}{rows:11,} rows, {path.stat().st_size / 1e6:5,.0f} MB: {cost.wall_s:4.1f} s and "
            f"{cost.peak_mb:,.0f} MB (targets at 10 million: 15 and 1,000)",
            flush=True,
        )
        path.unlink()


def _are_close(planned: int | None, replayed: int | None) -> bool:
    if not planned or not replayed:
        return False
    return abs(planned - replayed) <= max(1, 0.1 * replayed)


def fleets(folder: Path) -> None:
    for name, sla in _SLAS.items():
        if not (TRACES / name).is_file():
            print(f"{name}: skipped, since the reference data is absent")
            continue
        starts_s, lengths = read_requests(TRACES / name)
        for speed in (1, 4):
            columns = {"input_tokens": lengths.input_tokens, "output_tokens": lengths.output_tokens}
            trace = folder / "trace.csv"
            csv.write_csv(pa.table({"start_s": starts_s / speed} | columns), trace)
            block = write_block(trace, folder / "block.yaml")
            for kind, settings in PROFILES.items():
                profile = Profile.model_validate(settings)
                planned = planned_fleet(block, profile, sla)
                replayed = replayed_fleet(trace, profile, sla, planned or 1)
                verdict = "within" if _are_close(planned, replayed) else "NOT within"
                print(
                    f"{name} at {speed}×, {kind}: {planned} replicas from the block, {replayed} replayed; "
                    f"{verdict} 10% or one",
                    flush=True,
                )


def main(parts: tuple[str, ...] = ("reading", "fleets")) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for part in parts:
            {"reading": reading, "fleets": fleets}[part](Path(scratch))


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
