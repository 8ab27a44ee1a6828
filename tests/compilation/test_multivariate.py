from functools import cache

import numpy as np
import pytest
import scipy.sparse

import probops as po
from probops import linalg
from probops.graph.native import cholesky
from probops.graph.operations import cholesky_inverse
from probops.kernels.llvm.machine import Machine
from probops.linalg.traced.deferred import Template
from tests import support
from tests.catalog.operators import DEFINITE_OPERATORS, OPERATORS, low_rank
from tests.catalog.values import N, Values
from tests.compilation.matrices import check, flat
from tests.support import assert_close, assert_near, few_on_the_stand_in, get, put

Normal, StudentT = po.MultivariateNormal, po.MultivariateStudentT
SCALES = "Diag", "Dense, general", "Triangular", "Triangular, upper", "BlockRow", "Cholesky factor"
PRECISIONS = "Diag", "Dense", "LowRankUpdate", "Sparse"


def given(form, name):
    return lambda v: Normal(**{form: OPERATORS[name](v)}, loc=v(-1, 1, N))


MODELS = {
    **{name: given("cov", name) for name in DEFINITE_OPERATORS},
    **{f"scale {name}": given("scale", name) for name in SCALES},
    **{f"precision {name}": given("precision", name) for name in PRECISIONS},
    "lower matrix": lambda v: Normal(0, scale=put(np.linalg.cholesky(get(v.definite())))),
    "blocks and noise": lambda v: Normal(
        0, linalg.Sum([OPERATORS["BlockDiag"](v), OPERATORS["Diag"](v)])
    ),
    "t": lambda v: StudentT(v(5, 9), v(-1, 1, N), v.definite()),
    "t, low rank": lambda v: StudentT(dispersion=low_rank(v), df=v(5, 9), loc=0),
    "t, Kronecker": lambda v: StudentT(v(5, 9), 0, OPERATORS["Kronecker"](v)),
}
FEW = "Dense", "LowRankUpdate", "Kronecker"
# Their roots depend on their values.
ROOTLESS = [
    "Sum, Kronecker and noise",
    "LowRankUpdate, downdate",
    "LowRankUpdate of Toeplitz",
    "Composition, congruence",  # As an argument, whose outer factors are separate arrays.
]
# One for each way to a block.
PARTED = ["Diag", "Dense", "Sum", "LowRankUpdate, core", "Kronecker", "scale Diag", "t, low rank"]
PARTED += ["scale Triangular", "precision LowRankUpdate"]


def normal(*shape):
    return put(np.random.default_rng(1).normal(size=shape))


@pytest.mark.sampled(28)
@few_on_the_stand_in("name", MODELS, FEW)
def test_densities_and_moments(name):
    gaps = put(np.where(np.eye(3, N), np.nan, get(normal(3, N)))[:, None])

    def methods(dist, x):
        total = dist.log_likelihood(gaps, axis=0, missing="marginalize")
        return dist.log_prob(x), total, dist.entropy(), dist.mean(), dist.stddev()

    check(methods, MODELS[name](Values((2,))), normal(3, 1, N))


@few_on_the_stand_in("name", [name for name in MODELS if name not in ROOTLESS], FEW)
def test_draws(name):
    def draws(dist):
        # The gradient by df is not that of the rejection sampler's steps.
        return (dist.replace({"df": 6.0}) if type(dist) is StudentT else dist).sample(3, rng=0)

    check(draws, MODELS[name](Values()))


@few_on_the_stand_in("name", ROOTLESS, ["LowRankUpdate, downdate"])
def test_draws_whose_root_depends_on_values_have_no_gradient(name):
    dist = MODELS[name](Values())
    assert_close(po.jit(lambda own: own.sample(3, rng=0))(dist), dist.sample(3, rng=0), 1e-10)
    with pytest.raises(TypeError, match="pass it as scale="):
        po.value_and_grad(lambda own: own.sample(3, rng=0).sum())(dist)


@pytest.mark.not_simulated
def test_gradients_of_draws_by_df_are_unbiased():
    def means(df):
        squares = StudentT(df[0], 0, put(np.eye(1))).sample(200_000, rng=0) ** 2
        return squares.mean() + po.Wishart(df[1], put(np.eye(2))).sample(20_000, rng=0).mean()

    assert_close(po.value_and_grad(means)(put([12.0, 3.0]))[1], [-0.02, 0.5], 0.02)


