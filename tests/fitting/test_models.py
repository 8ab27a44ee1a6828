import numpy as np
import pytest
from scipy.optimize import linprog

import probops as po
from probops import bijectors, linalg
from tests.support import assert_close, assert_same, get, put

NAN = np.nan
slow = pytest.mark.not_simulated


def regression(size=60):
    rng = np.random.default_rng(0)
    return np.c_[np.ones(size), rng.normal(size=(size, 2))], rng


@pytest.mark.parametrize("units", [(1, 1, 1, 1), (1e9, 1, 1e-8, 1e7), (1e-9, 1, 1e8, 1)])
def test_linear_regression_is_least_squares_in_any_units(units):
    design, rng = regression()
    design[:, 1] += 1000
    y = design @ [1, 2, 3] + rng.normal(size=60)
    beta, (squares,), *_ = np.linalg.lstsq(design, y)
    errors = np.sqrt(np.linalg.inv(design.T @ design).diagonal() * squares / 60)
    result = po.fit(po.Normal(0, 1), put(y * units[0]), covariates={"loc": put(design * units[1:])})
    assert result.converged
    assert_close(get(result.parameters["loc"]) * units[1:] / units[0], beta, 1e-7)
    assert_close(get(result.stderr["loc"]) * units[1:] / units[0], errors, 1e-5)
    assert_close(result.parameters["scale"] / units[0], np.sqrt(squares / 60), 1e-7)
    assert result.distribution.batch_shape == (60,)


@slow
def test_the_log_link_and_a_column_that_repeats():
    design, rng = regression()
    y = rng.poisson(np.exp(design @ [1, 0.5, -0.5]))
    result = po.fit(po.Poisson(1), put(y), covariates={"rate": put(design[:, [0, 1, 2, 2]])})
    mean = get(result.distribution.rate)
    assert_close(design.T @ mean, design.T @ y, 1e-8)
    errors = np.sqrt(np.linalg.inv(design.T * mean @ design).diagonal())
    assert_close(result.stderr["rate"], [*errors[:2], NAN, NAN], 1e-5)
    assert (result.converged, result.df) == (True, 3)


@slow
@pytest.mark.parametrize("key", ["logits", "probs"])
@pytest.mark.parametrize("is_complete", [True, False])
def test_separation_is_not_converged(key, is_complete):
    design, rng = regression()
    y = design[:, 1] > 0
    if not is_complete:
        design[:, 1] = np.arange(60) < 3
        y = (rng.random(60) < 0.5) | (design[:, 1] > 0)
    with pytest.warns(po.ConvergenceWarning, match=f"no maximum.*{key}"):
        result = po.fit(po.Bernoulli(**{key: 0.5}), put(y), covariates={key: put(design)})
    assert not result.converged
    assert np.isnan(get(result.stderr[key])).all()


@slow
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_dense_covariance_with_weights(unit):
    rng = np.random.default_rng(0)
    x, weights = (
        rng.normal(size=(40, 3)) @ rng.normal(size=(3, 3)) * [1, unit, 1],
        rng.integers(0, 3, 40),
    )
    cov = np.cov(x.T, fweights=weights, bias=True)
    result = po.fit(po.MultivariateNormal([0, 0, 0], put(np.eye(3))), put(x), weights=put(weights))
    assert result.converged
    assert_close(result.parameters["cov"], cov, 1e-6)
    errors = np.sqrt((np.outer(cov.diagonal(), cov.diagonal()) + cov**2) / weights.sum())
    assert_close(result.stderr["cov"], errors, 1e-5)
    assert (result.df, result.nobs) == (9, weights.sum())


@slow
def test_a_saddle_is_left():
    x = np.random.default_rng(0).normal(size=(200, 4)) @ (np.eye(4) + 1)
    fits = [
        po.fit(
            po.MultivariateNormal(
                0, linalg.LowRankUpdate(linalg.Identity(4), put(np.full((4, 1), u)))
            ),
            put(x),
        )
        for u in (0.0, 1.0)
    ]
    assert_close(fits[0].log_likelihood, fits[1].log_likelihood)


