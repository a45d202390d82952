"""What `plan` and `run` print. The answer comes last, where it stays on the screen."""

from rich.console import Console

from tokenplan.report.sections import candidates, decision, finance, fleets, readiness, wording
from tokenplan.report.sections.wording import Sheet, count, figure
from tokenplan.report.terminal.console import COLOURS, say, table, warn
from tokenplan.schema.documents import CandidatePlan, Check, Plan


def show_plan(console: Console, plan: Plan) -> None:
    show_study(console, plan)
    warn(console, plan.unlike)
    _show_ranking(console, plan)
    for candidate in plan.candidates:
        _show_candidate(console, candidate)
    for sheet in _sheets(plan):
        console.print()
        say(console, sheet.title, "bold")
        table(console, sheet.headings, sheet.rows)
        warn(console, sheet.warnings)
    console.print()
    _show_decision(console, plan)


def show_study(console: Console, study: Plan | Check) -> None:
    say(console, f"{study.study}: {study.model}", "bold")
    say(console, f"Workload: {study.workload}")
    say(console, f"SLA: {', '.join(study.sla)}")
    say(console, f"Traffic (assumed): {wording.traffic(study.traffic)}")


def _show_ranking(console: Console, plan: Plan) -> None:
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
            wording.serving_and_spare(candidate),
            count(candidate.paid_replicas),
            wording.money(candidate.cost_per_month),
            figure(candidate.cost_per_m_output_tokens),
        ]
        for candidate in plan.candidates
    ]
    table(console, headings, rows)


def _prefill(candidate: CandidatePlan) -> str | None:
    points = [f"{figure(point.ttft_ms)} ms at {figure(point.input_tokens, 1)}" for point in candidate.prefill]
    return f"Prefill alone, by prompt tokens: {', '.join(points)}." if points else None


def _decode(candidate: CandidatePlan) -> str | None:
    points = [
        f"{figure(point.step_ms)} ms at {point.batch} × {figure(point.context_tokens, 1)}"
        for point in candidate.decode
        if point.step_ms
    ]
    return f"A decode step, by batch × context: {', '.join(points)}." if points else None


def _show_candidate(console: Console, candidate: CandidatePlan) -> None:
    title = candidate.name
    if candidate.evidence:
        emulated = candidate.evidence == "emulated"
        title += f" ({wording.with_engine(wording.evidence(candidate), candidate.engine, emulated=emulated)})"
    say(console, title, "bold")
    warn(console, candidate.warnings, indent=2)
    texts = [
        wording.sentence(candidate.reason),
        wording.sentence(candidate.rate_reason) if candidate.rate_reason else None,
        candidates.goodput(candidate),
        _prefill(candidate),
        _decode(candidate),
        wording.cold_start(candidate.cold_start),
        *candidates.sentences(candidate),
        readiness.summary(candidate),
        fleets.size(candidate) if candidate.replicas else None,
        *fleets.sentences(candidate),
    ]
    for text in texts:
        say(console, text, indent=2)


def _sheets(plan: Plan) -> list[Sheet]:
    sheets = []
    gates = readiness.gates_overview(plan)
    if gates.rows:
        sheets.append(gates)
    sheets += candidates.variant_sheets(plan)
    if finance.costed(plan):
        sheets.append(finance.bridge_sheet(plan))
    sheets += fleets.sheets(plan.candidates[0])
    sheets += fleets.scenario_sheets(plan)
    return sheets


def _show_decision(console: Console, plan: Plan) -> None:
    leader = plan.candidates[0]
    for text in [*decision.why_others_lost(plan), decision.by_utilization(plan), *decision.turning_points(plan)]:
        say(console, text)
    say(console, readiness.asked_to_price(plan))
    warn(console, decision.other_warnings(plan))
    say(console, decision.headline(plan), f"bold {COLOURS[plan.verdict]}")
    say(console, decision.price(plan, plan.currency), "bold")
    say(console, decision.horizon(leader))
    say(console, decision.present_cost(plan))
    say(console, decision.spread(leader))
    say(console, decision.unstated_lines(leader))
    say(console, decision.closeness(plan), "bold")
    if leader.checklist or any(candidate.gates for candidate in plan.candidates):
        say(console, "What was and was not verified is in record.html and record.md, beside the report.")
