"""The manual's table of SciPy's forms, and the conversions that follow it."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import probops as po
from tests.catalog.families import FAMILIES
from tests.catalog.values import Values

pytestmark = pytest.mark.cpu_only

PAGE = (Path(__file__).parents[2] / "docs" / "coming_from.md").read_text(encoding="utf-8")
TABLE = PAGE.partition("## Families in SciPy")[2].partition("\n## ")[0]
ROWS = {
    name: (name + arguments, theirs)
    for name, arguments, theirs in re.findall(
        r"^\| `(\w+)(\(.*?\))` \|(?: `(.*?)`)? \|", TABLE, re.M
    )
}
COV, PROBS = np.array([[2, 0.5], [0.5, 1]]), np.array([0.2, 0.5, 0.3])
ARRAYS = {
    "Categorical": [PROBS],
    "Multinomial": [7, PROBS],
    "Dirichlet": [5 * PROBS],
    "DirichletMultinomial": [7, 5 * PROBS],
    "MultivariateNormal": [[1, 2], COV],
    "MultivariateStudentT": [4, [1, 2], COV],
    "VonMisesFisher": [[0.6, 0.8], 3],
    "MatrixNormal": [np.ones((2, 3)), COV, np.diag(PROBS)],
    "Wishart": [4, COV],
    "InverseWishart": [4, COV],
}
SCALARS = [name for name, (_, theirs) in ROWS.items() if theirs and name not in ARRAYS]


def both(name):
    """The row's two cells, evaluated."""
    ours, theirs = ROWS[name]
    values = ARRAYS.get(name) or [v.item() for v in FAMILIES[name](Values()).parameters.values()]
    values = [int(v) if isinstance(v, float) and v % 1 == 0 else v for v in values]
    names = dict(zip(re.findall(r"(\w+)[,)]", ours), values, strict=True))
    functions = {"exp": np.exp, "sqrt": np.sqrt}
    return eval(ours, vars(po) | names), eval(theirs, vars(stats) | functions | names)


def log_density(frozen, x):
    return frozen.logpmf(x) if hasattr(frozen, "logpmf") and x.dtype == int else frozen.logpdf(x)


def test_the_table_has_every_family():
    for name in po.__all__:
        family = getattr(po, name)
        if isinstance(family, type) and issubclass(family, po.Distribution):
            others = "Distribution Continuous Discrete Independent TransformedDistribution"
            assert name in ROWS or f"`{name}`" in TABLE or name in others.split()


@pytest.mark.parametrize("name", [*SCALARS, *ARRAYS])
def test_the_tables_form_has_our_density(name):
    ours, theirs = both(name)
    draws = ours.sample(5, rng=0)
    expected = [log_density(theirs, x) for x in draws]
    np.testing.assert_allclose(ours.log_prob(draws), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", SCALARS)
def test_conversions_follow_the_table(name):
    ours, theirs = both(name)
    draws = ours.sample(5, rng=0)
    np.testing.assert_allclose(log_density(ours.to_scipy(), draws), log_density(theirs, draws))
    back = po.from_scipy(theirs)
    assert type(back) is type(ours)
    np.testing.assert_allclose(back.log_prob(draws), ours.log_prob(draws), rtol=1e-12)


@pytest.mark.parametrize(
    "frozen", [stats.chi(3, [1, 2], 4), stats.gamma(2, -1, 3), stats.poisson(3, 2), stats.geom(0.3)]
)
def test_a_loc_or_scale_that_the_family_lacks_goes_there_and_back(frozen):
    ours, x = po.from_scipy(frozen), np.array([[3], [5]])
    np.testing.assert_allclose(ours.cdf(x), frozen.cdf(x), rtol=1e-12)
    np.testing.assert_allclose(ours.to_scipy().cdf(x), frozen.cdf(x), rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: po.from_scipy(stats.alpha(2)), NotImplementedError, "no family for alpha"),
        (lambda: po.from_scipy(stats.norm), TypeError, "give norm its arguments"),
        (lambda: po.from_scipy("norm"), TypeError, "not str"),
        (lambda: po.from_scipy(stats.norm(0, -1)), ValueError, "scale must be positive"),
        (lambda: po.Kumaraswamy(1, 2).to_scipy(), NotImplementedError, "Kumaraswamy"),
        (lambda: (-po.Gamma(1, 2)).to_scipy(), NotImplementedError, "SciPy has too"),
    ],
)
def test_what_has_no_counterpart_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_negative_binomial_at_its_limit_is_scipys_poisson():
    frozen = po.NegativeBinomial(mu=3, concentration=[1e17, np.inf]).to_scipy()
    np.testing.assert_allclose(frozen.pmf(2), [4.5 * np.exp(-3)] * 2)
