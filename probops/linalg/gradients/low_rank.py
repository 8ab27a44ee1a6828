"""Derivatives of ``base + u @ C @ v.T``.

None passes through a root of ``C``, so a variance of exactly 0 still has its gradient.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from probops.arrays.devices import Array
from probops.arrays.matrices import decompose, diagonal_of, dot, largest, transposed
from probops.linalg.factors.base import FunctionFactor
from probops.linalg.factors.definiteness import EPS
from probops.linalg.factors.update import Update
from probops.linalg.factors.woodbury import MOST_CANCELLATION, Woodbury
from probops.linalg.gradients.cotangents import Cotangent, Outer, Total
from probops.linalg.gradients.pullbacks import Gradients, Inverted, Keys, pull_part
from probops.runtime.caching import cached

if TYPE_CHECKING:
    from probops.linalg.operators.low_rank import Updated


def update_gradient(op: Updated, g: Cotangent, keys: Keys) -> Gradients:
    gradients = {} if op._base is None else pull_part("base", op._base, g, keys)
    if "u" in keys:
        product = g.times(op._right)
        gradients["u"] = op._weighted(product) if op.core is None else product @ transposed(op.core)
        if op.v is None:
            mirrored = product if g.is_symmetric else g.T.times(op.u)
            gradients["u"] = gradients["u"] + op._weighted(mirrored)
    if "v" in keys:
        gradients["v"] = op._weighted(g.T.times(op.u))
    if "diag_update" in keys:
        gradients["diag_update"] = diagonal_of(g.form(op.u, op._right))
    if "core" in keys:
        inner = g.form(op.u, op._right)
        gradients["core"] = g.evened(inner) if op.v is None else inner
    return gradients


def inverted_update(op: Updated) -> Cotangent:
    if parts := op._over_diagonal():
        return _OverDiagonal(op, *parts)
    whole = Inverted(op)
    # The base may have been too near singular to solve through.
    if not isinstance(op._factor, FunctionFactor):
        return whole
    # With A = B + L R', the inverse of A is that of B less B^-1 L R' A^-1.
    base, update = op._split()
    assert base is not None
    left, right = update.sides()
    sides = -whole.times(right), Inverted(base).transposed_times(left)
    return Total([base._inverted(), Outer(*sides, whole.is_symmetric)])


class _OverDiagonal(Inverted):
    """Through Woodbury's identity where that is accurate (`is_plain`), and otherwise by solves."""

    def __init__(self, op: Updated, d: Array, update: Update) -> None:
        super().__init__(op)
        self.xp, self.d, self.w = op._xp, d, update.left
        self.solver: Any = op._factor
        self.is_plain = isinstance(self.solver, Woodbury) and self.solver.can_solve
        self.is_stiff = (
            not self.is_plain
            and update.right is None
            and bool((dot(self.w, self.w) > MOST_CANCELLATION * abs(d)).any())
        )

    @cached
    def gain(self) -> Array:
        """The solution for `w`."""
        return self.solver.solve_factor()

    def diagonal(self) -> Array:
        return (1 - dot(self.gain, self.w)) / self.d if self.is_plain else super().diagonal()

    def times(self, matrix: Array) -> Array:
        """The part of a column that lies in the update's span is solved without a subtraction.

        A solve would divide the rounding of that part by the diagonal.
        """
        if matrix is self.w and (self.is_plain or self.is_stiff):
            return self.gain
        if self.is_plain:
            divided = matrix / self.d[..., None]
            return divided - self.gain @ (transposed(self.w) @ divided)
        if not self.is_stiff:
            return super().times(matrix)
        units, pseudoinverse = self._span
        shares = pseudoinverse @ matrix
        shares = shares + pseudoinverse @ (matrix - self.w @ shares)
        rest = matrix - self.w @ shares
        noise = 16 * EPS * largest(abs(self.w) @ abs(shares) / units, -2)
        is_inside = largest(rest / units, -2) <= noise
        if is_inside.all():
            return self.gain @ shares
        return self.gain @ shares + super().times(self.xp.where(is_inside[..., None, :], 0, rest))

    @cached
    def _span(self) -> tuple[Array, Array]:
        """The rows' units, and the map from a column to its least-squares shares of the factor."""
        xp = self.xp
        units = xp.sqrt(abs(self.d) + dot(self.w, self.w))[..., None]
        sizes = largest(self.w / units, -2)[..., None, :]
        sizes = xp.where(sizes > 0, sizes, 1)
        left, values, right = decompose("svd", self.w / units / sizes)
        is_kept = values > EPS**0.5 * largest(values)[..., None]
        left = left * xp.where(is_kept, 1 / values, 0)[..., None, :]
        return units, transposed((left / units) @ (right / sizes))
