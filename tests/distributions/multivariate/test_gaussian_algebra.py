"""Observations, singular matrices, boxes, and divergences from independent normals."""

import pickle

import mpmath
import numpy as np
import pytest
from scipy import sparse, special, stats

import probops as po
from probops import Spec, linalg
from tests.linalg.dense_normal import check_compiled, check_moments, given
from tests.support import assert_close, assert_near, get, put, put_sparse

Normal, StudentT = po.MultivariateNormal, po.MultivariateStudentT
RNG = np.random.default_rng(0)
HALF = RNG.normal(size=(8, 8))
COV, MEAN = HALF @ HALF.T + np.eye(8), RNG.normal(size=8)
CHAIN = 3 * np.eye(8) - np.eye(8, k=2) - np.eye(8, k=-2)

PRIORS = {
    "dense": lambda: {"cov": put(COV)},
    "scale": lambda: {"scale": put(HALF + 3 * np.eye(8))},
    "precision": lambda: {"precision": put(COV)},
    "sparse precision": lambda: {"precision": put_sparse(CHAIN)},
    "diagonal": lambda: {"cov": linalg.Diag(put(np.arange(1.0, 9)))},
    "low rank": lambda: {"cov": linalg.LowRankUpdate(linalg.Identity(8), put(HALF[:, :2]))},
    "series": lambda: {"cov": linalg.Matern(put(np.arange(8.0)), 1.5, 2)},
}


@pytest.mark.not_simulated
@pytest.mark.parametrize("name", PRIORS)
def test_observations(name):
    prior, rng = Normal(put(MEAN), **PRIORS[name]()), np.random.default_rng(1)
    cov = get(prior.covariance().to_dense())
    for matrix in *(rng.normal(size=(m, 8)) for m in (2, 5, 20)), np.eye(8)[[3, 0, 3]]:
        m, values = len(matrix), rng.normal(size=len(matrix))
        variances, full = rng.uniform(1, 2, m), np.eye(m) + 0.5
        noises = [
            (0.3, 0.3 * np.eye(m)),
            (put(variances), np.diag(variances)),
            (linalg.Dense(put(full)), full),
        ]
        for design in put(matrix), put_sparse(matrix):
            for noise, dense in noises:
                joint = np.block(
                    [[cov, cov @ matrix.T], [matrix @ cov, matrix @ cov @ matrix.T + dense]]
                )
                expected = given(np.r_[MEAN, matrix @ MEAN], joint, np.arange(8, 8 + m), values)
                check_moments(prior.observe(design, put(values), noise), *expected)

    exact = prior.observe(put(np.ones((1, 8))), put([5.0]), 0)
    assert_close(get(exact.sample(3, rng=0)).sum(axis=1), [5] * 3, 1e-6)


@pytest.mark.parametrize("m", [2, 20])
@pytest.mark.parametrize("form", ["cov", "precision"])
def test_observations_in_batches_and_compiled(form, m):
    matrix, values = (
        np.cos(np.arange(8.0 * m) ** 2).reshape(m, 8),
        np.sin(np.arange(3.0 * m)).reshape(3, m),
    )

    def posterior(t, values):
        return Normal(t[0], **{form: t[1] * put(COV)}).observe(
            t[0] * put(matrix), put(values), t[2]
        )

    theta = np.array([0.5, 1.5, 0.3])
    assert_near(
        posterior(put(theta), values)[1].mean(), get(posterior(put(theta), values[1]).mean())
    )
    check_compiled(lambda t: posterior(t, values).log_prob(put(MEAN)).sum(), theta)
    assert Normal(0, Spec([8, 8])).observe(matrix, Spec(["k", m]), 1).batch_shape == ("k",)


def test_many_values_form_no_matrix_of_their_number():
    x = np.random.default_rng(0).normal(size=(20_000, 8))
    posterior = Normal(0, put(COV)).observe(put(x), put(x @ MEAN), 1e-6)
    assert_near(posterior.mean(), MEAN, 1e-8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 7)), [1, 2], 1), "matrix"),
        ((np.ones((2, 8)), [1, 2, 3], 1), "values"),
        ((np.ones((2, 8)), [1, np.nan], 1), "values must be"),
        ((np.ones((2, 8)), [1, 2], -1), "noise must be"),
        ((np.ones((2, 8)), [1, 2], [1, 2, 3]), "noise"),
        ((np.ones((2, 8)), [1, 2], np.eye(2)), r"linalg.Dense\(noise\) or"),
        ((np.ones((2, 8)), [1, 2], 0), "covariance of the values is singular"),
    ],
)
def test_bad_observations(arguments, message):
    with pytest.raises(ValueError, match=message):
        Normal(0, COV).observe(*arguments)


