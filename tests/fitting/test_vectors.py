"""The families with event axes, against the general fit from a start far away."""

import numpy as np
import pytest

import probops as po
from tests.support import assert_close, few_on_the_stand_in, get, put

COV = [[2, 1], [1, 3]]
CASES = {
    "Categorical": (po.Categorical([0.2, 0.5, 0.3]), po.Categorical([0.8, 0.1, 0.1])),
    "Multinomial": (po.Multinomial(9, [0.2, 0.5, 0.3]), po.Multinomial(9, [0.8, 0.1, 0.1])),
    "Dirichlet": (po.Dirichlet([0.5, 2, 7]), po.Dirichlet([1, 1, 1])),
    "MultivariateNormal": (
        po.MultivariateNormal([5, 9], COV),
        po.MultivariateNormal([0, 0], [[1, 0], [0, 1]]),
    ),
    "MultivariateStudentT": (
        po.MultivariateStudentT(3, [5, 9], COV),
        po.MultivariateStudentT(9, [0, 0], [[1, 0], [0, 1]]),
    ),
    "Wishart": (po.Wishart(5, COV), po.Wishart(2, [[1, 0], [0, 1]])),
}


@few_on_the_stand_in("name", CASES, keep=["Categorical", "MultivariateNormal"])
def test_a_batch_of_fits_is_each_members_maximum(name):
    truth, start = CASES[name]
    x, weights = put(truth.sample((2, 150), rng=0)), put(np.arange(150) % 3)
    batch, alone = type(truth).fit(x, weights=weights, axis=1), po.fit(start, x[1], weights=weights)
    assert get(batch.converged).all()
    assert_close(batch.bic[1], alone.bic, 1e-11)
    for key in set(alone.parameters) - {"total_count"}:
        assert_close(batch.parameters[key][1], alone.parameters[key], 1e-6)
        assert_close(batch.stderr[key][1], alone.stderr[key], 1e-5)


@pytest.mark.not_simulated
def test_a_fixed_centre():
    x = np.random.default_rng(0).normal(1, 1, (50, 3))
    result = po.MultivariateNormal.fit(put(x), fixed={"loc": 0})
    assert_close(result.parameters["cov"], x.T @ x / 50, 1e-7)
    assert result.df == 6


@pytest.mark.not_simulated
def test_a_fixed_operator():
    x = np.random.default_rng(0).normal(1, 1, (50, 2))
    result = po.MultivariateNormal.fit(put(x), fixed={"cov": po.linalg.Diag([1, 4])})
    assert_close(result.parameters["loc"], x.mean(axis=0), 1e-7)
    assert_close(result.stderr["loc"], np.sqrt([1 / 50, 4 / 50]), 1e-6)
    assert result.fixed == ("cov.diag",)


@pytest.mark.not_simulated
def test_multinomial_regression_takes_the_first_category_for_reference():
    rng = np.random.default_rng(0)
    design = np.c_[np.ones(300), rng.normal(size=300)]
    y = po.Categorical(logits=design @ [[0, 1, 0], [0, 1, -1]]).sample(rng=1)
    result = po.fit(po.Categorical(logits=[0, 0, 0]), put(y), covariates={"logits": put(design)})
    assert (result.converged, result.df) == (True, 4)
    assert_close(design.T @ get(result.distribution.probs), design.T @ np.eye(3)[y], 1e-7)
    assert not get(result.parameters["logits"])[:, 0].any()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: po.MultivariateNormal.fit(put([[1, 2], [2, 4], [3, 6]])), ValueError, "collinear"),
        (
            lambda: po.MultivariateNormal.fit(put([[1, np.nan]] * 3)),
            ValueError,
            r"x\[0, 1\] is nan",
        ),
        (lambda: po.MultivariateNormal.fit(put(np.eye(3)), axis=1), po.ShapeError, "of the event"),
        (lambda: po.Dirichlet.fit(put(np.eye(3)), axis=None), TypeError, "the one axis"),
        (lambda: po.Categorical.fit(put([0, -1])), ValueError, r"x\[1\] is -1, outside"),
        (lambda: po.Categorical.fit(put([0, 10**12])), ValueError, "number the categories"),
        (lambda: po.Dirichlet.fit(put([[0.5, 0.6], [0.2, 0.8]])), ValueError, r"x\[0\] .* outside"),
        (lambda: po.Mixture.fit(put([1, 2])), NotImplementedError, "po.fit"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("x", [[[1.0, 5.0]], [[1.0, 2.0], [2.0, 4.0], [6.0, 12.0]]])
def test_a_known_covariance_needs_no_spread_in_the_data(x):
    result = po.MultivariateNormal.fit(put(x), fixed={"cov": put(COV, float)})
    assert_close(result.parameters["loc"], np.mean(x, axis=0), 1e-7)
    assert_close(result.stderr["loc"], np.sqrt(np.diag(COV) / len(x)), 1e-6)


def test_a_row_of_no_weight_leaves_a_common_total_count():
    result = po.Multinomial.fit(put([[9, 9], [1, 2], [3, 0]]), weights=put([0, 1, 1]))
    assert get(result.parameters["total_count"]).tolist() == 3
    assert_close(result.parameters["probs"], [2 / 3, 1 / 3])


@pytest.mark.parametrize("weights", [None, [0] + [1] * 49])
def test_a_constant_column_is_refused_though_its_mean_rounds(weights):
    x = np.c_[np.random.default_rng(0).normal(size=50), np.full(50, 0.1)]
    with pytest.raises(ValueError, match="constant"):
        po.MultivariateNormal.fit(put(x), weights=weights)


@pytest.mark.not_simulated
def test_a_far_outlier_does_not_make_heavy_tailed_data_collinear():
    x = np.random.default_rng(0).normal(size=(60, 2))
    x[0] = 1e9
    result = po.MultivariateStudentT.fit(put(x))
    assert result.converged
    general = po.fit(po.MultivariateStudentT(1, [0, 0], [[1, 0], [0, 1]]), put(x))
    assert_close(result.log_likelihood, general.log_likelihood, 1e-9)


def test_a_known_mean_needs_no_more_rows_than_columns():
    x = np.array([[1.0, 2.0], [3.0, 1.0]])
    result = po.MultivariateNormal.fit(put(x), fixed={"loc": [0, 0]})
    assert_close(result.parameters["cov"], x.T @ x / 2, 1e-6)


@pytest.mark.parametrize("family", [po.MultivariateNormal, po.Dirichlet])
def test_a_subclass_fits_as_its_family_does(family):
    class Plain(family):
        pass

    class Renamed(family):
        def __init__(self, size):
            super().__init__(*[np.ones(size), np.eye(size)][: 1 + (family is not po.Dirichlet)])

    x = po.Dirichlet(put([2.0, 3, 4])).sample(30, rng=0)
    x = x if family is po.Dirichlet else x[:, :2]
    for cls in (Plain, Renamed):
        result = cls.fit(x)
        assert type(result.distribution) is cls
        assert_close(result.log_likelihood, family.fit(x).log_likelihood)
