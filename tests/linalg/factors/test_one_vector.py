"""A low-rank normal with one vector for each member, which native loops score."""

import numpy as np
import pytest

import probops as po
from probops import linalg
from tests.support import assert_close, assert_same

pytestmark = pytest.mark.cpu_only


def arrays(batch, n, k, dtype):
    rng = np.random.default_rng(0)
    x, loc, logs = rng.normal(size=(3, *batch, n))
    return [a.astype(dtype) for a in (x, loc, np.exp(3 * logs), rng.normal(size=(*batch, n, k)))]


def model(loc, d, u):
    cov = linalg.LowRankUpdate(linalg.Diag(d, validate=False), u, validate=False)
    return po.MultivariateNormal(loc, cov, validate=False)


def by_qr(x, loc, d, u):
    """The whitened factor over an identity, which subtracts nothing."""
    x, loc, d, u = (np.asarray(a, float) for a in (x, loc, d, u))
    k, columns = u.shape[-1], np.concatenate([u, (x - loc)[..., None]], -1) / np.sqrt(d)[..., None]
    below = np.broadcast_to(np.eye(k, k + 1), (*u.shape[:-2], k, k + 1))
    squares = np.linalg.qr(np.concatenate([columns, below], -2), "r").diagonal(0, -2, -1) ** 2
    logdet = np.log(2 * np.pi * d).sum(axis=-1) + np.log(squares[..., :-1]).sum(axis=-1)
    return -(logdet + squares[..., -1]) / 2


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("batch", "n", "k"),
    [
        ((300,), 8, 1),
        ((20, 15), 13, 3),
        ((257,), 1000, 6),
        ((), 40_001, 1),
        ((), 5003, 33),
        ((), 2001, 20),
        ((), 601, 64),
    ],
)
def test_against_an_orthogonal_factorisation(batch, n, k, dtype, each_machine):
    x, *parameters = arrays(batch, n, k, dtype)
    dist, rtol = model(*parameters), 1e-12 if dtype == "float64" else 2e-7
    first = dist.log_prob(x)
    assert first.dtype == dtype
    assert_close(first, by_qr(x, *parameters), rtol)
    assert_same(dist.log_prob(x), first)
    with po.config(threads=1):
        assert_same(model(*parameters).log_prob(x), first)


def test_members_may_share_arrays():
    x, loc, d, u = arrays((300,), 11, 2, float)
    assert_close(model(loc[0], d[0], u).log_prob(x), by_qr(x, loc[0], d[0], u))
    assert_close(model(loc, d, u).log_prob(x[0].astype(int)), by_qr(x[0].astype(int), loc, d, u))


@pytest.mark.parametrize(("batch", "n"), [((300,), 12), ((), 20_000)])
@pytest.mark.parametrize("value", [0, -1, 1e-320, 1e-12, np.inf, np.nan])
@pytest.mark.parametrize("position", [0, 2, 3])
def test_odd_entries_give_what_the_general_path_does(batch, n, value, position):
    x, *parameters = given = arrays(batch, n, 2, float)
    given[position].flat[-1] = value
    with po.config(jit=False):
        expected = model(*parameters).log_prob(x[None])[0]
    assert_close(model(*parameters).log_prob(x), expected, 1e-9)
