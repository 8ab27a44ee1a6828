import math
import pickle

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import probops as po
from probops import TransformedDistribution as Transformed
from probops import linalg
from probops.bijectors import (
    Chain,
    Exp,
    Invert,
    Log,
    Power,
    Scale,
    ScaleMatvec,
    Shift,
    Sigmoid,
    Softplus,
    Tanh,
)
from probops.kernels.llvm import runtime
from tests.kernels.machines import forget_launches
from tests.support import assert_close, assert_near, assert_same, get, put

INF = np.inf
KNOWN = {
    "log-normal": (
        lambda: Transformed(po.Normal(put(0.5), 2), Exp()),
        stats.lognorm(2, scale=math.exp(0.5)),
    ),
    "inverse gamma": (
        lambda: Transformed(po.Gamma(put(3.0), 2), Power(-1)),
        stats.invgamma(3, scale=2),
    ),
    "log-gamma": (lambda: Transformed(po.Gamma(put(3.0), 1), Log()), stats.loggamma(3)),
    "logistic": (lambda: Transformed(po.Uniform(put(0.0), 1), Invert(Sigmoid())), stats.logistic()),
    "Gumbel": (
        lambda: Transformed(po.Gamma(put(1.0), 1), Chain([Shift(2), Scale(-3), Log()])),
        stats.gumbel_r(2, 3),
    ),
    "chi, nested": (
        lambda: Transformed(Transformed(po.Gamma(put(2.0), 1), Scale(2)), Power(0.5)),
        stats.chi(4),
    ),
}


@pytest.mark.parametrize(("build", "reference"), KNOWN.values(), ids=KNOWN)
def test_known_images(build, reference, target):
    dist, p = build(), np.array([0, 1e-30, 1e-3, 0.3, 0.5, 0.99, 1])
    assert_close(dist.quantile(put(p)), reference.ppf(p), 1e-10, 1e-15)
    assert_close(dist.isf(put(p[2:])), reference.isf(p[2:]), 1e-10, 1e-15)
    x = np.r_[reference.ppf(p[1:-1]), -1, np.nan]
    for own, other in {"log_prob": "logpdf", "cdf": "cdf", "sf": "sf", "log_cdf": "logcdf"}.items():
        assert_close(getattr(dist, own)(put(x)), getattr(reference, other)(x), 1e-10)
    assert_same(dist.log_prob(put([-INF, INF])), [-INF, -INF])
    assert_same([get(dist.support.low), get(dist.support.high)], reference.support())
    assert stats.kstest(get(dist.sample(20_000, 0)), reference.cdf).pvalue > 1e-3


@pytest.mark.cpu_only
def test_an_elementwise_chain_is_one_kernel(monkeypatch):
    dist = Transformed(po.Gamma(np.ones(9), 1), Chain([Tanh(), Scale(np.ones(9)), Log()]))
    sizes, brief = [], runtime.Plan.brief
    monkeypatch.setattr(
        runtime.Plan, "brief", lambda plan: lambda a: sizes.append(plan.size) or brief(plan)(a)
    )
    forget_launches()
    with po.config(jit=True):
        dist.log_prob(np.zeros(9))
    forget_launches()
    assert sizes == [1, 9], "one pass over the scalar rate, and one over the data"


def test_a_batch_may_rise_and_fall(target):
    dist = Transformed(po.Gamma(2.5, 1), Scale(put([2.0, -2.0])))
    gamma = stats.gamma(2.5)
    assert_close(dist.cdf(put([300.0, -300.0])), [1, gamma.sf(150)])
    assert_close(dist.log_sf(put([1e-9, -1e-9])), [-gamma.cdf(5e-10), gamma.logcdf(5e-10)])
    assert_close(dist.quantile(1e-40), [2 * gamma.ppf(1e-40), -2 * gamma.isf(1e-40)])
    assert_close(dist.mean(), [5, -5])
    assert_close(dist.entropy(), [gamma.entropy() + math.log(2)] * 2)


