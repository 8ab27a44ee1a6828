"""Distributions and bijectors on traced arrays."""

import numpy as np
import pytest

import probops as po
from probops import bijectors
from probops.graph import operations
from tests.catalog.bijectors import BIJECTORS
from tests.catalog.distributions import DISTRIBUTIONS, SCALAR_DISTRIBUTIONS, has_entropy
from tests.catalog.values import N, Values
from tests.compilation.differences import beside, check
from tests.support import assert_close, assert_same, few_on_the_stand_in, get, put

INF, NAN = np.inf, np.nan
Transformed = po.TransformedDistribution
NESTS = {
    "Mixture, listed": lambda v: po.Mixture(
        [po.Normal(v(-1, 1), 1), po.Gumbel(v(0, 1), v(1, 2))], logits=v(-1, 1, 2)
    ),
    "Mixture, nested": lambda v: po.Mixture(
        [DISTRIBUTIONS["Mixture"](v), po.Logistic(v(0, 1), 2)], v.simplex(2)
    ),
    "Mixture, cut and mapped": lambda v: Transformed(
        po.Truncated(po.Mixture(po.Logistic(v(-1, 1, 2), 1), v.simplex(2)), v(-2, -1), 3),
        bijectors.Scale(v(-2, -1)),
    ),
    "Truncated, of counts": lambda v: po.Truncated(po.Geometric(v(0.01, 0.02)), 2),
}
OF_VECTORS = {
    "Mixture, of Dirichlets": lambda v: po.Mixture(po.Dirichlet(v(1, 5, 2, N)), v.simplex(2))
}
SCALARS = SCALAR_DISTRIBUTIONS | NESTS
ALL = DISTRIBUTIONS | NESTS | OF_VECTORS


@pytest.fixture
def uncompiled():
    with po.config(jit=False):
        yield


def case(name, *batches):
    with po.config(jit=False):
        dist = ALL[name](Values(*batches))
        return dist, put(get(dist.sample(3, rng=0)), float)


@pytest.mark.sampled(45)
@few_on_the_stand_in("name", ALL, keep=["Categorical", "Mixture", "Dirichlet"])
def test_densities(name):
    dist, x = case(name, (2,))
    check(lambda d, x: [d.log_prob(x)], dist, x, by_data=not dist._is_discrete())


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["Categorical", "Mixture, nested", "Dirichlet", "Multinomial"])
def test_a_density_calls_no_python(name, monkeypatch, uncompiled):
    def only_to_refuse(function, is_guarded, record=operations.Opaque):
        assert is_guarded
        return record(function, is_guarded)

    monkeypatch.setattr(operations, "Opaque", only_to_refuse)
    po.value_and_grad(lambda d, x: d.log_likelihood(x))(*case(name))


@pytest.mark.not_simulated
@pytest.mark.parametrize("name", ["Categorical", *NESTS])
def test_tails_quantiles_and_sums(name, uncompiled):
    dist, x = case(name, (2,))
    weights, p = put([[1.0], [0], [2]]), put([[0.2], [0.9]])
    check(
        lambda d, x: [d.cdf(x), d.log_sf(x - 1), d.log_likelihood(x, weights=weights, axis=0)],
        dist,
        x,
    )
    check(lambda d, p: [d.quantile(p), d.isf(p)], dist, p, by_data=True)
    check(lambda d: [d.prob(x)], dist)
    assert_close(po.jit(lambda x: dist.sf(x))(x), dist.sf(x))


@pytest.mark.sampled(12)
@pytest.mark.not_simulated
@pytest.mark.parametrize("name", ALL)
def test_moments_and_supports(name, uncompiled):
    dist, x = case(name, (2,))
    names = ["mean", "stddev"] * bool(np.isfinite(get(dist.stddev())).all())
    names += ["entropy"] * has_entropy(dist)
    check(lambda d: [getattr(d, own)() for own in names], dist, rtol=1e-5)
    if has_entropy(dist):
        assert_close(po.jit(type(dist).mode)(dist), dist.mode())
    x = put(np.concatenate([get(x), -get(x), get(x) + INF]))
    assert_same(po.jit(lambda d, x: d.support.contains(x))(dist, x), dist.support.contains(x))


