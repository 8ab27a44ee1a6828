"""Gradients against differences of textbook formulas in many digits."""

import functools

import mpmath as mp
import numpy as np
import pytest

import probops as po
from probops import TransformedDistribution as Transformed
from probops import bijectors, linalg
from tests.support import assert_close, assert_same, few_on_the_stand_in, get, put

INF, NAN = np.inf, np.nan
MATRIX = np.array([[2, 0.5, 0.25], [0.5, 1, -0.25], [0.25, -0.25, 3]])
STEP = mp.mpf(2) ** -130
TAILS = "log_prob", "log_cdf", "log_sf", "cdf", "sf"
kernel_heavy = pytest.mark.not_simulated
normal_cdf = functools.cache(mp.ncdf)
precise = np.frompyfunc(mp.mpf, 1, 1)
exp, log, log_gamma = (np.frompyfunc(f, 1, 1) for f in (mp.exp, mp.log, mp.loggamma))


@pytest.fixture(autouse=True)
def uncompiled():
    with po.config(jit=False), mp.workdps(120):
        yield


def check(dist, x, exact, of="log_prob", rtol=1e-11, by_x=True):
    """`exact` takes one observation, then the parameters in order."""
    x = np.asarray(x, float)
    weights = np.linspace(1, -0.6, len(x))
    arrays = {"x": x, **{key: get(array) for key, array in dist.parameters.items()}}
    keys = list(dist.value_and_grad(put(x[:0]), of=of)[1]) + ["x"] * by_x
    value, gradients = dist.value_and_grad(put(x), wrt=keys, of=of, weights=put(weights))

    def total(key=None, index=(), step=0):
        own = {k: np.array(precise(a.astype(float)), object) for k, a in arrays.items()}
        if key:
            own[key][index] += step
        points, *parameters = (a[()] for a in own.values())
        return sum(w * exact(t, *parameters) for t, w in zip(points, weights, strict=True))

    assert_close(value, float(total()), rtol)
    for key in keys:
        expected, step = np.zeros(arrays[key].shape), STEP
        for index in np.ndindex(expected.shape):
            expected[index] = mp.re(total(key, index, step) - total(key, index, -step)) / (2 * step)
        assert_close(gradients[key], expected, rtol, 1e-3 * rtol * abs(expected).max() + 1e-60)


def normalised(dist, given):
    weights = exp(given) if any("logits" in key for key in dist.parameters) else given
    return weights / sum(weights)


def method_of(of, density, between):
    """From a density and the mass between two points; of `x` and the parameters."""

    def exact(x, *parameters):
        if of == "log_prob":
            return mp.log(density(x, *parameters))
        tail = between(*((-INF, x) if of.endswith("cdf") else (x, INF)), *parameters)
        return mp.log(tail) if of.startswith("log") else tail

    return exact


def normal_mass(a, b, loc, scale):
    a, b = (a - loc) / scale, (b - loc) / scale
    a, b = (-b, -a) if a > 0 else (a, b)
    return 0 if b <= a else normal_cdf(b) - normal_cdf(a)


def check_quantiles(dist, between, start):
    for of, level in (("quantile", "cdf"), ("isf", "sf")):
        tail = method_of(level, None, between)

        given = [precise(get(array)) for array in dist.parameters.values()]
        roots = {}
        for p in start:
            near = float(get(getattr(dist, of)(p)))
            residual = functools.partial(lambda p, x, f=tail, g=given: f(x, *g) / p - 1, p)
            root = mp.findroot(residual, (near, near + 1e-12))
            roots[p] = root, p * (residual(root + STEP) - residual(root - STEP)) / (2 * STEP)

        def exact(p, *parameters, tail=tail, roots=roots):
            """One step of Newton's method, which leaves an error of the square of `STEP`."""
            root, slope = roots[float(p)]
            return root + (p - tail(root, *parameters)) / slope

        check(dist, start, exact, of, 1e-10)


@pytest.mark.parametrize(
    "given", [{"probs": [0.25, 0, 0.125, 0.625]}, {"logits": [-40, -INF, 0, -70]}], ids=str
)
def test_categories(given):
    given = {name: put(value, float) for name, value in given.items()}
    dist = po.Categorical(**given)

    def between(a, b, weights):
        return sum(w for k, w in enumerate(normalised(dist, weights)) if a < k <= b)

    for of in TAILS:
        exact = method_of(of, lambda x, weights: normalised(dist, weights)[int(x)], between)
        check(dist, [0, 2, 2, 3] if of == "log_prob" else [0, 1, 2], exact, of, by_x=False)

    def log_mass(x, n, weights):
        terms = (k * mp.log(w) for k, w in zip(x, normalised(dist, weights), strict=True) if k)
        return mp.loggamma(n + 1) - sum(log_gamma(x + 1)) + sum(terms)

    for x in ([[0, 0, 9, 0]], [[2, 0, 3, 4], [0, 0, 1, 8]]):
        check(po.Multinomial(9, **given), x, log_mass, by_x=False)


