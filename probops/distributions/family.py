"""Families of scalars: parameters with domains, a support, and formulas."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar

from probops.arrays.devices import FLOAT32, Array, Placement, anywhere, as_result, first_index
from probops.arrays.inputs import ArrayLike
from probops.distributions.declaration import (
    FORMULAS,
    OF_PARAMETERS,
    TAILS,
    MissingFormula,
    check_declaration,
    takes_side,
    wanted_terms,
)
from probops.distributions.density import TOLERANCE, Density
from probops.distributions.divergence import FormulaRule, register_kl
from probops.distributions.scalar import ScalarDistribution, last_count
from probops.formula.control import cond
from probops.formula.derivatives import with_tangent
from probops.formula.domains import Domain, all_hold, count
from probops.formula.graph import Expr, Value, as_expr
from probops.formula.operations import clip, exp, floor, isnan, log, minimum, rounded, sqrt, where
from probops.interop.dask.blockwise import lazy_attribute
from probops.kernels import Kernel
from probops.objects.calls import Call
from probops.runtime.caching import cached
from probops.special.inversion import search_count, search_point
from probops.special.logistic import complement
from probops.special.philox import Stream
from probops.special.tail import Tail

_ALL_COUNTS = Domain(0, includes_low=True, integer=True)
# The largest float that fits an int64.
_LARGEST_DRAW = 2.0**63 - 1024
# The relative error of a computed tail, for each unit of its logarithm.
_TAIL_ROUNDING = 4e-15
# Down to here, 1 - p keeps all but two digits of p.
_SAFE_COMPLEMENT = 0.01
_SPREADS = dict.fromkeys(("variance", "stddev"), ("_variance", "_stddev"))


class Parameters(SimpleNamespace):
    """A family's traced parameters and derived terms. `given` has those that were passed."""


