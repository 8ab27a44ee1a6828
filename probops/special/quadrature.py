"""Rules for integrals inside a formula."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from probops.formula.control import while_loop
from probops.formula.derivatives import frozen
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import exp, fma, negligible, where

Rule = tuple[Sequence[float], Sequence[float]]

_NODES_PER_TURN = 4
# The trapezoidal rule's error is about the square of the last change.
_LAST_CHANGE = 1e-8
# In widths of the peak: how far the nodes stay evenly spaced.
_EVEN = 4
_MOST_NODES = 2**14


@cache
def legendre(nodes: int) -> Rule:
    """Gauss's nodes and weights for a mean over the interval from 0 to 1."""
    x, weights = np.polynomial.legendre.leggauss(nodes)
    return ((1 + x) / 2).tolist(), (weights / 2).tolist()


@cache
def clenshaw_curtis(intervals: int) -> list[float]:
    """The weights for a mean over Chebyshev's extreme points."""
    degrees = np.arange(intervals + 1)
    means = np.array([0 if n % 2 else 1 / (1 - n * n) for n in degrees])
    return np.linalg.solve(np.cos(np.outer(degrees, degrees) * np.pi / intervals), means).tolist()


def entry(values: Sequence[Value], index: Expr) -> Expr:
    """One of these values. A formula cannot index, so it selects."""
    chosen = as_expr(values[0])
    for i, value in enumerate(values[1:], 1):
        chosen = where(index == i, value, chosen)
    return chosen


def gauss_legendre(nodes: int, index: Expr) -> tuple[Expr, Expr]:
    """One node of `legendre`, and its weight."""
    return entry(legendre(nodes)[0], index), entry(legendre(nodes)[1], index)


def weighted_sum(function: Callable[[Expr], Expr], rule: Rule) -> Expr:
    """Over a rule's nodes, four at a time, which keeps both the code and the selections short."""

    def add(turn: Expr, total: Expr) -> tuple[Expr, Expr]:
        for first in range(_NODES_PER_TURN):
            node, weight = (entry(own[first::_NODES_PER_TURN], turn) for own in rule)
            total = fma(weight, function(node), total)
        return turn + 1, total

    turns = len(rule[0]) // _NODES_PER_TURN
    return while_loop(lambda *_: True, add, (0, 0), maximum_iterations=turns)[1]


def peaked_integral(function: Callable[[Expr], Expr], width: Expr) -> Expr:
    """Over the line, of a positive analytic function with one peak, within a few widths of 0.

    It halves the step of the trapezoidal rule until that settles, and is NaN if it does not. Far
    from 0 the nodes spread out as a sinh does.
    """
    unit = _EVEN * frozen(width)

    def add(t: Expr, step: Expr, total: Expr, earlier: Expr, _: Expr) -> tuple[Expr, ...]:
        growth = exp(t)
        term = function(unit / 2 * (growth - 1 / growth)) * (growth + 1 / growth)
        total = total + term
        # The first pass takes every multiple of the step, and later ones the odd multiples.
        stride = where(earlier == 0, step, 2 * step)
        is_spent = negligible(term, total) & (abs(t) > 1)
        ends_pass = is_spent & (t < 0)
        value = total * step
        is_done = ends_pass & ~(abs(value - earlier) > _LAST_CHANGE * value)
        turned = where(t < 0, step / 2, -step)
        return (
            where(is_spent, turned, t + where(t < 0, -stride, stride)),
            where(ends_pass & ~is_done, step / 2, step),
            total,
            where(ends_pass, frozen(value), earlier),
            is_done,
        )

    _, step, total, _, is_done = while_loop(
        lambda *state: ~state[-1],
        add,
        (0, 0.5 / _EVEN, 0, 0, False),
        maximum_iterations=_MOST_NODES,
    )
    return where(is_done, total * step * (unit / 2), math.nan)
