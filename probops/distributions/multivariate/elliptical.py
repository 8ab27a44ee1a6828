"""What the multivariate normal and t share: a centre, a matrix, and a density of the distance."""

from __future__ import annotations

import contextlib
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np

from probops.arrays.arguments import read_indices
from probops.arrays.devices import FLOAT64, Array, cast, move
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import largest
from probops.distributions.base import Distribution
from probops.distributions.continuous.normal import Normal
from probops.distributions.multivariate import affine, boxes, gaps, traced
from probops.distributions.multivariate.factor_model.draws import factor_draws
from probops.distributions.multivariate.factor_model.gradients import factor_score
from probops.distributions.multivariate.score import Score
from probops.distributions.staging import is_staged
from probops.distributions.vector import VectorDistribution
from probops.formula.domains import real
from probops.interop.labels import EVENT, Tail
from probops.kernels.layout import Sizes
from probops.linalg import Composition, LinearOperator
from probops.linalg.base import TooLarge
from probops.linalg.conditioning.blocks import Blocks, Regression
from probops.linalg.conditioning.choice import blocks_of
from probops.linalg.conditioning.precision import PrecisionBlocks
from probops.linalg.factors.definiteness import DEFINITE, SEMIDEFINITE
from probops.linalg.factors.posterior import Inaccurate
from probops.linalg.operators.dense import as_operator, check_matrix, read_matrix
from probops.linalg.operators.singular import OnRange, on_range
from probops.linalg.operators.views import Inverse
from probops.linalg.rounding import Rounded
from probops.linalg.traced import methods
from probops.linalg.traced.blocks import TracedRegression, submatrix
from probops.linalg.traced.deferred import deferred
from probops.objects.calls import Call
from probops.runtime.caching import cached
from probops.shapes import Axis, Shape, Size, broadcast_named, same_size, split_event
from probops.shapes.sizes import size_less
from probops.shapes.spec import is_traced

Missing = Literal["propagate", "marginalize"]

# Both axes of a covariance run over the event, and the rows of a root of it.
SQUARE: Tail = [(EVENT,), (EVENT,)]
ROOT: Tail = [(EVENT,), ()]

_STANDARD = Normal(0, 1)


