"""Locust's master and workers: the client's check on itself, other hosts, and a team's own locustfile."""

import contextlib
import csv
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import psutil
import pytest

from tests.mock_server import MockServer, after_the_probe
from tests.tokenplan.conftest import SMALL
from tests.waiting import eventually
from tokenplan.servers.launch.process import free_port

pytestmark = pytest.mark.slow

TOKENPLAN = (sys.executable, "-m", "tokenplan")


def workers_under(process):
    return [child for child in process.children(recursive=True) if "runner worker" in " ".join(child.cmdline())]


def freezing_once_at(count, length_s=2):
    """The worker stands still, as on a host that is out of cores."""

    def fault(server):
        if len(server.load) == count:
            [worker] = workers_under(psutil.Process())
            worker.suspend()
            threading.Timer(length_s, worker.resume).start()

    return after_the_probe(fault)


def test_a_stage_that_the_client_limited_is_invalid(bench):
    with MockServer(fault=freezing_once_at(10)) as server:
        result = bench(server, "--rate", "20/s", "--requests", 60, "--sla", "ttft p99 <= 1s")
    [stage] = result.json["stages"]
    assert (result.status, stage["valid"], stage["verdict"]) == (3, False, "unproven")
    assert "the client was the limit" in stage["warnings"][0]
    assert stage["client"]["dispatch_lag_ms"]["p99"] > 1500


def test_local_workers_are_added_before_giving_up(bench, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    with MockServer(fault=freezing_once_at(30)) as server:
        result = bench(server, "--concurrency", 4, "--duration", "3s")
    [stage] = result.json["stages"]
    assert (result.status, stage["valid"], stage["client"]["workers"]) == (0, True, 2)
    assert "An earlier attempt" in stage["warnings"][-1]


def test_a_throttled_worker_is_not_taken_for_a_slow_server(bench):
    """It is stopped for 70 of every 100 ms, as under a container's CPU limit."""

    def throttle(worker, server):
        with contextlib.suppress(psutil.NoSuchProcess):
            while not server.closing.wait(0.03):
                worker.suspend()
                time.sleep(0.07)
                worker.resume()

    def begin(server):
        if len(server.load) == 1:
            [worker] = workers_under(psutil.Process())
            threading.Thread(target=throttle, args=(worker, server)).start()

    with MockServer(fault=after_the_probe(begin)) as server:
        result = bench(server, "--concurrency", 2, "--requests", 30, "--sla", "ttft p50 <= 30ms")
    [stage] = result.json["stages"]
    assert (result.status, stage["valid"], stage["verdict"]) == (3, False, "unproven")
    assert stage["client"]["paused_share"] > 0.4


def test_locust_does_not_stop_the_users_of_a_worker_that_misses_heartbeats(bench):
    """With its page on, Locust's master counts the test as running, and would stop it after about four seconds."""
    with MockServer(fault=freezing_once_at(10, length_s=6)) as server:
        [stage] = bench(server, "--concurrency", 2, "--requests", 40, "--web-port", free_port()).json["stages"]
    assert stage["requests"]["ok"] == 40


def test_five_hundred_long_prompts_do_not_stall_a_worker(bench):
    with MockServer(first_token_s=lambda server: 2 * bool(server.load)) as server:
        [stage] = bench(server, "--concurrency", 500, "--requests", 500, "--input-tokens", 20_000).json["stages"]
    assert (stage["requests"]["ok"], stage["mean_input_tokens"]) == (500, 20_000)
    assert stage["client"]["cpu_share"] < 0.9


def test_locusts_page_shows_the_load_and_cannot_change_it(bench):
    port, seen = free_port(), {}

    def look(_):
        if not seen.get("stats"):
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as page:
                seen["refused"] = (page.get("/stop").status_code, page.post("/swarm").status_code)
                seen["stats"] = {row["method"] for row in page.get("/stats/requests").json()["stats"] if row["method"]}

    with MockServer(fault=after_the_probe(look)) as server:
        bench(server, "--duration", "7s", "--web-port", port)
    assert seen == {"refused": (403, 403), "stats": {"TTFT", "TPOT", "E2E"}}


LOCUSTFILE = """
from locust import task
from tokenplan.locust import LLMUser

class Chat(LLMUser):
    model = "mock"
    headers = {"X-Team": "search"}

    @task
    def ask(self):
        reply = self.generate(input_tokens=20, output_tokens=3, name="first")
        self.generate([{"role": "user", "content": reply.text}], output_tokens=2, name="second")
"""


def test_our_user_works_in_a_teams_own_locustfile():
    Path("locustfile.py").write_text(LOCUSTFILE)
    with MockServer(first_token_s=lambda _: 0.1) as server:
        flags = f"--headless -u 2 -r 2 -t 3s --csv stats --host {server.url}".split()
        subprocess.run([sys.executable, "-m", "locust", *flags], check=True, capture_output=True)
    rows = {(row["Type"], row["Name"]): row for row in csv.DictReader(Path("stats_stats.csv").read_text().splitlines())}
    assert 100 <= float(rows["TTFT", "first"]["Min Response Time"]) < 200
    assert int(rows["E2E", "second"]["Request Count"]) > 0 == int(rows["E2E", "second"]["Failure Count"])
    assert " x x x" in server.prompts
    assert server.requests[0].headers["X-Team"] == "search"


@contextlib.contextmanager
def remote_worker(master, *prefix, **variables):
    command = [*prefix, *TOKENPLAN, "worker", "--master", master, "--wait", "60s"]
    environment = {name: value for name, value in os.environ.items() if name != "OPENAI_API_KEY"} | variables
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as worker:
        try:
            yield worker
        finally:
            worker.kill()


@pytest.fixture
def hosts():
    """This host's address, and two network namespaces that reach only it."""

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True, capture_output=True)

    names, net = [f"tp{os.getpid()}{side}" for side in "ab"], f"198.18.{os.getpid() % 250}"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode:
        pytest.skip("making network namespaces needs iproute2 and root")
    try:
        ip(f"netns add {names[1]}")
        for number, name in enumerate(names):
            near, far = f"{net}.{4 * number + 1}", f"{net}.{4 * number + 2}"
            ip(f"link add {name} type veth peer name eth0 netns {name}")
            ip(f"addr add {near}/30 dev {name}")
            ip(f"link set {name} up")
            ip(f"-n {name} addr add {far}/30 dev eth0")
            ip(f"-n {name} link set eth0 up")
            ip(f"-n {name} route add {net}.0/24 via {near}")
        yield f"{net}.1", names
    finally:
        for name in names:
            subprocess.run(["ip", "link", "del", name], capture_output=True)
            subprocess.run(["ip", "netns", "del", name], capture_output=True)


