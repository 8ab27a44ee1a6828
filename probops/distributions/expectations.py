"""Expectations that have no closed form, to a stated tolerance or not at all.

An integral is that of the quantile function, which has no peak to miss and no scale to guess. Over
the log odds of the probability, a heavy tail or a pole is an exponential, which can be followed to
the end of the floats and summed beyond it.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import FLOAT64, Array, move
from probops.arrays.inputs import as_operand
from probops.distributions.composite.parts import values_of
from probops.distributions.staging import in_python, moving_as, raise_if
from probops.formula import Expr, cond, exp, log, where
from probops.formula.operations import copysign
from probops.graph.control import repeat
from probops.graph.operations import filled, frozen, lift
from probops.kernels.layout import Sizes
from probops.kernels.rows import mapped, weighted
from probops.shapes import ShapeError
from probops.shapes.spec import is_traced
from probops.special.quadrature import clenshaw_curtis
from probops.special.ufuncs import UFUNCS
from probops.special.units import log_distance

Term = Callable[[Array, Array], Array]
"""A function at points, times their weights. Its arrays have nodes on axes before the batch's."""

TOLERANCE = 1e-10
"""Relative to the mean of the function's absolute value."""

_EPS = sys.float_info.epsilon
# An integral runs at least this far and at most this far.
_NEAREST_END, _FARTHEST_END = 40, 700
# From here on, a term that is not finite is put down to the range of the floats.
_FAR = 25
_PANEL_TOLERANCE, _MOST_PANELS = 1e-13, 2000
# The intervals of the coarser rule, and the first panel, which it can just do.
_COARSE, _FIRST_PANEL = 32, 6
# The first for a rough function, which keeps the nodes within 1/2000 of each other in probability.
_ROUGH_PANEL = 0.08
# A sum ends once the tail and the terms have these shares, and becomes an integral after so many.
_LAST_TAIL, _LAST_SHARE, _MOST_ATOMS = 1e-40, 1e-20, 2**20
# Log masses below this are about to underflow, and must not pass for the end of the support.
_UNDERFLOW = -690
# For traces: the nodes on each side, out to a tail of 1e-100, and the atoms in a block.
_NODES, _SPACING, _BLOCK = 640, 1 / 128, 1024


class Rule(NamedTuple):
    """How to average a `Term` over a distribution whose batch broadcasts to `batch`."""

    owner: str
    batch: Sizes
    floor: float = 0
    """A size beside which errors count as small, whatever the function's own."""
    is_traced: bool = False
    is_rough: bool = False
    """Whether the function is a user's, and so may hide a narrow feature between two nodes."""

    def __call__(self, dist: Any, term: Term) -> Array:
        if self.is_traced:
            return (_traced_sum if dist._is_discrete() else _traced_integral)(dist, term, self)
        return (_sum if dist._is_discrete() else _integral)(dist, term, self)

    def leading(self, xp: Any, nodes: Any) -> Array:
        return xp.asarray(nodes, float).reshape((-1,) + (1,) * len(self.batch))

    def refusal(self) -> str:
        hint = ". If there is a kink, an uncompiled call can follow it" if self.is_traced else ""
        return (
            f"{self.owner}: the quadrature does not settle to {TOLERANCE:g} within the range and "
            f"precision of float64; estimate it from sample(){hint}"
        )


def expect(dist: Any, function: Callable[[Array], Any]) -> Array:
    """Of a user's function. It may close over traced values."""
    owner, xp = f"{type(dist).__name__}.expect", dist._placement.xp
    batch = tuple(dist.batch_shape)

    def term(x: Array, weight: Array) -> Array:
        try:
            values = as_operand(function(x), f"{owner}: what function returns").array
        except (TypeError, ValueError, IndexError) as error:
            error.add_note(f"{owner} passes function an array of floats; see np.vectorize.")
            raise
        if values.shape not in ((), x.shape):
            raise ShapeError(
                f"{owner}: function must act on each element, but for points of shape {x.shape} it "
                f"returns shape {values.shape}"
            )
        return weighted(weight, values if is_traced(values) else move(values, dist.device))

    if 0 in batch:
        return xp.zeros(batch)
    centre = values_of(dist, "quantile", 0.5)[None]
    is_staged = dist._is_traced or is_traced(term(centre, xp.ones(())))
    return dist._average(term, Rule(owner, batch, is_traced=is_staged, is_rough=True))


