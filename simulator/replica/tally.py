"""Counting what becomes of simulated requests, by the slot of time in which each arrived."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tokenplan.scenarios.profile import Profile, SpeedError
from tokenplan.scenarios.records.projections import MissShare, Outcomes
from tokenplan.scenarios.sla import Rule
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.kernel.arrays import Floats, Integers, Mask
from tokenplan.simulator.kernel.simulation import Simulated
from tokenplan.simulator.kernel.state import LOST, REFUSED, TIMED_OUT

Play = Callable[[float], Iterable[Simulated]]  # the same run each time, given the gap that counts as a stall

# The rows of `Tally.counts`. A good request was answered within the limit of every rule.
_COUNTS = 7
_SENT, _REFUSED, _TIMED_OUT, _LOST, _RETRIED, _GOOD, _TOKENS = range(_COUNTS)


@dataclass(frozen=True)
class Slots:
    """Equal stretches of time, one after another."""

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

    @classmethod
    def empty(cls, rules: Sequence[Rule], slots: Slots) -> "Tally":
        misses = np.zeros((len(rules), slots.count), np.int64)
        return cls(rules, slots, misses, np.zeros_like(misses), np.zeros((_COUNTS, slots.count), np.int64))

    def _slot_at(self, time_s: float) -> int:
        return int(np.clip((time_s - self.slots.start_s) / self.slots.length_s, 0, self.slots.count))

    def between(self, start_s: float, end_s: float) -> "Tally":
        first = self._slot_at(start_s)
        end = self._slot_at(end_s)
        slots = Slots(self.slots.start_s + first * self.slots.length_s, self.slots.length_s, end - first)
        tables = (table[:, first:end] for table in (self.misses, self.samples, self.counts))
        return Tally(self.rules, slots, *tables)

    def every(self, length_s: float) -> "Tally":
        """Returns the tally in longer slots. A last partial one joins its neighbour."""
        merged = max(round(length_s / self.slots.length_s), 1)
        firsts = np.arange(max(self.slots.count // merged, 1)) * merged
        tables = (np.add.reduceat(table, firsts, axis=1) for table in (self.misses, self.samples, self.counts))
        return Tally(self.rules, Slots(self.slots.start_s, merged * self.slots.length_s, len(firsts)), *tables)

    @property
    def excess(self) -> Floats:
        """Returns the misses beyond each rule's tolerance, by rule and slot."""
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
        """Returns the time after which every stretch is within the SLA, or None if the misses go on to the end.

        That is when the misses, less those that the rules allow, have added up to their most.
        """
        if not self.slots.count or not self.rules:
            return None
        running_excess = np.pad(self.excess.cumsum(axis=1), ((0, 0), (1, 0)))
        slots = int(running_excess.argmax(axis=1).max())
        return slots * self.slots.length_s if slots < 0.9 * self.slots.count else None


class _Slotting:
    """The slots in which the requests of one batch arrived. Those that arrived outside all slots are left out."""

    def __init__(self, slots: Slots, batch: Simulated) -> None:
        arrivals_ns = batch.column("arrival_ns")
        first, last = self._places(slots, np.array([arrivals_ns.min(), arrivals_ns.max()])).tolist()
        self._first = max(first, 0)
        self._last = min(last, slots.count - 1)
        # Most batches lie within one slot, and then no request needs a place of its own.
        self._places_inside: Integers | None = None
        if first != last and not self.is_empty:
            places = self._places(slots, arrivals_ns)
            self._inside = (places >= 0) & (places < slots.count)
            self._places_inside = places[self._inside] - self._first

    @staticmethod
    def _places(slots: Slots, arrivals_ns: Integers) -> Integers:
        places = np.floor((arrivals_ns / 1e9 - slots.start_s) / slots.length_s)
        return np.asarray(np.clip(places, -1, slots.count), np.int64)

    @property
    def is_empty(self) -> bool:
        return self._first > self._last

    def add(self, row: Integers, amounts: Mask | Integers) -> None:
        """Adds each request's amount to its slot in the row."""
        if self._places_inside is None:
            row[self._first] += _total(amounts)
        elif self._first == self._last:
            row[self._first] += _total(amounts[self._inside])
        elif amounts.any():
            sums = np.bincount(self._places_inside, amounts[self._inside], self._last + 1 - self._first)
            row[self._first : self._last + 1] += sums.astype(np.int64)


def _total(amounts: Mask | Integers) -> int:
    return int(np.count_nonzero(amounts) if amounts.dtype == np.bool_ else amounts.sum())