@few_on_the_stand_in("name", ["Dense", "Kronecker", "Toeplitz"], ["Kronecker"])
def test_a_generator_advances_as_it_does_uncompiled(name):
    dist = MODELS[name](Values())

    def draws(own, rng):
        return own.sample(2, rng) + dist.sample(2, rng)

    compiled, first, second = po.jit(draws), np.random.default_rng(0), np.random.default_rng(0)
    for _ in range(2):
        assert_close(compiled(dist, first), draws(dist, second), 1e-10)


@few_on_the_stand_in("name", PARTED, ["Sum"])
def test_blocks_and_divergences(name):
    others = Normal(0, low_rank(Values(seed=1))), Normal(1, Values(seed=1).definite())

    def methods(dist, x):
        rest, part = dist.condition([2, 0], x), dist.marginal([3, 1])
        results = [rest.mean(), rest.covariance().to_dense(), rest.log_prob(x), part.log_prob(x)]
        if isinstance(dist, Normal):
            results += [po.kl_divergence(dist, others[0]), po.kl_divergence(others[1], dist)]
        return results

    check(methods, MODELS[name](Values()), normal(2))


@few_on_the_stand_in("name", ["Dense", "LowRankUpdate"], ["Dense"])
def test_wishart(name):
    v = Values((2,))
    other = po.Wishart(7, Values().definite())

    def methods(dist, x):
        moments = dist.mean(), dist.variance(), dist.mode(), dist.entropy()
        draws = dist.replace({"df": 7.0}).sample(2, rng=0)
        return dist.log_prob(x), draws, po.kl_divergence(dist, other), *moments

    check(methods, po.Wishart(v(6, 9), OPERATORS[name](v)), v.definite())


@pytest.mark.parametrize("n", [31, 32, 45, 64, 150, 385])
@pytest.mark.cpu_only
def test_dense_sizes_on_both_sides_of_the_native_factorisation(n, monkeypatch):
    v, x = Values((2,)), normal(2, n)
    dist = Normal(0, v.definite(n))
    value, expected = dist.value_and_grad(x)
    monkeypatch.setattr(Template, "filled", None)  # No Python runs.
    found, gradients = po.value_and_grad(lambda own: own.log_prob(x).sum())(dist)
    assert_close(found, value)
    assert_near(gradients["cov"], expected["cov"], 1e-10)
    matrices, factor = dist.cov.copy(), po.jit(np.linalg.cholesky)
    matrices[1, -1, -1] = -1
    assert_near(factor(np.tril(matrices))[0], np.linalg.cholesky(matrices[0]))
    assert np.isnan(factor(matrices)[1]).all()


@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize("least", [1.0, 1e-12, 0.0])
def test_a_factor_model_is_as_accurate_as_uncompiled(rows, least, monkeypatch):
    loc, w, x = put(np.full(6, 1e6)), normal(6, 2), 1e6 + normal(rows, 6)
    d, weights = put([least, 1, 2, 3, 4, 5]), put([1.0, 2 * (least > 0)])

    def total(loc, d, w, weights):
        return Normal(loc, linalg.Diag(d) + linalg.LowRank(w, weights)).log_prob(x).sum()

    dist = Normal(loc, linalg.LowRankUpdate(linalg.Diag(d), w, weights))
    value, expected = dist.value_and_grad(x)
    if least == 1:
        monkeypatch.setattr(Template, "filled", None)
    found, gradients = po.value_and_grad(total, (0, 1, 2, 3))(loc, d, w, weights)
    assert_close(found, value)
    for gradient, own in zip(gradients, expected.values(), strict=True):
        assert_near(gradient, own)


