"""Telemetry and the fallback audit in sentences and tables, which the terminal and the page share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tokenplan.report.sections.wording import UNKNOWN, Sheet, count, counted, figure, level, percent
from tokenplan.scenarios.records.audits import Audit
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.scenarios.records.telemetry import Counted, DeviceFigures, EngineFigures, Gauge, HostFigures, Telemetry

T = TypeVar("T")
_GIB = 2**30


def _told(stages: Sequence[StageSummary], part: Callable[[Telemetry], T | None]) -> list[tuple[StageSummary, T]]:
    return [(stage, own) for stage in stages if stage.telemetry and (own := part(stage.telemetry)) is not None]


def _sheet(title: str, rows: Sequence[tuple[StageSummary, dict[str, str]]]) -> Sheet | None:
    """Without the columns and the stages of which nothing is known."""
    known = [name for name in (rows[0][1] if rows else ()) if any(cells[name] != UNKNOWN for _, cells in rows)]
    table = [
        [stage.purpose, level(stage) if stage.concurrency or stage.rate else UNKNOWN, *(cells[name] for name in known)]
        for stage, cells in rows
        if set(cells.values()) != {UNKNOWN}
    ]
    return Sheet(title, ["Stage", "Load", *known], table) if known else None


def _requests(gauge: Gauge | None) -> str:
    return UNKNOWN if gauge is None else f"{gauge.mean:,.1f} ({gauge.peak:,.0f})"


def _share(gauge: Gauge | None) -> str:
    return UNKNOWN if gauge is None else f"{percent(gauge.mean)} ({percent(gauge.peak)})"


def _memory(used_bytes: int | None, total_bytes: int | None) -> str:
    if used_bytes is None:
        return UNKNOWN
    return figure(used_bytes / _GIB) + (f" of {figure(total_bytes / _GIB)}" if total_bytes else "")


def _engine(stage: StageSummary, engine: EngineFigures) -> dict[str, str]:
    return {
        "In flight": UNKNOWN if engine.running is None else figure(stage.achieved_concurrency),
        "Running": _requests(engine.running),
        "Slots used": _share(engine.batch_share),
        "Queued": _requests(engine.queue),
        "KV use": _share(engine.kv_share),
        "Preemptions": count(engine.preemptions),
        "Prefix hits": percent(engine.prefix_hit_share),
    }


def joules_per_token(stage: StageSummary) -> float | None:
    """All that the devices drew, over the output tokens."""
    devices = stage.telemetry.devices if stage.telemetry else None
    if devices is None or devices.mean_power_w is None or not stage.output_tokens_per_s:
        return None
    return devices.mean_power_w / stage.output_tokens_per_s


def _devices(stage: StageSummary, devices: DeviceFigures) -> dict[str, str]:
    causes = devices.throttle_causes
    how_often = f", {percent(devices.throttled_share)}" if devices.throttled_share else ""
    return {
        "Busy": percent(devices.busy_share),
        "Memory GiB": _memory(devices.peak_memory_bytes, devices.total_memory_bytes),
        "Power W": figure(devices.mean_power_w),
        "J/token": figure(joules_per_token(stage)),
        "Hottest °C": figure(devices.peak_temperature_c, 2),
        "Throttled": UNKNOWN if causes is None else (" and ".join(causes) or "no") + how_often,
    }


def _host(host: HostFigures) -> dict[str, str]:
    return {"CPU": percent(host.cpu_share), "Memory GiB": _memory(host.peak_memory_bytes, host.total_memory_bytes)}


def _accounts(ours: Counted, theirs: Counted) -> dict[str, str]:
    def both(show: Callable[[T | None], str], own: T | None, other: T | None) -> str:
        return UNKNOWN if other is None else f"{show(own)} / {show(other)}"

    return {
        "Requests": both(count, ours.requests, theirs.requests),
        "Tokens in": both(count, ours.input_tokens, theirs.input_tokens),
        "Tokens out": both(count, ours.output_tokens, theirs.output_tokens),
        "TTFT ms": both(figure, ours.mean_ttft_ms, theirs.mean_ttft_ms),
        "E2E ms": both(figure, ours.mean_e2e_ms, theirs.mean_e2e_ms),
    }


def engine_sheet(stages: Sequence[StageSummary]) -> Sheet | None:
    rows = [(stage, _engine(stage, engine)) for stage, engine in _told(stages, lambda told: told.engine)]
    return _sheet("The engine, by its own metrics: mean (peak)", rows)


def device_sheet(stages: Sequence[StageSummary]) -> Sheet | None:
    told = _told(stages, lambda told: told.devices)
    title = f"{counted(told[0][1].count, 'device')} in all, by {told[0][1].source}" if told else ""
    return _sheet(title, [(stage, _devices(stage, devices)) for stage, devices in told])


def host_sheet(stages: Sequence[StageSummary]) -> Sheet | None:
    rows = [(stage, _host(host)) for stage, host in _told(stages, lambda told: told.host)]
    return _sheet("The host, load generator included", rows)


def cross_check_sheet(stages: Sequence[StageSummary]) -> Sheet | None:
    told = _told(stages, lambda told: (told.by_client, told.by_server) if told.by_client and told.by_server else None)
    rows = [(stage, _accounts(*accounts)) for stage, accounts in told]
    return _sheet("Our totals and means / the server's, warm-up included", rows)


def sheets(stages: Sequence[StageSummary]) -> list[Sheet]:
    """All that have something to show."""
    return [sheet for make in (engine_sheet, device_sheet, host_sheet, cross_check_sheet) if (sheet := make(stages))]


def notes(stages: Sequence[StageSummary]) -> list[str]:
    """Why a source gave nothing, each said once."""
    return list(dict.fromkeys(note for stage in stages if stage.telemetry for note in stage.telemetry.notes))


def energy(stage: StageSummary) -> str | None:
    devices = stage.telemetry.devices if stage.telemetry else None
    if devices is None or (joules := joules_per_token(stage)) is None:
        return None
    return (
        f"At a load of {level(stage)}, {counted(devices.count, 'device')} drew {figure(devices.mean_power_w)} W, or "
        f"{figure(joules)} J for each output token (measured by {devices.power_from}; without the host)."
    )


def audit_sentence(audit: Audit | None) -> str:
    if audit is None:
        return "Fallbacks: not audited, since there is no log."
    log = f"the {' and '.join(audit.runtimes)} log" if audit.runtimes else "the log"
    if audit.status == "not audited":
        return f"Fallbacks: {log} is not audited, since {audit.reason}."
    if audit.status == "clean":
        return f"Fallbacks: {log} shows none of those that tokenplan knows."
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in audit.findings))
    more = f" There may be more, since {audit.reason}." if audit.reason else ""
    return f"Fallbacks: {log} shows {len(audit.findings):,} ({kinds}).{more}"


def audit_sheet(audit: Audit | None) -> Sheet | None:
    if audit is None or not audit.findings:
        return None
    rows = [[one.sentence, count(one.count), str(one.line_number), one.line] for one in audit.findings]
    return Sheet("Fallbacks", ["Finding", "Times", "Line", "The log says"], rows)
