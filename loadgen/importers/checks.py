"""What a result can be trusted for: whether the server kept up, whether requests failed, whether its figures agree."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
        """The requests a second that the server is known to have served."""
        result = self.result
        if self.fault or THROUGHPUT in self.doubted:
            return None
        if result.throughput or result.rate:
            return result.throughput
        # Little's law, where a closed loop gives only its latency.
        return ratio(result.concurrency, result.stay_s)


class _Contradiction(NamedTuple):
    figure: str  # that it puts in doubt: a metric, or THROUGHPUT
    text: str


def is_late(result: Result) -> bool:
    """Returns whether the client sent its requests late enough to matter beside the TTFT."""
    return (result.late_s or 0) > _LATE_ABOVE * (result.typical_s("ttft") or 0)


def _differ(first: float | None, second: float | None) -> bool:
    if not first or not second:
        return False
    return not 1 / _AGREE_WITHIN <= first / second <= _AGREE_WITHIN


def _mean_s(result: Result, metric: str) -> float:
    """Returns 0 where the file gives no mean."""
    return result.latencies_ms.get(f"{metric}_mean", 0) / 1000


def _impossible(result: Result, metric: str) -> bool:
    ranked_ms = list(result.percentiles_ms(metric).values())
    mean_ms = result.latencies_ms.get(f"{metric}_mean", 0)
    most_ms = result.latencies_ms.get(f"{metric}_p100", math.inf)
    falls = any(later < 0.99 * earlier for earlier, later in itertools.pairwise(ranked_ms))
    outlasts_the_run = metric != "e2e" and mean_ms > 1000 * (result.duration_s or math.inf)
    return min([mean_ms, *ranked_ms]) < 0 or mean_ms > 1.01 * most_ms or falls or outlasts_the_run


def _latency_contradictions(result: Result) -> Iterator[_Contradiction]:
    ttft_s = _mean_s(result, "ttft")
    tpot_s = _mean_s(result, "tpot")
    e2e_s = _mean_s(result, "e2e")
    tokens = result.output_tokens
    if ttft_s > 1.01 * e2e_s > 0:
        yield _Contradiction("ttft", "its mean TTFT is above its mean E2E")
        yield _Contradiction("e2e", "its mean TTFT is above its mean E2E")
    elif ttft_s and e2e_s and tokens and tokens > 2:
        implied_s = (e2e_s - ttft_s) / (tokens - 1)
        if _differ(tpot_s, implied_s):
            text = f"its TPOT is {1000 * tpot_s:.3g} ms, and its E2E less its TTFT gives {1000 * implied_s:.3g} ms"
            yield _Contradiction("tpot", text)


def _throughput_contradictions(result: Result) -> Iterator[str]:
    stated = result.requests_per_s
    counted = ratio(result.ok, result.duration_s)
    if _differ(stated, counted):
        yield f"it states {stated:.3g} requests/s, and its count and duration give {counted:.3g}"

    implied_tokens = (stated or counted or 0) * (result.output_tokens or 0)
    stated_tokens = result.output_tokens_per_s
    if _differ(stated_tokens, implied_tokens):
        yield f"it states {stated_tokens:,.0f} output tokens/s, and its requests give {implied_tokens:,.0f}"

    busy = (result.throughput or 0) * _mean_s(result, "e2e")
    if busy and result.concurrency and busy > _AGREE_WITHIN * result.concurrency:
        yield f"by Little's law {busy:.3g} requests were in flight, with {result.concurrency:,} users"
    elif _differ(busy, result.in_flight):
        yield f"by Little's law {busy:.3g} requests were in flight, and it states {result.in_flight:.3g}"


def _queue_grew(result: Result) -> bool | None:
    """Judges by single requests, for a load that is not stated."""
    if result.timings is None or not result.duration_s:
        return None
    ttft_s = defined(result.timings.ttft_s)
    if len(ttft_s) < 9:
        return None
    first_s, *later_s = (percentile(third, 90) for third in np.array_split(ttft_s, 3))
    return max(later_s) > max(_SWOLLEN_ABOVE * first_s, _QUEUE_ABOVE * result.duration_s)


def _shortest_stay_s(result: Result, others: Sequence[Result]) -> float:
    """Returns the least time that a request took in any result of the same hardware, model and lengths."""
    stays_s = []
    for other in others:
        same_deployment = other.origin.hardware == result.origin.hardware and other.origin.model == result.origin.model
        if same_deployment and other.is_like(result.input_tokens, result.output_tokens):
            stays_s.append(other.stay_s or math.inf)
    return min(stays_s, default=math.inf)


def _shows_a_queue(result: Result, served: float, others: Sequence[Result]) -> bool:
    ttft_s = max(result.typical_s("ttft") or 0, result.latencies_ms.get("ttft_p99", 0) / 1000)
    waited_s = ttft_s + (result.late_s or 0)
    if not result.duration_s or waited_s > _QUEUE_ABOVE * result.duration_s:
        return True
    stay_s = result.stay_s or 0
    if result.concurrency and served * stay_s > _USERS_BUSY_ABOVE * result.concurrency:
        return True
    return stay_s > _SWOLLEN_ABOVE * _shortest_stay_s(result, others)


def _saturated(result: Result, others: Sequence[Result]) -> bool | None:
    """Returns whether the server fell behind its load, or None where the file cannot show it."""
    if result.flat_out:
        return True
    if not result.rate:
        return False if result.concurrency else _queue_grew(result)
    served = result.throughput
    if not served:
        return None
    if result.failed and not result.unfinished:
        served *= (result.sent or 1) / (result.ok or 1)  # the failed requests were dealt with too
    chance = _BY_CHANCE * result.gap_cv / math.sqrt(result.ok) if result.ok else 0
    if served >= _KEEPS_UP_ABOVE * result.rate or result.rate / served - 1 <= chance:
        return False
    # A short run serves less than its rate because it waits for its last answers, so a queue must show as well.
    return True if _shows_a_queue(result, served, others) else None


def _saturation_cause(result: Result) -> str:
    if result.rate:
        return f"{result.rate:.3g} requests/s were offered and {result.throughput:.3g} served"
    if result.flat_out:
        return "requests were sent all at once"
    return "a queue grew"


def _load_warnings(result: Result, saturated: bool | None) -> Iterator[str]:
    served = result.throughput
    busy = (served or 0) * result.latencies_ms.get("e2e_mean", 0) / 1000
    if saturated:
        yield f"Saturated: {_saturation_cause(result)}. That bounds capacity, and its latencies are mostly the queue."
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
    impossible = tuple(metric for metric in METRICS if _impossible(result, metric))
    kept = {name: value_ms for name, value_ms in result.latencies_ms.items() if not name.startswith(impossible)}
    result = replace(result, latencies_ms=kept)
    contradictions = list(_latency_contradictions(result))
    contradictions += [_Contradiction(THROUGHPUT, text) for text in _throughput_contradictions(result)]
    doubted = frozenset([*impossible, *(contradiction.figure for contradiction in contradictions)])
    doubts = [
        f"Self-contradicting: its {name.upper()} figures are impossible, and are left out." for name in impossible
    ]
    doubts += dict.fromkeys(f"Self-contradicting: {contradiction.text}." for contradiction in contradictions)

    fault = result.fault
    failures = f"{result.failed or 0:,} of {result.sent or 0:,} requests failed"
    if result.sent and (result.failed or 0) > MOST_FAILED * result.sent:
        fault = fault or f"{failures}, over {MOST_FAILED:.0%}, so its figures are those of the survivors"
    elif result.ok == 0:
        fault = fault or "no request succeeded"
    elif result.failed and result.sent:
        doubts.append(f"{failures}.")

    if fault:
        saturated = None
        leading_warnings = [f"Invalid: {fault}."]
    else:
        saturated = _saturated(result, others)
        leading_warnings = list(_load_warnings(result, saturated))
    return Checked(result, saturated, fault, doubted, [*leading_warnings, *doubts, *result.notes])


def check(results: Sequence[Result]) -> list[Checked]:
    return [_checked(result, results) for result in results]
