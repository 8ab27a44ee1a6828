"""A diagonal plus a low-rank matrix, reduced to a small one by orthogonal transformations.

Woodbury's identity divides by the diagonal, so one tiny entry ruins it even where the whole matrix
is well conditioned. Here the k rows whose update most outweighs their diagonal are set aside
undivided. If any more are tiny, the whole matrix is ill conditioned too. The other rows are scaled
so that their diagonal is a sign, and one QR for each sign gives an orthonormal ``Q`` with

    A = S (J (I - Q Q') + Q M Q') S,

where ``S`` holds the scales, ``J`` the signs, and ``M`` has a few times k rows. Each QR runs on its
rows below a block of zero rows. These *ghost* rows take up the columns of ``Q`` that dependent
factors leave free, so no column strays into rows of another sign. All of it costs O(n k^2).
"""

from __future__ import annotations

from functools import partial

import numpy as np

from probops.arrays.devices import Array, namespace
from probops.arrays.matrices import (
    by_columns,
    concatenate,
    decompose,
    determinant_sign,
    diagonal_matrix,
    diagonal_of,
    dot,
    largest,
    matvec,
    solve_triangular,
    symmetric_part,
    transposed,
)
from probops.linalg.factors.base import Factor, LogDet
from probops.linalg.factors.definiteness import DEFINITE, EPS, INDEFINITE, SEMIDEFINITE, Eigenvalues
from probops.linalg.factors.dense import Cholesky
from probops.linalg.factors.scaling import lengths
from probops.linalg.factors.update import Update


