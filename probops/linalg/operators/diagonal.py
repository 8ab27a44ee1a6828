"""Diagonal matrices: the identity, its multiples, and any other."""

from __future__ import annotations

from typing import Self

from probops.arrays.arguments import as_size
from probops.arrays.devices import Array
from probops.arrays.inputs import ArrayLike
from probops.arrays.selection import Selection
from probops.interop.labels import COLUMNS, ROWS
from probops.linalg.base import LinearOperator
from probops.linalg.factors.base import Factor, FunctionFactor, LogDet
from probops.linalg.factors.definiteness import EPS, definiteness_of_spectrum
from probops.linalg.factors.update import Update
from probops.linalg.gradients.cotangents import Cotangent
from probops.linalg.gradients.pullbacks import Gradients, Keys
from probops.objects.parameters import Param
from probops.shapes import ShapeLike, Size, read_shape


class Diagonal(LinearOperator):
    """The rules that every diagonal operator has."""

    @property
    def _values(self) -> Array:
        """The diagonal, whose last axis may have size 1 where the entries are equal."""
        raise NotImplementedError

    @property
    def _level(self) -> Array | None:
        """The multiplier, with a last axis of 1, if this is a multiple of the identity."""
        first = self._values[..., :1]
        return first if self._rows and (self._values == first).all() else None

    def _with_values(self, values: Array) -> LinearOperator:
        if values.shape[-1] == self._rows:
            return self._derive(Diag, diag=values)
        return self._derive(ScaledIdentity, n=self._rows, multiplier=values[..., 0])

    def _matvec(self, v: Array) -> Array:
        return self._values * v

    def _transpose(self) -> LinearOperator:
        return self

    def _diagonal(self) -> Array:
        return self._xp.broadcast_to(self._values, (*self._values.shape[:-1], self._rows))

    def _restricted(self, indices: Array) -> LinearOperator:
        return self._derive(Diag, diag=self._diagonal()[..., indices])

    def _entries(self, rows: Array, columns: Array) -> Array:
        return self._xp.where(rows[:, None] == columns, self._diagonal()[..., rows, None], 0)

    def _factorise(self) -> Factor:
        values = self._values
        repeats = 1 if values.shape[-1] == self._rows else self._rows
        return FunctionFactor(
            lambda: LogDet.of_pivots(values[..., :0]).times(LogDet.of_pivots(values), repeats),
            lambda v: v / values,
        )

    def _inverse(self) -> LinearOperator:
        if not self._rows:  # Regular, even as a multiple by 0.
            return self
        return self._with_values(1 / self._xp.where(self._values == 0, self._xp.nan, self._values))

    def _symmetry(self, eps: float) -> bool:
        return True

    def _known_definiteness(self, eps: float) -> Array:
        return definiteness_of_spectrum(self._values[..., : self._rows])

    def _root(self, eps: float) -> LinearOperator:
        return self._cholesky(eps)

    def _root_columns(self) -> Size:
        return self._rows

    def _cholesky(self, eps: float) -> LinearOperator:
        return self._with_values(self._xp.sqrt(self._values))

    def _scaled(self, multiplier: Array) -> LinearOperator:
        return self._with_values(multiplier[..., None] * self._values)

    def _gram(self) -> LinearOperator:
        return self._with_values(self._values**2)

    def _explicit_inverse(self) -> LinearOperator:
        return self._inverse()

    def _over_diagonal(self, eps: float = EPS) -> tuple[Array, Update]:
        return self._diagonal(), Update(self._xp.zeros((self._rows, 0)), None, None)


def read_size(n: Size, name: str) -> Size:
    return n if n is None or (isinstance(n, str) and n.isidentifier()) else as_size(n, name)


class Identity(Diagonal):
    """The n-by-n identity, for each member of a batch. A free size makes it a placeholder.

    Examples
    --------
    >>> linalg.Identity(3, batch_shape=[2])
    Identity(shape=(2, 3, 3), dtype=float64, device=cpu)
    """

    def __init__(self, n: Size, batch_shape: ShapeLike = ()) -> None:
        n = read_size(n, "Identity: n")
        batch = read_shape(batch_shape, "Identity: batch_shape", may_be_partial=True)
        super().__init__(n=n, batch_shape=batch._dims)
        self._set_shape(n, n, {"batch_shape": batch})

    @property
    def _values(self) -> Array:
        return self._xp.broadcast_to(self._xp.ones(1, self.dtype), (*self.batch_shape, 1))

    def _inverse(self) -> LinearOperator:
        return self

    _gram = _inverse

    def _cholesky(self, eps: float) -> LinearOperator:
        return self

    def _select(self, selection: Selection) -> Self:
        return self._rebuild({"batch_shape": selection.take_shape(self.batch_shape)})


class ScaledIdentity(Diagonal):
    """`multiplier` times the n-by-n identity. The multiplier's shape is the batch.

    Examples
    --------
    >>> linalg.ScaledIdentity(3, [1, 2]).trace()
    array([3., 6.])
    """

    multiplier = Param()

    def __init__(self, n: Size, multiplier: ArrayLike, *, validate: bool = True) -> None:
        n = read_size(n, "ScaledIdentity: n")
        super().__init__(n=n, multiplier=multiplier, validate=validate)
        self._set_shape(n, n)

    @property
    def _values(self) -> Array:
        return self.multiplier[..., None]

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        return {"multiplier": g.diagonal().sum(axis=-1)}


class Diag(Diagonal):
    """The matrices whose diagonals lie along the last axis of `diag`.

    Examples
    --------
    >>> linalg.Diag([1, 2]) @ [3, 4]
    array([3., 8.])
    """

    diag = Param(rank=1, axes=[(ROWS, COLUMNS)])

    def __init__(self, diag: ArrayLike, *, validate: bool = True) -> None:
        super().__init__(diag=diag, validate=validate)
        self._set_shape(self.diag.shape[-1], self.diag.shape[-1])

    @property
    def _values(self) -> Array:
        return self.diag

    def _gradient(self, g: Cotangent, keys: Keys) -> Gradients:
        return {"diag": g.diagonal()}
