"""One example of each public class, as a function of the batch shapes of its parameters.

A factory takes ``values(low, high, *event)``, which returns a new parameter. Listing a class here
gives it every battery.
"""

import numpy as np

import probops as po
from probops import bijectors, linalg
from probops.formula import exp
from tests.support import get, put, put_sparse

N = 4


class Values:
    """Random parameters with the given batch shapes in turn, and none after those."""

    def __init__(self, *batches, dtype="float64", seed=0):
        self.batches, self.used, self.dtype = iter(batches), [], dtype
        self.rng = np.random.default_rng(seed)

    def host(self, low, high, *event):
        self.used.append(next(self.batches, ()))
        return self.rng.uniform(low, high, self.used[-1] + event).astype(self.dtype)

    def __call__(self, low, high, *event):
        return put(self.host(low, high, *event))

    def counts(self, low, high):
        return put(self.host(low, high), int)

    def definite(self, n=N):
        root = self.host(-1, 1, n, n).astype(float)
        return put(root @ root.mT + np.eye(n), self.dtype)

    def dominant(self, n=N):
        return put(self.host(-1, 1, n, n) + 4 * np.eye(n), self.dtype)

    def peaked(self, n=N):
        return put(self.host(-0.3, 0.3, n) + 3 * np.eye(n)[0], self.dtype)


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
    "Circulant, general": lambda v: linalg.Circulant(v.peaked(5)),
    "Sparse, general": lambda v: linalg.Sparse(
        put_sparse(np.eye(N)[[1, 0, 2, 3]] + np.eye(N, k=3), v.dtype)
    ),
}
OTHER_OPERATORS = {
    "Dense, wide": lambda v: linalg.Dense(v(-1, 1, 2, N)),
    "LowRank": lambda v: linalg.LowRank(v(-1, 1, N, 2), v(-1, 1, 2), v(-1, 1, 3, 2)),
    "BlockRow": lambda v: linalg.BlockRow([diag(v), v(-1, 1, N, 2)]),
    "BlockRow, transposed": lambda v: linalg.BlockRow([diag(v), v(-1, 1, N, 2)]).T,
    "BlockDiag, rectangular": lambda v: linalg.BlockDiag([v(-1, 1, 1, 2), v(-1, 1, 3, 1)]),
    "Kronecker, rectangular": lambda v: linalg.Kronecker([v(-1, 1, 1, 2), v(-1, 1, 3, 2)]),
    "Toeplitz, wide": lambda v: linalg.Toeplitz(v(-1, 1, 2), v(-1, 1, 5)),
    "KernelMatrix, two sets": lambda v: linalg.KernelMatrix(
        squared_exponential, v(0, 1, 2, 11), v(0, 1, 3, 11), length=v(1, 2)
    ),
}
OPERATORS = DEFINITE_OPERATORS | REGULAR_OPERATORS | OTHER_OPERATORS

BIJECTORS = {
    **{
        name: lambda v, name=name: getattr(bijectors, name)()
        for name in ["Exp", "Log", "Softplus", "Sigmoid", "Tanh"]
    },
    "Power": lambda v: bijectors.Power(v(-2, -0.5)),
    "Shift": lambda v: bijectors.Shift(v(-1, 1)),
    "Scale": lambda v: bijectors.Scale(v(-2, -1)),
    "Chain": lambda v: bijectors.Chain(
        [bijectors.Shift(v(-1, 1)), bijectors.Tanh(), bijectors.Scale(v(1, 2))]
    ),
    "Invert": lambda v: bijectors.Invert(
        bijectors.Chain([bijectors.Sigmoid(), bijectors.Scale(v(1, 2))])
    ),
    "ScaleMatvec": lambda v: bijectors.ScaleMatvec(low_rank(v)),
    "Invert, of vectors": lambda v: bijectors.Invert(bijectors.ScaleMatvec(v.dominant())),
    "Chain, of vectors": lambda v: bijectors.Chain(
        [
            bijectors.Shift(v(-1, 1, N)),
            bijectors.Exp(),
            bijectors.ScaleMatvec(diag(v)),
            bijectors.Scale(v(1, 2, 1)),
        ]
    ),
}

FAMILIES = {
    "Normal": lambda v: po.Normal(v(-2, 2), v(0.5, 2)),
    "Gamma": lambda v: po.Gamma(v(0.5, 30), v(0.5, 2)),
    "Gamma, by scale": lambda v: po.Gamma(v(0.5, 30), scale=v(0.5, 2)),
    "StudentT": lambda v: po.StudentT(v(4.5, 30), v(-2, 2), v(0.5, 2)),
    "Uniform": lambda v: po.Uniform(v(-2, -1), v(1, 2)),
    "Binomial": lambda v: po.Binomial(v.counts(10, 200), v(0.1, 0.9)),
    "Binomial, by logits": lambda v: po.Binomial(v.counts(10, 200), logits=v(-2, 2)),
}
Transformed = po.TransformedDistribution
SCALAR_DISTRIBUTIONS = FAMILIES | {
    "Transformed": lambda v: Transformed(FAMILIES["Gamma"](v), bijectors.Scale(v(-2, -1))),
    "Transformed, copied": lambda v: Transformed(
        po.Normal(0, 1), bijectors.Shift(v(-1, 1)), batch_shape=v(0, 1).shape
    ),
}
DISTRIBUTIONS = SCALAR_DISTRIBUTIONS | {
    "MultivariateNormal": lambda v: po.MultivariateNormal(v(-1, 1, N), low_rank(v)),
    "MultivariateNormal, by scale": lambda v: po.MultivariateNormal(
        v(-1, 1, N), scale=v.dominant()
    ),
    "MultivariateNormal, by precision": lambda v: po.MultivariateNormal(0, precision=low_rank(v)),
    "MultivariateStudentT": lambda v: po.MultivariateStudentT(v(5, 9), v(-1, 1, N), v.definite()),
    "Transformed, event copies": lambda v: Transformed(
        FAMILIES["Normal"](v), bijectors.Scale(v(1, 2, 1, 3)), event_shape=[2, 3]
    ),
    "Transformed, event from batch": lambda v: Transformed(
        po.Normal(v(-1, 1, N), v(1, 2, 1)), bijectors.ScaleMatvec(diag(v))
    ),
    "Transformed, of vectors": lambda v: Transformed(
        po.MultivariateNormal(v(-1, 1, N), diag(v)), bijectors.Shift(v(-1, 1, N))
    ),
}
OBJECTS = {
    f"{kind}: {name}": factory
    for kind, group in {
        "distribution": DISTRIBUTIONS,
        "bijector": BIJECTORS,
        "operator": OPERATORS,
    }.items()
    for name, factory in group.items()
}
