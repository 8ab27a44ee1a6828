"""An elliptical distribution at vectors whose NaN entries are missing.

Each vector has a block of the matrix to itself, so the data goes through a few rows at a time.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from probops.arrays.blocks import by_blocks
from probops.arrays.devices import FLOAT64, Array, cast
from probops.linalg.conditioning.precision import Completion
from probops.linalg.factors.definiteness import DEFINITE, SEMIDEFINITE
from probops.linalg.factors.posterior import (
    FactorPosterior,
    Inaccurate,
    entries_per_vector,
    woodbury_of,
)
from probops.linalg.factors.woodbury import Woodbury
from probops.linalg.series.gradients import Likelihood
from probops.linalg.series.structure import Series

if TYPE_CHECKING:
    from probops.distributions.multivariate.elliptical import Elliptical, Missing


def log_density(dist: Elliptical, x: Array) -> Array:
    """Of the entries that each vector has."""
    invalid, is_covariance = dist._invalid(DEFINITE), not (dist._precision or dist._range)
    if whole := is_covariance and woodbury_of(dist._matrix._precise):
        by_factors = partial(_by_factors, dist, whole)
        return by_blocks(by_factors, x, dist.batch_shape, entries_per_vector(whole)) + invalid
    return _by_masks(dist, x) + invalid


def in_one_pass(dist: Elliptical, x: Array, missing: Missing) -> tuple[Likelihood, Array] | None:
    """The likelihood of a series, which takes gaps as they come, and each vector's size."""
    op = dist._matrix._precise
    if dist._form in ("scale", "precision") or not isinstance(series := op._structure, Series):
        return None
    shape = np.broadcast_shapes(x.shape, (*dist.batch_shape, dist._size))
    if not math.prod(shape):
        return None
    xp, size = dist._placement.xp, dist._rank
    deviations, seen = cast(x, FLOAT64) - dist._centre, xp.ones(1)
    if missing == "marginalize" and (is_gap := xp.isnan(x)).any():
        deviations, seen = xp.where(is_gap, 0, deviations), 1.0 - is_gap
        size = seen.sum(axis=-1)
    own = Likelihood(series, xp.broadcast_to(deviations, shape), seen)
    return (own, size) if xp.isfinite(own.distance + own.logdet).all() else None


def imputed(dist: Elliptical, x: Array) -> Array:
    """The conditional mean and standard deviation of every entry, along a new last axis."""
    dist._require(SEMIDEFINITE)
    return by_blocks(partial(_imputed, dist), x, dist.batch_shape, dist._blocks.entries_per_mask)


def _by_factors(dist: Elliptical, whole: Woodbury, x: Array) -> Array:
    xp, (deviations, is_observed) = whole.xp, _observed(dist, x)
    try:
        factors = FactorPosterior(whole, deviations, is_observed)
    except Inaccurate:
        return _by_masks(dist, x)
    size = xp.asarray(is_observed.sum(axis=-1))
    return dist._radial(xp.asarray(factors.distance), size) - factors.logdet / 2


def _by_masks(dist: Elliptical, x: Array) -> Array:
    cost = dist._density_blocks.entries_per_mask
    return by_blocks(partial(_log_density, dist), x, dist.batch_shape, cost)


def _log_density(dist: Elliptical, x: Array) -> Array:
    xp, whole = dist._placement.xp, dist._matrix._precise
    deviations, is_observed = _observed(dist, x)
    size = xp.asarray(is_observed.sum(axis=-1))
    if dist._precision:
        gaps = Completion(dist._precision, dist._density_blocks, is_observed)
        logdet, size = gaps.logdet, size - dist._nullity
        logdet = logdet + _unless_singular(dist, "log_prob", gaps.gaps._is_singular)

        def distance(v: Array) -> Array:
            return whole._factor.inv_quad(gaps.completed(v))
    else:
        block = dist._blocks.masked(is_observed).observed
        logdet, is_whole = block._logdet.logabsdet, xp.asarray(size == dist._size)
        if dist._range:
            logdet = xp.where(is_whole, -math.inf, logdet)
            size = xp.where(is_whole, dist._rank, size)
        # A scale can be regular when, to rounding, the blocks of its square are not.
        if is_lost := bool((logdet == -math.inf).any()):
            logdet = xp.where(is_whole, whole._logdet.logabsdet, logdet)
            logdet = logdet + _unless_singular(dist, "log_prob", logdet == -math.inf)

        def distance(v: Array) -> Array:
            own = block._factor.inv_quad(v)
            return xp.where(is_whole, whole._factor.inv_quad(v), own) if is_lost else own

    value = dist._radial(xp.asarray(distance(deviations)), size)
    if not xp.isfinite(value).all():
        halves = xp.where(is_observed, cast(x, FLOAT64) / 2 - dist._centre / 2, 0)
        value = xp.where(xp.isfinite(value), value, dist._far_radial(distance, halves, size))
    return value - logdet / 2


def _imputed(dist: Elliptical, x: Array) -> Array:
    xp, (deviations, is_observed) = dist._placement.xp, _observed(dist, x)
    regression = dist._blocks.masked(is_observed)
    distance = xp.asarray(
        regression.observed._factor.inv_quad(deviations) if dist._shape_keys else 0.0
    )
    factors = dist._conditional(distance, xp.asarray(is_observed.sum(axis=-1)))
    invalid = _unless_singular(dist, "impute", regression.observed._logdet.sign == 0)
    invalid = invalid + dist._invalid(SEMIDEFINITE)
    of_mean, of_variance = (xp.asarray(factor + invalid)[..., None] for factor in factors)
    mean = xp.where(is_observed, x, (dist._centre + regression.shift(deviations)) * of_mean)
    stddev = xp.where(is_observed, 0, regression.stddevs() * xp.sqrt(of_variance))
    return xp.stack(xp.broadcast_arrays(mean, stddev), axis=-1)


def _observed(dist: Elliptical, x: Array) -> tuple[Array, Array]:
    """Each vector's deviations, with 0 in its gaps, and which entries it has."""
    xp = dist._placement.xp
    is_observed = ~xp.isnan(x)
    return xp.where(is_observed, cast(x, FLOAT64) - dist._centre, 0), is_observed


def _unless_singular(dist: Elliptical, method: str, is_singular: Array) -> Array:
    """What to add to a result: NaN for singular blocks, if ``validate=False`` lets them through."""
    xp = dist._placement.xp
    is_singular = xp.asarray(is_singular)
    if dist._validate and is_singular.any():
        raise np.linalg.LinAlgError(
            f"{type(dist).__name__}.{method}: {dist._form} is singular on the entries that a "
            f"vector of x {'lacks' if dist._form == 'precision' else 'has'}"
        )
    return xp.where(is_singular, math.nan, 0.0)
