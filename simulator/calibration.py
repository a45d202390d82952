"""Fitting a profile to what a client saw.

A regression gives the start: the span of an answer's decoding is the sum of the steps in it, and other
requests' timings tell what those steps held. Single gaps are too noisy to regress on. Then each stage is
replayed in the kernel, with its own users and lengths, and the costs are moved until the latencies agree.
The last third of every stage is kept out of the fit and gives its error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares, nnls

from tokenplan.loadgen.results.folder import Facts
from tokenplan.loadgen.results.recorded import OK, Recorded, Rows, defined, percentile
from tokenplan.loadgen.results.verdict import observed_s
from tokenplan.scenarios.profile import Fit, Profile, Step
from tokenplan.scenarios.sla import Metric, Rule
from tokenplan.scenarios.stages import STEADY
from tokenplan.scenarios.trace import Lengths
from tokenplan.simulator.simulation import Floats, Simulated, closed_loop

_METRICS: tuple[Metric, ...] = ("ttft", "tpot", "e2e")
_MAX_REQUESTS = 3000  # of a stage, or ten rounds if that is more
_FITTED_SHARE = 2 / 3
_FULL_WEIGHT_AT = 100  # requests
_LENGTHS_VARY_ABOVE = 0.15  # coefficient of variation
_MOST_FAILED = 0.05
_CLEARLY_BETTER = 1.5


@dataclass(frozen=True)
class _Replay:
    """A closed-loop stage as the kernel can run it again."""

    users: int
    rows: Rows  # every successful request, in order
    lengths: Lengths
    judged: slice

    @classmethod
    def of(cls, recorded: Recorded) -> "_Replay | None":
        stage = recorded.stage
        if stage.invalid or stage.thinks or not stage.concurrency or stage.purpose not in (*STEADY, "counted"):
            return None
        if len(recorded.successful) < (1 - _MOST_FAILED) * len(recorded.judged):
            return None
        most = max(_MAX_REQUESTS, 10 * stage.concurrency)
        rows = recorded.rows[recorded.rows["outcome"] == OK][:most]
        first, end = np.searchsorted(rows["start_s"], [stage.opens_s, stage.closes_s]).tolist()
        if len(rows) == most or stage.cut_short:
            end = min(end, len(rows) - stage.concurrency)  # the replay's load falls away after these
        lengths = Lengths(
            *(
                np.maximum(rows[name], least).astype(np.int64)
                for name, least in (("input", 1), ("output", 1), ("kind", 0))
            )
        )
        return cls(stage.concurrency, rows, lengths, slice(first, end)) if end - first >= 3 else None

    def part(self, *, held_out: bool) -> slice:
        split = self.judged.start + math.ceil((self.judged.stop - self.judged.start) * _FITTED_SHARE)
        return slice(split, self.judged.stop) if held_out else slice(self.judged.start, split)

    def measured_s(self, metric: Metric, rows: slice) -> Floats:
        return defined(self.rows[f"{metric}_s"][rows])

    def run(self, profile: Profile, stall_s: float = math.inf) -> Simulated:
        starts_s = np.maximum(self.rows["start_s"][: self.users], 0)
        return closed_loop(profile.engine, starts_s, self.lengths, stall_s=stall_s)

    def decoding_spans_s(self) -> tuple[Floats, Floats]:
        return self.rows["start_s"] + self.rows["ttft_s"], self.rows["start_s"] + self.rows["e2e_s"]


def _span_rows(replay: _Replay) -> tuple[Floats, Floats]:
    """For each fitted answer: its steps, and the prompt tokens, sequences and KV tokens in them; and its span."""
    firsts_s, lasts_s = replay.decoding_spans_s()
    inputs, steps = replay.lengths.input_tokens, replay.lengths.output_tokens - 1
    spans_s, rows = lasts_s - firsts_s, []
    chosen = [row for row in range(len(firsts_s))[replay.part(held_out=False)] if spans_s[row] > 0 and steps[row]][:300]
    for row in chosen:
        # Half a step's slack keeps prompts that ended in the answer's own first step out.
        slack_s = spans_s[row] / steps[row] / 2
        prompts = (firsts_s > firsts_s[row] + slack_s) & (firsts_s <= lasts_s[row] + slack_s)
        overlap_s = np.clip(np.minimum(lasts_s, lasts_s[row]) - np.maximum(firsts_s, firsts_s[row]), 0, None)
        tokens = steps * overlap_s / np.maximum(spans_s, 1e-9)
        rows.append((steps[row], inputs[prompts].sum(), tokens.sum(), (tokens * (inputs + steps / 2)).sum(), 0))
    return np.array(rows, dtype=np.float64).reshape(-1, 5), spans_s[chosen]


def _regress(replays: Sequence[_Replay], with_kv: bool) -> Floats:
    """Costs in the order of `_profile`."""
    lightest = min(replays, key=lambda replay: replay.users)
    rows = lightest.part(held_out=False)
    first_tokens = np.array([(1, tokens, 0, 0, 1) for tokens in lightest.lengths.input_tokens[rows]], dtype=np.float64)
    blocks = [(first_tokens, lightest.measured_s("ttft", rows)), *map(_span_rows, replays)]
    # Relative errors, with each stage weighing the same.
    matrix = np.vstack(
        [terms / (np.maximum(times_s, 1e-6)[:, None] * math.sqrt(len(terms) or 1)) for terms, times_s in blocks]
    )
    wanted = np.concatenate([np.full(len(terms), 1 / math.sqrt(len(terms) or 1)) for terms, _ in blocks])
    matrix[:, 3] *= with_kv
    norms = np.maximum(np.linalg.norm(matrix, axis=0), 1e-12)
    return np.asarray(nnls(matrix / norms, wanted)[0] / norms, dtype=np.float64)


def _profile(costs_s: Floats, max_batch: int, token_budget: int | None) -> Profile:
    # Six figures, as the file holds them, so that a saved profile gives the same plan.
    base, prefill, sequence, kv, ingress = (
        float(f"{min(cost, 60):.6g}") * (cost >= 1e-12) for cost in costs_s.tolist()
    )
    step = Step.model_construct(
        base_s=max(base, 1e-6), per_prefill_token_s=prefill, per_decode_sequence_s=sequence, per_kv_token_s=kv
    )
    budget = token_budget and max(token_budget, max_batch)
    return Profile.model_construct(step=step, ingress_s=ingress, max_batch=max_batch, token_budget=budget)


def _refine(
    replays: Sequence[_Replay], start_s: Floats, sizes_s: Floats, limits: tuple[int, int | None]
) -> tuple[float, Profile]:
    """Least squares on the logarithm of each stage's mean latencies. Costs of size zero stay zero."""
    targets = []
    for replay in replays:
        rows = replay.part(held_out=False)
        weight = math.sqrt(min((rows.stop - rows.start) / _FULL_WEIGHT_AT, 1))
        means = {metric: values.mean() for metric in _METRICS if len(values := replay.measured_s(metric, rows))}
        targets.append((replay, rows, weight, means))

    def residuals(scaled: Floats) -> Floats:
        profile, errors = _profile((scaled - 1) * sizes_s, *limits), []
        for replay, rows, weight, means in targets:
            simulated = replay.run(profile)[rows]
            for metric, mean_s in means.items():
                # E2E sets the throughput, and so the price.
                errors.append(
                    (1 + (metric == "e2e")) * weight * math.log(simulated.latencies_s(metric).mean() / mean_s)
                )
        return np.array(errors)

    # Shifted by one, so that the relative difference step also moves a cost that is zero.
    begin = 1 + np.maximum(start_s / np.maximum(sizes_s, 1e-30) * (sizes_s > 0), 0.01)
    found = least_squares(
        residuals,
        begin,
        bounds=(1, np.inf),
        diff_step=np.full(len(begin), 0.01),
        loss="soft_l1",
        f_scale=0.1,
        max_nfev=40,
    )
    return float(found.cost), _profile((found.x - 1) * sizes_s, *limits)


