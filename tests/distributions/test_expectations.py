"""Higher moments, expectations, hazards and log quantiles, on families and composites alike."""

import math

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import probops as po
from probops import bijectors
from tests.support import assert_close, assert_same, get, put

pytestmark = pytest.mark.not_simulated

INF, NAN = np.inf, np.nan
Transformed = po.TransformedDistribution


@pytest.fixture(autouse=True)
def uncompiled(request):
    with po.config(jit="compiled" in request.node.name or put(0).__class__ is not np.ndarray):
        yield


def standardised(raw):
    """The mean, variance, skewness and kurtosis, from a function that gives raw moments."""
    with mp.workdps(200):
        a, b, c, d = map(raw, range(1, 5))
        v, third = b - a * a, c - 3 * a * b + 2 * a**3
        fourth = d - 4 * a * c + 6 * a * a * b - 3 * a**4
        return np.array([a, v, third / v**1.5, fourth / v**2 - 3], float)


def moments(dist):
    return np.array([get(m()) for m in (dist.mean, dist.variance, dist.skewness, dist.kurtosis)])


G, F = mp.gamma, mp.mpf
RAW_MOMENTS = {
    po.Weibull: (lambda r, k, s: s**r * G(1 + r / k), [(0.03, 2), (0.7, 1), (3, 5), (1e9, 1)]),
    po.Frechet: (lambda r, k, s: s**r * G(1 - r / k), [(4.001, 2), (9, 1), (1e7, 3)]),
    po.InverseGamma: (lambda r, a, s: s**r * G(a - r) / G(a), [(4.5, 2), (1e9, 1)]),
    po.Pareto: (lambda r, a, s: s**r * a / (a - r), [(4.5, 2), (1e9, 1)]),
    po.Chi: (lambda r, n: 2 ** (F(r) / 2) * G((n + r) / 2) / G(n / 2), [(1e-4,), (3,), (1e12,)]),
    po.Burr: (
        lambda r, c, k, s: s**r * G(1 + r / c) * G(k - r / c) / G(k),
        [(0.5, 9, 2), (1e5, 1e-3, 1), (30, 1e5, 1)],
    ),
    po.Kumaraswamy: (
        lambda r, a, b: b * mp.beta(1 + r / a, b),
        [(1e-3, 1e-3), (1e5, 1e-5), (0.3, 1e5), (1e6, 2)],
    ),
    po.BetaPrime: (lambda r, a, b: mp.beta(a + r, b - r) / mp.beta(a, b), [(1e-3, 5), (1e8, 1e7)]),
    po.Zipf: (lambda r, s: mp.zeta(s - r) / mp.zeta(s), [(5.01,), (60,)]),
    po.GeneralizedExtremeValue: (
        lambda r, m, s, c: mp.fsum(
            mp.binomial(r, j) * G(1 - j * c) * (s / c) ** j * (m - s / c) ** (r - j)
            for j in range(r + 1)
        ),
        [(0, 1, c) for c in (-9, -1, -0.3, -1e-9, 1e-20, 1e-3, 0.249)],
    ),
    po.NoncentralT: (
        lambda r, n, d: (
            (n / 2) ** (F(r) / 2)
            * (G((n - r) / 2) / G(n / 2))
            * [d, d * d + 1, d**3 + 3 * d, d**4 + 6 * d * d + 3][r - 1]
        ),
        [(4.5, -2), (1e5, 100)],
    ),
    po.Rice: (
        lambda r, d, s: (
            (2 * s * s) ** (F(r) / 2)
            * G(1 + F(r) / 2)
            * mp.hyp1f1(-F(r) / 2, 1, -((d / s) ** 2) / 2)
        ),
        [(0, 1), (8.9, 1), (9, 1), (300, 2)],
    ),
}


@pytest.mark.parametrize("family", RAW_MOMENTS, ids=lambda family: family.__name__)
def test_central_moments_do_not_cancel(family):
    raw, rows = RAW_MOMENTS[family]
    expected = np.array([standardised(lambda r, row=row: raw(r, *map(F, row))) for row in rows]).T
    with po.config(jit=family is po.Rice):
        found = moments(family(*put(rows, float).T))
    assert_close(found[:2], expected[:2], 1e-12)
    assert_close(found[2:], expected[2:], 2e-11, 1e-11)


