import subprocess
import sys

import mpmath
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import probops as po
from probops import bijectors
from tests.catalog.distributions import SCALAR_DISTRIBUTIONS
from tests.catalog.values import Values
from tests.plotting.support import OnlyDensity, axes, legend_of, on_real_devices
from tests.support import assert_close, get, put


@on_real_devices
@pytest.mark.parametrize("name", SCALAR_DISTRIBUTIONS)
def test_every_density_is_drawn_over_its_bulk(name):
    dist = SCALAR_DISTRIBUTIONS[name](Values())
    x, y = dist.plot(ax=axes()).lines[0].get_data()
    assert_close(y, dist.prob(put(x)), 1e-9, 1e-300)
    mass = y.sum() if dist._is_discrete() else np.trapezoid(y, x)
    assert 0.9 < mass < 1.01


@pytest.mark.parametrize(("kind", "method"), [("density", "pdf"), ("cdf", "cdf"), ("sf", "sf")])
def test_a_line_for_each_member(kind, method):
    ax = po.Normal(put([0, 3], "float32"), 2).plot(kind)
    assert (ax.get_title(), ax.get_ylabel(), legend_of(ax)) == ("Normal", kind, ["loc=0", "loc=3"])
    for line, loc in zip(ax.lines, [0, 3], strict=True):
        assert_close(line.get_ydata(), getattr(stats.norm(loc, 2), method)(line.get_xdata()), 1e-9)


def test_a_large_batch_says_what_it_leaves_out():
    ax = po.Normal(put(np.arange(10**6).reshape(-1, 4), float), 1).plot(ax=axes())
    assert legend_of(ax) == [f"loc={loc}" for loc in range(10)]
    assert ax.get_legend().get_title().get_text() == "first 10 of 1,000,000"


def test_shared_axes_get_a_legend_and_rescale():
    ax = po.Normal(0, 1).plot(ax=axes())
    assert po.Laplace(0, 0.1).plot(ax=ax) is ax
    assert legend_of(ax) == ["Normal", "Laplace"]
    assert ax.get_ylim()[1] > 4.9


def test_a_heavy_tail_is_cut_or_made_logarithmic():
    assert 5 < po.Cauchy(0, 1).plot(ax=axes()).get_xlim()[1] < 30
    assert po.Pareto(0.1, 1).plot("sf", axes()).get_xscale() == "log"
    low, high = po.StudentT(0.05).plot(ax=axes()).get_xlim()
    assert low < 0 < high


def test_a_pole_does_not_flatten_the_plot():
    assert 1 < po.Beta(0.3, 0.3).plot(ax=axes()).get_ylim()[1] < 10


def test_narrow_and_light_components_show():
    mixture = po.Mixture(po.Normal([0, 50, 100], [1, 0.01, 4]), [0.9, 0.05, 0.05])
    x, y = mixture.plot(ax=axes()).lines[0].get_data()
    assert x.max() > 105
    assert_close(y.max(), 0.05 * stats.norm.pdf(0, scale=0.01), 0.01)


def test_counts():
    x, y = po.Binomial(10, 0.3).plot(ax=axes()).lines[0].get_data()
    assert_close(x, np.arange(11.0))
    assert_close(y, stats.binom(10, 0.3).pmf(x))
    x, y = po.Binomial(10**12, 0.3).plot(ax=axes()).lines[0].get_data()
    assert len(x) < 1000
    with mpmath.workdps(40):  # SciPy 1.13 has only four digits here.
        n, p = 10**12, mpmath.mpf(0.3)
        masses = [mpmath.binomial(n, k) * p**k * (1 - p) ** (n - k) for k in map(int, x)]
    assert_close(y, np.array(masses, float), 1e-6)
    steps = po.Bernoulli(0.3).plot("cdf", axes()).lines[0]
    assert steps.get_drawstyle() == "steps-post"
    assert_close(steps.get_ydata(), [0, 0.7, 1, 1])


def test_atoms_that_are_not_counts():
    tenths = po.TransformedDistribution(po.Binomial(4, 0.5), bijectors.Scale(0.1))
    assert_close(tenths.plot(ax=axes()).lines[0].get_ydata(), np.array([1, 4, 6, 4, 1]) / 16)


