"""The figures of two sides' stages, each with what bounds its change. docs/compare.md defines them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy.special import betaincinv

from tokenplan.loadgen.results.noise import (
    UNBOUNDED,
    Blocks,
    Margins,
    MarginsAt,
    Noise,
    adjusted_means,
    difference,
    share_margins,
    side_weights,
)
from tokenplan.loadgen.results.recorded import FAILED, OK, Floats, Gaps, Recorded, defined, percentile
from tokenplan.loadgen.results.verdict import judge, observed_s
from tokenplan.scenarios.records.stages import GRID, STEADY
from tokenplan.scenarios.sla import Metric, Rule

Topic = Literal["capacity", "latency", "failures", "parity", "cost"]
ALL_LOADS = "all"

_TYPICAL: tuple[Metric, ...] = ("e2e", "ttft", "tpot")
_USUAL_TAILS = tuple(Rule(metric, 99, math.inf) for metric in ("ttft", "tpot", "itl"))
_LEAST_BLOCKS = 4  # for a load to have intervals of its own
_LEAST_FOR_NEIGHBOURS = 30  # requests
_MOST_LOST = 0.05  # of a load's requests; beyond it the survivors' latency says nothing
_USUAL_FAILURES = 0.01
_CLIENT_JITTER_MS = 2


@dataclass(frozen=True, kw_only=True)
class Contrast:
    topic: Topic
    figure: str
    load: str | None = None
    unit: str  # a "share" changes by its difference, and all else by its ratio
    a: Sequence[float]  # one for each run
    b: Sequence[float]
    margins: MarginsAt = lambda _: UNBOUNDED  # from inside the runs; of the difference, or of the ratio's logarithm
    more_is_better: bool = False
    counts: bool = True  # towards the verdict
    least_change: float = 0  # that matters. A share has no other tolerance


def load_of(recorded: Recorded) -> str | None:
    """A name that is equal for stages that can be compared. None for those that are not of the workload."""
    stage = recorded.stage
    if stage.purpose in (*GRID, "drill"):
        return None
    start = "" if stage.ramp_from is None else f"{stage.ramp_from:g} to "
    level = (
        f"{start}{stage.concurrency}"
        if stage.concurrency
        else f"{start}{stage.rate:.4g}/s"
        if stage.rate
        else "a trace"
    )
    details = {
        f"gap CV {stage.gap_cv:g}": stage.rate and stage.gap_cv != 1,
        f"at most {stage.max_in_flight} in flight": stage.max_in_flight,
        "with pauses": stage.thinks,
        # Such a stage starts cold, so its length decides how much of it is the opening.
        f"{len(recorded.rows):,} requests": stage.purpose in ("counted", "replay"),
        f"over {stage.closes_s:.0f} s": stage.purpose == "ramp",
    }
    return ", ".join([level, *(text for text, applies in details.items() if applies)])


def by_load(stages: Sequence[Recorded]) -> dict[str, Recorded]:
    """The longest valid stage of each, lightest load first."""
    valid = [one for one in stages if not one.stage.invalid and len(one.judged)]
    valid.sort(key=lambda one: (one.stage.rate or 0, one.stage.concurrency or 0, len(one.judged)))
    return {load: one for one in valid if (load := load_of(one))}


def is_whole(recorded: Recorded) -> bool:
    return len(recorded.successful) >= (1 - _MOST_LOST) * len(recorded.judged)


def _covariates(recorded: Recorded, reach_s: float, *, neighbours: bool) -> Floats:
    """What each request asked for, and what those around it did. The server has no say in these."""
    rows, stage = recorded.rows, recorded.stage
    tokens = np.column_stack([rows["asked_input"], rows["output"]]).astype(np.float64)
    columns = [tokens]
    if neighbours and stage.concurrency != 1:
        places, reach = (np.arange(len(rows)), stage.concurrency) if stage.concurrency else (rows["start_s"], reach_s)
        running = np.cumsum(np.vstack([(0, 0), np.column_stack([rows["asked_input"], rows["asked_output"]])]), axis=0)
        first, end = np.searchsorted(places, places - reach), np.searchsorted(places, places + reach, "right")
        columns.append((running[end] - running[first]) / ((end - first)[:, None] if stage.concurrency else 1))
    inside = (rows["start_s"] >= stage.opens_s) & (rows["start_s"] < stage.closes_s) & (rows["outcome"] == OK)
    return np.asarray(np.log1p(np.hstack(columns))[inside])


@dataclass(frozen=True)
class _Typical:
    logs: Floats  # of each run's geometric mean, in milliseconds
    noise: Noise | None
    blocks: int  # of the shortest run

    def contrast(self, metric: Metric, load: str, a_runs: int) -> Contrast:
        values = np.exp(self.logs).tolist()
        contrast = _latency(metric, "typical", load, values[:a_runs], values[a_runs:])
        return (
            replace(contrast, margins=self.noise.margins) if self.noise and self.blocks >= _LEAST_BLOCKS else contrast
        )


def _latency(metric: Metric, which: str, load: str, a: Sequence[float], b: Sequence[float]) -> Contrast:
    jitter = _CLIENT_JITTER_MS / float(np.mean(a)) if metric in ("ttft", "itl") else 0
    figure = f"{metric.upper()} {which}"
    return Contrast(topic="latency", figure=figure, load=load, unit="ms", a=a, b=b, least_change=jitter)


def _typical(runs: Sequence[Recorded], a_runs: int, metric: Metric) -> _Typical | None:
    values_s = [run.successful[f"{metric}_s"] for run in runs]
    known = [own > 0 for own in values_s]
    if not (fewest := min(int(own.sum()) for own in known)):
        return None
    reach_s = float(np.mean([run.successful["ended_s"].mean() for run in runs]))
    covariates = [_covariates(run, reach_s, neighbours=fewest >= _LEAST_FOR_NEIGHBOURS) for run in runs]
    blocks = [Blocks.of(run, int(own.sum())) for run, own in zip(runs, known, strict=True)]
    logs = [np.log(1000 * own[kept]) for own, kept in zip(values_s, known, strict=True)]
    covariates = [own[kept] for own, kept in zip(covariates, known, strict=True)]
    return _Typical(*adjusted_means(logs, covariates, blocks, a_runs), min(map(len, blocks)))


def _pooled(loads: Sequence[_Typical]) -> _Typical | None:
    """Weighted by length, not by observed noise, which a short stage tells badly."""
    if not (noises := [one.noise for one in loads if one.noise]):
        return None
    kept = [one for one in loads if one.noise]
    weights = np.array([(one.blocks - 1) ** 2 for one in kept], np.float64)
    weights /= weights.sum()
    logs = weights @ np.array([one.logs for one in kept])
    return _Typical(logs, Noise.total(noises, weights.tolist()), sum(one.blocks for one in kept))


def throughput_noise(recorded: Recorded) -> Noise | None:
    """Of its logarithm. By Little's law, a closed loop gives its users' tokens over their time."""
    ok = recorded.successful
    if len(blocks := Blocks.of(recorded, len(ok))) < _LEAST_BLOCKS:
        return None
    tokens, seconds = blocks.without_each(np.column_stack([ok["output"], ok["ended_s"]])).T
    return blocks.noise(np.log(tokens / seconds))


def _throughput(runs: Sequence[Recorded], a_runs: int, load: str) -> list[Contrast]:
    if not (stage := runs[0].stage).concurrency or stage.thinks or stage.purpose not in (*STEADY, "counted"):
        return []  # it is what was offered, whatever the server does
    served = [run.rows[run.rows["outcome"] != FAILED] for run in runs]
    values = [float(own["output"] @ own["inside_share"]) / run.window_s for own, run in zip(served, runs, strict=True)]
    if not all(values):
        return []
    contrast = Contrast(
        topic="capacity", figure="output", load=load, unit="tokens/s", a=values[:a_runs], b=values[a_runs:]
    )
    if len(noises := [noise for run in runs if (noise := throughput_noise(run))]) == len(runs):
        contrast = replace(contrast, margins=Noise.total(noises, side_weights(a_runs, len(runs) - a_runs)).margins)
    return [replace(contrast, more_is_better=True)]


def _independent(recorded: Recorded, rule: Rule, seen_s: float) -> float:
    """How many independent samples the stage is worth, near this percentile."""
    kind = recorded.kind_of(rule.scope)
    if rule.metric == "itl":
        return min(len(recorded.judged_of(kind)), len(recorded.gaps_of(kind)) / recorded.round_size)
    return judge(recorded, replace(rule, limit_s=seen_s)).effective_samples


def _tail_margins(runs: Sequence[Recorded], rule: Rule, seen_s: Sequence[float]) -> MarginsAt:
    """From the ranks between which the true percentile lies. A small sample has no rank above it."""
    samples = max(sum(_independent(run, rule, own) for run, own in zip(runs, seen_s, strict=True)), 1)
    at_rank: Callable[[float], float]
    if rule.metric == "itl":
        at_rank = Gaps.of(np.zeros(0, np.int64), *(run.gaps_of(run.kind_of(rule.scope)) for run in runs)).percentile_s
    else:
        rows = np.concatenate([run.judged_of(run.kind_of(rule.scope)) for run in runs])
        at_rank = partial(percentile, defined(rows[f"{rule.metric}_s"][rows["outcome"] == OK]))
    centre, beyond = float(np.log(seen_s).mean()), rule.tolerance * samples

    def margins(risk: float) -> Margins:
        low_s = at_rank(100 * (1 - float(betaincinv(beyond + 1, samples - beyond, 1 - risk))))
        high_s = at_rank(100 * (1 - float(betaincinv(beyond, samples - beyond + 1, risk))))
        below = max(centre - math.log(low_s), 0) if low_s > 0 and rule.tolerance**samples <= risk else math.inf
        return below, max(math.log(high_s) - centre, 0) if (1 - rule.tolerance) ** samples <= risk else math.inf

    return margins


def _tail(runs: Sequence[Recorded], a_runs: int, load: str, rule: Rule) -> list[Contrast]:
    if any(rule.scope not in (None, *run.stage.kinds) for run in runs):
        return []
    if len(seen_s := [seen for run in runs if (seen := observed_s(run, rule))]) < len(runs):
        return []
    which, seen_ms = f"P{rule.percentile:g}{f' for {rule.scope}' if rule.scope else ''}", [1000 * s for s in seen_s]
    a, b = (_tail_margins(runs[side], rule, seen_s[side]) for side in (slice(a_runs), slice(a_runs, None)))
    contrast = _latency(rule.metric, which, load, seen_ms[:a_runs], seen_ms[a_runs:])
    return [replace(contrast, margins=difference(a, b))]


def _failure_margins(runs: Sequence[Recorded]) -> MarginsAt:
    shares, samples = [], 0.0
    for run in runs:
        failed, size = (run.judged["outcome"] == FAILED).astype(np.float64), run.round_size
        blocks, share = Blocks.of(run, len(failed)), float(failed.mean())
        worth = len(failed) / size if share else len(failed)
        if 0 < share < 1 and len(blocks) >= _LEAST_BLOCKS:
            hits, counts = blocks.without_each(np.column_stack([failed, np.ones(len(failed))])).T
            worth = min(share * (1 - share) / max(blocks.noise(hits / counts).variance, 1e-30), len(failed))
        shares.append(share)
        samples += max(worth, 1)
    return share_margins(float(np.mean(shares)), samples)


def _failures(runs: Sequence[Recorded], a_runs: int, load: str, rules: Sequence[Rule]) -> list[Contrast]:
    if not any(shares := [float((run.judged["outcome"] == FAILED).mean()) for run in runs]):
        return []
    contrast = Contrast(
        topic="failures",
        figure="failed requests",
        load=load,
        unit="share",
        a=shares[:a_runs],
        b=shares[a_runs:],
        margins=difference(_failure_margins(runs[:a_runs]), _failure_margins(runs[a_runs:])),
        least_change=min((rule.tolerance for rule in rules), default=_USUAL_FAILURES),
    )
    return [contrast]


def at_loads(loads: dict[str, list[Recorded]], a_runs: int, rules: Sequence[Rule]) -> list[Contrast]:
    """Each load has a stage from every run, A's first."""
    tails = {(rule.metric, rule.percentile, rule.scope): rule for rule in rules or _USUAL_TAILS}.values()
    each: list[Contrast] = []
    typicals: dict[Metric, list[_Typical]] = {metric: [] for metric in _TYPICAL}
    for load, runs in loads.items():
        each += _failures(runs, a_runs, load, rules)
        if not all(map(is_whole, runs)):
            continue
        # Beyond A's limit, a better server may trade one latency for another, so only the whole answer's counts.
        within = any(all(judge(run, rule).holds for rule in rules) for run in runs[:a_runs])
        each += _throughput(runs, a_runs, load)
        for metric in _TYPICAL:
            if typical := _typical(runs, a_runs, metric):
                each.append(replace(typical.contrast(metric, load, a_runs), counts=within or metric == "e2e"))
                typicals[metric] += [typical] * each[-1].counts
        each += [replace(one, counts=within) for rule in tails for one in _tail(runs, a_runs, load, rule)]
    pooled = {metric: _pooled(own) for metric, own in typicals.items() if len(own) > 1}
    return [one.contrast(metric, ALL_LOADS, a_runs) for metric, one in pooled.items() if one] + each
