"""Entries near the ends of the float range, and NaN entries."""

import mpmath as mp
import numpy as np
import pytest
import scipy.linalg

import probops as po
from probops import linalg
from probops.objects.trees import parts_of
from tests.catalog.operators import OPERATORS, OTHER_OPERATORS
from tests.catalog.values import Values
from tests.support import assert_close, assert_near, get, put, put_sparse

# Few bits, so that subnormal multiples are exact too.
COLUMN, ROW = np.array([1.5, 0.75, 0.25, 0.125]), np.array([1.5, -0.5, 0.25, 1])
RING, D = np.array([1.5, 0.5, 0.25, 0.5]), np.array([1.5, 1, 1.25, 0.75])
T, G = scipy.linalg.toeplitz(COLUMN), scipy.linalg.toeplitz(COLUMN, ROW)
U, SMALL = np.array([[1, 0.5], [0.5, -1], [0, 0.25], [1, 1]]), np.array([[1, 0.5], [0.5, 1]])
X = np.array([1, -1.5, 0.5, 1.25])


def diag(s):
    return linalg.Diag(put(s * D))


def toeplitz(s):
    return linalg.Toeplitz(put(s * COLUMN))


def kronecker(s):
    return linalg.Kronecker([put(s * SMALL), put(SMALL)])


DEFINITE = {
    "Diag": diag,
    "Dense": lambda s: linalg.Dense(put(s * T)),
    "Toeplitz": toeplitz,
    "Circulant": lambda s: linalg.Circulant(put(s * RING)),
    "Sparse": lambda s: linalg.Sparse(put_sparse(s * T)),
    "update": lambda s: linalg.LowRankUpdate(diag(s), put(s**0.5 * U)),
    "downdate": lambda s: linalg.LowRankUpdate(diag(s), put(U), put([s, -s / 8])),
    "core": lambda s: linalg.LowRankUpdate(diag(s), put(U), core=put(s * SMALL)),
    "LowRank": lambda s: linalg.LowRank(put(s**0.5 * G)),
    "update of Toeplitz": lambda s: linalg.LowRankUpdate(toeplitz(s), put(s**0.5 * U)),
    "downdate of Toeplitz": lambda s: linalg.LowRankUpdate(toeplitz(s), put(U), put([s, -s / 8])),
    "update of Dense": lambda s: linalg.LowRankUpdate(put(s * T), put(s**0.5 * U)),
    "Sum": lambda s: linalg.Sum([toeplitz(s), diag(s)]),
    "Kronecker": kronecker,
    "Kronecker and noise": lambda s: kronecker(s) + linalg.ScaledIdentity(4, put(s)),
    "noise and Kronecker": lambda s: (
        linalg.ScaledIdentity(4, put(s)) + linalg.Kronecker([put(SMALL), put(1.5 * s * SMALL)])
    ),
    "BlockDiag": lambda s: linalg.BlockDiag([put(s * SMALL), put(s * SMALL)]),
    "Gram": lambda s: (a := linalg.Dense(put(s**0.5 * G))) @ a.T,
    "KernelMatrix": lambda s: linalg.KernelMatrix(
        lambda r, size: size * (1 / (1 + r)), put([[0.0], [1], [2], [3]]), size=put(s)
    ),
}
REGULAR = {
    "Dense, general": lambda s: linalg.Dense(put(s * G)),
    "Triangular": lambda s: linalg.Triangular(put(s * G)),
    "Toeplitz, general": lambda s: linalg.Toeplitz(put(s * COLUMN), put(s * ROW)),
    "Toeplitz, pivoted": lambda s: linalg.Toeplitz(put(s * np.array([0, 1, 0.25, 0.125]))),
    "Circulant, general": lambda s: linalg.Circulant(put(s * COLUMN)),
    "Sparse, general": lambda s: linalg.Sparse(put_sparse(s * G)),
    "update, general": lambda s: linalg.LowRankUpdate(diag(s), put(s * U), v=put(U[::-1])),
    "Composition": lambda s: linalg.Composition([toeplitz(s), put(G)]),
}
POWERS = [-1040, -996, -500, 500, 664, 996, 1023]


def times(values, power):
    """Rounded once, and infinite where that overflows."""
    return np.array([float(mp.ldexp(float(value), power)) for value in np.ravel(values)])


