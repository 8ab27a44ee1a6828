"""The Maxwell distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.generalized_gamma import GeneralizedGamma
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, cond, log, minimum, nonnegative, positive
from probops.formula.functions import mills
from probops.formula.graph import Value, as_expr
from probops.formula.operations import polynomial
from probops.objects.parameters import Param
from probops.special.tail import Tail
from probops.special.units import log_ratio

_PEAK = math.sqrt(2 / math.pi)
# The Taylor series of the cdf over z^3, in z^2.
_LOWER = [3 / (2 * n + 3) / (-2) ** n / math.factorial(n) for n in range(20)]


class Maxwell(Continuous, like=GeneralizedGamma):
    """The speed of a molecule: the length of three independent normals of mean 0.

    The support is ``x >= 0``. SciPy: ``maxwell(scale=scale)``.
    R: ``VGAM::dmaxwell(x, 1 / scale^2)``.

    Parameters
    ----------
    scale
        The standard deviation of each, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Maxwell(2).moment(2).round(6)
    np.float64(12.0)
    """

    scale = Param(positive)
    support = nonnegative

    def __init__(self, scale: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(scale=scale, validate=validate)

    @staticmethod
    def _derived(scale: Expr) -> dict[str, Value]:
        root = math.sqrt(2) * scale
        return {"concentration": as_expr(1.5), "power": as_expr(2.0), "scale": root, "unit": scale}

    @staticmethod
    def _log_prob(x: Expr, unit: Expr) -> Expr:
        z = x / unit
        return 2 * log(x) - (3 * log(unit) - math.log(_PEAK)) - 0.5 * z * z

    @staticmethod
    def _tail(x: Expr, unit: Expr) -> Tail:
        z = x / unit

        def lower() -> Tail:
            series = _PEAK / 3 * polynomial(z * z, _LOWER)
            return Tail.of_small(
                False, z * z * z * series, lambda: 3 * log_ratio(x, unit) + log(series)
            )

        upper = Tail(as_expr(True), -0.5 * z * z, 2 * mills(z) + _PEAK * minimum(z, 1e200))
        return cond(z < 1.5, lower, lambda: upper)

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("scale", start.spread_about(0) / math.sqrt(3))
