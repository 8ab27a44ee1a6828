"""Mixtures, independent members, and what is nested in or around them."""

import tracemalloc

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import probops as po
from probops import TransformedDistribution as Transformed
from probops import bijectors, linalg
from tests.support import assert_close, assert_near, assert_same, get, put

INF = np.inf
LOC, SCALE, PROBS = np.array([-3.0, 0.5, 4]), np.array([1, 0.2, 2]), np.array([0.2, 0.5, 0.3])
kernel_heavy = pytest.mark.not_simulated


@pytest.fixture
def uncompiled():
    """Each nest would compile kernels of its own, from formulas that other tests compile."""
    with po.config(jit=False):
        yield


def normals(is_listed=False):
    stack = po.Normal(put(LOC), put(SCALE))
    return po.Mixture(list(stack) if is_listed else stack, put(PROBS))


def pdf(x):
    return stats.norm.pdf(np.asarray(x)[..., None], LOC, SCALE) @ PROBS


def cdf(x):
    return stats.norm.cdf(np.asarray(x)[..., None], LOC, SCALE) @ PROBS


def assert_draws_follow(dist, cdf):
    assert stats.kstest(get(dist.sample(20_000, rng=0)), cdf).pvalue > 1e-3


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_mixture_of_normals(is_listed):
    dist, x = normals(is_listed), np.array([-200, -30, -3, 0.4, 2, 25, 300])
    with mp.workdps(400):
        for method, term in {
            "prob": lambda z, s: mp.npdf(z) / s,
            "cdf": lambda z, s: mp.ncdf(z),
            "sf": lambda z, s: mp.ncdf(-z),
        }.items():
            members = list(zip(LOC, SCALE, map(mp.mpf, PROBS), strict=True))
            total = sum(w for _, _, w in members)
            exact = [sum(w * term((t - m) / s, s) for m, s, w in members) / total for t in x]
            assert_close(getattr(dist, method)(put(x)), np.array(exact, float))
            logs = np.array(list(map(mp.log, exact)), float)
            assert_close(getattr(dist, f"log_{method}")(put(x)), logs)
    p = put([1e-300, 1e-20, 0.1, 0.2, 0.5, 0.75, 1 - 2.0**-40])
    assert_close(dist.cdf(dist.quantile(p)), p)
    assert_close(dist.sf(dist.isf(p)), p)
    assert_close(dist.sf(dist.quantile(p[-1])), 2.0**-40)
    assert_same(dist.quantile(put([0, 1, -1, np.nan])), [-INF, INF, np.nan, np.nan])
    assert_same(dist.isf(put([0.0, 1])), [INF, -INF])
    assert_same(dist.log_cdf(put([-INF, INF, np.nan])), [-INF, 0, np.nan])
    joint = stats.norm.logpdf(x[:, None], LOC, SCALE) + np.log(PROBS)
    assert_close(dist.responsibilities(put(x)), special.softmax(joint, axis=-1))
    assert_close(dist.mean(), PROBS @ LOC)
    assert_close(dist.variance(), PROBS @ (SCALE**2 + LOC**2) - (PROBS @ LOC) ** 2)
    assert_draws_follow(dist, cdf)
    out = put(x)
    assert dist.cdf(out, out=out) is out
    for method in (dist.entropy, dist.mode):
        with pytest.raises(NotImplementedError, match="no closed form"):
            method()


@kernel_heavy
def test_quantiles_between_peaks_and_gaps(uncompiled):
    assert_close(po.Mixture(po.Normal(put([-20, 22.0]), 1), [0.5, 0.5]).quantile(0.5), 1.0)
    blocks = po.Mixture(po.Uniform(put([0.0, 2]), put([1.0, 3])), [0.25, 0.75])
    assert_close(blocks.quantile(put([0, 0.125, 0.25, 0.625, 1])), [0, 0.5, 1, 2.5, 3], 1e-15)
    assert_close(blocks.isf(0.75), 1.0, 1e-15)
    spikes = po.Mixture([po.Gamma(put(0.01), 1), po.Cauchy(1e9, 1e-3)], [0.5, 0.5])
    p = put([1e-13, 0.01, 0.4])
    assert_close(spikes.cdf(spikes.quantile(p)), p)


