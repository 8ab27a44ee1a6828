"""NumPy's and SciPy's elementwise functions as formulas, by the name of the ufunc."""

import math
import operator
from collections.abc import Callable
from functools import partial

from probops.formula import functions, gamma_function
from probops.formula.graph import Expr, apply
from probops.formula.operations import exp, expm1, floor, isnan, log1p, sqrt, where


def _power(x: Expr, y: Expr) -> Expr:
    return x ** float(y.data) if y.op == "const" else x**y


UFUNCS: dict[str, Callable[..., Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sqrt": sqrt,
    "power": _power,
    "floor": floor,
    "exp": exp,
    "expm1": expm1,
    "log": partial(apply, "log"),
    "log1p": log1p,
    "logaddexp": functions.log_add_exp,
    "maximum": lambda x, y: where((x > y) | isnan(x), x, y),
    "minimum": lambda x, y: where((x < y) | isnan(x), x, y),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "isnan": isnan,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "logical_and": lambda x, y: (x != 0) & (y != 0),
    "logical_or": lambda x, y: (x != 0) | (y != 0),
    "logical_xor": lambda x, y: (x != 0) ^ (y != 0),
    "logical_not": lambda x: x == 0,
    "expit": functions.sigmoid,
    "gammaln": gamma_function.lgamma,
}
