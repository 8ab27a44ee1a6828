"""Levinson's recursion for square Toeplitz matrices: O(n^2) time and O(n) memory."""

from probops.arrays.devices import Array, namespace
from probops.arrays.matrices import concatenate, dot, largest
from probops.linalg.factors.base import LogDet
from probops.linalg.factors.definiteness import EPS
from probops.linalg.factors.fourier import fast_size, from_spectrum, spectrum_of

# Without pivoting, a leading block that is nearly singular shows as a large reflection.
_LARGEST_REFLECTION = 1e3


class Levinson:
    """The pivots, and the first and last columns of the inverse, which determine the rest."""

    def __init__(self, column: Array, row: Array) -> None:
        xp, n = namespace(column), column.shape[-1]
        is_symmetric = row is column
        column, row = xp.broadcast_arrays(column, row)
        column_back, row_back = column[..., ::-1].copy(), row[..., ::-1].copy()
        # After step k, T_k first = (pivot, 0, ...) and T_k reversed(last) = (..., 0, pivot).
        first = xp.zeros(column.shape)
        last = first if is_symmetric else xp.zeros(column.shape)
        first[..., 0] = last[..., 0] = 1
        self.pivots, reflections = xp.zeros(column.shape), xp.zeros(column.shape)
        pivot = self.pivots[..., 0] = column[..., 0]
        for k in range(1, n):
            window = slice(n - 1 - k, n - 1)
            down = dot(first[..., :k], column_back[..., window]) / pivot
            up = down if is_symmetric else dot(last[..., :k], row_back[..., window]) / pivot
            change = down[..., None] * last[..., k - 1 :: -1]
            if not is_symmetric:
                last[..., 1 : k + 1] -= up[..., None] * first[..., k - 1 :: -1]
            first[..., 1 : k + 1] -= change
            reflections[..., k] = down * up
            pivot = self.pivots[..., k] = pivot * ((1 - down) * (1 + up) + (down - up))

        is_sound = abs(self.pivots) > 4 * n * EPS * largest(column)[..., None]
        self.is_stable = (is_sound & (abs(reflections) < _LARGEST_REFLECTION)).all(axis=-1)
        self.logdet = LogDet.of_pivots(self.pivots)
        self.size = fast_size(2 * n)
        shifted = (concatenate([xp.zeros(1), v[..., :0:-1]]) for v in (last, first))
        self.spectra = [spectrum_of(v, self.size) for v in (first, last, *shifted)]

    def solve(self, vectors: Array) -> Array:
        """By Gohberg and Semencul (1972): the inverse is a difference of products of triangles."""
        n, size = vectors.shape[-1], self.size
        given = spectrum_of(vectors, size)

        def through(lower: Array, upper: Array) -> Array:
            return lower * spectrum_of(from_spectrum(upper.conj() * given, size)[..., :n], size)

        difference = through(*self.spectra[:2]) - through(*self.spectra[2:])
        return from_spectrum(difference, size)[..., :n] / self.pivots[..., -1:]
