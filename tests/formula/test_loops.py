import numpy as np
import pytest

import probops as po
from probops import Spec, linalg
from probops.formula import where
from probops.kernels import evaluate
from tests.support import assert_same, get, put


def collatz_steps(n):
    return 0 if n == 1 else 1 + collatz_steps(3 * n + 1 if n % 2 else n // 2)


def collatz(n, steps):
    return (n % 2) * (3 * n + 1) + (1 - n % 2) * (n // 2), steps + 1


def test_members_finish_separately():
    start = np.arange(1, 29).reshape(4, 7)
    final, steps = po.while_loop(lambda n, _: n != 1, collatz, (put(start), 0 * put(start)))
    assert_same(steps, np.vectorize(collatz_steps)(start))
    assert_same(final, np.ones((4, 7)))
    assert steps.dtype == np.int64


def test_a_member_is_a_leading_axis_and_a_counter_is_shared():
    start = put([[1, 1], [50, 60]], "f4")

    def double(turn, x):
        x *= 2
        return turn + 1, x

    turns, x = po.while_loop(lambda _, x: x.sum(axis=-1) < 200, double, [0, start])
    assert (turns, x.dtype) == (7, np.float32)
    assert_same(x, [[128, 128], [100, 120]])
    assert_same(start, [[1, 1], [50, 60]])


def test_a_finished_member_stays_so():
    _, x = po.while_loop(lambda i, x: x != i, lambda i, x: (i + 1, x - 1), (0, put([0, 4])))
    assert_same(x, [0, 2])


def test_maximum_iterations_and_watch():
    def grow(i, x):
        return i + 1, (put([1.0, 1.0]) if x.size == 1 else put(np.append(get(x), 1)))

    options = {"maximum_iterations": 2, "shape_invariants": [[], [None]], "watch": True}
    final, (turns, values) = po.while_loop(lambda *_: True, grow, (0, put([1.0])), **options)
    assert_same(turns, [0, 1, 2])
    assert [value.shape for value in values] == [(1,), (2,), (3,)]
    assert final[0] == 2
    assert po.while_loop(lambda i: True, lambda i: i + 1, [5], maximum_iterations=0) == (5,)
    assert po.while_loop(lambda x: x < 1, lambda x: x + 1, [put(np.zeros(0))])[0].shape == (0,)


def test_specs():
    op = linalg.Dense(Spec(["b", "n", "n"], "f4"))

    def power(i, v):
        return i + 1, op.matvec(v) / (i + 1)

    start = 0, Spec(["b", "n"], "f4")
    for cond in (lambda i, v: i < 9, lambda i, v: abs(v).max(-1) > 1, lambda i, v: bool(v.any())):
        assert po.while_loop(cond, power, start) == (Spec([], int), start[1])
    real_start = 0, np.zeros(3)
    final = po.while_loop(lambda i, x: x < [0, 1, 1], lambda i, x: (i, x + Spec([3])), real_start)
    assert final == (Spec([], int), Spec([3]))
    with pytest.raises(po.ShapeError, match=r"loop_vars\[1\] takes on shape \('b', 'n'\)"):
        po.while_loop(lambda i, v: True, power, (0, Spec(["n"])))
    final, history = po.while_loop(
        lambda x: True,
        lambda x: np.concatenate([x, x]),
        [Spec([2])],
        shape_invariants=[[None]],
        watch=True,
    )
    assert (final, history) == ((Spec([None]),), (Spec([None, None]),))
    with pytest.raises(po.ShapeError, match="invariant"):
        po.while_loop(lambda x: True, lambda x: Spec([None]), [Spec([2])])


def doublings(x):
    return po.while_loop(
        lambda x, n: x < 100,
        lambda x, n: (2 * x, where(x > 0, n + 1, n)),
        (x, 0),
        maximum_iterations=5,
    )


def test_inside_a_formula(target):
    x, n = evaluate(doublings, put([1.0, 30.0, 200.0]))
    assert_same(x, [32, 120, 200])
    assert_same(n, [5, 2, 0])
    for options in ({}, {"maximum_iterations": 2, "watch": True}):
        with pytest.raises(ValueError, match="inside a formula"):
            evaluate(
                lambda x, o=options: po.while_loop(lambda n: n < x, lambda n: n + 1, [0], **o), x
            )


@pytest.mark.parametrize(
    ("cond", "body", "options", "error", "message"),
    [
        (lambda x: True, lambda x: x[:1], {}, po.ShapeError, r"takes on shape \(1, 3\)"),
        (
            lambda x: True,
            lambda x: x[:1],
            {"shape_invariants": [["n", 3]]},
            po.ShapeError,
            "invariant",
        ),
        (lambda x: True, lambda x: x, {"shape_invariants": [[3, None]]}, po.ShapeError, "starts"),
        (lambda x: True, lambda x: x, {"shape_invariants": [["n", "n"]]}, po.ShapeError, "'n'"),
        (lambda x: True, lambda x: x, {"shape_invariants": []}, ValueError, "one shape"),
        (lambda x: x[0] > 0, lambda x: x, {}, po.ShapeError, "cond"),
        (
            lambda x: x[:, 0] > 0,
            lambda x: x[:, :1],
            {"shape_invariants": [None]},
            po.ShapeError,
            "finished",
        ),
        (lambda x: x, lambda x: x, {}, TypeError, "booleans"),
        (lambda x: True, lambda x: (x, x), {}, TypeError, "each of the 1"),
        (lambda x: True, lambda x: x, {"maximum_iterations": -1}, ValueError, "negative"),
    ],
)
def test_errors(cond, body, options, error, message):
    with pytest.raises(error, match=message):
        po.while_loop(cond, body, [put(np.arange(6.0).reshape(2, 3))], **options)


def test_the_dtypes_of_specs_are_those_after_many_turns():
    start = Spec([3], "float32"), Spec([3], "float32"), Spec([3])
    final = po.while_loop(lambda x, y, z: x < 1, lambda x, y, z: (x + y, y + z, z), start)
    assert final == (Spec([3]),) * 3
