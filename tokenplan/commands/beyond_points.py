"""Where a simulated load goes beyond the measured points that its profile was fitted to."""

from collections.abc import Sequence

from msgspec.structs import replace

from tokenplan.plan.capacity.nearby import NearbyPoints
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.sla import Rule
from tokenplan.schema.documents import SimulatedStage
from tokenplan.simulator.fit.seen import points_of

_NOTABLE = 1.05


def _warning(stage: SimulatedStage, profile: Profile, rules: Sequence[Rule]) -> str | None:
    if not (stage.requests_per_s and stage.mean_input_tokens and stage.mean_output_tokens):
        return None
    near = NearbyPoints.around(points_of(profile), (stage.mean_input_tokens, stage.mean_output_tokens), rules)
    if not near.points:
        return None
    rate = stage.requests_per_s / stage.mean_replicas
    if rate > _NOTABLE * near.most_seen:
        return (
            f"Outside the measured range: a replica serves {rate:.3g} requests/s here. The profile's measurements "
            f"support {near.most_seen:.3g} at these lengths, and `tokenplan plan` gives it no more."
        )
    ceiling, source = near.ceiling()
    meets_the_sla = bool(stage.rules) and all(result.holds for result in stage.rules)
    if meets_the_sla and rate > _NOTABLE * ceiling:
        return (
            f"The measurements do not confirm that the SLA is met: a replica serves {rate:.3g} requests/s here, and "
            f"`tokenplan plan` gives it at most {ceiling:.3g}, {source}."
        )
    return None


def checked_against_points(stage: SimulatedStage, profile: Profile, rules: Sequence[Rule]) -> SimulatedStage:
    """Returns the stage, with a warning if a plan would not give a replica its load."""
    warning = _warning(stage, profile, rules)
    return replace(stage, warnings=[*stage.warnings, warning]) if warning else stage