def test_a_family_with_only_a_density():
    x = OnlyDensity(third=1e4).plot(ax=axes()).lines[0].get_xdata()
    assert_close(x[[0, -1]] - 3e4, [-3.3, 3.3], 0.1)
    assert_close(
        OnlyDensity(third=1).plot("cdf", axes()).lines[0].get_ydata()[[0, -1]], [0, 1], 0, 0.01
    )
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("correlation", [0, 0.9999])
def test_contours_hold_the_shares_that_the_title_names(correlation):
    cov = np.array([[4, 2 * correlation], [2 * correlation, 1]])
    ax = po.MultivariateNormal(put([1.0, 2.0]), put(cov)).plot()
    assert "50%, 80%, 95%" in ax.get_title()
    for path, share in zip(ax.collections[0].get_paths(), [0.95, 0.8, 0.5], strict=True):
        gaps = path.vertices - [1, 2]
        inside = stats.chi2(2).cdf((gaps * np.linalg.solve(cov, gaps.T).T).sum(axis=1))
        assert abs(inside - share).max() < 0.02


def test_simplices_and_vectors_of_one():
    x, y = po.Dirichlet([2, 3]).plot(ax=axes()).lines[0].get_data()
    assert_close(y, stats.beta(2, 3).pdf(x), 1e-9, 1e-12)
    x, y = po.MultivariateStudentT(3, [1], [[4]]).plot(ax=axes()).lines[0].get_data()
    assert_close(y, stats.t(3, 1, 2).pdf(x), 1e-9)
    contours = po.Dirichlet([2, 3, 4]).plot(ax=axes()).collections[0]
    x, y = contours.get_paths()[-1].vertices.T
    assert (
        abs(stats.dirichlet([2, 3, 4]).logpdf([x, y, 1 - x - y]) - contours.levels[-1]).max() < 0.01
    )
    dots = po.Multinomial(3, [0.2, 0.3, 0.5]).plot(ax=axes()).collections[0]
    counts = get(dots.get_offsets())
    mass = stats.multinomial(3, [0.2, 0.3, 0.5]).pmf(np.c_[counts, 3 - counts.sum(axis=1)])
    assert_close(dots.get_sizes() / dots.get_sizes().sum(), mass)


def test_an_invalid_member_leaves_the_others():
    lines = po.Normal([0, np.nan], 1, validate=False).plot(ax=axes()).lines
    assert [len(line.get_xdata()) > 0 for line in lines] == [True, False]


def test_names_are_not_mathematics():
    ax = type(r"$\nonsense$", (po.Normal,), {})(0, 1).plot()
    ax.figure.canvas.draw()
    assert ax.get_title() == r"\$\nonsense\$"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: po.Normal(0, 1).plot("pdf"), ValueError, "kind must be"),
        (lambda: po.Normal(0, 1).plot(ax="left"), TypeError, "ax must be"),
        (lambda: po.Normal(po.Spec([3]), 1).plot(), TypeError, "needs values"),
        (lambda: po.Normal([], 1).plot(), ValueError, "nothing to draw"),
        (lambda: po.Normal(0, -1, validate=False).plot(), ValueError, "invalid"),
        (lambda: po.MultivariateNormal(0, np.eye(3)).plot(), ValueError, "marginal"),
        (lambda: po.MultivariateNormal(0, np.eye(2)).plot("cdf"), ValueError, "scalar events"),
        (lambda: po.Mixture([po.Dirichlet([2, 3])], [1]).plot(), ValueError, "to a constant"),
        (lambda: po.Wishart(3, np.eye(2)).plot(), ValueError, r"events of shape \(2, 2\)"),
    ],
)
def test_errors_leave_no_figure(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not pyplot.get_fignums()


@pytest.mark.cpu_only
def test_without_matplotlib():
    script = """
import sys, pytest, probops as po
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
po.config(jit=False)
for obj in po.Normal(0, 1), po.linalg.Identity(2), po.Normal.fit([1, 2, 4]):
    assert "<table" in obj._repr_html_() and "<img" not in obj._repr_html_()
    with pytest.raises(ImportError, match=r"probops\\[plot\\]"):
        obj.plot()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
