import pytest

from tokenplan.scenarios.records.telemetry import Counted, Gauge, KvCache
from tokenplan.servers.telemetry.engine import EngineHistory
from tokenplan.servers.telemetry.prometheus import EngineState, parse_page
from tokenplan.servers.telemetry.sampling import Reading, Span


def known(page):
    return {name: value for name, value in vars(parse_page(page)).items() if value is not None}


def test_a_recorded_page_of_vllm_under_load(shared):
    assert known((shared / "data/wire/vllm/metrics_under_load.body").read_text()) == pytest.approx(
        {
            "server": "vLLM",
            "queue": 4,
            "running": 16,
            "kv_share": 0.04407713,
            "preemptions": 0,
            "cache_hits": 256,
            "cache_queries": 13_342,
            "input_tokens": 13_342,
            "output_tokens": 6_820,
            "ttft_sum_s": 255.825161,
            "ttft_count": 133,
            "e2e_sum_s": 937.951651,
            "e2e_count": 116,
            "kv_cache": KvCache(46_592, 128, True),
        }
    )


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("wire/llamacpp/metrics.raw", {"server": "llama.cpp", "queue": 0, "running": 0, "output_tokens": 192}),
        ("metrics/tgi/payload.prefix.txt", {"server": "TGI", "queue": 0, "running": 0}),
        ("metrics/dcgm/dcgm-gb200.txt", {}),
    ],
)
def test_other_recorded_pages(shared, name, figures):
    assert known((shared / "data" / name).read_text()) == figures


@pytest.mark.parametrize(
    ("page", "figures"),
    [
        (
            "vllm:gpu_cache_usage_perc 0.5\nvllm:gpu_prefix_cache_hits_total 3\nvllm:gpu_prefix_cache_queries_total 9",
            {"server": "vLLM", "kv_share": 0.5, "cache_hits": 3, "cache_queries": 9},
        ),
        (
            "vllm:gpu_prefix_cache_hits_total 3\nvllm:prefix_cache_hits_total 3",  # both names, during the rename
            {"server": "vLLM", "cache_hits": 3},
        ),
        (
            'vllm:num_requests_running{engine="0"} 3.0\nvllm:num_requests_running{engine="1"} 4.0\n'
            'vllm:kv_cache_usage_perc{engine="0"} 0.5\nvllm:kv_cache_usage_perc{engine="1"} 0.75\n'
            "vllm:num_requests_running_max 99",
            {"server": "vLLM", "running": 7, "kv_share": 0.625},
        ),
        (
            'sglang:num_running_reqs{dp_rank="0",tp_rank="0",priority=""} 5\n'
            'sglang:num_running_reqs{dp_rank="0",tp_rank="0",priority="1"} 2\n'
            'sglang:num_running_reqs{dp_rank="0",tp_rank="1",priority=""} 5\n'
            'sglang:num_running_reqs{dp_rank="1",tp_rank="0",priority=""} 6\n'
            'sglang:generation_tokens_total{priority=""} 10\nsglang:generation_tokens_total{priority="1"} 20\n'
            "sglang:num_queue_reqs 1\nsglang:token_usage 0.25\nsglang:num_retracted_requests_total 2",
            {"server": "SGLang", "running": 11, "queue": 1, "kv_share": 0.25, "preemptions": 2, "output_tokens": 30},
        ),
        (
            'nv_trt_llm_request_metrics{request_type="waiting"} 2\nnv_trt_llm_request_metrics{request_type="max"} 512\n'
            'nv_trt_llm_request_metrics{request_type="scheduled"} 8\nnv_inference_pending_request_count 70\n'
            'nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="max"} 900\n'
            'nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"} 0.4',
            {"server": "Triton", "queue": 2, "running": 8, "kv_share": 0.4},
        ),
        (
            "trtllm_num_requests_running 3\ntrtllm_kv_cache_utilization 0.1\ntrtllm_num_paused_requests 4",
            {"server": "trtllm-serve", "running": 3, "kv_share": 0.1},
        ),
        (
            "tgi_request_generated_tokens_sum 70\ntgi_request_duration_sum 2.5\ntgi_request_duration_count 7",
            {"server": "TGI", "output_tokens": 70, "e2e_sum_s": 2.5, "e2e_count": 7},
        ),
        (
            "jetstream_prefill_backlog_size 2\njetstream_generate_backlog_size 3\njetstream_slots_used_percentage 0.5",
            {"server": "JetStream", "queue": 5, "batch_share": 0.5},
        ),
    ],
)
def test_each_server_by_its_own_names(page, figures):
    assert known(page) == figures


