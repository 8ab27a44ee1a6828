"""Every scalar family against sums and integrals of its own density."""

import numpy as np
import pytest

import probops as po
from tests.catalog.families import ENTRIES, FAMILIES, in_scipy
from tests.catalog.values import Values
from tests.distributions.test_sampling import DRAWS, assert_fits
from tests.support import assert_close, few_on_the_stand_in, get, put

NODES, WEIGHTS = np.polynomial.legendre.leggauss(30)
HALF = np.r_[10.0 ** np.arange(-30, -1, 0.5), np.linspace(0.1, 0.5, 5)]
every_family = few_on_the_stand_in("name", FAMILIES, keep=["TruncatedNormal", "Poisson"])


@pytest.fixture
def uncompiled():
    """The reference table runs these formulas compiled, and compiling is most of a test's time."""
    with po.config(jit=False):
        yield


def rule(dist, *kinks):
    """Points and weights in panels, with the panels' upper edges."""
    if isinstance(dist, po.Discrete):
        counts = np.arange(get(dist.quantile(1e-30)), get(dist.isf(1e-30)) + 1)
        return counts[:, None], np.ones((len(counts), 1)), counts
    edges = np.r_[get(dist.quantile(put(HALF))), get(dist.isf(put(HALF)))]
    # Panels shrink towards a kink, where a derivative may be infinite.
    kinks = np.add.outer(kinks, np.r_[0, np.outer([-1, 1], 0.1 ** np.arange(1, 9)).ravel()]).ravel()
    edges = np.unique(np.r_[edges, np.clip(kinks, edges.min(), edges.max())])
    left, width = edges[:-1, None], np.diff(edges)[:, None]
    return left + width * (1 + NODES) / 2, width * WEIGHTS / 2, edges[1:]


def log_density(dist, x):
    # A node may round onto an end at which the density is 0 or infinite.
    return np.nan_to_num(get(dist.log_prob(put(x))), posinf=-1e3, neginf=-1e3)


@every_family
def test_the_density_adds_up_to_the_cdf_and_the_moments(name, uncompiled):
    dist = FAMILIES[name](Values())
    kinks = [own for key, own in dist.parameters.items() if dist._params[key].geometry == "kink"]
    x, weights, edges = rule(dist, *map(float, kinks))
    log_prob = log_density(dist, x)
    masses = weights * np.exp(log_prob)
    assert_close(masses.sum(), 1.0, 1e-13)
    assert_close(dist.cdf(put(edges)), masses.sum(1).cumsum(), 0, 1e-13)
    assert_close(dist.entropy(), -(masses * log_prob).sum())
    if "Uniform" not in name or name == "LogUniform":
        assert get(dist.log_prob(dist.mode())) >= log_prob.max() - 1e-13
    if np.isfinite(in_scipy(dist).var()):
        mean = (masses * x).sum()
        assert_close(dist.mean(), mean, atol=1e-14)
        variance, third, fourth = ((masses * (x - mean) ** n).sum() for n in (2, 3, 4))
        assert_close(dist.variance(), variance)
        assert_close(dist.skewness(), third / variance**1.5, 1e-9, 1e-12)
        # The panels end at a tail of 1e-30, and a power law leaves some of the fourth moment out.
        rtol = 1e-5 if dist.isf(1e-30) > 300 else 1e-11
        assert_close(dist.kurtosis() + 3, fourth / variance**2, rtol)
        assert_close(dist.moment(3), (masses * x**3).sum(), 1e-9, 1e-12)


@every_family
def test_the_divergence_is_its_integral(name, uncompiled):
    p, q = FAMILIES[name](Values()), FAMILIES[name](Values(seed=1))
    if not ENTRIES[name].has_kl:
        with pytest.raises(NotImplementedError):
            po.kl_divergence(p, q)
        return
    if p._kl_unless:
        shared, _ = p._kl_unless
        q = q.replace({shared: p.parameters[shared]})
    if "low" in p.parameters or name == "Pareto":
        wider = {"scale": p.scale / 2} if name == "Pareto" else {"low": -3, "high": 2.5}
        q = q.replace(wider)
        assert get(po.kl_divergence(q, p)) == np.inf
    x, weights, _ = rule(p, *([float(get(q.loc))] if name == "Laplace" else []))
    own, other = log_density(p, x), np.nan_to_num(get(q.log_prob(put(x))), neginf=0)
    assert_close(po.kl_divergence(p, q), (weights * np.exp(own) * (own - other)).sum(), 1e-11)
    assert abs(get(po.kl_divergence(p, p))) < 1e-30


@every_family
def test_draws_fit(name):
    dist = FAMILIES[name](Values())
    assert_fits(dist.sample(DRAWS, 0), in_scipy(dist))


@every_family
def test_gradients_are_the_slopes_of_the_values(name, uncompiled):
    dist, p = FAMILIES[name](Values(seed=2)), put([0.03, 0.4, 0.95])
    x = dist.quantile(p)
    for key in (key for key in dist.parameters if not dist._params[key].is_count):
        step = 1e-4 * max(abs(float(dist.parameters[key])), 0.1) / (30 if name == "Pareto" else 1)
        near = dist.replace({key: dist.parameters[key] + step * put([[-2], [-1], [1], [2]])})
        for of, at in [("log_prob", x), ("log_sf", x), ("quantile", p)][: 3 - dist._is_discrete()]:
            inside = at[getattr(dist, of)(at) > -np.inf]
            expected = [1, -8, 8, -1] @ get(getattr(near, of)(inside)).sum(1) / (12 * step)
            slope = dist.value_and_grad(inside, of=of, wrt=[key])[1][key]
            assert_close(slope, expected, 1e-6, 1e-8)


@pytest.mark.cpu_only
def test_gammas_of_any_name_have_a_divergence():
    gammas = (
        po.Gamma(put(1.5), 0.7),
        po.Gamma(put(3.0), scale=2),
        po.Chi2(put(5.0)),
        po.Exponential(put(2.0)),
    )
    for p in gammas:
        for q in gammas:
            expected = in_scipy(p).expect(lambda x, p=p, q=q: get(p.log_prob(x) - q.log_prob(x)))
            assert_close(po.kl_divergence(p, q), expected, 1e-7, 1e-12)
