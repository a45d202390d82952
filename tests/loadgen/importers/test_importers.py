"""Small files in each tool's layout, with their values worked by hand."""

import csv
import gzip
import io
import json

import pytest
from msgspec.structs import astuple

from tokenplan.loadgen.importers import saved
from tokenplan.loadgen.importers.checks import check
from tokenplan.loadgen.importers.gathering import gather
from tokenplan.loadgen.importers.judging import stage_of
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.study.result_files import ResultColumns

SECRET = "sk-not-for-output"
VLLM = {
    "date": "20260131-120000", "model_id": "m", "num_prompts": 1000, "request_rate": 2.0, "max_concurrency": None,
    "duration": 505.0, "completed": 1000, "total_input_tokens": 200_000, "total_output_tokens": 101_000,
    "request_throughput": 1.98, "output_throughput": 200.0, "mean_ttft_ms": 110.0, "median_ttft_ms": 100.0,
    "p99_ttft_ms": 200.0, "mean_tpot_ms": 20.0, "median_tpot_ms": 19.0, "p99_tpot_ms": 25.0, "std_tpot_ms": 2.0,
}  # fmt: skip


def stages_in(*paths, rules=(), **layout):
    results = gather([(path, ResultColumns(**layout)) for path in paths]).results
    return [stage_of(point, list(map(parse_rule, rules))) for point in check(results)]


@pytest.fixture
def read(tmp_path):
    def stages(content, *rules, **layout):
        path = tmp_path / "result"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        assert SECRET.encode() not in saved.encode(gather([(path, ResultColumns(**layout))]).results)
        return stages_in(path, rules=rules, **layout)

    return stages


def lines(*entries):
    return "\n".join(map(json.dumps, entries))


def test_vllm_keeps_its_figures_and_its_origin_and_invents_none(read):
    [stage] = read(VLLM | {"gpu_name": "X1", "gpu_count": "2", "cmd": SECRET})
    assert astuple(stage.source)[3:] == ("2026-01-31", "m", None, "X1", 2)
    assert (astuple(stage.ttft_ms), astuple(stage.e2e_ms)) == ((110, 100, None, 200), (None,) * 4)
    assert (stage.rate, stage.concurrency, stage.saturated, stage.valid, stage.verdict) == (2, None, False, True, None)
    assert (stage.mean_input_tokens, stage.mean_output_tokens, stage.input_tokens_per_s) == (200, 101, 396)


def test_a_pasted_file_keeps_its_tool(read):
    assert read(f"// from [the wiki]\n```json\n{json.dumps(VLLM)}\n```\n") == read(VLLM)


def test_vllms_single_requests_give_e2e_and_leave_their_text_behind(read):
    detail = {
        "num_prompts": 3, "completed": 2, "duration": 2, "input_lens": [10, 20, 30], "output_lens": [3, 5, 0],
        "ttfts": [0.1, 0.3, 0], "itls": [[0.01, 0.03], [0.2], []], "errors": ["", "", SECRET],
        "generated_texts": [SECRET] * 3,
    }  # fmt: skip
    [stage] = read(detail)
    assert (astuple(stage.requests), stage.valid) == ((3, 2, 1, 0), False)
    assert (stage.e2e_ms.mean, stage.tpot_ms.mean, stage.itl_ms.mean) == pytest.approx((320, (20 + 50) / 2, 80))


def test_sglang_has_a_line_a_run_and_a_bare_infinity(read):
    run = {"completed": 50, "duration": 25, "total_output_tokens": 500, "mean_e2e_latency_ms": 900, "median_itl_ms": 7}
    server = {"server_info": {"version": "0.5", "model_path": "m", "api_key": SECRET}}
    one, other = read(
        lines(run | server | {"request_rate": float("inf")}, run | {"request_rate": 2, "accept_length": 3})
    )
    assert (one.all_at_once, one.saturated, one.source.engine, one.itl_ms.p50) == (True, True, "SGLang 0.5", 7)
    assert (other.requests_per_s, other.output_tokens_per_s, other.e2e_ms.mean) == (2, 20, 900)
    assert (other.itl_ms.p50, other.requests.failed, other.requests.sent) == (None, None, None)


