"""Any regular Toeplitz matrix, with pivoting, in O(n^2) time and O(n) memory.

With ``Z(f)`` the downward shift that wraps around with the factor ``f``, ``Z(1) T - T Z(-1)`` has
rank 2. Fourier transforms turn ``T`` into a matrix with entries ``g_i . h_j / (s_i - t_j)``, whose
form survives row exchanges and elimination (Gohberg, Kailath and Olshevsky, 1995). Gauss-Jordan
elimination on ``g`` and ``h`` alone yields the two solutions that determine the inverse.
"""

import math

from probops.arrays.devices import Array, namespace
from probops.arrays.matrices import concatenate, largest
from probops.linalg.factors.base import LogDet
from probops.linalg.factors.definiteness import EPS


class PivotedToeplitz:
    def __init__(self, column: Array, row: Array) -> None:
        xp = self.xp = namespace(column)
        column, row = xp.broadcast_arrays(column, row)
        shape, n = column.shape, column.shape[-1]
        index = xp.arange(n)
        self.twist = xp.exp(-1j * math.pi / n * index)
        wrapped = concatenate([column[..., :1], row[..., :0:-1]])
        unit = (index == 0) + 0 * column
        g = xp.fft.fft(xp.stack([unit, column + wrapped]))
        h = xp.fft.ifft(xp.stack([column - wrapped, unit])[..., ::-1] / self.twist)
        solutions, pivots = _eliminate(g.reshape(2, -1, n), h.reshape(2, -1, n), self.twist)

        pivots = pivots.reshape(shape)
        noise = 16 * n * EPS * largest(pivots)[..., None]
        self.is_regular = bool((abs(pivots) > noise).all())
        phase = (pivots / abs(pivots)).prod(axis=-1) * (-1j) ** ((n - 1) % 4)
        self.logdet = LogDet(xp.sign(phase.real), xp.log(abs(pivots)).sum(axis=-1))
        x = (xp.fft.ifft(solutions) / self.twist).real.reshape(2, *shape)
        self.skew = xp.fft.fft(x * self.twist)
        self.circulant = xp.fft.fft(xp.stack([2 * unit - x[1], x[0]]))

    def solve(self, vectors: Array) -> Array:
        """The inverse is half a sum of two products of a skew-circulant and a circulant matrix."""
        fft, ifft = self.xp.fft.fft, self.xp.fft.ifft
        given = fft(vectors)
        total = sum(
            self.skew[i] * fft(self.twist * ifft(self.circulant[i] * given)) for i in (0, 1)
        )
        return (ifft(total) / self.twist).real / 2


def _eliminate(g: Array, h: Array, twist: Array) -> tuple[Array, Array]:
    """The solutions for the right-hand sides `g`, and the pivots with the exchanges' signs."""
    xp, (_, members, n) = namespace(g), g.shape
    index, each = xp.arange(n), xp.arange(members)
    columns = twist**2 * xp.exp(xp.asarray(-1j * math.pi / n))
    rows = xp.broadcast_to(twist**2, (members, n)).copy()
    is_free, order = xp.ones((members, n), bool), xp.zeros((members, n), int)
    pivots = xp.zeros((members, n), complex)
    for k in range(n):
        entries = (g[0] * h[0, :, k, None] + g[1] * h[1, :, k, None]) / (rows - columns[k])
        chosen = order[:, k] = xp.where(is_free, abs(entries), -1).argmax(axis=-1)
        pivot = entries[each, chosen]
        lead = (g[:, each, chosen] / pivot)[..., None]
        later = h[..., k + 1 :]
        gaps = rows[each, chosen, None] - columns[k + 1 :]
        later -= (lead[0] * later[0] + lead[1] * later[1]) / gaps * h[..., k, None]
        g -= entries * lead
        # The pivot's row lives on as row k of the solution, which has column k's node.
        g[:, each, chosen], rows[each, chosen] = lead[..., 0], columns[k]
        is_free[each, chosen] = False
        exchanges = (is_free & (index < chosen[:, None])).sum(axis=-1)
        pivots[:, k] = pivot * (1 - 2 * (exchanges % 2))
    return g[:, each[:, None], order], pivots
