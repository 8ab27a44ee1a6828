"""Newton's method on a batch of small, independent likelihoods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.matrices import cholesky, solve_triangular
from probops.fitting.links import Link, by_column
from probops.formula.loops import while_loop

RUNNING, CONVERGED, NO_MAXIMUM, STALLED = range(4)

_MOST_PASSES, _APPEAL_PASSES = 300, 20
# Of the decrement, in nats for each unit of weight.
_EXACT, _SETTLED, _NOISE = 1e-15, 1e-7, 1e-5
# On a logarithmic scale, no step is longer than this, and one that stays this long has no end.
_LONGEST, _RUNAWAY = 3.0, 0.3
# And one shorter than this goes nowhere.
_CRAWL = 1e-3
# Up an exponential tail, each step multiplies the variance by e.
_FADING = 2.0
# Beside an inflection, some variance is inflated by more than this.
_INFLATED = 1e3


class Slope(NamedTuple):
    """A log-likelihood, with its derivatives by each parameter times its `Link.slope` and unit."""

    level: Array
    gradient: Array
    hessian: Array


Evaluate = Callable[[Array, Array], Slope]
"""The slope at a row of values for each member. Only the members that a mask names need theirs."""


class State(NamedTuple):
    """The state of each member."""

    values: Array
    is_held: Array
    level: Array
    step: Array
    decrement: Array
    """Newton's decrement, squared: twice the step's gain if the likelihood were quadratic."""
    covariance: Array
    inflation: Array
    """Each variance over what it would be if the other parameters were known."""
    is_concave: Array
    is_leaving: Array
    """Which parameters would run off, if the likelihood were flat."""
    length: Array
    """The share of the step to try next."""
    status: Array

    def where(self, is_kept: Array, other: State) -> State:
        """This state for those members, and the other for the rest."""
        pairs = zip(self, other, strict=True)
        return State(*(np.where(is_kept.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs))


def maximise(
    evaluate: Evaluate,
    links: Sequence[Link],
    units: Array,
    weight: Array,
    values: Array,
    is_held: Array,
    first: Slope,
    is_appeal: bool = False,
) -> State:
    """From `values`, where the slope is `first`. `weight` is each member's `unit_weight`.

    `units` scale the parameters whose link is the identity. A parameter that runs off to an end
    of its domain is put there and held, if the end belongs to the domain. A very flat maximum
    looks the same on the way. So an appeal goes on for a few passes, and accepts nothing but
    the quadratic convergence that only a maximum gives.
    """
    is_natural = np.array([link.is_natural for link in links])

    def arrive(values: Array, is_held: Array, slope: Slope, earlier: Array, before: Array) -> State:
        """`earlier` and `before` are the last point's decrement and variances."""
        bend = np.where(is_held, 0, slope.gradient * by_column(Link.bend, links, values))
        hessian = slope.hessian + bend[..., None] * np.eye(len(links))
        step, decrement, covariance, is_concave = newton_step(slope.gradient, hessian, is_held)
        variance = covariance.diagonal(0, -2, -1)
        if (decrement > earlier / 2).any():
            # Far from 0, the float nearest to a location's maximum may still have a slope.
            rounding = -hessian.diagonal(0, -2, -1) * np.spacing(abs(values)) / units
            is_nearest = ~is_natural & (abs(slope.gradient) <= rounding / 2)
            if (is_nearest & ~is_held).any():
                step, decrement, *_ = newton_step(slope.gradient, hessian, is_held | is_nearest)
        gain = decrement / weight
        # Where a likelihood levels off as a tail does, each step takes a share of its decrement and
        # of its curvature. Near a maximum the first vanishes and the second stays.
        is_levelling = (earlier < _SETTLED * weight) & (decrement > earlier / 10)
        is_fading = is_levelling[:, None] & (variance > _FADING * before)
        is_leaving = (is_natural & (abs(step) > _RUNAWAY)) | is_fading
        # A decrement that stops shrinking is rounding, unless the steps crawl on up a curved ridge.
        longest = np.abs(step * is_natural).max(axis=-1)
        is_noise = (gain < _SETTLED) & (decrement > earlier / 2) & (longest < _CRAWL)
        is_settled = (gain < _EXACT) | is_noise
        if is_appeal:
            is_quadratic = (decrement < earlier / 1000) & (earlier < np.inf)
            is_settled = (gain < _SETTLED) & is_quadratic & (longest < _CRAWL)
        status = np.where(is_settled & ~is_leaving.any(axis=-1), CONVERGED, RUNNING)
        status = np.where((status == CONVERGED) & ~is_concave, STALLED, status)
        length = _LONGEST / np.maximum(longest, _LONGEST)
        status = np.where(np.isfinite(decrement), status, STALLED)
        inflation = np.where(is_held, 1, variance * abs(hessian.diagonal(0, -2, -1)))
        newton = step, decrement, covariance, inflation, is_concave
        return State(values, is_held, slope.level, *newton, is_leaving, length, status)

    def advance(*state: Array) -> State:
        old = State(*state)
        u = by_column(Link.free, links, old.values) + old.length[:, None] * old.step * units
        values: Array = np.where(old.is_held, old.values, by_column(Link.bound, links, u))
        runs_off = old.is_leaving & (old.decrement / weight < _SETTLED)[:, None]
        runs_off &= not is_appeal
        values = np.where(runs_off, by_column(Link.end, links, old.step > 0), values)
        has_no_end = (runs_off & np.isnan(values)).any(axis=-1)
        slope = evaluate(values, (old.status == RUNNING) & ~has_no_end)

        earlier = np.where(runs_off.any(axis=-1), np.inf, old.decrement)
        variances = old.covariance.diagonal(0, -2, -1)
        new = arrive(values, old.is_held | runs_off, slope, earlier, variances)
        rounding = 1e-13 * abs(old.level) + _SETTLED * weight * (old.decrement < _SETTLED * weight)
        is_better = (slope.level >= old.level - rounding) & np.isfinite(slope.level + new.decrement)
        is_spent = old.length * old.decrement < _EXACT * weight
        is_near = old.is_concave & (old.decrement < _NOISE * weight)
        ending = np.where(is_near & (not is_appeal), CONVERGED, STALLED)
        status = np.select([runs_off.any(axis=-1), is_spent], [NO_MAXIMUM, ending], RUNNING)
        return new.where(is_better, old._replace(length=old.length / 4, status=status))

    def is_running(*state: Array) -> Array:
        return State(*state).status == RUNNING

    start = arrive(values, is_held, first, np.inf, np.inf)
    passes = _APPEAL_PASSES if is_appeal else _MOST_PASSES
    return State(*while_loop(is_running, advance, start, maximum_iterations=passes))


