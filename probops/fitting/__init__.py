"""Estimates and posteriors: of a family from its own start, and of any model from a given one."""

from collections.abc import Mapping
from typing import Any

from probops.distributions.declaration import fitting_hook
from probops.distributions.family import Family
from probops.fitting.checks import ConvergenceWarning, warn_unconverged
from probops.fitting.families.fit import fit_family
from probops.fitting.families.vectors import fit_vectors
from probops.fitting.model import Model, Parameter
from probops.fitting.models.fit import fit
from probops.fitting.posterior import mcmc
from probops.fitting.result import Fit
from probops.runtime.publishing import publish

__all__ = ["ConvergenceWarning", "Fit", "Model", "Parameter", "fit", "fit_class", "mcmc"]
publish(globals(), "probops")


def fit_class(cls: type, x: Any, fixed: Any, weights: Any, axis: int) -> Fit:
    """`Distribution.fit`."""
    owner = f"{cls.__name__}.fit"
    if not isinstance(fixed, Mapping):
        raise TypeError(f"{owner}: fixed must map keys to values, not {fixed!r}")
    if issubclass(cls, Family):
        result, fault = fit_family(cls, x, fixed, weights, axis)
    elif fitting_hook(cls, "_estimate"):
        result, fault = fit_vectors(cls, x, fixed, weights, axis)
    else:
        raise NotImplementedError(
            f"{owner} cannot tell which model is meant; build one as a start, and pass it to po.fit"
        )
    if fault:
        warn_unconverged(owner, fault, depth=5)
    return result
