"""A child process: Locust's master, or one of its workers. Each ends when its standard input closes.

runner master COUNT   writes its port, then relays lines between its parent and COUNT workers
runner worker INDEX   reads the master's port, and runs the users that it is ordered to
"""

import locust  # noqa: F401  # isort: skip  # first, since it patches sockets and TLS for gevent

import gc
import os
import sys
from typing import Any

import gevent
from gevent.fileobject import FileObjectPosix
from locust.env import Environment
from locust.rpc.protocol import Message

from tokenplan.loadgen.messages import CHANNEL, Ready, Stop, decode_command, encode
from tokenplan.loadgen.worker.users import Shift, StreamUser
from tokenplan.servers.limits import allow_many_connections

_LOOPBACK = "127.0.0.1"
_REPORT_EVERY_S = 0.1


def _master(count: int, parent: Any) -> None:
    runner = Environment(user_classes=[StreamUser]).create_master_runner(_LOOPBACK, 0)
    clients: dict[int, str] = {}

    def tell_parent(line: bytes) -> None:
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()

    def on_message(msg: Message, **_: object) -> None:
        if "line" in msg.data:
            tell_parent(msg.data["line"])
        elif len(clients) < count:
            clients[msg.data["index"]] = msg.node_id
            if len(clients) == count:
                tell_parent(encode(Ready()))

    runner.register_message(CHANNEL, on_message)
    tell_parent(b"%d" % runner.server.port)
    for line in parent:
        runner.send_message(CHANNEL, {"line": line}, clients[decode_command(line).worker])


def _worker(index: int, parent: Any) -> None:
    allow_many_connections()
    if not (port := parent.readline()):
        return
    gevent.spawn(lambda: (parent.read(), os._exit(0)))
    environment = Environment(user_classes=[StreamUser])
    runner = environment.create_worker_runner(_LOOPBACK, int(port))

    def work(shift: Shift) -> None:
        running = gevent.spawn(shift.run)
        done = False
        while not done:
            running.join(_REPORT_EVERY_S)
            if running.exception:
                on_error(running.exception)
            done = running.ready()
            runner.send_message(CHANNEL, {"line": encode(shift.report(done=done))})

    def on_message(msg: Message, **_: object) -> None:
        command = decode_command(msg.data["line"])
        if isinstance(command, Stop):
            StreamUser.shift.stop(abandon=command.abandon)
        else:
            StreamUser.shift = Shift(command, runner)
            gevent.spawn(work, StreamUser.shift)

    def on_error(exception: BaseException, **_: object) -> None:
        StreamUser.shift.fault = StreamUser.shift.order.endpoint.quote(f"{type(exception).__name__}: {exception}")
        StreamUser.shift.stop(abandon=False)

    environment.events.user_error.add_listener(on_error)  # type: ignore[no-untyped-call]
    runner.register_message(CHANNEL, on_message)
    gc.freeze()
    runner.send_message(CHANNEL, {"index": index})
    runner.greenlet.join()


if __name__ == "__main__":
    {"master": _master, "worker": _worker}[sys.argv[1]](int(sys.argv[2]), FileObjectPosix(0, "rb"))
    os._exit(0)
