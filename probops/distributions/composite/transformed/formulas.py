"""The formulas of a scalar distribution under an elementwise bijector."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT64
from probops.bijectors.base import Bijector
from probops.distributions.composite.wrapper import Wrapper, is_near
from probops.distributions.family import Continuous
from probops.distributions.scalar import ScalarDistribution
from probops.formula import Expr, cond, exp, isnan, minimum, where, while_loop
from probops.formula.graph import as_expr
from probops.formula.operations import clip, rounded, strictly_inside
from probops.special.philox import Stream
from probops.special.tail import Tail

# Past these, a point or its distance from 1 loses digits.
_UNDERFLOWING, _NEAR_ONE = 1e-300, 0.99


class TransformedFormulas(Wrapper):
    """The traced side of `TransformedDistribution`."""

    distribution: ScalarDistribution
    bijector: Bijector

    def _draws_counts(self) -> bool:
        return False

    def _is_valid(self) -> Expr:
        return self.distribution._is_valid() & self.bijector._is_valid() & ~self._leaves_domain()

    def _ends(self) -> tuple[Expr, Expr]:
        return self.bijector._image(*self.distribution._ends())

    def _leaves_domain(self) -> Expr:
        low, high = self._ends()
        return isnan(low) | isnan(high)

    def _traced_leaves_domain(self) -> Expr:
        is_valid = self.distribution._is_valid() & self.bijector._is_valid()
        return where(is_valid & self._leaves_domain(), 1, 0)

    def _traced_support(self) -> tuple[Expr, ...]:
        return *self._ends(), where(self.bijector._is_decreasing(), 1, 0)

    def _is_within(self, y: Expr) -> Expr:
        low, high = (rounded(end, self.dtype) for end in self._ends())
        return (rounded(y, self.dtype) >= low) & (rounded(y, self.dtype) <= high)

    def _preimage(self, y: Expr) -> Expr:
        """Of a point within the ends, undoing what rounding would do to its membership."""
        x = self.bijector._inverse(y)
        if self._is_discrete():
            nearest = self.distribution._nearest_atom(x)
            return where(self._is_image_of(nearest, y), nearest, x)
        if self._has_atom():
            x = where(self._is_atom(y), self.distribution._nearest_atom(x), x)
        low, high = self.distribution._ends()
        # An exp is left bare, so that a formula that takes its log sees through the underflow.
        if (
            x.op == "exp"
            and low.op == high.op == "const"
            and low.data <= 0
            and high.data == math.inf
        ):
            return x
        return clip(x, low, high)

    def _at_preimage(self, formula: Callable[[Expr], Any], y: Expr) -> Any:
        """Next to an end at 0 or 1, a family gets the point as an exp, whose log it can see."""
        base, x = self.distribution, self._preimage(y)
        if not isinstance(base, Continuous) or self.bijector._is_affine() or x.op == "exp":
            return formula(x)
        if base._support.low != 0 or base._support.high not in (1, math.inf):
            return formula(x)
        is_unit = base._support.high == 1
        return cond(
            (x < _UNDERFLOWING) | ((x > _NEAR_ONE) & is_unit),
            lambda: formula(exp(minimum(self.bijector._log_image(y, True), 0))),
            lambda: formula(x),
        )

    def _is_image_of(self, x: Expr, y: Expr) -> Expr:
        """To a few roundings, so that 0.3 is the image of 3 under a scale of 0.1."""
        eps = float(np.finfo(self.dtype).eps)
        return is_near(y, self.bijector._forward(x), lambda: self._blur_of_image(x, eps), eps)

    def _blur_of_image(self, x: Expr, eps: float) -> tuple[Expr, Expr]:
        error, step = self.distribution._blur(x, eps)
        return self.bijector._error(x, error, eps, False), step * exp(self.bijector._forward_ldj(x))

    def _blur(self, y: Expr, eps: float) -> tuple[Expr, Expr]:
        return self._blur_of_image(self.distribution._nearest_atom(self.bijector._inverse(y)), eps)

    def _nearest_atom(self, y: Expr) -> Expr:
        return self.bijector._forward(self.distribution._nearest_atom(self.bijector._inverse(y)))

    def _is_atom(self, y: Expr) -> Expr:
        return y == self._nearest_atom(y) if self._has_atom() else as_expr(False)

    def _traced_numbered(self, number: Expr) -> tuple[Expr, Expr]:
        own = where(self.bijector._is_decreasing(), 0 - number, number)
        x, log_mass = self.distribution._traced_numbered(own)
        return self.bijector._forward(x), where(self._is_valid(), log_mass, math.nan)

    def _position(self, y: Expr) -> Expr:
        number = self.distribution._position(self._preimage(y))
        return where(self.bijector._is_decreasing(), -number, number)

    def _atom(self, number: Expr) -> Expr:
        own = where(self.bijector._is_decreasing(), 0 - number, number)
        return self.bijector._forward(self.distribution._atom(own))

    def _traced_log_prob(self, y: Expr) -> Expr:
        x = self._preimage(y)
        value = self._at_preimage(self.distribution._traced_log_prob, y)
        if self._is_discrete():
            is_inside = self._is_image_of(self.distribution._nearest_atom(x), y)
        else:
            is_inside = self._is_within(y) & (abs(y) < math.inf)
            value += where(self._is_atom(y), 0, self.bijector._inverse_ldj(y))
            if not self.bijector._is_affine():
                plain = value
                value = cond(isnan(plain) & is_inside, lambda: self._limit(x, y), lambda: plain)
        return where(self._is_valid() & ~isnan(y), where(is_inside, value, -math.inf), math.nan)

    def _limit(self, x: Expr, y: Expr) -> Expr:
        """The log density where the base's and the Jacobian's are opposite infinities.

        That happens at ``x`` of 0 or infinity, towards which both are asymptotically simple. The
        sum is probed extremely near; if it has not run off there, twice more where it is accurate.
        """
        is_far = abs(x) == math.inf
        side = where(is_far, where(x > 0, 1, -1), where(self.distribution._ends()[1] > 0, 1, -1))

        def probe(turn: Expr, extreme: Expr, earlier: Expr, later: Expr) -> tuple[Expr, ...]:
            far = where(turn == 0, 1e100, 128 * turn)
            point = side * where(is_far, far, where(turn == 1, 1e-50, 1e-100))
            stretch = self.bijector._forward_ldj(point)
            value = self.distribution._traced_log_prob(point) - stretch
            has_run_off = is_far & (
                (abs(value) > 1e-9 * abs(stretch) + 1e3) | (abs(value) == math.inf)
            )
            return turn + 1, where(turn == 0, where(has_run_off, value, 0), extreme), later, value

        _, extreme, earlier, later = while_loop(
            lambda *_: True, probe, (0, 0, 0, 0), maximum_iterations=3
        )
        trend = where(extreme == 0, later - earlier, extreme)
        limit = where(abs(trend) < 1e-9, earlier, where(trend > 0, math.inf, -math.inf))
        # If y is not at an end, the preimage is only out of range, and the base has no mass there.
        low, high = self._ends()
        return where((y <= low) | (y >= high) | (x == 0), limit, -math.inf)

    def _tails(self, y: Expr, before: Expr | bool = False) -> Tail:
        low, high = self._ends()
        is_decreasing = self.bijector._is_decreasing()
        is_known = self._is_valid() & ~isnan(y)
        is_inside = (y >= low) & (y <= high)
        if self._is_discrete():
            is_inside |= self._is_image_of(self.distribution._nearest_atom(self._preimage(y)), y)
        # Under a decreasing map P(Y <= y) is P(X >= x), which counts an atom at x the other way.
        tails = partial(self.distribution._tails, before=is_decreasing ^ before)
        return cond(
            is_known & is_inside,
            lambda: self._at_preimage(tails, y).swapped(is_decreasing),
            lambda: Tail.of(y > high, where(is_known, 0, math.nan)),
        )

    def _invert(self, p: Expr, upper: Expr, strict: Expr) -> Expr:
        is_decreasing = self.bijector._is_decreasing()
        x = self.distribution._invert(p, upper ^ is_decreasing, strict ^ is_decreasing)
        return self.bijector._forward(clip(x, *self.distribution._ends()))

    def _variate(self, stream: Stream) -> Expr:
        x = self.distribution._variate(stream)
        if not self._is_discrete():
            inside = strictly_inside(x, *self.distribution._ends(), FLOAT64)
            x = where(self.distribution._is_atom(x), x, inside)
        return self.bijector._forward(x)

    def _states(self, name: str) -> bool:
        if not self._is_formula or (name == "entropy" and self._has_atom()):
            return False
        is_kept = self.bijector._is_affine() or (name == "entropy" and self._is_discrete())
        return is_kept and self.distribution._states(name)

    def _moment(self, name: str) -> Expr:
        own = self.distribution._moment(name)
        if name in ("skewness", "kurtosis"):
            return where(self.bijector._is_decreasing() & (name == "skewness"), 0 - own, own)
        if name in ("mean", "mode"):
            return self.bijector._forward(own)
        if name == "entropy":
            return own if self._is_discrete() else own + self.bijector._forward_ldj(own)
        size = abs(self.bijector._slope())
        return own * size if name == "stddev" else own * size * size
