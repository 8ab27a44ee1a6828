"""Maximising one smooth function of many coordinates, whatever their units.

L-BFGS-B does the work, in coordinates that are scaled to their curvature. Newton's method then
confirms the maximum, with a Hessian from central differences of the exact gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.formula.loops import while_loop

Objective = Callable[[Array], tuple[float, Array]]
"""The value and the gradient; ``-inf`` outside the domain."""

MOST_COORDINATES = 2500
"""The Hessian takes two gradients for each, and memory for their square."""

_MOST_ROUNDS = 12
# In units of a coordinate's standard error.
_PROBE, _WIDE_PROBE = 1e-4, 2.0
# Where the diagonal is near 1, an eigenvalue below this cannot be told from 0.
_NULL = 1e-7
# Where the ascent of an endless ridge stops, it may still curve this much.
_GENTLE = 5e-6
# Of a unit vector, the largest part in flat directions that may be their rounding.
_IDENTIFIED = 1e-3
# In nats.
_SETTLED = 1e-8


class Curvature(NamedTuple):
    """The negative Hessian, in coordinates that are divided by `scale`."""

    matrix: Array
    scale: Array
    values: Array
    vectors: Array
    is_free: Array
    """Which of all the coordinates it covers."""

    @classmethod
    def of(cls, matrix: Array, scale: Array) -> Curvature:
        return cls(matrix, scale, *np.linalg.eigh(matrix), np.ones(len(scale), bool))

    def holding(self, is_held: Array) -> Curvature:
        rest = Curvature.of(self.matrix[np.ix_(~is_held, ~is_held)], self.scale[~is_held])
        return rest._replace(is_free=~is_held)

    @property
    def nullity(self) -> int:
        """The number of directions along which it is flat."""
        return int((self.values <= _NULL).sum())

    def ridge(self, lengths: Array) -> tuple[int, Array]:
        """The longest coordinate that nearly flat directions move, and their step of that length.

        The step is 0 if there is none.
        """
        directions = self.vectors[:, self.values <= _GENTLE]
        flat, scale = np.zeros((len(lengths), directions.shape[1])), np.ones(len(lengths))
        flat[self.is_free], scale[self.is_free] = directions, self.scale
        lengths = np.where(np.linalg.norm(flat, axis=-1) < _IDENTIFIED, 0, lengths)
        axis = int(abs(lengths).argmax())
        step = scale * (flat @ flat[axis])
        return axis, step * (lengths[axis] / step[axis] if lengths[axis] else 0)

    def errors(self, jacobian: Array) -> Array:
        """The standard errors of functions of the coordinates; NaN if one is not identified."""
        is_known = self.values > _NULL
        rows = jacobian[:, self.is_free] * self.scale
        size = abs(rows).max(axis=-1, initial=0)
        parts = (rows / size[:, None]) @ self.vectors
        errors = size * np.linalg.norm(parts[:, is_known] / np.sqrt(self.values[is_known]), axis=-1)
        is_identified = (size > 0) & (np.linalg.norm(parts[:, ~is_known], axis=-1) < _IDENTIFIED)
        return np.where(is_identified, errors, np.nan)


class Maximum(NamedTuple):
    u: Array
    level: float
    curvature: Curvature
    is_reached: bool


def ascend(objective: Objective, u: Array, is_natural: Array, is_kinked: Array) -> Maximum:
    """From a point where the objective is finite. It must be in nats, for weights near 1.

    Along a coordinate with kinks, the curvature is the average over many of them.
    """
    probes = np.where(is_kinked, _WIDE_PROBE, _PROBE)
    scale = np.where(is_natural | (u == 0), 1, abs(u))
    if not len(u):
        return Maximum(u, objective(u)[0], Curvature.of(np.eye(0), scale), True)
    level, is_fresh = objective(u)[0], True
    for turn in range(_MOST_ROUNDS):
        scale = _equilibrated(objective, u, scale, is_natural, probes)
        (u, level), before = _quasi_newton(objective, u, scale, 100 << min(turn, 5)), level
        # The scales were those of a distant point.
        if level - before > (0 if is_fresh else 1) + _SETTLED and turn < _MOST_ROUNDS - 1:
            is_fresh = False
            continue
        curvature, has_room = _differenced(objective, u, scale, probes)
        step, decrement = _newton_step(curvature, objective(u)[1])
        (u, level), earlier = _backtracked(objective, u, level, step), level
        if decrement < _SETTLED or level - earlier < _SETTLED / 100:
            # At a kink the slope on either side promises what the other takes back.
            # Far from 0, the nearest float may be a little short of the maximum.
            rounding = min(float(curvature.matrix.diagonal() @ (np.spacing(u) / scale) ** 2), 0.01)
            is_reached = decrement < (1 if is_kinked.any() else 1000 * _SETTLED + rounding)
            return Maximum(u, level, curvature, is_reached and has_room)
    return Maximum(u, level, curvature, False)


def widened(objective: Objective, u: Array, is_spread: Array) -> Array:
    """With these coordinates, which are spreads, doubled for as long as that alone helps.

    Under far too narrow a model, the others would run off to explain what only a spread can.
    """

    def double(u: Array, level: float, gradient: Array, _: bool) -> tuple[Any, ...]:
        wish = np.where(is_spread, u * gradient, 0)
        wider = np.where(wish > max(wish.max() / 10, 1), 2 * u, u)
        found = objective(wider)
        return (wider, *found, True) if found[0] > level else (u, level, gradient, False)

    start = u, *objective(u), bool(is_spread.any())
    return while_loop(lambda *state: state[-1], double, start, maximum_iterations=1000)[0]


def _equilibrated(
    objective: Objective, u: Array, scale: Array, is_natural: Array, lengths: Array
) -> Array:
    """Scales under which the Hessian's rows have a norm near 1 (Bradley and Murray, 2011)."""
    rng, here = np.random.default_rng(0), objective(u)[1]
    is_apart = len(u) <= 3 or (lengths > _PROBE).any()

    def sweep(scale: Array, change: float) -> tuple[Array, float]:
        probes = np.eye(len(u)) if is_apart else rng.choice([-1.0, 1.0], (3, len(u)))
        ends = [objective(u + lengths * scale * probe) for probe in probes]
        if not all(math.isfinite(level) for level, _ in ends):
            return scale / 30, math.inf
        rows = np.array([scale * (gradient - here) for _, gradient in ends])
        if is_apart:  # A short probe that crosses a kink would see it as an enormous curvature.
            rows = np.where(lengths[:, None] < lengths, 0, rows / lengths[:, None])
        else:
            rows = rows / _PROBE
        norms = np.linalg.norm(rows, axis=0) / np.linalg.norm(probes, axis=0)
        wanted = scale * np.clip(np.where(norms > 0, norms, 1e-4) ** -0.5, 1e-4, 1e2)
        wanted = np.where(is_natural, np.minimum(wanted, 1), wanted)
        return wanted, float(abs(np.log(wanted / scale))[norms > 0].max(initial=0))

    start = scale, math.inf
    return while_loop(lambda _, change: change > 1, sweep, start, maximum_iterations=10)[0]


