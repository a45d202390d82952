"""The figures of a candidate as a whole: its capacity within the SLA, its answers and its cost."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from tokenplan.commands.compare.runs import ComparedCandidate
from tokenplan.loadgen.results.contrasts import Contrast, Topic, throughput_noise
from tokenplan.loadgen.results.limit import Trial, conclude
from tokenplan.loadgen.results.noise import UNBOUNDED, Margins, MarginsAt, difference, share_bounds, share_margins
from tokenplan.loadgen.results.rate_limit import conclude_rate, is_rate_trial
from tokenplan.scenarios.sla import parse_rule
from tokenplan.scenarios.study.parity import Answers, Parity, of_replica, words_agreed

Side = Sequence[ComparedCandidate]


@dataclass(frozen=True)
class _Bounded:
    """One run's figure, with the margins of its logarithm."""

    value: float
    margins: MarginsAt = lambda _: UNBOUNDED


def _disproves(trial: Trial, risk: float) -> bool:
    """A search's `fail` takes a risk of 5% each time, which is too much for one figure of many."""
    failed = [rule for rule in trial.summary.rules if rule.verdict == "fail" and trial.summary.valid]
    lows = ((share_bounds(rule.misses / rule.samples, rule.effective_samples, risk)[0], rule) for rule in failed)
    return not trial.is_stray and any(low > parse_rule(rule.rule).tolerance for low, rule in lows)


def _between(value: float, proven: float | None, tried: Sequence[tuple[float, Trial]], step: int) -> _Bounded:
    """A limit lies anywhere from the highest level that was proven to the lowest that was disproven."""

    def margins(risk: float) -> Margins:
        roof = min((level - step for level, trial in tried if level > value and _disproves(trial, risk)), default=None)
        return math.log(value / proven) if proven else math.inf, math.log(roof / value) if roof else math.inf

    return _Bounded(value, margins)


def _batch(entry: ComparedCandidate) -> _Bounded | None:
    if not entry.is_search:
        return _Bounded(entry.plan.max_concurrency) if entry.plan and entry.plan.max_concurrency else None
    limit = conclude(entry.trials)
    if not (limit.operating and limit.operating.concurrency):
        return None
    return _between(limit.operating.concurrency, limit.max_concurrency, [(t.level, t) for t in entry.trials], 1)


def _output(entry: ComparedCandidate) -> _Bounded | None:
    """Throughput grows no faster than the batch, so the batch's margins hold for it."""
    if not entry.is_search:
        return _Bounded(entry.plan.output_tokens_per_s) if entry.plan and entry.plan.output_tokens_per_s else None
    operating = conclude(entry.trials).operating
    if not ((batch := _batch(entry)) and operating and operating.output_tokens_per_s):
        return None
    noise = throughput_noise(next(r for r, t in zip(entry.stages, entry.trials, strict=True) if t.summary is operating))

    def margins(risk: float) -> Margins:
        (below, above), (chance, _) = batch.margins(risk), noise.margins(risk) if noise else UNBOUNDED
        return below + chance, above + chance

    return _Bounded(operating.output_tokens_per_s, margins)


def _rate(entry: ComparedCandidate) -> _Bounded | None:
    operating = conclude(entry.trials).operating if entry.is_search else None
    trials = [trial for one, trial in zip(entry.stages, entry.trials, strict=True) if is_rate_trial(one.stage)]
    limit = conclude_rate(trials, operating.requests_per_s) if operating and operating.requests_per_s else None
    if not (limit and limit.stage and limit.rate):
        return None
    proven = limit.rate if limit.verdict == "pass" else None
    return _between(limit.rate, proven, [(trial.summary.rate or 0, trial) for trial in trials], 0)


def _cost(entry: ComparedCandidate) -> _Bounded | None:
    """The plan's own range, or one more node in each zone, and then all that is unknown of the capacity."""
    if not ((plan := entry.plan) and (cost := plan.cost_per_m_output_tokens) and (monthly := plan.cost_per_month)):
        return None
    if plan.source == "api":
        return _Bounded(cost, lambda _: (0, 0))
    if not (known := plan.cost_per_month_range):
        return _Bounded(cost)
    capacity = (_rate(entry) or _output(entry)) if entry.is_search else None
    step = math.log1p((plan.zones or 1) / plan.nodes) if plan.nodes else 0

    def margins(risk: float) -> Margins:
        wider, (less, more) = float(ndtri(1 - risk) / ndtri(0.9)), capacity.margins(risk) if capacity else (0, 0)
        below = max(math.log(monthly / known.low), 0) if known.low else math.inf
        above = math.log(known.high / monthly) if known.high else math.inf
        return wider * below + more, max(wider * above, step) + less

    return _Bounded(cost, margins)


