"""The Rayleigh distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, log, nonnegative, positive, sqrt
from probops.formula.graph import as_expr
from probops.objects.parameters import Param
from probops.special.gamma_type import Base, GammaType
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import log_ratio


class Rayleigh(Continuous):
    """The length of two independent normals, with sf ``exp(-(x / scale)**2 / 2)``.

    The support is ``x >= 0``. SciPy: ``rayleigh(scale=scale)``.
    R: ``extraDistr::drayleigh(x, scale)``.

    Parameters
    ----------
    scale
        The mode, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Rayleigh(1).log_sf([2, 100])
    array([-2.e+00, -5.e+03])
    """

    scale = Param(positive)
    support = nonnegative

    def __init__(self, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, scale: Expr) -> Expr:
        z = x / scale
        return Rayleigh._log_hazard(x, scale) - 0.5 * z * z

    @staticmethod
    def _log_hazard(x: Expr, scale: Expr) -> Expr:
        return log(x) - 2 * log(scale)

    @staticmethod
    def _tail(x: Expr, scale: Expr) -> Tail:
        z = x / scale
        return Tail.of_hazard(0.5 * z * z, lambda: 2 * log_ratio(x, scale) - math.log(2))

    @staticmethod
    def _quantile(p: Expr, upper: Expr, scale: Expr) -> Expr:
        return scale * sqrt(2 * cumulative_hazard(p, upper))

    @staticmethod
    def _sample(stream: Stream, scale: Expr) -> Expr:
        return scale * sqrt(-2 * log(stream.uniforms()[0]))

    @staticmethod
    def _gamma_type(scale: Expr) -> GammaType:
        return GammaType(math.sqrt(2) * scale, as_expr(0.5), [Base(1)])

    @staticmethod
    def _mode(scale: Expr) -> Expr:
        return scale

    @staticmethod
    def _entropy(scale: Expr) -> Expr:
        return log(scale) + (1 + (np.euler_gamma - math.log(2)) / 2)

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("scale", start.spread_about(0) / math.sqrt(2))
