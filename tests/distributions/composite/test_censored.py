import pickle

import mpmath as mp
import numpy as np
import pytest

import probops as po
from tests.support import assert_close, assert_same, put

INF, NAN = np.inf, np.nan


def normal_log_mass(low, high, loc, scale):
    a, b = ((mp.mpf(end) - loc) / scale for end in (low, high))
    if a == b:
        return mp.log(mp.npdf(a) / scale)
    if a < 0 < b:
        return mp.log1p(-mp.ncdf(a) - mp.ncdf(-b))
    return mp.log(mp.ncdf(-a) - mp.ncdf(-b) if a >= 0 else mp.ncdf(b) - mp.ncdf(a))


INTERVALS = [
    (3, 3),
    (-INF, -80),
    (-INF, 30),
    (90, INF),
    (-20, INF),
    (-2, 4),
    (-30, 30),
    (1, 2),
    (80, 81),
    (-81, -80),
    (80, 80 + 1e-9),
    (1 - 1e-12, 1 + 1e-12),
    (0.3, 0.3 + 1e-4),
    (0.3, 0.3 + 3e-3),
]


def test_intervals_and_their_gradients_cancel_nothing(target):
    low, high = np.array(INTERVALS).T
    ones = np.ones(len(low))
    normal, data = po.Normal(put(ones), put(2 * ones)), po.CensoredData(put(low), put(high))
    value, gradients = normal.value_and_grad(data, axis=())
    with mp.workdps(80):
        exact = [
            [
                float(mp.diff(lambda m, s, e=ends: normal_log_mass(*e, m, s), (1, 2), n))
                for ends in INTERVALS
            ]
            for n in [(0, 0), (1, 0), (0, 1)]
        ]
    assert_close(value, exact[0], 1e-13)
    assert_close(normal.log_prob(data), exact[0], 1e-13)
    assert_close(gradients["loc"], exact[1], 1e-10, 1e-15)
    assert_close(gradients["scale"], exact[2], 1e-10)


@pytest.mark.not_simulated
def test_counts_leave_out_the_lower_bound():
    poisson = po.Poisson(put(1e12))
    data = po.CensoredData(
        put([1e12 - 1, 1e12 - 0.5, 1e12 + 0.2, 1e12 + 0.5]),
        put([1e12, 1e12 + 2, 1e12 + 0.7, 1e12 + 0.5]),
    )
    expected = [
        float(poisson.prob(1e12)),
        float(poisson.prob([1e12, 1e12 + 1, 1e12 + 2]).sum()),
        0,
        0,
    ]
    assert_close(poisson.prob(data), expected, 1e-13)


@pytest.mark.not_simulated
def test_narrow_intervals_of_many_counts_or_across_a_kink():
    with mp.workdps(60):
        q = 1 - mp.mpf(1e-9)
        counts = mp.log(q ** (10**9 + 1) - q ** (10**9 + 201))
        kink = mp.log(1 - mp.exp(mp.mpf(-1e-6)) / 2 - mp.exp(mp.mpf(-1e-3)) / 2)
    many = po.CensoredData(put(1e9), 1e9 + 200)
    assert_close(po.Geometric(1e-9).log_prob(many), float(counts), 1e-13)
    assert_close(po.Laplace(0, 1).log_prob(po.CensoredData(put(-1e-6), 1e-3)), float(kink), 1e-13)


@pytest.mark.not_simulated
def test_gradients_of_no_count_and_of_a_sure_one():
    data = po.CensoredData(put([0.2, -1]), put([0.7, 0]))
    value, gradients = po.Poisson([3, 0]).value_and_grad(data, axis=())
    assert_same(value, [-INF, 0])
    assert_close(gradients["rate"], [0, -1])


def test_it_is_an_array_of_observations():
    data = po.CensoredData.right_censored(put([1, 2, NAN, -1], "f4"), [0, 1, 1, 0])
    assert (data.shape, len(data), data[1:].shape) == ((4,), 4, (3,))
    terms = po.Exponential(2).log_prob(pickle.loads(pickle.dumps(data)))
    assert terms.dtype == np.float32
    assert_close(terms, [np.log(2) - 2, -4, NAN, -INF], 1e-7)
    assert_same(po.Exponential(2).log_likelihood(data, weights=[0, 3, 0, 0]), -12)
    assert_same(po.Exponential(2).log_prob(po.CensoredData(put([-INF, -2]), [INF, -1])), [0, -INF])
    assert po.Normal(0, 1).prob(po.CensoredData(po.Spec(["n"]), 1)) == po.Spec(["n"])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: po.CensoredData([1, 3], 2), ValueError, r"index \(1,\) they are 3.0 and 2.0"),
        (lambda d: po.CensoredData.right_censored([1, 2], [1, 2]), ValueError, "true or false"),
        (lambda d: po.Normal(0, 1).cdf(d), TypeError, "no array of values"),
        (lambda d: po.Normal(0, 1).value_and_grad(d, wrt=["x"]), ValueError, "not by x"),
        (lambda d: po.Normal([[0], [1]], 1).log_likelihood(d), po.ShapeError, "stretch"),
        (lambda d: po.Normal([0, 1, 2], 1).log_prob(d), po.ShapeError, r"x \(2,\)"),
        (lambda d: po.MultivariateNormal(0, np.eye(2)).log_prob(d), TypeError, "scalars"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(po.CensoredData([1, 2], 3))


@pytest.mark.not_simulated
def test_a_mixture_is_the_sum_of_its_components():
    low, high = np.array(INTERVALS[:10]).T
    data = po.CensoredData(put(low), put(high))
    value, gradients = po.Mixture(po.Normal([1, 3], 2), [0.25, 0.75]).value_and_grad(data, axis=())

    def exact(first, second, ends):
        pairs = (0.25, first), (0.75, second)
        return mp.log(sum(p * mp.exp(normal_log_mass(*ends, loc, 2)) for p, loc in pairs))

    with mp.workdps(80):
        assert_close(value, [float(exact(1, 3, ends)) for ends in INTERVALS[:10]], 1e-12, 1e-15)
        slopes = [
            float(mp.diff(lambda a, b: sum(exact(a, b, e) for e in INTERVALS[:10]), (1, 3), order))
            for order in [(1, 0), (0, 1)]
        ]
    assert_close(gradients["components.loc"], slopes, 1e-11)
    apart = po.Mixture(po.Normal([0, 30], 1), [0.5, 0.5]).log_prob(po.CensoredData(put(9.0), 10))
    assert_close(apart, float(normal_log_mass(9, 10, 0, 1)) + np.log(0.5))


@pytest.mark.not_simulated
def test_a_shifted_mixture_of_counts_leaves_out_the_lower_bound():
    counts = po.Mixture([po.Categorical(put([0.1, 0.2, 0.3, 0.4])), po.Bernoulli(1)], [0.5, 0.5])
    shifted = po.TransformedDistribution(counts, po.bijectors.Shift(-1))
    data = po.CensoredData(put([0, -1, 0, -INF]), put([2, 0, 0, 1]))
    assert_close(shifted.prob(data), [0.35, 0.6, 0.6, 0.8])


@pytest.mark.not_simulated
def test_a_float32_mixture_does_not_round_one_bound():
    data = po.CensoredData.right_censored([0.1, 0.2], [False, True])
    exact = po.Mixture(po.Normal(put([0.0, 1]), 1), [0.5, 0.5])
    value, gradients = exact.to(exact.device, "float32").value_and_grad(data)
    assert_close(value, exact.log_likelihood(data), 1e-7)
    assert_close(gradients["components.loc"], exact.value_and_grad(data)[1]["components.loc"], 1e-6)
