"""The moments, entropy and mode of a truncated distribution, to full accuracy or not at all."""

from __future__ import annotations

import math
import sys
from functools import cache, partial
from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.distributions.composite.parts import values_of
from probops.distributions.staging import in_python, moving_as, raise_if
from probops.graph.control import repeat
from probops.graph.operations import filled, frozen

_EPS = sys.float_info.epsilon
# A sum covers the atoms between the tails of the first size, or else of the second, such that the
# next term on each side is at most this share of it.
_LAST_TAILS, _LAST_SHARE, _MOST_ATOMS = (1e-40, 1e-300), 1e-20, 2**24
# An integral runs over the log odds of the probability, at least this far and at most this far.
_NEAREST_END, _FARTHEST_END = 40, 700
_TOLERANCE, _MOST_PANELS = 1e-13, 300
# The intervals of the coarser rule, and the first panel, which it can just do.
_COARSE, _FIRST_PANEL = 32, 6
# For derivatives: the nodes on each side, out to a tail of 1e-100, and the atoms in a block.
_NODES, _SPACING, _BLOCK = 640, 1 / 128, 1024


def statistic(dist: Any, name: str) -> Array:
    """Of a traced distribution in float64."""
    if name == "mode":
        return _mode(dist)
    if 0 in dist.batch_shape:
        return dist._placement.xp.zeros(tuple(dist.batch_shape))
    value = in_python(partial(_adaptive, name), dist, [], tuple(dist.batch_shape))
    return moving_as(value, lambda: _by_fixed_rule(dist, name, value))


def _adaptive(name: str, dist: Any) -> Array:
    if name == "stddev":
        unit, variance = _moment(dist, "variance")
        return unit * dist._placement.xp.sqrt(variance)
    unit, value = _moment(dist, name)
    return value * unit * unit if name == "variance" else value


def _by_fixed_rule(dist: Any, name: str, value: Array) -> Array:
    """What has the derivatives of the statistic, whose `value` is known, in traceable steps."""
    centre = frozen(values_of(dist, "quantile", 0.5))
    first, second, entropy = (_sums if dist._is_discrete() else _integrals)(dist, centre)
    if name in ("mean", "entropy"):
        return first if name == "mean" else entropy
    return (second - first * first) / (1 if name == "variance" else 2 * value)


def _integrals(dist: Any, centre: Array) -> list[Array]:
    """The mean offset, square and surprisal, by the tanh-sinh rule over the probability."""
    steps = (np.arange(_NODES) + 0.5).reshape((-1,) + (1,) * len(dist.batch_shape)) * _SPACING
    p = 1 / (1 + np.exp(np.pi * np.sinh(steps)))
    weights = _SPACING * np.pi * np.cosh(steps) * p * (1 - p)
    x = np.stack([values_of(dist, side, p) for side in ("quantile", "isf")])
    surprisal = -values_of(dist, "log_prob", x)
    terms = x - centre, (x - centre) ** 2, surprisal
    return [(weights * np.where(np.isfinite(own), own, 0)).sum(axis=(0, 1)) for own in terms]


