"""The low-rank part of an operator, in the form that factorisations start from."""

from __future__ import annotations

from typing import NamedTuple

from probops.backend.devices import Array, namespace
from probops.backend.matrices import concatenate, decompose, largest, transposed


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
        return (
            namespace(self.left).ones(self.rank, self.left.dtype)
            if self.signs is None
            else self.signs
        )

    def sides(self) -> tuple[Array, Array]:
        """``a`` and ``b`` such that the update is ``a @ b.T``."""
        left = self.left if self.signs is None else self.left * self.signs[..., None, :]
        return left, self.left if self.right is None else self.right

    def balanced(self) -> tuple[Array, Array]:
        """`sides`, with each pair of columns of one size, or both zero."""
        a, b = self.sides()
        xp = namespace(a)
        ratio = (xp.sqrt(largest(b, -2)) / xp.sqrt(largest(a, -2)))[..., None, :]
        is_void = (largest(a, -2) == 0) | (largest(b, -2) == 0)
        return xp.where(is_void[..., None, :], 0, a * ratio), xp.where(
            is_void[..., None, :], 0, b / ratio
        )

    def joined(self, other: Update) -> Update:
        if self.right is None and other.right is None:
            signs = concatenate([self.all_signs(), other.all_signs()])
            return Update.signed(concatenate([self.left, other.left], 2), signs)
        left, right = (
            concatenate(list(pair), 2) for pair in zip(self.sides(), other.sides(), strict=True)
        )
        return Update(left, None, right)

    def _compressed(self) -> tuple[Array, Array, Array]:
        """Orthonormal ``q`` and small ``m`` with the update ``q @ m @ q.T``, and its size."""
        q, r = decompose("qr", concatenate(list(self.balanced()), 2))
        return q, r[..., : self.rank] @ transposed(r[..., self.rank :]), largest(r, (-2, -1)) ** 2

    def is_symmetric(self, eps: float) -> Array:
        _, middle, size = self._compressed()
        return largest(middle - transposed(middle), (-2, -1)) <= 256 * eps * size

    def symmetrised(self) -> Update:
        q, middle, size = self._compressed()
        values, vectors = decompose("eigh", middle / 2 + transposed(middle) / 2)
        xp = namespace(q)
        values = xp.where(abs(values) <= 2.0**-48 * size[..., None], 0, values)
        return Update.signed(
            q @ (vectors * xp.sqrt(abs(values))[..., None, :]), xp.where(values < 0, -1.0, 1.0)
        )