def only(evaluate: Evaluate, values: Array, is_wanted: Array) -> Slope:
    """A first slope from which the other members stop at once."""
    slope = evaluate(values, is_wanted)
    return slope._replace(gradient=np.where(is_wanted[:, None], slope.gradient, np.nan))


def past_inflections(
    evaluate: Evaluate, links: Sequence[Link], units: Array, weight: Array, state: State
) -> tuple[Array, Array]:
    """Which members have a higher point along an all but flat direction, and the values there.

    Newton's method creeps up to an inflection as it does to a maximum.
    """
    is_suspect = (state.inflation.max(axis=-1) > _INFLATED) & (state.status != NO_MAXIMUM)
    best, level = state.values, state.level + _SETTLED * weight + 1e-12 * abs(state.level)
    if not is_suspect.any():
        return is_suspect, best
    rows, worst = np.arange(len(best)), state.inflation.argmax(axis=-1)
    size = np.sqrt(state.covariance[rows, worst, worst] * state.inflation[rows, worst] / weight)
    way, u = state.covariance[rows, worst] / size[:, None], by_column(Link.free, links, best)
    for side in (1, -1):
        is_open = is_suspect
        for length in side * 2.0 ** np.arange(-4, 10):
            values = by_column(Link.bound, links, u + length * way * units)
            values = np.where(state.is_held, state.values, values)
            found = evaluate(values, is_open).level
            is_higher = is_open & (found > level) & np.isfinite(found)
            best = np.where(is_higher[:, None], values, best)
            level = np.where(is_higher, found, level)
            if not (is_open := is_open & (found > state.level - 1e-3 * weight)).any():
                break
    return is_suspect & (best != state.values).any(axis=-1), best


def newton_step(
    gradient: Array, hessian: Array, is_held: Array
) -> tuple[Array, Array, Array, Array]:
    """The step, uphill even at a saddle; its decrement; the covariance; whether it is concave."""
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
    covariance = np.einsum("bij,bkj->bik", vectors, vectors)
    return step, np.einsum("bj,bj->b", along, along), covariance, is_concave
