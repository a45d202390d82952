import pytest

from tokenplan.scenarios.stages import TokenTotals
from tokenplan.servers.endpoint import Endpoint
from tokenplan.servers.telemetry import prometheus
from tokenplan.servers.telemetry.prometheus import EngineState, EngineWatch, parse_page


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("wire/vllm/metrics_under_load.body", EngineState(16, 13_342, 6_820, 256, 13_342)),
        ("metrics/vllm/vllm_metrics.txt", EngineState(0, 0, 0, 0, 0)),
        ("wire/llamacpp/metrics.raw", EngineState(0, None, None)),
        ("metrics/dcgm/dcgm-gb200.txt", EngineState(None, None, None)),
    ],
)
def test_recorded_pages(shared, name, state):
    assert parse_page((shared / "data" / name).read_text()) == state


def test_engines_behind_one_endpoint_add_up():
    page = 'vllm:num_requests_running{engine="0"} 3.0\nvllm:num_requests_running{engine="1"} 4.0\n'
    assert parse_page(page + "vllm:num_requests_running_max 99\n") == EngineState(7, None, None)


@pytest.mark.parametrize("page", ["", "<html>Not found</html>", "vllm:num_requests_running many"])
def test_what_cannot_be_read_is_unknown_and_not_zero(page):
    assert parse_page(page) == EngineState(None, None, None)


def test_one_undefined_series_leaves_the_others_known():
    assert parse_page("vllm:num_requests_running NaN\nvllm:prompt_tokens_total 1e3\n") == EngineState(None, 1000, None)


@pytest.mark.parametrize(("after", "totals"), [((150, 30), TokenTotals(50, 20)), ((5, 1), None)])
def test_totals_are_the_rise_in_the_counters_unless_the_engine_restarted(monkeypatch, after, totals):
    pages = (b"vllm:prompt_tokens_total %d\nvllm:generation_tokens_total %d\n" % pair for pair in [(100, 10), after])
    monkeypatch.setattr(prometheus, "get_page", lambda *_: next(pages))
    watch = EngineWatch(Endpoint(base_url="http://127.0.0.1/v1"))
    watch.close()
    assert watch.totals == totals
