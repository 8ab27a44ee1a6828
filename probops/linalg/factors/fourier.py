"""Real Fourier transforms along the last axis, in float64, for empty arrays too."""

from probops.arrays.devices import FLOAT64, Array, cast, namespace


def spectrum_of(x: Array, size: int) -> Array:
    """Of `x` padded with zeros to that size."""
    xp = namespace(x)
    if x.size == 0:
        return xp.zeros((*x.shape[:-1], size and size // 2 + 1), complex)
    return xp.fft.rfft(cast(x, FLOAT64), size)


def from_spectrum(spectrum: Array, size: int) -> Array:
    xp = namespace(spectrum)
    return xp.fft.irfft(spectrum, size) if spectrum.size else xp.zeros((*spectrum.shape[:-1], size))


def fast_size(least: int) -> int:
    from scipy.fft import next_fast_len

    return next_fast_len(max(least, 1), real=True)


def convolved(a: Array, b: Array) -> Array:
    """The sum of the full convolutions of matching rows."""
    length = a.shape[-1] + b.shape[-1] - 1
    size = fast_size(length)
    total = (spectrum_of(a, size) * spectrum_of(b, size)).sum(axis=-2)
    return from_spectrum(total, size)[..., :length]