@pytest.mark.parametrize("scale", [0.1, -0.1])
def test_counts_keep_their_masses(scale, target):
    dist = Transformed(Transformed(po.Binomial(6, put(0.25)), Scale(scale)), Shift(0))
    order = np.argsort(scale * np.arange(7))
    atoms, masses = np.round(scale * order, 1), stats.binom(6, 0.25).pmf(order)
    assert_close(dist.prob(put(atoms)), masses)
    assert_same(dist.prob(put(atoms + 0.01)), np.zeros(7))
    for shift in (0, 0.05):
        assert_close(dist.cdf(put(atoms + shift)), masses.cumsum())
    assert_close(dist.quantile(dist.cdf(put(atoms))), atoms)
    assert_close(dist.isf(dist.sf(put(atoms))), atoms)
    assert_close(dist.entropy(), stats.binom(6, 0.25).entropy())
    assert np.isfinite(get(dist.log_prob(dist.sample(99, 0)))).all()


def test_a_boundary_gives_the_limit(target):
    roots = Transformed(po.Gamma(put([0.25, 0.5, 2]), 0.5), Power(0.5))
    assert_close(roots.log_prob(0), [INF, math.log(2 / math.pi) / 2, -INF])
    powers = Transformed(po.Gamma(1, put([0.5, 1, 2])), Chain([Exp(), Scale(-1)]))
    assert_close(powers.log_prob(0), [INF, 0, -INF], atol=1e-13)
    assert_same(Transformed(po.Normal(put([0, -1000]), 1), Exp()).log_prob(0), [-INF, -INF])
    assert_same(Transformed(po.StudentT(put(3)), Exp()).log_prob(0), INF)
    assert_same(Transformed(po.Uniform(put(0), 1), Shift(0.1)).log_prob([0.1, 1.1]), [0, 0])


def test_a_preimage_may_underflow():
    dist = Transformed(po.Gamma(put(0.002), 1), Log())
    assert_close(dist.log_prob(-2000), -4 - math.lgamma(0.002))
    assert_close(dist.log_cdf(-2000), -4 - math.lgamma(1.002))


@pytest.mark.not_simulated
@pytest.mark.parametrize(
    ("family", "density"),
    [(po.HalfCauchy, 2 / math.pi), (po.HalfNormal, math.sqrt(2 / math.pi)), (po.Exponential, 1)],
)
def test_the_tail_of_a_preimage_that_underflows(family, density):
    assert_close(Transformed(family(put(1.0)), Log()).log_cdf(-800), math.log(density) - 800)


@pytest.mark.not_simulated
@pytest.mark.parametrize(
    ("bijector", "inverse", "points"),
    [
        (Invert(Sigmoid()), lambda y: 1 / (1 + mp.exp(-y)), [-800, 1, 5, 30, 40, 700]),
        (Chain([Scale(2), Log()]), lambda y: mp.exp(y / 2), [-2000, -1, -1e-10, -1e-200]),
        (Power(0.01), lambda y: y ** (1 / mp.mpf(0.01)), [1e-5, 0.9, 1 - 1e-15]),
        (Invert(Softplus()), lambda y: mp.log1p(mp.exp(y)), [-800, -720, 0]),
    ],
)
def test_a_preimage_may_round_onto_a_pole(bijector, inverse, points):
    image, y = Transformed(po.Beta(put(0.5), 0.25), bijector), put(points, float)

    def log_prob(y):
        x, slope = inverse(y), mp.diff(inverse, y)
        return mp.log(x**-0.5 * (1 - x) ** -0.75 * slope / mp.beta(0.5, 0.25))

    with mp.workdps(400):
        exact = list(map(mp.mpf, points))
        cdf = [mp.betainc(0.5, 0.25, 0, inverse(y), regularized=True) for y in exact]
        assert_close(image.log_prob(y), [float(log_prob(y)) for y in exact], 1e-13)
        assert_close(image.log_cdf(y), [float(mp.log(p)) for p in cdf], 1e-12)
        assert_close(image.log_sf(y), [float(mp.log(1 - p)) for p in cdf], 1e-12)
        h = mp.mpf(10) ** -30
        by_x = [float((log_prob(y * (1 + h) + h**9) - log_prob(y)) / (y * h + h**9)) for y in exact]
    assert_close(image.value_and_grad(y, wrt=["x"])[1]["x"], by_x, 1e-11)


