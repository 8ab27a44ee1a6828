"""The matrix normal distribution."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from probops.arrays.devices import Array
from probops.arrays.inputs import ArrayLike
from probops.distributions.base import Distribution
from probops.distributions.divergence import kl_divergence, register_kl
from probops.distributions.multivariate.normal import MultivariateNormal
from probops.formula import real
from probops.interop.labels import COLUMNS, ROWS
from probops.kernels.layout import Sizes
from probops.linalg import Kronecker, LinearOperator
from probops.linalg.base import TooLarge
from probops.linalg.factors.definiteness import SEMIDEFINITE
from probops.linalg.operators.dense import as_operator, check_matrix, read_matrix
from probops.linalg.rounding import Rounded
from probops.objects.parameters import Param
from probops.runtime.caching import cached
from probops.shapes import Axis, Shape, same_size


class MatrixNormal(Distribution, Rounded):
    """A matrix whose rows, end to end, are normal with covariance ``kron(row_cov, column_cov)``.

    That product is never formed, and each factor keeps its structure.
    SciPy: ``matrix_normal(loc, row_cov, column_cov)``.
    R: ``matrixNormal::dmatnorm(x, loc, row_cov, column_cov)``.

    Parameters
    ----------
    loc
        The mean, of shape ``(..., m, n)``; a scalar serves for every entry.
    row_cov, column_cov
        Operators or matrices, of sizes ``m`` and ``n``. Only their product is identified, so a fit
        should fix one of them.
    validate
        ``False`` neither checks nor copies the parameters.

    Examples
    --------
    >>> po.MatrixNormal(0, linalg.Diag([1, 2]), linalg.Diag([1, 10, 100])).variance()
    array([[  1.,  10., 100.],
           [  2.,  20., 200.]])
    """

    loc = Param(real, rank=2, may_be_scalar=True, axes=[(ROWS,), (COLUMNS,)])
    row_cov = Param(rank=2, axes=[(ROWS,)] * 2)
    column_cov = Param(rank=2, axes=[(COLUMNS,)] * 2)
    support = real

    def __init__(
        self,
        loc: ArrayLike,
        row_cov: LinearOperator | ArrayLike,
        column_cov: LinearOperator | ArrayLike,
        *,
        validate: bool = True,
    ) -> None:
        if isinstance(loc, LinearOperator):
            raise TypeError("MatrixNormal: loc must be an array; call to_dense() on the operator")
        given = {"row_cov": row_cov, "column_cov": column_cov}
        matrices = {name: read_matrix(value, validate) for name, value in given.items()}
        super().__init__(loc=loc, **matrices, validate=validate)
        sizes = [check_matrix(self, name, square=True) for name in given]
        shape = self.loc.shape
        for position, name in zip((-2, -1), given, strict=True):
            if (self.loc.ndim or 0) >= -position and shape[position] != 1:
                axes = Axis("loc", shape, position), Axis(name, vars(self)[name].shape, -1)
                same_size("MatrixNormal", *axes)
        self._set(_batch_shape=self._joint_batch(), _event_shape=Shape(sizes))
        self._check_domains(self.domains)
        for name, op in zip(given, self._factors, strict=True):
            if self._validate and op._has_values():
                with contextlib.suppress(TooLarge), np.errstate(all="ignore"):
                    op._require_definiteness(SEMIDEFINITE, f"MatrixNormal: {name}")

    def _matrix_arguments(self) -> list[object]:
        return [self._given["row_cov"], self._given["column_cov"]]

    @cached
    def _factors(self) -> tuple[LinearOperator, ...]:
        return as_operator(self, self.row_cov), as_operator(self, self.column_cov)

    @cached
    def _flattened(self) -> MultivariateNormal:
        shape = (*self.loc.shape[:-2], *self.event_shape)
        loc = self._in_a_row(self._placement.xp.broadcast_to(self.loc, shape))
        cov = self._derive(Kronecker, operators=self._factors)
        return self._derive(MultivariateNormal, loc=loc, cov=cov)

    def _in_a_row(self, x: Array) -> Array:
        return x.reshape((*x.shape[:-2], math.prod(self.event_shape)))

    def _values(self, method: str, x: Array) -> Array:
        return self._flattened._values(method, self._in_a_row(x))

    def _draw(self, shape: Sizes, key: Sequence[Array]) -> Array:
        return self._flattened._draw(shape, key).reshape((*shape, *self.event_shape))

    def _statistic(self, name: str) -> Array:
        value = self._flattened._statistic(name)
        return value if name == "entropy" else value.reshape((*self.batch_shape, *self.event_shape))


@register_kl(MatrixNormal, MatrixNormal)
def _divergence(p: MatrixNormal, q: MatrixNormal) -> Array:
    return kl_divergence(p._flattened, q._flattened)
