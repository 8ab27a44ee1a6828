"""What the Wishart distribution and its inverse share: Bartlett's decomposition.

A standard Wishart matrix is ``B @ B.T`` for a lower triangle ``B`` whose entries below the diagonal
are standard normal, and where ``B[i, i]**2`` is chi-squared with ``df - i`` degrees of freedom.
With those degrees in the opposite order, it is ``B.T @ B``. The gamma family then does the sums
that would cancel at a large `df`.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, namespace, on_gpu
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import (
    by_columns,
    diagonal_of,
    solve_triangular,
    symmetric_part,
    transposed,
)
from probops.distributions.base import Distribution
from probops.distributions.composite.parts import values_of
from probops.distributions.continuous.gamma import Gamma
from probops.distributions.continuous.normal import Normal
from probops.distributions.keys import branch_key
from probops.distributions.multivariate.traced import by_cholesky, scored
from probops.distributions.staging import is_staged
from probops.distributions.supports import is_definite, positive_definite
from probops.formula import Domain, Expr, digamma, log, positive, where
from probops.formula.gamma_function import LOG_2PI
from probops.graph import operations
from probops.interop.labels import COLUMNS, ROWS
from probops.kernels.layout import Sizes
from probops.kernels.rows import mapped, summed
from probops.linalg import Dense, LinearOperator
from probops.linalg.base import TooLarge
from probops.linalg.factors.definiteness import DEFINITE, EPS, SEMIDEFINITE
from probops.linalg.factors.dense import Stored
from probops.linalg.operators.dense import as_operator, check_matrix, read_matrix
from probops.linalg.rounding import Rounded
from probops.linalg.traced.roots import lower_factor
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Shape
from probops.shapes.spec import is_traced
from probops.special.deviance import exp_remainder
from probops.special.divergences import between_gammas

_NORMAL = Normal(0, 1)


class Bartlett(Distribution, Rounded):
    """With ``L`` the Cholesky factor of the dispersion, a draw's is ``L @ B`` or ``L @ inv(B)``."""

    _is_inverse: ClassVar[bool]
    df = Param(positive)
    dispersion = Param(rank=2, axes=[(ROWS, COLUMNS)] * 2)
    support = positive_definite
    _is_constrained = True
    _size: int
    _event_rank = 2

    def __init__(
        self, df: ArrayLike, dispersion: LinearOperator | ArrayLike, *, validate: bool = True
    ) -> None:
        super().__init__(df=df, dispersion=read_matrix(dispersion, validate), validate=validate)
        size = check_matrix(self, "dispersion", square=True)
        self._set(_batch_shape=self._joint_batch(), _event_shape=Shape([size, size]), _size=size)
        self._set(support=replace(positive_definite, event=self.event_shape))
        if isinstance(size, int) and size > 1:
            self._set(domains={"df": Domain(size - 1)})
        self._check_domains(self.domains)
        if self._checks() or (self._is_traced and self._operator._checks()):
            # If the matrix is too large to check, the methods that need it will say so.
            with contextlib.suppress(TooLarge), np.errstate(all="ignore"):
                self._operator._require_definiteness(DEFINITE, f"{type(self).__name__}: dispersion")

    def _matrix_arguments(self) -> list[object]:
        return [self._given["dispersion"]]

    @cached
    def _operator(self) -> LinearOperator:
        return as_operator(self, self.dispersion)

    @cached
    def _root(self) -> Array:
        """The Cholesky factor of the dispersion, and NaN for an invalid one."""
        if self._operator._is_traced:
            return lower_factor(self._operator._precise, self._operator._eps)
        xp, stored = self._placement.xp, self._operator._precise._stored
        is_symmetric = xp.asarray(stored.is_symmetric(self._operator._eps))
        return xp.where(is_symmetric[..., None, None], stored.lower, math.nan)

    @cached
    def _log_det(self) -> Array:
        xp = self._placement.xp
        return 2 * xp.log(diagonal_of(self._root)).sum(axis=-1)

    @cached
    def _degrees(self) -> Array:
        """`df`, and NaN for an invalid one."""
        xp, df = self._placement.xp, cast(self.df, FLOAT64)
        return xp.where(xp.asarray((df > max(self._size - 1, 0)) & (df < math.inf)), df, math.nan)

    @property
    def _losses(self) -> Array:
        """The degrees of freedom that each entry of the diagonal lacks."""
        rows = self._placement.xp.arange(self._size)
        return self._size - 1 - rows if self._is_inverse else rows

    @cached
    def _squares(self) -> Any:
        """The distribution of the squares of the diagonal of ``B``."""
        halves = (self._degrees[..., None] - self._losses) / 2
        return Gamma(halves, scale=2, validate=False)

    @property
    def _powers(self) -> Array:
        """Those of the squares in the Jacobian from ``B`` to ``B @ B.T``."""
        return (self._size - 1 - self._losses) / 2

    @property
    def _pairs(self) -> int:
        """The number of entries below the diagonal."""
        return self._size * (self._size - 1) // 2

    @cached
    def _whitener(self) -> Array:
        return lower_inverse(self._root)

    def _spread(self, whitened: Array) -> Array:
        """The sum of the squares below the diagonal."""
        is_below = np.tri(self._size, k=-1, dtype=bool).reshape(-1)
        flat = whitened.reshape((*whitened.shape[:-2], self._size**2))
        return summed(_square_if, flat, is_below)[0][..., 0]

    def _values(self, method: str, x: Array) -> Array:
        if is_staged(self, x):
            # Any other operator has its own rules for the gradient.
            if self._operator._is_traced and type(self._operator) is not Dense:
                return scored(self, x)
            return by_cholesky(self, x, lambda own, lower: own._of_factor(lower)[0])
        return self._density(stored_of(x), data_eps(self, x))[0]

    def _of_factor(self, lower: Array) -> tuple[Array, Array]:
        """The log density of a definite matrix with that Cholesky factor; and ``B``'s diagonal."""
        xp = self._placement.xp
        whitened = lower_inverse(lower) @ self._root if self._is_inverse else self._whitener @ lower
        diagonal = diagonal_of(whitened)
        terms = values_of(self._squares, "log_prob", diagonal**2)
        terms = (terms - 2 * self._jacobian * xp.log(diagonal)).sum(axis=-1)
        return xp.asarray(terms - (self._spread(whitened) + self._constant_term) / 2), diagonal

    @property
    def _constant_term(self) -> Array:
        return self._pairs * LOG_2PI + (self._size + 1) * self._log_det

    def _density(self, x: Stored, eps: float) -> tuple[Array, Array]:
        """The same for any matrices."""
        xp, (value, diagonal) = self._placement.xp, self._of_factor(x.lower)
        is_inside = is_definite(x, eps)
        if is_inside.all():
            return value, diagonal
        is_unknown = xp.isnan(x.matrices).any(axis=(-2, -1)) | xp.isnan(
            self._constant_term + self._degrees
        )
        outside = xp.where(
            xp.asarray(x.definiteness(eps) >= SEMIDEFINITE), self._limit(x), -math.inf
        )
        value = xp.where(is_inside, value, outside)
        return xp.where(xp.asarray(is_unknown), math.nan, value), diagonal

    @property
    def _jacobian(self) -> Array:
        """The powers of the squares, with those that an inversion adds."""
        return self._powers - (self._size + 1) * self._is_inverse

    def _limit(self, x: Stored) -> Array:
        """The log density at a singular matrix."""
        return -math.inf

    def _entropy(self) -> Array:
        logs = mapped(_digamma, self._squares.concentration)[0] + math.log(2)
        terms = (self._squares._statistic("entropy") + self._jacobian * logs).sum(axis=-1)
        return terms + (self._pairs * (LOG_2PI + 1) + (self._size + 1) * self._log_det) / 2

    @property
    def _valid_degrees(self) -> Array:
        """With the axes of a matrix, and NaN where the dispersion is invalid too."""
        df = self._degrees if self._checks() else self._degrees + 0 * self._log_det
        return self._placement.xp.asarray(df)[..., None, None]

    def _by_df(self, diagonal: Array, weights: Array) -> Array:
        own = self._squares._score(diagonal**2, weights[..., None], ["concentration"], "log_prob")
        return self._placement.xp.asarray(own[1]["concentration"].sum(axis=-1) / 2)

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        xp, size = self._placement.xp, self._size
        normal = _NORMAL._at(self._squares._placement)
        entries = [
            normal._draw((*shape, self._pairs), branch_key(key, 0)),
            xp.sqrt(self._squares._draw((*shape, size), branch_key(key, 1))),
            xp.zeros((*shape, 1)),
        ]
        places = np.full((size, size), self._pairs + size)
        places[np.tri(size, k=-1, dtype=bool)] = np.arange(self._pairs)
        np.fill_diagonal(places, self._pairs + np.arange(size))
        factor = xp.concatenate(entries, axis=-1).take(xp.asarray(places), axis=-1)
        factor = self._root @ (lower_inverse(factor) if self._is_inverse else factor)
        draws = factor @ transposed(factor)
        if on_gpu(draws) or is_traced(draws):  # NumPy computes one triangle, and mirrors it.
            draws = symmetric_part(draws)
        # A few roundings more on the diagonal keep a nearly singular draw positive definite.
        info = np.finfo(self.dtype)
        margin = 1 + (2 + math.sqrt(size)) * float(info.eps) + size * EPS
        diagonal = xp.maximum(diagonal_of(draws) * margin, float(info.tiny))
        if is_traced(draws):
            draws = np.where(np.eye(size, dtype=bool), diagonal[..., None], draws)
        else:
            draws[..., xp.arange(size), xp.arange(size)] = diagonal
        return cast(draws, self.dtype)


