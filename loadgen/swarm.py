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
from typing import IO, Self

from tokenplan.loadgen.client.messages import Go, Joined, Order, Report, Route, Stop, decode_news, encode
from tokenplan.loadgen.progress import Progress
from tokenplan.scenarios.errors import MeasurementError
from tokenplan.scenarios.study.study import Search
from tokenplan.version import __version__

_START_TIMEOUT_S = 60
_REMOTE_TIMEOUT_S = 300
_EXIT_TIMEOUT_S = 2.0


def _start(log: IO[bytes], *arguments: object) -> subprocess.Popen[bytes]:
    # Locust's own settings, such as LOCUST_SKIP_MONKEY_PATCH, would change how we measure.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LOCUST_")}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "tokenplan.loadgen.worker.runner", *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE if arguments[0] == "master" else log,
        stderr=log,
        env=environment,
        start_new_session=True,  # Ctrl-C reaches the parent alone, which still has records to collect
    )


def _write(child: subprocess.Popen[bytes], line: bytes) -> None:
    assert child.stdin
    with contextlib.suppress(OSError, ValueError):  # a child that has gone is reported by its status
        child.stdin.write(line + b"\n")
        child.stdin.flush()


def _last_words(log: IO[bytes]) -> str:
    log.seek(0)
    _, _, last_line = log.read().decode(errors="replace").strip().rpartition("\n")
    return last_line[:300]


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def work_for(host: str, port: int, wait_s: float) -> None:
    """Acts as one remote worker, until its run ends."""
    with tempfile.TemporaryFile() as log, _start(log, "worker", f"{wait_s:g}") as child:
        _write(child, f"{host}:{port}".encode())
        if child.wait():
            raise MeasurementError(_last_words(log) or f"the worker ended with status {child.returncode}")


class Swarm:
    """Locust's master and its workers.

    They start on first use, so that a run with nothing to measure starts nothing.
    """

    def __init__(self, settings: Search, progress: Progress) -> None:
        self._settings = settings
        self._progress = progress
        self.is_remote = settings.remote_workers > 0
        only_remote = self.is_remote and "workers" not in settings.model_fields_set
        self._local = 0 if only_remote else settings.workers
        self._children: list[subprocess.Popen[bytes]] = []

    @property
    def workers(self) -> int:
        return self._local + self._settings.remote_workers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def start(self) -> None:
        if self._children:
            return
        self.hosts: list[str] = []
        self._news: queue.SimpleQueue[Joined | Report] = queue.SimpleQueue()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # closed by `close`
        self._host, port = self._settings.listen or ("127.0.0.1", 0)
        self._children = [_start(self._log, "master", self._host, port, self._settings.web_port or 0)]
        self._children += [_start(self._log, "worker", _START_TIMEOUT_S) for _ in range(self._local)]
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        if self._settings.web_port:
            self._progress.say(f"Locust's page is at http://127.0.0.1:{self._settings.web_port}")
        if self.is_remote:
            self._progress.say(
                f"waiting for {self._settings.remote_workers} × tokenplan worker --master {self._host}:{port}"
            )

    def close(self) -> None:
        if not self._children:
            return
        master = self._children[0]
        children = self._children
        self._children = []
        for child in children:
            with contextlib.suppress(OSError):
                assert child.stdin
                child.stdin.close()
        if self.is_remote:
            with contextlib.suppress(subprocess.TimeoutExpired):
                master.wait(_EXIT_TIMEOUT_S)  # it dismisses the remote workers
        for child in children:
            child.kill()
            child.wait()
        self._listener.join()
        self._log.close()

    def _listen(self) -> None:
        master, *workers = self._children
        assert master.stdout
        with master.stdout as lines:
            port = lines.readline().strip()
            self._address = self._host.replace("0.0.0.0", "127.0.0.1").encode() + b":" + port
            if port:
                for worker in workers:
                    _write(worker, self._address)
            for line in lines:
                with contextlib.suppress(ValueError):  # a stranger's words, or a last line cut off
                    self._news.put(decode_news(line))

    def grow(self) -> bool:
        """Doubles the local workers, up to one a core. Returns whether there was room."""
        if self.is_remote:
            return False
        added = min(self._local, cores() - self._local)
        for _ in range(added):
            self._children.append(_start(self._log, "worker", _START_TIMEOUT_S))
            _write(self._children[-1], self._address)
            self._local += 1
        return added > 0

    def wait_until_ready(self) -> None:
        self.start()
        timeout_s = _REMOTE_TIMEOUT_S if self.is_remote else _START_TIMEOUT_S
        deadline = time.monotonic() + timeout_s
        while len(self.hosts) < self.workers:
            self._progress.tick(f"{len(self.hosts)} of {self.workers} workers are ready")
            self.receive(0.1)
            if time.monotonic() > deadline:
                raise MeasurementError(f"only {len(self.hosts)} of {self.workers} workers came within {timeout_s} s")

    def send(self, worker: int, command: Order | Go | Stop | Route) -> None:
        _write(self._children[0], b"%d %s" % (worker, encode(command)))

    def receive(self, timeout_s: float) -> Report | None:
        """Returns the next report, if one comes in time. Locust carries on without a lost worker; we do not."""
        for child in self._children:
            if child.poll() is not None:
                raise MeasurementError(
                    f"a Locust process ended with status {child.returncode}. {_last_words(self._log)}"
                )
        try:
            news = self._news.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if isinstance(news, Report):
            return news
        if news.version != __version__:
            raise MeasurementError(f"the worker on {news.host!r} has tokenplan {news.version!r}, not {__version__}")
        self.hosts.append(news.host)
        return None
