import probops as po
from probops import bijectors
from tests.catalog.families import FAMILIES
from tests.catalog.operators import diag, low_rank
from tests.catalog.values import N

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
