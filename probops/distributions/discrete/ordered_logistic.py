"""The ordered logistic distribution."""

import math
from typing import Any

from probops.arrays.devices import FLOAT64, cast, first_index
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import concatenate
from probops.distributions.discrete.categories import Categories
from probops.distributions.weights import Weights
from probops.formula import Expr, real, softplus, where
from probops.formula.functions import log1m_exp
from probops.kernels.rows import mapped
from probops.objects.parameters import Param
from probops.runtime.caching import cached


class OrderedLogistic(Categories):
    """One of ``K`` ordered categories, with ``P(X <= k) = sigmoid(cutpoints[k] - loc)``.

    It tells between which cutpoints a `Logistic` variable falls. The support is the whole numbers
    from 0 to ``K - 1``. R: ``MASS::polr`` fits it.

    Only the differences of `loc` and the cutpoints count. So in a fit, fix `loc` or give it
    covariates with no intercept.

    Parameters
    ----------
    loc
        The mean of that variable.
    cutpoints
        ``K - 1`` rising numbers, along a last axis.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.OrderedLogistic(0, [-1, 0, 1]).prob([0, 1, 2, 3]).round(3)
    array([0.269, 0.231, 0.231, 0.269])
    """

    loc = Param(real)
    cutpoints = Param(real, rank=1, axes=[("cutpoint",)], geometry="ordered")

    def __init__(self, loc: ArrayLike, cutpoints: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(loc=loc, cutpoints=cutpoints, validate=validate)
        self._set(_batch_shape=self._joint_batch())
        self._check_domains(self.domains)
        if self._checks("cutpoints"):
            cuts = self.cutpoints
            if (index := first_index(cuts[..., 1:] <= cuts[..., :-1])) is not None:
                after = (*index[:-1], index[-1] + 1)
                raise ValueError(
                    f"OrderedLogistic: cutpoints must rise, but cutpoints{list(index)} is "
                    f"{cuts[index]} and cutpoints{list(after)} is {cuts[after]}"
                )

    @property
    def _size(self) -> Any:
        cuts = self.cutpoints.shape[-1]
        return cuts + 1 if isinstance(cuts, int) else None

    @cached
    def _weights(self) -> Weights:
        end = self._placement.xp.full(1, math.inf)
        bounds = concatenate([-end, cast(self.cutpoints, FLOAT64), end])
        operands = bounds[..., :-1], bounds[..., 1:], self.loc[..., None]
        return Weights("logits", mapped(_log_mass, *operands)[0])


def _log_mass(low: Expr, high: Expr, loc: Expr) -> tuple[Expr]:
    """The difference of two sigmoids is a product, in which nothing cancels."""
    value = log1m_exp(low - high) - softplus(loc - high) - softplus(low - loc)
    return (where((low < high) & (abs(loc) < math.inf), value, math.nan),)
