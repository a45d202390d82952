import json
import re
import struct
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from tests.mock_server import MockServer
from tests.synthetic import record, recorded
from tokenplan.inputs.stored import Stored
from tokenplan.inputs.study_file import load_study
from tokenplan.plan.review.gates import Screening, ruled_out
from tokenplan.report.headroom import at_headroom
from tokenplan.schema.documents import Plan

PROFILE = "step: {base: 100ms}\nmax_batch: 2\n"  # four tokens take 0.4 s, so a replica serves about 5 requests a second
POWER = {"rent": "2/h", "power": {"idle": "1kW", "busy": "2kW", "pue": 1.5, "per_kwh": 0.1}}


def day(days):
    return str(date.today() + timedelta(days))


@pytest.fixture(autouse=True)
def _profile(_alone):
    Path("p.yaml").write_text(PROFILE)


@pytest.fixture
def screen(study):
    def results(gates, **keys):
        fleet = keys.pop("fleet", {"survive": "nothing"})
        source = {} if "per_million" in keys.get("price", {}) else {"profile": "p.yaml"}
        return Screening(load_study(study({"a": source | keys}, gates=gates, fleet=fleet)), "a", None).before()

    return results


@pytest.mark.parametrize(
    ("gates", "fact", "good", "bad"),
    [
        ({"region": ["eu-*", "uk"]}, "region", ["EU-west-1", "uk"], ["eu-west-1", "us-east-1"]),
        ({"residency": "EU"}, "residency", "eu", "EU and US"),
        ({"isolation": "dedicated"}, "isolation", "air-gapped", "virtual"),
        ({"lead_time": "8 weeks"}, "lead_time", "56 days", "2 months"),
        ({"lead_time": "0 days"}, "lead_time", "0 days", "1 day"),
        ({"support_window": "1y"}, "supported_until", day(366), day(364)),
        ({"engineering_effort": "400h"}, "engineering_effort", "400 hours", "400.5h"),
        ({"quota": True}, "quota", "unlimited", "0 devices"),
    ],
)
def test_a_fact_passes_or_fails_and_one_not_stated_is_unknown(screen, gates, fact, good, bad):
    assert [screen(gates, facts={fact: value})[0].verdict for value in (good, bad)] == ["pass", "fail"]
    assert [(one.verdict, one.missing) for one in screen(gates)] == [("unknown", f"facts.{fact}")]


def test_logged_hours_a_purchases_lead_time_and_a_second_region_count(screen):
    logged = {"obstacles": [{"what": "drivers", "date": day(-1), "hours": 30}] * 2}
    gates = {"engineering_effort": "50h"}
    assert screen(gates, readiness=logged, facts={"engineering_effort": "10h"})[0].found == "60 hours already logged"
    assert screen({"engineering_effort": "70h"}, readiness=logged)[0].verdict == "unknown"
    owned = {"own": {"purchase": 1000, "life": "4y", "lead_time": "6 months"}}
    assert screen({"lead_time": "8 weeks"}, price=owned, facts={"lead_time": "1 week"})[0].verdict == "fail"
    assert screen({"region": "eu-*"}, facts={"region": "eu-1"}, fleet={"survive": "1 region"})[0].verdict == "unknown"


def test_the_smallest_fleet_is_of_whole_nodes_in_every_zone(screen):
    fleet, price = {"zones": 3, "survive": "1 zone"}, POWER | {"rent": "2/h per device", "devices_per_node": 8}
    for quota, power, verdict in (("23 devices", "8.9kW", "fail"), ("3 nodes", "9kW", "unknown")):
        results = screen({"power": power}, fleet=fleet, price=price, facts={"quota": quota})
        assert [one.verdict for one in results] == [verdict] * 2
    assert screen({}, fleet=fleet | {"power_cap": "9kW"})[0].missing == "price.power.busy"


