"""The tails of the standard normal distribution, and their inverse."""

from probops.formula.control import cond
from probops.formula.functions import normal_factor
from probops.formula.graph import Expr, Value
from probops.formula.operations import folded, log, log1p, minimum, rational, sqrt, where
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
