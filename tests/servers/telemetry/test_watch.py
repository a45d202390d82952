import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from tests.servers.fake_devices import gpu, nvml
from tests.waiting import eventually
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import Document
from tokenplan.scenarios.records.stages import TokenTotals
from tokenplan.servers.endpoint import Endpoint
from tokenplan.servers.telemetry import watch as watching
from tokenplan.servers.telemetry.hardware import describe_devices, idle_power_w
from tokenplan.servers.telemetry.host import listeners
from tokenplan.servers.telemetry.settings import Sources, TelemetrySettings
from tokenplan.servers.telemetry.watch import Watch

PAGE = "vllm:num_requests_running {0}\nvllm:prompt_tokens_total {1}\nvllm:generation_tokens_total {2}\n"


class _PageHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.asked.append(dict(self.headers))
        page = self.server.pages.get(self.path.partition("?")[0])
        self.server.may_answer.wait()
        self.send_response(404 if page is None else 200)
        self.end_headers()
        self.wfile.write((page or "").encode())


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(watching, "_late", set())
    servers = []

    def start(pages):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _PageHandler)
        servers.append(server)
        server.pages = pages
        server.asked = []
        server.may_answer = threading.Event()
        server.may_answer.set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.endpoint = Endpoint(base_url=server.url + "/v1", api_key_env="KEY", extra_headers=(("X-Org", "ours"),))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.may_answer.set()
        server.shutdown()
        server.server_close()


def sources(servers, **block):
    return Sources.for_endpoints(TelemetrySettings(**block), [server.endpoint for server in servers])


def stage(sources, load=lambda: None, grace_s=30):
    watch = Watch(sources, period_s=0.1, grace_s=grace_s)
    epoch_s = time.monotonic()
    load()
    watch.close()
    return watch.observed(epoch_s, 0, 1e6)


def test_a_fleets_counters_add_up(serve):
    fleet = [serve({"/metrics": PAGE.format(0, 100, 10)}), serve({"/metrics": PAGE.format(2, 0, 0)})]

    def load():
        fleet[0].pages["/metrics"] = PAGE.format(3, 150, 30)
        fleet[1].pages["/metrics"] = PAGE.format(4, 7, 1)
        eventually(lambda: min(len(server.asked) for server in fleet) > 4)

    observed = stage(sources(fleet), load)
    assert (observed.totals, observed.peak_running) == (TokenTotals(57, 21), 7)
    assert (observed.telemetry.engine.busy_before, observed.telemetry.notes) == (2, ())
    assert observed.telemetry.host.total_memory_bytes == psutil.virtual_memory().total


def test_a_fleet_that_lacks_a_page_has_no_figures_and_says_which(serve):
    fleet = [serve({"/metrics": PAGE.format(0, 1, 1)}), serve({})]
    telemetry = stage(sources(fleet)).telemetry
    assert (telemetry.engine, telemetry.by_server) == (None, None)
    assert [fleet[1].url in note for note in telemetry.notes] == [True]


def test_a_server_with_no_page_is_asked_once_and_gets_no_note(serve):
    server = serve({})
    observed = stage(sources([server]), lambda: time.sleep(0.25))
    assert (observed.totals, len(server.asked)) == (None, 1)
    assert not (observed.telemetry and observed.telemetry.notes)


def test_trtllm_serves_json_leads_to_its_prometheus_page(serve):
    server = serve({"/metrics": "[]", "/prometheus/metrics": "trtllm_num_requests_running 0"})
    assert stage(sources([server])).telemetry.engine.server == "trtllm-serve"


def test_the_key_goes_only_to_the_endpoints_own_address(serve, monkeypatch):
    monkeypatch.setenv("KEY", "very-secret")
    own, other, exporter = (serve({"/metrics": PAGE.format(0, 1, 1)}) for _ in range(3))
    stage(
        sources([own], metrics=[own.url, other.url + "/"], devices=exporter.url),
        lambda: eventually(lambda: exporter.asked),
    )
    assert {headers["Authorization"] for headers in own.asked} == {"Bearer very-secret"}
    assert other.asked
    assert not any({"Authorization", "X-Org"} & headers.keys() for headers in other.asked + exporter.asked)


def test_a_pages_own_login_is_sent_and_never_shown(serve):
    server = serve({})
    url = server.url.replace("//", "//me:hunter2@") + "/stats?token=hunter2"
    block = TelemetrySettings(metrics=url, devices=url)
    with_login = Sources.for_endpoints(block, [server.endpoint])
    telemetry = stage(with_login).telemetry
    assert server.asked[0]["Authorization"] == "Basic bWU6aHVudGVyMg=="
    assert f"{server.url}/stats: it did not answer" in telemetry.notes[0]
    assert "hunter2" not in f"{telemetry} {with_login} {block} {block.model_dump_json()}"


