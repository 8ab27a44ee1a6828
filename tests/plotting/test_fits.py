import numpy as np
import pytest
from scipy import optimize, stats

import probops as po
from probops.plotting import observed
from probops.plotting.survival import estimate
from tests.plotting.support import OnlyDensity, legend_of, on_real_devices
from tests.support import assert_close, get, put


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def points(axes):
    """The Q-Q plot's fitted and observed quantiles."""
    return axes[1].lines[0].get_data()


def test_a_sample_against_its_fit(rng):
    x = rng.normal(3, 2, 200)
    axes, reference = po.Normal.fit(put(x)).plot(), stats.norm(x.mean(), x.std())
    heights, edges, _ = axes[0].patches[0].get_data()
    assert_close(heights, np.histogram(x, edges, density=True)[0])
    assert_close(axes[0].lines[0].get_ydata(), reference.pdf(axes[0].lines[0].get_xdata()), 1e-7)
    assert_close(points(axes)[0], reference.ppf((np.arange(200) + 0.5) / 200), 0, 1e-7)
    assert_close(points(axes)[1], np.sort(x))


@on_real_devices
def test_weights_are_frequencies_of_counts():
    kicks = np.array([109, 65, 22, 3, 1])
    bars = po.Poisson.fit(put(range(6)), weights=put([*kicks, 0])).plot()[0].patches[0].get_data()
    assert_close(bars.values, kicks / 200)
    assert_close(bars.edges, np.arange(6) - 0.5)


@on_real_devices
@pytest.mark.parametrize("axis", [0, 1])
def test_a_member_of_a_square_batch(rng, axis):
    x = rng.normal(size=(6, 6))
    axes = po.Normal.fit(put(x), axis=axis, weights=put([0, 1, 1, 2, 1, 1])).plot(4)
    assert_close(points(axes)[1], np.sort(x.take(4, 1 - axis)[1:]))
    assert "member [4] of a batch of 6" in axes[0].figure.get_suptitle()


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("index", "error"), [(2, IndexError), ((0, 0), IndexError), ("a", TypeError)]
)
def test_a_bad_index(index, error):
    with pytest.raises(error, match=r"Fit\.plot"):
        po.Normal.fit([[1, 2], [3, 5], [4, 4]]).plot(index)


@on_real_devices
def test_covariates_give_residuals(rng):
    design = np.c_[np.ones(50), rng.normal(size=50)]
    y = design @ [1, 5] + rng.normal(size=50)
    axes = po.fit(po.Normal(0, 1), put(y), covariates={"loc": put(design)}).plot()
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    assert axes[0].get_xlabel() == "quantile residual"
    assert_close(points(axes)[1], np.sort(residuals / residuals.std()), 0, 1e-5)


@on_real_devices
def test_residuals_of_counts_are_normal_under_the_right_model(rng):
    design = np.c_[np.ones(500), rng.normal(size=500)]
    y = rng.poisson(np.exp(design @ [-0.5, 0.5]))
    residuals = points(po.fit(po.Poisson(1), put(y), covariates={"rate": put(design)}).plot())[1]
    assert len(residuals) == 500
    assert stats.kstest(residuals, "norm").pvalue > 0.05


@on_real_devices
def test_survival_against_kaplan_meier(rng):
    times, is_censored = np.ceil(rng.exponential(9, 60)), rng.random(60) < 0.3
    counts = rng.integers(1, 4, 60)
    data = po.CensoredData.right_censored(put(times), put(is_censored))
    fit = po.Exponential.fit(data, weights=put(counts))
    ax = fit.plot()[0]
    assert legend_of(ax) == ["Kaplan-Meier", "fit"]
    repeated = stats.CensoredData.right_censored(times.repeat(counts), is_censored.repeat(counts))
    (x, y), (t, fitted) = (line.get_data() for line in ax.lines)
    assert_close(y[2::2], stats.ecdf(repeated).sf.evaluate(x[2::2]), atol=1e-14)
    assert_close(fitted, stats.expon(scale=1 / float(fit.parameters["rate"])).sf(t), 1e-9)


@on_real_devices
def test_censored_regression_gives_cox_snell_residuals(rng):
    design = np.c_[np.ones(40), rng.normal(size=40)]
    times, is_censored = rng.exponential(size=40), np.arange(40) < 9
    data = po.CensoredData.right_censored(put(times), put(is_censored))
    fit = po.fit(po.Exponential(1), data, covariates={"rate": put(design)})
    hazards = times * np.exp(design @ get(fit.parameters["rate"]))
    assert_close(points(fit.plot())[1], np.sort(hazards[~is_censored]), 1e-9)


