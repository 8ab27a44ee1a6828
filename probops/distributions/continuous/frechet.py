"""The Fréchet distribution."""

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.gumbel import GUMBEL_STDDEV
from probops.distributions.continuous.weibull import Weibull
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, log1p, positive
from probops.objects.parameters import Param
from probops.special.gamma_type import Base, GammaType
from probops.special.philox import Stream
from probops.special.tail import Tail
from probops.special.units import log_ratio, times_exp


class Frechet(Continuous):
    """The law of a heavy-tailed maximum, with cdf ``exp(-(x / scale)**-concentration)``.

    The support is ``x > 0``. SciPy: ``invweibull(concentration, scale=scale)``.
    R: ``evd::dfrechet(x, 0, scale, concentration)``.

    Parameters
    ----------
    concentration
        The shape, positive.
    scale
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Frechet(2, 1).log_cdf([0.5, 0.01]).round(6)
    array([-4.e+00, -1.e+04])
    """

    concentration = Param(positive)
    scale = Param(positive)
    support = positive

    def __init__(
        self, concentration: ArrayLike, scale: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(concentration=concentration, scale=scale, validate=validate)

    @staticmethod
    def _log_prob(x: Expr, concentration: Expr, scale: Expr) -> Expr:
        return Weibull._log_prob(scale, concentration, x) + log_ratio(scale, x)

    @staticmethod
    def _tail(x: Expr, concentration: Expr, scale: Expr) -> Tail:
        return Weibull._tail(scale, concentration, x).swapped()

    @staticmethod
    def _quantile(p: Expr, upper: Expr, concentration: Expr, scale: Expr) -> Expr:
        return Weibull._quantile(p, ~upper, -concentration, scale)

    @staticmethod
    def _sample(stream: Stream, concentration: Expr, scale: Expr) -> Expr:
        return Weibull._sample(stream, -concentration, scale)

    @staticmethod
    def _gamma_type(concentration: Expr, scale: Expr) -> GammaType:
        return GammaType(scale, -1 / concentration, [Base(1)])

    @staticmethod
    def _mode(concentration: Expr, scale: Expr) -> Expr:
        return times_exp(scale, -log1p(1 / concentration) / concentration)

    @staticmethod
    def _entropy(concentration: Expr, scale: Expr) -> Expr:
        return np.euler_gamma * (1 + 1 / concentration) + log_ratio(scale, concentration) + 1

    @staticmethod
    def _fit_start(start: Start) -> None:
        (mean, deviation), least = start.logs(), np.log(start.sample.least)
        k = start.set(
            "concentration", 1 / np.maximum(deviation / GUMBEL_STDDEV, (mean - least) / 5)
        )
        start.set("scale", np.exp(np.minimum(mean - np.euler_gamma / k, least + 5 / k)))
