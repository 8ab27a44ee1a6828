"""Roots of traced operators: those that their own rules choose where the parts are definite."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.matrices import concatenate, transposed
from probops.graph.operations import lift
from probops.linalg.base import LinearOperator
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.linalg.operators.block import BlockDiag, BlockRow
from probops.linalg.operators.circulant import Circulant
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.conditional import Conditional
from probops.linalg.operators.dense import Dense
from probops.linalg.operators.diagonal import Diag, ScaledIdentity
from probops.linalg.operators.effects import Effects
from probops.linalg.operators.kernel_matrix import KernelMatrix
from probops.linalg.operators.kronecker import Kronecker
from probops.linalg.operators.low_rank import LowRank, LowRankUpdate
from probops.linalg.operators.low_rank_cholesky import LowRankCholesky
from probops.linalg.operators.root import Root
from probops.linalg.operators.singular import OnRange
from probops.linalg.operators.smoothed import Smoothed
from probops.linalg.operators.sparse import Sparse
from probops.linalg.operators.sum import Sum
from probops.linalg.operators.toeplitz import Toeplitz
from probops.linalg.operators.triangular import Triangular
from probops.linalg.operators.views import Inverse, Scaled
from probops.linalg.traced.deferred import deferred
from probops.linalg.traced.forms import DIAGONALS, factor_of, is_structure, over_diagonal, split
from probops.linalg.traced.methods import solve_if, stored, times
from probops.linalg.traced.quadratic import checked_cholesky
from probops.shapes.spec import is_traced


class NoRoot(TypeError):
    """Values would decide the structure of the root."""

    def __init__(self, op: LinearOperator) -> None:
        super().__init__(
            f"the root of this traced {type(op).__name__} depends on its values, so it cannot be "
            "traced and draws have no gradient. Build a root yourself and pass it as scale=, or "
            "write linalg.Dense(op.to_dense())."
        )


def lower_factor(op: Any, eps: float) -> Array:
    """The dense Cholesky factor, with NaN in a member that is not clearly definite."""
    lower, faults = checked_cholesky(lift(stored(op, "a factorisation")), eps)
    return lower * np.where(faults == 0, 1.0, math.nan)[..., None, None]


def cholesky(op: Any, eps: float) -> LinearOperator:
    if not op._is_traced or type(op) in DIAGONALS:
        return op._cholesky(eps)
    if type(op) in (Kronecker, BlockDiag) and op._all_square:
        return op._each(lambda member: cholesky(member, eps))
    rest, updates = split(op)
    if any(type(term) not in DIAGONALS for term in rest):
        return op._derive(Triangular, matrix=lower_factor(op, eps))
    if (parts := over_diagonal(op)) and not parts.w.shape[-1]:
        return op._derive(Diag, diag=np.sqrt(parts.d))
    return op._derive(LowRankCholesky, operator=_nested(_total(op, rest), updates), lower=True)


def _nested(base: Any, updates: list[Any]) -> LinearOperator:
    return reduce(lambda inner, update: update._on(inner), updates, base)


def _total(op: Any, terms: list[Any]) -> LinearOperator | None:
    return op._derive(Sum, operators=tuple(terms)) if len(terms) > 1 else next(iter(terms), None)


def root(op: Any, eps: float) -> LinearOperator:
    kind = type(op)
    if not op._is_traced or kind in DIAGONALS:
        return op._root(eps)
    rest, updates = split(op)
    if kind is OnRange:
        raise NoRoot(op.operator)
    if kind is Smoothed:
        return op._root_from(root(op.operator, eps))
    if kind is Conditional:
        return _chain(op, op._residual, root(op.operator, eps))
    if isinstance(op, Effects):
        return op._root_from(lambda part: root(part, eps))
    has_own_root = kind in (Kronecker, BlockDiag, Scaled) or (kind is Composition and op._mirror)
    if is_structure(op) and not has_own_root:
        return op._derive(Root, operator=op, is_transposed=False)
    if updates or len(rest) > 1:
        return _of_terms(op, rest, updates, eps)
    if kind in (Kronecker, BlockDiag) and op._all_square:
        return op._each(lambda member: root(member, eps))
    if kind is Scaled and type(op.operator) is not KernelMatrix:
        return root(op.operator, eps)._scaled(np.sqrt(op.multiplier))
    if kind is Inverse:
        half = root(op.operator, eps)
        is_inverted = half._rows == half._columns and not is_structure(op.operator)
        return half.T._inverse() if is_inverted else _chain(op, op, half)
    if kind is Composition and op._mirror:
        outer, middle = op._mirror
        return outer if middle is None else _chain(op, outer, root(middle, eps))
    if kind is Circulant:
        return op._derive(Circulant, column=_circulant_root(op, eps))
    if kind is Toeplitz and op.row is None:
        column = _circulant_root(op._circulant, eps)
        return op._derive(Toeplitz, column=column[..., : op._rows], row=column)
    return op._derive(Dense, matrix=lower_factor(op, eps))


def _chain(op: LinearOperator, *members: LinearOperator) -> LinearOperator:
    return op._derive(Composition, operators=members)


def _of_terms(op: Any, rest: list[Any], updates: list[Any], eps: float) -> LinearOperator:
    """Side by side: the root of what is not of low rank, and the factors of what is."""
    kinds = {type(term.operator if type(term) is Scaled else term) for term in rest}
    if KernelMatrix in kinds or (Dense in kinds and not updates):
        return op._derive(Dense, matrix=lower_factor(op, eps))
    if any(update.v is not None for update in updates):
        raise NoRoot(op)
    if updates and (base := _total(op, rest)) is not None:
        return _of_updates(base, updates, eps)
    if updates:
        return op._derive(Dense, matrix=concatenate([_factor(u, eps) for u in updates], 2))
    if parts := over_diagonal(op):
        return op._derive(Diag, diag=np.sqrt(parts.d))
    if kinds in ({Toeplitz, ScaledIdentity}, {Circulant, ScaledIdentity}) and len(rest) == 2:
        level, bands = sorted(rest, key=lambda term: type(term) is not ScaledIdentity)
        if type(bands) is not Scaled and getattr(bands, "row", None) is None:
            column = bands.column + level._values * (np.arange(op._rows) == 0)
            return root(op._derive(type(bands), column=column), eps)
    blocks = [term for term in rest if type(term) not in DIAGONALS]
    if len(blocks) == 1 and type(blocks[0]) is BlockDiag and blocks[0]._all_square:
        noise: Array = sum(term._diagonal() for term in rest if term is not blocks[0])
        pairs = zip(blocks[0].operators, blocks[0]._row_spans, strict=True)
        members = (own + op._derive(Diag, diag=noise[..., span]) for own, span in pairs)
        return op._derive(BlockDiag, operators=tuple(root(own, eps) for own in members))
    if Sparse in kinds or kinds == {Kronecker, ScaledIdentity}:
        raise NoRoot(op)
    return op._derive(BlockRow, operators=tuple(root(term, eps) for term in rest))


def _of_updates(base: Any, updates: list[Any], eps: float) -> LinearOperator:
    """A root ``R`` of the terms that add, corrected for the columns ``N`` that subtract.

    With ``S = inverse(R @ R.T) @ N``, that is ``R - N @ inverse(I + L) @ S.T @ R``, where ``L`` is
    the Cholesky factor of ``I - N.T @ S``. It is ``R`` itself while no weight is negative.
    """
    half = root(base, eps)
    signed = [own for own in updates if _may_subtract(own.diag_update)]
    added = [_part(own, 1) if _may_subtract(own.diag_update) else own for own in updates]
    factor = concatenate([_factor(own, eps) for own in added], 2)
    if signed:
        taken = concatenate([factor_of(_part(own, -1)) for own in signed], 2)
        negatives = sum((own.diag_update < 0).sum() for own in signed)
        solved, units = solve_if(negatives, _nested(base, added), taken), np.eye(taken.shape[-1])
        inner = lift(units - transposed(taken) @ solved)
        left = -taken @ np.linalg.inv(units + np.linalg.cholesky(inner))
        half = base._derive(LowRankUpdate, base=half, u=left, v=times(half.T, solved))
        factor = factor + left @ (transposed(solved) @ factor)
    return base._derive(BlockRow, operators=(half, base._derive(Dense, matrix=factor)))


def _may_subtract(weights: Array | None) -> bool:
    return weights is not None and (is_traced(weights) or bool((weights < 0).any()))


def _part(update: Any, sign: int) -> LinearOperator:
    """The columns whose weights have that sign, and zeros for the others."""
    weights = update.diag_update
    is_other = weights < 0 if sign > 0 else weights >= 0
    u = np.where(is_other[..., None, :], 0.0, update.u)
    return update._derive(LowRank, u=u, diag_update=np.where(is_other, 1.0, sign * weights))


def _factor(update: Any, eps: float) -> Array:
    if update.core is None:
        return factor_of(update)
    return update.u @ lower_factor(update._derive(Dense, matrix=update.core), eps)


def _circulant_root(op: Any, eps: float) -> Array:
    def pulled(own: Any, keys: Keys, g: Array) -> Gradients:
        by_column = own._root(eps)._solved("root", g, False, False) / 2
        # The root is that of the symmetric part.
        return {"column": (by_column + by_column[..., -own._xp.arange(own._rows)]) / 2}

    return deferred(op, lambda own: own._root(eps).column, pulled, op.column.shape)