def statistic(dist: Any, name: str | float) -> Array:
    """A moment or the entropy by name, or a raw moment by its order."""
    return mean_by(dist, name if isinstance(name, str) else "moment", partial(_statistic, name))


def mean_by(dist: Any, method: str, compute: Callable[[Rule, Any], Array]) -> Array:
    """In a trace the value is still the adaptive rule's; a fixed rule gives the derivatives."""
    batch = tuple(dist.batch_shape)
    if 0 in batch:
        return dist._placement.xp.zeros(batch)
    rule = Rule(f"{type(dist).__name__}.{method}", batch, floor=1)
    value = in_python(partial(compute, rule), dist, [], batch)
    return moving_as(value, lambda: compute(rule._replace(is_traced=True), dist))


def _statistic(name: str | float, rule: Rule, dist: Any) -> Array:
    xp = dist._placement.xp
    if not isinstance(name, str):
        return dist._average(partial(_power, name, 0, 1), rule._replace(floor=rule.is_traced))
    centre, unit = _centre_and_unit(dist)

    def about(point: Array, order: int) -> Array:
        def compute() -> Array:
            return dist._average(partial(_power, order, point, unit), own)

        # Counts can be all but in one place, and then have moments far below their unit's.
        own = rule._replace(floor=rule.is_traced or not dist._is_discrete())
        return compute() if rule.is_traced else dist._remember(("moment", order), compute)

    if name == "entropy":
        return dist._average(partial(_surprisal, dist), rule)
    shift = about(centre, 1)
    if name == "mean":
        return centre + unit * shift
    offset = shift if rule.is_traced else xp.where(xp.isfinite(shift), shift, 0)
    mean = centre + unit * offset
    # The mean as it is rounded leaves a first moment.
    rest = offset - (mean - centre) / unit
    second = about(mean, 2) - rest * rest
    if name in ("variance", "stddev"):
        second = xp.where(xp.isnan(shift), math.nan, second)
        return second * unit * unit if name == "variance" else xp.sqrt(second) * unit
    third = about(mean, 3) - 3 * rest * second - rest**3
    if name == "skewness":
        return third / second / xp.sqrt(second)
    fourth = about(mean, 4) - 4 * rest * xp.where(xp.isfinite(third), third, 0)
    return (fourth - rest * rest * (6 * second + rest * rest)) / second / second - 3


def _quartiles(dist: Any) -> Array:
    xp = dist._placement.xp
    levels = xp.asarray([0.25, 0.5, 0.75]).reshape((3,) + (1,) * len(dist.batch_shape))
    return xp.broadcast_to(dist._points(levels, xp.zeros(())), (3, *dist.batch_shape))


def _centre_and_unit(dist: Any) -> tuple[Array, Array]:
    xp = dist._placement.xp
    # A trace needs no derivative of these, and the kernel that finds them is compiled already.
    low, centre, high = in_python(_quartiles, dist, [], (3, *dist.batch_shape))
    least = xp.maximum(_EPS * abs(centre), sys.float_info.min)
    if dist._is_discrete() or dist._has_atom():
        least = xp.where(centre == 0, 1.0, xp.minimum(abs(centre), 1.0))
    return centre, xp.where(high > low, high / 2 - low / 2, least)


def _power(order: float, centre: Array, unit: Array, x: Array, weight: Array) -> Array:
    return mapped(_weighted_power, x, weight, centre, unit, float(order))[0]


