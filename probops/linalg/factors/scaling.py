"""Powers of two, which round nothing, bring numbers from the ends of the range to its middle."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from probops.arrays.devices import Array, namespace
from probops.arrays.matrices import dot, largest
from probops.linalg.factors.base import Factor, LogDet

Hook = TypeVar("Hook", bound=Callable[..., Any])

# Up to here, and down to the reciprocal, a product of four numbers is still in range.
ORDINARY = 2.0**200


def power_of_two(sizes: Array) -> Array:
    """One near each size whose reciprocal is in range too; 1 for a size of 0."""
    xp = namespace(sizes)
    return xp.exp2(xp.clip(xp.floor(xp.log2(xp.where(sizes > 0, sizes, 1))), -1022, 1022))


def is_extreme(sizes: Array) -> Array:
    return (sizes > ORDINARY) | ((sizes < 1 / ORDINARY) & (sizes > 0))


def units_of(sizes: Array) -> Array:
    """Powers of two for the extreme sizes, and 1 for the others."""
    return namespace(sizes).where(is_extreme(sizes), power_of_two(sizes), 1.0)


def middle(sizes: Array) -> Array:
    """The geometric mean of the largest and the least that is not 0, along the last axis."""
    xp = namespace(sizes)
    top = xp.asarray(largest(sizes))
    return xp.sqrt(top) * xp.sqrt(xp.where(sizes > 0, sizes, top[..., None]).min(axis=-1))


def lengths(vectors: Array) -> Array:
    """Euclidean, along the last axis, even where their squares are out of range."""
    xp = namespace(vectors)
    squares = xp.asarray(dot(vectors, vectors))
    if ((squares < ORDINARY) & (squares > 1 / ORDINARY)).all():
        return xp.sqrt(squares)
    units = power_of_two(xp.asarray(largest(vectors)))
    scaled = vectors / units[..., None]
    return units * xp.sqrt(dot(scaled, scaled))


class Rescaled(Factor):
    """Of ``root**2`` times an n-by-n matrix.

    Divided once by `root`, a vector lies between itself and its solution, and so is in range.
    """

    def __init__(self, inner: Factor, root: Array, n: int) -> None:
        self.inner, self.root, self.n = inner, root[..., None], n
        self.is_definite = inner.is_definite

    @property
    def logdet(self) -> LogDet:
        return self.inner.logdet.times(LogDet.of_pivots(self.root), 2 * self.n)

    def solve(self, vectors: Array) -> Array:
        return self.inner.solve(vectors / self.root) / self.root

    def inv_quad(self, vectors: Array) -> Array:
        return self.inner.inv_quad(vectors / self.root)


def in_range(degree: float) -> Callable[[Hook], Hook]:
    """Runs a hook on the operator's `_balanced` form, if it has one.

    The result is an operator that grows as this power of the matrix, or for 0 does not change.
    """

    def decorate(hook: Hook) -> Hook:
        @wraps(hook)
        def balanced(op: Any, *arguments: Any) -> Any:
            if not op._balanced:
                return hook(op, *arguments)
            inner, root = op._balanced
            result = hook(inner, *arguments)
            return result._scaled(op._xp.asarray(root ** (2 * degree))) if degree else result

        return cast(Hook, balanced)

    return decorate


def without_overflow(factor: Factor, vectors: Array, quadratic: bool) -> Array:
    """`solve` or `inv_quad`, in which only a result that is itself too large becomes infinite."""

    def compute(v: Array) -> Array:
        return xp.asarray(factor.inv_quad(v))[..., None] if quadratic else factor.solve(v)

    xp = namespace(vectors)
    result = compute(vectors)
    if not (is_done := xp.isfinite(result)).all():
        sizes = xp.asarray(largest(vectors))
        is_done = is_done | ~xp.isfinite(sizes + factor.logdet.logabsdet)[..., None]
        units = power_of_two(sizes)[..., None]
        # A unit vector is small enough, unless the matrix is tiny.
        for shrink in (1.0, 2.0**500):
            if is_done.all():
                break
            small = compute(vectors / units / shrink)
            again = small * units * shrink
            if quadratic:
                again = small * (units * shrink) * (units * shrink)
            result, is_done = xp.where(is_done, result, again), is_done | xp.isfinite(small)
    return result[..., 0] if quadratic else result
