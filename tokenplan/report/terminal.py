"""Results as a terminal shows them."""

from collections.abc import Iterable, Sequence

from rich.console import Console

from tokenplan.measure.estimates import describe_estimate
from tokenplan.report import candidates, finance, fleets, readiness, telemetry, wording
from tokenplan.report.console import COLOURS, rule_verdicts, say, stage_table, table, warn
from tokenplan.report.wording import count, figure
from tokenplan.scenarios.records.stages import StageSummary
from tokenplan.schema.documents import Bench, CandidatePlan, Check, CostResult, Plan, SearchResult


def _client(stages: Sequence[StageSummary]) -> str | None:
    def worst(values: Iterable[float | None]) -> float | None:
        return max((value for value in values if value is not None), default=None)

    clients = [stage.client for stage in stages]
    return (
        f"The client, at worst: {wording.percent(worst(c.cpu_share for c in clients))} of a core, "
        f"{wording.percent(worst(c.run_queue_wait_share for c in clients))} waiting for one, "
        f"{figure(worst(c.dispatch_lag_ms.p99 for c in clients), 2)} ms dispatch lag at P99, "
        f"{wording.percent(worst(c.merged_reads_share for c in clients))} merged reads."
        if clients
        else None
    )


def _show_grid(console: Console, plan: CandidatePlan) -> None:
    prefill = [f"{figure(point.ttft_ms)} ms at {figure(point.input_tokens, 1)}" for point in plan.prefill]
    say(console, f"Prefill alone, by prompt tokens: {', '.join(prefill)}." if prefill else None, indent=2)
    decode = [f"{figure(p.step_ms)} ms at {p.batch} × {figure(p.context_tokens, 1)}" for p in plan.decode if p.step_ms]
    say(console, f"A decode step, by batch × context: {', '.join(decode)}." if decode else None, indent=2)


def show_bench(console: Console, result: Bench) -> None:
    engine = f", {result.engine}" if result.engine and result.evidence != "emulated" else ""
    say(console, f"{result.model} at {result.url} ({result.evidence}{engine})", "bold")
    say(console, f"{result.workload}. Latencies are P50/P99 in ms.")
    stage_table(console, result.stages)
    say(console, wording.cold_start(result.cold_start))
    say(console, _client(result.stages))
    for sheet in filter(None, (telemetry.engine_sheet(result.stages), telemetry.device_sheet(result.stages))):
        say(console, sheet.title, "bold")
        table(console, sheet.headings, sheet.rows)
    warn(console, result.warnings)
    warn(console, dict.fromkeys(f"At {wording.level(s)}: {text}" for s in result.stages for text in s.warnings))
    if isinstance(result, SearchResult):
        batch = f" The engine ran up to {result.engine_batch:,} at once." if result.engine_batch else ""
        text = f"{result.verdict} ({result.evidence}): {wording.sentence(result.reason)}{batch}"
        say(console, text, f"bold {COLOURS[result.verdict or 'unproven']}")
        say(console, result.rate_reason and wording.sentence(result.rate_reason), "bold")
        return
    for stage in result.stages:
        if stage.goodput_requests_per_s is not None:
            say(console, f"At {wording.level(stage)}, goodput is {figure(stage.goodput_requests_per_s)} requests/s.")
        rule_verdicts(console, stage)


def _show_study(console: Console, study: Plan | Check) -> None:
    say(console, f"{study.study}: {study.model}", "bold")
    say(console, f"Workload: {study.workload}")
    say(console, f"SLA: {', '.join(study.sla)}")
    say(console, f"Traffic (assumed): {wording.traffic(study.traffic)}")


