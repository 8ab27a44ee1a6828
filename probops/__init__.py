"""Fast, accurate, batched probability distributions over structured linear operators."""

from typing import TYPE_CHECKING, Any

from probops import bijectors, covariances, domains, formula, linalg
from probops.compilation import jit, scan, to_jax, to_torch, value_and_grad
from probops.distributions.base import Distribution
from probops.distributions.composite.censored.data import CensoredData
from probops.distributions.composite.independent import Independent
from probops.distributions.composite.mixture.distribution import Mixture
from probops.distributions.composite.transformed.distribution import TransformedDistribution
from probops.distributions.composite.truncated.distribution import Truncated
from probops.distributions.composite.zeros import Hurdle, ZeroInflated
from probops.distributions.continuous.asymmetric_laplace import AsymmetricLaplace
from probops.distributions.continuous.beta import Beta
from probops.distributions.continuous.beta_prime import BetaPrime
from probops.distributions.continuous.burr import Burr
from probops.distributions.continuous.cauchy import Cauchy
from probops.distributions.continuous.chi import Chi
from probops.distributions.continuous.chi2 import Chi2
from probops.distributions.continuous.exponential import Exponential
from probops.distributions.continuous.exponentially_modified_normal import (
    ExponentiallyModifiedNormal,
)
from probops.distributions.continuous.f import F
from probops.distributions.continuous.frechet import Frechet
from probops.distributions.continuous.gamma import Gamma
from probops.distributions.continuous.generalized_extreme_value import GeneralizedExtremeValue
from probops.distributions.continuous.generalized_gamma import GeneralizedGamma
from probops.distributions.continuous.generalized_normal import GeneralizedNormal
from probops.distributions.continuous.generalized_pareto import GeneralizedPareto
from probops.distributions.continuous.gompertz import Gompertz
from probops.distributions.continuous.gumbel import Gumbel
from probops.distributions.continuous.half_cauchy import HalfCauchy
from probops.distributions.continuous.half_normal import HalfNormal
from probops.distributions.continuous.inverse_gamma import InverseGamma
from probops.distributions.continuous.inverse_gaussian import InverseGaussian
from probops.distributions.continuous.johnson_su import JohnsonSU
from probops.distributions.continuous.kumaraswamy import Kumaraswamy
from probops.distributions.continuous.laplace import Laplace
from probops.distributions.continuous.levy import Levy
from probops.distributions.continuous.log_logistic import LogLogistic
from probops.distributions.continuous.log_normal import LogNormal
from probops.distributions.continuous.log_uniform import LogUniform
from probops.distributions.continuous.logistic import Logistic
from probops.distributions.continuous.logit_normal import LogitNormal
from probops.distributions.continuous.lomax import Lomax
from probops.distributions.continuous.maxwell import Maxwell
from probops.distributions.continuous.nakagami import Nakagami
from probops.distributions.continuous.noncentral_chi2 import NoncentralChi2
from probops.distributions.continuous.noncentral_t import NoncentralT
from probops.distributions.continuous.normal import Normal
from probops.distributions.continuous.pareto import Pareto
from probops.distributions.continuous.rayleigh import Rayleigh
from probops.distributions.continuous.rice import Rice
from probops.distributions.continuous.skew_normal import SkewNormal
from probops.distributions.continuous.student_t import StudentT
from probops.distributions.continuous.triangular import Triangular
from probops.distributions.continuous.truncated_normal import TruncatedNormal
from probops.distributions.continuous.uniform import Uniform
from probops.distributions.continuous.von_mises import VonMises
from probops.distributions.continuous.weibull import Weibull
from probops.distributions.conversion import from_scipy
from probops.distributions.discrete.bernoulli import Bernoulli
from probops.distributions.discrete.beta_binomial import BetaBinomial
from probops.distributions.discrete.binomial import Binomial
from probops.distributions.discrete.categorical import Categorical
from probops.distributions.discrete.discrete_uniform import DiscreteUniform
from probops.distributions.discrete.geometric import Geometric
from probops.distributions.discrete.hypergeometric import Hypergeometric
from probops.distributions.discrete.negative_binomial import NegativeBinomial
from probops.distributions.discrete.ordered_logistic import OrderedLogistic
from probops.distributions.discrete.poisson import Poisson
from probops.distributions.discrete.skellam import Skellam
from probops.distributions.discrete.zipf import Zipf
from probops.distributions.divergence import kl_divergence, register_kl
from probops.distributions.family import Continuous, Discrete
from probops.distributions.multivariate.dirichlet import Dirichlet
from probops.distributions.multivariate.dirichlet_multinomial import DirichletMultinomial
from probops.distributions.multivariate.inverse_wishart import InverseWishart
from probops.distributions.multivariate.lkj import LKJ
from probops.distributions.multivariate.matrix_normal import MatrixNormal
from probops.distributions.multivariate.multinomial import Multinomial
from probops.distributions.multivariate.normal import MultivariateNormal
from probops.distributions.multivariate.student_t import MultivariateStudentT
from probops.distributions.multivariate.von_mises_fisher import VonMisesFisher
from probops.distributions.multivariate.wishart import Wishart
from probops.formula.loops import while_loop
from probops.objects import attachments
from probops.runtime.optional import on_first_call
from probops.runtime.publishing import publish
from probops.runtime.settings import config
from probops.shapes import Shape, ShapeError, Spec, broadcast_static_shape

