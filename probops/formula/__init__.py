"""Scalar operations and domains, from which a family's formulas are written."""

from probops.formula.control import cond, while_loop
from probops.formula.domains import Domain, count, nonnegative, positive, real, unit_interval
from probops.formula.functions import (
    atan,
    erf,
    normal_cdf,
    normal_log_cdf,
    sigmoid,
    softplus,
    xlogy,
)
from probops.formula.gamma_function import digamma, lgamma, log_beta
from probops.formula.graph import Expr
from probops.formula.hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from probops.formula.operations import (
    exp,
    expm1,
    floor,
    isnan,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    where,
)
from probops.formula.trigonometric import acos, asin, atan2, cos, sin, tan
from probops.runtime.publishing import publish
from probops.special.bessel import bessel_i, bessel_k, log_bessel_i, log_bessel_k
from probops.special.regularised import betainc, betaincc, gammainc, gammaincc

__all__ = [
    "Domain",
    "Expr",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bessel_i",
    "bessel_k",
    "betainc",
    "betaincc",
    "cond",
    "cos",
    "cosh",
    "count",
    "digamma",
    "erf",
    "exp",
    "expm1",
    "floor",
    "gammainc",
    "gammaincc",
    "isnan",
    "lgamma",
    "log",
    "log1p",
    "log_bessel_i",
    "log_bessel_k",
    "log_beta",
    "maximum",
    "minimum",
    "nonnegative",
    "normal_cdf",
    "normal_log_cdf",
    "positive",
    "real",
    "sigmoid",
    "sin",
    "sinh",
    "softplus",
    "sqrt",
    "tan",
    "tanh",
    "unit_interval",
    "where",
    "while_loop",
    "xlogy",
]
publish(globals())
