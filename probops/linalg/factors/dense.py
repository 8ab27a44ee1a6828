"""Factorisations of stored matrices, which no row's unit affects."""

from __future__ import annotations

from probops.arrays.devices import Array, namespace
from probops.arrays.matrices import (
    cholesky,
    decompose,
    determinant_sign,
    diagonal_of,
    dot,
    largest,
    matvec,
    solve_triangular,
    symmetric_part,
    transposed,
)
from probops.linalg.factors.base import Factor, LogDet
from probops.linalg.factors.definiteness import (
    ASYMMETRIC,
    DEFINITE,
    EPS,
    SEMIDEFINITE,
    definiteness_of_spectrum,
    last_bits,
    spectral_noise,
)
from probops.linalg.factors.refinement import probes
from probops.linalg.factors.scaling import is_extreme, middle, power_of_two, units_of
from probops.runtime.caching import cached

# The rounding of a pivot grows with the earlier ones' smallness, so one below this share of its
# row is in doubt, and the least singular value decides.
DOUBTFUL_PIVOT = 1e-6


class Cholesky(Factor):
    is_definite = True

    def __init__(self, lower: Array) -> None:
        self.lower = lower

    @property
    def logdet(self) -> LogDet:
        xp = namespace(self.lower)
        return LogDet(xp.ones(()), 2 * xp.log(abs(diagonal_of(self.lower))).sum(axis=-1))

    def solve(self, vectors: Array) -> Array:
        half = solve_triangular(self.lower, vectors, lower=True)
        return solve_triangular(transposed(self.lower), half, lower=False)

    def inv_quad(self, vectors: Array) -> Array:
        half = solve_triangular(self.lower, vectors, lower=True)
        return dot(half, half)


class QR(Factor):
    """For any square matrices. Unlike LU, both devices have it in batches."""

    def __init__(self, matrices: Array) -> None:
        xp = namespace(matrices)
        sizes, self.columns, first = largest(matrices, -2), xp.ones(1), xp.ones(1)
        if is_extreme(sizes).any():
            # The side whose units differ more goes first, or its short lines would underflow.
            rows = largest(matrices)
            is_first = xp.asarray(middle(rows) < middle(sizes))[..., None]
            first = xp.where(is_first, units_of(rows), 1.0)
            matrices = matrices / first[..., None]
            self.columns = units_of(largest(matrices, -2))
            matrices = matrices / self.columns[..., None, :]
            sizes = largest(matrices, -2)
        rows = power_of_two(largest(matrices / power_of_two(sizes)[..., None, :]))
        self.rows, self.scaled = first * rows, matrices / rows[..., None]
        self.q, self.r = decompose("qr", self.scaled)
        sizes, pivots = largest(self.r, -2), abs(diagonal_of(self.r))
        is_noise = (pivots <= (matrices.shape[-1] + 2) * EPS * sizes).any(axis=-1)
        is_doubtful = (pivots <= DOUBTFUL_PIVOT * sizes).any(axis=-1)
        is_lost = _least_singular_value(transposed(self.r), sizes) <= 2 * EPS
        self.is_singular = xp.asarray(is_noise | (is_doubtful & is_lost))

    @cached
    def logdet(self) -> LogDet:
        size = LogDet.of_pivots(diagonal_of(self.r)).times(LogDet.of_pivots(self.rows)).logabsdet
        size = size + LogDet.of_pivots(self.columns).logabsdet
        return LogDet(determinant_sign(self.scaled), size).zero_where(self.is_singular)

    def solve(self, vectors: Array) -> Array:
        rotated = matvec(transposed(self.q), vectors / self.rows)
        return solve_triangular(self.r, rotated, lower=False) / self.columns