@kernel_heavy
def test_a_weight_of_zero_has_no_effect(uncompiled):
    parts = [po.Uniform(put(0.0), 2), po.Cauchy(0, 1), po.Normal(0, -1, validate=False)]
    for dist in (po.Mixture(parts, [1, 0, 0]), po.Mixture(parts, logits=[3, -INF, -INF])):
        assert_close(dist.prob(put([1, 5, np.nan])), [0.5, 0, np.nan])
        assert_same(dist.quantile(put([0, 0.25, 1])), [0, 0.5, 2])
        assert_same(dist.responsibilities(put([1.0, 5])), [[1, 0, 0], [np.nan] * 3])
        assert_close(dist.variance(), 1 / 3)
        assert get(dist.support.high) == 2
        assert_draws_follow(dist, stats.uniform(0, 2).cdf)
    heavy = po.Mixture([po.Normal(put(0.0), 1), po.Pareto(1.5, 1)], logits=[0, -900])
    assert (get(heavy.mean()), get(heavy.variance())) == (0, INF)
    unchecked = po.Mixture(po.Normal(put([0.0, 1]), 1), [1.5, -0.5], validate=False)
    results = unchecked.log_prob(0), unchecked.quantile(0.3), unchecked.mean(), unchecked.sample()
    assert np.isnan(list(map(get, results))).all()


@kernel_heavy
def test_mixtures_of_counts(uncompiled):
    dist = po.Mixture([po.Categorical([1]), po.Poisson(put(6.0))], [0.3, 0.7])
    k = np.arange(25.0)
    masses = 0.3 * (k == 0) + 0.7 * stats.poisson.pmf(k, 6)
    assert_close(dist.prob(put(k)), masses)
    assert_same(dist.quantile(dist.cdf(put(k))), k)
    assert_same(dist.isf(dist.sf(put(k))), k)
    assert_same(dist.quantile(put([0, 0.2, 1])), [0, 0, INF])
    draws = get(dist.sample(20_000, rng=0))
    assert draws.dtype == np.int64
    assert abs((draws[:, None] <= k).mean(0) - np.cumsum(masses)).max() < 2 / 20_000**0.5
    positive = po.Truncated(dist, 1)
    assert_close(positive.prob(put(k)), (k > 0) * masses / (1 - masses[0]))
    assert_close(positive.mean(), 6 / -np.expm1(-6))
    flipped, y = Transformed(dist, bijectors.Scale(-0.1)), -k[:15] / 10
    assert_close(flipped.prob(put(y)), masses[:15])
    assert_close(flipped.sf(put(y)), np.cumsum(masses[:15]) - masses[:15])
    assert_same(flipped.quantile(flipped.cdf(put(y))), k[:15] * -0.1)


@kernel_heavy
@pytest.mark.parametrize("is_listed", [False, True])
def test_truncating_and_transforming_a_mixture(is_listed, uncompiled):
    x, p = np.array([0.1, 0.6, 2.9]), put([0.001, 0.4, 0.99])
    cut, mass = po.Truncated(normals(is_listed), 0, 3), cdf(3) - cdf(0)
    assert_close(cut.prob(put([-1, *x])), [0, *pdf(x) / mass])
    assert_close(cut.cdf(put(x)), (cdf(x) - cdf(0)) / mass)
    assert_close(cut.cdf(cut.quantile(p)), p)
    assert_close(cut.mean(), float(mp.quad(lambda t: t * pdf(float(t)), [0, 1, 2, 3])) / mass)
    assert_draws_follow(cut, lambda t: (cdf(t) - cdf(0)) / mass)
    far = po.Truncated(normals(is_listed), 200)
    assert_close(far.log_sf(201), stats.norm.logsf(201, 4, 2) - stats.norm.logsf(200, 4, 2))

    rates = np.array([-1.0, 2])
    image = Transformed(cut, bijectors.Chain([bijectors.Exp(), bijectors.Scale(put(rates))]))
    y, below = np.exp(x[:, None] * rates), (cdf(x) - cdf(0)) / mass
    assert_close(image.prob(put(y)), pdf(x)[:, None] / mass / abs(y * rates))
    assert_close(image.cdf(put(y)), np.stack([1 - below, below], axis=-1))
    assert_close(image.support.high, [1, np.exp(6)])
    again = po.Truncated(image[1], high=np.exp(2))
    assert_close(again.cdf(np.exp(1.2)), (cdf(0.6) - cdf(0)) / (cdf(1) - cdf(0)))
    assert_close(Transformed(cut, bijectors.Scale(3)).variance(), 9 * get(cut.variance()))
    with pytest.raises(ValueError, match="outside the domain"):
        Transformed(normals(is_listed), bijectors.Log())
    with pytest.raises(ValueError, match="no mass"):
        po.Truncated(cut, 4, 5)


