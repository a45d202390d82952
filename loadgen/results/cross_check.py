"""Our account of a stage beside the server's, and the warnings that its telemetry calls for."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from tokenplan.loadgen.results.recorded import OK, Recorded, Rows
from tokenplan.scenarios.records.telemetry import Counted, Telemetry

_MAY = "It may have had other traffic, or"
_TOKENS_TOLERANCE = 0.01
# The network and the server's HTTP front end are in our latencies and not in its own.
_LATENCY_TOLERANCE, _LATENCY_TOLERANCE_MS = 0.25, 50


def _mean_ms(rows: Rows, column: str) -> float | None:
    """From when the request left, since the server cannot see a wait inside the client."""
    ok = rows[(rows["outcome"] == OK) & ~np.isnan(rows[column])]
    return 1000 * float((ok[column] - ok["queued_s"] - ok["lag_s"]).mean()) if len(ok) else None


def counted_by_client(recorded: Recorded) -> Counted:
    rows = recorded.rows
    answered = rows[~np.isnan(rows["ttft_s"])]
    return Counted(
        requests=len(rows),
        input_tokens=int(answered["input"].sum()),
        output_tokens=int(answered["output"].sum()),
        mean_ttft_ms=_mean_ms(rows, "ttft_s"),
        mean_e2e_ms=_mean_ms(rows, "e2e_s"),
    )


def with_our_account(recorded: Recorded) -> Telemetry | None:
    telemetry = recorded.stage.telemetry
    return replace(telemetry, by_client=counted_by_client(recorded)) if telemetry and telemetry.by_server else telemetry


def _counts(rows: Rows, ours: Counted, server: Counted) -> Iterator[str]:
    all_ok = (rows["outcome"] == OK).all()
    exact = not (rows["counted_events"].any() or rows["counted_locally"].any())
    if server.requests is not None and server.requests > len(rows):
        yield f"The server ended {server.requests:,} requests and we sent {len(rows):,}, so it had other traffic."
        return
    pairs = {"output": (server.output_tokens, ours.output_tokens), "input": (server.input_tokens, ours.input_tokens)}
    for side, (theirs, own) in pairs.items():
        if theirs is None or own is None or (side == "input" and not (exact and all_ok)):
            continue
        # The server may have gone on with a request that failed or was abandoned, but only to the asked length.
        most = own if all_ok else int(np.maximum(rows["output"], rows["asked_output"]).sum())
        if theirs > most * (1 + _TOKENS_TOLERANCE) or (all_ok and theirs < own * (1 - _TOKENS_TOLERANCE)):
            verb = "received" if side == "output" else "sent"
            other = (
                "be one of several behind this URL" if exact else "ours may be off, since its answers gave no counts"
            )
            yield f"The server counted {theirs:,} {side} tokens and we {verb} {own:,}. {_MAY} {other}."
            return


def _latencies(ours: Counted, server: Counted) -> Iterator[str]:
    pairs = {"TTFT": (server.mean_ttft_ms, ours.mean_ttft_ms), "E2E": (server.mean_e2e_ms, ours.mean_e2e_ms)}
    for name, (theirs_ms, own_ms) in pairs.items():
        if theirs_ms is None or own_ms is None:
            continue
        if abs(own_ms - theirs_ms) > max(_LATENCY_TOLERANCE * own_ms, _LATENCY_TOLERANCE_MS):
            cause = (
                "The rest went to the network, a proxy, or the server's HTTP front end."
                if own_ms > theirs_ms
                else "It may time something else, or other requests than ours."
            )
            yield f"Mean {name} was {own_ms:,.0f} ms by our clock and {theirs_ms:,.0f} ms by the server's. {cause}"
            return


def telemetry_warnings(recorded: Recorded) -> list[str]:
    stage, rows, warnings = recorded.stage, recorded.rows, []
    telemetry = stage.telemetry or Telemetry()
    engine, devices, server = telemetry.engine, telemetry.devices, telemetry.by_server
    if server is None and (totals := stage.server_totals):
        server = Counted(input_tokens=totals.input_tokens, output_tokens=totals.output_tokens)
    if server:
        ours = counted_by_client(recorded)
        warnings = list(_counts(rows, ours, server))
        if not warnings and (rows["outcome"] == OK).all():  # else the two means are of different requests
            warnings += _latencies(ours, server)
    if engine and engine.busy_before:
        warnings.append(
            f"Requests on the server before the stage began: {engine.busy_before:,}. "
            "It has other traffic, or was still ending requests that an earlier stage abandoned."
        )
    if engine and engine.preemptions:
        warnings.append(
            f"Preemptions: {engine.preemptions:,}. The engine ran out of KV memory and redid work; "
            "lower its batch limit, or give it more memory."
        )
    if devices and devices.throttle_causes:
        how_often = f" in {max(devices.throttled_share, 0.01):.0%} of the readings" if devices.throttled_share else ""
        warnings.append(
            f"A device was throttled by {' and '.join(devices.throttle_causes)}{how_often}, "
            "so these figures hold for this power limit and cooling only."
        )
    return warnings
