"""A sum of Markov processes and white noise. Its recursions run on the host."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from probops import linalg
from probops.arrays.devices import Array, move
from probops.arrays.matrices import dot
from probops.linalg.base import LinearOperator
from probops.linalg.conditioning.blocks import Blocks, Regression
from probops.linalg.conditioning.masks import MaskedBlocks
from probops.linalg.factors.base import Factor, LogDet
from probops.linalg.factors.definiteness import DEFINITE, INDEFINITE, SEMIDEFINITE
from probops.linalg.gradients.cotangents import Cotangent, Outer
from probops.linalg.gradients.pullbacks import Gradients
from probops.linalg.operators.diagonal import Diagonal
from probops.linalg.series import kalman
from probops.linalg.series.gradients import ByTerm, InvertedSeries
from probops.linalg.series.recursion import Lane, Recursion
from probops.linalg.structure import Structure
from probops.objects.parameters import Param
from probops.runtime.caching import cached

if TYPE_CHECKING:
    from probops.linalg.operators.series import Markov


def series_of(op: LinearOperator) -> Series | None:
    """If its terms are processes that run in one order, and noise that is not negative."""
    terms = _terms(op)
    processes = tuple(own for own in terms if isinstance(own, linalg.operators.series.Markov))
    if not processes or not op.shape.size:
        return None
    rest = [own._simplest() for own in terms if not isinstance(own, linalg.operators.series.Markov)]
    diagonals = [own for own in rest if isinstance(own, Diagonal)]
    noise = reduce(add, (own._values for own in diagonals), op._xp.zeros(1))
    if len(diagonals) < len(rest) or (noise < 0).any():
        return None
    series = op._derive(Series, terms=processes, noise=noise, seen=op._xp.ones(1))
    return series if series._has_order else None


def _terms(op: LinearOperator) -> list[LinearOperator]:
    if not isinstance(op, linalg.Sum):
        return [op]
    return [own for term in op.operators for own in _terms(term)]


class Series(Structure):
    """Where an entry is not `seen`, its row and column are the identity's."""

    noise = Param(rank=1)
    seen = Param(rank=1)
    terms: tuple[Markov, ...]

    def __init__(
        self, terms: Sequence[Markov], noise: Array, seen: Array, *, validate: bool = True
    ) -> None:
        super().__init__(terms=terms, noise=noise, seen=seen, validate=validate)
        self._set_shape(terms[0]._rows, terms[0]._rows)

    # In the order of time, on the host.

    @cached
    def _order(self) -> Array | None:
        """``None`` if that is the order of the entries."""
        if all(term._is_sorted for term in self.terms):
            return None
        return np.lexsort(np.broadcast_arrays(*(term._clock for term in self.terms)))

    @property
    def _has_order(self) -> bool:
        clocks = () if self._order is None else (self._sorted(own._clock) for own in self.terms)
        return not any((np.diff(clock) < 0).any() for clock in clocks)

    def _sorted(self, v: Array) -> Array:
        return _taken(move(v, "cpu"), self._order)

    @cached
    def _places(self) -> Array | None:
        return None if self._order is None else np.argsort(self._order)

    def _unsorted(self, v: Array) -> Array:
        return self._xp.asarray(_taken(v, self._places))

    @cached
    def _inputs(self) -> list[list[Lane]]:
        return [term._lanes(self._sorted) for term in self.terms]

    @cached
    def _noise(self) -> Array:
        return self._sorted(self.noise)

    @cached
    def _seen(self) -> Array:
        return self._sorted(self.seen)

    def _recursion(self, step: kalman.Step, *own: Lane | Array, batch: Any = ()) -> Recursion:
        processes = tuple(
            kalman.Process(term._dynamics, len(lanes), term._states)
            for term, lanes in zip(self.terms, self._inputs, strict=True)
        )
        lanes = [lane for inputs in self._inputs for lane in inputs]
        lanes += [x if isinstance(x, Lane) else Lane(x) for x in own]
        return Recursion(kalman.Sweep(step, processes), self._rows, lanes, batch)

    def _run(self, step: kalman.Step, *own: Lane | Array) -> Array:
        recursion = self._recursion(step, *own)
        if not recursion.count:
            return np.zeros((*recursion.batch, self._rows))
        return recursion.outputs()[0]

    @cached
    def _filter(self) -> tuple[Array, Lane]:
        variances, gains = self._recursion(kalman.gains, self._noise, self._seen).outputs()
        return variances, Lane(gains, 1)

    def _swept(self, step: kalman.Step, v: Array) -> Array:
        """Through one of the triangular factors."""
        return self._run(step, self._filter[1], self._seen, v)

    @property
    def _pivots(self) -> Array:
        return _where_seen(self._seen, self._filter[0], 1.0)

    def _smoothed(self, y: Array) -> tuple[Array, Array]:
        """The innovations and the solution, of which a gap has what its neighbours predict."""
        surprises = self._swept(kalman.whiten, y)
        scaled = _where_seen(self._seen, surprises / self._pivots, 0.0)
        return surprises, self._swept(kalman.whiten_transposed, scaled)

    def _later_information(self) -> Array:
        weights = self._seen / self._pivots
        return self._run(kalman.later_information, self._filter[1], weights, self._seen)

    # The hooks.

    def _matvec(self, v: Array) -> Array:
        if not v.size:
            batch = np.broadcast_shapes(v.shape[:-1], tuple(self.batch_shape))
            return self._xp.zeros((*batch, self._rows))
        loadings = self._run(kalman.loadings, _where_seen(self._seen, self._sorted(v), 0.0))
        product = self._unsorted(self._run(kalman.covariances, Lane(loadings, 1)))
        return _where_seen(self.seen, product + self.noise * v, v)

    def _transpose(self) -> LinearOperator:
        return self

    def _diagonal(self) -> Array:
        total = reduce(add, (term._diagonal() for term in self.terms))
        return _where_seen(self.seen, total + self.noise, 1.0)

    def _variances(self) -> Array:
        """Without the noise."""
        return self._unsorted(self._run(kalman.variances))

    def _symmetry(self, eps: float) -> bool:
        return True

    def _is_semidefinite(self) -> bool:
        return all(term._is_valid.all() for term in self.terms) and not np.isnan(self._noise).any()

    def _known_definiteness(self, eps: float) -> Array:
        least = self._pivots.min(axis=-1)
        levels = np.select([least > 0, least == 0], [DEFINITE, SEMIDEFINITE], INDEFINITE)
        return self._xp.asarray(levels)

    def _factorise(self) -> Factor:
        return _Innovations(self)

    def _inverse_diagonal(self) -> Array:
        return self._unsorted(1 / self._pivots + self._seen * self._later_information())

    def _blocks(self, owner: LinearOperator) -> Blocks:
        def masked(is_observed: Array) -> Regression:
            seen = self.seen * is_observed
            return _Smoother(self._derive(Series, terms=self.terms, noise=self.noise, seen=seen))

        states = sum(own._states for own in self.terms)
        return MaskedBlocks(owner, masked, self._rows * (4 + states))

    def _inverted(self) -> Cotangent:
        return InvertedSeries(self)

    @property
    def _is_root_triangular(self) -> bool:
        return self._order is None

    def _has_root(self, eps: float) -> bool:
        return True

    def _root_times(self, v: Array, transposed: bool) -> Array:
        roots, v = np.sqrt(self._pivots), self._sorted(v)
        if transposed:
            return self._unsorted(roots * self._swept(kalman.colour_transposed, v))
        return self._unsorted(self._swept(kalman.colour, roots * v))

    # Gradients.

    def _through_root(self, g: Outer) -> Cotangent:
        left, right = self._columns_of(g)
        recursion = self._recursion(kalman.draw, self._each_noise, right, batch=left.shape[:-1])
        return self._pulled(recursion.gradients([Lane(left)]))

    def _columns_of(self, g: Outer) -> list[Array]:
        """The columns of its two sides, in the order of time, along an axis ahead of the batch."""
        rank = max(g.left.ndim, g.right.ndim, len(self.shape))
        sides = (side.reshape((1,) * (rank - side.ndim) + side.shape) for side in (g.left, g.right))
        return [self._sorted(self._xp.moveaxis(side, -1, 0)) for side in sides]

    @property
    def _each_noise(self) -> Array:
        return np.broadcast_to(self._noise, (*self.batch_shape, self._rows))

    def _pulled(self, gradients: Sequence[Array]) -> ByTerm:
        """From those by the lanes of a recursion. The first of its own is the noise."""
        rest = iter(gradients)
        by_term = [
            term._from_lanes(list(islice(rest, len(lanes))), self._sorted, self._unsorted)
            for term, lanes in zip(self.terms, self._inputs, strict=True)
        ]
        return ByTerm(self._unsorted(next(rest, np.zeros(self._rows))), self, by_term)

    def _of_products(self, g: Outer, weights: Array) -> Gradients:
        """Those of a series of one term."""
        is_first = (np.arange(self._rows) == 0).astype(float)
        own = is_first, *self._columns_of(g)
        recursion = self._recursion(kalman.bilinear, *own, batch=weights.shape)
        gradients = recursion.gradients([Lane(np.ones(1))], move(weights, "cpu"))
        return self._pulled(gradients[: -len(own)]).by_term[0]

    def _of_variances(self, g: Array, weights: Array) -> Gradients:
        batch = np.broadcast_shapes(g.shape[:-1], weights.shape)
        recursion = self._recursion(kalman.variances, batch=batch)
        gradients = recursion.gradients([Lane(self._sorted(g))], move(weights, "cpu"))
        return self._pulled(gradients).by_term[0]


