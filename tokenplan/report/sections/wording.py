"""Figures and sentences that the terminal and the page share. Unknown is a dash, never a zero."""

import math
from dataclasses import dataclass, field

from tokenplan.loadgen.results.folder import ColdStart
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.schema.documents import CandidatePlan, Forecast, Priced, Ranking

UNKNOWN = "–"
NOT_STATED = "not stated"


@dataclass(frozen=True)
class Sheet:
    title: str
    headings: list[str]
    rows: list[list[str]]
    warnings: list[str] = field(default_factory=list)


def figure(value: float | None, digits: int = 3) -> str:
    """To so many significant figures, but never rounding a whole part."""
    if value is None:
        return UNKNOWN
    decimals = max(digits - 1 - math.floor(math.log10(abs(float(f"{value:.{digits}g}")))), 0) if value else 0
    return f"{value:,.{decimals}f}"


def rough(value: float | None, digits: int = 3) -> str:
    """For a projection, whose further digits would be false precision."""
    return UNKNOWN if value is None else figure(float(f"{value:.{digits}g}"), digits)


def money(amount: float | None) -> str:
    """In whole units, for tables that must add up."""
    if amount is None:
        return UNKNOWN
    return f"{amount:.2f}" if 0.005 < abs(amount) < 10 else f"{round(amount):,}"


def count(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def counted(value: int | None, noun: str) -> str:
    return f"{count(value)} {noun}{'' if value == 1 else 's'}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{figure(100 * share, 2)}%"


def level(stage: StageSummary) -> str:
    return count(stage.concurrency) if stage.concurrency else f"{figure(stage.rate)}/s"


def batch(plan: CandidatePlan) -> str:
    return ("≥ " if plan.max_concurrency and not plan.limit_found else "") + count(plan.max_concurrency)


def rate(plan: CandidatePlan) -> str:
    if plan.max_rate is None:
        return UNKNOWN
    return f"{figure(plan.max_rate)}/s" + ("" if plan.rate_verdict == "pass" else ", unproven")


def evidence(plan: CandidatePlan) -> str:
    if plan.source == "profile":
        return f"{plan.evidence} profile"
    return plan.evidence or "none"


def traffic(forecast: Forecast) -> str:
    return (
        f"{figure(forecast.mean_rate)} requests/s on average, {forecast.description}; sized for a busiest hour of "
        f"{figure(forecast.busiest_hour_rate)}/s and a busiest minute of {figure(forecast.busiest_minute_rate)}/s"
    )


def fleet(priced: Priced) -> str:
    assert priced.paid_replicas
    empty = priced.paid_replicas - (priced.replicas or 0) - (priced.spares or 0)
    slots = f", with {counted(empty, 'empty slot')} paid for" if empty else ""
    scales = priced.mean_replicas != priced.replicas
    over_time = (
        f" That is the peak; it pays for {figure(priced.mean_paid_replicas)} replicas on average." if scales else ""
    )
    return (
        f"{counted(priced.replicas, 'serving replica')} and {counted(priced.spares, 'spare')} on "
        f"{counted(priced.nodes, 'node')}{slots}.{over_time} "
        f"It {'survives' if priced.survives_one_node else 'does not survive'} "
        f"the loss of one node. Utilization is {percent(priced.utilization)} of the serving replicas and "
        f"{percent(priced.paid_utilization)} of paid capacity."
    )


def _gated_headline(plan: Ranking) -> str:
    best, both = plan.candidates[0], "the gates and the SLA"
    if plan.recommended is None:
        return f"No candidate meets {both}." if plan.verdict == "fail" else f"No candidate is shown to meet {both}."
    if best.verdict == "pass":
        return f"{best.name} is the cheapest candidate that is shown to meet {both} ({evidence(best)})."
    unknown = ", ".join(one.title for one in best.gates if one.verdict == "unknown")
    doubt = f"these gates are unknown: {unknown}" if unknown else "it is unproven"
    doubt += ", and the SLA is unproven" * bool(unknown and best.sla_verdict != "pass")
    return f"{best.name} is the cheapest candidate that is not ruled out, but {doubt} ({evidence(best)})."


def headline(plan: Ranking) -> str:
    best = plan.candidates[0]
    if any(one.gates for one in plan.candidates):
        return _gated_headline(plan)
    if plan.recommended is None:
        return "No candidate meets the SLA." if plan.verdict == "fail" else "No candidate is shown to meet the SLA."
    dearer = any((other.mean_cost_per_month or math.inf) < (best.mean_cost_per_month or 0) for other in plan.candidates)
    if best.verdict != "pass":
        among = " that is not ruled out" * dearer
        return (
            f"{best.name} is the cheapest candidate{among}, but that it meets the SLA is unproven ({evidence(best)})."
        )
    meets = "is proven to meet" if dearer else "meets"
    return f"{best.name} is the cheapest candidate that {meets} the SLA ({evidence(best)})."


def other_warnings(ranking: Ranking) -> list[str]:
    """Those that do not stand at the top."""
    return [text for text in ranking.warnings if text not in ranking.unlike]


def cold_start(cold: ColdStart | None) -> str | None:
    if cold is None:
        return None
    first, warm = figure(cold.first_ttft_ms), figure(cold.warm_ttft_ms)
    return f"The first request's TTFT was {first} ms, and {warm} ms once warm; it is in no percentile."


def goodput(plan: CandidatePlan) -> str | None:
    if plan.goodput_requests_per_s is None:
        return None
    requests, tokens = figure(plan.goodput_requests_per_s), figure(plan.goodput_output_tokens_per_s)
    return f"Goodput of one replica: {requests} requests/s and {tokens} output tokens/s within every rule."


def unstated(priced: Priced) -> str | None:
    lines = [name for name, amount in priced.lines.items() if amount is None and name not in priced.included]
    return f"Not stated, so not in the total: {', '.join(lines)}." if lines else None


def sentence(text: str, *, capital: bool = True) -> str:
    """Without a capital where it opens with a name."""
    return (text[:1].upper() + text[1:] if capital else text) + ("" if text.endswith(".") or "\n" in text else ".")


def errors(by_name: dict[str, float]) -> str:
    """Names are like ttft_p50."""
    return ", ".join(
        f"{name.upper().replace('_MEAN', ' mean').replace('_', ' ')} {error:.1%}" for name, error in by_name.items()
    )


def fit(held_out_error: dict[str, float]) -> str | None:
    return f"The profile's error on held-out data: {errors(held_out_error)}." if held_out_error else None
