"""What the imported points nearest to the study's lengths really showed.

A point whose requests are no longer than the study's bounds what a replica can serve. One with far longer prompts or
answers does not: it spent its time on tokens that the study lacks. Where the nearest points are all of that kind, the
points with longer requests still count too, since a replica that served their tokens can serve as many of the study's.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tokenplan.inputs.case import Requirements
from tokenplan.loadgen.importers.checks import Checked
from tokenplan.loadgen.importers.judging import judge
from tokenplan.scenarios.sla import Rule

_AS_NEAR = 1.25  # times the distance of the nearest lengths
_AS_LONG = 1.25
_NOTABLE = 1.05
_BELOW_A_MISS = 0.9


def _at_least_ms(point: Checked, rule: Rule) -> float:
    """Returns the rule's percentile, or else a lower one, which it cannot be below."""
    stated_ms = point.result.percentiles_ms(rule.metric)
    lower_ms = [value_ms for rank, value_ms in stated_ms.items() if rank <= rule.percentile]
    return judge(point, rule).observed_ms or max(lower_ms, default=0)


def _misses(point: Checked, rule: Rule) -> bool:
    return judge(point, rule).verdict == "fail" or _at_least_ms(point, rule) > 1000 * rule.limit_s


def _times_as_long(point: Checked, input_tokens: float, output_tokens: float) -> tuple[float, float]:
    return (point.result.input_tokens or 0) / input_tokens, (point.result.output_tokens or 0) / output_tokens


def rules_for_imports(requirements: Requirements) -> tuple[Rule, ...]:
    """An imported run has no classes. The only class of a mix is all of its requests, so its rules apply."""
    if len(requirements.kinds) == 1:
        return tuple(replace(rule, scope=None) for rule in requirements.rules)
    return requirements.rules


