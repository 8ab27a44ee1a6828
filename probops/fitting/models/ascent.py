"""Maximising one smooth function of many coordinates, whatever their units.

L-BFGS-B does the work, in coordinates that are scaled to their curvature. Newton's method then
confirms the maximum, and probes along flat directions tell it from an inflection or a plateau.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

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
# As shares of the level, which grows with the data as the likelihood gets closer to a quadratic: a
# gain at which L-BFGS-B hands over, and a decrement that leaves the Hessian as good as it was.
_HANDOVER, _CLOSE = 1e-12, 1e-10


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
    level, is_fresh, stalls = objective(u)[0], True, 0
    for turn in range(_MOST_ROUNDS):
        scale, norms, is_balanced = equilibrated(objective, u, scale, is_natural, probes)
        most = min(100 << turn, 200 + 20 * len(u), 3200)
        (u, level, is_blocked), before = _quasi_newton(objective, u, scale, most), level
        # The scales were those of a distant point.
        if level - before > (0 if is_fresh else 1) + _SETTLED and turn < _MOST_ROUNDS - 1:
            is_fresh = False
            continue
        curvature = curvature_at(objective, u, scale, probes, norms)
        step, decrement = curvature.newton_step(objective(u)[1])
        (u, level), earlier = _backtracked(objective, u, level, step), level
        if _SETTLED <= decrement < _CLOSE * min(abs(level), 1e6):
            step, decrement = curvature.newton_step(objective(u)[1])
            u, level = _backtracked(objective, u, level, step)
        if decrement < _SETTLED or level - earlier < _SETTLED / 100:
            if not is_kinked.any():
                curvature.settle(objective, u)
            if higher := _along_flat_directions(objective, u, level, curvature):
                (u, level), is_fresh = higher, True
                continue
            # At a kink the slope on either side promises what the other takes back.
            # Far from 0, the nearest float may be a little short of the maximum.
            rounding = min(float(curvature.information() @ np.spacing(u) ** 2), 0.01)
            is_reached = decrement < (1 if is_kinked.any() else 1000 * _SETTLED + rounding)
            return Maximum(u, level, curvature, is_reached and curvature.has_room and is_balanced)
        if (stalls := stalls + is_blocked) > 1:
            break
    return Maximum(u, level, curvature, False)


def equilibrated(
    objective: Objective, u: Array, scale: Array, is_natural: Array, lengths: Array
) -> tuple[Array, Array, bool]:
    """Scales under which the Hessian's rows have a norm near 1 (Bradley and Murray, 2011).

    Also those norms, which stay small for a natural coordinate, whose scale is at most 1; and
    whether the domain had room for the probes that such scales need.
    """
    rng, here = np.random.default_rng(0), objective(u)[1]
    is_apart = len(u) <= 3 or (len(u) <= MOST_DENSE and (lengths > PROBE).any())
    failures: list[Array] = []
    most = np.where(is_natural, 1, 1e20 * np.maximum(abs(u), 1))
    groups = lengths == np.unique(lengths)[:, None]

    def sweep(scale: Array, norms: Array, change: float) -> tuple[Array, Array, float]:
        signs = rng.choice([-1.0, 1.0], (3, 1, len(u)))
        probes = np.eye(len(u)) if is_apart else (signs * groups).reshape(-1, len(u))
        ends = [objective(u + lengths * scale * probe) for probe in probes]
        if not all(math.isfinite(level) for level, _ in ends):
            failures.append(scale)
            return scale / 30, norms, math.inf
        own = abs(lengths * probes).max(axis=1, keepdims=True)
        rows = np.array([scale * (gradient - here) for _, gradient in ends]) / own
        # A short probe that crosses a kink would see it as an enormous curvature.
        norms = np.hypot.reduce(np.where(own < lengths, 0, rows)) / np.linalg.norm(probes, axis=0)
        wanted = scale * np.clip(np.where(norms > 0, norms, 1e-4) ** -0.5, 1e-6, 1e2)
        # A probe may be lost in rounding, but the slope still tells how far one nat is.
        is_lost = (norms == 0) & (here != 0)
        wanted = np.where(is_lost, np.maximum(scale, 1 / abs(here)), wanted)
        wanted = np.where(is_natural | (norms == 0) & ~is_lost, np.minimum(wanted, most), wanted)
        change = float(abs(np.log(wanted / scale))[(norms > 0) | is_lost].max(initial=0))
        return wanted, norms * (wanted / scale) ** 2, change

    start = scale, np.ones(len(u)), math.inf
    scale, norms, change = while_loop(lambda *s: s[-1] > 1, sweep, start, maximum_iterations=60)
    return scale, norms, change <= 1 or not failures


def _quasi_newton(
    objective: Objective, u: Array, scale: Array, most: int
) -> tuple[Array, float, bool]:
    """The best point, its level, and whether the edge of the domain kept getting in the way."""
    from scipy.optimize import minimize

    best = [u, objective(u)[0]]
    origin, are_outside = best[1], []

    def loss(z: Array) -> tuple[float, Array]:
        (level, gradient), before = objective(u + scale * z), best[1]
        are_outside.append(level == -math.inf)
        if level > before:
            best[:] = u + scale * z, level
        if level == -math.inf:  # The line search needs a number, from which it steps back.
            return 1 + abs(origin - before) + z @ z, 2 * z
        if z.any() and abs(level - before) < _HANDOVER * min(abs(level), 1e6):
            raise StopIteration
        return origin - level, -scale * gradient

    options = {"maxiter": most, "maxfun": 2 * most, "maxcor": 30, "ftol": 0, "gtol": 1e-7}
    with suppress(StopIteration):
        minimize(loss, np.zeros(len(u)), jac=True, method="L-BFGS-B", options=options)
    return best[0], best[1], 4 * sum(are_outside) > len(are_outside)


def _backtracked(objective: Objective, u: Array, level: float, step: Array) -> tuple[Array, float]:
    for length in 0.25 ** np.arange(12):
        found = objective(u + length * step)[0]
        if found >= level - 1e-12 * abs(level):
            return u + length * step, found
    return u, level


def _along_flat_directions(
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
