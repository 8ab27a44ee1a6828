"""The derivative ``G`` of a scalar by the entries of a matrix: ``dl = sum(G * dA)``.

``G`` is as large as the matrix, so it is kept by its structure, and each operator asks it only for
what its own parameters need. All of it is in float64, over at least the operator's batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from probops import linalg
from probops.arrays.devices import Array, move, namespace
from probops.arrays.matrices import (
    by_columns,
    concatenate,
    diagonal_of,
    dot,
    fold,
    sum_to,
    symmetric_part,
    transposed,
)
from probops.linalg.factors.fourier import convolved
from probops.runtime.caching import cached

if TYPE_CHECKING:
    from probops.linalg import LinearOperator
    from probops.linalg.gradients.pullbacks import Gradients

# The most entries that are gathered at once.
_GATHERED = 2**19


class Cotangent:
    """A subclass defines `dense`, and whatever it can answer without that."""

    is_symmetric = False
    is_stiff = False
    """Whether it is a symmetric inverse whose `times` is accurate where a plain solve is not."""

    def dense(self) -> Array:
        raise NotImplementedError

    def diagonal(self) -> Array:
        return diagonal_of(self.dense())

    def times(self, matrix: Array) -> Array:
        """``G @ matrix``."""
        return self.dense() @ matrix

    def transposed_times(self, matrix: Array) -> Array:
        """``G.T @ matrix``."""
        return transposed(self.dense()) @ matrix

    def form(self, left: Array, right: Array) -> Array:
        """``left.T @ G @ right``."""
        return transposed(left) @ self.times(right)

    def at(self, rows: Array, columns: Array) -> Array:
        """The entries at these pairs of indices."""
        return self.dense()[..., rows, columns]

    def bands(self) -> Array:
        """The sum along each diagonal, from the top right corner to the bottom left."""
        entries = self.dense()
        *batch, m, n = entries.shape
        # Read with one column fewer, the padded rows each start one place further on.
        padded = concatenate([entries[..., ::-1], namespace(entries).zeros((m, m))], 2)
        flat = padded.reshape((*batch, m * (m + n)))[..., : m * (m + n - 1)]
        return flat.reshape((*batch, m, m + n - 1)).sum(axis=-2)

    def block(self, rows: slice, columns: slice) -> Cotangent:
        return Entries(self.dense()[..., rows, columns], self.is_symmetric and rows == columns)

    def factor(self, product: Any, position: int) -> Cotangent:
        """That of one factor of a Kronecker product, or of a low-rank term of operators."""
        return product._contracted(self, position)

    def of_process(self, process: Any, weights: Array) -> Gradients:
        """The gradients by the parameters of a series, with each member weighted."""
        return process._structure._of_products(self.as_outer(), weights)

    def skips_gaps(self, part: LinearOperator) -> bool:
        """Whether, as that of a masked matrix, it leaves the gaps out of what that part gets."""
        return False

    def as_outer(self) -> Outer:
        entries = self.dense()
        return Outer(entries, namespace(entries).eye(entries.shape[-1]), self.is_symmetric)

    @property
    def T(self) -> Cotangent:
        return self if self.is_symmetric else _Transposed(self)

    def scaled(self, weights: Array) -> Cotangent:
        """Each member times its weight, of which 0 cancels NaN."""
        return Weighted(self, weights)

    def after(self, op: LinearOperator) -> Cotangent:
        """``G @ op``."""
        return Product(self, op)

    def between(self, left: LinearOperator, right: LinearOperator) -> Cotangent:
        """``left @ G @ right``."""
        result = self.T.after(left.T).T.after(right)
        result.is_symmetric = self.is_symmetric and left.T._equals(right)
        return result

    def evened(self, matrix: Array) -> Array:
        """A matrix that is symmetric if ``G`` is, without the asymmetry of its rounding."""
        return symmetric_part(matrix) if self.is_symmetric else matrix


class Entries(Cotangent):
    def __init__(self, matrix: Array, is_symmetric: bool = False) -> None:
        self.matrix, self.is_symmetric = matrix, is_symmetric

    def dense(self) -> Array:
        return self.matrix


class OnDiagonal(Cotangent):
    """That of the main diagonal of an operator."""

    def __init__(self, values: Array, op: LinearOperator) -> None:
        self.values, self.op, self.xp = values, op, namespace(values)
        self.is_symmetric = op._rows == op._columns

    def dense(self) -> Array:
        self.op._require_room(self.op.shape.size, "a gradient")
        return self.block(slice(None), slice(None)).dense()

    def diagonal(self) -> Array:
        return self.values

    def times(self, matrix: Array) -> Array:
        return self.values[..., None] * matrix if self.is_symmetric else super().times(matrix)

    def at(self, rows: Array, columns: Array) -> Array:
        padded = concatenate([self.values, self.xp.zeros(1)])
        return padded[..., self.xp.where(rows == columns, rows, self.values.shape[-1])]

    def block(self, rows: slice, columns: slice) -> Cotangent:
        down, across = self.xp.arange(self.op._rows), self.xp.arange(self.op._columns)
        return Entries(self.at(down[rows, None], across[columns]))

    def of_process(self, process: Any, weights: Array) -> Gradients:
        return process._structure._of_variances(self.values, weights)


class Outer(Cotangent):
    """``left @ right.T``: that of the sum of ``left[:, j] @ A @ right[:, j]``."""

    def __init__(self, left: Array, right: Array, is_symmetric: bool = False) -> None:
        self.left, self.right, self.is_symmetric = left, right, is_symmetric

    def dense(self) -> Array:
        return self.left @ transposed(self.right)

    def diagonal(self) -> Array:
        return dot(self.left, self.right)

    def times(self, matrix: Array) -> Array:
        return self.left @ (transposed(self.right) @ matrix)

    def form(self, left: Array, right: Array) -> Array:
        return (transposed(left) @ self.left) @ (transposed(self.right) @ right)

    def at(self, rows: Array, columns: Array) -> Array:
        step = max(1, _GATHERED // max(1, self.left[..., 0, :].size))
        parts = (slice(i, i + step) for i in range(0, max(len(rows), 1), step))
        return concatenate(
            [dot(self.left[..., rows[p], :], self.right[..., columns[p], :]) for p in parts]
        )

    def bands(self) -> Array:
        return convolved(transposed(self.left), transposed(self.right)[..., ::-1])

    def block(self, rows: slice, columns: slice) -> Cotangent:
        is_symmetric = self.is_symmetric and rows == columns
        return Outer(self.left[..., rows, :], self.right[..., columns, :], is_symmetric)

    def skips_gaps(self, part: LinearOperator) -> bool:
        return True  # Its columns are solutions, which are 0 there.

    def as_outer(self) -> Outer:
        return self

    def folded(self, batch: tuple[int, ...]) -> Outer:
        """Over that batch, with the axes that its members are shared along as more columns."""
        own = np.broadcast_shapes(self.left.shape[:-2], self.right.shape[:-2], batch)
        if math.prod(own) == math.prod(batch):
            return self
        xp, shape = namespace(self.left), (*own, self.left.shape[-1])
        left, right = (
            xp.moveaxis(fold(transposed(side), shape, (*batch, 1), 1)[..., 0, :], 0, -1)
            for side in (self.left, self.right)
        )
        return Outer(left, right, self.is_symmetric)

    @property
    def T(self) -> Outer:
        return self if self.is_symmetric else Outer(self.right, self.left)

    def scaled(self, weights: Array) -> Outer:
        return Outer(weigh(weights, self.left, 2), self.right, self.is_symmetric)

    def after(self, op: LinearOperator) -> Cotangent:
        return Outer(self.left, image(op.T, self.right))


class Weighted(Cotangent):
    """Each member of `inner` times its weight."""

    def __init__(self, inner: Cotangent, weights: Array) -> None:
        self.inner, self.weights, self.is_symmetric = inner, weights, inner.is_symmetric

    def skips_gaps(self, part: LinearOperator) -> bool:
        return self.inner.skips_gaps(part)

    def dense(self) -> Array:
        return weigh(self.weights, self.inner.dense(), 2)

    def diagonal(self) -> Array:
        return weigh(self.weights, self.inner.diagonal(), 1)

    def times(self, matrix: Array) -> Array:
        return weigh(self.weights, self.inner.times(matrix), 2)

    def form(self, left: Array, right: Array) -> Array:
        return weigh(self.weights, self.inner.form(left, right), 2)

    def at(self, rows: Array, columns: Array) -> Array:
        return weigh(self.weights, self.inner.at(rows, columns), 1)

    def bands(self) -> Array:
        return weigh(self.weights, self.inner.bands(), 1)

    def block(self, rows: slice, columns: slice) -> Cotangent:
        return self.inner.block(rows, columns).scaled(self.weights)

    def factor(self, product: Any, position: int) -> Cotangent:
        return self.inner.factor(product, position).scaled(self.weights)

    def of_process(self, process: Any, weights: Array) -> Gradients:
        return self.inner.of_process(process, weigh(weights, self.weights, 0))

    @property
    def T(self) -> Cotangent:
        return self if self.is_symmetric else self.inner.T.scaled(self.weights)

    def scaled(self, weights: Array) -> Cotangent:
        return Weighted(self.inner, weigh(weights, self.weights, 0))


class Total(Cotangent):
    """A sum. Operators meet its terms one at a time, each with its own structure."""

    def __init__(self, terms: Sequence[Cotangent]) -> None:
        self.terms = terms
        self.is_symmetric = all(term.is_symmetric for term in terms)

    def skips_gaps(self, part: LinearOperator) -> bool:
        return all(term.skips_gaps(part) for term in self.terms)

    def _each(self, change: Callable[[Cotangent], Cotangent]) -> Cotangent:
        return Total([change(term) for term in self.terms])

    def dense(self) -> Array:
        return reduce(add, (term.dense() for term in self.terms))

    def diagonal(self) -> Array:
        return reduce(add, (term.diagonal() for term in self.terms))

    def times(self, matrix: Array) -> Array:
        return reduce(add, (term.times(matrix) for term in self.terms))

    def form(self, left: Array, right: Array) -> Array:
        return reduce(add, (term.form(left, right) for term in self.terms))

    def at(self, rows: Array, columns: Array) -> Array:
        return reduce(add, (term.at(rows, columns) for term in self.terms))

    def of_process(self, process: Any, weights: Array) -> Gradients:
        each = [term.of_process(process, weights) for term in self.terms]
        shapes = {key: array.shape for key, array in process._arrays().items()}
        return {
            key: sum(sum_to(own[key], shapes[key]) for own in each)
            for key in each[0]
            if key in shapes
        }

    def block(self, rows: slice, columns: slice) -> Cotangent:
        return self._each(lambda term: term.block(rows, columns))

    def factor(self, product: Any, position: int) -> Cotangent:
        return self._each(lambda term: term.factor(product, position))

    @property
    def T(self) -> Cotangent:
        return self._each(lambda term: term.T)

    def scaled(self, weights: Array) -> Cotangent:
        return self._each(lambda term: term.scaled(weights))

    def after(self, op: LinearOperator) -> Cotangent:
        return self._each(lambda term: term.after(op))

    def between(self, left: LinearOperator, right: LinearOperator) -> Cotangent:
        return self._each(lambda term: term.between(left, right))


class _Transposed(Cotangent):
    def __init__(self, inner: Cotangent) -> None:
        self.inner = inner

    def dense(self) -> Array:
        return transposed(self.inner.dense())

    def diagonal(self) -> Array:
        return self.inner.diagonal()

    def times(self, matrix: Array) -> Array:
        return self.inner.transposed_times(matrix)

    def at(self, rows: Array, columns: Array) -> Array:
        return self.inner.at(columns, rows)

    def bands(self) -> Array:
        return self.inner.bands()[..., ::-1]

    @property
    def T(self) -> Cotangent:
        return self.inner


class Product(Cotangent):
    """``inner @ op``."""

    def __init__(self, inner: Cotangent, op: LinearOperator) -> None:
        self.inner, self.op = inner, op

    @cached
    def _entries(self) -> Array:
        return self.inner.times(self.op._fallback("a gradient"))

    def dense(self) -> Array:
        return self._entries

    def at(self, rows: Array, columns: Array) -> Array:
        xp, sparse = self.op._xp, linalg.sparse.matrices
        if isinstance(self.op, linalg.operators.diagonal.Diagonal):
            return self.inner.at(rows, columns) * self.op._diagonal()[..., columns]
        if not sparse.is_sparse_kind(self.op):
            return super().at(rows, columns)

        def inner(i: Array, j: Array) -> Array:
            return self.inner.at(xp.asarray(i), xp.asarray(j))

        product = sparse.times(inner, sparse.matrices_of(self.op))
        return xp.asarray(product(move(rows, "cpu"), move(columns, "cpu")))

    def diagonal(self) -> Array:
        if linalg.sparse.matrices.is_sparse_kind(self.op):
            return self.at(*[self.op._xp.arange(self.op._columns)] * 2)
        parts = self.op._simplest()._over_diagonal()
        if parts is None:
            return dot(transposed(self.op._fallback("a gradient")), self.inner.dense())
        left, right = parts[1].sides()
        total = dot(self.inner.times(left), right) if parts[1].rank else 0
        is_square = self.op._rows == self.op._columns
        return total + self.inner.diagonal() * parts[0] if is_square else total

    def times(self, matrix: Array) -> Array:
        return self.inner.times(image(self.op, matrix))

    def transposed_times(self, matrix: Array) -> Array:
        return image(self.op.T, self.inner.T.times(matrix))

    def scaled(self, weights: Array) -> Cotangent:
        result = Product(self.inner.scaled(weights), self.op)
        result.is_symmetric = self.is_symmetric
        return result


def image(op: LinearOperator, matrix: Array) -> Array:
    """``op @ matrix``, with no checks."""
    return by_columns(op._matvec, tuple(op.batch_shape), matrix)


def weigh(weights: Array, array: Array, rank: int) -> Array:
    """Along the batch, ahead of the last `rank` axes. A weight of 0 cancels NaN and infinities."""
    xp = namespace(array)
    weights = xp.asarray(weights)[(..., *(None,) * rank)]
    return weights * array if weights.all() else xp.where(weights == 0, 0.0, weights * array)
