"""What a distribution that is built on one other does when that other is no formula."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from probops.arrays.devices import Array
from probops.distributions import expectations
from probops.distributions.base import Distribution, require_distribution
from probops.distributions.composite.mixture.flat import FlatMixture
from probops.distributions.expectations import Term
from probops.distributions.scalar import ScalarDistribution
from probops.formula.control import cond
from probops.formula.graph import Expr
from probops.formula.operations import minimum, rounded, where
from probops.kernels.layout import Sizes
from probops.runtime.caching import cached
from probops.shapes import ShapeError
from probops.special.tail import Tail

# In steps between atoms. A point further off is between them, however much was rounded.
_MOST_BLUR = 1 / 16


class Wrapper(ScalarDistribution):
    """It is one kernel if its `distribution` is, and otherwise a `FlatMixture` of such kernels."""

    distribution: Any

    @cached
    def _flat(self) -> FlatMixture:
        raise NotImplementedError

    def _around_components(self, cls: type[Wrapper], **arrays: Array) -> FlatMixture:
        """The mixture that `distribution` is, with each component in a `cls` of these arrays."""
        flat: FlatMixture = self.distribution._flat
        own = {name: a[..., None] if flat.is_stacked else a for name, a in arrays.items()}
        return flat.wrapped(self, lambda part: self._derive(cls, distribution=part, **own))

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

    def _has_atom(self) -> bool:
        return self.distribution._has_atom()

    def _statistic(self, name: str) -> Array:
        if self._is_formula or name in ("skewness", "kurtosis"):
            return super()._statistic(name)
        return self._full(self._precise._flat.statistic(name))

    def _average(self, term: Term, rule: expectations.Rule) -> Array:
        return (super()._average if self._is_formula else self._flat.expectation)(term, rule)

    def _kink(self) -> Array | None:
        return self.distribution._kink()

    def _check_quadrature(self, method: str) -> None:
        self.distribution._check_quadrature(method)

    def _is_atom(self, x: Expr) -> Expr:
        return self.distribution._is_atom(x)

    def _position(self, x: Expr) -> Expr:
        return self.distribution._position(x)

    def _atom(self, number: Expr) -> Expr:
        return self.distribution._atom(number)

    def _blur(self, x: Expr, eps: float) -> tuple[Expr, Expr]:
        return self.distribution._blur(x, eps)

    def _reaches(self, tail: Tail, p: Expr, upper: Expr, strict: Expr) -> Expr:
        """Whether the atom that has this tail is at or past the point that `_invert` seeks."""
        # What cdf or sf returns, so that quantile(cdf(k)) is k; and a tie despite its rounding.
        level = tail.probability(upper)
        level = where(rounded(p, self.dtype) == p, rounded(level, self.dtype), level)
        is_tie = abs(level - p) <= 8 * sys.float_info.epsilon * minimum(p, 1 - p)
        return (is_tie & ~strict) | (~is_tie & ((level > p) ^ upper))


def require_scalar_events(owner: str, distribution: Distribution) -> None:
    if event := require_distribution(distribution, f"{owner}: distribution").event_shape:
        raise ShapeError(f"{owner}: distribution must have scalar events, not {event}")


def is_near(x: Expr, point: Expr, blur_of: Callable[[], tuple[Expr, Expr]], eps: float) -> Expr:
    """Whether `x` is an atom at `point` but for rounding; `blur_of` gives that atom's `_blur`."""
    gap = abs(x - point)

    def is_within_blur() -> Expr:
        error, step = blur_of()
        return (gap < error) & (gap < _MOST_BLUR * step)

    return cond((x == point) | (gap < 2 * eps * abs(x)), lambda: True, is_within_blur)