class Reduction(Factor):
    def __init__(self, d: Array, update: Update) -> None:
        xp = self.xp = namespace(d)
        k, n = update.rank, d.shape[-1]
        factors = update.left if update.right is None else concatenate(list(update.balanced()), 2)
        batch = np.broadcast_shapes(d.shape[:-1], factors.shape[:-2], update.all_signs().shape[:-1])
        d = xp.broadcast_to(d, (*batch, n))
        length, root = lengths(factors), xp.sqrt(abs(d))

        aside = xp.arange(n)[:, None] == _dominated_rows(d, length / root, k)[..., None, :]
        is_aside = aside.any(axis=-1)
        whole = lengths(xp.stack(xp.broadcast_arrays(root, length), axis=-1))
        size = xp.where(is_aside | (d == 0), whole, root)
        self.scales = xp.where(size == 0, 1, size)
        self.signs = xp.where(is_aside, 0, xp.sign(d))
        self.has_zero_row = ((d == 0) & ~is_aside).any(axis=-1)
        self.negatives = (self.signs < 0).sum(axis=-1)

        bases, ghosts, levels = [aside.astype(d.dtype)], [], []
        coordinates = [transposed(factors) @ (bases[0] / self.scales[..., None])]
        for sign in (1, -1, 0):
            belongs = (xp.sign(d) == sign) & ~is_aside
            if sign == 1 or belongs.any():
                ghost, basis, triangle = _orthogonalise(factors, belongs / self.scales)
                bases.append(basis)
                ghosts.append(ghost)
                coordinates.append(transposed(triangle))
                level = xp.where(belongs.any(axis=-1), float(sign), 1.0)
                levels.append(xp.broadcast_to(level[..., None], (*batch, factors.shape[-1])))
        self.basis = concatenate(bases, 2)
        self.ghost_signs = concatenate(levels)
        self.ghosts = _block_diagonal(ghosts, aside.shape[-1])
        own = matvec(transposed(bases[0]), d / self.scales / self.scales)
        self.levels = concatenate([xp.zeros_like(own), self.ghost_signs])

        diagonal = concatenate([own, self.ghost_signs])
        rows = self.factor_rows = transposed(concatenate(coordinates, 2))
        self.small: _Squares | _Spectral
        if update.is_semidefinite and not (d < 0).any():
            self.small = _Squares(diagonal, rows, may_be_singular=(d == 0).any(axis=-1))
        elif update.right is None:
            self.small = _Spectral(diagonal, Update(rows, update.signs, None))
        else:
            self.small = _Spectral(diagonal, Update(rows[..., :k], None, rows[..., k:]))

    @property
    def logdet(self) -> LogDet:
        flips = self.negatives + (self.ghost_signs < 0).sum(axis=-1)
        outer = LogDet(1 - 2.0 * (flips % 2), 2 * self.xp.log(self.scales).sum(axis=-1))
        return outer.times(self.small.logdet).zero_where(self.has_zero_row)

    def _project(self, vectors: Array) -> tuple[Array, Array, Array]:
        """The coordinates in ``Q``, and what is left in the real rows and in the ghost rows."""
        rest = vectors / self.scales
        inside, ghost = 0, None
        for _ in range(2):  # The second pass removes what the first one's rounding left.
            more = matvec(transposed(self.basis), rest)
            if ghost is not None:
                more = more + matvec(transposed(self.ghosts), ghost)
            rest = rest - matvec(self.basis, more)
            ghost = (0 if ghost is None else ghost) - matvec(self.ghosts, more)
            inside = inside + more
        return inside, rest, ghost

    def solve(self, vectors: Array) -> Array:
        inside, rest, _ = self._project(vectors)
        return (matvec(self.basis, self.small.solve(inside)) + self.signs * rest) / self.scales

    def solve_factor(self) -> Array:
        """The solution for a symmetric update's own factor, which lies wholly in ``Q``."""
        if isinstance(self.small, _Squares):
            inside = self.small.solve_factor()
        else:
            inside = by_columns(self.small.solve, self.levels.shape[:-1], self.factor_rows)
        return (self.basis @ inside) / self.scales[..., None]

    def inv_quad(self, vectors: Array) -> Array:
        inside, rest, ghost = self._project(vectors)
        outside = dot(self.signs * rest, rest) + dot(self.ghost_signs * ghost, ghost)
        return self.small.inv_quad(inside) + outside

    def definiteness(self, eps: float) -> Array:
        """Of a symmetric matrix. More than k negative entries cannot all be lifted."""
        levels = self.xp.minimum(self.small.definiteness(eps), DEFINITE - self.has_zero_row)
        return self.xp.where(self.negatives > 0, INDEFINITE, levels)

    def inverse(self) -> tuple[Array, Array, Array]:
        """The inverse's diagonal base, factor and core."""
        units = self.xp.eye(self.levels.shape[-1])
        inverse = by_columns(self.small.solve, self.levels.shape[:-1], units)
        core = inverse - diagonal_matrix(self.levels)
        if self.small.is_symmetric:
            core = symmetric_part(core)
        return self.signs / self.scales**2, self.basis / self.scales[..., None], core

    def root(self, eps: float) -> tuple[Array, Array, Array, Array]:
        """``d``, ``u``, ``v`` and ``rest`` such that ``[diag(d) + u @ v.T, rest]`` is a root."""
        core = self.small.root(eps) - diagonal_matrix(self.levels)
        u = self.scales[..., None] * (self.basis @ core)
        return self.scales * self.xp.sqrt(self.signs), u, self.basis, u @ transposed(self.ghosts)


def _dominated_rows(d: Array, ratios: Array, k: int) -> Array:
    """The rows to set aside. A few negative entries join them: the whole may yet be definite."""
    xp = namespace(d)
    urgency = xp.where(d == 0, np.inf, ratios)
    is_negative = d < 0
    if is_negative.any():
        are_few = is_negative.sum(axis=-1, keepdims=True) <= k
        urgency, k = xp.where(is_negative & are_few, np.inf, urgency), 2 * k
    if k >= d.shape[-1]:
        return xp.broadcast_to(xp.arange(d.shape[-1]), d.shape)
    return xp.argpartition(-urgency, k, axis=-1)[..., :k]


