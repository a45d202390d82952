"""Each drill passes on a sound emulator, and catches a fault that is planted in it."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.conftest import ROOT
from tests.mock_server import MockServer
from tests.tokenplan.measure.test_candidates import SERVER
from tests.waiting import eventually
from tokenplan.servers.launch.process import free_port

pytestmark = pytest.mark.slow

# A request takes 80 ms, and a replica serves 50 a second.
SOUND = "step: {base: 20ms, per_prefill_token: 1us}\nmax_batch: 4\n"
KEYS = {
    "sla": ["e2e p95 <= 700ms"],
    "traffic": {"mean_rate": "5/s"},
    "fleet": {"window": "1min"},
    "search": {"max_concurrency": 4},
}
BRIEF = {"before": "1s", "length": "1.5s", "after": "1.5s", "soak": "7s", "load": "60%", "long_input_tokens": 3000}


@pytest.fixture
def drill(cli, study):
    def run(names, site, *flags, drills=None, **keys):
        Path("sound.yaml").write_text(SOUND)
        path = study({"a": {"profile": "sound.yaml", "drill": site}}, drills=BRIEF | (drills or {}), **KEYS | keys)
        return cli("drill", path, "-o", "out", "--json", *(f"--drill={name}" for name in names.split()), *flags)

    return run


def emulated(*faults, profile=SOUND, replicas=2, **site):
    Path("served.yaml").write_text(profile)
    launch = {"engine": "emulator", "profile": "served.yaml", "args": [f"--fault={fault}" for fault in faults]}
    return {"launch": launch, "replicas": replicas} | site


def verdicts(result):
    return {one["drill"]: (one["verdict"], one["predicted"]["verdict"]) for one in result.json["drills"]}


def test_a_sound_server_passes_the_drills_of_load_as_predicted(drill):
    names = "burst long-context mix overload soak"
    result = drill(names, emulated(replicas=1))
    assert verdicts(result) == dict.fromkeys(names.split(), ("pass", "pass")), result.err
    overload = result.json["drills"][3]
    # Half as much again for 1.5 s leaves 0.75 s of backlog, of which each second then clears 0.4 s.
    assert overload["predicted"]["during"]["e2e_p99_ms"] == pytest.approx(830, rel=0.3)
    assert overload["measured"]["during"]["e2e_p99_ms"] == pytest.approx(
        overload["predicted"]["during"]["e2e_p99_ms"], rel=0.2
    )


def test_a_sound_fleet_passes_the_drills_of_loss_and_change(drill):
    before = psutil.Process().children(recursive=True)
    names = "replica-loss zone-loss cold-start upgrade"
    result = drill(names, emulated())
    assert (result.status, verdicts(result)) == (0, dict.fromkeys(names.split(), ("pass", "pass"))), result.err
    assert psutil.Process().children(recursive=True) == before
    loss, zone, *_ = result.json["drills"]
    assert [event["what"] for event in loss["events"]] == ["killed", "detected", "starting", "serving"]
    # With nowhere else to go, all that arrives until the failure is noticed is lost.
    assert zone["measured"]["lost"] == pytest.approx(zone["rate"] * zone["detection_s"], rel=0.4)
    assert zone["predicted"]["lost"] == pytest.approx(zone["measured"]["lost"], rel=0.25)
    assert zone["measured"]["recovery_s"] == pytest.approx(zone["detection_s"], abs=0.5)
    assert "zone-loss of a (emulated" in Path("out/report.html").read_text()
    assert json.loads(Path("out/plan.json").read_text())["candidates"][0]["detection_s"] == 30  # it was no real server


SLOW_PREFILL = SOUND.replace("1us", "400us")
SMALLER = SOUND.replace("batch: 4", "batch: 2")


@pytest.mark.parametrize(
    ("name", "site", "cause"),
    [
        ("burst", lambda: emulated("shed_above=2", replicas=1), "missed"),
        ("long-context", lambda: emulated(profile=SLOW_PREFILL, replicas=1), "missed"),
        ("mix", lambda: emulated(profile=SOUND + "kv_tokens: 2000", replicas=1), "long requests failed"),
        ("overload", lambda: emulated("wedge_above=20", replicas=1), "when it should have recovered"),
        ("soak", lambda: emulated("leak=250%", replicas=1), "throughput fell"),
        ("replica-loss", lambda: emulated(profile=SMALLER.replace("20ms", "25ms")), "when it should have recovered"),
        ("cold-start", lambda: emulated("warm_up=1s"), "missed"),
        ("upgrade", lambda: emulated(upgrade={"args": ["--fault=shed_above=1"]}), "requests failed"),
    ],
)
def test_a_planted_fault_is_caught_where_the_profile_foresaw_none(drill, name, site, cause):
    result = drill(name, site(), drills={"burst_height": 6})
    assert (result.status, verdicts(result)) == (1, {name: ("fail", "pass")}), result.err
    assert cause in result.json["drills"][0]["reason"]
    assert f"It failed the drill {name}" in Path("out/report.md").read_text()


@pytest.fixture
def own(tmp_path):
    """A server of the user's, and commands that stop and start it by the process id in a file."""
    Path("server.py").write_text(SERVER.format(root=str(ROOT)))
    port = free_port()
    start = ["sh", "-c", f"{sys.executable} server.py {port} up >/dev/null 2>&1 & echo $! > pid"]
    stop = ["sh", "-c", "kill -9 $(cat pid)"]
    subprocess.run(start, check=True)
    eventually(lambda: psutil.Process(int(Path("pid").read_text())).net_connections())
    yield f"http://127.0.0.1:{port}/v1", stop, start
    subprocess.run(stop, check=False, cwd=tmp_path)


