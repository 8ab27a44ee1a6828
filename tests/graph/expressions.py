"""What users write on traced arrays, as source text. A new line here gets every test."""

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.special
import scipy.stats

_rng = np.random.default_rng(0)
_SHAPES = {
    **{"s": (), "u": (3,), "v": (4,), "w": (37,), "m": (3, 4), "q": (4, 4), "t": (2, 3, 4)},
    **{"b": (2, 4, 4), "e": (0, 4), "big": (12, 37)},
}
ARGUMENTS = {name: _rng.normal(size=shape) for name, shape in _SHAPES.items()}
ARGUMENTS |= {"i": np.array([2, 0, -1, 2]), "k": np.array(1), "n": np.array([[1, -2], [3, 0]])}
"""Traced. `i`, `k` and `n` are integers."""

CONSTANTS = {
    "np": np,
    "sp": scipy.special,
    "scipy": scipy,
    "la": np.linalg,
    "C": _rng.normal(size=(3, 4)),
    "MASK": _rng.normal(size=(3, 4)) > 0,
    "SPARSE": scipy.sparse.csr_array([[0, 2.0, 0, 1], [0, 0, 0, 0], [3, 0, 0, -1]]),
    "definite": lambda x: x @ x.mT + np.eye(x.shape[-2], dtype=x.dtype),
}


def split(text):
    return [own.strip() for own in text.replace("\n", ";").split(";") if own.strip()]