class _Symmetric(Stored):
    """Matrices that are known to be exactly so."""

    def __init__(self, matrices: Array) -> None:
        super().__init__(matrices)
        vars(self).update(symmetric_part=matrices, asymmetry=self.xp.zeros(matrices.shape[:-2]))


def data_eps(dist: Distribution, x: Array) -> float:
    """The precision by which matrices count as symmetric and definite."""
    return float(np.finfo(x.dtype if x.dtype == np.float32 else dist.dtype).eps)


def stored_of(x: Array) -> Stored:
    return (_Symmetric if (x == transposed(x)).all() else Stored)(cast(x, FLOAT64))


def lower_inverse(lower: Array) -> Array:
    identity = namespace(lower).eye(lower.shape[-1])
    if is_traced(lower):
        return operations.solve_triangular(lower, operations.lift(identity), lower=True)
    return by_columns(partial(solve_triangular, lower, lower=True), lower.shape[:-2], identity)


def gram(half: Array) -> Array:
    return symmetric_part(transposed(half) @ half)


def _square_if(entry: Expr, is_wanted: Expr) -> tuple[Expr]:
    return (where(is_wanted > 0, entry * entry, 0),)


def _digamma(a: Expr) -> tuple[Expr]:
    return (digamma(a),)


def divergence(p: Bartlett, q: Bartlett) -> Array:
    """Between the entries of Bartlett's factors."""
    quotient = p._whitener @ q._root if p._is_inverse else q._whitener @ p._root
    shapes = p._squares.concentration, q._squares.concentration
    if p._is_inverse:  # Reversing the rows and columns of the transpose gives the usual order.
        shapes = shapes[0][..., ::-1], shapes[1][..., ::-1]
        quotient = transposed(quotient)[..., ::-1, ::-1]
    terms = summed(
        _divergence_terms, *shapes, diagonal_of(quotient), p._placement.xp.arange(p._size)
    )[0]
    return terms[..., 0] + p._degrees / 2 * p._spread(quotient)


def _divergence_terms(a: Expr, other: Expr, stretch: Expr, row: Expr) -> tuple[Expr]:
    change = 2 * log(stretch)
    value = between_gammas(a, other, change) + row / 2 * exp_remainder(change)
    return (value + 0 * a + 0 * other,)
