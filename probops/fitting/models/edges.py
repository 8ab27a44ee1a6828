"""A maximum at which an end of the support meets the data's extreme, whatever moves that end.

The likelihood ends there while it still rises. So SLSQP climbs under the constraint that the
support holds the data, and the likelihood goes on a little beyond that, with the data clipped.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array, move
from probops.distributions.base import Distribution
from probops.fitting.models.ascent import equilibrated
from probops.fitting.models.curvature import PROBE
from probops.fitting.models.observations import Arrays
from probops.fitting.models.problem import Measure, Problem

# Shares of the data's range: a gap that may have stopped an ascent, and one that is all but 0.
_NEAR, _MARGIN = 0.05, 1e-9


class Edge(NamedTuple):
    u: Array
    is_held: Array
    """The coordinates that move an end which has met the data."""
    is_pinned: bool
    """Whether those ends leave them no freedom."""
    is_finite: bool
    """Whether the likelihood is finite there."""


def along_the_edge(problem: Problem, u: Array) -> Edge | None:
    """From where an ascent has stopped short, if an end of the support may have stopped it."""
    from scipy.optimize import minimize, nnls

    start, data = problem.start, problem.data
    if not isinstance(start, Distribution) or start._is_abstract:
        return None
    if data.is_censored or start._is_discrete():
        return None
    gaps, span, size = _gaps(problem, u)
    if not (gaps(u) < _NEAR * span).any():
        return None
    margin, natural = max(_MARGIN * span, 16 * np.spacing(size)), problem.vector.flags("is_natural")
    clipped = problem.compiled(partial(_clipped, problem.measure, margin))
    objective = partial(problem.guarded, clipped)
    inner, scale = u + (problem.vector.start - u) / 20, np.where(natural | (u == 0), 1, abs(u))
    scale = equilibrated(objective, inner, scale, natural, np.full(len(u), PROBE))[0]
    # The likelihood may be linear in a shift, which leaves its scale to the data's range.
    scale /= np.maximum(1, abs(_slopes(gaps, u, scale * 1e-6)).max(axis=0) * 1e6 / span)
    origin = objective(u)[0]

    def loss(z: Array) -> tuple[float, Array]:
        level, gradient = objective(u + scale * z)
        return (origin - level, -scale * gradient) if level > -math.inf else (1e6 + z @ z, 2 * z)

    inside = {
        "type": "ineq",
        "fun": lambda z: (gaps(u + scale * z) - 2 * margin) / span,
        "jac": lambda z: _slopes(gaps, u + scale * z, scale * PROBE) / PROBE / span,
    }
    options = {"ftol": 1e-13, "maxiter": 300}
    z = minimize(loss, 0 * u, jac=True, method="SLSQP", constraints=inside, options=options).x
    u = u + scale * z
    slopes = _slopes(gaps, u, scale * PROBE) / PROBE
    is_active = (gaps(u) < 1000 * margin) & slopes.any(axis=1)
    slopes = slopes[is_active]
    # SLSQP may end just outside, and it is a maximum only if the ends bear all of the slope.
    u = u - scale * np.linalg.lstsq(slopes, gaps(u)[is_active] - 2 * margin)[0]
    level, gradient = problem(u)
    rest = nnls(slopes.T, -scale * gradient)[1] if is_active.any() else 0
    if level == -math.inf or (rest > 1e-2 and rest > 1e-4 * np.linalg.norm(scale * gradient)):
        return None
    step = -scale * np.linalg.lstsq(slopes, gaps(u)[is_active])[0]
    near, far = 0.0, 2.0
    for _ in range(54):
        length = (near + far) / 2
        near, far = (length, far) if problem(u + length * step)[0] > -math.inf else (near, length)
    gain = problem(u + near * step)[0] - level
    is_held = (abs(slopes) > 1e-7 * abs(slopes).max(initial=0)).any(axis=0)
    is_pinned = not is_held.any() or np.linalg.matrix_rank(slopes) >= is_held.sum()
    is_finite = gain < 1e-3 + 2 * near * abs(gradient @ step)
    return Edge(u + near * step * (gain > 0), is_held, is_pinned, is_finite)


def _gaps(problem: Problem, u: Array) -> tuple[Callable[[Array], Array], float, float]:
    """How far each finite end lies outside the data; and the data's range and size."""
    data, support = problem.data, problem.model_at(u).support
    values, ends = data.values.astype(float), (support.low, support.high)
    pairs = zip((1, -1), ends, strict=True)
    extremes = [move(data.least(sign * values, np.shape(end)), "cpu") for sign, end in pairs]
    flat = np.concatenate([own.ravel() for own in extremes])

    def all_gaps(support: Any) -> Array:
        ends = (np.ravel(move(end, "cpu")) for end in (support.low, -support.high))
        return flat - np.concatenate(list(ends))

    is_finite, low, high = np.isfinite(all_gaps(support)), extremes[0].min(), -extremes[1].min()

    def gaps(u: Array) -> Array:
        try:
            own = all_gaps(problem.model_at(u).support)[is_finite]
            return np.nan_to_num(own, posinf=high - low)
        except ValueError:  # Ends that have crossed.
            return np.full(is_finite.sum(), low - high)

    size = max(abs(low), abs(high))
    return gaps, (high - low) or size or 1, size


def _slopes(gaps: Callable[[Array], Array], u: Array, steps: Array) -> Array:
    return np.transpose([gaps(u + step) - gaps(u - step) for step in np.diag(steps)]) / 2


def _clipped(measure: Measure, margin: float, dist: Any, arrays: Arrays) -> Array:
    x = np.clip(arrays["x"], dist.support.low + margin, dist.support.high - margin)
    return measure(dist, {**arrays, "x": x})
