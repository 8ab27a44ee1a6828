"""Woodbury's identity for many small matrices with one vector each, as two kernels.

The first sums everything that a member needs in one pass over its rows. The second finishes each
member with an unrolled Cholesky factorisation. Array code would spend its time between the steps.
"""

import math
from collections.abc import Sequence

import numpy as np

from probops.arrays.devices import Array, namespace
from probops.formula import Expr, log, where
from probops.formula.graph import Value, as_expr
from probops.kernels import evaluate, row_sums
from probops.kernels.products import bordered_sums
from probops.linalg.factors.woodbury import MOST_CANCELLATION

_LARGEST_RANK, _LEAST_MEMBERS = 6, 256


def are_small(w: Array, *shapes: tuple[int, ...]) -> bool:
    """Whether the factors are many and small, and vectors of those shapes add no members."""
    members = math.prod(w.shape[:-2])
    if w.shape[-1] > _LARGEST_RANK or members < _LEAST_MEMBERS:
        return False
    return math.prod(np.broadcast_shapes(w.shape[:-1], *shapes)[:-1]) == members


def score_each(d: Array, w: Array, x: Array, centre: Array) -> tuple[Array, Array] | None:
    """The squared distances and log determinants under ``diag(d) + w @ w.T``.

    ``None`` if this is not such a problem, or if the identity is not accurate for every member.
    """
    if not are_small(w, d.shape, x.shape, centre.shape):
        return None
    distance, logdet = evaluate(_finish, *_sums(d, w, x, centre))
    return (distance, logdet) if namespace(d).isfinite(distance).all() else None


def posterior_each(d: Array, w: Array, deviations: Array) -> list[Array]:
    """Those two, NaN where inaccurate; the factors' means; and their covariance's lower rows."""
    return evaluate(_posterior, *_sums(d, w, deviations, namespace(d).zeros(w.shape[-2])))


def _sums(d: Array, w: Array, x: Array, centre: Array) -> list[Array]:
    columns = (w[..., j] for j in range(w.shape[-1]))
    return bordered_sums(w, d, x, centre) or row_sums(_terms, d, x, centre, *columns)


def _terms(d: Expr, x: Expr, centre: Expr, *w: Expr) -> list[Expr]:
    """``log(d)``, then the lower triangle of ``v v' / d`` by rows, for ``v = (w, x - centre)``."""
    v, weight = (*w, x - centre), 1 / d
    return [log(d), *(v[i] * weight * v[j] for i in range(len(v)) for j in range(i + 1))]


def _finish(logdet: Expr, *triangle: Expr) -> tuple[Expr, Expr]:
    return _eliminate(logdet, triangle)[:2]


def _posterior(logdet: Expr, *triangle: Expr) -> list[Expr]:
    """Back substitution: with the capacitance ``L D L'``, its inverse is ``L^-T D^-1 L^-1``."""
    distance, logdet, rows = _eliminate(logdet, triangle)
    k = len(rows) - 1

    def solved(scaled: Sequence[Value]) -> list[Expr]:
        """``L^-T D^-1 scaled``. The rows hold ``L D``."""
        own: dict[int, Expr] = {}
        for j in reversed(range(k)):
            own[j] = (scaled[j] - sum(rows[i][j] * own[i] for i in own)) * (1 / (rows[j][j] + 1))
        return [own[j] for j in range(k)]

    def eliminated(column: int) -> list[Value]:
        """That column of ``L^-1``."""
        own: list[Value] = []
        for i in range(k):
            earlier = (rows[i][j] * (1 / (rows[j][j] + 1)) * own[j] for j in range(column, i))
            own.append(float(i == column) - sum(earlier))
        return own

    covariance = [entry for i in range(k) for entry in solved(eliminated(i))[: i + 1]]
    return [distance, logdet, *solved(rows[k]), *covariance]


def _eliminate(logdet: Expr, triangle: Sequence[Expr]) -> tuple[Expr, Expr, list[list[Expr]]]:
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
    return where(is_sound, distance, math.nan), logdet + log(determinant), rows
