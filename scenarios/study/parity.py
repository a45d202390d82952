"""Output parity: does a candidate answer as the reference does, or as the user says that it should?

Two greedy answers that differ in one word differ from there on, however alike the models. So answers are compared up to
their first difference, and the figure is differences over words compared: how often the candidate picks another word
than the reference, given the same start. That does not depend on the answers' length.
"""

import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated

import msgspec
from pydantic import BeforeValidator, Field

from tokenplan.scenarios import units
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import FilePath, Name, Settings
from tokenplan.scenarios.sla import Verdict
from tokenplan.scenarios.tables.reader import read_table

MAX_QUESTIONS = 1000
_CONFIDENCE = 0.95
_FREE_TOKENS, _ANSWER_TOKENS = 40, 256
_LEAST_WORDS_A_TOKEN = 0.4
_CAP_SLACK = 2  # words, by which servers that count the cap differently may differ
_WORD = re.compile(r"[\u2e80-\u9fff]|(?:(?<![\w)-])-)?\d+(?:[.,/]\d+)*|[^\W\d\u2e80-\u9fff]+|[^\w\s]")
_SPARE_MARKS = re.compile(r"(?<=\d),(?=\d{3})|(?<=\d)\.0{1,2}$")
_TASKS = ("Explain {} in plain words.", "Write a short poem about {}.", "List three surprising facts about {}.")
_TOPICS = (
    "the tides",
    "compound interest",
    "sorting a list",
    "baking bread",
    "volcanoes",
    "the printing press",
    "bees",
)

Answers = Mapping[str, str]  # by the question's key


class Question(msgspec.Struct, frozen=True):
    prompt: str
    expected: str | None
    max_tokens: int

    @property
    def key(self) -> str:
        return hashlib.sha256(repr((self.prompt, self.max_tokens, bool(self.expected))).encode()).hexdigest()[:16]


def stored_key(question: Question, replica: int) -> str:
    return f"{question.key}@{replica}" if replica else question.key


def of_replica(stored: Answers, replica: int) -> Answers:
    parts = ((*key.partition("@"), answer) for key, answer in stored.items())
    return {key: answer for key, _, number, answer in parts if int(number or 0) == replica}


class Parity(Settings):
    reference: Name | None = None  # a candidate; by default the first that is asked
    questions: FilePath | None = None
    tolerance: Annotated[float, BeforeValidator(units.portion)] = 0.1
    max_tokens: Annotated[int, Field(ge=1, le=100_000)] | None = None

    @cached_property
    def asked(self) -> list[Question]:
        if self.questions is None:
            prompts = [task.format(topic) for topic in _TOPICS for task in _TASKS]
            return [Question(prompt, None, self.max_tokens or _FREE_TOKENS) for prompt in prompts]
        names = {"question": ("question", "prompt", "input")}, {"answer": ("answer", "expected", "target")}
        table = read_table(self.questions, *names)
        if len(table.lines) > MAX_QUESTIONS:
            raise InputError(f"{table.path}: has {len(table.lines):,} questions, and the limit is {MAX_QUESTIONS:,}")
        columns = {name: table.texts(name) for name in ("question", "answer") if name in table.cells}
        for name, cells in columns.items():
            if "" in cells:
                raise table.error(cells.index(""), name, "and every row needs one")
        tokens = self.max_tokens or (_ANSWER_TOKENS if "answer" in columns else _FREE_TOKENS)
        expected: Sequence[str | None] = columns.get("answer") or [None] * len(table.lines)
        return [Question(*pair, tokens) for pair in zip(columns["question"], expected, strict=True)]

    @property
    def has_answers(self) -> bool:
        return self.asked[0].expected is not None


class AnswerDifference(msgspec.Struct, frozen=True):
    prompt: str
    expected: str
    answered: str


