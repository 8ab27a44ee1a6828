"""Factor models that are large enough for their own kernels, against the dense matrix."""

import numpy as np
import pytest

import probops as po
from probops import linalg
from probops.arrays import blocks
from tests.support import assert_near, get, put

# The batches of the diagonal and of the factor, the leading axes of the data, n and k.
SIZES = {
    "many rows": ((), (), (700,), 70, 9),
    "wide rows": ((), (), (17,), 300, 60),
    "one long row": ((), (), (), 600, 60),
    "many small": ((300,), (300,), (), 11, 4),
    "many small, one diagonal": ((), (2, 130), (1, 2, 130), 9, 6),
    "a batch of one diagonal": ((1,), (), (5,), 7, 2),
    "a batch of one factor": ((), (1,), (5,), 7, 2),
    "many of rank 1": ((300,), (300,), (), 3, 1),
    "members with rows": ((3,), (3,), (2, 1), 90, 70),
    "one factor for many diagonals": ((40,), (), (5, 1), 60, 3),
}


def parts(size):
    diagonals, factors, rows, n, k = SIZES[size]
    rng = np.random.default_rng(0)
    d, u = rng.uniform(0.5, 2, (*diagonals, n)), rng.normal(size=(*factors, n, k)) / k**0.5
    return rng.normal(size=n), d, u, rng.normal(size=(*rows, n))


def low_rank(d, u, **options):
    return linalg.LowRankUpdate(linalg.Diag(put(d), **options), put(u), **options)


def summed_to(array, shape):
    return array.reshape(-1, *shape).sum(axis=0)


def compare(family, loc, d, u, x, tolerance=1e-11):
    """The chain rule turns the gradient by the dense matrix into those by its parts."""
    dense = family(put(loc), put(d[..., None] * np.eye(len(loc)) + u @ u.mT))
    own, form = family(put(loc), low_rank(d, u)), dense._form
    shape = np.broadcast_shapes(x.shape[:-1], tuple(own.batch_shape))
    weights = put(np.random.default_rng(1).integers(0, 3, shape) + (not shape))
    options = {"weights": weights, "axis": tuple(range(len(shape))), "missing": "marginalize"}
    (value, found), (total, expected) = (
        dist.value_and_grad(put(x), wrt=[*dist.parameters, "x"], **options) for dist in (own, dense)
    )
    g = get(expected.pop(form))
    expected[f"{form}.base.diag"] = summed_to(g.diagonal(0, -2, -1), d.shape)
    expected[f"{form}.u"] = summed_to(2 * g @ u, u.shape)
    assert_near(value, total, tolerance)
    assert_near(own.log_likelihood(put(x), **options), total, tolerance)
    for key, gradient in found.items():
        assert_near(gradient, expected[key], tolerance)
        if gradient.ndim:
            gradient[...] = np.nan  # It is the user's own, so nothing else may notice.
    assert_near(own.log_likelihood(put(x), **options), total, tolerance)


@pytest.mark.parametrize("gaps", ["none", "alike", "scattered"])
@pytest.mark.parametrize("size", SIZES)
def test_gradients_and_gaps(size, gaps, monkeypatch):
    monkeypatch.setattr(blocks, "_CPU_BLOCK", 2**15)
    loc, d, u, x = parts(size)
    if gaps == "alike":
        x[..., 1] = np.nan
    elif gaps == "scattered":
        x = np.where(np.random.default_rng(2).random(x.shape) < 0.2, np.nan, x)
    is_normal = (gaps == "none") == ("many" in size)
    compare(
        po.MultivariateNormal if is_normal else lambda *p: po.MultivariateStudentT(4, *p),
        loc,
        d,
        u,
        x,
    )


@pytest.mark.parametrize("size", ["many rows", "many small"])
@pytest.mark.parametrize("fault", ["tiny", "zero", "far along the factors"])
def test_where_woodburys_identity_cancels(size, fault):
    loc, d, u, x = parts(size)
    if fault == "far along the factors":
        u = 15 * u
        x = x / 1e3 + loc + u[..., 0]
    else:
        d[..., 1] = 1e-13 * (fault == "tiny")
    x[..., 0] = np.nan
    compare(po.MultivariateNormal, loc, d, u, x, 1e-9)


def test_a_batch_of_df_over_many_small_members():
    loc, d, u, x = parts("many small")
    compare(lambda *p: po.MultivariateStudentT(put([[3.0], [8.0]]), *p), loc, d, u, x)


@pytest.mark.parametrize("size", ["many rows", "many small"])
def test_a_weight_that_is_nan_does_not_reach_the_gaps(size):
    loc, d, u, x = parts(size)
    x[..., 1] = np.nan
    model = po.MultivariateNormal(put(loc), low_rank(d, u))
    _, gradients = model.value_and_grad(put(x), weights=np.nan, missing="marginalize")
    assert np.flatnonzero(get(gradients["loc"]) == 0).tolist() == [1]


def test_an_invalid_member_is_nan_though_its_bad_entry_is_a_gap():
    loc, d, u, x = parts("many small")
    d[7, 0], x[0] = -50, np.nan
    model = po.MultivariateNormal(put(loc), low_rank(d, u, validate=False), validate=False)
    _, gradients = model.value_and_grad(put(x), missing="marginalize")
    assert np.flatnonzero(np.isnan(get(gradients["cov.u"])).any(axis=(1, 2))).tolist() == [7]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("size", "shape"), [("many rows", (3, 700)), ("many small", 40), ("one long row", 220)]
)
def test_draws_are_those_of_the_root(size, shape, dtype):
    loc, d, u, _ = (own.astype(dtype) for own in parts(size))
    root = np.concatenate([d[..., None] ** 0.5 * np.eye(len(loc), dtype=dtype), u], axis=-1)
    draws = po.MultivariateNormal(put(loc), low_rank(d, u)).sample(shape, 5)
    assert draws.dtype == dtype
    expected = po.MultivariateNormal(put(loc), scale=put(root)).sample(shape, 5)
    assert_near(draws, expected, 1e-13 if dtype == "float64" else 1e-5)
