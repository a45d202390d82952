"""Telemetry and the fallback audit in sentences and tables."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tokenplan.report.sections.wording import UNKNOWN, Sheet, count, counted, figure, level, percent
from tokenplan.scenarios.records.audits import Audit
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.scenarios.records.telemetry import Counted, DeviceFigures, EngineFigures, Gauge, HostFigures

Number = TypeVar("Number", int, float)
_GIB = 2**30


class _StageCells(NamedTuple):
    stage: StageSummary
    cells: dict[str, str]  # by heading


def _sheet(title: str, stages: Sequence[_StageCells]) -> Sheet | None:
    """Returns a row for each stage, without the columns and the stages of which nothing is known."""
    if not stages:
        return None
    headings = [heading for heading in stages[0].cells if any(cells[heading] != UNKNOWN for _, cells in stages)]
    if not headings:
        return None
    rows = []
    for stage, cells in stages:
        if any(cell != UNKNOWN for cell in cells.values()):
            load = level(stage) if stage.concurrency or stage.rate else UNKNOWN
            rows.append([stage.purpose, load, *(cells[heading] for heading in headings)])
    return Sheet(title, ["Test", "Load", *headings], rows)


def _requests(gauge: Gauge | None) -> str:
    return UNKNOWN if gauge is None else f"{gauge.mean:,.1f} ({gauge.peak:,.0f})"


def _share(gauge: Gauge | None) -> str:
    return UNKNOWN if gauge is None else f"{percent(gauge.mean)} ({percent(gauge.peak)})"


def _memory(used_bytes: int | None, total_bytes: int | None) -> str:
    if used_bytes is None:
        return UNKNOWN
    if total_bytes:
        return f"{figure(used_bytes / _GIB)} of {figure(total_bytes / _GIB)}"
    return figure(used_bytes / _GIB)


def _engine_cells(stage: StageSummary, engine: EngineFigures) -> dict[str, str]:
    return {
        "In flight": UNKNOWN if engine.running is None else figure(stage.achieved_concurrency),
        "Running": _requests(engine.running),
        "Slots used": _share(engine.batch_share),
        "Queued": _requests(engine.queue),
        "KV cache": _share(engine.kv_share),
        "Preemptions": count(engine.preemptions),
        "Prefix hits": percent(engine.prefix_hit_share),
    }


def engine_sheet(stages: Sequence[StageSummary]) -> Sheet | None:
    rows = [
        _StageCells(stage, _engine_cells(stage, stage.telemetry.engine))
        for stage in stages
        if stage.telemetry and stage.telemetry.engine
    ]
    return _sheet("The engine's own metrics, as mean (peak)", rows)


def _devices_in(stage: StageSummary) -> DeviceFigures | None:
    return stage.telemetry.devices if stage.telemetry else None


def _joules_per_token(stage: StageSummary, devices: DeviceFigures) -> float | None:
    """Returns all that the devices drew, over the output tokens."""
    if devices.mean_power_w is None or not stage.output_tokens_per_s:
        return None
    return devices.mean_power_w / stage.output_tokens_per_s


def _throttling(devices: DeviceFigures) -> str:
    if devices.throttle_causes is None:
        return UNKNOWN
    causes = " and ".join(devices.throttle_causes) or "no"
    return f"{causes}, {percent(devices.throttled_share)}" if devices.throttled_share else causes


def _device_cells(stage: StageSummary, devices: DeviceFigures) -> dict[str, str]:
    return {
        "Busy": percent(devices.busy_share),
        "Memory GiB": _memory(devices.peak_memory_bytes, devices.total_memory_bytes),
        "Power W": figure(devices.mean_power_w),
        "J/token": figure(_joules_per_token(stage, devices)),
        "Hottest °C": figure(devices.peak_temperature_c, 2),
        "Throttled": _throttling(devices),
    }


def device_sheet(stages: Sequence[StageSummary]) -> Sheet | None:
    title = ""
    rows = []
    for stage in stages:
        if devices := _devices_in(stage):
            if not title:
                title = f"{counted(devices.count, 'device')} in all, as read by {devices.source}"
            rows.append(_StageCells(stage, _device_cells(stage, devices)))
    return _sheet(title, rows)


def _host_cells(host: HostFigures) -> dict[str, str]:
    return {"CPU": percent(host.cpu_share), "Memory GiB": _memory(host.peak_memory_bytes, host.total_memory_bytes)}


def _host_sheet(stages: Sequence[StageSummary]) -> Sheet | None:
    rows = [
        _StageCells(stage, _host_cells(stage.telemetry.host))
        for stage in stages
        if stage.telemetry and stage.telemetry.host
    ]
    return _sheet("The host, load generator included", rows)


def _side_by_side(write: Callable[[Number | None], str], by_client: Number | None, by_server: Number | None) -> str:
    return UNKNOWN if by_server is None else f"{write(by_client)} / {write(by_server)}"


def _cross_check_cells(client: Counted, server: Counted) -> dict[str, str]:
    return {
        "Requests": _side_by_side(count, client.requests, server.requests),
        "Tokens in": _side_by_side(count, client.input_tokens, server.input_tokens),
        "Tokens out": _side_by_side(count, client.output_tokens, server.output_tokens),
        "TTFT ms": _side_by_side(figure, client.mean_ttft_ms, server.mean_ttft_ms),
        "E2E ms": _side_by_side(figure, client.mean_e2e_ms, server.mean_e2e_ms),
    }


def _cross_check_sheet(stages: Sequence[StageSummary]) -> Sheet | None:
    rows = [
        _StageCells(stage, _cross_check_cells(stage.telemetry.by_client, stage.telemetry.by_server))
        for stage in stages
        if stage.telemetry and stage.telemetry.by_client and stage.telemetry.by_server
    ]
    return _sheet("Totals and means by tokenplan's count / by the server's, warm-up included", rows)


def sheets(stages: Sequence[StageSummary]) -> list[Sheet]:
    """Returns every table of telemetry that has something to show."""
    tables = [engine_sheet(stages), device_sheet(stages), _host_sheet(stages), _cross_check_sheet(stages)]
    return [sheet for sheet in tables if sheet]


def notes(stages: Sequence[StageSummary]) -> list[str]:
    """Says why a source gave nothing, each reason once."""
    texts = [note for stage in stages if stage.telemetry for note in stage.telemetry.notes]
    return list(dict.fromkeys(texts))


def energy(stage: StageSummary) -> str | None:
    devices = _devices_in(stage)
    if devices is None:
        return None
    joules = _joules_per_token(stage, devices)
    if joules is None:
        return None
    return (
        f"At a load of {level(stage)}, {counted(devices.count, 'device')} drew {figure(devices.mean_power_w)} W, or "
        f"{figure(joules)} J for each output token (measured by {devices.power_from}; without the host)."
    )


def audit_sentence(audit: Audit | None) -> str:
    if audit is None:
        return "Fallbacks to slower code: not audited, since there is no engine log."
    log = f"the {' and '.join(audit.runtimes)} log" if audit.runtimes else "the log"
    if audit.status == "not audited":
        return f"Fallbacks to slower code: {log} is not audited, since {audit.reason}."
    if audit.status == "clean":
        return f"Fallbacks to slower code: {log} shows none of those that tokenplan looks for."
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in audit.findings))
    more = f" There may be more, since {audit.reason}." if audit.reason else ""
    return f"Fallbacks to slower code: {log} shows {len(audit.findings):,} ({kinds}).{more}"


def audit_sheet(audit: Audit | None) -> Sheet | None:
    if audit is None or not audit.findings:
        return None
    rows = [
        [finding.sentence, count(finding.count), str(finding.line_number), finding.line] for finding in audit.findings
    ]
    return Sheet("Fallbacks to slower code", ["Finding", "Times", "Line", "The log says"], rows)
