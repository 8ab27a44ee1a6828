from probops import bijectors
from probops.testing import examples
from tests.catalog.operators import diag, low_rank
from tests.catalog.values import N, unlisted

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
BIJECTORS |= unlisted(examples.BIJECTORS, BIJECTORS)
