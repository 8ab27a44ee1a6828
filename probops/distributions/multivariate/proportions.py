"""The covariance that the Dirichlet and multinomial distributions share."""

from probops.arrays.devices import Array, cast, namespace
from probops.arrays.matrices import concatenate
from probops.linalg import Diag, LinearOperator, LowRankUpdate
from probops.objects.base import Parametrized


def covariance_of(owner: Parametrized, shares: Array, multiplier: Array) -> LinearOperator:
    """``multiplier * (diag(shares) - outer(shares, shares))``, as an update of a diagonal.

    That difference cancels for a share near 1. So this is the covariance among the others, plus
    that between them and the largest.
    """
    xp, dtype = namespace(shares), owner.dtype
    is_largest = xp.arange(shares.shape[-1]) == xp.asarray(shares.argmax(axis=-1))[..., None]
    others = xp.where(is_largest, 0, shares)
    rest = others.sum(axis=-1, keepdims=True)
    among = others / xp.where(rest > 0, rest, 1)
    weights = concatenate([-rest, shares.max(axis=-1, keepdims=True) * rest])
    return owner._derive(
        LowRankUpdate,
        base=owner._derive(Diag, diag=cast(multiplier * others, dtype)),
        u=cast(xp.stack([among, among - is_largest], axis=-1), dtype),
        diag_update=cast(multiplier * weights, dtype),
    )
