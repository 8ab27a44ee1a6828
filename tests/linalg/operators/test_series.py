import math
import pickle
import re
import tracemalloc

import mpmath
import numpy as np
import pytest
from scipy import sparse, stats

import probops as po
from probops import linalg
from tests.linalg import precise
from tests.linalg.dense_normal import check_compiled, check_normal
from tests.support import assert_close, assert_near, get, put, put_sparse

pytestmark = pytest.mark.not_simulated

Normal = po.MultivariateNormal
RNG = np.random.default_rng(0)
# Unsorted, and with a time that occurs twice and one that occurs three times.
TIMES = RNG.permutation(np.cumsum(RNG.uniform(0.2, 1.8, 9))[[*range(9), 2, 6, 6]])
PROCESSES = {
    "Matern 1/2": lambda t, length: linalg.Matern(t, 0.5, length, 2),
    "Matern 3/2": lambda t, length: linalg.Matern(t, 1.5, length, 2),
    "Matern 5/2": lambda t, length: linalg.Matern(t, 2.5, length, 2),
    **{
        f"Oscillator {quality}": lambda t, length, q=quality: linalg.Oscillator(t, 1 / length, q, 2)
        for quality in (1e-3, 0.3, 0.5 - 1e-9, 0.5, 0.7, 1e3)
    },
}


def noise(n, variance=0.1):
    return linalg.ScaledIdentity(n, put(variance))


def check_density(cov, tolerance, gradients=True):
    """At a draw of its own, against mpmath."""
    normal = Normal(0, cov)
    x = normal.sample(rng=0)

    def density(values):
        matrix, y = precise.matrix_of(cov, values), precise.precise(x)
        solution, logdet = precise.eliminate(matrix, y[:, None])
        return -(y @ solution[:, 0] + logdet + len(y) * mpmath.log(2 * mpmath.pi)) / 2

    found = {key[4:]: own for key, own in normal.value_and_grad(x)[1].items() if key != "loc"}
    # Where times repeat, a rough process has no derivative by them.
    found = {key: own for key, own in found.items() if gradients and not key.endswith("times")}
    expected = precise.assert_gradients(found, density, cov.parameters, 1e3 * tolerance)
    assert_close(normal.log_prob(x), expected, tolerance, tolerance)


@pytest.mark.parametrize("name", PROCESSES)
def test_lengths_far_from_the_spacing(name):
    for length in (1e-3, 0.1, 1, 3, 100, 1e4):
        process = PROCESSES[name](put(TIMES), length)
        assert_near(process.to_dense(), precise.rounded_matrix(process), 1e-11)
        check_density(process + noise(len(TIMES)), 1e-11, gradients=length > 0.1)
    check_density(process + noise(len(TIMES), 1e-10), 1e-6, gradients=False)


@pytest.mark.parametrize(
    ("name", "length", "tolerance"),
    [
        ("Matern 1/2", 1e4, 1e-13),
        ("Matern 3/2", 1e4, 1e-9),
        ("Matern 5/2", 100, 1e-9),
        ("Matern 5/2", 1e4, 1e-5),
        ("Oscillator 0.001", 1e4, 1e-8),
        ("Oscillator 0.5", 1e4, 1e-9),
        ("Oscillator 1000.0", 1e4, 1e-7),
    ],
)
def test_smooth_processes_without_noise(name, length, tolerance):
    check_density(PROCESSES[name](put(np.unique(TIMES)), length), tolerance, gradients=False)


@pytest.mark.parametrize(
    ("ar", "ma", "tolerance"),
    [
        ([1 - 1e-9], [], 1e-9),
        ([-0.999999], [0.4], 1e-9),
        ([1.98, -0.9801], [-0.5], 1e-9),
        ([1.6, -0.99999], [0.3, 0.2, 0.1], 1e-9),
        ([], [-1.0], 1e-12),
        ([0.5], [2.0], 1e-12),
        ([], [], 1e-12),
    ],
)
def test_arma_near_a_unit_root(ar, ma, tolerance):
    check_density(linalg.ARMA(10, put(ar), put(ma), 1.5), tolerance, gradients=bool(ar and ma))


def trend(n, slope=0.01):
    return linalg.StateSpace(n, put([[1, 1], [0, 1]]), np.diag([0, slope]), [1, 0], 10 * np.eye(2))


