"""Operators as dense matrices of mpmath numbers, and derivatives by differences of those."""

from functools import reduce

import mpmath
import numpy as np

from probops import linalg
from probops.objects.trees import within
from tests.support import get

DIGITS, STEP = 130, mpmath.mpf(2) ** -200

exp = np.frompyfunc(mpmath.exp, 1, 1)


@np.errstate(invalid="ignore")
def precise(array):
    return np.asarray(np.frompyfunc(mpmath.mpf, 1, 1)(get(array).astype(float)), object)


def memberwise(function, *arrays):
    batch = np.broadcast_shapes(*(array.shape[:-2] for array in arrays))
    arrays = [np.broadcast_to(array, batch + array.shape[-2:]) for array in arrays]
    members = np.array([function(*(a[i] for a in arrays)) for i in np.ndindex(batch)], object)
    return members.reshape(batch + members.shape[1:])


def eliminate(matrix, right):
    """The solution and the log of the determinant's size, by Gauss and Jordan."""
    n, rows, determinant = len(matrix), np.hstack([matrix, right]), mpmath.mpf(1)
    for j in range(n):
        pivot = j + np.argmax(abs(rows[j:, j]))
        rows[[j, pivot]] = rows[[pivot, j]]
        determinant *= rows[j, j]
        lead = rows[j, j:] / rows[j, j]
        rows[:, j:] -= np.outer(rows[:, j], lead)
        rows[j, j:] = lead
    return rows[:, n:], mpmath.log(abs(determinant))


def inverse(matrices):
    return memberwise(lambda a: eliminate(a, np.eye(len(a), dtype=int))[0], matrices)


def logdet(matrices):
    return memberwise(lambda a: eliminate(a, a[:, :0])[1], matrices)


def _cholesky(a):
    """Of the symmetric part, which is what a symmetric gradient differentiates."""
    return np.array(mpmath.cholesky(mpmath.matrix((a + a.T) / 2)).tolist(), object)


def _block_diagonal(*blocks):
    rows = [
        [a if i == j else np.zeros((len(a), b.shape[1]), int) for j, b in enumerate(blocks)]
        for i, a in enumerate(blocks)
    ]
    return np.block(rows)


def part(op, values, path):
    """The matrix of an argument, which may have been passed as an array."""
    if path in values:
        return values[path]
    return matrix_of(op, {key: values[f"{path}.{key}"] for key in within(path, values)})


def matrix_of(op, values):
    """With these values for its parameters, by the textbook definition of its class."""
    members = enumerate(getattr(op, "operators", ()))
    parts = [part(member, values, f"operators.{i}") for i, member in members]
    inner = part(op.operator, values, "operator") if hasattr(op, "operator") else None
    m, n = op.shape[-2:]
    lags, eye = np.arange(m)[:, None] - np.arange(n), precise(np.eye(m))
    match type(op).__name__:
        case "Identity":
            matrix = eye
        case "ScaledIdentity":
            matrix = values["multiplier"][..., None, None] * eye
        case "Diag":
            matrix = values["diag"][..., None] * eye
        case "Dense":
            matrix = values["matrix"]
        case "Triangular":
            matrix = values["matrix"] * (lags >= 0 if op.lower else lags <= 0)
        case "LowRank" | "LowRankUpdate":
            u, v = values["u"], values.get("v", values["u"])
            u = u @ values["core"] if "core" in values else u
            u = u * values["diag_update"][..., None, :] if "diag_update" in values else u
            matrix = u @ v.mT + (part(op.base, values, "base") if hasattr(op, "base") else 0)
        case "Sum":
            matrix = sum(parts)
        case "Composition":
            matrix = reduce(np.matmul, parts)
        case "Kronecker":
            matrix = memberwise(lambda *factors: reduce(np.kron, factors), *parts)
        case "BlockDiag":
            matrix = memberwise(_block_diagonal, *parts)
        case "BlockRow":
            matrix = memberwise(lambda *blocks: np.hstack(blocks), *parts)
        case "Toeplitz":
            column, row = values["column"], values.get("row", values["column"])
            matrix = np.where(lags >= 0, column[..., lags.clip(0)], row[..., (-lags).clip(0)])
        case "Circulant":
            matrix = values["column"][..., lags % n]
        case "Sparse":
            matrix, stored = precise(np.zeros((m, n))), op._on_host.tocoo()
            matrix[stored.row, stored.col] = values["matrix"]
        case "KernelMatrix":
            a, b = values["points"], values.get("other", values["points"])
            squares = ((a[..., None, :] - b[..., None, :, :]) ** 2).sum(-1)
            matrix = exp(-squares / values["length"][..., None, None] ** 2)
        case "Transpose":
            matrix = inner.mT
        case "LowRankCholesky":
            matrix = memberwise(_cholesky, inner)
            matrix = matrix if op.lower else matrix.mT
        case "Inverse":
            matrix = inverse(inner)
        case "Scaled":
            matrix = values["multiplier"][..., None, None] * inner
    assert isinstance(op, linalg.LinearOperator)
    return np.broadcast_to(matrix, tuple(op.shape))


def assert_gradients(gradients, function, arrays, tolerance=1e-11, each_entry=False):
    """Against differences of ``function(values)``: along a random direction, or every axis."""
    rng = np.random.default_rng(0)
    with mpmath.workdps(DIGITS):
        values = {key: precise(array) for key, array in arrays.items()}
        centre = function(values)

        def slope(key, direction):
            moved = np.asarray(values[key] + precise(direction) * STEP, object)
            return float((function({**values, key: moved}) - centre) / STEP)

        for key, gradient in gradients.items():
            got = get(gradient)
            assert got.shape == values[key].shape, key
            units = np.eye(got.size) if each_entry else rng.normal(size=(1, got.size))
            expected = np.array([slope(key, unit.reshape(got.shape)) for unit in units])
            size = abs(expected if each_entry else units * got.ravel()).max(initial=1e-40)
            np.testing.assert_allclose(
                units @ got.ravel(), expected, 0, tolerance * size, equal_nan=False, err_msg=key
            )
    return float(centre)
