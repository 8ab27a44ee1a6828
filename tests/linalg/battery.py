"""The dense matrix of an operator, built without it, and checks of every operation against that."""

from functools import reduce

import numpy as np
import scipy.linalg

from probops import linalg
from tests.linalg.precise import rounded_matrix
from tests.support import assert_close, assert_near, get, put


def memberwise(function, *arrays, rank=2):
    batch = np.broadcast_shapes(*(array.shape[:-rank] for array in arrays))
    arrays = [np.broadcast_to(array, batch + array.shape[-rank:]) for array in arrays]
    shape = function(*(np.zeros(array.shape[-rank:]) for array in arrays)).shape
    return np.reshape([function(*(a[i] for a in arrays)) for i in np.ndindex(batch)], batch + shape)


def dense(op):
    """From the operator's arguments, by the textbook definition of its class."""
    if not isinstance(op, linalg.LinearOperator):
        return None if op is None else get(op).astype(float)
    parts = [dense(part) for part in getattr(op, "operators", ())]
    rows, columns = op.shape[-2:]
    match type(op).__name__:
        case "Identity":
            matrix = np.eye(rows)
        case "ScaledIdentity":
            matrix = dense(op.multiplier)[..., None, None] * np.eye(rows)
        case "Diag":
            matrix = dense(op.diag)[..., None] * np.eye(rows)
        case "Dense":
            matrix = dense(op.matrix)
        case "Triangular":
            matrix = (np.tril if op.lower else np.triu)(dense(op.matrix))
        case "LowRank" | "LowRankUpdate":
            u, v = dense(op.u), dense(op.u if op.v is None else op.v)
            u = u if op.core is None else u @ dense(op.core)
            u = u if op.diag_update is None else u * dense(op.diag_update)[..., None, :]
            matrix = u @ v.mT + (dense(op.base) if hasattr(op, "base") else 0)
        case "Sum":
            matrix = sum(parts)
        case "Composition":
            matrix = reduce(np.matmul, parts)
        case "Kronecker":
            matrix = memberwise(lambda *factors: reduce(np.kron, factors), *parts)
        case "BlockDiag":
            matrix = memberwise(scipy.linalg.block_diag, *parts)
        case "BlockRow":
            matrix = memberwise(lambda *blocks: np.hstack(blocks), *parts)
        case "Toeplitz":
            row = op.column if op.row is None else op.row
            matrix = memberwise(scipy.linalg.toeplitz, dense(op.column), dense(row), rank=1)
        case "Circulant":
            matrix = memberwise(scipy.linalg.circulant, dense(op.column), rank=1)
        case "Sparse":
            matrix = op._on_host.toarray().astype(float)
        case "KernelMatrix":
            a, b = dense(op.points), dense(op.points if op.other is None else op.other)
            squares = ((a[..., None, :] - b[..., None, :, :]) ** 2).sum(-1)
            matrix = np.exp(-squares / dense(op.length)[..., None, None] ** 2)
        case "Matern" | "Oscillator" | "ARMA" | "StateSpace" | "Banded":
            matrix = rounded_matrix(op)
        case "Transpose":
            matrix = dense(op.operator).mT
        case "LowRankCholesky":
            matrix = np.linalg.cholesky(dense(op.operator), upper=not op.lower)
        case "Inverse":
            matrix = np.linalg.inv(dense(op.operator))
        case "Scaled":
            matrix = dense(op.multiplier)[..., None, None] * dense(op.operator)
        case _:
            # With no definition here, its other methods are still checked against its products.
            units = np.eye(columns, dtype=op.dtype).reshape(
                columns, *[1] * len(op.batch_shape), columns
            )
            matrix = np.moveaxis(dense(op.matvec(put(units))), 0, -1)
    return np.broadcast_to(matrix, op.shape).reshape(*op.batch_shape, rows, columns)