def test_turnbull_on_current_status_data_is_isotonic_regression(rng):
    visits = np.sort(rng.uniform(0, 3, 40))
    has_failed = rng.exponential(size=40) < visits
    low, high = np.where(has_failed, -np.inf, visits), np.where(has_failed, visits, np.inf)
    found = estimate(low, high, np.ones(40))
    cdf = (found.ends <= visits[:, None]) @ found.masses
    assert_close(cdf, optimize.isotonic_regression(has_failed).x, 0, 1e-4)


@on_real_devices
def test_interval_censored_data(rng):
    days = np.floor(rng.exponential(2, 100))
    ax = po.Exponential.fit(po.CensoredData(put(days), put(days + 1))).plot()[0]
    x, y = ax.lines[0].get_data()
    assert legend_of(ax) == ["Turnbull", "fit"]
    assert_close(y, (days >= x[:, None]).mean(axis=1), 0, 1e-9)


@on_real_devices
def test_distances_of_a_normal(rng):
    x = rng.normal(size=(40, 3))
    axes = po.fit(po.MultivariateNormal([0, 0, 0], put(np.eye(3))), put(x), fixed=["cov"]).plot()
    assert_close(points(axes)[0], stats.chi2(3).ppf((np.arange(40) + 0.5) / 40), 1e-9)
    assert_close(points(axes)[1], np.sort(((x - x.mean(axis=0)) ** 2).sum(axis=1)), 0, 1e-5)


@on_real_devices
def test_distances_of_a_t_with_gaps(rng):
    x = rng.standard_t(4, (40, 3))
    x[:10, 0] = np.nan
    model = po.MultivariateStudentT(4, [0, 0, 0], put(np.eye(3)))
    fit = po.fit(model, put(x), fixed=["df", "dispersion"], missing="marginalize")
    sizes = np.isfinite(x).sum(axis=1)
    ratios = np.nansum((x - get(fit.parameters["loc"])) ** 2, axis=1) / sizes
    expected = stats.chi2(3).isf(stats.f(sizes, 4).sf(ratios))
    assert_close(points(fit.plot())[1], np.sort(expected), 1e-8)


@on_real_devices
def test_other_vectors_compare_log_densities_with_draws(rng):
    x = rng.dirichlet([2, 3, 4], 400)
    fit = po.fit(po.Dirichlet([1, 1, 1]), put(x))
    fitted, seen = points(fit.plot())
    assert_close(
        seen, np.sort(stats.dirichlet(get(fit.parameters["concentration"])).logpdf(x.T)), 0, 1e-9
    )
    assert np.median(abs(fitted - seen)) < 0.05


@on_real_devices
def test_a_family_with_only_a_density(rng):
    x = rng.normal(30, 1, 50)
    fitted = points(po.fit(OnlyDensity(third=9), put(x)).plot())[0]
    assert_close(fitted, stats.norm(x.mean()).ppf((np.arange(50) + 0.5) / 50), 0, 0.01)


@on_real_devices
def test_much_data_is_thinned_and_keeps_its_tails(rng, monkeypatch):
    monkeypatch.setattr(observed, "_MOST_VALUES", 5000)
    x = rng.normal(size=15_000)
    axes = po.Normal.fit(put(x)).plot()
    assert "one observation in 3" in axes[0].figure.get_suptitle()
    assert len(points(axes)[1]) <= 600
    assert_close(points(axes)[1][[0, 1, -2, -1]], np.sort(x[::3])[[0, 1, -2, -1]])


@pytest.mark.parametrize("weights", [None, np.arange(30) % 3, np.arange(60).reshape(2, 30) % 4])
def test_a_member_of_a_batch_of_vector_fits(weights):
    x = np.random.default_rng(0).normal(size=(2, 30, 3))
    batch = po.MultivariateNormal.fit(x, weights=weights, axis=1)
    own = None if weights is None else np.broadcast_to(weights, (2, 30))[1]
    found, expected = batch.plot(1), po.MultivariateNormal.fit(x[1], weights=own).plot()
    np.testing.assert_allclose(found[1].lines[0].get_xydata(), expected[1].lines[0].get_xydata())