class Stored:
    """What there is to know about a batch of stored square matrices, each part on demand."""

    def __init__(self, matrices: Array) -> None:
        self.matrices = matrices
        self.xp = namespace(matrices)

    @cached
    def units(self) -> Array:
        """The roots of the diagonal; where that is 0, the largest of them, or else 1."""
        roots = self.xp.sqrt(abs(diagonal_of(self.matrices)))
        widest = largest(roots)[..., None]
        return self.xp.where(roots > 0, roots, self.xp.where(widest > 0, widest, 1))

    @cached
    def asymmetry(self) -> Array:
        """The largest difference of mirrored entries, over their size or that of the diagonal."""
        size = self.xp.maximum(self.units[..., None] * self.units[..., None, :], abs(self.matrices))
        return largest((self.matrices - transposed(self.matrices)) / size, (-2, -1))

    @cached
    def symmetric_part(self) -> Array:
        return symmetric_part(self.matrices)

    @cached
    def lower(self) -> Array:
        return cholesky(self.symmetric_part)

    @cached
    def has_pivots(self) -> Array:
        """Whether every pivot of the Cholesky factorisation stands out from its rounding."""
        shares = (diagonal_of(self.lower) / self.units) ** 2
        is_clear = (shares > DOUBTFUL_PIVOT).all(axis=-1)
        if is_clear.all():
            return is_clear
        is_regular = is_clear | (_least_singular_value(self.lower, self.units) ** 2 > 2 * EPS)
        return is_regular & (shares > 4 * self.matrices.shape[-1] * EPS).all(axis=-1)

    @cached
    def spectrum(self) -> tuple[Array, ...]:
        """Of the symmetric part, scaled to a unit diagonal."""
        scaled = self.symmetric_part / self.units[..., None] / self.units[..., None, :]
        return decompose("eigh", scaled)

    @cached
    def factor(self) -> Factor:
        if (self.asymmetry <= 4 * EPS).all() and self.has_pivots.all():
            return Cholesky(self.lower)
        return QR(self.matrices)

    @cached
    def denoised(self) -> Stored | None:
        """With rows of noise made 0, if they are in a member that is not semidefinite with them.

        A Fourier transform leaves the rounding of its largest entries in a row of zeros. A row that
        is far smaller still, or is 0 in the other rows' columns, is one in small units.
        """
        xp, diagonal = self.xp, abs(diagonal_of(self.matrices))
        noise = last_bits(EPS) * largest(diagonal)[..., None]
        if not (is_low := diagonal <= noise).any():
            return None
        sizes = xp.maximum(abs(self.matrices), transposed(abs(self.matrices)))
        across = largest(xp.where(is_low[..., None, :], 0, sizes))
        is_noise = (largest(sizes) <= noise) & (across > EPS**0.5 * noise)
        if is_noise.any():
            is_noise = is_noise & xp.asarray(self._levels(EPS) < SEMIDEFINITE)[..., None]
        is_zero = is_noise[..., None] | is_noise[..., None, :]
        return Stored(xp.where(is_zero, 0, self.matrices)) if is_noise.any() else None

    def is_symmetric(self, eps: float) -> Array:
        """Up to half the digits, since an inverse or a long product loses many."""
        judged = self.denoised if eps >= EPS else None  # A `strict` caller may drop a triangle.
        return (judged or self).asymmetry <= eps**0.5

    def definiteness(self, eps: float) -> Array:
        return (self.denoised or self)._levels(eps)

    def _levels(self, eps: float) -> Array:
        levels = DEFINITE
        if not self.has_pivots.all():
            values = self.spectrum[0]
            rest = definiteness_of_spectrum(values, spectral_noise(values, eps))
            levels = self.xp.where(self.has_pivots, DEFINITE, self.xp.minimum(rest, SEMIDEFINITE))
        return self.xp.where(self.asymmetry <= eps**0.5, levels, ASYMMETRIC)

    def signed_root(self, eps: float) -> tuple[Array, Array]:
        """``w`` and ``signs`` such that the symmetric part is ``w @ diag(signs) @ w.T``."""
        if self.denoised:
            return self.denoised.signed_root(eps)
        if self.has_pivots.all():
            return self.lower, self.xp.ones(self.matrices.shape[-1])
        values, vectors = self.spectrum
        values = self.xp.where(abs(values) <= spectral_noise(values, EPS), 0, values)
        is_negative = values < -spectral_noise(values, eps)
        lengths = self.xp.sqrt(self.xp.where(is_negative, -values, self.xp.maximum(values, 0)))
        root = self.units[..., None] * vectors * lengths[..., None, :]
        return root, self.xp.where(is_negative, -1.0, 1.0)


def _least_singular_value(lower: Array, units: Array) -> Array:
    """Of triangles with their rows in these units: a bound from above, close where it is tiny."""
    start = probes(namespace(lower), 0, lower.shape[-1])[0]
    once = solve_triangular(lower, units * start, lower=True)
    twice = units * solve_triangular(transposed(lower), once, lower=False)
    return (dot(once, once) / dot(twice, twice)) ** 0.5
