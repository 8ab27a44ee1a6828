"""Recognising a factor model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from probops.arrays.devices import Array
from probops.linalg.base import LinearOperator
from probops.linalg.operators.diagonal import Diagonal
from probops.linalg.operators.low_rank import LowRankUpdate

if TYPE_CHECKING:
    from probops.distributions.multivariate.elliptical import Elliptical


def diagonal_and_loadings(dist: Elliptical, op: LinearOperator) -> tuple[Array, Array] | None:
    """``d`` and ``u``, if the covariance or dispersion was passed as such a sum."""
    if dist._form in ("scale", "precision") or dist.singular or type(op) is not LowRankUpdate:
        return None
    is_plain = op._given.keys() == {"base", "u"} and op.u.size
    return (op._base._diagonal(), op.u) if is_plain and isinstance(op._base, Diagonal) else None
