"""Moving a step's costs until simulated latencies agree with measured ones, by robust least squares.

Each cost is counted in a unit of its own: what it would be if it alone explained a typical latency. A weak prior in
those units settles whatever the data leave open, and keeps the rarer terms at zero unless the data call for them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from tokenplan.scenarios.profile import COSTS, Step
from tokenplan.simulator.fit.observation import Guess, Observation
from tokenplan.simulator.kernel.arrays import Floats

# What is expected of each term, and how far from it is no surprise.
_PRIORS = {
    "base_s": (0.6, 1.0),
    "per_prefill_token_s": (0.6, 1.0),
    "per_decode_sequence_s": (0.1, 0.3),
    "per_kv_token_s": (0.2, 0.3),
    "per_prompt_s": (0.0, 0.2),
    "per_attention_pair_s": (0.0, 0.1),
    "saturating_s": (0.0, 0.5),
    "ingress_s": (0.1, 0.5),
    "half_at_tokens": (3.5, 1.0),  # its logarithm
}
_EXPECTED, _SPREADS = np.array(list(_PRIORS.values())).T
_HIGHEST = np.array([np.inf] * (len(_PRIORS) - 1) + [8])
_NEGLIGIBLE = 0.001


@dataclass(frozen=True, eq=False)
class Solution:
    trial: Guess
    values: Floats
    misfit: float
    open_terms: tuple[str, ...]  # those that the data say little of


def _units(observations: Sequence[Observation]) -> Floats:
    each = [observation.typical for observation in observations]
    step_s, token_s = min(t.step_s for t in each), min(t.prefill_token_s for t in each)
    prompt_s = min(t.prefill_token_s * t.input_tokens for t in each)
    sequence_s = min(t.step_s / t.streams for t in each)
    kv_s = min(t.step_s / t.streams / (t.input_tokens + t.output_tokens / 2) for t in each)
    pair_s = 2 * token_s / max(t.input_tokens for t in each)
    return np.array([step_s, token_s, sequence_s, kv_s, prompt_s, pair_s, step_s, min(prompt_s, 3 * step_s), 1])


def _with_costs(trial: Guess, values: Floats, units: Floats) -> Guess:
    # Six figures, as the file holds them, so that a saved profile gives the same plan.
    amounts = [float(f"{min(cost, 60):.6g}") * (cost >= 1e-12) for cost in (values * units).tolist()]
    costs = dict(zip(_PRIORS, amounts, strict=True))
    costs["base_s"] = max(costs["base_s"], 1e-6)
    half = {"half_at_tokens": round(np.exp(values[-1]))} if costs["saturating_s"] else {}
    step = Step.model_construct(**{name: costs[name] for name in COSTS}, **half)
    return replace(trial, profile=trial.profile.model_copy(update={"step": step, "ingress_s": costs["ingress_s"]}))


def solve(observations: Sequence[Observation], trial: Guess, start: Solution | None, steps: int) -> Solution:
    """`trial` gives all but the costs. `start` must be a solution for the same observations."""
    units, last = _units(observations), (np.zeros(0), np.zeros(0))

    def residuals(values: Floats) -> Floats:
        nonlocal last
        if not np.array_equal(values, last[0]):
            costed = _with_costs(trial, values, units)
            each = [observation.residuals(costed) for observation in observations]
            last = values.copy(), np.concatenate([*each, (values - _EXPECTED) / _SPREADS])
        return last[1].copy()

    def slopes(values: Floats) -> Floats:
        """Over wide differences, since a small change of cost also reshuffles which requests share a step."""
        here, moves = residuals(values), 0.02 + 0.04 * values
        return np.array([(residuals(values + move) - here) / move.sum() for move in np.diag(moves)]).T

    begin = np.clip(_EXPECTED if start is None else start.values, 0.01, _HIGHEST - 0.01)
    # The Cauchy loss all but ignores a wild point, but from far away it would ignore every point.
    for loss in ("soft_l1", "cauchy") if start is None else ("cauchy",):
        options: dict[str, Any] = {"loss": loss, "max_nfev": steps, "ftol": 2e-3, "xtol": 1e-3, "x_scale": _SPREADS}
        found = least_squares(residuals, begin, slopes, bounds=(0, _HIGHEST), **options)
        begin = found.x
    values = np.where(found.x < _NEGLIGIBLE, 0, found.x)
    jacobian = np.asarray(found.jac)
    errors = np.sqrt(np.diag(np.linalg.inv(jacobian.T @ jacobian + np.diag(1e-3 / _SPREADS**2))))
    loose = (errors > 0.5 * _SPREADS) & (errors > 0.5 * values)
    loose[:2] |= values[:2] == 0  # no real engine has a step or a prompt for nothing
    names = [name.removesuffix("_s") for name, unknown in zip(_PRIORS, loose, strict=True) if unknown]
    return Solution(
        _with_costs(trial, values, units), values, float(found.cost), tuple(n for n in names if n != "half_at_tokens")
    )