@pytest.mark.not_simulated
def test_moments_across_a_kink_of_the_density(uncompiled):
    def entropy(loc):
        """Of Laplace's density between -1 and 2, in closed form."""
        reach = np.array([loc + 1, 2 - loc])
        mass, mean_distance = (1 - np.exp(-reach)).sum(), (1 - (1 + reach) * np.exp(-reach)).sum()
        return np.log(mass) + mean_distance / mass

    def own(loc):
        cut = po.Truncated(po.Laplace(loc, 1), [-1, 3], [2, 4])  # The second has no kink.
        return cut.entropy().sum() + po.Laplace(loc, 1).expect(np.square)

    slope = entropy(0.8 + 1e-20j).imag / 1e-20
    assert_close(po.value_and_grad(own)(put(0.8))[1], slope + 1.6, 1e-10)


@pytest.mark.not_simulated
@pytest.mark.parametrize("name", ALL)
def test_divergences(name, uncompiled):
    p = ALL[name](Values())
    fresh = ALL[name](Values(seed=1)).parameters
    fixed = ("count", "low", "high", "bijector")
    q = p.replace({k: v for k, v in fresh.items() if not any(word in k for word in fixed)})
    try:
        if not np.isfinite(get(po.kl_divergence(p, q))):
            p, q = q, p
    except NotImplementedError:
        with pytest.raises(NotImplementedError):
            po.jit(po.kl_divergence)(p, q)
        return
    if any(word in key for key in fresh for word in fixed[1:]):
        assert_close(po.jit(po.kl_divergence)(p, q), po.kl_divergence(p, q))
    else:
        check(lambda p, q: [po.kl_divergence(p, q)], p, q)


@pytest.mark.parametrize(
    "make",
    [
        lambda t: po.Binomial(t, 0.5),
        lambda t: po.Multinomial(t, [0.5, 0.5]),
        lambda t: Transformed(po.Normal(0, 1), bijectors.Scale(t)),
    ],
)
def test_a_divergence_is_refused_when_it_runs(make):
    divergence = po.jit(lambda t: po.kl_divergence(make(t), make(3)))
    assert_close(divergence(put(3.0)), 0.0, atol=1e-15)
    with pytest.raises(NotImplementedError, match="divergence between two"):
        divergence(put(2.0))


@few_on_the_stand_in("name", BIJECTORS, keep=["Chain"])
def test_bijectors(name):
    def methods(b, x):
        y = b.forward(x)
        return [
            y,
            b.inverse(y) ** 2,
            b.forward_log_det_jacobian(x),
            3 * b.inverse_log_det_jacobian(y),
        ]

    check(methods, BIJECTORS[name](Values()), Values()(0.2, 0.8, 2, N), by_data=True)


@few_on_the_stand_in("name", ["Weibull", "Mixture"], keep=["Weibull"])
def test_censored_data(name):
    def terms(dist, x):
        data = po.CensoredData(x, x + beside(x, [0, 0.5, INF]))
        flagged = po.CensoredData.right_censored(x, x > 1)
        return [dist.log_prob(data), dist.log_likelihood(flagged)]

    dist, x = case(name)
    with po.config(jit=name == "Weibull"):
        check(terms, dist, x, by_data=True)
    with po.config(jit=False):
        data = po.CensoredData(x, x + 1)
        check(lambda d: [d.log_likelihood(data)], dist)
        assert_close(po.jit(lambda data: dist.log_prob(data))(data), dist.log_prob(data))


@few_on_the_stand_in(
    "name",
    ["Gamma", "MultivariateNormal", "Wishart", "Categorical", "Mixture", "Dirichlet"],
    keep=["Dirichlet"],
)
def test_value_and_grad_inside_a_function(name, uncompiled):
    dist, x = case(name, (2,))
    options = {"weights": put([[1.0], [0], [2]]), "axis": 0}
    expected, gradients = dist.value_and_grad(x, **options)
    for function in (
        lambda d, y: d.value_and_grad(y, **options),
        lambda d, y: dist.value_and_grad(y, **options),
        lambda d, y: dist.value_and_grad(x, **options),
    ):
        value, found = po.jit(function)(dist, x)
        assert_close(value, expected)
        for key, gradient in gradients.items():
            assert_close(found[key], gradient, 1e-11)


@few_on_the_stand_in("name", ["Normal", "Categorical", "Mixture", "Independent"], keep=["Normal"])
def test_indexing_a_batch(name, uncompiled):
    dist, index = ALL[name](Values((3,))), put([2, 0, 2, -1])
    check(lambda d, i: [d[i].mean(), d[1:].mean(), d[i[0], None].mean()], dist, index)
    picked = po.jit(lambda i: dist[i])
    assert_close(picked(index).mean(), dist[index].mean())
    with pytest.raises(IndexError):
        picked(index + 1)


