"""Everything that a plan rests on, each with its kind of evidence."""

from collections.abc import Iterator
from typing import Any

from tokenplan.inputs.study_file import StudyFile
from tokenplan.plan.metered import COLD_START, DETECTION
from tokenplan.scenarios.files.settings import Location
from tokenplan.scenarios.records.accounts import Assumption
from tokenplan.scenarios.units import write_duration
from tokenplan.schema.documents import CandidatePlan


def _written(file: StudyFile, at: Location, block: Any) -> Iterator[tuple[Location, str]]:
    """In the study's own words."""
    if isinstance(block, dict):
        for key, value in block.items():
            yield from _written(file, (*at, key), value)
    elif isinstance(block, list):
        yield at, "; ".join(", ".join(text for _, text in _written(file, at, item)) for item in block)
    else:
        ranges = (span.written.text for span in file.ranges if span.written.at == at)
        yield at, next(ranges, "not stated" if block is None else str(block))


def _stated(file: StudyFile, *at: str) -> list[Assumption]:
    block: Any = file.document.data
    for key in at:
        block = (block or {}).get(key)
    found = _written(file, at, block or {})
    return [Assumption(".".join(map(str, where[len(at) - 1 :])), text, "assumed") for where, text in found]


def of_study(file: StudyFile) -> list[Assumption]:
    study = file.study
    traffic = [one for one in _stated(file, "traffic") if not one.name.startswith("traffic.shape")]
    return [
        Assumption(
            "workload", str(study.workload), "imported" if study.workload.trace or study.workload.prompts else "assumed"
        ),
        Assumption(
            "traffic.shape", str(study.traffic).partition(",")[0], "imported" if study.traffic.file else "assumed"
        ),
        *traffic,
        *_stated(file, "fleet"),
        *_stated(file, "finance"),
        *_stated(file, "readiness"),
        Assumption("a month", "730 hours", "assumed"),
        Assumption("the horizon", f"{len(study.traffic.monthly_factors)} months", "assumed"),
        Assumption("an output token is priced as", f"{study.finance.output_to_input:g} input tokens", "assumed"),
    ]


def of_candidate(file: StudyFile, plan: CandidatePlan) -> list[Assumption]:
    fleet, evidence, found = file.study.fleet_of(plan.name), plan.evidence or "assumed", []
    if plan.requests_per_s:
        # A level found by simulating a profile is no better than the profile, and is never a measurement.
        how = " (simulated from the profile)" if plan.source == "profile" or plan.imported else ""
        found.append(Assumption("one replica within the SLA", f"{plan.requests_per_s:.3g} requests/s{how}", evidence))
        found.append(Assumption("replicas for the traffic", f"{plan.scaling} fleet", "simulated"))
        defaults = {COLD_START: fleet.cold_start_s, DETECTION: fleet.failures.detection_s}
        assumed = [Assumption(name, write_duration(value_s), "assumed") for name, value_s in defaults.items()]
        found += {one.name: one for one in (*assumed, *plan.assumptions)}.values()
    elif plan.source == "api":
        found.append(Assumption("latency and quota", plan.reason, evidence))
    cached = plan.months[0].usage.get("cached_tokens") if plan.months else None
    if cached and any(one.key.endswith("per_million.cached") for one in plan.inputs):
        told = plan.source == "api" and plan.stages and plan.stages[-1].prefix_hit_share is not None
        share = f"{cached / plan.months[0].usage['input_tokens']:.0%}"
        found.append(Assumption("prompt tokens at the cached price", share, evidence if told else "assumed"))
    return [*found, *(one for key in ("price", "fleet") for one in _stated(file, *file.study.written(plan.name), key))]
