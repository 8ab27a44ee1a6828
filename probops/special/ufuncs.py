"""NumPy's and SciPy's elementwise functions as formulas, by the name of the ufunc.

Each takes real values, and gives a real or a truth value. Truth values and integers arrive as
reals. What is written out here is NumPy's conventions; the mathematics is in `probops.formula`.
"""

import math
import operator
from collections.abc import Callable
from functools import partial

from probops.formula import functions, gamma_function, hyperbolic, trigonometric
from probops.formula.derivatives import frozen
from probops.formula.functions import exp2, fmod, rint, sign_of
from probops.formula.graph import FUNCTIONS, Expr, apply, as_expr
from probops.formula.operations import (
    copysign,
    exp,
    expm1,
    floor,
    isnan,
    log,
    log1p,
    scaled,
    sqrt,
    where,
)
from probops.special import bessel, regularised
from probops.special.logistic import logit
from probops.special.normal import normal_quantile

# Each multiplication adds a rounding, and past this power they come to more than a few ULP.
_MOST_FACTORS = 4


def _power(x: Expr, y: Expr) -> Expr:
    if y.op == "const":
        exponent = float(y.data)
        if exponent == 0.5:
            return sqrt(x)
        if exponent.is_integer() and abs(exponent) <= _MOST_FACTORS:
            return _whole_power(1 / x if exponent < 0 else x, int(abs(exponent)))
    is_whole = floor(y) == y
    is_odd = is_whole & (2 * floor(0.5 * y) != y)
    base = where(is_whole | (x == -math.inf), sign_of(x) * x, x)
    return where(is_odd, sign_of(x), 1) * apply("pow", base, y)


