import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
import yaml

from tokenplan.cli.main import execute
from tokenplan.loadgen.results import blips

SMALL = ("--input-tokens", 40, "--output-tokens", 5)
STUDY = {
    "model": "mock",
    "workload": {"input_tokens": 30, "output_tokens": 4},
    "sla": ["ttft p99 <= 1s"],
    "traffic": {"mean_rate": "20/s", "bursts": {"height": 2, "length": "20s", "every": "5min"}},
    "fleet": {"survive": "1 replica", "window": "5min"},
    "search": {"max_concurrency": 8, "arrival_rate": False, "prefill_decode": False},
}


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        document = json.loads(self.out)
        assert document["format"] == 1
        return document

    def message(self, status):
        """The one line that a refusal prints."""
        assert self.status == status, self.err
        [line] = self.err.splitlines()
        return line


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # the tests themselves fill the cores
    # tests/loadgen/search/test_blips.py holds the real waits, in simulated time.
    monkeypatch.setattr(blips, "_APART_S", 0.5)
    monkeypatch.setattr(blips, "_APART_IF_WELL_S", 0.5)


@pytest.fixture
def cli(capfd):
    def run(*arguments):
        capfd.readouterr()
        status = execute([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.fixture
def bench(cli):
    return lambda server, *flags: cli("bench", "--url", server.url, *SMALL, "--json", *flags)


@pytest.fixture
def emulator(tmp_path):
    with ExitStack() as stack:

        def start(profile):
            (path := tmp_path / "emulated.yaml").write_text(profile)
            command = [sys.executable, "-m", "tokenplan", "emulate", "--profile", path, "--port", "0", "--json"]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(server.kill)
            return json.loads(server.stdout.readline())["url"]

        yield start


@pytest.fixture
def study(tmp_path):
    def write(candidates, **changes):
        priced = {name: {"price": {"rent": "2/h"}} | candidate for name, candidate in candidates.items()}
        path = tmp_path / "study.yaml"
        path.write_text(yaml.safe_dump(STUDY | changes | {"candidates": priced}, sort_keys=False))
        return path

    return write


@pytest.fixture
def dead_url():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"