def test_an_affine_map_of_normals_is_the_multivariate_normal():
    rng = np.random.default_rng(0)
    loc, scale, x = map(
        put, (rng.normal(size=(2, 3)), rng.normal(size=(3, 3)), rng.normal(size=(5, 1, 3)))
    )
    affine, expected = (
        Chain([Shift(loc), ScaleMatvec(scale)]),
        po.MultivariateNormal(loc, scale=scale),
    )
    for dist in (
        Transformed(po.Normal(0, 1), affine, event_shape=[3]),
        Transformed(po.Normal(0, 1), affine, batch_shape=[2, 3]),
        Transformed(po.Normal([0, 0, 0], 1), affine),
        Transformed(po.MultivariateNormal(0, linalg.Identity(3)), affine, batch_shape=[2]),
        Transformed(Transformed(po.Normal([0, 0, 0], 1), ScaleMatvec(scale)), Shift(loc)),
    ):
        assert (dist.batch_shape, dist.event_shape) == ((2,), (3,))
        assert_close(dist.log_prob(x), expected.log_prob(x))
        assert_close(dist[1].log_prob(x), expected[1].log_prob(x))
        assert_near(dist.sample(4, 0), expected.sample(4, 0))
        assert_near(dist.covariance().to_dense(), expected.covariance().to_dense())
        for method in ("mean", "stddev", "entropy"):
            assert_close(getattr(dist, method)(), getattr(expected, method)())


