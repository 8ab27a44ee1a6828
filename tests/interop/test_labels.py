"""pandas and xarray operands pair only where their labels agree. Polars objects are arrays."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import probops as po
from probops import bijectors, linalg

pytestmark = pytest.mark.cpu_only

NAMES, OTHERS = list("abc"), list("acb")
VALUES, COV = np.array([0.2, 0.3, 0.5]), np.eye(3) + 0.1


@pytest.fixture(autouse=True)
def _uncompiled():
    with po.config(jit=False):
        yield


def series(index=NAMES, values=VALUES):
    return pd.Series(values, index)


def frame(index=NAMES, columns=NAMES):
    return pd.DataFrame(COV, index, columns)


def normal():
    return po.Normal(series(), 1)


def vectors():
    return po.MultivariateNormal(series(), COV)


UNRELATED = list("xyz")
# Each takes the labels of one axis, and names the operands that clash if those are wrong.
PAIRS = [
    ("loc and scale", lambda i: po.Normal(series(), series(i))),
    ("loc and scale", lambda i: normal().replace({"scale": series(i)})),
    ("x and loc", lambda i: normal().cdf(series(i))),
    ("x and loc", lambda i: normal().log_prob(frame(UNRELATED, i))),
    ("x and loc", lambda i: normal().replace({"scale": 2}).to(dtype="float32").sf(series(i))),
    ("x and loc", lambda i: pickle.loads(pickle.dumps(normal())).cdf(series(i))),
    ("x and loc", lambda i: normal()[::-1].cdf(series(i[::-1]))),
    ("x and weights", lambda i: po.Normal(0, 1).log_likelihood(series(), weights=series(i))),
    ("weights and loc", lambda i: normal().value_and_grad(VALUES, weights=series(i))),
    ("low and high", lambda i: po.CensoredData(series(), series(i))),
    ("x and censored", lambda i: po.CensoredData.right_censored(series(), series(i) > 0.3)),
    ("high and distribution.loc", lambda i: normal().log_prob(po.CensoredData(0, series(i)))),
    (
        "x.high and weights",
        lambda i: po.Normal(0, 1).log_likelihood(
            po.CensoredData.right_censored(VALUES, series() > 0.3), weights=series(i)
        ),
    ),
    ("loc and cov", lambda i: po.MultivariateNormal(series(), frame(i, i))),
    ("the rows and columns of cov", lambda i: po.MultivariateNormal(0, frame(NAMES, i))),
    ("loc and scale", lambda i: po.MultivariateNormal(series(), scale=frame(i, UNRELATED))),
    ("loc and cov.diag", lambda i: po.MultivariateNormal(series(), linalg.Diag(series(i)))),
    ("x and loc", lambda i: vectors().log_prob(frame(UNRELATED, i))),
    ("x and loc", lambda i: vectors().impute(series(i))),
    ("x and weights", lambda i: vectors().log_likelihood(frame(i), weights=series())),
    ("u and base.diag", lambda i: linalg.LowRankUpdate(linalg.Diag(series()), frame(i, UNRELATED))),
    ("u and diag_update", lambda i: linalg.LowRank(frame(UNRELATED), series(i))),
    ("v and matrix", lambda i: linalg.Dense(frame(UNRELATED)).matvec(series(i))),
    ("b and matrix", lambda i: linalg.Dense(frame(NAMES, UNRELATED)).solve(frame(i))),
    (
        "operators.0.matrix and operators.1.diag",
        lambda i: linalg.Composition([frame(UNRELATED), linalg.Diag(series(i))]),
    ),
    ("x and dispersion", lambda i: po.Wishart(4, frame()).log_prob(frame(i, i))),
    ("x and concentration", lambda i: po.Dirichlet(series()).log_prob(series(i))),
    ("x and logits", lambda i: po.Categorical(logits=frame(NAMES, UNRELATED)).cdf(series(i))),
    ("low and distribution.loc", lambda i: po.Truncated(normal(), series(i))),
    ("x and distribution.loc", lambda i: po.Independent(normal(), 1).log_prob(frame(UNRELATED, i))),
    ("probs and components.loc", lambda i: po.Mixture(normal(), series(i)).cdf(series(UNRELATED))),
    (
        "components.0.loc and components.1.loc",
        lambda i: po.Mixture([normal(), po.Normal(series(i), 1)], [0.5, 0.5]),
    ),
    (
        "distribution.loc and bijector.shift",
        lambda i: po.TransformedDistribution(vectors(), bijectors.Shift(series(i))),
    ),
    (
        "x and bijector.operator",
        lambda i: po.TransformedDistribution(
            po.Normal(series(UNRELATED), 1), bijectors.ScaleMatvec(frame(NAMES, UNRELATED))
        ).log_prob(series(i)),
    ),
    ("x and weights", lambda i: po.Normal.fit(frame(NAMES, UNRELATED), weights=series(i))),
    ("x and fixed['loc']", lambda i: po.Normal.fit(frame(UNRELATED), fixed={"loc": series(i)})),
    ("x and fixed['loc']", lambda i: po.Normal.fit(series(), fixed={"loc": 0 * series(i)})),
    ("x and weights", lambda i: po.Categorical.fit(series(values=[0, 1, 1]), weights=series(i))),
    (
        "x and fixed['loc']",
        lambda i: po.MultivariateNormal.fit(
            pd.DataFrame(np.sin(np.arange(30) ** 2).reshape(10, 3), None, NAMES),
            fixed={"loc": series(i)},
        ),
    ),
    ("x and weights", lambda i: po.fit(po.Exponential(1), series(), weights=series(i))),
    ("x and scale", lambda i: po.fit(po.Normal(0, 1), series(), fixed={"scale": series(i)})),
    (
        "x and rate",
        lambda i: po.fit(po.Exponential(1), series(), covariates={"rate": frame(i)[["a"]]}),
    ),
]


@pytest.mark.parametrize(("names", "call"), PAIRS)
def test_labels_must_agree(names, call):
    call(NAMES)
    with pytest.raises(ValueError, match="disagree") as caught:
        call(OTHERS)
    assert f"the labels of {names} disagree" in str(caught.value)


def test_the_error_shows_the_first_difference():
    index = [1.0, np.nan, 3.0]
    with pytest.raises(ValueError, match=r"at position 2 they are 3\.0 and 4\.0"):
        po.Normal(series(index), series([1.0, np.nan, 4.0]))


def test_results_are_plain_arrays():
    result = normal().log_prob(frame(UNRELATED))
    assert type(result) is type(normal().loc) is np.ndarray
    assert (result == po.Normal(VALUES, 1).log_prob(COV)).all()


def test_one_label_that_is_stretched_is_no_clash():
    one, other = pd.Series([1.0], ["p"]), pd.Series([1.0], ["q"])
    assert po.Normal(one, series()).cdf(other).shape == (3,)
    assert po.Normal(one, 1).cdf(series()).shape == (3,)
    with pytest.raises(ValueError, match="disagree"):
        po.Normal(one, other)


def test_unequal_sizes_are_a_shape_error():
    with pytest.raises(po.ShapeError):
        normal().cdf(series()[:2])


def test_pickles_name_no_inner_module():
    assert b"probops." not in pickle.dumps(po.MultivariateNormal(series(), frame()))


@pytest.mark.parametrize(
    ("design", "name"),
    [
        (pl.DataFrame({"dose": VALUES}), "dose"),
        (pl.Series("dose", VALUES), "dose"),
        (pd.Series(VALUES, name="dose"), "dose"),
        (pl.Series(VALUES), "0"),
    ],
)
def test_names_of_covariates(design, name):
    assert (
        f"rate[{name}]" in po.fit(po.Poisson(1), [1, 2, 5], covariates={"rate": design}).summary()
    )


@pytest.mark.parametrize(
    ("x", "expected", "dtype"),
    [
        (pl.Series([1.5, None], dtype=pl.Float32), [1.5, np.nan], "float32"),
        (pl.Series([1, None], dtype=pl.Int8), [1, np.nan], "float64"),
        (pl.Series([True, None]), [1, np.nan], "float64"),
        (pl.DataFrame({"a": np.float32([1.5]), "b": [2], "c": [True]}), [[1.5, 2, 1]], "float32"),
        (pl.DataFrame({"a": np.float32([1.5]), "b": [2.5]}), [[1.5, 2.5]], "float64"),
        (pl.Series(np.float32([[1, 2]])), [[1, 2]], "float32"),
        (xr.DataArray(np.float32([1, 2])), [1, 2], "float32"),
    ],
)
def test_polars_and_xarray(x, expected, dtype):
    result = bijectors.Shift(0).forward(x)
    np.testing.assert_array_equal(result, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize("x", [pl.Series(["1"]), pl.LazyFrame({"a": [1]})])
def test_polars_without_numbers(x):
    with pytest.raises(TypeError, match="x must hold"):
        po.Normal(0, 1).cdf(x)


def test_a_divergence_compares_labels():
    p, q = (po.Normal(pd.Series([0.0, 1.0], list(labels)), 1) for labels in ("ab", "ba"))
    assert po.kl_divergence(p, p).tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"p\.loc and q\.loc disagree"):
        po.kl_divergence(p, q)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pd.Index([3, 4], dtype="Int64"), pd.Index([3, 4])),
        (pd.CategoricalIndex(["a", "b"], ["a", "b", "c"]), pd.CategoricalIndex(["a", "b"])),
    ],
)
def test_equal_labels_of_other_dtypes_agree(first, second):
    dist = po.Normal(pd.Series([1, 2], first), 1)
    assert dist.cdf(pd.Series([1, 2], second)).tolist() == [0.5, 0.5]
    with pytest.raises(ValueError, match="at position 0"):
        dist.cdf(pd.Series([1, 2], second[::-1]))


def test_algebra_compares_labels_before_it_merges_entries():
    frame = pd.DataFrame(np.eye(3), list("abc"), list("abc"))
    dense, same = linalg.Dense(frame), linalg.Diag(pd.Series([1.0, 2, 3], list("abc")))
    other = linalg.Diag(pd.Series([1.0, 2, 3], list("cba")))
    batch = linalg.ScaledIdentity(2, pd.Series([1.0, 2], list("xy")))
    for call in (
        lambda: dense + other,
        lambda: other - frame,
        lambda: same + other,
        lambda: dense @ other,
        lambda: same @ other,
        lambda: batch * pd.Series([1.0, 2], list("yx")),
    ):
        with pytest.raises(ValueError, match=r"labels of .* disagree"):
            call()
    assert (dense + same).diagonal().tolist() == [2, 3, 4]


def grid(dims=("site", "year"), **coords):
    return xr.DataArray(np.arange(9.0).reshape(3, 3) / 10 + 0.1, coords, dims)


def along(dim, *coords):
    return xr.DataArray(VALUES, coords or None, [dim])


def covariance():
    return xr.DataArray(COV, dims=["site", "other site"])


# Each takes the name of a dimension that must be "site".
DIMENSIONS = [
    lambda d: po.Normal(along("site"), along(d)),
    lambda d: po.Normal(along("site"), 1).cdf(grid(("day", d))),
    lambda d: po.Normal(along("site").variable, 1).cdf(along(d)),
    lambda d: po.Normal(along("site"), 1).cdf(along(d).chunk(2)).compute(),
    lambda d: po.Normal(along("site").chunk(2), 1).cdf(along(d)).compute(),
    lambda d: po.Normal(grid(), 1)[:, 0].cdf(along(d)),
    lambda d: po.Normal(along("site"), 1).to(dtype="float32").replace({"scale": along(d)}),
    lambda d: pickle.loads(pickle.dumps(po.Normal(along("site", NAMES), 1))).cdf(along(d)),
    lambda d: po.Normal(0, 1).log_likelihood(along("site"), weights=along(d)),
    lambda d: po.Normal.fit(along("site"), weights=along(d)),
    lambda d: po.Normal.fit(along("site").chunk(2), weights=along(d)),
    lambda d: po.fit(po.Normal(0, 1), along("site"), weights=along(d)),
    lambda d: po.CensoredData(along("site"), along(d)),
    lambda d: po.kl_divergence(po.Normal(along("site"), 1), po.Normal(along(d), 1)),
    lambda d: po.MultivariateNormal(along(d), covariance()),
    lambda d: po.MultivariateNormal(0, linalg.Dense(covariance())).log_prob(along(d)),
    lambda d: linalg.LowRankUpdate(covariance(), grid((d, "factor"))).matvec(along("site")),
    lambda d: linalg.Diag(along(d)) + linalg.Dense(covariance()),
    lambda d: linalg.Dense(grid(("year", "site"))) @ along(d),
]


@pytest.mark.parametrize("call", DIMENSIONS)
def test_paired_dimensions_have_one_name(call):
    call("site")
    with pytest.raises(ValueError, match=r"dimensions of .* disagree.*'year'"):
        call("year")


@pytest.mark.parametrize("dims", [("site", "year"), None])
def test_dimensions_in_another_order_are_refused(dims):
    assert (po.Normal(grid(dims), 1).cdf(grid(dims)) == 0.5).all()
    with pytest.raises(ValueError, match="dimensions of x and loc disagree"):
        po.Normal(grid(dims), 1).cdf(grid(dims).T)
    with pytest.raises(ValueError, match="disagree"):
        linalg.Dense(grid(dims)) + linalg.Dense(grid(dims).T)


def test_unnamed_dimensions_and_stretched_ones_pair_by_position():
    expected = po.Normal(VALUES, 1).cdf(grid().values)
    np.testing.assert_array_equal(po.Normal(xr.DataArray(VALUES), 1).cdf(grid(None)), expected)
    wide = along("year").expand_dims("anything")
    np.testing.assert_array_equal(po.Normal(wide, 1).cdf(grid()), expected)


@pytest.mark.parametrize("x", [series, lambda labels: along("site", labels)])
@pytest.mark.parametrize("restore", [lambda d: d, lambda d: pickle.loads(pickle.dumps(d))])
def test_coordinates_are_labels(x, restore):
    model = restore(po.Normal(along("site"), along("site", NAMES)))
    assert (model.cdf(x(NAMES)) == 0.5).all()
    with pytest.raises(ValueError, match="labels of x and scale disagree"):
        model.cdf(x(OTHERS))