@dataclass(frozen=True)
class NearbyPoints:
    points: list[Checked]  # each with a throughput
    longer: list[Checked]  # further off, and at least as long as the study's requests; none if `points` bound those
    input_tokens: float  # the study's means
    output_tokens: float
    rules: Sequence[Rule]

    @classmethod
    def among(cls, points: Sequence[Checked], requirements: Requirements) -> "NearbyPoints":
        return cls.around(points, requirements.mean_lengths, rules_for_imports(requirements))

    @classmethod
    def around(cls, points: Sequence[Checked], lengths: tuple[float, float], rules: Sequence[Rule]) -> "NearbyPoints":
        distances = [point.result.distance(*lengths) if point.throughput else math.inf for point in points]
        reach = _AS_NEAR * min(distances, default=math.inf)
        near = [point for point, distance in zip(points, distances, strict=True) if distance <= reach < math.inf]
        further = [point for point, distance in zip(points, distances, strict=True) if reach < distance < math.inf]
        longer = [point for point in further if _AS_LONG * min(_times_as_long(point, *lengths)) >= 1]
        near_ones_bound = any(max(_times_as_long(point, *lengths)) <= _AS_LONG for point in near)
        return cls(near, [] if near_ones_bound else longer, *lengths, rules)

    def scaled_rate(self, point: Checked) -> float:
        """Returns the study's requests a second at no more tokens a second, in or out, than the point served."""
        return (point.throughput or 0) * min(_times_as_long(point, self.input_tokens, self.output_tokens))

    def _rate_within_any(self, credited: Callable[[Checked], float]) -> float:
        """Returns the study's requests a second at the most input tokens of any point, and the most output of any."""
        by_input = by_output = 0.0
        for point in (*self.points, *self.longer):
            input_times, output_times = _times_as_long(point, self.input_tokens, self.output_tokens)
            rate = credited(point)
            by_input = max(by_input, rate * input_times)
            by_output = max(by_output, rate * output_times)
        return min(by_input, by_output)

    def _highest_rate(self, points: Sequence[Checked]) -> float | None:
        return max(map(self.scaled_rate, points), default=None)

    def _holds(self, point: Checked) -> bool:
        return all(judge(point, rule).holds for rule in self.rules)

    @property
    def _at_the_same_lengths(self) -> list[Checked]:
        return [point for point in self.points if point.result.is_like(self.input_tokens, self.output_tokens)]

    @property
    def within_sla(self) -> list[Checked]:
        return [point for point in self._at_the_same_lengths if not point.saturated and self._holds(point)]

    @property
    def telling_misses(self) -> list[Checked]:
        """The points that missed a rule, and not merely in a closed loop's opening burst."""
        missing = []
        for point in self._at_the_same_lengths:
            rules = [rule for rule in self.rules if point.result.rate or rule.metric != "ttft"]
            if not point.saturated and any(_misses(point, rule) for rule in rules):
                missing.append(point)
        return missing

    @property
    def most_seen(self) -> float:
        if self.longer:
            return self._rate_within_any(lambda point: point.throughput or 0)
        return max(map(self.scaled_rate, self.points))

    @property
    def open_loop_rate_within_sla(self) -> float | None:
        return self._highest_rate([point for point in self.within_sla if point.result.rate])

    def _ceiling_with_longer_points(self) -> tuple[float, str]:
        queued = [point for point in (*self.points, *self.longer) if point.saturated and not self._holds(point)]

        def below_its_misses(point: Checked) -> float:
            lengths = point.result.input_tokens, point.result.output_tokens
            limits = [_BELOW_A_MISS * (miss.throughput or 0) for miss in queued if miss.result.is_like(*lengths)]
            return min([point.throughput or 0, *limits])

        rate = self._rate_within_any(below_its_misses)
        if rate < self.most_seen:
            return rate, "which is fewer tokens a second than in an imported result that missed the SLA"
        return rate, "which is the most tokens a second in the imported results"

    def ceiling(self) -> tuple[float, str]:
        """Returns the most that a replica may be given, and what sets it."""
        if self.longer:
            return self._ceiling_with_longer_points()
        held = self._highest_rate(self.within_sla) or 0
        queued = [point for point in self.points if point.saturated and not self._holds(point)]
        missed_rates = [self.scaled_rate(point) for point in (*self.telling_misses, *queued)]
        missed = min((rate for rate in missed_rates if rate > held), default=None)
        if missed is None:
            return self.most_seen, "the most in the imported results"
        if _BELOW_A_MISS * missed < held:
            return held, "the most in an imported result that met the SLA"
        return (
            _BELOW_A_MISS * missed,
            f"{_BELOW_A_MISS:.0%} of the {missed:.3g} at which an imported result missed the SLA",
        )

    def _always_missed(self) -> list[str]:
        """A queue explains a long TTFT or E2E. It does not explain slow tokens."""
        notes = []
        for rule in self.rules:
            if rule.metric not in ("tpot", "itl"):
                continue
            best_ms = min((_at_least_ms(point, rule) for point in self._at_the_same_lengths), default=0)
            if best_ms > 1000 * rule.limit_s:
                notes.append(
                    f"Every imported result at the study's request lengths missed {rule}; "
                    f"the best was {best_ms:,.0f} ms."
                )
        return notes

    def what_is_not_shown(self, planned_rate: float | None) -> list[str]:
        """Returns a warning for each way in which the plan goes beyond these points."""
        if not self.points:
            return ["The results give no throughput, so what a replica can serve is known from simulation alone."]
        notes = []
        lengths = self.input_tokens, self.output_tokens
        nearest = min(self.points, key=lambda point: point.result.distance(*lengths)).result
        if nearest.distance(*lengths) > _NOTABLE:
            notes.append(
                f"The nearest imported results have {nearest.input_tokens:,.0f} tokens in and "
                f"{nearest.output_tokens:,.0f} out, and the study has {self.input_tokens:,.0f} and "
                f"{self.output_tokens:,.0f}. To be safe, the plan gives a replica no more tokens a second, in or out, "
                "than it served in those results."
            )
        held = self._highest_rate(self.within_sla)
        if held is None:
            why = ", since all were overloaded" if all(point.saturated for point in self.points) else ""
            notes.append(
                f"No imported result shows the SLA being met at the study's request lengths{why}. "
                "That it would be met is only simulated; load-test it before you commit to this fleet."
            )
            notes += self._always_missed()
        elif planned_rate and planned_rate > _NOTABLE * held:
            notes.append(
                f"The imported results meet the SLA at up to {held:.3g} requests/s a replica. "
                f"The plan goes beyond that, to {planned_rate:.3g} requests/s, which is only simulated."
            )
        return notes
