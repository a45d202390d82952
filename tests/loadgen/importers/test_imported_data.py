"""Real tools' files, against what those tools printed and what is known of them."""

import csv
import json

import pytest

from tests.loadgen.importers.test_importers import stages_in


@pytest.fixture
def results(shared):
    return shared / "data/results"


def test_38_of_the_42_sweep_points_are_saturated(results):
    stages = stages_in(results / "vllm-bench/gemma*")
    assert (len(stages), sum(s.saturated for s in stages), all(s.valid for s in stages)) == (42, 38, True)
    assert sorted((s.rate, s.mean_input_tokens) for s in stages if not s.saturated) == [(1, 1024)] * 2 + [(2, 1024)] * 2


def printed(folder):
    shown = json.loads((folder / "expected.json").read_text())["printed"]
    if folder.name == "aiperf":
        names = ("Time to First Token (ms)", "Inter Token Latency (ms)", "Request Latency (ms)")
        return [shown[name]["avg"] for name in (*names, "Output Token Throughput (tokens/sec)")]
    if folder.name == "genai-bench":
        ttft_s, speed, tokens_per_s, e2e_s = list(shown.values())[2:6]
        return [1000 * ttft_s, 1000 / speed, 1000 * e2e_s, tokens_per_s]
    tpot_ms = shown["itl_ms_mean" if folder.name == "guidellm" else "tpot_ms_mean"]
    return [shown["ttft_ms_mean"], tpot_ms, shown.get("request_latency_ms_mean", 3700), shown["output_tokens_per_s"]]


@pytest.mark.parametrize(
    "name",
    [
        *(f"aiperf/profile_export{end}" for end in (".jsonl", "_aiperf.json", "_aiperf.csv")),
        *(f"guidellm/benchmarks.{end}" for end in ("json", "csv")),
        *(f"inference-perf/{start}_lifecycle_metrics.json" for start in ("stage_0", "summary", "per_request")),
        "inference-perf/inference-perf.partial.stage_0.yaml",
        "genai-bench/D128_256_text-to-text_num_concurrency_4_time_12s.json",
    ],
)
def test_each_file_of_a_run_reads_as_its_tool_printed_it(results, name):
    path = results / "against-a-mock" / name
    [stage] = stages_in(path)
    figures = [stage.ttft_ms.mean, stage.tpot_ms.mean, stage.e2e_ms.mean, stage.output_tokens_per_s]
    assert figures == pytest.approx(printed(path.parent), rel=0.008)
    assert (stage.requests.ok, stage.mean_input_tokens, stage.mean_output_tokens, stage.valid) == (12, 128, 256, True)


@pytest.mark.parametrize(
    ("folder", "count", "invalid"),
    [
        ("aiperf", 3, 0),
        ("guidellm", 40, 2),  # two have a negative TTFT
        ("inference-perf", 7, 7),  # TPOT is half of what the latencies imply
        ("inferencex", 45, 0),
        ("llmperf", 8, 2),  # mostly refused, or cut short
        ("sglang", 7, 0),
        ("against-a-mock", 13, 0),
        ("vllm-bench/llama*", 10, 0),
    ],
)
def test_a_folder_gives_each_run_once(results, folder, count, invalid):
    stages = stages_in(results / folder)
    assert (len(stages), sum(not stage.valid for stage in stages)) == (count, invalid)


def test_slipped_rows_give_latencies_that_add_up_and_rise_with_the_load(results):
    stages = sorted(stages_in(results / "guidellm/csv"), key=lambda stage: stage.e2e_ms.mean)
    for stage in stages:
        parts_ms = stage.ttft_ms.mean + stage.tpot_ms.mean * (stage.mean_output_tokens - 1)
        assert parts_ms == pytest.approx(stage.e2e_ms.mean, rel=0.001)
    assert sorted(stages, key=lambda stage: stage.tpot_ms.mean) == stages


def test_tables_in_their_own_layout_read_through_a_mapping(results):
    folder = results / "h100-vs-mi300x"
    for path in folder.glob("throughput*"):
        rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
        latency = "elapsed_time" if "elapsed_time" in rows[0] else "end_to_end_latency"
        columns = {"input_tokens": "input_len", "output_tokens": "output_len", "concurrency": "batch_size"}
        stages = stages_in(path, columns=columns | {"e2e_s": latency, "total_tokens_per_s": "tokens_per_second"})
        read = [(s.e2e_ms.mean / 1000, s.input_tokens_per_s + s.output_tokens_per_s) for s in stages]
        assert read == [pytest.approx((float(row[latency]), float(row["tokens_per_second"]))) for row in rows]
    first, *others = stages_in(folder / "qps_comparison.csv", where={"gpu": "8xH100 1FP8-meta"})
    assert (first.rate, first.ttft_ms.p99, first.mean_input_tokens, len(others)) == (16, 9912.536468, 215.196, 2)
