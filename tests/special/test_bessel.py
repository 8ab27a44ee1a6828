"""Bessel's functions, the public incomplete functions, and NumPy's functions in a formula."""

import itertools
from functools import cache

import mpmath as mp
import numpy as np
import pytest
from scipy import special

from probops import formula
from probops.formula.derivatives import slope
from probops.kernels import evaluate
from tests.support import assert_close, assert_same, get, put

INF, NAN = np.inf, np.nan


def logs(order, x):
    functions = formula.log_bessel_i, formula.log_bessel_k
    by_order = [slope(lambda own, f=f: f(own, x), order) for f in functions]
    by_x = [slope(lambda own, f=f: f(order, own), x) for f in functions]
    return *(f(order, x) for f in functions), *by_order, *by_x


@cache
def exact_logs():
    points = [1e-200, 1e-3, 0.9, 12, 29.9, 30.1, 1e4, 1e9]
    rows = list(itertools.product([-0.99, 1e-3, 0.5, 3.3, 29.5, 90.25], points))
    expected = []
    with mp.workdps(32):
        for v, x in (map(mp.mpf, row) for row in rows):
            row = []
            for f, sign in ((mp.besseli, 1), (mp.besselk, -1)):
                h, own = mp.mpf(1e-15), f(v, x)
                by_order = (mp.log(f(v + h, x) / f(v - h, x))) / (2 * h)
                row.append([mp.log(own), by_order, sign * f(v + 1, x) / own + v / x])
            expected.append(np.array(row, float).T.ravel())
    return rows, expected


def test_values_and_slopes_of_the_logarithms(target):
    rows, expected = exact_logs()
    found = np.array([*map(get, evaluate(logs, *put(rows).T))]).T
    assert_close(found, np.array(expected), 2e-13, 1e-13)


BINARY = special.iv, special.ive, special.kv, special.kve, special.gammainc, special.gammaincc
UNARY = special.i0, special.i1, special.i0e, special.i1e, np.tanh, np.arctan, np.cos, np.square


def by_ufuncs(a, x):
    incomplete = special.betainc(a, 2.5, x), special.betaincc(2.5, a, x)
    others = np.where(x > 1, a, np.maximum(x, 0.5)), np.clip(x, 0, 1)
    return *(f(a, x) for f in BINARY), *(f(x) for f in UNARY), *incomplete, *others


def test_the_functions_of_numpy_and_scipy_act_on_traced_values(target):
    a, x = np.array(list(itertools.product([-3, -2.5, 1, 4.5, NAN], [-2, 0.3, 0.99, 50, NAN]))).T
    for found, expected in zip(evaluate(by_ufuncs, put(a), put(x)), by_ufuncs(a, x), strict=True):
        assert_close(found, expected, 1e-13)


def ends(order, x):
    by_x = slope(lambda own: formula.bessel_i(order, own), x)
    return formula.bessel_i(order, x), formula.bessel_k(order, x), by_x


@pytest.mark.not_simulated
def test_the_ends(target):
    first, second, slopes = evaluate(ends, put([0.0, 1, 2, 0.5]), put([0, 0, 0, INF]))
    assert_same(first, [1, 0, 0, INF])
    assert_same(second, [INF, INF, INF, 0])
    assert_same(slopes[:3], [0, 0.5, 0])
