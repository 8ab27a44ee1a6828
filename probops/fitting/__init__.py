"""Maximum likelihood: of a family from its own start, and of any model from a given one."""

from typing import Any

from probops.distributions.family import Family
from probops.fitting.families import fit_family
from probops.fitting.models import fit
from probops.fitting.result import ConvergenceWarning, Fit, warn_unconverged

__all__ = ["ConvergenceWarning", "Fit", "fit", "fit_class", "warn_unconverged"]


def fit_class(cls: type, x: Any, fixed: Any, weights: Any, axis: int) -> tuple[Fit, str | None]:
    """`Distribution.fit`: the fit, and why it has not converged if it has not."""
    assert issubclass(cls, Family)
    return fit_family(cls, x, fixed, weights, axis)