T = np.sort(RNG.uniform(0, 20, 24))
U = RNG.normal(size=(24, 2))
SUMS = {
    "unsorted": lambda: linalg.Matern(put(TIMES), 1.5, 2) + noise(12),
    "all kinds": lambda: (
        linalg.Oscillator(put(T), 2, 3) + 2 * linalg.ARMA(24, [0.5], [0.3]) + trend(24) + noise(24)
    ),
    "no noise": lambda: linalg.ARMA(24, put([0.5, -0.2]), [0.3]),
    "low rank": lambda: linalg.Matern(put(T), 1.5, 2) + linalg.LowRank(put(U)) + noise(24),
    "downdate": lambda: linalg.LowRankUpdate(linalg.ARMA(24, put([0.5])), U, [1, -1e-3]),
    "in no one order": lambda: linalg.Matern(put(TIMES), 0.5, 2) + linalg.ARMA(12, [0.5]),
    "sparse noise": lambda: linalg.ARMA(12, put([0.5])) + put_sparse(np.eye(12)),
    "less noise": lambda: linalg.ARMA(12, put([0.5])) - noise(12),
    "Kronecker": lambda: linalg.Kronecker([linalg.ARMA(6, put([0.5])), trend(3)]),
    "blocks": lambda: linalg.BlockDiag([linalg.ARMA(6, put([0.5])), trend(5)]),
}


@pytest.mark.parametrize("name", SUMS)
def test_gaps_marginals_and_conditionals(name):
    cov = SUMS[name]()
    check_normal(Normal(1, cov), precise.rounded_matrix(cov))


def test_gaps_where_the_sum_is_dense():
    x = put(np.where(np.arange(12) % 3, np.sin(TIMES), np.nan))

    def density(t):
        cov = linalg.Matern(put(TIMES), 0.5, t[0]) + linalg.ARMA(12, t[1:])
        return Normal(0, cov).log_prob(x, missing="marginalize")

    check_compiled(density, np.array([2, 0.5]))


@pytest.mark.parametrize("use", ["gaps", "t", "draws", "marginal", "conditional", "smoothed"])
def test_compiled_models(use):
    y = np.sin(T)

    def model(t):
        process = t[0] * linalg.Matern(put(T), 1.5, t[1])
        cov = process + linalg.ScaledIdentity(24, t[2])
        match use:
            case "gaps":
                normal = Normal(t[0], cov + linalg.LowRank(t[1] * put(U)))
                return normal.log_prob(put(np.where(y > 0.7, np.nan, y)), missing="marginalize")
            case "t":
                return po.MultivariateStudentT(4 * t[0], 0, cov).log_prob(put(y))
            case "draws":
                return Normal(0, cov).sample(2, rng=0).sum(axis=0) @ put(y)
            case "marginal":
                cov = cov + linalg.ARMA(24, t[2:])
                return Normal(0, cov).marginal(np.arange(3, 20)).log_prob(put(y[3:20]))
            case "conditional":
                later = Normal(0, cov).condition(np.arange(12), put(y[:12]))
                return later.log_prob(put(y[12:])) + later.sample(rng=0).sum()
        latent = Normal(0, process).observe(linalg.Identity(24), put(y), t[2])
        return latent.log_prob(put(y)) + latent.variance().sum() + latent.sample(rng=0).sum()

    check_compiled(model, np.array([1.3, 2.0, 0.2]))


@pytest.mark.parametrize("shape", [(1, 20_001), (3, 2_500), (70, 100)])
def test_series_longer_than_a_chunk_and_many_in_one(shape):
    """An Ornstein-Uhlenbeck process is a chain of scalar normals."""
    rng, (count, n) = np.random.default_rng(1), shape
    times, x = np.cumsum(rng.exponential(size=n)), rng.normal(size=shape)
    lengths = rng.uniform(1, 3, count)

    def chain(lengths):
        kept = np.exp(-np.diff(times) / lengths[:, None])
        later = stats.norm.logpdf(x[:, 1:], kept * x[:, :-1], np.sqrt(1 - kept**2))
        return stats.norm.logpdf(x[:, 0]) + later.sum(axis=1)

    normal = Normal(0, cov := linalg.Matern(put(times), 0.5, put(lengths)))
    assert_close(normal.log_prob(put(x)), chain(lengths), 1e-9)
    slopes = (chain(lengths + 1e-4) - chain(lengths - 1e-4)) / 2e-4
    assert_close(normal.value_and_grad(put(x))[1]["cov.length"], slopes, 1e-6)
    assert_near(cov.matvec(cov.solvevec(put(x))), x, 1e-7)
    assert_near(cov.root().matvec(cov.root().T.matvec(put(x))), get(cov.matvec(put(x))), 1e-10)


