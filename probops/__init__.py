"""Fast, accurate, batched probability distributions over structured linear operators."""

from probops import bijectors, covariances, fitting, formula, linalg
from probops.compilation import jit, scan, to_jax, to_torch, value_and_grad
from probops.distributions.base import Distribution
from probops.distributions.composite.censored.data import CensoredData
from probops.distributions.composite.independent import Independent
from probops.distributions.composite.mixture.distribution import Mixture
from probops.distributions.composite.transformed.distribution import TransformedDistribution
from probops.distributions.composite.truncated.distribution import Truncated
from probops.distributions.continuous.beta import Beta
from probops.distributions.continuous.cauchy import Cauchy
from probops.distributions.continuous.chi2 import Chi2
from probops.distributions.continuous.exponential import Exponential
from probops.distributions.continuous.gamma import Gamma
from probops.distributions.continuous.gumbel import Gumbel
from probops.distributions.continuous.half_cauchy import HalfCauchy
from probops.distributions.continuous.half_normal import HalfNormal
from probops.distributions.continuous.inverse_gamma import InverseGamma
from probops.distributions.continuous.laplace import Laplace
from probops.distributions.continuous.log_normal import LogNormal
from probops.distributions.continuous.logistic import Logistic
from probops.distributions.continuous.normal import Normal
from probops.distributions.continuous.pareto import Pareto
from probops.distributions.continuous.student_t import StudentT
from probops.distributions.continuous.truncated_normal import TruncatedNormal
from probops.distributions.continuous.uniform import Uniform
from probops.distributions.continuous.weibull import Weibull
from probops.distributions.discrete.bernoulli import Bernoulli
from probops.distributions.discrete.beta_binomial import BetaBinomial
from probops.distributions.discrete.binomial import Binomial
from probops.distributions.discrete.categorical import Categorical
from probops.distributions.discrete.geometric import Geometric
from probops.distributions.discrete.negative_binomial import NegativeBinomial
from probops.distributions.discrete.poisson import Poisson
from probops.distributions.divergence import kl_divergence, register_kl
from probops.distributions.family import Continuous, Discrete
from probops.distributions.multivariate.dirichlet import Dirichlet
from probops.distributions.multivariate.multinomial import Multinomial
from probops.distributions.multivariate.normal import MultivariateNormal
from probops.distributions.multivariate.student_t import MultivariateStudentT
from probops.distributions.multivariate.wishart import Wishart
from probops.fitting import ConvergenceWarning, Fit, fit
from probops.formula.loops import while_loop
from probops.objects import attachments
from probops.runtime.optional import on_first_call
from probops.runtime.publishing import publish
from probops.runtime.settings import config
from probops.shapes import Shape, ShapeError, Spec, broadcast_static_shape

__version__ = "0.1.0"

# `.fit`, `.plot` and the HTML views belong to classes in layers below the code that does the work.
attachments.normal = MultivariateNormal
attachments.fit_class = fitting.fit_class
attachments.plot_distribution = on_first_call("probops.plotting:plot_distribution")
attachments.plot_operator = on_first_call("probops.plotting:plot_operator")
attachments.plot_fit = on_first_call("probops.plotting:plot_fit")
attachments.object_html = on_first_call("probops.plotting:object_html")
attachments.fit_html = on_first_call("probops.plotting:fit_html")

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "CensoredData",
    "Chi2",
    "Continuous",
    "ConvergenceWarning",
    "Dirichlet",
    "Discrete",
    "Distribution",
    "Exponential",
    "Fit",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Pareto",
    "Poisson",
    "Shape",
    "ShapeError",
    "Spec",
    "StudentT",
    "TransformedDistribution",
    "Truncated",
    "TruncatedNormal",
    "Uniform",
    "Weibull",
    "Wishart",
    "bijectors",
    "broadcast_static_shape",
    "config",
    "covariances",
    "fit",
    "formula",
    "jit",
    "kl_divergence",
    "linalg",
    "register_kl",
    "scan",
    "to_jax",
    "to_torch",
    "value_and_grad",
    "while_loop",
]
publish(globals())
