"""Families written as a user writes them, from public names alone."""

import math
import pickle

import numpy as np
import pytest
from scipy import special, stats

import probops as po
from probops.formula import (
    Domain,
    count,
    exp,
    expm1,
    lgamma,
    log,
    log1p,
    maximum,
    nonnegative,
    normal_cdf,
    normal_log_cdf,
    positive,
    real,
    sigmoid,
    unit_interval,
    where,
)
from tests.distributions.test_sampling import assert_fits
from tests.support import assert_close, assert_same, get, put

INF, NAN = np.inf, np.nan
LEVELS = np.array([1e-300, 1e-100, 1e-17, 1e-3, 0.2, 0.5, 0.7, 1 - 1e-9])[:, None]


class Exponential(po.Continuous):
    domains = {"rate": positive}
    support = nonnegative

    def __init__(self, rate, *, validate=True):
        super().__init__(rate=rate, validate=validate)

    @staticmethod
    def _log_prob(x, rate):
        return log(rate) - rate * x

    @staticmethod
    def _log_sf(x, rate):
        return -rate * x


def family(base=po.Continuous, **members):
    """A class named Own, whose functions are its formulas."""
    wrapped = {k: staticmethod(v) if callable(v) else v for k, v in members.items()}
    return type("Own", (base,), {"domains": {"a": positive}, "support": real, **wrapped})


def test_a_density_and_one_tail_give_the_rest(target):
    rate = put([1e-200, 0.3, 1, 1e6])
    own, known = Exponential(rate), po.Exponential(rate)
    x = put([[-1], [0], [1e-90], [0.5], [900], [1e200], [INF], [NAN]])
    for method in ("log_prob", "cdf", "sf", "log_cdf", "log_sf"):
        assert_close(getattr(own, method)(x), getattr(known, method)(x), 1e-13)
    for method in ("quantile", "isf"):
        assert_close(getattr(own, method)(put(LEVELS)), getattr(known, method)(put(LEVELS)), 1e-13)
    assert_fits(Exponential(put(2.0)).sample(50_000, 0), stats.expon(0, 0.5))


@pytest.mark.not_simulated
def test_it_behaves_as_a_family_of_the_library():
    own = Exponential(put([[1, 2, 4]], "f4"))
    assert (own.batch_shape, own.sample(2).shape) == ((1, 3), (2, 1, 3))
    assert own.log_prob(1).dtype == np.float32
    assert_same(pickle.loads(pickle.dumps(own))[0, 1].log_sf(3), -6)
    assert_close(own.log_likelihood(1), math.log(8) - 7, 1e-7)
    assert own.quantile(po.Spec(["n", 1], "float32")).shape == po.Shape(["n", 3])
    with pytest.raises(ValueError, match=r"Exponential: rate must be in \(0, inf\), but rate\[1\]"):
        Exponential(put([1, -1]))
    assert np.isnan(get(Exponential(put(-1.0), validate=False).quantile(0.5)))
    mirrored = po.TransformedDistribution(Exponential(put(2.0)), po.bijectors.Scale(-1))
    assert_close(mirrored.quantile(1e-200), math.log(1e-200) / 2)


NORMAL = {
    "_cdf": lambda x: normal_cdf(x),
    "_sf": lambda x: normal_cdf(-x),
    "_log_cdf": lambda x: normal_log_cdf(x),
    "_log_sf": lambda x: normal_log_cdf(-x),
}


@pytest.mark.parametrize(
    ("given", "low", "high"),
    [
        ("_cdf", -37, 2),
        ("_sf", -2, 37),
        ("_log_cdf", -1e3, 37),
        ("_log_sf", -37, 1e3),
        ("_cdf _sf", -37, 37),
        ("_cdf _log_sf", -37, 1e3),
        ("_cdf _sf _log_cdf _log_sf", -1e3, 1e3),
    ],
)
def test_each_side_comes_from_the_best_formula(given, low, high):
    own = family(**{name: NORMAL[name] for name in given.split()})(a=put(1.0))
    x = put(np.r_[low, np.linspace(-2, 2, 9), high])
    with po.config(jit=False):
        for method in ("cdf", "sf", "log_cdf", "log_sf"):
            assert_close(getattr(own, method)(x), getattr(po.Normal(0, 1), method)(x), 2e-13)


@pytest.mark.not_simulated
def test_inversion_at_any_place_and_scale(target):
    own = family(
        domains={"loc": real, "scale": positive},
        _log_prob=lambda x, loc, scale: (
            -(((x - loc) / scale) ** 2) / 2 - log(scale) - math.log(2 * math.pi) / 2
        ),
        _log_cdf=lambda x, loc, scale: normal_log_cdf((x - loc) / scale),
    )
    place = {
        "loc": put([1e-250, -3, 1e9, -1e300, 5]),
        "scale": put([1e-252, 1, 1e-3, 1e290, 1e-99]),
    }
    for method in ("quantile", "isf"):
        got, expected = (getattr(d(**place), method)(put(LEVELS)) for d in (own, po.Normal))
        assert_close(got, expected, 1e-13)


