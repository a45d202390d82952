"""The course of a drill, request by request, and its verdict. Measured and simulated requests are judged alike.

A stretch breaks the SLA when it has more misses than a rule's tolerance explains at 95% confidence, and keeps it when
its own share of misses is within every tolerance. So a pass tells of one rehearsal, and proves no P99.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import scipy  # which loads scipy.special on first use
from numpy.typing import NDArray

from tokenplan.loadgen.results.recorded import OK, Floats, Recorded, defined, percentile
from tokenplan.loadgen.results.recovery import Trouble, trouble_in
from tokenplan.loadgen.results.verdict import RISK, sample_of
from tokenplan.scenarios.records.rehearsals import DrillAccount, Stretch
from tokenplan.scenarios.sla import Rule, Verdict

Mask = NDArray[np.bool_]

MOST_SOAK_FALL = 0.1
_LEAST_REQUESTS = 10
_CUT_BELOW = 0.9
_POINTS = 60
_REQUESTS_A_POINT = 8


@dataclass(frozen=True, kw_only=True)
class Terms:
    """When a drill's parts lie, and what is asked of them."""

    begins_s: float
    ends_s: float  # of the disturbance
    over_s: float
    # unharmed: no miss throughout. lossless: no failure either. recovers: misses are excused until `excused_s`.
    asks: Literal["unharmed", "lossless", "recovers", "steady"]
    counted_from_s: float  # for the time to recover
    harmful_until_s: float | None = None  # any miss up to here is the drill's own doing; None is `ends_s`
    excused_s: float = 0
    recover_within_s: float | None = None


class _Ruling(NamedTuple):
    verdict: Verdict
    reason: str


