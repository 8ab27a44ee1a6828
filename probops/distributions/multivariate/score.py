"""The gradients of an elliptical log density, ``radial(d' A^-1 d) - logdet(A) / 2``.

The data goes through in blocks. In each, the axes that share a matrix are folded into one axis of
rows, and the rows are grouped by the entries that they lack.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from probops.backend.blocks import block_size, cut, slices_of
from probops.backend.caching import cached
from probops.backend.devices import FLOAT64, Array, cast, move
from probops.backend.matrices import dot, fold, largest, sum_to, unfold
from probops.linalg import LinearOperator
from probops.linalg.cotangents import Cotangent, Outer, Total, weigh
from probops.linalg.grades import DEFINITE
from probops.linalg.gradients import (
    Gradients,
    added,
    logdet_gradient,
    of_part,
    pull,
    solutions_outer,
)
from probops.linalg.low_rank_cholesky import LowRankCholesky
from probops.linalg.partition import Masked
from probops.linalg.woodbury import MOST_CANCELLATION

if TYPE_CHECKING:
    from probops.distributions.multivariate.elliptical import Elliptical

# Rows with one pattern of gaps share a factorisation once theirs would hold this many entries:
# below that, the calls cost more than the arithmetic that they save.
_WORTH_SHARING = 2**14


class Score:
    """One call of `Elliptical._score`."""

    def __init__(self, dist: Elliptical, keys: Sequence[str], marginalize: bool) -> None:
        self.dist, self.keys, self.marginalize = dist, keys, marginalize
        self.xp, self.matrix = dist._placement.xp, dist._matrix._precise
        self.batch = tuple(self.matrix.batch_shape)
        self.op, self.form, self.path = dist._operator._precise, dist._form, dist._form
        if self.form == "scale" and isinstance(self.op, LowRankCholesky) and self.op.lower:
            self.op, self.form, self.path = self.op.operator, "cov", "scale.operator"
            self.matrix = self.op
        self.is_wanted = any(key.startswith(self.path) for key in keys)
        self.gradients: Gradients = {}
        self.complete = self.xp.zeros(self.batch)
        """For each matrix, the weight of the rows that have no gap."""

    def of(self, x: Array, weights: Array) -> tuple[Array, Gradients]:
        dist, xp = self.dist, self.xp
        invalid = dist._invalid(DEFINITE)
        weights = xp.where(weights == 0, 0.0, weights + invalid)
        shape = np.broadcast_shapes(x.shape[:-1], tuple(dist.batch_shape))
        arrays = {"x": x, "loc": dist._centre, **{k: vars(dist)[k] for k in dist._shape_keys}}
        totals = {key: xp.zeros(arrays[key].shape) for key in self.keys if key in arrays}
        values = xp.empty(shape)
        for part in slices_of(x, shape, self.batch, dist._size):
            self._block(part, arrays, weights, cut(values, part), totals)
        if self.is_wanted:
            self._add(self._logdet_part)
        if not xp.isfinite(values).all():
            values = xp.asarray(dist._log_density(x, self.marginalize))
        if "loc" in totals:
            totals["loc"] = sum_to(totals["loc"], dist.loc.shape)
        return values + invalid, {**totals, **self.gradients}

    def _block(
        self, part: Any, arrays: Gradients, weights: Array, values: Array, totals: Gradients
    ) -> None:
        """Fill these values, and add to the totals."""
        xp, shape, names = self.xp, values.shape, self.dist._shape_keys
        folded = partial(fold, shape=shape, batch=self.batch)
        x = cut(arrays["x"], part, 1)
        deviations = folded(cast(x, FLOAT64) - cut(arrays["loc"], part, 1), rank=1)
        weights = folded(cut(weights, part), rank=0)
        shapes = [folded(cut(arrays[name], part), rank=0) for name in names]
        if self.marginalize and (is_gap := xp.isnan(x)).any():
            results = [xp.empty(a.shape) for a in (weights, deviations, *shapes)]
            for rows, is_observed in self._groups(folded(is_gap, rank=1)):
                operands = (array[rows] for array in (deviations, weights, *shapes))
                for whole, own in zip(results, self._rows(is_observed, *operands), strict=True):
                    whole[rows] = own
        else:
            results = self._rows(None, deviations, weights, *shapes)
        values[...], by_x, *by_shapes = (unfold(array, shape, self.batch) for array in results)
        for key, terms in zip(("x", "loc", *names), (by_x, by_x, *by_shapes), strict=True):
            if key in totals:
                total = cut(totals[key], part, terms.ndim - len(shape))
                total += sum_to(terms, total.shape) * (-1 if key == "loc" else 1)

    def _groups(self, is_gap: Array) -> Iterator[tuple[Array, Array | None]]:
        """Indices of rows, with the entries that they have: one mask for all, or one for each."""
        flat = move(is_gap, "cpu").reshape(len(is_gap), -1)
        has_gap = flat.any(axis=1)
        if not has_gap.all():
            yield self.xp.asarray(np.flatnonzero(~has_gap)), None
        rows = np.flatnonzero(has_gap)
        packed = np.ascontiguousarray(np.packbits(flat[rows], axis=1))
        _, patterns, counts = np.unique(
            packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True, return_counts=True
        )
        cost = max(1, math.prod(self.batch) * self.dist._blocks.entries_per_mask)
        is_shared = (counts - 1) * cost >= _WORTH_SHARING
        for pattern in np.flatnonzero(is_shared):
            alike = self.xp.asarray(rows[patterns == pattern])
            yield alike, ~is_gap[alike[:1]]
        rest, step = self.xp.asarray(rows[~is_shared[patterns]]), max(1, block_size(is_gap) // cost)
        for start in range(0, len(rest), step):
            yield rest[start : start + step], ~is_gap[rest[start : start + step]]

    def _rows(
        self, is_observed: Array | None, deviations: Array, weights: Array, *shapes: Array
    ) -> list[Array]:
        """Each row's value and its weighted partials by `x` and the shape parameters."""
        xp, matrix, size = self.xp, self.matrix, self.xp.asarray(self.dist._size)
        if is_observed is not None:
            matrix, size = self.dist._blocks.masked(is_observed).observed, is_observed.sum(axis=-1)
            deviations = xp.where(is_observed, deviations, 0)
        unit = xp.ones(())
        solutions, distance = _solve(matrix, deviations)
        if not (is_near := xp.isfinite(distance)).all():
            # A heavy tail has finite gradients where the squared distance overflows.
            unit = xp.where(is_near, 1, largest(deviations))
            deviations = deviations / unit[..., None]
            solutions, distance = _solve(matrix, deviations)
        radial, slope, *by_shapes = self.dist._radial_slopes(distance, unit, size, *shapes)
        slope = weigh(weights, xp.broadcast_to(slope, weights.shape), 0)
        if not weights.all():
            deviations, solutions = (weigh(weights != 0, v, 1) for v in (deviations, solutions))
        by_x = weigh(slope, 2 / unit, 0)[..., None] * solutions
        if self.is_wanted and is_observed is None:
            self.complete += weights.sum(axis=0)
            self._add(partial(self._distance_part, deviations, solutions, slope))
        elif self.is_wanted:
            self._add(
                partial(self._with_gaps, matrix, is_observed, deviations, solutions, slope, weights)
            )
        return [
            radial - matrix._logdet.logabsdet / 2,
            by_x if is_observed is None else xp.where(is_observed, by_x, 0),
            *(weigh(weights, partials, 0) for partials in by_shapes),
        ]

    def _add(self, compute: Any) -> None:
        self.gradients = added([self.gradients, of_part(self.path, self.keys, compute)])

    @cached
    def _inverse(self) -> Cotangent:
        return self.matrix._inverted()

    @property
    def _is_square(self) -> bool:
        return self.op._rows == self.op._columns

    def _distance_part(
        self, deviations: Array, solutions: Array, slope: Array, keys: Sequence[str]
    ) -> Gradients:
        def outer(weights: Array, left: Array, right: Array) -> Cotangent:
            a, b = (self.xp.moveaxis(v, 0, -1) for v in (weights[..., None] * left, right))
            return Outer(a, b, is_symmetric=left is right)

        if self.form == "precision":
            return pull(self.op, outer(slope, deviations, deviations), keys)
        if self.form == "scale" and self._is_square:
            whitened = weigh(slope != 0, self.op._factor.solve(deviations), 1)
            return pull(self.op, outer(-2 * slope, solutions, whitened), keys)
        return self._pull(solutions_outer(self._inverse, deviations, solutions, -slope), keys)

    def _logdet_part(self, keys: Sequence[str]) -> Gradients:
        if not self._is_square:
            return self._pull(self._inverse.scaled(-self.complete / 2), keys)
        power = {"precision": -1, "scale": 2}.get(self.form, 1)
        return logdet_gradient(self.op, -power / 2 * self.complete, keys)

    def _with_gaps(
        self,
        matrix: LinearOperator,
        is_observed: Array,
        deviations: Array,
        solutions: Array,
        slope: Array,
        weights: Array,
        keys: Sequence[str],
    ) -> Gradients:
        inverse, axis = matrix._inverted(), int(len(is_observed) == 1)
        # The masks are the first axis of the matrix's batch; rows that share one go ahead of it.
        ahead = (slice(None),) * axis + (None,)
        terms = [
            solutions_outer(inverse, deviations[ahead], solutions[ahead], -slope[ahead]),
            inverse.scaled(-weights[ahead].sum(axis=0) / 2),
        ]
        return self._pull(Masked(Total(terms), is_observed), keys)

    def _pull(self, g: Cotangent, keys: Sequence[str]) -> Gradients:
        """From the derivative by the covariance to those by the operator that was passed."""
        if self.form == "scale":
            g = g.scaled(self.xp.asarray(2.0)).after(self.op)
        elif self.form == "precision":
            g = g.between(self.matrix, self.matrix).scaled(self.xp.asarray(-1.0))
        return pull(self.op, g, keys)


def _solve(matrix: LinearOperator, deviations: Array) -> tuple[Array, Array]:
    """The solutions, and the squared distances: from those, unless that would cancel."""
    solutions = matrix._factor.solve(deviations)
    distance = dot(deviations, solutions)
    reach = dot(deviations, deviations) ** 0.5 * dot(solutions, solutions) ** 0.5
    is_lost = (reach > MOST_CANCELLATION * distance).any()
    return solutions, matrix._factor.inv_quad(deviations) if is_lost else distance
