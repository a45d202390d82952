"""Kernel receive times, on the clock that requests are timed with.

The kernel stamps a packet as it arrives, so a busy worker that reads it late still knows when it came.
"""

import socket
import struct
import sys
import time

SO_TIMESTAMPNS = 35
HAS_STAMPS = sys.platform == "linux"
STAMP_BYTES = 32
unpack_stamp = struct.Struct("@ll").unpack

_READINGS = 3


class Clock:
    def __init__(self) -> None:
        self.offset = 0.0  # the time of day, which the kernel stamps with, less `perf_counter`
        self.stamped: bool | None = None  # whether stamps really come, once a reply has shown it
        self.resync()
        # Stamping is switched on for the whole host some time after a socket asks, and off when the last closes.
        self._keeps_it_on = socket.socket()
        if HAS_STAMPS:
            self._keeps_it_on.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)

    def resync(self) -> None:
        """Reads the offset anew, since the time of day can be set."""
        # Of a few readings, the quickest was not interrupted.
        readings = [(time.perf_counter(), time.time(), time.perf_counter()) for _ in range(_READINGS)]
        before, day, after = min(readings, key=lambda reading: reading[2] - reading[0])
        self.offset = day - (before + after) / 2
