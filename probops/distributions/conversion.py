"""To and from the frozen distributions of ``scipy.stats``."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from probops.distributions.base import Distribution
from probops.distributions.composite.transformed.distribution import TransformedDistribution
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
from probops.distributions.discrete.bernoulli import Bernoulli
from probops.distributions.discrete.beta_binomial import BetaBinomial
from probops.distributions.discrete.binomial import Binomial
from probops.distributions.discrete.discrete_uniform import DiscreteUniform
from probops.distributions.discrete.geometric import Geometric
from probops.distributions.discrete.hypergeometric import Hypergeometric
from probops.distributions.discrete.negative_binomial import NegativeBinomial
from probops.distributions.discrete.poisson import Poisson
from probops.distributions.discrete.skellam import Skellam
from probops.distributions.discrete.zipf import Zipf


class Form(NamedTuple):
    """A family in SciPy, whose arguments go by their own names."""

    name: str
    there: Callable[[Any], dict[str, Any]]
    back: Callable[..., Distribution]
    """It takes ``loc`` and ``scale`` only if the family has a place for them."""
    takes: Collection[str]


def _renamed(family: Any, name: str, *shared: str, **ours: str) -> tuple[type, Form]:
    """Where SciPy's arguments are our parameters, under the same names or under `ours`."""
    ours |= {key: key for key in shared}
    return family, Form(
        name,
        lambda dist: {key: getattr(dist, own) for key, own in ours.items()},
        lambda **given: family(**{own: given[key] for key, own in ours.items()}),
        ours,
    )


def _form(family: Any, name: str, there: Any, back: Any) -> tuple[type, Form]:
    return family, Form(name, there, back, inspect.signature(back).parameters)


