"""What a distribution that is built on one other does when that other is no formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from probops.arrays.devices import Array
from probops.distributions.base import Distribution
from probops.distributions.composite.mixture.flat import FlatMixture
from probops.distributions.scalar import ScalarDistribution
from probops.formula.control import cond
from probops.formula.graph import Expr, as_expr
from probops.kernels.layout import Sizes
from probops.runtime.caching import cached

# In steps between atoms. A point further off is between them, however much was rounded.
_MOST_BLUR = 1 / 16


class Wrapper(ScalarDistribution):
    """It is one kernel if its `distribution` is, and otherwise a `FlatMixture` of such kernels."""

    distribution: Any

    @cached
    def _flat(self) -> FlatMixture:
        raise NotImplementedError

    @cached
    def _is_formula(self) -> bool:
        return not self.event_shape and self.distribution._is_formula

    def _is_discrete(self) -> bool:
        return self.distribution._is_discrete()

    def _draws_counts(self) -> bool:
        return self.distribution._draws_counts()

    def _values(self, method: str, x: Array) -> Array:
        return (super()._values if self._is_formula else self._flat.values)(method, x)

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        return (super()._draw if self._is_formula else self._flat.draw)(shape, key)

    # The atoms of a discrete distribution, numbered in rising order.

    def _position(self, x: Expr) -> Expr:
        """Whole at an atom, and between those of its neighbours elsewhere."""
        return position(self.distribution, x)

    def _atom(self, number: Expr) -> Expr:
        return atom(self.distribution, number)

    def _blur(self, x: Expr, eps: float) -> tuple[Expr, Expr]:
        """How far rounding may have moved the atom at `x`, and about how far off the next is."""
        return blur(self.distribution, x, eps)


def blur(dist: Distribution, x: Expr, eps: float) -> tuple[Expr, Expr]:
    """`Wrapper._blur` for any distribution. A count is exact, but not what is added to it."""
    return dist._blur(x, eps) if isinstance(dist, Wrapper) else (eps * abs(x), as_expr(1.0))


def is_near(x: Expr, point: Expr, blur_of: Callable[[], tuple[Expr, Expr]], eps: float) -> Expr:
    """Whether `x` is an atom at `point` but for rounding; `blur_of` gives that atom's `blur`."""
    gap = abs(x - point)

    def is_within_blur() -> Expr:
        error, step = blur_of()
        return (gap < error) & (gap < _MOST_BLUR * step)

    return cond((x == point) | (gap < 2 * eps * abs(x)), lambda: True, is_within_blur)


def position(dist: Distribution, x: Expr) -> Expr:
    """`Wrapper._position` for any distribution: the atoms of a family are their own numbers."""
    return dist._position(x) if isinstance(dist, Wrapper) else x


def atom(dist: Distribution, number: Expr) -> Expr:
    return dist._atom(number) if isinstance(dist, Wrapper) else number
