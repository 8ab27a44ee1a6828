"""`value_and_grad` of the multivariate families, against differences of the dense formula."""

import mpmath
import numpy as np
import pytest

import probops as po
from tests.catalog.operators import DEFINITE_OPERATORS, OPERATORS, OTHER_OPERATORS
from tests.catalog.values import Values
from tests.linalg.precise import assert_gradients, eliminate, inverse, part
from tests.support import assert_close, get, put


def log_density(matrix, deviation, df):
    solution, logdet = eliminate(matrix, deviation[:, None])
    distance, half = deviation @ solution[:, 0], mpmath.mpf(len(deviation)) / 2
    if df == mpmath.inf:
        return -(distance + logdet) / 2 - half * mpmath.log(2 * mpmath.pi)
    ratio = mpmath.loggamma(df / 2 + half) - mpmath.loggamma(df / 2)
    decay = (df / 2 + half) * mpmath.log1p(distance / df)
    return ratio - half * mpmath.log(df * mpmath.pi) - logdet / 2 - decay


def likelihood(model, values, weights):
    """Of the entries that are not NaN."""
    form = model._form
    matrix = part(getattr(model, form), values, form)
    matrix = inverse(matrix) if form == "precision" else matrix
    matrix = matrix @ matrix.mT if form == "scale" else matrix
    deviations, df = values["x"] - values["loc"], values.get("df", np.array(mpmath.inf))
    shape = np.broadcast_shapes(deviations.shape[:-1], matrix.shape[:-2], df.shape, weights.shape)
    total = 0
    for i in np.ndindex(shape):
        deviation = np.broadcast_to(deviations, shape + deviations.shape[-1:])[i]
        seen = np.flatnonzero([not mpmath.isnan(entry) for entry in deviation])
        weight = np.broadcast_to(weights, shape)[i]
        if weight and len(seen):
            block = np.broadcast_to(matrix, shape + matrix.shape[-2:])[i][np.ix_(seen, seen)]
            total += weight * log_density(block, deviation[seen], np.broadcast_to(df, shape)[i])
    return total


@np.errstate(invalid="ignore")
def check(model, x, weights=1.0, missing="marginalize", tolerance=1e-10, **options):
    arrays, weights = {**model.parameters, "x": x}, np.asarray(weights)
    axes = tuple(range(max(x.ndim - 1, len(model.batch_shape), weights.ndim)))
    value, gradients = model.value_and_grad(
        put(x), wrt=list(arrays), weights=put(weights, x.dtype), axis=axes, missing=missing
    )
    assert list(gradients) == list(arrays)
    assert all(array.dtype == x.dtype for array in (value, *gradients.values()))
    assert (get(gradients["x"])[np.isnan(x)] == 0).all()
    expected = assert_gradients(
        gradients, lambda v: likelihood(model, v, weights), arrays, tolerance, **options
    )
    assert_close(value, expected, tolerance)
    return {key: get(gradient) for key, gradient in gradients.items()}


def normal(form):
    return lambda v, op: po.MultivariateNormal(v(-1, 1, op.shape[-2]), **{form: op})


def student(form):
    return lambda v, op: po.MultivariateStudentT(v(2, 9), v(-1, 1, op.shape[-2]), **{form: op})


MODELS = {
    "cov": normal("cov"),
    "precision": normal("precision"),
    "scale": normal("scale"),
    "t, dispersion": student("dispersion"),
    "t, scale": student("scale"),
}
WIDE = ["Dense, wide", "BlockRow", "Kronecker, wide", "Toeplitz, wide", "KernelMatrix, two sets"]
CASES = [
    (form, name)
    for form in MODELS
    for name in OPERATORS
    if name in DEFINITE_OPERATORS
    or ("scale" in form and (name not in OTHER_OPERATORS or name in WIDE))
]


@pytest.mark.parametrize("has_gaps", [False, True], ids=["complete", "gaps"])
@pytest.mark.parametrize(("form", "name"), CASES)
def test_every_operator(form, name, has_gaps):
    values = Values((), (2,)) if has_gaps == ("t," in form) else Values()
    model = MODELS[form](Values(), OPERATORS[name](values))
    x = np.random.default_rng(3).normal(size=(2, 1, model.event_shape[0]))
    x[1, 0, 1] = np.nan if has_gaps else 1
    check(model, x, [[0.5], [2]])
