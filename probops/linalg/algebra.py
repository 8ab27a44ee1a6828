"""Sums, multiples and products of operators, simplified by two tables of rules.

A rule takes two operators and returns one that is exactly equal, or ``None`` if it does not apply.
Rules speak of kinds of operators, so there is no entry for each pair of classes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probops.arrays.devices import Array, join, move, quiet
from probops.arrays.inputs import ArrayLike, Operand, as_operand
from probops.arrays.matrices import concatenate
from probops.arrays.sparse import is_sparse
from probops.formula.domains import nonzero, real
from probops.interop.labels import LEFT_FACTOR, RIGHT_FACTOR, Entry, agreed, plain
from probops.linalg.base import LinearOperator
from probops.linalg.collapse import settled
from probops.linalg.operators.block import BlockDiag
from probops.linalg.operators.circulant import Circulant
from probops.linalg.operators.composition import Composition
from probops.linalg.operators.compound import Memberwise
from probops.linalg.operators.constant_diagonals import ConstantDiagonals
from probops.linalg.operators.dense import Dense, to_operator
from probops.linalg.operators.diagonal import Diag, Diagonal, Identity, ScaledIdentity
from probops.linalg.operators.low_rank import Factors, Updated
from probops.linalg.operators.sparse import Sparse
from probops.linalg.operators.sum import Sum
from probops.linalg.operators.toeplitz import Toeplitz
from probops.linalg.operators.triangular import Triangular
from probops.objects.calls import checked_out
from probops.objects.signatures import hosted
from probops.shapes import Spec, broadcast_named, broadcast_static_shape, same_size
from probops.shapes.spec import is_traced

Rule = Callable[[Any, Any], "LinearOperator | None"]


@quiet
def add(a: Any, b: Any, *, alpha: ArrayLike = 1, out: Array | None = None) -> Any:
    """``a + alpha * b``, exactly, keeping what structure it can.

    Parameters
    ----------
    a, b
        Operators, arrays or sparse matrices, of the same rows and columns. Batches broadcast.
    alpha
        A scalar, or one for each member of a batch.
    out
        An array to hold the result. It may be `a` or `b`.

    Returns
    -------
    An array if `a` or `b` is one or `out` is given, else an operator.

    Examples
    --------
    >>> linalg.add(linalg.Diag([1, 2]), linalg.Identity(2), alpha=3).diagonal()
    array([4., 5.])
    """
    are_arrays = [not isinstance(x, LinearOperator) and not is_sparse(x) for x in (a, b)]
    a, b = (
        to_operator(x, f"add: {name}", not is_array)
        for x, name, is_array in zip((a, b), "ab", are_arrays, strict=True)
    )
    core = [same_size("add", a._axis("a", axis), b._axis("b", axis)) for axis in (-2, -1)]
    if not (type(alpha) is int and alpha == 1):
        b = scale(_aligned("add", {"a": a, "b": b})[1], alpha, "alpha")
    a, b = _aligned("add", {"a": a, "b": b})
    is_abstract = a._is_abstract or b._is_abstract
    if out is None and not any(are_arrays):
        return settled(_joined(Sum, a, b) if is_abstract else _sum(a, b))

    shape = broadcast_static_shape(a.batch_shape, b.batch_shape) + core
    placement = checked_out("add", out, shape, a._placement)
    if a._is_traced or b._is_traced or is_traced(out):
        if out is not None:
            raise TypeError("add: a traced result cannot go to out=; use what it returns")
        return a.to_dense() + b.to_dense()
    if is_abstract or isinstance(out, Spec):
        return Spec(shape, placement.dtype)
    total = a._at(placement)._dense() + b._at(placement)._dense()
    out = placement.xp.empty(tuple(shape), placement.dtype) if out is None else out
    out[...] = total
    return out


@quiet
def scale(
    op: LinearOperator, multiplier: ArrayLike, name: str = "the multiplier"
) -> LinearOperator:
    if isinstance(multiplier, LinearOperator) or is_sparse(multiplier):
        raise TypeError("* multiplies an operator by a scalar; the matrix product is @")
    real._check("multiply", name, {name: as_operand(multiplier, name).array})
    scalar: LinearOperator = ScaledIdentity(op._rows, multiplier)
    marks = {**scalar._marks, **op._marks}
    op, scalar = _aligned("multiply", {"the operator": op, name: scalar}, scalar=name)
    lacks_values = op._lacks_values or scalar._lacks_values
    build = LinearOperator._scaled if lacks_values else type(op)._scaled
    result = settled(build(op, vars(scalar)["multiplier"]))
    result._set(_marks=marks)
    return result


@quiet
def divide(op: LinearOperator, divisor: ArrayLike) -> LinearOperator:
    array, placement = as_operand(divisor, "the divisor")
    nonzero._check("divide", "the divisor", {"the divisor": array})
    reciprocal = 1 / array if isinstance(array, Spec) else placement.xp.asarray(1 / array)
    return scale(op, Operand(reciprocal, placement))


@quiet
def compose(a: Any, b: Any) -> LinearOperator:
    a, b = to_operator(a, "matmul: a"), to_operator(b, "matmul: b")
    same_size("matmul", a._axis("a", -1), b._axis("b", -2))
    return settled(product(*_aligned("matmul", {"a": a, "b": b})))


def product(a: LinearOperator, b: LinearOperator) -> LinearOperator:
    """Of operators that fit together, by the rules alone."""
    rules = _TRACED_PRODUCT_RULES if a._is_traced or b._is_traced else _PRODUCT_RULES
    for rule in () if a._lacks_values or b._lacks_values else rules:
        if merged := rule(a, b):
            return merged
    return _joined(Composition, a, b)


def total(terms: Sequence[LinearOperator]) -> LinearOperator:
    """Of operators that fit together, by the rules alone. By halves, no term is copied often."""
    half = (len(terms) + 1) // 2
    return terms[0] if len(terms) == 1 else _sum(total(terms[:half]), total(terms[half:]))


def _joined(kind: type[LinearOperator], a: LinearOperator, b: LinearOperator) -> LinearOperator:
    return a._derive(kind, operators=(*_members(a, kind), *_members(b, kind)))


def _aligned(
    owner: str, named: dict[str, LinearOperator], scalar: str = ""
) -> list[LinearOperator]:
    """In their result's placement, if their batches broadcast. One may stand for a `scalar`."""
    if any(op._is_traced for op in named.values()):
        named = {name: hosted(op) for name, op in named.items()}
    batches = {name: op.batch_shape for name, op in named.items()}
    cores = {name: () if name == scalar else op._core_shape() for name, op in named.items()}
    broadcast_named(owner, batches, cores)
    if all(op._marks for op in named.values()):  # Rules that merge entries would lose the labels.
        tails = (LEFT_FACTOR, RIGHT_FACTOR) if owner == "matmul" else (plain(2), plain(2))
        pairs = zip(named.items(), tails, strict=True)
        agreed(owner, [Entry.of_object(f"{name}.", op, tail) for (name, op), tail in pairs])
    placement = join(owner, {name: op._placement for name, op in named.items()})
    # A widened operator is a new float64 one, as it will be in the result's pickle.
    return [
        op if op._placement == placement else op._moved(placement, op.dtype < placement.dtype)
        for op in named.values()
    ]


