"""The covariance of a mixed model: diagonal noise, plus random effects with sparse designs.

It is solved by penalised least squares, whose matrix is sparse too (Bates et al. 2015).
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probops import linalg
from probops.arrays.devices import Array
from probops.arrays.matrices import dot
from probops.linalg.base import DENSE_LIMIT
from probops.linalg.factors.base import LogDet
from probops.linalg.factors.definiteness import DEFINITE, EPS, spectral_noise
from probops.linalg.sparse.matrices import (
    At,
    congruent,
    diagonal_matrix,
    each,
    from_entries,
    matrices_of,
    members_of,
    mirrored,
    times,
    total,
)
from probops.linalg.sparse.stored import StoredSparse
from probops.linalg.sparse.structure import Members, SparseBatch
from probops.runtime.caching import cached

if TYPE_CHECKING:
    from probops.linalg.operators.effects import Effects

# A standard deviation of 0 stands in as this share of the noise's. That changes no value, and the
# derivative by its variance is then a quotient of two such small numbers.
_VANISHING = 1e-30
# The parts of a term, by which it has cotangents. The last multiplies the inverse of a precision.
LEFT, CORE, RIGHT, MULTIPLIER = range(4)


class Term(NamedTuple):
    """``design @ basis @ diag(scales) @ inverse(penalty)``, times its mirror image."""

    owner: Effects | None
    design: Any
    basis: Any
    """Orthogonal."""
    scales: Array
    penalty: StoredSparse | None
    """By default the identity."""


def mixed_of(op: Any) -> SparseBatch | None:
    """If the noise is positive, and every core semidefinite."""
    terms, rest = [], op
    while isinstance(rest, linalg.operators.effects.Effects):
        if not rest._is_mirrored or not rest._base or not op.shape.size:
            return None
        terms.append(_terms_of(rest))
        is_nested = isinstance(rest._base, linalg.operators.effects.Effects)
        rest = rest._base if is_nested else rest._base._simplest()
    parts = rest._over_diagonal()
    if parts is None or not parts[1].is_semidefinite or not (parts[0] > 0).all():
        return None
    if parts[1].rank:
        identity = diagonal_matrix(np.ones(parts[1].rank))
        designs = matrices_of(op._derive(linalg.Dense, matrix=parts[1].left))
        terms.append(each(partial(_by_eigenvalues, None, core=identity), designs))
    if any(term is None for own in terms for term in own.flat):
        return None
    members = each(lambda noise, *own: Mixed(noise, own), members_of(parts[0], 1), *terms)
    is_solvable = all(own.system.has_pivots for own in members.flat)
    return op._derive(SparseBatch, members=Members(members)) if is_solvable else None


def _terms_of(op: Effects) -> Array:
    u, core, _ = op._effect
    if op._precision is None:
        return each(partial(_by_eigenvalues, op), matrices_of(u), matrices_of(core))

    def by_precision(design: Any, precision: Any, multiplier: float) -> Term | None:
        ones, penalty = np.ones(design.shape[1]), StoredSparse(precision)
        if not (multiplier >= 0 and penalty.definiteness(EPS) == DEFINITE):
            return None
        return Term(op, design, diagonal_matrix(ones), ones * multiplier**0.5, penalty)

    precision, multiplier = op._precision
    return each(by_precision, matrices_of(u), matrices_of(precision), members_of(multiplier, 0))


def _by_eigenvalues(owner: Effects | None, design: Any, core: Any) -> Term | None:
    """Those of each block that the core falls into, a batch for each size of block."""
    from scipy.sparse.csgraph import connected_components

    eps = EPS if owner is None else owner._eps
    if not np.isfinite(core.data).all() or not StoredSparse(core).is_symmetric(eps):
        return None
    labels = connected_components(core, directed=False)[1]
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    if not len(labels) or (sizes**2).sum() > DENSE_LIMIT:
        return None
    variances, entries = np.empty(len(labels)), []
    for size in np.unique(sizes):
        blocks = order[sizes[labels[order]] == size].reshape(-1, size)
        rows, columns = (
            own.ravel() for own in np.broadcast_arrays(blocks[..., None], blocks[:, None])
        )
        values, vectors = np.linalg.eigh(np.reshape(core[rows, columns], (-1, size, size)))
        if (values < -spectral_noise(values, eps)).any():
            return None
        variances[blocks] = np.maximum(values, 0)
        entries.append((vectors.ravel(), rows, columns))
    vectors, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    basis = from_entries(vectors, rows, columns, core.shape)
    return Term(owner, design, basis, np.sqrt(variances), None)


class Mixed:
    """``diag(noise) + w @ inverse(penalty) @ w.T``, where `w` is 0 in rows that are not seen."""

    def __init__(self, noise: Array, terms: Sequence[Term], is_seen: Array | None = None) -> None:
        from scipy.sparse import block_diag, hstack

        self.n, self.terms = len(noise), terms
        self.noise = noise if is_seen is None else np.where(is_seen, noise, 1)
        self.rotated = hstack([own.design @ own.basis for own in terms], format="csr")
        if is_seen is not None:
            self.rotated = diagonal_matrix(is_seen) @ self.rotated
        self.divided = diagonal_matrix(1 / self.noise) @ self.rotated
        self.gram = (self.rotated.T @ self.divided).tocsr()
        least = _VANISHING / np.sqrt(self.gram.diagonal().max(initial=1 / self.noise.min()))
        self.scales = np.maximum(np.concatenate([term.scales for term in terms]), least)
        penalties = [
            own.penalty.matrix if own.penalty else diagonal_matrix(np.ones(len(own.scales)))
            for own in terms
        ]
        self.penalty, outer = block_diag(penalties, format="csr"), diagonal_matrix(self.scales)
        self.system = StoredSparse(
            total([self.penalty, outer @ self.gram @ outer]), is_mirrored=True
        )

    @cached
    def logdet(self) -> LogDet:
        priors = sum(own.penalty.logdet.logabsdet for own in self.terms if own.penalty)
        sign, size = self.system.logdet
        return LogDet(sign, size + np.log(self.noise).sum() - priors)

    def _effects(self, rows: Array) -> Array:
        """Their conditional means, over their scales."""
        return self.system.solve((rows @ self.divided) * self.scales)

    def _fitted(self, effects: Array) -> Array:
        return (effects * self.scales) @ self.rotated.T

    def product(self, rows: Array) -> Array:
        loads = (rows @ self.rotated) * self.scales
        return rows * self.noise + self._fitted(StoredSparse(self.penalty).solve(loads))

    def solve(self, rows: Array) -> Array:
        return (rows - self._fitted(self._effects(rows))) / self.noise

    def inv_quad(self, rows: Array) -> Array:
        """The penalised sum of squares, in which nothing cancels."""
        effects = self._effects(rows)
        residuals = rows - self._fitted(effects)
        return dot(residuals, residuals / self.noise) + dot(effects, effects @ self.penalty)

    def is_symmetric(self, eps: float) -> bool:
        return True

    def definiteness(self, eps: float) -> int:
        return DEFINITE

    def _posterior(self, rows: Array, columns: Array) -> Array:
        """Entries of the covariance of the effects, given the data."""
        return self.system.inverse_at(rows, columns) * self.scales[rows] * self.scales[columns]

    def inverse_at(self, rows: Array, columns: Array) -> Array:
        explained = congruent(self._posterior, self.divided)
        return (rows == columns) / self.noise[rows] - explained(rows, columns)

    def masked(self, is_seen: Array) -> Mixed:
        return Mixed(self.noise, self.terms, is_seen)

    def predicted(self, masked: Mixed, rows: Array) -> Array:
        return (masked._effects(rows) * masked.scales) @ self.rotated.T

    def variances_at(self, masked: Mixed, gaps: Array) -> Array:
        return self.noise[gaps] + congruent(masked._posterior, self.rotated)(gaps, gaps)

    def term_of(self, op: Any) -> int | None:
        """Its position, if that operator's update is one of the terms."""
        parts = getattr(op, "_effect", ())
        for index, term in enumerate(self.terms if parts else ()):
            if term.owner and all(
                a._equals(b) for a, b in zip(parts, term.owner._effect, strict=True)
            ):
                return index
        return None

    def by_part(self, index: int, position: int) -> At:
        """The derivative of the log determinant by a term's left factor, core or right factor."""
        term, start = self.terms[index], sum(len(own.scales) for own in self.terms[:index])
        if position in (LEFT, RIGHT):
            # The inverse times the design and the core, which is the effects' gain.
            gain = mirrored(times(lambda i, j: self._posterior(i + start, j), self.divided.T))
            return times(gain, term.basis.T)
        if (penalty := term.penalty) and position == CORE:
            # By the precision, of which the core is the inverse.
            return lambda i, j: (
                self.system.inverse_at(i + start, j + start) - penalty.inverse_at(i, j)
            )
        product = times(self._posterior, self.gram)

        def rotated(rows: Array, columns: Array) -> Array:
            """The design's own quadratic form in the inverse, times the core, is `product`."""
            rows, columns = rows + start, columns + start
            is_larger = self.scales[rows] >= self.scales[columns]
            rows, columns = np.where(is_larger, rows, columns), np.where(is_larger, columns, rows)
            return product(rows, columns) / self.scales[rows] / self.scales[rows]

        return congruent(rotated, term.basis)