@dataclass(frozen=True, eq=False)
class Course:
    """A drill's requests, with one entry for each in every array."""

    rules: Sequence[Rule]
    starts_s: Floats
    ends_s: Floats
    ok: Mask
    is_long: Mask  # put in by the drill, so that no rule applies to it
    ttft_s: Floats
    output_tokens: NDArray[np.int64]
    misses: NDArray[np.int64]  # by rule and request
    samples: NDArray[np.int64]

    @classmethod
    def from_stage(cls, recorded: Recorded, rules: Sequence[Rule], long_kind: int) -> "Course":
        rows = recorded.rows
        is_long = rows["kind"] == long_kind
        taken_whole = rows["input"] >= _CUT_BELOW * rows["asked_input"]
        ok = (rows["outcome"] == OK) & (~is_long | taken_whole)
        misses = []
        samples = []
        for rule in rules:
            applies = ~is_long if rule.scope is None else rows["kind"] == recorded.kind_of(rule.scope)
            sample = sample_of(recorded, rows, rule)
            misses.append(applies * sample.misses)
            samples.append(applies * sample.samples)
        return cls(
            rules=rules,
            starts_s=rows["start_s"],
            ends_s=rows["start_s"] + np.where(ok, rows["e2e_s"], rows["ended_s"]),
            ok=ok,
            is_long=is_long,
            ttft_s=rows["ttft_s"],
            output_tokens=rows["output"] * ok,
            misses=np.array(misses),
            samples=np.array(samples),
        )

    def _arrived(self, from_s: float, to_s: float) -> Mask:
        return np.asarray((self.starts_s >= from_s) & (self.starts_s < to_s))

    def stretch(self, from_s: float, to_s: float, rows: Mask | None = None) -> Stretch:
        """Returns the figures of a stretch of time. Its requests are `rows`, or else those that arrived in it."""
        if rows is None:
            rows = self._arrived(from_s, to_s)
        misses = self.misses[:, rows].sum(axis=1)
        samples = self.samples[:, rows].sum(axis=1)
        good = rows & self.ok & ~self.is_long
        ttft_s = defined(self.ttft_s[good])
        e2e_s = (self.ends_s - self.starts_s)[good]
        # An answer's tokens are spread over its life, so that a short stretch is not lumpy.
        inside_s = np.maximum(np.minimum(self.ends_s, to_s) - np.maximum(self.starts_s, from_s), 0)
        tokens = float(self.output_tokens @ (inside_s / np.maximum(self.ends_s - self.starts_s, 1e-9)))
        return Stretch(
            from_s=round(from_s, 3),
            to_s=round(to_s, 3),
            requests=int(rows.sum()),
            lost=int((rows & ~self.ok).sum()),
            miss_share=float((misses / np.maximum(samples, 1)).max()) if samples.any() else None,
            ttft_p99_ms=percentile(ttft_s, 99) * 1000 if len(ttft_s) else None,
            e2e_p99_ms=percentile(e2e_s, 99) * 1000 if len(e2e_s) else None,
            output_tokens_per_s=tokens / (to_s - from_s) if to_s > from_s else None,
        )

    def _judge(self, rows: Mask) -> _Ruling:
        misses = self.misses[:, rows].sum(axis=1).tolist()
        samples = self.samples[:, rows].sum(axis=1).tolist()
        broken = []
        for rule, missed, count in zip(self.rules, misses, samples, strict=True):
            if missed > rule.tolerance * count:
                chance = float(scipy.special.bdtrc(missed - 1, count, rule.tolerance))
                broken.append((chance, f'{missed:,} of {count:,} missed "{rule}"'))
        if broken:
            least_chance, reason = min(broken)
            if least_chance < RISK:
                return _Ruling("fail", reason)
            return _Ruling("unproven", f"{reason}, which may be chance")
        if rows.sum() < _LEAST_REQUESTS or not any(samples):
            return _Ruling("unproven", f"only {rows.sum()} requests could be judged; make the drill longer")
        return _Ruling("pass", f"{rows.sum():,} requests were within the SLA")

    def _judge_part_then_whole(self, part: Mask, whole: Mask) -> _Ruling:
        """A part that fails decides, so that the calm after it cannot dilute its misses."""
        ruling = self._judge(part)
        return ruling if ruling.verdict == "fail" else self._judge(whole)

    def _trouble(self, terms: Terms) -> Trouble:
        rows = self.starts_s >= terms.counted_from_s
        tolerances = np.array([[rule.tolerance] for rule in self.rules])
        excess = (self.misses - tolerances * self.samples)[:, rows]
        missed = self.misses[:, rows].sum(axis=0) > 0
        harmful_until_s = terms.ends_s if terms.harmful_until_s is None else terms.harmful_until_s
        return trouble_in(self.starts_s[rows], missed, excess, harmful_until_s, terms.ends_s)

    def _recovery_s(self, terms: Terms, trouble: Trouble) -> float | None:
        """Returns None if the trouble goes on into the drill's last part."""
        if trouble.ends_s is None:
            return 0
        last_part_s = (terms.ends_s + terms.over_s) / 2
        if trouble.ends_s >= last_part_s and self._judge(self._arrived(last_part_s, terms.over_s)).verdict == "fail":
            return None
        return trouble.ends_s - terms.counted_from_s

    def _judge_soak(self, first: Stretch, last: Stretch) -> _Ruling:
        if first.requests < _LEAST_REQUESTS or not first.output_tokens_per_s:
            return _Ruling("unproven", f"only {first.requests} requests came in its first tenth; make the soak longer")
        change = (last.output_tokens_per_s or 0) / first.output_tokens_per_s - 1
        reason = f"throughput {'fell' if change < 0 else 'rose'} by {abs(change):.1%} from the first tenth to the last"
        if change < -MOST_SOAK_FALL:
            return _Ruling("fail", reason)
        sla = self._judge(self._arrived(first.from_s, last.to_s))
        if sla.verdict == "fail":
            return _Ruling("fail", f"{reason}, and {sla.reason}")
        return _Ruling("pass", reason)

    def _judge_recovery(self, terms: Terms, recovery_s: float | None) -> _Ruling:
        unexcused = self.starts_s >= terms.excused_s
        verdict, reason = self._judge_part_then_whole(self._arrived(terms.excused_s, terms.ends_s), unexcused)
        if verdict == "fail":
            return _Ruling(verdict, f"when it should have recovered, {reason}")
        limit_s = terms.recover_within_s
        if recovery_s and limit_s and recovery_s > limit_s:
            return _Ruling("fail", f"it took {recovery_s:.3g} s to recover, and the limit is {limit_s:g} s")
        return _Ruling(verdict, f"after the time allowed to recover, {reason}")

    def _judge_disturbance(self, terms: Terms, during: Mask, recovery_s: float | None) -> _Ruling:
        calm = self._judge(self.ends_s < terms.begins_s)
        if calm.verdict == "fail":
            return _Ruling("unproven", f"before anything happened, {calm.reason}; lower drills.load")
        if failed_long := int((self.is_long & ~self.ok).sum()):
            reason = f"{failed_long:,} of {self.is_long.sum():,} long requests failed, or had their prompt cut"
            return _Ruling("fail", reason)
        if terms.asks == "recovers":
            return self._judge_recovery(terms, recovery_s)
        touched = self.ends_s >= terms.begins_s
        failed = int((touched & ~self.ok).sum())
        if terms.asks == "lossless" and failed:
            return _Ruling("fail", f"{failed:,} of {touched.sum():,} requests failed")
        return self._judge_part_then_whole(during, touched)

    def _timeline(self, over_s: float) -> list[Stretch]:
        points = int(np.clip(len(self.ok) // _REQUESTS_A_POINT, 1, _POINTS))
        edges_s = np.linspace(0, over_s, points + 1).tolist()
        return [self.stretch(from_s, to_s) for from_s, to_s in pairwise(edges_s)]

    def account(self, terms: Terms) -> DrillAccount:
        begins_s = terms.begins_s
        ends_s = terms.ends_s
        over_s = terms.over_s
        recovery_s = None
        if terms.asks == "steady":
            tenth_s = (over_s - begins_s) / 10
            before = self.stretch(begins_s, begins_s + tenth_s)
            during = self.stretch(begins_s + tenth_s, over_s - tenth_s)
            after = self.stretch(over_s - tenth_s, over_s)
            ruling = self._judge_soak(before, after)
        else:
            disturbed = (self.ends_s >= begins_s) & (self.starts_s < ends_s)
            before = self.stretch(0, begins_s, self.ends_s < begins_s)
            during = self.stretch(begins_s, ends_s, disturbed)
            after = self.stretch(ends_s, over_s)
            trouble = self._trouble(terms)
            recovery_s = self._recovery_s(terms, trouble)
            ruling = self._judge_disturbance(terms, disturbed, recovery_s)
            if trouble.blip_s is not None:
                blip = f"a separate blip near {trouble.blip_s:,.0f} s is not counted in the time to recover"
                ruling = _Ruling(ruling.verdict, f"{ruling.reason}; {blip}")
        return DrillAccount(
            verdict=ruling.verdict,
            reason=ruling.reason,
            lost=int((~self.ok).sum()),
            recovery_s=recovery_s,
            before=before,
            during=during,
            after=after,
            timeline=self._timeline(over_s),
        )
