"""Every recorded reply of five real engines, through the fast transport, against a plain reading of it."""

import contextlib
import http.client
import io
import json
import random
import socket
import subprocess
import sys
import threading
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenplan.loadgen.client.exchange import Exchange
from tokenplan.loadgen.client.prompts import Ask
from tokenplan.servers.endpoint import Endpoint

# Only a child process may load gevent.
CLIENT = """
import locust, sys, time, msgspec
from tokenplan.loadgen.client.exchange import Exchange
from tokenplan.loadgen.client.prompts import Ask
from tokenplan.loadgen.worker.users import send_within, transport_for
from tokenplan.servers.endpoint import Endpoint

endpoint = Endpoint(base_url=sys.argv[1])
for _ in range(int(sys.argv[2])):
    transport = transport_for(endpoint, 20, portable=sys.argv[3] == "True")
    exchange = Exchange(endpoint, time.perf_counter(), Ask(1, 1))
    send_within(transport, b"{}", exchange, 20)
    transport.close()
    print(msgspec.json.encode(exchange.record(0, time.perf_counter())).decode())
"""


def replay(replies, portable=False):
    """Each reply on a connection of its own, cut into seeded pieces."""

    def serve(listener):
        rng = random.Random(0)
        for raw in replies:
            with listener.accept()[0] as connection, contextlib.suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while not connection.recv(4096).endswith(b"{}"):
                    pass
                for start, end in pairwise([0, *sorted(rng.sample(range(len(raw)), 8)), None]):
                    connection.sendall(raw[start:end])
                    time.sleep(0.001)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        arguments = [f"http://127.0.0.1:{listener.getsockname()[1]}/v1", str(len(replies)), str(portable)]
        lines = subprocess.run([sys.executable, "-P", "-c", CLIENT, *arguments], capture_output=True, check=True).stdout
    return list(map(json.loads, lines.splitlines()))


def plainly(raw):
    """The outcome, output events, and the server's two counts."""
    reply = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(raw)))
    whole = True
    reply.begin()
    try:
        body = reply.read()
    except http.client.IncompleteRead as cut:
        body = cut.partial
        whole = False
    chunks = [json.loads(line[5:]) for line in body.decode().split("\n") if line.startswith("data: {")]
    choices = [choice for chunk in chunks for choice in chunk.get("choices") or ()]
    events = sum(bool(choice.get("text") or (choice.get("delta") or {}).get("content")) for choice in choices)
    usage = next((chunk["usage"] for chunk in reversed(chunks) if (chunk.get("usage") or {}).get("prompt_tokens")), {})
    ended = any(choice.get("finish_reason") for choice in choices) and not any("error" in chunk for chunk in chunks)
    outcome = "ok" if reply.status == 200 and whole and ended and events else "failed"
    return outcome, events, usage.get("prompt_tokens"), usage.get("completion_tokens") or events


@pytest.mark.parametrize("portable", [False, True])
def test_every_recorded_reply_gives_the_right_outcome_and_counts(shared, portable):
    files = [path for path in sorted(shared.glob("data/wire/*/*.raw")) if path.read_bytes().startswith(b"HTTP/")]
    records = replay([path.read_bytes() for path in files], portable)
    assert {record["outcome"] for record in records} == {"ok", "failed"}
    for path, record in zip(files, records, strict=True):
        events = len(record.get("gaps_us", ())) + ("ttft_s" in record)
        got = (record["outcome"], events, record.get("input_tokens"), record.get("output_tokens", 0))
        assert got == plainly(path.read_bytes()), path


def test_odd_and_oversized_replies():
    body = b'data: {"choices": [{"text": "a", "finish_reason": "stop"}]}\n\n'
    replies = {
        b"HTTP/1.0 200 OK\r\n\r\n" + body: None,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body): None,
        b"HTTP/1.1 200 OK\r\n" + b"X-Filler: 0123456789\r\n" * 20_000: "limit of 256 kB",
        b"HTTP/1.1 500 Oops\r\n\r\n" + b"x" * 1_000_000: "HTTP 500",
        b"SSH-2.0-OpenSSH_9.6\r\n": "not valid HTTP",
    }
    for record, cause in zip(replay(list(replies)), replies.values(), strict=True):
        assert cause in record["error"] if cause else record["outcome"] == "ok"


DELTAS = st.sampled_from([{"role": "assistant"}, {"content": "é😀"}, {"content": "\r\n\ndata: "}, {"reasoning": "hm"}])


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    deltas=st.lists(DELTAS, max_size=6),
    last=st.sampled_from(["[DONE]", '{"error": "boom"}', '{"usage": {"completion_tokens": 9}}', "{oops"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    cuts=st.lists(st.integers(0, 400), max_size=10),
)
def test_no_split_of_a_stream_changes_its_record(deltas, last, ending, cuts):
    def record(reads):
        exchange = Exchange(Endpoint(base_url="http://127.0.0.1:1/v1"), 0, Ask(1, 1), keep_text=True)
        exchange.status = 200
        for read in reads:
            exchange.receive(read, 1)
        exchange.finish(1)
        return exchange.record(0, 1), exchange.text(with_reasoning=True)

    datas = [*(json.dumps({"choices": [{"delta": delta}]}, ensure_ascii=False) for delta in deltas), last]
    events = [f"data: {data}{ending}{ending}".encode() for data in datas]
    stream = b"".join(events)
    pieces = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert record(pieces) == record(events) == record([stream]) == record(bytes([byte]) for byte in stream)
