"""Fitting any model, from the parameters that it has."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from probops.backend.chunks import with_known_sizes
from probops.backend.deferred import computed, is_dask, refuse_dask
from probops.backend.devices import Array, Placement, move, quiet
from probops.backend.inputs import ArrayLike
from probops.distributions.base import Distribution
from probops.fitting.ascent import MOST_COORDINATES, Summit, ascend, widened
from probops.fitting.checks import require_keys
from probops.fitting.coordinates import Coordinates, Regression, coordinates_of, regression_of
from probops.fitting.observations import Observations
from probops.fitting.progress import progress
from probops.fitting.result import Fit, placed, warn_unconverged


def fit(
    model: Distribution,
    x: ArrayLike,
    *,
    fixed: Mapping[str, ArrayLike] | Sequence[str] | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    missing: Literal["raise", "marginalize"] = "raise",
) -> Fit:
    """Maximise the likelihood over a model's parameters, starting from the values that they have.

    A fit that reaches no maximum warns, and has ``converged=False``.

    Parameters
    ----------
    model
        Any distribution. Every parameter that is not a count is free within its domain, but for
        infinite bounds of the support. The parts of a covariance stay semidefinite.
    x
        The data, or `CensoredData`.
    fixed
        Keys of ``model.parameters`` to leave as they are, or a mapping from keys to values.
    covariates
        For some keys, a matrix ``X`` with a row for each observation. The parameter becomes
        ``X @ beta`` through its domain's link: the identity, the log or the logit. No intercept is
        added.
    weights
        Frequencies, broadcast against ``model.log_prob(x)``.
    missing
        ``"marginalize"`` integrates out the NaN entries of `x`.

    Examples
    --------
    >>> dose = np.array([[1, 0], [1, 1], [1, 2], [1, 3]])
    >>> result = po.fit(po.Binomial(20, logits=0), [2, 6, 13, 18], covariates={"logits": dose})
    >>> result.parameters["logits"].round(3), result.stderr["logits"].round(3)
    (array([-2.28 ,  1.466]), array([0.558, 0.312]))
    """
    result, fault = fit_model(model, x, fixed or {}, covariates or {}, weights, missing)
    if fault:
        warn_unconverged("fit", fault)
    return result


@quiet
def fit_model(
    model: Distribution,
    x: Any,
    fixed: Any,
    covariates: Mapping[str, Any],
    weights: Any,
    missing: str,
) -> tuple[Fit, str | None]:
    """The fit, and why it has not converged if it has not."""
    if not isinstance(model, Distribution):
        raise TypeError(f"fit: model must be a distribution with start values, not {model!r}")
    if not isinstance(covariates, Mapping):
        raise TypeError("fit: covariates must map keys of the model's parameters to matrices")
    fixed = [fixed] if isinstance(fixed, str) else fixed
    holders = model._holders()
    require_keys("fit", "fixed", fixed, holders)
    require_keys("fit", "covariates", covariates, [key for key in holders if key not in fixed])
    model = model.replace(fixed) if isinstance(fixed, Mapping) else model
    data = Observations(model, x, weights, missing, covariates)
    placement = data.placement
    free = [
        k for k, (holder, name) in holders.items() if k not in fixed and name not in holder._counts
    ]
    if not free:
        raise ValueError("fit: every parameter is fixed or a count, so there is nothing to fit")

    if model._is_lazy:
        for key in free:
            refuse_dask(model.parameters[key], f"fit: the start of {key}")
        given = {key: holder._given[name] for key, (holder, name) in model._holders().items()}
        model = model.replace({key: with_known_sizes(value) for key, value in given.items()})
    ends = data.ends_of_support(model, [key for key in free if key not in covariates])
    first, model = model, model.to(placement.device, "float64").replace(ends)
    blocks: dict[str, Coordinates] = {
        key: regression_of(model, key, design, placement) for key, design in data.designs.items()
    }
    data.check_labels(first, blocks)
    blocks |= {key: coordinates_of(model, key) for key in free if key not in {*blocks, *ends}}
    for key, block in blocks.items():
        block.is_kinked = holders[key][1] in getattr(holders[key][0], "_kinks", ())
    problem = _Problem(model, blocks, data)
    if len(problem.start) > MOST_COORDINATES:
        raise ValueError(
            f"fit: the model has {len(problem.start):,} free values, past the limit of "
            f"{MOST_COORDINATES:,}. Give value_and_grad to scipy.optimize.minimize instead."
        )
    data.check(
        problem.model_at(problem.start), len(problem.start), len(free) > 1 and not covariates
    )
    with progress("fit") as problem.report:
        summit = problem.climb()
        u, fault = problem.on_boundaries(summit)

    fitted = problem.model_at(u).to(dtype=placement.dtype)
    is_held = u != summit.u
    curvature = summit.curvature.without(is_held)
    estimates = {key: array[()] for key, array in fitted.parameters.items()}
    lazy = {k: np.zeros_like(a, dtype=placement.dtype) for k, a in estimates.items() if is_dask(a)}
    errors = {
        key: np.full(() if key in lazy else a.shape, math.nan if key in ends else 0.0)
        for key, a in estimates.items()
    }
    for key, cut in problem.cuts.items():
        block, jacobian = blocks[key], np.zeros((blocks[key].estimate(u[cut]).size, len(u)))
        jacobian[:, cut] = block.jacobian(u[cut])
        found = curvature.errors(jacobian[:, ~is_held]) / math.sqrt(data.mean_weight)
        errors[key] = np.where(fault is None, found, math.nan).reshape(block.estimate(u[cut]).shape)
        if key in covariates:
            estimates[key] = placed(block.estimate(u[cut]), placement)
    columns = {key: _column_names(design) for key, design in covariates.items()}
    result = Fit(
        distribution=fitted,
        parameters=estimates,
        stderr={key: placed(error, placement) for key, error in errors.items()}
        | {key: zeros for key, zeros in lazy.items() if key not in covariates},
        log_likelihood=placed(data.level(problem.model_at(u)), placement),
        converged=fault is None,
        df=curvature.rank + int(is_held.sum()) + sum(end.size for end in ends.values()),
        nobs=placed(data.count, placement),
        fixed=tuple(key for key in holders if key not in free),
        labels={key: tuple(map(str, names)) for key, names in columns.items() if names is not None},
        data=x,
        weights=weights,
    )
    return result, fault


def _column_names(design: Any) -> Any:
    """Those of a DataFrame, or the name of a Series. That of a Dask array is a task's."""
    if hasattr(design, "columns") and len(design.shape) == 2:
        return design.columns
    name = None if hasattr(design, "numblocks") else getattr(design, "name", None)
    return None if name is None or name == "" or len(design.shape) != 1 else [name]


