"""Bringing a start of quite the wrong size within an optimiser's reach."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from probops.arrays.devices import Array
from probops.fitting.models.curvature import Objective
from probops.fitting.vector import FreeVector

# On a logarithmic scale, the shortest step that shows a start to be far off.
_FAR = 4.0
_MOST_ROUNDS = 8


def approached(objective: Objective, vector: FreeVector) -> Array:
    """The start, with each parameter moved by orders of magnitude for as long as that gains."""
    u = _widened(objective, vector.start, vector.flags("is_spread"))
    level, gradient = objective(u)
    for _ in range(_MOST_ROUNDS):
        before = level
        for key, block in vector.blocks.items():
            if np.any(block.is_spread) or np.any(block.is_natural):
                move = partial(_move, vector, key, u, gradient)
                u, level, gradient = _followed(objective, move, (u, level, gradient))
        if level == before:
            break
    return u


def _move(vector: FreeVector, key: str, u: Array, gradient: Array, length: float) -> Array:
    """Uphill by that length, in the logarithm of a spread or in natural coordinates."""
    block, own, slope = vector.blocks[key], u[vector.cuts[key]], gradient[vector.cuts[key]]
    if np.any(block.is_spread):
        return vector.changed(u, key, own * np.exp(length * np.sign(own @ slope) * (slope != 0)))
    step = length * np.sign(slope) * np.resize(block.is_natural, len(own))
    return vector.changed(u, key, own + step)


def _followed(
    objective: Objective, move: Callable[[float], Array], here: tuple[Array, float, Array]
) -> tuple[Array, float, Array]:
    """By strides that double and then halve, if the first two both gain more than a nat."""
    best, length, stride, is_growing = here, 0.0, _FAR, True
    while stride >= _FAR / 4:
        found = objective(point := move(length + stride))
        if found[0] > best[1] + 1:
            best, length = (point, *found), length + stride
        elif length <= _FAR:
            return here
        else:
            is_growing = False
        stride = length if is_growing and length < 512 else stride / 2
    return best


def _widened(objective: Objective, u: Array, is_spread: Array) -> Array:
    """With these coordinates, which are spreads, doubled for as long as that alone helps.

    Under far too narrow a model, the others would run off to explain what only a spread can.
    """
    level, gradient = objective(u)
    for _ in range(1000 * is_spread.any()):
        wish = np.where(is_spread, u * gradient, 0)
        wider = np.where(wish > max(wish.max() / 10, 1), 2 * u, u)
        if not (found := objective(wider))[0] > level:
            break
        u, (level, gradient) = wider, found
    return u
