"""The course of a drill, request by request, and its verdict. Measured and simulated requests are judged alike.

A stretch breaks the SLA when it has more misses than a rule's tolerance explains at 95% confidence, and keeps it when
its own share of misses is within every tolerance. So a pass tells of one rehearsal, and proves no P99.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from tokenplan.loadgen.results.recorded import OK, Floats, Recorded, defined, percentile
from tokenplan.loadgen.results.verdict import RISK, sample_of
from tokenplan.scenarios.records.rehearsals import Account, Stretch
from tokenplan.scenarios.sla import Rule, Verdict

Mask = NDArray[np.bool_]

MOST_SOAK_FALL = 0.1
_LEAST_REQUESTS = 10
_CUT_BELOW = 0.9
_POINTS, _REQUESTS_A_POINT = 60, 8


@dataclass(frozen=True, kw_only=True)
class Terms:
    """When a drill's parts lie, and what is asked of them."""

    begins_s: float
    ends_s: float  # of the disturbance
    over_s: float
    # unharmed: no miss throughout. lossless: no failure either. recovers: misses are excused until `excused_s`.
    asks: Literal["unharmed", "lossless", "recovers", "steady"]
    counted_from_s: float  # for the time to recover
    excused_s: float = 0
    recover_within_s: float | None = None


@dataclass(frozen=True, eq=False)
class Course:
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
    def of(cls, recorded: Recorded, rules: Sequence[Rule], long_kind: int) -> "Course":
        rows = recorded.rows
        ok, is_long = rows["outcome"] == OK, rows["kind"] == long_kind
        ok &= ~is_long | (rows["input"] >= _CUT_BELOW * rows["asked_input"])
        each = [sample_of(recorded, rows, rule) for rule in rules]
        own = np.array([~is_long if r.scope is None else rows["kind"] == recorded.kind_of(r.scope) for r in rules])
        ends_s = rows["start_s"] + np.where(ok, rows["e2e_s"], rows["ended_s"])
        counts = (own * [one.misses for one in each], own * [one.samples for one in each])
        return cls(rules, rows["start_s"], ends_s, ok, is_long, rows["ttft_s"], rows["output"] * ok, *counts)

    def _arrived(self, from_s: float, to_s: float) -> Mask:
        return np.asarray((self.starts_s >= from_s) & (self.starts_s < to_s))

    def stretch(self, from_s: float, to_s: float, rows: Mask | None = None) -> Stretch:
        rows = self._arrived(from_s, to_s) if rows is None else rows
        misses, samples = (table[:, rows].sum(axis=1) for table in (self.misses, self.samples))
        good = rows & self.ok & ~self.is_long
        ttft_s, e2e_s = defined(self.ttft_s[good]), (self.ends_s - self.starts_s)[good]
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

    def _judge(self, rows: Mask) -> tuple[Verdict, str]:
        misses, samples = (table[:, rows].sum(axis=1).tolist() for table in (self.misses, self.samples))
        over = [
            (float(bdtrc(missed - 1, count, rule.tolerance)), f'{missed:,} of {count:,} missed "{rule}"')
            for rule, missed, count in zip(self.rules, misses, samples, strict=True)
            if missed > rule.tolerance * count
        ]
        if over:
            return (
                ("fail", min(over)[1]) if min(over)[0] < RISK else ("unproven", f"{min(over)[1]}, which may be chance")
            )
        if rows.sum() < _LEAST_REQUESTS or not any(samples):
            return "unproven", f"only {rows.sum()} requests could be judged; make the drill longer"
        return "pass", f"{rows.sum():,} requests were within the SLA"

    def _recovery_s(self, from_s: float) -> float:
        """As the simulator has it: when the misses, less those that the rules allow, have added up to their most."""
        rows = self.starts_s >= from_s
        tolerances = np.array([[rule.tolerance] for rule in self.rules])
        excess = np.pad((self.misses - tolerances * self.samples)[:, rows].cumsum(axis=1), ((0, 0), (1, 0)))
        return float(np.append(from_s, self.starts_s[rows])[excess.argmax(axis=1).max()] - from_s)

    def _steady(self, first: Stretch, last: Stretch) -> tuple[Verdict, str]:
        if first.requests < _LEAST_REQUESTS or not first.output_tokens_per_s:
            return "unproven", f"only {first.requests} requests came in its first tenth; make the soak longer"
        change = (last.output_tokens_per_s or 0) / first.output_tokens_per_s - 1
        reason = f"throughput {'fell' if change < 0 else 'rose'} by {abs(change):.1%} from the first tenth to the last"
        if change < -MOST_SOAK_FALL:
            return "fail", reason
        verdict, misses = self._judge(self._arrived(first.from_s, last.to_s))
        return ("fail", f"{reason}, and {misses}") if verdict == "fail" else ("pass", reason)

    def _verdict(self, terms: Terms, during: Mask, recovery_s: float | None) -> tuple[Verdict, str]:
        if (calm := self._judge(self.ends_s < terms.begins_s))[0] == "fail":
            return "unproven", f"before anything happened, {calm[1]}; lower drills.load"
        touched = self.ends_s >= terms.begins_s
        if failed := int((self.is_long & ~self.ok).sum()):
            return "fail", f"{failed:,} of {self.is_long.sum():,} long requests failed, or had their prompt cut"
        if terms.asks == "lossless" and (failed := int((touched & ~self.ok).sum())):
            return "fail", f"{failed:,} of {touched.sum():,} requests failed"
        if terms.asks != "recovers":
            closely = self._judge(during)
            return closely if closely[0] == "fail" else self._judge(touched)
        closely = self._judge(self._arrived(terms.excused_s, terms.ends_s))
        verdict, reason = closely if closely[0] == "fail" else self._judge(self.starts_s >= terms.excused_s)
        if verdict == "fail":
            return verdict, f"when it should have recovered, {reason}"
        if (recovery_s or 0) > (terms.recover_within_s or np.inf):
            return "fail", f"it took {recovery_s:.3g} s to recover, and the limit is {terms.recover_within_s:g} s"
        return verdict, f"after the time allowed to recover, {reason}"

    def account(self, terms: Terms) -> Account:
        begins_s, ends_s, over_s = terms.begins_s, terms.ends_s, terms.over_s
        during = (self.ends_s >= begins_s) & (self.starts_s < ends_s)
        recovered = self._judge(self._arrived((ends_s + over_s) / 2, over_s))[0] != "fail"
        recovery_s = self._recovery_s(terms.counted_from_s) if recovered else None
        if terms.asks == "steady":
            tenth_s = (over_s - begins_s) / 10
            edges_s = begins_s, begins_s + tenth_s, over_s - tenth_s, over_s
            before, middle, after = (self.stretch(*pair) for pair in pairwise(edges_s))
            (verdict, reason), recovery_s = self._steady(before, after), None
        else:
            before, middle = self.stretch(0, begins_s, self.ends_s < begins_s), self.stretch(begins_s, ends_s, during)
            after, (verdict, reason) = self.stretch(ends_s, over_s), self._verdict(terms, during, recovery_s)
        points = int(np.clip(len(self.ok) // _REQUESTS_A_POINT, 1, _POINTS))
        return Account(
            verdict=verdict,
            reason=reason,
            lost=int((~self.ok).sum()),
            recovery_s=recovery_s,
            before=before,
            during=middle,
            after=after,
            timeline=[self.stretch(*pair) for pair in pairwise(np.linspace(0, over_s, points + 1).tolist())],
        )