@pytest.mark.cpu_only
def test_other_forms_lists_and_responsibilities():
    def forms(mixture, t):
        listed = po.Categorical(logits=[t[0], 0.5])
        others = mixture.logits, listed.probs, po.Gamma(2, scale=t).rate
        return [*others, mixture.responsibilities(t), listed.log_prob(1)]

    check(forms, case("Mixture")[0], put([0.3, 1.2]), by_data=True)


@pytest.mark.parametrize(
    ("make", "x"),
    [
        (lambda t: po.Categorical([t, 0.5]), 0),
        (lambda t: po.Categorical([t, 1 - t]), 0),
        (lambda t: po.Multinomial(2, [t, 0.5]), [1, 1]),
        (lambda t: po.Dirichlet([1 - t, 2]), [0.5, 0.5]),
        (lambda t: po.Mixture(po.Normal([0, 1], 1), [t, 0.5]), 0.5),
        (lambda t: po.Mixture(po.Normal([0, 1], 1 - t), [0.5, 0.5]), 0.5),
        (lambda t: po.Independent(po.Normal([0, 1], 1 - t), 1), [0, 0]),
        (lambda t: po.Truncated(po.Logistic(0, 1), t, 1), 0.7),
        (lambda t: po.Truncated(po.Mixture(po.Logistic([0, 1], 1), [0.5, 0.5]), t, 1), 0.7),
        (lambda t: Transformed(po.Uniform(1 - t, 3), bijectors.Log()), 0.5),
        (
            lambda t: Transformed(po.Independent(po.Uniform([0, 1 - t], 3), 1), bijectors.Log()),
            [0, 0],
        ),
    ],
)
@pytest.mark.not_simulated
def test_a_parameter_outside_its_domain_gives_nan(make, x, uncompiled):
    def methods(t):
        dist = make(t)
        found = [dist.log_prob(x), *([] if dist.event_shape else [dist.quantile(0.3)])]
        return [*found, dist.log_prob(dist.sample(rng=0))]

    compiled = po.jit(methods)
    assert all(np.isfinite(get(y)).all() for y in compiled(put(0.5)))
    assert all(np.isnan(get(y)).all() for y in compiled(put(2.0)))
    with pytest.raises(ValueError, match=r"must|outside the domain"):
        po.jit(lambda t: make(2.0).log_prob(x) + t)(0.0)


def test_gradients_of_large_data_go_by_blocks():
    dist, rng = case("Mixture")[0], np.random.default_rng(0)
    x = put(rng.normal(size=200_000))
    keys = [*dist.parameters, "x"]
    _, found = dist.value_and_grad(x, wrt=keys)
    _, (expected, by_x) = po.value_and_grad(lambda d, x: d.log_likelihood(x), (0, 1))(dist, x)
    for key, gradient in {**expected, "x": by_x}.items():
        assert_close(found[key], gradient, 1e-9, 1e-14)


@pytest.mark.cpu_only
def test_a_list_of_components_may_be_too_long_to_compile():
    loc, logits = np.linspace(-2, 2, 60), np.zeros(60)
    listed = po.Mixture([po.Normal(own, 1) for own in loc], logits=logits).value_and_grad([1, 2])
    stacked = po.Mixture(po.Normal(loc, 1), logits=logits).value_and_grad([1, 2])
    assert_close(listed[1]["components.7.loc"], stacked[1]["components.loc"][7])


def test_a_category_of_no_mass_has_no_slope(uncompiled):
    def information(logits):
        own = po.Categorical(logits=logits)
        return own.entropy() + 2 * po.kl_divergence(own, po.Categorical([0.2, 0.3, 0.5]))

    slope = np.log(2.5) / 2
    assert_close(po.value_and_grad(information)(put([0, -INF, 0]))[1], [slope, 0, -slope])


@pytest.mark.cpu_only
def test_a_kept_gradient_follows_what_a_users_formula_reads(uncompiled):
    class Tilted(po.Continuous):
        domains, support = {"slope": po.formula.real}, po.formula.unit_interval

        @staticmethod
        def _log_prob(x, slope):
            return factor * slope * x

    for factor in 1, 2:
        _, gradients = po.Independent(Tilted(slope=[1.0]), 1).value_and_grad([0.5])
        assert_close(gradients["distribution.slope"], [factor / 2])