def test_the_users_commands_need_the_flag_and_their_times_feed_the_plan(drill, own):
    url, stop, start = own
    first = Path("pid").read_text()
    with MockServer(fault=lambda server: 503 if len(server.prompts) > 10 else None) as broken:
        site = {"url": url, "failover_url": broken.url, "commands": {"stop_zone": stop, "start_zone": start}}
        assert "--allow-commands" in drill("zone-loss", site).message(2)
        assert Path("pid").read_text() == first
        [zone] = drill("zone-loss", site, "--allow-commands").json["drills"]
    assert (zone["verdict"], Path("pid").read_text() != first) == ("fail", True)

    with MockServer() as other:
        site = {"url": [url, other.url], "commands": {"stop_replica": stop, "start_replica": start}}
        [loss] = drill("replica-loss", site, "--allow-commands").json["drills"]
    [plan] = json.loads(Path("out/plan.json").read_text())["candidates"]
    assert (loss["verdict"], loss["detection_s"]) == ("pass", pytest.approx(2, abs=1))
    assert (plan["detection_s"], plan["cold_start_s"]) == (loss["detection_s"], loss["replacement_s"])
    assert {one["evidence"] for one in plan["assumptions"] if "in a drill" in one["value"]} == {"measured"}


def test_a_failed_upgrade_is_rolled_back_and_its_output_holds_no_secret(drill, emulator):
    commands = {"upgrade": ["sh", "-c", "echo no such image for sk-9f8e; exit 1"], "rollback": ["touch", "rolled-back"]}
    result = drill(
        "upgrade", {"url": f"{emulator(SOUND)}?sig=sk-9f8e", "replicas": 2, "commands": commands}, "--allow-commands"
    )
    assert (result.status, Path("rolled-back").exists()) == (1, True)
    assert "no such image for [hidden]" in result.json["drills"][0]["reason"]


@pytest.mark.parametrize(
    ("names", "site", "message"),
    [
        ("reboot", {}, 'no drill "reboot"'),
        ("burst", {}, "it has no server"),
        ("replica-loss", {"url": "http://127.0.0.1:9"}, "two replicas or more"),
        ("replica-loss", {"url": "http://127.0.0.1:9", "replicas": 2}, "takes drill.commands.stop_replica"),
        ("upgrade", {"upgrade": {"image": "new"}}, "is for a launched engine"),
    ],
)
def test_a_drill_that_cannot_be_had_is_refused_before_any_load(drill, names, site, message):
    assert message in drill(names, site).message(2)


def test_behind_the_users_balancer_the_survivors_are_judged_and_no_start_is_timed(drill):
    site = {"replicas": 3, "commands": {"stop_replica": ["touch", "down"], "start_replica": ["rm", "down"]}}
    fleet = {"window": "1min", "failures": {"detection": "500ms"}}
    with MockServer(fault=lambda _: 503 if Path("down").exists() else None) as server:
        [loss] = drill("replica-loss", site | {"url": server.url}, "--allow-commands", fleet=fleet).json["drills"]
    assert (loss["verdict"], loss["replacement_s"]) == ("fail", None)


def test_a_soak_catches_a_server_that_hangs_and_a_cut_prompt_is_no_pass(drill):
    search = {"max_concurrency": 4, "request_timeout": "3s"}
    with MockServer(cut_prompts_at=100, fault=lambda server: "hang" if len(server.prompts) > 170 else None) as server:
        result = drill("long-context soak", {"url": server.url}, drills={"soak": "3s"}, search=search)
    long, soak = result.json["drills"]
    assert (long["verdict"], "cut" in long["reason"], soak["verdict"]) == ("fail", True, "fail")
