"""The gradients of an elliptical log density, ``radial(d' A^-1 d) - logdet(A) / 2``.

The data goes through in blocks. In each, the axes that share a matrix are folded into one axis of
rows, and the rows are grouped by the entries that they lack.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from probops.arrays.blocks import block_size, cut, slices_of
from probops.arrays.devices import FLOAT64, Array, cast, move
from probops.arrays.matrices import dot, fold, largest, sum_to, unfold
from probops.distributions.multivariate.gaps import in_one_pass
from probops.linalg import LinearOperator
from probops.linalg.conditioning.masks import Masked
from probops.linalg.conditioning.precision import Completion
from probops.linalg.factors.definiteness import DEFINITE
from probops.linalg.factors.woodbury import MOST_CANCELLATION
from probops.linalg.gradients.cotangents import Cotangent, Total, weigh
from probops.linalg.gradients.outer_sums import Solved, outer_of_solutions, outer_sum
from probops.linalg.gradients.pullbacks import Gradients, added, pull_part
from probops.linalg.operators.low_rank_cholesky import LowRankCholesky
from probops.runtime.caching import cached

if TYPE_CHECKING:
    from probops.distributions.multivariate.elliptical import Elliptical, Missing

# Rows with one pattern of gaps share a factorisation once theirs would hold this many entries:
# below that, the calls cost more than the arithmetic that they save.
_WORTH_SHARING = 2**14


class Score:
    """One call of `Elliptical._score`."""

    def __init__(self, dist: Elliptical, keys: Sequence[str], missing: Missing) -> None:
        self.dist, self.keys, self.missing = dist, keys, missing
        self.xp, self.matrix = dist._placement.xp, dist._matrix._precise
        self.batch = tuple(self.matrix.batch_shape)
        self.op, self.form, self.path = dist._operator._precise, dist._form, dist._form
        if self.form == "scale" and isinstance(self.op, LowRankCholesky) and self.op.lower:
            # Its parameters are those of the covariance that it factors.
            self.op, self.form, self.path = self.op.operator, "cov", "scale.operator"
            self.matrix = self.op
        elif self.form != "precision" and dist._precision:
            self.op, self.form, self.path = dist._precision, "precision", f"{self.path}.operator"
        self.is_wanted = any(key.startswith(self.path) for key in keys)
        """Whether any gradient is by a parameter of the matrix."""
        self.gradients: Gradients = {}
        self.whole = self.xp.zeros(self.batch)
        """For each matrix, the weight of the rows that its whole determinant counts for."""

    def of(self, x: Array, weights: Array) -> tuple[Array, Gradients]:
        dist, xp = self.dist, self.xp
        if found := self._in_one_pass(x, weights):
            return found
        invalid = self._invalid()
        weights = xp.where(weights == 0, 0.0, weights + invalid)
        shape = np.broadcast_shapes(x.shape[:-1], tuple(dist.batch_shape))
        arrays = {"x": x, "loc": dist._centre, **{k: vars(dist)[k] for k in dist._shape_keys}}
        totals = {key: xp.zeros(arrays[key].shape) for key in self.keys if key in arrays}
        values = xp.empty(shape)
        for part in slices_of(x, shape, self.batch, dist._size):
            self._block(part, arrays, weights, cut(values, part), totals)
        if self.is_wanted:
            self._finish()
        if not xp.isfinite(values).all():
            values = xp.asarray(dist._values("log_prob", x, self.missing))
        if "loc" in totals:
            totals["loc"] = sum_to(totals["loc"], dist.loc.shape)
        return values + invalid, {**totals, **self.gradients}

    def _invalid(self) -> Array | float:
        return self.dist._invalid(DEFINITE)

    def _finish(self) -> None:
        if self.whole.any() or not self.gradients:
            self._add(self._of_determinant())

    @property
    def _entries_per_mask(self) -> int:
        """Those that are stored, which may be fewer than those that are worked on."""
        return self.dist._density_blocks.entries_per_mask

    def _in_one_pass(self, x: Array, weights: Array) -> tuple[Array, Gradients] | None:
        if (found := in_one_pass(self.dist, x, self.missing)) is None:
            return None
        dist, xp, (own, size) = self.dist, self.xp, found
        shapes = (vars(dist)[key] for key in dist._shape_keys)
        radial, slope, *by_shapes = dist._radial_slopes(own.distance, xp.ones(()), size, *shapes)
        weights = xp.broadcast_to(weights, own.distance.shape)
        by_x, g = own.pulled(weights * slope, -weights / 2)
        self._add(g)
        terms = {"x": by_x, "loc": -by_x}
        terms |= {key: weights * own for key, own in zip(dist._shape_keys, by_shapes, strict=True)}
        arrays = vars(dist) | {"x": x}
        totals = {key: sum_to(terms[key], arrays[key].shape) for key in self.keys if key in terms}
        return radial - own.logdet / 2, totals | self.gradients

    def _block(
        self,
        part: tuple[slice, ...],
        arrays: Gradients,
        weights: Array,
        values: Array,
        totals: Gradients,
    ) -> None:
        """Fill these values, and add to the totals."""
        xp, shape, names = self.xp, values.shape, self.dist._shape_keys
        folded = partial(fold, shape=shape, batch=self.batch)
        x = cut(arrays["x"], part, 1)
        deviations = folded(cast(x, FLOAT64) - cut(arrays["loc"], part, 1), rank=1)
        weights = folded(cut(weights, part), rank=0)
        shapes = [folded(cut(arrays[name], part), rank=0) for name in names]
        if self.missing == "marginalize" and (is_gap := xp.isnan(x)).any():
            results = [xp.empty(a.shape) for a in (weights, deviations, *shapes)]
            for rows, is_observed in self._groups(folded(is_gap, rank=1)):
                seen, size = deviations[rows], self.dist._rank
                if is_observed is not None:
                    seen, size = xp.where(is_observed, seen, 0), is_observed.sum(axis=-1)
                found = self._rows(is_observed, size, seen, *(a[rows] for a in (weights, *shapes)))
                for whole, own in zip(results, found, strict=True):
                    whole[rows] = own
        else:
            results = self._rows(None, self.dist._rank, deviations, weights, *shapes)
        values[...], by_x, *by_shapes = (unfold(array, shape, self.batch) for array in results)
        for key, terms in zip(("x", "loc", *names), (by_x, by_x, *by_shapes), strict=True):
            if key in totals:
                total = cut(totals[key], part, terms.ndim - len(shape))
                if key == "loc":
                    total -= sum_to(terms, total.shape)
                else:
                    total += sum_to(terms, total.shape)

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
        cost = max(1, math.prod(self.batch) * self.dist._density_blocks.entries_per_mask)
        is_shared = (counts - 1) * cost >= _WORTH_SHARING
        for pattern in np.flatnonzero(is_shared):
            alike = self.xp.asarray(rows[patterns == pattern])
            yield alike, ~is_gap[alike[:1]]
        rest = self.xp.asarray(rows[~is_shared[patterns]])
        step = max(1, block_size(is_gap) // max(1, math.prod(self.batch) * self._entries_per_mask))
        for start in range(0, len(rest), step):
            yield rest[start : start + step], ~is_gap[rest[start : start + step]]

    def _rows(
        self,
        is_observed: Array | None,
        size: Array,
        deviations: Array,
        weights: Array,
        *shapes: Array,
    ) -> list[Array]:
        """Each row's value, and its weighted partials by `x` and the shape parameters.

        The deviations are 0 in the gaps, and `size` counts the other entries.
        """
        xp, matrix, gaps = self.xp, self.matrix, None
        if is_observed is not None:
            blocks = self.dist._density_blocks
            if precision := self.dist._precision:
                gaps = Completion(precision, blocks, is_observed)
                deviations, size = gaps.completed(deviations), size - self.dist._nullity
            else:
                matrix = blocks.masked(is_observed).observed

        unit, (solutions, distance) = xp.ones(()), _solve(matrix, deviations)
        if not (is_near := xp.isfinite(distance)).all():
            # A heavy tail has finite gradients where the squared distance overflows.
            unit = xp.where(is_near, 1, largest(deviations))
            deviations = deviations / unit[..., None]
            solutions, distance = _solve(matrix, deviations)
        radial, slope, *by_shapes = self.dist._radial_slopes(distance, unit, size, *shapes)
        slope = weigh(weights, xp.broadcast_to(slope, weights.shape), 0)
        if not weights.all():
            deviations, solutions = (weigh(weights != 0, v, 1) for v in (deviations, solutions))

        if self.is_wanted and matrix is self.matrix:
            self.whole += weights.sum(axis=0)
            self._add(self._of_distances(Solved(deviations, solutions), slope))
            if gaps is not None:
                self._add(_masked(gaps.gaps._inverted(), gaps.is_gap, weights))
        elif self.is_wanted:
            rows = Solved(deviations, solutions), slope
            self._add(self._given(_masked(matrix._inverted(), is_observed, weights, rows)))
        by_x = weigh(slope, 2 / unit, 0)[..., None] * solutions
        return [
            radial - (matrix._logdet.logabsdet if gaps is None else gaps.logdet) / 2,
            by_x if is_observed is None else xp.where(is_observed, by_x, 0),
            *(weigh(weights, partials, 0) for partials in by_shapes),
        ]

    def _add(self, g: Cotangent) -> None:
        self.gradients = added([self.gradients, pull_part(self.path, self.op, g, self.keys)])

    @property
    def _is_square(self) -> bool:
        is_lost = self.form == "scale" and self.dist._range
        return self.op._rows == self.op._columns and not is_lost

    @cached
    def _inverse(self) -> Cotangent:
        return (self.dist._range or (self.op if self._is_square else self.matrix))._inverted()

    def _given(self, g: Cotangent) -> Cotangent:
        """From the covariance's cotangent to that of the operator that was passed."""
        return g.scaled(self.xp.asarray(2.0)).after(self.op) if self.form == "scale" else g

    def _of_distances(self, rows: Solved, slope: Array) -> Cotangent:
        if self.form == "precision":
            return outer_sum(slope, rows.vectors, rows.vectors)
        if self.form == "scale" and self._is_square:
            white = weigh(slope != 0, self.op._factor.solve(rows.vectors), 1)
            sides = Solved(white, rows.solutions), Solved(rows.vectors, white)
            return outer_of_solutions(self._inverse, -2 * slope, *sides)
        return self._given(outer_of_solutions(self._inverse, -slope, rows, rows))

    def _of_determinant(self) -> Cotangent:
        if not self._is_square:
            return self._given(self._inverse.scaled(-self.whole / 2))
        power = {"precision": -1, "scale": 2}.get(self.form, 1)
        return self._inverse.scaled(-power / 2 * self.whole)


def _masked(
    inverse: Cotangent, masks: Array, weights: Array, rows: tuple[Solved, Array] | None = None
) -> Cotangent:
    """The cotangent of a matrix, from the determinants of its masked blocks and any distances."""
    # The masks are the first axis of the blocks' batch; rows that share one go ahead of it.
    ahead = (slice(None), None) if len(masks) == 1 else (None,)
    g = inverse.scaled(-weights[ahead].sum(axis=0) / 2)
    if rows is not None:
        solved = Solved(*(array[ahead] for array in rows[0]))
        g = Total([g, outer_of_solutions(inverse, -rows[1][ahead], solved, solved)])
    return Masked(g, masks)


def _solve(matrix: LinearOperator, deviations: Array) -> tuple[Array, Array]:
    """The solutions, and the squared distances: from those, unless that would cancel."""
    solutions = matrix._factor.solve(deviations)
    distance = dot(deviations, solutions)
    reach = dot(deviations, deviations) ** 0.5 * dot(solutions, solutions) ** 0.5
    is_lost = (reach > MOST_CANCELLATION * distance).any()
    return solutions, matrix._factor.inv_quad(deviations) if is_lost else distance
