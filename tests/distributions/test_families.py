import contextlib
import itertools
import math
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import probops as po
from tests.catalog.families import (
    CORE,
    ENTRIES,
    FAMILIES,
    POSITIVE,
    extremes,
    in_scipy,
)
from tests.catalog.values import Values
from tests.reference import exact
from tests.support import assert_close, assert_same, few_on_the_stand_in, get, put

INF, NAN = np.inf, np.nan
POINTS = np.array([-INF, *(-x for x in POSITIVE[::-1]), 0, *POSITIVE, INF])
LEVELS = np.array([0, 5e-324, 1e-300, 1e-17, 0.01, 0.5, 0.9, 1 - 1e-16, 1])
every_family = few_on_the_stand_in("name", FAMILIES, keep=CORE)


def grid(axes):
    return [put(column) for column in np.array(list(itertools.product(*axes)), float).T]


# SciPy has some of the others only by a rough quadrature.
@few_on_the_stand_in("name", [n for n in FAMILIES if ENTRIES[n].is_right_everywhere], keep=CORE)
def test_ordinary_values_are_scipys(name):
    # The reference table runs the other families compiled.
    with po.config(jit=name in CORE):
        compare_with_scipy(name)


def compare_with_scipy(name):
    ours = FAMILIES[name](Values((50,), (50,)))
    theirs = in_scipy(ours)
    p = np.linspace(0.001, 0.999, 20)[:, None]
    x = theirs.ppf(p)
    density = "logpmf" if isinstance(ours, po.Discrete) else "logpdf"
    for own, other in {"log_prob": density, "cdf": "cdf", "sf": "sf", "log_cdf": "logcdf"}.items():
        assert_close(getattr(ours, own)(put(x)), getattr(theirs, other)(x), 1e-10)
    if isinstance(ours, po.Discrete):
        assert_same(ours.quantile(put(p)), x)
        assert_same(ours.isf(put(p)), theirs.isf(p))
    else:  # Through the tails, since SciPy 1.13 has the t's quantile to only eight digits.
        assert_close(ours.quantile(put(theirs.cdf(x))), x, 1e-10)
        assert_close(ours.isf(put(theirs.sf(x))), x, 1e-10)
    for own, other in {
        "mean": "mean",
        "variance": "var",
        "stddev": "std",
        "entropy": "entropy",
    }.items():
        assert_close(getattr(ours, own)(), getattr(theirs, other)(), 1e-10)


@few_on_the_stand_in("name", [n for n in FAMILIES if not ENTRIES[n].is_right_everywhere], keep=[])
@np.errstate(invalid="ignore", over="ignore")
def test_far_outside_the_tested_ranges_a_result_is_in_order_or_nan(name):
    build, axes = extremes(name)
    axes = [[v for v in own if v == 0 or 1e-305 < abs(v) < 1e305] for own in axes]
    dist, x, p = build(*grid(axes)), put(POINTS[:, None]), put(LEVELS[1:-1, None])
    log_cdf, log_sf, quantile = get(dist.log_cdf(x)), get(dist.log_sf(x)), dist.quantile(p)
    for rising in (log_cdf, log_sf[::-1]):
        assert not (rising > 0).any()
        assert not (rising[1:] < rising[:-1] * (1 + 1e-11) - 1e-11).any()
    step = (
        1e-11 * (abs(quantile) + abs(dist.parameters.get("loc", 0))) + 1e-310 + dist._is_discrete()
    )
    is_wrong = (dist.cdf(quantile - step) > p * (1 + 1e-7)) | (
        dist.cdf(quantile + step) < p * (1 - 1e-7)
    )
    assert not get(is_wrong)[1:-1][np.isfinite(get(quantile))[1:-1]].any()
    assert np.isnan(log_cdf).mean() < 0.3


@few_on_the_stand_in("name", [n for n in FAMILIES if ENTRIES[n].is_right_everywhere], keep=CORE)
def test_valid_extremes_give_ordered_numbers(name, target):
    build, axes = extremes(name)
    dist, x, p = build(*grid(axes)), put(POINTS[:, None]), put(LEVELS[:, None])
    cdf, sf, log_cdf, log_sf = (
        get(method(x)) for method in (dist.cdf, dist.sf, dist.log_cdf, dist.log_sf)
    )
    assert ((cdf >= 0) & (cdf <= 1) & (log_cdf <= 0) & (log_sf <= 0)).all()
    assert_close(cdf + sf, np.ones_like(cdf), 2e-16)
    assert_close(np.exp(log_cdf), cdf, 1e-12, 1e-320)
    assert (cdf[1:] >= cdf[:-1] * (1 - 1e-13) - 1e-320).all()
    assert (cdf[0] == 0).all() & (cdf[-1] == 1).all()
    quantile, isf = get(dist.quantile(p)), get(dist.isf(p))
    assert ((quantile[1:] >= quantile[:-1]) & (isf[1:] <= isf[:-1])).all()
    draws = dist.sample(20, rng=0)
    assert get(dist.support.contains(draws)).all()
    assert not np.isnan(get(dist.log_prob(x))).any()
    assert not np.isnan(get(dist.entropy())).any()
    if ENTRIES[name].has_moments:
        assert ((get(dist.mean()) >= quantile[0]) & (get(dist.mean()) <= quantile[-1])).all()
        assert ((get(dist.stddev()) >= 0) & (get(dist.variance()) >= 0)).all()


