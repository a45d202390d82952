"""Runs one command, and ends it with all its descendants when standard input closes.

The other end of that pipe belongs to tokenplan, and the kernel closes it however tokenplan dies,
so an engine never outlives its run. A container is no descendant, so a second command may remove it.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time

GRACE_S = 8.0


def _signal_group(engine: subprocess.Popen[bytes], number: int) -> bool:
    """Returns whether any process of the engine's group is left."""
    engine.poll()  # reaps the engine, which would otherwise count as left
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(engine.pid, number)
        return True
    return False


def _stop(engine: subprocess.Popen[bytes]) -> None:
    """Asks the engine's group to end, and kills what is left after the grace, or a second after the engine ended."""
    _signal_group(engine, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_S
    while _signal_group(engine, 0) and time.monotonic() < deadline:
        time.sleep(0.05)
        if engine.returncode is not None:
            deadline = min(deadline, time.monotonic() + 1)
    _signal_group(engine, signal.SIGKILL)


def _input_closes_within(wait_s: float) -> bool:
    # Nothing is ever written to standard input, so it becomes readable only when it closes.
    readable, _, _ = select.select([sys.stdin], [], [], wait_s)
    return bool(readable)


def main(afterwards: list[str], owns_children: bool, command: list[str]) -> int:
    """Runs the command, and returns its exit status as a shell would give it.

    Without `owns_children`, a command that ends by itself may leave a server running.
    """
    # A signal is only noted, so that none can cut the stopping short.
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    try:
        engine = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}")
        return 127
    try:
        while engine.poll() is None and not signals:
            if _input_closes_within(0.1):
                break
    finally:
        if owns_children or engine.poll() is None:
            _stop(engine)
        if afterwards:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(afterwards, capture_output=True, timeout=60, check=False)
    status = engine.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    afterwards, owns_children = json.loads(sys.argv[1])
    sys.exit(main(afterwards, owns_children, command=sys.argv[2:]))
