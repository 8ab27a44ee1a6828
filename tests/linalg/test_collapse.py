"""Long runs of arithmetic stay cheap and right."""

import numpy as np
import pytest

import probops as po
from probops import linalg
from tests.support import assert_near, get, put


def kalman(p, f, q, h, r, steps, transpose, inverse):
    for _ in range(steps):
        p = f @ p @ transpose(f) + q
        gain = p @ transpose(h) @ inverse(h @ p @ transpose(h) + r)
        p = p - gain @ h @ p
    return p


def filtered(operators, steps):
    return kalman(*operators, steps, lambda op: op.T, lambda op: op.inverse())


@pytest.mark.parametrize(
    ("n", "batch", "dtype", "steps"),
    [
        pytest.param(4, (), "d", 1000, marks=pytest.mark.cpu_only),
        (4, (3,), "d", 40),
        (4, (), "f", 40),
        (300, (), "d", 10),
    ],
)
def test_a_kalman_filter(n, batch, dtype, steps):
    rng, m = np.random.default_rng(0), n // 2
    f = (0.5 * np.eye(n) + 0.2 * rng.normal(size=(*batch, n, n)) / n**0.5).astype(dtype)
    h, q = (rng.normal(size=(m, n)) / n**0.5).astype(dtype), rng.uniform(1, 2, n).astype(dtype)
    parts = linalg.Dense(put(f)), linalg.Diag(put(q)), linalg.Dense(put(h)), linalg.Identity(m)
    got = filtered((linalg.Identity(n), *parts), steps)
    expected = kalman(
        np.eye(n), f, np.diag(q), h, np.eye(m), steps, np.matrix_transpose, np.linalg.inv
    )
    assert got.dtype == dtype
    assert got._part_count <= 64
    assert_near(got.to_dense(), expected, 1e-11 if dtype == "d" else 1e-5)


@pytest.mark.parametrize(("n", "batch"), [(4, []), ("n", ["b"]), (100_000, []), (None, [2])])
def test_a_filter_of_placeholders(n, batch):
    shapes = [*batch, n, n], [n, n], [n, n], [2, n], [2, 2]
    got = filtered([linalg.Dense(po.Spec(shape)) for shape in shapes], 40)
    assert list(got.shape) == [*batch, n, n]


@pytest.mark.parametrize("kind", ["symmetric", "signed", "general", "float32"])
@pytest.mark.parametrize("base", ["Diag", "Toeplitz", "zero"])
@pytest.mark.parametrize("n", [20, 300])
def test_alternating_updates_and_inverses(n, base, kind):
    rng, dtype = np.random.default_rng(0), "f" if kind == "float32" else "d"
    values = rng.uniform(1, 2, (2, n)) if base != "Toeplitz" else 0.5 ** np.arange(n)
    values[0, ...] *= (np.arange(n) > 0) if base == "zero" else 1
    op = (linalg.Toeplitz if base == "Toeplitz" else linalg.Diag)(put(values, dtype))
    matrix = get(op.to_dense()).astype(float)
    for step in range(16):
        u, v = (rng.normal(size=(2, n, 1)) / n**0.5 / 3).astype(dtype)
        sign = -0.25 if kind == "signed" and step % 3 == 2 else 1
        u[0], v[0] = (1, 1) if step == 0 else (u[0], v[0])
        right = v if kind == "general" else u
        op = (op + sign * linalg.LowRank(put(u), v=put(v) if right is v else None)).inverse()
        matrix = np.linalg.inv(matrix + sign * u @ right.T)
        assert op._depth <= 8
    assert op.dtype == dtype
    assert_near(op.to_dense(), matrix, 1e-10 if dtype == "d" else 1e-4)
    assert kind == "general" or op.is_positive_definite


@pytest.mark.not_simulated
def test_a_large_matrix_is_never_formed():
    n, rng = 9000, np.random.default_rng(0)
    # Over the identity, everything happens in the span of these columns.
    basis = np.linalg.qr(rng.normal(size=(n, 5)))[0]
    op, small = linalg.Diag(put(np.ones(n))), np.eye(5)
    for _ in range(30):
        u = 30 * rng.normal(size=(5, 1))
        op = (op + linalg.LowRank(put(basis @ u))).inverse()
        small = np.linalg.inv(small + u @ u.T)
    assert op._depth <= 8
    assert op.count_params() < 32 * n
    assert_near(op @ put(basis), basis @ small, 1e-7)