def _members(op: LinearOperator, kind: type) -> tuple[LinearOperator, ...]:
    return op.operators if isinstance(op, kind) else (op,)  # type: ignore[attr-defined]


def _sum(a: LinearOperator, b: LinearOperator) -> LinearOperator:
    if isinstance(a, Updated):
        return _gather_updates(a, b)
    if isinstance(b, Updated):
        return _gather_updates(b, a)
    for first, second in (a, b), (b, a):
        if isinstance(first, Factors):
            return first._on(second if first._base is None else _sum(first._base, second))
    terms: list[LinearOperator] = []
    partners: list[int] = []  # The positions of the few terms that a rule may apply to.
    for term in (*_members(a, Sum), *_members(b, Sum)):
        for position in range(len(terms)) if isinstance(term, Updated) else partners:
            if merged := _merged(terms[position], term):
                terms[position] = merged
                if position not in partners:
                    partners.insert(0, position)
                break
        else:
            if isinstance(term, tuple(_SUM_RULES)):
                partners.append(len(terms))
            terms.append(term)
    return terms[0] if len(terms) == 1 else a._derive(Sum, operators=tuple(terms))


def _merged(a: LinearOperator, b: LinearOperator) -> LinearOperator | None:
    for kind, rule in _SUM_RULES.items():
        for first, second in (a, b), (b, a):
            if isinstance(first, kind) and (merged := rule(first, second)):
                return merged
    return None


def _gather_updates(a: Updated, b: LinearOperator) -> LinearOperator:
    if not isinstance(b, Updated):
        return a._on(b if a._base is None else _sum(a._base, b))
    base = _sum(a._base, b._base) if a._base and b._base else a._base or b._base
    eps = float(np.finfo(a.dtype).eps)  # A core counts as symmetric only if the sum cannot tell.
    return a._from_update(base, a._own_update(eps).joined(b._own_update(eps)).trimmed())


def _add_diagonals(a: Diagonal, b: Any) -> LinearOperator | None:
    return a._with_values(a._values + b._values) if isinstance(b, Diagonal) else None


def _add_toeplitz(a: Any, b: Any) -> LinearOperator | None:
    """Toeplitz and circulant matrices, with each other or with noise."""
    if isinstance(b, Diagonal) and (level := b._level) is not None:
        column = row = concatenate([level, a._xp.zeros(a._rows - 1, a.dtype)])
    elif isinstance(b, ConstantDiagonals) and (type(a), type(b)) != (Circulant, Toeplitz):
        column, row = b.column, b._row
    else:
        return None
    if isinstance(a, Circulant):
        return a._derive(Circulant, column=a.column + column)
    is_symmetric = a.row is None and row is column
    return a._derive(Toeplitz, column=a.column + column, row=None if is_symmetric else a._row + row)


