"""Fisher's F distribution."""

import math

import numpy as np

from probops.arrays.inputs import ArrayLike
from probops.distributions.continuous.beta_prime import BetaPrime
from probops.distributions.family import Continuous
from probops.distributions.starts import Start
from probops.formula import Expr, nonnegative
from probops.formula.domains import extended_positive
from probops.formula.graph import Value
from probops.formula.operations import clip
from probops.objects.parameters import Param


class F(Continuous, like=BetaPrime):
    """The ratio of two independent `Chi2` variables, each over its degrees of freedom.

    The support is ``x >= 0``. SciPy: ``f(df1, df2)``. R: ``df(x, df1, df2)``.

    Parameters
    ----------
    df1, df2
        Those of the numerator and of the denominator, positive or infinite.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.F(3, 20).isf(0.05).round(3)
    np.float64(3.098)
    """

    df1 = Param(extended_positive)
    df2 = Param(extended_positive)
    support = nonnegative
    _stable = ()  # Terms much larger than their sum cancel.

    def __init__(self, df1: ArrayLike, df2: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(df1=df1, df2=df2, validate=validate)

    @staticmethod
    def _derived(df1: Expr, df2: Expr) -> dict[str, Value]:
        a, b = (clip(df / 2, math.ulp(0), 1e200) for df in (df1, df2))
        return {"concentration1": a, "concentration0": b, "scale": b / a}

    @staticmethod
    def _fit_start(start: Start) -> None:
        deviation = start.logs()[1]
        for name in ("df1", "df2"):
            start.set(name, 4 / np.minimum(deviation, deviation**2))
