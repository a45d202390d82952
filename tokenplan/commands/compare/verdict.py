"""`tokenplan compare`: whether B is worse than A. docs/compare.md states the rule.

One risk of a false alarm is shared out among all figures of all candidates. Half goes to typical E2E, which any general
slowdown moves, so that a few repeats can show one however many figures there are.

With repeats, a regression is a change beyond the noise that is also larger than the tolerance. Without them the noise
between runs is unknown, and the tolerance stands in for it, adding to the noise inside them as independent errors do.
"""

import math
from collections.abc import Sequence

import numpy as np

from tokenplan.commands.compare.pairs import Pair, paired
from tokenplan.commands.compare.runs import ComparedCandidate, Run
from tokenplan.commands.compare.winners import winner_of
from tokenplan.loadgen.results.contrasts import Contrast, is_whole
from tokenplan.loadgen.results.noise import Noise, between_runs
from tokenplan.loadgen.results.verdict import RISK
from tokenplan.scenarios.errors import Exit
from tokenplan.schema.comparison import CandidateChange, Change, Comparison, Judgement, Outcome

TOLERANCE = 0.05
UNKNOWN_NOISE = (
    "Without repeated runs, noise between runs is unknown. The intervals hold only the noise inside each run, and "
    "the tolerance stands in for the rest. To measure it, give a folder of repeated runs for each side."
)
_LEADING = "E2E typical"
_MUST_SHOW = 0.1  # runs that cannot rule out this slowdown, or twice the tolerance, prove nothing
_WIDEST = math.log(100)  # a ratio's margin beyond this is no bound
_WORST_FIRST: tuple[Outcome, ...] = ("regression", "unproven", "another model", "no regression")
_NAMED_REGRESSIONS = 3


def _scaled(contrast: Contrast) -> tuple[list[float], list[float]]:
    scale = float if contrast.unit == "share" else math.log
    return list(map(scale, contrast.a)), list(map(scale, contrast.b))


def _spread(contrast: Contrast) -> Noise | None:
    return between_runs(*_scaled(contrast))


def _can_alarm(contrast: Contrast) -> bool:
    return contrast.counts and math.isfinite(contrast.margins(RISK)[contrast.more_is_better])


def _leading(pair: Pair) -> Contrast | None:
    """Over all loads, or at the only one."""
    return next((one for one in pair.contrasts if one.figure == _LEADING and _can_alarm(one)), None)


def _is_beyond(contrast: Contrast, change: float, near_end: float, tolerance: float) -> bool:
    """Of a change in either direction, and the end of its interval that is nearer to none."""
    if _spread(contrast):
        return near_end > 0 and change > tolerance
    if contrast.unit == "share" or contrast.load is None:
        return near_end > tolerance  # this tolerance is no noise, or this interval is of steps
    return change > math.hypot(tolerance, change - near_end)


def _judgement(contrast: Contrast, worse: float, least: float, most: float, tolerance: float) -> Judgement:
    """Of how much worse B is, with its interval."""
    if not contrast.counts:
        return "not judged"
    if _is_beyond(contrast, worse, least, tolerance):
        return "regression"
    if _is_beyond(contrast, -worse, -most, tolerance):
        return "improvement"
    if -tolerance <= least <= most <= tolerance or (abs(worse) <= tolerance and (least > 0 or most < 0)):
        return "within tolerance"
    if least > 0 or most < 0:
        return "may be worse" if worse > 0 else "may be better"
    return "within noise" if math.isfinite(least) and math.isfinite(most) else "too few samples"


def _change(contrast: Contrast, risk: float, tolerance: float) -> Change:
    (a, b), spread, is_share = map(np.mean, _scaled(contrast)), _spread(contrast), contrast.unit == "share"
    margins = np.maximum(contrast.margins(risk), spread.margins(risk) if spread else 0)
    below, above = np.where(margins < _WIDEST, margins, math.inf)
    points = np.array([b - a, b - a - below, b - a + above])
    plain = np.clip(points, -1, 1) if is_share else np.where(np.isfinite(points), np.expm1(points), points)
    change, low, high = plain.tolist()
    tolerance = contrast.least_change if is_share else max(tolerance, contrast.least_change)
    worse = (-change, -high, -low) if contrast.more_is_better else (change, low, high)
    return Change(
        topic=contrast.topic,
        figure=contrast.figure,
        load=contrast.load,
        unit=contrast.unit,
        a=float(a) if is_share else math.exp(a),
        b=float(b) if is_share else math.exp(b),
        change=change,
        low=low if math.isfinite(low) else None,
        high=high if math.isfinite(high) else None,
        tolerance=tolerance,
        judgement=_judgement(contrast, *worse, tolerance),
    )