FACTOR = HALF[:, :3]


@pytest.mark.parametrize(
    "matrix",
    [
        lambda f: {"cov": f @ f.T},
        lambda f: {"cov": linalg.LowRank(f)},
        lambda f: {"scale": f},
    ],
)
def test_the_density_on_the_range_of_a_covariance(matrix):
    normal = Normal(put(MEAN), **matrix(put(FACTOR)), singular=True)
    x = get(normal.sample(4, rng=0))
    peer = stats.multivariate_normal(MEAN, FACTOR @ FACTOR.T, allow_singular=True)
    assert_close(pickle.loads(pickle.dumps(normal)).log_prob(put(x)), peer.logpdf(x), 1e-10)
    assert_close(normal.entropy(), peer.entropy(), 1e-10)
    assert (
        get(normal.log_prob(put(x[0] + 1e-4)))
        == get(normal.value_and_grad(put(x[0] + 1e-4))[0])
        == -np.inf
    )
    part = stats.multivariate_normal(MEAN[:5], FACTOR[:5] @ FACTOR[:5].T, allow_singular=True)
    assert_close(normal.marginal(range(5)).log_prob(put(x[:, :5])), part.logpdf(x[:, :5]), 1e-10)
    gaps = np.where(np.arange(8) < [[2], [8]], x[:2], np.nan)
    expected = stats.multivariate_normal.logpdf(x[0, :2], MEAN[:2], FACTOR[:2] @ FACTOR[:2].T)
    assert_close(
        normal.log_prob(put(gaps), missing="marginalize"), [expected, peer.logpdf(x[1])], 1e-10
    )

    def density(t):
        return Normal(put(MEAN), **matrix(put(FACTOR) * t), singular=True).log_prob(put(x)).sum()

    check_compiled(density, np.array([1.0, 2.0, 0.5]))


def test_eigenvalues_that_rounding_made_negative_count_as_zero():
    cov = FACTOR @ FACTOR.T
    with pytest.raises(np.linalg.LinAlgError, match="singular=True"):
        Normal(0, put(cov - 1e-9 * np.eye(8)))
    root = Normal(0, put(cov - 1e-9 * np.eye(8)), singular=True).sample(20_000, rng=0)
    assert_near(np.cov(get(root).T), cov, 0.05)
    with pytest.raises(np.linalg.LinAlgError, match=r"is not positive definite$"):
        Normal(0, put(cov - 1e-3 * np.eye(8)), singular=True)


def laplacian():
    """Of a second-order walk, a ring and an island, which leave four directions flat."""
    second, ring = np.diff(np.eye(7), 2, axis=0), np.eye(5) - np.roll(np.eye(5), 1, 0)
    return sparse.block_diag([second.T @ second, ring.T @ ring, sparse.coo_array([[0]])]).toarray()


@pytest.mark.parametrize("hold", [put, put_sparse])
def test_a_singular_precision_is_flat_along_its_null_space(hold):
    q, x = laplacian(), np.sin(np.arange(13.0))
    normal, inverse = Normal(0, precision=hold(q), singular=True), np.linalg.pinv(q)
    expected = (np.log(np.linalg.eigvalsh(q)[4:] / 2 / np.pi).sum() - x @ q @ x) / 2
    assert_close(normal.log_prob(put([x, x + 3])), [expected] * 2)
    assert_near(normal.variance(), np.diag(inverse))
    root = get(pickle.loads(pickle.dumps(normal.covariance())).root().to_dense())
    assert_near(root @ root.T, inverse)
    (by_matrix,) = (own for key, own in normal.value_and_grad(put(x))[1].items() if key != "loc")
    slopes = (inverse - np.outer(x, x)) / 2
    assert_near(by_matrix, slopes if hold is put else slopes[q != 0])

    seen, rest = np.array([0, 6, 8, 12]), np.delete(np.arange(13), [0, 6, 8, 12])
    kept = np.linalg.inv(q[np.ix_(rest, rest)])
    mean = -kept @ q[np.ix_(rest, seen)] @ x[seen]
    conditional = normal.condition(seen, put(x[seen]))
    check_moments(conditional, mean, kept)
    gaps = put(np.where(np.isin(np.arange(13), seen), x, np.nan))
    assert_near(get(normal.impute(gaps)[0])[rest], mean)
    for part in (
        normal.log_prob(gaps, missing="marginalize"),
        normal.value_and_grad(gaps, missing="marginalize")[0],
    ):
        assert_close(part + conditional.log_prob(put(x[rest])), expected)
    smoothed = np.linalg.inv(q + 2 * np.eye(13))
    check_moments(normal.observe(linalg.Identity(13), put(x), 0.5), 2 * smoothed @ x, smoothed)
    with pytest.raises(ValueError, match="flat along its null space"):
        normal.marginal([0, 1])


