"""Which candidates of two sides belong together, and what of them can be compared."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tokenplan.commands.compare import figures
from tokenplan.commands.compare.runs import ComparedCandidate, Run
from tokenplan.loadgen.results.contrasts import Contrast, at_loads, is_whole
from tokenplan.loadgen.results.recorded import Recorded
from tokenplan.loadgen.results.summary import LENGTH_TOLERANCE
from tokenplan.loadgen.results.verdict import judge, overall
from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.sla import Verdict
from tokenplan.schema.comparison import Difference

_ONE_FOR_REPEATS = ("model", "workload", "SLA", "precision", "engine", "evidence", "replicas")
_ABOUT_THE_WORK = ("workload", "evidence", "replicas")


def _told(side: Sequence[ComparedCandidate], aspect: str) -> str | None:
    return " or ".join(dict.fromkeys(value for entry in side if (value := entry.setup.get(aspect)))) or None


def _signatures(entries: Sequence[ComparedCandidate]) -> set[str]:
    return {entry.facts.workload_signature for entry in entries if entry.facts}


def _agreed(verdicts: Sequence[Verdict | None]) -> Verdict | None:
    return verdicts[0] if len(set(verdicts)) == 1 else "unproven"


@dataclass(frozen=True)
class Pair:
    """One candidate's runs on each side."""

    a: list[ComparedCandidate]
    b: list[ComparedCandidate]
    same_model: bool  # the user's word, whatever their names
    warnings: list[str]

    @cached_property
    def differences(self) -> list[Difference]:
        aspects = dict.fromkeys(aspect for entry in (*self.a, *self.b) for aspect in entry.setup)
        each = {aspect: Difference(aspect, _told(self.a, aspect), _told(self.b, aspect)) for aspect in aspects}
        if (work := each["workload"]).a == work.b and len(_signatures([*self.a, *self.b])) > 1:
            each["workload"] = Difference("workload", work.a or "unknown", f"other requests ({work.b})")
        elif _signatures(self.a) and _signatures(self.a) == _signatures(self.b):
            del each["workload"]  # its file may have another name
        unshared = () if all(entry.plan for entry in (*self.a, *self.b)) else self._cost_aspects
        return [one for one in each.values() if one.a != one.b and one.aspect not in unshared]

    @property
    def _cost_aspects(self) -> set[str]:
        return {aspect for entry in (*self.a, *self.b) for aspect in entry.cost_settings}

    def differs(self, aspect: str) -> Difference | None:
        return next((one for one in self.differences if one.aspect == aspect and one.a and one.b), None)

    @property
    def is_another_model(self) -> bool:
        return bool(self.differs("model")) and not self.same_model

    @cached_property
    def loads(self) -> dict[str, list[Recorded]]:
        """Those that every run held."""
        entries = [*self.a, *self.b]
        common = [load for load in entries[0].loads if all(load in entry.loads for entry in entries)]
        return {load: [entry.loads[load] for entry in entries] for load in common}

    @cached_property
    def other_work(self) -> str | None:
        """Why the two sides' speed says nothing about a change in the server."""
        if other := next(filter(None, map(self.differs, _ABOUT_THE_WORK)), None):
            return f"the sides differ in {other.aspect} (A: {other.a}; B: {other.b})"
        whole = [runs for runs in self.loads.values() if all(map(is_whole, runs))]
        sides = [[run.successful for runs in whole for run in runs[part]] for part in self._parts]
        a, b = (sum(ok["output"].sum() for ok in s) / max(sum(ok["asked_output"].sum() for ok in s), 1) for s in sides)
        if a and abs(b / a - 1) > LENGTH_TOLERANCE:
            return f"B's answers are {b / a:.0%} as long as A's, so it did other work"
        return None

    @property
    def _parts(self) -> tuple[slice, slice]:
        return slice(len(self.a)), slice(len(self.a), None)

    @property
    def other_prices(self) -> list[str]:
        return [one.aspect for one in self.differences if one.aspect in self._cost_aspects]

    @property
    def other_gates(self) -> bool:
        return self.a[0].gates != self.b[0].gates

    @cached_property
    def verdicts(self) -> tuple[Verdict | None, Verdict | None]:
        return self._verdicts([entry.verdict for entry in (*self.a, *self.b)])

    @cached_property
    def sla_verdicts(self) -> tuple[Verdict | None, Verdict | None]:
        return self._verdicts([entry.sla_verdict for entry in (*self.a, *self.b)])

    def _verdicts(self, each: list[Verdict | None]) -> tuple[Verdict | None, Verdict | None]:
        """Unless both sides have one as a whole, it is on the SLA at the loads that they share."""
        entries = [*self.a, *self.b]
        if None in each:
            each = [
                overall([judge(entry.loads[load], rule) for load in self.loads for rule in entry.rules])
                for entry in entries
            ]
        return _agreed(each[: len(self.a)]), _agreed(each[len(self.a) :])

    @cached_property
    def contrasts(self) -> list[Contrast]:
        a, b = self.a, self.b
        speed = not (self.is_another_model or self.other_work)
        limits = speed and not self.differs("SLA")
        groups = (
            (figures.capacity(a, b), limits),
            (at_loads(self.loads, len(a), a[0].rules), speed),
            (figures.parity(a, b), not self.is_another_model),
            (figures.cost(a, b), limits and not self.other_prices),
        )
        return [replace(one, counts=one.counts and counts) for group, counts in groups for one in group]


