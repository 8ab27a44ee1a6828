"""The interface of every distribution."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from probops.backend.devices import Array, DType, Placement, as_result, cast, move
from probops.backend.inputs import ArrayLike, check_room
from probops.backend.lazy import is_lazy, lazy_map
from probops.backend.matrices import sum_to
from probops.distributions.censored_data import CensoredData
from probops.distributions.lazy import lazy_draws, lazy_sum
from probops.formula.domains import Domain
from probops.formula.operations import scaled
from probops.formula.rewrite import compile_ready
from probops.kernels import Kernel
from probops.kernels.compiled import Compiled
from probops.shapes import Shape, ShapeLike, Spec, broadcast_named, read_shape, split_event
from probops.shapes.clashes import Axis, clash

if TYPE_CHECKING:
    from probops.fitting import Fit

_DIFFERENTIABLE = "log_prob", "log_cdf", "log_sf", "cdf", "sf", "quantile", "isf"

Sizes: TypeAlias = tuple[int, ...]
Seed: TypeAlias = Any
"""Whatever `numpy.random.default_rng` takes."""


class Terms(NamedTuple):
    """The terms of a weighted sum over data."""

    data: list[Array]
    """The data, then any weights."""
    shape: Shape
    axes: Sizes
    is_total: bool
    placement: Placement

    def spec(self) -> Spec:
        """Of the sum."""
        return Spec(self.shape, self.placement.dtype).sum(None if self.is_total else self.axes)


class Distribution(Compiled):
    """A batch of probability distributions.

    Data has shape ``sample_shape + batch_shape + event_shape``, and broadcasts against the batch.
    A method that takes ``out=`` writes its result to that array, which may be its input.

    This class implements the methods on arrays, from the hooks `_log_density`, `_draw` and
    `_statistic`. Distributions of scalars replace them by kernels.
    """

    support: Domain
    """The values that a draw, or each entry of one, can take."""
    _event_shape = Shape(())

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
        if type(x) is CensoredData:
            return self._of_censored("log_prob", x, out)
        return self._each("log_prob", "x", x, out)

    def prob(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """The density, or the mass of a count."""
        if type(x) is CensoredData:
            return self._of_censored("prob", x, out)
        return self._each("prob", "x", x, out)

    def cdf(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """``P(X <= x)``."""
        return self._each("cdf", "x", x, out)

    def sf(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """``P(X > x)``, accurate where ``1 - cdf(x)`` is not."""
        return self._each("sf", "x", x, out)

    def log_cdf(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """``log P(X <= x)``, finite long after `cdf` has underflowed.

        Examples
        --------
        >>> po.Binomial(2000, 0.5).log_cdf(5).round(2)
        np.float64(-1353.08)
        """
        return self._each("log_cdf", "x", x, out)

    def log_sf(self, x: ArrayLike, *, out: Array | None = None) -> Array:
        """``log P(X > x)``, finite long after `sf` has underflowed."""
        return self._each("log_sf", "x", x, out)

    def quantile(self, p: ArrayLike, *, out: Array | None = None) -> Array:
        """The smallest point of the support with ``cdf >= p``.

        0 and 1 give the ends of the support, and anything outside them NaN.

        Examples
        --------
        >>> po.Binomial(4, 0.5).quantile([0, 5 / 16, 0.32, 1])
        array([0., 1., 2., 4.])
        """
        return self._each("quantile", "p", p, out)

    def isf(self, p: ArrayLike, *, out: Array | None = None) -> Array:
        """The smallest point of the support with ``sf <= p``."""
        return self._each("isf", "p", p, out)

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
        if is_lazy(self, x, weights):
            return lazy_sum(self, "log_likelihood", x, weights, axis)
        if type(x) is CensoredData:
            censored = self._censoring("log_likelihood", x, weights, axis)
            return censored.log_likelihood(x._given["low"], weights=weights, axis=axis)
        return self._likelihood(x, weights, axis, self._total)

    def _likelihood(
        self, x: ArrayLike, weights: ArrayLike | None, axis: Any, total: Callable[..., Array]
    ) -> Array:
        terms = self._terms_of("log_likelihood", x, weights, axis)
        if self._lacks_values(*terms.data):
            return terms.spec()
        shape, placement = tuple(terms.shape), terms.placement
        return as_result(cast(total(terms.data, shape, terms.axes, placement), placement.dtype))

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
            For scalar events, also ``"log_cdf"``, ``"log_sf"``, ``"cdf"``, ``"sf"`` or
            ``"quantile"``.

        Returns
        -------
        The sum, and a dict with each gradient in the shape of its parameter.

        Examples
        --------
        >>> po.Normal([0, 1], 1).value_and_grad([[1], [3]], wrt=["loc"], axis=0)[1]
        {'loc': array([4., 2.])}
        """
        if is_lazy(self, x, weights):
            return lazy_sum(self, "value_and_grad", x, weights, axis, wrt=wrt, of=of)
        if type(x) is not CensoredData:
            return self._value_and_grad(x, wrt, of, weights, axis)
        keys = wanted_keys(self, wrt, of)
        if of != "log_prob" or "x" in keys:
            raise ValueError("with CensoredData, value_and_grad is of log_prob, and not by x")
        censored = self._censoring("value_and_grad", x, weights, axis)
        inner = [f"distribution.{key}" for key in keys]
        value, gradients = censored.value_and_grad(
            x._given["low"], wrt=inner, weights=weights, axis=axis
        )
        return value, dict(zip(keys, gradients.values(), strict=True))

    def _each(self, method: str, name: str, x: ArrayLike, out: Array | None) -> Array:
        """`_map`, which a subclass may replace without a thought for Dask."""
        if is_lazy(self, x):
            return lazy_map(self, method, {name: x}, out)
        return self._map(method, name, x, out)

    def _of_censored(self, method: str, data: CensoredData, out: Array | None) -> Array:
        if is_lazy(self, data):
            return lazy_map(self, method, {"x": data}, out)
        return self._censoring(method, data)._map(method, "x", data._given["low"], out)

    def _censoring(
        self, method: str, data: CensoredData, weights: Any = None, axis: Any = ()
    ) -> Distribution:
        """What gives the method's result from the lower bounds."""
        from probops.distributions.censored import Censored

        if self.event_shape:
            raise TypeError(f"{type(self).__name__}.{method}: CensoredData needs scalar events")
        self._terms_of(method, Spec(data.shape), weights, axis)
        return Censored(self, data._given["high"])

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
        from probops.fitting import fit_class, warn_unconverged
        from probops.fitting.vector_labels import check_vector_labels

        check_vector_labels(cls, x, fixed, weights, axis)
        result, fault = fit_class(cls, x, {} if fixed is None else fixed, weights, axis)
        if fault:
            warn_unconverged(f"{cls.__name__}.fit", fault)
        return result

    def _value_and_grad(
        self, x: ArrayLike, wrt: Any, of: str, weights: ArrayLike | None, axis: Any, **options: Any
    ) -> tuple[Array, dict[str, Array]]:
        keys = wanted_keys(self, wrt, of)
        terms = self._terms_of("value_and_grad", x, weights, axis)
        dtype = terms.placement.dtype
        if self._lacks_values(*terms.data):
            arrays = {**self._arrays(), "x": terms.data[0]}
            return terms.spec(), {key: Spec(arrays[key].shape, dtype) for key in keys}
        with np.errstate(all="ignore"):
            value, gradients = self._differentiate(terms, keys, of, **options)
        return as_result(cast(value, dtype)), {key: as_result(gradients[key]) for key in keys}

    def _differentiate(
        self, terms: Terms, keys: Sequence[str], of: str, **options: Any
    ) -> tuple[Array, dict[str, Array]]:
        """The weighted sum of the method `of`, and its gradients as new arrays of their dtype."""
        (x, *weights), shape, placement = terms.data, tuple(terms.shape), terms.placement
        xp, rank = placement.xp, x.ndim - len(self.event_shape)
        own = np.broadcast_shapes(x.shape[:rank], tuple(self.batch_shape))
        weight = xp.asarray(weights[0], float) if weights else xp.ones(())
        weight = weight if own == shape else sum_to(xp.broadcast_to(weight, shape), own)
        placed = self._at(placement)
        values, gradients = placed._score(cast(x, placement.dtype), weight, keys, of, **options)
        arrays = {**self._arrays(), "x": x}
        return weighted_total(values, weights, shape, terms.axes, placement), {
            key: sum_to(gradients[key], arrays[key].shape).astype(placement.dtype) for key in keys
        }

    def _terms_of(self, method: str, x: ArrayLike, weights: ArrayLike | None, axis: Any) -> Terms:
        """Read the arguments of a weighted sum over data."""
        owner = f"{type(self).__name__}.{method}"
        given = {"x": x} if weights is None else {"x": x, "weights": weights}
        placement, data = self._meet(method, **given)
        leading, event = split_event(owner, "x", data[0].shape, self.event_shape)
        shape = _terms_shape(owner, {"x": leading, "batch_shape": self.batch_shape}, event, axis)
        if weights is not None:
            shape = _terms_shape(owner, {"log_prob(x)": shape, "weights": data[1].shape}, (), axis)
        if axis is None or shape.rank is None:
            return Terms(data, shape, tuple(range(shape.rank or 0)), axis is None, placement)
        return Terms(data, shape, normalize_axis_tuple(axis, shape.rank, "axis"), False, placement)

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
        name = f"{type(self).__name__}.sample: shape"
        sizes = read_shape(shape, name, may_be_partial=self._is_abstract) + self.batch_shape
        if self._is_abstract and not self._is_lazy:
            return Spec(sizes + self.event_shape, self._draw_dtype())
        check_room(sizes + self.event_shape, name)
        words = np.random.default_rng(rng).integers(2**32, size=2).astype(np.float64)
        key = [move(words[half, ...], self._placement.device) for half in range(2)]
        if self._is_lazy or chunks is not None:
            return lazy_draws(self, sizes, key, chunks)
        with np.errstate(all="ignore"):
            return as_result(self._draw(tuple(sizes), key))

    def mean(self) -> Array:
        """The mean of each member: ``inf`` where it diverges, NaN where it is undefined."""
        return self._summary("mean")

    def variance(self) -> Array:
        """The variance of each member, or of each entry of a vector."""
        return self._summary("variance")

    def stddev(self) -> Array:
        """The square root of `variance`."""
        return self._summary("stddev")

    def mode(self) -> Array:
        """Where the density is largest: NaN if it is flat.

        Of two tied counts it is the larger, and of tied categories the first.
        """
        return self._summary("mode")

    def entropy(self) -> Array:
        """The entropy of each member, in nats."""
        return self._summary("entropy")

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
        from probops.plotting import plot_distribution

        return plot_distribution(self, kind, ax)

    def _summary(self, name: str) -> Array:
        if self._is_lazy:
            return lazy_map(self, name, {})
        if self._is_abstract:
            event = () if name == "entropy" else self.event_shape
            return Spec(self.batch_shape + event, self.dtype)
        with np.errstate(all="ignore"):
            return as_result(self._statistic(name))

    def _full(self, array: Array, event: Shape | Sizes = ()) -> Array:
        """A new array of this distribution's dtype, over its whole batch."""
        xp = self._placement.xp
        return xp.broadcast_to(xp.asarray(array), (*self.batch_shape, *event)).astype(
            self.dtype, order="C"
        )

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
        raise self._missing("value_and_grad")

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        """An independent draw at each element of a shape that the batch broadcasts to."""
        raise self._missing("sample")

    def _statistic(self, name: str) -> Array:
        raise self._missing(name)

    def _is_discrete(self) -> bool:
        return False

    def _draws_counts(self) -> bool:
        return self._is_discrete()

    def _draw_dtype(self) -> DType:
        return np.dtype(np.int64) if self._draws_counts() else self.dtype

    def _core_shape(self) -> Shape:
        return self.event_shape

    def _missing(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {method}")

    def _map(self, method: str, name: str, x: ArrayLike, out: Array | None) -> Array:
        if method not in ("log_prob", "prob"):
            raise NotImplementedError(
                f"{type(self).__name__}.{method} needs scalar events, not {self.event_shape}"
            )

        def compute(own: Distribution, array: Array) -> Array:
            log_density = own._log_density(array)
            return own._placement.xp.exp(log_density) if method == "prob" else log_density

        return self._map_events(method, name, x, out, False, compute)

    def _total(
        self, data: Sequence[Array], shape: Sizes, axes: Sizes, placement: Placement
    ) -> Array:
        """The sum over `axes` of the log densities of ``data[0]``, weighted by any ``data[1]``."""
        with np.errstate(all="ignore"):
            terms = self._at(placement)._log_density(cast(data[0], placement.dtype))
        return weighted_total(terms, data[1:], shape, axes, placement)

    def _shapes(self) -> dict[str, Any]:
        return {"batch_shape": self.batch_shape, "event_shape": self.event_shape}


_WEIGHTED = compile_ready(lambda term, weight: [scaled(weight, term)], 2)


def weighted_total(
    terms: Array, weights: Sequence[Array], shape: Sizes, axes: Sizes, placement: Placement
) -> Array:
    data = [placement.xp.asarray(terms), *(weights or [placement.xp.ones(())])]
    return Kernel(_WEIGHTED, (), placement.device).total(data, shape, axes)[0]


def wanted_keys(dist: Distribution, wrt: Any, of: str) -> tuple[str, ...]:
    """The keys that a call of `value_and_grad` asks for."""
    owner, holders = f"{type(dist).__name__}.value_and_grad", dist._holders()
    if of not in _DIFFERENTIABLE:
        raise ValueError(f"{owner}: of must be one of {', '.join(_DIFFERENTIABLE)}, not {of!r}")
    if of != "log_prob" and dist.event_shape:
        raise NotImplementedError(f"{owner}: {of} needs scalar events, not {dist.event_shape}")
    if of in ("quantile", "isf") and dist._is_discrete():
        raise ValueError(
            f"{owner}: the {of} of a discrete distribution is a count, with no gradient"
        )
    counts = [key for key, (holder, name) in holders.items() if name in holder._counts]
    if wrt is None:
        return tuple(key for key in holders if key not in counts)
    keys = tuple(dict.fromkeys([wrt] if isinstance(wrt, str) else wrt))
    for key in keys:
        if key != "x" and key not in holders:
            raise ValueError(f"{owner}: wrt holds {key!r}, but the keys are {[*holders, 'x']}")
        if key in counts or (key == "x" and dist._is_discrete()):
            raise ValueError(f"{owner}: {key} is a count, which has no gradient")
    return keys


def _terms_shape(owner: str, shapes: dict[str, Any], event: Any, axis: object) -> Shape:
    """The broadcast of two shapes. Without an `axis`, one of them must have it already."""
    shape = broadcast_named(owner, shapes, {"x": event})
    if axis is not None or shape.rank is None:
        return shape
    stretched = [
        [
            a
            for a in range(-len(shape), 0)
            if shape[a] not in (1, None) and (-a > len(own) or own[a] == 1)
        ]
        for own in shapes.values()
    ]
    if all(stretched):
        operands = " and ".join(f"{name} {own}" for name, own in shapes.items())
        raise clash(
            f"{owner}: {operands} stretch each other to {shape}, so the sum would count every "
            "pair. If that is meant, name the axes with axis=.",
            [Axis(name, own, stretched[0][-1]) for name, own in shapes.items()],
        )
    return shape
