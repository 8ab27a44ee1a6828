import mpmath as mp
import numpy as np
import pytest

from probops.formula.graph import apply
from probops.formula.primitives import PRIMITIVES
from probops.kernels import evaluate
from tests.support import assert_close, get, put

RNG = np.random.default_rng(0)
SIGNED = RNG.choice([-1, 1], 1000)
WIDE, SMALL = np.exp(RNG.uniform(-744, 709, 1000)), SIGNED * np.exp(RNG.uniform(-45, 0, 1000))
NEAR = np.linspace(-0.1, 0.1, 1000)  # Where a table's entry and its correction cancel.
EDGES = np.array(
    [
        0,
        5e-324,
        1e-310,
        0.5,
        1,
        2,
        709.78,
        709.79,
        745.1,
        745.2,
        2.0**52 - 0.5,
        1.7e308,
        np.inf,
        np.nan,
    ]
)
EDGES = np.concatenate([EDGES, -EDGES])
CASES = {
    "exp": (mp.exp, [np.r_[RNG.uniform(-745, 709, 2000), SMALL]]),
    "expm1": (mp.expm1, [np.r_[RNG.uniform(-45, 709, 1000), RNG.uniform(-2, 2, 2000), SMALL]]),
    "log": (mp.log, [np.r_[WIDE, 1 + SMALL / 2, RNG.uniform(0.5, 2, 1000), 1 + NEAR]]),
    "log1p": (mp.log1p, [np.r_[WIDE, SMALL, RNG.uniform(-1, 2, 2000), NEAR]]),
    "pow": (
        mp.power,
        [
            np.r_[WIDE, RNG.uniform(0.5, 2, 1000)],
            np.r_[SMALL * 0.9, RNG.uniform(-1000, 1000, 1000)],
        ],
    ),
}
FUNCTIONS = {
    op: lambda *args, op=op: (apply(op, *args),) for op in [*CASES, "floor", "product_error"]
}


@pytest.mark.parametrize("op", CASES)
def test_within_two_ulp_of_mpmath(op, each_machine):
    exact, args = CASES[op]
    got = get(evaluate(FUNCTIONS[op], *map(put, args))[0])
    with mp.workdps(40):
        errors = [
            abs(y - exact(*map(mp.mpf, x))) / np.spacing(abs(y))
            for y, *x in zip(got.tolist(), *args, strict=True)
        ]
    assert max(errors) <= 2


@pytest.mark.parametrize("op", [*CASES, "floor"])
def test_limits_and_signed_zeros_are_numpys(op, each_machine):
    args = [EDGES[:, None], EDGES] if op == "pow" else [EDGES]
    got = get(evaluate(FUNCTIONS[op], *map(put, args))[0])
    with np.errstate(all="ignore"):
        expected = PRIMITIVES[op].evaluate(*args)
    assert_close(got, expected, rtol=1e-15, atol=5e-324)
    assert (np.signbit(got) == np.signbit(expected))[expected == 0].all()


def test_product_error_is_exact(each_machine, target):
    a, b = RNG.normal(size=(2, 100))
    with mp.workdps(40):
        expected = [float(mp.mpf(x) * y - x * y) for x, y in zip(a, b, strict=True)]
    assert_close(evaluate(FUNCTIONS["product_error"], put(a), put(b))[0], expected, rtol=0)
