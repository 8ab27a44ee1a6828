"""The probability of a box under a normal or a t distribution. It is computed on the host."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, move
from probops.arrays.matrices import diagonal_of
from probops.distributions.continuous.gamma import Gamma
from probops.distributions.continuous.normal import Normal
from probops.distributions.continuous.student_t import StudentT
from probops.linalg.factors.base import NotConverged
from probops.linalg.factors.definiteness import EPS, SEMIDEFINITE

if TYPE_CHECKING:
    from probops.distributions.multivariate.elliptical import Elliptical

MOST_DIMENSIONS = 1000
_STANDARD = Normal(0, 1)
# Where the panels end on each side of the integrand's peak. They are short near it, since far in
# the tails it falls steeply from there.
_PANELS = np.array([0.06, 0.25, 0.75, 1.75, 3.5, 6, 9.5])
_NODES, _BOXES_AT_ONCE = 16, 512
_REPLICATES, _STANDARD_ERRORS, _BITS = 16, 4, 30
# In points times dimensions: for one box, and for one array.
_MOST_WORK, _WORK_AT_ONCE = 2**29, 2**19


def probability(dist: Elliptical, high: Array, low: Array, atol: float, seed: int) -> Array:
    invalid = dist._invalid(SEMIDEFINITE)
    matrix, centre = (
        move(own, "cpu") for own in (dist._matrix._precise._fallback("cdf"), dist._centre)
    )
    df = move(vars(dist)["df"], "cpu") if dist._shape_keys else np.asarray(math.inf)
    units = np.sqrt(np.maximum(diagonal_of(matrix), 0))
    low, high = (cast(move(own, "cpu"), FLOAT64) - centre for own in (low, high))
    # An entry that does not vary is inside its limits or not, and inside the upper one itself.
    low, high = (
        np.where(own == 0, np.where(units == 0, math.inf, 0), own / units) for own in (low, high)
    )
    units = np.where(units == 0, 1, units)
    correlation = np.clip(matrix / units[..., None] / units[..., None, :], -1, 1)

    size, batch = dist._size, np.broadcast_shapes(low.shape[:-1], high.shape[:-1], df.shape)
    count = math.prod(batch)
    low, high = (np.broadcast_to(own, (*batch, size)).reshape(count, size) for own in (low, high))
    correlation = np.broadcast_to(correlation, (*batch, size, size))
    df = np.broadcast_to(df, batch).ravel()
    is_known = ~np.isnan(np.maximum(low, high)).any(axis=-1) & (df > 0)
    result = np.where(is_known, 0.0, math.nan)
    is_open = is_known & (low < high).all(axis=-1)
    if size == 1:
        result[is_open] = _interval(low[is_open, 0], high[is_open, 0], StudentT(df[is_open], 0, 1))
    elif size == 2 and np.isinf(df).all():
        rho = correlation[..., 0, 1].ravel()
        for start in range(0, count, _BOXES_AT_ONCE):
            own = start + np.flatnonzero(is_open[start : start + _BOXES_AT_ONCE])
            result[own] = _bivariate(low[own], high[own], rho[own])
    else:
        for i in np.flatnonzero(is_open):
            own = correlation[np.unravel_index(i, batch)]
            result[i] = _one_box(low[i], high[i], own, df[i], atol, seed)
    return dist._placement.xp.asarray(np.minimum(result, 1).reshape(batch)) + invalid


def _interval(low: Array, high: Array, symmetric: Normal | StudentT = _STANDARD) -> Array:
    """From the nearer tail."""
    return np.maximum(
        symmetric.cdf(np.minimum(high, -low)) - symmetric.cdf(np.minimum(low, -high)), 0
    )


def _bivariate(low: Array, high: Array, rho: Array) -> Array:
    """By Gauss and Legendre, across the long axis of the ellipse.

    With a correlation that is not negative, the pair is ``along * u + (across, -across) * v`` for
    independent `u` and `v`. The limits on `u` then move no faster than `v`, at any correlation.
    """
    sign = np.where(rho < 0, -1, 1)
    a, b, rho = low[:, :1], high[:, :1], abs(rho)[:, None]
    c, d = (own(sign * low[:, 1], sign * high[:, 1])[:, None] for own in (np.minimum, np.maximum))
    a, b, c, d = (np.clip(limit, -50, 50) for limit in (a, b, c, d))
    along, across = np.sqrt((1 + rho) / 2), np.maximum(np.sqrt((1 - rho) / 2), 1e-100)

    # The peak is near the box's likeliest point, which is the centre or lies on an edge.
    xs = np.hstack([np.clip(0, a, b), a, b, np.clip(rho * c, a, b), np.clip(rho * d, a, b)])
    ys = np.hstack([np.clip(0, c, d), np.clip(rho * a, c, d), np.clip(rho * b, c, d), c, d])
    us, vs = (xs + ys) / (2 * along), (xs - ys) / (2 * across)
    peak = np.take_along_axis(vs, np.hypot(us, vs).argmin(axis=1)[:, None], 1)

    kinks = np.clip(
        np.hstack([a - c, b - d]) / (2 * across), peak - _PANELS[-1], peak + _PANELS[-1]
    )
    ends = np.sort(np.hstack([peak - _PANELS, peak, peak + _PANELS, kinks]), axis=1)
    ends = np.clip(ends, (a - d) / (2 * across), (b - c) / (2 * across))
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    halves = np.diff(ends)[..., None] / 2
    v = (ends[:, :-1, None] + halves * (1 + nodes)).reshape(len(ends), (ends.shape[1] - 1) * _NODES)
    shift = across * v
    inner = _interval(
        np.maximum(a - shift, c + shift) / along, np.minimum(b - shift, d + shift) / along
    )
    return ((halves * weights).reshape(v.shape) * _STANDARD.prob(v) * inner).sum(axis=1)


def _one_box(
    low: Array, high: Array, correlation: Array, df: float, atol: float, seed: int
) -> float:
    """By Genz's (1992) separation of variables, over Sobol's points with random digital shifts."""
    from scipy.stats.qmc import Sobol

    kept = np.flatnonzero((low > -math.inf) | (high < math.inf))
    low, high, correlation = low[kept], high[kept], correlation[np.ix_(kept, kept)]
    if len(kept) <= 1:
        return float(_interval(low, high, StudentT(df, 0, 1)).prod())
    if len(kept) == 2 and df == math.inf:
        return float(_bivariate(low[None], high[None], correlation[0, 1:])[0])
    # Mirrored, an upper tail is a lower one, whose probabilities keep their digits.
    signs = np.where(low > -high, -1, 1)
    low, high = np.minimum(signs * low, signs * high), np.maximum(signs * low, signs * high)
    correlation = correlation * signs * signs[:, None]
    low, high, lower = _ordered(low, high, correlation)
    size = len(kept)
    shifts = np.random.default_rng(seed).integers(2**_BITS, size=(size, _REPLICATES, 1))
    sobol, totals, count = Sobol(size, scramble=False, bits=_BITS), np.zeros(_REPLICATES), 0
    longest = 2 ** max(3, int(math.log2(_WORK_AT_ONCE / (size * _REPLICATES))))
    while True:
        more = max(count, 256)
        for _ in range(0, more, longest):
            digits = (sobol.random(min(more, longest)).T[:, None] * 2**_BITS).astype(np.int64)
            points = (((digits ^ shifts) + 0.5) / 2**_BITS).reshape(size, -1)
            totals += _integrand(points, low, high, lower, df).reshape(_REPLICATES, -1).sum(axis=1)
        count += more
        error = _STANDARD_ERRORS * totals.std(ddof=1) / count / math.sqrt(_REPLICATES)
        if not error > atol:
            return float(totals.mean() / count)
        # At best, the error falls a little faster than the points grow.
        if max(2, (error / atol) ** 0.8) * count * _REPLICATES * size > _MOST_WORK:
            raise NotConverged(
                f"cdf: a box in {size} dimensions is known to {error:.1g} after "
                f"{count * _REPLICATES:,} points, and atol={atol:g} is out of reach; raise it"
            )


def _ordered(low: Array, high: Array, correlation: Array) -> tuple[Array, Array, Array]:
    """The limits and the Cholesky factor, each next entry being the least likely to be inside."""
    size = len(low)
    lower, variances, means = np.zeros((size, size)), np.ones(size), np.zeros(size)
    order: list[int] = []
    for j in range(size):
        # What is determined by the earlier entries keeps a sliver, which makes it a step.
        is_free = variances > 4 * size * EPS
        units = np.where(is_free, np.sqrt(abs(variances)), 1e-12)
        a, b = (low - means) / units, (high - means) / units
        masses = _interval(a, b)
        scores = masses + 2 * ~is_free
        scores[order] = math.inf
        order.append(i := int(scores.argmin()))
        lower[:, j] = is_free[i] * (correlation[i] - lower[:, :j] @ lower[i, :j]) / units[i]
        lower[order, j], lower[i, j] = 0, units[i]
        expected = (_STANDARD.prob(a[i]) - _STANDARD.prob(b[i])) / masses[i] if masses[i] else 0
        variances -= lower[:, j] ** 2
        means += lower[:, j] * np.clip(np.clip(expected, a[i], b[i]), -40, 40)
    return low[order], high[order], lower[order]


def _integrand(points: Array, low: Array, high: Array, lower: Array, df: float) -> Array:
    """The product of each entry's chance to be inside, given draws of the earlier ones inside."""
    radius = 1.0
    if df < math.inf:
        radius = np.sqrt(np.maximum(Gamma(df / 2, df / 2).quantile(points[0]), 1e-300))
    points, product = points[int(df < math.inf) :], np.ones(points.shape[1])
    draws = np.empty((len(low), len(product)))
    for j in range(len(low)):
        mean = lower[j, :j] @ draws[:j]
        below = _STANDARD.cdf((low[j] * radius - mean) / lower[j, j]) if low[j] > -math.inf else 0
        above = _STANDARD.cdf((high[j] * radius - mean) / lower[j, j]) if high[j] < math.inf else 1
        product *= above - below
        if j < len(low) - 1:
            draws[j] = np.clip(_STANDARD.quantile(below + points[j] * (above - below)), -40, 40)
    return product
