import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import probops as po
from probops import linalg
from tests.catalog.operators import DEFINITE_OPERATORS, OPERATORS
from tests.catalog.values import N, Values
from tests.linalg.battery import dense
from tests.support import assert_close, assert_near, assert_same, get, put

LinAlgError = np.linalg.LinAlgError
LOC = np.array([0.5, -1, 2, 0])
X = np.random.default_rng(0).normal(size=(12, N))
FORMS = {
    **{f"cov: {name}": ("cov", name, lambda m: m) for name in DEFINITE_OPERATORS},
    **{
        f"precision: {name}": ("precision", name, np.linalg.inv)
        for name in ["Diag", "Dense", "LowRankUpdate", "Sparse", "Kronecker"]
    },
    **{
        f"scale: {name}": ("scale", name, lambda m: m @ m.mT)
        for name in [
            "Diag",
            "Triangular",
            "LowRankUpdate, general",
            "BlockRow",
            "Toeplitz, general",
        ]
    },
}
every_form = pytest.mark.parametrize("form", FORMS)


def normal_and_cov(form, *batches, dtype="float64", seed=0):
    keyword, name, to_cov = FORMS[form]
    op = OPERATORS[name](Values(*batches, dtype=dtype, seed=seed))
    return po.MultivariateNormal(put(LOC, dtype), **{keyword: op}), to_cov(dense(op))


def schur(cov, seen, rest, x):
    gain = np.linalg.solve(cov[np.ix_(seen, seen)], cov[np.ix_(seen, rest)]).T
    return LOC[rest] + (x - LOC[seen]) @ gain.T, cov[np.ix_(rest, rest)] - gain @ cov[
        np.ix_(seen, rest)
    ]


@every_form
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_normal_is_scipys(form, dtype):
    normal, cov = normal_and_cov(form, dtype=dtype)
    reference, tolerance = (
        stats.multivariate_normal(LOC, cov),
        1e-11 if dtype == "float64" else 1e-5,
    )
    for got, expected in (
        (normal.log_prob(put(X, dtype)), reference.logpdf(X)),
        (normal.entropy(), reference.entropy()),
        (normal.covariance().to_dense(), cov),
        (normal.stddev(), np.sqrt(cov.diagonal())),
        (
            normal.marginal([3, 0]).log_prob(put(X[:, :2], dtype)),
            stats.multivariate_normal(LOC[[3, 0]], cov[::-3, ::-3]).logpdf(X[:, :2]),
        ),
        (
            normal.condition([2, 0], put(X[:, :2], dtype)).mean(),
            schur(cov, [2, 0], [1, 3], X[:, :2])[0],
        ),
        (
            normal.condition([2, 0], [0, 0]).covariance().to_dense(),
            schur(cov, [2, 0], [1, 3], 0)[1],
        ),
    ):
        assert got.dtype == dtype
        assert_near(got, expected, tolerance)
    white = (get(normal.sample(20_000, 0)) - LOC) @ np.linalg.inv(np.linalg.cholesky(cov)).T
    assert abs(white.T @ white / 20_000 - np.eye(N)).max() < 0.05


@pytest.mark.parametrize("df", [0.5, 3, 200])
def test_the_t_is_scipys(df):
    op = OPERATORS["LowRankUpdate"](Values())
    t, reference = (
        po.MultivariateStudentT(df, put(LOC), op),
        stats.multivariate_t(LOC, dense(op), df),
    )
    assert_close(t.log_prob(put(X)), reference.logpdf(X))
    assert_close(t.entropy(), reference.entropy(), 1e-10)
    distances = get(op.inv_quad(t.sample(20_000, 0) - put(LOC))) / N
    assert stats.kstest(distances, stats.f(N, df).cdf).pvalue > 1e-3


def test_the_limits_of_the_t():
    cov = OPERATORS["Dense"](Values())
    t, normal = (
        po.MultivariateStudentT([0.5, 2, 4, 1e18, np.inf], 1, cov),
        po.MultivariateNormal(1, cov),
    )
    assert_close(t.variance()[:, 0] / normal.variance()[0], [np.nan, np.inf, 2, 1, 1])
    assert_same(t.mean()[:2, 0], [np.nan, 1])
    assert_near(t[2].covariance().to_dense(), 2 * dense(cov))
    for member in (t[3], t[4]):
        assert_close(member.log_prob(put(X)), normal.log_prob(put(X)))
        assert_close(member.entropy(), normal.entropy())
        assert_close(member.condition([0], [3]).stddev(), normal.condition([0], [3]).stddev())


