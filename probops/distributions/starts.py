"""What a family is handed to find the start of its fit: the maximum, if that has a closed form."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array, first_index
from probops.arrays.matrices import diagonal_of, transposed
from probops.formula import Expr
from probops.linalg.factors.definiteness import member
from probops.linalg.factors.dense import Stored
from probops.special.units import log_ratio

if TYPE_CHECKING:
    from probops.fitting.families.sample import Sample


class Start:
    """The parameters of a batch of fits, as `_fit_start` finds them one after another.

    Those that are fixed, or are ends of the support, are set beforehand.
    """

    def __init__(self, sample: Sample, free: Sequence[str]) -> None:
        self.sample, self.free = sample, free
        self.values = {name: sample.average(array) for name, array in sample.fixed.items()}
        self.held: dict[str, Array] = {}
        """The standard errors of those that are at a maximum where there is no derivative."""
        self.sufficient: Sequence[Array] = ()
        """Equally weighted points that have the sample's sufficient statistics."""

    def set(self, name: str, value: Array) -> Array:
        """Returns the value that the parameter has, which for a fixed one is that."""
        return self.values.setdefault(name, value)

    def centre(self) -> tuple[Array, Array]:
        """The mean and the standard deviation, with no square that could overflow."""
        sample = self.sample
        unit = np.where(sample.most > sample.least, sample.most / 2 - sample.least / 2, 1)
        mean = sample.least + unit * sample.means(_moments, sample.least, unit)[0]
        return mean, self.spread_about(mean)

    def spread_about(self, centre: Array) -> Array:
        unit = np.maximum(abs(self.sample.most - centre), abs(self.sample.least - centre))
        unit = np.where(unit > 0, unit, 1)
        return unit * np.sqrt(self.sample.means(_moments, centre, unit)[1])

    def skewness(self) -> Array:
        return self.sample.means(_cube, *self.centre())[0]

    def mean(self) -> Array:
        unit = np.where(self.sample.most > 0, self.sample.most, 1)
        return unit * self.sample.means(_moments, 0, unit)[0]

    def logs(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of the logarithms."""
        unit = self.sample.most
        first = self.sample.means(log_moments, unit, 0)[0]
        return np.log(unit) + first, np.sqrt(self.sample.means(log_moments, unit, first)[1])

    def quartiles(self) -> tuple[Array, Array]:
        """The median, and half the distance between the quartiles unless they are tied."""
        low, median, high = self.sample.quantiles([0.25, 0.5, 0.75])
        spread = high / 2 - low / 2
        return median, spread if spread.all() else np.where(spread > 0, spread, self.centre()[1])

    def chance(self, p: Array, q: Array) -> None:
        """From the chances of success and of failure, whichever form is free."""
        self.set("probs", p)
        self.set("logits", np.log(p) - np.log(q))


def _moments(x: Expr, centre: Expr, unit: Expr) -> tuple[Expr, Expr]:
    z = (x - centre) * (1 / unit)
    return z, z * z


def _cube(x: Expr, centre: Expr, unit: Expr) -> tuple[Expr]:
    return (((x - centre) / unit) ** 3,)


def log_moments(x: Expr, unit: Expr, centre: Expr) -> tuple[Expr, Expr]:
    z = log_ratio(x, unit) - centre
    return z, z * z


class Estimate(NamedTuple):
    parameters: dict[str, Array]
    stderr: dict[str, Array] | None = None
    """Given if the parameters are the maximum, and not just a start."""
    df: int = 0


class Rows(NamedTuple):
    """Observations along the first axis, then a batch, then the event."""

    owner: str
    x: Array
    """In float64, with zeros where the weight is 0."""
    weights: Array
    xp: Any
    axis: int
    """Where the observations were."""
    fixed: Collection[str]

    def mean(self, terms: Array) -> Array:
        weights = self.weights[(..., *[None] * (terms.ndim - self.weights.ndim))]
        return (weights * terms).sum(axis=0) / weights.sum(axis=0)

    def moments(self, matrix: str) -> tuple[Array, Array]:
        """The mean and the covariance, for ``loc`` and the parameter called `matrix`."""
        xp, mean = self.xp, self.mean(self.x)
        if matrix in self.fixed:  # Then one observation is enough.
            return mean, xp.ones(mean.shape)[..., None] * xp.eye(mean.shape[-1])
        shares = self.weights / self.weights.sum(axis=0)
        scaled = xp.moveaxis((self.x - mean) * xp.sqrt(shares)[..., None], 0, -1)
        cov = Stored(scaled @ transposed(scaled))
        is_singular = xp.asarray(~cov.has_pivots)
        # The rounding of a constant's mean would pass for its spread.
        if (xp.sqrt(diagonal_of(cov.symmetric_part)) < 1e-15 * len(self.x) * abs(mean)).any():
            counts = self.weights[..., None] > 0
            is_least = self.x == xp.where(counts, self.x, math.inf).min(axis=0)
            is_singular = is_singular | (is_least | ~counts).all(axis=0).any(axis=-1)
        if "loc" in self.fixed:  # About that they may have a spread, and this is only a start.
            unit = xp.eye(mean.shape[-1])
            return mean, xp.where(is_singular[..., None, None], unit, cov.symmetric_part)
        if (index := first_index(is_singular)) is not None:
            raise ValueError(
                f"{self.owner}: the observations{member(index)} are too few, constant or "
                "collinear, so their covariance is singular"
            )
        return mean, cov.symmetric_part

    def proportions(self, counts: Array) -> Estimate:
        total = counts.sum(axis=-1, keepdims=True)
        if not (total > 0).all():
            raise ValueError(f"{self.owner}: too few observations: every count is 0")
        probs = counts / total
        is_inside = (probs > 0) & (probs < 1)
        errors = self.xp.where(is_inside, self.xp.sqrt(probs * (1 - probs) / total), np.nan)
        return Estimate({"probs": probs}, {"probs": errors}, counts.shape[-1] - 1)