@few_on_the_stand_in("name", DEFINITE_OPERATORS, FEW)
def test_an_invalid_matrix_gives_nan_and_spoils_no_other_branch(name):
    op, x = DEFINITE_OPERATORS[name](Values()), normal(N)

    def methods(op, t):
        dist = Normal(0, t * op)
        return np.stack([dist.log_prob(x), dist.entropy(), dist.sample(rng=0).sum()])

    def guarded(op, t):
        return np.where(t > 0, Normal(0, t * op).log_prob(x), 1.0)

    compiled = po.jit(lambda op, t: (methods(op, t), po.value_and_grad(guarded, 1)(op, t)))
    for t in -1.0, np.nan:
        values, (value, slope) = compiled(op, put(t))
        assert np.isnan(get(values)).all()
        assert (value, slope) == (1, 0)


def test_odd_matrices_and_data_give_what_they_do_uncompiled():
    def density(cov, x):
        return StudentT(3, 0, cov, validate=False).log_prob(x, missing="marginalize")

    compiled, plain = po.jit(density), np.array([[2.0, 1], [1, 2]])
    for cov in plain, 1e-250 * plain, np.triu(plain), np.ones((2, 2)):
        for x in [1, 2], [np.nan, 2], [np.inf, 2], [1e200, 0]:
            arrays = put(cov), put(x, float)
            assert_close(compiled(*arrays), density(*arrays))


def test_a_constant_matrix_is_validated_when_traced():
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        po.jit(lambda t: Normal(t, put(-np.eye(2))).mean())(normal(2))


@few_on_the_stand_in("name", ["Dense", "LowRankUpdate", "Toeplitz", "precision Sparse"], FEW)
def test_a_constant_distribution_meets_traced_data(name):
    dist, x = MODELS[name](Values()), normal(3, N)
    value, gradients = dist.value_and_grad(x, wrt=["x"])
    found = po.value_and_grad(lambda x: dist.log_likelihood(x))(x)
    assert_close(found[0], value)
    assert_near(found[1], gradients["x"])
    rest = po.jit(lambda x: dist.condition([1], x[:, :1]))(x)
    assert_near(rest.log_prob(x[:, 1:]), dist.condition([1], x[:, :1]).log_prob(x[:, 1:]))


@few_on_the_stand_in("name", FEW, FEW[:1])
def test_float32_stays_float32(name):
    dist, x = MODELS[name](Values(dtype="float32")), put(get(normal(20, N)), "float32")

    def methods(own):
        total, gradients = own.value_and_grad(x)
        return (
            own.log_prob(x).sum(),
            total,
            own.sample(2, rng=0),
            own.entropy(),
            *gradients.values(),
        )

    for found, expected in zip(po.jit(methods)(dist), methods(dist), strict=True):
        assert found.dtype == np.float32
        assert_near(found, expected, 1e-5)
    assert po.value_and_grad(lambda own: own.log_likelihood(x))(dist)[1]["loc"].dtype == np.float32


def test_impute_has_values_but_no_gradient():
    dist, x = MODELS["LowRankUpdate"](Values()), put([1, np.nan, 2, np.nan])
    assert_close(flat(po.jit(Normal.impute)(dist, x)), flat(dist.impute(x)))
    with pytest.raises(TypeError, match="write condition"):
        po.value_and_grad(lambda own: own.impute(x)[0].sum())(dist)
    with pytest.raises(TypeError, match="indices cannot be traced"):
        po.jit(dist.marginal)(put([0, 1]))


@pytest.mark.cpu_only
def test_densities_inside_a_scan():
    def total(dist, xs):
        def step(level, x):
            return level / 2 + x, Normal(level, dist.cov * (1 + level @ level)).log_prob(x)

        return po.scan(step, dist.loc, xs)[1]

    for name in FEW:
        check(total, MODELS[name](Values()), normal(3, N))


