"""How a worker itself is faring. Locust's CPU warning misses a worker that is starved; its run-queue wait does not.

Neither shows a worker that is stopped for part of every tenth of a second, as under a container's CPU limit. A quick
pulse does, by coming late.
"""

import time
from pathlib import Path

from tokenplan.loadgen.client.messages import Health

PULSE_EVERY_S = 0.02

_PAUSE_ABOVE_S = 0.015
_STALL_ABOVE_S = 0.1
_LEAST_S = 1.0  # shares of a shorter time are mostly noise


def _run_queue_wait_s() -> float | None:
    try:
        return int(Path("/proc/self/schedstat").read_bytes().split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        return None


class HealthWatch:
    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._last_beat = self._began
        self._cpu_s = time.process_time()
        self._wait_s = _run_queue_wait_s()
        self._stalled_s = 0.0
        self._last_pulse = self._began
        self._last_pulse_cpu_s = self._cpu_s
        self._pauses = 0
        self._paused_s = 0.0

    def pulse(self) -> None:
        """Takes note of any time since the last pulse in which the worker neither worked nor was meant to sleep."""
        now = time.perf_counter()
        cpu_s = time.process_time()
        away_s = now - self._last_pulse - max(PULSE_EVERY_S, cpu_s - self._last_pulse_cpu_s)
        if away_s > _PAUSE_ABOVE_S:
            self._pauses += 1
            self._paused_s += min(away_s, _STALL_ABOVE_S)  # a longer one counts as a stall
        self._last_pulse = now
        self._last_pulse_cpu_s = cpu_s

    def beat(self, every_s: float, kernel_timestamps: bool | None) -> Health:
        now = time.perf_counter()
        wait_s = _run_queue_wait_s()
        late_s = now - self._last_beat - every_s
        if late_s > _STALL_ABOVE_S:
            self._stalled_s += late_s
        self._last_beat = now
        elapsed_s = max(now - self._began, _LEAST_S)
        return Health(
            cpu_share=(time.process_time() - self._cpu_s) / elapsed_s,
            wait_share=None if wait_s is None or self._wait_s is None else (wait_s - self._wait_s) / elapsed_s,
            stalled_s=self._stalled_s,
            pauses=self._pauses,
            paused_share=self._paused_s / (now - self._began),
            kernel_timestamps=kernel_timestamps,
        )