@kernel_heavy
def test_mixtures_of_mixtures_and_of_truncated_ones(uncompiled):
    x = np.array([-2, 0.6, 5])
    nest = po.Mixture(
        [po.Truncated(normals(), 0), po.Truncated(po.Normal(0, 1), high=0)], [0.6, 0.4]
    )

    def exact(t):
        upper = np.maximum(cdf(t) - cdf(0), 0) / (1 - cdf(0))
        return 0.6 * upper + 0.8 * stats.norm.cdf(np.minimum(t, 0))

    assert_close(nest.cdf(put(x)), exact(x))
    assert_close(nest.quantile(put(exact(x))), x)
    assert_draws_follow(nest, exact)
    assert_close(po.Truncated(nest, high=5).cdf(put(x)), exact(x) / exact(5))
    assert_close(po.Truncated(nest, high=-1).cdf(-2), exact(-2) / exact(-1))
    shifted = po.Mixture(po.Normal(put([LOC, LOC + 9]), put(SCALE)), put(PROBS))
    stacked = po.Mixture(shifted, [0.25, 0.75])
    assert_close(stacked.prob(put(x)), 0.25 * pdf(x) + 0.75 * pdf(x - 9))
    assert_draws_follow(stacked, lambda t: 0.25 * cdf(t) + 0.75 * cdf(t - 9))
    assert_close(po.Independent(shifted, 1).prob(put(x[1:])), pdf(0.6) * pdf(-4))
    copies = Transformed(normals(), bijectors.Shift(put(x)), event_shape=[3])
    assert_close(copies.prob(put(2 * x)), pdf(x).prod())


@kernel_heavy
def test_truncating_and_transforming_categories(uncompiled):
    die = Transformed(po.Categorical(put([0.1, 0.1, 0, 0.2, 0.4, 0.2])), bijectors.Shift(1))
    assert_close(die.prob(put([0, 1, 3, 6])), [0, 0.1, 0, 0.2])
    assert_close(die.mean(), 4.3)
    middle = po.Truncated(die, 2, 5)
    assert_close(middle.cdf(put([1, 2, 3, 4, 5])), np.array([0, 1, 1, 3, 7]) / 7)
    assert_same(middle.quantile(put([0, 0.1, 0.2, 1])), [2, 2, 4, 5])
    assert_close(middle.entropy(), stats.entropy([1, 2, 4]))
    assert get(middle.mode()) == 5
    assert set(get(middle.sample(200, rng=0))) == {2, 4, 5}


@pytest.mark.parametrize("form", ["list", "dense", "diagonal", "low rank"])
def test_a_mixture_of_vectors(form):
    rng = np.random.default_rng(0)
    means, diag, u = rng.normal(size=(3, 4)), rng.uniform(1, 2, (3, 4)), rng.normal(size=(3, 4, 1))
    cov = linalg.Diag(put(diag))
    cov = cov if form == "diagonal" else linalg.LowRankUpdate(cov, put(u))
    dense = get(cov.to_dense())
    stack = po.MultivariateNormal(put(means), put(dense) if form == "dense" else cov)
    dist, x = po.Mixture(list(stack) if form == "list" else stack, put(PROBS)), 3 * means
    joint = (
        np.transpose(
            [stats.multivariate_normal(m, c).pdf(x) for m, c in zip(means, dense, strict=True)]
        )
        * PROBS
    )
    assert_close(dist.prob(put(x)), joint.sum(axis=-1))
    assert_close(dist.responsibilities(put(x)), joint / joint.sum(axis=-1, keepdims=True))
    expected = np.tensordot(PROBS, dense, 1) + np.cov(means.T, aweights=PROBS, ddof=0)
    assert_near(dist.covariance().to_dense(), expected)
    assert isinstance(dist.covariance(), linalg.Dense) <= (form == "dense")
    assert_close(dist.variance(), np.diag(expected))
    spread = np.sqrt(dense.sum(axis=(1, 2)))
    projected = get(dist.sample(20_000, rng=0)).sum(axis=-1)
    levels = stats.norm.cdf(projected[:, None], means.sum(axis=-1), spread) @ PROBS
    assert stats.kstest(levels, "uniform").pvalue > 1e-3
    with pytest.raises(NotImplementedError, match="scalar events"):
        dist.cdf(put(x))