@slow
def test_through_a_transform_with_gaps_and_an_unidentified_pair():
    x = np.exp(np.random.default_rng(0).normal(1, 2, 100))
    image = bijectors.Chain([bijectors.Exp(), bijectors.Shift(0)])
    model = po.TransformedDistribution(po.Normal(0, 1), image)
    result, plain = po.fit(model, put([*x, NAN]), missing="marginalize"), po.LogNormal.fit(put(x))
    assert_close(result.aic, plain.aic)
    assert_close(result.stderr["distribution.scale"], plain.stderr["scale"], 1e-6)
    assert np.isnan(get(result.stderr["distribution.loc"]))
    held = po.fit(model, put(x), fixed={"bijector.bijectors.1.shift": 3})
    assert_close(held.parameters["distribution.loc"], plain.parameters["loc"] - 3, 1e-7)


def test_the_ends_of_a_support_close_in_on_the_data():
    result = po.fit(po.Uniform([-9, -9], 9), put([[1, 2], [3, -4]]))
    assert_same(result.parameters["low"], [1, -4])
    assert (result.parameters["high"], result.df) == (3, 3)


@slow
def test_an_infinite_bound_stays_beside_a_finite_one():
    x = np.random.default_rng(0).normal(size=(30, 2))
    result = po.fit(po.TruncatedNormal(0, 1, [-np.inf, -9], np.inf), put(x))
    assert_same(result.parameters["low"], [-np.inf, x[:, 1].min()])
    assert result.df == 3


@slow
def test_a_ridge_that_is_level_is_a_maximum_of_censored_data():
    low = np.floor(np.random.default_rng(0).normal(3, 1, 50))
    data = po.CensoredData(put(low), put(np.r_[40, low[1:] + 1]))
    result = po.fit(po.TransformedDistribution(po.Normal(0, 1), bijectors.Shift(0)), data)
    assert result.converged
    assert_close(result.aic, po.Normal.fit(data).aic)
    one_cut = po.CensoredData(put([-np.inf, -np.inf, 1]), [1, 1, np.inf])
    result = po.fit(po.Normal(0, 1), one_cut)
    assert (result.converged, result.df) == (True, 1)
    assert_close(result.distribution.cdf(1), 2 / 3, 1e-7)