def test_inferencex_is_in_seconds_and_published_for_each_gpu(read):
    run = {"conc": 8, "isl": 100, "osl": 50, "tp": 4, "hw": "x1", "output_tput_per_gpu": 100, "median_ttft": 0.25}
    [stage] = read([run | {"p99_tpot": 0.02, "median_intvty": 60}])
    assert (stage.ttft_ms.p50, stage.tpot_ms.p99, stage.output_tokens_per_s, stage.requests_per_s) == (250, 20, 400, 8)


def spread(mean):
    return {"successful": {"mean": mean, "median": mean, "percentiles": {"p05": 1, "p95": 2 * mean, "p99": 3 * mean}}}


@pytest.mark.parametrize("place", ["args", "config"])
def test_guidellms_itl_is_our_tpot(read, place):
    metrics = {
        "time_to_first_token_ms": 100, "inter_token_latency_ms": 10, "time_per_output_token_ms": 18.2,
        "request_latency": 0.2, "output_token_count": 11,
    }  # fmt: skip
    run = {
        place: {"strategy": {"type_": "concurrent", "streams": 4}, "backend": {"api_key": SECRET}},
        "request_totals": {"successful": 90, "errored": 1, "incomplete": 4},
        "metrics": {name: spread(mean) for name, mean in metrics.items()},
    }
    [stage] = read({"benchmarks": [run]})
    assert (astuple(stage.tpot_ms), stage.itl_ms.mean, stage.e2e_ms.p99) == ((10, 10, 20, 30), None, pytest.approx(600))
    assert (stage.concurrency, astuple(stage.requests)) == (4, (95, 90, 1, 4))


def test_the_first_guidellm_saved_only_requests(read):
    request = {"prompt": SECRET, "prompt_token_count": 7, "output_token_count": 3, "start_time": 5}
    request |= {"first_token_time": 0.4, "decode_times": {"data": [0.04, 0.06]}}
    [stage] = read({"benchmarks": [{"benchmarks": [{"mode": "poisson", "rate": 2, "results": [request]}]}]})
    assert (stage.rate, stage.ttft_ms.mean, stage.tpot_ms.mean) == pytest.approx((2, 400, 50))


