"""Newton's method on a batch of small, independent likelihoods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from probops.backend.devices import Array
from probops.backend.matrices import cholesky, solve_triangular
from probops.fitting.links import Link, by_column
from probops.formula.loops import while_loop

RUNNING, CONVERGED, NO_MAXIMUM, STALLED = range(4)

_MOST_PASSES = 300
# What a step promises, in nats for each unit of an observation's mean weight.
_EXACT, _SETTLED, _NOISE = 1e-15, 1e-7, 1e-5
# On a logarithmic scale, no step is longer than this, and one that stays this long has no end.
_LONGEST, _RUNAWAY = 3.0, 0.3


class Slope(NamedTuple):
    """A log-likelihood, with its derivatives by each parameter times its `Link.slope` and unit."""

    level: Array
    gradient: Array
    hessian: Array


class Climb(NamedTuple):
    """The state of each member."""

    values: Array
    is_held: Array
    level: Array
    step: Array
    promise: Array
    """Twice what the whole step would gain if the likelihood were quadratic."""
    variance: Array
    is_concave: Array
    length: Array
    """The share of the step to try next."""
    status: Array

    def where(self, is_kept: Array, other: Climb) -> Climb:
        """This state for those members, and the other for the rest."""
        pairs = zip(self, other, strict=True)
        return Climb(*(np.where(is_kept.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs))


def climb(
    evaluate: Callable[[Array, Array], Slope],
    links: Sequence[Link],
    units: Array,
    values: Array,
    is_held: Array,
    first: Slope,
    weight: Array,
) -> Climb:
    """From `values`, where the slope is `first`. ``evaluate(values, members)`` gives others.

    `units` scale the parameters whose link is the identity. A parameter that runs off to an end
    of its domain is put there and held, if the end belongs to the domain.
    """
    is_natural = np.array([link.is_natural for link in links])

    def arrive(values: Array, is_held: Array, slope: Slope, earlier: Array) -> Climb:
        bend = np.where(is_held, 0, slope.gradient * by_column(Link.bend, links, values))
        hessian = slope.hessian + bend[..., None] * np.eye(len(links))
        step, promise, variance, is_concave = _solve(slope.gradient, hessian, is_held)
        gain = promise / weight
        is_running_off = (is_natural & (abs(step) > _RUNAWAY)).any(axis=-1)
        is_settled = (gain < _EXACT) | ((gain < _SETTLED) & (promise > earlier / 2))
        status = np.where(is_settled & ~is_running_off, CONVERGED, RUNNING)
        status = np.where((status == CONVERGED) & ~is_concave, STALLED, status)
        length = _LONGEST / np.maximum(np.abs(step * is_natural).max(axis=-1), _LONGEST)
        state = values, is_held, slope.level, step, promise, variance, is_concave, length
        return Climb(*state, np.where(np.isfinite(promise), status, STALLED))

    def advance(*state: Array) -> Climb:
        old = Climb(*state)
        u = by_column(Link.free, links, old.values) + old.length[:, None] * old.step * units
        values = np.where(old.is_held, old.values, by_column(Link.bound, links, u))
        is_flat = old.promise / weight < _SETTLED
        runs_off = is_natural & (abs(old.step) > _RUNAWAY) & is_flat[:, None]
        values = np.where(runs_off, by_column(Link.end, links, old.step > 0), values)
        has_no_end = (runs_off & np.isnan(values)).any(axis=-1)
        slope = evaluate(values, (old.status == RUNNING) & ~has_no_end)

        earlier = np.where(runs_off.any(axis=-1), np.inf, old.promise)
        new = arrive(values, old.is_held | runs_off, slope, earlier)
        rounding = 1e-13 * abs(old.level) + _SETTLED * weight * (old.promise < _SETTLED * weight)
        is_better = (slope.level >= old.level - rounding) & np.isfinite(slope.level + new.promise)
        is_spent = old.length * old.promise < _EXACT * weight
        is_near = old.is_concave & (old.promise < _NOISE * weight)
        status: Array = np.where(is_spent, np.where(is_near, CONVERGED, STALLED), RUNNING)
        status = np.where(runs_off.any(axis=-1), NO_MAXIMUM, status)
        return new.where(is_better, old._replace(length=old.length / 4, status=status))

    def is_running(*state: Array) -> Array:
        return Climb(*state).status == RUNNING

    start = arrive(values, is_held, first, np.inf)
    return Climb(*while_loop(is_running, advance, start, maximum_iterations=_MOST_PASSES))


def _solve(gradient: Array, hessian: Array, is_held: Array) -> tuple[Array, Array, Array, Array]:
    """Newton's step, uphill even where the likelihood is not concave, and the variances."""
    is_free = ~is_held[:, :, None] & ~is_held[:, None, :]
    information = np.where(is_free, -hessian, np.eye(is_held.shape[-1]))
    size = np.sqrt(abs(information.diagonal(0, -2, -1)))
    size = np.where(size > 0, size, 1)
    information = information / size[:, :, None] / size[:, None, :]
    # The inverse is vectors @ vectors.T. Eigenvalues are slow, and only a saddle needs them.
    lower, units = cholesky(information), np.eye(is_held.shape[-1])[:, None, :]
    vectors = np.moveaxis(solve_triangular(lower, units, lower=True), 0, -2)
    is_concave: Array = np.isfinite(vectors).all(axis=(-2, -1))
    is_saddle = ~is_concave & np.isfinite(information).all(axis=(-2, -1))
    values, axes = np.linalg.eigh(information[is_saddle])
    vectors[is_saddle] = axes / np.sqrt(np.maximum(abs(values), 1e-16))[:, None, :]
    vectors = vectors / size[:, :, None]
    along = np.einsum("bij,bi->bj", vectors, np.where(is_held, 0, gradient))
    step = np.where(is_held, 0, np.einsum("bij,bj->bi", vectors, along))
    variance = np.einsum("bij,bij->bi", vectors, vectors)
    return step, np.einsum("bj,bj->b", along, along), variance, is_concave
