"""The tangent, in half turns so that its argument is exact."""

from probops.formula.graph import Expr
from probops.formula.operations import rational
from probops.special import tables


def tan_pi_slope(x: Expr) -> Expr:
    """``tan(pi x) / x`` for `x` from -1/4 to 1/4."""
    return rational(x * x, tables.TAN_PI)