def _whole_power(x: Expr, n: int) -> Expr:
    if n < 2:
        return x if n else as_expr(1.0)
    return _whole_power(x, n // 2) * _whole_power(x, n - n // 2)


def _remainder(x: Expr, y: Expr) -> Expr:
    """It has the sign of `y`, even when it is 0."""
    rest = sign_of(y) * fmod(x, y) + 0.0
    return sign_of(y) * where(rest < 0, rest + abs(y), rest)


def _floor_divide(x: Expr, y: Expr) -> Expr:
    """From the exact remainder, since ``x / y`` may round up to a whole number, as 1 / 0.1 does."""
    rest = fmod(x, y)
    quotient = (x - rest) / y - where(sign_of(y) * rest < 0, 1, 0)
    whole = floor(quotient) + where(quotient - floor(quotient) > 0.5, 1, 0)
    return frozen(where(y == 0, x / y, copysign(whole, x / y)))


def _heaviside(x: Expr, at_zero: Expr | float) -> Expr:
    return where(x > 0, 1, where(x < 0, 0, where(x == 0, at_zero, math.nan)))


def _chosen(takes_x: Expr, x: Expr, y: Expr) -> Expr:
    """One of the two. At a tie it is their mean, so that each has half of the slope."""
    return where(x - y == 0, x - 0.5 * (x - y), where(takes_x, x, y))


def _maximum(x: Expr, y: Expr) -> Expr:
    return _chosen((x > y) | isnan(x), x, y)


def _minimum(x: Expr, y: Expr) -> Expr:
    return _chosen((x < y) | isnan(x), x, y)


def _logaddexp(x: Expr, y: Expr) -> Expr:
    return where((x == math.inf) & (y == math.inf), x, functions.log_add_exp(x, y))


def _logaddexp2(x: Expr, y: Expr) -> Expr:
    large, small = where(x > y, x, y), where(x > y, y, x)
    return large + where(abs(small) == math.inf, 0, log1p(exp2(small - large)) / math.log(2))


def _times_log(x: Expr, y: Expr, logarithm: Expr) -> Expr:
    """A factor of 0 cancels the logarithm of anything but NaN."""
    return where(isnan(y), y, scaled(x, logarithm))


def _radians(x: Expr) -> Expr:
    return x * (math.pi / 180)


def _degrees(x: Expr) -> Expr:
    return x * (180 / math.pi)


def _scaled_i(order: Expr, x: Expr) -> Expr:
    return bessel.times_i(order, x, as_expr(0.0))


def _scaled_k(order: Expr, x: Expr) -> Expr:
    return exp(bessel.log_scaled_k(order, x))


UFUNCS: dict[str, Callable[..., Expr]] = {
    # Arithmetic
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "fabs": abs,
    "sign": lambda x: 2 * _heaviside(x, 0.5) - 1,
    "copysign": lambda x, y: abs(x) * sign_of(y),
    "heaviside": _heaviside,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sqrt": sqrt,
    "cbrt": functions.cbrt,
    "hypot": functions.hypot,
    "power": _power,
    "float_power": _power,
    # Rounding and remainders
    "floor": floor,
    "ceil": lambda x: -floor(-x),
    "trunc": lambda x: sign_of(x) * floor(abs(x)),
    "rint": rint,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": fmod,
    # Exponentials and logarithms
    "exp": exp,
    "exp2": exp2,
    "expm1": expm1,
    "log": partial(apply, "log"),
    "log2": functions.log2,
    "log10": functions.log10,
    "log1p": log1p,
    "logaddexp": _logaddexp,
    "logaddexp2": _logaddexp2,
    # Circular and hyperbolic functions
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "arcsin": trigonometric.asin,
    "arccos": trigonometric.acos,
    "arctan": lambda x: sign_of(x) * functions.atan(sign_of(x) * x),
    "arctan2": trigonometric.atan2,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "tanh": hyperbolic.tanh,
    "arcsinh": hyperbolic.asinh,
    "arccosh": hyperbolic.acosh,
    "arctanh": hyperbolic.atanh,
    "deg2rad": _radians,
    "radians": _radians,
    "rad2deg": _degrees,
    "degrees": _degrees,
    # Extremes
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": lambda x, y: _chosen((x > y) | isnan(y), x, y),
    "fmin": lambda x, y: _chosen((x < y) | isnan(y), x, y),
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    # Truth values
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "isnan": isnan,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "signbit": lambda x: sign_of(x) < 0,
    "logical_and": lambda x, y: (x != 0) & (y != 0),
    "logical_or": lambda x, y: (x != 0) | (y != 0),
    "logical_xor": lambda x, y: (x != 0) ^ (y != 0),
    "logical_not": lambda x: x == 0,
    # SciPy's special functions
    "expit": functions.sigmoid,
    "logit": logit,
    "log_expit": lambda x: -functions.softplus(-x),
    "gammaln": lambda x: where(x == -math.inf, x, gamma_function.log_abs_gamma(x)),
    "psi": gamma_function.real_digamma,
    "betaln": gamma_function.log_abs_beta,
    "xlogy": lambda x, y: _times_log(x, y, apply("log", y)),
    "xlog1py": lambda x, y: _times_log(x, y, log1p(y)),
    "erf": functions.erf,
    "erfc": functions.erfc,
    "ndtr": functions.normal_cdf,
    "log_ndtr": functions.normal_log_cdf,
    "ndtri": normal_quantile,
    "gammainc": regularised.gammainc,
    "gammaincc": regularised.gammaincc,
    "betainc": regularised.betainc,
    "betaincc": regularised.betaincc,
    "iv": bessel.bessel_i,
    "kv": bessel.bessel_k,
    "ive": _scaled_i,
    "kve": _scaled_k,
    "i0": lambda x: bessel.bessel_i(0, x),
    "i1": lambda x: bessel.bessel_i(1, x),
    "i0e": lambda x: _scaled_i(as_expr(0.0), x),
    "i1e": lambda x: _scaled_i(as_expr(1.0), x),
    "k0": lambda x: bessel.bessel_k(0, x),
    "k1": lambda x: bessel.bessel_k(1, x),
    "k0e": lambda x: _scaled_k(as_expr(0.0), x),
    "k1e": lambda x: _scaled_k(as_expr(1.0), x),
}

# In a formula, NumPy's log sees through an exp as the formulas' own does.
FUNCTIONS.update(UFUNCS, log=log, where=lambda test, a, b: where(test != 0, a, b))
