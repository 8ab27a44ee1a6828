"""Vectors under ``diag(d) + w @ w.T``, read as a factor model with loadings `w`.

A gap is an entry of infinite variance, so vectors with gaps still share the loadings.
"""

from __future__ import annotations

import math

from probops.arrays.devices import Array
from probops.arrays.matrices import dot
from probops.formula import Expr, log, where
from probops.kernels import row_sums
from probops.kernels.products import is_thin
from probops.linalg.base import LinearOperator
from probops.linalg.factors.woodbury import MOST_CANCELLATION, Woodbury


class Inaccurate(ArithmeticError):
    """Woodbury's identity has cancelled or overflowed, so a general method must take over."""


def woodbury_of(op: LinearOperator) -> Woodbury | None:
    """The operator's factorisation, if it is by that identity."""
    factor = op._over_diagonal() and op._factor
    return factor if isinstance(factor, Woodbury) and (factor.d < math.inf).all() else None


def entries_per_vector(whole: Woodbury) -> int:
    """In the temporaries of `FactorPosterior`, where each vector has gaps of its own."""
    n, k = whole.w.shape[-2:]
    return n + k * k if whole.d.ndim == 1 and is_thin(whole.w) else n * (k + 1) + k * k


class FactorPosterior:
    """The factors' posterior, given deviations that are 0 in their gaps."""

    def __init__(self, whole: Woodbury, deviations: Array, is_observed: Array | None) -> None:
        if is_observed is None:
            own, self.logdet = whole, whole.logdet.logabsdet
        else:
            own = Woodbury(whole.xp.where(is_observed, whole.d, math.inf), whole.w, whole.careful)
            self.logdet = row_sums(_observed_log, own.d)[0] + own.small.logdet.logabsdet
        self.d, self.precision = own.d, own.small
        projected = own.project(deviations)
        self.means = own.small.solve(projected)
        unexplained = own.base_quad(deviations)
        self.distance = unexplained - dot(projected, self.means)
        is_sound = (unexplained <= MOST_CANCELLATION * self.distance) & (unexplained < math.inf)
        if not (own.is_sound and is_sound.all()):
            raise Inaccurate


def _observed_log(d: Expr) -> tuple[Expr]:
    return (where(d < math.inf, log(d), 0),)
