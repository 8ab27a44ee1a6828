"""What `jit` and `value_and_grad` take and give, and how they nest and pickle."""

import copy
import functools
import pickle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse

import probops as po
from probops.kernels.llvm import machine
from tests.support import assert_close, assert_same, get, put, put_sparse

X = np.array([0.5, -1.25, 2.0])


class Pair(NamedTuple):
    first: Any
    second: Any


def squares(x):
    return (x * x).sum()


@po.value_and_grad
def decorated(x):
    """Its own words."""
    return (x**3).sum()


def grad(f):
    return lambda x: po.value_and_grad(f)(x)[1]


def test_trees_of_arguments_and_results(target):
    def f(tree, *, label, scale=1):
        a, (b, c) = tree["a"], tree["rest"]
        return {label: [a * scale, Pair(b.first + c, b.second)], "fixed": (2, X, ())}

    compiled = po.jit(f)
    for label, scale in ("x", 2), ("y", 3), ("y", 4):
        found = compiled({"a": put(X), "rest": [Pair(1.5, None), put(X)]}, label=label, scale=scale)
        assert list(found) == [label, "fixed"]
        assert (type(found[label]), found[label][1].second, found["fixed"][2]) == (list, None, ())
        assert_same(found[label][0], scale * X)
        assert_same(found[label][1].first, 1.5 + X)
        assert_same(found["fixed"][1], X)
    assert po.jit(lambda: None)() is None


def test_objects_go_in_and_come_out(target):
    wider = po.jit(lambda dist, by: po.Normal(dist.mean(), by * np.sqrt(dist.variance())))
    for scale in 1, 3:
        assert_close(
            wider(po.Normal(put(X), scale), 2.0).log_prob(1), po.Normal(X, 2 * scale).log_prob(1)
        )
    _, gradient = po.value_and_grad(lambda d: d.log_prob(1).sum())(po.Normal(put(X), 1))
    assert_close(gradient["loc"], 1 - X)
    assert_close(gradient["scale"], ((1 - X) ** 2 - 1).sum())


def test_a_gradient_has_the_structure_of_its_argument(target):
    def f(tree):
        return squares(tree["a"]) * tree["b"].first + tree["c"][0].sum()

    tree = {"a": put(X), "b": Pair(2, None), "c": [put(X, "float32"), put(np.ones((2, 0)))]}
    _, found = po.value_and_grad(f)(tree)
    assert_same(found["a"], 4 * X)
    assert found["b"] == Pair(X @ X, None)
    assert [(x.shape, x.dtype) for x in found["c"]] == [((3,), "float32"), ((2, 0), "float64")]


@pytest.mark.parametrize(
    ("argnums", "expected"),
    [
        (0, 15),
        (-1, 6),
        (np.int64(1), 10),
        ((2, 0), (6, 15)),
        ([1], (10,)),
        ((0, 0), (15, 15)),
        ((), ()),
    ],
)
def test_argnums(argnums, expected, target):
    assert po.value_and_grad(lambda a, b, c: a * b * c, argnums)(2, 3, 5.0) == (30, expected)


