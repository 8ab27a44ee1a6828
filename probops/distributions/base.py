"""The interface of every distribution."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from probops.arrays.arguments import check_room
from probops.arrays.devices import Array, DType, Placement, as_result, cast, full, move
from probops.arrays.inputs import ArrayLike
from probops.distributions.blockwise import lazy_draws
from probops.distributions.keys import Seed, key_from
from probops.distributions.sums import call_sum, score
from probops.distributions.terms import weighted_total
from probops.formula.domains import Domain
from probops.interop.labels import Tail, plain
from probops.kernels.layout import Sizes
from probops.objects import attachments
from probops.objects.calls import Call
from probops.objects.compiled import Compiled
from probops.shapes import Shape, ShapeLike, read_shape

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

    def quantile(self, p: ArrayLike, *, out: Array | None = None) -> Array:
        """The smallest point of the support with ``cdf >= p``.

        0 and 1 give the ends of the support, and anything outside them NaN.

        Examples
        --------
        >>> po.Binomial(4, 0.5).quantile([0, 5 / 16, 0.32, 1])
        array([0., 1., 2., 4.])
        """
        return self._map("quantile", "p", p, out)

    def isf(self, p: ArrayLike, *, out: Array | None = None) -> Array:
        """The smallest point of the support with ``sf <= p``."""
        return self._map("isf", "p", p, out)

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

    # The hooks.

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
        """The mean, variance, stddev, mode or entropy, as `_full` returns it."""
        raise self._missing(name)

    def _is_discrete(self) -> bool:
        return False

    def _draws_counts(self) -> bool:
        """Whether draws are integers, which those of a transformed count are not."""
        return self._is_discrete()

    # From the public methods to the hooks. `options` are those that a subclass adds to a method.

    def _map_arrays(
        self, method: str, name: str, x: ArrayLike, out: Array | None, **options: Any
    ) -> Array:
        if self.event_shape and method not in ("log_prob", "prob"):
            raise NotImplementedError(
                f"{type(self).__name__}.{method} needs scalar events, not {self.event_shape}"
            )
        call = Call(self, method, {name: x}, options)

        def compute() -> Array:
            if call.observations is not None:
                return call.observations._answer(call)
            own, array = call.placed, move(call.arrays[0], call.placement.device)
            values = own._values("log_prob" if method == "prob" else method, array, **options)
            return call.placement.xp.exp(values) if method == "prob" else values

        return call.result(call.line_up(self.event_shape)[0], compute, out)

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
