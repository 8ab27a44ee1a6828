"""What the blocks of a covariance answer, whatever its structure."""

from __future__ import annotations

import math
from typing import Protocol

from probops.arrays.devices import Array, namespace
from probops.linalg.base import LinearOperator, TooLarge
from probops.linalg.factors.definiteness import DEFINITE, SEMIDEFINITE


class Regression:
    """Of the wanted entries of a Gaussian vector on the observed ones."""

    observed: LinearOperator
    """The covariance of the observed entries."""

    def require_definite(self, owner: str, name: str) -> None:
        """Of the block that `shift` solves with."""
        self.observed._require_definiteness(DEFINITE, f"{owner}: the observed block of {name}")

    def shift(self, deviations: Array) -> Array:
        """The change of the wanted entries' mean, from the observed ones' deviations."""
        raise NotImplementedError

    def stddevs(self) -> Array:
        """The roots of the diagonal of `remainder`, whose squares may be out of range."""
        return roots(self.remainder()._diagonal())

    def remainder(self) -> LinearOperator:
        """The covariance that the wanted entries keep. A regression by masks need not have it."""
        raise NotImplementedError


class Blocks(Protocol):
    def submatrix(self, indices: Array) -> LinearOperator: ...

    def split(self, observed: Array, wanted: Array) -> Regression:
        """By two vectors of indices."""

    def masked(self, is_observed: Array) -> Regression:
        """By a batch of masks. A gap is observed as an independent unit normal; all are wanted."""

    @property
    def entries_per_mask(self) -> int:
        """About how many numbers `masked` holds for each mask."""


def roots(variances: Array) -> Array:
    return namespace(variances).maximum(variances, 0) ** 0.5


def unless_indefinite(op: LinearOperator) -> Array:
    """What to add to its blocks: NaN for the members that ``validate=False`` let through."""
    try:
        levels = op._xp.asarray(op._definiteness(op._eps))
    except TooLarge:
        return op._xp.zeros((1, 1))
    return op._xp.where(levels >= SEMIDEFINITE, 0.0, math.nan)[..., None, None]