def show_plan(console: Console, plan: Plan) -> None:
    _show_study(console, plan)
    warn(console, plan.unlike)
    headings = [
        "Candidate",
        "Verdict",
        "Batch",
        "Tok/s\neach",
        "Serving\n+ spare",
        "Paid",
        "Cost a\nmonth",
        "Per M\noutput",
    ]
    rows = [
        [
            candidate.name,
            candidate.verdict,
            wording.batch(candidate),
            figure(candidate.output_tokens_per_s),
            f"{candidate.replicas:,} + {candidate.spares:,}" if candidate.replicas else wording.UNKNOWN,
            count(candidate.paid_replicas),
            wording.money(candidate.cost_per_month),
            figure(candidate.cost_per_m_output_tokens),
        ]
        for candidate in plan.candidates
    ]
    table(console, headings, rows)
    for candidate in plan.candidates:
        engine = f", {candidate.engine}" if candidate.engine and candidate.evidence != "emulated" else ""
        say(
            console,
            candidate.name + (f" ({wording.evidence(candidate)}{engine})" if candidate.evidence else ""),
            "bold",
        )
        warn(console, candidate.warnings, 2)
        say(console, wording.sentence(candidate.reason), indent=2)
        say(console, candidate.rate_reason and wording.sentence(candidate.rate_reason), indent=2)
        say(console, wording.goodput(candidate), indent=2)
        _show_grid(console, candidate)
        say(console, wording.cold_start(candidate.cold_start), indent=2)
        for sentence in candidates.sentences(candidate):
            say(console, sentence, indent=2)
        say(console, readiness.summary(candidate), indent=2)
        say(console, wording.fleet(candidate) if candidate.replicas else None, indent=2)
        for sentence in fleets.sentences(candidate):
            say(console, sentence, indent=2)
    bridge = [finance.bridge_sheet(plan)] if finance.costed(plan) else []
    gates = [sheet for sheet in [readiness.gates_overview(plan)] if sheet.rows]
    sheets = [*gates, *candidates.variant_sheets(plan), *bridge, *fleets.sheets(plan.candidates[0])]
    for sheet in [*sheets, *fleets.scenario_sheets(plan)]:
        console.print()
        say(console, sheet.title, "bold")
        table(console, sheet.headings, sheet.rows)
        warn(console, sheet.warnings)
    console.print()
    for text in [*finance.losses(plan), finance.by_utilization(plan), *finance.turning_points(plan)]:
        say(console, text)
    say(console, readiness.asked_to_price(plan))
    warn(console, wording.other_warnings(plan))
    say(console, wording.headline(plan), f"bold {COLOURS[plan.verdict]}")
    best = plan.candidates[0]
    say(console, finance.price(plan, plan.currency), "bold")
    for text in (finance.horizon(best), finance.spread(best), wording.unstated(best)):
        say(console, text)
    say(console, finance.closeness(plan), "bold")
    if gates or best.checklist:
        say(console, "What was and was not verified is in record.html and record.md, beside the report.")


def show_cost(console: Console, cost: CostResult) -> None:
    say(console, wording.fleet(cost))
    rows = [
        [name, finance.line(cost, name) if amount is None else f"{amount:,.2f}"] for name, amount in cost.lines.items()
    ]
    table(console, ["Line", "A month"], [*rows, ["total", f"{cost.cost_per_month:,.2f}"]])
    warn(console, cost.warnings)
    millions = figure((cost.output_tokens_per_month or 0) / 1e6)
    per_million = figure(cost.cost_per_m_output_tokens, 4)
    say(
        console,
        f"{per_million} per million output tokens, over {millions} million a month (from assumed figures).",
        "bold",
    )
    if split := cost.split_per_m:
        say(console, f"Or {figure(split.input, 4)} per million in and {figure(split.output, 4)} per million out.")
    say(console, f"{figure(cost.tokens_per_joule, 2)} output tokens per joule." if cost.tokens_per_joule else None)


def show_check(console: Console, check: Check) -> None:
    _show_study(console, check)
    warn(console, check.warnings)
    console.print()
    for candidate in check.candidates:
        state = "ok" if candidate.ok else "ruled out" if candidate.ruled_out else "unusable"
        say(console, f"{candidate.name}: {state}", "bold" if candidate.ok else "bold red")
        for line in [*candidate.detail.splitlines(), *readiness.gate_lines(candidate.gates)]:
            say(console, line, indent=2)
        if memory := candidate.memory:
            fits = {True: "Fits", False: "Does not fit", None: "Whether it fits is unknown"}[memory.fits]
            say(console, f"{fits} (estimated): {memory.reason}.", indent=2)
        say(console, describe_estimate(candidate.estimate) if candidate.estimate else None, indent=2)
        warn(console, candidate.warnings, 2)