def sheet(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def test_a_guidellm_row_that_has_slipped_under_its_header_is_read_by_its_sums(read):
    def cells(*means):
        return [cell for mean in means for cell in (mean, mean, 0, str([mean] * 9 + [2 * mean] * 2))]

    figures = [
        ("Request Latency", "Sec"), ("Time to First Token", "ms"), ("Time per Output Token", "ms"),
        ("Inter Token Latency", "ms"), ("Server Throughput", "Requests/Sec"), ("Server Throughput", "Concurrency"),
        *(("Token Metrics", f"{what} Tokens") for what in ("Input", "Output", "Total")),
    ]  # fmt: skip
    headers = [("Run Info", "Run ID", ""), ("Benchmark", "Strategy", ""), ("Timings", "Duration", "Sec")]
    headers += [("Request Counts", "Successful", "")]
    headers += [(a, f"Successful {b}", c) for a, b in figures for c in ("Mean", "Median", "Std Dev", "Percentiles")]
    # 109 + 99 × 9 = 100 × 10 ms. In the second row a 9 ms gap stands where 9 requests/s might be looked for.
    aligned = ["r", "synchronous", 100, 100, *cells(1, 109, 10, 9, 1, 1, 50, 100, 150)]
    slipped = ["r", "constant@9.00", 100, 895, *cells(1, 109, 77, 10, 13, 9, 12, 8.95, 8.95, 0.3, 50, 51, 100, 40, 150)]
    for stage in read(sheet([*zip(*headers, strict=True), aligned, slipped])):
        assert (stage.ttft_ms.p99, stage.tpot_ms.mean, stage.mean_output_tokens, stage.valid) == (218, 9, 100, True)
    assert (stage.rate, stage.requests_per_s) == (9, 8.95)


AIPERF = {
    "aiperf_version": "9",
    "request_throughput": {"avg": 2},
    "request_count": {"avg": 2},
    "time_to_first_token": {"unit": "sec", "avg": 0.15},
    "inter_token_latency": {"unit": "ms", "avg": 400},
    "inter_chunk_latency": {"unit": "ms", "p99": 612},
    "input_config": {"cli_command": SECRET, "phases": [{"kind": "warmup", "concurrency": 9}, {"concurrency": 2}]},
}


def record(ttft_ms, phase="profiling"):
    values = {"time_to_first_token": ttft_ms, "request_latency": ttft_ms + 800, "output_sequence_length": 3}
    metrics = {name: {"value": value, "unit": "ms"} for name, value in values.items()}
    return {"metadata": {"request_start_ns": 10**18, "benchmark_phase": phase}, "metrics": metrics}


def test_aiperfs_summary_and_records_are_one_stage_without_the_warm_up(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(
        gzip.compress(lines(record(900, "warmup"), record(100), record(200)).encode())
    )
    (tmp_path / "b.json").write_text(json.dumps(AIPERF))
    (tmp_path / "notes.json").write_text("{}")
    [stage] = stages_in(tmp_path)
    assert (stage.concurrency, stage.ttft_ms.mean, stage.tpot_ms.mean, stage.itl_ms.p99) == (2, 150, 400, 612)
    assert (stage.e2e_ms.p99, stage.source.version) == (pytest.approx(1000), "9")


@pytest.mark.parametrize("row", [',"1,250.50","2,000.00"', ";1250,50;2.000,00"])
def test_genai_perfs_csv_has_grouped_numbers(read, row):
    [stage] = read(row[0].join(["Metric", "avg", "p99"]) + "\nRequest Latency (ms)" + row)
    assert (stage.e2e_ms.mean, stage.e2e_ms.p99, stage.requests.failed) == (1250.5, 2000, None)


def test_genai_perfs_records_skip_the_chunk_that_has_only_a_role(read):
    deltas = [{"role": "assistant", "content": ""}, {"content": SECRET}, {"content": "b"}]
    events = [*({"choices": [{"delta": d}]} for d in deltas), {"usage": {"prompt_tokens": 9, "completion_tokens": 5}}]
    request = {"timestamp": 0, "response_timestamps": [1e7, 2e8, 6e8, 9e8]}
    request["response_outputs"] = [{"response": f"data: {json.dumps(event)}\n\n"} for event in events]
    [stage] = read({"experiments": [{"experiment": {"mode": "concurrency", "value": 1}, "requests": [request]}]})
    assert [m.mean for m in (stage.ttft_ms, stage.tpot_ms, stage.itl_ms)] == pytest.approx([200, 100, 400])


def test_inference_perfs_closed_loop_has_no_rate_and_a_late_client_never_passes(read):
    done = {"count": 900, "latency": {"time_to_first_token": {"mean": 0.1, "median": 0.1, "p99.9": 0.2, "max": 0.3}}}
    report = {"successes": done | {"throughput": {"requests_per_sec": 9}}, "failures": {"count": 0}}
    load = {"requested_rate": 9, "schedule_delay": {"mean": 4}}
    closed, late = (
        read(report | {"load_summary": load | own}, "ttft p99 <= 1s")[0] for own in ({"concurrency": 3}, {})
    )
    assert (closed.concurrency, closed.rate, closed.ttft_ms.mean, closed.verdict) == (3, None, 100, "pass")
    assert (late.rate, late.verdict, "4 s late" in late.warnings[0]) == (9, "unproven", True)


def test_genai_bench_takes_its_origin_and_not_its_key_from_the_file_beside_it(tmp_path, read):
    metadata = {"cmd": f"--api-key {SECRET}", "api_model_name": "m", "server_gpu_type": "X1", "server_gpu_count": "4"}
    (tmp_path / "experiment_metadata.json").write_text(json.dumps(metadata))
    [stage] = read({"aggregated_metrics": {"num_concurrency": 2, "stats": {"ttft": {"p99": 250}}}, "_time_unit": "ms"})
    assert (stage.ttft_ms.p99, stage.source.model, stage.source.devices) == (250, "m", 4)


def test_llmperfs_means_subtract_and_its_percentiles_do_not(read):
    figures = {
        "num_requests_started": 10, "ttft_s_mean": 1, "ttft_s_quantiles_p99": 2, "end_to_end_latency_s_mean": 3,
        "end_to_end_latency_s_quantiles_p99": 9, "number_output_tokens_mean": 101, "inter_token_latency_s_mean": 0.03,
    }  # fmt: skip
    [stage] = read({f"results_{name}": value for name, value in figures.items()} | {"api": f"https://a:{SECRET}@b"})
    assert (astuple(stage.tpot_ms), stage.itl_ms.mean) == ((20, None, None, None), None)


def test_mlperf_is_in_nanoseconds_and_states_no_prompt_length(read):
    text = """MLPerf Results Summary
    Scenario : Server
    Completed samples per second    : 9.9
    Completed tokens per second: 990
    Scheduled samples per second : 10
    Mean First Token latency (ns)   : 150000000
    99.00 percentile latency (ns)   : 4000000000
    99.00 percentile time to output token (ns)   : 30000000
    ttft_latency (ns): 2000000000
    """
    [stage] = read(text)
    figures = (stage.rate, stage.ttft_ms.mean, stage.tpot_ms.p99, stage.e2e_ms.p99, stage.mean_output_tokens)
    assert (figures, stage.mean_input_tokens) == (pytest.approx((10, 150, 30, 4000, 100)), None)
    assert read(text, input_tokens=800)[0].input_tokens_per_s == pytest.approx(7920)


def test_a_point_table_is_read_in_its_own_units_and_says_what_it_left(read):
    [stage] = read("concurrency,TTFT (s),TPOT (ms),Throughput (tokens/s)\n1,0.07,11,85\n")
    assert (stage.ttft_ms.mean, stage.tpot_ms.mean) == (pytest.approx(70), 11)
    assert 'Not read: "Throughput (tokens/s)"' in stage.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("concurrency;ttft_ms\n1;70\n64;1.320\n", "thousands or decimals"),
        ("concurrency\tinput_tokens\tttft_ms\n1\t1.000\t70\n", "thousands or decimals"),
        ("concurrency,tpot_ms\n1,0.011\n", "if the times are seconds"),
    ],
)
def test_a_point_that_may_be_out_by_a_thousand_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_table_in_its_own_layout_is_read_through_a_mapping(read):
    text = "Box,Users,Wait,Total rate\nA,4,2.5,480\nB,oops,1,1\n a ,8,4,600\n"
    columns = {"concurrency": "users", "e2e": "Wait", "total_tokens_per_s": "Total rate"}
    stages = read(text, columns=columns, units={"e2e": "s"}, where={"box": "a"}, input_tokens=200, output_tokens=100)
    assert [(s.concurrency, s.e2e_ms.mean, s.output_tokens_per_s) for s in stages] == [(4, 2500, 160), (8, 4000, 200)]
    with pytest.raises(InputError, match='no row is left where Box is "c"; it has "A", "B"'):
        read(text, columns=columns, units={"e2e": "s"}, where={"box": "c"})


