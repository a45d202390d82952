"""The machine's CPU and memory, where the server runs on it."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import psutil

from tokenplan.scenarios.records.telemetry import HostFigures
from tokenplan.servers.telemetry.sampling import Opened, Reading, SourceUnreadable, Span
from tokenplan.servers.telemetry.settings import Sources

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
# What listens on loopback for a server that is somewhere else.
_TUNNELS = ("ssh", "kubectl", "socat", "cloudflared", "gcloud", "session-manager", "tsh", "nginx", "envoy", "haproxy")


@dataclass(frozen=True)
class HostState:
    idle_s: float  # of all cores, since boot
    all_s: float
    used_bytes: int
    total_bytes: int


def listeners(urls: Sequence[str]) -> list[int]:
    """The processes of this machine that serve the URLs, or none unless all of them are served here."""
    addresses = list(map(urlsplit, urls))
    if any(address.hostname not in _LOOPBACK for address in addresses):
        return []
    with contextlib.suppress(psutil.Error):
        by_port = {
            one.laddr[1]: one.pid for one in psutil.net_connections("tcp") if one.laddr and one.status == "LISTEN"
        }
        pids = [by_port.get(address.port or (443 if address.scheme == "https" else 80)) for address in addresses]
        if all(pid and not psutil.Process(pid).name().startswith(_TUNNELS) for pid in pids):
            return [pid for pid in pids if pid]
    return []


def _read() -> HostState:
    times, memory = psutil.cpu_times()._asdict(), psutil.virtual_memory()
    all_s = sum(time_s for name, time_s in times.items() if not name.startswith("guest"))  # those are in `user` too
    return HostState(times["idle"] + times.get("iowait", 0), all_s, memory.total - memory.available, memory.total)


@contextlib.contextmanager
def host_source(sources: Sources) -> Opened[HostState]:
    if not (sources.pid or isinstance(sources.devices, str) or listeners(sources.urls)):
        raise SourceUnreadable("the server is on another host")
    yield _read


def host_figures(readings: Sequence[Reading[HostState]], span: Span) -> HostFigures | None:
    if not (states := [reading.value for reading in span.inside(readings)]):
        return None
    idle_s, all_s = states[-1].idle_s - states[0].idle_s, states[-1].all_s - states[0].all_s
    return HostFigures(
        cpu_share=min(max(1 - idle_s / all_s, 0), 1) if all_s > 0 else None,
        peak_memory_bytes=max(state.used_bytes for state in states),
        total_memory_bytes=states[-1].total_bytes,
    )