@pytest.mark.not_simulated
def test_inversion_of_heavy_tails_and_on_bounded_supports(target):
    a, p = np.array([0.01, 1, 50]), LEVELS
    lomax = family(
        support=nonnegative,
        _log_prob=lambda x, a: log(a) - (a + 1) * log1p(x),
        _log_sf=lambda x, a: -a * log1p(x),
    )(a=put(a))
    with np.errstate(over="ignore"):
        assert_close(lomax.isf(put(p)), np.expm1(-np.log(p) / a))
    # With no density, the search bisects.
    power = family(support=unit_interval, _cdf=lambda x, a: x**a)(a=put(a))
    assert_close(power.quantile(put(p)), p ** (1 / a), 1e-13, 5e-324)
    reversed_ = family(support=Domain(high="a"), _log_cdf=lambda x, a: x - a)(a=put(a))
    assert_close(reversed_.quantile(put(p)), a + np.log(p), 1e-13)


@pytest.mark.not_simulated
def test_inversion_across_a_gap_and_past_an_overflow():
    gap = family(
        support=Domain(0, 3),
        _log_prob=lambda x: where((x > 1) & (x < 2), -INF, -math.log(2)),
        _cdf=lambda x: where(x < 1, x, maximum(x - 1, 1)) / 2,
    )
    assert_close(gap(a=put(1.0)).quantile([0.25, 0.5, 0.75]), [0.5, 1, 2.5], 1e-15)
    naive = family(_cdf=lambda x, a: exp(x - a) / (1 + exp(x - a)))(a=put(300.0))
    assert_close(naive.quantile(put(LEVELS[:-1])), 300 + special.logit(LEVELS[:-1]))
    assert np.isnan(get(family(_cdf=lambda x: log(-1 - x * x))(a=put(1.0)).quantile(0.5)))


@pytest.mark.not_simulated
def test_a_plain_quantile():
    formulas = {
        "_quantile": lambda p, a: a * (log(p) - log1p(-p)),
        "_mean": lambda: 0,
        "_variance": lambda a: (a * math.pi) ** 2 / 3,
    }
    alone = family(**formulas)(a=put(2.0))
    assert_close(alone.quantile(put(LEVELS)), 2 * special.logit(LEVELS))
    assert_close(alone.isf(0.25), 2 * math.log(3))
    assert_close(alone.stddev(), stats.logistic(0, 2).std())
    assert_same(alone.mean(), 0)
    assert_fits(alone.sample(50_000, 0), stats.logistic(0, 2))
    for more in (
        {"_sf": lambda x, a: sigmoid(-x / a)},
        {"_isf": lambda p, a: a * (log1p(-p) - log(p))},
    ):
        helped = family(**formulas, **more)(a=put(2.0))
        assert_close(helped.isf(put(LEVELS[:-1])), -2 * special.logit(LEVELS[:-1]))


def test_counts_without_bounds(target):
    geometric = family(
        po.Discrete,
        support=count,
        _log_prob=lambda x, a: log(-expm1(-a)) - a * x,
        _log_sf=lambda x, a: -a * (x + 1),
    )
    a = np.array([1e-200, 1e-9, 0.01, 3])
    own = geometric(a=put(a))
    assert_close(own.isf(put(LEVELS[:-1])), np.ceil(-np.log(LEVELS[:-1]) / a) - 1, 1e-13)
    assert_same(own[2].quantile([0, 1]), [0, INF])
    assert_same(own[2].log_prob([-1, 0.5, INF]), [-INF] * 3)
    draws = geometric(a=put(0.1)).sample(50_000, 0)
    assert draws.dtype == np.int64
    assert_fits(draws, stats.geom(-math.expm1(-0.1), -1))

    two_sided = family(
        po.Discrete, support=Domain(integer=True), _cdf=lambda x, a: sigmoid((x + 0.5) / a)
    )(a=put([0.7, 1e5]))
    expected = np.ceil(special.logit(LEVELS[:5]) * [0.7, 1e5] - 0.5)
    assert_same(two_sided.quantile(put(LEVELS[:5])), expected)


@pytest.mark.not_simulated
def test_counts_between_open_ends():
    die = family(
        po.Discrete,
        support=Domain(0, 7, integer=True),
        _log_prob=lambda x: -math.log(6),
        _cdf=lambda x: x / 6,
    )(a=put(1.0))
    assert_same(die.quantile([0, 0.01, 0.5, 0.51, 1]), [1, 1, 3, 4, 6])
    assert_same(die.cdf([0, 3.5, 6]), [0, 0.5, 1])