@pytest.mark.cpu_only
def test_long_vectors_keep_their_structure():
    n, other = 10_000, Normal(0, linalg.Identity(10_000))
    u, x, square = normal(n, 2) / 100, normal(n), Values().definite(100)
    chain = linalg.Sparse(scipy.sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(n, n)))

    def total(t):
        noise = linalg.ScaledIdentity(n, t[0])
        update = Normal(0, t[1] * linalg.LowRank(u) + noise @ linalg.Diag(1 + x * x))
        grid = Normal(0, t[1] * linalg.Kronecker([square, square]) + noise)
        densities = [update, grid, Normal(0, precision=t[0] * chain)]
        rest = update.condition(np.arange(n // 2), x[: n // 2])
        others = po.kl_divergence(update, other) + po.kl_divergence(other, update) + rest.entropy()
        return sum(own.log_prob(x) for own in densities) + others + update.sample(rng=0).sum()

    t = np.array([1.5, 0.7])
    value, gradient = po.value_and_grad(total)(t)
    assert_close(value, total(t), 1e-10)
    assert_close(gradient, [(total(t + e) - total(t - e)) / 2e-5 for e in 1e-5 * np.eye(2)], 1e-6)


@pytest.mark.cpu_only
@pytest.mark.parametrize("width", [2, 4])
def test_the_native_factorisation_with_narrower_registers(width, monkeypatch):
    monkeypatch.setattr(Machine, "width", width)
    monkeypatch.setattr(cholesky, "routines", cache(cholesky.routines.__wrapped__))
    lower = np.linalg.cholesky(matrix := Values().definite(37))
    found = po.jit(lambda a, b: (np.linalg.cholesky(a), cholesky_inverse(b)))(matrix, lower)
    assert_near(found[0], lower)
    assert_near(found[1], np.linalg.inv(matrix))


def test_the_derivative_of_the_inverse_from_a_factor():
    def total(lower):
        return (cholesky_inverse(lower) * np.arange(16).reshape(N, N)).sum()

    def plain(lower):
        return (
            np.linalg.inv(np.tril(lower) @ np.tril(lower).T) * np.arange(16).reshape(N, N)
        ).sum()

    lower = Values().dominant()
    assert_near(po.value_and_grad(total)(lower)[1], po.value_and_grad(plain)(lower)[1])


@pytest.mark.parametrize("core", [None, [[2.0, 1], [1, 2]]])
@pytest.mark.parametrize("zeros", [1, 2])
def test_conditioning_on_an_entry_with_no_noise(core, zeros):
    u, x = normal(5, 2), normal(2)

    def methods(d, u):
        update = linalg.LowRank(u) if core is None else linalg.LowRank(u, core=put(core))
        rest = Normal(0, linalg.Diag(d) + update).condition([0, 1], x)
        return rest.covariance().to_dense().sum() + rest.log_prob(u[2:, 0])

    def dense(d, u):
        cov = np.diag(d) + (u @ u.T if core is None else u @ np.array(core) @ u.T)
        rest = Normal(0, cov).condition([0, 1], x)
        return rest.covariance().to_dense().sum() + rest.log_prob(u[2:, 0])

    d = put(np.where(np.arange(5) < zeros, 0.0, 1.5))
    value, gradients = po.value_and_grad(methods, (0, 1))(d, u)
    assert_close(value, methods(d, u), 1e-10)
    assert_near(flat(gradients), flat(po.value_and_grad(dense, (0, 1))(d, u)[1]), 1e-7)


def test_the_mode_of_a_t_with_a_bad_df_is_nan():
    mode = po.jit(lambda df: StudentT(df, 1, put(np.eye(2))).mode())
    assert_close(mode(put([0.5, 0, -1, np.nan])), [[1, 1]] + [[np.nan] * 2] * 3)


@pytest.mark.not_simulated
@pytest.mark.parametrize(
    "dist",
    [
        po.LKJ(2, [0.5, 3]),
        po.Wishart([2.5, 3], [[2, 1], [1, 2]]),
        po.InverseWishart([2.5, 3], np.eye(2)),
    ],
)
@pytest.mark.parametrize("corner", [0.3, 1, 1.5])
def test_densities_of_matrices_inside_on_and_off_the_boundary(dist, corner):
    dist, x = dist.to(support.DEVICE), put([[1.0, corner], [corner, 1]])
    assert_close(po.jit(lambda d, x: d.log_prob(x))(dist, x), dist.log_prob(x))
    if corner < 1:
        _, (ours, by_x) = po.value_and_grad(lambda d, x: d.log_likelihood(x), (0, 1))(dist, x)
        for key, expected in dist.value_and_grad(x, wrt=[*ours, "x"])[1].items():
            assert_close({**ours, "x": by_x}[key], expected, 1e-10, 1e-13)