GROUPS = {
    "arithmetic": """
        m + v; 2 - m; C * m; m / u[:, None]; -m; +m; abs(m); m**2; 2**m; abs(m) ** s; m // 0.3
        m % 0.7; e + v; m * np.float32(2); m * np.float64(2); m + [1, 2, 3, 4]; v * i; i / 2; i // 2
        i % 3; i**2; i + 0.5; -i; np.exp(i); m > v; m <= 0; m == m; m != C; (m > 0) & (v < 0)
        (m > 0) | MASK; ~(m > 0); (m > 0) ^ (v > 0); (m > 0) + MASK; (m > 0) * MASK; (m > 0) * m
        np.subtract.outer(u, m); np.where(m > 0, m, v); np.where(MASK, 1, m); np.where(i, v, 0.5)
        np.where(v > 0, 1, 0); np.clip(m, -0.5, 0.5); m.clip(min=v); np.clip(m, None, s)
        np.clip(C, s, 3); np.clip(i, 0, 1); (3 * m).astype(int); m.astype(bool); i.astype(float)
        np.astype(m, float); np.nan_to_num(np.where(MASK, np.nan, m), nan=2); np.nan_to_num(i)
        np.nan_to_num(np.where(MASK, np.inf, m), posinf=1); np.round(m); m.round(1)
        np.around(30 * i, -2); np.polyval(u, m); np.polyval([1, 0, 2], s); np.polyval(u, 2)
    """,
    "special": """
        np.sin(m) * np.cosh(v); np.arctan2(m, v); np.logaddexp(m, v); np.maximum(m, 0); sp.expit(m)
        sp.logit(sp.expit(m) / 2); sp.log_expit(m); sp.gammaln(abs(m)); sp.digamma(abs(m) + 1)
        sp.betaln(abs(m), 2); sp.xlogy(m, abs(v)); sp.erf(m); sp.erfc(m); sp.ndtr(m); sp.log_ndtr(m)
        sp.ndtri(sp.expit(m))
    """,
    "reductions": """
        t.sum(); t.sum(1); np.sum(t, (0, -1), keepdims=True); t.sum(()); s.sum(); e.sum(0); e.sum(1)
        big.sum(0); big.sum(1); (m > 0).sum(); i.sum(); i.sum(dtype=float); (3 * m).sum(dtype=int)
        (m > 0).sum(0, bool) * 1; np.add.reduce(t); np.sum(m, out=None); t.mean(); i.mean()
        t.mean(-1, keepdims=True); (m > 0).mean(0); t.var(); t.var(1, ddof=1); t.std((0, 2))
        t.prod(); t.prod(1); e.prod(0); i.prod(); np.multiply.reduce(m, 1); (m * MASK).prod(0)
        t.max(); t.max(1); np.amax(big, 1, keepdims=True); e.max(1); t.min(); np.amin(t, (0, 1))
        np.maximum.reduce(m); np.minimum.reduce(m, None); i.min(); (m > 0).max(0); (m > 0).min(0)
        t.argmax(); t.argmin(1); np.argmax(m, -1, keepdims=True); i.argmax(); (m > 1).any(0)
        (m > -1).all(); e.any(); e.all(0); np.logical_or.reduce(m > 0); np.logical_and.reduce(m > 0)
        np.count_nonzero(m > 0, 1); np.nansum(np.where(MASK, np.nan, m), 1); np.logaddexp.reduce(t)
        np.logaddexp.reduce(900 * m, axis=1, keepdims=True); np.exp(np.logaddexp.reduce(e))
        np.logaddexp.reduce(np.where(MASK | [1, 0, 0, 0], m, -np.inf), axis=1)
    """,
    "running": """
        t.cumsum(); t.cumsum(1); np.cumsum(w); e.cumsum(0); s.cumsum(); (m > 0).cumsum(-1)
        np.add.accumulate(m); m.cumprod(); np.cumprod(m * MASK, 1); e.cumprod(0); i.cumprod()
        np.multiply.accumulate(m); np.logaddexp.accumulate(m, 1); np.maximum.accumulate(w)
        np.minimum.accumulate(m); np.diff(t); np.diff(t, 2, 1); np.diff(u, 5); np.diff(m > 0)
        np.diff(m, prepend=0, append=u[:, None]); np.diff(u, 0, prepend=1)
    """,
    "ordering": """
        np.sort(w); np.sort(t, 1); np.sort(m, None); np.sort(e); np.sort(i); m.argsort(0)
        np.argsort(i, stable=True); np.searchsorted([-1, 0, 1], m); np.searchsorted(np.sort(w), v)
        np.searchsorted([0, 2, 2, 3], i, side='right'); np.searchsorted([0, 2, 2, 3], i)
        np.searchsorted(e[:, 0], s); np.interp(w, [-1, 0, 0.5, 1], v)
        np.interp(C, np.sort(u), u**2); np.interp(w, [0, 1], [2, 3], left=s, right=-1)
        np.interp(v, [0], [1], 5); np.interp(i, [0, 2], u[1:])
    """,
    "indexing": """
        t[1]; t[-1, 2, 0]; t[:, ::-1, 1:3]; t[..., None, ::2]; w[30:2:-3]; w[5:2]; w[-99:99]; s[()]
        s[None]; t[np.int64(1)]; v[[0, 0, -1]]; v[[]]; m[[[0], [2]], [1, 1, 3]]
        t[:, [2, 2], [0, 0]]
        t[[0, 1], :, [3, 3]]; t[0, :, [1, 2]]; t[:, [0, 1], None, [1, 2]]; t[..., [1]]; m[MASK]
        t[:, MASK]; v[[True, False, True, True]]; t[1, MASK[:, 0]]; v[i]; m[i, i]; m[:, n]; t[k]
        t[k, :, k + 1]; w[k + np.arange(3)]; i[i]; e[:, i]; v[v.argmax()]; v[range(2)]; sum(m)
        np.take(m, [11, 0]); m.take(i, 1); np.take(v, [True, False]); np.take(t, 1, -1)
        np.take_along_axis(m, i[None], 0); np.take_along_axis(C, i[:3, None], 1)
        np.take_along_axis(m, i, None)
    """,
    "shapes": """
        t.reshape(4, -1); t.reshape((24,)); np.reshape(t.T, (6, 4), order='F'); e.reshape(2, 0, 2)
        s.reshape(1, 1); t.T.ravel(); t.flatten('F'); t.T; t.mT; t.transpose(1, 2, 0); t.transpose()
        np.transpose(t, (-1, 0, 1)); t.swapaxes(0, -1); np.moveaxis(t, (0, 1), (-1, 0)); np.flip(t)
        np.flip(t, 1); np.matrix_transpose(t); np.expand_dims(m, (0, -1)); m[:1, None].squeeze()
        m[:1, :1].squeeze(1); np.atleast_1d(s); np.atleast_2d(v); np.broadcast_to(v, (2, 3, 4))
        np.broadcast_to(v, (0, 4)); np.broadcast_arrays(u[:, None], v, 1)[0]; m.copy(); np.copy(m)
        m.real; np.real(m); np.zeros_like(m); np.ones_like(i); np.ones_like(m, int, shape=2)
        np.full_like(m, s); np.full_like(i, 2.5); m * np.size(t, 1) * np.ndim(t) * np.shape(t)[0]
    """,
    "joining": """
        np.concatenate([u, v, u]); np.concatenate([m, C, e]); np.concatenate([m, u[:, None]], -1)
        np.concatenate([m, s], None); np.concatenate([[0], u]); np.concatenate(t); np.stack([s, 1])
        np.concatenate([i, v]); np.stack([m, C], -1); np.hstack([s, u]); np.hstack([m, m])
        np.vstack([v, m]); np.column_stack([u, m]); np.append(u, 1); np.append(m, C, 0)
        np.repeat(m, 2); m.repeat([2, 0, 1], 0); np.repeat(s, 3); np.tile(u, 2)
        np.tile(m, (2, 1, 2))
        np.roll(m, 5); np.roll(m, -1, 1); np.roll(t, (1, 2), (0, 2)); np.split(m, 2, 1)[1]
        np.split(w, [3, 9])[1]; np.split(w, [9, 3])[2]; np.array_split(w, 5)[3]; np.pad(u, 2)
        np.pad(m, ((1, 0), (0, 2)), constant_values=(1, 2)); np.pad(m, (2, 1), 'edge')
        np.pad(u, 5, mode='reflect'); np.pad(m, 1, 'wrap'); np.pad(u, (0, 4), 'symmetric')
    """,
    "products": """
        m @ v; u @ m; v @ v; m @ q; t @ b; t @ v; u @ t; C @ q; m @ C.T; e @ q; e.T @ e; big @ big.T
        big.T @ big[:, ::-2]; big @ w; n @ n; v @ i; ((m > 0) @ (q > 0)) * 1; [1, 2, 3] @ m
        SPARSE @ v; SPARSE @ q; u @ SPARSE; m.T @ SPARSE; SPARSE.tocoo() @ v; SPARSE.T @ u
        scipy.sparse.csr_matrix(SPARSE) @ v; u @ scipy.sparse.csc_matrix(SPARSE); np.dot(m, v)
        np.dot(s, m); t.dot(b); np.dot(C, q); np.inner(m, t); np.inner(s, v); np.outer(m, u)
        np.vecdot(t, v); np.vecdot(m, C, axis=0); np.kron(m, u); np.kron(n, q); np.tensordot(t, m)
        np.tensordot(t, b, ([0, 2], [0, 1])); np.tensordot(u, v, 0); np.tensordot(m, t, (1, -1))
        np.convolve(w, u); np.convolve(v, w, 'same'); np.convolve(w, [1, 2], mode='valid')
        np.einsum('ij,jk', m, q); np.einsum('ii', q); np.einsum('bii->ib', b); np.einsum('ba', m)
        np.einsum('i,ij,j->', u, m, v); np.einsum('...ij,...jk->...ki', t, q, optimize=True)
        np.einsum('ij,kj->ik', big, big); np.einsum('ij,ij->j', m[:1], m); np.einsum(',i', s, u)
        np.einsum('ij,ik->jk', e, e); np.einsum('i...,i', t, u[:2]); np.einsum('ij->', n)
    """,
    "matrices": """
        np.diag(u); np.diag(u, -2); np.diag(m); np.diag(m, 2); np.diag(m, 9); np.diag(e[:, 0])
        t.diagonal(-1, 2, 1); np.trace(q); b.trace(1, 1, 2); np.trace(n); np.tril(t); np.tril(m, -1)
        np.triu(m, 1); np.tril(u); np.triu(n); la.cholesky(definite(q)); la.cholesky(definite(t))
        la.cholesky(definite(q) + np.triu(q, 1)); la.cholesky(definite(big), upper=True)
        la.cholesky(e @ e.T); la.solve(q, v); la.solve(b, v); la.solve(q, b); la.solve(b, m.T)
        la.solve(C[:, 1:], u); la.solve(q, C.T); la.solve(n, [1, 2]); la.solve(e @ e.T, e)
        la.solve(definite(big), big); la.solve(q, e.T); la.inv(b); la.slogdet(b)[1]; la.det(b)
        la.slogdet(q[::-1]).sign; la.slogdet(m[:, 1:]).logabsdet; la.det(n); la.det(e @ e.T)
        la.norm(t); la.norm(m, axis=1, keepdims=True); la.norm(v, 2); la.norm(m, 'fro'); la.norm(i)
        la.norm(m, 1, 0); la.norm(v, np.inf); la.norm(0 * v)
    """,
}