class Battery:
    def __init__(self, op, matrix=None, slack=1.0):
        self.op, self.matrix = op, dense(op) if matrix is None else matrix
        self.tolerance = slack * (1e-12 if op.dtype == np.float64 else 1e-5)
        self.rng = np.random.default_rng(0)

    def same(self, got, expected):
        assert got.dtype == self.op.dtype
        assert_near(got, expected, self.tolerance)

    def operands(self, *core):
        """With no batch, with the operator's, and with sample axes before and within it."""
        batch = tuple(self.op.batch_shape)
        for leading in (
            (),
            batch,
            (3, *(1 for _ in batch)),
            (0, *batch),
            tuple(2 if n == 1 else 1 for n in batch),
        ):
            x = self.rng.normal(size=leading + core).astype(self.op.dtype)
            yield put(x), x.astype(float)

    def products(self):
        op, a = self.op, self.matrix
        rows, columns = a.shape[-2:]
        assert op.shape == a.shape
        self.same(op.to_dense(), a)
        self.same(op.T.to_dense(), a.mT)
        self.scattered_entries()
        assert_close(
            op.diagonal(), a.diagonal(0, -2, -1), 0, self.tolerance * abs(a).max(initial=0)
        )
        assert_close(
            op.trace(), a.trace(0, -2, -1), 0, self.tolerance * abs(a).max(initial=0) * rows
        )
        for x, host in self.operands(columns):
            self.same(op.matvec(x), (a @ host[..., None])[..., 0])
        for x, host in [*self.operands(columns, 2), next(self.operands(columns))]:
            self.same(op @ x, a @ host)
        for x, host in [*self.operands(2, rows), next(self.operands(rows))]:
            self.same(x @ op, host @ a)
        if a.size:
            is_symmetric = rows == columns and np.allclose(a, a.mT, 0, 1e-5 * abs(a).max())
            assert op.is_symmetric in (None, is_symmetric)
            assert op.is_positive_definite in (
                None,
                is_symmetric and np.linalg.eigvalsh(a).min() > 1e-9,
            )

    def scattered_entries(self):
        """At indices in any order and with repeats: fewer than the matrix has, and more."""
        a = self.matrix
        for count in (2, 9) if a.size else ():
            rows, columns = (self.rng.integers(size, size=count) for size in a.shape[-2:])
            expected = a[..., rows[:, None], columns]
            got = self.op._entries(*map(self.op._xp.asarray, (rows, columns)))
            got = np.broadcast_to(get(got), expected.shape)
            assert_close(got, expected, 0, self.tolerance * abs(a).max())

    def solves(self):
        op, inverse = self.op, np.linalg.inv(self.matrix)
        n = inverse.shape[-1]
        self.same(op.inverse().to_dense(), inverse)
        self.same(op.inverse().T.to_dense(), inverse.mT)
        assert_close(
            op.inverse().diagonal(),
            inverse.diagonal(0, -2, -1),
            0,
            self.tolerance * abs(inverse).max(initial=0),
        )
        for x, host in self.operands(n):
            solution = (inverse @ host[..., None])[..., 0]
            self.same(op.solvevec(x), solution)
            assert_close(
                op.inv_quad(x),
                (host * solution).sum(-1),
                0,
                self.tolerance * abs(host * solution).sum(),
            )
        for x, host in [*self.operands(n, 2), next(self.operands(n))]:
            self.same(op.solve(x), inverse @ host)
        sign, size = np.linalg.slogdet(self.matrix)
        assert_close(op.slogdet()[0], sign, 0)
        assert_close(op.slogdet()[1], size, self.tolerance, self.tolerance)
        assert_close(op.logdet(), np.where(sign > 0, size, np.nan), self.tolerance, self.tolerance)

    def roots(self):
        root = self.op.root()
        assert root.batch_shape == self.op.batch_shape
        self.same((root @ root.T).to_dense(), self.matrix)
        self.same(root.to_dense() @ root.T.to_dense(), self.matrix)
        self.same(self.op.cholesky().to_dense(), np.linalg.cholesky(self.matrix))
