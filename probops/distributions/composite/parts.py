"""The methods of a composite's parts, as its own array code needs them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, may_hold, namespace
from probops.kernels.layout import Sizes

if TYPE_CHECKING:
    from probops.distributions.base import Distribution


def values_shape(dist: Any, x: Array) -> Sizes:
    """That of an elementwise method at `x`: the axes before the event's, with the batch."""
    return np.broadcast_shapes(x.shape[: x.ndim - len(dist.event_shape)], tuple(dist.batch_shape))


def _joint(terms: Array, rank: int) -> Array:
    """The sum of log densities over the last axes, where one of ``-inf`` outweighs a pole."""
    xp, axes = namespace(terms), tuple(range(-rank, 0))
    total = xp.asarray(terms.sum(axis=axes, dtype=float))
    if not may_hold(xp.isnan(total)):
        return total
    return xp.where(xp.isnan(total) & ~xp.isnan(terms).any(axis=axes), -math.inf, total)


def joint_log_density(dist: Distribution, x: Array, rank: int) -> Array:
    """`_joint` over the last batch axes of `dist`. The terms are only stored if a sum is NaN."""
    xp, shape = dist._placement.xp, values_shape(dist, x)
    total = dist._total([x], shape, tuple(range(len(shape) - rank, len(shape))), dist._placement)
    return _joint(values_of(dist, "log_prob", x), rank) if may_hold(xp.isnan(total)) else total


def values_of(dist: Any, method: str, x: Array) -> Array:
    """An elementwise method of a placed distribution, in float64, with no reading or checking."""
    xp = dist._placement.xp
    x = xp.asarray(x)
    shape = values_shape(dist, x)
    return xp.broadcast_to(cast(xp.asarray(dist._values(method, x)), FLOAT64), shape)
