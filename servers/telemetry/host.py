"""The machine's CPU and memory, where the server runs on it."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import psutil

from tokenplan.scenarios.records.telemetry import HostFigures
from tokenplan.servers.telemetry.sampling import Opened, Reading, SourceUnreadable, Span
from tokenplan.servers.telemetry.settings import Sources, port_of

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
    """Returns the processes of this machine that serve the URLs, or none unless all of them are served here."""
    if any(urlsplit(url).hostname not in _LOOPBACK for url in urls):
        return []
    pids = []
    try:
        pid_by_port = _pid_by_listening_port()
        for url in urls:
            pid = pid_by_port.get(port_of(url))
            if not pid or psutil.Process(pid).name().startswith(_TUNNELS):
                return []
            pids.append(pid)
    except psutil.Error:
        return []
    return pids


def _pid_by_listening_port() -> dict[int, int | None]:
    sockets = psutil.net_connections("tcp")
    return {socket.laddr[1]: socket.pid for socket in sockets if socket.laddr and socket.status == "LISTEN"}


def _read_host() -> HostState:
    times = psutil.cpu_times()._asdict()
    memory = psutil.virtual_memory()
    return HostState(
        idle_s=times["idle"] + times.get("iowait", 0),
        all_s=sum(time_s for name, time_s in times.items() if not name.startswith("guest")),  # those are in `user` too
        used_bytes=memory.total - memory.available,
        total_bytes=memory.total,
    )


@contextlib.contextmanager
def host_source(sources: Sources) -> Opened[HostState]:
    has_local_devices = isinstance(sources.devices, str)
    if not (sources.pid or has_local_devices or listeners(sources.urls)):
        raise SourceUnreadable("the server is on another host")
    yield _read_host


def host_figures(readings: Sequence[Reading[HostState]], span: Span) -> HostFigures | None:
    states = [reading.value for reading in span.inside(readings)]
    if not states:
        return None
    idle_s = states[-1].idle_s - states[0].idle_s
    all_s = states[-1].all_s - states[0].all_s
    return HostFigures(
        cpu_share=min(max(1 - idle_s / all_s, 0), 1) if all_s > 0 else None,
        peak_memory_bytes=max(state.used_bytes for state in states),
        total_memory_bytes=states[-1].total_bytes,
    )