@pytest.mark.sampled(50)
@every_family
def test_invalid_parameters_give_nan_without_validation(name, target):
    build, axes = extremes(name)
    values = (
        [NAN, -INF, -1, 0, 5e-324, 0.5, 1e300, INF] if len(axes) < 4 else [NAN, -INF, 0, 1, INF]
    )
    columns = grid([values] * len(axes))
    dist, is_valid = build(*columns, validate=False), []
    for member in zip(*map(get, columns), strict=True):
        try:
            is_valid.append(bool(build(*member)))
        except ValueError:
            is_valid.append(False)
    is_valid = np.array(is_valid)
    if not ENTRIES[name].is_right_everywhere:
        dist, is_valid = dist[~is_valid], is_valid[~is_valid]
    x = put([[NAN], [-INF], [0], [0.3], [1], [1e300]])
    results = [
        method(x) for method in (dist.log_prob, dist.cdf, dist.log_sf, dist.quantile, dist.isf)
    ]
    assert all(np.isnan(get(result)[0]).all() for result in results)
    for result in [*results, dist.mean(), dist.stddev(), dist.entropy()]:
        assert np.isnan(get(result)[..., ~is_valid]).all()
    draws = get(dist.sample(rng=0))
    assert_same(draws >= 0 if draws.dtype == np.int64 else ~np.isnan(draws), is_valid)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: po.Normal(0, put([[1, 2], [-3, 0]])),
            r"Normal: scale must be in \(0, inf\), but scale\[1, 0\] is -3",
        ),
        (lambda: po.Normal(INF, 1), "loc is inf"),
        (lambda: po.StudentT(put([1, NAN])), r"df must be in \(0, inf\], but df\[1\] is nan"),
        (
            lambda: po.Uniform(put([0, 2]), put([[3], [2]])),
            r"high\[1, 0\] is 2.0 and low\[1\] is 2",
        ),
        (lambda: po.Binomial(2.5, 0.5), "total_count must be a whole number"),
        (lambda: po.Binomial(2**53 + 1, 0.5), "9007199254740991"),
        (lambda: po.Binomial(2, 1.5), r"probs must be in \[0, 1\]"),
        (lambda: po.Binomial(2), "exactly one of probs, logits, but got none"),
        (lambda: po.Gamma(1, 1, scale=1), "got rate and scale"),
    ],
)
def test_errors_name_the_argument(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_ends_and_divergences():
    t = po.StudentT(put([0.5, 1, 1.5, 2, INF]), 3, 2)
    assert_same(t.mean(), [NAN, NAN, 3, 3, 3])
    assert_same(t.stddev(), [NAN, NAN, INF, INF, 2])
    for method, argument in (("log_prob", 9), ("log_sf", 1e5), ("quantile", 1e-200)):
        assert_close(getattr(t[-1], method)(argument), getattr(po.Normal(3, 2), method)(argument))
    assert_same(po.Gamma(put(2.0), 1).quantile([-0.1, 0, 1, 1.1]), [NAN, 0, INF, NAN])
    assert_same(po.Binomial(put(5), 0.3).isf([0, 1]), [5, 0])
    assert_same(po.Binomial(put(5), 0.3).prob([-1, 0.5, 6, INF]), [0, 0, 0, 0])
    assert_close(po.Normal(put(1e308), 1e308).cdf(-1e308), special.ndtr(-2))
    assert_close(po.Normal(put(0.0), 1).log_sf(1.5e154), -1.125e308)
    assert_close(po.Uniform(put(-1e308), 1e308).cdf(5e307), 0.75)
    assert_close(po.Uniform(put(0.0), 1e300).log_cdf(1e-300), -600 * math.log(10))
    assert_close(po.Gamma(put(2.0), 1e-200).log_cdf(1e-200), -800 * math.log(10) - math.log(2))
    assert_close(
        po.StudentT(put(1.0), 0, 1e-200).log_sf(1e200), -400 * math.log(10) - math.log(math.pi)
    )


@pytest.mark.parametrize(
    ("family", "parameters", "x"),
    [
        ("Gamma", {"concentration": 1e15, "rate": 3}, 1e15 / 3 + 2e7),
        ("Gamma", {"concentration": 1, "rate": 2}, 1e-300),
        ("Binomial", {"total_count": 10**15, "probs": 0.3}, 3e14 + 3e7),
        ("Binomial", {"total_count": 10**15, "logits": 1e-7}, 5e14),
    ],
)
def test_large_terms_cancel_exactly(family, parameters, x, target):
    with mp.workdps(60):
        expected = getattr(exact, family).log_prob(
            mp.mpf(x), **{k: mp.mpf(v) for k, v in parameters.items()}
        )
    assert_close(getattr(po, family)(**parameters).log_prob(put(x)), float(expected), 1e-14)


@pytest.mark.parametrize(
    ("n", "p"), [(0, 0.5), (9, 1), (10**9, 1e-12), (150, 0.5), (10**5, 0.999), (10**7, 0.2)]
)
def test_the_binomial_entropy_is_its_sum(n, p):
    binomial = po.Binomial(n, put(p))
    log_mass = get(binomial.log_prob(put(np.arange(-20_000, 20_000) + round(n * p))))
    log_mass = log_mass[np.isfinite(log_mass)]
    assert_close(binomial.entropy(), -math.fsum(np.exp(log_mass) * log_mass), 1e-13)


@pytest.mark.parametrize(
    "build",
    [
        lambda s: po.Normal(0, s),
        lambda s: po.Gamma(s, 1),
        lambda s: po.StudentT(s),
        lambda s: po.Uniform(0, s),
    ],
)
def test_quantile_inverts_each_tail(build, target):
    rng = np.random.default_rng(0)
    dist = build(put(np.exp(rng.uniform(-14, 28, 20_000))))
    p = np.exp(-np.exp(rng.uniform(-3, 6.5, 20_000)))
    for invert, tail, sign in ((dist.quantile, dist.cdf, 1), (dist.isf, dist.sf, -1)):
        x = get(invert(put(p)))
        # The root lies within a few roundings of x, or beyond the range of the floats.
        step = np.where(np.isfinite(x), 1e-14 * abs(x) + 1e-323, 0)
        below, above = (
            np.clip(x, -1.79e308, 1.79e308) - step,
            np.clip(x, -1.79e308, 1.79e308) + step,
        )
        below, above = np.where(x == -INF, x, below), np.where(x == INF, x, above)
        small, large = (get(tail(put(point))) for point in (below, above)[::sign])
        assert ((small <= p * (1 + 1e-12)) & (large >= p * (1 - 1e-12))).all()
    x = put(np.sort(get(dist.sample(8, rng=0)), axis=0))
    assert (np.diff(get(dist.cdf(x)), axis=0) >= 0).all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_counts_quantile_inverts_its_cdf_wherever_the_step_shows(dtype, target):
    rng = np.random.default_rng(0)
    n = np.exp(rng.uniform(0, 34 if dtype == "float64" else 16, 4000)).astype(int)
    p = special.expit(rng.normal(0, 4, 4000)).astype(dtype)
    k = np.clip(
        np.round(n * p.astype(float) + rng.normal(0, 6, 4000) * np.sqrt(n * p * (1 - p) + 1)), 0, n
    ).astype(int)
    binomial = po.Binomial(put(n), put(p))
    for tail, invert in ((binomial.cdf, binomial.quantile), (binomial.sf, binomial.isf)):
        level, before = get(tail(put(k))), get(tail(put(k - 1)))
        shows = (level != before) & (level > 0) & (level < 1)
        assert shows.sum() > 1500
        assert_same(get(invert(put(level)))[shows], k[shows])


@pytest.mark.parametrize(
    ("n", "p"), [(1, 0.3), (2, 0.5), (10, 0.5), (45, 0.5), (20, 0.25), (11, 0.9375)]
)
def test_ties_fall_on_the_right_side(n, p, target):
    masses = (math.comb(n, k) * Fraction(p) ** k * (1 - Fraction(p)) ** (n - k) for k in range(n))
    levels = np.array(list(itertools.accumulate(masses)), float)
    binomial = po.Binomial(n, put(p))
    assert_same(binomial.quantile(put(levels)), np.arange(n))
    assert_same(binomial.quantile(put(np.nextafter(levels, 2))), np.arange(n) + 1)
    assert_same(po.Binomial(put([101, 10**9 + 1]), 0.5).quantile(0.5), [50, 5 * 10**8])


@pytest.mark.not_simulated
@pytest.mark.parametrize("name", FAMILIES)
def test_a_negative_zero_is_a_zero(name):
    plain = FAMILIES[name](Values())

    def results(dist, zero):
        x = put([zero, 0.5, 1])
        return [get(method(x)) for method in (dist.log_prob, dist.log_cdf, dist.sf, dist.quantile)]

    with po.config(jit=False):
        assert_same(results(plain, -0.0), results(plain, 0.0))
        for key in plain.parameters:
            with contextlib.suppress(ValueError):  # Where 0 is outside the domain.
                negative, positive = (plain.replace({key: zero}) for zero in (-0.0, 0.0))
                assert_same(results(negative, 0.0), results(positive, 0.0))
