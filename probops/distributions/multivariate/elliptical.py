"""What the multivariate normal and t share: a centre, a matrix, and a density of the distance."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np

from probops.backend.blocks import by_blocks
from probops.backend.caching import cached
from probops.backend.devices import FLOAT64, Array, Placement, cast, move, quiet
from probops.backend.inputs import ArrayLike, read_indices
from probops.backend.lazy import is_lazy, lazy_map
from probops.backend.matrices import largest
from probops.distributions.base import Distribution, Sizes, weighted_total
from probops.distributions.continuous.normal import Normal
from probops.distributions.lazy import lazy_sum
from probops.distributions.multivariate.score import Score
from probops.formula.domains import Domain, real
from probops.linalg import Composition, Dense, LinearOperator
from probops.linalg.base import TooLarge
from probops.linalg.dense import as_operator, check_matrix, read_matrix
from probops.linalg.grades import DEFINITE, SEMIDEFINITE
from probops.linalg.partition import Blocks, Completion, blocks_of
from probops.shapes import Axis, Shape, Size, Spec, same_size
from probops.shapes.sizes import size_less

Missing = Literal["propagate", "marginalize"]


class Elliptical(Distribution):
    """A subclass defines the hooks that follow the public methods."""

    domains: ClassVar[dict[str, Domain]] = {"loc": real}
    support = real
    _may_be_scalar = frozenset({"loc"})
    _shape_keys: ClassVar[tuple[str, ...]] = ()
    """The parameters of `_radial`."""
    loc: Array
    _form: str
    """The name under which the matrix was passed."""

    def __init__(self, matrix: dict[str, Any], validate: bool, **arrays: ArrayLike) -> None:
        owner, ((form, value),) = type(self).__name__, matrix.items()
        super().__init__(**arrays, **{form: read_matrix(value, validate)}, validate=validate)
        rows = check_matrix(self, form, square=form != "scale")
        if self.loc.ndim and self.loc.shape[-1] != 1:
            axes = Axis("loc", self.loc.shape, -1), Axis(form, vars(self)[form].shape, -2)
            size = same_size(owner, *axes)
            rows = size if rows is None and self.loc.shape[-1] is not None else rows
        self._set(_form=form, _event_shape=Shape([rows]), _batch_shape=self._joint_batch())
        if validate:
            for name, domain in self.domains.items():
                domain._check(owner, name, vars(self))
            # If the matrix is too large to check, the methods that need it will say so.
            with contextlib.suppress(TooLarge), np.errstate(all="ignore"):
                if form != "scale" and not self._is_abstract:
                    self._require(DEFINITE if form == "precision" else SEMIDEFINITE)

    def covariance(self) -> LinearOperator:
        """The covariance of each member, as an operator with the structure that was given.

        That of a t is not finite where ``df <= 2``.
        """
        if self._is_abstract:
            return self._derive(Dense, matrix=Spec(self.batch_shape + 2 * [self._size]))
        return self._covariance()._spread(self.batch_shape)

    def log_prob(
        self, x: ArrayLike, *, out: Array | None = None, missing: Missing = "propagate"
    ) -> Array:
        """The log density of vectors along the last axis.

        With ``missing="marginalize"``, each vector's NaN entries are integrated out; otherwise
        they make its result NaN. A singular matrix has no density, and raises.
        """
        if is_lazy(x):
            return lazy_map(self, "log_prob", {"x": x}, out, missing=missing)
        compute = partial(type(self)._log_density, marginalize=_marginalizes(missing))
        return self._map_events("log_prob", "x", x, out, False, compute)

    def log_likelihood(
        self,
        x: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        axis: int | Sequence[int] | None = None,
        missing: Missing = "propagate",
    ) -> Array:
        """The weighted sum of `log_prob`; see `Distribution.log_likelihood`."""
        if is_lazy(x, weights):
            return lazy_sum(self, "log_likelihood", x, weights, axis, missing=missing)
        marginalize = _marginalizes(missing)

        @quiet
        def total(data: Sequence[Array], shape: Sizes, axes: Sizes, placement: Placement) -> Array:
            terms = self._at(placement)._log_density(data[0], marginalize)
            return weighted_total(terms, data[1:], shape, axes, placement)

        return self._likelihood(x, weights, axis, total)

    def value_and_grad(
        self,
        x: ArrayLike,
        *,
        wrt: Sequence[str] | None = None,
        of: str = "log_prob",
        weights: ArrayLike | None = None,
        axis: int | Sequence[int] | None = None,
        missing: Missing = "propagate",
    ) -> tuple[Array, dict[str, Array]]:
        """`log_likelihood` and its gradients; see `Distribution.value_and_grad`.

        The gradient by an entry of `x` that is integrated out is 0.

        Examples
        --------
        >>> model = po.MultivariateNormal(0, linalg.Diag([1, 4]))
        >>> model.value_and_grad([[2, np.nan], [0, 2]], missing="marginalize")[1]["cov.diag"]
        array([1., 0.])
        """
        if is_lazy(x, weights):
            options = {"wrt": wrt, "of": of, "missing": missing}
            return lazy_sum(self, "value_and_grad", x, weights, axis, **options)
        return self._value_and_grad(x, wrt, of, weights, axis, marginalize=_marginalizes(missing))

    @quiet
    def marginal(self, indices: ArrayLike) -> Self:
        """The distribution of the entries at these indices, in their order, or under this mask.

        Examples
        --------
        >>> po.MultivariateNormal([1, 2, 3], linalg.Diag([4, 5, 6])).marginal([2, 0]).variance()
        array([6., 4.])
        """
        chosen = read_indices(f"{type(self).__name__}.marginal", indices, self._size)
        if self._lacks_values(chosen):
            return self._placeholder(self.batch_shape, chosen.shape[0], self._placement)
        chosen = move(chosen, self.device)
        return self._like(self._centre[..., chosen], self._blocks.submatrix(chosen), 0, None)

    @quiet
    def condition(self, indices: ArrayLike, values: ArrayLike) -> Self:
        """The distribution of the other entries, in order, given the values at these indices.

        The leading axes of `values` join the batch.

        Examples
        --------
        >>> po.MultivariateNormal(0, [[1, 0.5], [0.5, 1]]).condition([0], [[2], [4]]).mean()
        array([[1.],
               [2.]])
        """
        owner = f"{type(self).__name__}.condition"
        observed = read_indices(owner, indices, self._size)
        placement, (given,) = self._meet("condition", values=values)
        batch, event = self._line_up(owner, "values", given, Shape(observed.shape))
        if self._lacks_values(observed, given):
            return self._placeholder(batch, size_less(self._size, event[0]), placement)
        own = self if placement == self._placement else self._moved(placement, validate=False)
        wanted = np.delete(np.arange(self._size), observed)
        observed, wanted = move(observed, own.device), move(wanted, own.device)
        regression = own._blocks.split(observed, wanted)
        if self._validate:
            real._check(owner, "values", {"values": given})
            regression.observed._require_grade(
                DEFINITE, f"{owner}: the observed block of {self._form}"
            )
        deviations = cast(given, FLOAT64) - own._centre[..., observed]
        centre = own._centre[..., wanted] + regression.shift(deviations)
        return own._like(
            centre,
            regression.remainder(),
            len(observed),
            lambda: regression.observed.inv_quad(deviations),
        )

    @quiet
    def impute(self, x: ArrayLike) -> tuple[Array, Array]:
        """The mean and standard deviation of every entry, given those that are not NaN.

        Examples
        --------
        >>> po.MultivariateNormal(0, [[1, 0.6], [0.6, 1]]).impute([5, np.nan])
        (array([5., 3.]), array([0. , 0.8]))
        """
        owner = f"{type(self).__name__}.impute"
        placement, (array,) = self._meet("impute", x=x)
        batch, event = self._line_up(owner, "x", array, self.event_shape)
        if self._lacks_values(array):
            return Spec(batch + event, placement.dtype), Spec(batch + event, placement.dtype)
        own = self._at(placement)
        own._require(SEMIDEFINITE)
        both = by_blocks(own._imputed, array, own.batch_shape, own._blocks.entries_per_mask)
        return both[..., 0].astype(placement.dtype), both[..., 1].astype(placement.dtype)

    # The hooks.

    def _covariance(self) -> LinearOperator:
        return self._matrix

    def _radial(self, distance: Array, size: Array) -> Array:
        """The log density but for the determinant, from the squared distance of so many entries."""
        raise NotImplementedError

    def _radial_slopes(
        self, distance: Array, unit: Array, size: Array, *shapes: Array
    ) -> Sequence[Array]:
        """`_radial` of ``distance * unit**2``, and its partials by `distance` and `_shape_keys`."""
        raise NotImplementedError

    def _radial_from_log(self, log_distance: Array) -> Array:
        xp = self._placement.xp
        return self._radial(xp.exp(log_distance), xp.asarray(self._size))

    def _radial_entropy(self) -> Array:
        raise NotImplementedError

    def _stretch(self, shape: Sizes, key: Sequence[Array]) -> Array | None:
        """What multiplies a normal draw."""
        return None

    def _conditional(self, distance: Array, size: Array) -> tuple[Array | float, Array | float]:
        """What multiplies the normal's conditional mean and variance, given so many entries."""
        return 1.0, 1.0

    def _like(
        self,
        loc: Array,
        matrix: LinearOperator,
        observed: int,
        distance: Callable[[], Array] | None,
    ) -> Self:
        """The member of this family after so many entries were seen at that squared distance."""
        raise NotImplementedError

    # What they build on.

    def _placeholder(self, batch: Shape, size: Size, placement: Placement) -> Self:
        """A member of this family of which only the shapes are known."""
        shapes = {"loc": batch + [size], self._form: batch + [size, size]}
        specs = {name: Spec(shape, placement.dtype) for name, shape in shapes.items()}
        return self._moved(placement, validate=False)._rebuild(specs)

    @property
    def _size(self) -> int:
        return self.event_shape[0]

    @property
    def _centre(self) -> Array:
        return self._placement.xp.broadcast_to(self.loc, (*self.loc.shape[:-1], self._size))

    @cached
    def _operator(self) -> LinearOperator:
        return as_operator(self, vars(self)[self._form])

    @cached
    def _matrix(self) -> LinearOperator:
        """The normal's covariance, whichever form it was given in."""
        op = self._operator
        if self._form == "scale":
            return op._derive(Composition, operators=(op, op.T))
        return op._inverse() if self._form == "precision" else op

    @cached
    def _blocks(self) -> Blocks:
        return blocks_of(self._matrix._precise)

    def _require(self, grade: int) -> None:
        if self._validate:
            checked = self._operator if self._form == "precision" else self._matrix
            subject = "scale @ scale.T" if self._form == "scale" else self._form
            self._remember(
                grade, lambda: checked._require_grade(grade, f"{type(self).__name__}: {subject}")
            )

    def _invalid(self, grade: int) -> Array | float:
        """What to add to a result: NaN for members that ``validate=False`` let through."""
        if self._validate:
            self._require(grade)
            return 0.0
        xp, matrix = self._placement.xp, self._matrix._precise
        if matrix._factor.is_definite:
            return 0.0
        return xp.where(xp.asarray(matrix._grade(self._matrix._eps) >= grade), 0.0, math.nan)

    def _log_density(self, x: Array, marginalize: bool = False) -> Array:
        xp, matrix = self._placement.xp, self._matrix._precise
        if quick := matrix._quick_score(x, self._centre):
            return self._radial(quick[0], xp.asarray(self._size)) - quick[1] / 2
        invalid = self._invalid(DEFINITE)
        if marginalize and xp.isnan(x).any():
            cost = self._density_blocks.entries_per_mask
            return by_blocks(self._marginal_density, x, self.batch_shape, cost) + invalid
        logdet = matrix._logdet.logabsdet
        distance = xp.asarray(matrix._factor.distance(x, self._centre))
        value = self._radial(distance, xp.asarray(self._size))
        if not xp.isfinite(value).all():
            value = xp.where(xp.isfinite(value), value, self._far_radial(x))
        return value + (invalid - logdet / 2)

    def _score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str, marginalize: bool = False
    ) -> tuple[Array, dict[str, Array]]:
        return Score(self, keys, marginalize).of(x, weights)

    def _far_radial(self, x: Array) -> Array:
        """`_radial` where the squared distance overflows, from its logarithm."""
        xp = self._placement.xp
        halves = cast(x, FLOAT64) / 2 - self._centre / 2
        size = xp.asarray(largest(halves))
        unit = self._matrix._precise._factor.inv_quad(halves / size[..., None])
        log_distance = xp.where(
            xp.isinf(size), math.inf, xp.log(unit) + 2 * (xp.log(size) + math.log(2))
        )
        return self._radial_from_log(log_distance)

    @cached
    def _density_blocks(self) -> Blocks:
        """Those that a density with gaps works from: a precision's own, or the covariance's."""
        return blocks_of(self._operator._precise) if self._form == "precision" else self._blocks

    def _observe(self, x: Array) -> tuple[Array, Array]:
        """Each vector's deviations, with 0 in its gaps, and which entries it has."""
        is_observed = ~self._placement.xp.isnan(x)
        return self._placement.xp.where(
            is_observed, cast(x, FLOAT64) - self._centre, 0
        ), is_observed

    def _marginal_density(self, x: Array) -> Array:
        xp, (deviations, is_observed) = self._placement.xp, self._observe(x)
        if self._form == "precision":
            gaps = Completion(self._operator._precise, self._density_blocks, is_observed)
            distance = self._matrix._precise._factor.inv_quad(gaps.completed(deviations))
            logdet = gaps.logdet
        else:
            observed = self._blocks.masked(is_observed).observed
            distance, logdet = observed._factor.inv_quad(deviations), observed._logdet.logabsdet
        distance = xp.where(xp.isinf(x).any(axis=-1), math.inf, distance)
        return self._radial(distance, xp.asarray(is_observed.sum(axis=-1))) - logdet / 2

    def _imputed(self, x: Array) -> Array:
        xp = self._placement.xp
        deviations, is_observed = self._observe(x)
        regression = self._blocks.masked(is_observed)
        distance = xp.asarray(regression.observed._factor.inv_quad(deviations))
        factors = self._conditional(distance, xp.asarray(is_observed.sum(axis=-1)))
        is_singular = xp.asarray(regression.observed._logdet.sign == 0)
        if self._validate and is_singular.any():
            raise np.linalg.LinAlgError(
                f"{type(self).__name__}.impute: {self._form} is singular on the entries that a "
                "vector of x has"
            )
        invalid = xp.where(is_singular, math.nan, self._invalid(SEMIDEFINITE))
        of_mean, of_variance = (xp.asarray(f + invalid)[..., None] for f in factors)
        mean = xp.where(is_observed, x, (self._centre + regression.shift(deviations)) * of_mean)
        variance = xp.where(is_observed, 0, xp.maximum(regression.variances(), 0) * of_variance)
        return xp.stack(xp.broadcast_arrays(mean, xp.sqrt(variance)), axis=-1)

    @cached
    def _root(self) -> LinearOperator:
        matrix = self._matrix
        return (
            self._operator
            if self._form == "scale"
            else matrix._precise._root(matrix._eps)._at(self._placement)
        )

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        xp = self._placement.xp
        if self._form != "scale":
            self._require(SEMIDEFINITE)
        noise = _STANDARD._at(self._placement)._draw((*shape, self._root._columns), key)
        draws = self._root._matvec(noise)
        if (stretch := self._stretch(shape, key)) is not None:
            limit = float(np.finfo(self.dtype).max)
            return xp.clip(draws * stretch[..., None] + self.loc, -limit, limit).astype(self.dtype)
        return draws + self.loc

    def _statistic(self, name: str) -> Array:
        xp = self._placement.xp
        if name == "entropy":
            # A semidefinite matrix has a determinant of 0, and so an entropy of -inf.
            logdet = self._matrix._precise._logdet.logabsdet
            return self._full(self._radial_entropy() + logdet / 2 + self._invalid(SEMIDEFINITE))
        of_mean, of_variance = map(xp.asarray, self._conditional(xp.zeros(()), xp.zeros(())))
        if name in ("mean", "mode"):
            return self._full(
                self._centre * (of_mean[..., None] if name == "mean" else 1), self.event_shape
            )
        variance = self._matrix._precise._diagonal() * of_variance[..., None]
        if not self._validate:
            variance = xp.where(variance < 0, math.nan, variance)
        return self._full(
            variance if name == "variance" else xp.sqrt(xp.maximum(variance, 0)), self.event_shape
        )

    def _narrowed(self, array: Array) -> Array:
        return cast(self._placement.xp.asarray(array), self.dtype)


_STANDARD = Normal(0, 1)


def _marginalizes(missing: str) -> bool:
    if missing not in ("propagate", "marginalize"):
        raise ValueError(f"missing must be 'propagate' or 'marginalize', not {missing!r}")
    return missing == "marginalize"
