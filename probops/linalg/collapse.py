"""What keeps a long run of arithmetic cheap: each result takes a simpler form once it needs to."""

from __future__ import annotations

from contextlib import suppress
from functools import reduce
from typing import Any

from probops import linalg
from probops.arrays.devices import cast, quiet
from probops.arrays.inputs import Operand
from probops.arrays.matrices import symmetric_part
from probops.linalg.base import DENSE_LIMIT, LinearOperator, TooLarge
from probops.linalg.factors.definiteness import strict
from probops.linalg.factors.dense import Stored
from probops.linalg.factors.scaling import lengths
from probops.linalg.factors.update import Update
from probops.linalg.factors.woodbury import MOST_CANCELLATION
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.dense import Dense
from probops.linalg.operators.diagonal import Diag
from probops.linalg.operators.low_rank import Updated
from probops.linalg.operators.sum import Sum
from probops.linalg.operators.views import Inverse, Scaled
from probops.objects.base import Parametrized
from probops.objects.signatures import MAX_NESTING
from probops.objects.trees import parts_of
from probops.shapes import Shape

# An expression within these bounds stays as it was written, so its parameters keep their keys.
_SMALL_DEPTH, _SMALL_PARTS = 8, 64
# Transposes, roots and the distribution that takes the operator add levels of their own.
_DEEPEST = MAX_NESTING - 8
_MOST_PLACEHOLDERS = 1024
# In entries: a part's Python calls take as long as arithmetic on this many.
_PART_COST = 4000
# A refined solve goes through its operand several times.
_INVERSE_COST = 4


@quiet
def settled(op: LinearOperator) -> LinearOperator:
    """The result of an operation, or the same matrix in a cheaper form."""
    if op._depth <= _SMALL_DEPTH and op._part_count <= _SMALL_PARTS:
        return op
    if op._is_traced:
        if not _is_better_dense(op):
            return op
        return op._derive(Dense, matrix=op.to_dense())
    if op._is_abstract:
        is_vast = op._depth >= _DEEPEST or op._part_count > _MOST_PLACEHOLDERS
        if is_vast or (op.shape.is_fully_defined and _is_better_dense(op)):
            return op._derive(Dense, matrix=op._spec(op._rows, op._columns))
        return op
    flat = op
    with suppress(TooLarge):  # A part may have no solve at its size; its products still work.
        # Only an inverse nests updates, and below this size no structure is worth its parts.
        if op._depth > _SMALL_DEPTH and op.shape.size > _SMALL_DEPTH * _PART_COST:
            flat = _flattened(op._precise)
            flat = flat if op is op._precise else flat._moved(op._placement, validate=False)
        if _is_better_dense(flat):
            return _stored(op)
    return flat


def _is_better_dense(op: LinearOperator) -> bool:
    entries = op.shape.size
    return entries <= DENSE_LIMIT and (op._depth >= _DEEPEST or _cost(op) > entries)


def _cost(op: Parametrized) -> int:
    """Of a product, in entries read."""

    def compute() -> int:
        shapes = (Shape(v.array.shape) for v in op._given.values() if isinstance(v, Operand))
        own = sum(shape.size for shape in shapes if shape.is_fully_defined)
        parts = sum(_cost(part) for _, part in parts_of(op._given))
        return _PART_COST + own + parts * (_INVERSE_COST if isinstance(op, Inverse) else 1)

    return op._remember("cost", compute)


def _stored(op: LinearOperator) -> LinearOperator:
    precise = op._precise
    matrix = precise._dense()
    if op._rows == op._columns and _is_symmetric(precise, strict(op._eps)):
        matrix = symmetric_part(matrix)
    return op._derive(Dense, matrix=op._full(cast(matrix, op.dtype), op._rows, op._columns))


def _is_symmetric(op: LinearOperator, eps: float) -> bool:
    """Judged term by term, since a sum that cancels magnifies the asymmetry of their rounding.

    Structure alone may not tell: ``a @ (c * Identity(n)) @ a.T`` is held as ``(c * a) @ a.T``.
    """
    if (known := op._symmetry(eps)) is not None:
        return known
    parts: tuple[LinearOperator, ...] = ()
    if isinstance(op, Sum):
        parts = op.operators
    elif isinstance(op, Scaled | Inverse):
        parts = (op.operator,)
    elif isinstance(op, Updated) and op._base:
        parts = op._base, op._on(None)
    elif isinstance(op, Composition) and op._mirror and op._mirror[1]:
        parts = (op._mirror[1],)
    if parts and all(part._rows <= op._rows for part in parts):
        return all(_is_symmetric(part, eps) for part in parts)
    return bool(Stored(op._dense()).is_symmetric(eps).all())


def _flattened(op: LinearOperator) -> LinearOperator:
    """With each inverse of an update made an update of an inverse, so that the updates gather."""
    algebra = linalg.algebra
    if isinstance(op, Updated) and op._base:
        return algebra.total([op._on(None), _flattened(op._base)])
    if isinstance(op, Sum):
        return algebra.total([_flattened(term) for term in op.operators])
    if isinstance(op, Composition):
        members = tuple(map(_flattened, op.operators))
        return op if members == op.operators else reduce(algebra.product, members)
    if isinstance(op, Scaled):
        return _flattened(op.operator)._scaled(op.multiplier)
    if isinstance(op, Inverse):
        inner = _flattened(op.operator)
        if isinstance(inner, Updated):
            return inner._inverse_as_update or _lifted(inner)._inverse_as_update or op
    return op


def _lifted(op: Updated) -> Any:
    """With the few entries of a diagonal base that are near 0 raised, and lowered by the update."""
    if not (parts := op._over_diagonal()):
        return op
    xp, (d, update) = op._xp, parts
    left, right = update.balanced()
    weights = lengths(left) * lengths(right)
    is_low = MOST_CANCELLATION * abs(d) < weights
    index = xp.arange(op._rows)
    rows = index[is_low.reshape(-1, op._rows).any(axis=0)]
    if len(rows) > update.rank:
        return op
    lifts = xp.where(is_low, weights, 0.0)
    lowering = Update(
        (index[:, None] == rows) * xp.sqrt(lifts)[..., None], -xp.ones(len(rows)), None
    )
    return op._from_update(op._derive(Diag, diag=d + lifts), update.joined(lowering))