@pytest.mark.parametrize("a", [[1.5, 1, 4], [1e-9, 1e-3, 2], [1e8, 1e8, 2e8]], ids=str)
def test_dirichlet(a):
    def exact(x, a):
        return mp.loggamma(sum(a)) + sum((a - 1) * log(x) - log_gamma(a))

    x = [[0.25 + 2**-12, 0.25 - 2**-13, 0.5 - 2**-13], [2**-40, 0.5, 0.5 - 2**-40]]
    check(po.Dirichlet(put(a)), x, exact)


def wishart(x, df, dispersion):
    x, dispersion = (mp.matrix(((m + m.T) / 2).tolist()) for m in (x, dispersion))
    quotient = dispersion**-1 * x
    gammas = sum(mp.loggamma((df - i) / 2) for i in range(3)) + 1.5 * mp.log(mp.pi)
    powers = (df - 4) * mp.log(mp.det(x)) - df * mp.log(8 * mp.det(dispersion))
    return (powers - sum(quotient[i, i] for i in range(3))) / 2 - gammas


@pytest.mark.parametrize("df", [2.01, 6.0, 1e6])
def test_wishart(df):
    x = [df * MATRIX + df**0.5 * np.eye(3), df * np.eye(3)]
    check(po.Wishart(df, put(MATRIX)), x, wishart)
    op = linalg.LowRankUpdate(linalg.Diag(put([1.0, 2, 3])), put(MATRIX[:, :1]))
    check(po.Wishart(df, op), x, lambda x, df, d, u: wishart(x, df, np.diag(d) + u @ u.T))


@kernel_heavy
@pytest.mark.parametrize(
    ("low", "high", "x"),
    [(-1, 2, [-0.9, 1.5]), (80, INF, [80.01, 81]), (-INF, -9, [-9.1]), (1, 1.0001, [1.00003])],
)
def test_truncated(low, high, x):
    dist = po.Truncated(po.Normal(put(0.5), 1.5), low, high)

    def between(a, b, loc, scale, low, high):
        mass = normal_mass(max(a, low), min(b, high), loc, scale)
        return mass / normal_mass(low, high, loc, scale)

    def density(x, loc, scale, low, high):
        return mp.npdf(x, loc, scale) / normal_mass(low, high, loc, scale)

    for of in TAILS:
        check(dist, x, method_of(of, density, between), of, 1e-9)
    if low == -1:
        check_quantiles(dist, between, [0.001, 0.7])


@kernel_heavy
def test_truncated_counts():
    def exact(x, rate, low, high):
        masses = [rate**k / mp.factorial(k) for k in range(int(low), int(high) + 1)]
        return mp.log(masses[int(x - low)] / sum(masses))

    for rate, low, high in [(3.0, 1, 9), (3.0, 300, 320), (1e6, 10**6, 10**6 + 3)]:
        check(
            po.Truncated(po.Poisson(put(rate)), low, high), [low + 2], exact, rtol=1e-8, by_x=False
        )


def mixed(dist, function):
    """The weighted sum over normal components, whose parameters follow the points."""

    def total(*arguments):
        *points, loc, scale, given = arguments
        members = zip(normalised(dist, given), loc, scale, strict=True)
        return sum(w * function(*points, m, s) for w, m, s in members)

    return total


MIXTURES = {
    "probs": {"probs": [0.25, 0, 0.75]},
    "logits": {"logits": [0.5, -30, 0]},
}


def mixture(name):
    given = {key: put(value, float) for key, value in MIXTURES[name].items()}
    return po.Mixture(po.Normal(put([-1.0, 0.5, 2]), put([1.0, 0.7, 1.5])), **given)


@few_on_the_stand_in("name", MIXTURES, keep=[])
def test_mixture(name):
    dist = mixture(name)
    between = mixed(dist, normal_mass)
    for of in TAILS:
        for x in ([-0.3, 1.7], [-20], [22]):
            check(dist, x, method_of(of, mixed(dist, mp.npdf), between), of)
    check_quantiles(dist, between, [2.0**-60, 0.3, 0.999])


@kernel_heavy
@pytest.mark.parametrize("name", MIXTURES)
def test_a_mixture_that_is_truncated_and_scaled(name):
    dist = Transformed(po.Truncated(mixture(name), -0.5, 3), bijectors.Scale(put(-2.0)))
    mass, pdf = mixed(dist, normal_mass), mixed(dist, mp.npdf)

    def between(a, b, *parameters):
        *own, low, high, scale = parameters
        return mass(max(b / scale, low), min(a / scale, high), *own) / mass(low, high, *own)

    def density(y, *parameters):
        *own, low, high, scale = parameters
        return pdf(y / scale, *own) / mass(low, high, *own) / -scale

    for of in ("log_prob", "log_cdf", "sf"):
        check(dist, [-5, 0.4], method_of(of, density, between), of)
    check_quantiles(dist, between, [0.3])


