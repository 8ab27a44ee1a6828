"""The curvature of a log-likelihood, from central differences of its exact gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.runtime.caching import cached

Objective = Callable[[Array], tuple[float, Array]]
"""The value and the gradient; ``-inf`` outside the domain."""

MOST_DENSE = 2500
"""A Hessian takes two gradients for each coordinate, and memory for their square."""
# It is still formed for many standard errors at once, up to this size.
_MOST_ASKED = 6000

# In units of a coordinate's standard error.
PROBE = 1e-4
# Where the diagonal is near 1, an eigenvalue below this cannot be told from 0.
_NULL = 1e-7
# Where the ascent of an endless ridge stops, it may still curve this much.
_GENTLE = 5e-6
# And where it creeps up to an inflection, this much.
_WEAK = 1e-3
# Of a unit vector, the largest part in flat directions that may be their rounding.
_IDENTIFIED = 1e-3
_MOST_PRODUCTS, _MOST_SHARPENED = 1000, 8


class Curvature:
    """The negative Hessian, in coordinates that are divided by `scale`.

    Those that are not free are held on a boundary.
    """

    scale: Array
    is_free: Array
    has_room: bool
    """Whether every probe stayed in the domain, whose edge would pass for a steep curve."""
    is_rough: Array = False
    """Along which coordinates the slope changes on one side only, as it does at a kink."""
    nullity = 0
    """The number of directions along which it is known to be flat."""

    def information(self) -> Array:
        """Along each coordinate, in its own units."""
        raise NotImplementedError

    def block(self, cut: slice) -> Array:
        raise NotImplementedError

    def holding(self, is_held: Array) -> Curvature:
        raise NotImplementedError

    def newton_step(self, gradient: Array) -> tuple[Array, float]:
        """And its decrement. From a saddle, it leaves along a direction that curves up."""
        raise NotImplementedError

    def settle(self, objective: Objective, u: Array) -> None:
        """Measure the weakest directions again after Newton's step.

        Beside a level ridge that bends, the slope that was left passed for a curvature along it.
        """

    def weakest(self) -> Array:
        """Steps along the few directions that are known to be all but flat."""
        return np.zeros((0, len(self.scale)))

    def ridge(self, lengths: Array) -> tuple[int, Array]:
        """The longest coordinate that nearly flat directions move, and their step of that length.

        The step is 0 if there is none.
        """
        return 0, 0 * self.scale

    def flat_parts(self, way: Array) -> list[Array]:
        """Parts of a step along which the objective should hardly fall."""
        return [np.where(self.information() * way * way < _WEAK, way, 0)]

    def errors(self, jacobian: Any) -> Array:
        """The standard errors of functions of the scaled coordinates; NaN where not identified."""
        size, rows = self._normalised(jacobian)
        return size * np.sqrt(self._inverse(rows, False))

    def covariance(self, jacobian: Any) -> Array:
        size, rows = self._normalised(jacobian)
        return size[:, None] * self._inverse(rows, True) * size

    def _normalised(self, jacobian: Any) -> tuple[Array, Any]:
        from scipy import sparse

        rows = sparse.csr_array(jacobian)[:, np.flatnonzero(self.is_free)]
        size = abs(rows).sum(axis=1)
        rows.data /= np.repeat(size, np.diff(rows.indptr))
        return np.where(size > 0, size, np.nan), rows

    def _inverse(self, rows: Any, is_whole: bool) -> Array:
        """``rows @ inverse @ rows.T``, or only its diagonal."""
        raise NotImplementedError


def curvature_at(
    objective: Objective, u: Array, scale: Array, probes: Array, norms: Array
) -> Curvature:
    """`norms` are estimates of those of its rows."""
    if len(u) > MOST_DENSE:
        return Implicit(objective, u, scale, probes, norms, np.ones(len(u), bool))
    curvature = Dense.at(objective, u, scale, probes, np.ones(len(u), bool))
    curvature.sharpen(objective, u)
    return curvature


def _column(
    objective: Objective, u: Array, scale: Array, i: int, probe: float, here: Array
) -> tuple[Array, float]:
    """And the difference of its diagonal entry from either side: NaN if one left the domain."""
    ahead, behind, size = u.copy(), u.copy(), max(probe * scale[i], 4 * np.spacing(abs(u[i])))
    ahead[i] += size
    behind[i] -= size
    (first, before), (last, after) = objective(behind), objective(ahead)
    factor = scale * (scale[i] / (ahead[i] - behind[i]))
    skew = abs(before[i] - 2 * here[i] + after[i]) * factor[i]
    return factor * (before - after), skew if min(first, last) > -math.inf else math.nan


class Dense(Curvature):
    def __init__(
        self,
        matrix: Array,
        scale: Array,
        is_free: Array,
        has_room: bool = True,
        null: float = _NULL,
    ) -> None:
        self.matrix, self.scale, self.is_free, self.has_room = matrix, scale, is_free, has_room
        self.values, self.vectors = np.linalg.eigh(matrix[np.ix_(is_free, is_free)])
        self.null = null

    @property
    def nullity(self) -> int:  # type: ignore[override]
        return int((self.values <= self.null).sum())

    def _measured(
        self, objective: Objective, u: Array, weak: Array, length: float
    ) -> tuple[Array, Array] | None:
        """The curvatures in the span of the weakest eigenvectors, by probes along these.

        Also the vectors, which are freed anew of what the strong directions explain.
        """
        ends = [
            [objective(u + side * self.scale * v) for v in weak.T] for side in (-length, length)
        ]
        if min(level for own in ends for level, _ in own) == -math.inf:
            return None
        before, after = (np.array([gradient for _, gradient in own]) for own in ends)
        products, count = (self.scale * (before - after)).T / (2 * length), weak.shape[1]
        strong = self.vectors[:, count:]
        weak = weak - strong @ (strong.T @ products / self.values[count:, None])
        values, turn = np.linalg.eigh((weak.T @ products + products.T @ weak) / 2)
        return values, weak @ turn

    def _adopt(self, values: Array, vectors: Array) -> None:
        self.values[: len(values)], self.vectors[:, : len(values)] = values, vectors
        is_live = self.matrix.any(axis=0)
        self.matrix = self.vectors * self.values @ self.vectors.T * is_live * is_live[:, None]

    def settle(self, objective: Objective, u: Array) -> None:
        weak = self.vectors[:, self.values < _WEAK / 10]
        is_doubtful = (abs(self.values[: weak.shape[1]]) > _NULL / 10).any() and self.null == _NULL
        if is_doubtful and (found := self._measured(objective, u, weak, PROBE)):
            self._adopt(*found)

    def sharpen(self, objective: Objective, u: Array) -> None:
        """Resolve directions that are weak but not flat, as beside a covariate that is far from 0.

        Ever longer probes measure them. The result stands only if the objective then falls as it
        should, a standard error either way.
        """
        weak, level = self.vectors[:, self.values < _GENTLE], objective(u)[0]
        for length in 100.0 ** np.arange(4 * (0 < weak.shape[1] <= _MOST_SHARPENED)):
            if not (found := self._measured(objective, u, weak, length)):
                return
            values, weak = found
            if values[0] * length**2 > 1e-4 and values[0] > 1e-17:
                steps = self.scale * (weak / np.sqrt(values)).T
                falls = [
                    level - objective(u + side * step)[0] for step in steps for side in (-1, 1)
                ]
                if min(falls) > 0.25 and max(falls) < 1:
                    self._adopt(values, weak)
                    self.null = values[0] / 2
                return

    @classmethod
    def at(
        cls, objective: Objective, u: Array, scale: Array, probes: Array, is_free: Array
    ) -> Dense:
        matrix, skews, here = np.zeros((len(u), len(u))), np.zeros(len(u)), objective(u)[1]
        for i in range(len(u)):
            matrix[i], skews[i] = _column(objective, u, scale, i, probes[i], here)
        matrix = np.where(probes[:, None] < probes, matrix.T, matrix)
        found = cls(np.nan_to_num(matrix + matrix.T) / 2, scale, is_free, not np.isnan(skews).any())
        found.is_rough = (probes == PROBE) & (skews > np.maximum(matrix.diagonal() / 2, _WEAK))
        return found

    def information(self) -> Array:
        return self.matrix.diagonal() / self.scale / self.scale

    def block(self, cut: slice) -> Array:
        return self.matrix[cut, cut] / self.scale[cut] / self.scale[cut, None]

    def holding(self, is_held: Array) -> Dense:
        is_free = self.is_free & ~is_held
        return Dense(self.matrix, self.scale, is_free, null=self.null) if is_held.any() else self

    def decoupled(self, is_first: Array) -> Dense:
        """With the first coordinates' errors given the rest, and the rest's errors as they are."""
        own, cross = self.matrix[is_first][:, is_first], self.matrix[is_first] * ~is_first
        matrix = np.where(is_first == is_first[:, None], self.matrix, 0)
        matrix -= cross.T @ np.linalg.solve(own, cross)
        return Dense(matrix, self.scale, self.is_free, null=self.null)

    def _live_scale(self, gradient: Array = 0) -> Array:
        """That of a coordinate that nothing depends on is vast, and would magnify rounding."""
        return np.where(self.matrix.any(axis=0) | (gradient != 0), self.scale, 0)

    def newton_step(self, gradient: Array) -> tuple[Array, float]:
        values, vectors, scale = self.values, self.vectors, self._live_scale(gradient)
        along = vectors.T @ (scale * gradient)
        step = along / np.maximum(abs(values), self.null)
        if values[0] < -1000 * _NULL:
            step[0] += math.copysign(1 / math.sqrt(-values[0]), along[0])
            return scale * (vectors @ step), math.inf
        return scale * (vectors @ np.where(values > self.null, step, along)), float(along @ step)

    def weakest(self) -> Array:
        scale = self._live_scale()
        steps = self._directions(_WEAK).T * scale
        # One that nothing seems to depend on may be at an inflection too, as in a cubic.
        idle = (np.eye(1, len(scale), i)[0] for i in np.flatnonzero(scale == 0)[:2])
        # And several together, as in a product of factors that are all 0.
        joint = 1.0 * (scale == 0)
        found = np.array([*steps[steps.any(axis=1)][:6], *idle, joint])
        return found[found.any(axis=1)]

    def _directions(self, most: float) -> Array:
        """The eigenvectors of values up to that, over all the coordinates."""
        flat = np.zeros((len(self.scale), (self.values <= most).sum()))
        flat[self.is_free] = self.vectors[:, self.values <= most]
        return flat

    def flat_parts(self, way: Array) -> list[Array]:
        flat = self._directions(_GENTLE)
        along = np.where(way == 0, 0, self.scale * (flat @ (flat.T @ (way / self.scale))))
        return [*super().flat_parts(way), along]

    def ridge(self, lengths: Array) -> tuple[int, Array]:
        flat = self._directions(_GENTLE)
        lengths = np.where(np.linalg.norm(flat, axis=-1) < _IDENTIFIED, 0, lengths)
        axis = int(abs(lengths).argmax())
        step = self.scale * (flat @ flat[axis])
        return axis, step * (lengths[axis] / step[axis] if lengths[axis] else 0)

    def _inverse(self, rows: Any, is_whole: bool) -> Array:
        is_known, parts = self.values > self.null, rows @ self.vectors
        flat, whole = (np.linalg.norm(own, axis=-1) for own in (parts[:, ~is_known], parts))
        root = parts[:, is_known] / np.sqrt(self.values[is_known])
        known = np.where(flat < _IDENTIFIED * whole, 1, np.nan)
        return (
            known[:, None] * (root @ root.T) * known if is_whole else known * np.vecdot(root, root)
        )


class Implicit(Curvature):
    """Known only by its products with vectors, and inverted by conjugate gradients."""

    def __init__(
        self,
        objective: Objective,
        u: Array,
        scale: Array,
        probes: Array,
        norms: Array,
        is_free: Array,
    ) -> None:
        self.objective, self.u, self.scale, self.probes = objective, u, scale, probes
        self.norms, self.is_free, self.has_room = norms, is_free, True

    def information(self) -> Array:
        return self.norms / self.scale / self.scale

    def block(self, cut: slice) -> Array:
        point, positions = (self.objective, self.u, self.scale), range(cut.start, cut.stop)
        rows = np.array([_column(*point, i, self.probes[i], 0 * self.u)[0][cut] for i in positions])
        return (rows + rows.T) / 2 / self.scale[cut] / self.scale[cut, None]

    def holding(self, is_held: Array) -> Implicit:
        point = self.objective, self.u, self.scale, self.probes, self.norms
        return Implicit(*point, self.is_free & ~is_held)

    def _times(self, vector: Array) -> Array:
        step, length = np.zeros(len(self.u)), self.probes.max() / abs(vector).max()
        step[self.is_free] = length * vector
        (first, before), (last, after) = (
            self.objective(self.u + side * self.scale * step) for side in (-1, 1)
        )
        self.has_room &= min(first, last) > -math.inf
        return (self.scale * (before - after))[self.is_free] / (2 * length)

    def _solve(self, target: Array, tolerance: float) -> tuple[Array, float, Array]:
        """Also the curvature along the direction that stopped it short, or else 1; and that."""
        solution, residual, direction = 0 * target, target, target
        for _ in range(_MOST_PRODUCTS):
            if not (size := residual @ residual) > tolerance**2 * (target @ target):
                return solution, 1, direction
            product = self._times(direction)
            if not (bend := direction @ product / (direction @ direction)) > _NULL:
                return solution, bend, direction
            length = size / (direction @ product)
            solution, residual = solution + length * direction, residual - length * product
            direction = residual + residual @ residual / size * direction
        return solution, 0, direction

    def newton_step(self, gradient: Array) -> tuple[Array, float]:
        step, bend, direction = self._solve(self.scale * gradient, 1e-2)
        if bend < -1000 * _NULL:
            escape = direction / math.sqrt(-bend * direction @ direction)
            return self.scale * (step + escape), math.inf
        return self.scale * step, float(step @ (self.scale * gradient))

    @cached
    def _dense(self) -> Dense:
        return Dense.at(self.objective, self.u, self.scale, self.probes, self.is_free)

    def _inverse(self, rows: Any, is_whole: bool) -> Array:
        if len(self.u) <= min(_MOST_ASKED, 30 * rows.shape[0]):
            return self._dense._inverse(rows, is_whole)

        def products() -> Iterator[Array]:
            for i in range(rows.shape[0]):
                row = rows[[i]].toarray()[0]
                solution, bend, _ = self._solve(row, 1e-5)
                yield (rows if is_whole else row) @ solution * (1 if bend > _NULL else np.nan)

        found = np.array(list(products()))
        return (found + found.T) / 2