def test_an_apis_quota_is_held_against_the_busiest_minute(screen):
    """20 requests a second, doubled for 20 s in 300: 18.75 between bursts, and 1,500 in that minute."""
    price = {"per_million": {"input": 1, "output": 1}}
    quotas = ("1500 requests/min", "1499 requests/min", f"{1500 * 34} tokens/min", "50000 tokens/min")
    verdicts = [screen({}, price=price, facts={"quota": quota})[0].verdict for quota in quotas]
    assert verdicts == ["pass", "fail"] * 2


@pytest.mark.parametrize(
    ("keys", "verdict"),
    [
        ({"device_memory": "80GB"}, "fail"),
        ({"device_memory": "80GB", "devices_per_replica": 2, "price": {"rent": "2/h per device"}}, "pass"),
        ({"device_memory": "80GB", "fingerprint": {"precision": "fp8"}}, "pass"),
        ({"device_memory": "80GB", "fingerprint": {"precision": "awq"}}, "unknown"),
        ({}, "unknown"),
    ],
)
def test_memory_is_judged_from_local_headers_without_a_launch(screen, keys, verdict):
    """70 billion parameters take 130 GiB in 16 bits."""
    (folder := Path("weights")).mkdir()
    header = json.dumps({"w": {"dtype": "BF16", "shape": [70 * 10**9], "data_offsets": [0, 140 * 10**9]}})
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header.encode())
    (folder / "config.json").write_text('{"num_attention_heads": 64, "num_hidden_layers": 80, "hidden_size": 8192}')
    assert screen({"memory_fit": True}, facts={"weights": "weights"}, **keys)[0].verdict == verdict


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"facts": {"engineering_effort": "6 weeks"}}, "working hours"),
        ({"facts": {"quota": 64}}, "is not a quota"),
        ({"facts": {"quota": "9 requests/min"}}, "a fleet's is in devices or nodes"),
        ({"facts": {"supported_until": "soon"}}, "is not a date"),
        ({"readiness": {"portability": {"status": "confirmed", "evidence": "x"}}}, "portability.date: this key is"),
        ({"readiness": {"portability": {"status": "confirmed", "evidence": "x", "date": day(5)}}}, "in the future"),
        ({"readiness": {"portabilty": {}}}, 'did you mean "portability"'),
    ],
)
def test_a_wrong_fact_is_refused(cli, study, keys, message):
    assert message in cli("check", study({"a": {"profile": "p.yaml"} | keys})).message(2)


def test_a_candidate_that_is_ruled_out_gets_no_request_and_no_launch(cli, study):
    launch = {"engine": "command", "command": ["touch", "launched", "{port}"]}
    with MockServer() as server:
        path = study(
            {
                "abroad": {"url": server.url, "facts": {"region": "us"}},
                "capped": {"launch": launch, "facts": {"region": "eu", "quota": "1 device"}},
                "api": {
                    "url": server.url,
                    "facts": {"region": "us"},
                    "price": {"per_million": {"input": 1, "output": 1}},
                },
                "spills": {"url": server.url, "facts": {"region": "eu"}, "overflow": "api"},
            },
            gates={"region": "eu"},
        )
        checked, ran = cli("check", path), cli("run", path, "-o", "out", "--json")
        drilled = cli("drill", path, "-o", "out", "--drill", "burst", "--only", "abroad", "--json")
        assert not server.requests
    assert not Path("launched").exists()
    assert (checked.status, checked.out.count(": ruled out"), ran.status, ran.json["recommended"]) == (1, 4, 1, None)
    why = {one["name"]: one["lost_because"] for one in ran.json["candidates"]}
    assert why["abroad"] == "it is ruled out by region: us (required: within eu)"
    assert "takes 2 devices" in why["capped"]
    assert "api fails region" in why["spills"]
    assert "ruled out by region" in drilled.json["skipped"][0]["reason"]
    assert "no load was sent to it" in Path("out/record.md").read_text()


