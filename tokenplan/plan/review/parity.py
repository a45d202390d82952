"""Whether each candidate answers as the reference does, or as the study says that it should."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from tokenplan.inputs.study_file import StudyFile
from tokenplan.plan.evidence import Evidence
from tokenplan.plan.findings import AnswersUnproven, AnswersWrongly, Finding
from tokenplan.plan.review.gates import ruled_out
from tokenplan.scenarios.study.parity import (
    Answers,
    Parity,
    ParityResult,
    against_answers,
    against_reference,
    of_replica,
)
from tokenplan.scenarios.study.study import Study

_WORST_FIRST = ("fail", "unproven", "pass")


@dataclass(frozen=True)
class _Examiner:
    study: Study
    parity: Parity
    answers: Mapping[str, Answers]
    reference: str | None

    def _complete_answers(self, name: str, replica: int) -> Answers | None:
        answers = of_replica(self.answers.get(name, {}), replica)
        return answers if all(question.key in answers for question in self.parity.asked) else None

    def _of_the_reference(self, answers: Answers) -> ParityResult:
        reason = "it is the reference that the others are compared with"
        correct_share = None
        if self.parity.has_answers:
            correct_share = against_answers(self.parity, answers, None, None).correct_share
        if correct_share is not None:
            reason += f", and gets {correct_share:.0%} of the questions right"
        return ParityResult(verdict="pass", reason=reason, reference=self.reference, correct_share=correct_share)

    def _of_replica(self, name: str, replica: int) -> ParityResult:
        answers = self._complete_answers(name, replica)
        if answers is None:
            is_live = self.study.candidates[name].is_live
            cause = "`tokenplan run` asks them when it measures it" if is_live else "it has no server to ask"
            return ParityResult(verdict="unproven", reason=f"it has not answered every parity question; {cause}")
        if self.reference is None:
            return against_answers(self.parity, answers, None, None)
        expected = self._complete_answers(self.reference, 0)
        if expected is None:
            return ParityResult(verdict="unproven", reason=f"the reference, {self.reference}, has not answered yet")
        if name == self.reference and replica == 0:
            return self._of_the_reference(answers)
        if self.parity.has_answers:
            return against_answers(self.parity, answers, self.reference, expected)
        return against_reference(self.parity, answers, self.reference, expected)

    def worst_of(self, name: str) -> ParityResult:
        """Returns the result of the candidate's worst URL."""
        replicas = {int(key.partition("@")[2] or 0) for key in self.answers.get(name, {})} | {0}
        results = {replica: self._of_replica(name, replica) for replica in sorted(replicas)}
        worst = min(results, key=lambda replica: _WORST_FIRST.index(results[replica].verdict))
        if worst == 0:
            return results[0]
        return replace(results[worst], reason=f"at URL {worst + 1}, {results[worst].reason}")


def parity_results(file: StudyFile, evidence: Mapping[str, Evidence]) -> dict[str, ParityResult]:
    """Gives every candidate a result, so that one which was never asked is seen not to have been."""
    study = file.study
    parity = study.parity
    if parity is None:
        return {}
    answers = {name: known.facts.answers for name, known in evidence.items() if known.facts}
    # A candidate that the gates rule out is never asked, so it cannot be the reference.
    askable = [
        name for name in study.answering if answers.get(name) or not ruled_out(file, name, evidence[name].stored)
    ]
    reference = None
    if parity.reference:
        reference = study.named(parity.reference)[0]
        if reference not in askable:
            reason = (
                f"the reference, {reference}, is ruled out by the gates and gets no questions; "
                "name another in parity.reference"
            )
            return dict.fromkeys(study.candidates, ParityResult(verdict="unproven", reason=reason))
    elif not parity.has_answers:
        reference = next(iter(askable or study.answering), None)
    examiner = _Examiner(study, parity, answers, reference)
    return {name: examiner.worst_of(name) for name in study.candidates}


def parity_findings(result: ParityResult | None) -> list[Finding]:
    if result is None or result.verdict == "pass":
        return []
    return [AnswersWrongly(result.reason) if result.verdict == "fail" else AnswersUnproven(result.reason)]
