"""Woodbury's identity for many small matrices with one vector each, as two kernels.

The first sums everything that a member needs in one pass over its rows. The second finishes each
member with an unrolled Cholesky factorisation. Array code would spend its time between the steps.
"""

import math

import numpy as np

from probops.arrays.devices import Array, namespace
from probops.formula import Expr, log, where
from probops.formula.graph import as_expr
from probops.kernels import evaluate, row_sums
from probops.kernels.products import bordered_sums
from probops.linalg.factors.woodbury import MOST_CANCELLATION

_LARGEST_RANK, _LEAST_MEMBERS = 6, 256


def score_each(d: Array, w: Array, x: Array, centre: Array) -> tuple[Array, Array] | None:
    """The squared distances and log determinants under ``diag(d) + w @ w.T``.

    ``None`` if this is not such a problem, or if the identity is not accurate for every member.
    """
    xp, members = namespace(d), math.prod(w.shape[:-2])
    if w.shape[-1] > _LARGEST_RANK or members < _LEAST_MEMBERS:
        return None
    if math.prod(np.broadcast_shapes(d.shape, w.shape[:-1], x.shape, centre.shape)[:-1]) != members:
        return None
    columns = (w[..., j] for j in range(w.shape[-1]))
    sums = bordered_sums(w, d, x, centre) or row_sums(_terms, d, x, centre, *columns)
    distance, logdet = evaluate(_finish, *sums)
    return (distance, logdet) if xp.isfinite(distance).all() else None


def _terms(d: Expr, x: Expr, centre: Expr, *w: Expr) -> list[Expr]:
    """``log(d)``, then the lower triangle of ``v v' / d`` by rows, for ``v = (w, x - centre)``."""
    v, weight = (*w, x - centre), 1 / d
    return [log(d), *(v[i] * weight * v[j] for i in range(len(v)) for j in range(i + 1))]


def _finish(logdet: Expr, *triangle: Expr) -> tuple[Expr, Expr]:
    """The pivots of the capacitance, bordered by the vector; the last is the squared distance."""
    size, entries = math.isqrt(2 * len(triangle)), iter(triangle)
    rows = [[next(entries) for _ in range(i + 1)] for i in range(size)]
    is_sound, determinant = abs(logdet) < math.inf, as_expr(1.0)
    originals = [row[-1] + float(i < size - 1) for i, row in enumerate(rows)]
    for j in range(size - 1):
        pivot = rows[j][j] + 1
        is_sound &= pivot * MOST_CANCELLATION > originals[j]
        determinant *= pivot
        for i in range(j + 1, size):
            multiple = rows[i][j] * (1 / pivot)
            for column in range(j + 1, i + 1):
                rows[i][column] -= multiple * rows[column][j]
    distance = rows[-1][-1]
    is_sound &= (distance * MOST_CANCELLATION >= originals[-1]) & (determinant < math.inf)
    return where(is_sound, distance, math.nan), logdet + log(determinant)
