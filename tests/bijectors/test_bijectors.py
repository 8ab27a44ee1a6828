import mpmath as mp
import numpy as np
import pytest

import probops as po
from probops import bijectors, linalg
from tests.catalog.bijectors import BIJECTORS
from tests.catalog.values import N, Values
from tests.support import assert_close, assert_same, get, put

every_bijector = pytest.mark.parametrize("factory", BIJECTORS.values(), ids=BIJECTORS)
METHODS = ["forward", "inverse", "forward_log_det_jacobian", "inverse_log_det_jacobian"]


@every_bijector
def test_inverses_and_jacobians(factory, target):
    bijector = factory(Values((3,)))
    size = N if bijector.event_ndims else 1
    x = np.random.default_rng(0).uniform(0.1, 0.9, (5, 3, N)[: 2 + bijector.event_ndims])
    y = bijector.forward(put(x))
    assert_close(bijector.inverse(y), x)

    steps = 1e-6 * (np.eye(N) if bijector.event_ndims else np.ones(1))
    columns = [
        get(bijector.forward(put(x + h)) - bijector.forward(put(x - h))) / 2e-6 for h in steps
    ]
    expected = np.linalg.slogdet(np.stack(columns, -1).reshape(5, 3, size, size))[1]
    assert_close(bijector.forward_log_det_jacobian(put(x)), expected, atol=1e-7)
    assert_close(bijector.inverse_log_det_jacobian(y), -expected, atol=1e-7)


@every_bijector
@pytest.mark.parametrize(
    ("batch", "leading"), [((), ()), ((3,), ()), ((3,), (2, 1)), ((0,), (1,)), ((), (0,))]
)
def test_result_shapes_and_dtypes(factory, batch, leading):
    bijector = factory(Values(batch, dtype="float32"))
    event, shape = (
        (N,) * bijector.event_ndims,
        np.broadcast_shapes(tuple(bijector.batch_shape), leading),
    )
    for method in METHODS:
        result = getattr(bijector, method)(put(np.full(leading + event, 0.5), "float32"))
        assert (result.shape, result.dtype) == (shape + event * (method in METHODS[:2]), "float32")


@pytest.mark.parametrize(
    ("bijector", "exact"),
    [
        (bijectors.Softplus(), lambda x: mp.log1p(mp.exp(x))),
        (bijectors.Sigmoid(), lambda x: 1 / (1 + mp.exp(-x))),
        (bijectors.Tanh(), mp.tanh),
        (bijectors.Power(3), lambda x: x**3),
    ],
)
def test_accuracy_far_out(bijector, exact, target):
    x = [-300, -30, -1, -1e-9, 1e-20, 0.7, 30, 300]
    with mp.workdps(400):
        y = [float(exact(mp.mpf(point))) for point in x]
        log_slopes = [float(mp.log(mp.diff(exact, mp.mpf(point)))) for point in x]
    assert_close(bijector.forward(put(x)), y, 1e-15)
    assert_close(bijector.forward_log_det_jacobian(put(x)), log_slopes, 2e-15)


def test_outside_the_domain_is_nan():
    for bijector in (
        bijectors.Exp(),
        bijectors.Softplus(),
        bijectors.Sigmoid(),
        bijectors.Tanh(),
        bijectors.Power(2),
    ):
        assert np.isnan(get(bijector.inverse(put(-2.0))))
        assert np.isnan(get(bijector.inverse_log_det_jacobian(put(-2.0))))
    assert np.isnan(get(bijectors.Scale(0, validate=False).forward(put(1.0))))


def test_a_chain_may_hold_one_bijector_twice():
    matrix, x = np.array([[2.0, 1.0], [0.0, 3.0]]), np.array([0.3, 0.2])
    linear = bijectors.ScaleMatvec(put(matrix))
    chain = bijectors.Chain([linear, bijectors.Exp(), linear])
    expected = np.linalg.slogdet(matrix * np.exp(matrix @ x) @ matrix)[1]
    assert_close(chain.forward_log_det_jacobian(put(x)), expected)
    assert_close(chain.inverse_log_det_jacobian(chain.forward(put(x))), -expected)


def test_an_empty_chain_is_the_identity():
    assert_same(bijectors.Chain([]).forward(put([1.0, 2.0])), [1, 2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: bijectors.Scale([1, 0]), ValueError, r"scale\[1\] is 0"),
        (lambda: bijectors.Power(0), ValueError, "power"),
        (lambda: bijectors.Chain([bijectors.Exp]), TypeError, r"bijectors\[0\]"),
        (lambda: bijectors.Invert(np.exp), TypeError, "bijector"),
        (lambda: bijectors.ScaleMatvec([[1, 2]]), po.ShapeError, "operator .* must be square"),
        (
            lambda: bijectors.ScaleMatvec(np.eye(2)).forward([1]),
            po.ShapeError,
            r"x \(1,\)",
        ),
        (
            lambda: bijectors.Chain([bijectors.Shift([1, 2, 3]), bijectors.ScaleMatvec(np.eye(2))]),
            po.ShapeError,
            "Shift",
        ),
        (
            lambda: bijectors.ScaleMatvec(linalg.Diag([[1], [0]])).inverse([1]),
            np.linalg.LinAlgError,
            r"\(1,\)",
        ),
    ],
)
def test_errors_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()