def _count_outcomes(counts: Integers, batch: Simulated, slotting: _Slotting) -> None:
    slotting.add(counts[_SENT], np.ones(len(batch), bool))
    slotting.add(counts[_RETRIED], batch.requests["retries"] > 0)
    slotting.add(counts[_TOKENS], batch.if_ok("output_tokens"))
    if not batch.all_ok:
        for row, outcome in ((_REFUSED, REFUSED), (_TIMED_OUT, TIMED_OUT), (_LOST, LOST)):
            slotting.add(counts[row], batch.requests["outcome"] == outcome)


@dataclass(frozen=True)
class Model:
    """One replica under one workload and SLA."""

    profile: Profile
    lengths: Lengths
    rules: Sequence[Rule]
    seed: int
    kinds: tuple[str, ...] = ()  # the classes of a mix
    sessions: Sessions | None = None  # what the requests share; with none, any hits are assumed from the lengths

    @property
    def tolerances(self) -> Floats:
        return np.array([rule.tolerance for rule in self.rules])

    @property
    def speed_error(self) -> SpeedError | None:
        """None for a hand-written profile, which is taken as stated, like a price with no range."""
        fit = self.profile.fit
        if fit is None:
            return None
        return fit.error_to_plan_on(float(self.lengths.input_tokens.mean()), float(self.lengths.output_tokens.mean()))

    def judged_by(self, rule: Rule, run: Simulated) -> Simulated:
        return run if rule.scope is None else run.of_kind(self.kinds.index(rule.scope))

    def samples_a_request(self) -> Floats:
        """Returns how many samples the average request gives each rule."""
        lengths = self.lengths
        means = []
        for rule in self.rules:
            if rule.metric == "itl":
                samples = (lengths.output_tokens - 1) / self.profile.tokens_per_step
            else:
                samples = np.ones(len(lengths))
            if rule.scope is not None:
                samples = samples * (lengths.kinds == self.kinds.index(rule.scope))
            means.append(np.mean(samples))
        return np.array(means)

    def shares(self, misses: Integers, samples: Integers) -> list[MissShare]:
        return [
            MissShare(str(rule), int(missed) / int(count) if count else None, rule.tolerance)
            for rule, missed, count in zip(self.rules, misses, samples, strict=True)
        ]

    def tightened_rules(self) -> list[Rule]:
        """Returns the rules, each with its limit lowered by the measured tail that the kernel lacks."""
        fit = self.profile.fit
        if fit is None:
            return list(self.rules)
        return [replace(rule, limit_s=rule.limit_s - fit.tail_gap_s(rule)) for rule in self.rules]

    def tally(self, play: Play, slots: Slots = ALL_TIME, give_up_above: Floats | None = None) -> Tally:
        """Plays a run and counts it by the tightened rules. It stops once a rule's misses pass `give_up_above`."""
        rules = self.tightened_rules()
        tally = Tally.empty(self.rules, slots)
        # The kernel counts stalls against one limit, so each further one takes another run.
        stall_limits_s = sorted({rule.limit_s for rule in rules if rule.metric == "itl"}) or [math.inf]
        for stall_s in stall_limits_s:
            for batch in play(stall_s):
                if len(batch):
                    self._count(tally, batch, rules, stall_s, is_first_run=stall_s == stall_limits_s[0])
                if give_up_above is not None and (tally.misses.sum(axis=1) > give_up_above).any():
                    return tally
        return tally

    def _count(
        self, tally: Tally, batch: Simulated, rules: Sequence[Rule], stall_s: float, *, is_first_run: bool
    ) -> None:
        """The first run counts all but the ITL rules with other limits. A later one counts only its own."""
        slotting = _Slotting(tally.slots, batch)
        if slotting.is_empty:
            return
        in_time = batch.ok
        stalled = np.zeros(len(batch), bool)
        for number, rule in enumerate(rules):
            if rule.metric == "itl" and rule.limit_s != stall_s:
                continue
            misses, samples = batch.judged(rule)
            if rule.scope is not None:
                in_scope = batch.column("kind") == self.kinds.index(rule.scope)
                misses = misses * in_scope
                samples = samples * in_scope
            if rule.metric == "itl":
                stalled |= misses > rule.tolerance * samples
            else:
                in_time = in_time & np.logical_not(misses)
            if rule.metric == "itl" or is_first_run:
                slotting.add(tally.misses[number], misses)
                slotting.add(tally.samples[number], samples)
        if is_first_run:
            slotting.add(tally.counts[_GOOD], in_time & ~stalled)
            _count_outcomes(tally.counts, batch, slotting)
        else:
            slotting.add(tally.counts[_GOOD], -(in_time & stalled).astype(np.int64))
