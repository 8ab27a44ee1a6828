"""Every elementwise formula: values against NumPy, SciPy and mpmath, slopes against mpmath."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import probops as po
from probops.formula.derivatives import with_gradient
from probops.formula.graph import as_expr
from probops.formula.operations import exp, where
from probops.formula.primitives import BOOL
from probops.formula.rewrite import compile_ready
from probops.kernels import Kernel
from probops.special.ufuncs import UFUNCS
from tests import support
from tests.graph.random_steps import COSTLY
from tests.support import get, put

INF, EPS = np.inf, np.finfo(float).eps
SIZES = [0, 5e-324, 1e-300, 1e-20, 0.1, 0.5, 1, 1.5, 2, 3, 7.25, 710, 2.0**53, 1e200, 1.7e308, INF]
SPECIAL = np.array([*SIZES, *(-float(size) for size in SIZES), np.nan])
SMOOTH = [0, 1e-9, 0.3, 0.5, 0.999, 1, 1.7, 2, 5, 8, 20, 300.25]
PAIRED = [0, 1e-9, 0.3, 1.7, 2, 20.25]


class Case(NamedTuple):
    exact: Callable | None = None
    """In mpmath. Without it, the function must have NumPy's own bits and no slope."""
    ulp: float = 4
    smooth: Callable = lambda *point: True
    """Where there is a derivative, if the value is real and finite."""
    scale: Callable = lambda *point: 0
    """The size of the terms that cancel, where the error is absolute."""
    is_sharper: bool = False
    """Whether SciPy loses digits, so that mpmath judges the finite values."""


def off_poles(*point):
    return all(x > 0 or not mp.isint(x) for x in point)


def off_jumps(x, y):
    return y != 0 and abs(x / y - round(x / y)) > 1e-12


def positive_base(x, y):
    return x > 0


def log_gamma(x):
    return mp.loggamma(x).real


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def ndtri(p):
    return mp.findroot(lambda z: log_ndtr(z) - mp.log(p), special.ndtri(float(p)))


def reflection(*point):
    """The size of the logarithms that the gamma function's reflection adds up."""
    return sum(3 + abs(np.log(abs(x))) for x in point if x < 0)