def test_moments_that_diverge_or_are_undefined():
    pareto, t = po.Pareto(put([0.5, 1.5, 2.5, 3.5]), 1), po.StudentT(put([1, 2.5, 3.5, 6]))
    assert_close(pareto.moment(3), [INF, INF, INF, 7])
    assert_close(pareto.moment(-0.5), [1 / 2, 3 / 4, 5 / 6, 7 / 8])
    assert_same(pareto.kurtosis(), [NAN, NAN, INF, INF])
    assert_same(t.skewness(), [NAN, NAN, 0, 0])
    assert_close(t.moment(4), [INF, INF, INF, 13.5])
    assert_close(t.moment(3), [NAN, NAN, 0, 0], atol=1e-12)
    assert_close(
        po.Zipf(put([2.5, 3, 4.5])).expect(np.square),
        [INF, INF, special.zeta(2.5) / special.zeta(4.5)],
        1e-10,
    )
    assert_same(po.Exponential(put(1.0)).expect(lambda x: 1 / x), INF)
    assert_same(po.LogNormal(put(0.0), 1).expect(np.exp), INF)
    assert_same(po.Binomial(put([0, 5]), [0.3, 1]).skewness(), [NAN, NAN])
    assert_close(po.Binomial(put([0, 5]), [0.3, 1]).moment(3), [0, 125.0])


@pytest.mark.parametrize(
    ("dist", "function", "expected"),
    [
        (lambda: po.Normal(put(1e6), 1e-3), lambda x: x, 1e6),
        (lambda: po.Normal(put(0.0), 1), lambda x: x > 12, special.ndtr(-12)),
        (lambda: po.Normal(put(0.0), 1), lambda x: np.exp(15 * x), math.exp(112.5)),
        (lambda: po.Normal(put(1.0), 2), np.cos, math.cos(1) * math.exp(-2)),
        (lambda: po.Normal(put(1.0), 2), lambda x: 3, 3.0),
        (lambda: po.Gamma(put(0.05), 1), np.log, special.digamma(0.05)),
        (lambda: po.Gamma(put(0.6), 1), lambda x: x**-0.5, math.gamma(0.1) / math.gamma(0.6)),
        (lambda: po.Beta(put(0.01), 0.02), lambda x: x * x, 1.01 / 3 / 1.03),
        (lambda: po.Pareto(put(1.005), 1), lambda x: x, 201.0),
        (lambda: po.Cauchy(put(0.0), 1), lambda x: abs(x) ** 0.9, 1 / math.cos(0.45 * math.pi)),
        (lambda: po.Poisson(put(1e9)), lambda k: (k - 1e9) ** 2, 1e9),
        (lambda: po.Poisson(put(3.0)), lambda k: k % 2, -math.expm1(-6) / 2),
        (lambda: po.Poisson(put(3.0)), lambda k: k > 100, stats.poisson.sf(100, 3)),
        (lambda: po.Geometric(put(1e-9)), lambda k: k, 1e9 - 1),
        (lambda: po.Zipf(put(2.2)), lambda k: k, special.zeta(1.2) / special.zeta(2.2)),
        (lambda: po.Categorical(put([0.2, 0, 0.8])), lambda k: 1 / (k - 1), 0.6),
        (lambda: po.Mixture(po.Normal(put([-1e9, 1e9]), 1), [0.3, 0.7]), np.sign, 0.4),
        (lambda: po.Mixture([po.Poisson(put(1e7)), po.Bernoulli(0.5)], [0.5, 0.5]), np.sign, 0.75),
        (lambda: po.Truncated(po.Poisson(put(2.0)), 1), lambda k: k, 2 / -math.expm1(-2)),
        (
            lambda: Transformed(po.Poisson(put(2.0)), bijectors.Exp()),
            lambda y: y,
            math.exp(2 * math.e - 2),
        ),
    ],
)
def test_expectations(dist, function, expected):
    assert_close(dist().expect(function), expected, 1e-10)


def test_a_function_lines_up_with_the_batch():
    strikes, rates = put([0.5, 1, 2]), put([[1.0], [3]])
    mixture = po.Mixture(po.Exponential(put(np.ones((2, 3, 4))) * rates[..., None]), [0.25] * 4)
    for dist in (po.Exponential(rates + 0 * strikes), mixture):
        found = dist.expect(lambda x: np.maximum(x - strikes, 0))
        assert_close(found, np.exp(-rates * strikes) / rates)


def test_what_does_not_settle_raises():
    with pytest.raises(NotImplementedError, match=r"Cauchy\.expect: .* does not settle"):
        po.Cauchy(put(0.0), 1).expect(np.cos)
    with pytest.raises(NotImplementedError, match="does not settle"):
        po.Normal(put(0.0), 1).expect(lambda x: 1 / abs(x - 1))
    with pytest.raises(po.ShapeError, match="each element"):
        po.Normal(put(0.0), 1).expect(lambda x: x[..., None] * put([1, 2]))
    with pytest.raises(TypeError, match="callable"):
        po.Normal(0, 1).expect(2)
    with pytest.raises(ValueError, match="order must be"):
        po.Normal(0, 1).moment([1, 2])
    with pytest.raises(ValueError, match=r"level must be in \[0, 1\], but level is 95"):
        po.Normal(0, 1).interval(95)
    with pytest.raises(NotImplementedError, match="scalar events"):
        po.Dirichlet([1, 2]).skewness()


