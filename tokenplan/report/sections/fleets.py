"""A simulated fleet in sentences and tables, which the terminal and the page share."""

import math

from tokenplan.report.sections import wording
from tokenplan.report.sections.wording import UNKNOWN, Sheet, count, counted, figure, money, rough
from tokenplan.scenarios.records.projections import Outcomes, PeriodReplay, Recovery, ScalingOption
from tokenplan.scenarios.study.gates import failures
from tokenplan.schema.documents import CandidatePlan, Plan, Ranking

_MOST_MONTH_ROWS = 12


def nines(share: float | None) -> str:
    """Rounded down, to two figures of what is missing, so that it never reads better than it is."""
    if share is None or share >= 1:
        return UNKNOWN if share is None else "100%"
    decimals = min(max(1 - math.floor(math.log10(100 * (1 - share))), 1), 5)
    return f"{math.floor(round(100 * share * 10**decimals, 6)) / 10**decimals:.{decimals}f}%"


def span(time_s: float) -> str:
    unit, size_s = ("h", 3600) if time_s >= 5400 else ("min", 60) if time_s >= 120 else ("s", 1)
    return f"{round(time_s / size_s, 1):,g} {unit}"


def outcomes(counts: Outcomes) -> str:
    causes = {"lost": counts.lost, "refused": counts.refused, "timed out": counts.timed_out, "retried": counts.retried}
    mishaps = ", ".join(f"{number:,} {cause}" for cause, number in causes.items() if number)
    within = "" if counts.sla_attainment is None else f" and {nines(counts.sla_attainment)} within every limit"
    return f"of {counts.sent:,} requests, {nines(counts.availability)} are answered{within}" + (
        f" ({mishaps})" if mishaps else ""
    )


def incident(one: Recovery) -> str:
    if one.recovery_s is None:
        back = f"no recovery is seen in {span(one.watched_s)}"
    else:
        back = (
            f"the SLA holds again after {span(one.recovery_s)}"
            if one.recovery_s
            else "new requests stay within the SLA"
        )
    replicas = counted(one.replicas_lost, "replica")
    lost = one.lose if one.lose == replicas else f"{one.lose} ({replicas})"
    return (
        f"Losing {lost} at {span(one.at_s)}, assuming it is noticed in "
        f"{span(one.detection_s)} and back in {span(one.down_s)}: {back}. Over {span(one.watched_s)}, "
        f"{outcomes(one.outcomes)}."
    )


def interval(plan: CandidatePlan) -> str | None:
    if not (replicas := plan.replicas_range) or not (cost := plan.cost_per_month_range):
        return None
    if replicas.high is None:
        needs = f"at least {replicas.low:,.0f} serving replicas, with no upper bound"
    else:
        ends = (
            dict.fromkeys(f"{end:,.0f}" for end in (replicas.low, replicas.high)),
            dict.fromkeys(map(rough, (cost.low, cost.high))),
        )
        needs = f"{' to '.join(ends[0])} serving replicas and {' to '.join(ends[1])} a month"
    if not plan.held_out_error:
        return f"From P10 to P90 of the traffic's randomness alone, it takes {needs}; the profile's error is unknown."
    return f"From P10 to P90 of the fit's error and the traffic's randomness, it takes {needs}."


def misses(plan: CandidatePlan) -> str | None:
    shares = [
        f"{'unknown' if one.miss_share is None else f'{one.miss_share:.2%}'} for “{one.rule}”"
        for one in plan.simulated_misses
    ]
    opening = (
        f"Sized to survive the loss of {plan.survive}. With that loss, the simulated share of misses at its worst is"
    )
    return f"{opening} {', '.join(shares)}." if shares else None


def _setting(option: ScalingOption) -> str | None:
    if option.problem:
        return f"Not {option.scaling}: {option.problem}."
    if target := option.target:
        each = f"{target.per_replica:.3g} requests" + ("/s" if target.metric == "rate" else " in flight")
        return f"Autoscaled: aim at {each} for each serving replica, from {target.min:,} to {target.max:,} of them."
    if option.schedule:
        sizes = [replicas for _, replicas in option.schedule]
        return f"Scheduled: from {min(sizes):,} to {max(sizes):,} serving replicas; plan.json has the times."
    return None


def _replay(replay: PeriodReplay) -> str:
    return (
        f"Replayed in full over {span(replay.duration_s)}, with {counted(len(replay.incidents), 'failure')}: "
        f"{outcomes(replay.outcomes)}. {replay.windows_missed:,} of {replay.windows:,} windows miss the SLA. It costs "
        f"{figure(replay.cost_per_month)} a month, "
        f"or {figure(replay.cost_per_m_output_tokens)} per million output tokens."
    )