class Family(ScalarDistribution):
    """A family declares its parameters, `support` and static formulas; this class does the rest.

    After its leading arguments, a formula takes by name whichever parameters it needs. Its result
    only counts inside the support and for valid parameters. The library's own families may write,
    besides what `Continuous` lists:

    ``_derived()``
        A dict of more terms for the formulas, from the parameters that were passed.
    ``_tail(x)``
        A `Tail`, in place of the four tails.
    ``_quantile(p, upper)``
        For the lower or the upper tail ``p <= 1/2``.
    ``_guess(p, upper)``
        Where the search for that quantile starts, if it has no formula.
    ``_sample(stream)``
        In place of inversion.
    ``_support_ends()``
        Where they are not parameters, or a fit should not move them to the data's extremes.
    ``_gamma_type()``
        A `GammaType`, which gives whichever moments have no formula of their own.
    ``_raw_moment(order)``, ``_log_hazard(x)``
        In place of the general methods.
    ``_kl(p, q)``
        The divergence of two members from their `Parameters`, but for what `_kl_unless` names.
    ``_fit_start(start)``
        Sets the first values of a fit in a `Start`, in place of a search.

    A special case is declared ``like=`` the general family. It then has that family's formulas,
    and its `_derived` gives them that family's parameters.
    """

    domains: ClassVar[Mapping[str, Domain]] = {}
    _support: ClassVar[Domain] = None  # type: ignore[assignment]
    """As it was declared, with names for the ends that are parameters."""
    _hooks = {"domains", "_support", *FORMULAS}
    _kl_unless: ClassVar[tuple[str, str] | None] = None

    _stable: ClassVar[Collection[str]] = ("log_prob",)
    """The methods that keep their tolerance in float32 arithmetic, with their derivatives."""
    _like: ClassVar[type[Family] | None] = None
    _derivations: ClassVar[list[type[Family]]] = []
    """The families whose `_derived` run, in turn."""
    _has_jumping_draws: ClassVar[bool] = False
    """Whether the parameters steer a choice in `_sample`, whose own derivative would be biased."""
    _is_periodic: ClassVar[bool] = False
    """Whether the density goes on beyond the ends of the support."""

    def __init_subclass__(cls, like: type[Family] | None = None) -> None:
        if like:
            cls._like = like
            for name in (set(FORMULAS) & vars(like).keys()) - vars(cls).keys():
                setattr(cls, name, vars(like)[name])
        super().__init_subclass__()
        if "_kl" in vars(cls):
            register_kl(cls, cls)(FormulaRule(vars(cls)["_kl"], cls._kl_unless))

    @classmethod
    def _declare(cls) -> None:
        super()._declare()
        if getattr(declared := getattr(cls, "support", None), "fget", None) is cls._own_support:
            cls.support = declared = cls._support
        if declared is count:
            cls.support = declared = _ALL_COUNTS
        if not isinstance(declared, property | None):
            cls._support = staticmethod(declared)  # type: ignore[assignment]
            if hasattr(cls, "_support_ends"):
                cls.support = property(Family._computed_support)  # type: ignore[assignment]
        cls._derivations = [own for own in (cls, cls._like) if own and hasattr(own, "_derived")]

    def _computed_support(self) -> Domain:
        def compute() -> Domain:
            exact = self._precise if self._is_discrete() else self
            low, high = map(as_result, exact._constant("_ends", exact._placement))
            has_low, has_high = (anywhere(abs(end) < math.inf) for end in (low, high))
            return Domain(low, high, has_low, has_high, self._is_discrete())

        return self._support_from(compute)

    def _own_support(self) -> None:
        """Stands for `_support` in a class that version 0.1 pickled by value."""

    def __init__(self, *values: ArrayLike, validate: bool = True, **named: ArrayLike) -> None:
        if values:
            parameters = dict(zip(self.domains, values, strict=False), **named)
            if len(parameters) != len(values) + len(named):
                raise TypeError(f"{type(self).__name__} takes {', '.join(self.domains)}, once each")
            named = parameters
        self._take(named, validate)
        vars(self)["_batch_shape"] = self._joint_batch()
        if validate:
            self._check_domains(self.domains)

    def _check_arguments(self, arguments: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        super()._check_arguments(arguments, given)
        check_declaration(type(self), tuple(given), self._is_discrete())

    def _unpassed(self, name: str) -> Array:
        """Another form of a parameter, such as ``rate`` beside ``scale``, is computed."""
        if "_given" not in vars(self) or not self._has("_derived"):
            raise AttributeError(f"this {type(self).__name__} was given no {name}")
        call = Call(self, name, {}, {})
        return call.answer(
            lambda: as_result(self._constant(name, self._placement)[0]),
            lambda: call.placeholder(self.batch_shape),
            lazy_attribute,
        )

    def _trace(self, method: str) -> Callable[..., Any]:
        return (lambda: self._terms[method]) if method in self._params else getattr(self, method)

    def _kernel(self, method: str, data: int, placement: Placement) -> Kernel:
        try:
            return super()._kernel(method, data, placement)
        except MissingFormula as missing:
            owner, public = type(self).__name__, method.removeprefix("_traced_")
            public = "value_and_grad" if public.startswith("_implicit_") else public
            public = "quantile" if public == "point" else public
            raise NotImplementedError(
                f"{owner}.{public} needs {missing.wanted}, which {owner} does not define"
            ) from None

    @cached
    def _terms(self) -> dict[str, Any]:
        terms = dict(self._given)
        for family in self._derivations:
            wanted = wanted_terms(family, "_derived", terms)
            terms |= family._derived(**{key: terms[key] for key in wanted})  # type: ignore[attr-defined]
        return terms

    def _named_terms(self) -> Parameters:
        return Parameters(**self._terms | {"given": self._given})

    def _has(self, *formulas: str) -> bool:
        return any(hasattr(type(self), name) for name in formulas)

    def _formula(self, name: str) -> Callable[..., Any]:
        if not self._has(name):
            raise MissingFormula(type(self), name)
        wanted = {key: self._terms[key] for key in wanted_terms(type(self), name, self._terms)}
        return partial(getattr(type(self), name), **wanted)

    def _is_stable(self, method: str) -> bool:
        name = method.removeprefix("_traced_").removeprefix("weighted_")
        return name in self._stable and not self._users_hooks()

    def _call_hook(self, name: str, x: Expr) -> Any:
        if name in ("domains", "_support"):
            return self._is_valid(), self._contains(x)
        if name == "_sample":
            return self._formula(name)(Stream(x, x))
        if name == "_quantile" and takes_side(type(self)):
            return self._formula(name)(x, x > 0)
        return self._formula(name)(*[x] * (name not in OF_PARAMETERS))

    def _ends(self) -> tuple[Expr, Expr]:
        if not self._has("_support_ends"):
            return self._support._traced_ends(self._given)
        low, high = self._formula("_support_ends")()
        return as_expr(low), as_expr(high)

    def _is_valid(self) -> Expr:
        return all_hold(self.domains, self._given)

    def _contains(self, x: Expr) -> Expr:
        holds = self._support._traced_holds(x, self._given)
        return holds if self._support._is_finite() else holds & (abs(x) < math.inf)

    def _is_inside(self, x: Expr) -> Expr:
        if self._is_periodic or not self._has("_support_ends"):
            return self._contains(x)
        low, high = self._ends()
        return self._contains(x) & ((x >= low) | isinstance(self._support.low, str)) & (x <= high)

    def _traced_log_prob(self, x: Expr) -> Expr:
        # Data outside the support is rare, so computing regardless is cheaper than a branch.
        value = where(self._is_inside(x), self._formula("_log_prob")(x), -math.inf)
        return where(self._is_valid() & ~isnan(x), value, math.nan)

    def _traced_log_hazard(self, x: Expr) -> Expr:
        if not self._has("_log_hazard") or self._users_hooks():
            return super()._traced_log_hazard(x)
        value = where(self._is_inside(x), self._formula("_log_hazard")(x), -math.inf)
        return where(self._is_valid() & (x < self._ends()[1]), value, math.nan)

    def _tails(self, x: Expr, before: Expr | bool = False) -> Tail:
        low, high = self._ends()
        if self._is_discrete():
            x = last_count(x, before)
        # A `_tail` is also asked at the end itself, which may be an exp that has underflowed.
        is_closed = self._is_discrete() or not self._has(*TAILS)
        has_begun = (x >= low) & (x > -math.inf) if is_closed else x > low
        is_known = self._is_valid() & ~isnan(x)
        ends_at_one = x.op == "exp" and is_closed and self._support.high == 1
        is_short = complement(x) > 0 if ends_at_one else x < high
        return cond(
            is_known & has_begun & is_short,
            lambda: self._inner_tail(x),
            lambda: Tail.of(x >= high, where(is_known, 0, math.nan)),
        )

    def _inner_tail(self, x: Expr) -> Tail:
        """Between the ends of the support."""
        if self._has(*TAILS):
            cdf, sf, log_cdf, log_sf = (
                as_expr(self._formula(name)(x)) if self._has(name) else None for name in TAILS
            )
            return Tail.best_of(cdf, sf, log_cdf, log_sf)
        if self._has("_tail"):
            return self._formula("_tail")(x)
        return self._density().tail(x)

    def _density(self) -> Density:
        """For a family that has no formula for a tail."""
        if not self._has("_log_prob"):
            raise MissingFormula(type(self), *TAILS, "_log_prob")
        log_prob, hints = self._formula("_log_prob"), list(self._given.values())
        return Density(log_prob, *self._ends(), self._is_discrete(), hints)

    def _traced_total(self) -> Expr:
        return where(self._is_valid(), self._density().total(), 1)

    def _check_quadrature(self, method: str) -> None:
        is_stated = method in ("quantile", "isf", "point", "sample") and (
            self._has("_quantile", "_isf") or (method == "sample" and self._has("_sample"))
        )
        if is_stated or self._has("_tail", *TAILS) or not self._has("_log_prob"):
            return
        own = self._precise
        total = own._remember("total", lambda: own._constant("_traced_total", own._placement)[0])
        is_wrong = own._placement.xp.asarray(~(abs(total - 1) < TOLERANCE))
        if (index := first_index(is_wrong)) is not None:
            owner, found = type(self).__name__, float(total[index])
            fault = "does not converge" if math.isnan(found) else f"finds a total of {found:.12g}"
            raise NotImplementedError(
                f"{owner} has no formula for a tail, and the quadrature of _log_prob {fault}"
                f"{f' at index {index}' if index else ''}. Check that it is normalised, or write "
                "_log_cdf or _log_sf."
            )

    def _stated_quantile(self, p: Expr, upper: Expr) -> Expr:
        """What the formulas for the quantile say, with no help from the tails."""
        if self._has("_quantile") and takes_side(type(self)):
            return self._formula("_quantile")(minimum(p, 1 - p), upper ^ (p > 0.5))

        def by(own: str, other: str) -> Value:
            return self._formula(own)(p) if self._has(own) else self._formula(other)(1 - p)

        return cond(upper, lambda: by("_isf", "_quantile"), lambda: by("_quantile", "_isf"))

    def _variate(self, stream: Stream) -> Expr:
        if self._has("_sample"):
            return self._formula("_sample")(stream)
        return self._invert(stream.uniforms()[0], as_expr(False), as_expr(False))

    def _kink(self) -> Array | None:
        names = (name for name, param in self._params.items() if param.geometry == "kink")
        return next((getattr(self, name) for name in names), None)

    def _states(self, name: str) -> bool:
        if name == "mode" or self._has(*_SPREADS.get(name, [f"_{name}"])):
            return True
        return name != "entropy" and self._has("_gamma_type")

    def _moment(self, name: str) -> Expr:
        if self._has(f"_{name}") or name == "mode":
            return as_expr(self._formula(f"_{name}")())
        if name == "variance":
            return self._moment("stddev") ** 2
        if name == "stddev" and self._has("_variance"):
            return sqrt(self._moment("variance"))
        return getattr(self._formula("_gamma_type")(), name)()

    def _traced_raw_moment(self, order: Expr) -> Expr:
        if self._has("_raw_moment"):
            value = self._formula("_raw_moment")(order)
        else:
            value = self._formula("_gamma_type")().moment(order)
        return where(self._is_valid(), value, math.nan)

    def _moment_of(self, order: float) -> Array:
        if not self._states("raw_moment"):
            return super()._moment_of(order)
        return self._values("raw_moment", self._placement.xp.asarray(order))


class Continuous(Family):
    """The base of a family with a density.

    A subclass declares ``domains``, a dict from its parameters' names to their domains, and
    ``support``. Its formulas are static methods, written with `probops.formula`. Each takes the
    argument shown, and then by name the parameters that it needs.

    ``_log_prob(x)``
        Gives `log_prob`, `prob` and `log_likelihood`, and by quadrature all but `mode`.
    ``_cdf(x)``, ``_sf(x)``, ``_log_cdf(x)``, ``_log_sf(x)``
        Any of them gives all four, and by inversion `quantile`, `isf` and `sample`.
    ``_quantile(p)``, ``_isf(p)``
        Either gives `quantile`, `isf` and `sample` without a search.
    ``_mean()``, ``_variance()`` or ``_stddev()``, ``_skewness()``, ``_kurtosis()``
        Give those methods without a quadrature, as ``_entropy()`` does.
    ``_mode()``
        Gives `mode`.

    Examples
    --------
    >>> from probops.formula import log, nonnegative, positive
    >>> class Rayleigh(po.Continuous):
    ...     domains = {"scale": positive}
    ...     support = nonnegative
    ...
    ...     @staticmethod
    ...     def _log_prob(x, scale):
    ...         return log(x / scale**2) - (x / scale) ** 2 / 2
    ...
    ...     @staticmethod
    ...     def _log_sf(x, scale):
    ...         return -((x / scale) ** 2) / 2
    >>> Rayleigh(scale=[1, 10]).quantile(0.5).round(3)
    array([ 1.177, 11.774])
    """

    def _contains(self, x: Expr) -> Expr:
        ends = [end for end in (self._support.low, self._support.high) if isinstance(end, str)]
        if self.dtype != FLOAT32 or not ends:
            return super()._contains(x)
        # As in NumPy, a float32 0.1 equals a bound that was written 0.1.
        bounds = {name: rounded(self._given[name], FLOAT32) for name in ends}
        return self._support._traced_holds(rounded(x, FLOAT32), bounds) & (abs(x) < math.inf)

    def _invert(self, p: Expr, upper: Expr, strict: Expr) -> Expr:
        def search(guess: Value) -> Expr:
            density = self._formula("_log_prob") if self._has("_log_prob") else lambda x: math.nan
            small, side = minimum(p, 1 - p), upper ^ (p > 0.5)
            return search_point(self._inner_tail, density, small, side, guess, *self._ends())

        if self._has("_guess"):
            return search(self._formula("_guess")(minimum(p, 1 - p), upper ^ (p > 0.5)))
        if not self._has("_quantile", "_isf"):
            return search(math.nan if self._has(*TAILS) else self._density().centre)
        stated = self._stated_quantile(p, upper)
        if not self._has(*TAILS):
            return stated
        has_lower = self._has("_quantile")
        if has_lower and (self._has("_isf") or takes_side(type(self))):
            return stated
        is_rounded = (upper if has_lower else ~upper) & (p < _SAFE_COMPLEMENT)
        return cond(is_rounded, lambda: search(stated), lambda: stated)


class Discrete(Family):
    """The base of a family of whole numbers.

    It is written as a `Continuous` is. Its ``support`` is a domain with ``integer=True``, such as
    ``count`` for 0, 1, 2, ..., and its formulas see only whole ``x``. Beside a tail, ``_quantile``
    need only come close: the search starts there.

    Examples
    --------
    >>> from probops.formula import count, log, positive
    >>> class DiscreteLomax(po.Discrete):
    ...     domains = {"power": positive}
    ...     support = count
    ...
    ...     @staticmethod
    ...     def _log_prob(x, power):
    ...         return log((x + 1) ** -power - (x + 2) ** -power)
    ...
    ...     @staticmethod
    ...     def _log_sf(x, power):
    ...         return -power * log(x + 2)
    >>> DiscreteLomax(power=1).isf([0.5, 0.003])
    array([  0., 332.])
    """

    _has_exact_ties: ClassVar[bool] = False
    """Whether a tail that is a float, such as 1/2, always comes out as exactly that."""

    def _is_discrete(self) -> bool:
        return True

    def _ends(self) -> tuple[Expr, Expr]:
        low, high = super()._ends()
        if self._has("_support_ends"):
            return low, high
        return (
            0 - floor(-low) if self._support.includes_low else floor(low) + 1,
            floor(high) if self._support.includes_high else -floor(-high) - 1,
        )

    def _tails(self, x: Expr, before: Expr | bool = False) -> Tail:
        tail, (low, high) = super()._tails(x, before), self._ends()
        if not self._has("_log_prob"):
            return tail
        k = last_count(x, before)

        def beside_a_sure_count() -> Tail:
            """An empty tail has no logarithm to differentiate, but that count's mass has."""
            log_mass = self._formula("_log_prob")(where(tail.upper, k, k + 1))
            return Tail.of(tail.upper, with_tangent(0, where(log_mass == 0, -log_mass, 0)))

        is_empty = (tail.factor == 0) | (tail.log_scale == -math.inf)
        return cond(
            is_empty & (k >= low) & (k < high) & (k > -math.inf), beside_a_sure_count, lambda: tail
        )

    def _invert(self, p: Expr, upper: Expr, strict: Expr) -> Expr:
        is_stated = self._has("_quantile", "_isf")
        if is_stated and not self._has("_tail", *TAILS):
            return 0 - floor(-self._stated_quantile(p, upper))

        def is_enough(k: Expr) -> Expr:
            # Exactly what cdf or sf returns, so that quantile(cdf(k)) is k.
            level = self._inner_tail(k).probability(upper)
            level = where(rounded(p, self.dtype) == p, rounded(level, self.dtype), level)
            is_tie = level == p
            if not self._has_exact_ties and self._has("_log_prob"):
                is_tie |= self._is_near_tie(k, level, p)
            is_past = (is_tie & ~strict) | (~is_tie & ((level > p) ^ upper))
            return where(isnan(level), level, where(is_past, 1, 0))

        if is_stated:
            guess = self._stated_quantile(p, upper)
        else:
            guess = as_expr(0.0) if self._has("_tail", *TAILS) else self._density().centre
        return search_count(is_enough, guess, *self._ends())

    def _is_near_tie(self, k: Expr, level: Expr, p: Expr) -> Expr:
        """Whether the tail at `k` is `p` but for its own rounding, which is far below a step."""
        gap, tail = abs(level - p), minimum(p, 1 - p)
        return cond(
            gap < _TAIL_ROUNDING * tail * (2 - log(tail)),
            lambda: 1000 * gap < exp(self._formula("_log_prob")(k)),
            lambda: False,
        )

    def _traced_sample(self, first_key: Expr, second_key: Expr) -> Expr:
        return clip(super()._traced_sample(first_key, second_key), -_LARGEST_DRAW, _LARGEST_DRAW)
