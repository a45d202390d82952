"""Counting what becomes of simulated requests, by the slot of time in which each arrived."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.records.projections import MissShare, Outcomes
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.arrays import Floats, Integers
from tokenplan.simulator.kernel.simulation import Simulated
from tokenplan.simulator.kernel.state import LOST, REFUSED, TIMED_OUT

Play = Callable[[float], Iterable[Simulated]]  # the same run each time, given the gap that counts as a stall

_SENT, _REFUSED, _TIMED_OUT, _LOST, _RETRIED, _GOOD, _TOKENS = range(7)


def tail_name(rule: Rule) -> str:
    return f"{rule.metric}_p{rule.percentile:g}" + (f"_{rule.scope}" if rule.scope else "")


@dataclass(frozen=True)
class Slots:
    start_s: float = 0
    length_s: float = math.inf
    count: int = 1


ALL_TIME = Slots()


@dataclass(frozen=True, eq=False)
class Tally:
    rules: Sequence[Rule]
    slots: Slots
    misses: Integers  # by rule and slot
    samples: Integers
    counts: Integers  # by what is counted and slot

    def between(self, start_s: float, end_s: float) -> "Tally":
        slots = self.slots
        first, end = (
            int(np.clip((at_s - slots.start_s) / slots.length_s, 0, slots.count)) for at_s in (start_s, end_s)
        )
        part = Slots(slots.start_s + first * slots.length_s, slots.length_s, end - first)
        return Tally(self.rules, part, *(table[:, first:end] for table in (self.misses, self.samples, self.counts)))

    def every(self, length_s: float) -> "Tally":
        """In longer slots. A last partial one joins its neighbour."""
        each = max(round(length_s / self.slots.length_s), 1)
        firsts = np.arange(max(self.slots.count // each, 1)) * each
        tables = (np.add.reduceat(table, firsts, axis=1) for table in (self.misses, self.samples, self.counts))
        return Tally(self.rules, Slots(self.slots.start_s, each * self.slots.length_s, len(firsts)), *tables)

    @property
    def excess(self) -> Floats:
        """Misses beyond each rule's tolerance, by rule and slot."""
        return np.asarray(self.misses - np.array([[rule.tolerance] for rule in self.rules]) * self.samples)

    @property
    def output_tokens(self) -> int:
        return int(self.counts[_TOKENS].sum())

    @property
    def outcomes(self) -> Outcomes:
        sent, refused, timed_out, lost, retried, good, _ = self.counts.sum(axis=1).tolist()
        ok = sent - refused - timed_out - lost
        return Outcomes(
            sent=sent,
            ok=ok,
            refused=refused,
            timed_out=timed_out,
            lost=lost,
            retried=retried,
            availability=ok / sent if sent else None,
            sla_attainment=max(good, 0) / sent if sent and self.rules else None,
        )

    def recovery_s(self) -> float | None:
        """From the start, the time after which every stretch is within the SLA. None if the misses go on to the end.

        That is when the misses, less those that the rules allow, have added up to their most.
        """
        if not self.slots.count or not self.rules:
            return None
        slots = int(np.pad(self.excess.cumsum(axis=1), ((0, 0), (1, 0))).argmax(axis=1).max())
        return slots * self.slots.length_s if slots < 0.9 * self.slots.count else None


@dataclass(frozen=True)
class Model:
    """One replica under one workload and SLA."""

    profile: Profile
    lengths: Lengths
    rules: Sequence[Rule]
    seed: int
    kinds: tuple[str, ...] = ()  # the classes of a mix

    def judged_by(self, rule: Rule, run: Simulated) -> Simulated:
        return run.of_kind(None if rule.scope is None else self.kinds.index(rule.scope))

    def samples_a_request(self) -> Floats:
        """For each rule."""
        lengths, gaps = self.lengths, (self.lengths.output_tokens - 1) / self.profile.tokens_per_step
        return np.array([
            np.mean(
                (gaps if rule.metric == "itl" else np.ones(len(lengths)))
                * (rule.scope is None or lengths.kinds == self.kinds.index(rule.scope))
            )
            for rule in self.rules
        ])  # fmt: skip

    def shares(self, misses: Integers, samples: Integers) -> list[MissShare]:
        return [
            MissShare(str(rule), int(missed) / int(count) if count else None, rule.tolerance)
            for rule, missed, count in zip(self.rules, misses, samples, strict=True)
        ]

    def tally(self, play: Play, slots: Slots = ALL_TIME, give_up_above: Floats | None = None) -> Tally:
        """Each rule's limit is tightened by the measured tail that the kernel lacks."""
        gaps_s = self.profile.fit.tail_gap if self.profile.fit else {}
        rules = [replace(rule, limit_s=rule.limit_s - gaps_s.get(tail_name(rule), 0)) for rule in self.rules]
        tables = (np.zeros((rows, slots.count), np.int64) for rows in (len(rules), len(rules), _TOKENS + 1))
        tally = Tally(self.rules, slots, *tables)
        # The kernel counts stalls against one limit, so each further one takes another run.
        for again, stall_s in enumerate(sorted({r.limit_s for r in rules if r.metric == "itl"}) or [math.inf]):
            for batch in play(stall_s):
                self._count(tally, batch, rules, stall_s, again=bool(again))
                if give_up_above is not None and (tally.misses.sum(axis=1) > give_up_above).any():
                    return tally
        return tally

    def _count(self, tally: Tally, batch: Simulated, rules: Sequence[Rule], stall_s: float, *, again: bool) -> None:
        requests, slots = batch.requests, tally.slots
        places = np.floor((batch.seconds("arrival_ns") - slots.start_s) / slots.length_s)
        places = np.clip(places, -1, slots.count).astype(np.int64)
        inside = (places >= 0) & (places < slots.count)
        if not inside.any():
            return
        first, last = max(int(places.min()), 0), min(int(places.max()), slots.count - 1)
        whole = bool(inside.all())

        def add(row: Integers, amounts: NDArray[np.bool_] | Integers) -> None:
            if first == last:
                row[first] += (amounts if whole else amounts * inside).sum()
            elif amounts.any():
                sums = np.bincount(places[inside] - first, amounts[inside], last + 1 - first)
                row[first : last + 1] += sums.astype(np.int64)

        good, stalled = batch.ok, np.zeros(len(batch), bool)
        for number, rule in enumerate(rules):
            if rule.metric == "itl" and rule.limit_s != stall_s:
                continue
            misses, samples = batch.judged(rule)
            if rule.scope is not None:
                own = requests["kind"] == self.kinds.index(rule.scope)
                misses, samples = misses * own, samples * own
            if rule.metric == "itl":
                stalled |= misses > rule.tolerance * samples
            else:
                good = good & (misses == 0)
            if rule.metric == "itl" or not again:
                add(tally.misses[number], misses)
                add(tally.samples[number], samples)
        add(tally.counts[_GOOD], -(good & stalled).astype(np.int64) if again else good & ~stalled)
        if not again:
            add(tally.counts[_SENT], inside)
            add(tally.counts[_RETRIED], requests["retries"] > 0)
            add(tally.counts[_TOKENS], requests["output_tokens"] * batch.ok)
            for row, outcome in () if batch.ok.all() else ((_REFUSED, REFUSED), (_TIMED_OUT, TIMED_OUT), (_LOST, LOST)):
                add(tally.counts[row], requests["outcome"] == outcome)
