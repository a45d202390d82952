"""A child process: Locust's master, or one of its workers. Each ends when its standard input closes.

master HOST PORT WEB_PORT   writes its port, then relays lines between its parent and the workers
worker WAIT_S               reads the master's address, and runs the users that it is ordered to
"""

import locust  # noqa: F401  # isort: skip  # first, since it patches sockets and TLS for gevent

import gc
import os
import socket
import sys
import time
from typing import Any, NoReturn

import gevent
from flask import request
from gevent.fileobject import FileObjectPosix
from locust import runners
from locust.env import Environment
from locust.exception import RPCError
from locust.rpc.protocol import Message
from locust.runners import STATE_RUNNING, WorkerRunner

from tokenplan.loadgen.client.messages import CHANNEL, Joined, Order, Route, Stop, decode_command, encode
from tokenplan.loadgen.worker.shift import REPORT_EVERY_S, Shift, StreamUser
from tokenplan.servers.limits import allow_many_connections
from tokenplan.version import __version__

_LEASE_S = 15.0  # a worker that has not heard from its master for this long ends
_LAST_WORD_S = 0.05
_MISSED_HEARTBEATS = 10**9


def _end(status: int, message: str = "") -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    os._exit(status)


def _refuse_control() -> tuple[dict[str, object], int] | None:
    if request.method != "GET" or request.path == "/stop":
        return {"success": False, "message": "tokenplan controls this load"}, 403
    return None


def _show_web_page(environment: Environment, port: int) -> None:
    """Serves Locust's page. It is only for watching, since tokenplan decides the load."""
    with socket.create_server(("127.0.0.1", port)):
        pass  # Locust would swallow this error
    page = environment.create_web_ui("127.0.0.1", port, delayed_start=True)

    assert page.app
    page.app.before_request(_refuse_control)
    gevent.spawn(page.start)
    assert environment.runner
    environment.runner.state = STATE_RUNNING


def _master(parent: Any, host: str, port: str, web_port: str) -> None:
    # We watch the workers ourselves. After three missed heartbeats Locust would stop the stage for a worker that was
    # merely slow, and it has no setting for that number but this constant.
    runners.HEARTBEAT_LIVENESS = _MISSED_HEARTBEATS
    environment = Environment(user_classes=[StreamUser])
    try:
        runner = environment.create_master_runner(host, int(port))
        if int(web_port):
            # From here on, a failure is of the page's address.
            host = "127.0.0.1"
            port = web_port
            _show_web_page(environment, int(web_port))
    except (RPCError, OSError, SystemExit):
        _end(1, f"It cannot listen at {host}:{port}: the port is taken, or the address is not this host's.")
    clients: list[str] = []

    def tell_parent(line: bytes) -> None:
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()

    def on_message(msg: Message, **_: object) -> None:
        if msg.node_id not in clients:
            clients.append(msg.node_id)
        tell_parent(msg.data)

    runner.register_message(CHANNEL, on_message)
    tell_parent(b"%d" % runner.server.port)
    for line in parent:
        worker, _, command = line.partition(b" ")
        runner.send_message(CHANNEL, command, clients[int(worker)])
    for client in clients:
        runner.send_message(CHANNEL, None, client)
    gevent.sleep(_LAST_WORD_S)


class _Worker:
    def __init__(self, runner: WorkerRunner) -> None:
        self._runner = runner
        self._shift: Shift | None = None
        self._heard = time.monotonic()
        runner.environment.events.user_error.add_listener(self._on_error)  # type: ignore[no-untyped-call]
        runner.environment.events.heartbeat_received.add_listener(self._on_heartbeat)  # type: ignore[no-untyped-call]
        runner.register_message(CHANNEL, self._on_message)

    def _tell(self, news: object) -> None:
        self._runner.send_message(CHANNEL, encode(news))  # type: ignore[arg-type]

    def _work(self, shift: Shift) -> None:
        running = gevent.spawn(shift.run)
        running.link(lambda _: shift.armed.set())
        shift.armed.wait()
        while True:
            if running.exception:
                self._on_error(running.exception)
            done = running.ready()
            self._tell(shift.report(done=done))
            if done:
                return
            running.join(REPORT_EVERY_S)

    def _on_message(self, msg: Message, **_: object) -> None:
        if not msg.data:
            _end(0)
        try:
            command = decode_command(msg.data)
        except ValueError:
            _end(1, "The master speaks another version of tokenplan.")
        if isinstance(command, Order):
            self._shift = Shift(command, self._runner)
            gevent.spawn(self._work, self._shift)
        elif self._shift is None:
            return
        elif isinstance(command, Stop):
            self._shift.stop(abandon=command.abandon)
        elif isinstance(command, Route):
            self._shift.balancer.route_to(command.servers)
        else:
            self._shift.go()

    def _on_error(self, exception: BaseException, **_: object) -> None:
        if shift := self._shift:
            cause = str(exception) if type(exception) is LookupError else f"{type(exception).__name__}: {exception}"
            shift.fault = shift.order.endpoint.quote(cause)
            shift.stop(abandon=False)

    def _on_heartbeat(self, **_: object) -> None:
        self._heard = time.monotonic()

    def serve(self) -> None:
        gc.freeze()
        self._tell(Joined(socket.gethostname(), __version__))
        while time.monotonic() - self._heard < _LEASE_S:
            gevent.sleep(1)
        _end(1, f"The master has been silent for {_LEASE_S:g} s.")


def _end_with(parent: Any) -> NoReturn:
    parent.read()
    _end(0)


def _worker(parent: Any, wait_s: str) -> None:
    allow_many_connections()
    address = parent.readline().decode().strip()
    if not address:
        return
    gevent.spawn(_end_with, parent)
    host, _, port = address.rpartition(":")
    giving_up = gevent.spawn_later(float(wait_s), _end, 1, f"No master answered at {address} within {wait_s} s.")
    runner = Environment(user_classes=[StreamUser]).create_worker_runner(host, int(port))
    giving_up.kill()
    _Worker(runner).serve()


def _main(role: str, *arguments: str) -> NoReturn:
    parent = FileObjectPosix(0, "rb")
    if role == "master":
        _master(parent, *arguments)
    else:
        _worker(parent, *arguments)
    _end(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])