@pytest.mark.parametrize("series", ["running many", "running NaN", "running -1", 'running{a="', "running +Inf"])
def test_a_series_that_cannot_be_read_is_unknown_and_spoils_no_other(series):
    page = f'vllm:num_requests_running{{engine="1"}} 2\nvllm:num_requests_{series}\nvllm:prompt_tokens_total 1e3\n'
    assert known(page) == {"server": "vLLM", "input_tokens": 1000}


@pytest.mark.parametrize("page", ["", "<html>Not found</html>", "vllm:kv_cache_usage_perc 45"])
def test_what_is_no_page_or_no_share_is_unknown(page):
    assert parse_page(page) == EngineState()


SPAN = Span(began_s=0.5, opens_s=2.5, closes_s=5.5, ended_s=6.5, period_s=1)


def page(server="vLLM", late_s=0, **series):
    """Returns a page's readings, from one value a second. The third to the fifth second are the window."""
    states = [EngineState(server=server, **{name: values[n] for name, values in series.items()}) for n in range(8)]
    return [Reading(n, n, n + late_s, state) for n, state in enumerate(states)]


def test_gauges_are_of_the_window_and_a_fleet_peaks_in_its_sum():
    one = page(running=[0, 90, 9, 8, 2, 5, 1, 0], kv_share=[0, 1, 1, 0.2, 0.4, 0.6, 0, 0])
    other = page(running=[0, 0, 0, 1, 8, 3, 0, 0], kv_share=[0, 0, 0, 0.4, 0.4, 0.4, 0, 0])
    history = EngineHistory([one, other], SPAN)
    figures = history.figures()
    assert (figures.running, history.peak_running, figures.queue) == (Gauge(9, 10), 90, None)
    assert (figures.kv_share.mean, figures.kv_share.peak) == pytest.approx((0.4, 0.5))


def test_counters_give_their_rise_and_a_fleet_weighs_its_means_by_requests():
    one = page(e2e_count=[5] * 7 + [6], e2e_sum_s=[50] * 7 + [54], preemptions=[7, 8, 9, 9, 10, 12, 12, 20])
    other = page(e2e_count=[0] * 7 + [3], e2e_sum_s=[0] * 7 + [2], preemptions=[None] * 4 + [1] * 4)
    history = EngineHistory([one, other], SPAN)
    assert history.counted() == Counted(requests=4, mean_e2e_ms=1500)
    assert history.figures().preemptions == 4


@pytest.mark.parametrize(
    ("labels", "engines", "tokens"),
    [
        ('num_gpu_blocks="2452"', 1, 2452 * 16),
        ('num_gpu_blocks="2452"', 2, 1226 * 16),
        ('num_gpu_blocks="2452",kv_cache_size_tokens="9000"', 2, 9000),
        ('num_gpu_blocks="None"', 1, None),
    ],
)
def test_the_cache_is_of_one_engine(labels, engines, tokens):
    info = 'vllm:cache_config_info{{block_size="16",enable_prefix_caching="True",engine="{}",{}}} 1.0\n'
    page = "vllm:num_requests_running 0\n" + "".join(info.format(engine, labels) for engine in range(engines))
    assert parse_page(page).kv_cache == KvCache(tokens, 16, True)


def test_prefix_hits_are_of_the_stage_and_not_of_the_servers_life():
    hits = page(cache_hits=[900, 900, 900, 910, 920, 930, 940, 940], cache_queries=range(1000, 1800, 100))
    assert EngineHistory([hits], SPAN).figures().prefix_hit_share == pytest.approx(0.1)


def test_a_figure_that_one_of_the_fleet_lacks_is_unknown():
    history = EngineHistory([page(running=[1] * 8, output_tokens=range(8)), page(queue=[1] * 8)], SPAN)
    assert (history.figures().running, history.counted()) == (None, None)


def test_counters_that_fell_on_the_way_say_nothing():
    history = EngineHistory([page(output_tokens=[10, 20, 5, 6, 30, 40, 50, 60], preemptions=[0] * 8)], SPAN)
    assert (history.counters_fell, history.counted(), history.figures().preemptions) == (True, None, None)


def test_a_first_reading_that_came_after_the_load_began_is_no_baseline():
    history = EngineHistory([page(late_s=0.6, output_tokens=range(8), running=[3] * 8)], SPAN)
    assert (history.counted(), history.figures().busy_before) == (None, None)


def test_a_page_that_stopped_early_does_not_stand_for_the_window():
    history = EngineHistory([page(running=[4] * 8, output_tokens=range(8))], Span(0.5, 2.5, 60, 61, 1))
    assert (history.figures().running, history.counted()) == (None, None)


@pytest.mark.parametrize(("server", "busy"), [("vLLM", 5), ("SGLang", None)])
def test_requests_before_ours_count_unless_the_gauges_may_linger(server, busy):
    assert EngineHistory([page(server, running=[3] * 8, queue=[2] * 8)], SPAN).figures().busy_before == busy
