"""The few things that every report opens with."""

from dataclasses import dataclass
from typing import NamedTuple

from tokenplan.report.brief import facts
from tokenplan.report.brief.figures import KeyFigure, key_figures
from tokenplan.report.brief.headline import condition, headline, is_proven
from tokenplan.report.sections.wording import sentence
from tokenplan.scenarios.sla import Verdict
from tokenplan.schema.documents import Ranking

_MOST_REASONS = 5


class Fact(NamedTuple):
    label: str
    text: str

    @property
    def command(self) -> str:
        """The command that the text ends with, if it does."""
        _, start, rest = self.text.partition(": tokenplan ")
        return f"tokenplan {rest}" if start else ""


@dataclass(frozen=True)
class Brief:
    unlike: list[str]  # how the candidates are not comparable, which must be read first
    tone: Verdict
    headline: str
    condition: str | None
    figures: list[KeyFigure]
    facts: list[Fact]
    warnings: list[str]


def _facts(ranking: Ranking) -> list[Fact]:
    texts: dict[str, str | None]
    if ranking.recommended is None:
        texts = {plan.name: sentence(plan.reason) for plan in ranking.candidates[:_MOST_REASONS]}
    else:
        texts = {
            "Fleet": facts.fleet(ranking.candidates[0]),
            "Runner-up": facts.runner_up(ranking),
            "Ruled out": facts.ruled_out(ranking),
            "How sure": facts.how_sure(ranking),
        }
    return [Fact(label, text) for label, text in (*texts.items(), ("Next", ranking.next_step)) if text]


def brief_of(ranking: Ranking, currency: str | None) -> Brief:
    tone = ranking.verdict
    if tone == "pass" and not is_proven(ranking.candidates[0]):
        tone = "unproven"
    return Brief(
        unlike=ranking.unlike,
        tone=tone,
        headline=headline(ranking),
        condition=condition(ranking),
        figures=[] if ranking.recommended is None else key_figures(ranking, currency or ""),
        facts=_facts(ranking),
        warnings=facts.warnings(ranking),
    )
