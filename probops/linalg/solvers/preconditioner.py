"""Pivoted Cholesky factors, and what else the iterative solvers share."""

from __future__ import annotations

import numpy as np

from probops.arrays.arguments import as_size
from probops.arrays.devices import Array, first_index, quiet
from probops.arrays.matrices import dot, largest, matvec
from probops.linalg.base import LinearOperator, TooLarge
from probops.linalg.factors.definiteness import EPS, member
from probops.linalg.operators.dense import to_operator
from probops.linalg.operators.diagonal import Diag, Identity
from probops.linalg.operators.low_rank import LowRankUpdate
from probops.objects.calls import Call


@quiet
def pivoted_cholesky(op: LinearOperator, rank: int) -> Array:
    """The greedy factor ``L``, of shape ``(..., n, rank)``, with ``L @ L.T`` near the operator.

    It reads the diagonal and `rank` columns of a semidefinite operator. Columns past the
    operator's own rank are zero.

    Examples
    --------
    >>> linalg.pivoted_cholesky(linalg.Diag([1, 9, 4]), 2)
    array([[0., 0.],
           [3., 0.],
           [0., 2.]])
    """
    op = to_operator(op, "pivoted_cholesky: op")
    if op._is_traced:
        raise TypeError(
            "pivoted_cholesky picks columns by value; call it outside the compiled function"
        )
    require_symmetric(op, "pivoted_cholesky")
    rank = as_size(rank, "pivoted_cholesky: rank")
    shape = op.batch_shape + [op._require_square("pivoted_cholesky"), rank]
    call = Call(op, "pivoted_cholesky")
    return call.result(shape, lambda: _pivoted(op._precise, rank, op._eps)[0], is_new=True)


def _pivoted(op: LinearOperator, rank: int, eps: float) -> tuple[Array, Array]:
    """The factor, and the diagonal of what it leaves."""
    xp, n = op._xp, op._rows
    rest = op.diagonal()
    noise = 4 * (min(rank, n) + 1) * eps * abs(rest)
    slack = eps**0.5 * largest(rest)[..., None]
    factor = xp.zeros((*op.batch_shape, n, rank))
    for k in range(min(rank, n) if rest.size else 0):
        require_positive(~(rest < -slack).any(axis=-1), "pivoted_cholesky")
        rest = xp.where(rest <= noise, 0, rest)
        index = xp.asarray(rest.argmax(axis=-1))
        unit = (xp.arange(n) == index[..., None]).astype(rest.dtype)
        if op.batch_shape:  # Each member has its own pivot.
            column = op._matvec(unit)
        else:
            column = op._entries(xp.arange(n), index[None])[..., 0]
        known = factor[..., :k]
        column = column - matvec(known, (unit[..., None, :] @ known)[..., 0, :])
        pivot = xp.sqrt(dot(unit, rest))[..., None]
        factor[..., k] = xp.where(pivot == 0, 0, column / pivot)
        rest = (rest - factor[..., k] ** 2) * (1 - unit)
    return factor, rest


def preconditioner_of(op: LinearOperator, rank: int) -> LinearOperator:
    """The pivoted factor, over a diagonal that gives back the share that it leaves."""

    def build() -> LinearOperator:
        try:
            xp, diagonal = op._xp, op.diagonal()
        except TooLarge:  # Only products are known, and a diagonal would take n of them.
            return op._derive(Identity, n=op._rows)
        require_positive((diagonal > 0).all(axis=-1), "the iterative solver")
        factor, rest = _pivoted(op, min(rank, op._rows), EPS)
        share = xp.maximum((rest / diagonal).sum(axis=-1, keepdims=True) / max(op._rows, 1), 1e-8)
        return op._derive(LowRankUpdate, base=op._derive(Diag, diag=share * diagonal), u=factor)

    if rank == 0:
        return op._derive(Identity, n=op._rows)
    return op._remember(("preconditioner", rank), build)


def require_symmetric(op: LinearOperator, owner: str) -> None:
    op._require_square(owner)
    if op.is_symmetric is False:
        raise np.linalg.LinAlgError(f"{owner} needs a symmetric operator, which {op!r} is not")


def require_positive(is_positive: Array, owner: str, batch_rank: int | None = None) -> None:
    index = first_index(~is_positive)
    if index is not None:
        index = index if batch_rank is None else index[len(index) - batch_rank :]
        raise np.linalg.LinAlgError(f"{owner}: the matrix{member(index)} is not positive definite")