NORMAL = po.Normal(0, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: po.fit(NORMAL, put([1, NAN, 2])), ValueError, r"x\[1\] is nan, not a number"),
        (lambda: po.fit(po.Gamma(2, 1), put([1, -1, 2])), ValueError, r"x\[1\] is -1, outside"),
        (lambda: po.fit(NORMAL, put([1])), ValueError, "too few"),
        (lambda: po.fit(NORMAL, put([1, 1, 1])), ValueError, "constant"),
        (lambda: po.fit(NORMAL, put([1, 2]), weights=[1, NAN]), ValueError, r"weights\[1\] is nan"),
        (lambda: po.fit(NORMAL, put([1, 2]), fixed=["mu"]), ValueError, "fixed holds 'mu'"),
        (lambda: po.fit(NORMAL, put([1, 2]), fixed=["loc", "scale"]), ValueError, "nothing to fit"),
        (lambda: po.fit(NORMAL, put([1, 2]), covariates={"mu": [1, 2]}), ValueError, "holds 'mu'"),
        (lambda: po.fit(NORMAL, put([1, 2]), covariates={"loc": [1, NAN]}), ValueError, "finite"),
        (
            lambda: po.fit(NORMAL, put([1, 2]), covariates={"loc": [1, 2, 3]}),
            po.ShapeError,
            r"(?s)fit: cannot broadcast.*covariates\['loc'\]",
        ),
        (
            lambda: po.fit(NORMAL, put([[1], [2]]), covariates={"loc": [1, 2]}),
            po.ShapeError,
            "stretch",
        ),
        (lambda: po.fit(NORMAL, put([1, 2]), covariates=np.eye(2)), TypeError, "must map keys"),
        (
            lambda: po.fit(po.Normal([0, 0], 1), put([1, 2, 4]), covariates={"loc": [1, 2, 3]}),
            po.ShapeError,
            r"its start has \(2,\)",
        ),
        (lambda: po.fit(po.Dirichlet([1, 1]), put([[0.3, 0.7]] * 5)), ValueError, "constant"),
        (lambda: po.fit(NORMAL, put([1, 2]), missing="drop"), ValueError, "missing must be"),
        (lambda: po.fit(NORMAL, po.Spec([3])), TypeError, "needs values"),
        (lambda: po.fit(po.Normal, put([1, 2])), TypeError, "must be a distribution"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@slow
@pytest.mark.parametrize("seed", range(4))
def test_median_regression_is_the_linear_programs(seed):
    design, _ = regression(200)
    y = design @ [1, 2, 3] + np.random.default_rng(seed).laplace(size=200)
    least = linprog(
        np.r_[0, 0, 0, np.ones(400)],
        A_eq=np.c_[design, np.eye(200), -np.eye(200)],
        b_eq=y,
        bounds=[(None, None)] * 3 + [(0, None)] * 400,
    ).fun
    result = po.fit(po.Laplace(0, 1), put(y), covariates={"loc": put(design)})
    assert result.converged
    assert_close(result.log_likelihood, -200 * (np.log(2 * least / 200) + 1), 0, 1e-3)
    assert_close(result.stderr["loc"], np.full(3, 200**-0.5), 0.5)


@slow
@pytest.mark.parametrize(
    ("edge", "inside"),
    [
        (po.StudentT(np.inf), po.StudentT(5)),
        (po.Mixture(po.Poisson([0, 5]), [0.5, 0.5]), po.Mixture(po.Poisson([1, 5]), [0.5, 0.5])),
        (po.Mixture(po.Poisson([1, 5]), [1, 0]), po.Mixture(po.Poisson([1, 5]), [0.5, 0.5])),
    ],
)
def test_a_start_at_an_end_of_a_domain_is_left(edge, inside):
    counts = put(np.random.default_rng(0).poisson([1] * 9 + [8], (20, 10)).ravel())
    assert_close(po.fit(edge, counts).log_likelihood, po.fit(inside, counts).log_likelihood)


@slow
def test_the_rare_rows_of_a_table_of_frequencies_count():
    model, weights = po.NegativeBinomial(mu=1, concentration=1), put([1e9, 200, 10, 1])
    result = po.fit(model, put([0, 1, 2, 3]), weights=weights)
    assert result.converged
    assert_close(result.parameters["concentration"], 1.9247e-6, 1e-4)
    result = po.fit(po.Categorical([0.3, 0.3, 0.4]), put([0, 1, 2]), weights=put([1e9, 1, 5]))
    assert_close(result.parameters["probs"][1:], [1e-9, 5e-9], 1e-4)
    assert_close(result.stderr["probs"][1:], [1e-9, 5**0.5 * 1e-9], 1e-3)


@slow
def test_a_short_table_of_frequencies_is_many_observations():
    result = po.fit(po.Categorical([0.3, 0.3, 0.4]), put([0, 1]), weights=put([10, 30]))
    assert_close(result.parameters["probs"], [0.25, 0.75, 0], 1e-6)


@slow
@pytest.mark.parametrize(("model", "key"), [(NORMAL, "loc"), (po.Poisson(1), "rate")])
def test_a_group_with_no_response_is_not_identified(model, key):
    design, rng = regression()
    design[:, 2] = is_lost = np.arange(60) < 9
    y = np.where(is_lost, NAN, rng.poisson(3, 60))
    result = po.fit(model, put(y), covariates={key: put(design)}, missing="marginalize")
    rest = po.fit(model, put(y[9:]), covariates={key: put(design[9:, :2])})
    assert result.converged
    assert_close(result.bic, rest.bic)
    assert_close(result.stderr[key], [*get(rest.stderr[key]), NAN], 1e-5)


@slow
def test_a_row_that_is_all_missing_is_no_observation():
    x = np.random.default_rng(0).normal(size=(20, 2))
    x[:5] = NAN
    model = po.MultivariateNormal([0, 0], put(np.eye(2)))
    result = po.fit(model, put(x), missing="marginalize")
    assert_close(result.bic, po.MultivariateNormal.fit(put(x[5:])).bic)
    with pytest.raises(ValueError, match="too few"):
        po.fit(model, put(x[:5]), missing="marginalize")


@slow
@pytest.mark.parametrize(
    ("model", "fixed", "x"),
    [
        # Less spread than a binomial, more than any truncated normal, and half of them tied.
        (po.BetaBinomial(20, 1, 1), ["total_count"], [5, 6, 6, 7, 6, 5]),
        (po.TruncatedNormal(0, 1, 0, 1), ["low", "high"], [0.02, 0.1, 0.5, 0.8, 0.9, 0.97]),
        (po.Cauchy(1, 1), [], [0, 0, 1, 2]),
    ],
)
def test_a_ridge_that_rises_without_end_is_not_converged(model, fixed, x):
    with pytest.warns(po.ConvergenceWarning, match="no maximum"):
        assert not po.fit(model, put(x), fixed=fixed).converged
    with pytest.warns(po.ConvergenceWarning):
        result = type(model).fit(put(x), fixed={key: float(model.parameters[key]) for key in fixed})
    assert not result.converged


@slow
def test_an_endless_ridge_is_found_wherever_the_ascent_stops():
    # No truncated normal has more variance than the uniform.
    samples = np.random.default_rng(0).beta(0.3, 0.3, (25, 12))
    for x in samples[samples.var(axis=1) > 1 / 12]:
        with pytest.warns(po.ConvergenceWarning):
            po.fit(po.TruncatedNormal(0, 1, 0, 1), put(x), fixed=["low", "high"])


@slow
def test_a_curved_ridge_that_is_level_is_a_maximum():
    x = put(np.random.default_rng(0).gamma(2, 1e5, 50))
    result = po.fit(po.TransformedDistribution(po.Gamma(1, 1), bijectors.Scale(1)), x)
    assert result.converged
    assert_close(result.aic, po.Gamma.fit(x).aic)


@slow
@pytest.mark.filterwarnings("ignore:.*lost all its weight")
def test_the_logits_of_a_spare_component_do_not_run_off():
    counts = put([2, 3, 3, 4, 3, 2, 4, 3])
    result = po.fit(po.Mixture(po.Poisson([1, 9]), logits=[0, 0]), counts)
    assert_close(result.log_likelihood, po.Poisson.fit(counts).log_likelihood, 1e-9)


@slow
def test_a_location_far_from_zero_converges_at_the_nearest_float():
    jitter = (1.7e9 + np.random.default_rng(0).normal(0, 1e-4, 1000)) - 1.7e9
    x = put(1.7e9 + jitter)
    for result in (po.Normal.fit(x), po.fit(po.Normal(1e9, 1), x)):
        assert result.converged
        assert_close(result.parameters["loc"] - 1.7e9, jitter.mean(), 0, np.spacing(1.7e9))
        assert_close(result.stderr["loc"], jitter.std() / 1000**0.5, 1e-4)


@slow
def test_entries_that_nothing_depends_on_stay():
    x = np.random.default_rng(0).normal(size=(40, 3)) @ (np.eye(3) + 1) * [1e-6, 1, 1e6]
    model = po.MultivariateNormal([0, 0, 0], scale=linalg.Triangular(put(np.eye(3))))
    assert not np.triu(get(po.fit(model, put(x)).parameters["scale.matrix"]), 1).any()


@slow
@pytest.mark.parametrize("collect", [iter, np.array, set])
def test_fixed_is_any_collection_of_keys(collect):
    result = po.fit(po.StudentT(3, 0, 1), put([1, 2, 4]), fixed=collect(["df", "loc"]))
    assert (result.fixed, result.parameters["loc"]) == (("df", "loc"), 0)


def test_the_ends_of_a_box_close_in_on_the_data():
    box = po.Independent(po.Uniform([-9, -9], [9, 9]), 1)
    result = po.fit(box, put([[1, 2], [3, -4], [8, 8]]), weights=put([1, 2, 0]))
    assert_same(result.parameters["distribution.low"], [1, -4])
    assert_same(result.parameters["distribution.high"], [3, 2])
    assert (result.converged, result.df) == (True, 4)


@slow
@pytest.mark.parametrize("ratio", [1e4, 1e7])
def test_known_errors_of_very_unequal_size_give_weighted_least_squares(ratio):
    design, rng = regression()
    scales = np.r_[1 / ratio, np.ones(59)]
    y = design @ [1, 2, 3] + scales * rng.normal(size=60)
    solver = np.linalg.pinv(design / scales[:, None])
    model = po.Normal(0, put(scales))
    result = po.fit(model, put(y), fixed=["scale"], covariates={"loc": put(design)})
    assert (result.converged, result.df) == (True, 3)
    assert_close(result.parameters["loc"], solver @ (y / scales), 1e-6)
    assert_close(result.stderr["loc"], np.linalg.norm(solver, axis=1), 1e-3)


@pytest.mark.cpu_only
def test_the_summary_names_the_columns_of_a_data_array():
    xr = pytest.importorskip("xarray")
    bare = xr.DataArray(np.array([[1, 0], [1, 1], [1, 2], [1, 3]]), dims=["row", "term"])
    for design, name in ((bare, "1"), (bare.assign_coords(term=["one", "dose"]), "dose")):
        result = po.fit(po.Binomial(20, logits=0), [2, 6, 13, 18], covariates={"logits": design})
        assert f"logits[{name}]" in result.summary()


def test_a_scalar_named_like_a_covariance_is_a_scalar():
    class ByPrecision(po.Continuous):
        domains = {"precision": po.formula.positive}
        support = po.formula.real

        @staticmethod
        def _log_prob(x, precision):
            return (po.formula.log(precision) - precision * x * x) / 2

    assert_close(po.fit(ByPrecision(1), put([-2.0, 2.0])).parameters["precision"], 0.25, 1e-6)


@pytest.mark.cpu_only
def test_a_class_that_reads_its_arrays_as_it_is_built():
    class Checked(po.Continuous):
        domains, support = {"rate": po.domains.positive}, po.domains.positive

        def __init__(self, rate, *, validate=True):
            super().__init__(rate=np.array(rate, float), validate=validate)

        @staticmethod
        def _log_prob(x, rate):
            return np.log(rate) - rate * x

    class Stretch(linalg.LinearOperator):
        _ranks = {"w": 1}

        def __init__(self, w, *, validate=True):
            super().__init__(w=w, validate=validate)
            self._set_shape(len(self.w), len(self.w))
            if (self.w <= 0).any():
                raise ValueError("w must be positive")

        def _matvec(self, v):
            return self.w * v

        def _gradient(self, g, keys):
            return {"w": g.diagonal()}

    x = np.random.default_rng(0).normal(size=(30, 2))
    assert_close(po.fit(Checked(1), x * x).parameters["rate"], 1 / (x * x).mean(), 1e-7)
    result = po.fit(po.MultivariateNormal(0, Stretch([1, 1])), x, fixed=["loc"])
    assert_close(result.parameters["cov.w"], (x * x).mean(axis=0), 1e-7)


@slow
def test_the_start_allows_for_an_offset():
    options = {"covariates": {"probs": put(np.ones(4))}, "offsets": {"probs": 40}}
    result = po.fit(po.Bernoulli(0.5), put([0, 1, 1, 1]), **options)
    assert_close(result.parameters["probs"], [np.log(3) - 40], 1e-9)
