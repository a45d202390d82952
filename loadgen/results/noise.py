"""How far a difference between two sides could be chance.

Inside a run, requests of one batch share their steps, so the unit is a block of whole rounds, and the noise is how much
the answer moves when one block is left out (the jackknife). Between runs it is the spread of the runs' own figures.
Runs with one seed draw the same lengths, and a few runs may agree by luck, so the wider of the two is taken.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit

from tokenplan.loadgen.results.recorded import Floats, Recorded

Margins = tuple[float, float]  # below and above an estimate; infinite where nothing bounds it
MarginsAt = Callable[[float], Margins]  # by the risk that each end is wrong
UNBOUNDED: Margins = (math.inf, math.inf)

_MOST_BLOCKS = 10
_OPEN_LOOP_ROUNDS = 3  # in a block, since a queue remembers
_LEAST_SPREAD = 0.01  # of a covariate's logarithm


@dataclass(frozen=True)
class Noise:
    variance: float
    freedom: float  # degrees of freedom

    @classmethod
    def total(cls, parts: Sequence["Noise"], weights: Sequence[float]) -> "Noise":
        """Returns the noise of a weighted sum, by Satterthwaite's formula."""
        variances = [weight**2 * part.variance + 1e-30 for part, weight in zip(parts, weights, strict=True)]
        doubt = sum(variance**2 / part.freedom for variance, part in zip(variances, parts, strict=True))
        return cls(sum(variances), sum(variances) ** 2 / doubt)

    def margins(self, risk: float) -> Margins:
        margin = float(stdtrit(self.freedom, 1 - risk)) * math.sqrt(self.variance)
        return margin, margin


@dataclass(frozen=True)
class Blocks:
    """A stage's successful requests, cut into stretches that hardly depend on each other."""

    starts: list[int]
    overlap: float  # how much the jackknife understates, since a request shares steps with the round before and after

    @classmethod
    def from_stage(cls, recorded: Recorded, requests: int) -> "Blocks":
        rounds = requests / recorded.round_size
        least_rounds_a_block = 1 if recorded.stage.concurrency else _OPEN_LOOP_ROUNDS
        count = int(np.clip(rounds // least_rounds_a_block, 1, _MOST_BLOCKS))
        rounds_a_block = max(rounds / count, 1)
        overlap = 1 if recorded.stage.concurrency == 1 else rounds_a_block / (rounds_a_block - 1 / 3)
        return cls([requests * block // count for block in range(count)], overlap)

    def __len__(self) -> int:
        return len(self.starts)

    def without_each(self, terms: Floats) -> Floats:
        """Returns the sum of the requests' terms, with each block left out in turn."""
        return np.asarray(terms.sum(axis=0) - np.add.reduceat(terms, self.starts))

    def noise(self, estimates: Floats) -> Noise:
        """Returns the jackknife's noise, from the estimates with each block left out in turn."""
        return Noise(float(estimates.var()) * (len(self) - 1) * self.overlap, len(self) - 1)


def side_weights(a_runs: int, b_runs: int) -> list[float]:
    """Returns the weights that make the mean of B's runs less the mean of A's."""
    return [-1 / a_runs] * a_runs + [1 / b_runs] * b_runs


def _designs(values: Sequence[Floats], covariates: Sequence[Floats]) -> list[Floats]:
    """Returns each run's rows of one regression: a column for each run, the covariates that vary, and the value."""
    runs = len(values)
    centre = np.concatenate(covariates).mean(axis=0)
    deviations = np.concatenate([of_run - of_run.mean(axis=0) for of_run in covariates])
    varied = deviations.std(axis=0) > _LEAST_SPREAD
    designs = []
    for run, of_run in enumerate(covariates):
        indicators = np.tile(np.eye(runs)[run], (len(of_run), 1))
        designs.append(np.column_stack([indicators, (of_run - centre)[:, varied], values[run]]))
    return designs


def _block_grams(design: Floats, blocks: Blocks) -> Floats:
    """Returns each block's Gram matrix. They add up, so leaving out a block is one subtraction."""
    return np.array([block.T @ block for block in np.split(design, blocks.starts[1:])])


def _fitted_means(gram: Floats, runs: int) -> Floats:
    """Solves the regression of one Gram matrix, or of a stack of them, and returns the runs' coefficients."""
    coefficients = np.linalg.pinv(gram[..., :-1, :-1], hermitian=True) @ gram[..., :-1, -1:]
    return np.asarray(coefficients[..., :runs, 0])


def adjusted_means(
    values: Sequence[Floats], covariates: Sequence[Floats], blocks: Sequence[Blocks], a_runs: int
) -> tuple[Floats, Noise | None]:
    """Returns each run's mean, had all runs drawn the same covariates, and the noise of B's less A's.

    This takes out the luck of the draw of lengths and arrivals, which is most of the noise inside a run.
    """
    if min(map(len, blocks)) < 2:
        return np.array([run_values.mean() for run_values in values]), None
    runs = len(values)
    designs = _designs(values, covariates)
    grams = [_block_grams(design, run_blocks) for design, run_blocks in zip(designs, blocks, strict=True)]
    whole = np.concatenate(grams).sum(axis=0)
    weights = side_weights(a_runs, runs - a_runs)

    observed = []
    by_size = []
    for run_values, run_blocks, run_grams in zip(values, blocks, grams, strict=True):
        observed.append(run_blocks.noise(_fitted_means(whole - run_grams, runs) @ weights))
        by_size.append(Noise(1 / len(run_values), len(run_blocks) - 1))
    noise = Noise.total(observed, [1] * runs)
    # A short run that looks quiet by luck must not borrow the certainty of a long one.
    freedom = min(noise.freedom, Noise.total(by_size, weights).freedom)
    return _fitted_means(whole, runs), Noise(noise.variance, freedom)


def share_bounds(share: float, samples: float, risk: float) -> tuple[float, float]:
    """Returns Clopper and Pearson's bounds on a share of this many independent samples."""
    hits = share * samples
    others = (1 - share) * samples
    low = float(betaincinv(hits, others + 1, risk)) if hits > 0 else 0
    high = float(betaincinv(hits + 1, others, 1 - risk)) if others > 0 else 1
    return low, high


def share_margins(share: float, samples: float) -> MarginsAt:
    def margins(risk: float) -> Margins:
        low, high = share_bounds(share, samples, risk)
        return share - low, high - share

    return margins


def difference(a: MarginsAt, b: MarginsAt) -> MarginsAt:
    """Returns the margins of B less A, from each side's own (Zou and Donner's method)."""

    def margins(risk: float) -> Margins:
        (a_below, a_above) = a(risk)
        (b_below, b_above) = b(risk)
        return math.hypot(b_below, a_above), math.hypot(b_above, a_below)

    return margins


def between_runs(a: Sequence[float], b: Sequence[float]) -> Noise | None:
    """Returns the noise of B's mean less A's, from the spread of the runs' own figures.

    Both sides are taken to be as noisy as each other, so repeats of one side serve for both.
    """
    freedom = len(a) + len(b) - 2
    if not freedom:
        return None
    squares = sum(float(np.var(side)) * len(side) for side in (a, b))
    return Noise(squares / freedom * (1 / len(a) + 1 / len(b)), freedom)