def test_the_moments_of_images_are_those_of_known_families():
    loc, scale = put([-3.0, 0, 40]), put([0.01, 1, 3])
    pairs = [
        (Transformed(po.Normal(loc, scale), bijectors.Exp()), po.LogNormal(loc, scale)),
        (Transformed(po.Exponential(1), bijectors.Power(scale)), po.Weibull(1 / scale, 1)),
        (
            Transformed(po.Exponential(3.5 * scale**0), bijectors.Exp()),
            po.Pareto(3.5 * scale**0, 1),
        ),
        (-Transformed(po.Exponential(scale), bijectors.Log()), po.Gumbel(np.log(scale), 1)),
    ]
    for image, known in pairs:
        assert_close(moments(image), moments(known), 1e-10)
        assert_close(image.entropy(), known.entropy(), 1e-12)


def test_the_higher_moments_of_composites():
    loc, probs = np.array([-1.0, 2, 7]), np.array([0.2, 0.5, 0.3])
    mixture = po.Mixture(po.Normal(put(loc), 1), put(probs))
    expected = standardised(
        lambda r: F(sum(p * stats.norm(m).moment(r) for p, m in zip(probs, loc, strict=True)))
    )
    assert_close(moments(mixture), expected)
    assert_close(moments(3 - mixture), expected * [-1, 1, -1, 1] + [3, 0, 0, 0])
    assert_close(
        moments(po.Categorical(put(probs))), standardised(lambda r: F(probs @ np.arange(3) ** r))
    )
    for cut in (
        po.Truncated(po.Normal(put(0.0), 1), -1, 2),
        po.TruncatedNormal(put(0.0), 1, -1, 2),
    ):
        assert_close(moments(cut), np.array(stats.truncnorm(-1, 2).stats("mvsk")))
    rare = po.Truncated(po.Poisson(put(1e-30)), high=9)
    assert_close(moments(rare), [1e-30, 1e-30, 1e15, 1e30])


def test_compiled_expectations_have_gradients():
    def power(t):
        return po.Gamma(t[0], 1).expect(lambda x: x ** t[1])

    value, gradient = po.value_and_grad(power)(put([2.5, 1.5]))
    expected = math.gamma(4) / math.gamma(2.5)
    assert_close(value, expected, 1e-10)
    assert_close(
        gradient, expected * (special.digamma(4) - np.array([special.digamma(2.5), 0])), 1e-9
    )
    value, gradient = po.value_and_grad(lambda t: po.Poisson(3).expect(lambda k: t**k))(put(0.5))
    assert_close([value, gradient], [math.exp(-1.5), 3 * math.exp(-1.5)])
    image = lambda s: Transformed(po.Normal(0, s), bijectors.Exp()).variance()  # noqa: E731
    known = lambda s: po.LogNormal(0, s).variance()  # noqa: E731
    assert_close(*(list(po.value_and_grad(f)(put(0.7))) for f in (image, known)), 1e-10)
    with pytest.raises(NotImplementedError, match="does not settle"):
        po.jit(lambda t: po.Normal(t, 1).expect(lambda x: x > 1))(put(0.0))


@pytest.mark.parametrize(
    ("dist", "x", "expected"),
    [
        (lambda: po.Normal(put(0.0), 2), [1e4, 1e9, 1e200], np.log([2500.0001, 2.5e8, 2.5e199])),
        (lambda: po.Gamma(put(3.0), 2), [1e6, 1e30], np.log([2 / (1 + 1e-6 + 5e-13), 2])),
        (lambda: po.Exponential(put(2.0)), [-1, 1, 1e300], [-INF, math.log(2), math.log(2)]),
        (lambda: po.Gumbel(put(0.0), 2), [1e9, 1e300], [-math.log(2)] * 2),
        (lambda: po.Weibull(put(200.0), 1), [100], [math.log(200) + 199 * math.log(100)]),
        (lambda: po.StudentT(put(3.0)), [1e300], [math.log(3e-300)]),
        (lambda: po.InverseGaussian(put(1.0), 4), [1e18], [math.log(2)]),
        (lambda: po.SkewNormal(put(0.0), 1, -2), [1e9], [math.log(5e9)]),
        (lambda: po.NoncentralChi2(put(3.0), 4), [1e26], [math.log(0.5) - 2e-13]),
        (lambda: po.Geometric(put(0.3)), [0, 0.5, 1e15], [math.log(0.3), -INF, math.log(0.3)]),
        (lambda: po.Binomial(put(2), 0.5), [0, 1, 2], np.log([1 / 4, 2 / 3, 1])),
        (lambda: po.Categorical(put([0.25, 0.5, 0.25])), [0, 1, 2], np.log([1 / 4, 2 / 3, 1])),
        (lambda: po.Uniform(put(0.0), 1), [0.75, 2, NAN], [math.log(4), NAN, NAN]),
        (lambda: po.Truncated(po.Normal(put(0.0), 1), 5), [1e9], [math.log(1e9)]),
        (lambda: 1 - 2 * po.Normal(put(0.0), 1), [4e9 + 1], [math.log(1e9)]),
        (
            lambda: po.Mixture(po.Exponential(put([1.0, 3])), [0.5, 0.5]),
            [0, 1e18],
            [math.log(2), 0],
        ),
    ],
)
def test_hazards_far_into_the_tail(dist, x, expected):
    assert_close(dist().log_hazard(put(x)), expected, 1e-13, 1e-14)