def _weighted_power(x: Expr, weight: Expr, centre: Expr, unit: Expr, order: Expr) -> tuple[Expr]:
    """The power may be out of range where its product is not."""
    z = (x - centre) / unit
    plain = UFUNCS["power"](z, order)

    def by_logs() -> Expr:
        return copysign(exp(log(weight) + order * (log_distance(x, centre) - log(unit))), plain)

    return (where(weight == 0, 0, cond(abs(plain) == math.inf, by_logs, lambda: weight * plain)),)


def _surprisal(dist: Any, x: Array, weight: Array) -> Array:
    xp, terms = dist._placement.xp, weighted(weight, -values_of(dist, "log_prob", x))
    # A point that has rounded onto an end of the support has a weight of rounding's size.
    return xp.where(xp.isinf(terms) & (weight < _PANEL_TOLERANCE), 0, terms)


def _points(dist: Any, p: Array, upper: bool, rule: Rule) -> Array:
    xp = dist._placement.xp
    points = dist._points(xp.asarray(p), xp.asarray(float(upper)))
    return xp.broadcast_to(points, (len(p), *rule.batch))


def _integral(dist: Any, term: Term, rule: Rule) -> Array:
    xp, (centre, unit) = dist._placement.xp, _centre_and_unit(dist)
    # Quantiles are only as good as their own rounding.
    noise = 16 * _EPS * abs(centre) / unit + dist._quantile_noise()

    def side(upper: bool) -> Array:
        def terms(s: Array) -> Array:
            odds = xp.exp(-s)
            return term(_points(dist, odds / (1 + odds), upper, rule), odds / (1 + odds) ** 2)

        end = _points(dist, rule.leading(xp, 0.0), upper, rule)
        has_pole = xp.isinf(end) | xp.isinf(term(end, xp.asarray(math.exp(-_FARTHEST_END))))
        return _outwards(xp, terms, 0 * centre, noise, has_pole[0], rule)

    return side(False) + side(True)


def _outwards(
    xp: Any,
    terms_at: Callable[[Array], Array],
    total: Array,
    noise: Array,
    may_diverge: Array,
    rule: Rule,
    origin: float = 0,
) -> Array:
    """`total` plus an integral from 0 to infinity, along which each member has panels of its own.

    Two nested rules check a panel. They include its ends, so that no kink can hide beside one.
    """
    nodes = rule.leading(xp, np.sin(np.arange(2 * _COARSE + 1) * np.pi / (4 * _COARSE)) ** 2)
    fine, coarse = (rule.leading(xp, clenshaw_curtis(n)) for n in (2 * _COARSE, _COARSE))
    zeros = xp.zeros(rule.batch)
    total, start, step, doubt = total + zeros, zeros, zeros + _FIRST_PANEL, zeros
    size, is_open, is_growing = abs(total), xp.asarray(xp.isfinite(total)), zeros > 0
    rough, beyond, beyond_doubt = zeros, zeros, zeros + math.inf
    for _ in range(_MOST_PANELS):
        if not is_open.any():
            break
        if rule.is_rough and not origin:
            step = xp.minimum(step, _ROUGH_PANEL * xp.exp(start / 2))
        terms = terms_at(start + step * nodes)
        part, bulk = (step * (fine * own).sum(axis=0) for own in (terms, abs(terms)))
        error = abs(part - step * (coarse * terms[::2]).sum(axis=0))
        # A panel that fails still shows the size that errors beside a kink are measured by.
        rough = xp.where(xp.isfinite(bulk), xp.maximum(rough, bulk), rough)
        allowed = (_PANEL_TOLERANCE + noise) * (rule.floor + size + bulk + rough / 16)
        # At a jump, the panel shrinks to nothing.
        is_forced = (error > allowed) & (step < 16 * _EPS * (1 + start))
        is_good = is_open & ((error <= allowed) | is_forced) & xp.isfinite(part)
        total, size = xp.where(is_good, total + part, total), xp.where(is_good, size + bulk, size)
        start, doubt = start + is_good * step, xp.where(is_good & is_forced, doubt + error, doubt)

        # Growth that does not slow shows a divergence, and a steady decay gives the rest.
        early, late = xp.log(terms[_COARSE] / terms[0]), xp.log(terms[-1] / terms[_COARSE])
        is_growing = xp.where(is_good, late >= xp.maximum(early, 0) - 1e-9, is_growing)
        rest, is_long = -terms[-1] * step / 2 / late, is_good & (step >= 4)
        beyond = xp.where(is_long, total + rest, beyond)
        drift = abs(rest * (late - early) / late) * (1 + 4 / abs(late))
        beyond_doubt = xp.where(is_long, xp.where(late < 0, drift, math.inf), beyond_doubt)

        is_spent = abs(terms[-1]) < 1e-3 * _PANEL_TOLERANCE * size
        is_at_limit = is_open & ((start >= _FARTHEST_END) | (~xp.isfinite(part) & (step <= 0.25)))
        is_open = is_open & ~is_at_limit & ~(is_good & is_spent & (start >= _NEAREST_END))
        if is_at_limit.any():
            last = abs(xp.where(is_good, terms[-1], terms[0]))
            is_far = start + origin > _FAR
            is_left = is_at_limit & ~((last <= _PANEL_TOLERANCE * (rule.floor + size)) & is_far)
            diverges = is_left & is_growing & may_diverge
            is_summed = is_left & ~diverges & (beyond_doubt <= TOLERANCE * abs(beyond))
            is_nan = is_left & ~diverges & ~is_summed & xp.isnan(terms).any(axis=0) & ~is_far
            if (is_left & ~(diverges | is_summed | is_nan)).any():
                raise NotImplementedError(rule.refusal())
            total = xp.where(
                diverges, xp.sign(terms[0]) * math.inf, xp.where(is_summed, beyond, total)
            )
            total = xp.where(is_nan, math.nan, total)
        step = step * xp.where(
            is_good, xp.where((error <= allowed / 8) | is_forced, 3.0, 1.0), 0.25
        )
        step = xp.where(is_open, xp.minimum(step, _FARTHEST_END - start), 0)
    if is_open.any() or (doubt > TOLERANCE * (rule.floor + size)).any():
        raise NotImplementedError(rule.refusal())
    return total


