"""Reducing a fit of any model to scalars that should all follow one known distribution."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.matrices import sum_to
from probops.distributions.base import Distribution
from probops.distributions.composite.independent import Independent
from probops.distributions.continuous.beta import Beta
from probops.distributions.continuous.chi2 import Chi2
from probops.distributions.continuous.exponential import Exponential
from probops.distributions.continuous.normal import Normal
from probops.distributions.multivariate.elliptical import Elliptical
from probops.plotting.observed import Observed

_DRAWS, _MOST_DRAWN = 20_000, 2_000_000


class Comparison(NamedTuple):
    """Vectors of one length, with no NaN and no weight of zero."""

    quantity: str
    reference: Distribution | Comparison
    """That distribution, or weighted draws in place of one that has no formula."""
    x: Array
    weights: Array
    high: Array | None = None

    @classmethod
    def of(cls, quantity: str, reference: Any, *arrays: Array | None) -> Comparison:
        x, weights, *high = np.broadcast_arrays(*(a for a in arrays if a is not None))
        is_kept = (weights > 0) & (x <= high[0] if high else np.isfinite(x))
        return cls(quantity, reference, *(array[is_kept] for array in (x, weights, *high)))


def compare(observed: Observed) -> Comparison:
    from scipy import special

    dist, x, high, weights, _ = observed
    while isinstance(dist, Independent):
        dist, weights = dist.distribution, weights[(..., *[None] * dist.ndims)]
    if isinstance(dist, Elliptical):
        return _distances(dist, x, weights)
    if dist.event_shape:
        return _log_densities(dist, x, weights)
    if high is not None and not (high > x).any():
        x, high = np.where(np.isnan(high), np.nan, x), None
    if dist.batch_shape.size == 1:
        return Comparison.of("x", dist[(0,) * len(dist.batch_shape)], x, weights, high)

    scores = _normal_scores(dist, x)
    if high is None:
        quantity = "randomised quantile residual" if dist._is_discrete() else "quantile residual"
        return Comparison.of(quantity, Normal(0, 1), scores, weights)
    exact = -special.log_ndtr(-scores)
    low, high = (np.where(x == high, exact, -dist.log_sf(bound)) for bound in (x, high))
    return Comparison.of("Cox-Snell residual", Exponential(1), low, weights, high)


def _normal_scores(dist: Distribution, x: Array) -> Array:
    """Each from its nearer tail. A count is spread evenly over its step of the cdf."""
    from scipy import special

    lower, upper = dist.log_cdf(x), dist.log_sf(x)
    if dist._is_discrete():
        part = dist.log_prob(x) + np.log(np.random.default_rng(0).random(lower.shape))
        lower, upper = lower + np.log1p(-np.exp(part - lower)), np.logaddexp(upper, part)
    return np.where(lower < upper, special.ndtri_exp(lower), -special.ndtri_exp(upper))


def _distances(dist: Elliptical, x: Array, weights: Array) -> Comparison:
    """Those of a t, or of a row with gaps, become the chi-square value with the same tail."""
    is_missing, reference = np.isnan(x), Chi2(dist._size)
    centre = np.where(is_missing, np.nan, dist._centre)
    drop = dist.log_prob(centre, missing="marginalize") - dist.log_prob(x, missing="marginalize")
    drop, df = np.maximum(drop, 0), getattr(dist, "df", np.inf)
    if not is_missing.any() and np.all(df == np.inf):
        return Comparison.of("squared Mahalanobis distance", reference, 2 * drop, weights)
    size = np.broadcast_to(~is_missing, centre.shape).sum(axis=-1)
    tail = Chi2(size, validate=False).sf(2 * drop)
    if np.any(df < np.inf):
        share = -np.expm1(-2 * drop / (df + size))  # distance / (df + distance)
        tail = np.where(df < np.inf, Beta(size / 2, df / 2, validate=False).sf(share), tail)
    distance = reference.isf(np.maximum(tail, np.finfo(float).tiny))
    return Comparison.of("squared distance, on the chi-square scale", reference, distance, weights)


def _log_densities(dist: Distribution, x: Array, weights: Array) -> Comparison:
    level, batch = dist.log_prob(x), dist.batch_shape
    repeats = max(min(_DRAWS, _MOST_DRAWN // dist.event_shape.size) // batch.size, 1)
    shares = sum_to(weights * np.isfinite(level), tuple(batch))
    drawn = Comparison.of("", None, dist.log_prob(dist.sample(repeats, rng=0)), shares)
    return Comparison.of("log density", drawn, level, weights)