@pytest.mark.parametrize(
    "dist",
    [
        lambda: po.Normal(put(1.0), 2),
        lambda: po.Gamma(put(3000.0), 1),
        lambda: po.Mixture(po.Laplace(put([-1.0, 5]), 1), [0.3, 0.7]),
        lambda: -po.Gumbel(put(0.0), 1),
    ],
)
def test_log_quantiles_invert_the_log_tails(dist):
    dist, level = dist(), put([-1e5, -800, -600, -3, -0.5, -1e-20, -1e-200])
    assert_close(dist.log_cdf(dist.quantile(level, log=True)), level, 1e-11)
    assert_close(dist.log_sf(dist.isf(level, log=True)), level, 1e-11)
    assert_same(dist.quantile([-INF, 0, 1, NAN], log=True), get(dist.quantile([0, 1, 2, NAN])))


def test_log_quantiles_of_counts_and_beyond_the_floats():
    k = put([0.0, 3, 900, 1000, 1200, 2000])
    for dist in (po.Poisson(put(1000.0)), po.Mixture(po.Poisson(put([900.0, 1e3])), [0.5, 0.5])):
        assert_same(dist.quantile(dist.log_cdf(k), log=True), k)
        assert_same(dist.isf(dist.log_sf(2 * k[2:] + 9000), log=True), 2 * k[2:] + 9000)
    assert_same(
        po.Categorical(logits=put([-2000.0, -900, 0])).quantile([-2001, -1000, -1], log=True),
        [0, 1, 2],
    )
    cauchy = po.Cauchy(put(0.0), 1)
    assert_same([cauchy.quantile(-1e4, log=True), cauchy.isf(-1e4, log=True)], [-INF, INF])
    assert get(po.Exponential(put(1.0)).quantile(-1e4, log=True)) <= 5e-324


def test_compiled_log_quantiles_have_gradients():
    value, gradient = po.value_and_grad(lambda t: po.Exponential(t[0]).isf(t[1], log=True))(
        put([2.0, -3000])
    )
    assert_close([value, *get(gradient)], [1500, -750, -0.5])


def test_medians_and_intervals():
    dist = po.Binomial(put([10, 25]), 0.3)
    assert_same(dist.median(), stats.binom([10, 25], 0.3).median())
    assert_same(
        np.array([*map(get, dist.interval([[0.5], [0.99]]))]),
        np.array(stats.binom([10, 25], 0.3).interval([[0.5], [0.99]])),
    )
    single = po.Normal(put(0, "f4"), 1)
    assert {end.dtype for end in (*single.interval([0.9]), single.median())} == {np.dtype("f4")}
    assert po.Normal(po.Spec(["n"]), 1).interval(0.9) == (po.Spec(["n"]),) * 2


def test_a_sum_stops_at_the_ends_of_the_support():
    sizes = []
    mean = po.Binomial(put(5), 0.5).expect(lambda k: sizes.append(k.size) or k)
    assert_close(mean, 2.5)
    assert sum(sizes) < 200


def test_a_narrow_window_is_found():
    low = np.linspace(-3, 3, 41)
    found = po.Normal(put(0 * low), 1).expect(lambda x: (x > put(low)) & (x < put(low + 0.02)))
    assert_close(found, stats.norm.cdf(low + 0.02) - stats.norm.cdf(low), 1e-10)


@pytest.mark.not_simulated
def test_what_cannot_be_computed_is_nan_and_what_diverges_is_infinite():
    assert np.isnan(get(po.Hypergeometric(put(2e11), 1e11, 1e11).median()))
    assert get(po.jit(lambda s: po.Cauchy(0, s).moment(2))(put(1.0))) == np.inf
    with po.config(jit=False):
        mean = po.value_and_grad(lambda a: po.Truncated(po.Lomax(a, 1), 1).mean())
        assert_close(mean(put(1.5))[1], -8, 1e-9)
        assert np.isnan(get(mean(put(1.02))[1]))
