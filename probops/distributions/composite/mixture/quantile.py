"""The quantiles of a mixture, which lie between those of its components."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

from probops.arrays.devices import FLOAT64, Array, cast
from probops.distributions.bisection import MARGIN, bisect, drift, middle
from probops.distributions.composite.parts import values_shape
from probops.distributions.staging import in_python, moving_as
from probops.formula import Expr, exp, expm1, isnan, log, log1p, minimum, where
from probops.formula.operations import scaled
from probops.kernels.rows import highest, look_up, mapped, summed
from probops.special.inversion import midpoint

if TYPE_CHECKING:
    from probops.distributions.composite.mixture.flat import FlatMixture

# Twice the halvings that close any bracket of floats, and as many of Newton's steps.
_MOST_STEPS = 300


def of(flat: FlatMixture, method: str, p: Array) -> Array:
    """``"quantile"`` or ``"isf"``, with the derivatives of the equation that it solves."""

    def search(owner: Any, p: Array) -> Array:
        return owner._flat.in_blocks(partial(_solve, owner._flat, method), p)

    def like() -> Array:
        xp, is_upper = flat.xp, method == "isf"
        low, high = (_bracket(flat, "quantile", xp.asarray(float(end)))[end] for end in (0, 1))
        ends = xp.where(p == is_upper, low, high)
        return xp.where((p > 0) & (p < 1), drift(flat.values, x, xp.log(p), is_upper), ends)

    x = in_python(search, flat.owner, [p], values_shape(flat.owner, p))
    return x if flat.owner._is_discrete() else moving_as(x, like)


def _solve(flat: FlatMixture, method: str, p: Array) -> Array:
    xp, p, sign = flat.xp, cast(p, FLOAT64), 1 if method == "quantile" else -1
    is_inner = (p > 0) & (p < 1)
    low, high = _bracket(flat, method, p)
    if flat.owner._is_discrete():
        low, _ = _bracket(flat, method, xp.where(is_inner, xp.minimum(p - sign * MARGIN * p, 1), p))
        tail = "cdf" if sign > 0 else "sf"
        inner = bisect(flat.owner, flat.values, tail, p, xp.where(is_inner, low, high), high)
    else:
        inner = _newton(flat, p, sign, xp.where(is_inner, low, high), high)
    return xp.where(xp.asarray(p == (sign < 0)), low, inner)


def nearest_atom(flat: FlatMixture, x: Array) -> Array:
    xp, atoms = flat.xp, flat.terms("nearest_atom", x)
    gaps = abs(atoms - x[..., None])
    gaps = xp.where(xp.isnan(gaps) | (flat.weights.log == -math.inf), math.inf, gaps)
    return look_up(xp.broadcast_to(atoms, gaps.shape), xp.asarray(gaps.argmin(axis=-1)))


def _bracket(flat: FlatMixture, method: str, p: Array) -> tuple[Array, Array]:
    xp, log_weights = flat.xp, flat.weights.log
    points = flat.terms(method, p) + 0 * flat.weights.probs
    low, high = (
        highest(xp.where(log_weights == -math.inf, -math.inf, q)) for q in (-points, points)
    )
    return (0 - low)[..., 0], high[..., 0]


def _newton(flat: FlatMixture, p: Array, sign: int, below: Array, above: Array) -> Array:
    x, is_open = mapped(middle, below, above, 0.0)
    x, last, earlier = flat.xp.where(is_open > 0, x, above), math.inf, math.inf
    for _ in range(_MOST_STEPS):
        if not (is_open > 0).any():
            return x
        terms = flat.terms("log_cdf" if sign > 0 else "log_sf", x)
        sums = [total[..., 0] for total in summed(_split, terms, flat.weights.probs)]
        state = x, below, above, last, earlier, is_open
        x, below, above, last, earlier, is_open = mapped(
            _improve, *state, p, sign, flat.values("log_prob", x), *sums
        )
    return flat.xp.where(is_open > 0, math.nan, x)


def _split(log_tail: Expr, weight: Expr) -> tuple[Expr, ...]:
    """Each tail as 0 or 1 and a small part, which a sum of the tails would lose between peaks."""
    is_full = log_tail > -math.log(2)
    gained, lost = where(is_full, 0, exp(log_tail)), where(is_full, -expm1(log_tail), 0)
    full, empty = where(is_full, weight, 0), where(is_full, 0, weight)
    return full, empty, scaled(weight, gained), scaled(weight, lost)


def _improve(
    x: Expr,
    below: Expr,
    above: Expr,
    last: Expr,
    earlier: Expr,
    is_open: Expr,
    p: Expr,
    sign: Expr,
    log_density: Expr,
    full: Expr,
    empty: Expr,
    gained: Expr,
    lost: Expr,
) -> tuple[Expr, ...]:
    """Newton's step on the smaller log tail, or bisection unless the steps shrink fast."""
    is_small, target = p <= 0.5, minimum(p, 1 - p)
    whole = where(is_small, full, empty)
    small = where(is_small, gained - lost, lost - gained)
    tail, excess = whole + small, (whole - target) + small
    residual = where(abs(excess) < target / 2, log1p(excess / target), log(tail) - log(target))
    residual *= where(is_small, sign, -sign)
    below, above = where(residual < 0, x, below), where(residual < 0, above, x)

    step = -residual * exp(log(tail) - log_density)
    moved = x + step
    # The error after a step is about its square, in units over which the small parts change.
    is_close = (abs(excess) < 1e-9 * (gained + lost)) & (moved >= below) & (moved <= above)
    is_close &= log_density > -math.inf
    is_better = (abs(step) < earlier / 2) & (moved > below) & (moved < above)
    middle = midpoint(below, above, math.ulp(0))
    is_closed = ~((middle > below) & (middle < above))
    new = where(is_close | is_better, moved, where(is_closed, above, middle))
    new = where(is_open > 0, where(isnan(residual), residual, new), x)
    goes_on = (is_open > 0) & ~(is_close | is_closed | isnan(new))
    return new, below, above, abs(new - x), last, where(goes_on, 1, 0)