def test_one_array_passed_twice_is_two_arguments(target):
    f, x = po.value_and_grad(lambda a, b: a @ b), put(X)
    assert_same(f(x, x)[1], X)
    assert_same(po.jit(lambda x: f(x, x)[1])(x), X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: po.jit(3), "only a function"),
        (lambda: po.value_and_grad(squares, "x"), "argnums must be an integer"),
        (lambda: po.value_and_grad(squares, 1)(X), "argnums holds 1, but 1 arguments"),
        (lambda: po.value_and_grad(squares)(x=X), "passed by position"),
        (lambda: po.value_and_grad(np.exp)(X), r"scalar, not an array of shape \(3,\)"),
        (lambda: po.value_and_grad(lambda x: (x, x))(1.0), "scalar, not tuple"),
        (lambda: po.value_and_grad(lambda x: None)(1.0), "scalar, not NoneType"),
        (lambda: po.jit(squares)(np.exp), "functools.partial"),
        (lambda: po.jit(squares)(scipy.sparse.eye_array(2)), "Close over"),
        (lambda: po.jit(squares)(po.Spec([2])), "no values"),
        (lambda: po.jit(squares)(X + 1j), "complex"),
        (lambda: po.jit(squares)(np.array(["a"])), "an argument of squares"),
        (lambda: po.jit(lambda x: {x})(1.0), "the result of a compiled function"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "value",
    [
        *([1, 2.5, 3], [[1, 2], [3, 4]], range(3), 3, 2.5, True, np.float32(2), np.array(2.0)),
        *(np.arange(3), np.arange(3, dtype="u1"), X > 0, X.astype(">f8"), X.astype("f2")),
        *(X[::-1], np.outer(X, X + 1).T[::2], np.broadcast_to(X, (2, 3)), read_only(X.copy())),
        *(pd.Series(X, index=[7, 8, 9]), pd.DataFrame({"a": X, "b": [1, 2, 3]})),
        *(pd.Series([1, None], dtype="Int64"), np.ma.array(X, mask=[0, 1, 0]), [1.0, None]),
        np.frombuffer(b"\0" + X.tobytes(), offset=1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_kinds_of_input(value, target):
    """What is missing is NaN, as everywhere in probops."""
    if isinstance(value, np.ma.MaskedArray):
        expected = value.filled(np.nan)
    else:
        expected = np.array(value, dtype=float)
    doubled, both = po.jit(lambda x: x * 2.0), po.value_and_grad(squares)
    for _ in range(2):
        assert_same(doubled(value), 2 * expected)
        assert_same(both(value)[1], 2 * expected)


def test_python_numbers_keep_the_precision_of_arrays(target):
    f, x = po.jit(lambda x, a: x * (a // 2 + a**-1)), put(X, "float32")
    for number, dtype in (2, "float32"), (2.0, "float32"), (np.float64(2), "float64"):
        assert f(x, number).dtype == dtype
        assert_same(f(x, number), 1.5 * X)
    assert [y.dtype for y in po.value_and_grad(squares)(x)] == ["float32"] * 2


@pytest.mark.parametrize(
    "f", [lambda a, b: (a > 0) + (b != 0), lambda a, b: (a < 0) - (a > 0), lambda a, b: a**b]
)
def test_python_numbers_keep_to_the_arithmetic_of_python(f, target):
    assert po.jit(f)(2, -1) == f(2, -1)


def test_a_tree_of_traced_arrays_can_be_copied(target):
    assert_same(po.jit(lambda tree: copy.deepcopy(tree)["x"])({"x": put(X)}), X)


def test_a_list_of_parameters_may_hold_traced_arrays(target):
    _, gradient = po.value_and_grad(lambda t: po.Normal([t[0], 0.5], 1).log_prob(2).sum())(put(X))
    assert_close(gradient, [1.5, 0, 0])


def test_it_is_traced_once_for_each_shape_and_dtype():
    traces = []
    f = po.jit(lambda x: traces.append((x.shape, x.dtype)))
    for x in X, 2 * X, X[:2], X.astype("float32"), X[::-1], X[1:]:
        f(put(x))
    assert traces == [((3,), "float64"), ((2,), "float64"), ((3,), "float32")]


@pytest.mark.cpu_only
def test_what_it_closes_over_is_read_when_it_is_traced(target):
    data, series, sparse = X.copy(), pd.Series(X), scipy.sparse.csr_array(np.diag(X))

    def f(x):
        return data * x + series * x + x * series + sparse @ x

    compiled = po.jit(f)
    assert_same(compiled(X), 4 * X * X)
    data[:] = series[:] = sparse.data[:] = 0
    assert_same(compiled(X), 4 * X * X)
    assert_same(po.jit(f)(X), 0 * X)


def test_results_are_new_arrays(target):
    x, constant = put(X.copy()), put(X.copy())
    f = po.jit(lambda x: (x, x, x[::-1], constant, np.broadcast_to(x, (2, 3)), np.zeros_like(x)))
    expected = [get(y).copy() for y in f(x)]
    for _ in range(2):
        for y, own in zip(f(x), expected, strict=True):
            assert_same(y, own)
            y[...] = 7
    assert_same(x, X)
    assert_same(constant, X)


def test_augmented_assignment_leaves_the_argument_alone(target):
    def f(x):
        x += 1
        x *= x
        return x

    assert_same(po.jit(f)(x := put(X.copy())), (X + 1) ** 2)
    assert_same(x, X)


def test_constants_are_validated_and_traced_parameters_give_nan(target):
    with pytest.raises(ValueError, match="scale"):
        po.jit(lambda x: po.Normal(x, -1).log_prob(0))(put(X))
    found = po.jit(lambda x: po.Normal(0, x).log_prob(0))(put(X))
    assert_same(np.isnan(get(found)), X < 0)


@pytest.mark.parametrize(
    "branch",
    [
        np.sqrt,
        lambda x: np.log(x) * x / (x + 1.25),
        lambda x: po.Gamma(x, x).log_prob(2),
        lambda x: (np.sqrt(x)[:, None] * np.arange(30)).sum(axis=1),
        lambda x: np.log(x)[[0, 1, 2]].reshape(3, 1).max(axis=1),
        lambda x: np.stack([np.sqrt(x), x]).prod(axis=0),
        lambda x: (np.sqrt(x)[:, None] * np.ones(40) @ np.ones((40, 40)))[:, 0],
        lambda x: np.linalg.cholesky(x[:, None, None])[:, 0, 0],
        lambda x: po.scan(lambda a, b: (np.sqrt(a) * b, None), x, np.ones(3))[0],
    ],
)
def test_a_branch_that_is_not_taken_adds_no_nan(branch, target):
    _, found = po.value_and_grad(lambda x: np.where(x > 0, branch(x), 3 * x).sum())(put(X))
    slopes = (branch(abs(X) + 1e-6) - branch(abs(X) - 1e-6)) / 2e-6
    assert_close(found, np.where(X > 0, slopes, 3), 1e-7)


def test_compiled_functions_nest(target):
    inner = po.jit(squares)

    def f(x):
        value, gradient = po.value_and_grad(lambda y: inner(y * x))(x + 1)
        return value + inner(X), gradient

    value, gradient = po.jit(po.jit(f))(put(X))
    assert_close(value, squares(X * (X + 1)) + X @ X)
    assert_close(gradient, 2 * (X + 1) * X * X)


def matrix(x):
    return np.outer(x, x) + np.eye(3)


SMOOTH = {
    "maps": lambda x: (np.exp(x) * np.sin(x[::-1]) / (3 + x[[0, 0, 1]]) + (x + 3) ** x).sum(),
    "prod": lambda x: x.prod() + x.cumprod().sum(),
    "logsumexp": lambda x: np.logaddexp.reduce(x) * np.max(x + [0, 1, 0]),
    "pairs": lambda x: np.logaddexp(x[0], x[1]) + np.hypot(x[1], 1) + np.tanh(x) @ np.expm1(x),
    "densities": lambda x: po.StudentT(3 + x[0], x[1], np.exp(x[2])).log_prob([0, 1]).sum(),
    "logistic": lambda x: po.Bernoulli(logits=x).log_prob([0, 1, 1]).sum(),
    "counts": lambda x: po.Poisson(np.exp(x)).log_prob([0, 1, 4]).sum(),
    "cdf": lambda x: po.Normal(x[0], np.exp(x[1])).log_cdf(x[2]),
    "vectors": lambda x: po.MultivariateNormal(x, matrix(x)).log_prob(np.zeros(3)),
    "quadratic": lambda x: squares(po.linalg.Dense(matrix(x + 1)).solve(x)),
    "draws": lambda x: po.Gamma(2 + x[0], 2 + x[1]).sample(rng=0),
    "cholesky": lambda x: squares(
        np.linalg.cholesky(matrix(x + 1)) - np.linalg.cholesky(matrix(np.ones(3)))
    ),
    "solve": lambda x: (
        squares(np.linalg.solve(matrix(x + 1), x))
        + np.linalg.det(matrix(x))
        + np.linalg.slogdet(matrix(x))[1]
    ),
    "matmul": lambda x: squares(np.outer(np.tile(x, 4), np.ones(12)) @ np.tile(matrix(x), (4, 4))),
    "scan": lambda x: squares(po.scan(lambda a, b: (np.sin(a * x[0] + b),) * 2, x[1], x)[1]),
    "while": lambda x: squares(
        po.while_loop(
            lambda i, y: i < 2, lambda i, y: (i + 1, np.sin(y)), (0, x), maximum_iterations=4
        )[1]
    ),
}
MAY_REFUSE = {"draws", "vectors", "quadratic"}


@pytest.mark.not_simulated
@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivatives_are_right_or_refused(name):
    """At 0 many cotangents vanish, and their derivatives must not."""
    first, direction = po.value_and_grad(SMOOTH[name]), np.array([1, -2, 0.5])
    second = po.value_and_grad(lambda x: first(x)[1] @ direction)
    for x in X, 0 * X:
        try:
            _, found = second(put(x))
        except NotImplementedError:
            assert name in MAY_REFUSE
            return
        ahead, behind = (get(first(put(x + h * direction))[1]) for h in (1e-5, -1e-5))
        assert_close(found, (ahead - behind) / 2e-5, 1e-6, 1e-6)


def test_it_pickles_if_the_function_does():
    bound = po.value_and_grad(functools.partial(np.dot, X))
    for f in decorated, po.jit(squares), po.value_and_grad(po.jit(squares), (0,)), bound:
        expected = f(X)
        for other in pickle.loads(pickle.dumps(f)), copy.deepcopy(f):
            np.testing.assert_equal(other(X), expected)
    with pytest.raises((pickle.PicklingError, AttributeError)):
        pickle.dumps(po.jit(lambda x: x))


def test_it_keeps_the_name_and_the_docstring():
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Its own words.")


def test_a_method_can_be_compiled(target):
    class Line(NamedTuple):
        slope: float

        @po.jit
        def at(self, x):
            return self.slope * x

    for slope in 2.0, 3.0:
        assert_same(Line(slope).at(put(X)), slope * X)


@pytest.mark.cpu_only
def test_without_the_jit_nothing_is_compiled(monkeypatch):
    f = po.value_and_grad(SMOOTH["scan"])
    expected = np.append(*f(X))
    monkeypatch.setattr(machine.Machine, "load", None)
    with po.config(jit=False):
        assert_close(np.append(*f(X)), expected)
        assert_close(np.append(*po.value_and_grad(SMOOTH["scan"])(X)), expected)


@pytest.mark.cpu_only
def test_scipy_minimises_it():
    loss = po.value_and_grad(lambda t, y: -po.Normal(t[0], np.exp(t[1])).log_prob(y).sum())
    found = scipy.optimize.minimize(loss, [0, 0], args=(X,), jac=True)
    assert_close(found.x, [X.mean(), np.log(X.std())], 1e-5)


def test_sparse_patterns_do_not_share_a_trace():
    product = po.jit(lambda op, v: op.matvec(v))
    for matrix in np.eye(2), np.eye(2)[::-1]:
        op = po.linalg.Sparse(put_sparse(matrix))
        assert_close(product(op, put([1.0, 2.0])), matrix @ [1, 2])


@pytest.mark.parametrize("alias", [lambda y: y, lambda y: y[:1], lambda y: y.reshape(2, 1).T])
def test_a_change_in_place_through_another_name_is_refused(alias):
    def f(x):
        other = alias(y := 2 * x)
        other += 1
        return y

    with pytest.raises(TypeError, match=r"Write a = a \+ b"):
        po.jit(f)(put([1.0, 2.0]))


def test_a_change_in_place_of_an_array_with_one_name():
    def f(x):
        y, first = x.copy(), x[0]
        normal = po.Normal(y, 1)
        y += x
        y *= y
        first += 1
        return normal.log_prob(y) + x + first

    assert_close(po.jit(f)(put([1.0, 2.0])), f(np.array([1.0, 2.0])))


def test_a_root_of_a_distance_that_is_always_zero_has_no_slope():
    points = np.array([0.0, 1.0, 3.0])
    gaps = abs(points[:, None] - points)

    def total(t):
        scaled = points / t
        return np.sqrt((scaled[:, None] - scaled) ** 2).sum() + ((gaps / t) ** 0.8).sum()

    assert_close(po.value_and_grad(total)(put(1.0))[1], -gaps.sum() - 0.8 * (gaps**0.8).sum())


def test_the_gradient_of_a_product_that_underflows():
    assert_close(po.value_and_grad(np.prod)(put([1e-200, 1e-200, 1e200]))[1], [1, 1, 0])