def _atoms(dist: Any, term: Term, numbers: Array, rule: Rule) -> tuple[Array, ...]:
    """The terms of the atoms with these numbers, the atoms, and their log masses."""
    kernel = dist._kernel("_traced_numbered", 1, dist._placement)
    x, log_mass = kernel.map([numbers], (len(numbers), *rule.batch), FLOAT64)
    return term(x, dist._placement.xp.exp(log_mass)), x, log_mass


def _sum(dist: Any, term: Term, rule: Rule) -> Array:
    """Outwards from the median. Far out, the terms vary slowly enough to be joined by lines."""
    xp, middle = dist._placement.xp, values_of(dist, "position", _centre_and_unit(dist)[0])
    most = max(2**22 // math.prod(rule.batch), 64)

    def side(sign: int) -> Array:
        def at(offsets: Array) -> tuple[Array, ...]:
            return _atoms(dist, term, middle + sign * offsets, rule)

        def joined(s: Array) -> Array:
            offset = done * xp.exp(s)
            (left, _, level), (right, *_) = (at(xp.floor(offset) + k) for k in (0, 1))
            terms = offset * (left + offset % 1 * (right - left))
            is_lost = (level < _UNDERFLOW) & (level > _UNDERFLOW - 60)
            return xp.where(is_left, xp.where(is_lost, math.nan, terms), 0)

        total, size, done = 0 * middle, 0, int(sign < 0)
        while True:
            terms, x, level = at(rule.leading(xp, done + xp.arange(min(max(done, 64), most))))
            total, size = total + terms.sum(axis=0), size + abs(terms).sum(axis=0)
            done += len(x)
            if ((level < _UNDERFLOW) & (abs(terms) > TOLERANCE * (rule.floor + size))).any():
                raise NotImplementedError(rule.refusal())
            tail = values_of(dist, "sf" if sign > 0 else "cdf", x[-1])
            is_spent = (tail < _LAST_TAIL) & (abs(terms[-8:]).max(axis=0) < _LAST_SHARE * size)
            is_past_end = (x[-1] == x[-2]) & (level[-1] == -math.inf)
            is_left = (tail > 0) & ~(is_spent | is_past_end) & xp.isfinite(total)
            if not is_left.any():
                return total
            if done >= _MOST_ATOMS:
                half = at(rule.leading(xp, done))[0][0] / 2 * is_left
                return _outwards(xp, joined, total + half, TOLERANCE / 10, is_left, rule, _FAR)

    return side(1) + side(-1)


def _traced_integral(dist: Any, term: Term, rule: Rule) -> Array:
    """By the tanh-sinh rule over the probability, checked against every other node."""
    steps = rule.leading(np, np.arange(_NODES) * _SPACING)
    p = 1 / (1 + np.exp(np.pi * np.sinh(steps)))
    weights = _SPACING * np.pi * np.cosh(steps) * p * (1 - p) * np.where(steps > 0, 1, 0.5)
    if (kink := dist._kink()) is None:
        levels, sides, shares = p, rule.leading(np, [0, 1])[:, None], [1.0, 1.0]
    else:
        levels, sides, shares = _around(dist, kink, p, rule)
    points = np.broadcast_to(dist._points(levels, sides), (len(shares), _NODES, *rule.batch))
    terms = np.stack([term(x, share * weights) for x, share in zip(points, shares, strict=True)])
    terms = np.where(np.isfinite(terms) | (weights > _PANEL_TOLERANCE), terms, 0)
    total, size = terms.sum(axis=(0, 1)), abs(terms).sum(axis=(0, 1))
    error = abs(total - 2 * terms[:, ::2].sum(axis=(0, 1))) + abs(terms[:, -1]).sum(axis=0)
    if rule.floor:  # For derivatives alone, which a tail that is cut short makes NaN.
        return total * np.where(abs(terms[:, -1]).sum(axis=0) > TOLERANCE * size, math.nan, 1)
    return total + raise_if(error > TOLERANCE * size, rule.refusal())


def _around(dist: Any, kink: Array, p: Array, rule: Rule) -> tuple[Array, Array, list[Array]]:
    """For the rule on each side of a kink: its nodes' lesser tails and sides, and its share."""
    below, above = (
        np.broadcast_to(frozen(lift(values_of(dist, tail, kink))), rule.batch)
        for tail in ("cdf", "sf")
    )
    is_inside = np.minimum(below, above) > _LAST_TAIL
    below, above = (np.where(is_inside, share, 0.5) for share in (below, above))
    lower = np.stack([below * p, below * (1 - p), below + above * p, below + above * (1 - p)])
    upper = np.stack([above + below * (1 - p), above + below * p, above * (1 - p), above * p])
    return np.minimum(lower, upper), 1.0 * (upper < lower), [below, below, above, above]


def _traced_sum(dist: Any, term: Term, rule: Rule) -> Array:
    """Between two far quantiles, a block at a time."""
    first, last = (
        frozen(lift(values_of(dist, "position", values_of(dist, side, _LAST_TAIL))))
        for side in ("quantile", "isf")
    )
    offsets = rule.leading(np, np.arange(_BLOCK))

    def add(carry: list[Array], _: Any) -> Any:
        terms = _atoms(dist, term, carry[1] + offsets, rule)[0]
        sums = carry[2] + terms.sum(axis=0), carry[3] + abs(terms).sum(axis=0), abs(terms[-1])
        return [(carry[1] + _BLOCK <= last + 2).any(), carry[1] + _BLOCK, *sums], []

    carry = [(first <= last).any(), first - 2, *[filled(rule.batch, 0)] * 3]
    is_left, _, total, size, edge = repeat(add, carry, [], 2**24 // _BLOCK, is_while=True)[0]
    return total + raise_if(is_left | (edge > _EPS * size), rule.refusal())
