import contextlib
import subprocess
import sys

import psutil
import pytest

from tests.waiting import eventually
from tokenplan.scenarios.errors import ServerError
from tokenplan.servers.launch.process import EngineProcess

# An engine whose worker ignores SIGTERM and has a child of its own. Each of the three logs its process id.
ENGINE = ["sh", "-c", """echo $$; sh -c 'trap "" TERM; echo $$; sleep 120 & echo $!; wait' & wait"""]

OWNER = """
import pathlib, sys
from tokenplan.servers.launch.process import EngineProcess

with EngineProcess("fake", sys.argv[2:], {}, pathlib.Path(sys.argv[1])):
    sys.stdin.read()
"""


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def log(tmp_path):
    (tmp_path / "engine.log").touch()
    return tmp_path / "engine.log"


@pytest.fixture
def started(log):
    """Waits for the fake engine's three processes, and returns them."""
    family = []

    def started():
        eventually(lambda: log.read_text().count("\n") == 3)
        family.extend(psutil.Process(int(pid)) for pid in log.read_text().split())
        return family

    yield started
    for process in filter(is_alive, family):
        process.kill()


def assert_all_end(family):
    eventually(lambda: not any(map(is_alive, family)))


def test_leaving_the_block_ends_the_engine_and_its_descendants(log, started):
    with EngineProcess("fake", ENGINE, {}, log) as engine:
        family = started()
        engine.check_alive()
    assert_all_end(family)


def test_an_exception_ends_them_too(log, started):
    with contextlib.suppress(KeyboardInterrupt), EngineProcess("fake", ENGINE, {}, log):
        family = started()
        raise KeyboardInterrupt
    assert_all_end(family)


def test_they_end_when_their_owner_is_killed(log, started):
    with subprocess.Popen([sys.executable, "-P", "-c", OWNER, log, *ENGINE], stdin=subprocess.PIPE) as owner:
        family = started()
        owner.kill()
        assert_all_end(family)


def test_a_signal_to_the_guard_cannot_cut_the_stopping_short(log, started):
    with EngineProcess("fake", ENGINE, {}, log):
        family = started()
        guard = family[0].parent()
        guard.terminate()
        eventually(lambda: not is_alive(family[0]))
        with contextlib.suppress(psutil.NoSuchProcess):
            guard.terminate()
    assert_all_end(family)


def test_an_engine_that_dies_at_start_is_reported_with_the_end_of_its_log(log, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_9f8e7d6c")
    script = r'echo banner; seq 50; printf "\033[31mout of memory\033[0m with $HF_TOKEN\n" >&2; exit 3'
    with EngineProcess("fake", ["sh", "-c", script], {}, log) as engine, pytest.raises(ServerError) as caught:
        engine.wait_until(lambda: False, 30)
    message = str(caught.value)
    assert message.startswith("fake exited with status 3. It ran out of memory")
    assert f"The end of {log}:" in message
    assert message.endswith("50\n    out of memory with [hidden]")
    assert "banner" not in message


@pytest.mark.parametrize(
    ("command", "timeout_s", "cause"),
    [(["./absent-engine"], 30, "cannot run ./absent-engine"), (["sleep", "120"], 0.05, "was not ready after 0.05 s")],
)
def test_an_engine_that_never_gets_ready_is_reported(log, command, timeout_s, cause):
    with EngineProcess("fake", command, {}, log) as engine, pytest.raises(ServerError, match=cause):
        engine.wait_until(lambda: False, timeout_s)
