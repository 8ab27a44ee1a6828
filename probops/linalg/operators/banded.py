"""Matrices that are 0 away from the diagonal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from probops.arrays.devices import Array, move
from probops.arrays.inputs import ArrayLike
from probops.linalg.base import LinearOperator
from probops.linalg.factors.definiteness import DEFINITE
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.linalg.sparse.matrices import each, from_entries, members_of
from probops.linalg.sparse.structure import sparse_of
from probops.linalg.structure import Structure
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Axis, ShapeError, Size, same_size


class Banded(LinearOperator):
    """The square matrices that have these diagonals. Without `upper` they are symmetric.

    Parameters
    ----------
    lower
        ``lower[..., k, j]`` is entry ``(j + k, j)``, as in the lower form of SciPy's
        ``solveh_banded``. The last ``k`` entries of row ``k`` are not read.
    upper
        ``upper[..., k, j]`` is entry ``(j, j + k)``. Its row 0 is not read either.

    Examples
    --------
    >>> linalg.Banded([[2, 2, 2], [-1, -1, 0]]).to_dense()
    array([[ 2., -1.,  0.],
           [-1.,  2., -1.],
           [ 0., -1.,  2.]])
    """

    lower = Param(rank=2, axes=[(), ()])
    upper = Param(rank=2, axes=[(), ()], optional=True)

    def __init__(
        self, lower: ArrayLike, upper: ArrayLike | None = None, *, validate: bool = True
    ) -> None:
        super().__init__(lower=lower, upper=upper, validate=validate)
        n = same_size("Banded", *(Axis(name, vars(self)[name].shape, -1) for name in self._given))
        if self.lower.shape[-2] == 0:
            raise ShapeError("Banded: lower needs a row 0, which is the main diagonal")
        self._set_shape(n, n)

    def _is_read(self, name: str) -> Array:
        width, n = vars(self)[name].shape[-2:]
        lags = np.arange(width)[:, None]
        return (lags + np.arange(n) < n) & (lags >= (name == "upper"))

    def _checked_entries(self, name: str) -> Array:
        return self._xp.where(self._xp.asarray(self._is_read(name)), vars(self)[name], 0)

    def _triangles(self) -> Iterator[tuple[str, Array, Array, Array, Array]]:
        """For each: its parameter, where that is read, and those entries' rows and columns."""
        lags, starts = np.nonzero(self._is_read("lower"))
        yield "lower", lags, starts, starts + lags, starts
        name = "lower" if self.upper is None else "upper"
        lags, starts = np.nonzero(self._is_read(name)[1:])
        yield name, lags + 1, starts, starts, starts + lags + 1

    @cached
    def _matrices(self) -> Array:
        names, lags, starts, rows, columns = zip(*self._triangles(), strict=True)
        places = np.concatenate(rows), np.concatenate(columns)

        def matrix(*bands: Array) -> Any:
            values = [own[k, j] for own, k, j in zip(bands, lags, starts, strict=True)]
            return from_entries(np.concatenate(values), *places, (self._rows, self._rows))

        return each(matrix, *(members_of(vars(self)[name], 2) for name in names))

    @cached
    def _structure(self) -> Structure | None:
        return sparse_of(self)

    def _matvec(self, v: Array) -> Array:
        lower, upper, n = self.lower, self.lower if self.upper is None else self.upper, self._rows
        batch = np.broadcast_shapes(tuple(self.batch_shape), v.shape[:-1])
        product = self._xp.broadcast_to(lower[..., 0, :], (*batch, n)) * v
        for k in range(1, min(lower.shape[-2], n)):
            product[..., k:] += lower[..., k, :-k] * v[..., :-k]
        for k in range(1, min(upper.shape[-2], n)):
            product[..., :-k] += upper[..., k, :-k] * v[..., k:]
        return product

    def _transpose(self) -> LinearOperator:
        if self.upper is None:
            return self
        xp, main = self._xp, self.lower[..., :1, :]
        batch = np.broadcast_shapes(main.shape[:-2], self.upper.shape[:-2])
        rows = (
            xp.broadcast_to(own, batch + own.shape[-2:]) for own in (main, self.upper[..., 1:, :])
        )
        return self._derive(Banded, lower=xp.concatenate(list(rows), axis=-2), upper=self.lower)

    def _at_pairs(self, rows: Array, columns: Array) -> Array:
        xp, start, lags = self._xp, self._xp.minimum(rows, columns), abs(rows - columns)
        total = 0
        for bands, is_own in (
            (self.lower, rows >= columns),
            (self.lower if self.upper is None else self.upper, rows < columns),
        ):
            if width := bands.shape[-2]:
                total = total + xp.where(
                    is_own & (lags < width), bands[..., xp.minimum(lags, width - 1), start], 0
                )
        return total

    def _entries(self, rows: Array, columns: Array) -> Array:
        return self._at_pairs(rows[:, None], columns)

    def _diagonal(self) -> Array:
        return self.lower[..., 0, :]

    def _restricted(self, indices: Array) -> LinearOperator | None:
        if self.upper is not None or (np.diff(move(indices, "cpu")) <= 0).any():
            return None
        later = self._xp.arange(self.lower.shape[-2])[:, None] + self._xp.arange(len(indices))
        return self._derive(
            Banded, lower=self._at_pairs(indices[later.clip(None, len(indices) - 1)], indices)
        )

    def _scaled(self, multiplier: Array) -> LinearOperator:
        return self._derive(
            Banded, **{name: multiplier[..., None, None] * vars(self)[name] for name in self._given}
        )

    def _symmetry(self, eps: float) -> bool:
        return self.upper is None or not self._structure or bool(self._structure._symmetry(eps))

    def _known_definiteness(self, eps: float) -> Array | None:
        return super()._known_definiteness(eps) if self.shape.size else self._xp.asarray(DEFINITE)

    def _root_columns(self) -> Size:
        return self._rows

    def _cholesky(self, eps: float) -> LinearOperator:
        from scipy.linalg import cholesky_banded

        if not (self._structure and self._structure._has_root(eps)):
            return super()._cholesky(eps)
        bands = members_of(self._checked_entries("lower")[..., : self._rows, :], 2)
        roots = np.array([cholesky_banded(own, lower=True) for own in bands.flat])
        lower = self._xp.asarray(roots.reshape(bands.shape + roots.shape[1:]))
        return self._derive(
            Banded, lower=lower, upper=self._xp.zeros((*self.batch_shape, 1, self._rows))
        )

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        gradients: Gradients = {}
        for name, *indices in self._triangles():
            lags, starts, rows, columns = map(self._xp.asarray, indices)
            entries = g.at(rows, columns)
            shape = *entries.shape[:-1], *vars(self)[name].shape[-2:]
            gradients[name] = gradients.get(name, 0) + self._xp.zeros(shape)
            gradients[name][..., lags, starts] += entries
        return gradients
