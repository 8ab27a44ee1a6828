import numpy as np
import pytest

import probops as po
from probops import domains

pytestmark = pytest.mark.cpu_only

P = po.Parameter
EFFECTS, ERRORS = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]


def schools(mu, tau, z):
    prior = po.Normal(0, 5).log_prob(mu) + po.HalfCauchy(5).log_prob(tau)
    effects = po.Normal(mu + tau * z, ERRORS)
    return prior + po.Normal(0, 1).log_likelihood(z) + effects.log_likelihood(EFFECTS)


SCHOOLS = po.Model(schools, {"mu": 0, "tau": P(1, domains.positive), "z": np.zeros(8)})


def assert_mean(draws, expected):
    """Within five standard errors, if a fifth of the draws are effective."""
    draws = np.asarray(draws).reshape(-1, *np.shape(expected))
    reach = 5 * draws.std(axis=0) / (len(draws) / 5) ** 0.5
    assert (abs(draws.mean(axis=0) - expected) <= reach + 1e-12).all()


def test_the_eight_schools_have_the_moments_of_a_quadrature():
    found = po.mcmc(SCHOOLS, draws=2000, rng=0, target_accept=0.98).posterior
    assert found["z"].shape == (4, 2000, 8)
    for name, mean, deviation in [("mu", 4.397, 3.318), ("tau", 3.598, 3.220)]:
        assert_mean(found[name], mean)
        assert_mean((found[name] - mean) ** 2, deviation**2)


def test_constrained_parameters_have_their_known_laws():
    shares, wishart = po.Dirichlet([2, 3, 5]), po.Wishart(6, [[2, 1], [1, 2]])

    def prior(p, cov, r, pair):
        matrices = wishart.log_prob(cov) + po.LKJ(3, 2).log_prob(r)
        return shares.log_prob(p) + matrices + po.Normal(0, 1).log_likelihood(pair)

    parameters = {
        "p": P([0.3, 0.3, 0.4], domains.simplex),
        "cov": P(np.eye(2), domains.positive_definite),
        "r": P(np.eye(3), domains.correlation),
        "pair": P([0, 1], domains.ordered),
    }
    found = po.mcmc(po.Model(prior, parameters), rng=0, target_accept=0.98).posterior
    assert_mean(found["p"], shares.mean())
    assert_mean(found["cov"], wishart.mean())
    assert_mean(found["r"] ** 2, np.where(np.eye(3), 1, 1 / 6))
    assert_mean(found["pair"], np.array([-1, 1]) / np.pi**0.5)


def test_a_seed_gives_the_same_draws_on_any_threads():
    model = po.Model(lambda rate: po.Exponential(rate), {"rate": P(1, domains.positive)})
    x = po.CensoredData.right_censored([1, 2, 3, 4], [0, 0, 0, 1])
    one, two = (po.mcmc(model, x, chains=2, rng=1, cores=n).posterior["rate"] for n in (1, 2))
    assert (one == two).all()
    assert_mean(one, 0.4)


def test_divergences_warn():
    def funnel(v, x):
        return po.Normal(0, 3).log_prob(v) + po.Normal(0, np.exp(v)).log_prob(x)

    with pytest.warns(po.ConvergenceWarning, match="diverged"):
        po.mcmc(po.Model(funnel, {"v": 0, "x": 0}), chains=2, rng=0, target_accept=0.5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: po.mcmc(po.Normal(0, 1), [1]), TypeError, "must be a po.Model"),
        (lambda: po.mcmc(SCHOOLS, draws=0), ValueError, "draws must"),
        (lambda: po.mcmc(SCHOOLS, [1]), TypeError, "mcmc.*no use for x"),
        (lambda: po.mcmc(po.Model(lambda a: np.log(a), {"a": 0})), ValueError, "mcmc.*a=0"),
        (lambda: po.mcmc(po.Model(lambda draw: -(draw**2), {"draw": 0})), ValueError, "'draw'"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_chains_that_disagree_warn():
    wells = po.Mixture(po.Normal([-0.8, 0.8], 0.05), [0.5, 0.5])
    with pytest.warns(po.ConvergenceWarning, match="disagree about a"):
        po.mcmc(po.Model(lambda a: wells.log_prob(a), {"a": 0}), chains=8, draws=200, rng=0)
