"""The low-rank part of an operator, in the form that factorisations start from."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, namespace
from probops.arrays.matrices import concatenate, decompose, dot, largest, symmetric_part, transposed
from probops.linalg.factors.definiteness import EPS

# Up to this rank, an update of however small a matrix costs less than the calls that handle it.
_SMALL_RANK = 64


class Update(NamedTuple):
    """``left @ diag(signs) @ right.T``. Without `right` it is symmetric: `left` serves twice.

    Without `signs` they are all positive, so an update with neither is semidefinite.
    """

    left: Array
    signs: Array | None
    right: Array | None

    @classmethod
    def signed(cls, left: Array, signs: Array) -> Update:
        return cls(left, signs.astype(left.dtype) if (signs < 0).any() else None, None)

    @property
    def rank(self) -> int:
        return self.left.shape[-1]

    @property
    def is_semidefinite(self) -> bool:
        return self.signs is None and self.right is None

    def all_signs(self) -> Array:
        if self.signs is None:
            return namespace(self.left).ones(self.rank, self.left.dtype)
        return self.signs

    def sides(self) -> tuple[Array, Array]:
        """``a`` and ``b`` such that the update is ``a @ b.T``."""
        left = self.left if self.signs is None else self.left * self.signs[..., None, :]
        return left, self.left if self.right is None else self.right

    def balanced(self) -> tuple[Array, Array]:
        """`sides`, with each pair of columns of one size, or both zero."""
        a, b = self.sides()
        xp = namespace(a)
        size_a, size_b = largest(a, -2)[..., None, :], largest(b, -2)[..., None, :]
        ratio, is_void = xp.sqrt(size_b) / xp.sqrt(size_a), (size_a == 0) | (size_b == 0)
        return xp.where(is_void, 0, a * ratio), xp.where(is_void, 0, b / ratio)

    def joined(self, other: Update) -> Update:
        if self.right is None and other.right is None:
            signs = concatenate([self.all_signs(), other.all_signs()])
            return Update.signed(concatenate([self.left, other.left], 2), signs)
        (a, b), (c, d) = self.sides(), other.sides()
        return Update(concatenate([a, c], 2), None, concatenate([b, d], 2))

    def trimmed(self) -> Update:
        """With n columns for each sign, once it has over 3 n, so that the QR is seldom due.

        Nothing is squared or subtracted, so a base far smaller than the update still counts.
        """
        n = max(side.shape[-2] for side in self.sides())
        if self.rank <= max(3 * n, _SMALL_RANK):
            return self
        xp, dtype = namespace(self.left), self.left.dtype
        if self.right is not None:
            a, b = (cast(side, FLOAT64) for side in self.balanced())
            q, r = decompose("qr", transposed(b))
            return Update(cast(a @ q, dtype), None, cast(transposed(r), dtype))
        signs = [1.0] if self.signs is None else [1.0, -1.0]
        parts = (self.left * (self.all_signs() == sign)[..., None, :] for sign in signs)
        roots = [transposed(decompose("qr", cast(transposed(p), FLOAT64))[1]) for p in parts]
        return Update.signed(cast(concatenate(roots, 2), dtype), xp.asarray(np.repeat(signs, n)))

    def _compressed(self) -> tuple[Array, Array, Array]:
        """``q`` and small ``m`` with the update ``q @ m @ q.T``, and the size of ``m``'s terms.

        With each row in its own unit ``q`` is orthonormal, so no row drowns in another's rounding.
        """
        a, b = self.sides()
        xp = namespace(a)

        def in_units(units: Array) -> Array:
            divisors = xp.where(units > 0, units, 1)
            return concatenate(list(Update(a / divisors, None, b / divisors).balanced()), 2)

        def widest() -> Array:
            return largest(concatenate(list(self.balanced()), 2))[..., None]

        # The diagonal's terms give the units, unless they are small beside the other entries'.
        units = xp.sqrt(dot(abs(a), abs(b)))[..., None]
        if not (units > 0).all():
            units = xp.where(units > 0, units, widest())
        sides = in_units(units)
        if not (is_even := xp.asarray(largest(sides, (-2, -1)) <= 32)).all():
            units = xp.where(is_even[..., None, None], units, widest())
            sides = in_units(units)
        q, r = decompose("qr", sides)
        middle = r[..., : self.rank] @ transposed(r[..., self.rank :])
        return units * q, middle, largest(r, (-2, -1)) ** 2

    def is_symmetric(self, eps: float) -> Array:
        _, middle, size = self._compressed()
        return largest(middle - transposed(middle), (-2, -1)) <= 256 * eps * size

    def symmetrised(self) -> Update:
        q, middle, size = self._compressed()
        values, vectors = decompose("eigh", symmetric_part(middle))
        xp = namespace(q)
        values = xp.where(abs(values) <= 16 * EPS * size[..., None], 0, values)
        root = vectors * xp.sqrt(abs(values))[..., None, :]
        return Update.signed(q @ root, xp.where(values < 0, -1.0, 1.0))