CASES = {
    "add": Case(lambda x, y: x + y, 0),
    "subtract": Case(lambda x, y: x - y, 0),
    "multiply": Case(lambda x, y: x * y, 0),
    "divide": Case(lambda x, y: x / y, 0),
    "negative": Case(lambda x: -x, 0),
    "positive": Case(lambda x: x, 0),
    **dict.fromkeys(["absolute", "fabs"], Case(abs, 0, lambda x: x != 0)),
    "copysign": Case(lambda x, y: abs(x) * mp.sign(y), 0, lambda x, y: x * y != 0),
    "heaviside": Case(lambda x, y: mp.mpf(x > 0), 0, lambda x, y: x != 0),
    "square": Case(lambda x: x * x, 0),
    "reciprocal": Case(lambda x: 1 / x, 0),
    "sqrt": Case(mp.sqrt, 0, lambda x: x > 0),
    "cbrt": Case(lambda x: mp.sign(x) * mp.cbrt(abs(x)), smooth=lambda x: x != 0),
    "hypot": Case(mp.hypot),
    **dict.fromkeys(["power", "float_power"], Case(mp.power, smooth=positive_base)),
    "remainder": Case(lambda x, y: x - y * mp.floor(x / y), 0, off_jumps),
    "fmod": Case(lambda x, y: x - y * int(x / y), 0, off_jumps),
    "exp": Case(mp.exp),
    "exp2": Case(lambda x: 2**x),
    "expm1": Case(mp.expm1),
    "log": Case(mp.log),
    "log2": Case(lambda x: mp.log(x, 2)),
    "log10": Case(mp.log10),
    "log1p": Case(mp.log1p),
    "logaddexp": Case(lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), scale=lambda x, y: x * y != 0),
    "logaddexp2": Case(lambda x, y: mp.log(2**x + 2**y, 2), scale=lambda x, y: x * y != 0),
    "sin": Case(mp.sin),
    "cos": Case(mp.cos),
    "tan": Case(mp.tan),
    "arcsin": Case(mp.asin, smooth=lambda x: abs(x) < 1),
    "arccos": Case(mp.acos, smooth=lambda x: abs(x) < 1),
    "arctan": Case(mp.atan),
    "arctan2": Case(mp.atan2, smooth=lambda y, x: y != 0 or x > 0),
    "sinh": Case(mp.sinh),
    "cosh": Case(mp.cosh),
    "tanh": Case(mp.tanh),
    "arcsinh": Case(mp.asinh),
    "arccosh": Case(mp.acosh, smooth=lambda x: x > 1),
    "arctanh": Case(mp.atanh),
    **dict.fromkeys(["deg2rad", "radians"], Case(mp.radians)),
    **dict.fromkeys(["rad2deg", "degrees"], Case(mp.degrees)),
    # A central difference gives each side of a tie its half.
    **dict.fromkeys(["maximum", "fmax"], Case(max, 0)),
    **dict.fromkeys(["minimum", "fmin"], Case(min, 0)),
    "clip": Case(lambda x, a, b: min(max(x, a), b), 0, lambda x, a, b: a != b),
    "expit": Case(lambda x: 1 / (1 + mp.exp(-x)), is_sharper=True),
    "logit": Case(lambda p: mp.log(p / (1 - p)), is_sharper=True),
    "log_expit": Case(lambda x: -mp.log1p(mp.exp(-x))),
    "gammaln": Case(log_gamma, 6, off_poles, reflection, True),
    "psi": Case(mp.digamma, 6, off_poles, reflection, True),
    "betaln": Case(
        lambda a, b: log_gamma(a) + log_gamma(b) - log_gamma(a + b),
        8,
        lambda a, b: off_poles(a, b, a + b),
        lambda a, b: 1 + reflection(a, b) + abs(np.log(min(abs(a), abs(b)))),
        True,
    ),
    "xlogy": Case(lambda x, y: x * mp.log(y), smooth=lambda x, y: y > 0),
    "xlog1py": Case(lambda x, y: x * mp.log1p(y), smooth=lambda x, y: y > -1),
    "erf": Case(mp.erf),
    "erfc": Case(mp.erfc, 6, is_sharper=True),
    "ndtr": Case(mp.ncdf, 6, is_sharper=True),
    "log_ndtr": Case(log_ndtr, 6, is_sharper=True),
    "ndtri": Case(ndtri, 6, lambda p: 0 < p < 1),
}
STEPS = """sign floor ceil trunc rint floor_divide less less_equal greater greater_equal equal
    not_equal isnan isinf isfinite signbit logical_and logical_or logical_xor logical_not"""
CASES |= dict.fromkeys(STEPS.split(), Case(ulp=0))


def reference(name):
    return getattr(np, name, None) or getattr(special, name)


def arity(name):
    return 3 if name == "clip" else reference(name).nin


def run(function, *points, slopes=False):
    def as_real(*args):
        result = function(*args)
        return [where(result, 1, 0) if result.kind is BOOL else result]

    formula = compile_ready(as_real, len(points))
    if slopes:
        formula = with_gradient(formula, tuple(range(len(points))))
    arrays = [put(np.atleast_1d(p), float) for p in points]
    results = Kernel(formula, (), support.DEVICE).map(arrays, arrays[0].shape, np.dtype(float))
    return np.array([get(r) for r in results[1:]]) if slopes else get(results[0])


def grid(values, count):
    return np.array(list(itertools.product(values, repeat=count)), float).T


def assert_within(got, expected, bound, points):
    with np.errstate(all="ignore"):
        same = (got == expected) | (np.isnan(got) & np.isnan(expected))
        wrong = ~(same | (np.isfinite(expected) & (abs(got - expected) <= bound)))
    assert not wrong.any(), np.array([*points, got, expected]).T[wrong][:12].tolist()