@pytest.mark.cpu_only
def test_many_components_need_no_array_of_every_pair():
    dist = po.Mixture(po.Normal(np.arange(2000.0), 1), logits=np.zeros(2000))
    dist.log_prob(dist.sample(2, rng=0))
    tracemalloc.start()
    log_prob = dist.log_prob(dist.sample(10_000, rng=0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000 * 10_000 / 8
    assert_close(np.median(log_prob), -np.log(2000), 1e-8)


def test_independent_members():
    loc = np.arange(24.0).reshape(2, 3, 4) / 10
    dist, x = po.Independent(po.Normal(put(loc), 2), 2), np.ones((5, 1, 3, 4))
    assert (dist.batch_shape, dist.event_shape) == ((2,), (3, 4))
    assert_close(dist.log_prob(put(x)), stats.norm.logpdf(x, loc, 2).sum(axis=(-2, -1)))
    assert_close(dist.entropy(), np.full(2, 12 * stats.norm(0, 2).entropy()))
    assert_same(dist[1].mean(), loc[1])
    vectors = po.Independent(po.Independent(po.Normal(put(loc), 2), 1), 1)
    assert_close(vectors.log_prob(put(x)), dist.log_prob(put(x)))
    assert_same(vectors.distribution.covariance().diagonal(), np.full((2, 3, 4), 4))
    assert_same(po.Independent(po.Normal(put(0.0), 1), 0).cdf(0), 0.5)
    assert_close(po.Independent(po.Poisson(put(2.0)), 0).expect(lambda k: k * k), 6)
    with pytest.raises(po.ShapeError, match=r"ndims is 4.*\(2, 3, 4\)"):
        po.Independent(dist.distribution, 4)
    with pytest.raises(po.ShapeError, match="must end in"):
        dist.log_prob(put(np.ones(4)))
    with pytest.raises(ValueError, match="negative"):
        po.Independent(dist, -1)


@kernel_heavy
def test_a_jacobian_is_used_only_where_draws_fill_a_volume(uncompiled):
    counts = Transformed(po.Independent(po.Poisson(put([1.0, 2])), 1), bijectors.Scale(0.1))
    assert_close(counts.prob(put([0.3, 0.1])), stats.poisson.pmf([3, 1], [1, 2]).prod())
    for base in (po.Dirichlet(put([1.0, 2])), po.Multinomial(3, put([0.5, 0.5]))):
        image = Transformed(base, bijectors.Scale(2))
        assert_close(image.mean(), 2 * get(base.mean()))
        with pytest.raises(NotImplementedError, match="volume"):
            image.log_prob(image.sample(rng=0))


def test_bad_mixtures():
    normal = po.Normal([0, 1, 2], 1)
    with pytest.raises(po.ShapeError, match=r"batch of components \(3,\) .* probs \(2,\)"):
        po.Mixture(normal, [0.5, 0.5])
    with pytest.raises(po.ShapeError, match="batch of components"):
        po.Mixture(normal[0], [1])
    with pytest.raises(po.ShapeError, match=r"list of components \(1,\)"):
        po.Mixture([normal], [0.5, 0.5])
    with pytest.raises(po.ShapeError, match="event_shape"):
        po.Mixture([normal, po.Dirichlet([1, 1])], [0.5, 0.5])
    with pytest.raises(ValueError, match="discrete and the other continuous"):
        po.Mixture([normal, po.Poisson(1)], [0.5, 0.5])
    with pytest.raises(TypeError, match=r"components\[1\]"):
        po.Mixture([normal, 3], [0.5, 0.5])
    with pytest.raises(po.ShapeError, match="at least one"):
        po.Mixture([], [])
    assert list(po.Mixture([normal], [1]).parameters) == [
        "components.0.loc",
        "components.0.scale",
        "probs",
    ]
    abstract = po.Mixture(po.Normal(po.Spec(["n", "k"]), 1), logits=po.Spec(["k"]))
    assert abstract.responsibilities(po.Spec(["m", 1])) == po.Spec(["m", "n", "k"])


def test_an_entry_outside_the_support_outweighs_a_pole():
    joint = po.Independent(po.Gamma(put([0.5, 2]), 1), 1)
    assert_close(joint.log_prob([[0, -1], [0, 1], [np.nan, -1]]), [-np.inf, np.inf, np.nan])


@kernel_heavy
def test_the_spread_of_an_infinite_mean_and_at_any_scale():
    heavy = po.Mixture([po.Normal(0, 1), po.Pareto(put([0.5, 1.5]), 1)], [0.5, 0.5])
    assert_same(heavy.variance(), [INF, INF])
    assert_same(po.Mixture([heavy, po.Cauchy(0, 1)], [0.5, 0.5]).stddev(), [np.nan, np.nan])
    units = np.array([1e-200, 1, 1e200])
    pair = po.Normal(put(units[:, None] * [-3, 3]), put(4 * units[:, None]))
    assert_close(po.Mixture(pair, [0.5, 0.5]).stddev(), 5 * units, 1e-15)


@kernel_heavy
def test_a_weight_of_zero_cancels_an_infinite_variance():
    parts = [po.Independent(d, 1) for d in (po.Pareto(put([1.5, 3]), 1), po.Normal([0, 1], 1))]
    covariance = po.Mixture(parts, [[0.5, 0.5], [0, 1]]).covariance()
    assert_close(covariance.diagonal(), [[INF, 0.9375], [1, 1]])
