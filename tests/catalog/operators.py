import numpy as np

from probops import linalg
from probops.formula import exp
from probops.testing import examples
from tests.catalog.values import N, unlisted
from tests.support import get, put, put_sparse


def squared_exponential(squared_distance, length):
    return exp(-squared_distance / length**2)


def diag(v, n=N):
    return linalg.Diag(v(1, 2, n))


def low_rank(v, n=N):
    return linalg.LowRankUpdate(diag(v, n), v(-1, 1, n, 2))


def band(v):
    return linalg.Sparse(put_sparse(3 * np.eye(N) - np.eye(N, k=1) - np.eye(N, k=-1), v.dtype))


def kernel(v):
    points = put(v.host(0, 0.3, N, 2) + np.arange(N)[:, None], v.dtype)
    return linalg.KernelMatrix(squared_exponential, points, length=v(0.5, 1))


def mirrored(a, *middle):
    return linalg.Composition([a, *middle, a.T])


def symmetric_circulant(v):
    return linalg.Circulant(put(get(v.peaked())[..., [0, 1, 2, 1]]))


def times(v):
    """Unsorted, and in the same order in every member."""
    return put(v.host(0, 0.4, N) + np.array([2, 0, 3, 1]), v.dtype)


def matern(v, order=1.5):
    return linalg.Matern(times(v), order, v(0.5, 1), v(1, 2))


def arma(v, n=N):
    return linalg.ARMA(n, v(-0.4, 0.4, 2), v(-0.5, 0.5, 1), v(1, 2))


def bands(v, width=2):
    return put(v.host(-0.5, 0.5, width, N) + 3 * np.eye(width, 1), v.dtype)


def ring(v):
    """Too far from a band for LAPACK."""
    return linalg.Sparse(put_sparse(3 * np.eye(N) - np.eye(N, k=3) - np.eye(N, k=-3), v.dtype))


def crossed(v):
    return put_sparse(np.hstack([np.eye(2)[[0, 0, 1, 1]], np.eye(2)[[0, 1, 1, 0]]]), v.dtype)


