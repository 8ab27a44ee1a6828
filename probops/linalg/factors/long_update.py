"""Woodbury's identity for one long vector, in one pass over the factor in its own dtype."""

from __future__ import annotations

import math

import numpy as np

from probops.arrays.devices import Array
from probops.formula import Expr, log, where
from probops.kernels import row_sums
from probops.kernels.products import gram_and_projection
from probops.linalg.factors.woodbury import MOST_CANCELLATION


class LongUpdate:
    """``diag(d) + w @ w.T``. Its first vector also gives the capacitance, which later ones use."""

    def __init__(self, d: Array, w: Array) -> None:
        self.d, self.w = d, w
        self.known: tuple[Array, Array] | None = None
        """The capacitance's Cholesky factor and the log determinant, NaN if they are not sound."""

    def score(self, x: Array, centre: Array) -> tuple[Array, Array] | None:
        """The squared distance and the log determinant, if the identity is accurate."""
        from scipy.linalg.lapack import dpotrf, dtrtrs

        if (known := self.known) and not math.isfinite(known[1]):
            return None
        gram, projection = gram_and_projection(self.w, self.d, x, centre, known is None)
        whole, logdet = row_sums(_terms, self.d, x, centre)
        if known is None:
            lower, failure = dpotrf(capacitance := gram + np.eye(len(gram)), lower=True)
            pivots = lower.diagonal() ** 2
            is_sound = not failure and (capacitance.diagonal() < MOST_CANCELLATION * pivots).all()
            known = self.known = lower, logdet + np.log(pivots).sum() if is_sound else math.nan
        reduced = dtrtrs(known[0], projection, lower=True)[0]
        distance = whole - reduced @ reduced
        is_sound = whole <= MOST_CANCELLATION * distance and math.isfinite(distance + known[1])
        return (np.asarray(distance), known[1]) if is_sound else None


def _terms(d: Expr, x: Expr, centre: Expr) -> tuple[Expr, Expr]:
    residual = x - centre
    return residual * (1 / d) * residual, where(d > 1e-300, log(d), math.nan)
