"""Families of scalars: parameters with domains, a support, and formulas."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from probops.backend.caching import cached
from probops.backend.devices import FLOAT32, as_result
from probops.backend.inputs import ArrayLike
from probops.distributions.scalar import ScalarDistribution
from probops.formula.control import cond, while_loop
from probops.formula.domains import Domain, all_hold
from probops.formula.graph import Expr, as_expr
from probops.formula.operations import (
    clip,
    exp,
    floor,
    isnan,
    maximum,
    minimum,
    rounded,
    scaled,
    sqrt,
    where,
)
from probops.shapes import broadcast_named
from probops.special.inversion import search_count
from probops.special.philox import Stream
from probops.special.tail import Tail


class Family(ScalarDistribution):
    """A family states `domains`, `support` and static formulas; this class does the rest.

    After its leading arguments, a formula takes by name whichever parameters it needs, or terms
    from `_derived`. Its result only counts inside the support and for valid parameters.
    """

    domains: ClassVar[Mapping[str, Domain]] = {}
    _support: ClassVar[Domain] = Domain()
    _derived: ClassVar[Callable[..., dict[str, Any]]] = staticmethod(lambda: {})
    """More terms for the formulas, from the parameters that were passed."""

    def __init_subclass__(cls) -> None:
        cls._ranks = dict.fromkeys(cls.domains, 0)
        cls._counts = frozenset(name for name, domain in cls.domains.items() if domain.integer)
        if isinstance(declared := vars(cls).get("support"), Domain):
            cls._support = declared
            cls.support = property(Family._own_support)  # type: ignore[assignment]

    def __init__(self, *, validate: bool = True, **parameters: ArrayLike) -> None:
        super().__init__(validate=validate, **parameters)
        owner, arrays = type(self).__name__, self._arrays()
        self._set(_batch_shape=broadcast_named(owner, self._batches()))
        if validate:
            for name in arrays:
                self.domains[name]._check(owner, name, arrays)

    def _own_support(self) -> Domain:
        low, high = self._support._ends(self.parameters)
        return dataclasses.replace(self._support, low=low, high=high)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """A parameter that was not passed, such as ``rate`` beside ``scale``, is computed."""
            if name.removeprefix("_traced_") not in self.domains or "_given" not in vars(self):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            if name not in self.domains:
                return lambda: self._terms[name.removeprefix("_traced_")]
            return as_result(self._constant(f"_traced_{name}", self._placement)[0])

    @cached
    def _terms(self) -> dict[str, Any]:
        return {**self._given, **self._formula("_derived", self._given)()}

    def _formula(self, name: str, terms: Mapping[str, Any] | None = None) -> Any:
        function = getattr(type(self), name, None)
        if function is None:
            raise NotImplementedError(f"{type(self).__name__} defines no formula {name}")
        terms = self._terms if terms is None else terms
        wanted = inspect.signature(function).parameters
        return partial(function, **{key: terms[key] for key in wanted if key in terms})

    def _ends(self) -> tuple[Expr, Expr]:
        return self._support._traced_ends(self._given)

    def _is_valid(self) -> Expr:
        return all_hold(self.domains, self._given)

    def _contains(self, x: Expr) -> Expr:
        return self._support._traced_holds(x, self._given)

    def _traced_log_prob(self, x: Expr) -> Expr:
        # Data outside the support is rare, so computing regardless is cheaper than a branch.
        value = where(self._contains(x), self._formula("_log_prob")(x), -math.inf)
        return where(self._is_valid() & ~isnan(x), value, math.nan)

    def _tails(self, x: Expr, before: Expr | bool = False) -> Tail:
        low, high = self._ends()
        if self._is_discrete():
            x = where((floor(x) == x) & before, x - 1, floor(x))
        is_known = self._is_valid() & ~isnan(x)
        return cond(
            is_known & (x >= low) & (x < high) & (x > -math.inf),
            lambda: self._formula("_tail")(x),
            lambda: Tail.of(x >= high, where(is_known, 0, math.nan)),
        )

    def _variate(self, stream: Stream) -> Expr:
        return self._formula("_sample")(stream)

    def _moment(self, name: str) -> Expr:
        if name == "stddev" and not hasattr(type(self), "_stddev"):
            return sqrt(self._moment("variance"))
        return as_expr(self._formula(f"_{name}")())


class Continuous(Family):
    """A family with a density.

    Its formulas are ``_log_prob(x)``, ``_tail(x)``, ``_quantile(p, upper)`` for the lower or upper
    tail ``p <= 1/2``, ``_sample(stream)``, ``_mean``, ``_variance``, ``_mode``, ``_entropy``, and
    ``_stddev`` where the variance could overflow.
    """

    def _contains(self, x: Expr) -> Expr:
        ends = [end for end in (self._support.low, self._support.high) if isinstance(end, str)]
        if self.dtype != FLOAT32 or not ends:
            return super()._contains(x)
        # As in NumPy, a float32 0.1 equals a bound that was written 0.1.
        bounds = {name: rounded(self._given[name], FLOAT32) for name in ends}
        return self._support._traced_holds(rounded(x, FLOAT32), bounds)

    def _invert(self, p: Expr, upper: Expr, strict: Expr) -> Expr:
        return self._formula("_quantile")(minimum(p, 1 - p), upper ^ (p > 0.5))


class Discrete(Family):
    """A family of whole numbers with one peak.

    Its formulas are those of `Continuous`, but ``_quantile`` need only come close, and the entropy
    follows from the others.
    """

    def _is_discrete(self) -> bool:
        return True

    def _invert(self, p: Expr, upper: Expr, strict: Expr) -> Expr:
        def is_enough(k: Expr) -> Expr:
            # Exactly what cdf or sf returns, so that quantile(cdf(k)) is k.
            level = self._formula("_tail")(k).probability(upper)
            level = where(rounded(p, self.dtype) == p, rounded(level, self.dtype), level)
            return ((level == p) & ~strict) | ((level != p) & ((level > p) ^ upper))

        guess = self._formula("_quantile")(minimum(p, 1 - p), upper ^ (p > 0.5))
        return search_count(is_enough, guess, *self._ends())

    def _moment(self, name: str) -> Expr:
        return self._summed_entropy() if name == "entropy" else super()._moment(name)

    def _summed_entropy(self) -> Expr:
        """The sum over the counts that have any mass, or over evenly spaced ones among them.

        For a bell-shaped mass, three counts to a standard deviation give the whole sum to
        rounding (the trapezoidal rule), so the cost is bounded.
        """
        mode, deviation = self._moment("mode"), self._moment("stddev")
        low, high = self._ends()
        stride = maximum(floor(deviation / 3), 1)
        first, last = (
            clip(mode + side * floor(10 * deviation + 25), low, high) for side in (-1, 1)
        )

        def add(k: Expr, total: Expr) -> tuple[Expr, Expr]:
            log_mass = self._formula("_log_prob")(k)
            return k + stride, total - scaled(exp(log_mass), log_mass)

        _, total = while_loop(lambda k, _: k <= last, add, (first, 0), maximum_iterations=256)
        return stride * total
