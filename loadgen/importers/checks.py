"""What a result can be trusted for: whether the server kept up, whether requests failed, whether its figures agree."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tokenplan.loadgen.importers.fields import ratio
from tokenplan.loadgen.importers.result import Result
from tokenplan.loadgen.results.recorded import defined, percentile
from tokenplan.scenarios.sla import METRICS

MOST_FAILED = 0.05
THROUGHPUT = "throughput"
_KEEPS_UP_ABOVE = 0.95  # of the offered rate
_BY_CHANCE = 1.5  # standard deviations of the time that random arrivals take
_QUEUE_ABOVE = 0.02  # TTFT, as a share of the whole run
_SWOLLEN_ABOVE = 3  # times the latency of a lighter load
_AGREE_WITHIN = 1.25
_USERS_BUSY_ABOVE = 0.7
_LATE_ABOVE = 0.25  # of TTFT


@dataclass(frozen=True)
class Checked:
    result: Result  # without its impossible figures
    saturated: bool | None  # None where the file cannot show it
    fault: str | None  # why none of it counts
    doubted: frozenset[str]  # metrics, or THROUGHPUT
    warnings: list[str]

    @property
    def valid(self) -> bool:
        return not self.fault and not self.doubted

    @property
    def throughput(self) -> float | None:
        """Requests a second that the server is known to have served."""
        result = self.result
        if self.fault or THROUGHPUT in self.doubted:
            return None
        # Little's law, where a closed loop gives only its latency.
        return result.throughput or (None if result.rate else ratio(result.concurrency, result.stay_s))


def is_late(result: Result) -> bool:
    return (result.late_s or 0) > _LATE_ABOVE * (result.typical_s("ttft") or 0)


def _differ(one: float | None, other: float | None) -> bool:
    return bool(one and other and not 1 / _AGREE_WITHIN <= one / other <= _AGREE_WITHIN)


def _impossible(result: Result, metric: str) -> bool:
    ranked, mean_ms = list(result.percentiles_ms(metric).values()), result.latencies_ms.get(f"{metric}_mean", 0)
    most_ms = result.latencies_ms.get(f"{metric}_p100", math.inf)
    falls = any(later < 0.99 * earlier for earlier, later in itertools.pairwise(ranked))
    outlasts = metric != "e2e" and mean_ms > 1000 * (result.duration_s or math.inf)
    return min([mean_ms, *ranked]) < 0 or mean_ms > 1.01 * most_ms or falls or outlasts


def _contradictions(result: Result) -> Iterator[tuple[str, str]]:
    """Each with the figure that it puts in doubt."""
    means_s = {metric: result.latencies_ms.get(f"{metric}_mean", 0) / 1000 for metric in METRICS}
    ttft_s, tpot_s, e2e_s, tokens = means_s["ttft"], means_s["tpot"], means_s["e2e"], result.output_tokens
    if ttft_s > 1.01 * e2e_s > 0:
        yield from ((metric, "its mean TTFT is above its mean E2E") for metric in ("ttft", "e2e"))
    elif ttft_s and e2e_s and tokens and tokens > 2 and _differ(tpot_s, implied_s := (e2e_s - ttft_s) / (tokens - 1)):
        yield "tpot", f"its TPOT is {1000 * tpot_s:.3g} ms, and its E2E less its TTFT gives {1000 * implied_s:.3g} ms"
    per_s, counted = result.requests_per_s, ratio(result.ok, result.duration_s)
    if per_s and counted and _differ(per_s, counted):
        yield THROUGHPUT, f"it states {per_s:.3g} requests/s, and its count and duration give {counted:.3g}"
    tokens_per_s, served = result.output_tokens_per_s, per_s or counted
    if served and tokens and tokens_per_s and _differ(tokens_per_s, served * tokens):
        yield THROUGHPUT, f"it states {tokens_per_s:,.0f} output tokens/s, and its requests give {served * tokens:,.0f}"
    if busy := (result.throughput or 0) * e2e_s:
        if result.concurrency and busy > _AGREE_WITHIN * result.concurrency:
            yield THROUGHPUT, f"by Little's law {busy:.3g} requests were in flight, with {result.concurrency:,} users"
        elif _differ(busy, result.in_flight):
            yield (
                THROUGHPUT,
                f"by Little's law {busy:.3g} requests were in flight, and it states {result.in_flight:.3g}",
            )


def _queue_grew(result: Result) -> bool | None:
    """Of single requests under a load that is not stated."""
    if result.timings is None or not result.duration_s or len(ttft_s := defined(result.timings.ttft_s)) < 9:
        return None
    first_s, *later_s = (percentile(part, 90) for part in np.array_split(ttft_s, 3))
    return max(later_s) > max(_SWOLLEN_ABOVE * first_s, _QUEUE_ABOVE * result.duration_s)


def _saturated(result: Result, others: Sequence[Result]) -> bool | None:
    """A short run serves less than its rate because it waits for its last answers, so a queue must show as well."""
    if result.flat_out or not result.rate:
        return True if result.flat_out else False if result.concurrency else _queue_grew(result)
    if not (served := result.throughput):
        return None
    served *= (result.sent or 1) / (result.ok or 1) if result.failed and not result.unfinished else 1
    chance = _BY_CHANCE * result.gap_cv / math.sqrt(result.ok) if result.ok else 0
    if served >= _KEEPS_UP_ABOVE * result.rate or result.rate / served - 1 <= chance:
        return False
    waited_s = max(result.typical_s("ttft") or 0, result.latencies_ms.get("ttft_p99", 0) / 1000) + (result.late_s or 0)
    if not result.duration_s or waited_s > _QUEUE_ABOVE * result.duration_s:
        return True
    if result.concurrency and served * (result.stay_s or 0) > _USERS_BUSY_ABOVE * result.concurrency:
        return True
    alike = (o for o in others if o.origin.hardware == result.origin.hardware and o.origin.model == result.origin.model)
    stays_s = [o.stay_s or math.inf for o in alike if o.is_like(result.input_tokens, result.output_tokens)]
    return True if (result.stay_s or 0) > _SWOLLEN_ABOVE * min(stays_s, default=math.inf) else None


def _load_warnings(result: Result, saturated: bool | None) -> Iterator[str]:
    served, busy = result.throughput, (result.throughput or 0) * result.latencies_ms.get("e2e_mean", 0) / 1000
    if saturated:
        offered = f"{result.rate:.3g} requests/s were offered and {served:.3g} served" if result.rate else None
        cause = offered or ("requests were sent all at once" if result.flat_out else "a queue grew")
        yield f"Saturated: {cause}. That bounds capacity, and its latencies are mostly the queue."
    elif saturated is None and result.rate and served:
        yield (
            f"Too short to settle: {result.rate:.3g} requests/s were offered and {served:.3g} served over the run, "
            "so it does not show that the server could keep up."
        )
    if result.rate and result.concurrency:
        yield f"At most {result.concurrency:,} were in flight, and its latencies leave out the wait for a place."
    elif result.concurrency and 0 < busy < _USERS_BUSY_ABOVE * result.concurrency:
        yield f"By Little's law only {busy:.3g} of its {result.concurrency:,} users had a request in flight."
    if is_late(result):
        yield f"The client sent requests {result.late_s:.3g} s late on average, which its latencies leave out."
    if result.pooled and not (result.rate or result.concurrency or result.fault):
        yield "It may pool several loads."


def _checked(result: Result, others: Sequence[Result]) -> Checked:
    wrong = tuple(metric for metric in METRICS if _impossible(result, metric))
    kept = {name: value_ms for name, value_ms in result.latencies_ms.items() if not name.startswith(wrong)}
    result, fault = replace(result, latencies_ms=kept), result.fault
    contradictions = list(_contradictions(result))
    warnings = [f"Self-contradicting: its {m.upper()} figures are impossible, and are left out." for m in wrong]
    warnings += dict.fromkeys(f"Self-contradicting: {text}." for _, text in contradictions)
    failures = f"{result.failed or 0:,} of {result.sent or 0:,} requests failed"
    if result.sent and (result.failed or 0) > MOST_FAILED * result.sent:
        fault = fault or f"{failures}, over {MOST_FAILED:.0%}, so its figures are those of the survivors"
    elif result.ok == 0:
        fault = fault or "no request succeeded"
    elif result.failed and result.sent:
        warnings.append(f"{failures}.")
    saturated = None if fault else _saturated(result, others)
    warnings = [*([f"Invalid: {fault}."] if fault else _load_warnings(result, saturated)), *warnings, *result.notes]
    return Checked(result, saturated, fault, frozenset([*wrong, *(name for name, _ in contradictions)]), warnings)


def check(results: Sequence[Result]) -> list[Checked]:
    return [_checked(result, results) for result in results]
