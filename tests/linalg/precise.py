"""Operators as dense matrices of mpmath numbers, and derivatives by differences of those."""

from functools import partial, reduce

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


@partial(np.frompyfunc, nin=2, nout=1)
def _matern(gap, order):
    x = mpmath.sqrt(2 * order) * gap
    return (1 + x * (order > 1) + x**2 / 3 * (order > 2)) * mpmath.exp(-x)


@partial(np.frompyfunc, nin=2, nout=1)
def _oscillator(t, quality):
    phase = mpmath.sqrt(1 - 1 / (4 * quality**2)) * t
    decay = t / (2 * quality)
    return mpmath.re(mpmath.exp(-decay) * (mpmath.cos(phase) + decay * mpmath.sinc(phase)))


def _arma(n, ar, ma):
    """From the response to a shock, by Brockwell and Davis's equations for the autocovariances."""
    ar, ma, size = ar[:, 0], [mpmath.mpf(1), *ma[:, 0]], max(n, len(ar) + 1)
    response = []
    for weight in ma:
        response.append(weight + sum(a * r for a, r in zip(ar, response[::-1], strict=False)))
    equations = precise(np.eye(size))
    for k, lag in np.ndindex(size, len(ar)):
        equations[k, abs(k - lag - 1)] -= ar[lag]
    right = [[sum(w * r for w, r in zip(ma[k:], response, strict=False))] for k in range(size)]
    moments = eliminate(equations, np.array(right, object))[0][:, 0]
    return moments[abs(np.arange(n)[:, None] - np.arange(n))]


def _state_space(n, transition, noise, initial, observation):
    """Each value is a linear function of the first state and the shocks."""
    seen = [observation @ np.linalg.matrix_power(transition, k) for k in range(n)]
    loadings = np.block([[seen[i - j] * (i >= j) for j in range(n)] for i in range(n)])
    shocks = _block_diagonal(initial, *[noise] * (n - 1))
    return loadings @ ((shocks + shocks.T) / 2) @ loadings.T


def rounded_matrix(op):
    with mpmath.workdps(40):
        values = {key: precise(array) for key, array in op.parameters.items()}
        return matrix_of(op, values).astype(float) if op.shape.size else np.zeros(tuple(op.shape))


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
            u = part(op.u, values, "u")
            v = u if op.v is None else part(op.v, values, "v")
            u = u if op.core is None else u @ part(op.core, values, "core")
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
        case "Banded":
            lower, upper = values["lower"], values.get("upper", values["lower"])
            sides = [(lower, lags, lags >= 0), (upper, -lags, lags < 0)]
            start = np.minimum(np.arange(m)[:, None], np.arange(n))
            matrix = sum(
                bands[..., k.clip(0, bands.shape[-2] - 1), start] * (is_own & (k < bands.shape[-2]))
                for bands, k, is_own in sides
            )
        case "Matern" | "Oscillator":
            gaps = abs(values["times"][..., None] - values["times"][..., None, :])
            own = {key: value[..., None, None] for key, value in values.items()}
            if "length" in own:
                matrix = own["variance"] * _matern(gaps / own["length"], op.order)
            else:
                matrix = own["variance"] * _oscillator(gaps * own["frequency"], own["quality"])
        case "ARMA":
            unit = memberwise(partial(_arma, n), values["ar"][..., None], values["ma"][..., None])
            matrix = values["variance"][..., None, None] * unit
        case "StateSpace":
            names = "transition", "noise", "initial"
            matrices = (part(getattr(op, name), values, name) for name in names)
            h = values["observation"][..., None, :]
            matrix = memberwise(partial(_state_space, n), *matrices, h)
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
