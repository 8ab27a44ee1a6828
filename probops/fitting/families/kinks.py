"""A batch of likelihoods whose slope by one parameter, a location, jumps at each observation."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from probops.arrays.devices import Array
from probops.fitting.families.newton import (
    RUNNING,
    STALLED,
    Evaluate,
    Slope,
    State,
    newton_step,
    only,
)

_MOST_TURNS = 100
# In units of the location's rough standard error.
_RESOLUTION, _WINDOW = 1e-12, 2.0


def bisected(
    evaluate: Evaluate,
    maximise_from: Callable[[Array, Array, Slope], State],
    state: State,
    column: int,
    error: Array,
) -> State:
    """Finish the members for which Newton's method stopped short, at a kink.

    With the location held, the others are smooth. The slope by it at their maximum says on which
    side its own lies. `error` is its rough standard error.
    """
    is_open = (state.status == RUNNING) | (state.status == STALLED)
    is_location = np.arange(state.values.shape[1]) == column
    values, was_held = state.values, state.is_held
    low, high = np.full(error.shape, -np.inf), np.full(error.shape, np.inf)
    for turn in range(_MOST_TURNS):
        if not is_open.any():
            break
        first = only(evaluate, values, is_open)
        state = maximise_from(values, was_held | is_location, first).where(is_open, state)
        is_rising = evaluate(state.values, is_open).gradient[:, column] > 0
        here, stride = values[:, column], error * 2.0**turn
        low, high = np.where(is_rising, here, low), np.where(is_rising, high, here)
        ahead = np.clip(low / 2 + high / 2, here - stride, here + stride)
        is_open &= abs(ahead - here) > _RESOLUTION * error
        values = np.where(is_location, ahead[:, None], state.values)
    return state._replace(is_held=was_held, status=np.where(is_open, STALLED, state.status))


def averaged_covariance(
    evaluate: Evaluate, state: State, units: Array, column: int, error: Array
) -> Array:
    """The location's curvature is mostly in its kinks, so it is averaged over many of them."""
    shift = np.zeros(state.values.shape)
    shift[:, column] = _WINDOW * error
    behind, here, ahead = (evaluate(state.values + side * shift, True) for side in (-1, 0, 1))
    width = 2 * shift[:, [column]] / units[:, [column]]
    here.hessian[:, column] = here.hessian[..., column] = (ahead.gradient - behind.gradient) / width
    *_, covariance, is_concave = newton_step(here.gradient, here.hessian, state.is_held)
    return np.where(is_concave[:, None, None], covariance, np.nan)