@pytest.fixture
def fleet(hosts, monkeypatch):
    address, names = hosts
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "*")
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-master")
    master = f"{address}:{free_port()}"
    with MockServer(host=address) as server, contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(remote_worker(master, "ip", "netns", "exec", name, OPENAI_API_KEY=f"key-of-{name}"))
            for name in names
        ]
        yield server, workers, ("--remote-workers", 2, "--listen", master)


def test_workers_on_other_hosts_use_their_own_keys_and_end_with_the_run(bench, hosts, fleet):
    server, workers, flags = fleet
    [stage] = bench(server, *flags, "--concurrency", 4, "--requests", 40).json["stages"]
    assert (stage["requests"]["ok"], stage["client"]["workers"]) == (40, 2)
    senders = {(request.peer, request.headers["Authorization"]) for request in server.load}
    assert [key for _, key in sorted(senders)] == [f"Bearer key-of-{name}" for name in hosts[1]]
    assert [worker.wait(30) for worker in workers] == [0, 0]


def test_a_host_that_is_cut_off_invalidates_the_stage_and_its_worker_ends(bench, hosts, fleet):
    server, workers, flags = fleet
    cut = ["ip", "link", "set", hosts[1][1], "down"]

    def unplug(_):
        if len(server.load) == 30:
            subprocess.run(cut, check=True)

    server.fault = unplug
    result = bench(server, *flags, "--concurrency", 4, "--duration", "60s", "-o", "out")
    [saved] = Path("out").glob("measurements/*/stage-001.json")
    assert (result.status, "is lost" in json.loads(saved.read_text())["stage"]["invalid"]) == (3, True)
    assert [worker.wait(40) for worker in workers] == [0, 3]


def test_a_worker_without_the_key_says_so_and_a_key_in_the_url_is_never_sent_to_it(bench, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-master")
    flags = ("--remote-workers", 1, "--listen", master := f"127.0.0.1:{free_port()}", "--requests", 1)
    with MockServer() as server, remote_worker(master):
        assert "OPENAI_API_KEY is not set in this worker's environment" in bench(server, *flags).json["error"]
        assert "move the key" in bench(server, *flags, "-H", "Api-Key: literal").json["error"]


def test_a_remote_worker_ends_when_its_run_is_killed():
    master = f"127.0.0.1:{free_port()}"
    with MockServer() as server, remote_worker(master) as worker:
        flags = ("--url", server.url, *map(str, SMALL), "--remote-workers", "1", "--listen", master)
        with subprocess.Popen([*TOKENPLAN, "bench", *flags]) as run:
            eventually(lambda: len(server.load) > 5)
            run.kill()
        worker.wait(30)
        sent = len(server.load)
        time.sleep(0.3)
    assert len(server.load) == sent
