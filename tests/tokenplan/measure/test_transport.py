import socket
import ssl
import time
from pathlib import Path

import pytest
import trustme

from tests.mock_server import PROBES, MockServer, after_the_probe

EVENT = b'data: {"choices": [{"delta": {"content": "x"}}]}\n\n'


def test_tls_is_verified_against_a_custom_ca_and_connections_are_reused(bench):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    trustme.CA().cert_pem.write_to_path("other.pem")
    Path("empty.pem").write_text("nothing")
    with MockServer(tls=context) as server:
        assert "CERTIFICATE_VERIFY_FAILED" in bench(server).message(4)
        assert "CERTIFICATE_VERIFY_FAILED" in bench(server, "--ca-file", "other.pem").message(4)
        assert "no certificate" in bench(server, "--ca-file", "empty.pem").message(2)
        flags = ("--concurrency", 2, "--requests", 40, "--ca-file", "ca.pem", "--input-tokens", 100_000)
        [stage] = bench(server, *flags).json["stages"]
    assert (stage["requests"]["ok"], stage["mean_input_tokens"]) == (40, 100_000)
    assert stage["client"]["kernel_timestamps"]
    assert server.connections < 10


def test_the_time_to_connect_is_recorded_apart(bench):
    with MockServer(fault=after_the_probe(lambda server: "cut" if len(server.load) % 2 else None)) as server:
        [stage] = bench(server, "--requests", 6).json["stages"]
    assert stage["requests"]["ok"] == 3
    assert 0 < stage["client"]["connect_ms"]["p50"] < stage["ttft_ms"]["p99"]


def test_headers_and_body_fields_are_sent_and_not_saved(bench, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "from-the-environment")
    flags = ("-H", "x-api-key: Key ${TEAM_KEY}", "-H", "X-Plain: in-a-flag", "--requests", 2, "-o", "out")
    with MockServer() as server:
        result = bench(server, *flags, "--extra-body", '{"temperature": 0, "ignore_eos": null}')
    for request in server.requests:
        assert (request.headers["X-Api-Key"], request.headers["X-Plain"]) == ("Key from-the-environment", "in-a-flag")
        assert (request.body["temperature"], "ignore_eos" in request.body) == (0, False)
    everything = result.out + result.err + "".join(path.read_text() for path in Path("out").rglob("*.json*"))
    assert not any(secret in everything for secret in ("from-the-environment", "in-a-flag"))


def test_a_studys_body_fields_keep_their_types(cli, study):
    body = {"top_p": 0.5, "user": "007", "stop": [" a"], "kwargs": {"think": False, "n": 2}}
    with MockServer() as server:
        assert cli("check", study({"a": {"url": server.url, "extra_body": body}})).status == 0
    assert server.requests[0].body.items() >= body.items()


def test_a_proxy_carries_the_load(cli, monkeypatch):
    with MockServer() as proxy:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "")
        result = cli("bench", "--url", "http://llm.invalid/v1", "--requests", 4, "--output-tokens", 3, "--json")
    [stage] = result.json["stages"]
    assert (stage["requests"]["ok"], stage["client"]["kernel_timestamps"], len(proxy.load)) == (4, False, 4)


@pytest.mark.parametrize(
    ("endless", "cause"),
    [
        (EVENT * 1000, "limit of 65,536 events"),
        (b"data: " + b"x" * 60_000, "limit of 4 MB"),
        (b": " + b"x" * 60_000 + b"\n\n", "limit of 64 MB"),
    ],
    ids=["events", "one-event", "comments"],
)
def test_an_endless_reply_fails_its_own_request_alone(bench, endless, cause):
    with MockServer(fault=lambda server: endless if len(server.prompts) == PROBES + 2 else None) as server:
        [stage] = bench(server, "--concurrency", 3, "--requests", 12).json["stages"]
    assert stage["requests"] == {"sent": 12, "ok": 11, "failed": 1, "unfinished": 0}
    assert any(cause in warning for warning in stage["warnings"])


def test_answers_that_outlast_the_stage_are_waited_for_or_reported(bench):
    with MockServer(first_token_s=lambda server: 1.5 * bool(server.load)) as server:
        [waited] = bench(server, "--rate", "20/s", "--arrivals", "constant", "--duration", "0.5s").json["stages"]
    assert (waited["requests"]["ok"], waited["requests"]["sent"]) == (10, 10)
    with MockServer(fault=after_the_probe(lambda server: "hang" if len(server.load) > 20 else None)) as server:
        began = time.monotonic()
        result = bench(server, "--concurrency", 2, "--duration", "60s", "--limit-time", "6s")
    assert (result.status, result.json["stages"][0]["requests"]["unfinished"]) == (3, 2)
    assert "too short" in result.json["stages"][0]["warnings"][0]
    assert time.monotonic() - began < 40


def test_a_server_that_fails_forced_lengths_is_found_by_the_probe(bench):
    def fault(server):
        return (
            "error"
            if server.requests[-1].body.get("ignore_eos") and server.requests[-1].body["max_tokens"] > 8
            else None
        )

    with MockServer(fault=fault) as server:
        found = bench(server, "--requests", 3, "--output-tokens", 20).json
    assert (found["stages"][0]["requests"]["ok"], "ignore_eos" in found["warnings"][0]) == (3, True)
    with MockServer(fault=fault) as server:
        bench(server, "--requests", 1, "--output-tokens", 20, "--no-force-length")
    assert not any("ignore_eos" in request.body for request in server.requests)


def test_a_taken_web_port_is_named(bench):
    with socket.create_server(("127.0.0.1", 0)) as taken, MockServer() as server:
        result = bench(server, "--requests", 1, "--web-port", taken.getsockname()[1])
    assert (result.status, "cannot listen" in result.json["error"]) == (3, True)


def test_a_server_that_hangs_up_after_each_stream_loses_no_request(bench):
    with MockServer(hangs_up=True) as server:
        [stage] = bench(server, "--concurrency", 1, "--requests", 10).json["stages"]
    assert stage["requests"] == {"sent": 10, "ok": 10, "failed": 0, "unfinished": 0}
