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
from probops.runtime.publishing import publish

__all__ = [
    "Domain",
    "Expr",
    "atan",
    "cond",
    "count",
    "digamma",
    "erf",
    "exp",
    "expm1",
    "floor",
    "isnan",
    "lgamma",
    "log",
    "log1p",
    "log_beta",
    "maximum",
    "minimum",
    "nonnegative",
    "normal_cdf",
    "normal_log_cdf",
    "positive",
    "real",
    "sigmoid",
    "softplus",
    "sqrt",
    "unit_interval",
    "where",
    "while_loop",
    "xlogy",
]
publish(globals())