def _in_words(change: Change) -> str:
    place = {None: "", "all": " over all loads"}.get(change.load, f" at load {change.load}")
    if change.unit == "share":
        return f"{change.figure}{place} went from {change.a:.1%} to {change.b:.1%}"
    return f"{change.figure}{place} {'rose' if change.change > 0 else 'fell'} {abs(change.change):.1%}"


def _unseen(pair: Pair) -> list[str]:
    """What was not compared, and why."""
    topics, entries, texts = {one.topic for one in pair.contrasts}, [*pair.a, *pair.b], []
    if not pair.loads and all(entry.loads for entry in entries):
        a, b = ("; ".join(dict.fromkeys(load for one in side for load in one.loads)) for side in (pair.a, pair.b))
        texts.append(f"The runs have no load in common, so latency is not compared (A: {a}. B: {b}).")
    if lossy := [load for load, runs in pair.loads.items() if not all(map(is_whole, runs))]:
        texts.append(f"Latency is not compared at load {'; '.join(lossy)}, where many requests failed or did not end.")
    if not any(one.topic == "capacity" and one.load is None for one in pair.contrasts):
        texts.append("Capacity within the SLA is not compared: that takes a search that found one, in every run.")
    if "parity" not in topics:
        texts.append("Answers are not compared: that takes studies with the same parity questions.")
    if "cost" not in topics:
        texts.append("Cost is not compared: that takes a priced plan in every run, in one currency.")
    elif pair.other_prices:
        texts.append(f"Cost is not judged, since the studies differ in {', '.join(pair.other_prices)}.")
    return texts


def _doubt(pair: Pair, leading: Change | None, tolerance: float) -> str | None:
    """Why the lack of a regression proves nothing."""
    entries = [*pair.a, *pair.b]
    if flaws := [flaw for entry in entries for flaw in entry.flaws]:
        return "; ".join(flaws)
    if pair.other_work:
        return pair.other_work
    if empty := next((entry for entry in entries if not entry.loads), None):
        cause = f" ({empty.plan.reason})" if empty.plan and not empty.evidence else ""
        return f"{empty.run} holds no measured requests of it{cause}"
    if not pair.loads:
        return "the runs have no load in common; measure both sides with the same command"
    for load, runs in pair.loads.items():
        if all(map(is_whole, runs[: len(pair.a)])) and not all(map(is_whole, runs)) and not runs[-1].stage.cut_short:
            return f"B lost requests at load {load}, but too few were sent to tell that from chance"
    if leading is None:
        return "too few requests succeeded to tell a change from noise; hold each load for longer"
    if leading.high is None or leading.high > max(_MUST_SHOW, 2 * tolerance):
        most = "any" if leading.high is None else f"{leading.high:.0%}"
        return f"the runs are too noisy to rule out {most} more latency; hold each load for longer, or add runs"
    return None


def _outcome(pair: Pair, changes: Sequence[Change], leading: Change | None, tolerance: float) -> tuple[Outcome, str]:
    now_misses = pair.sla_verdicts == ("pass", "fail")
    now_fails = now_misses or pair.verdicts == ("pass", "fail")
    why = f": {plan.reason}" if (plan := pair.b[0].plan) else ""
    if pair.is_another_model:
        fails = f"; it passed with A's model, and fails with B's{why}" * now_fails
        return "another model", f"its figures are shown and not judged{fails}"
    found = [_in_words(one) for one in changes if one.judgement == "regression"]
    if len(found) > _NAMED_REGRESSIONS + 1:
        found[_NAMED_REGRESSIONS:] = [f"{len(found) - _NAMED_REGRESSIONS} more figures are worse"]
    other_terms = pair.other_work or pair.differs("SLA") or pair.other_prices or (pair.other_gates and not now_misses)
    if now_fails and not other_terms:
        found.insert(0, f"it passed, and now fails{why or ' the SLA'}")
    if found:
        return "regression", "; ".join(found)
    if doubt := _doubt(pair, leading, tolerance):
        return "unproven", doubt
    if now_fails:
        return "unproven", f"it passed, and now fails under other terms{why}"
    assert leading
    return "no regression", f"no figure is worse beyond noise and the tolerance; {_in_words(leading)}"