@pytest.mark.parametrize("hold", [put, put_sparse])
def test_exact_values_decide_the_level_of_a_flat_prior(hold):
    steps = np.diff(np.eye(5), axis=0)
    walk = Normal(0, precision=hold(steps.T @ steps), singular=True)
    pinned = walk.observe(put(np.eye(5)[[0, 4]]), put([3.0, 8.0]), put([0.0, 1.0]))
    assert_near(pinned.mean(), 3 + np.arange(5))
    assert_near(pinned.variance(), np.arange(5) * (5 - np.arange(5)) / 5)
    with pytest.raises(ValueError, match="must leave no direction flat"):
        walk.observe(put(steps[:1]), put([1.0]), 0)
    with pytest.raises(np.linalg.LinAlgError, match="x lacks"):
        walk.log_prob(put([np.nan] * 5), missing="marginalize")


def test_what_is_left_of_a_singular_normal_may_be_a_point():
    known = Normal(0, put(3 * np.eye(2)), singular=True).observe(
        put([[1, 1], [1, -0.3]]), put([1.0, 0]), 0
    )
    assert_close(known.log_prob(known.mean()), 0)
    for factor in np.random.default_rng(0).normal(size=(8, 3, 2)):
        x = factor @ [1, 2]
        rest = Normal(0, put(factor @ factor.T), singular=True).condition([0, 1], put(x[:2]))
        assert_close(rest.log_prob(rest.mean()), 0)
    assert (
        get(Normal(0, put(np.ones((2, 2))), singular=True).log_prob(put(np.int16([10000, 10001]))))
        == -np.inf
    )


def bivariate(low, high, rho):
    with mpmath.workdps(30):
        width = mpmath.sqrt(1 - mpmath.mpf(rho) ** 2)

        def inside(u):
            a, b = ((limit - rho * u) / width for limit in (low[1], high[1]))
            return mpmath.npdf(u) * (mpmath.ncdf(min(b, -a)) - mpmath.ncdf(min(a, -b)))

        a, b = max(low[0], -40), min(high[0], 40)
        steps = [
            c + s * w
            for c in (a, b, low[1] / rho, high[1] / rho)
            for s in (-1, 0, 1)
            for w in (width, 6 * width, 1, 4)
        ]
        knots = sorted({min(max(u, a), b) for u in steps if mpmath.isfinite(u)})
        size = max(map(inside, knots))
        return float(size * mpmath.quad(lambda u: inside(u) / size, knots))


@pytest.mark.parametrize(
    ("low", "high", "rho"),
    [
        ([-np.inf] * 2, [0.4, -1.1], -0.6),
        ([-np.inf] * 2, [1.5, 1.4], 0.999999),
        ([-np.inf] * 2, [-6, -5], 0.5),
        ([-np.inf] * 2, [-6, -5], -0.9),
        ([-np.inf] * 2, [-20, 1], 0.1),
        ([-1, 0.5], [2, 0.6], -0.9999),
        ([8, -np.inf], [np.inf, 3], 0.7),
    ],
)
def test_boxes_in_two_dimensions(low, high, rho):
    units = np.array([2, 0.5])
    normal = Normal(0, put(np.outer(units, units) * [[1, rho], [rho, 1]]))
    assert_close(
        normal.cdf(put(units * high), low=put(units * low)), bivariate(low, high, rho), 1e-12
    )