def test_a_bent_vector():
    base = po.MultivariateNormal(put([0.0, 30.0]), [[2, 1], [1, 2]])
    dist, y = Transformed(base, Exp()), np.array([[1, 2], [0, 1], [-1, 1], [np.nan, -1]])
    assert_close(
        dist.log_prob(put(y)),
        [get(base.log_prob(put(np.log(y[0])))) - math.log(2), -INF, -INF, np.nan],
    )
    squashed = Transformed(base, Tanh())
    assert np.isfinite(get(squashed.log_prob(squashed.sample(99, 0)))).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: Transformed(po.Normal([0, 0], 1), Exp(), batch_shape=[3]),
            po.ShapeError,
            "batch_shape",
        ),
        (
            lambda: Transformed(po.MultivariateNormal(0, np.eye(2)), Exp(), event_shape=[3]),
            po.ShapeError,
            "event_shape",
        ),
        (
            lambda: Transformed(po.Normal(0, 1), ScaleMatvec(np.eye(2))),
            po.ShapeError,
            r"event_shape=\[2\]",
        ),
        (
            lambda: Transformed(po.Normal([0, 0, 0], 1), ScaleMatvec(np.eye(2))),
            po.ShapeError,
            "does not fit",
        ),
        (
            lambda: Transformed(po.Normal(0, 1), Shift([1, 2]), event_shape=[1]),
            po.ShapeError,
            "does not fit",
        ),
        (
            lambda: Transformed(po.Uniform(put([0, -1]), 1), Log()),
            ValueError,
            r"outside the domain.*\(1,\)",
        ),
        (
            lambda: Transformed(po.MultivariateNormal(0, np.eye(2)), Log()),
            ValueError,
            "outside the domain",
        ),
        (
            lambda: Transformed(po.Binomial([1, 1], 0.5), ScaleMatvec(np.eye(2))),
            ValueError,
            "discrete",
        ),
        (lambda: Transformed(Exp(), po.Normal(0, 1)), TypeError, "distribution must"),
        (lambda: Transformed(po.Normal(0, 1), Exp()).mode(), NotImplementedError, "affine"),
        (
            lambda: Transformed(po.Normal(0, 1), Exp(), event_shape=[2]).cdf([1, 1]),
            NotImplementedError,
            "scalar events",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_vector_outside_the_support_is_impossible_whatever_its_other_entries():
    assert_same(
        Transformed(po.Gamma(put(0.5), 1), Shift(0), event_shape=[2]).log_prob([0, -1]), -INF
    )
    mixed = Transformed(po.Normal(put(0), 1), ScaleMatvec([[1, 0], [0, 1]]), event_shape=[2])
    assert_same(mixed.log_prob([[INF, 0], [np.nan, 0]]), [-INF, np.nan])
    with pytest.raises(ValueError, match="outside the domain"):
        Transformed(po.Normal(put([0, 0]), 1), Chain([Log(), mixed.bijector]))


def test_an_affine_map_does_not_hide_a_bent_one():
    log_normal, known = Transformed(po.Normal(put(0.0), 1), Exp()), stats.lognorm(1, 2, 2)
    image = Transformed(Transformed(log_normal, Shift(1)), Scale(2))
    assert_close(image.mean(), known.mean())
    assert_close(image.variance(), known.var())
    assert_close(image.entropy(), known.entropy())
    with pytest.raises(NotImplementedError, match="only under an affine bijector, not Exp"):
        image.mode()


@pytest.mark.not_simulated
def test_the_entropy_of_counts_under_an_invalid_map():
    scale = Scale(put([2.0, 0]), validate=False)
    image = Transformed(po.Categorical([0.5, 0.5]), scale, validate=False)
    assert_close(image.entropy(), [math.log(2), math.nan])


@pytest.mark.not_simulated
def test_the_support_of_rising_and_falling_members_holds_their_ends():
    image = Transformed(po.Poisson(1), Scale(put([2.0, -2])))
    assert_same(image.support.contains(put([[0, 0], [-2, 2]])), [[True, True], [False, False]])


@pytest.mark.not_simulated
def test_the_spread_of_matrices_under_an_elementwise_map():
    scale = np.array([[1.0, 2], [3, 4]])
    image = Transformed(po.Independent(po.Normal(0, put(scale)), 2), Scale([-2, 3]))
    assert_close(image.stddev(), scale * [2, 3])
    assert_close(image.variance(), (scale * [2, 3]) ** 2)


@pytest.mark.parametrize("form", ["chain", "nested", "inverted", "decreasing"])
def test_an_image_that_cancels_to_zero_keeps_its_mass(form):
    sign = -1 if form == "decreasing" else 1
    shift, scale = Shift(put(-0.3 * sign)), Scale(0.1 * sign)

    def image(counts):
        if form == "nested":
            return po.TransformedDistribution(po.TransformedDistribution(counts, scale), shift)
        undone = Chain([Invert(scale), Shift(put(0.3))])
        both = Invert(undone) if form == "inverted" else Chain([shift, scale])
        return po.TransformedDistribution(counts, both)

    dist, counts = image(po.Poisson(2)), stats.poisson(2)
    assert_close(dist.prob(put([0, 1e-14, 0.05])), [counts.pmf(3), 0, 0])
    assert_close(dist.cdf(0), counts.cdf(3) if sign > 0 else counts.sf(2))
    assert_close(po.Truncated(dist, 0, 0).prob(0), 1)
    # There the atom is an end of the support.
    assert_close(po.Truncated(image(po.Truncated(po.Poisson(2), 3)), 0, 0).prob(0), 1)


def test_a_point_between_atoms_has_no_mass_however_much_is_rounded():
    dist = po.TransformedDistribution(po.Poisson(1e7), Shift(-1e7))
    assert_same(dist.prob(put([0, 0.25, 0.5], "float32")) > 0, [True, False, False])


class Standard(po.Continuous):
    domains, support = {}, po.formula.unit_interval

    @staticmethod
    def _log_prob(x):
        return 0 * x


@pytest.mark.parametrize("index", [None, (None, None), True, False, (..., None)])
def test_objects_without_arrays_keep_a_batch(index):
    exp, shape = Exp(), np.empty(())[index].shape
    for bare in (exp, Chain([]), Invert(exp), Standard()):
        taken = bare[index]
        for obj in (taken, taken.to(dtype="float32"), taken.replace({})):
            obj = pickle.loads(pickle.dumps(obj))
            assert obj.batch_shape == shape
            assert (obj.prob if isinstance(obj, Standard) else obj.forward)(put(0.5)).shape == shape
        assert bare.batch_shape == bare[None][0].batch_shape == ()
        assert bare[None][[0, 0, 0]][1:, None].batch_shape == (2, 1)
    assert po.TransformedDistribution(po.Normal(0, 1), exp[index]).sample(rng=0).shape == shape