def _candidates(runs: Sequence[Run], label: str, only: str | None) -> dict[str, list[ComparedCandidate]]:
    names = list(dict.fromkeys(entry.name for run in runs for entry in run.entries))
    if only is not None and only not in names:
        close = difflib.get_close_matches(only, names, n=1)
        hint = f'did you mean "{close[0]}"?' if close else f"it has {', '.join(names) or 'none'}"
        raise InputError(f'--candidate: {label} has no candidate "{only}"; {hint}')
    entries = [entry for run in runs for entry in run.entries if only in (None, entry.name)]
    if entries and all(len(run.entries) <= 1 and not run.plan for run in runs):
        return {entries[0].name: entries}  # a bench is named for its address, which may change from run to run
    return {name: own for name in names if (own := [entry for entry in entries if entry.name == name])}


def _repeats(entries: Sequence[ComparedCandidate], label: str) -> tuple[list[ComparedCandidate], list[str]]:
    """Those that count as repeats, and what to say of the rest."""
    tried = [entry for entry in entries if entry.stages or entry.evidence] or list(entries[:1])
    kept = list({entry.digest: entry for entry in reversed(tried)}.values())[::-1]
    for entry in kept[1:]:
        unlike = [aspect for aspect in _ONE_FOR_REPEATS if entry.setup.get(aspect) != kept[0].setup.get(aspect)]
        if unlike or len(_signatures([kept[0], entry])) > 1:
            raise InputError(
                f"{kept[0].run} and {entry.run} differ in {', '.join(unlike) or 'workload'}, so they are not repeats; "
                f"keep only runs of one setup in {label}'s folder"
            )
    warnings = [warning for entry in kept for warning in entry.warnings]
    if len(kept) < len(tried):
        warnings.append(f"Some of {label}'s runs are copies of one measurement, which counts once.")
    if unmeasured := [str(entry.run) for entry in entries if entry not in tried]:
        warnings.append(f"It was not measured in {', '.join(unmeasured)}.")
    return kept, warnings


def paired(
    a: Sequence[Run], b: Sequence[Run], names: tuple[str, str] | None, *, same_model: bool
) -> tuple[list[Pair], list[ComparedCandidate], list[str]]:
    """The pairs, the candidates that only A has, and the names of those that only B has."""
    ours, theirs = _candidates(a, "A", names and names[0]), _candidates(b, "B", names and names[1])
    if len(ours) == len(theirs) == 1:
        theirs = dict(zip(ours, theirs.values(), strict=True))
    pairs = []
    for name in (name for name in ours if name in theirs):
        (before, said), (after, more) = _repeats(ours[name], "A"), _repeats(theirs[name], "B")
        if {entry.digest for entry in before} & {entry.digest for entry in after if entry.stages}:
            more.append("One measurement is on both sides, so this understates any change in the server.")
        pairs.append(Pair(before, after, same_model, list(dict.fromkeys(said + more))))
    missing = [own[0] for name, own in ours.items() if name not in theirs]
    return pairs, missing, [name for name in theirs if name not in ours]
