"""Counts, directions and matrices, against SciPy and against their own draws."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import probops as po
from probops import linalg
from tests.catalog.values import Values
from tests.distributions.test_sampling import assert_fits
from tests.support import assert_close, assert_near, assert_same, get, put

INF, NAN = np.inf, np.nan
V = Values()
COV, OTHER, MEAN = get(V.definite(3)), get(V.definite(2)), get(V(-1, 1, 3, 2))
POLE, SHAPES = np.array([2, -1, 2]) / 3, np.array([0.3, 2, 7.5])
PAIRS = {
    "DirichletMultinomial": lambda: (
        po.DirichletMultinomial(9, put(SHAPES)),
        stats.dirichlet_multinomial(SHAPES, 9),
    ),
    "InverseWishart": lambda: (po.InverseWishart(12.5, put(COV)), stats.invwishart(12.5, COV)),
    "VonMisesFisher": lambda: (po.VonMisesFisher(put(POLE), 4), stats.vonmises_fisher(POLE, 4)),
    "MatrixNormal": lambda: (
        po.MatrixNormal(put(MEAN), put(COV), linalg.Dense(put(OTHER))),
        stats.matrix_normal(MEAN, COV, OTHER),
    ),
    "LKJ": lambda: (po.LKJ(4, put(1.7)), None),
}


@pytest.mark.parametrize("name", PAIRS)
def test_densities_and_the_moments_of_draws(name):
    dist, theirs = PAIRS[name]()
    draws = dist.sample(40_000, 0)
    x, log_prob = get(draws), get(dist.log_prob(draws))
    assert get(dist.support.contains(draws)).all()
    if theirs:
        density = getattr(theirs, "logpdf", None) or theirs.logpmf
        assert_close(log_prob[:9], [density(own) for own in x[:9]], 1e-11)
    terms = {"mean": x, "variance": (x - get(dist.mean())) ** 2, "entropy": -log_prob}
    for method in list(terms)[: 2 if name == "DirichletMultinomial" else 3]:
        own = terms[method]
        assert (abs(own.mean(0) - get(getattr(dist, method)())) <= 0.025 * own.std(0)).all(), method
    if len(dist.event_shape) == 1:
        assert_near(dist.covariance().to_dense(), np.cov(x.T), 0.03)


@pytest.mark.not_simulated
@pytest.mark.parametrize("name", [name for name in PAIRS if name != "MatrixNormal"])
def test_a_fit_is_a_maximum_near_the_truth(name):
    dist, _ = PAIRS[name]()
    x = dist.sample(1500, 1)
    fit = type(dist).fit(x)
    assert fit.converged
    assert 0 <= fit.log_likelihood - dist.log_likelihood(x) < fit.df + 8
    for key, error in fit.stderr.items():
        assert (
            key == "total_count"
            or (abs(fit.parameters[key] - dist.parameters[key]) < 4 * error).all()
        )


def test_masses_at_huge_counts_and_concentrations():
    a, x = [3e11, 1e12, 0.01], [3 * 10**11 + 70_000, 10**12, 1]
    with mp.workdps(60):
        terms = (
            mp.loggamma(mp.mpf(c) + k) - mp.loggamma(c) - mp.loggamma(k + 1)
            for c, k in zip(a, x, strict=True)
        )
        total = mp.fsum(a)
        expected = (
            mp.fsum(terms)
            + mp.loggamma(total)
            + mp.loggamma(sum(x) + 1)
            - mp.loggamma(total + sum(x))
        )
    assert_close(po.DirichletMultinomial(sum(x), put(a)).log_prob(put(x)), float(expected), 1e-11)
    dist = po.DirichletMultinomial(4, put(SHAPES))
    assert_close(get(dist.prob(put(list(itertools.product(range(-1, 6), repeat=3))))).sum(), 1.0)
    assert_same(dist.log_prob(put([[1.5, 2.5, 0], [NAN, 1, 1]])), [-INF, NAN])


@pytest.mark.parametrize(
    ("size", "k"), [(2, 0), (2, 30), (3, 1e-9), (3, 1e12), (7, 2), (900, 50), (900, 1e5)]
)
def test_directions_at_any_size_and_concentration(size, k):
    pole = np.eye(size)[0]
    dist, order = po.VonMisesFisher(put(pole), k), size / 2 - 1
    with mp.workdps(50):

        def log_width(k):
            own = mp.hyp0f1(order + 1, k * k / 4, maxterms=10**6) if k < 1e6 else mp.sinh(k) / k
            return mp.log(2 * mp.pi ** (order + 1) * own / mp.gamma(order + 1)) - k

        depth = -mp.diff(log_width, mp.mpf(k))
        expected = [-log_width(mp.mpf(k)), 1 - depth, log_width(mp.mpf(k)) + k * depth]
    assert_close(
        list(map(float, [dist.log_prob(put(pole)), dist.mean()[0], dist.entropy()])),
        np.array(expected, float),
        1e-12,
        1e-40,
    )
    depths = ((get(dist.sample(4000, 0)) - pole) ** 2).sum(-1) / 2
    assert abs(depths.mean() - depth) < 0.06 * depths.std()


def test_the_depth_of_a_direction_is_exponential_and_moves_with_the_concentration():
    def depths(k):
        return 1 - po.VonMisesFisher(put([0.0, 0, 1]), k).sample(20_000, 0)[:, 2]

    t = get(depths(put(3.0)))
    assert_fits(t, stats.truncexpon(6, scale=1 / 3), np.array([0.01, 0.1, 0.3, 1, 1.7]))
    slopes = -t / 3 + 2 * np.expm1(3 * t) / np.expm1(6) / 3
    assert_close(po.value_and_grad(lambda k: depths(k).sum())(put(3.0))[1], slopes.sum(), 1e-10)


def test_correlations():
    # The volumes of the sets of correlation matrices, and the law of one entry.
    for n, volume in ((1, 1), (2, 2), (3, np.pi**2 / 2), (4, 32 * np.pi**2 / 27)):
        assert_close(po.LKJ(n, put(1.0)).prob(put(np.eye(n))), 1 / volume)
    for eta in (0.01, 2.5, 1e6):
        draws, shape = po.LKJ(4, put(eta)).sample(20_000, 0), eta + 1
        for entry in (draws[:, 0, 1], draws[:, 3, 2]):
            assert_fits(entry, stats.beta(shape, shape, -1, 2))
        assert np.isfinite(get(po.LKJ(4, eta).log_prob(draws))).all()
    outside = [
        [[1, 2], [2, 1]],
        [[2, 0], [0, 1]],
        [[1, 0.5], [0, 1]],
        [[1, 1], [1, 1]],
        [[1, NAN]] * 2,
    ]
    assert_same(po.LKJ(2, 0.5).log_prob(put(outside)), [-INF, -INF, -INF, INF, NAN])


def test_inverse_wisharts():
    p, q = po.InverseWishart(put(7.0), put(COV)), po.InverseWishart(4.5, put(COV @ COV))
    inverses = (po.Wishart(own.df, put(np.linalg.inv(get(own.dispersion)))) for own in (p, q))
    assert_close(po.kl_divergence(p, q), po.kl_divergence(*inverses))
    theirs = stats.invwishart(7, COV)
    for own, other in {"mean": theirs.mean, "mode": theirs.mode, "variance": theirs.var}.items():
        assert_close(getattr(p, own)(), other())
    assert_same(p.log_prob(put([-COV, 0 * COV])), [-INF, -INF])
    assert_same(po.InverseWishart(2.5, put(OTHER)).mean(), [[INF, NAN], [NAN, INF]])


@pytest.mark.cpu_only
def test_a_matrix_normal_keeps_the_structure_of_its_factors():
    rows = linalg.Matern(np.arange(50_000), 0.5, 3)
    dist = po.MatrixNormal(0, rows, linalg.Diag([1, 4]))
    x = dist.sample(rng=0)
    columns = po.MultivariateNormal(0, rows * np.array([1, 4]))
    assert_close(dist.log_prob(x), columns.log_prob(x.T).sum())


def test_ordered_categories():
    cuts, loc = np.array([-1, 0.5, 0.5 + 1e-12, 4]), np.array([[-900.0], [0.3], [900]])
    dist, k = po.OrderedLogistic(put(loc), put(cuts)), put(np.arange(4.0))
    assert_close(dist.log_cdf(k), special.log_expit(cuts - loc), 1e-13)
    assert_close(dist.log_sf(k), special.log_expit(loc - cuts), 1e-13)
    assert_close(dist.log_prob(2), stats.logistic.logpdf(0.5, loc) + np.log(np.diff(cuts)[1]))
    truth, design = put([-1, 0.5, 2]), put(np.random.default_rng(0).normal(size=(3000, 1)))
    x = po.OrderedLogistic(1.5 * design[:, 0], truth).sample(rng=0)
    fit = po.fit(po.OrderedLogistic(0, [-1, 0, 1]), x, covariates={"loc": design})
    assert (abs(fit.parameters["cutpoints"] - truth) < 4 * fit.stderr["cutpoints"]).all()
    assert abs(fit.parameters["loc"] - 1.5) < 4 * fit.stderr["loc"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: po.OrderedLogistic(0, [0, 2, 2]), r"cutpoints\[1\] is 2.0 and cutpoints\[2\]"),
        (lambda: po.VonMisesFisher([1, 1], 1), "direction must have length 1, not 1.414"),
        (lambda: po.VonMisesFisher([1], 1), "two or more"),
        (lambda: po.VonMisesFisher([1, 0], -1), "concentration must be"),
        (lambda: po.LKJ(0, 1), "n must be"),
        (lambda: po.InverseWishart(1, np.eye(3)), "df must be"),
        (lambda: po.MatrixNormal(0, np.eye(2), -np.eye(3)), "column_cov is not positive"),
        (lambda: po.MatrixNormal(np.zeros((3, 2)), np.eye(2), np.eye(3)), "loc"),
        (lambda: po.DirichletMultinomial(3, [1, 0]), "concentration must be"),
    ],
)
def test_errors_name_the_argument(build, message):
    with pytest.raises(ValueError, match=message):
        build()