def _decoding_peak(replay: _Replay) -> int:
    """The most answers that were streaming at once for a noticeable share of the time."""
    firsts_s, lasts_s = replay.decoding_spans_s()
    moments_s = np.linspace(firsts_s.min(), lasts_s.max(), 2000)
    streaming = np.searchsorted(np.sort(firsts_s), moments_s) - np.searchsorted(np.sort(lasts_s), moments_s)
    return max(int(np.quantile(streaming, 0.95, method="lower")), 1)


def _held_out_error(replays: Sequence[_Replay], profile: Profile) -> dict[str, float]:
    """The mean relative error of each percentile over the stages, weighted by their requests."""
    errors: dict[str, list[tuple[float, int]]] = {}
    for replay in replays:
        rows = replay.part(held_out=True)
        simulated = replay.run(profile)[rows]
        for metric in _METRICS:
            measured_s = replay.measured_s(metric, rows)
            for rank in (50, 99) if len(measured_s) else ():
                error = percentile(simulated.latencies_s(metric), rank) / percentile(measured_s, rank) - 1
                errors.setdefault(f"{metric}_p{rank}", []).append((abs(error), len(measured_s)))
    return {name: round(sum(e * n for e, n in pairs) / sum(n for _, n in pairs), 4) for name, pairs in errors.items()}


