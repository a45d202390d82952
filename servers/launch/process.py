"""An engine's process: started under a guard, waited for, and always stopped."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

import psutil

from tokenplan.scenarios.errors import ServerError
from tokenplan.scenarios.secrets import names_a_secret, redact

LOOPBACK = "127.0.0.1"
_LOG_TAIL_LINES = 12
_LOG_TAIL_BYTES = 2**16
_MAX_LINE_CHARS = 300
_GUARD_SCRIPT = Path(__file__).with_name("guard.py")
_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_OUT_OF_MEMORY = re.compile(
    r"out of memory|MemoryError|RESOURCE_EXHAUSTED|bad_alloc|failed to allocate|estimated maximum model length"
    r"|No available memory|less than desired|not enough memory",
    re.IGNORECASE,
)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


class EngineProcess:
    """A command that runs under guard.py with its output in a log, and is stopped when the `with` block ends."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str],
        log: Path,
        afterwards: Sequence[str] = (),
        folder: Path | None = None,
        *,
        owns_children: bool = True,
        secrets: Sequence[str] = (),
    ) -> None:
        self._name = name
        self._log = log
        self._secrets = secrets
        guard_options = json.dumps([afterwards, owns_children])
        # The engine is ours and on loopback, so it takes no key.
        environment = {key: value for key, value in os.environ.items() if key != "VLLM_API_KEY"} | dict(env)
        with log.open("ab") as output:
            # Its own session, so that Ctrl-C reaches tokenplan alone, which then stops things in order.
            self._guard = subprocess.Popen(
                [sys.executable, "-P", str(_GUARD_SCRIPT), guard_options, *command],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        """The id of the guard, from which every process of the engine descends."""
        return self._guard.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        assert self._guard.stdin
        self._guard.stdin.close()
        self._guard.terminate()  # a forked child of ours may still hold the pipe open
        self._guard.wait()

    def kill(self) -> None:
        """Kills every process of the engine with no warning, as a crash would."""
        if self._guard.poll() is not None:
            return
        for process in psutil.Process(self.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _last_log_lines(self) -> list[str]:
        """Returns the lines at the end of the log that are not blank, without colours or secrets."""
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - _LOG_TAIL_BYTES))
            text = _TERMINAL_ESCAPE.sub("", log.read().decode(errors="replace"))
        from_environment = [value for name, value in os.environ.items() if names_a_secret(name)]
        text = redact(text, [*self._secrets, *from_environment])
        return [line.strip() for line in text.splitlines() if line.strip()]

    def failure(self, what: str) -> ServerError:
        """Returns an error that says what happened, with the end of the log and any sign that memory ran out."""
        lines = self._last_log_lines()
        summary = f"{self._name} {what}"
        # The cause is often far above the end of a traceback.
        cause = next((line[:_MAX_LINE_CHARS] for line in lines if _OUT_OF_MEMORY.search(line)), None)
        if cause:
            summary += f". It ran out of memory (“{cause}”); lower max_model_len or max_num_seqs, or quantize"
        tail = [f"    {line[:_MAX_LINE_CHARS]}" for line in lines[-_LOG_TAIL_LINES:]]
        return ServerError("\n".join([f"{summary}. The end of {self._log}:", *tail]))

    def check_alive(self) -> None:
        status = self._guard.poll()
        if status is None:
            return
        what = f"exited with status {status}"
        if status == 128 + signal.SIGKILL:
            what += " (killed, as the kernel does when memory runs out)"
        raise self.failure(what)

    def wait_until(self, ready: Callable[[], bool], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while True:
            ended = self._guard.poll() is not None
            if ready():
                return
            if ended:
                self.check_alive()
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {timeout_s:g} s (launch.start_timeout)")
            time.sleep(0.1)

    def wait_for_end(self, timeout_s: float) -> int:
        """Waits for a set-up command to end by itself, and returns its exit status."""
        self.wait_until(lambda: self._guard.poll() is not None, timeout_s)
        return self._guard.returncode

    def wait_for_success(self, timeout_s: float) -> None:
        if self.wait_for_end(timeout_s):
            self.check_alive()