class ParityResult(msgspec.Struct, frozen=True, kw_only=True):
    verdict: Verdict
    reason: str
    reference: str | None = None
    differing_share: float | None = None  # of the words compared
    correct_share: float | None = None  # of the user's questions
    examples: list[AnswerDifference] = []


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text))


def words_agreed(ours: str, theirs: str, max_tokens: int = _FREE_TOKENS) -> tuple[int, bool]:
    """The words up to the first difference, and whether there is one. The cap may have cut a last word short."""
    shorter, longer = sorted((_words(ours), _words(theirs)), key=len)
    may_be_cut = len(shorter) > max_tokens * _LEAST_WORDS_A_TOKEN
    for at, (one, other) in enumerate(zip(shorter, longer, strict=False)):
        is_cut = may_be_cut and at == len(shorter) - 1 and (one.startswith(other) or other.startswith(one))
        if one != other and not is_cut:
            return at, True
    return len(shorter), len(longer) - len(shorter) > _CAP_SLACK * may_be_cut or not shorter


def _example(question: Question, expected: str, answered: str) -> AnswerDifference:
    return AnswerDifference(*(" ".join(text.split())[:160] for text in (question.prompt, expected, answered)))


def against_reference(parity: Parity, answers: Answers, reference: str, theirs: Answers) -> ParityResult:
    from scipy.stats import binomtest

    questions = list({question.key: question for question in parity.asked}.values())
    each = [
        (question, *words_agreed(answers[question.key], theirs[question.key], question.max_tokens))
        for question in questions
    ]
    differing = sorted(((words, question) for question, words, differs in each if differs), key=lambda pair: pair[0])
    compared = sum(words + differs for _, words, differs in each)
    share, bounds = len(differing) / compared, binomtest(len(differing), compared).proportion_ci(2 * _CONFIDENCE - 1)
    verdict: Verdict = "pass" if bounds.high <= parity.tolerance else "unproven"
    if bounds.low > parity.tolerance or not parity.tolerance:
        verdict = "fail" if differing else "pass"
    doubt = ", which is too few words to tell; give more questions" * (verdict == "unproven")
    return ParityResult(
        verdict=verdict,
        reason=f"it picks another word than {reference} in {len(differing):,} of {compared:,} places ({share:.1%}) "
        f"against a tolerance of {parity.tolerance:.0%}{doubt}",
        reference=reference,
        differing_share=share,
        examples=[_example(question, theirs[question.key], answers[question.key]) for _, question in differing[:3]],
    )


def _wrong(parity: Parity, answers: Answers) -> list[Question]:
    """An answer is right if it holds the expected words, in any letter case unless they are one letter."""

    def plain(text: str, expected: str) -> str:
        words = _words(text if len(expected.strip(" .")) == 1 else text.casefold())
        return f" {' '.join(_SPARE_MARKS.sub('', word) for word in words).rstrip(' .')} "

    pairs = ((one, one.expected or "") for one in parity.asked)
    return [one for one, text in pairs if plain(text, text) not in plain(answers[one.key], text)]


def against_answers(parity: Parity, answers: Answers, reference: str | None, theirs: Answers | None) -> ParityResult:
    """Without a reference, the mark to reach is every question right."""
    total, wrong = len(parity.asked), _wrong(parity, answers)
    mark = total - (len(_wrong(parity, theirs)) if theirs else 0)
    right, beside = total - len(wrong), f", where {reference} gets {mark:,}" if theirs else ""
    verdict: Verdict = "pass" if mark - right <= parity.tolerance * total + 1e-9 else "fail"
    if theirs and mark <= parity.tolerance * total:
        verdict, beside = "unproven", f"{beside}, which is too few to judge by"
    return ParityResult(
        verdict=verdict,
        reason=f"it gets {right:,} of {total:,} questions right{beside}; the tolerance is {parity.tolerance:.0%}",
        reference=reference,
        correct_share=right / total,
        examples=[_example(question, question.expected or "", answers[question.key]) for question in wrong[:3]],
    )
