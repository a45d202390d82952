"""What `plan` and `run` print."""

from rich.console import Console

from tokenplan.report.sections import candidates, finance, fleets, readiness, wording
from tokenplan.report.sections.wording import count, figure
from tokenplan.report.terminal.console import COLOURS, say, table, warn
from tokenplan.schema.documents import CandidatePlan, Check, Plan


def _show_grid(console: Console, plan: CandidatePlan) -> None:
    prefill = [f"{figure(point.ttft_ms)} ms at {figure(point.input_tokens, 1)}" for point in plan.prefill]
    say(console, f"Prefill alone, by prompt tokens: {', '.join(prefill)}." if prefill else None, indent=2)
    decode = [f"{figure(p.step_ms)} ms at {p.batch} × {figure(p.context_tokens, 1)}" for p in plan.decode if p.step_ms]
    say(console, f"A decode step, by batch × context: {', '.join(decode)}." if decode else None, indent=2)


def show_study(console: Console, study: Plan | Check) -> None:
    say(console, f"{study.study}: {study.model}", "bold")
    say(console, f"Workload: {study.workload}")
    say(console, f"SLA: {', '.join(study.sla)}")
    say(console, f"Traffic (assumed): {wording.traffic(study.traffic)}")


def show_plan(console: Console, plan: Plan) -> None:
    show_study(console, plan)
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
