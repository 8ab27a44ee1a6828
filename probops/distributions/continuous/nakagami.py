"""The Nakagami distribution."""

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.gamma import likeliest_shape
from probops.distributions.continuous.generalized_gamma import GeneralizedGamma
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, nonnegative, positive, sqrt
from probops.formula.graph import Value, as_expr
from probops.kernels import evaluate
from probops.objects.parameters import Param


class Nakagami(Continuous, like=GeneralizedGamma):
    """The root of a `Gamma` variable whose shape is `concentration` and whose mean is `spread`.

    The support is ``x >= 0``. SciPy: ``nakagami(concentration, scale=sqrt(spread))``.
    R: ``VGAM::dnaka(x, spread, concentration)``.

    Parameters
    ----------
    concentration, spread
        Positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Nakagami(3, 4).moment(2).round(6)
    np.float64(4.0)
    """

    concentration = Param(positive)
    spread = Param(positive)
    support = nonnegative

    def __init__(
        self, concentration: ArrayLike, spread: ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(concentration=concentration, spread=spread, validate=validate)

    @staticmethod
    def _derived(concentration: Expr, spread: Expr) -> dict[str, Value]:
        return {"power": as_expr(2.0), "scale": sqrt(spread) / sqrt(concentration)}

    @staticmethod
    def _fit_start(start: Start) -> None:
        root, (mean, _) = start.spread_about(0), start.logs()
        start.set("spread", root * root)
        start.set("concentration", evaluate(likeliest_shape, 2 * (np.log(root) - mean))[0])
