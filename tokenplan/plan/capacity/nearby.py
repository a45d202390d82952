"""What the imported points nearest to the study's lengths really showed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokenplan.inputs.case import Requirements
from tokenplan.loadgen.importers.checks import Checked
from tokenplan.loadgen.importers.judging import judge
from tokenplan.scenarios.sla import Rule

_AS_NEAR = 1.25  # times the distance of the nearest lengths
_NOTABLE = 1.05
_BELOW_A_MISS = 0.9


def _at_least_ms(point: Checked, rule: Rule) -> float:
    """Returns the rule's percentile, or else a lower one, which it cannot be below."""
    stated_ms = point.result.percentiles_ms(rule.metric)
    lower_ms = [value_ms for rank, value_ms in stated_ms.items() if rank <= rule.percentile]
    return judge(point, rule).observed_ms or max(lower_ms, default=0)


def _misses(point: Checked, rule: Rule) -> bool:
    return judge(point, rule).verdict == "fail" or _at_least_ms(point, rule) > 1000 * rule.limit_s


@dataclass(frozen=True)
class NearbyPoints:
    points: list[Checked]  # each with a throughput
    input_tokens: float  # the study's means
    output_tokens: float
    rules: Sequence[Rule]

    @classmethod
    def among(cls, points: Sequence[Checked], requirements: Requirements) -> "NearbyPoints":
        lengths = requirements.mean_lengths
        distances = [point.result.distance(*lengths) if point.throughput else math.inf for point in points]
        reach = _AS_NEAR * min(distances)
        near = [point for point, distance in zip(points, distances, strict=True) if distance <= reach < math.inf]
        rules = requirements.rules
        if len(requirements.kinds) == 1:  # its one class is all the requests, as in an imported run
            rules = tuple(replace(rule, scope=None) for rule in rules)
        return cls(near, *lengths, rules)

    def scaled_rate(self, point: Checked) -> float:
        """Returns the study's requests a second at no more tokens a second, in or out, than the point served."""
        by_input = (point.result.input_tokens or 0) / self.input_tokens
        by_output = (point.result.output_tokens or 0) / self.output_tokens
        return (point.throughput or 0) * min(by_input, by_output)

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
        return max(map(self.scaled_rate, self.points))

    @property
    def open_loop_rate_within_sla(self) -> float | None:
        return self._highest_rate([point for point in self.within_sla if point.result.rate])

    def ceiling(self) -> tuple[float, str]:
        """Returns the most that a replica may be given, and what sets it."""
        held = self._highest_rate(self.within_sla) or 0
        queued = [point for point in self.points if point.saturated and not self._holds(point)]
        missed_rates = [self.scaled_rate(point) for point in (*self.telling_misses, *queued)]
        missed = min((rate for rate in missed_rates if rate > held), default=None)
        if missed is None:
            return self.most_seen, "the most that one was seen to serve"
        if _BELOW_A_MISS * missed < held:
            return held, "the most that one was seen to serve within the SLA"
        return (
            _BELOW_A_MISS * missed,
            f"{_BELOW_A_MISS:.0%} of the {missed:.3g} that one served while it missed the SLA",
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
                    f"Every imported point at the study's lengths missed {rule}; the best was {best_ms:,.0f} ms."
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
                f"The nearest imported points have {nearest.input_tokens:,.0f} tokens in and "
                f"{nearest.output_tokens:,.0f} out, and the study has {self.input_tokens:,.0f} and "
                f"{self.output_tokens:,.0f}. Their throughput is scaled so that neither input nor output tokens a "
                "second exceed what was seen."
            )
        held = self._highest_rate(self.within_sla)
        if held is None:
            why = ", since all of them are saturated" if all(point.saturated for point in self.points) else ""
            notes.append(
                f"No imported point shows the SLA being met at the study's lengths{why}. Latency within the SLA is the "
                "profile's estimate; measure before you commit to this fleet."
            )
            notes += self._always_missed()
        elif planned_rate and planned_rate > _NOTABLE * held:
            notes.append(
                f"The SLA was seen to hold up to {held:.3g} requests/s a replica. From there to the planned "
                f"{planned_rate:.3g} it is the profile's estimate."
            )
        return notes
