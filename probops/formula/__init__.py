"""Scalar operations and domains, from which a family's formulas are written."""

from probops.backend.publishing import publish
from probops.formula.control import cond, while_loop
from probops.formula.domains import Domain, count, nonnegative, positive, real, unit_interval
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

__all__ = [
    "Domain",
    "Expr",
    "cond",
    "count",
    "exp",
    "expm1",
    "floor",
    "isnan",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "nonnegative",
    "positive",
    "real",
    "sqrt",
    "unit_interval",
    "where",
    "while_loop",
]
publish(globals())
