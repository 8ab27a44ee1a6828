"""Gradients of a transformed distribution of vectors, through its base and every bijector."""

import mpmath
import numpy as np
import pytest

import probops as po
from probops import bijectors, linalg
from probops.objects.trees import within
from tests.catalog.bijectors import BIJECTORS
from tests.catalog.operators import low_rank
from tests.catalog.values import N, Values
from tests.linalg.precise import assert_gradients, exp, inverse, logdet, part
from tests.support import assert_close, few_on_the_stand_in, get, put

Transformed = po.TransformedDistribution
log = np.frompyfunc(mpmath.log, 1, 1)

# Each map, its inverse, and the map's slope.
ELEMENTWISE = {
    "Exp": lambda: (exp, log, exp),
    "Log": lambda: (log, exp, lambda x: 1 / x),
    "Softplus": lambda: (
        lambda x: log(1 + exp(x)),
        lambda y: log(exp(y) - 1),
        lambda x: 1 / (1 + exp(-x)),
    ),
    "Sigmoid": lambda: (
        lambda x: 1 / (1 + exp(-x)),
        lambda y: log(y / (1 - y)),
        lambda x: 1 / (2 + exp(x) + exp(-x)),
    ),
    "Tanh": lambda: (
        lambda x: 1 - 2 / (exp(2 * x) + 1),
        lambda y: log((1 + y) / (1 - y)) / 2,
        lambda x: 4 / (exp(x) + exp(-x)) ** 2,
    ),
    "Power": lambda power: (
        lambda x: x**power,
        lambda y: y ** (1 / power),
        lambda x: power * x ** (power - 1),
    ),
    "Shift": lambda shift: (lambda x: x + shift, lambda y: y - shift, lambda x: x * 0 + 1),
    "Scale": lambda scale: (lambda x: x * scale, lambda y: y / scale, lambda x: x * 0 + scale),
}


def inside(path, values):
    return {key: values[f"{path}.{key}"] for key in within(path, values)}


def mapped(bijector, values, x, is_inverse):
    """The image of vectors, and the log determinants."""
    match type(bijector).__name__:
        case "Invert":
            return mapped(bijector.bijector, inside("bijector", values), x, not is_inverse)
        case "Chain":
            total = 0
            for i, member in list(enumerate(bijector.bijectors))[:: 1 if is_inverse else -1]:
                x, terms = mapped(member, inside(f"bijectors.{i}", values), x, is_inverse)
                total = total + terms
            return x, total
        case "ScaleMatvec":
            matrix = part(bijector.operator, values, "operator")
            matrix = inverse(matrix) if is_inverse else matrix
            return (matrix @ x[..., None])[..., 0], logdet(matrix)
    forward, backward, slope = ELEMENTWISE[type(bijector).__name__](**values)
    image = backward(x) if is_inverse else forward(x)
    terms = log(abs(slope(image if is_inverse else x))).sum(axis=-1)
    return image, -terms if is_inverse else terms


def log_density(model, values, y):
    """Of vectors."""
    if isinstance(model, Transformed):
        x, terms = mapped(model.bijector, inside("bijector", values), y, True)
        return log_density(model.distribution, inside("distribution", values), x) + terms
    if isinstance(model, po.Exponential):
        return (log(values["rate"] + 0 * y) - values["rate"] * y).sum(axis=-1)
    cov, d = part(model.cov, values, "cov"), (y - values["loc"])[..., None]
    return -((d.mT @ inverse(cov) @ d)[..., 0, 0] + logdet(cov) + N * np.log(2 * np.pi)) / 2


def check(model, tolerance=1e-10):
    y = get(model.sample(3, rng=0))
    weights = np.array([2, 0, 0.5], y.dtype).reshape(3, *(1,) * len(model.batch_shape))
    arrays = {**model.parameters, "x": y[::2]}
    y[1] = np.nan
    value, gradients = model.value_and_grad(put(y), wrt=list(arrays), weights=put(weights))
    assert all(gradient.dtype == y.dtype for gradient in gradients.values())
    assert not get(gradients["x"])[1].any()
    for key in arrays:
        alone = model.value_and_grad(put(y), wrt=[key], weights=put(weights))[1]
        assert_close(alone[key], gradients[key], tolerance)
    spread = weights[::2][(..., *(None,) * (len(model.event_shape) - 1))]
    expected = assert_gradients(
        {**gradients, "x": gradients["x"][::2]},
        lambda values: (spread * log_density(model, values, values["x"])).sum(),
        arrays,
        tolerance,
    )
    assert_close(value, expected, tolerance)


def entries(v, name):
    """Vectors that every bijector in the catalog can take."""
    positive = Transformed(po.Exponential(v(1, 2)), bijectors.Shift(v(0, 1, N)), event_shape=[N])
    return Transformed(positive, bijectors.Sigmoid()) if name == "Invert" else positive


def dependent(v, name):
    base = po.MultivariateNormal(v(-1, 1, N), low_rank(v))
    needs_a_range = name in ("Log", "Power", "Invert")
    return Transformed(base, bijectors.Sigmoid()) if needs_a_range else base


@pytest.mark.sampled(13)
@pytest.mark.parametrize("base", [entries, dependent])
@few_on_the_stand_in("name", BIJECTORS, keep=["Chain, of vectors"])
def test_every_bijector(name, base):
    check(Transformed(base(Values(), name), BIJECTORS[name](Values())))


@pytest.mark.parametrize("name", ["ScaleMatvec", "Invert, of vectors", "Chain, of vectors"])
@pytest.mark.not_simulated
@pytest.mark.parametrize("is_inverted", [False, True])
def test_batches_of_vector_bijectors(name, is_inverted):
    bijector, base = BIJECTORS[name](Values((2,))), dependent(Values((3, 1)), name)
    if is_inverted:
        base, bijector = (
            Transformed(base, BIJECTORS[name](Values((2,)))),
            bijectors.Invert(bijector),
        )
    check(Transformed(base, bijector, validate=False))


@pytest.mark.not_simulated
def test_copies_and_borrowed_axes():
    v = Values()
    matvec, scale = bijectors.ScaleMatvec(v.dominant()), bijectors.Scale(v(1, 2, N))
    check(Transformed(po.Exponential(v(1, 2, 2, N)), matvec))
    check(Transformed(po.Exponential(v(1, 2)), matvec, batch_shape=[2], event_shape=[2, N]))
    check(Transformed(po.Exponential(v(1, 2)), scale, batch_shape=[2], event_shape=[N]))
    x, rates = v(1, 2, 2, N), v(1, 2, 2)
    for bijector in bijectors.Scale(1), bijectors.ScaleMatvec(linalg.Identity(N)):
        model = Transformed(po.Exponential(rates), bijector, event_shape=[N])
        assert_close(model.value_and_grad(x)[1]["distribution.rate"], N / rates - x.sum(axis=-1))


@pytest.mark.not_simulated
def test_float32():
    v = Values(dtype="float32")
    check(Transformed(dependent(v, ""), BIJECTORS["Chain, of vectors"](v)), 2e-4)


def test_a_vector_outside_the_support_adds_nothing():
    model = Transformed(dependent(Values(), ""), bijectors.Exp())
    value, gradients = model.value_and_grad(put([[1.0, 2, 3, 4], [1, -2, 3, 4]]))
    assert value == -np.inf
    for key, expected in model.value_and_grad(put([1.0, 2, 3, 4]))[1].items():
        assert_close(gradients[key], expected)