@pytest.mark.not_simulated
@pytest.mark.parametrize("base", [po.Continuous, po.Discrete])
def test_a_missing_formula_is_named(base):
    own = family(base, support=count if base is po.Discrete else real, _log_prob=lambda x: -x)(a=1)
    with pytest.raises(NotImplementedError, match=r"Own\.mode needs .*_mode"):
        own.mode()
    for call in (lambda: own.sf(0.5), own.sample, own.mean):
        with pytest.raises(NotImplementedError, match="normalised, or write _log_cdf or _log_sf"):
            call()


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda x: x if x > 0 else -x, r"Write where\(test, a, b\)"),
        (lambda x: max(x, 0), "maximum"),
        (lambda x: math.log(x), r"write probops.formula.log\(x\) for math.log"),
        (lambda x: special.zetac(x), "zetac.*probops.formula"),
        (lambda x: np.ones(2) * x, "not arrays"),
        (lambda x: None, "not NoneType"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(formula, advice):
    with pytest.raises(TypeError, match=advice):
        family(_log_prob=formula)(a=1).log_prob(1)


def test_numpy_scalars_are_constants():
    two = np.float64(2)
    own = family(_log_prob=lambda x: where(two < x, two * x, two - lgamma(two**x) / two))(
        a=put(1.0)
    )
    assert_close(own.log_prob([3, 2]), [6, 2 - math.log(6) / 2])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"support": None}, "Own must declare its support"),
        ({"support": (0, 1)}, "Own must declare its support"),
        ({"support": count}, "Continuous family needs a support of real numbers"),
        ({"base": po.Discrete}, "Discrete family needs a support of whole numbers"),
        ({"support": Domain("b")}, r"the support ends at 'b', but the parameters are \['a'\]"),
        ({"domains": {}}, "'a' has no domain"),
        ({"domains": {"a": "positive"}}, "'a' has no domain"),
        ({"domains": ["a"]}, "must be a dict"),
        ({"_cdf": lambda x, b: x}, r"Own._cdf asks for 'b', but the parameters are \['a'\]"),
        ({"_log_prob": lambda self, x: x}, "must be a @staticmethod"),
        ({"_log_prob": lambda a, x: x}, "must take x first"),
    ],
)
def test_mistakes_in_a_declaration(members, message):
    with pytest.raises(TypeError, match=message):
        family(**members)(a=1)


def test_a_parameter_cannot_hide_a_method():
    with pytest.raises(TypeError, match=r"would hide Own\.mean"):
        family(domains={"mean": real})(mean=1)


def test_a_parameter_cannot_take_the_key_of_the_data():
    with pytest.raises(TypeError, match="cannot be named 'x'"):
        family(domains={"x": real})(x=1)


class PerMinute(po.Exponential):
    def __init__(self, hourly):
        super().__init__(hourly / 60)


def test_a_constructor_may_rename_and_convert_its_arguments():
    dist = PerMinute(put([60.0, 30.0]))
    for same in (
        pickle.loads(pickle.dumps(dist)),
        dist[:],
        dist.to(dtype="float32"),
        dist.replace({}),
    ):
        assert type(same) is PerMinute
        assert_close(same.mean(), [1, 2])
    assert_close(PerMinute.fit(put([1, 3])).distribution.mean(), 2, 1e-7)


def test_a_plain_quantile_of_counts_is_rounded_up():
    own = family(base=po.Discrete, support=count, _quantile=lambda p, a: -log1p(-p) / a - 1)
    levels, geometric = [0.1, 0.7, 0.99], stats.geom(1 - math.exp(-1), loc=-1)
    assert_same(own(a=put(1.0)).quantile(levels), geometric.ppf(levels))
    assert abs(get(own(a=put(1.0)).sample(2000, rng=0)).mean() - geometric.mean()) < 0.1


def test_a_new_object_reads_what_its_formulas_close_over_anew(target):
    shift = {"by": 0}

    class Shifted(po.Continuous):
        domains = {"rate": positive}
        support = po.formula.real

        @staticmethod
        def _log_prob(x, rate):
            return log(rate / 2) - rate * abs(x - shift["by"])

        @staticmethod
        def _mean():
            return shift["by"]

        @staticmethod
        def _entropy(rate):
            return np.log(rate)  # A faulty formula spoils no other.

    early = Shifted(2)
    assert_close(early.log_prob(put(1.0)), -2.0)
    for shift["by"] in (3, 0, 5):
        expected = -2.0 * abs(1 - shift["by"])
        assert_close(Shifted(2).log_prob(put(1.0)), expected)
        assert_close(Shifted(2).value_and_grad(put(1.0))[0], expected)
        moved = po.TransformedDistribution(Shifted(2), po.bijectors.Shift(1))
        assert_close(moved.log_prob(put(2.0)), expected)
        early.mean()
        assert Shifted(2).mean() == shift["by"]
    Shifted._mean = staticmethod(lambda: -1)
    assert Shifted(2).mean() == -1


def test_equal_formulas_are_compiled_once():
    class Plain(po.Continuous):
        domains = {"rate": positive}
        support = po.formula.nonnegative

        @staticmethod
        def _log_prob(x, rate):
            return log(rate) - rate * x

    first, second = (Plain(r)._kernel("_traced_log_prob", 1, Plain(r)._placement) for r in (1, 2))
    assert first.formula is second.formula