def _taken(v: Array, order: Array | None) -> Array:
    if order is None or v.shape[-1] == 1:
        return v
    if order.ndim == 1:
        return v[..., order]
    v, order = np.broadcast_arrays(v, order)
    return np.take_along_axis(v, order, axis=-1)


def _where_seen(seen: Array, values: Array, others: Any) -> Array:
    return values if seen.shape == (1,) and seen[0] else np.where(seen != 0, values, others)


class _Innovations(Factor):
    logdet = LogDet(math.nan, math.nan)  # Hides the protocol's property, which cannot be set.

    def __init__(self, series: Series) -> None:
        self.series, pivots = series, series._pivots
        sign, size = np.sign(pivots.min(axis=-1)), np.log(pivots).sum(axis=-1)
        self.logdet = LogDet(series._xp.asarray(sign), series._xp.asarray(size))

    def solve(self, vectors: Array) -> Array:
        series = self.series
        y = series._sorted(vectors)
        solution = series._smoothed(_where_seen(series._seen, y, 0.0))[1]
        return series._unsorted(_where_seen(series._seen, solution, y))

    def inv_quad(self, vectors: Array) -> Array:
        series = self.series
        y = series._sorted(vectors)
        surprises = _where_seen(series._seen, series._swept(kalman.whiten, y), y)
        return series._xp.asarray(dot(surprises, surprises / series._pivots))


class _Smoother(Regression):
    def __init__(self, observed: Series) -> None:
        self.observed: Series = observed

    def shift(self, deviations: Array) -> Array:
        series = self.observed
        y = series._sorted(deviations)
        surprises, solution = series._smoothed(y)
        shifts = np.where(series._seen, y, -surprises - series._filter[0] * solution)
        return series._unsorted(shifts)

    def stddevs(self) -> Array:
        series = self.observed
        variances = series._filter[0]
        shares = np.maximum(1 - variances * series._later_information(), 0)
        return series._unsorted(np.sqrt(variances * shares) * (1 - series._seen))
