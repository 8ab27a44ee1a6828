"""Intervals from the profile likelihood."""

from __future__ import annotations

import math
import warnings
from functools import cache

import numpy as np

from probops.arrays.devices import Array
from probops.fitting.checks import ConvergenceWarning
from probops.fitting.links import Link
from probops.fitting.models.curvature import Dense, Objective
from probops.fitting.models.solution import Solution
from probops.runtime.caching import cached

# On a logarithmic scale, an end that is farther than this is the domain's.
_FARTHEST = 50
_MOST_DOUBLINGS = 30
# The entry's standard error over that of the penalty.
_STIFFNESS = 3


def profile_of(solution: Solution, key: str, z: float) -> tuple[Array, Array]:
    """Where the highest likelihood that each entry allows has fallen by ``z**2 / 2``."""
    block, cut = solution.vector.blocks[key], solution.vector.cuts[key]
    estimates, errors = block.value(solution.u[cut]), solution.errors(key)
    ends = np.where(errors == 0, estimates, np.full((2, *block.shape), np.nan))
    if solution.fault or solution.is_held[cut].any():
        return ends[0], ends[1]
    # A singular matrix has no standard errors, but its entries have profiles.
    is_singular = block.has_no_error(solution.u[cut]) & (not solution.curvature.is_free[cut].all())
    for link, is_own in block.links():
        is_at_end = ~np.isfinite(link.free(estimates))
        is_known = (errors > 0) | is_at_end | is_singular
        for entry in np.flatnonzero(is_own & is_known & (errors != 0)).tolist():
            profile = _Profile(solution, key, entry, link, errors.flat[entry])
            ends.reshape(2, -1)[:, entry] = profile.end(-1, z), profile.end(1, z)
    return ends[0], ends[1]


class _Profile:
    """Of one entry, on its link's scale.

    A quadratic penalty pulls the entry towards a target. Wherever the penalised maximum then lies,
    it is the highest point with that value of the entry, so it is on the profile.
    """

    def __init__(self, solution: Solution, key: str, entry: int, link: Link, error: float) -> None:
        self.solution, self.key, self.link, vector = solution, key, link, solution.vector
        self.block, cut = vector.blocks[key], vector.cuts[key]
        width = self.block.layout[-1]
        entries_each = math.prod(self.block.shape) * width // self.block.start.size
        member, self.entry = divmod(entry, entries_each)
        self.cut = slice(cut.start + member * width, cut.start + (member + 1) * width)
        self.estimate = self.value(solution.u)
        # What sits on a boundary starts inside, so that it can leave it.
        is_on_boundary = ~solution.curvature.is_free & ~solution.is_held
        inside = np.where(vector.start == 0, solution.curvature.scale, vector.start)
        self.start = np.where(is_on_boundary, inside, solution.u)
        self.unit = error / link.slope(self.estimate)
        if not self.unit > 0:
            self.unit = 1 if link.is_natural else abs(self.slopes(self.start)).max()
        self.unit = min(self.unit, 1) if link.is_natural else self.unit

    def value(self, u: Array) -> Array:
        return self.block.bound(u[None, self.cut]).flat[self.entry]

    def slopes(self, u: Array) -> Array:
        """Along the scaled coordinates."""
        steps = self.solution.curvature.scale[None, self.cut]
        return self.block.slopes(u[None, self.cut], steps)[0, self.entry]

    def pulled(self, target: float, start: Array) -> Array:
        problem, scale = self.solution.problem, self.solution.curvature.scale[self.cut]

        def objective(u: Array) -> tuple[float, Array]:
            (level, gradient), value = problem(u), self.value(u)
            if not math.isfinite(miss := _STIFFNESS * (self.link.free(value) - target) / self.unit):
                return -math.inf, 0 * u
            gradient = gradient * problem.data.unit_weight
            gradient[self.cut] -= (
                _STIFFNESS * miss * self.slopes(u) / self.link.slope(value) / self.unit / scale
            )
            return level * problem.data.unit_weight - miss * miss / 2, gradient

        if self.root is not None and (u := _polished(objective, start, self.root)) is not None:
            return u
        return self.solution.climb(objective, start, self.solution.is_held).u

    @cached
    def root(self) -> Array | None:
        """Of the inverse of the penalised curvature at the estimate, if that is definite."""
        curvature = self.solution.curvature
        if not isinstance(curvature, Dense) or curvature.nullity or not curvature.is_free.all():
            return None
        root = curvature.vectors / np.sqrt(curvature.values * self.solution.unit_weight)
        pull = _STIFFNESS * self.slopes(self.start) @ root[self.cut]
        pull /= self.link.slope(self.estimate) * self.unit
        root -= np.outer(root @ pull, pull) * (1 - (1 + pull @ pull) ** -0.5) / (pull @ pull)
        return curvature.scale[:, None] * root

    def end(self, side: int, z: float) -> float:
        from scipy.optimize import brentq

        limit, problem = self.link.high if side > 0 else self.link.low, self.solution.problem
        if self.estimate == limit:
            return limit
        points, origin = {0.0: self.start}, self.link.free(self.value(self.start))

        @cache
        def excess(distance: float) -> float:
            nearest = points[min(points, key=lambda own: abs(own - distance))]
            points[distance] = self.pulled(origin + side * distance * self.unit, nearest)
            fall = self.solution.level - problem.level(points[distance]) * problem.data.unit_weight
            if fall < -1e-3:
                message = f"the profile of {self.key} rises above the fit, which is a local maximum"
                warnings.warn(f"Fit.confint: {message}", ConvergenceWarning, stacklevel=2)
            return math.sqrt(2 * max(fall, 0)) - z

        near, far = 0.0, 1.1 * z
        if not math.isfinite(self.link.free(self.estimate)):
            while excess(near) > 0 and near > -4 * _FARTHEST:
                near, far = 2 * near - 1, near
        for _ in range(_MOST_DOUBLINGS):
            if excess(far) > 0:
                if excess(near) > 0:
                    return math.nan
                brentq(excess, near, far, xtol=1e-4)
                # Between the nearest points on either side, on the link's scale.
                inner = max((d for d in points if d == near or (d and excess(d) <= 0)), key=excess)
                outer = min((d for d in points if d and excess(d) > 0), key=excess)
                low, high = (self.link.free(self.value(points[d])) for d in (inner, outer))
                share = excess(inner) / (excess(inner) - excess(outer))
                return self.link.bound(low + share * (high - low))
            if self.link.is_natural and far * self.unit > _FARTHEST:
                break
            near, far = far, 2 * far
        return limit


def _polished(objective: Objective, start: Array, root: Array) -> Array | None:
    """The maximum, by BFGS in coordinates that `root` has made round, if that settles quickly."""
    from scipy.optimize import minimize

    def loss(z: Array) -> tuple[float, Array]:
        level, gradient = objective(start + root @ z)
        return (origin - level, -gradient @ root) if level > -math.inf else (1e3 + z @ z, 2 * z)

    origin, options = objective(start)[0], {"maxiter": 30, "gtol": 1e-5, "ftol": 0}
    found = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", options=options)
    return start + root @ found.x if abs(found.jac).max() < 1e-4 else None
