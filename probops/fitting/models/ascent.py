"""Maximising one smooth function of many coordinates, whatever their units.

L-BFGS-B does the work, in coordinates that are scaled to their curvature. Newton's method then
confirms the maximum, and probes along flat directions tell it from an inflection or a plateau.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.fitting.models.curvature import (
    MOST_DENSE,
    PROBE,
    Curvature,
    Dense,
    Objective,
    curvature_at,
)
from probops.formula.loops import while_loop

_MOST_ROUNDS = 12
# In units of a coordinate's standard error.
_WIDE_PROBE = 2.0
# In nats.
_SETTLED = 1e-8


class Maximum(NamedTuple):
    u: Array
    level: float
    curvature: Curvature
    is_reached: bool


def holding(objective: Objective, point: Array, is_held: Array) -> Objective:
    """The objective, which no longer depends on those coordinates."""

    def rest(u: Array) -> tuple[float, Array]:
        level, gradient = objective(np.where(is_held, point, u))
        return level, np.where(is_held, 0, gradient)

    return rest


def ascend(objective: Objective, u: Array, is_natural: Array, is_kinked: Array) -> Maximum:
    """From a point where the objective is finite. It must be in nats, for weights near 1.

    Along a coordinate with kinks, the curvature is the average over many of them.
    """
    probes = np.where(is_kinked, _WIDE_PROBE, PROBE)
    scale = np.where(is_natural | (u == 0), 1, abs(u))
    if not len(u):
        return Maximum(u, objective(u)[0], Dense(np.eye(0), scale, is_natural), True)
    level, is_fresh = objective(u)[0], True
    for turn in range(_MOST_ROUNDS):
        scale, norms = equilibrated(objective, u, scale, is_natural, probes)
        (u, level), before = _quasi_newton(objective, u, scale, 100 << min(turn, 5)), level
        # The scales were those of a distant point.
        if level - before > (0 if is_fresh else 1) + _SETTLED and turn < _MOST_ROUNDS - 1:
            is_fresh = False
            continue
        curvature = curvature_at(objective, u, scale, probes, norms)
        step, decrement = curvature.newton_step(objective(u)[1])
        (u, level), earlier = _backtracked(objective, u, level, step), level
        if decrement < _SETTLED or level - earlier < _SETTLED / 100:
            if higher := _beyond_flats(objective, u, level, curvature):
                (u, level), is_fresh = higher, True
                continue
            # At a kink the slope on either side promises what the other takes back.
            # Far from 0, the nearest float may be a little short of the maximum.
            rounding = min(float(curvature.information() @ np.spacing(u) ** 2), 0.01)
            is_reached = decrement < (1 if is_kinked.any() else 1000 * _SETTLED + rounding)
            return Maximum(u, level, curvature, is_reached and curvature.has_room)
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


def equilibrated(
    objective: Objective, u: Array, scale: Array, is_natural: Array, lengths: Array
) -> tuple[Array, Array]:
    """Scales under which the Hessian's rows have a norm near 1 (Bradley and Murray, 2011).

    Also those norms, which stay small for a natural coordinate, whose scale is at most 1.
    """
    rng, here = np.random.default_rng(0), objective(u)[1]
    is_apart = len(u) <= 3 or (len(u) <= MOST_DENSE and (lengths > PROBE).any())
    groups = lengths == np.unique(lengths)[:, None]

    def sweep(scale: Array, norms: Array, change: float) -> tuple[Array, Array, float]:
        signs = rng.choice([-1.0, 1.0], (3, 1, len(u)))
        probes = np.eye(len(u)) if is_apart else (signs * groups).reshape(-1, len(u))
        ends = [objective(u + lengths * scale * probe) for probe in probes]
        if not all(math.isfinite(level) for level, _ in ends):
            return scale / 30, norms, math.inf
        own = abs(lengths * probes).max(axis=1, keepdims=True)
        rows = np.array([scale * (gradient - here) for _, gradient in ends]) / own
        # A short probe that crosses a kink would see it as an enormous curvature.
        norms = np.hypot.reduce(np.where(own < lengths, 0, rows)) / np.linalg.norm(probes, axis=0)
        wanted = scale * np.clip(np.where(norms > 0, norms, 1e-4) ** -0.5, 1e-4, 1e2)
        wanted = np.where(is_natural, np.minimum(wanted, 1), wanted)
        change = float(abs(np.log(wanted / scale))[norms > 0].max(initial=0))
        return wanted, norms * (wanted / scale) ** 2, change

    start = scale, np.ones(len(u)), math.inf
    return while_loop(lambda *state: state[-1] > 1, sweep, start, maximum_iterations=10)[:2]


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


def _backtracked(objective: Objective, u: Array, level: float, step: Array) -> tuple[Array, float]:
    for length in 0.25 ** np.arange(12):
        found = objective(u + length * step)[0]
        if found >= level - 1e-12 * abs(level):
            return u + length * step, found
    return u, level


def _beyond_flats(
    objective: Objective, u: Array, level: float, curvature: Curvature
) -> tuple[Array, float] | None:
    """A higher point along a direction in which Newton's method sees no curvature.

    A step doubles until the objective falls, and then closes in on the last point before the fall.
    """
    higher = level + 10 * _SETTLED + 1e-12 * abs(level)
    for step in (side * way for way in curvature.weakest() for side in (1, -1)):
        best, near, far = (u, higher), 0.0, math.inf
        for _ in range(16):
            length = (near + far) / 2 if far < math.inf else max(2 * near, 1 / 16)
            found = objective(u + length * step)[0]
            best = (u + length * step, found) if found > best[1] else best
            near, far = (length, far) if found > level - 1e-3 else (near, length)
            if far - near < 4:
                break
        if best[1] > higher:
            return best
    return None