def test_nothing_is_formed_at_a_length_past_the_dense_limit():
    n = 30_000
    cov = linalg.Matern(put(np.arange(n) / 10), 1.5, 2) + noise(n)
    normal = Normal(0, cov + linalg.LowRank(put(np.ones((n, 1)))))
    x = get(normal.sample(rng=0))
    gaps = put(np.where(np.arange(n) % 5, x, np.nan))
    mean, stddev = (get(own)[::5] for own in normal.impute(gaps))
    assert abs(np.std((x[::5] - mean) / stddev) - 1) < 0.05
    later = normal.condition(np.arange(n // 2), put(x[: n // 2]))
    parts = (
        normal.marginal(np.arange(n // 2)).log_prob(put(x[: n // 2])),
        later.log_prob(put(x[n // 2 :])),
    )
    assert_close(sum(parts), get(normal.log_prob(put(x))), 1e-10)
    value, gradients = normal.value_and_grad(gaps, missing="marginalize")
    assert np.isfinite(
        [get(own).sum() for own in (value, later.sample(rng=0), *gradients.values())]
    ).all()


def test_a_t_with_gaps_and_its_conditionals_stay_linear():
    x = put([1, np.nan, 2])
    expected = stats.multivariate_t.logpdf([1, 2], shape=np.array([[4, 1], [1, 4]]) / 3, df=4)
    t = po.MultivariateStudentT(4, 0, linalg.ARMA(3, put([0.5])))
    assert_close(t.log_prob(x, missing="marginalize"), expected)
    n = 9000
    t = po.MultivariateStudentT(4, 0, linalg.ARMA(n, put([0.5])))
    twice, once = (
        t.condition([0], put([1.0])).condition([0], put([2.0])),
        t.condition([0, 1], put([1.0, 2])),
    )
    gaps = put(np.where(np.arange(n - 2) % 3, 1, np.nan))
    assert_close(*(each.log_prob(gaps, missing="marginalize") for each in (twice, once)), 1e-10)


@pytest.mark.parametrize(("width", "tolerance"), [(1e6, 1e-7), (1e8, 1e-5)])
def test_early_gaps_under_a_wide_initial_state(width, tolerance):
    season = np.array([[1, 0, 0, 0], [0, -1, -1, -1], [0, 1, 0, 0], [0, 0, 1, 0]])
    shocks = np.diag([0.05, 1e-4, 0, 0])
    cov = linalg.StateSpace(14, put(season), shocks, [1, 1, 0, 0], width * np.eye(4)) + noise(
        14, 0.02
    )
    with mpmath.workdps(50):
        values = {key: precise.precise(array) for key, array in cov.parameters.items()}
        block = precise.inverse(precise.inverse(precise.matrix_of(cov, values))[:3, :3])
    stddev = Normal(0, cov).impute(put(np.where(np.arange(14) < 3, np.nan, 0)))[1]
    assert_close(stddev[:3], np.diag(block).astype(float) ** 0.5, tolerance)


def test_smoothing_is_linear_and_can_be_done_in_parts():
    n = 20_000
    prior = Normal(0, trend(n) + linalg.ARMA(n, put([0.5])) + noise(n))
    y, rows = np.sin(np.arange(n) / 30), sparse.eye_array(n, format="csr")
    whole = prior.observe(linalg.Identity(n), put(y), 0.5)
    first = prior.observe(put_sparse(rows[::2]), put(y[::2]), 0.5)
    parts = first.observe(put_sparse(rows[1::2]), put(y[1::2]), 0.5)
    assert_near(parts.mean(), get(whole.mean()), 1e-5)
    assert_near(parts.variance(), get(whole.variance()), 1e-10)
    scores = (get(first.sample(rng=0)) - get(first.mean())) / get(first.stddev())
    assert abs(scores.std() - 1) < 0.05


def test_views_can_be_indexed_cast_and_pickled():
    prior, y = Normal(0, linalg.ARMA(50, put([[0.5], [-0.5]]))), put(np.ones(50))
    for view in (
        prior.condition([0], y[:1]),
        prior.marginal(range(40)),
        prior.observe(linalg.Identity(50), y, 1),
    ):
        assert_close(view[1].to(dtype="float32").variance(), get(view.variance())[1], 1e-5)
        assert not re.search(rb"probops\.(distributions|linalg\.)", pickle.dumps(view))


def test_a_large_state_is_not_repeated_for_each_step():
    cov = linalg.ARMA(300, put(np.eye(80)[-1] / 2))
    cov.logdet()
    tracemalloc.start()
    value = (2 * cov).logdet()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(value, 300 * math.log(2) + 80 * math.log(4 / 3))
    assert peak < 300 * 80**2 * 8 / 2


def test_a_forecast_is_an_imputation_at_added_times():
    mean, stddev = Normal(0, linalg.ARMA(4, put([0.5]))).impute(put([3, 2, np.nan, np.nan]))
    assert_close(mean, [3, 2, 1, 0.5])
    assert_close(stddev, [0, 0, 1, math.sqrt(1.25)])
    # A time that has a value already is known exactly.
    mean, stddev = Normal(0, linalg.Matern(put([0, 1, 1]), 1.5, 1)).impute(put([3, 2, np.nan]))
    assert_close(mean, [3, 2, 2])
    assert_close(stddev, [0, 0, 0], atol=1e-7)


def test_the_oscillator_has_its_gradient_at_critical_damping():
    def density(t):
        return Normal(0, linalg.Oscillator(put(T), t[0], t[1]) + noise(24)).log_prob(put(np.sin(T)))

    check_compiled(density, np.array([1.0, 0.5]))


@pytest.mark.parametrize(
    "singular",
    [
        lambda: linalg.Matern(put([0, 1, 1]), 1.5, 1),
        lambda: linalg.Matern(put([0, 1, 1]), 1.5, 1) + linalg.Oscillator([0, 1, 1], 2, 3),
        lambda: linalg.Matern(put([0, 1, 2]), 1.5, 1, variance=0),
        lambda: trend(3, slope=0),
    ],
)
def test_a_singular_series_has_draws_but_no_density(singular):
    cov = singular()
    root = get(cov.root().to_dense())
    assert_close(root @ root.T, precise.rounded_matrix(cov), 0, 1e-12)
    with pytest.raises(np.linalg.LinAlgError, match=r"is singular.*singular=True"):
        Normal(0, cov).log_prob(put([0.0, 1, 1]))


def test_invalid_members_give_nan_and_spare_the_others():
    cov = linalg.Matern(put(T), 1.5, put([-1, 2, np.nan, 2]), validate=False) + noise(24)
    normal = Normal(0, cov, validate=False)
    expected = get(Normal(0, cov[1]).log_prob(put(T)))
    assert_close(normal.log_prob(put(T)), [np.nan, expected] * 2)
    explosive = po.jit(lambda ar: Normal(0, linalg.ARMA(5, ar)).log_prob(put(np.ones(5))))
    assert np.isnan(get(explosive(put([1.0]))))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: linalg.Matern([0, 1], 2, 1), "order must be 0.5, 1.5 or 2.5"),
        (lambda: linalg.Matern([0, np.nan], 1.5, 1), "times must be"),
        (lambda: linalg.Matern([0, 1], 1.5, 0), "length must be"),
        (lambda: linalg.Oscillator([0, np.inf], 1, 1), "times must be"),
        (lambda: linalg.Oscillator([0, 1], 1, -1), "quality must be"),
        (lambda: linalg.Matern(2**60 + np.arange(2), 1.5, 1), "times has integers past"),
        (lambda: linalg.ARMA(5, [1]), "ar is not stationary"),
        (lambda: linalg.ARMA(5, [0.7, 0.3]), "ar is not stationary"),
        (lambda: linalg.ARMA(5, [[0.1, 0.1], [0.5, 0.6]]), r"ar at batch index \(1,\) is not"),
        (lambda: linalg.ARMA(5, variance=-1), "variance must be"),
        (lambda: linalg.StateSpace(3, [[1]], [[-1]], [1], [[1]]), "noise is not positive"),
        (lambda: linalg.StateSpace(3, np.eye(2), [[1]], [1], [[1]]), "must be of one size"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
