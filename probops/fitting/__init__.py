"""Maximum likelihood: of a family from its own start, and of any model from a given one."""

from collections.abc import Mapping
from typing import Any

from probops.distributions.family import Family
from probops.fitting import vectors
from probops.fitting.families import fit_family
from probops.fitting.models import fit
from probops.fitting.result import ConvergenceWarning, Fit, warn_unconverged
from probops.objects.pickling import is_library

__all__ = ["ConvergenceWarning", "Fit", "fit", "fit_class", "warn_unconverged"]


def fit_class(cls: type, x: Any, fixed: Any, weights: Any, axis: int) -> Fit:
    """`Distribution.fit`."""
    result, fault = _fit_class(cls, x, fixed, weights, axis)
    if fault:
        warn_unconverged(f"{cls.__name__}.fit", fault, depth=4)
    return result


def _fit_class(cls: type, x: Any, fixed: Any, weights: Any, axis: int) -> tuple[Fit, str | None]:
    if not isinstance(fixed, Mapping):
        raise TypeError(f"{cls.__name__}.fit: fixed must map keys to values, not {fixed!r}")
    if issubclass(cls, Family):
        return fit_family(cls, x, fixed, weights, axis)
    if is_library(cls) and cls.__name__ in vectors.RULES:
        return vectors.fit_vectors(cls, x, fixed, weights, axis)
    raise NotImplementedError(
        f"{cls.__name__}.fit cannot tell which model is meant; build one as a start, and pass it "
        "to po.fit"
    )