@pytest.mark.parametrize(
    "name", ["Diag", "Dense", "LowRankUpdate", "LowRankUpdate, downdate", "Toeplitz", "inverse"]
)
@pytest.mark.parametrize("df", [None, [[3.0], [7.0]]])
def test_marginals_conditionals_and_gaps_agree(name, df):
    op = OPERATORS[name](Values((3,)))
    dist = (
        po.MultivariateNormal(put(LOC), op)
        if df is None
        else po.MultivariateStudentT(df, put(LOC), op)
    )
    masks = np.array(list(np.ndindex(2, 2, 2, 2)), bool)
    x = np.random.default_rng(1).normal(size=(16, 1, 1, N))
    gappy = put(np.where(masks[:, None, None], x, np.nan))
    log_prob, (mean, stddev) = (
        get(dist.log_prob(gappy, missing="marginalize")),
        map(get, dist.impute(gappy)),
    )
    assert_close(dist.log_likelihood(gappy, axis=0, missing="marginalize"), log_prob.sum(0))
    assert np.isnan(get(dist.log_prob(gappy))[:-1]).all()
    for row, mask in enumerate(masks):
        seen, rest = put(x[row][..., mask]), put(x[row][..., ~mask])
        conditional = dist.condition(mask, seen)
        assert_close(dist.marginal(mask).log_prob(seen), log_prob[row], atol=1e-14)
        assert_close(get(conditional.log_prob(rest)) + log_prob[row], dist.log_prob(put(x[row])))
        assert_close(conditional.mean(), mean[row][..., ~mask], atol=1e-14)
        assert_close(conditional.stddev(), stddev[row][..., ~mask])
        assert (mean[row] == x[row])[..., mask].all() & (stddev[row][..., mask] == 0).all()


def test_conditioning_keeps_its_digits_under_tiny_noise():
    rng = np.random.default_rng(0)
    d, u = rng.uniform(1, 2, 6) * 1e-14, rng.normal(size=(6, 2))
    normal = po.MultivariateNormal(0, linalg.LowRankUpdate(linalg.Diag(put(d)), put(u)))
    conditional = normal.condition(range(4), put((u @ [1, 2])[:4]))
    with mp.workdps(60):
        cov = mp.diag(d) + mp.matrix(u) * mp.matrix(u).T
        expected = np.array(
            (cov[4:, 4:] - cov[4:, :4] * cov[:4, :4] ** -1 * cov[:4, 4:]).tolist(), float
        )
    assert type(conditional.cov) is type(normal.marginal([0, 1]).cov) is linalg.LowRankUpdate
    assert_near(conditional.covariance().to_dense(), expected, 1e-8)
    assert_near(conditional.mean(), (u @ [1, 2])[4:], 1e-7)


def test_a_smooth_process_can_be_conditioned_and_sampled():
    grid = np.linspace(0, 1, 60)
    prior = po.MultivariateNormal(0, put(np.exp(-((grid[:, None] - grid) ** 2) / 0.1)))
    draws = get(prior.condition([0, 20, 40, 59], [1, 1, 1, 1]).sample(50, 0))
    assert abs(draws[:, 0] - 1).max() < 0.3


@every_form
def test_the_divergence_is_the_dense_one(form):
    p, first = normal_and_cov(form, (2,))
    for other in (form, "cov: LowRankUpdate", "cov: Dense", "precision: Diag"):
        q, second = normal_and_cov(other, (3, 1), seed=1)
        quotient = np.linalg.solve(second, first)
        distance = np.linalg.inv(second).sum((-2, -1))
        expected = (quotient.trace(0, -2, -1) - N - np.linalg.slogdet(quotient)[1] + distance) / 2
        assert_close(po.kl_divergence(p, q.replace({"loc": put(LOC + 1)})), expected, 1e-10)


def test_the_divergence_of_large_and_of_scalar_normals():
    n = 10**5
    p, q = (
        po.MultivariateNormal(0, c * linalg.LowRankUpdate(linalg.Identity(n), put(np.ones((n, 2)))))
        for c in (1, 2)
    )
    assert_close(po.kl_divergence(p, q), n * (np.log(2) - 0.5) / 2, 1e-9)
    near = po.kl_divergence(po.Normal(0, put([2, 1 + 2.0**-30, 1e-200])), po.Normal(0, 1))
    assert_close(near, [1.5 - np.log(2), 2.0**-60, 200 * np.log(10) - 0.5], 1e-9)


