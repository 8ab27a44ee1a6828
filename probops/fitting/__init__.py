"""Maximum likelihood: of a family from its own start, and of any model from a given one."""

from collections.abc import Mapping
from typing import Any

from probops.distributions.family import Family
from probops.fitting import vectors
from probops.fitting.families import fit_family
from probops.fitting.models import fit
from probops.fitting.result import ConvergenceWarning, Fit, warn_unconverged

__all__ = ["ConvergenceWarning", "Fit", "fit", "fit_class", "warn_unconverged"]


def fit_class(cls: type, x: Any, fixed: Any, weights: Any, axis: int) -> tuple[Fit, str | None]:
    """`Distribution.fit`: the fit, and why it has not converged if it has not."""
    if not isinstance(fixed, Mapping):
        raise TypeError(f"{cls.__name__}.fit: fixed must map keys to values, not {fixed!r}")
    if issubclass(cls, Family):
        return fit_family(cls, x, fixed, weights, axis)
    if cls.__module__ == "probops" and cls.__name__ in vectors.RULES:
        return vectors.fit_vectors(cls, x, fixed, weights, axis)
    raise NotImplementedError(
        f"{cls.__name__}.fit cannot tell which model is meant; build one as a start, and pass it "
        "to po.fit"
    )