@pytest.mark.parametrize(
    ("change", "saturated", "valid", "warning"),
    [
        ({"request_rate": 4, "mean_ttft_ms": 1e5, "p99_ttft_ms": 2e5}, True, True, "4 requests/s were offered"),
        ({"request_rate": 4}, None, True, "Too short"),
        ({"request_rate": "inf"}, True, True, "all at once"),
        ({"num_prompts": 1100}, None, False, "100 of 1,100 requests failed"),
        ({"mean_e2el_ms": 4110}, False, False, "its E2E less its TTFT gives 40 ms"),
        ({"output_throughput": 600}, False, False, "its requests give 200"),
        ({"duration": 900}, False, False, "its count and duration give 1.11"),
        ({"request_rate": "inf", "max_concurrency": 2, "mean_e2el_ms": 2110}, False, False, "Little's law 4.18"),
        ({"mean_ttft_ms": -5e8}, False, False, "TTFT figures are impossible"),
    ],
)
def test_a_point_is_flagged(read, change, saturated, valid, warning):
    [stage] = read(VLLM | change, "tpot p99 <= 1s")
    assert (stage.saturated, stage.valid, stage.verdict != "pass") == (saturated, valid, True)
    assert warning in " ".join(stage.warnings)


@pytest.mark.parametrize(
    ("change", "rule", "verdict"),
    [
        ({}, "ttft p99 <= 400ms", "pass"),
        ({}, "ttft p99 <= 201ms", "unproven"),  # about ten in a thousand miss, which proves nothing
        ({}, "ttft p99 <= 120ms", "fail"),
        ({}, "e2e p99 <= 1h", "unproven"),
        ({}, "ttft p99.9 <= 1h", "unproven"),
        ({"median_ttft_ms": None, "p99_ttft_ms": None}, "ttft p99 <= 1h", "unproven"),
        ({"median_ttft_ms": None, "p99_ttft_ms": None}, "ttft p99 <= 100ms", "fail"),
        ({"num_prompts": 1030}, "ttft p99 <= 1h", "fail"),
    ],
)
def test_a_summary_is_judged_on_what_it_shows(read, change, rule, verdict):
    assert read(VLLM | change, rule)[0].verdict == verdict


