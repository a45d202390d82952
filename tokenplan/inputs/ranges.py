"""A study's ranges, and what each moves in a candidate's cost."""

from dataclasses import dataclass

from tokenplan.scenarios.files.ranges import Written, put, take_ranges
from tokenplan.scenarios.files.settings import Document, Location
from tokenplan.scenarios.records.accounts import Input
from tokenplan.scenarios.study.readiness import ROWS
from tokenplan.scenarios.study.study import Study
from tokenplan.scenarios.units import MONTH_S
from tokenplan.simulator.cost.inputs import as_overflow, inputs_of, of_logged, values_of
from tokenplan.simulator.cost.risk import DEMAND, GROWTH, Uncertain


def inputs_for(study: Study, name: str) -> list[Input]:
    candidate = study.candidates[name]
    own = inputs_of(candidate.full_price, candidate.devices_per_replica, study.exchange_rate(name))
    if (terms := study.readiness) and terms.hourly_rate and (hours := candidate.checklist.hours):
        months = terms.over_s / MONTH_S if terms.over_s else len(study.traffic.monthly_factors)
        own += of_logged(hours, terms.hourly_rate, months, study.exchange_rate(name))
    return own + (as_overflow(inputs_for(study, candidate.overflow)) if candidate.overflow else [])


@dataclass(frozen=True)
class StudyRange:
    written: Written
    low: Study
    high: Study

    @property
    def name(self) -> str:
        return ".".join(str(key) for key in self.written.at).removeprefix("candidates.")

    def moves(self, study: Study, name: str, scenario: str | None) -> Uncertain:
        def figures(end: Study) -> dict[str, float]:
            own = study.scenarios[scenario].traffic if scenario else {}
            demand = (end.traffic.mean_rate or 1) / (study.traffic.mean_rate or 1)
            traffic = {
                DEMAND: 1 if "mean_rate" in own else demand,
                GROWTH: 0 if "growth" in own else end.traffic.growth or 0,
            }
            return values_of(inputs_for(end, name)) | traffic

        low, high = figures(self.low), figures(self.high)
        return Uncertain(self.name, {key: (low[key], high[key]) for key in low if low[key] != high.get(key, low[key])})


def parse_with_ranges(document: Document) -> tuple[Study, list[StudyRange]]:
    """The study has the middle of each range. Both ends must be valid too."""
    names = document.data["candidates"] if isinstance(document.data.get("candidates"), dict) else ()
    blocks: list[Location] = [("traffic", "mean_rate"), ("traffic", "growth"), ("finance", "exchange_rates")]
    blocks += [("candidates", name, "readiness", row, "risk") for name in names for row in ROWS]
    found = take_ranges(document, blocks + [("candidates", name, "price") for name in names])
    study, spans = document.parse(Study), []
    for written in found:
        ends = []
        for text in (written.low, written.high):
            put(document, written.at, text)
            ends.append(document.parse(Study))
        put(document, written.at, written.middle)
        spans.append(span := StudyRange(written, *ends))
        moved = [key for name in study.candidates for key in span.moves(study, name, None).ends]
        is_price = written.at[0] == "candidates" and written.at[2] == "price" and "risks" not in written.at
        if is_price and written.low != written.high and (not moved or written.at[-1] == "devices_per_node"):
            raise document.error(
                written.at, "decides the fleet and not its price, so it cannot be a range; use two candidates"
            )
    return study, spans