def test_quota_and_power_hold_over_the_horizon_in_each_scenario_and_at_each_headroom(cli, study):
    """From 6 requests a second to 14.9, which takes four replicas and a spare. A node draws 3 kW at the meter."""
    path = study(
        {"a": {"profile": "p.yaml", "price": POWER, "facts": {"quota": "4 nodes"}}},
        gates={"power": "15kW"},
        sla=["ttft p90 <= 5s"],
        traffic={"mean_rate": "6/s", "growth": "20%/month", "horizon": "6 months"},
        fleet={"survive": "1 replica", "window": "5min"},
        search={"max_concurrency": 2},
        scenarios={"bare": {"fleet": {"survive": "nothing"}}},
    )
    plan = msgspec.convert(cli("plan", path, "-o", "out", "--json").json, Plan)
    [own] = plan.candidates
    assert (own.nodes, [one.verdict for one in own.gates], own.requests_per_s) == (3, ["fail", "pass"], None)
    assert ("takes 5 nodes" in own.lost_because, "draws 15 kW" in own.gates[1].found) == (True, True)
    winners = [at_headroom(plan, loss).recommended for loss in ("nothing", "1 replica")]
    assert (plan.recommended, winners, plan.scenarios[0].recommended) == (None, ["a", None], "a")
    assert "draws 18 kW" in own.gates_by_headroom["1 zone"].reason
    assert "Surviving 2 replicas breaks quota" in Path("out/report.html").read_text()


def test_an_earlier_measurement_rules_out_only_once_a_level_has_failed(study):
    """One user gets 5 requests a second, so two would get at most 10, and 100 take ten replicas."""
    path = study(
        {"a": {"profile": "p.yaml", "facts": {"quota": "9 devices"}}},
        sla=["ttft p50 <= 1s"],
        traffic={"mean_rate": "100/s"},
        fleet={"survive": "nothing"},
    )
    file, facts = load_study(path), SimpleNamespace(evidence="measured", replicas=1)

    def stage(users, ttft_s):
        records = [record(n * (ttft_s + 0.04) / users, ttft_s) for n in range(200)]
        keys = {"purpose": "confirm", "concurrency": users, "sla": tuple(map(str, file.study.sla))}
        return recorded(records, 0, 200 * (ttft_s + 0.04) / users, file.study.sla, **keys)

    assert ruled_out(file, "a", Stored(facts, [stage(1, 0.16)])) is None
    reason = ruled_out(file, "a", Stored(facts, [stage(1, 0.16), stage(2, 3)]))
    assert re.search("its measured speed allows takes 1[01] devices", reason)


def test_a_fact_that_is_not_stated_bars_a_proof_and_a_study_without_gates_has_none(cli, study):
    search = {"max_concurrency": 1, "arrival_rate": False, "prefill_decode": False}
    changes = {
        "sla": ["ttft p50 <= 5s"],
        "traffic": {"mean_rate": "1/s"},
        "fleet": {"window": "1min"},
        "search": search,
    }
    with MockServer() as server:
        [free] = cli("run", study({"a": {"url": server.url}}, **changes), "-o", "out", "--json").json["candidates"]
    assert (free["verdict"], free["gates"], free["checklist"], free["risks"]) == ("pass", [], [], [])
    assert not re.search("Gates|Readiness", Path("out/report.md").read_text())
    path = study({"a": {"url": server.url}}, gates={"residency": "EU", "memory_fit": True}, **changes)
    planned = cli("plan", path, "-o", "out", "--json")
    [plan] = planned.json["candidates"]
    assert (planned.status, plan["sla_verdict"], plan["verdict"]) == (3, "pass", "unproven")
    assert [(one["verdict"], one["evidence"]) for one in plan["gates"]] == [("unknown", None), ("pass", "measured")]
    assert "not stated: facts.residency" in Path("out/report.html").read_text()
    proof = max(stage["requests"]["sent"] for stage in plan["stages"] if stage["verdict"] == "pass")
    assert f"| {proof} of {proof} | 0 of {proof} |" in Path("out/record.md").read_text()
