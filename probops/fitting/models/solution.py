"""Where the ascent of a likelihood stops, and whether that is a maximum."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import Array, on_host
from probops.distributions.base import Distribution
from probops.distributions.multivariate.dirichlet import Dirichlet
from probops.fitting.coordinates import Logits, Simplex
from probops.fitting.models.approach import approached
from probops.fitting.models.ascent import Maximum, ascend, holding
from probops.fitting.models.curvature import Curvature, Dense, Objective
from probops.fitting.models.edges import along_the_edge
from probops.fitting.models.observations import Arrays
from probops.fitting.models.problem import Problem
from probops.fitting.models.regression import Regression
from probops.fitting.models.reml import restrict
from probops.fitting.progress import progress

# A figure whose standard error is so many times its size is not identified.
_UNKNOWN = 100
_FAR = math.log(1e-6)
_NO_MAXIMUM = "the likelihood has no maximum: "
_RUNS_OFF = _NO_MAXIMUM + "it keeps rising as {} runs off. If it has one, start elsewhere."
_NOT_REACHED = (
    "no step reached a maximum. There is none where a variance can shrink to 0, as when a "
    "mixture's component closes in on a few points; start elsewhere."
)


class Solution:
    """The point `u`, the curvature there, and the `fault` that makes it no maximum, if any."""

    u: Array
    curvature: Curvature
    fault: str | None
    _problem: Problem | None

    def __init__(self, pose: Callable[[], Problem], reml: bool) -> None:
        self._pose, self._reml, self._problem = pose, reml, None
        problem = self._posed()
        self.vector, self.unit_weight = problem.vector, problem.data.unit_weight
        self.has_ends = bool(problem.ends)
        if isinstance(start := problem.start, Distribution):
            can_narrow = len(problem.free) > 1 or isinstance(start, Dirichlet)
            can_narrow &= isinstance(problem.form.model, Distribution) and not problem.regressions
            problem.data.require_enough(start, len(self.vector.start), can_narrow)
        self.is_held = np.zeros(len(self.vector.start), bool)
        """The coordinates that keep an end of the support at the data."""
        with progress("fit") as problem.report:
            self._solve()
        del problem.report
        self.level = problem.level(self.u) * self.unit_weight
        # Away from a maximum, the curvature does not tell what the data identifies.
        self.df = len(self.u) - (0 if self.fault else self.curvature.nullity)
        if reml and isinstance(self.curvature, Dense) and not self.fault:
            self.curvature = self.curvature.decoupled(self._is_mean)

    def _posed(self) -> Problem:
        problem = self._problem = self._pose()
        self._is_mean = restrict(problem) if self._reml else None
        return problem

    @property
    def problem(self) -> Problem:
        if (problem := self._problem) is None:
            problem = self._posed()
            self.require_level(self.level)
        return problem

    def release(self) -> None:
        """Free the problem, with its copies of the data, until it is needed again."""
        if isinstance(self.curvature, Dense):
            self._problem = None

    @contextmanager
    def watched(self, owner: str, needs_data: bool = False) -> Iterator[None]:
        """Shows the progress of any further passes over the data."""
        if not needs_data and isinstance(self.curvature, Dense):
            yield
            return
        try:
            with progress(owner) as self.problem.report:
                yield
        finally:
            self.release()

    def climb(self, objective: Objective, u: Array, is_held: Array) -> Maximum:
        flags = self.vector.flags("is_natural"), self.vector.flags("is_kinked")
        if not is_held.any():
            return ascend(objective, u, *flags)
        found = ascend(holding(objective, u, is_held), u, *flags)
        return found._replace(u=np.where(is_held, u, found.u))

    def _solve(self) -> None:
        problem, start = self.problem, self.vector.start
        # What the objective would swallow is a mistake in the model if it happens at the start.
        problem.evaluate(start)
        if problem(start)[0] == -math.inf:
            is_bad = ~np.isfinite(on_host(problem.evaluate(start)[1]))
            key = self.vector.key_at(int(is_bad.argmax()))
            raise ValueError(f"fit: the gradient is not finite at the start; start {key} elsewhere")
        start = approached(problem, self.vector)
        maximum, edge = self._unstuck(self.climb(problem, start, self.is_held)), None
        if np.any(is_rough := maximum.curvature.is_rough) and maximum.curvature.has_room:
            for key, block in self.vector.blocks.items():
                block.is_kinked |= bool(is_rough[self.vector.cuts[key]].any())
            maximum = self.climb(problem, maximum.u, self.is_held)
        if not maximum.is_reached and (edge := along_the_edge(problem, maximum.u)):
            self.is_held = edge.is_held
            maximum = self.climb(problem, edge.u, self.is_held)
        self.u, self.fault = self._on_boundaries(maximum)
        self.curvature = maximum.curvature.holding(self.is_held | (self.u != maximum.u))
        self.has_errors = not edge or edge.is_pinned
        if edge and not edge.is_finite:
            key = self.vector.key_at(int(self.is_held.argmax()))
            self.fault = _NO_MAXIMUM + f"it is infinite where {key} takes the support to the data"
        self.fault = (
            self.fault
            or self._saturation(maximum)
            or self._endless_ridge(maximum)
            or self._vanishing_tails()
            or self._lost_weight()
            or self._plateau()
        )

    def _unstuck(self, maximum: Maximum) -> Maximum:
        """A link flattens towards the end of an interval, so a step that overshoots sticks."""
        is_stuck = self.vector.flags("is_enclosed") & (abs(maximum.u) > -_FAR)
        inside = np.where(is_stuck, self.vector.start, maximum.u)
        if not is_stuck.any() or self.problem(inside)[0] == -math.inf:
            return maximum
        again = self.climb(self.problem, inside, self.is_held)
        return again if again.level > maximum.level + 1e-6 else maximum

    def _on_boundaries(self, maximum: Maximum) -> tuple[Array, str | None]:
        """The maximum, moved onto the boundaries that it has all but reached, and any fault."""
        u, changed = maximum.u, self.vector.changed
        information = np.where(self.is_held, math.inf, maximum.curvature.information())
        for key, cut in self.vector.cuts.items():
            block, backtracks = self.vector.blocks[key], []
            if isinstance(block, Regression) and not self.is_held[cut].any():
                backtracks = block.backtracks(u[cut], maximum.curvature.block(cut))
            limit = block.at_limit(u[cut], information[cut])
            if limit is None or not all(
                self._is_as_high(changed(u, key, v), maximum) for v in backtracks
            ):
                return maximum.u, _RUNS_OFF.format(key)
            if (limit != u[cut]).any() and self._is_as_high(changed(u, key, limit), maximum):
                u = changed(u, key, limit)
        return (u, None) if maximum.is_reached else (maximum.u, _NOT_REACHED)

    def _is_as_high(self, u: Array, maximum: Maximum) -> bool:
        return self.problem.level(u) >= maximum.level - 1e-6 - 1e-13 * abs(maximum.level)

    def _saturation(self, maximum: Maximum) -> str | None:
        """The fault, if real parameters have run to where nothing changes, as under separation.

        By the curvature, the way here cost nothing. Yet the likelihood changes back along it, and
        not onwards. Where only a direction counts, it changes at 0 alone.
        """
        vector, u, curvature = self.vector, maximum.u, maximum.curvature
        is_plain = ~(vector.flags("is_natural") | vector.flags("is_spread") | self.is_held)
        for way in (u - vector.start, u):
            for step in curvature.flat_parts(np.where(is_plain, way, 0)):
                is_level = step.any() and self._is_as_high(u + step, maximum)
                backs = u - step, np.where(abs(step) > abs(u) / 2, 1e-9 * u, u - step)
                changes = (self.problem.level(back) - maximum.level for back in backs)
                if is_level and not any(abs(change) < 0.01 for change in changes):
                    return _RUNS_OFF.format(vector.key_at(int(abs(step).argmax())))
        return None

    def _endless_ridge(self, maximum: Maximum) -> str | None:
        """The fault, if a flat ridge rose on the way here and goes on without falling.

        Where parameters are merely redundant, its profile is level.
        """
        u, start = self.u, self.vector.start
        if not len(u):
            return None
        axis, way = self.curvature.ridge(np.where(self.vector.flags("is_natural"), u - start, 0))

        def profile(u: Array) -> Array:
            is_held = self.is_held | np.isinf(u) | (np.arange(len(u)) == axis)
            return u if self.problem(u)[0] == -math.inf else self.climb(self.problem, u, is_held).u

        if abs(way[axis]) < 1 or self._is_as_high(u - way, maximum):
            return None
        if self._is_as_high(profile(np.where(self.is_held, u, start)), maximum):
            return None
        if not self._is_as_high(profile(u + way / abs(way[axis]) / 2), maximum):
            return None
        return _RUNS_OFF.format(self.vector.key_at(axis))

    def _vanishing_tails(self) -> str | None:
        """The fault, if it looks flat only because the tails that still shrink are tiny.

        Where parameters are merely redundant, the tails are known as well as the distribution is.
        """
        problem, curvature = self.problem, self.curvature
        if not problem.data.is_censored or not len(curvature.weakest()):
            return None
        for side in (("log_cdf", "x"), ("log_sf", "high")):
            if _far_tails(*side, problem.model_at(self.u), problem.arrays) < 0:
                tails = problem.compiled(partial(_far_tails, *side))
                total, gradient = problem.guarded(tails, self.u)
                slope = np.nan_to_num(gradient / total * curvature.scale)[None]
                if slope[:, curvature.is_free].any() and not curvature.errors(slope) < _UNKNOWN:
                    return _NO_MAXIMUM + "it keeps rising as the intervals take more mass"
        return None

    def _lost_weight(self) -> str | None:
        """The fault, if a share has gone to 0 and taken a parameter's influence with it."""
        vector, is_share = self.vector, np.zeros(len(self.u), bool)
        for key, cut in vector.cuts.items():
            is_share[cut] = isinstance(vector.blocks[key], Simplex | Logits)
        if not (is_lost := is_share & np.isinf(self.u)).any():
            return None
        # At a point nearby, where no other slope is 0.
        nudge = np.random.default_rng(0).normal(0, 1e-3, len(self.u)) * self.curvature.scale
        level, gradient = self.problem(self.u + np.where(self.is_held, 0, nudge))
        if level == -math.inf or not (~is_share & np.isfinite(self.u) & (gradient == 0)).any():
            return None
        key = vector.key_at(int(is_lost.argmax()))
        return f"a component has lost all its weight in {key}; start it nearer the data, or drop it"

    def _plateau(self) -> str | None:
        """The fault, if nothing depends on any parameter, or no longer on one that it did."""
        curvature, advice = self.curvature, "start nearer the data"
        if len(self.u) == curvature.nullity > 0:
            return f"the likelihood is flat in every parameter here; {advice}"
        if not (curvature.nullity and curvature.is_free.all()):
            return None
        is_idle = (curvature.information() == 0) & (self.u != self.vector.start)
        for key, cut in self.vector.cuts.items():
            if is_idle[cut].all() and is_idle[cut].size and not self.vector.blocks[key].is_kinked:
                return f"{key} has gone where nothing depends on it; {advice}"
        return None

    def require_level(self, level: float) -> None:
        """A fit does not copy its data. `level` may have been rounded to float32."""
        is_same = len(self.problem.vector.start) == len(self.u)
        found = self.problem.level(self.u) * self.unit_weight if is_same else math.nan
        if not abs(found - level) < 1e-2 + 1e-6 * abs(level):
            self.release()
            raise ValueError("the data or the model of this fit has changed since; fit again")

    def jacobian(self, key: str) -> Any:
        """Of a key's flat estimates, by all the scaled coordinates."""
        from scipy import sparse

        cut = self.vector.cuts[key]
        own = self.vector.blocks[key].jacobian(self.u[cut], self.curvature.scale[cut])
        shape = own.shape[0], len(self.u)
        return sparse.csr_array((own.data, own.indices + cut.start, own.indptr), shape)

    def factors(self, key: str) -> Array:
        """By which each entry's error is multiplied: NaN if it has none."""
        block = self.vector.blocks[key]
        is_unknown = block.has_no_error(self.u[self.vector.cuts[key]])
        return np.broadcast_to(np.where(is_unknown, math.nan, self.error_unit), block.shape)

    @property
    def error_unit(self) -> float:
        has_errors = self.has_errors and not self.fault
        return 1 / math.sqrt(self.unit_weight) if has_errors else math.nan

    def errors(self, key: str) -> Array:
        """The standard errors of a key's estimates."""
        block, errors = self.vector.blocks[key], self.factors(key)
        if not np.isnan(errors).all():
            errors = errors * self.curvature.errors(self.jacobian(key)).reshape(block.shape)
        return np.where(block.is_constant, 0, errors)


def _far_tails(of: str, bound: str, dist: Any, arrays: Arrays) -> Array:
    """The log chances below or above the intervals, summed where they are all but 0."""
    tails = getattr(dist, of)(arrays[bound])
    is_far = (arrays["x"] < arrays["high"]) & (tails > -math.inf) & (tails < _FAR)
    return np.where(is_far & (arrays.get("weights", 1) > 0), tails, 0).sum()
