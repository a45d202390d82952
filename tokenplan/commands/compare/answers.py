"""How far B's answers to the parity questions are from A's.

A's figure is how much its own runs differ, which is nothing where there is only one. B's is its worst URL's.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tokenplan.commands.compare.runs import Repeats
from tokenplan.loadgen.results.contrasts import Contrast
from tokenplan.loadgen.results.noise import MarginsAt, difference, share_margins
from tokenplan.scenarios.study.parity import Answers, Parity, of_replica, words_agreed


class _UnlikeWords(NamedTuple):
    share: float
    margins: MarginsAt


def _unlike_words(pairs: Sequence[tuple[Answers, Answers]], questions: Sequence[str]) -> _UnlikeWords:
    """Two answers are compared up to their first differing word, if they have one."""
    agreeing = 0
    differing = 0
    for first, second in pairs:
        for question in questions:
            if not first[question] and not second[question]:
                continue
            words, differs = words_agreed(first[question], second[question])
            agreeing += words
            if differs:
                differing += 1
    compared = agreeing + differing
    if not compared:
        return _UnlikeWords(0, lambda _: (0, 0))
    share = differing / compared
    # Every pair answers the same questions, so more pairs are not more samples.
    return _UnlikeWords(share, share_margins(share, compared / len(pairs)))


def _answers_by_url(side: Repeats) -> list[list[Answers]]:
    """Returns, for each of the candidate's URLs, the answers of each run that has any."""
    stored = [entry.facts.answers for entry in side if entry.facts]
    url_numbers = {int(key.partition("@")[2] or 0) for answers in stored for key in answers}
    by_url = []
    for number in sorted(url_numbers):
        runs = [of_replica(answers, number) for answers in stored]
        by_url.append([answers for answers in runs if answers])
    return by_url


def _correct_share(side: Repeats) -> float | None:
    """Returns the runs' mean share of right answers, or None if any run was not marked."""
    shares = []
    for entry in side:
        if not (entry.plan and entry.plan.parity) or entry.plan.parity.correct_share is None:
            return None
        shares.append(entry.plan.parity.correct_share)
    return float(np.mean(shares))


def parity_contrasts(a: Repeats, b: Repeats) -> list[Contrast]:
    a_by_url = _answers_by_url(a)
    b_by_url = _answers_by_url(b)
    a_runs = a_by_url[0] if a_by_url else []
    b_runs = list(itertools.chain.from_iterable(b_by_url))
    if not a_runs or not b_runs:
        return []
    questions = sorted(set(a_runs[0]).intersection(*a_runs, *b_runs))
    if not questions:
        return []

    within_a = _unlike_words(list(itertools.pairwise(a_runs)), questions)
    # Each of B's runs is held against the next of A's, which start over if they are fewer.
    at_each_url = [_unlike_words(list(zip(itertools.cycle(a_runs), runs)), questions) for runs in b_by_url]
    worst = max(at_each_url, key=lambda unlike: unlike.share)
    words = Contrast(
        topic="parity",
        figure="words unlike A's",
        unit="share",
        a=[within_a.share],
        b=[worst.share],
        margins=difference(within_a.margins, worst.margins),
        least_change=Parity().tolerance if a[0].parity_tolerance is None else a[0].parity_tolerance,
    )

    a_correct = _correct_share(a)
    b_correct = _correct_share(b)
    same_questions = all(len(answers) == len(questions) for answers in (*a_runs, *b_runs))
    if a_correct is None or b_correct is None or not same_questions:
        return [words]
    right = replace(
        words,
        figure="questions right",
        a=[a_correct],
        b=[b_correct],
        margins=difference(share_margins(a_correct, len(questions)), share_margins(b_correct, len(questions))),
        more_is_better=True,
    )
    return [right, replace(words, counts=False)]  # a right answer may be put in other words
