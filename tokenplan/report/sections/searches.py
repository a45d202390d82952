"""How a load test's search ended, in sentences."""

from tokenplan.scenarios.records.stages import SearchEnd
from tokenplan.scenarios.units import rough_duration


def time_to_prove(time_s: float | None) -> list[str]:
    return [f"The missing proof would take about {rough_duration(time_s)} of load."] if time_s else []


def _predicted_limit(end: SearchEnd) -> list[str]:
    limits = []
    if end.predicted_concurrency:
        limits.append(f"concurrency {end.predicted_concurrency:,}")
    if end.predicted_rate:
        limits.append(f"{end.predicted_rate:.3g} requests/s")
    return [f"The limit itself is predicted at {' and '.join(limits)}."] if limits else []


def why_it_ended(end: SearchEnd | None) -> list[str]:
    if end is None or end.dropped:
        return []
    return [f"The search ended since {end.reason}.", *_predicted_limit(end)]


def sentences(end: SearchEnd | None, time_to_prove_s: float | None) -> list[str]:
    advice = [end.advice] if end and end.advice else []
    return [*why_it_ended(end), *advice, *time_to_prove(time_to_prove_s)]