def _quasi_newton(objective: Objective, u: Array, scale: Array, most: int) -> tuple[Array, float]:
    from scipy.optimize import minimize

    best = [u, objective(u)[0]]
    origin = best[1]

    def loss(z: Array) -> tuple[float, Array]:
        level, gradient = objective(u + scale * z)
        if level > best[1]:
            best[:] = u + scale * z, level
        if level == -math.inf:  # The line search needs a number, from which it steps back.
            return 1 + abs(origin - best[1]) + z @ z, 2 * z
        return origin - level, -scale * gradient

    options = {"maxiter": most, "maxcor": 30, "ftol": 0, "gtol": 1e-8}
    minimize(loss, np.zeros(len(u)), jac=True, method="L-BFGS-B", options=options)
    return best[0], best[1]


def _differenced(
    objective: Objective, u: Array, scale: Array, probes: Array
) -> tuple[Curvature, bool]:
    """And whether every probe stayed in the domain, whose edge would pass for a steep curve."""
    matrix, has_room = np.zeros((len(u), len(u))), True
    for i, size in enumerate(np.maximum(probes * scale, 4 * np.spacing(abs(u)))):
        ahead, behind = u.copy(), u.copy()
        ahead[i] += size
        behind[i] -= size
        levels, (before, after) = zip(objective(behind), objective(ahead), strict=True)
        has_room &= min(levels) > -math.inf
        matrix[i] = scale * (before - after) * (scale[i] / (ahead[i] - behind[i]))
    matrix = np.where(probes[:, None] < probes, matrix.T, matrix)
    return Curvature.of(np.nan_to_num(matrix + matrix.T) / 2, scale), has_room


def _newton_step(curvature: Curvature, gradient: Array) -> tuple[Array, float]:
    """And its decrement. From a saddle, it leaves along the direction that curves up most."""
    matrix, scale, values, vectors, _ = curvature
    # The scale of a coordinate that nothing depends on is vast, and would magnify rounding.
    scale = np.where(matrix.any(axis=0) | (gradient != 0), scale, 0)
    along = vectors.T @ (scale * gradient)
    step = along / np.maximum(abs(values), _NULL)
    if values[0] < -1000 * _NULL:
        step[0] += math.copysign(1 / math.sqrt(-values[0]), along[0])
        return scale * (vectors @ step), math.inf
    return scale * (vectors @ np.where(values > _NULL, step, along)), float(along @ step)


def _backtracked(objective: Objective, u: Array, level: float, step: Array) -> tuple[Array, float]:
    for length in 0.25 ** np.arange(12):
        found = objective(u + length * step)[0]
        if found >= level - 1e-12 * abs(level):
            return u + length * step, found
    return u, level
