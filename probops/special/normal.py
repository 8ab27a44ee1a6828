"""The tails of the standard normal distribution, and their inverse."""

from probops.formula.control import cond
from probops.formula.graph import Expr, Value
from probops.formula.operations import log, minimum, product_error, rational, sqrt, where
from probops.special import tables
from probops.special.tail import Tail


def mills(z: Expr) -> Expr:
    """``P(Z > z) exp(z^2 / 2)`` for ``z >= 0``. Past 1e20 it is lost beside the exponent."""
    return rational(minimum(z, 1e20), tables.MILLS)


def normal_tail(z: Expr) -> Tail:
    # The exponential magnifies the rounding of z^2, up to 700 times; the factor takes it back.
    rounding = where(abs(z) < 40, product_error(z, z), 0)
    return Tail(z > 0, -0.5 * z * z, mills(abs(z)) * (1 - 0.5 * rounding))


def normal_quantile(p: Expr, upper: Value = False) -> Expr:
    """The point whose lower or `upper` tail is `p`, in the variable of Giles (2011)."""
    w = -log(4 * p * (1 - p))
    ratio = cond(
        w > 6.25,
        lambda: rational(minimum(sqrt(w), 28) - 2.5, tables.QUANTILE_TAIL) * where(w > 800, w, 1),
        lambda: rational(w, tables.QUANTILE_CENTRE),
    )
    return where(upper, 1 - 2 * p, 2 * p - 1) * ratio