def _contrast(
    a: Side, b: Side, of: Callable[[ComparedCandidate], _Bounded | None], topic: Topic, figure: str, unit: str
) -> list[Contrast]:
    ours, theirs = ([one for entry in side if (one := of(entry))] for side in (a, b))
    if (len(ours), len(theirs)) != (len(a), len(b)):
        return []

    def margins(risk: float) -> Margins:
        """Steps are not chance, so they add up, and repeats do not shrink them."""
        of_a, of_b = (np.mean([one.margins(risk) for one in side], axis=0).tolist() for side in (ours, theirs))
        return of_b[0] + of_a[1], of_b[1] + of_a[0]

    values = {"a": [one.value for one in ours], "b": [one.value for one in theirs]}
    better = topic == "capacity"
    return [
        Contrast(
            topic=topic, figure=figure, unit=unit, a=values["a"], b=values["b"], margins=margins, more_is_better=better
        )
    ]


def capacity(a: Side, b: Side) -> list[Contrast]:
    batches = _contrast(a, b, _batch, "capacity", "batch within the SLA", "requests")
    return [
        *(replace(one, counts=False) for one in batches),  # a smaller batch that gives more tokens is no loss
        *_contrast(a, b, _output, "capacity", "output within the SLA", "tokens/s"),
        *_contrast(a, b, _rate, "capacity", "arrivals within the SLA", "requests/s"),
    ]


def cost(a: Side, b: Side) -> list[Contrast]:
    currencies = {entry.cost_settings.get("currency") for entry in (*a, *b)}
    if len(currencies) > 1:
        return []
    return _contrast(a, b, _cost, "cost", "cost per million output tokens", currencies.pop() or "money")


def _differing(pairs: Sequence[tuple[Answers, Answers]], keys: Sequence[str]) -> tuple[float, MarginsAt]:
    """Every pair answers the same questions, so more pairs are not more samples."""
    each = [(0, False) if not (x[key] or y[key]) else words_agreed(x[key], y[key]) for x, y in pairs for key in keys]
    if not (compared := sum(words + differs for words, differs in each)):
        return 0, lambda _: (0, 0)
    share = sum(differs for _, differs in each) / compared
    return share, share_margins(share, compared / len(pairs))


def _answers(side: Side) -> list[list[Answers]]:
    """For each of its URLs, the runs' answers."""
    stored = [one.facts.answers for one in side if one.facts]
    urls = sorted({int(key.partition("@")[2] or 0) for answers in stored for key in answers})
    return [[own for answers in stored if (own := of_replica(answers, url))] for url in urls]


def parity(a: Side, b: Side) -> list[Contrast]:
    """A's figure is how much its own runs differ, which is nothing where there is only one. B's is its worst URL's."""
    ours, urls = next(iter(_answers(a)), []), _answers(b)
    theirs = [answers for runs in urls for answers in runs]
    if not (ours and theirs and (keys := sorted(set(ours[0]).intersection(*ours, *theirs)))):
        return []
    tolerance = Parity().tolerance if a[0].parity_tolerance is None else a[0].parity_tolerance
    own, own_margins = _differing(list(itertools.pairwise(ours)), keys)
    each = (_differing([(ours[run % len(ours)], one) for run, one in enumerate(runs)], keys) for runs in urls)
    across, margins = max(each, key=lambda found: found[0])
    words = Contrast(
        topic="parity",
        figure="words unlike A's",
        unit="share",
        a=[own],
        b=[across],
        margins=difference(own_margins, margins),
        least_change=tolerance,
    )
    marks = [[e.plan.parity.correct_share if e.plan and e.plan.parity else None for e in side] for side in (a, b)]
    if None in (*marks[0], *marks[1]) or any(len(one) != len(keys) for one in (*ours, *theirs)):
        return [words]
    before, after = (float(np.mean([mark or 0 for mark in side])) for side in marks)
    margins = difference(share_margins(before, len(keys)), share_margins(after, len(keys)))
    right = replace(words, figure="questions right", a=[before], b=[after], margins=margins, more_is_better=True)
    return [right, replace(words, counts=False)]  # a right answer may be put in other words
