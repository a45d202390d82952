"""What the server, its devices and its host said of one stage. docs/telemetry.md defines each figure."""

from typing import Literal

import msgspec


class Gauge(msgspec.Struct, frozen=True):
    mean: float
    peak: float


class EngineFigures(msgspec.Struct, frozen=True, kw_only=True):
    """What the engine's metrics page said over the steady window."""

    server: str  # whose names the metrics page uses
    queue: Gauge | None = None
    running: Gauge | None = None
    batch_share: Gauge | None = None  # of the decode slots, from a server that gives no count
    kv_share: Gauge | None = None
    preemptions: int | None = None
    prefix_hit_share: float | None = None
    busy_before: int | None = None  # requests running or waiting before our first


class KvCache(msgspec.Struct, frozen=True):
    """What an engine's metrics page states of its KV cache."""

    tokens: int | None  # of one engine
    block_tokens: int | None = None
    keeps_prefixes: bool | None = None


class Counted(msgspec.Struct, frozen=True, kw_only=True):
    """One side's account of the whole stage, warm-up and drain included."""

    requests: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    mean_ttft_ms: float | None = None
    mean_e2e_ms: float | None = None


class DeviceFigures(msgspec.Struct, frozen=True, kw_only=True):
    """What the devices said over the steady window. Memory, power and energy are sums over them."""

    source: str
    count: int
    peak_memory_bytes: int | None = None
    total_memory_bytes: int | None = None
    busy_share: float | None = None
    mean_power_w: float | None = None
    power_from: Literal["energy counter", "power readings"] | None = None
    energy_j: float | None = None
    peak_temperature_c: float | None = None
    throttle_causes: tuple[str, ...] | None = None  # empty where the devices say that there was none
    throttled_share: float | None = None  # of the readings, on the device that had most


class HostFigures(msgspec.Struct, frozen=True, kw_only=True):
    """The whole machine's figures over the steady window, which include the load generator."""

    cpu_share: float | None  # of all cores
    peak_memory_bytes: int
    total_memory_bytes: int


class Telemetry(msgspec.Struct, frozen=True, kw_only=True):
    engine: EngineFigures | None = None
    devices: DeviceFigures | None = None
    host: HostFigures | None = None
    by_server: Counted | None = None
    by_client: Counted | None = None  # in a summary only, since it comes from the records
    notes: tuple[str, ...] = ()  # why a source gave nothing
