import pytest

from tests.synthetic import record, recorded
from tokenplan.loadgen.results.client import client_fault
from tokenplan.scenarios.sla import parse_rule


def fault(stage=(), **fields):
    records = [record(start_s=n * 0.14, **fields) for n in range(100)]
    return client_fault(recorded(records, closes_s=14, **dict(stage)))


@pytest.mark.parametrize(
    ("stage", "fields", "cause"),
    [
        ({"client_cpu_share": 0.95}, {}, "95% of a core"),
        (
            {"client_cpu_share": 0.1, "client_wait_share": 0.8},
            {"gaps_us": (0, 0, 0, 40_000)},
            "read 75% of events late",
        ),
        ({"client_stalled_s": 2}, {}, "stood still"),
        ({}, {"lag_s": 0.06}, "60 ms late"),
        ({"concurrency": 2}, {}, "only 1.0 of 2"),
    ],
)
def test_each_way_that_a_client_falls_behind(stage, fields, cause):
    assert cause in fault(stage, **fields)


def test_what_is_not_the_clients_doing():
    assert fault({"client_cpu_share": 0.3, "client_wait_share": 0.1}, gaps_us=(0, 0, 0, 40_000)) is None
    assert fault({"concurrency": 5, "thinks": True}) is None
    assert fault({"concurrency": None, "rate": 7, "max_in_flight": 1}, queued_s=0.09) is None


def paused(share, pauses, slow_every, slow_s):
    records = [record(start_s=n * 0.14, ttft_s=0.1 if n % slow_every else slow_s) for n in range(100)]
    stage = recorded(records, closes_s=14, client_paused_share=share, client_pauses=pauses)
    return client_fault(stage, [parse_rule("ttft p99 <= 120ms")])


def test_a_throttled_worker_is_the_limit():
    assert "stopped 70% of the time, about 70 ms at a go" in paused(0.7, 140, slow_every=1, slow_s=0.1)


def test_rare_pauses_are_the_limit_only_where_they_explain_the_misses():
    assert "stopped 7% of the time" in paused(0.07, 14, slow_every=20, slow_s=0.16)
    assert paused(0.07, 14, slow_every=20, slow_s=0.11) is None
    assert paused(0.07, 14, slow_every=20, slow_s=0.5) is None
    assert paused(0.07, 14, slow_every=2, slow_s=0.16) is None