def _simulated_percentile_s(replay: _Replay, profile: Profile, rule: Rule, kind: int | None) -> float | None:
    if rule.metric != "itl":
        latencies_s = replay.run(profile)[replay.judged].of_kind(kind).latencies_s(rule.metric)
        return percentile(latencies_s, rule.percentile) if len(latencies_s) else None
    low_s, high_s = 0.0, rule.limit_s
    for _ in range(14):
        middle_s = (low_s + high_s) / 2
        stalls, gaps = replay.run(profile, middle_s)[replay.judged].of_kind(kind).misses(rule)
        low_s, high_s = (low_s, middle_s) if stalls <= rule.tolerance * gaps else (middle_s, high_s)
    return high_s


def _tail_gap(operating: Recorded, profile: Profile, rules: Sequence[Rule]) -> dict[str, float]:
    """How far the real tail lay above the kernel's, which has no noise."""
    replay, gaps_s = _Replay.of(operating), {}
    for rule in rules:
        simulated_s = replay and _simulated_percentile_s(replay, profile, rule, operating.kind_of(rule.scope))
        if simulated_s and (measured_s := observed_s(operating, rule)):
            gaps_s[tail_name(rule)] = float(f"{max(measured_s - simulated_s, 0):.6g}")
    return gaps_s


def tail_name(rule: Rule) -> str:
    return f"{rule.metric}_p{rule.percentile:g}" + (f"_{rule.scope}" if rule.scope else "")


def fit_profile(stages: Sequence[Recorded], operating: Recorded, rules: Sequence[Rule], facts: Facts) -> Profile | None:
    """None if no stage has enough successful requests."""
    replays = [replay for replay in map(_Replay.of, stages) if replay]
    if not replays:
        return None
    inputs = np.concatenate([replay.lengths.input_tokens for replay in replays])
    outputs = np.concatenate([replay.lengths.output_tokens for replay in replays])
    top, varied = max(replay.users for replay in replays), bool(inputs.std() > _LENGTHS_VARY_ABOVE * inputs.mean())

    # The size of each cost is what it would be if it alone explained the lightest stage's latency.
    lightest = min(replays, key=lambda replay: replay.users)
    ttft_s, e2e_s = (lightest.measured_s(metric, lightest.part(held_out=False)).mean() for metric in ("ttft", "e2e"))
    step_s = e2e_s / outputs.mean()
    sizes_s = np.array([step_s, ttft_s / inputs.mean(), step_s / top, varied * step_s / top / inputs.mean(), ttft_s])
    start_s = _regress(replays, varied)

    # A batch larger than any that was seen is never assumed.
    seen = {top, max(map(_decoding_peak, replays)), max(stage.stage.engine_batch or 1 for stage in stages)}
    batches = {min(batch, top) for batch in ([facts.max_batch] if facts.max_batch else seen)}
    fits = [_refine(replays, start_s, sizes_s, (batch, facts.token_budget)) for batch in sorted(batches)]
    # Waiting prompts keep the count of streams a little under the load, which is no sign of a limit.
    profile = min(fits, key=lambda fit: fit[0] * (1 if fit is fits[-1] else _CLEARLY_BETTER))[1]

    undetermined = {
        "max_batch": profile.max_batch == top != facts.max_batch,
        "token_budget": facts.token_budget is None,
        "kv_tokens": True,
        "per_kv_token": not varied,
        "per_decode_sequence": len({replay.users for replay in replays}) == 1,
    }
    fit = Fit.model_construct(
        evidence=facts.evidence,
        model=facts.model,
        engine=facts.engine,
        measured_on=facts.started[:10],
        max_concurrency=top,
        mean_input_tokens=round(float(inputs.mean()), 1),
        mean_output_tokens=round(float(outputs.mean()), 1),
        held_out_error=_held_out_error(replays, profile),
        tail_gap=_tail_gap(operating, profile, rules),
        undetermined=tuple(name for name, unknown in undetermined.items() if unknown),
    )
    return profile.model_copy(update={"fit": fit})