def _orthogonalise(factors: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The ghost rows of ``Q``, its real rows, and ``R``, for the factors with weighted rows."""
    xp, (n, width) = namespace(factors), factors.shape[-2:]
    stacked = xp.zeros((*weights.shape[:-1], width + n, width))
    xp.multiply(factors, weights[..., None], out=stacked[..., width:, :])
    q, r = decompose("qr", stacked)
    return q[..., :width, :].copy(), q[..., width:, :], r


def _block_diagonal(blocks: list[Array], offset: int) -> Array:
    """Equal square blocks down a diagonal that starts `offset` columns in."""
    *batch, size, _ = blocks[0].shape
    result = namespace(blocks[0]).zeros((*batch, size * len(blocks), offset + size * len(blocks)))
    for i, block in enumerate(blocks):
        result[..., i * size : (i + 1) * size, offset + i * size : offset + (i + 1) * size] = block
    return result


class _Squares(Cholesky):
    """``diag(d) + w @ w.T`` with ``d >= 0``, factorised from its root, so nothing is squared."""

    is_symmetric = True

    def __init__(self, d: Array, w: Array, may_be_singular: Array) -> None:
        self.xp = namespace(d)
        root = concatenate([w, diagonal_matrix(self.xp.sqrt(d))], 2)
        q, r = decompose("qr", transposed(root))
        super().__init__(transposed(r))
        self.whitened = transposed(q[..., : w.shape[-1], :])
        is_lost = abs(diagonal_of(self.lower)) <= 4 * root.shape[-1] * EPS * largest(root)
        self.is_singular = may_be_singular & is_lost.any(axis=-1)

    @property
    def logdet(self) -> LogDet:
        return super().logdet.zero_where(self.is_singular)

    def solve_factor(self) -> Array:
        """The solution for `w`. The QR spares it the first substitution, which cancels."""
        solve = partial(solve_triangular, transposed(self.lower), lower=False)
        return by_columns(solve, self.lower.shape[:-2], self.whitened)

    def definiteness(self, eps: float) -> Array:
        return self.xp.where(self.is_singular, SEMIDEFINITE, DEFINITE)

    def root(self, eps: float) -> Array:
        return self.lower


class _Spectral(Factor):
    """Any small ``diag(d) + update``, scaled by the size that each row has before it cancels."""

    def __init__(self, d: Array, update: Update) -> None:
        xp = namespace(d)
        left, right = update.sides()
        size = abs(d) + xp.sqrt(dot(left, left) * dot(right, right))
        # Where the diagonal is 0, a row much shorter than 1 is only the rounding of the QR.
        self.scales = xp.sqrt(xp.where(d == 0, xp.maximum(size, 1), size))
        matrix = diagonal_matrix(d) + left @ transposed(right)
        matrix = matrix / self.scales[..., None] / self.scales[..., None, :]
        self.is_symmetric = update.right is None
        if self.is_symmetric:
            self.values, self.left = decompose("eigh", matrix)
            self.right, self.sign = transposed(self.left), xp.sign(self.values).prod(axis=-1)
        else:
            self.left, self.values, self.right = decompose("svd", matrix)
            self.sign = determinant_sign(matrix)
        noise = 4 * EPS * xp.maximum(largest(self.values), self.values.shape[-1] ** 0.5)
        self.spectrum = Eigenvalues(self.values, noise[..., None])

    @property
    def logdet(self) -> LogDet:
        size = LogDet.of_pivots(self.values * self.scales**2).logabsdet
        return LogDet(self.sign, size).zero_where(self.spectrum.is_singular())

    def solve(self, vectors: Array) -> Array:
        inner = matvec(transposed(self.left), vectors / self.scales) / self.values
        return matvec(transposed(self.right), inner) / self.scales

    def definiteness(self, eps: float) -> Array:
        return self.spectrum.definiteness(eps)

    def root(self, eps: float) -> Array:
        return self.scales[..., None] * self.left * self.spectrum.roots(eps)[..., None, :]
