"""The Laplace distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous, Parameters
from probops.distributions.starts import Start
from probops.formula import Expr, expm1, log, positive, real, where
from probops.formula.graph import as_expr
from probops.formula.operations import folded, limit_product
from probops.objects.parameters import Param
from probops.special.deviance import exp_remainder
from probops.special.tail import Tail
from probops.special.units import log_ratio, z_score


class Laplace(Continuous):
    """The density ``exp(-abs(z)) / (2 * scale)`` at ``z = (x - loc) / scale``.

    The support is the real line. SciPy: ``laplace(loc, scale)``.
    R: ``dexp(abs(x - loc), 1 / scale) / 2``.

    Parameters
    ----------
    loc
        The mean.
    scale
        The mean distance from `loc`, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Laplace(0, 0.5).log_prob([-1, 0, 2])
    array([-2.,  0., -4.])
    """

    loc = Param(real, geometry="kink")
    scale = Param(positive)
    support = real

    def __init__(self, loc: ArrayLike, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(loc=loc, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr) -> Expr:
        return 0 - (log(scale) + math.log(2)) - abs(z_score(x, loc, scale))

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr) -> Tail:
        z = z_score(x, loc, scale)
        return Tail(z > 0, -folded(z), as_expr(0.5))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        return loc + where(upper, -scale, scale) * log(2 * p)

    @staticmethod
    def _mean(loc: Expr) -> Expr:
        return loc

    _mode = _mean

    @staticmethod
    def _variance(scale: Expr) -> Expr:
        return 2 * scale * scale

    @staticmethod
    def _stddev(scale: Expr) -> Expr:
        return math.sqrt(2) * scale

    @staticmethod
    def _skewness() -> float:
        return 0

    @staticmethod
    def _kurtosis() -> float:
        return 3

    @staticmethod
    def _entropy(scale: Expr) -> Expr:
        return log(scale) + (math.log(2) + 1)

    @staticmethod
    def _kl(p: Parameters, q: Parameters) -> Expr:
        distance, ratio = abs(z_score(p.loc, q.loc, p.scale)), p.scale / q.scale
        far = abs(z_score(p.loc, q.loc, q.scale)) * (1 + expm1(-distance) / distance)
        shift = where(distance > 1, far, limit_product(exp_remainder(-distance), ratio))
        return exp_remainder(log_ratio(p.scale, q.scale)) + shift

    @staticmethod
    def _fit_start(start: Start) -> None:
        loc = start.set("loc", start.sample.quantiles([0.5], exact=True)[0])
        scale = start.set("scale", start.sample.means(_distance, loc)[0])
        start.held["loc"] = scale / np.sqrt(start.sample.count)  # From the expected information.


def _distance(x: Expr, centre: Expr) -> tuple[Expr]:
    return (abs(x - centre),)