class _Problem:
    """The log-likelihood over the mean weight, as a function of all the coordinates."""

    report: Callable[[float], None]

    def __init__(
        self, model: Distribution, blocks: dict[str, Coordinates], data: Observations
    ) -> None:
        self.model, self.blocks, self.data = model, blocks, data
        edges = itertools.accumulate((len(block.start) for block in blocks.values()), initial=0)
        self.cuts = dict(
            zip(blocks, itertools.starmap(slice, itertools.pairwise(edges)), strict=True)
        )
        self.start = np.concatenate([[], *(block.start for block in blocks.values())])

    def model_at(self, u: Array) -> Distribution:
        values = {key: self.blocks[key].value(u[cut]) for key, cut in self.cuts.items()}
        xp = Placement(None, self.data.placement.device).xp
        return self.model.replace(
            {k: v if is_dask(v) else xp.asarray(v) for k, v in values.items()}
        )

    def _evaluate(self, u: Array) -> tuple[float, dict[str, Array]]:
        """A gradient for each observation is pulled back at once, within Dask's one pass."""
        level, gradients = self.data.value_and_grad(self.model_at(u), list(self.blocks))
        for key, block in self.blocks.items():
            if isinstance(block, Regression):
                gradients[key] = block.pull(u[self.cuts[key]], gradients[key])
        level, gradients = computed(level, gradients)
        return float(move(level, "cpu")), {key: move(g, "cpu") for key, g in gradients.items()}

    def __call__(self, u: Array) -> tuple[float, Array]:
        try:
            level, gradients = self._evaluate(u)
        except ValueError:  # A parameter out of range, or a matrix that is not definite.
            return -math.inf, np.zeros(len(u))
        self.report(level)
        parts = [
            gradients[key]
            if isinstance(block, Regression)
            else block.pull(u[self.cuts[key]], gradients[key])
            for key, block in self.blocks.items()
        ]
        gradient = np.concatenate([[], *parts]) / self.data.mean_weight
        if not (math.isfinite(level) and np.isfinite(gradient).all()):
            return -math.inf, np.zeros(len(u))
        return level / self.data.mean_weight, gradient

    def climb(self) -> Summit:
        # What the objective would swallow is a mistake in the model if it happens at the start.
        self._evaluate(self.start)
        if self(self.start)[0] == -math.inf:
            raise ValueError("fit: the gradient is not finite at the start; start elsewhere")
        blocks = self.blocks.values()
        is_natural, is_spread, is_kinked = (
            np.concatenate([[], *(np.resize(getattr(b, flag), b.start.size) for b in blocks)]) > 0
            for flag in ("is_natural", "is_spread", "is_kinked")
        )
        return ascend(self, widened(self, self.start, is_spread), is_natural, is_kinked)

    def on_boundaries(self, summit: Summit) -> tuple[Array, str | None]:
        """The summit, moved onto the boundaries that it has all but reached, and any fault."""
        u, (matrix, scale, *_) = summit.u, summit.curvature
        for key, cut in self.cuts.items():
            limit = self.blocks[key].at_limit(
                u[cut], matrix[cut, cut] / scale[cut] / scale[cut, None]
            )
            if limit is None:
                return summit.u, f"the likelihood has no maximum: it keeps rising as {key} runs off"
            moved = np.concatenate([u[: cut.start], limit, u[cut.stop :]])
            if (moved != u).any() and self._level(moved) >= summit.level - 1e-6:
                u = moved
        return (u, None) if summit.is_reached else (summit.u, "no step reached a maximum")

    def _level(self, u: Array) -> float:
        try:
            return self.data.level(self.model_at(u)) / self.data.mean_weight
        except ValueError:
            return -math.inf