class Elliptical(VectorDistribution, Rounded):
    """A subclass defines the hooks that follow the public methods."""

    support = real
    _shape_keys: ClassVar[tuple[str, ...]] = ()
    """The parameters of `_radial`."""
    singular = False
    """Whether the matrix may be semidefinite. Only a normal's can."""
    _advice: ClassVar[Mapping[int, str]] = {}
    """What to add to the error for each level of definiteness."""
    loc: Array
    _form: str
    """The name under which the matrix was passed."""

    def __init__(self, *, validate: bool, **arguments: Any) -> None:
        forms = self._alternatives["scale"]
        arguments |= {name: read_matrix(arguments[name], validate) for name in forms}
        super().__init__(**arguments, validate=validate)
        owner, form = type(self).__name__, next(filter(self._given.__contains__, forms))
        rows = check_matrix(self, form, square=form != "scale")
        if self.loc.ndim and self.loc.shape[-1] != 1:
            axes = Axis("loc", self.loc.shape, -1), Axis(form, vars(self)[form].shape, -2)
            size = same_size(owner, *axes)
            rows = size if rows is None and self.loc.shape[-1] is not None else rows
        self._set(_form=form, _event_shape=Shape([rows]), _batch_shape=self._joint_batch())
        self._check_domains(self.domains)
        if (self._checks() or self._is_traced) and form != "scale":
            # If the matrix is too large to check, the methods that need it will say so.
            with contextlib.suppress(TooLarge), np.errstate(all="ignore"):
                self._require(DEFINITE if form == "precision" else SEMIDEFINITE)

    def log_prob(
        self, x: ArrayLike, *, out: Array | None = None, missing: Missing = "propagate"
    ) -> Array:
        """The log density of vectors along the last axis.

        With ``missing="marginalize"``, each vector's NaN entries are integrated out; otherwise
        they make its result NaN. A singular matrix has no density, and raises.
        """
        return self._map_arrays("log_prob", "x", x, out, missing=_read_missing(missing))

    def log_likelihood(
        self,
        x: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        axis: int | Sequence[int] | None = None,
        missing: Missing = "propagate",
    ) -> Array:
        """The weighted sum of `log_prob`; see `Distribution.log_likelihood`."""
        options = {"axis": axis, "missing": _read_missing(missing)}
        return self._sum_over("log_likelihood", x, weights, options)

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
        options = {"axis": axis, "wrt": wrt, "of": of, "missing": _read_missing(missing)}
        return self._sum_over("value_and_grad", x, weights, options)

    def cdf(  # type: ignore[override]
        self, x: ArrayLike, *, low: ArrayLike | None = None, atol: float = 1e-5, rng: Any = 0
    ) -> Array:
        """The probability that every entry is above `low` and at most `x`.

        Parameters
        ----------
        x, low
            Vectors along the last axis, whose entries may be infinite. A scalar `low` serves all.
        atol
            The absolute error allowed, as four standard errors of a quasi-Monte Carlo estimate.
            One dimension, and two of a normal, are computed to double precision instead.
        rng
            What seeds that estimate. By default the result is the same each time.

        Examples
        --------
        >>> po.MultivariateNormal(0, [[1, 0.5], [0.5, 1]]).cdf([0, 0]).round(12)
        np.float64(0.333333333333)
        """
        call = Call(self, "cdf", {"x": x, "low": -math.inf if low is None else low})
        batch, event = call.line_up(self.event_shape)
        if call.arrays[1].ndim:
            leading = split_event(call.owner, "low", call.arrays[1].shape, event)[0]
            batch = broadcast_named(
                call.owner, {"x": batch, "low": leading}, {"x": event, "low": event}
            )
        if not (isinstance(atol, Real) and atol > 0):
            raise ValueError(f"{call.owner}: atol must be a positive number, not {atol!r}")
        self._require_proper(call.owner)
        if isinstance(self._size, int) and self._size > boxes.MOST_DIMENSIONS:
            raise TooLarge(
                f"{call.owner} takes up to {boxes.MOST_DIMENSIONS:,} dimensions, not "
                f"{self._size:,}; take the marginal of the entries that have limits"
            )

        def compute() -> Array:
            seed = int(np.random.default_rng(rng).integers(2**63))
            probability = partial(boxes.probability, atol=atol, seed=seed)
            if not call.is_traced:
                return probability(call.placed, *call.arrays)
            operands = dict(zip(("x", "low"), call.arrays, strict=True))
            return deferred(
                call.placed, probability, f"{call.owner} has no gradient", tuple(batch), operands
            )

        return call.result(batch, compute)

    def marginal(self, indices: ArrayLike) -> Self:
        """The distribution of the entries at these indices, in their order, or under this mask.

        Examples
        --------
        >>> po.MultivariateNormal([1, 2, 3], linalg.Diag([4, 5, 6])).marginal([2, 0]).variance()
        array([6., 4.])
        """
        call = Call(self, "marginal")
        call.depends_on(chosen := self._indices(call, indices))
        self._require_proper(call.owner)

        def compute() -> Elliptical:
            own = move(chosen, self.device)
            if self._matrix._is_traced:
                return self._like(
                    self._centre[..., own], submatrix(self._given_matrix._precise, own)
                )
            return self._like(self._centre[..., own], self._blocks.submatrix(own))

        return call.answer(compute, lambda: self._of_size(call, self.batch_shape, chosen.shape[0]))

    def condition(self, indices: ArrayLike, values: ArrayLike) -> Self:
        """The distribution of the other entries, in order, given the values at these indices.

        The leading axes of `values` join the batch.

        Examples
        --------
        >>> po.MultivariateNormal(0, [[1, 0.5], [0.5, 1]]).condition([0], [[2], [4]]).mean()
        array([[1.],
               [2.]])
        """
        call = Call(self, "condition", {"values": values}, axes={"values": [()]})
        call.depends_on(observed := self._indices(call, indices))
        batch, event = call.line_up(Shape(observed.shape))
        return call.answer(
            lambda: call.obj._given_entries(call, observed),
            lambda: self._of_size(call, batch, size_less(self._size, event[0])),
        )

    def _indices(self, call: Call[Self], indices: ArrayLike) -> Array:
        if is_traced(indices):
            raise TypeError(f"{call.owner}: indices cannot be traced; close over them")
        return read_indices(call.owner, indices, self._size)

    def _given_entries(self, call: Call[Self], observed: Array) -> Self:
        owner, placement, (given,) = call.owner, call.placement, call.arrays
        own = self if placement == self._placement else self._moved(placement, validate=False)
        wanted = np.delete(np.arange(self._size), observed)
        observed, wanted = move(observed, own.device), move(wanted, own.device)
        regression: Regression
        if call.is_traced:
            regression = TracedRegression(own._given_matrix._precise, observed, wanted)
        else:
            regression = own._blocks.split(observed, wanted)
        if self._validate:
            real._check(owner, "values", {"values": given})
        if self._validate and not own._matrix._is_traced:
            regression.require_definite(owner, self._form)
        deviations = cast(given, FLOAT64) - own._centre[..., observed]
        centre = own._centre[..., wanted] + regression.shift(deviations)
        return own._conditioned(centre, regression, deviations)

    def impute(self, x: ArrayLike) -> tuple[Array, Array]:
        """The mean and standard deviation of every entry, given those that are not NaN.

        Examples
        --------
        >>> po.MultivariateNormal(0, [[1, 0.6], [0.6, 1]]).impute([5, np.nan])
        (array([5., 3.]), array([0. , 0.8]))
        """
        call = Call(self, "impute", {"x": x})
        batch, event = call.line_up(self.event_shape)

        def compute() -> tuple[Array, Array]:
            own, x = call.placed, call.arrays[0]
            if call.is_traced:
                advice = f"{call.owner} has no gradient; write condition(indices, values)"
                both = deferred(own, gaps.imputed, advice, (*batch, *event, 2), {"x": x})
            else:
                both = gaps.imputed(own, x)
            return both[..., 0], both[..., 1]

        mean, stddev = call.results([batch + event] * 2, compute)
        return mean, stddev

    def __rmatmul__(self, matrix: LinearOperator | ArrayLike) -> Distribution:
        """The distribution of ``matrix @ X``, in this family; for a vector, in that of scalars."""
        return affine.image(self, matrix)

    # The hooks.

    def _mapped(self, symbol: str, operand: ArrayLike) -> Self:
        return affine.entrywise(self, symbol, operand)

    def _of_scalars(self, loc: Array, scale: Array) -> Distribution:
        """The distribution of one entry with that centre, and that root of its `_matrix`."""
        raise NotImplementedError

    def _covariance(self) -> LinearOperator:
        matrix = self._matrix if self._form == "precision" else self._given_matrix
        return matrix._spread(self.batch_shape)

    def _radial(self, distance: Array, size: Array) -> Array:
        """The log density but for the determinant, from the squared distance of so many entries."""
        raise NotImplementedError

    def _radial_slopes(
        self, distance: Array, unit: Array, size: Array, *shapes: Array
    ) -> Sequence[Array]:
        """`_radial` of ``distance * unit**2``, and its partials by `distance` and `_shape_keys`."""
        raise NotImplementedError

    def _radial_from_log(self, log_distance: Array, size: Array) -> Array:
        """`_radial` from the logarithm of the squared distance."""
        return self._radial(self._placement.xp.exp(log_distance), size)

    def _radial_entropy(self) -> Array:
        """The entropy but for the determinant."""
        raise NotImplementedError

    def _stretch(self, shape: Sizes, key: Sequence[Array]) -> Array | None:
        """What multiplies a normal draw."""
        return None

    def _conditional(self, distance: Array, size: Array) -> tuple[Array | float, Array | float]:
        """What multiplies the normal's conditional mean and variance, given so many entries."""
        return 1.0, 1.0

    def _like(self, loc: Array, matrix: LinearOperator) -> Self:
        """The member of this family that has another centre and `_matrix`."""
        raise NotImplementedError

    def _conditioned(self, centre: Array, regression: Regression, deviations: Array) -> Self:
        """The distribution of the other entries, once those with these deviations are seen."""
        return self._like(centre, regression.remainder())

    # What they build on.

    def _of_size(self, call: Call[Self], batch: Shape, size: Size) -> Self:
        """A member of this family of which only the shapes are known."""
        shapes = {"loc": batch + [size], self._form: batch + [size, size]}
        return self._stand_in(shapes, call.placement)

    def _matrix_arguments(self) -> list[object]:
        return [self._given[self._form]]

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
    def _given_matrix(self) -> LinearOperator:
        """The normal's covariance, whichever form it was given in."""
        op = self._operator
        if self._form == "scale":
            return op._derive(Composition, operators=(op, op.T))
        return op._inverse() if self._form == "precision" else op

    @cached
    def _defining(self) -> LinearOperator:
        """The precision or else the covariance; with `singular`, on its range."""
        op = self._operator if self._form == "precision" else self._given_matrix
        return on_range(op, self._form == "precision") if self.singular else op

    @property
    def _range(self) -> OnRange | None:
        """In float64, where the matrix may have a null space."""
        is_wrapped = self.singular and isinstance(self._defining, OnRange)
        return typing.cast(OnRange, self._defining._precise) if is_wrapped else None

    @cached
    def _matrix(self) -> LinearOperator:
        """The covariance that densities and draws work with."""
        if not self._range:
            return self._given_matrix
        return self._defining._inverse() if self._form == "precision" else self._defining

    @property
    def _nullity(self) -> Array:
        return self._range._nullity if self._range else self._placement.xp.asarray(0)

    @property
    def _rank(self) -> Array:
        return self._placement.xp.asarray(self._size - self._nullity)

    @cached
    def _blocks(self) -> Blocks:
        if self._range and self._form == "precision":
            inverse = self._range._derive(Inverse, operator=self._operator._precise)
            return PrecisionBlocks(inverse, self._density_blocks)
        return blocks_of(self._given_matrix._precise)

    @cached
    def _density_blocks(self) -> Blocks:
        """Those that a density with gaps works from: a precision's own, or the covariance's."""
        if self._form == "precision":
            return blocks_of(self._operator._precise)
        return self._blocks if self._precision is None else blocks_of(self._precision)

    @cached
    def _precision(self) -> LinearOperator | None:
        """In float64, if it was passed, or if the covariance is the inverse of a structure."""
        op = self._defining._precise
        if self._form == "precision":
            return op
        return op.operator if isinstance(op, Inverse) and op._own_blocks() else None

    def _require(self, least: int) -> None:
        """Raise unless the matrix is definite, or semidefinite. That is checked only once."""
        if self._validate and not self._operator._is_traced:
            name = "scale @ scale.T" if self._form == "scale" else self._form
            subject = f"{type(self).__name__}: {name}"
            advice = {} if self.singular else self._advice
            self._remember(
                least, lambda: self._defining._require_definiteness(least, subject, advice)
            )

    def _require_proper(self, owner: str) -> None:
        if (
            self._form == "precision"
            and self._range
            and (self._is_abstract or self._range._nullity.any())
        ):
            raise ValueError(
                f"{owner}: a precision with singular=True counts as flat along its null space, "
                "so it has no probabilities or marginals; condition it or observe values first"
            )

    def _invalid(self, least: int) -> Array | float:
        """What to add to a result: NaN for members that ``validate=False`` let through."""
        if self._validate:
            self._require(least)
            return 0.0
        xp, matrix = self._placement.xp, self._matrix._precise
        if (least == SEMIDEFINITE and matrix._is_semidefinite()) or matrix._factor.is_definite:
            return 0.0
        return xp.where(xp.asarray(matrix._definiteness(self._matrix._eps) >= least), 0.0, math.nan)

    def _values(self, method: str, x: Array, missing: Missing = "propagate") -> Array:
        if is_staged(self, x):
            return traced.log_density(self, x, missing)
        if quick := self._matrix._quick_score(x, self._centre):
            return self._radial(quick[0], self._rank) - quick[1] / 2
        xp, matrix = self._placement.xp, self._matrix._precise
        if found := gaps.in_one_pass(self, x, missing):
            return self._radial(found[0].distance, found[1]) - found[0].logdet / 2
        if missing == "marginalize" and xp.isnan(x).any():
            return gaps.log_density(self, x)
        invalid = self._invalid(DEFINITE)
        logdet = matrix._logdet.logabsdet
        distance = xp.asarray(matrix._factor.distance(x, self._centre))
        value = self._radial(distance, self._rank)
        if not xp.isfinite(value).all():
            halves = cast(x, FLOAT64) / 2 - self._centre / 2
            far = self._far_radial(matrix._factor.inv_quad, halves, self._rank)
            value = xp.where(xp.isfinite(value), value, far)
        return value + (invalid - logdet / 2)

    def _far_radial(self, distance: Callable[[Array], Array], halves: Array, size: Array) -> Array:
        """`_radial` where the squared `distance` overflows, from half of the deviations."""
        xp = self._placement.xp
        reach = xp.asarray(largest(halves))
        unit = distance(halves / reach[..., None])
        log_distance = xp.where(
            xp.isinf(reach), math.inf, xp.log(unit) + 2 * (xp.log(reach) + math.log(2))
        )
        return self._radial_from_log(log_distance, size)

    def _score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str, missing: Missing = "propagate"
    ) -> tuple[Array, dict[str, Array]]:
        if quick := factor_score(self, x, keys, missing):
            with contextlib.suppress(Inaccurate):
                return quick.of(x, weights)
        return Score(self, keys, missing).of(x, weights)

    @cached
    def _root(self) -> LinearOperator:
        if self._form == "scale":
            return self._operator
        return self._matrix._precise._root(self._matrix._eps)._at(self._placement)

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        if self._form != "scale":
            if self._operator._is_traced:
                return traced.draws(self, shape, key)
            self._require(SEMIDEFINITE)
        if not (self._shape_keys or is_staged(self, *key)):
            draws = factor_draws(self, shape, partial(self._noise, shape, key))
            if draws is not None:
                return draws
        return self._draw_by(self._root, shape, key)

    def _noise(self, shape: Sizes, key: Sequence[Array], width: int) -> Array:
        return _STANDARD._at(self._placement)._draw((*shape, width), key)

    def _draw_by(self, root: LinearOperator, shape: Sizes, key: Sequence[Array]) -> Array:
        xp, noise = self._placement.xp, self._noise(shape, key, root._columns)
        if root._is_traced or is_traced(noise):
            draws = cast(methods.product(root._precise, cast(noise, FLOAT64)), self.dtype)
        else:
            draws = root._matvec(noise)
        if (stretch := self._stretch(shape, key)) is not None:
            limit = float(np.finfo(self.dtype).max)
            return cast(xp.clip(draws * stretch[..., None] + self.loc, -limit, limit), self.dtype)
        return draws + self.loc

    def _statistic(self, name: str) -> Array:
        xp = self._placement.xp
        if name == "entropy" and self._is_traced:
            return self._full(self._radial_entropy() + traced.logdet(self, SEMIDEFINITE) / 2)
        if name == "entropy":
            # A semidefinite matrix has a determinant of 0, and so an entropy of -inf.
            logdet = self._matrix._precise._logdet.logabsdet
            return self._full(self._radial_entropy() + logdet / 2 + self._invalid(SEMIDEFINITE))
        of_mean, of_variance = map(xp.asarray, self._conditional(xp.zeros(()), xp.zeros(())))
        if name in ("mean", "mode"):
            return self._full(
                self._centre * (of_mean[..., None] if name == "mean" else 1), self.event_shape
            )
        variance = methods.diagonal(self._matrix._precise) * of_variance[..., None]
        if not self._checks():
            variance = xp.where(variance < 0, math.nan, variance)
        return self._full(
            variance if name == "variance" else xp.sqrt(xp.maximum(variance, 0)), self.event_shape
        )

    def _narrowed(self, array: Array) -> Array:
        return cast(self._placement.xp.asarray(array), self.dtype)


def _read_missing(missing: Missing) -> Missing:
    if missing not in ("propagate", "marginalize"):
        raise ValueError(f"missing must be 'propagate' or 'marginalize', not {missing!r}")
    return missing
