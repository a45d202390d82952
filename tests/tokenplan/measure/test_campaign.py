"""What a whole `run` says before, during and after, and how it shares its time among candidates."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.mock_server import MockServer
from tests.waiting import eventually

QUICK = {"sla": ["ttft p90 <= 1s"], "search": {"max_concurrency": 2, "arrival_rate": False, "prefill_decode": False}}


def launched(profile, **settings):
    Path("profile.yaml").write_text(profile)
    return {"launch": {"engine": "emulator", "profile": "profile.yaml", **settings}}


def test_check_adds_up_the_device_hours_and_their_price(cli, study):
    price = {"rent": "3/h per device", "devices_per_node": 8, "operations": "90000/y", "currency": "EUR"}
    one = launched("step: {base: 2ms}") | {"devices_per_replica": 4, "price": price}
    path = study(
        {"a": one, "b": one}, search={"time_budget": "1h"}, currency="USD", finance={"exchange_rates": {"EUR": 2}}
    )
    outlay = cli("check", path, "--json").json["outlay"]
    assert (outlay["time_s"], outlay["device_hours"]) == ([3600, 7200], [4, 8])
    assert outlay["price"] == pytest.approx([4 * 3 * 2, 8 * 3 * 2])
    assert "At most it takes 2.0 h and 8 device-hours, which cost 48.00 USD" in " ".join(cli("check", path).out.split())


@pytest.mark.parametrize(
    ("candidate", "search", "words"),
    [
        ({"start_from": "."}, {}, "not a tokenplan run folder"),
        ({}, {"precision": "80%"}, "precision"),
        ({}, {"at_once": 2, "web_port": 8089}, "needs local workers"),
    ],
)
def test_wrong_settings_are_refused_before_any_load(cli, study, candidate, search, words):
    path = study({"a": launched("step: {base: 2ms}") | candidate}, search=search)
    assert words in cli("run", path, "-o", "out").message(2)


@pytest.mark.slow
def test_variants_that_cannot_win_are_dropped_stay_dropped_and_can_be_finished(cli, study):
    variants = {"a": launched("step: {base: 10ms}", max_num_seqs=[1, 2, 8])}
    path = study(variants, sla=["ttft p90 <= 35ms"], search={"arrival_rate": False, "prefill_decode": False})
    first = cli("run", path, "-o", "out", "--json")
    winner, *others = first.json["candidates"]
    assert (first.status, winner["name"], winner["verdict"]) == (0, "a-seqs8", "pass")
    for other in others:
        assert (other["verdict"], other["cost_per_month"], other["search_end"]["dropped"]) == ("unproven", None, True)
        assert "could not beat a-seqs8" in other["reason"]
        assert all(stage["purpose"] != "confirm" for stage in other["stages"])
    assert "proven so far: concurrency" in first.err
    assert "a month" in first.err

    assert "starting the emulator" not in cli("run", path, "-o", "out").err
    finished = cli("run", path, "-o", "out", "--only", "a-seqs2", "--json").json["candidates"][1]
    assert (finished["name"], finished["verdict"]) == ("a-seqs2", "pass")


@pytest.mark.slow
def test_candidates_on_their_own_servers_are_loaded_at_the_same_time(cli, study):
    moments = {"a": [], "b": []}

    def server(name):
        return MockServer(first_token_s=lambda _: moments[name].append(time.monotonic()) or 0.1)

    with server("a") as a, server("b") as b:
        search = QUICK["search"] | {"at_once": 2}
        path = study({"a": {"url": a.url}, "b": {"url": b.url}}, sla=QUICK["sla"], search=search)
        plan = cli("run", path, "-o", "out", "--json").json
    assert [one["verdict"] for one in plan["candidates"]] == ["pass", "pass"]
    assert max(times[10] for times in moments.values()) < min(times[-1] for times in moments.values())


@pytest.mark.slow
@pytest.mark.parametrize("at_once", [1, 2])
def test_ctrl_c_gives_the_plan_so_far(study, at_once):
    with MockServer() as a, MockServer() as b:
        search = {"max_concurrency": 2, "arrival_rate": False, "at_once": at_once}
        path = study({"a": {"url": a.url}, "b": {"url": b.url}}, sla=["ttft p99.9 <= 1s"], search=search)
        process = subprocess.Popen(
            [sys.executable, "-m", "tokenplan", "run", path, "-o", "out"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
        )
        eventually(lambda: len(a.load) > 200)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=120)
    assert (process.returncode, "Traceback" in err) == (130, False)
    assert "Cost a month" in out
    assert "The missing proof would take about" in " ".join(out.split())
    leader = json.loads(Path("out/plan.json").read_text())["candidates"][0]
    quickest = max(stage["requests_per_s"] or 0 for stage in leader["stages"])
    assert 0.5 < leader["time_to_prove_s"] / (3650 / quickest) < 3  # the requests that prove a P99.9


@pytest.mark.slow
def test_a_slow_server_starts_from_a_profile_and_is_not_left_to_drain(cli, emulator):
    profile = "step: {base: 25ms}\nmax_batch: 24"
    url = emulator(profile)
    Path("start.yaml").write_text(profile)
    load = ["--input-tokens", 20, "--output-tokens", 44, "--sla", "ttft p90 <= 200ms"]
    result = cli("search", "--url", url, *load, "--start-from", "start.yaml", "-o", "out", "--json").json
    assert (result["verdict"], result["limit_found"]) == ("pass", True)
    assert 22 <= result["max_concurrency"] <= 26
    assert result["stages"][0]["concurrency"] > 24
    assert not any("before the stage began" in text for stage in result["stages"] for text in stage["warnings"])
    assert not any(stage["requests"]["unfinished"] for stage in result["stages"])
    assert '"unfinished"' in next(Path("out").glob("measurements/*/stage-001.jsonl")).read_text()
