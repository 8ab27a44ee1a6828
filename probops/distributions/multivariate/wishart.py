"""The Wishart distribution.

Everything goes through Bartlett's decomposition: with ``L`` the Cholesky factor of the dispersion,
that of a draw is ``L @ B``, where ``B[i, i]**2`` is chi-squared with ``df - i`` degrees of freedom
and the entries below the diagonal are standard normal. The gamma family then does the sums that
would cancel at a large `df`.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from probops.arrays.devices import FLOAT64, Array, cast, namespace, on_gpu
from probops.arrays.inputs import ArrayLike
from probops.arrays.matrices import (
    by_columns,
    diagonal_of,
    solve_triangular,
    sum_to,
    symmetric_part,
    transposed,
)
from probops.distributions.base import Distribution
from probops.distributions.composite.parts import values_of
from probops.distributions.continuous.gamma import Gamma
from probops.distributions.continuous.normal import Normal
from probops.distributions.divergence import register_kl
from probops.distributions.keys import branch_key
from probops.distributions.multivariate.traced import scored
from probops.distributions.starts import Estimate, Rows
from probops.distributions.supports import is_definite, positive_definite
from probops.distributions.terms import gradient_weights
from probops.formula import Domain, Expr, digamma, lgamma, log, positive, where
from probops.formula.gamma_function import LOG_2PI
from probops.graph import operations
from probops.interop.labels import COLUMNS, ROWS
from probops.kernels.layout import Sizes
from probops.kernels.rows import mapped, summed, weighted
from probops.linalg import LinearOperator
from probops.linalg.base import TooLarge
from probops.linalg.factors.definiteness import DEFINITE, EPS, SEMIDEFINITE
from probops.linalg.factors.dense import Stored
from probops.linalg.gradients.cotangents import Entries
from probops.linalg.gradients.pullbacks import pull_part
from probops.linalg.operators.dense import as_operator, check_matrix, read_matrix
from probops.linalg.rounding import Rounded
from probops.linalg.traced.methods import dense
from probops.linalg.traced.roots import lower_factor
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Shape
from probops.shapes.spec import is_traced
from probops.special.deviance import exp_remainder
from probops.special.divergences import between_gammas

_NORMAL = Normal(0, 1)


class Wishart(Distribution, Rounded):
    """The density in proportion to ``det(x)**((df - n - 1) / 2) * exp(-trace(inv(V) @ x) / 2)``.

    It is that of the sum of `df` outer products of normal vectors with covariance ``V``, the
    dispersion. The support is the symmetric positive definite n-by-n matrices.
    SciPy: ``wishart(df, dispersion)``. R: ``CholWishart::dWishart(x, df, dispersion)``.

    Parameters
    ----------
    df
        The degrees of freedom, above ``n - 1``.
    dispersion
        A positive definite operator or matrix. Like a draw, its factor is stored densely.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.Wishart(5, linalg.Diag([1, 2])).mean()
    array([[ 5.,  0.],
           [ 0., 10.]])
    """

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
                self._operator._require_definiteness(DEFINITE, "Wishart: dispersion")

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

    @cached
    def _squares(self) -> Any:
        """The distribution of the squares of the diagonal of ``B``."""
        halves = (self._degrees[..., None] - self._placement.xp.arange(self._size)) / 2
        return Gamma(halves, scale=2, validate=False)

    @property
    def _powers(self) -> Array:
        """Those of the squares in the Jacobian from ``B`` to ``B @ B.T``."""
        return (self._size - 1 - self._placement.xp.arange(self._size)) / 2

    @property
    def _pairs(self) -> int:
        """The number of entries below the diagonal."""
        return self._size * (self._size - 1) // 2

    @cached
    def _whitener(self) -> Array:
        return _inverse(self._root)

    def _spread(self, whitened: Array) -> Array:
        """The sum of the squares below the diagonal."""
        is_below = np.tri(self._size, k=-1, dtype=bool).reshape(-1)
        flat = whitened.reshape((*whitened.shape[:-2], self._size**2))
        return summed(_square_if, flat, is_below)[0][..., 0]

    def _values(self, method: str, x: Array) -> Array:
        if self._is_traced or is_traced(x):
            return scored(self, x)
        return self._density(_stored(x), self._eps_of(x))[0]

    def _eps_of(self, x: Array) -> float:
        return float(np.finfo(x.dtype if x.dtype == np.float32 else self.dtype).eps)

    def _density(self, x: Stored, eps: float) -> tuple[Array, Array]:
        """The log density, and the diagonal of ``B``."""
        xp, whitened = self._placement.xp, self._whitener @ x.lower
        diagonal = diagonal_of(whitened)
        terms = values_of(self._squares, "log_prob", diagonal**2)
        terms = (terms - 2 * self._powers * xp.log(diagonal)).sum(axis=-1)
        constant = self._pairs * LOG_2PI + (self._size + 1) * self._log_det
        value = xp.asarray(terms - (self._spread(whitened) + constant) / 2)
        is_inside = is_definite(x, eps)
        if is_inside.all():
            return value, diagonal
        is_unknown = xp.isnan(x.matrices).any(axis=(-2, -1)) | xp.isnan(constant + self._degrees)
        outside = xp.where(
            xp.asarray(x.definiteness(eps) >= SEMIDEFINITE), self._limit(x), -math.inf
        )
        value = xp.where(is_inside, value, outside)
        return xp.where(xp.asarray(is_unknown), math.nan, value), diagonal

    def _limit(self, x: Stored) -> Array:
        """The log density at a singular matrix, where the power of the determinant decides."""
        xp, size, df = self._placement.xp, self._size, self._degrees
        trace = (_gram(self._whitener) * x.matrices).sum(axis=(-2, -1))
        gammas = mapped(_log_gamma, self._squares.concentration)[0].sum(axis=-1)
        scale = df * (size * math.log(2) + self._log_det) + self._pairs * math.log(math.pi)
        level = -(trace + scale) / 2 - gammas
        return xp.where(xp.asarray(df == size + 1), level, (size + 1 - df) * math.inf)

    def _score(
        self, x: Array, weights: Array, keys: Sequence[str], of: str
    ) -> tuple[Array, dict[str, Array]]:
        xp, stored, size = self._placement.xp, _stored(x), self._size
        values, diagonal = self._density(stored, self._eps_of(x))
        weights, gradients = gradient_weights(weights, values), {}
        each, df = weights[..., None, None], self._degrees[..., None, None]
        if "df" in keys:
            own = self._squares._score(diagonal**2, weights[..., None], ["concentration"], of)[1]
            gradients["df"] = xp.asarray(own["concentration"].sum(axis=-1) / 2)
        inverse = _gram(self._whitener)
        if "x" in keys:
            by_x = weighted(df - size - 1, _gram(_inverse(stored.lower))) - inverse
            gradients["x"] = sum_to(weighted(each, by_x / 2), x.shape)
        if any(key.startswith("dispersion") for key in keys):
            op = self._operator._precise
            excess = weighted(each, stored.symmetric_part - df * op._stored.symmetric_part)
            pull = inverse @ sum_to(excess, tuple(op.shape)) @ inverse
            entries = Entries((pull + transposed(pull)) / 4, is_symmetric=True)
            gradients |= pull_part("dispersion", op, entries, keys)
        return values, gradients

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
        factor = self._root @ xp.concatenate(entries, axis=-1).take(xp.asarray(places), axis=-1)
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

    def _statistic(self, name: str) -> Array:
        xp, size = self._placement.xp, self._size
        if name == "entropy":
            squares = self._squares
            logs = mapped(_digamma, squares.concentration)[0] + math.log(2)
            terms = (squares._statistic("entropy") + self._powers * logs).sum(axis=-1)
            return self._full(
                terms + (self._pairs * (LOG_2PI + 1) + (size + 1) * self._log_det) / 2
            )
        df = self._degrees if self._checks() else xp.asarray(self._degrees + 0 * self._log_det)
        df, matrix = df[..., None, None], dense(self._operator._precise)
        if name == "mean":
            value = df * matrix
        elif name == "mode":
            # Short of n + 1, the density is infinite at every singular matrix; at n = 1 that is 0.
            rise = xp.maximum(df - size - 1, 0)
            value = xp.where((df < size + 1) & (size > 1), math.nan, rise) * matrix
        else:
            root = xp.sqrt(diagonal_of(matrix))
            unit = root[..., :, None] * root[..., None, :]
            value = xp.sqrt(df * (1 + (matrix / unit) ** 2)) * unit
            value = value**2 if name == "variance" else value
        return self._full(value, self.event_shape)

    @staticmethod
    def _estimate(rows: Rows) -> Estimate:
        mean = rows.mean(rows.x)
        ratio = rows.mean((diagonal_of(rows.x) / diagonal_of(mean) - 1) ** 2).mean(axis=-1)
        df = rows.xp.clip(rows.xp.asarray(2 / ratio), mean.shape[-1], 1e9)
        return Estimate({"df": df, "dispersion": mean / df[..., None, None]})


class _Symmetric(Stored):
    """Matrices that are known to be exactly so."""

    def __init__(self, matrices: Array) -> None:
        super().__init__(matrices)
        vars(self).update(symmetric_part=matrices, asymmetry=self.xp.zeros(matrices.shape[:-2]))


def _stored(x: Array) -> Stored:
    return (_Symmetric if (x == transposed(x)).all() else Stored)(cast(x, FLOAT64))


def _inverse(lower: Array) -> Array:
    identity = namespace(lower).eye(lower.shape[-1])
    if is_traced(lower):
        return operations.solve_triangular(lower, operations.lift(identity), lower=True)
    return by_columns(partial(solve_triangular, lower, lower=True), lower.shape[:-2], identity)


def _gram(half: Array) -> Array:
    product = transposed(half) @ half
    return symmetric_part(product)


def _square_if(entry: Expr, is_wanted: Expr) -> tuple[Expr]:
    return (where(is_wanted > 0, entry * entry, 0),)


def _log_gamma(a: Expr) -> tuple[Expr]:
    return (lgamma(a),)


def _digamma(a: Expr) -> tuple[Expr]:
    return (digamma(a),)


@register_kl(Wishart, Wishart)
def _divergence(p: Wishart, q: Wishart) -> Array:
    """Between the entries of Bartlett's factors."""
    xp, quotient = p._placement.xp, q._whitener @ p._root
    shapes = p._squares.concentration, q._squares.concentration
    terms = summed(_divergence_terms, *shapes, diagonal_of(quotient), xp.arange(p._size))[0]
    return terms[..., 0] + p._degrees / 2 * p._spread(quotient)


def _divergence_terms(a: Expr, other: Expr, stretch: Expr, row: Expr) -> tuple[Expr]:
    change = 2 * log(stretch)
    value = between_gammas(a, other, change) + row / 2 * exp_remainder(change)
    return (value + 0 * a + 0 * other,)
