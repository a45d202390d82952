"""`simulate` with a prefix cache, sessions and the routers that know of them."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

import tokenplan
from benchmarks import routing

STEP = {"base": "10ms", "per_prefill_token": "10us"}
CACHED = {"step": STEP, "prefix_cache": True, "kv_tokens": 1_000_000}
# The prompts are 160 and 960 tokens long, and the second starts with the 800 of the first turn.
TWO_TURNS = {"input_tokens": 160, "output_tokens": 640, "turns": 2, "think_time": "20s"}
HISTORY_SHARE = 800 / (160 + 960)


@pytest.fixture
def simulate(cli):
    def run(*flags, profile=CACHED, workload=TWO_TURNS, fleet=None):
        for name, block in (("profile", profile), ("workload", workload), ("fleet", fleet)):
            if block:
                Path(f"{name}.yaml").write_text(yaml.safe_dump(block))
                flags += (f"--{name}", f"{name}.yaml")
        return cli("simulate", *flags)

    return run


@pytest.mark.parametrize(
    ("fleet", "found"),
    [
        ({"routing": "session"}, 1),
        ({"routing": "cache-aware"}, 1),
        ({"session_affinity": True}, 1),
        ({"routing": "random"}, 1 / 4),
        ({"routing": "random", "session_affinity": True}, 1 / 4),
        ({"routing": "cache-aware", "routing_weights": {"prefix": 0}}, 1 / 4),
    ],
)
def test_the_router_decides_the_hit_share(simulate, fleet, found):
    workload = TWO_TURNS | {"think_time": {"median": "20s", "p99": "40s"}}
    [stage] = simulate("--replicas", 4, "--rate", "20/s", "--json", workload=workload, fleet=fleet).json["stages"]
    assert stage["requests"]["sent"] == 10_000
    assert stage["achieved_rate"] == pytest.approx(20, rel=0.04)
    assert stage["cache"]["hit_share"] == stage["prefix_hit_share"] == pytest.approx(found * HISTORY_SHARE, abs=0.02)


def test_the_working_set_is_the_text_of_the_sessions_that_are_open(simulate):
    [stage] = simulate("--rate", "20/s", "--gap-cv", 0, "--json").json["stages"]
    # Ten sessions start each second. The first 800 tokens last two answers and a pause, and the rest one answer.
    answer_s = stage["e2e_ms"]["mean"] / 1000
    expected = 10 * (800 * (2 * answer_s + 20) + 800 * answer_s)
    assert stage["cache"]["working_set_tokens"] == pytest.approx(expected, rel=0.02)
    assert stage["cache"]["kv_tokens"] == 1_000_000


def test_sessions_have_their_rate_from_the_start_and_end_with_the_load(simulate):
    workload = {"input_tokens": 10, "output_tokens": 10, "turns": 20, "think_time": {"median": "10s", "p99": "5min"}}
    [stage] = simulate("--rate", "200/s", "--duration", "60s", "--json", workload=workload).json["stages"]
    assert stage["requests_per_s"] == pytest.approx(200, rel=0.06)
    assert stage["window_s"] < 61
    assert stage["mean_input_tokens"] == pytest.approx(10 + 20 * 9.5, rel=0.05)


def test_host_memory_holds_the_histories_that_the_device_cannot(simulate):
    small = CACHED | {"kv_tokens": 200_000}
    offloading = small | {"host_cache": {"tokens": 10**6, "load_rate": "1000000/s"}}
    flags = ("--rate", "20/s", "--gap-cv", 0, "--requests", 2000)
    assert ", 0% of prompt tokens were found" in simulate(*flags, profile=small).out
    [stage] = simulate(*flags, "--json", profile=offloading).json["stages"]
    assert stage["cache"]["host_hit_share"] == pytest.approx(HISTORY_SHARE, abs=0.01)


def test_a_fleet_that_holds_sessions_back_never_passes(simulate):
    workload = TWO_TURNS | {"turns": 20, "think_time": "0s"}
    flags = ("--rate", "5/s", "--duration", "1h", "--sla", "tpot p50 <= 1s", "--json")
    [stage] = simulate(*flags, profile=CACHED | {"max_batch": 8}, workload=workload).json["stages"]
    assert stage["verdict"] == "unproven"
    assert any("of the asked rate" in warning for warning in stage["warnings"])


def test_every_request_is_counted_when_sessions_outlast_their_log(simulate):
    rows = [
        {"timestamp": 1000 * turn, "session": "a", "input_length": 100 * turn, "output_length": 50}
        for turn in (1, 2, 3, 4)
    ]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    fleet = {"routing": "session", "failures": {"incidents": [{"lose": "1 replica", "at": "1s", "repair": "1s"}]}}
    profile = CACHED | {"step": {"base": "1s"}}
    result = simulate("--trace", "t.jsonl", "--replicas", 2, "--json", profile=profile, workload=None, fleet=fleet)
    assert result.json["stages"][0]["outcomes"]["sent"] == 4


def test_the_flags_and_the_function_set_the_routers_weights_and_interval(simulate):
    flags = ("--replicas", 4, "--rate", "20/s", "--requests", 500, "--routing", "cache-aware", "--json")
    result = simulate(*flags, "--routing-weights", "prefix=0, kv=1.5", "--metrics-interval", "2s").json
    assert (result["routing"], result["metrics_interval_s"]) == ("cache-aware", 2)
    assert result["stages"][0]["cache"]["hit_share"] < HISTORY_SHARE / 2
    called = tokenplan.simulate(
        "profile.yaml",
        workload="workload.yaml",
        replicas=4,
        rate="20/s",
        requests=500,
        routing="cache-aware",
        routing_weights={"prefix": 0, "kv": 1.5},
        metrics_interval="2s",
    )
    assert called["stages"] == result["stages"]


@pytest.mark.parametrize(
    ("flags", "profile", "message"),
    [
        (("--routing-weights", "cache=2"), CACHED, "like prefix=2,queue=1,kv=1"),
        (("--routing-weights", "kv=5000"), CACHED, "--routing-weights"),
        (("--metrics-interval", "50"), CACHED, "--metrics-interval"),
        ((), {"step": STEP, "host_cache": {"tokens": 5, "load_rate": "5/s"}}, "add prefix_cache: true"),
        ((), CACHED | {"kv_tokens": 100, "block_tokens": 128}, "no block would fit"),
        ((), CACHED | {"kv_tokens": 1000}, "1,600 tokens does not fit"),
    ],
)
def test_settings_that_cannot_work_are_refused(simulate, flags, profile, message):
    assert message in simulate("--rate", "1/s", *flags, "--json", profile=profile).json["error"]


@pytest.mark.skipif(not routing.FILE.exists(), reason="the public data are not beside the checkout")
def test_costs_fitted_to_llm_ds_random_router_give_the_throughput_of_its_others():
    profile = routing.fitted(range(4))
    for router in ("load", "precise"):
        assert np.median(abs(routing.errors(profile, router, range(10, 12))[:, 0])) < 0.1
