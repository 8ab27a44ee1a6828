"""Operators made of blocks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from operator import add

from probops.arrays.devices import Array
from probops.arrays.matrices import concatenate
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.gradients.cotangents import Cotangent, Product
from probops.linalg.gradients.pullbacks import Gradients, Inverted, Keys
from probops.linalg.operators.compound import Compound, Memberwise
from probops.shapes import Size
from probops.shapes.sizes import size_sum


def _spans(sizes: Iterable[int]) -> list[slice]:
    """Where each of these sizes lies when they are put end to end."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


class _Tiled(Compound):
    """Each operator has a range of the columns to itself, and the other entries are zero."""

    @property
    def _row_spans(self) -> list[slice]:
        raise NotImplementedError

    @property
    def _column_spans(self) -> list[slice]:
        return _spans(op._columns for op in self.operators)

    def _blockwise(
        self, apply: Callable[[LinearOperator, Array], Array], v: Array
    ) -> Iterator[Array]:
        return map(apply, self.operators, (v[..., span] for span in self._column_spans))

    def _entries(self, rows: Array, columns: Array) -> Array:
        def inside(indices: Array, span: slice) -> Array:
            return self._xp.arange(len(indices))[(indices >= span.start) & (indices < span.stop)]

        entries = self._xp.zeros((*self.batch_shape, len(rows), len(columns)), self.dtype)
        for op, down, across in zip(
            self.operators, self._row_spans, self._column_spans, strict=True
        ):
            i, j = inside(rows, down), inside(columns, across)
            if i.size and j.size:
                entries[..., i[:, None], j] = op._entries(
                    rows[i] - down.start, columns[j] - across.start
                )
        return entries

    def _scaled(self, multiplier: Array) -> LinearOperator:
        return self._each(lambda op: op._scaled(multiplier))


class BlockDiag(_Tiled, Memberwise):
    """The operators down the diagonal, and zeros elsewhere. The blocks need not be square.

    Examples
    --------
    >>> linalg.BlockDiag([linalg.Identity(1), [[2, 3]]]).to_dense()
    array([[1., 0., 0.],
           [0., 2., 3.]])
    """

    def _size(self) -> tuple[Size, Size]:
        members = self.operators
        return size_sum(op._rows for op in members), size_sum(op._columns for op in members)

    @property
    def _row_spans(self) -> list[slice]:
        return _spans(op._rows for op in self.operators)

    def _matvec(self, v: Array) -> Array:
        return concatenate(list(self._blockwise(lambda op, piece: op._matvec(piece), v)))

    def _diagonal(self) -> Array:
        if not self._all_square:
            return super()._diagonal()
        return concatenate([op._diagonal() for op in self.operators])

    def _factorise(self) -> Factor:
        if not self._all_square:
            return super()._factorise()
        return FunctionFactor(
            lambda: reduce(LogDet.times, (op._logdet for op in self.operators)),
            lambda v: concatenate(list(self._blockwise(lambda op, x: op._factor.solve(x), v))),
        )

    def _symmetry(self, eps: float) -> bool | None:
        if self._all_square and any(op._symmetry(eps) is False for op in self.operators):
            return False
        return self._all_symmetric(eps)

    def _known_definiteness(self, eps: float) -> Array | None:
        levels = self._definiteness_of_members(eps)
        return None if levels is None else self._lowest(levels)

    def _definiteness(self, eps: float) -> Array:
        if not self._all_square:
            return super()._definiteness(eps)
        return self._lowest(op._definiteness(eps) for op in self.operators)

    def _root_columns(self) -> Size:
        return size_sum(op._root_columns() for op in self.operators) if self._all_square else None

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        members, rows, columns = self.operators, self._row_spans, self._column_spans
        if isinstance(g, Product) and g.op._equals(self):
            inner = g.inner
            return self._pull_each(keys, lambda i: inner.block(rows[i], rows[i]).after(members[i]))
        read = self._as_read(g)
        return self._pull_each(keys, lambda i: read.block(rows[i], columns[i]))

    def _inverted(self) -> Cotangent:
        return _InvertedBlocks(self) if self._all_square else super()._inverted()


class _InvertedBlocks(Inverted):
    op: BlockDiag

    def diagonal(self) -> Array:
        return concatenate([op._inverted().diagonal() for op in self.op.operators])

    def block(self, rows: slice, columns: slice) -> Cotangent:
        if rows == columns and rows in (own := self.op._row_spans):
            return self.op.operators[own.index(rows)]._inverted()
        return super().block(rows, columns)


class BlockRow(_Tiled):
    """The operators side by side. The root of a sum is the row of its terms' roots.

    Examples
    --------
    >>> linalg.BlockRow([linalg.Identity(2), [[3], [4]]]).to_dense()
    array([[1., 0., 3.],
           [0., 1., 4.]])
    """

    def _size(self) -> tuple[Size, Size]:
        return self._shared(-2), size_sum(op._columns for op in self.operators)

    @property
    def _row_spans(self) -> list[slice]:
        return [slice(0, self._rows)] * len(self.operators)

    def _matvec(self, v: Array) -> Array:
        return reduce(add, self._blockwise(lambda op, piece: op._matvec(piece), v))

    def _rmatvec(self, v: Array) -> Array:
        return concatenate([op.T._matvec(v) for op in self.operators])

    def _gram(self) -> LinearOperator:
        return reduce(add, (op._gram() or op @ op.T for op in self.operators))

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        if isinstance(g, Product) and g.op._equals(self):
            return self._pull_each(keys, lambda i: g.inner.after(self.operators[i]))
        columns = self._column_spans
        return self._pull_each(keys, lambda i: g.block(slice(None), columns[i]))
