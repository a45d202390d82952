"""Other protocols from end to end: both transports, a mapping, and a plug-in."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.aws import made_up_keys, signed_for  # noqa: F401
from tests.mock_server import PROBES
from tests.vendors import VENDORS, VendorServer
from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.probe.questions import ask_all
from tokenplan.scenarios.errors import InputError
from tokenplan.servers.endpoint import endpoint_at
from tokenplan.servers.plugins import wire_named

CLIENT = """
import locust, json, sys, time
from tokenplan.loadgen.client.exchange import Exchange
from tokenplan.loadgen.client.prompts import Ask
from tokenplan.loadgen.worker.users import send_within, transport_for
from tokenplan.servers.endpoint import endpoint_at

for url, protocol in json.loads(sys.argv[1]):
    endpoint = endpoint_at(url, protocol=protocol, model="a/b:0", api_key_env=None, headers=[("X-Amzn-Team", "search")])
    for portable in (False, True):
        transport = transport_for(endpoint, 20, portable=portable)
        for tokens in (2, 3):
            exchange = Exchange(endpoint, time.perf_counter(), Ask(1, 1), keep_text=True)
            send_within(transport, endpoint.request("hi", tokens), exchange, 20)
            print(exchange.error or exchange.text(with_reasoning=False))
        transport.close()
print(*{"numpy", "pandas", "pydantic"}.intersection(sys.modules))
"""
MAPPING = """\
protocol:
  path: /llm/run
  request: {q: $prompt, limits: {most: $max_tokens}, live: true, top_p: 0.9, stop: [" ", "1"]}
  force_length: {limits: {least: $max_tokens}}
  framing: ndjson
  text: out.piece
  input_tokens: n[0]
  output_tokens: n[2]
  end: state == 'over'
"""
ADAPTER = """
path = "/llm/run"
framing = "ndjson"

def request(model, messages, max_tokens, force_length):
    return {"q": messages[-1]["content"], "limits": {"most": max_tokens}}

def read(event):
    if "n" in event:
        return {"input_tokens": event["n"][0], "output_tokens": event["n"][2], "end": True}
    return {"text": event.get("out", {}).get("piece")}
"""


@pytest.fixture
def board():
    with VendorServer(VENDORS["mapped ndjson"]) as server:
        yield server


@pytest.fixture
def install(tmp_path, monkeypatch):
    def package(source):
        (info := tmp_path / "site/board_adapter-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: board-adapter\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text("[tokenplan.protocols]\nboard = board_adapter\n")
        (info.parent / "board_adapter.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(info.parent), os.getenv("PYTHONPATH")])))

    yield package
    wire_named.cache_clear()
    sys.modules.pop("board_adapter", None)


def test_both_transports_carry_and_sign_each_request():
    names = ("bedrock", "sagemaker", "anthropic", "ollama-chat", "azure-chat", "mapped json", "gemini")
    with ExitStack() as stack:
        servers = [
            stack.enter_context(VendorServer(VENDORS[name], route=re.sub(r"/m\b", "/a%2Fb%3A0", VENDORS[name].route)))
            for name in names
        ]
        asked = [(server.url, server.vendor.protocol or name) for name, server in zip(names, servers, strict=True)]
        run = subprocess.run([sys.executable, "-P", "-c", CLIENT, json.dumps(asked)], capture_output=True, text=True)
    assert run.stdout.splitlines() == [" x x", " x x x"] * 2 * len(names) + [""], run.stderr
    for name, server in zip(names[:2], servers, strict=False):
        assert list(map(signed_for, server.requests)) == [("eu-west-3", name)] * 4


def test_a_plug_in_serves_a_whole_bench(bench, board, install):
    install(ADAPTER)
    result = bench(board, "--protocol", "board", "--concurrency", 2, "--requests", 6)
    [stage] = result.json["stages"]
    assert (stage["requests"]["ok"], len(board.requests)) == (6, PROBES + 6)
    assert {len(request.body["q"].split()) + 2 for request in board.requests[PROBES:]} == {40}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import not_installed", "to load (ModuleNotFoundError: No module named 'not_installed')"),
        (ADAPTER + "del read", 'to load (TypeError: it has no function "read")'),
        (ADAPTER + "framing = 'xml'", "framing: choose from sse, ndjson, json"),
        (ADAPTER + "request = lambda *_: 'text'", "to make a request (ValidationError: Expected `object`"),
        (ADAPTER + "read = lambda event: event['gone']", "to read an event (KeyError: 'gone')"),
        (ADAPTER + "read = lambda event: {'txt': 'a'}", "unknown field `txt`"),
    ],
    ids=range(6),
)
def test_a_broken_plug_in_is_named(bench, board, install, source, cause):
    install(source)
    line = bench(board, "--protocol", "board").message(2)
    assert 'the plug-in for the protocol "board" (board_adapter) failed' in line
    assert cause in line


def test_a_plug_ins_error_in_the_parity_check_shows_no_secret(board, install, monkeypatch):
    install(ADAPTER + "read = lambda event: {}['sk-made-up']")
    monkeypatch.setenv("TEAM_KEY", "sk-made-up")
    endpoint = endpoint_at(board.url, protocol="board", model="m", api_key_env="TEAM_KEY")
    monkeypatch.setattr(endpoint.wire, "greedy", {})
    with pytest.raises(InputError, match=r"KeyError: '\[hidden\]'"):
        list(ask_all(endpoint, [SimpleNamespace(prompt="hi", max_tokens=2)], 20, Allowance()))


def test_a_mapping_in_a_file_serves_a_whole_bench(bench, board):
    Path("board.yaml").write_text(MAPPING)
    result = bench(board, "--protocol", "board.yaml", "--concurrency", 2, "--requests", 6)
    assert result.json["stages"][0]["requests"]["ok"] == 6
    body = board.requests[-1].body | {"q": ""}
    assert body == {"q": "", "limits": {"most": 5, "least": 5}, "live": True, "top_p": 0.9, "stop": [" ", "1"]}


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("framing:", "fraiming:", 2, 'study.yaml:LINE5: unknown key "fraiming"; did you mean "framing"?'),
        ("ndjson", "xml", 2, "study.yaml:LINE5: candidates.a.protocol.framing: choose from sse, ndjson, json"),
        ("out.piece", "out..piece", 2, "study.yaml:LINE6: candidates.a.protocol.text: not a JMESPath expression"),
        ("$prompt", "$promt", 2, "study.yaml:LINE3: candidates.a.protocol.request: $promt is not a placeholder"),
        ("/llm/run", "/run?key=1", 2, "study.yaml:LINE2: candidates.a.protocol.path: write a route"),
        ("live: true", "api_key: hush", 2, "named like a secret"),
        (
            MAPPING,
            "protocol: ollama",
            2,
            'LINE1: candidates.a.protocol: unknown protocol "ollama"; did you mean ollama-',
        ),
        (MAPPING, "protocol: [tgi]", 2, "expected a name"),
        ("out.piece", "out.text", 4, "the answer was empty; check the mapping's"),
        ("", "", 0, "answers: one request alone"),
    ],
    ids=range(10),
)
def test_a_studys_mapping_is_checked_line_by_line(cli, study, board, old, new, status, message):
    text = (path := study({"a": {"url": board.url}})).read_text()
    path.write_text(text + "".join(f"    {line}\n" for line in MAPPING.replace(old, new).splitlines()))
    for line in range(1, 7):
        message = message.replace(f"LINE{line}", str(text.count("\n") + line))
    result = cli("check", path, "--json")
    assert result.status == status
    assert message in (result.json["error"] if status == 2 else result.json["candidates"][0]["detail"])