def _candidate(pair: Pair, risks: tuple[float, float], tolerance: float) -> CandidateChange:
    first = _leading(pair)
    changes = [_change(one, risks[one is not first], tolerance) for one in pair.contrasts]
    leading = next((change for one, change in zip(pair.contrasts, changes, strict=True) if one is first), None)
    outcome, reason = _outcome(pair, changes, leading, tolerance)
    runs = len(pair.a), len(pair.b)
    spread = next((_spread(one) for one in pair.contrasts if one.figure == _LEADING), None)
    flaws = [f"Invalid: {flaw}." for entry in (*pair.a, *pair.b) for flaw in entry.flaws if flaw not in reason]
    return CandidateChange(
        name=pair.a[0].name,
        name_in_b=pair.b[0].name,
        outcome=outcome,
        reason=reason,
        runs=runs,
        evidence=(pair.a[0].evidence, pair.b[0].evidence),
        sla_verdicts=pair.sla_verdicts,
        noise_between_runs=math.sqrt(spread.variance / (1 / runs[0] + 1 / runs[1])) if spread else None,
        differences=pair.differences,
        changes=changes,
        warnings=[*flaws, *pair.warnings, *_unseen(pair)],
    )


def _missing(entry: ComparedCandidate) -> CandidateChange:
    return CandidateChange(
        name=entry.name,
        name_in_b=None,
        outcome="unproven",
        reason=f"it {'passed in A, and ' * (entry.verdict == 'pass')}is missing from B; "
        "if it has another name there, give --candidate OLD=NEW",
        runs=(1, 0),
        evidence=(entry.evidence, None),
        sla_verdicts=(entry.sla_verdict, None),
    )


def _unlike(pairs: Sequence[Pair]) -> list[str]:
    texts = []
    for pair in pairs:
        if model := pair.differs("model"):
            more = "If B is the same model under another name, say --same-model." * pair.is_another_model
            texts.append(f"The models differ (A: {model.a}; B: {model.b}). {more}".strip())
        if precision := pair.differs("precision"):
            texts.append(f"The precision of {pair.a[0].name} differs (A: {precision.a}; B: {precision.b}).")
        if pair.other_work:
            texts.append(f"Speed and cost are not judged: {pair.other_work}.")
        if sla := pair.differs("SLA"):
            texts.append(f"The SLAs differ (A: {sla.a}; B: {sla.b}), so capacity and cost are not judged.")
    return list(dict.fromkeys(texts))


def compare(
    a: Sequence[Run],
    b: Sequence[Run],
    *,
    names: tuple[str, str] | None = None,
    tolerance: float = TOLERANCE,
    same_model: bool = False,
) -> Comparison:
    pairs, missing, added = paired(a, b, names, same_model=same_model)
    leading = sum(_leading(pair) is not None for pair in pairs)
    others = sum(_can_alarm(one) for pair in pairs for one in pair.contrasts) - leading
    risks = RISK / 2 / max(leading, 1), RISK / 2 / max(others, 1)
    candidates = [*(_candidate(pair, risks, tolerance) for pair in pairs), *map(_missing, missing)]
    outcomes: list[Outcome] = [one.outcome for one in candidates] or ["unproven"]
    outcome = min(outcomes, key=_WORST_FIRST.index)
    winner = None if names else winner_of(a, b)
    answered = outcome == "no regression" or (outcome == "another model" and winner and winner.holds is not None)
    warnings = [UNKNOWN_NOISE] * any(one.runs == (1, 1) for one in candidates)
    warnings += [f"Only B has {', '.join(added)}."] * bool(added)
    warnings += [f"{run.path} holds nothing that was measured." for run in (*a, *b) if not run.entries]
    if any("emulated" in one.evidence for one in candidates):
        warnings.append("Emulated: these figures describe a profile, not real hardware.")
    return Comparison(
        a=[str(run.path) for run in a],
        b=[str(run.path) for run in b],
        outcome=outcome,
        exit_status=Exit.SLA_MISSED if outcome == "regression" else Exit.DONE if answered else Exit.UNPROVEN,
        tolerance=tolerance,
        unlike=_unlike(pairs),
        winner=winner,
        warnings=warnings,
        candidates=candidates,
    )