if TYPE_CHECKING:
    from probops.fitting import ConvergenceWarning, Fit, Model, Parameter, fit, mcmc

__version__ = "0.1.0"

# `.fit`, `.plot` and the HTML views belong to classes in layers below the code that does the work.
attachments.normal = MultivariateNormal
attachments.affine_image = on_first_call("probops.distributions.composite.arithmetic:affine_image")
attachments.to_scipy = on_first_call("probops.distributions.conversion:to_scipy")
attachments.fit_class = on_first_call("probops.fitting:fit_class")
attachments.plot_distribution = on_first_call("probops.plotting:plot_distribution")
attachments.plot_operator = on_first_call("probops.plotting:plot_operator")
attachments.plot_fit = on_first_call("probops.plotting:plot_fit")
attachments.object_html = on_first_call("probops.plotting:object_html")
attachments.fit_html = on_first_call("probops.plotting:fit_html")

__all__ = [
    "LKJ",
    "AsymmetricLaplace",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "BetaPrime",
    "Binomial",
    "Burr",
    "Categorical",
    "Cauchy",
    "CensoredData",
    "Chi",
    "Chi2",
    "Continuous",
    "ConvergenceWarning",
    "Dirichlet",
    "DirichletMultinomial",
    "Discrete",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "ExponentiallyModifiedNormal",
    "F",
    "Fit",
    "Frechet",
    "Gamma",
    "GeneralizedExtremeValue",
    "GeneralizedGamma",
    "GeneralizedNormal",
    "GeneralizedPareto",
    "Geometric",
    "Gompertz",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Hurdle",
    "Hypergeometric",
    "Independent",
    "InverseGamma",
    "InverseGaussian",
    "InverseWishart",
    "JohnsonSU",
    "Kumaraswamy",
    "Laplace",
    "Levy",
    "LogLogistic",
    "LogNormal",
    "LogUniform",
    "Logistic",
    "LogitNormal",
    "Lomax",
    "MatrixNormal",
    "Maxwell",
    "Mixture",
    "Model",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "Nakagami",
    "NegativeBinomial",
    "NoncentralChi2",
    "NoncentralT",
    "Normal",
    "OrderedLogistic",
    "Parameter",
    "Pareto",
    "Poisson",
    "Rayleigh",
    "Rice",
    "Shape",
    "ShapeError",
    "Skellam",
    "SkewNormal",
    "Spec",
    "StudentT",
    "TransformedDistribution",
    "Triangular",
    "Truncated",
    "TruncatedNormal",
    "Uniform",
    "VonMises",
    "VonMisesFisher",
    "Weibull",
    "Wishart",
    "ZeroInflated",
    "Zipf",
    "bijectors",
    "broadcast_static_shape",
    "config",
    "covariances",
    "domains",
    "fit",
    "formula",
    "from_scipy",
    "jit",
    "kl_divergence",
    "linalg",
    "mcmc",
    "register_kl",
    "scan",
    "to_jax",
    "to_torch",
    "value_and_grad",
    "while_loop",
]
publish(globals())


def __getattr__(name: str) -> Any:
    """The names for fitting, which is a tenth of the time to import, are loaded at first use."""
    if name not in __all__:
        raise AttributeError(f"module 'probops' has no attribute {name!r}")
    import probops.fitting

    return globals().setdefault(name, getattr(probops.fitting, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