# NumPy raises the same kind of error.
BAD = {
    IndexError: """
        v[4]; v[-5]; v[0, 0]; m[..., ...]; v[[0, 4]]; u[i + 1]; u[i - 3]; e[k]; m[[0, 1], [0, 1, 2]]
        v[[True, False]]; m[MASK.T]; v[v]; v[1.0]; v[[0.5]]; np.take(m, 12); m[i, 4]; v[3 * k + 1]
        v[np.sqrt(-abs(v)).astype(int)]; v[(v / 0).astype(int)]; u[(1e300 * v).astype(int)]
    """,
    ValueError: """
        u + v; np.where(u > 0, v, 0); m.sum(2); m.sum((0, 0)); e.max(); e.argmin(0); m.cumsum(2)
        np.diff(s); np.diff(v, -1); m.reshape(5); m.reshape(-1, -1); m.transpose(0); m.squeeze(0)
        np.broadcast_to(m, 4); np.concatenate([m, u]); np.concatenate([s, s]); np.stack([u, v])
        np.repeat(v, [1, 2]); np.repeat(v, -1); np.repeat(v, 2, 1); np.split(v, 3); np.pad(v, -1)
        np.take_along_axis(m, i, 0); m @ u; s @ v; v @ u; t @ t; SPARSE @ u; np.dot(m, m); v[::0]
        np.vecdot(v, v[:1]); np.tensordot(m, m, 1); np.einsum('ij,jk', m, m); np.einsum('i', m)
        np.einsum('i->j', v); np.diag(t); np.diagonal(v); la.cholesky(m); la.solve(m, u); i**-1
        la.solve(q, u); la.inv(v); np.sort(v, 1); np.interp(v, u, v); np.convolve(m, v)
        np.convolve(u, v, 'all'); np.searchsorted(m, s); la.solve(q, s); np.convolve(e[:, 0], v)
    """,
    TypeError: "len(s); list(s); m & m; -(m > 0); (m > 0) - (m > 0); v[0.5:]",
}