@cache
def values_of(name):
    """Special and random points, the values there, and the error that is allowed."""
    case, count, rng = CASES[name], arity(name), np.random.default_rng(0)
    shape = count, 60 if case.is_sharper else 1000
    sizes = [rng.uniform(0, top, shape) for top in (1, 4, 40)]
    sizes += [10 ** rng.uniform(-reach, reach, shape) for reach in (9, 308)]
    signed = [size * rng.choice([-1, 1], shape) for size in sizes]
    points = np.hstack([grid(SPECIAL, count), *signed])
    with np.errstate(all="ignore"):
        expected = np.array(reference(name)(*points), float)
        if case.is_sharper:
            sharpen(name, points, expected)
        scale = np.array([case.scale(*point) for point in points.T])
        return points, expected, case.ulp * (EPS * (abs(expected) + scale) + 5e-324)


def sharpen(name, points, expected):
    for i, point in enumerate(points.T):
        size = abs(point[0])
        if name == "betaln":
            expected[i] = exact_betaln(*sorted(point)) if not np.isnan(point).any() else np.nan
        elif (np.isfinite(expected[i]) and size < 1e100) or (name == "gammaln" and 0 < size < 1):
            with mp.workdps(40):
                expected[i] = CASES[name].exact(mp.mpf(point[0]))


def exact_betaln(small, large):
    """With the limits at infinity and where two poles cancel, some of which SciPy lacks."""
    if small in (0, -INF) or large in (0, INF):
        return -INF if small > 0 else INF
    with mp.workdps(30 + int(np.ptp(np.log10([1, abs(small), abs(large)])))):
        a, b = mp.mpf(small), mp.mpf(large)
        if off_poles(a, b):
            return CASES["betaln"].exact(a, b) if off_poles(a + b) else -INF
        return CASES["betaln"].exact(1 - a - b, b) if b > 0 >= a + b and mp.isint(b) else INF


def test_every_function_has_a_case_under_its_own_name():
    assert set(CASES) == set(UFUNCS) - COSTLY
    assert all(reference(name).__name__ == name for name in UFUNCS)


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_values(name, jit):
    points, expected, bound = values_of(name)
    with po.config(jit=jit):
        got = run(UFUNCS[name], *points)
    assert_within(got, expected, bound, points)
    # NumPy's own choice between two zeros depends on the processor.
    if hasattr(np, name) and name not in ("maximum", "minimum", "fmax", "fmin", "clip"):
        signs = [np.where(expected == 0, np.signbit(v), 0) for v in (got, expected)]
        assert_within(*signs, 0, points)


def exact_slopes(case, point):
    """By central differences, with digits enough for tanh'(300); None if there are none."""
    if case.exact is None:
        return [0.0] * len(point)
    if not case.smooth(*point):
        return None
    with mp.workdps(330 if case.exact in (mp.tanh, mp.erf, mp.erfc, mp.ncdf) else 200):
        at, step = mp.matrix(list(point)), mp.mpf(10) ** -40
        try:
            value = case.exact(*at)
        except ZeroDivisionError:
            return None
        if not isinstance(value, mp.mpf) or not mp.isfinite(value):
            return None
        moves = [step * mp.eye(len(at))[:, i] for i in range(len(at))]
        return [float((case.exact(*(at + h)) - case.exact(*(at - h))) / (2 * step)) for h in moves]


@pytest.mark.parametrize("name", CASES)
def test_slopes(name):
    count = arity(name)
    sizes = np.array([SMOOTH, PAIRED, [0, 1]][count - 1], float)
    known = {
        tuple(p): exact_slopes(CASES[name], p) for p in grid([*sizes, *-sizes], count).T.tolist()
    }
    points = np.array([p for p, slopes in known.items() if slopes]).T
    expected = np.array([slopes for slopes in known.values() if slopes]).T
    floor = 1e-14 if name == "betaln" else 0
    for got, exact in zip(run(UFUNCS[name], *points, slopes=True), expected, strict=True):
        assert_within(got, exact, 1e-13 * abs(exact) + floor, points)


