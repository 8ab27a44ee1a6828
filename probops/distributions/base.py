"""The interface of every distribution."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from probops.arrays.arguments import check_room
from probops.arrays.devices import Array, DType, Placement, as_result, cast, full, move
from probops.arrays.inputs import ArrayLike
from probops.distributions import expectations
from probops.distributions.bisection import of_logs
from probops.distributions.blockwise import lazy_draws
from probops.distributions.composite.parts import values_of
from probops.distributions.keys import Seed, key_from
from probops.distributions.sums import call_sum, score
from probops.distributions.terms import weighted_total
from probops.formula import unit_interval
from probops.formula.domains import Domain
from probops.interop.dask.deferred import as_lazy_operand
from probops.interop.labels import Tail, plain
from probops.kernels.layout import Sizes
from probops.kernels.rows import weighted
from probops.objects import attachments
from probops.objects.calls import Call
from probops.objects.compiled import Compiled
from probops.shapes import Shape, ShapeLike, read_shape
from probops.shapes.spec import is_traced

if TYPE_CHECKING:
    from probops.fitting import Fit


class Distribution(Compiled):
    """A batch of probability distributions.

    Data has shape ``sample_shape + batch_shape + event_shape``, and broadcasts against the batch.
    A method that takes ``out=`` writes its result to that array, which may be its input.

    This class implements the methods on arrays, from the hooks `_values`, `_draw` and
    `_statistic`. Distributions of scalars replace them by kernels.
    """

    domains: ClassVar[Mapping[str, Domain]]
    support: Domain
    """The values that a draw can take, or each entry of one if no constraint ties them."""
    _event_shape = Shape(())
    _is_open = True
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw from one member of the batch."""
        return self._event_shape

    def log_prob(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """The log density, or the log mass of a count: ``-inf`` outside the support.

        Examples
        --------
        >>> po.Gamma([1, 2], rate=1).log_prob([[1], [-1]]).round(6)
        array([[ -1.,  -1.],
               [-inf, -inf]])
        """
        return self._map("log_prob", "x", x, out)

    def prob(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """The density, or the mass of a count."""
        return self._map("prob", "x", x, out)

    def cdf(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """``P(X <= x)``."""
        return self._map("cdf", "x", x, out)

    def sf(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """``P(X > x)``, accurate where ``1 - cdf(x)`` is not."""
        return self._map("sf", "x", x, out)

    def log_cdf(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """``log P(X <= x)``, finite long after `cdf` has underflowed.

        Examples
        --------
        >>> po.Binomial(2000, 0.5).log_cdf(5).round(2)
        np.float64(-1353.08)
        """
        return self._map("log_cdf", "x", x, out)

    def log_sf(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """``log P(X > x)``, finite long after `sf` has underflowed."""
        return self._map("log_sf", "x", x, out)

    def log_hazard(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """The log of the density over `sf`, or for a count of ``P(X = x) / P(X >= x)``.

        With a density it stays accurate in the upper tail, where ``log_prob(x) - log_sf(x)``
        cancels. Most counts lose about 1e-16 of `log_sf` there.

        Examples
        --------
        >>> np.exp(po.Normal(0, 1).log_hazard(1e9)).round()
        np.float64(1000000000.0)
        """
        return self._map("log_hazard", "x", x, out)

    def quantile(self, p: ArrayLike, *, out: Array | None = None, log: bool = False) -> Array:
        """The smallest point of the support with ``cdf >= p``; with `log`, ``log_cdf >= p``.

        0 and 1 give the ends of the support, and anything outside them NaN.

        Examples
        --------
        >>> po.Binomial(4, 0.5).quantile([0, 5 / 16, 0.32, 1])
        array([0., 1., 2., 4.])
        >>> po.Normal(0, 1).quantile(-5000, log=True).round(3)
        np.float64(-99.945)
        """
        return self._of_logs("quantile", p, out) if log else self._map("quantile", "p", p, out)

    def isf(self, p: ArrayLike, *, out: Array | None = None, log: bool = False) -> Array:
        """The smallest point of the support with ``sf <= p``; with `log`, ``log_sf <= p``."""
        return self._of_logs("isf", p, out) if log else self._map("isf", "p", p, out)

    def median(self) -> Array:
        """The quantile at 1/2."""
        self._require_scalars("median")
        return self.quantile(0.5)

    def interval(self, level: ArrayLike) -> tuple[Array, Array]:
        """The ends of the interval that has at least that probability, and equal tails.

        Examples
        --------
        >>> np.round(po.Normal(0, 1).interval(0.95), 2)
        array([-1.96,  1.96])
        """
        self._require_scalars("interval")
        owner = f"{type(self).__name__}.interval"
        array = as_lazy_operand(level, f"{owner}: level").array
        unit_interval._check(owner, "level", {"level": array})
        tail = ((1 - array) / 2).tolist() if isinstance(level, list | tuple) else (1 - level) / 2
        return self.quantile(tail), self.isf(tail)

    def log_likelihood(
        self,
        x: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        axis: int | Sequence[int] | None = None,
    ) -> Array:
        """The weighted sum of `log_prob`, added up as it is computed.

        Parameters
        ----------
        x
            The data.
        weights
            Broadcast against ``log_prob(x)``. A weight of 0 cancels NaN and ``-inf``.
        axis
            The axes of ``log_prob(x)`` to sum over. By default that is all of them, and operands
            that stretch each other, like ``(n, 1)`` and ``(n,)``, are taken for a mistake.

        Examples
        --------
        >>> x, weights = [[0.5], [0.7], [9]], [[1], [2], [0]]
        >>> po.Uniform(0, [1, 2]).log_likelihood(x, weights=weights, axis=0)
        array([ 0.        , -2.07944154])
        """
        return self._sum_over("log_likelihood", x, weights, {"axis": axis})

    def value_and_grad(
        self,
        x: ArrayLike,
        *,
        wrt: Sequence[str] | None = None,
        of: str = "log_prob",
        weights: ArrayLike | None = None,
        axis: int | Sequence[int] | None = None,
    ) -> tuple[Array, dict[str, Array]]:
        """The sum that `log_likelihood` gives, and the exact gradients of its grand total.

        Parameters
        ----------
        x, weights, axis
            As for `log_likelihood`. The gradients do not depend on `axis`.
        wrt
            Keys of `parameters`, and ``"x"`` for the data. By default every parameter that is not
            a count. Nothing is computed for the others.
        of
            For scalar events, also ``"log_cdf"``, ``"log_sf"``, ``"cdf"``, ``"sf"``,
            ``"quantile"`` or ``"isf"``.

        Returns
        -------
        The sum, and a dict with each gradient in the shape of its parameter.

        Examples
        --------
        >>> po.Normal([0, 1], 1).value_and_grad([[1], [3]], wrt=["loc"], axis=0)[1]
        {'loc': array([4., 2.])}
        """
        return self._sum_over("value_and_grad", x, weights, {"axis": axis, "wrt": wrt, "of": of})

    def sample(self, shape: ShapeLike = (), rng: Seed = None, *, chunks: Any = None) -> Array:
        """Independent draws, of shape ``shape + batch_shape + event_shape``.

        Parameters
        ----------
        shape
            An integer or a sequence of them.
        rng
            Whatever `numpy.random.default_rng` takes. A generator is advanced. One seed gives the
            same draws at any number of threads, and on either device up to rounding.
        chunks
            As Dask takes them. The result is then a lazy Dask array of the same draws.

        Examples
        --------
        >>> po.Normal([0, 10], 1).sample(3, rng=0).shape
        (3, 2)
        """
        call = Call(self, "sample", {}, {})
        call.draws_with(rng)
        name, is_partial = f"{call.owner}: shape", call.lacks_values and not call.is_lazy
        sizes = read_shape(shape, name, may_be_partial=call.lacks_values) + self.batch_shape
        if not is_partial:
            check_room(sizes + self.event_shape, name)
        call.is_lazy |= chunks is not None and not is_partial
        key = partial(key_from, rng, call.placement.device)
        return call.answer(
            lambda: as_result(call.obj._draw(tuple(sizes), key())),
            lambda: call.placeholder(sizes + self.event_shape, self._draw_dtype()),
            lambda *_: lazy_draws(call, sizes, key(), chunks),
        )

    def mean(self) -> Array:
        """The mean of each member: ``inf`` where it diverges, NaN where it is undefined."""
        return self._summary("mean")

    def variance(self) -> Array:
        """The variance of each member, or of each entry of a vector."""
        return self._summary("variance")

    def stddev(self) -> Array:
        """The square root of `variance`."""
        return self._summary("stddev")

    def skewness(self) -> Array:
        """The third central moment over the cube of `stddev`; NaN if that is infinite or 0."""
        self._require_scalars("skewness")
        return self._summary("skewness")

    def kurtosis(self) -> Array:
        """The excess: the fourth central moment over the squared variance, less the normal's 3."""
        self._require_scalars("kurtosis")
        return self._summary("kurtosis")

    def moment(self, order: float) -> Array:
        """The mean of ``X**order``: ``inf`` where it diverges, NaN where it is undefined.

        Examples
        --------
        >>> po.Pareto([2, 4], 1).moment(3).round(6)
        array([inf,  4.])
        """
        self._require_scalars("moment")
        call = Call(self, "moment", {}, {"order": order})
        if not isinstance(order, Real) or not math.isfinite(order):
            raise ValueError(f"{call.owner}: order must be one finite number, not {order!r}")
        return call.result(self.batch_shape, lambda: self._precise._moment_of(float(order)))

    def expect(self, function: Callable[[Array], ArrayLike]) -> Array:
        """The mean of ``function(X)``, by quadrature or summation.

        The error is below 1e-10 of the mean of its absolute value. It is ``inf`` where it diverges.
        A spike of the function that covers less than 1/2000 of the probability can be missed; take
        the expectation under `Truncated` around it.

        Parameters
        ----------
        function
            Acts on each element of an array of floats, whose last axes are the batch's.

        Raises
        ------
        NotImplementedError
            If the quadrature does not converge.

        Examples
        --------
        >>> po.Exponential([1, 2]).expect(lambda loss: np.maximum(loss - 1, 0)).round(6)
        array([0.367879, 0.067668])
        """
        self._require_scalars("expect")
        call = Call(self, "expect")
        if not callable(function):
            raise TypeError(f"{call.owner}: function must be callable, not {function!r}")
        return call.result(self.batch_shape, lambda: expectations.expect(self._precise, function))

    def mode(self) -> Array:
        """Where the density is largest: NaN if it is flat.

        Of two tied counts it is the larger, and of tied categories the first.
        """
        return self._summary("mode")

    def entropy(self) -> Array:
        """The entropy of each member, in nats."""
        return self._summary("entropy")

    @classmethod
    def fit(
        cls,
        x: ArrayLike,
        *,
        fixed: Mapping[str, ArrayLike] | None = None,
        weights: ArrayLike | None = None,
        axis: int = 0,
    ) -> Fit:
        """The maximum-likelihood member of this family, from a start that it finds itself.

        A fit that reaches no maximum warns, and has ``converged=False``. For other models, and for
        covariates, see `probops.fit`.

        Parameters
        ----------
        x
            The data, or `CensoredData`.
        fixed
            Values for parameters that are not to be fitted; a count must be among them. Each
            broadcasts against the batch, or has a value for each observation.
        weights
            Frequencies: one for each observation, or an array that broadcasts against `x`.
        axis
            That of the observations. The other axes, but for the event's, are a batch of fits.

        Examples
        --------
        >>> po.Normal.fit([[1, 10], [3, 30]]).parameters
        {'loc': array([ 2., 20.]), 'scale': array([ 1., 10.])}
        """
        return attachments.fit_class(cls, x, {} if fixed is None else fixed, weights, axis)

    def plot(self, kind: str = "density", ax: Any = None) -> Any:
        """Draw with Matplotlib, which the extra ``plot`` installs, and return the axes.

        Each member of a batch gets a line; of a large batch the first few do, and the legend says
        so. Vectors of two entries get contours.

        Parameters
        ----------
        kind
            ``"density"`` (for counts, the mass), ``"cdf"`` or ``"sf"``.
        ax
            The axes to draw on; by default those of a new figure.
        """
        return attachments.plot_distribution(self, kind, ax)

    def to_scipy(self) -> Any:
        """The frozen distribution of ``scipy.stats`` that this is, with its arrays on the host.

        Raises
        ------
        NotImplementedError
            Unless it is a family of scalars that SciPy has too.

        Examples
        --------
        >>> po.Gamma(3, rate=2).to_scipy().mean()
        np.float64(1.5)
        """
        return attachments.to_scipy(self)

    def __add__(self, shift: ArrayLike) -> Distribution:
        return self._mapped("+", shift)

    def __sub__(self, shift: ArrayLike) -> Distribution:
        return self._mapped("-", shift)

    def __rsub__(self, shift: ArrayLike) -> Distribution:
        return (-self)._mapped("+", shift)

    def __mul__(self, factor: ArrayLike) -> Distribution:
        return self._mapped("*", factor)

    def __truediv__(self, divisor: ArrayLike) -> Distribution:
        return self._mapped("/", divisor)

    def __neg__(self) -> Distribution:
        return self._mapped("*", -1.0)

    def __pos__(self) -> Distribution:
        return self

    __radd__, __rmul__ = __add__, __mul__

    # The hooks.

    def _mapped(self, symbol: str, operand: ArrayLike) -> Distribution:
        """The distribution of ``X + operand``, and likewise for the other symbols."""
        return attachments.affine_image(self, symbol, operand)

    def _points(self, p: Array, upper: Array) -> Array:
        """`isf` where `upper` is positive, and elsewhere `quantile`."""
        ends = (values_of(self, method, p) for method in ("isf", "quantile"))
        return self._placement.xp.where(upper > 0, *ends)

    def _average(self, term: expectations.Term, rule: expectations.Rule) -> Array:
        """An expectation. A distribution that is built on others may hand the rule to those."""
        return rule(self, term)

    def _kink(self) -> Array | None:
        """The point at which the density has no derivative, if it is known to have one."""
        return None

    def _quantile_noise(self) -> Array:
        """The relative error of the quantiles, where it is more than their rounding."""
        return 0.0

    def _moment_of(self, order: float) -> Array:
        """A raw moment, from the central ones where they are finite."""
        xp = self._placement.xp
        if order in (0, 1):
            return self._statistic("mean") if order else 1 + 0 * values_of(self, "cdf", 0.0)
        if order not in (2, 3, 4):
            return expectations.statistic(self, order)
        mean, spread = self._statistic("mean"), self._statistic("stddev")
        central = [1, 0, spread * spread]
        for n, name, shift in [(3, "skewness", 0), (4, "kurtosis", 3)][: int(order) - 2]:
            central.append(weighted(spread**n, self._statistic(name) + shift))
        n = int(order)
        value = sum(math.comb(n, k) * own * mean ** (n - k) for k, own in enumerate(central))
        if is_traced(value) and n != 3:
            is_valid = ~np.isnan(values_of(self, "cdf", 0.0))
            return np.where(np.isnan(value) & is_valid, math.inf, value)
        if is_traced(value) or xp.isfinite(value).all():
            return value
        return xp.where(xp.isfinite(value), value, expectations.statistic(self, order))

    def _values(self, method: str, x: Array) -> Array:
        """Any elementwise method but `prob`, best in float64. Counts in `x` are unrounded."""
        if method != "log_prob":
            raise self._missing(method)
        return self._log_density(cast(x, self.dtype))

    def _log_density(self, x: Array) -> Array:
        """Over the broadcast of `x` and the batch; `x` has this object's dtype and device."""
        raise self._missing("log_prob")

    def _score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str
    ) -> tuple[Array, dict[str, Array]]:
        """The method `of` at each `x`, and the gradients of the weighted sum of those values.

        `weights` broadcasts to the values, and where it is 0 cancels NaN and infinities. Each
        gradient has the shape of its parameter, or of `x` for the key ``"x"``.
        """
        return score(self, x, weights, keys, of)

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        """An independent draw at each element of a shape that the batch broadcasts to."""
        raise self._missing("sample")

    def _statistic(self, name: str) -> Array:
        """A named moment, the mode or the entropy, as `_full` returns it."""
        raise self._missing(name)

    def _has_atom(self) -> bool:
        """Whether one that is not discrete has mass at a single point."""
        return False

    def _is_discrete(self) -> bool:
        return False

    def _draws_counts(self) -> bool:
        """Whether draws are integers, which those of a transformed count are not."""
        return self._is_discrete()

    # From the public methods to the hooks. `options` are those that a subclass adds to a method.

    def _map_arrays(
        self, method: str, name: str, x: ArrayLike, out: Array | None, **options: Any
    ) -> Array:
        if method not in ("log_prob", "prob"):
            self._require_scalars(method)
        call = Call(self, method, {name: x}, options)

        def compute() -> Array:
            if call.observations is not None:
                return call.observations._answer(call)
            own, array = call.placed, move(call.arrays[0], call.placement.device)
            values = own._values("log_prob" if method == "prob" else method, array, **options)
            return call.placement.xp.exp(values) if method == "prob" else values

        return call.result(call.line_up(self.event_shape)[0], compute, out)

    def _of_logs(self, method: str, log_p: ArrayLike, out: Array | None) -> Array:
        self._require_scalars(method)
        call = Call(self, method, {"p": log_p}, {"log": True})
        shape = call.line_up(self.event_shape)[0]
        return call.result(shape, lambda: of_logs(call.placed, method, call.arrays[0]), out)

    def _require_scalars(self, method: str) -> None:
        if self.event_shape:
            raise NotImplementedError(
                f"{type(self).__name__}.{method} needs scalar events, not {self.event_shape}"
            )

    def _sum_over(self, method: str, x: ArrayLike, weights: Any, options: dict[str, Any]) -> Any:
        """`log_likelihood` or `value_and_grad`."""
        return call_sum(self, method, x, weights, options)

    def _total(
        self, data: Sequence[Array], shape: Sizes, axes: Sizes, placement: Placement, **options: Any
    ) -> Array:
        """The sum over `axes` of the log densities of ``data[0]``, weighted by any ``data[1]``."""
        terms = self._at(placement)._values("log_prob", data[0], **options)
        return weighted_total(terms, data[1:], shape, axes, placement)

    def _summary(self, name: str) -> Array:
        shape = self.batch_shape + (() if name == "entropy" else self.event_shape)
        return Call(self, name, {}, {}).result(shape, lambda: self._statistic(name), is_new=True)

    # What subclasses share.

    def _full(self, array: Array, event: Shape | Sizes = ()) -> Array:
        """A new array of this distribution's dtype, over its whole batch."""
        return full(self._placement.xp.asarray(array), (*self.batch_shape, *event), self.dtype)

    def _support_from(self, compute: Callable[[], Domain]) -> Domain:
        """A support whose ends depend on the values of the parameters."""
        call = Call(self, "support")
        shape = self.batch_shape + self.event_shape
        return call.answer(compute, lambda: Domain(*[call.placeholder(shape)] * 2))

    @classmethod
    def _usual_axes(cls, given: Mapping[str, Any], path: str, rank: int) -> Tail:
        return plain(rank)

    def _draw_dtype(self) -> DType:
        return np.dtype(np.int64) if self._draws_counts() else self.dtype

    def _core_shape(self) -> Shape:
        return self.event_shape

    def _missing(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {method}")

    def _shapes(self) -> dict[str, Any]:
        return {"batch_shape": self.batch_shape, "event_shape": self.event_shape}


def require_distribution(value: Any, name: str) -> Distribution:
    if not isinstance(value, Distribution):
        raise TypeError(f"{name} must be a distribution, not {value!r}")
    return value
