"""Fitting any model, from the parameters that it has."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from probops.arrays.devices import move, quiet
from probops.arrays.inputs import ArrayLike, refuse_dask
from probops.distributions.base import Distribution
from probops.distributions.family import Family
from probops.distributions.multivariate.dirichlet import Dirichlet
from probops.fitting.ascent import MOST_COORDINATES
from probops.fitting.checks import require_keys
from probops.fitting.coordinates import coordinates_of
from probops.fitting.observations import ModelData
from probops.fitting.problem import Problem
from probops.fitting.progress import progress
from probops.fitting.regression import regression_of
from probops.fitting.result import Fit, estimates_of, no_errors, placed, warn_unconverged
from probops.interop.dask.deferred import source_of
from probops.interop.dask.grid import with_known_sizes
from probops.interop.tables import dimensions_of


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
    result, fault = fit_model(model, x, fixed, covariates, weights, missing)
    if fault:
        warn_unconverged("fit", fault)
    return result


@quiet
def fit_model(
    model: Distribution,
    x: Any,
    fixed: Any,
    covariates: Mapping[str, Any] | None,
    weights: Any,
    missing: str,
) -> tuple[Fit, str | None]:
    """The fit, and why it has not converged if it has not."""
    if not isinstance(model, Distribution):
        raise TypeError(f"fit: model must be a distribution with start values, not {model!r}")
    covariates = {} if covariates is None else covariates
    if not isinstance(covariates, Mapping):
        raise TypeError("fit: covariates must map keys of the model's parameters to matrices")
    if not isinstance(fixed, Mapping):
        fixed = [] if fixed is None else [fixed] if isinstance(fixed, str) else list(fixed)
    holders = model._holders()
    require_keys("fit", "fixed", fixed, holders)
    require_keys("fit", "covariates", covariates, [key for key in holders if key not in fixed])
    model = model.replace(fixed) if isinstance(fixed, Mapping) else model
    data = ModelData(model, x, weights, missing, covariates)
    counts = {key for key, (holder, name) in holders.items() if holder._params[name].is_count}
    counts |= {key for key, (holder, name) in holders.items() if holder._params[name].is_design}
    free = [key for key in holders if key not in fixed and key not in counts]
    if not free:
        raise ValueError("fit: every parameter is fixed or a count, so there is nothing to fit")

    problem = _posed(model, free, data)
    start, size = problem.model_at(problem.start), len(problem.start)
    can_narrow = len(free) > 1 or isinstance(model, Dirichlet)
    data.check(start, size, needs_spread=can_narrow and not covariates)
    with progress("fit") as problem.report:
        u, curvature, fault = problem.solve()

    placement, ends = data.placement, [key for key in free if key not in problem.blocks]
    fitted = problem.model_at(u).to(dtype=placement.dtype)
    estimates, errors = estimates_of(fitted), no_errors(fitted, placement)
    for key in ends:
        errors[key] = errors[key] + math.nan
    for key, block in problem.blocks.items():
        found = problem.errors(key, u, curvature)
        errors[key] = placed(found * (math.nan if fault else 1), placement)
        if key in covariates:
            estimates[key] = placed(block.estimate(u[problem.cuts[key]]), placement)
    moved = sum(int((abs(estimates[key]) < math.inf).sum()) for key in ends)
    columns = {key: _column_names(design) for key, design in covariates.items()}
    result = Fit(
        distribution=fitted,
        parameters=estimates,
        stderr=errors,
        log_likelihood=placed(data.level(problem.model_at(u)), placement),
        converged=fault is None,
        df=size - curvature.nullity + moved,
        nobs=placed(data.count, placement),
        fixed=tuple(key for key in holders if key not in free),
        labels={key: tuple(map(str, names)) for key, names in columns.items() if names is not None},
        data=x,
        weights=weights,
    )
    return result, fault


def _posed(model: Distribution, free: Sequence[str], data: ModelData) -> Problem:
    """Free ends of the support go to the data's extremes, and the rest get coordinates."""
    if model._is_lazy:
        for key in free:
            refuse_dask(model.parameters[key], f"fit: the start of {key}")
        model = model.replace({k: with_known_sizes(v) for k, v in model._given_operands().items()})
    ends = data.ends_of_support(model, [key for key in free if key not in data.designs])
    start = model.to(data.placement.device, "float64").replace(ends)
    regressions = {
        key: regression_of(start, key, design, data.placement)
        for key, design in data.designs.items()
    }
    data.check_labels(model, regressions)
    held = start._arrays().keys() - free
    if isinstance(start, Family) and "loc" in regressions and "scale" in held:
        scales = move(source_of(start._arrays()["scale"]), data.placement.device)
        regressions["loc"].weigh(scales, data.weights)
    rest = {key: coordinates_of(start, key) for key in free if key not in {*regressions, *ends}}
    problem = Problem(start, {**regressions, **rest}, data)
    if len(problem.start) > MOST_COORDINATES:
        raise ValueError(
            f"fit: the model has {len(problem.start):,} free values, past the limit of "
            f"{MOST_COORDINATES:,}. Give value_and_grad to scipy.optimize.minimize instead."
        )
    return problem


def _column_names(design: Any) -> Any:
    """Those of a table or a DataArray, or a vector's name. That of a Dask array is a task's."""
    if len(dimensions := dimensions_of(design)) > 1:
        return dimensions[-1].values
    if hasattr(design, "columns") and len(design.shape) == 2:
        return design.columns
    name = None if hasattr(design, "numblocks") else getattr(design, "name", None)
    return None if name is None or name == "" or len(design.shape) != 1 else [name]
