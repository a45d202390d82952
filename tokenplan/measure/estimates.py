"""How large a load will be, before it is sent."""

from collections.abc import Sequence

from tokenplan.loadgen.client.allowance import Allowance
from tokenplan.loadgen.load import Load
from tokenplan.loadgen.results.verdict import MIN_ROUNDS
from tokenplan.loadgen.search.decisions import proof_size, typical_requests
from tokenplan.loadgen.search.staircase import POINTS, ROUNDS
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.study.study import Search
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.scenarios.workload.workload import Workload
from tokenplan.schema.documents import Estimate

_RATE_PROOFS = 3


def _sized(requests: tuple[float, float], lengths: Lengths, least_s: float | None, most_s: float | None) -> Estimate:
    def times(each: float) -> tuple[int, int]:
        return round(requests[0] * each), round(requests[1] * each)

    return Estimate(
        requests=times(1),
        input_tokens=times(float(lengths.input_tokens.mean())),
        output_tokens=times(float(lengths.output_tokens.mean())),
        least_s=least_s,
        most_s=most_s,
    )


def search_estimate(workload: Workload, rules: Sequence[Rule], settings: Search, alone_s: float | None) -> Estimate:
    """From a limit of 1 to one at the top level. `alone_s` is how long one request takes, where that is known."""
    population, top = workload.population, settings.max_concurrency
    shares = dict(zip(population.names, population.shares, strict=False))
    proof = proof_size(rules) / min(shares.get(rule.scope or "", 1) for rule in rules)
    more = proof - proof_size(rules) + _RATE_PROOFS * proof * settings.arrival_rate
    more += POINTS * ROUNDS * settings.staircase
    fewest, most = (typical_requests(rules, limit) + more for limit in (1, top))
    least_s = alone_s and min(alone_s * most / top, settings.time_budget_s)
    return _sized((fewest, most), population.lengths, least_s, settings.time_budget_s)


def peak_estimate(workload: Workload, rules: Sequence[Rule], settings: Search, peak: float, alone_s: float) -> Estimate:
    """From a clean proof at the peak to that rate for the whole time budget."""
    most = peak * settings.time_budget_s
    fewest = min(proof_size(rules) + MIN_ROUNDS * peak * alone_s, most)
    return _sized((fewest, most), workload.lengths, fewest / peak, settings.time_budget_s)


def bench_estimate(workload: Workload, loads: Sequence[Load], alone_s: float | None) -> Estimate:
    """A closed loop's size depends on the server: it may serve all users at once, or one after another."""
    fewest = most = least_s = most_s = 0.0
    for load in loads:
        if load.concurrency and not load.requests and not alone_s:
            return Estimate(requests=None, input_tokens=None, output_tokens=None, least_s=None, most_s=None)
        each_s, users = alone_s or 0, load.concurrency or 1
        span_s = (
            (load.duration_s or 0)
            + workload.settling_s(each_s, thinks=True)
            + workload.settling_s(each_s, thinks=False)
        )
        if load.requests:
            counts = (load.requests, load.requests)
            paced_s = float(load.arrivals_s[-1]) if load.arrivals_s is not None else load.requests / (load.rate or 1)
            spans_s = (load.requests * each_s / users, load.requests * each_s) if load.concurrency else (paced_s,) * 2
        elif load.rate:
            mean_rate = load.rate if load.ramp_from is None else (load.rate + load.ramp_from) / 2
            counts, spans_s = (round(mean_rate * span_s),) * 2, (span_s, span_s)
        else:
            counts, spans_s = (round(span_s / each_s) + 2 * users, round(users * span_s / each_s)), (span_s, span_s)
        fewest, most = fewest + min(counts), most + max(counts)
        least_s, most_s = least_s + spans_s[0], most_s + spans_s[1]
    return _sized((fewest, most), loads[0].lengths or workload.lengths, least_s or None, most_s or None)


def describe_estimate(estimate: Estimate, allowance: Allowance | None = None) -> str:
    def span(*values: float | None) -> str:
        return " to ".join(dict.fromkeys(f"{float(f'{value:.2g}'):,.10g}" for value in values if value is not None))

    limits = f"; it stops at {allowance}" if allowance and str(allowance) else ""
    if not (estimate.requests and estimate.input_tokens and estimate.output_tokens):
        return f"Estimate: unknown, since it depends on the server's speed{limits}."
    time = ""
    if estimate.most_s:
        unit, size_s = ("min", 60) if estimate.most_s >= 120 else ("s", 1)
        least = estimate.least_s and estimate.least_s / size_s
        time = f", in {'' if least else 'at most '}{span(least, estimate.most_s / size_s)} {unit}"
    tokens = f"{span(*estimate.input_tokens)} tokens in and {span(*estimate.output_tokens)} out"
    return f"Estimate: {span(*estimate.requests)} requests, {tokens}{time}{limits}."
