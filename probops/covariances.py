"""Covariance functions for `linalg.KernelMatrix`, as scikit-learn defines them.

Each is a formula of the squared distance, so a function that adds and multiplies them is one too.
A parameter that is not positive gives NaN.

Examples
--------
>>> from probops import covariances
>>> def seasonal(squared_distance, variance, decay):
...     season = covariances.periodic(squared_distance, length=1, period=1)
...     return variance * season * covariances.rbf(squared_distance, decay)
>>> linalg.KernelMatrix(seasonal, [[0], [1]], variance=2, decay=10).to_dense().round(3)
array([[2.  , 1.99],
       [1.99, 2.  ]])
"""

import math

from probops.formula import exp, log1p, minimum, sqrt, where
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.trigonometric import sin_cos_pi

__all__ = ["matern12", "matern32", "matern52", "periodic", "rational_quadratic", "rbf"]


def rbf(squared_distance: Value, length: Value) -> Expr:
    """``exp(-r^2 / 2)``, where ``r`` is the distance over `length`."""
    return exp(-_squared(squared_distance, length) / 2)


def matern12(squared_distance: Value, length: Value) -> Expr:
    """``exp(-r)``, where ``r`` is the distance over `length`."""
    return exp(-_scaled(squared_distance, length, 1))


def matern32(squared_distance: Value, length: Value) -> Expr:
    """``(1 + x) exp(-x)``, where ``x`` is ``sqrt(3)`` times the distance over `length`."""
    x = _scaled(squared_distance, length, 3)
    return (1 + x) * exp(-x)


def matern52(squared_distance: Value, length: Value) -> Expr:
    """``(1 + x + x^2 / 3) exp(-x)``, with ``x`` of ``sqrt(5)`` times the distance over `length`."""
    x = _scaled(squared_distance, length, 5)
    return (1 + x + x * x / 3) * exp(-x)


def rational_quadratic(squared_distance: Value, length: Value, alpha: Value) -> Expr:
    """``(1 + r^2 / (2 alpha))^-alpha``, where ``r`` is the distance over `length`."""
    alpha = _positive(alpha)
    return exp(-alpha * log1p(_squared(squared_distance, length) / (2 * alpha)))


def periodic(squared_distance: Value, length: Value, period: Value) -> Expr:
    """``exp(-2 (sin(pi distance / period) / length)^2)``: scikit-learn's ``ExpSineSquared``.

    It is a covariance for points in one dimension only.
    """
    sine = sin_cos_pi(_distance(squared_distance) / _positive(period))[0] / _positive(length)
    return exp(-2 * sine * sine)


def _positive(parameter: Value) -> Expr:
    return parameter * where(as_expr(parameter) > 0, 1.0, math.nan)


def _squared(squared_distance: Value, length: Value) -> Expr:
    return squared_distance / _positive(length) / length


def _distance(squared_distance: Value) -> Expr:
    """With a derivative of 0 at 0, where the points' own difference is 0 too."""
    return where(as_expr(squared_distance) == 0, 0.0, sqrt(squared_distance))


def _scaled(squared_distance: Value, length: Value, factor: float) -> Expr:
    """Past 800 the exponential is 0, and the powers before it must not overflow."""
    return minimum(math.sqrt(factor) * _distance(squared_distance) / _positive(length), 800.0)
