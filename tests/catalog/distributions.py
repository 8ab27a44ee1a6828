import probops as po
from probops import bijectors, linalg
from probops.testing import examples
from tests.catalog.families import FAMILIES
from tests.catalog.operators import diag, low_rank
from tests.catalog.values import N, unlisted

Transformed = po.TransformedDistribution
SCALAR_DISTRIBUTIONS = FAMILIES | {
    "Transformed": lambda v: Transformed(FAMILIES["Gamma"](v), bijectors.Scale(v(-2, -1))),
    "Transformed, copied": lambda v: Transformed(
        po.Normal(0, 1), bijectors.Shift(v(-1, 1)), batch_shape=v(0, 1).shape
    ),
    "Categorical": lambda v: po.Categorical(v.simplex()),
    "Truncated": lambda v: po.Truncated(po.Uniform(v(-3, -1), 3), v(-2, -1), v(1.2, 2)),
    "Mixture": lambda v: po.Mixture(po.Normal(v(-2, 2, 3), v(0.5, 2, 1)), v.simplex(3)),
    "Mixture, truncated": lambda v: po.Truncated(
        po.Mixture([po.Bernoulli(v(0.3, 0.6)), po.Categorical(v.simplex())], logits=v(-1, 1, 2)),
        high=v.counts(2, 4),
    ),
}
DISTRIBUTIONS = SCALAR_DISTRIBUTIONS | {
    "MultivariateNormal": lambda v: po.MultivariateNormal(v(-1, 1, N), low_rank(v)),
    "MultivariateNormal, by scale": lambda v: po.MultivariateNormal(
        v(-1, 1, N), scale=v.dominant()
    ),
    "MultivariateNormal, by precision": lambda v: po.MultivariateNormal(0, precision=low_rank(v)),
    "MultivariateStudentT": lambda v: po.MultivariateStudentT(v(5, 9), v(-1, 1, N), v.definite()),
    "Multinomial": lambda v: po.Multinomial(v.counts(4, 30), logits=v(-1, 1, N)),
    "Dirichlet": lambda v: po.Dirichlet(v(0.5, 5, N)),
    "Wishart": lambda v: po.Wishart(v(4, 9), v.definite(3)),
    "Independent": lambda v: po.Independent(po.Normal(v(-1, 1, N), v(1, 2, 1)), 1),
    "Mixture, of vectors": lambda v: po.Mixture(
        po.MultivariateNormal(v(-2, 2, 2, N), linalg.Diag(v(1, 2, 1, N))), logits=v(-1, 1, 2)
    ),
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
DISTRIBUTIONS |= unlisted(examples.DISTRIBUTIONS, [*DISTRIBUTIONS, "TransformedDistribution"])
# Those of many kernels, which other tests compile.
NESTS = {
    "DirichletMultinomial",
    "Hurdle",
    "ZeroInflated",
    "Truncated",
    "Mixture",
    "Mixture, truncated",
    "Mixture, of vectors",
    "Multinomial",
}


def has_entropy(dist):
    """And a mode, which a mixture lacks too."""
    lacking = po.Mixture | po.DirichletMultinomial
    return not any(isinstance(holder, lacking) for holder, _ in dist._holders().values())