@kernel_heavy
def test_nests_of_lists_and_vectors():
    dist = po.Mixture(
        [po.Truncated(mixture("probs"), 0, 4), po.Exponential(put(2.0))], [0.25, 0.75]
    )
    mass, pdf = mixed(dist, normal_mass), mixed(dist, mp.npdf)

    def cut(x, *parameters):
        *own, low, high, rate, probs, start, end = parameters
        first = pdf(x, *own) if x < high else 0
        whole = mass(low, high, *own)
        kept = mass(start, high, *own) / whole, mp.exp(-rate * start) - mp.exp(-rate * end)
        return mp.log(probs @ [first / whole, rate * mp.exp(-rate * x)] / (probs @ kept))

    check(po.Truncated(dist, 1, 6), [1.5, 5], cut)

    def rows(x, loc, scale, logits):
        joint = [mp.fprod(mp.npdf(t, m, scale) for t, m in zip(x, row, strict=True)) for row in loc]
        return mp.log(exp(logits) @ joint / sum(exp(logits)))

    members = po.Independent(po.Normal(put(MATRIX[:2]), 0.8), 1)
    check(po.Mixture(members, logits=put([0.0, 1])), [MATRIX[2], 30 * MATRIX[0]], rows)


@kernel_heavy
def test_censored_observations_of_a_mixture():
    low, high = np.array([[1, -INF, 0.5, 40, 2], [1, -3, 0.5001, 41, INF]])
    dist, data = mixture("logits"), po.CensoredData(put(low), put(high))
    value, gradients = dist.value_and_grad(data)
    assert_close(dist.log_prob(data).sum(), value)

    def total(*parameters):
        masses = [
            mixed(dist, normal_mass)(a, b, *parameters) for a, b in zip(low, high, strict=True)
        ]
        return mp.log(mixed(dist, mp.npdf)(1, *parameters) * mp.fprod(masses[1:]))

    given = [precise(get(array)) for array in dist.parameters.values()]
    assert_close(value, float(total(*given)))
    for position, key in enumerate(gradients):
        for index in range(3):
            own = [array.copy() for array in given]
            own[position][index] += STEP
            assert_close(
                gradients[key][index], float((total(*own) - total(*given)) * 2**130), 1e-10
            )
    counts = po.CensoredData(put([0, 0.5, 1]), put([2.0, 0.9, 1]))
    assert_close(po.Categorical(put([0.2, 0.3, 0.5])).prob(counts), [0.8, 0, 0.3])


BATCHES = {
    "Categorical": lambda v: po.Categorical(logits=v(2, 1, 3) + v(3, 3)),
    "Multinomial": lambda v: po.Multinomial(put([[3], [5]]), logits=v(3, 3)),
    "Dirichlet": lambda v: po.Dirichlet(v(2, 3, 4)),
    "Wishart": lambda v: po.Wishart(3 + v(2, 1), linalg.Diag(v(3, 2))),
    "Independent": lambda v: po.Independent(po.Normal(v(2, 1, 4), v(3, 1)), 1),
    "listed": lambda v: po.Mixture([po.Normal(v(2, 1), 1), po.Gamma(v(3), v())], logits=v(3, 2)),
    "vectors": lambda v: po.Mixture(
        po.MultivariateNormal(v(2, 1, 2, 3), linalg.Diag(v(3))), logits=v(3, 2)
    ),
    "wrapped": lambda v: Transformed(
        po.Truncated(po.Mixture(po.Normal(v(2), 1), logits=v(3, 2)), -v(2, 1)),
        bijectors.Scale(v(3)),
    ),
}


@few_on_the_stand_in("name", BATCHES, keep=["Categorical", "Dirichlet", "Wishart", "vectors"])
def test_a_batch_has_the_directional_derivative_and_skips_zero_weights(name):
    rng = np.random.default_rng(0)
    dist = BATCHES[name](lambda *shape: put(rng.uniform(1, 2, shape)))
    x, weights = get(dist.sample(4, rng=0)).astype(float), rng.uniform(size=(4, 2, 3))
    x[0], weights[0] = NAN, 0
    x, weights = put(x), put(weights)
    value, gradients = dist.value_and_grad(x, weights=weights, axis=0)
    assert_close(value, dist.log_likelihood(x, weights=weights, axis=0))
    for key, gradient in gradients.items():
        start = get(dist.parameters[key])
        direction = rng.normal(size=start.shape)
        ends = (dist.replace({key: put(start + h * direction)}) for h in (1e-6, -1e-6))
        ahead, behind = (get(end.log_likelihood(x, weights=weights)) for end in ends)
        assert_close((get(gradient) * direction).sum(), (ahead - behind) / 2e-6, 1e-6, 1e-7)
        assert_same(dist.value_and_grad(x, wrt=[key], weights=weights)[1][key], gradient)
    assert np.isnan(get(next(iter(dist.value_and_grad(x)[1].values())))).all()


@kernel_heavy
def test_an_end_of_the_support_moves_with_its_component():
    dist = po.Mixture(po.Uniform(put([0.0, 1, -5]), put([2.0, 3, 9])), [0.5, 0.5, 0])
    gradients = dist.value_and_grad(put([0.0, 1]), of="quantile", weights=put([2.0, 3]))[1]
    assert_same(list(map(get, gradients.values())), [[2, 0, 0], [0, 3, 0], [0, 0, 0]])