# What the TypeError says to write instead.
REFUSED = {
    "np.where(test, a, b)": "s if s > 0 else -s; max(s, 0); s > 0 and s < 1; np.nonzero(v)",
    "np.log(x) for math.log(x)": "float(s); int(k); s.item(); v.tolist(); round(s)",
    "np.stack": "np.array([s, 1]); np.asarray(v); v.__setitem__(0, 1); np.empty_like(v)",
    "build new arrays": "np.zeros(2).__setitem__(0, s)",
    "as an argument": "C[k]; C[i]; [1, 2][k]; np.take(C, i); range(k)",
    "x[i + np.arange(n)]": "w[k : k + 2]",
    "np.where(mask, x, 0)": "v[v > 0]",
    "a = a + b": "np.add(v, 1, out=np.ones(4)); np.ones(4).__iadd__(v); m.sum(0, out=np.ones(4))",
    "np.logaddexp.reduce(x, axis)": "sp.logsumexp(m, axis=1)",
    "np.exp(x - np.logaddexp.reduce": "sp.softmax(v)",
    "Write x - np.logaddexp.reduce": "sp.log_softmax(v)",
    "np.linalg.solve": "scipy.linalg.solve_triangular(q, v); la.lstsq(m, u)",
    "np.linalg.cholesky": "scipy.linalg.cholesky(q)",
    "distributions of probops": "scipy.stats.norm.logpdf(v); scipy.stats.norm(s).logpdf(1)",
    "gammaln": "sp.gamma(v)",
    "np.sort": "np.median(v); v.sort()",
    "It takes": "m.sum(where=MASK); np.where(v); np.add.reduce(v, initial=1)",
    "the manual lists": "np.fft.fft(v); la.eigh(q); sp.j0(v); np.subtract.reduce(v); i << 1",
    "np.where or astype": "np.exp(v, dtype=float)",
    "It can be float64": "v.astype(complex)",
    "np.concatenate": "np.pad(v, 1, 'mean')",
    "abs, sum and max": "la.norm(q, 2)",
    "as a string": "np.einsum(v, [0], [])",
    "print it outside": "f'{s:.2f}'",
}