@pytest.mark.parametrize("power", POWERS)
@pytest.mark.parametrize("name", DEFINITE | REGULAR)
def test_a_power_of_two_scales_every_result(name, power):
    make = (DEFINITE | REGULAR)[name]
    op, matrix = make(2.0**power), get(make(1.0).to_dense())
    solution = np.linalg.solve(matrix, X)
    sign, size = np.linalg.slogdet(matrix)
    assert_close(op.slogdet()[0], sign)
    assert_close(op.slogdet()[1], size + 4 * power * np.log(2))
    for own in (0, power // 2, power, 1023):
        x = put(X * 2.0**own)
        assert_close(op.solve(x), times(solution, own - power), 1e-9, 1e-320)
        assert_close(op.inv_quad(x), times(X @ solution, 2 * own - power)[0], 1e-9, 1e-320)
    if name in DEFINITE:
        root, lower = (get(r.to_dense()) / 2.0 ** (power / 2) for r in (op.root(), op.cholesky()))
        assert_near(root @ root.T, matrix, 1e-9)
        assert_near(lower, np.linalg.cholesky(matrix), 1e-9)


def test_rows_at_both_ends():
    op = linalg.LowRankUpdate(linalg.Diag(put([1.0, 1])), put([[1e155], [0]]))
    assert_close(op.logdet(), 310 * np.log(10))
    assert_close(op.cholesky().diagonal(), [1e155, 1])
    op = linalg.Dense(put([[1e308, 0], [1e308, 1e308]]))
    assert_close(op.solve(put([1e300, 2e300])), [1e-8, 1e-8])
    assert_close(linalg.Toeplitz(put([1, 0.5])) @ put([1.5e308, -1e308]), [1e308, -2.5e307])
    op = linalg.Toeplitz(put(COLUMN * [[1e300], [1], [1e-300]]))
    assert_close(op.solve(put(X)), np.linalg.solve(T, X) / [[1e300], [1], [1e-300]])


@pytest.mark.parametrize("name", [name for name in OPERATORS if name not in OTHER_OPERATORS])
def test_nan_entries_give_nan(name):
    op = OPERATORS[name](Values())
    for key, array in op.parameters.items():
        for position in range(array.size):
            spoilt = get(array).copy()
            spoilt.flat[position] = np.nan
            bad = unchecked(op).replace({key: put(spoilt)})
            if np.isnan(get(bad.to_dense())).any():
                x = put(np.ones(op.shape[-1]))
                assert np.isnan(get(bad.logdet())), key
                assert np.isnan(get(bad.inv_quad(x))), key
                assert np.isnan(get(bad.solve(x))).any(), key


def unchecked(op):
    copy = op._moved(op._placement, validate=False)
    parts = [copy]
    for part in parts:
        part._set(_validate=False)
        parts += [inner for _, inner in parts_of(part._given)]
    return copy


@pytest.mark.parametrize("kind", [linalg.Dense, linalg.Triangular, "Diag"])
def test_a_scale_whose_square_is_out_of_range(kind):
    units, is_observed = np.array([1e200, 1e-200, 1, 1e180]), np.array([True, True, False, True])
    lower = np.diag(D) if kind == "Diag" else np.tril(G)
    scale = linalg.Diag(put(units * D)) if kind == "Diag" else kind(put(units[:, None] * lower))
    block, x = (lower @ lower.T)[is_observed][:, is_observed], X[is_observed]
    expected = -(x @ np.linalg.solve(block, x) + np.linalg.slogdet(2 * np.pi * block)[1]) / 2
    data = put(np.where(is_observed, units * X, np.nan))
    got = po.MultivariateNormal(0, scale=scale).log_prob(data, missing="marginalize")
    assert_close(got, expected - np.log(units[is_observed]).sum())


@pytest.mark.parametrize("columns", [4, 6])
def test_gaps_under_a_scale_whose_square_is_out_of_range(columns):
    units, root = np.array([1e200, 1e-200, 1e-170, 1e180]), np.c_[np.tril(G), U][:, :columns]
    x = np.array([[1, np.nan, 0.5, np.nan], [np.nan, -1.5, np.nan, 1]])
    plain, far = (po.MultivariateNormal(0, scale=put(s)) for s in (root, units[:, None] * root))
    for got, expected in zip(far.impute(put(units * x)), plain.impute(put(x)), strict=True):
        assert_near(get(got) / units, get(expected))
    expected = get(plain.log_prob(put(x), missing="marginalize")) - ~np.isnan(x) @ np.log(units)
    assert_near(far.log_prob(put(units * x), missing="marginalize"), expected)