def test_boxes_at_the_edges():
    x = put([[0.5, 1], [np.inf, 1], [-np.inf, 1], [np.nan, 1], [np.inf, np.inf]])
    one = special.ndtr(1)
    assert_close(Normal(0, put(np.ones((2, 2)))).cdf(x), [special.ndtr(0.5), one, 0, np.nan, 1])
    assert_close(Normal(0, put([[1, -1], [-1, 1.0]])).cdf(x[0]), special.ndtr(0.5) + one - 1)
    assert_close(Normal(0, linalg.Diag(put([0, 1.0]))).cdf(put([[0, 1], [-0.1, 1]])), [one, 0])
    assert_close(Normal(0, put(np.eye(2))).cdf(put([1.0, 1]), low=2), 0)
    assert_close(Normal(1, put([[4.0]])).cdf(put([[41.0]]), low=21), [special.ndtr(-10)])
    assert_close(StudentT(3, 0, put([[4.0]])).cdf(put([1.0])), stats.t.cdf(0.5, 3))
    assert_close(Normal(0, put(np.ones((3, 3)))).cdf(put([1, 0.5, 2])), special.ndtr(0.5), 0, 1e-5)
    assert_close(Normal(0, put(np.eye(3))).cdf(put([np.inf] * 3), low=9), special.ndtr(-9) ** 3)
    assert_close(po.jit(lambda m: Normal(m, put(np.eye(2))).cdf(put([1.0, 1])))(put(0.0)), one**2)
    with pytest.raises(np.linalg.LinAlgError, match="out of reach"):
        Normal(0, put(COV)).cdf(put(np.ones(8)), atol=1e-15)
    with pytest.raises(ValueError, match="atol must be"):
        Normal(0, put(COV)).cdf(put(np.ones(8)), atol=0)


@pytest.mark.parametrize("n", [2, 3, 8])
def test_boxes_of_equal_correlations(n):
    """They are one common factor, and a t's radius is a second, so quadrature gives them."""
    cov, high = put((np.eye(n) + 1) / 2), np.linspace(0, 2, n)
    assert_close(Normal(0, cov).cdf(put(np.zeros(n))), 1 / (n + 1), 0, 1e-5)
    factors, weights = special.roots_hermitenorm(100)
    nodes, shares = special.roots_legendre(200)
    radii = 2.5 * (1 + nodes)
    shares = 2.5 * shares * stats.chi.pdf(radii, 5, scale=5**-0.5)

    def below(limits):
        return special.ndtr(np.sqrt(2) * limits * radii[:, None, None] - factors[:, None])

    expected = shares @ (below(high) - below(-1)).prod(axis=-1) @ weights / weights.sum()
    assert_close(StudentT(5, 0, cov).cdf(put(high), low=-1), expected, 0, 1e-5)


def test_divergences_from_and_to_independent_normals():
    scale = np.arange(1.0, 9)
    whole, joint = Normal(put(MEAN), put(COV)), Normal(1, put(np.diag(scale**2)))
    apart = po.Independent(po.Normal(1, put(scale)), 1)
    assert_close(po.kl_divergence(apart, whole), get(po.kl_divergence(joint, whole)))
    assert_close(po.kl_divergence(whole, apart), get(po.kl_divergence(whole, joint)))
    check_compiled(lambda t: po.kl_divergence(po.Independent(po.Normal(t, t[0]), 1), whole), scale)
    with pytest.raises(NotImplementedError, match="members are Normal"):
        po.kl_divergence(po.Independent(po.Laplace(1, put(scale)), 1), whole)


@pytest.mark.cpu_only
def test_a_refusal_recommends_only_what_the_method_takes():
    n = 100_000
    cov = linalg.KernelMatrix(po.covariances.rbf, np.arange(n)[:, None], length=1)
    with pytest.raises(ValueError, match=r"fallback's [\d,]* entries\.$"):
        Normal(0, cov).log_prob(np.zeros(n))
    with pytest.raises(ValueError, match=r"entries\. If .* solve can take solver=linalg.CG"):
        cov.solve(np.zeros(n))
    with pytest.raises(ValueError, match=r"logdet can take solver=linalg.Lanczos"):
        cov.logdet()