def _sums(dist: Any, centre: Array) -> list[Array]:
    """The same over the atoms, a block at a time."""
    batch, kernel = tuple(dist.batch_shape), dist._kernel("_traced_sums", 3, dist._placement)
    start, last = (
        frozen(values_of(dist, "position", values_of(dist, side, _LAST_TAILS[0])))
        for side in ("quantile", "isf")
    )
    offsets = np.arange(_BLOCK, dtype=float).reshape((-1,) + (1,) * len(batch))

    def add(carry: list[Array], _: Any) -> Any:
        _, first, _, *rest = kernel.total([carry[1], offsets, centre], (_BLOCK, *batch), (0,))
        sums = [a + b for a, b in zip(carry[2:], [first, *rest], strict=True)]
        return [(carry[1] + _BLOCK <= last + 2).any(), carry[1] + _BLOCK, *sums], []

    carry = [(start <= last).any(), start - 2, *[filled(batch, 0)] * 3]
    return repeat(add, carry, [], _MOST_ATOMS // _BLOCK, is_while=True)[0][2:]


def _moment(dist: Any, name: str) -> tuple[Array, Array]:
    """A unit of length, and the mean, the entropy, or the variance in that unit."""
    compute = _by_sum if dist._is_discrete() else _by_quadrature
    return dist._remember(name, lambda: compute(dist, name))


def _refusal(name: str, reason: str) -> NotImplementedError:
    return NotImplementedError(f"Truncated.{name}: {reason}; estimate it from sample()")


def _by_sum(dist: Any, name: str) -> tuple[Array, Array]:
    xp, batch = dist._placement.xp, tuple(dist.batch_shape)

    def position(method: str, p: float) -> Array:
        return values_of(dist, "position", values_of(dist, method, p))

    def sums(start: Array, offsets: Array) -> list[Array]:
        data = [start, offsets.reshape((-1,) + (1,) * len(batch)), centre]
        return kernel.total(data, (len(offsets), *batch), (0,))

    centre, lowest = values_of(dist, "quantile", 0.5), position("quantile", 0.0)
    kernel = dist._kernel("_traced_sums", 3, dist._placement)
    for tail in _LAST_TAILS:
        # Two more atoms on each side hold the variance of a mass that is all but in one place.
        start = xp.asarray(xp.maximum(position("quantile", tail) - 2, lowest))
        count = float(xp.where(xp.isnan(start), 1, position("isf", tail) + 3 - start).max())
        if not count <= _MOST_ATOMS:
            raise _refusal(name, f"its sum would have {count:.3g} terms, past {_MOST_ATOMS:,}")
        mass, first, *sizes = sums(start, xp.arange(count))
        _, _, *beyond = sums(start, xp.asarray([-1, count]))
        own = ("mean", "variance", "entropy").index(name)
        if (xp.isinf(beyond[own]) | (beyond[own] > _LAST_SHARE * abs(sizes[own]))).any():
            continue
        shift = first / mass
        if name == "entropy":
            return 1.0, sizes[own] / mass + xp.log(mass)
        if name == "mean":
            return 1.0, centre + shift
        return 1.0, xp.where(xp.isinf(shift), math.inf, sizes[own] / mass - shift * shift)
    raise _refusal(name, "its sum does not settle within the range of float64")


def _by_quadrature(dist: Any, name: str) -> tuple[Array, Array]:
    """As integrals of the quantile function, which has no peak to miss and no scale to guess."""
    xp, centre = dist._placement.xp, values_of(dist, "quantile", 0.5)
    width = values_of(dist, "quantile", 0.75) / 2 - values_of(dist, "quantile", 0.25) / 2
    unit = xp.where(width > 0, width, xp.maximum(_EPS * abs(centre), sys.float_info.min))
    # Quantiles are only as good as their own rounding, and that of the log tails behind them.
    log_mass = values_of(dist, "log_mass", 0.0)
    tolerance = _TOLERANCE + 16 * _EPS * (abs(centre) / unit + abs(log_mass))

    def mean_of(power: int) -> Array:
        below, above = (
            _half_integral(dist, side, power, centre, unit, tolerance, name)
            for side in ("quantile", "isf")
        )
        return below + above

    if name == "entropy":
        return unit, mean_of(0) + xp.log(unit)
    shift = dist._remember("shift", lambda: mean_of(1))
    if name == "mean":
        return unit, centre + unit * shift
    second = mean_of(2)
    return unit, xp.where(xp.isinf(shift), math.inf, second - shift * shift)


@cache
def _clenshaw_curtis(intervals: int) -> Array:
    """The weights for a mean over Chebyshev's extreme points."""
    degrees = np.arange(intervals + 1)
    means = np.array([0 if n % 2 else 1 / (1 - n * n) for n in degrees])
    return np.linalg.solve(np.cos(np.outer(degrees, degrees) * np.pi / intervals), means)


def _half_integral(
    dist: Any, side: str, power: int, centre: Array, unit: Array, tolerance: Array, name: str
) -> Array:
    """Of a power of the distance from the median, or for power 0 of the surprisal, over one side.

    Each member marches outwards in panels of its own. Two nested rules check a panel; they include
    its ends, so that no kink can hide beside one.
    """
    xp, batch = dist._placement.xp, tuple(dist.batch_shape)
    nodes, fine, coarse = (
        xp.asarray(array).reshape((-1,) + (1,) * len(batch))
        for array in (
            np.sin(np.arange(2 * _COARSE + 1) * np.pi / (4 * _COARSE)) ** 2,
            _clenshaw_curtis(2 * _COARSE),
            _clenshaw_curtis(_COARSE),
        )
    )
    is_unbounded = xp.isinf(values_of(dist, side, 0.0))
    is_open = xp.asarray(~xp.isnan(centre))
    start, step, total = xp.zeros(batch), _FIRST_PANEL * xp.ones(batch), 0 * centre
    is_growing = xp.zeros(batch, bool)
    for _ in range(_MOST_PANELS):
        if not is_open.any():
            return total
        odds = xp.exp(-(start + step * nodes))
        x, weight = values_of(dist, side, odds / (1 + odds)), odds / (1 + odds) ** 2
        if power:
            terms = ((x - centre) * weight ** (1 / power) / unit) ** power
        else:
            terms = -(values_of(dist, "log_prob", x) + xp.log(unit)) * weight
            # A point that has rounded onto an end of the support has a weight of rounding's size.
            terms = xp.where(xp.isinf(terms) & (weight < _TOLERANCE), 0, terms)
        part = step * (fine * terms).sum(axis=0)
        error = abs(part - step * (coarse * terms[::2]).sum(axis=0))
        allowed = tolerance * (1 + abs(total) + abs(part))
        is_good = is_open & (error <= allowed) & xp.isfinite(part)

        total, start = xp.where(is_good, total + part, total), start + is_good * step
        # Only growth that does not slow, as that of a power law, shows that the integral diverges.
        early, late = terms[_COARSE] / terms[0], terms[-1] / terms[_COARSE]
        is_growing = xp.where(is_good, late >= (1 - 1e-9) * xp.maximum(early, 1), is_growing)
        is_spent = abs(terms[-1]) < 1e-3 * _TOLERANCE * (1 + abs(total))
        is_open = is_open & ~(is_good & is_spent & (start >= _NEAREST_END))
        is_at_limit = is_open & ((start >= _FARTHEST_END) | (~xp.isfinite(part) & (step <= 1)))
        diverges = is_at_limit & is_growing & is_unbounded & (power > 0)
        if (is_at_limit & ~diverges).any():
            break
        total, is_open = xp.where(diverges, total * math.inf, total), is_open & ~diverges
        step = step * xp.where(is_good, xp.where(error < allowed / 8, 3.0, 1.0), 0.25)
        step = xp.where(is_open, xp.minimum(step, _FARTHEST_END - start), 0)
    raise _refusal(name, "its integral does not settle within the range and precision of float64")


def _mode(dist: Any) -> Array:
    """The parent's, or else the end of higher density, unless a grid of points shows a better."""
    xp, own = dist._placement.xp, dist.distribution._statistic("mode")
    low, high = (values_of(dist, "quantile", p) for p in (0.0, 1.0))
    at_low, at_high = (values_of(dist, "log_prob", end) for end in (low, high))
    end = xp.where(at_low > at_high, low, high)
    is_flat = (at_low == at_high) & (low < high) & (not dist._is_discrete())
    is_inside = xp.asarray((own >= low) & (own <= high))
    grid = xp.arange(1, 64).reshape((-1,) + (1,) * len(dist.batch_shape)) / 64
    best = values_of(dist, "log_prob", values_of(dist, "quantile", grid)).max(axis=0)
    peak = xp.maximum(at_low, at_high)
    is_lesser = ~is_inside & (best > peak + 1e-9 * (1 + abs(values_of(dist, "log_mass", 0.0))))
    unless = raise_if(is_lesser, "Truncated.mode: the interval holds a lesser peak of the density")
    return xp.where(is_inside, own, xp.where(is_flat & xp.isnan(own), math.nan, end)) + unless
