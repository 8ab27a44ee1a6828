"""What a factorisation answers."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from probops.arrays.blocks import by_blocks
from probops.arrays.devices import FLOAT64, Array, cast, namespace
from probops.arrays.matrices import dot


class NotConverged(np.linalg.LinAlgError):
    """An iterative solver stopped short of its tolerance."""


class LogDet(NamedTuple):
    sign: Array
    """0 where the matrix is singular."""
    logabsdet: Array

    @classmethod
    def of_pivots(cls, pivots: Array) -> "LogDet":
        xp = namespace(pivots)
        return cls(xp.sign(pivots).prod(axis=-1), xp.log(abs(pivots)).sum(axis=-1))

    def times(self, other: "LogDet", power: int = 1) -> "LogDet":
        if power == 0:
            return self
        return LogDet(self.sign * other.sign**power, self.logabsdet + power * other.logabsdet)

    def zero_where(self, is_singular: Array) -> "LogDet":
        xp = namespace(self.logabsdet)
        is_zero = is_singular & ~xp.isnan(self.logabsdet)
        return LogDet(xp.where(is_zero, 0.0, self.sign), xp.where(is_zero, -xp.inf, self.logabsdet))


class Factor(Protocol):
    """What is computed once to solve with a square operator. It works in float64."""

    is_definite: bool = False
    """Whether getting this far has shown every member to be symmetric positive definite."""

    @property
    def logdet(self) -> LogDet: ...

    def solve(self, vectors: Array) -> Array: ...

    def inv_quad(self, vectors: Array) -> Array:
        return dot(vectors, self.solve(vectors))

    def distance(self, x: Array, centre: Array) -> Array:
        """``inv_quad(x - centre)`` for `x` of any dtype, with no temporary of the size of `x`."""
        batch = np.broadcast_shapes(np.shape(self.logdet.logabsdet), centre.shape[:-1])
        centre = cast(centre, FLOAT64)
        return by_blocks(lambda block: self.inv_quad(block - centre), x, batch, x.shape[-1])


class FunctionFactor(Factor):
    """A factorisation given as its two functions."""

    def __init__(self, logdet: Callable[[], LogDet], solve: Callable[[Array], Array]) -> None:
        self._logdet, self._solve = logdet, solve

    @property
    def logdet(self) -> LogDet:
        return self._logdet()

    def solve(self, vectors: Array) -> Array:
        return self._solve(vectors)
