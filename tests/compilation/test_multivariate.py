import numpy as np

import probops as po
from tests.catalog.operators import DEFINITE_OPERATORS, OPERATORS, low_rank
from tests.catalog.values import N, Values
from tests.compilation.matrices import check
from tests.support import few_on_the_stand_in, get, put

Normal, StudentT = po.MultivariateNormal, po.MultivariateStudentT
SCALES = "Diag", "Dense, general", "Triangular", "Triangular, upper", "BlockRow", "Cholesky factor"
PRECISIONS = "Diag", "Dense", "LowRankUpdate", "Sparse"


def given(form, name):
    return lambda v: Normal(**{form: OPERATORS[name](v)}, loc=v(-1, 1, N))


MODELS = {
    **{name: given("cov", name) for name in DEFINITE_OPERATORS},
    **{f"scale {name}": given("scale", name) for name in SCALES},
    **{f"precision {name}": given("precision", name) for name in PRECISIONS},
    "lower matrix": lambda v: Normal(0, scale=put(np.linalg.cholesky(get(v.definite())))),
    "t": lambda v: StudentT(v(5, 9), v(-1, 1, N), v.definite()),
    "t, low rank": lambda v: StudentT(dispersion=low_rank(v), df=v(5, 9), loc=0),
    "t, Kronecker": lambda v: StudentT(v(5, 9), 0, OPERATORS["Kronecker"](v)),
}
FEW = "Dense", "LowRankUpdate", "Kronecker"
# Their roots depend on their values.
ROOTLESS = (
    "Sparse",
    "precision Sparse",
    "multiple",
    "Sum, Kronecker and noise",
    "LowRankUpdate, downdate",
    "LowRankUpdate of Toeplitz",
)


def normal(*shape):
    return put(np.random.default_rng(1).normal(size=shape))


@few_on_the_stand_in("name", MODELS, FEW)
def test_densities_and_moments(name):
    gaps = put(np.where(np.eye(3, N), np.nan, get(normal(3, N)))[:, None])

    def methods(dist, x):
        total = dist.log_likelihood(gaps, axis=0, missing="marginalize")
        return dist.log_prob(x), total, dist.entropy(), dist.mean(), dist.stddev()

    check(methods, MODELS[name](Values((2,))), normal(3, 1, N))


@few_on_the_stand_in("name", [name for name in MODELS if name not in ROOTLESS], FEW)
def test_draws(name):
    check(lambda dist: dist.sample(3, rng=0), MODELS[name](Values()))


@few_on_the_stand_in("name", MODELS, FEW[1:2])
def test_blocks_and_divergences(name):
    others = Normal(0, low_rank(Values(seed=1))), Normal(1, Values(seed=1).definite())

    def methods(dist, x):
        rest, part = dist.condition([2, 0], x), dist.marginal([3, 1])
        results = [rest.mean(), rest.covariance().to_dense(), rest.log_prob(x), part.log_prob(x)]
        if isinstance(dist, Normal):
            results += [po.kl_divergence(dist, others[0]), po.kl_divergence(others[1], dist)]
        return results

    check(methods, MODELS[name](Values()), normal(2))


@few_on_the_stand_in("name", ["Dense", "LowRankUpdate"], ["Dense"])
def test_wishart(name):
    v = Values((2,))
    other = po.Wishart(7, Values().definite())

    def methods(dist, x):
        moments = dist.mean(), dist.variance(), dist.mode(), dist.entropy()
        return dist.log_prob(x), dist.sample(2, rng=0), po.kl_divergence(dist, other), *moments

    check(methods, po.Wishart(v(6, 9), OPERATORS[name](v)), v.definite())