@pytest.mark.parametrize(("count", "verdict"), [(298, "unproven"), (299, "pass")])
def test_a_p99_takes_299_requests(read, count, verdict):
    rows = "".join(f"{second},10,5,100,500\n" for second in range(count))
    assert read("start_s,input_tokens,output_tokens,ttft_ms,e2e_ms\n" + rows, "ttft p99 <= 1s")[0].verdict == verdict


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "result"),
        ('{"name": 1}', "not the results of a tool"),
        (json.dumps(VLLM)[:-9], "result:1: not valid JSON, or cut short"),
        (json.dumps(VLLM | {"mean_ttft_ms": SECRET}), "vllm bench, but mean_ttft_ms is not a number$"),
        (lines(VLLM, {"a": 1}), "entry 2 is of another kind"),
        ("[" * 100_000, "nested too deeply"),
        ('{"kind": "tokenplan import", "format": 2}', "upgrade tokenplan"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


CLOSED = VLLM | {"request_rate": "inf", "max_concurrency": 256, "num_prompts": 40, "completed": 40}


@pytest.mark.parametrize(
    ("content", "concurrency"),
    [
        (CLOSED, 40),
        (CLOSED | {"completed": 39}, 40),
        (CLOSED | {"max_concurrency": 40}, 40),
        (CLOSED | {"max_concurrency": 8}, 8),
        (CLOSED | {"request_rate": 2}, None),
        ("max_concurrency,num_prompts,ttft_ms\n256,40,100", 40),
        ("concurrency,completed,ttft_ms\n256,40,100", 40),
        ("max_concurrency,request_rate,num_prompts,ttft_ms\n8,2,40,100", 8),
    ],
)
def test_a_cap_that_was_never_reached_is_not_the_load(read, content, concurrency):
    [stage] = read(content)
    assert stage.concurrency == concurrency


@pytest.mark.parametrize(
    "header",
    [
        "max_concurrency,successful_requests,benchmark_duration,total_input_tokens,total_generated_tokens,"
        "mean_e2el_ms,p99_e2el_ms",
        "Maximum request concurrency,Successful Requests,Benchmark duration (s),Total input tokens,"
        "Total generated tokens,Mean E2E Latency (ms),P99 E2EL (ms)",
    ],
)
@pytest.mark.parametrize("as_json", [False, True])
def test_a_table_of_what_vllm_printed_is_no_file_of_guidellms(read, header, as_json):
    row = [4, 100, 50, 20_000, 5000, 2000, 2500]
    records = [dict(zip(header.split(","), row, strict=True))] * 2
    stage, *_ = read(records if as_json else f"{header}\n{','.join(map(str, row))}")
    assert (stage.source.tool, stage.concurrency, stage.requests_per_s) == ("point table", 4, 2)
    assert (stage.mean_input_tokens, stage.mean_output_tokens) == (200, 50)
    assert (stage.e2e_ms.mean, stage.e2e_ms.p99) == (2000, 2500)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("summary.csv", "concurrency,ttft_ms\nbest,100"),
        ("summary.csv", "concurrency,status\n8,done"),
        ("summary.json", json.dumps([VLLM, {"best": 1}])),
        ("summary.json", json.dumps({"completed": 12, "duration": 900})),
        ("summary.json", json.dumps({"benchmarks": []})),
        ("summary.txt", "[INFO] all done"),
        ("summary.txt", "Successful requests: 100\nBenchmark duration (s): 5"),
    ],
)
def test_a_stray_file_in_a_folder_is_skipped_and_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError):
        gather([(tmp_path, ResultColumns())])
    (tmp_path / "run.1.json").write_text(json.dumps(VLLM))
    gathered = gather([(tmp_path, ResultColumns())])
    assert [result.ok for result in gathered.results] == [1000]
    assert name in gathered.warnings[0]


def test_a_table_that_sums_up_the_files_beside_it_counts_none_of_them_twice(tmp_path):
    (tmp_path / "run.1.json").write_text(json.dumps(VLLM))
    (tmp_path / "summary.csv").write_text("model,request_rate,mean_ttft_ms\nshort name,2,110.00\nshort name,4,150.00")
    assert [(stage.source.tool, stage.rate) for stage in stages_in(tmp_path)] == [("vllm bench", 2), ("point table", 4)]
