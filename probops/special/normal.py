"""The tails of the standard normal distribution, and their inverse."""

from probops.formula.control import cond
from probops.formula.functions import mills, normal_factor
from probops.formula.graph import Expr, Value
from probops.formula.operations import (
    divided_difference,
    folded,
    log,
    log1p,
    minimum,
    rational,
    sqrt,
    where,
)
from probops.formula.tables import MILLS
from probops.special import tables
from probops.special.tail import Tail


def normal_tail(z: Expr) -> Tail:
    return Tail(z > 0, -0.5 * z * z, normal_factor(folded(z)))


def normal_quantile(p: Expr, upper: Value = False) -> Expr:
    """The point whose lower or `upper` tail is `p`."""
    return where(upper, 1 - 2 * p, 2 * p - 1) * _quantile_ratio(-log(4 * p * (1 - p)))


def half_normal_quantile(p: Expr, upper: Value) -> Expr:
    """The same for the normal's absolute value."""
    w = cond(upper, lambda: -log(p * (2 - p)), lambda: -log1p(-p * p))
    return where(upper, 1 - p, p) * _quantile_ratio(w)


def skewed_quantile(p: Expr, upper: Expr, mean: Expr, deviation: Expr, lean: Value) -> Expr:
    """The Cornish-Fisher expansion; `lean` is the third central moment over the variance."""
    z = normal_quantile(p, upper)
    return mean + z * deviation + (z * z - 1) * lean / 6


def _quantile_ratio(w: Expr) -> Expr:
    """``z / P(|Z| < z)`` in the variable of Giles (2011), ``-log(1 - P(|Z| < z)^2)``."""
    return cond(
        w > 6.25,
        lambda: rational(minimum(sqrt(w), 28) - 2.5, tables.QUANTILE_TAIL) * where(w > 800, w, 1),
        lambda: rational(w, tables.QUANTILE_CENTRE),
    )


def far_mills(z: Expr) -> Expr:
    """`mills`, right to the end of the floats."""
    return mills(z) * where(z > 1e20, 1e20 / z, 1)


def mills_drop(z: Expr, gap: Expr) -> Expr:
    """``mills(z) - mills(z + gap)`` for ``z, gap >= 0``, with no cancellation."""

    def near() -> Expr:
        (top, top_slope), (bottom, bottom_slope) = (
            divided_difference(z, z + gap, own) for own in MILLS
        )
        return gap * (top / bottom * bottom_slope - top_slope) / (bottom + gap * bottom_slope)

    def apart() -> Expr:
        return where(z > 1e9, far_mills(z) / (1 + z / gap), mills(z) - mills(z + gap))

    return cond((gap < z + 1) & (z <= 1e9), near, apart)
