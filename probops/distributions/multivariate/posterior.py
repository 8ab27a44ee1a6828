"""A normal vector `x`, given ``values = matrix @ x + e``.

It is written with the operators' public algebra, so it keeps their structure and can be traced.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.inputs import as_operand
from probops.arrays.matrices import decompose, largest, matvec, symmetric_part, transposed
from probops.arrays.sparse import is_sparse
from probops.formula.domains import nonnegative
from probops.linalg import (
    Composition,
    Dense,
    Diag,
    Identity,
    LinearOperator,
    LowRank,
    LowRankUpdate,
    ScaledIdentity,
)
from probops.linalg.factors.definiteness import DEFINITE, EPS, SEMIDEFINITE, last_bits
from probops.linalg.operators.conditional import Indices
from probops.linalg.operators.dense import to_operator
from probops.linalg.operators.diagonal import Diagonal
from probops.linalg.operators.singular import on_range
from probops.linalg.operators.smoothed import Smoothed
from probops.linalg.sparse.matrices import is_sparse_kind, matrices_of
from probops.linalg.traced import methods
from probops.linalg.traced.forms import is_structure, is_unstructured, terms_of
from probops.shapes import Size
from probops.shapes.spec import is_traced

if TYPE_CHECKING:
    from probops.distributions.multivariate.normal import MultivariateNormal


def read_noise(owner: str, noise: Any, count: Size, validate: bool) -> LinearOperator:
    if isinstance(noise, LinearOperator) or is_sparse(noise):
        return to_operator(noise, f"{owner}: noise", validate)
    array = as_operand(noise, f"{owner}: noise").array
    if count not in (1, None) and tuple(array.shape[-2:]) == (count, count):
        raise ValueError(
            f"{owner}: noise of shape {array.shape} could be a covariance or a batch of variances; "
            "pass linalg.Dense(noise) or linalg.Diag(noise)"
        )
    if validate:
        nonnegative._check(owner, "noise", {"noise": array})
    if not array.ndim:
        return ScaledIdentity(count, noise, validate=validate)
    own = Diag(noise, validate=validate)
    if array.shape[-1] == 1:
        return own._derive(ScaledIdentity, n=count, multiplier=own.diag[..., 0])
    return own


def is_definite(op: LinearOperator) -> bool:
    """A traced one is taken to be, and gives NaN if it is not."""
    return op._is_traced or bool((op._xp.asarray(op._definiteness(op._eps)) == DEFINITE).all())


def posterior(prior: MultivariateNormal, data: Observation, owner: str) -> MultivariateNormal:
    cov = prior._given_matrix._precise
    precision = prior._operator._precise if prior._form == "precision" else prior._precision
    if (
        isinstance(cov, Diagonal)
        and (data.is_sparse or data.matrix._rows > cov._rows)
        and is_definite(cov)
    ):
        precision = cov._inverse()
    if precision and is_definite(data.noise):
        precision = precision + data.information()
        is_flat = prior.singular and not is_definite(precision)
        shift = methods.solve(on_range(precision, True) if is_flat else precision, data.score)
        arguments = {"precision": precision._at(prior._placement), "singular": is_flat}
    elif prior._form == "precision" and prior._range and (prior._is_traced or prior._nullity.any()):
        return _constrained(prior, data, owner)
    else:
        prior._require(SEMIDEFINITE)
        shift, cov = data.of_covariance(cov, owner)
        arguments = {"cov": without_rounding(prior, cov)._at(prior._placement), **prior._flag}
    return prior._derive(type(prior), loc=prior._narrowed(prior._centre + shift), **arguments)


def _constrained(prior: MultivariateNormal, data: Observation, owner: str) -> MultivariateNormal:
    """A flat prior under exact values. Seeing those with noise first changes nothing in the end."""
    xp, noise = prior._placement.xp, data.noise
    if isinstance(noise, Diagonal) and not noise.batch_shape:
        is_exact = noise._diagonal() == 0
        padded = noise._derive(Diag, diag=noise._diagonal() + is_exact)
        proper = posterior(prior, data._replace(noise=padded), owner)
        if not proper.singular:
            rows = noise._derive(Dense, matrix=transposed(_formed(data.matrix.T)[..., is_exact]))
            residuals = data.residuals[..., is_exact] - methods.product(
                rows, proper._centre - xp.asarray(prior._centre, float)
            )
            exact = Observation(rows, noise._derive(Diag, diag=xp.zeros(rows._rows)), residuals)
            return posterior(proper, exact, owner)
    raise ValueError(
        f"{owner}: with a singular precision, a noise of 0 must be diagonal and have no batch, "
        "and the values must leave no direction flat; give them a small noise"
    )


def without_rounding(prior: MultivariateNormal, cov: LinearOperator) -> LinearOperator:
    """A singular normal judges its rank by its own size, and what is left may be all rounding."""
    if not prior.singular or type(cov) is not Dense or cov._is_traced or prior._is_traced:
        return cov
    size = largest(prior._matrix._precise._diagonal())[..., None]
    values, vectors = decompose("eigh", cov.matrix)
    values = cov._xp.where(values > last_bits(prior._matrix._eps) * prior._size * size, values, 0)
    return cov._derive(
        Dense, matrix=symmetric_part(vectors * values[..., None, :] @ transposed(vectors))
    )


class Observation(NamedTuple):
    """What `observe` was given, in float64."""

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
            Dense, matrix=symmetric_part(columns @ methods.times(weights, transposed(columns)))
        )

    def of_covariance(self, cov: LinearOperator, owner: str) -> tuple[Array, LinearOperator]:
        """The change of the mean and the posterior's covariance, by one of three methods."""
        prior = cov.operator if isinstance(cov, Smoothed) else cov
        has_structure = any(map(is_structure, terms_of(prior)))
        if has_structure and (measured := self._measured()) is not None and is_definite(self.noise):
            return self._smoothed(cov, measured)
        if self.matrix._rows > cov._rows and is_definite(self.noise):
            return self._through_root(cov)
        return self._through_gain(cov, owner)

    def _measured(self) -> Array | None:
        """The entries that the values are, if they are that with independent noise."""
        a = self.matrix
        if not self.is_sparse or a._is_traced or a.batch_shape or not a._rows:
            return None
        rows = matrices_of(a)[()]
        return (
            rows.indices if (np.diff(rows.indptr) == 1).all() and (rows.data == 1).all() else None
        )

    def _smoothed(self, cov: LinearOperator, measured: Array) -> tuple[Array, LinearOperator]:
        """Measurements of one entry, and those of an earlier call, add their precisions."""
        weights = methods.product(self.matrix.T, 1 / self.noise._diagonal())
        if isinstance(cov, Smoothed):
            weights = weights + cov._spread_out(1 / cov.noise)
            measured = np.concatenate([measured, cov.measured.array])
            cov = cov.operator
        measured = np.unique(measured)
        noise = 1 / weights[..., cov._xp.asarray(measured)]
        smoothed = cov._derive(Smoothed, operator=cov, measured=Indices.of(measured), noise=noise)
        return methods.product(smoothed, self.score), smoothed

    def _through_root(self, cov: LinearOperator) -> tuple[Array, LinearOperator]:
        """With more values than entries, no matrix is as large as the values are many."""
        root = _formed(cov.root())
        inner = transposed(root) @ methods.times(self.information(), root)
        half = _over_root(
            root, cov._derive(Dense, matrix=symmetric_part(inner) + cov._xp.eye(root.shape[-1]))
        )
        shift = matvec(half, matvec(transposed(half), self.score))
        return shift, cov._derive(Dense, matrix=half @ transposed(half))

    def _through_gain(self, cov: LinearOperator, owner: str) -> tuple[Array, LinearOperator]:
        columns, noise = _formed(self.matrix.T), _formed(self.noise)
        cross = methods.times(cov, columns)
        marginal = cov._derive(Dense, matrix=symmetric_part(transposed(columns) @ cross + noise))
        if marginal._checks():
            marginal._require_definiteness(DEFINITE, f"{owner}: the covariance of the values")
        gain = transposed(methods.times(marginal._inverse(), transposed(cross)))
        shift = matvec(gain, self.residuals)
        # Past a quarter of the entries, the matrix is about as cheap as a low-rank term.
        is_structured = not is_unstructured(cov) and 4 * self.matrix._rows <= cov._rows
        if is_structured and _is_noisy(noise, marginal):
            half, signs = _over_root(cross, marginal), -cov._xp.ones(self.matrix._rows)
            return shift, cov._derive(LowRankUpdate, base=cov, u=half, diag_update=signs)
        # Joseph's form is a sum, where the usual one is a difference that may turn indefinite.
        kept = cov._derive(
            LowRankUpdate, base=cov._derive(Identity, n=cov._rows), u=-gain, v=columns
        )
        if is_structured:
            whole = cov._derive(Composition, operators=(kept, cov, kept.T))
            return shift, cov._derive(LowRankUpdate, base=whole, u=gain, core=noise)
        matrix = methods.times(kept, transposed(methods.times(kept, _formed(cov))))
        matrix = matrix + gain @ noise @ transposed(gain)
        return shift, cov._derive(Dense, matrix=symmetric_part(matrix))


def _is_noisy(noise: Array, marginal: Dense) -> bool:
    """Whether the noise leaves half of the digits of the variances that are subtracted."""
    if marginal._is_traced or is_traced(noise):
        return is_traced(noise) or bool(noise.any())
    return is_definite(marginal._derive(Dense, matrix=noise - EPS**0.5 * marginal.matrix))


def _formed(op: LinearOperator) -> Array:
    return methods.stored(op, "observe")


def _over_root(columns: Array, op: LinearOperator) -> Array:
    """A factor of ``columns @ inverse(op) @ columns.T``."""
    return transposed(op.cholesky().solve(transposed(columns)))