DEFINITE_OPERATORS = {
    "Identity": lambda v: linalg.Identity(N, v(0, 1).shape).to(dtype=v.dtype),
    "ScaledIdentity": lambda v: linalg.ScaledIdentity(N, v(1, 2)),
    "Diag": diag,
    "Dense": lambda v: linalg.Dense(v.definite()),
    "LowRank, k above n": lambda v: linalg.LowRank(v(-1, 1, N, 12)),
    "LowRankUpdate": low_rank,
    "LowRankUpdate, k of 0": lambda v: linalg.LowRankUpdate(diag(v), v(0, 1, N, 0)),
    "LowRankUpdate, downdate": lambda v: linalg.LowRankUpdate(
        diag(v), v(-0.3, 0.3, N, 2), v(-1, -0.5, 2)
    ),
    "LowRankUpdate, core": lambda v: linalg.LowRankUpdate(
        diag(v), v(-1, 1, N, 2), core=v.definite(2)
    ),
    "LowRankUpdate, nested": lambda v: linalg.LowRankUpdate(low_rank(v), v(-1, 1, N, 1)),
    "LowRankUpdate of a matrix": lambda v: linalg.LowRankUpdate(v.definite(), v(-1, 1, N, 2)),
    "LowRankUpdate of Toeplitz": lambda v: linalg.LowRankUpdate(
        linalg.Toeplitz(v.peaked()), v(-0.4, 0.4, N, 2), v(-1, 1, 2)
    ),
    "Sum": lambda v: linalg.Sum([linalg.LowRank(v(-1, 1, N, 2)), diag(v)]),
    "Sum, unstructured": lambda v: linalg.Sum([linalg.Toeplitz(v.peaked()), diag(v)]),
    "Sum, Kronecker and noise": lambda v: (
        linalg.Kronecker([v.definite(2), diag(v, 2)]) + linalg.ScaledIdentity(N, v(1, 2))
    ),
    "Composition, Gram": lambda v: mirrored(linalg.Triangular(v.dominant())),
    "Composition, congruence": lambda v: mirrored(linalg.Dense(v.dominant()), low_rank(v)),
    "Kronecker": lambda v: linalg.Kronecker([v.definite(2), diag(v, 2)]),
    "BlockDiag": lambda v: linalg.BlockDiag([low_rank(v, 3), diag(v, 1)]),
    "Toeplitz": lambda v: linalg.Toeplitz(v.peaked()),
    "Circulant": symmetric_circulant,
    "Sparse": band,
    "KernelMatrix": kernel,
    "Matern, 1/2": lambda v: matern(v, 0.5),
    "Matern, 5/2": lambda v: matern(v, 2.5),
    "Oscillator": lambda v: linalg.Oscillator(times(v), v(1, 2), v(0.3, 2), v(1, 2)),
    "ARMA": arma,
    "StateSpace": lambda v: linalg.StateSpace(
        N, v(-0.5, 0.5, 2, 2), v.definite(2), v(1, 2, 2), v.definite(2)
    ),
    "Sum, series and noise": lambda v: matern(v) + diag(v) + matern(v, 0.5),
    "LowRankUpdate of a series": lambda v: linalg.LowRankUpdate(arma(v) + diag(v), v(-1, 1, N, 2)),
    "Banded": lambda v: linalg.Banded(bands(v, 3)),
    "Sum, sparse": lambda v: linalg.Sum([ring(v) * v(1, 2), diag(v)]),
    "Composition, multiple of sparse": lambda v: linalg.Composition(
        [linalg.ScaledIdentity(N, v(1, 2)), ring(v)]
    ),
    "inverse of sparse": lambda v: (ring(v) + diag(v)).inverse(),
    "LowRankUpdate, sparse": lambda v: linalg.LowRankUpdate(diag(v), crossed(v), v(1, 2, N)),
    "LowRankUpdate, sparse with blocks": lambda v: linalg.LowRankUpdate(
        low_rank(v), crossed(v), core=linalg.Kronecker([linalg.Identity(2), v.definite(2)])
    ),
    "LowRankUpdate, sparse with a precision": lambda v: linalg.LowRankUpdate(
        diag(v), crossed(v), core=(ring(v) * v(1, 2)).inverse()
    ),
    "LowRankUpdate, operator as core": lambda v: linalg.LowRankUpdate(
        diag(v), v(-1, 1, N, 3), core=arma(v, 3)
    ),
    "inverse": lambda v: low_rank(v).inverse(),
    "multiple": lambda v: band(v) * v(1, 2),
}
REGULAR_OPERATORS = {
    "Diag, negative": lambda v: linalg.Diag(v(-2, -1, N - 1)),
    "Dense, general": lambda v: linalg.Dense(v.dominant()),
    "Triangular": lambda v: linalg.Triangular(v.dominant()),
    "Cholesky factor": lambda v: low_rank(v).cholesky(),
    "Cholesky factor, transposed": lambda v: low_rank(v).cholesky().T,
    "Triangular, upper": lambda v: linalg.Triangular(v.dominant(), lower=False),
    "LowRankUpdate, general": lambda v: linalg.LowRankUpdate(
        diag(v), v(-0.3, 0.3, N, 2), v(-1, 1, 2), v(-1, 1, N, 2)
    ),
    "LowRankUpdate, general core": lambda v: linalg.LowRankUpdate(
        linalg.Diag(v(-2, -1, N)), v(-0.3, 0.3, N, 2), core=v(-1, 1, 2, 2)
    ),
    "LowRankUpdate of Triangular": lambda v: linalg.LowRankUpdate(
        linalg.Triangular(v.dominant()), v(-0.4, 0.4, N, 2), v=v(-1, 1, N, 2)
    ),
    "Composition": lambda v: linalg.Composition(
        [diag(v), v.dominant(), linalg.Circulant(v.peaked())]
    ),
    "Kronecker, general": lambda v: linalg.Kronecker(
        [v.dominant(2), linalg.Diag(v(-2, -1, 1)), v.dominant(3)]
    ),
    "Toeplitz, general": lambda v: linalg.Toeplitz(v.peaked(), v(-0.5, 0.5, N)),
    "Banded, general": lambda v: linalg.Banded(bands(v), v(-0.5, 0.5, 3, N)),
    "LowRankUpdate, two sparse factors": lambda v: linalg.LowRankUpdate(
        diag(v), crossed(v), v(-0.05, 0.05, N), band(v)
    ),
    "Circulant, general": lambda v: linalg.Circulant(v.peaked(5)),
    "Sparse, general": lambda v: linalg.Sparse(
        put_sparse(np.eye(N)[[1, 0, 2, 3]] + np.eye(N, k=3), v.dtype)
    ),
}
OTHER_OPERATORS = {
    "Dense, wide": lambda v: linalg.Dense(v(-1, 1, 2, N)),
    "LowRank": lambda v: linalg.LowRank(v(-1, 1, N, 2), v(-1, 1, 2), v(-1, 1, 3, 2)),
    "LowRank, sparse": lambda v: linalg.LowRank(crossed(v), v(1, 2, N)),
    "BlockRow": lambda v: linalg.BlockRow([diag(v), v(-1, 1, N, 2)]),
    "BlockRow, transposed": lambda v: linalg.BlockRow([diag(v), v(-1, 1, N, 2)]).T,
    "BlockDiag, rectangular": lambda v: linalg.BlockDiag([v(-1, 1, 1, 2), v(-1, 1, 3, 1)]),
    "Kronecker, rectangular": lambda v: linalg.Kronecker([v(-1, 1, 1, 2), v(-1, 1, 3, 2)]),
    "Toeplitz, wide": lambda v: linalg.Toeplitz(v(-1, 1, 2), v(-1, 1, 5)),
    "KernelMatrix, two sets": lambda v: linalg.KernelMatrix(
        squared_exponential, v(0, 1, 2, 11), v(0, 1, 3, 11), length=v(1, 2)
    ),
}
OTHER_OPERATORS |= unlisted(
    examples.OPERATORS, DEFINITE_OPERATORS | REGULAR_OPERATORS | OTHER_OPERATORS
)
OPERATORS = DEFINITE_OPERATORS | REGULAR_OPERATORS | OTHER_OPERATORS
