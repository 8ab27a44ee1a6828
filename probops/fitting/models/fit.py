"""Fitting any model, from the start that it has."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from probops.arrays.devices import quiet
from probops.arrays.inputs import ArrayLike
from probops.distributions.base import Distribution
from probops.fitting.checks import warn_unconverged
from probops.fitting.model import Model
from probops.fitting.models.curvature import Dense
from probops.fitting.models.forms import on_device
from probops.fitting.models.prediction import column_names
from probops.fitting.models.problem import Problem
from probops.fitting.models.solution import Solution
from probops.fitting.result import Fit, estimates_of, placed


def fit(
    model: Distribution | Model,
    x: ArrayLike | None = None,
    *,
    fixed: Mapping[str, ArrayLike] | Sequence[str] | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    missing: Literal["raise", "marginalize"] = "raise",
    offsets: Mapping[str, ArrayLike] | None = None,
    reml: bool = False,
) -> Fit:
    """Maximise the likelihood over a model's parameters, starting from the values that they have.

    A fit that reaches no maximum warns, and has ``converged=False``.

    Parameters
    ----------
    model
        A `Model`, whose function is maximised as it is written; or any distribution. Of a
        distribution, every parameter that is not a count is free within its domain, but for
        infinite bounds of the support. The parts of a covariance stay semidefinite.
    x
        The data, or `CensoredData`. There is none if the model's function returns a log density.
    fixed
        Keys of ``model.parameters`` to leave as they are, or a mapping from keys to values.
    covariates
        For some keys, a matrix ``X`` with a row for each observation. The parameter becomes
        ``X @ beta`` through its domain's link: the identity, the log or the logit. No intercept is
        added.
    weights
        Frequencies, broadcast against the log densities of the observations.
    missing
        ``"marginalize"`` integrates out the NaN entries of `x`.
    offsets
        For some keys of `covariates`, what is added to ``X @ beta``, such as a log exposure.
    reml
        Whether to integrate out the coefficients of a multivariate normal's mean. The
        log-likelihood is then the restricted one, with lme4's constant.

    Examples
    --------
    >>> dose = np.array([[1, 0], [1, 1], [1, 2], [1, 3]])
    >>> result = po.fit(po.Binomial(20, logits=0), [2, 6, 13, 18], covariates={"logits": dose})
    >>> result.parameters["logits"].round(3), result.stderr["logits"].round(3)
    (array([-2.28 ,  1.466]), array([0.558, 0.312]))
    """
    if not isinstance(model, Distribution | Model):
        raise TypeError(
            f"fit: model must be a distribution with start values, or a po.Model, not {model!r}"
        )
    if reml not in (True, False):
        raise TypeError(f"fit: reml must be True or False, not {reml!r}")
    options = {"covariates": covariates, "offsets": offsets, "weights": weights, "missing": missing}
    result, fault = fit_model(model, x, fixed, reml, **options)
    if fault:
        warn_unconverged("fit", fault)
    return result


@quiet
def fit_model(
    model: Distribution | Model, x: Any, fixed: Any, reml: bool = False, **options: Any
) -> tuple[Fit, str | None]:
    """The fit, and why it has not converged if it has not."""
    # Copies of the caller's containers, since the problem may be posed again later.
    if fixed is not None and not isinstance(fixed, str):
        fixed = dict(fixed) if isinstance(fixed, Mapping) else list(fixed)
    options = {k: dict(v) if isinstance(v, Mapping) else v for k, v in options.items()}
    solution = Solution(partial(Problem, "fit", model, x, fixed=fixed, **options), reml)
    problem, placement = solution.problem, solution.problem.data.placement
    try:
        fitted: Any = problem.model_at(solution.u)
    except ValueError as error:
        advice = "give its parameters domains that keep it valid"
        raise ValueError(
            f"fit: the model is not valid where the fit ends; {advice}. {error}"
        ) from None
    fitted = fitted.to(dtype=placement.dtype) if isinstance(fitted, Distribution) else None
    found = {key: placed(v, placement) for key, v in problem.vector.values(solution.u).items()}
    if isinstance(model, Model):
        starts = {key: on_device(problem.form.held(key), placement) for key in problem.keys}
        estimates = starts | found
    else:
        estimates = estimates_of(fitted) | {key: found[key] for key in problem.regressions}
    moved = sum(int((abs(estimates[key]) < math.inf).sum()) for key in problem.ends)
    columns = {key: column_names(own) for key, own in (options.get("covariates") or {}).items()}
    result = Fit(
        distribution=fitted,
        parameters=estimates,
        stderr=None,
        log_likelihood=placed(solution.level, placement),
        converged=solution.fault is None,
        df=solution.df + moved,
        nobs=placed(problem.data.count, placement),
        fixed=tuple(key for key in problem.keys if key not in problem.free),
        labels={key: names for key, names in columns.items() if names is not None},
        data=x,
        model=model if isinstance(model, Model) else None,
        reml=reml,
        **options,
    )
    vars(result)["_solution"] = solution
    if isinstance(solution.curvature, Dense):
        vars(result)["stderr"] = dict(result.stderr)
    solution.release()
    return result, solution.fault
