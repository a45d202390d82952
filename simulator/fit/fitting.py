"""A profile from measurements, with its error on data that it was not fitted to."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tokenplan.scenarios.profile import Fit, Profile
from tokenplan.simulator.fit.costs import solve
from tokenplan.simulator.fit.observation import Guess, Observation
from tokenplan.simulator.fit.points import PointLoad
from tokenplan.simulator.fit.replays import Replay
from tokenplan.simulator.fit.structure import FIRST_STEPS, Known, search

_FOLDS = 5
_LEAST_POINTS = 3
_LEAST_HELD_OUT = 5  # requests
_LIMITS = ("max_batch", "kv_tokens", "token_budget")


def _held_out_error(
    replays: Sequence[Replay], points: Sequence[PointLoad], known: Known, final: Guess
) -> dict[str, float]:
    """The mean relative error of each figure: on the last third of each replay, and on each point in its turn."""
    errors: list[dict[str, tuple[float, int]]] = []
    early, late = zip(*(replay.split() for replay in replays), strict=True) if replays else ((), ())
    if sum(len(replay.judged) for replay in late) >= _LEAST_HELD_OUT:
        trial = search([*early, *points], known).trial
        errors += [replay.errors(trial) for replay in late if len(replay.judged)]
    if len(points) >= _LEAST_POINTS:
        # At random, since a regular pick from a grid would take whole columns of it.
        folds = np.random.default_rng(0).permutation(len(points)) % _FOLDS
        for fold in range(min(len(points), _FOLDS)):
            kept = [point for point, own in zip(points, folds, strict=True) if own != fold]
            trial = solve([*replays, *kept], final, None, FIRST_STEPS).trial
            errors += [point.errors(trial) for point, own in zip(points, folds, strict=True) if own == fold]
    pairs = {name: np.array([each[name] for each in errors if name in each]) for each in errors for name in each}
    return {name: round(float(np.average(both[:, 0], weights=both[:, 1])), 4) for name, both in pairs.items()}


def _range(values: Sequence[float]) -> tuple[float, float]:
    return round(min(values), 1), round(max(values), 1)


def _most_at_once(observations: Sequence[Observation], replays: Sequence[Replay], profile: Profile) -> int:
    """Requests whose latency is unknown count only up to a known limit, since they may have waited."""
    seen = max(observation.typical.in_flight for observation in observations)
    if not profile.max_batch:
        return seen
    filled = 0
    for replay in replays:
        run = replay.run(profile)
        starts_ns, ends_ns = run.requests["arrival_ns"], np.sort(run.requests["last_ns"])
        filled = max(filled, int((np.arange(1, len(run) + 1) - np.searchsorted(ends_ns, starts_ns)).max()))
    return max(seen, min(filled, profile.max_batch * profile.engines))


def fit_profile(
    replays: Sequence[Replay],
    points: Sequence[PointLoad],
    known: Known,
    origin: dict[str, Any],
    *,
    checked: bool = True,
) -> Profile:
    """`origin` has the keys of `Fit` that say where the measurements came from. Unchecked, it has no error."""
    observations: list[Observation] = [*replays, *points]
    solution = search(observations, known)
    profile = solution.trial.profile
    main = [(replay.typical, len(replay.judged)) for replay in replays if not replay.aside]
    main += [(point.typical, 1) for point in points]
    each, weights = zip(*main, strict=True)
    inputs, outputs = [t.input_tokens for t in each], [t.output_tokens for t in each]
    found = [name for name in (*_LIMITS, "prefix_hits") if getattr(profile, name) and not getattr(known, name)]
    unknown = [name for name in _LIMITS if not getattr(profile, name)]
    unknown += ["step_noise"] * (known.step_noise is None)
    fit = Fit.model_construct(
        **origin,
        min_concurrency=min(observation.typical.lightest for observation in observations),
        max_concurrency=_most_at_once(observations, replays, profile),
        mean_input_tokens=round(float(np.average(inputs, weights=weights)), 1),
        mean_output_tokens=round(float(np.average(outputs, weights=weights)), 1),
        input_range=_range(inputs) if points else None,
        output_range=_range(outputs) if points else None,
        held_out_error=_held_out_error(replays, points, known, solution.trial) if checked else {},
        inferred=(*found, *["engines"] * (profile.engines > (known.engines or 1))),
        undetermined=(*unknown, *solution.open_terms),
        sweep=solution.trial.sweep if points else None,
    )
    return profile.model_copy(update={"fit": fit})
