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
from typing import Annotated, NamedTuple

import msgspec
from pydantic import BeforeValidator, Field

from tokenplan.scenarios import units
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.files.settings import FilePath, Name, Settings
from tokenplan.scenarios.sla import Verdict
from tokenplan.scenarios.tables.reader import read_table

MAX_QUESTIONS = 1000
_CONFIDENCE = 0.95
_FREE_TOKENS = 40  # the cap where answers are compared with a reference's
_ANSWER_TOKENS = 256  # and where they must hold an expected one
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
        """Stored answers are found by this, so it must not change."""
        source = repr((self.prompt, self.max_tokens, bool(self.expected)))
        return hashlib.sha256(source.encode()).hexdigest()[:16]


def stored_key(question: Question, replica: int) -> str:
    return f"{question.key}@{replica}" if replica else question.key


def of_replica(stored: Answers, replica: int) -> Answers:
    answers = {}
    for stored_as, answer in stored.items():
        key, _, number = stored_as.partition("@")
        if int(number or 0) == replica:
            answers[key] = answer
    return answers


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
        needed = {"question": ("question", "prompt", "input")}
        optional = {"answer": ("answer", "expected", "target")}
        table = read_table(self.questions, needed, optional)
        if len(table.lines) > MAX_QUESTIONS:
            raise InputError(f"{table.path}: has {len(table.lines):,} questions, and the limit is {MAX_QUESTIONS:,}")
        columns = {name: table.texts(name) for name in ("question", "answer") if name in table.cells}
        for name, cells in columns.items():
            if "" in cells:
                raise table.error(cells.index(""), name, "and every row needs one")
        tokens = self.max_tokens or (_ANSWER_TOKENS if "answer" in columns else _FREE_TOKENS)
        expected: Sequence[str | None] = columns.get("answer") or [None] * len(table.lines)
        return [Question(prompt, answer, tokens) for prompt, answer in zip(columns["question"], expected, strict=True)]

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


class Agreement(NamedTuple):
    words: int  # up to the first difference
    differs: bool


def words_agreed(ours: str, theirs: str, max_tokens: int = _FREE_TOKENS) -> Agreement:
    """Compares two answers up to their first difference. The cap may have cut a last word short."""
    shorter, longer = sorted((_words(ours), _words(theirs)), key=len)
    if not shorter:
        return Agreement(0, True)
    may_be_cut = len(shorter) > max_tokens * _LEAST_WORDS_A_TOKEN
    for at, (word, other) in enumerate(zip(shorter, longer, strict=False)):
        is_cut = may_be_cut and at == len(shorter) - 1 and (word.startswith(other) or other.startswith(word))
        if word != other and not is_cut:
            return Agreement(at, True)
    slack = _CAP_SLACK if may_be_cut else 0
    return Agreement(len(shorter), len(longer) - len(shorter) > slack)


def _shortened(text: str) -> str:
    return " ".join(text.split())[:160]


def _example(question: Question, expected: str, answered: str) -> AnswerDifference:
    return AnswerDifference(_shortened(question.prompt), _shortened(expected), _shortened(answered))


def _verdict_on_words(differences: int, compared: int, tolerance: float) -> Verdict:
    from scipy.stats import binomtest  # slow to load

    if not tolerance:
        return "fail" if differences else "pass"
    bounds = binomtest(differences, compared).proportion_ci(2 * _CONFIDENCE - 1)  # each end is one-sided
    if bounds.low > tolerance:
        return "fail"
    return "pass" if bounds.high <= tolerance else "unproven"


def against_reference(parity: Parity, answers: Answers, reference: str, theirs: Answers) -> ParityResult:
    questions = {question.key: question for question in parity.asked}
    agreed = {key: words_agreed(answers[key], theirs[key], question.max_tokens) for key, question in questions.items()}
    differing = [key for key in questions if agreed[key].differs]
    differing.sort(key=lambda key: agreed[key].words)
    compared = sum(agreement.words for agreement in agreed.values()) + len(differing)
    share = len(differing) / compared
    verdict = _verdict_on_words(len(differing), compared, parity.tolerance)
    reason = (
        f"it picks a different word from {reference} in {len(differing):,} of {compared:,} places ({share:.1%}) "
        f"against a tolerance of {parity.tolerance:.0%}"
    )
    if verdict == "unproven":
        reason += ", which is too few words to tell; give more questions"
    return ParityResult(
        verdict=verdict,
        reason=reason,
        reference=reference,
        differing_share=share,
        examples=[_example(questions[key], theirs[key], answers[key]) for key in differing[:3]],
    )


def _spaced_words(text: str) -> str:
    """Returns the words with a space on each side, so that a search finds whole words only."""
    words = " ".join(_SPARE_MARKS.sub("", word) for word in _words(text))
    return f" {words.rstrip(' .')} "


def _is_right(answer: str, expected: str) -> bool:
    """An answer is right if it holds the expected words, in any letter case unless they are one letter."""
    if len(expected.strip(" .")) != 1:
        answer = answer.casefold()
        expected = expected.casefold()
    return _spaced_words(expected) in _spaced_words(answer)


def _wrong(parity: Parity, answers: Answers) -> list[Question]:
    return [question for question in parity.asked if not _is_right(answers[question.key], question.expected or "")]


def against_answers(parity: Parity, answers: Answers, reference: str | None, theirs: Answers | None) -> ParityResult:
    """Without a reference, the mark to reach is every question right."""
    total = len(parity.asked)
    wrong = _wrong(parity, answers)
    right = total - len(wrong)
    mark = total
    beside = ""
    if theirs:
        mark = total - len(_wrong(parity, theirs))
        beside = f", where {reference} gets {mark:,}"
    verdict: Verdict = "pass" if mark - right <= parity.tolerance * total + 1e-9 else "fail"
    if theirs and mark <= parity.tolerance * total:
        verdict = "unproven"
        beside += ", which is too few to judge by"
    return ParityResult(
        verdict=verdict,
        reason=f"it gets {right:,} of {total:,} questions right{beside}; the tolerance is {parity.tolerance:.0%}",
        reference=reference,
        correct_share=right / total,
        examples=[_example(question, question.expected or "", answers[question.key]) for question in wrong[:3]],
    )
