"""Elementwise bijectors that bend the real line."""

import math

from probops.arrays.inputs import ArrayLike
from probops.bijectors.base import Bijector
from probops.formula import Expr, exp, expm1, floor, log, log1p, where
from probops.formula.domains import nonzero
from probops.formula.functions import sigmoid, softplus
from probops.formula.operations import copysign, scaled
from probops.objects.parameters import Param
from probops.special.logistic import logit


class Fixed(Bijector):
    """A bijector with no parameters."""

    def __init__(self) -> None:
        super().__init__()


class Exp(Fixed):
    """``exp(x)``, onto the positive numbers.

    Examples
    --------
    >>> bijectors.Exp().forward([0, 1])
    array([1.        , 2.71828183])
    """

    def _forward(self, x: Expr) -> Expr:
        return exp(x)

    def _inverse(self, y: Expr) -> Expr:
        return log(y)

    def _forward_ldj(self, x: Expr) -> Expr:
        return x


class Log(Fixed):
    """``log(x)``, from the positive numbers.

    Examples
    --------
    >>> bijectors.Log().forward([1, 0, -1])
    array([  0., -inf,  nan])
    """

    def _forward(self, x: Expr) -> Expr:
        return log(x)

    def _inverse(self, y: Expr) -> Expr:
        return exp(y)

    def _forward_ldj(self, x: Expr) -> Expr:
        return 0 - log(x)

    def _inverse_ldj(self, y: Expr) -> Expr:
        return y


class Softplus(Fixed):
    """``log(1 + exp(x))``, onto the positive numbers.

    Examples
    --------
    >>> bijectors.Softplus().inverse([1e-300, 1000])
    array([-690.7755279, 1000.       ])
    """

    def _forward(self, x: Expr) -> Expr:
        return softplus(x)

    def _inverse(self, y: Expr) -> Expr:
        return y - self._inverse_ldj(y)

    def _forward_ldj(self, x: Expr) -> Expr:
        return -softplus(-x)

    def _inverse_ldj(self, y: Expr) -> Expr:
        # Each form of log(1 - exp(-y)) is accurate on one side of log(2) (Mächler, 2012).
        return -where(y < math.log(2), log(-expm1(-y)), log1p(-exp(-y)))

    def _log_image(self, x: Expr, is_inverse: bool) -> Expr:
        plain = super()._log_image(x, is_inverse)
        return plain if is_inverse else where(x < -40, x, plain)  # There it is exp(x) to rounding.


class Sigmoid(Fixed):
    """``1 / (1 + exp(-x))``, onto the interval from 0 to 1.

    Examples
    --------
    >>> bijectors.Sigmoid().forward_log_det_jacobian(1000)
    np.float64(-1000.0)
    """

    def _forward(self, x: Expr) -> Expr:
        return sigmoid(x)

    def _inverse(self, y: Expr) -> Expr:
        return logit(y)

    def _forward_ldj(self, x: Expr) -> Expr:
        return -abs(x) - 2 * log1p(exp(-abs(x)))

    def _inverse_ldj(self, y: Expr) -> Expr:
        return -log(y * (1 - y))

    def _log_image(self, x: Expr, is_inverse: bool) -> Expr:
        return log(logit(x)) if is_inverse else -softplus(-x)


class Tanh(Fixed):
    """``tanh(x)``, onto the interval from -1 to 1.

    Examples
    --------
    >>> bijectors.Tanh().inverse([0, 1, 2])
    array([ 0., inf, nan])
    """

    def _forward(self, x: Expr) -> Expr:
        fall = expm1(-2 * abs(x))
        return copysign(fall / (2 + fall), x)

    def _inverse(self, y: Expr) -> Expr:
        return copysign(log1p(2 * abs(y) / (1 - abs(y))) / 2, y)

    def _forward_ldj(self, x: Expr) -> Expr:
        far = 2 * (math.log(2) - abs(x) - log1p(exp(-2 * abs(x))))
        return where(abs(x) < 1, log1p(-(self._forward(x) ** 2)), far)

    def _inverse_ldj(self, y: Expr) -> Expr:
        return -where(abs(y) < 0.5, log1p(-y * y), log((1 - y) * (1 + y)))


class Power(Bijector):
    """``x**power`` for ``x >= 0``, and for negative `x` too if the power is positive and odd.

    Parameters
    ----------
    power
        Not 0. A negative power makes the map decreasing.
    validate
        ``False`` neither checks nor copies it.

    Examples
    --------
    >>> bijectors.Power([2, 3]).forward([[2], [-2]]).round(12)
    array([[ 4.,  8.],
           [nan, -8.]])
    """

    power = Param(nonzero)

    def __init__(self, power: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(power=power, validate=validate)

    def _is_odd(self) -> Expr:
        return (self.power > 0) & (self.power - 2 * floor(self.power / 2) == 1)

    def _raised(self, x: Expr, power: Expr) -> Expr:
        return where(x < 0, where(self._is_odd(), -1, math.nan), 1) * abs(x) ** power

    def _log_slope(self, x: Expr, power: Expr) -> Expr:
        slope = log(abs(power)) + scaled(power - 1, log(abs(x)))
        return where((x >= 0) | (self._is_odd() & (x < 0)), slope, math.nan)

    def _forward(self, x: Expr) -> Expr:
        return self._raised(x, self.power)

    def _inverse(self, y: Expr) -> Expr:
        return self._raised(y, 1 / self.power)

    def _forward_ldj(self, x: Expr) -> Expr:
        return self._log_slope(x, self.power)

    def _inverse_ldj(self, y: Expr) -> Expr:
        return self._log_slope(y, 1 / self.power)

    def _log_image(self, x: Expr, is_inverse: bool) -> Expr:
        return log(x) / self.power if is_inverse else log(x) * self.power

    def _is_decreasing(self) -> Expr:
        return self.power < 0
