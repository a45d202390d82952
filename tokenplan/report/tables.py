"""A plan's figures as CSV tables, unrounded. An empty cell is unknown or not stated, and the study's scenario."""

import csv
import io
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import asdict

from tokenplan.scenarios.study.readiness import RowResult
from tokenplan.schema.documents import CandidatePlan, Plan, Ranking

Row = dict[str, Any]

_SCALARS = [
    "verdict", "evidence", "max_concurrency", "replicas", "spares", "paid_replicas", "mean_paid_replicas",
    "utilization", "cost_per_month", "mean_cost_per_month", "cost_per_m_output_tokens", "cost_per_k_requests",
    "chance_cheapest", "lost_because",
]  # fmt: skip


def _flat(struct: Any) -> Row:
    return {key: value for key, value in asdict(struct).items() if isinstance(value, str | int | float | None)}


def _summary(plan: CandidatePlan) -> Row:
    spread = {f"mean_cost_{rank}": getattr(plan.mean_cost_spread, rank, None) for rank in ("p10", "p50", "p90")}
    split = {f"split_per_m_{part}": getattr(plan.split_per_m, part, None) for part in ("input", "output")}
    return {key: getattr(plan, key) for key in _SCALARS} | spread | split


def _curve(name: str, points: Iterable[tuple[float, float]]) -> list[Row]:
    return [{name: place, "cost_per_m_output_tokens": cost} for place, cost in points]


def _checklist_row(row: RowResult) -> Row:
    found = {f"finding_{key}": getattr(row.finding, key, None) for key in ("shows", "text", "evidence")}
    return {key: value for key, value in asdict(row).items() if key != "finding"} | found


_TABLES: dict[str, Callable[[CandidatePlan], list[Row]]] = {
    "candidates": lambda plan: [_summary(plan)],
    "lines": lambda plan: [{"line": name, "cost_per_month": amount} for name, amount in plan.lines.items()],
    "bridge": lambda plan: list(map(_flat, plan.bridge)),
    "months": lambda plan: [_flat(month) | month.lines for month in plan.months],
    "years": lambda plan: list(map(_flat, plan.cash.years if plan.cash else ())),
    "headroom": lambda plan: [
        _flat(step) | {"availability": step.availability and step.availability.lower} for step in plan.headroom
    ],
    "utilization": lambda plan: _curve("utilization", plan.cost_by_utilization),
    "demand": lambda plan: _curve("mean_rate", plan.cost_by_demand),
    "fingerprints": lambda plan: [dict(plan.fingerprint)],
    "gates": lambda plan: list(map(_flat, plan.gates)),
    "checklist": lambda plan: list(map(_checklist_row, plan.checklist)),
    "obstacles": lambda plan: list(map(_flat, plan.obstacles)),
    "staircase": lambda plan: [
        {"input_tokens": tokens, "ttft_ms": ms} for tokens, ms in (plan.staircase.points if plan.staircase else ())
    ],
    "assumptions": lambda plan: list(map(_flat, plan.assumptions)),
}


def as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@＝＋－＠")) else value  # noqa: RUF001


def render_tables(plan: Plan) -> dict[str, str]:
    rankings: list[tuple[str, Ranking]] = [("", plan), *((one.name, one) for one in plan.scenarios)]
    texts = {}
    for name, rows_of in _TABLES.items():
        rows = [{"scenario": "", "candidate": ""} | _flat(one) for one in plan.assumptions if name == "assumptions"]
        rows += [
            {"scenario": scenario, "candidate": one.name} | row
            for scenario, ranking in rankings
            for one in ranking.candidates
            for row in rows_of(one)
        ]
        columns = dict.fromkeys(["scenario", "candidate", *(key for row in rows for key in row)])
        writer = csv.DictWriter(text := io.StringIO(), list(columns))
        writer.writeheader()
        writer.writerows({key: as_text(value) for key, value in row.items()} for row in rows)
        texts[name] = "\ufeff" + text.getvalue()  # or Excel reads it in a local code page
    return texts