@cache
def _forms() -> dict[type, Form]:
    place, c = ("loc", "scale"), "concentration"
    shapes = {"a": "concentration1", "b": "concentration0"}
    return dict(
        [
            _renamed(AsymmetricLaplace, "laplace_asymmetric", *place, kappa="asymmetry"),
            _renamed(Bernoulli, "bernoulli", p="probs"),
            _renamed(Beta, "beta", **shapes),
            _renamed(BetaBinomial, "betabinom", n="total_count", **shapes),
            _renamed(BetaPrime, "betaprime", **shapes),
            _renamed(Binomial, "binom", n="total_count", p="probs"),
            _renamed(Burr, "burr12", "scale", c=c, d="power"),
            _renamed(Cauchy, "cauchy", *place),
            _renamed(Chi, "chi", "df"),
            _renamed(Chi2, "chi2", "df"),
            _renamed(F, "f", dfn="df1", dfd="df2"),
            _renamed(Frechet, "invweibull", "scale", c=c),
            _renamed(Gamma, "gamma", "scale", a=c),
            _renamed(GeneralizedGamma, "gengamma", "scale", a=c, c="power"),
            _renamed(GeneralizedNormal, "gennorm", *place, beta="power"),
            _renamed(GeneralizedPareto, "genpareto", *place, c=c),
            _renamed(Gumbel, "gumbel_r", *place),
            _renamed(HalfCauchy, "halfcauchy", "scale"),
            _renamed(HalfNormal, "halfnorm", "scale"),
            _renamed(Hypergeometric, "hypergeom", M="population", n="successes", N="draws"),
            _renamed(InverseGamma, "invgamma", "scale", a=c),
            _renamed(JohnsonSU, "johnsonsu", *place, a="skew", b="tailweight"),
            _renamed(Laplace, "laplace", *place),
            _renamed(Levy, "levy", *place),
            _renamed(Logistic, "logistic", *place),
            _renamed(LogLogistic, "fisk", "scale", c=c),
            _renamed(LogUniform, "loguniform", a="low", b="high"),
            _renamed(Lomax, "lomax", "scale", c=c),
            _renamed(Maxwell, "maxwell", "scale"),
            _renamed(NoncentralChi2, "ncx2", "df", nc="noncentrality"),
            _renamed(NoncentralT, "nct", "df", nc="noncentrality"),
            _renamed(Normal, "norm", *place),
            _renamed(Pareto, "pareto", "scale", b=c),
            _renamed(Poisson, "poisson", mu="rate"),
            _renamed(Rayleigh, "rayleigh", "scale"),
            _renamed(Skellam, "skellam", mu1="rate1", mu2="rate2"),
            _renamed(SkewNormal, "skewnorm", *place, a="skew"),
            _renamed(StudentT, "t", "df", *place),
            _renamed(VonMises, "vonmises", "loc", kappa=c),
            _renamed(Weibull, "weibull_min", "scale", c=c),
            _renamed(Zipf, "zipf", a="power"),
            _form(
                DiscreteUniform,
                "randint",
                lambda d: {"low": d.low, "high": d.high + 1},
                lambda low, high, loc: DiscreteUniform(low + loc, high - 1 + loc),
            ),
            _form(
                Exponential,
                "expon",
                lambda d: {"scale": 1 / d.rate},
                lambda scale: Exponential(1 / scale),
            ),
            _form(
                ExponentiallyModifiedNormal,
                "exponnorm",
                lambda d: {"K": 1 / (d.rate * d.scale), "loc": d.loc, "scale": d.scale},
                lambda K, loc, scale: ExponentiallyModifiedNormal(loc, scale, 1 / (K * scale)),
            ),
            _form(
                GeneralizedExtremeValue,
                "genextreme",
                lambda d: {"c": -d.concentration, "loc": d.loc, "scale": d.scale},
                lambda c, loc, scale: GeneralizedExtremeValue(loc, scale, 0 - c),
            ),
            _form(
                Geometric,
                "geom",
                lambda d: {"p": d.probs, "loc": -1},
                lambda p, loc: _placed(Geometric(p), loc + 1, 1),
            ),
            _form(
                Gompertz,
                "gompertz",
                lambda d: {"c": d.concentration, "scale": 1 / d.rate},
                lambda c, scale: Gompertz(c, 1 / scale),
            ),
            _form(
                InverseGaussian,
                "invgauss",
                lambda d: {"mu": d.mu / d.concentration, "scale": d.concentration},
                lambda mu, scale: InverseGaussian(mu * scale, scale),
            ),
            _form(
                LogitNormal,
                "johnsonsb",
                lambda d: {"a": -d.loc / d.scale, "b": 1 / d.scale},
                lambda a, b: LogitNormal(-a / b, 1 / b),
            ),
            _form(
                LogNormal,
                "lognorm",
                lambda d: {"s": d.scale, "scale": np.exp(d.loc)},
                lambda s, scale: LogNormal(np.log(scale), s),
            ),
            _form(
                Nakagami,
                "nakagami",
                lambda d: {"nu": d.concentration, "scale": np.sqrt(d.spread)},
                lambda nu, scale: Nakagami(nu, scale**2),
            ),
            _form(
                NegativeBinomial,
                "nbinom",
                lambda d: {"n": d.concentration, "p": 1 / (1 + d.mu / d.concentration)},
                lambda n, p: NegativeBinomial(mu=n * (1 - p) / p, concentration=n),
            ),
            _form(
                Rice,
                "rice",
                lambda d: {"b": d.distance / d.scale, "scale": d.scale},
                lambda b, scale: Rice(b * scale, scale),
            ),
            _form(
                Triangular,
                "triang",
                lambda d: {
                    "c": (d.peak - d.low) / (d.high - d.low),
                    "loc": d.low,
                    "scale": d.high - d.low,
                },
                lambda c, loc, scale: Triangular(loc, loc + c * scale, loc + scale),
            ),
            _form(
                TruncatedNormal,
                "truncnorm",
                lambda d: {
                    "a": (d.low - d.loc) / d.scale,
                    "b": (d.high - d.loc) / d.scale,
                    "loc": d.loc,
                    "scale": d.scale,
                },
                lambda a, b, loc, scale: TruncatedNormal(
                    loc, scale, loc + a * scale, loc + b * scale
                ),
            ),
            _form(
                Uniform,
                "uniform",
                lambda d: {"loc": d.low, "scale": d.high - d.low},
                lambda loc, scale: Uniform(loc, loc + scale),
            ),
        ]
    )