def test_a_page_that_hangs_is_waited_for_once_and_counts_again_when_it_recovers(serve):
    server = serve({"/metrics": PAGE.format(0, 1, 1)})
    server.may_answer.clear()
    named = sources([server], metrics=server.url)
    assert "did not answer in time" in stage(named, grace_s=0.05).telemetry.notes[0]
    assert stage(named, grace_s=3600).totals is None
    server.may_answer.set()
    eventually(lambda: stage(named, lambda: time.sleep(0.1)).totals == TokenTotals(0, 0))


def test_a_driver_that_hangs_is_never_waited_for(serve, monkeypatch):
    stuck = threading.Event()
    monkeypatch.setitem(sys.modules, "pynvml", nvml([gpu()], nvmlInit=stuck.wait))
    observed = stage(sources([serve({"/metrics": PAGE.format(0, 1, 1)})], devices="nvml"), grace_s=3600)
    stuck.set()
    assert observed.totals == TokenTotals(0, 0)
    assert observed.telemetry.notes == ("No telemetry from NVML: it did not answer in time.",)


def test_a_local_servers_devices_are_found_through_its_port(serve, monkeypatch):
    reads = []

    def power_mw(n):
        reads.append(n)
        return 250_000

    fake = nvml([gpu(), gpu(pids=[os.getpid()])], nvmlDeviceGetPowerUsage=power_mw)
    monkeypatch.setitem(sys.modules, "pynvml", fake)
    devices = stage(sources([serve({})], devices="nvml"), lambda: eventually(lambda: len(reads) > 10)).telemetry.devices
    assert (set(reads), devices.count, devices.mean_power_w, devices.throttle_causes) == ({1}, 1, 250, ())


def test_a_remote_server_or_a_tunnel_is_not_on_this_host(serve, monkeypatch):
    url = serve({}).url
    assert (listeners([url]), listeners([url, "http://server.invalid"])) == ([os.getpid()], [])
    monkeypatch.setattr(psutil.Process, "name", lambda _: "kubectl")
    assert listeners([url]) == []


def test_an_exporter_gives_a_description_and_idle_power_but_no_stale_figures(serve, shared):
    server = serve({"/gpus": (shared / "data/metrics/dcgm/dcgm-gb200.txt").read_text()})
    two = Sources.for_endpoints(
        TelemetrySettings(devices=server.url + "/gpus", device_ids="1,3"), [server.endpoint], devices=2
    )
    assert describe_devices(two) == {"devices": "2 × NVIDIA GB200", "driver": "580.105.05"}
    assert idle_power_w(two, over_s=0) == pytest.approx(171.187 + 180.378)
    asked = len(server.asked)
    telemetry = stage(two, lambda: eventually(lambda: len(server.asked) > asked + 3)).telemetry
    assert telemetry.devices is None
    assert "refreshed fewer" in telemetry.notes[0]


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("metrics: host:8002", ":1: metrics: not a valid URL"),
        ("metrics: []", "must not be empty"),
        ("metrics: [http://a, http://a]", "given twice"),
        ("devices: nvidia-smi", "write nvml, amdsmi, none, or an exporter's URL"),
        ("device: nvml", 'did you mean "devices"'),
        ("devices: none\ndevice_ids: 0", ":2: device_ids: does not apply"),
        ("devices: nvml\ndevice_ids: [0 1]", "an index or a UUID"),
        ("devices: nvml\ndevice_ids: [0, 1]", "names 2, but by devices_per_replica the candidate has 1"),
        ("device_ids: 0", "say where to read them"),
    ],
)
def test_a_wrong_block_is_refused_with_the_cause(tmp_path, block, message):
    path = tmp_path / "block.yaml"
    path.write_text(block)
    with pytest.raises(InputError, match=message):
        Sources.for_endpoints(Document(path).parse(TelemetrySettings), [Endpoint(base_url="http://server.invalid/v1")])


@pytest.mark.parametrize(
    ("platform", "block", "source"),
    [("cuda", None, "nvml"), ("rocm", {}, "amdsmi"), ("cpu", None, None), ("cuda", {"devices": "none"}, None)],
)
def test_a_launched_engines_platform_picks_the_library(platform, block, source):
    settings = None if block is None else TelemetrySettings(**block)
    assert (
        Sources.for_endpoints(settings, [Endpoint(base_url="http://server.invalid/v1")], platform, 1, 1).devices
        == source
    )
