"""The Gumbel distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.family import Continuous
from probops.formula import Expr, exp, log, positive, real, where
from probops.objects.parameters import Param
from probops.special.philox import Stream
from probops.special.tail import Tail, cumulative_hazard
from probops.special.units import z_score


class Gumbel(Continuous):
    """The law of a maximum, with density ``exp(-z - exp(-z)) / scale``, ``z = (x - loc) / scale``.

    The support is the real line. SciPy: ``gumbel_r(loc, scale)``.
    R: ``evd::dgumbel(x, loc, scale)``.

    Parameters
    ----------
    loc
        The mode.
    scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Gumbel(0, 1).log_sf(1000)
    np.float64(-1000.0)
    """

    loc = Param(real)
    scale = Param(positive)
    support = real

    def __init__(self, loc: ArrayLike, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(loc=loc, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, loc: Expr, scale: Expr) -> Expr:
        z = z_score(x, loc, scale)
        return where(z == -math.inf, z, -z - exp(-z) - log(scale))

    @staticmethod
    def _tail(x: Expr, loc: Expr, scale: Expr) -> Tail:
        z = z_score(x, loc, scale)
        return Tail.of_hazard(exp(-z), lambda: -z).swapped()

    @staticmethod
    def _quantile(p: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        return loc - scale * log(cumulative_hazard(p, ~upper))

    @staticmethod
    def _sample(stream: Stream, loc: Expr, scale: Expr) -> Expr:
        return loc - scale * log(-log(stream.uniforms()[0]))

    @staticmethod
    def _mean(loc: Expr, scale: Expr) -> Expr:
        return loc + np.euler_gamma * scale

    @staticmethod
    def _mode(loc: Expr) -> Expr:
        return loc

    @staticmethod
    def _stddev(scale: Expr) -> Expr:
        return scale * (math.pi / math.sqrt(6))

    @staticmethod
    def _entropy(scale: Expr) -> Expr:
        return log(scale) + (np.euler_gamma + 1)
