"""The chi distribution."""

import math

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.generalized_gamma import GeneralizedGamma
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, maximum, nonnegative, positive
from probops.formula.graph import Value, as_expr
from probops.objects.parameters import Param


class Chi(Continuous, like=GeneralizedGamma):
    """The root of a `Chi2` variable: the length of `df` independent standard normals.

    The support is ``x >= 0``. SciPy: ``chi(df)``. R: ``2 * x * dchisq(x^2, df)``.

    Parameters
    ----------
    df
        The degrees of freedom, positive.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Chi(1).isf(0.05).round(2)
    np.float64(1.96)
    """

    df = Param(positive)
    support = nonnegative

    def __init__(self, df: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(df=df, validate=validate)

    @staticmethod
    def _derived(df: Expr) -> dict[str, Value]:
        shape = maximum(df / 2, math.ulp(0))
        return {"concentration": shape, "power": as_expr(2.0), "scale": as_expr(math.sqrt(2))}

    @staticmethod
    def _fit_start(start: Start) -> None:
        start.set("df", start.spread_about(0) ** 2)
