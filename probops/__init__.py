"""Fast, accurate, batched probability distributions over structured linear operators."""

from probops import bijectors, formula, linalg
from probops.backend.publishing import publish
from probops.backend.settings import config
from probops.distributions.base import Distribution
from probops.distributions.composite.transformed import TransformedDistribution
from probops.distributions.continuous.gamma import Gamma
from probops.distributions.continuous.normal import Normal
from probops.distributions.continuous.student_t import StudentT
from probops.distributions.continuous.uniform import Uniform
from probops.distributions.discrete.binomial import Binomial
from probops.distributions.divergence import kl_divergence, register_kl
from probops.distributions.multivariate.normal import MultivariateNormal
from probops.distributions.multivariate.student_t import MultivariateStudentT
from probops.formula.loops import while_loop
from probops.shapes import Shape, ShapeError, Spec, broadcast_static_shape

__version__ = "0.1.0"

__all__ = [
    "Binomial",
    "Distribution",
    "Gamma",
    "MultivariateNormal",
    "MultivariateStudentT",
    "Normal",
    "Shape",
    "ShapeError",
    "Spec",
    "StudentT",
    "TransformedDistribution",
    "Uniform",
    "bijectors",
    "broadcast_static_shape",
    "config",
    "formula",
    "kl_divergence",
    "linalg",
    "register_kl",
    "while_loop",
]
publish(globals())
