"""Squared distances and log determinants of covariances, with no Python between the nodes.

Deviations are the columns of one matrix for each member. Each routine also gives a scalar `doubt`:
where that is not 0, its results are not to be used, and its gradients are 0.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.matrices import diagonal_of
from probops.formula import Expr, where
from probops.graph.nodes import Traced, Type
from probops.graph.operations import (
    cholesky,
    cholesky_inverse,
    each,
    lift,
    map_node,
    matmul,
    solve_triangular,
    sum_to,
    with_vjp,
)
from probops.kernels import formula_of
from probops.linalg.factors.definiteness import EPS
from probops.linalg.factors.woodbury import MOST_CANCELLATION
from probops.linalg.operators.dense import Dense
from probops.linalg.operators.triangular import Triangular
from probops.linalg.traced.forms import DIAGONALS, is_unstructured, over_diagonal
from probops.linalg.traced.methods import dense

# Between this and its reciprocal, no product of two entries leaves the range.
_LARGE = 1e120
# A pivot below this share of its row may be rounding, which the operator's own rules can tell.
_DOUBTFUL_PIVOT = 1e5 * EPS


class Quadratic(NamedTuple):
    distances: Traced
    logdet: Traced
    doubt: Traced


def quadratic(matrix: Any, form: str, columns: Array) -> Quadratic | None:
    """For a ``"scale"``, a ``"precision"`` or else a covariance, if its structure has a routine."""
    columns = lift(columns)
    if not matrix._rows or 0 in matrix.batch_shape:
        return None
    if form == "scale":
        return _of_scale(matrix, columns)
    if is_unstructured(matrix):
        return _of_dense(lift(dense(matrix)), columns, form == "precision", matrix._eps)
    if (parts := over_diagonal(matrix)) is None:
        return None
    d, w = lift(parts.d), lift(parts.w)
    if not w.shape[-1]:
        return _of_diagonal(1 / d if form == "precision" else d, columns)
    if form == "precision" or w.shape[-1] > matrix._rows:
        return None
    doubt = sum((_count(_is_extreme, own) for own in parts.weights), _count(_is_extreme, d))
    return _of_low_rank(d, w, columns, doubt)


def _count(test: Any, *operands: Any) -> Traced:
    return each(test, *operands, to=(), dtype=np.dtype(np.intp))


def _is_extreme(x: Expr) -> Expr:
    return where((x > 1 / _LARGE) & (x < _LARGE), 0, 1)


def _is_not_finite(x: Expr) -> Expr:
    return where(abs(x) < math.inf, 0, 1)


def _is_not_below(x: Expr, bound: Expr) -> Expr:
    return where(x < bound, 0, 1)


def _unless(doubt: Expr, x: Expr) -> Expr:
    return where(doubt == 0, x, 0)


def _trusted(doubt: Traced, gradients: list[Traced], inputs: list[Traced]) -> list[Traced]:
    pairs = zip(gradients, inputs, strict=False)
    return [sum_to(each(_unless, doubt, g), x.shape) for g, x in pairs]


def _pivots(triangle: Traced) -> Traced:
    """By index, since a view of the diagonal would copy a factor that is stored by columns."""
    along = np.arange(triangle.shape[-1])
    return triangle[..., along, along]


def _of_diagonal(d: Traced, columns: Traced) -> Quadratic:
    distances = (columns * columns * (1 / d)[..., None]).sum(axis=-2)
    doubt = _count(_is_extreme, d) + _count(_is_not_finite, distances)
    return Quadratic(distances, np.log(d).sum(axis=-1), doubt)


def _of_scale(scale: Any, columns: Traced) -> Quadratic | None:
    if type(scale) in DIAGONALS:
        return _of_diagonal(lift(scale._diagonal()) ** 2, columns)
    if type(scale) not in (Dense, Triangular) or scale._rows != scale._columns:
        return None
    # A stored scale is mostly a Cholesky factor; any other is left to its own rules.
    matrix, is_lower = lift(scale.matrix), getattr(scale, "lower", True)
    pivots = abs(_pivots(matrix))
    doubt = _count(_is_extreme, pivots)
    white = solve_triangular(matrix, columns, is_lower)
    logdet = 2 * np.log(pivots).sum(axis=-1)
    if type(scale) is Dense:
        sizes = abs(matrix).sum(axis=-1)
        doubt += _count(_is_not_below, _DOUBTFUL_PIVOT**0.5 * sizes, pivots)
        doubt += _count(_is_not_below, abs(np.triu(matrix, 1)), math.ulp(0))
    distances = (white * white).sum(axis=-2)
    doubt += _count(_is_not_finite, distances)
    if type(scale) is Dense:
        known = [matrix, columns, doubt, white]
        distances, logdet = with_vjp([distances, logdet], known, _scale_vjp)
    return Quadratic(distances, logdet, doubt)


def _scale_vjp(inputs: list[Traced], _: Any, cotangents: list[Traced], wanted: list[bool]) -> Any:
    """The zeros above the diagonal have derivatives too."""
    (lower, _, doubt, white), (g, h) = inputs, cotangents
    weighted, units = 2 * g[..., None, :] * white, np.eye(lower.shape[-1])
    inner = 2 * h[..., None, None] * units - matmul(weighted, white.mT)
    found = [solve_triangular(lower.mT, own, lower=False) for own in (inner, weighted)]
    return _trusted(doubt, found, inputs)


def checked_cholesky(matrix: Traced, eps: float) -> tuple[Traced, Traced]:
    """Of the symmetric part; and for each member, 0 if it is symmetric and clearly definite."""
    variances, batch = diagonal_of(matrix), (*matrix.shape[:-2], 1, 1)
    limits = eps**0.25 * np.sqrt(variances)
    operands = matrix, matrix.mT, limits[..., :, None], limits[..., None, :]
    types = Type(matrix.shape), Type(batch, np.dtype(np.intp))
    mean, faults = map_node(formula_of(_symmetrised, 4), operands, matrix.shape, types)
    lower = cholesky(mean.mT)  # The native factorisation reads the transpose by rows.
    is_clear = _DOUBTFUL_PIVOT * variances < _pivots(lower) ** 2
    return lower, faults[..., 0, 0] + (~is_clear).sum(axis=-1)


def _symmetrised(a: Expr, b: Expr, row: Expr, column: Expr) -> tuple[Expr, Expr]:
    return 0.5 * a + 0.5 * b, where(abs(a - b) <= row * column, 0, 1)


def _of_dense(matrix: Traced, columns: Traced, is_precision: bool, eps: float) -> Quadratic:
    lower, faults = checked_cholesky(matrix, eps)
    logdet = 2 * np.log(_pivots(lower)).sum(axis=-1)
    if is_precision:
        white, logdet = matmul(lower.mT, columns), -logdet
    else:
        white = solve_triangular(lower, columns, lower=True)
    distances = (white * white).sum(axis=-2)
    doubt = faults.sum() + _count(_is_extreme, diagonal_of(matrix))
    doubt += _count(_is_not_finite, distances)
    vjp = _precision_vjp if is_precision else _covariance_vjp
    distances, logdet = with_vjp([distances, logdet], [matrix, columns, doubt, lower, white], vjp)
    return Quadratic(distances, logdet, doubt)


def _covariance_vjp(inputs: list[Traced], _: Any, cotangents: list[Traced], wanted: Any) -> Any:
    (*_, doubt, lower, white), (g, h) = inputs, cotangents
    solutions = solve_triangular(lower.mT, white, lower=False)
    weighted = g[..., None, :] * solutions
    by_matrix = h[..., None, None] * cholesky_inverse(lower) - _outer(weighted, solutions)
    return _trusted(doubt, [by_matrix, 2 * weighted], inputs)


def _precision_vjp(inputs: list[Traced], _: Any, cotangents: list[Traced], wanted: Any) -> Any:
    (_, columns, doubt, lower, white), (g, h) = inputs, cotangents
    g = g[..., None, :]
    by_matrix = _outer(g * columns, columns) - h[..., None, None] * cholesky_inverse(lower)
    return _trusted(doubt, [by_matrix, 2 * g * matmul(lower, white)], inputs)


def _outer(left: Traced, right: Traced) -> Traced:
    """``left @ right.T``, which for one column joins the map that reads it."""
    return left * right.mT if left.shape[-1] == 1 else matmul(left, right.mT)


def _of_low_rank(d: Traced, w: Traced, columns: Traced, doubt: Traced) -> Quadratic:
    """By Woodbury's identity, as the least ``|x - w y|^2 / d + |y|^2``, which cannot cancel."""
    reciprocals = (1 / d)[..., None]
    divided = w * reciprocals
    capacitance = matmul(w.mT, divided) + np.eye(w.shape[-1])
    lower = cholesky(capacitance)
    pivots = _pivots(lower) ** 2
    gain = matmul(divided, cholesky_inverse(lower))
    shares = matmul(gain.mT, columns)
    residuals = columns - matmul(w, shares)
    distances = (residuals * residuals * reciprocals).sum(axis=-2) + (shares * shares).sum(axis=-2)
    logdet = np.log(d).sum(axis=-1) + np.log(pivots).sum(axis=-1)
    doubt += _count(_is_not_below, diagonal_of(capacitance), MOST_CANCELLATION * pivots)
    doubt += _count(_is_not_below, (w * divided).sum(axis=-1), MOST_CANCELLATION)
    doubt += _count(_is_not_finite, distances)
    known = [d, w, columns, doubt, reciprocals, gain, shares, residuals]
    distances, logdet = with_vjp([distances, logdet], known, _low_rank_vjp)
    return Quadratic(distances, logdet, doubt)


def _low_rank_vjp(inputs: list[Traced], _: Any, cotangents: list[Traced], wanted: Any) -> Any:
    """The solution for the columns is ``residuals / d``, and that for `w` is `gain`."""
    (_, w, _, doubt, reciprocals, gain, shares, residuals), (g, h) = inputs, cotangents
    weighted, h = g[..., None, :] * residuals, h[..., None, None]
    of_logdet = h * (1 - (gain * w).sum(axis=-1, keepdims=True))
    squares = (weighted * residuals).sum(axis=-1, keepdims=True)
    by_d = (of_logdet - squares * reciprocals) * reciprocals
    by_w = 2 * (h * gain - matmul(residuals, (g[..., None, :] * shares).mT) * reciprocals)
    return _trusted(doubt, [by_d[..., 0], by_w, 2 * weighted * reciprocals], inputs)
