"""The structures that the graph's own nodes can compute with, told from classes alone.

Classes are matched exactly, since a user's subclass may have other rules.
"""

from __future__ import annotations

from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.matrices import concatenate
from probops.linalg.operators.conditional import Conditional
from probops.linalg.operators.dense import Dense
from probops.linalg.operators.diagonal import Diag, Identity, ScaledIdentity
from probops.linalg.operators.effects import Effects
from probops.linalg.operators.kernel_matrix import KernelMatrix
from probops.linalg.operators.low_rank import LowRank, LowRankUpdate
from probops.linalg.operators.series import Markov
from probops.linalg.operators.sum import Sum
from probops.linalg.operators.triangular import Triangular
from probops.linalg.operators.views import Inverse, Scaled
from probops.linalg.sparse.matrices import is_sparse_kind
from probops.shapes.spec import is_traced

DIAGONALS = Diag, Identity, ScaledIdentity
UPDATES = LowRank, LowRankUpdate
STORED = Dense, Triangular

# A graph keeps several arrays of the matrix's size, where Python's rules free them as they go.
_LARGEST_KERNEL = 2**22


class OverDiagonal(NamedTuple):
    """``diag(d) + w @ w.T``. A negative `diag_update` leaves NaN in `w`."""

    d: Array
    w: Array
    weights: list[Array]
    """Each `diag_update`, whose root has no derivative at 0."""


def terms_of(op: Any) -> list[Any]:
    """What adds up to the operator. Each update comes without its base, and after it."""
    if type(op) is Sum:
        return [term for member in op.operators for term in terms_of(member)]
    return [*terms_of(op._base), op._on(None)] if type(op) is LowRankUpdate else [op]


def split(op: Any) -> tuple[list[Any], list[Any]]:
    """The terms that are not of low rank, and those that are."""
    terms = terms_of(op)
    return [t for t in terms if type(t) is not LowRank], [t for t in terms if type(t) is LowRank]


def factor_of(update: Any) -> Array:
    """The root of a `LowRank` that has neither `v` nor `core`."""
    weights = update.diag_update
    return update.u if weights is None else update.u * np.sqrt(weights)[..., None, :]


def _diagonal_of(terms: list[Any]) -> Array | None:
    is_diagonal = terms and all(type(term) in DIAGONALS for term in terms)
    return reduce(add, (term._diagonal() for term in terms)) if is_diagonal else None


def _side_by_side(op: Any, factors: list[Array]) -> Array:
    return concatenate(factors, 2) if factors else np.zeros((op._rows, 0))


def over_diagonal(op: Any) -> OverDiagonal | None:
    rest, updates = split(op)
    if any(u.v is not None or u.core is not None for u in updates):
        return None
    if (d := _diagonal_of(rest)) is None:
        return None
    weights = [own.diag_update for own in updates if own.diag_update is not None]
    return OverDiagonal(d, _side_by_side(op, list(map(factor_of, updates))), weights)


def low_rank_form(op: Any) -> tuple[Array, Array, Array] | None:
    """The three arrays of ``diag(d) + left @ right.T``."""
    rest, updates = split(op)
    if (d := _diagonal_of(rest)) is None:
        return None
    right = _side_by_side(op, [own._right for own in updates])
    if all(own._weighted(own.u) is own._right for own in updates):
        return d, right, right
    return d, _side_by_side(op, [own._weighted(own.u) for own in updates]), right


def is_plain_kernel(op: Any) -> bool:
    """Where points coincide, only the operator's own rule has the gradient by them."""
    return type(op) is KernelMatrix and not (is_traced(op.points) or is_traced(op.other))


def is_unstructured(op: Any) -> bool:
    """Whether its own rules would form the matrix too."""

    def is_full(term: Any) -> bool:
        if type(term) is Scaled:
            return is_unstructured(term.operator)
        if type(term) is KernelMatrix:
            return op.shape.size <= _LARGEST_KERNEL
        return type(term) is Dense

    terms = terms_of(op)
    return any(map(is_full, terms)) and all(
        is_full(term) or type(term) in (*DIAGONALS, LowRank) for term in terms
    )


def is_structure(op: Any) -> bool:
    """Whether it is a series, or a sparse matrix, once it has values."""
    if is_sparse_kind(op):
        return True
    rest, updates = split(op)
    rest = [term for term in rest if type(term) not in DIAGONALS]
    return bool(rest) and not updates and all(isinstance(term, Markov) for term in rest)


def has_own_blocks(op: Any) -> bool:
    if type(op) in (Inverse, Conditional, Scaled):
        return has_own_blocks(op.operator)
    return isinstance(op, Effects) or any(map(is_structure, split(op)[0]))