def test_small_expressions_and_constructors_keep_their_parts():
    a, b = linalg.Dense(put([[2.0, 1], [1, 2]])), linalg.Toeplitz(put([3.0, 1]))
    keys = ["operator.operators.0.operators.0.matrix", "operator.operators.0.operators.1.column"]
    assert list((a @ b + a).inverse().parameters)[:2] == keys
    for kind in (linalg.Sum, linalg.Composition):
        assert len(kind([a] * 100).parameters) == 100


def test_gathered_updates_do_not_outgrow_the_matrix():
    u, op = np.random.default_rng(0).normal(size=(200, 3, 1)), linalg.Identity(3)
    for column in u:
        op = op + linalg.LowRank(put(column))
    assert op.count_params() <= 9 + 3 * 64
    assert_near(op.to_dense(), np.eye(3) + (u @ u.mT).sum(axis=0))


@pytest.mark.parametrize("extra", [linalg.Diag, linalg.LowRank])
def test_a_long_sum_tries_few_pairs(extra, monkeypatch):
    calls, merged = [], linalg.algebra._merged
    monkeypatch.setattr(linalg.algebra, "_merged", lambda *pair: calls.append(1) or merged(*pair))
    two = np.array([[2.0, 1], [1, 2]])
    other = extra(put(np.ones(4 if extra is linalg.Diag else (4, 1))))
    op = linalg.Sum([other, linalg.Kronecker([put(two), put(two)])] * 100)
    expected = 100 * (np.kron(two, two) + get(other.to_dense()))
    assert_near(op.logdet(), np.linalg.slogdet(expected)[1])
    assert len(calls) < 2000


@pytest.mark.parametrize(("dtype", "tiny"), [("d", 1e-20), ("f", 1e-8)])
@pytest.mark.parametrize("terms", [1, 5])
def test_a_wide_update_keeps_a_tiny_diagonal(dtype, tiny, terms):
    op = linalg.Diag(put(np.full(4, tiny), dtype))
    for u in np.split(np.ones((4, 65)) / 65**0.5, terms, axis=1):
        op = op + linalg.LowRank(put(u, dtype))
    assert op.u.shape == (4, 65 if terms == 1 else 4)
    assert list(op.parameters) == ["base.diag", "u"]
    assert_near(op.logdet(), np.log(4 * tiny**3), 1e-10 if dtype == "d" else 1e-5)


@pytest.mark.parametrize("kind", ["signed", "general"])
def test_any_gathered_update_is_trimmed(kind):
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(2, 2, 2, 3, 40))
    weights, v = rng.normal(size=(2, 2, 40)), v if kind == "general" else u
    a, b = (linalg.LowRank(*map(put, factors)) for factors in zip(u, weights, v, strict=True))
    assert (a + b).u.shape[-1] <= 6
    assert_near((a + b).to_dense(), (u * weights[..., None, :] @ v.mT).sum(axis=0))


@pytest.mark.parametrize("n", [2, 4])
def test_a_diffuse_prior_stays_symmetric(n):
    def run(wrap, eye, inverse):
        f, h = wrap(np.eye(n) + np.eye(n, k=1)), wrap(np.eye(n)[::2])
        p = 1e10 * eye(n)
        for _ in range(100):
            p = f @ p @ f.T + 0.01 * eye(n)
            s = h @ p @ h.T + 0.01 * eye(n // 2)
            k = p @ h.T @ inverse(s)
            p = p - k @ s @ k.T
            p = (p + p.T) / 2 if wrap is np.array else p
        return p

    got = run(lambda matrix: linalg.Dense(put(matrix)), linalg.Identity, lambda op: op.inverse())
    assert got.is_symmetric
    assert_near(
        po.MultivariateNormal(0, got).covariance().to_dense(), run(np.array, np.eye, np.linalg.inv)
    )