def test_a_divergence_can_be_registered():
    class Mine(po.StudentT):
        pass

    with pytest.raises(NotImplementedError, match="register_kl"):
        po.kl_divergence(Mine(3, 0, 1), po.StudentT(3, 0, 2))
    po.register_kl(Mine, po.StudentT)(lambda p, q: q.entropy() - p.entropy())
    assert_close(po.kl_divergence(Mine(3, 0, 1), Mine(3, 0, 2)), np.log(2))


def test_a_semidefinite_covariance_is_sampled_but_has_no_density():
    u = np.array([[1.0], [2.0], [-3.0]])
    for matrix in ({"cov": put(u @ u.T)}, {"cov": linalg.LowRank(put(u))}, {"scale": put(u)}):
        normal = po.MultivariateNormal(0, **matrix)
        draws = get(normal.sample(9, 0))
        assert_near(draws, draws[:, :1] @ u.T)
        assert_close(normal.stddev(), [1, 2, 3])
        with pytest.raises(LinAlgError, match="singular"):
            normal.log_prob([0, 0, 0])


BAD = {"not symmetric": [[1, 0.5], [0.4, 1]], "not positive definite": [[1, 2], [2, 1]]}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_covariance_names_its_member(fault):
    cov = put([np.eye(2), BAD[fault]])
    with pytest.raises(LinAlgError, match=rf"cov at batch index \(1,\) is {fault}"):
        po.MultivariateNormal(0, cov)
    unchecked = po.MultivariateNormal(0, cov, validate=False)
    for result in (unchecked.log_prob([0, 0]), unchecked.sample()[..., 0], unchecked.entropy()):
        assert_same(np.isnan(get(result)), [False, True])


def test_rounding_and_mixed_units_are_no_fault():
    units, cov = np.array([1e-9, 1, 1e3, 1e9]), np.linalg.inv(get(Values().definite()))
    scaled = po.MultivariateNormal(0, put(units[:, None] * cov * units))
    assert_close(
        scaled.log_prob(put(X * units)), stats.multivariate_normal(cov=cov).logpdf(X) - np.log(1e3)
    )
    assert_same(scaled.log_prob([[np.inf, 0, -np.inf, 0], [np.nan, 0, 0, 0]]), [-np.inf, np.nan])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda d: po.MultivariateNormal([0, 0, 0], np.eye(2)),
            po.ShapeError,
            r"loc \(3,\) and axis -2 of cov \(2, 2\)",
        ),
        (lambda d: po.MultivariateNormal(0, [1, 1]), po.ShapeError, "cov needs at least 2"),
        (lambda d: po.MultivariateNormal(0), ValueError, "exactly one"),
        (lambda d: po.MultivariateNormal([0, np.nan], np.eye(2)), ValueError, r"loc\[1\]"),
        (
            lambda d: po.MultivariateNormal(0, precision=linalg.Diag([1, 0])),
            LinAlgError,
            "precision",
        ),
        (lambda d: po.MultivariateStudentT(0, 0, np.eye(2)), ValueError, "df"),
        (lambda d: d.log_prob([0]), po.ShapeError, r"x \(1,\)"),
        (lambda d: d.log_prob([0, 0], missing="drop"), ValueError, "missing"),
        (lambda d: d.marginal([0, -2]), ValueError, "more than once"),
        (lambda d: d.marginal([2]), IndexError, "indices holds 2"),
        (lambda d: d.marginal([0.5]), TypeError, "indices"),
        (lambda d: d.condition([0], [1, 2]), po.ShapeError, "values"),
        (lambda d: d.condition([0], [np.nan]), ValueError, "values"),
        (lambda d: po.kl_divergence(d, d.marginal([0])), po.ShapeError, "event_shape"),
    ],
)
def test_errors_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call(po.MultivariateNormal(0, linalg.Identity(2)))


def test_a_marginal_keeps_a_batch_that_only_an_empty_factor_has():
    cov = linalg.LowRankUpdate(linalg.Diag([1, 1]), put(np.ones((3, 2, 0))))
    assert po.MultivariateNormal(0, cov).marginal([0]).batch_shape == (3,)


