"""A normal vector `x`, given ``values = matrix @ x + e``.

It is written with the operators' public algebra, so it keeps their structure and can be traced.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.inputs import as_operand
from probops.arrays.matrices import concatenate, matvec, transposed
from probops.arrays.sparse import is_sparse
from probops.formula.domains import nonnegative
from probops.linalg import (
    Composition,
    Dense,
    Diag,
    LinearOperator,
    LowRank,
    LowRankUpdate,
    ScaledIdentity,
    Sparse,
    Sum,
)
from probops.linalg.conditioning.choice import blocks_of
from probops.linalg.factors.definiteness import DEFINITE
from probops.linalg.operators.dense import to_operator
from probops.linalg.operators.diagonal import Diagonal
from probops.linalg.operators.series import Stationary
from probops.linalg.sparse.matrices import is_sparse_kind
from probops.linalg.traced import methods
from probops.linalg.traced.blocks import TracedRegression
from probops.linalg.traced.forms import is_unstructured, terms_of
from probops.shapes import Size
from probops.shapes.spec import is_traced


def read_noise(owner: str, noise: Any, count: Size, validate: bool) -> LinearOperator:
    if isinstance(noise, LinearOperator) or is_sparse(noise):
        return to_operator(noise, f"{owner}: noise", validate)
    array = as_operand(noise, f"{owner}: noise").array
    if count != 1 and tuple(array.shape[-2:]) == (count, count):
        raise ValueError(
            f"{owner}: noise of shape {array.shape} could be a covariance or a batch of variances; "
            "pass linalg.Dense(noise) or linalg.Diag(noise)"
        )
    if validate:
        nonnegative._check(owner, "noise", {"noise": array})
    if not array.ndim:
        return ScaledIdentity(count, noise, validate=validate)
    own = Diag(noise, validate=validate)
    return (
        own._derive(ScaledIdentity, n=count, multiplier=own.diag[..., 0])
        if array.shape[-1] == 1
        else own
    )


def is_definite(op: LinearOperator) -> bool:
    """A traced one is taken to be, and gives NaN if it is not."""
    return op._is_traced or bool((op._xp.asarray(op._definiteness(op._eps)) == DEFINITE).all())


class Observation(NamedTuple):
    """In float64. Each method gives the change of the mean, and a matrix of the posterior."""

    matrix: LinearOperator
    noise: LinearOperator
    residuals: Array
    """The values less their prior mean."""

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.noise, Diagonal) and (
            isinstance(self.matrix, Diagonal) or is_sparse_kind(self.matrix)
        )

    @property
    def score(self) -> Array:
        return methods.product(self.matrix.T, methods.solve(self.noise, self.residuals))

    def information(self) -> LinearOperator:
        """What the values add to the precision."""
        a, weights = self.matrix, self.noise._inverse()
        if isinstance(a, Diagonal):
            return a @ weights @ a
        if self.is_sparse:
            return a._derive(Composition, operators=(a.T, weights, a))
        columns = _formed(a.T)
        if a._rows < a._columns:
            return a._derive(LowRank, u=columns @ _formed(weights.root()))
        return a._derive(
            Dense, matrix=_symmetric(columns @ methods.times(weights, transposed(columns)))
        )

    def of_covariance(self, cov: LinearOperator, owner: str) -> tuple[Array, LinearOperator]:
        if (
            all(isinstance(term, Stationary) for term in terms_of(cov))
            and (seen := self._chosen()) is not None
        ):
            return self._of_series(cov, seen, owner)
        if self.matrix._rows > cov._rows and is_definite(self.noise):
            return self._through_root(cov)
        return self._through_gain(cov, owner)

    def _chosen(self) -> Array | None:
        """The entries that the values are, if they are that with independent noise."""
        a = self.matrix
        if not self.is_sparse or a._is_traced or a.batch_shape:
            return None
        if isinstance(a, Diagonal):
            return np.arange(a._rows) if (a._values == 1).all() else None
        rows = a._on_host if isinstance(a, Sparse) else None
        is_choice = (
            rows is not None and (np.diff(rows.indptr) == 1).all() and (rows.data == 1).all()
        )
        return rows.indices if rows is not None and is_choice else None

    def _of_series(
        self, cov: LinearOperator, seen: Array, owner: str
    ) -> tuple[Array, LinearOperator]:
        """The values are further entries of the series, at times that it has already."""
        xp, size = cov._xp, cov._rows
        indices = xp.asarray(np.concatenate([np.arange(size), seen]))
        noise = cov._derive(Diag, diag=concatenate([xp.zeros(size), self.noise._diagonal()]))
        joint = cov._derive(
            Sum, operators=(*(term._restricted(indices) for term in terms_of(cov)), noise)
        )
        parts = xp.arange(size, len(indices)), xp.arange(size)
        is_deferred = joint._is_traced or is_traced(self.residuals)
        regression = (
            TracedRegression(joint, *parts) if is_deferred else blocks_of(joint).split(*parts)
        )
        _require_density(regression.observed, owner)
        return regression.shift(self.residuals), regression.remainder()

    def _through_root(self, cov: LinearOperator) -> tuple[Array, LinearOperator]:
        """With more values than entries, no matrix is as large as the values are many."""
        root = _formed(cov.root())
        inner = transposed(root) @ methods.times(self.information(), root)
        half = _over_root(
            root, cov._derive(Dense, matrix=_symmetric(inner) + cov._xp.eye(root.shape[-1]))
        )
        return matvec(half, matvec(transposed(half), self.score)), cov._derive(
            Dense, matrix=half @ transposed(half)
        )

    def _through_gain(self, cov: LinearOperator, owner: str) -> tuple[Array, LinearOperator]:
        columns, noise = _formed(self.matrix.T), _formed(self.noise)
        cross = methods.times(cov, columns)
        marginal = cov._derive(Dense, matrix=_symmetric(transposed(columns) @ cross + noise))
        _require_density(marginal, owner)
        gain = transposed(methods.times(marginal._inverse(), transposed(cross)))
        shift = matvec(gain, self.residuals)
        if not is_unstructured(cov) and 4 * self.matrix._rows <= cov._rows:
            signs = -cov._xp.ones(self.matrix._rows)
            return shift, cov._derive(
                LowRankUpdate, base=cov, u=_over_root(cross, marginal), diag_update=signs
            )
        # Joseph's form is a sum, where the usual one is a difference that may turn indefinite.
        kept = cov._xp.eye(cov._rows) - gain @ transposed(columns)
        whole = kept @ _formed(cov) @ transposed(kept) + gain @ noise @ transposed(gain)
        return shift, cov._derive(Dense, matrix=_symmetric(whole))


def _require_density(marginal: LinearOperator, owner: str) -> None:
    if marginal._checks():
        marginal._require_definiteness(DEFINITE, f"{owner}: the covariance of the values")


def _formed(op: LinearOperator) -> Array:
    return methods.stored(op, "observe")


def _symmetric(matrix: Array) -> Array:
    return matrix / 2 + transposed(matrix) / 2


def _over_root(columns: Array, op: LinearOperator) -> Array:
    """A factor of ``columns @ inverse(op) @ columns.T``."""
    return transposed(op.cholesky().solve(transposed(columns)))
