"""Kronecker products."""

from __future__ import annotations

import math
from collections.abc import Callable

from probops.arrays.devices import Array
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.definiteness import DEFINITE, EPS, SEMIDEFINITE, strict
from probops.linalg.factors.kronecker_spectrum import Spectrum, kron
from probops.linalg.factors.scaling import is_extreme
from probops.linalg.gradients.cotangents import Cotangent, Outer, Product, image
from probops.linalg.gradients.pullbacks import Gradients, Inverted, Keys
from probops.linalg.operators.compound import Memberwise
from probops.linalg.operators.diagonal import Identity
from probops.runtime.caching import cached
from probops.shapes import Size
from probops.shapes.sizes import size_product
from probops.shapes.spec import is_traced


class Kronecker(Memberwise):
    """The Kronecker product of the operators, in the order of `numpy.kron`.

    Examples
    --------
    >>> linalg.Kronecker([linalg.Diag([1, 2]), linalg.Diag([3, 4])]).diagonal()
    array([3., 4., 6., 8.])
    """

    def _size(self) -> tuple[Size, Size]:
        members = self.operators
        return size_product(op._rows for op in members), size_product(op._columns for op in members)

    def _factorwise(self, apply: Callable[[LinearOperator, Array], Array], v: Array) -> Array:
        """See each vector as a grid, and apply every factor along its own axis of that grid."""
        xp, count = self._xp, len(self.operators)
        batch = (1,) * (len(self.batch_shape) + 1 - v.ndim) + v.shape[:-1]
        grid = v.reshape(batch + tuple(op._columns for op in self.operators))
        # The grid's axes wait ahead of the batch, where every factor treats them as samples.
        grid = xp.moveaxis(grid, tuple(range(-count, 0)), tuple(range(count)))
        for axis, op in enumerate(self.operators):
            grid = xp.moveaxis(apply(op, xp.moveaxis(grid, axis, -1)), -1, axis)
        grid = xp.moveaxis(grid, tuple(range(count)), tuple(range(-count, 0)))
        return grid.reshape((*grid.shape[:-count], self._rows))

    def _matvec(self, v: Array) -> Array:
        return self._factorwise(lambda op, grid: op._matvec(grid), v)

    def _entries(self, rows: Array, columns: Array) -> Array:
        def wanted(indices: Array, size: int) -> tuple[Array, Array | slice]:
            """The indices to ask a factor for, at most its size, and how to spread its answer."""
            own = indices % size
            return (self._xp.arange(size), own) if size < len(own) else (own, slice(None))

        entries = self._xp.ones((*self.batch_shape, len(rows), len(columns)), self.dtype)
        for op in reversed(self.operators) if entries.size else ():
            (i, down), (j, across) = wanted(rows, op._rows), wanted(columns, op._columns)
            entries *= op._entries(i, j)[..., across][..., down, :]
            rows, columns = rows // op._rows, columns // op._columns
        return entries

    def _diagonal(self) -> Array:
        if not self._all_square:
            return super()._diagonal()
        return kron([op._diagonal() for op in self.operators])

    def _factorise(self) -> Factor:
        if not self._all_square or not self._rows:
            return super()._factorise()

        def logdet() -> LogDet:
            total = LogDet(1.0, 0.0)
            for op in self.operators:
                total = total.times(op._logdet, self._rows // op._rows)
            return total

        return FunctionFactor(
            logdet, lambda v: self._factorwise(lambda op, grid: op._factor.solve(grid), v)
        )

    def _symmetry(self, eps: float) -> bool | None:
        return self._all_symmetric(eps)

    def _known_definiteness(self, eps: float) -> Array | None:
        if not self._rows:
            return self._xp.asarray(DEFINITE)
        if levels := self._semidefinite_members(eps):
            return self._lowest(levels)
        # Two negative factors make a positive product, so only the eigenvalues can tell.
        return self._spectrum.eigenvalues.definiteness(eps) if self._all_symmetric(eps) else None

    def _has_member_roots(self, eps: float) -> bool:
        return self._all_square and all(
            (op._definiteness(eps) >= SEMIDEFINITE).all() for op in self.operators
        )

    def _root_columns(self) -> Size:
        columns = (op._root_columns() for op in self.operators)
        return size_product(columns) if self._all_square else None

    def _scaled(self, multiplier: Array) -> LinearOperator:
        members, position = list(self.operators), 0
        has_values = not (self._is_traced or is_traced(multiplier))
        # A factor of extreme size is the one to cancel it.
        if has_values and is_extreme(abs(multiplier)).any():
            position = next((i for i, op in enumerate(members) if op._balanced), 0)
        members[position] = members[position]._scaled(multiplier)
        return self._derive(Kronecker, operators=tuple(members))

    def _magnitude(self) -> Array | None:
        sizes = [op._balanced[1] ** 2 for op in self.operators if op._balanced]
        return math.prod(sizes) if sizes else None

    def _is_exactly_symmetric(self) -> bool:
        """To rounding, so that eigenvalues found from one triangle are the matrix's own."""
        return self._all_square and all(
            op._stored.is_symmetric(strict(op._eps)).all() for op in self.operators
        )

    @cached
    def _spectrum(self) -> Spectrum:
        return self._apart(Spectrum.of)

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        if isinstance(g, Product) and g.op._equals(self):
            inner, gram = g.inner, self._gram()
            return self._pull_each(keys, lambda i: inner.factor(gram, i).after(self.operators[i]))
        read = self._as_read(g)
        return self._pull_each(keys, lambda i: read.factor(self, i))

    def _inverted(self) -> Cotangent:
        return _InvertedFactors(self) if self._all_square else super()._inverted()

    def _contracted(self, whole: Cotangent, position: int) -> Cotangent:
        """One factor's cotangent: the other factors act, and their axes join the columns."""
        g, members, own = whole.as_outer(), list(self.operators), self.operators[position]
        members[position] = Identity(own._columns)
        right = image(self._derive(Kronecker, operators=tuple(members)), g.right)
        return Outer(
            self._along(position, g.left, own._rows),
            self._along(position, right, own._columns),
            g.is_symmetric and bool(self._all_symmetric(EPS)),
        )

    def _along(self, position: int, matrix: Array, size: int) -> Array:
        """The same entries, in a matrix whose rows are one axis of the grid, of that size."""
        batch, members = matrix.shape[:-2], self.operators
        before = math.prod(op._rows for op in members[:position])
        behind = math.prod(op._rows for op in members[position + 1 :]) * matrix.shape[-1]
        grid = matrix.reshape((*batch, before, size, behind))
        return grid.swapaxes(-3, -2).reshape((*batch, size, before * behind))


class _InvertedFactors(Inverted):
    op: Kronecker

    def diagonal(self) -> Array:
        return kron([op._inverted().diagonal() for op in self.op.operators])

    def factor(self, product: Kronecker, position: int) -> Cotangent:
        if not self.op._equals(product):
            return super().factor(product, position)
        member = product.operators[position]
        return member._inverted().scaled(member._xp.asarray(product._rows / member._rows))
