"""The Locust processes, seen from the process that controls them."""

import contextlib
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from types import TracebackType
from typing import Self

from tokenplan.loadgen.messages import Order, Ready, Report, Stop, decode_news, encode
from tokenplan.scenarios.errors import MeasurementError

_START_TIMEOUT_S = 60.0


class Swarm:
    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._news: queue.SimpleQueue[Ready | Report] = queue.SimpleQueue()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # closed on exit
        self._master = self._start("master", workers)
        self._children = [self._master, *(self._start("worker", index) for index in range(workers))]
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        self._ready = False

    def _start(self, role: str, number: int) -> subprocess.Popen[bytes]:
        # Locust's own settings, such as LOCUST_SKIP_MONKEY_PATCH, would change how we measure.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LOCUST_")}
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "tokenplan.loadgen.worker.runner", role, str(number)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if role == "master" else self._log,
            stderr=self._log,
            env=environment,
            start_new_session=True,  # Ctrl-C reaches the parent alone, which still has records to collect
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for child in self._children:
            child.kill()
            child.wait()
        self._listener.join()
        for pipe in (self._log, self._master.stdout, *(child.stdin for child in self._children)):
            with contextlib.suppress(OSError):
                assert pipe
                pipe.close()

    @staticmethod
    def _write(child: subprocess.Popen[bytes], line: bytes) -> None:
        assert child.stdin
        with contextlib.suppress(OSError):  # `receive` reports a child that has gone
            child.stdin.write(line)
            child.stdin.flush()

    def _listen(self) -> None:
        assert self._master.stdout
        port = self._master.stdout.readline()
        for worker in self._children[1:]:
            self._write(worker, port)
        for line in self._master.stdout:
            if line.endswith(b"\n"):
                self._news.put(decode_news(line))

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not self._ready:
            self.receive(0.1)
            if time.monotonic() > deadline:
                raise MeasurementError(f"the Locust workers did not start within {_START_TIMEOUT_S:g} s")

    def send(self, command: Order | Stop) -> None:
        self._write(self._master, encode(command) + b"\n")

    def receive(self, timeout_s: float) -> Report | None:
        """The next report, if one comes in time. Locust carries on without a lost worker; we do not."""
        for child in self._children:
            if child.poll() is not None:
                self._log.seek(0)
                last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
                raise MeasurementError(f"a Locust process ended with status {child.returncode}. {last}".strip())
        try:
            news = self._news.get(timeout=timeout_s)
        except queue.Empty:
            return None
        self._ready = True
        return news if isinstance(news, Report) else None