def from_scipy(frozen: Any) -> Distribution:
    """The distribution that a frozen one of ``scipy.stats`` is.

    A ``loc`` or a ``scale`` that the family has no place for makes it a `TransformedDistribution`.

    Raises
    ------
    NotImplementedError
        If probops has no such family.

    Examples
    --------
    >>> from scipy import stats
    >>> po.from_scipy(stats.weibull_min(2, scale=10)).parameters
    {'concentration': array(2.), 'scale': array(10.)}
    """
    from scipy import stats

    if not isinstance(frozen, stats.distributions.rv_frozen):
        kind = type(frozen).__name__
        if hasattr(frozen, "pk"):
            raise NotImplementedError("from_scipy: write a table of masses as po.Categorical(pk)")
        if isinstance(frozen, stats.rv_continuous | stats.rv_discrete):
            raise TypeError(f"from_scipy: give {frozen.name} its arguments, as in stats.norm(0, 1)")
        if type(frozen).__module__.startswith("scipy.stats"):
            raise NotImplementedError(
                f"from_scipy takes classic families of scalars, like stats.norm(0, 1), not {kind}"
            )
        raise TypeError(f"from_scipy takes a frozen distribution of scipy.stats, not {kind}")
    family = frozen.dist
    form = next(
        (f for f in _forms().values() if type(family) is type(getattr(stats, f.name))), None
    )
    if form is None:
        raise NotImplementedError(f"from_scipy: probops has no family for {family.name}")
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0, "scale": 1} | dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    given = {key: np.asarray(v) if isinstance(v, list | tuple) else v for key, v in given.items()}
    if not np.all(given["scale"] > 0):
        raise ValueError(f"from_scipy: scale must be positive, not {given['scale']}")
    dist = form.back(**{key: given.pop(key) for key in form.takes})
    return _placed(dist, given.get("loc", 0), given.get("scale", 1))


def _placed(dist: Distribution, loc: Any, scale: Any) -> Distribution:
    dist = dist * scale if np.ndim(scale) or scale != 1 else dist
    return dist + loc if np.ndim(loc) or loc != 0 else dist


def to_scipy(dist: Distribution) -> Any:
    from scipy import stats

    if dist._is_abstract:
        raise TypeError(f"{type(dist).__name__}.to_scipy needs the values of the parameters")
    name, arguments = _arguments(dist.to("cpu", "float64"))
    return getattr(stats, name)(**arguments)


def _arguments(dist: Any) -> tuple[str, dict[str, Any]]:
    """SciPy's name and arguments. A rising affine map goes into ``loc`` and ``scale``."""
    if isinstance(dist, TransformedDistribution) and dist.bijector._is_affine():
        shift = dist.bijector.forward(0.0)
        factor = dist.bijector._constant("_traced_slope", dist._placement)[0]
        is_whole = (factor == 1).all() and (shift % 1 == 0).all()
        if not dist.event_shape and (is_whole if dist._is_discrete() else (factor > 0).all()):
            name, own = _arguments(dist.distribution)
            own["loc"] = np.broadcast_to(shift + factor * own.get("loc", 0), dist.batch_shape)[()]
            if not dist._is_discrete():
                own["scale"] = factor * own.get("scale", 1)
            return name, own
    family = next((cls for cls in type(dist).__mro__ if cls in _forms()), None)
    if family is None or dist._users_hooks():
        raise NotImplementedError(
            f"to_scipy converts families of scalars that SciPy has too, not {type(dist).__name__}"
        )
    if family is NegativeBinomial:
        # Beyond this, the rounding of nbinom's p costs more than the limit does.
        if (dist.concentration > 1e8 * np.maximum(dist.mu, 1) ** 1.5).all():
            return "poisson", {"mu": np.broadcast_to(dist.mu, dist.batch_shape)[()]}
        if ((dist.concentration > 1e12 * dist.mu) & (dist.mu > 0)).any():
            raise NotImplementedError(
                "to_scipy: SciPy's nbinom has no room for members that are Poisson"
            )
    form = _forms()[family]
    # SciPy draws from a count only if its whole arguments have an integer type.
    counts = {"n", "M", "N", "low", "high"} if family is not NegativeBinomial else set()
    return form.name, {
        k: np.array(v, int if k in counts else None)[()] for k, v in form.there(dist).items()
    }