@pytest.mark.parametrize(
    ("name", "point", "expected"),
    [
        ("logaddexp", (-INF, 2), (0, 1)),
        ("logaddexp", (2, -INF), (1, 0)),
        ("logaddexp", (-INF, -INF), (0, 1)),
        ("logaddexp2", (-INF, -INF), (0, 1)),
        ("logaddexp2", (0, -1e300), (1, 0)),
        ("power", (0, 2), (0, 0)),
        ("power", (0, 1), (1, 0)),
        ("power", (-1, 3), (3, 0)),
        ("hypot", (1e200, 1), (1, 1e-200)),
        ("hypot", (3e-200, -4e-200), (0.6, -0.8)),
        ("copysign", (2, -0.0), (-1, 0)),
        ("remainder", (0, -3), (1, 0)),
        ("fmod", (1e20, 3), (1, -1e20 / 3)),
        ("cbrt", (2.0**-1071,), (2.0**714 / 3,)),
        ("cbrt", (0,), (INF,)),
        ("sin", (1e22,), (np.cos(1e22),)),
        ("sinh", (-710,), (np.cosh(710),)),
        ("arcsinh", (-1e300,), (1e-300,)),
        ("log2", (1e300,), (1e-300 / np.log(2),)),
        ("exp2", (-INF,), (0,)),
        ("tanh", (INF,), (0,)),
        ("expit", (-INF,), (0,)),
        ("ndtr", (INF,), (0,)),
        ("erfc", (-INF,), (0,)),
        ("log_ndtr", (-1e100,), (1e100,)),
        ("ndtri", (special.ndtr(-30),), (np.sqrt(2 * np.pi) * np.exp(450),)),
    ],
)
def test_slopes_at_the_edges(name, point, expected):
    with po.config(jit=False):
        got = run(UFUNCS[name], *point, slopes=True)
    np.testing.assert_allclose(got[:, 0], expected, rtol=1e-12)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 7, -1, -2, -3, -4, -6, 0.5, 2.5, INF])
def test_a_constant_exponent(exponent):
    def power(x):
        return UFUNCS["power"](x, as_expr(exponent))

    (x,), near = values_of("sqrt")[0], np.array([-1.5, 0.0, 0.3])
    with np.errstate(all="ignore"):
        expected = np.sqrt(x) if exponent == 0.5 else np.power(x, np.full_like(x, exponent))
        slope = exponent * near ** (exponent - 1) if exponent else 0 * near
    assert_within(run(power, x), expected, 4 * (EPS * abs(expected) + 5e-324), [x])
    exists = np.isfinite(slope)
    np.testing.assert_allclose(run(power, near, slopes=True)[0, exists], slope[exists], rtol=1e-14)


@pytest.mark.parametrize("jit", [True, False])
def test_whole_results_are_exact(jit):
    k, n = np.arange(-1074.0, 1024), np.arange(-22.0, 23)
    with po.config(jit=jit):
        assert (run(UFUNCS["exp2"], k) == np.ldexp(1.0, k.astype(int))).all()
        assert (run(UFUNCS["log2"], np.ldexp(1.0, k.astype(int))) == k).all()
        assert (run(UFUNCS["log10"], [float(f"1e{i:.0f}") for i in n]) == n).all()
        assert (run(UFUNCS["cbrt"], k * k * k) == k).all()


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_nearest_to_quarter_turns(name, jit):
    # The first is the nearest of all floats (Muller, 2016); the powers start at every word.
    x = [6381956970095103 * 2.0**797, *np.ldexp(1.4142135623730947, np.arange(19, 1024, 13))]
    x += [*np.ldexp(1.9999999999999998, np.arange(104, 110))]
    with mp.workdps(40):
        x += [float(k * mp.pi / 2) for k in (1, 2, 29, 204551, 554999, 667543, 10**7, 10**15)]
        expected = np.array([float(CASES[name].exact(v)) for v in x])
    with po.config(jit=jit):
        assert_within(run(UFUNCS[name], x), expected, 4 * EPS * abs(expected), [x])


def test_the_logarithm_does_not_see_through_an_exponential():
    assert run(lambda x: UFUNCS["log"](exp(x)), -1000) == -INF
