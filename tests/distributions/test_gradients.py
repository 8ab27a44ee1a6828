"""Every gradient of every scalar family against 80-digit differences, and what they all promise."""

import gzip
import json
from collections import defaultdict

import mpmath as mp
import numpy as np
import pytest
from scipy.special import digamma

import probops as po
from probops import bijectors
from tests.catalog.distributions import DISTRIBUTIONS
from tests.catalog.families import FAMILIES
from tests.catalog.values import Values
from tests.reference import exact
from tests.reference.gradients import PATH
from tests.support import assert_close, assert_same, few_on_the_stand_in, get, put

INF, NAN = np.inf, np.nan
TABLE = defaultdict(list)
for family, *group in json.loads(gzip.decompress(PATH.read_bytes())):
    TABLE[family].append(group)


def check_rows(family, groups):
    for method, rows in groups:
        columns = {key: put([row[0][key] for row in rows], float) for key in rows[0][0]}
        x, keys = columns.pop("x"), list(rows[0][1])
        _, gradients = getattr(po, family)(**columns).value_and_grad(x, of=method, wrt=keys)
        for key in keys:
            expected, tolerance = np.array([row[1][key] for row in rows]).T
            is_right = abs(get(gradients[key]) - expected) <= tolerance
            assert is_right.all(), (method, key, rows[is_right.argmin()])


def test_the_table_has_every_family_that_has_an_mpmath_form():
    assert set(TABLE) == {name for name in FAMILIES if hasattr(exact, name)}


@pytest.mark.not_simulated
@pytest.mark.parametrize("family", TABLE)
def test_the_table(family):
    with po.config(jit=False):
        check_rows(family, TABLE[family])


@few_on_the_stand_in("family", ["Normal", "Gamma", "StudentT", "Binomial"], keep=["Gamma"])
def test_the_table_compiled(family):
    check_rows(family, [group for group in TABLE[family] if group[0] in ("log_prob", "log_sf")])


@few_on_the_stand_in("name", DISTRIBUTIONS, keep=["Normal", "MultivariateNormal"])
def test_a_gradient_is_summed_to_its_parameters_shape(name):
    dist = DISTRIBUTIONS[name](Values((2, 1), (3,)))
    with po.config(jit=False):
        x = put(get(dist.sample(4, rng=0)), float)
        weights = np.arange(4.0).reshape(4, *[1] * len(dist.batch_shape))
        x[0] = NAN
        value, gradients = dist.value_and_grad(x, weights=put(weights), axis=0)
        assert_close(value, dist.log_likelihood(x, weights=put(weights), axis=0), 1e-11)
        for key, gradient in gradients.items():
            start = get(dist.parameters[key])
            assert gradient.shape == start.shape
            # A step that keeps a matrix symmetric, and a vector of probabilities adding up to 1.
            step = 1e-6 * start * (np.cos(start) if start.ndim else 1)
            step = step - start * step.sum(-1, keepdims=True) if is_simplex(start) else step
            ahead, behind = (
                float(
                    dist.replace({key: put(start + side * step)}).log_likelihood(
                        x, weights=put(weights)
                    )
                )
                for side in (1, -1)
            )
            assert_close((get(gradient) * step).sum(), (ahead - behind) / 2, 1e-5, 1e-12)


def is_simplex(array):
    return array.ndim and np.allclose(array.sum(axis=-1), 1)