def test_a_semidefinite_covariance_imputes_from_a_regular_block():
    for cov in (put([[1, 2], [2, 4]]), linalg.LowRank(put([[1], [2]]))):
        normal = po.MultivariateNormal(0, cov)
        mean, stddev = normal.impute([1, np.nan])
        assert_close(mean, [1, 2])
        assert_close(stddev, [0, 0], atol=1e-14)
        with pytest.raises(LinAlgError, match="singular"):
            normal.impute([1, 2])


def test_gaps_under_a_scale_whose_square_is_singular_to_rounding():
    tiny = 1e-17
    scale = linalg.Triangular(put([[1, 0, 0], [1, tiny, 0], [1, 0, 1]]))
    x = put([[0, 0, 0], [0, np.nan, 0], [0, 0, np.nan]])
    expected = [-1.5 * np.log(2 * np.pi) - np.log(tiny), -np.log(2 * np.pi), np.nan]
    normal = po.MultivariateNormal(0, scale=scale)
    assert_close(normal.log_prob(x[:2], missing="marginalize"), expected[:2])
    for method in (normal.log_prob, normal.value_and_grad):
        with pytest.raises(LinAlgError, match="singular on the entries"):
            method(x, missing="marginalize")
    unchecked = po.MultivariateNormal(0, scale=scale, validate=False)
    assert_close(unchecked.log_prob(x, missing="marginalize"), expected)


def test_the_t_goes_on_where_the_squared_distance_overflows():
    df, x = (
        put([0.01, 3, np.inf]),
        put([[[1e153]], [[1e200]], [[-1.7e308]], [[np.inf]], [[np.nan]]]),
    )
    assert_close(
        po.MultivariateStudentT(df, 0, [[4]]).log_prob(x), po.StudentT(df, 0, 2).log_prob(x[..., 0])
    )


def test_what_is_diagonal_or_low_rank_in_disguise_is_never_formed():
    diag, n = linalg.Diag(put(np.full(200, 2.0))), 40_000
    for cov in (linalg.Kronecker([diag, diag]), linalg.BlockDiag([2 * diag] * 200)):
        assert_same(po.MultivariateNormal(0, cov).condition([0], [1]).stddev(), np.full(n - 1, 2))
    op = linalg.LowRankUpdate(linalg.Identity(10_000), put(np.ones((10_000, 1))))
    assert_close(2 * op.inverse().cholesky().logdet(), -np.log(10_001), 1e-9)


@pytest.mark.parametrize("form", ["cov", "precision", "scale"])
def test_a_large_low_rank_divergence_in_every_form(form):
    n, rng = 10_000, np.random.default_rng(0)
    op = linalg.LowRankUpdate(linalg.Diag(put(rng.uniform(1, 2, n))), put(rng.normal(size=(n, 2))))
    op, multiple = {"cov": (op, 4), "precision": (op, 1 / 4), "scale": (op.root(), 2)}[form]
    p, q = (po.MultivariateNormal(0, **{form: m}) for m in (op, multiple * op))
    assert_close(po.kl_divergence(p, q), n * (np.log(2) - 3 / 8), 1e-10)


def test_the_divergence_between_stiff_precisions():
    u = put(np.random.default_rng(0).normal(size=(6, 2)))
    op = linalg.LowRankUpdate(linalg.ScaledIdentity(6, 1e-14), u)
    p, q = (po.MultivariateNormal(0, precision=m) for m in (4 * op, op))
    assert_close(po.kl_divergence(p, q), 6 * (np.log(2) - 3 / 8), 1e-10)


def test_a_far_vector_with_gaps():
    cov, x = linalg.LowRankUpdate(linalg.Identity(3), put([[1.0], [2], [3]])), [1e200, np.nan, 0]
    heavy = po.MultivariateStudentT(3, 0, cov)
    # The observed block is [[2, 3], [3, 10]].
    expected = -np.log(2 * np.pi * 11**0.5) - 2.5 * (np.log(10 / 33) + 400 * np.log(10))
    assert_close(heavy.log_prob(put(x), missing="marginalize"), expected)
    for form in ("cov", "precision"):
        normal = po.MultivariateNormal(0, **{form: cov})
        assert normal.log_prob(put(x), missing="marginalize") == -np.inf