def sentences(plan: CandidatePlan) -> list[str]:
    up = plan.availability
    texts = [
        wording.fit(plan.held_out_error),
        interval(plan),
        *(_setting(option) for option in plan.scalings if option.problem != plan.reason),
        up
        and f"At the stated failure rates, availability is {nines(up.of_requests)} of requests "
        f"and {nines(up.of_time)} of the time.",
        *map(incident, plan.incidents),
        plan.replay and _replay(plan.replay),
    ]
    return [text for text in texts if isinstance(text, str)]


def _costs(cost_per_month: float | None, cost_per_m: float | None) -> list[str]:
    return [money(cost_per_month), figure(cost_per_m)]


def sheets(plan: CandidatePlan) -> list[Sheet]:
    found, costs = [], ["Cost a\nmonth", "Per M\noutput"]
    if len(plan.scalings) > 1:
        rows = [
            [
                one.scaling,
                count(one.replicas),
                figure(one.mean_paid_replicas),
                *_costs(one.cost_per_month, one.cost_per_m_output_tokens),
            ]
            for one in plan.scalings
        ]
        found.append(
            Sheet(f"Ways to scale {plan.name}", ["Scaling", "Serving\nat peak", "Paid on\naverage", *costs], rows)
        )
    if plan.headroom:
        bare = plan.headroom[0].cost_per_month
        rows = [
            [
                step.survive,
                *map(count, (step.zones, step.spares, step.paid_replicas)),
                *_costs(step.cost_per_month, step.cost_per_m_output_tokens),
                f"{step.cost_per_month / bare - 1:+.0%}",
                *([nines(step.availability.lower)] if step.availability else []),
            ]
            for step in plan.headroom
        ]
        headings = ["Survives", "Zones", "Spares", "Paid", *costs, "Extra", *["Available"] * bool(plan.availability)]
        broken = {loss: failures(own.gates) for loss, own in plan.gates_by_headroom.items()}
        notes = [
            f"Surviving {loss} breaks {text}." for loss, text in broken.items() if text and text not in plan.reason
        ]
        found.append(Sheet(f"The price of headroom for {plan.name}", headings, rows, notes))
    if len({month.cost_per_month for month in plan.months}) > 1:
        shown = {
            month.month: month
            for month in [*plan.months[:: math.ceil(len(plan.months) / _MOST_MONTH_ROWS)], plan.months[-1]]
        }
        rows = [
            [
                str(m.month),
                figure(m.mean_rate),
                count(m.replicas),
                count(m.paid_replicas),
                *_costs(m.cost_per_month, m.cost_per_m_output_tokens),
            ]
            for m in shown.values()
        ]
        found.append(Sheet(f"{plan.name} as demand changes", ["Month", "Requests/s", "Serving", "Paid", *costs], rows))
    return found


def scenario_sheets(plan: Plan) -> list[Sheet]:
    if not plan.scenarios:
        return []
    rankings: list[tuple[str, Ranking]] = [("the study", plan), *((one.name, one) for one in plan.scenarios)]
    changes = any(
        money(one.mean_cost_per_month) != money(one.cost_per_month) for _, r in rankings for one in r.candidates
    )
    rows = [
        [
            name if place == 0 else "",
            one.name,
            one.verdict,
            f"{one.replicas:,} + {one.spares:,}" if one.replicas else UNKNOWN,
            *_costs(one.cost_per_month, one.cost_per_m_output_tokens),
            *[money(one.mean_cost_per_month)] * changes,
        ]
        for name, ranking in rankings
        for place, one in enumerate(ranking.candidates)
    ]
    headings = [
        "Scenario",
        "Best first",
        "Verdict",
        "Serving\n+ spare",
        "Cost a\nmonth",
        "Per M\noutput",
        "Mean over\nhorizon",
    ]
    said = {(one.name, text) for one in plan.candidates for text in (*one.warnings, one.reason)}
    warnings = [f"{s.name}: {text}" for s in plan.scenarios for text in s.warnings if text not in plan.warnings]
    warnings += [
        f"{scenario.name}, {one.name}: {wording.sentence(text)}"
        for scenario in plan.scenarios
        for one in scenario.candidates
        for text in (*one.warnings, *[one.reason] * (one.cost_per_month is None))
        if (one.name, text) not in said
    ]
    return [Sheet("Scenarios", headings[: len(rows[0])], rows, warnings)]


def replica_sheet(plan: Plan) -> Sheet:
    rows = [
        [
            one.name,
            wording.batch(one),
            wording.rate(one),
            figure(one.output_tokens_per_s),
            figure(one.flat_out_tokens_per_s),
        ]
        for one in plan.candidates
        if one.source != "api"
    ]
    return Sheet(
        "One replica", ["Candidate", "Batch", "Arrival rate", "Tokens/s in the SLA", "Tokens/s flat out"], rows
    )