@pytest.mark.parametrize(
    "shapes", [((), ()), ((600, 1), (700,)), ((600, 700), ()), ((700,), (600, 700))]
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_large_sums_of_several_shapes_in_one_pass(shapes, dtype):
    rng = np.random.default_rng(0)
    x, loc, scale = (rng.uniform(1, 2, shape).astype(dtype) for shape in ((600, 700), *shapes))
    normal, z = po.Normal(put(loc), put(scale)), (x.astype(float) - loc) / scale
    value, gradients = normal.value_and_grad(put(x), wrt=["scale", "x", "loc"], axis=1)
    rtol = 1e-11 if dtype == "float64" else 1e-6
    assert_close(value, get(normal.log_prob(put(x))).sum(axis=1, dtype=float), rtol)
    for key, terms, shape in [
        ("x", -z, x.shape),
        ("loc", z, loc.shape),
        ("scale", z * z - 1, scale.shape),
    ]:
        axes = tuple(a for a in (-2, -1) if len(shape) < -a or shape[a] == 1)
        assert gradients[key].dtype == dtype
        # In float32 arithmetic, each term of about 1 has a rounding of its own.
        atol = 1e-12 if dtype == "float64" else 2.0**-23 * x.size / np.prod(shape)
        assert_close(gradients[key], (terms / scale).sum(axes).reshape(shape), rtol, atol)
    with po.config(threads=1):
        assert_same(
            normal.value_and_grad(put(x), wrt=["scale", "x", "loc"], axis=1)[1]["loc"],
            gradients["loc"],
        )


@pytest.mark.not_simulated
@pytest.mark.parametrize("power", [1, -0.5])
def test_through_a_transform_and_a_truncation(power):
    def exact(a, rate, power, shift, low):
        def sf(y):
            return mp.gammainc(a, rate * (y - shift) ** (1 / power), regularized=True) * mp.sign(
                power
            )

        top = 0 if power > 0 else -1
        return mp.log((sf(9) - top) / (sf(low) - top))

    values = [3, 2, power, 1, 2.5]
    image = bijectors.Chain([bijectors.Shift(1), bijectors.Power(power)])
    dist = po.Truncated(po.TransformedDistribution(po.Gamma(3, 2), image), low=2.5)
    _, gradients = dist.value_and_grad(put(9.0), of="log_sf")
    found = {key.rpartition(".")[2]: gradient for key, gradient in gradients.items()}
    with mp.workdps(50):
        for i, name in enumerate(["concentration", "rate", "power", "shift", "low"]):
            assert_close(
                found[name], float(mp.diff(exact, values, np.eye(5, dtype=int)[i].tolist())), 1e-11
            )
    assert found["high"] == 0


@pytest.mark.parametrize(
    ("dist", "x", "slopes"),
    [
        (po.Poisson([0, 0]), [0, 1], [1, 0]),
        (po.Binomial(5, [0, 0, 1, 1]), [0, 1, 3, 4], [5, 0, 0, 5]),
        (po.Bernoulli([0, 1]), 0, [1, 1]),
        (po.Geometric([1, 1]), [0, 1], [-1, 0]),
        (po.NegativeBinomial(mu=[0, 0], concentration=2), [0, 1], [1, 0]),
    ],
)
def test_a_tail_has_its_slope_where_a_count_is_sure(dist, x, slopes):
    with po.config(jit=False):
        assert_close(next(iter(dist.value_and_grad(x, of="sf")[1].values())), slopes)


@pytest.mark.parametrize("x", [-1e40, -1e120, -1e160, -1e300])
def test_a_power_law_has_its_slopes_at_any_distance(x):
    with po.config(jit=False):
        _, gradients = po.StudentT(3).value_and_grad(x, of="log_cdf")
    assert_close([gradients["loc"], gradients["scale"]], [3 / x, 3])
    by_df = np.log(3) / 2 + 1 / 2 - np.log(-x) + (digamma(2) - digamma(2.5)) / 2
    assert_close(gradients["df"], by_df)


def test_edges():
    assert_same(po.Binomial(put(3), [0, 1]).value_and_grad([0, 3])[1]["probs"], [-3, 3])
    assert_same(po.Normal(put(0.0), 1).value_and_grad([1, NAN])[1]["loc"], NAN)
    assert_same(po.Normal(put(0.0), 1).value_and_grad([INF, -INF], of="cdf")[1]["loc"], 0)
    assert_same(po.Uniform(put(0.0), 2).value_and_grad([0, 1, 1], of="quantile")[1]["high"], 2)
    assert_same(
        po.Normal(put(np.zeros(2)), 1).value_and_grad(put(np.zeros((0, 2))))[1]["loc"], [0, 0]
    )
    _, gradients = po.StudentT(INF, put(0.0), 2).value_and_grad(1)
    assert_close([float(g) for g in gradients.values()], [0, 1 / 4, -3 / 8])
    spec = po.Spec(["n"], "f4")
    assert po.Normal(spec, 1).value_and_grad(spec) == (
        po.Spec([], "f4"),
        {"loc": spec, "scale": po.Spec([], "f4")},
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrt": ["p"]}, r"wrt holds 'p', but the keys are \['total_count', 'probs', 'x'\]"),
        ({"wrt": ["total_count"]}, "total_count is a count"),
        ({"wrt": ["x"]}, "x is a count"),
        ({"of": "quantile"}, "is a count"),
        ({"of": "entropy"}, "of must be one of"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        po.Binomial(3, 0.5).value_and_grad(1, **options)


@pytest.mark.not_simulated
@pytest.mark.parametrize("family", [po.GeneralizedExtremeValue, po.GeneralizedPareto])
def test_an_extreme_value_family_is_smooth_through_a_concentration_of_zero(family):
    def values(c):
        dist = family(0.1, 2, c)
        methods = dist.log_prob(3), dist.log_sf(3), dist.isf(0.01), dist.mean(), dist.stddev()
        return np.stack([*methods, dist.skewness()])

    near = get(values(put([-2e-4, -1e-4, 1e-4, 2e-4])))
    c, weights = put([-1e-12, -5e-324, 0, 1e-200, 1e-12]), put(np.arange(1.0, 7))
    slopes = po.value_and_grad(lambda c: (weights @ values(c)).sum())(c)[1]
    assert_close(slopes, np.full(5, get(weights) @ near @ [1, -8, 8, -1] / 12e-4), 1e-9)