def _is_triangle(op: Any, lower: bool) -> bool:
    return isinstance(op, Diagonal) or (isinstance(op, Triangular) and op.lower == lower)


def _stored_as(a: Any, b: Any, matrix: Array) -> LinearOperator:
    """The sum or product `matrix`, as a triangle if both are triangles of one side."""
    for lower in (True, False):
        if _is_triangle(a, lower) and _is_triangle(b, lower):
            return a._derive(Triangular, matrix=matrix, lower=lower)
    return a._derive(Dense, matrix=matrix)


def _add_to_stored(a: Dense, b: Any) -> LinearOperator | None:
    if isinstance(b, Dense | Diagonal | ConstantDiagonals | Sparse):
        return _stored_as(a, b, a._dense() + b._full(b._dense(), b._rows, b._columns))
    return None


def _host_sparse(op: Any) -> Any:
    from scipy.sparse import diags_array

    if isinstance(op, Diagonal) and not op.batch_shape:
        return diags_array(move(op.diagonal(), "cpu"), shape=tuple(op.shape)).tocsr()
    return op._on_host if isinstance(op, Sparse) else None


def _add_sparse(a: Sparse, b: Any) -> LinearOperator | None:
    other = _host_sparse(b)
    return None if other is None else a._like(a._on_host + other)


def _add_blocks(a: BlockDiag, b: Any) -> LinearOperator | None:
    rows, columns = a._row_spans, a._column_spans
    if isinstance(b, BlockDiag) and (b._row_spans, b._column_spans) == (rows, columns):
        blocks = b.operators
    elif isinstance(b, Diagonal) and rows == columns:
        blocks = tuple(b._derive(Diag, diag=b._diagonal()[..., span]) for span in rows)
    else:
        return None
    return a._derive(BlockDiag, operators=tuple(map(add, a.operators, blocks)))


# By the kind of the first term. What a rule takes as its second is one of these kinds too.
_SUM_RULES: dict[type[LinearOperator], Rule] = {
    Updated: _gather_updates,
    Diagonal: _add_diagonals,
    ConstantDiagonals: _add_toeplitz,
    Dense: _add_to_stored,
    Sparse: _add_sparse,
    BlockDiag: _add_blocks,
}


def _by_scalar(a: Any, b: Any) -> LinearOperator | None:
    for scalar, other in ((a, b), (b, a)):
        if isinstance(scalar, Identity) and not scalar.batch_shape:
            return other
        if isinstance(scalar, Identity | ScaledIdentity):
            return other._scaled(scalar._values[..., 0])
    return None


def _multiply_diagonals(a: Any, b: Any) -> LinearOperator | None:
    if isinstance(a, Diagonal) and isinstance(b, Diagonal):
        return a._with_values(a._values * b._values)
    return None


def _multiply_triangles(a: Any, b: Any) -> LinearOperator | None:
    """Other stored products stay as their factors, which are better conditioned."""
    if not any(_is_triangle(a, lower) and _is_triangle(b, lower) for lower in (True, False)):
        return None
    if isinstance(b, Diagonal):
        return _stored_as(a, b, a._dense() * b._values[..., None, :])
    return _stored_as(a, b, a @ b._dense())


def _multiply_updates(a: Any, b: Any) -> LinearOperator | None:
    """A product with a low-rank matrix is one, and a diagonal keeps an update an update."""
    if isinstance(a, Updated) and a.T._equals(b):
        return None  # A composition knows that it is symmetric, and that `a` is its root.
    if isinstance(b, Updated) and (b._base is None or isinstance(a, Diagonal)):
        factors = {"diag_update": b.diag_update, "core": b.core}
        return b._like(b._base and a @ b._base, u=a @ b.u, v=b._right, **factors)
    if isinstance(a, Updated) and (a._base is None or isinstance(b, Diagonal)):
        return (b.T @ a.T).T
    return None


def _multiply_memberwise(a: Any, b: Any) -> LinearOperator | None:
    if type(a) is not type(b) or not isinstance(a, Memberwise):
        return None
    if [op._columns for op in a.operators] != [op._rows for op in b.operators]:
        return None
    return a._derive(type(a), operators=tuple(map(compose, a.operators, b.operators)))


def _multiply_circulants(a: Any, b: Any) -> LinearOperator | None:
    if isinstance(a, Circulant) and isinstance(b, Circulant):
        return a._derive(Circulant, column=a._matvec(b.column))
    return None


def _multiply_sparse(a: Any, b: Any) -> LinearOperator | None:
    sparse = a if isinstance(a, Sparse) else b
    if not isinstance(sparse, Sparse) or not (isinstance(a, Diagonal) or isinstance(b, Diagonal)):
        return None
    left, right = _host_sparse(a), _host_sparse(b)
    return None if left is None or right is None else sparse._like(left @ right)


# These read no values.
_TRACED_PRODUCT_RULES: tuple[Rule, ...] = (
    _by_scalar,
    _multiply_diagonals,
    _multiply_triangles,
    _multiply_updates,
    _multiply_memberwise,
)
_PRODUCT_RULES = (*_TRACED_PRODUCT_RULES, _multiply_circulants, _multiply_sparse)
