"""Arrays on the device under test, and comparisons that check shapes too."""

import numpy as np
import pytest
import scipy.sparse

DEVICE = "cpu"  # Set from --device.
THOROUGH = False


def few_on_the_stand_in(argument, names, keep):
    """Parametrises by name. The GPU's stand-in compiles slowly, and runs only those in `keep`."""
    slow = pytest.mark.not_simulated
    cases = [pytest.param(name, marks=() if name in keep else slow) for name in names]
    return pytest.mark.parametrize(argument, cases)


def put(value, dtype=None):
    """An array on the device under test."""
    array = np.asarray(value, dtype)
    return __import__("cupy").asarray(array) if DEVICE == "gpu" else array


def put_sparse(matrix, dtype=float):
    rows = scipy.sparse.csr_array(matrix, dtype=dtype)
    if DEVICE == "cpu":
        return rows
    from cupyx.scipy.sparse import csr_matrix

    return csr_matrix((put(rows.data), put(rows.indices), put(rows.indptr)), shape=rows.shape)


def get(value):
    return value.get() if hasattr(value, "get") else np.asarray(value)


def assert_close(got, expected, rtol=1e-12, atol=0.0):
    got, expected = get(got), get(expected)
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=rtol, atol=atol)


def assert_near(got, expected, tolerance=1e-11):
    """Close in proportion to the largest entry, as befits a matrix or a solution."""
    assert_close(got, expected, 0, tolerance * np.abs(get(expected)).max(initial=1e-300))


def assert_same(got, expected):
    assert_close(got, expected, rtol=0)
