"""The normal probability of a wedge, which is what Owen's T function leaves of a tail."""

import math
from functools import cache

import numpy as np

from probops.formula.control import cond
from probops.formula.functions import erf, mills
from probops.formula.graph import Expr
from probops.formula.operations import exp, fma, limit_product, log, sqrt, where
from probops.special.quadrature import Rule, legendre, weighted_sum

# From this height of its vertex, Laguerre's rule gives the wedge to rounding.
_HIGH = 2.6


def wedge(h: Expr, a: Expr) -> tuple[Expr, Expr]:
    """``2 P(X > h, Y > a X)`` for standard normals and ``h, a >= 0``: an exponent and a factor."""
    k = limit_product(h, a)

    def by_laguerre() -> tuple[Expr, Expr]:
        """In the growth of half the squared distance from the origin."""
        square = h * h + k * k
        outer, inner = 2 / square, 2 / (k * k)
        mean = weighted_sum(lambda w: 1 / (fma(w, outer, 1) * sqrt(fma(w, inner, 1))), _laguerre())
        return -square / 2 - log(k), mean * where(square < math.inf, h / square, 1) / math.pi

    def by_owen() -> tuple[Expr, Expr]:
        """Owen's (1956) T, whose two arguments trade places where the edge is steep."""
        is_steep = a > 1
        far, near, slant = where(is_steep, k, h), where(is_steep, h, k), where(is_steep, 1 / a, a)
        nodes, weights = legendre(24)
        rule = [(2 * x - 1) ** 2 for x in nodes[12:]], weights[12:]
        mean = weighted_sum(lambda t: exp(-0.5 * near * near * t) / fma(slant * slant, t, 1), rule)
        twice_t, tail = mean * slant * (2 / math.pi), mills(far)
        factor = where(is_steep, twice_t - tail * erf(h / math.sqrt(2)), tail - twice_t)
        return -0.5 * far * far, where(far < 1e19, factor, 1)

    return cond(k > _HIGH, by_laguerre, by_owen)


@cache
def _laguerre() -> Rule:
    """Without the last nodes, whose weights are below rounding."""
    nodes, weights = np.polynomial.laguerre.laggauss(28)
    return nodes[:20].tolist(), weights[:20].tolist()
