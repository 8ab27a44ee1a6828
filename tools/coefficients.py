"""Derive every table of coefficients in probops.

    python tools/coefficients.py

rewrites the generated modules and prints each approximation's largest relative error.
Approximations are near-minimax: linearised least squares on Chebyshev points, reweighted by the
last denominator (Loeb) and by the last error (Lawson).
"""

import math
from fractions import Fraction
from pathlib import Path

import mpmath as mp

mp.mp.dps = 60
PACKAGE = Path(__file__).parent.parent / "probops"
HEADER = (
    '"""{}\n\nWritten by tools/coefficients.py. Polynomials list their constant term first.\n"""\n'
)
POINTS = 160
ROUNDS = 14
EXPANSION_TERMS = 28


def chebyshev_points(low, high):
    angles = (mp.pi * (k + mp.mpf(0.5)) / POINTS for k in range(POINTS))
    return [low + (high - mp.mpf(low)) * (1 - mp.cos(angle)) / 2 for angle in angles]


def half_line(start, scale):
    """Points from `start` to infinity, half of them within `scale` of the start."""
    return [start + scale * t / (1 - t) for t in chebyshev_points(0, 1)]


def fit(name, function, points, top, bottom=0, at_zero=None):
    """Coefficients of the numerator and denominator, of degrees `top` and `bottom`."""
    values = [function(x) for x in points]
    fixed = [] if at_zero is None else [mp.mpf(at_zero)]
    weights = [mp.mpf(1)] * POINTS
    denominators = [(1 + abs(x)) ** bottom for x in points]
    best = mp.inf, None
    for _ in range(ROUNDS):
        rows, targets = [], []
        for x, y, weight, denominator in zip(points, values, weights, denominators, strict=True):
            scale = mp.sqrt(weight) / (y * denominator)
            row = [x**k for k in range(len(fixed), top + 1)]
            row += [-y * x**k for k in range(1, bottom + 1)]
            rows.append([scale * entry for entry in row])
            targets.append(scale * (y - sum(fixed)))
        with mp.workdps(150):
            matrix = mp.matrix(rows)
            solution = fixed + list(mp.lu_solve(matrix.T * matrix, matrix.T * mp.matrix(targets)))
        p, q = solution[: top + 1], [mp.mpf(1), *solution[top + 1 :]]
        denominators = [mp.polyval(q[::-1], x) for x in points]
        errors = [
            abs(mp.polyval(p[::-1], x) / (denominator * y) - 1)
            for x, y, denominator in zip(points, values, denominators, strict=True)
        ]
        best = min(best, (max(errors), (p, q)), key=lambda pair: pair[0])
        mean = sum(errors) / POINTS
        weights = [w * (e / mean + 0.1) for w, e in zip(weights, errors, strict=True)]
    error, (p, q) = best
    print(f"{name:24} {mp.nstr(error, 2):>8}   {sum(c < 0 for c in p + q)} negative")
    return (tuple(map(float, p)), tuple(map(float, q))) if bottom else tuple(map(float, p))


def stirling_error(a):
    return mp.loggamma(a) - (a - 0.5) * mp.log(a) + a - mp.log(2 * mp.pi) / 2


def digamma_error(a):
    return mp.log(a) - 1 / (2 * a) - mp.digamma(a)


def mills(z):
    return mp.exp(z * z / 2) * mp.erfc(z / mp.sqrt(2)) / 2


def quantile_ratio(w):
    """z / (1 - 2 p) for the upper normal tail p, as a function of w = -log(4 p (1 - p))."""
    width = mp.sqrt(-mp.expm1(-w))
    log_p = -w - mp.log(2 * (1 + width))
    return mp.findroot(lambda z: mp.log(mills(z)) - z * z / 2 - log_p, mp.sqrt(1.6 * w)) / width


def atanh_remainder(z):
    """(2 atanh(s) - 2 s) / s^3 at z = s^2."""
    s = mp.sqrt(z)
    return 2 * (mp.atanh(s) - s) / s**3


def uniform_expansion():
    """Taylor coefficients of zeta / u, where u u' = zeta (1 + d u - s u^2) and d^2 = 1 - 4 s.

    Coefficient n is a polynomial in s, times d if n is odd. The arithmetic is exact.
    """

    def add(*terms):
        total = [Fraction(0)] * max(len(poly) for _, poly in terms)
        for factor, poly in terms:
            for k, coefficient in enumerate(poly):
                total[k] += factor * coefficient
        return total

    def times(a, b, both_odd):
        product = add(*((c, [0] * k + b) for k, c in enumerate(a)))
        return add((1, product), (-4, [0, *product])) if both_odd else product

    def convolve(a, b, n, first, last):
        return [times(a[i], b[n - i], i % 2 and (n - i) % 2) for i in range(first, last + 1)]

    # With u = zeta v and w = v^2, the equation reads (n + 2) w_n / 2 = d v_(n-1) - s w_(n-2).
    v, w, f = [[Fraction(1)]], [[Fraction(1)]], [[Fraction(1)]]
    for n in range(1, EXPANSION_TERMS + 1):
        scale = Fraction(2, n + 2)
        earlier = [0, *w[n - 2]] if n > 1 else [0]
        w.append(add((scale, times([1], v[n - 1], n % 2 == 0)), (-scale, earlier)))
        half = Fraction(1, 2)
        v.append(add((half, w[n]), *((-half, term) for term in convolve(v, v, n, 1, n - 1))))
        f.append(add(*((-1, term) for term in convolve(v, f, n, 1, n))))
    return tuple(tuple(map(float, poly)) for poly in f[1:])


def logarithm_nodes():
    """Floats near 20 / (15 + j) whose logarithms are all but exact multiples of 2^-30.

    The search is Gal's. Such a logarithm adds exactly to a multiple of the high part of log(2).
    """
    reciprocals, logarithms = [], []
    for j in range(16):
        start = round(math.log((15 + j) / 20) * 2**30)
        nearby = [(start + step) / 2**30 for step in range(4096)]
        exact = {logarithm: mp.exp(-logarithm) for logarithm in nearby}
        logarithms.append(min(exact, key=lambda key: abs(exact[key] - float(exact[key]))))
        reciprocals.append(float(exact[logarithms[-1]]))
    return tuple(reciprocals), tuple(logarithms)


def split(value, bits, count):
    """Floats that add up to `value`. All but the last are cut off after so many bits."""
    parts = []
    for _ in range(count - 1):
        unit = mp.ldexp(1, mp.frexp(value)[1] - bits)
        parts.append(mp.floor(value / unit) * unit)
        value -= parts[-1]
    return tuple(map(float, [*parts, value]))


def digamma_root():
    return mp.findroot(mp.digamma, 1.46)


def formula_constants():
    with mp.workprec(1300):
        words = tuple(float(int(mp.ldexp(2 / mp.pi, 52 * j)) % 2**52) for j in range(1, 24))
    return [
        (
            "DIGAMMA_ROOT",
            "The positive root of digamma, in two parts",
            split(digamma_root(), 53, 2),
        ),
        ("LOG10_2", "log10(2) in two parts, the first of 40 bits", split(mp.log10(2), 40, 2)),
        ("HALF_PI", "pi / 2 in four parts, the first three of 33 bits", split(mp.pi / 2, 33, 4)),
        ("TWO_OVER_PI", "The digits of 2 / pi in base 2^52", words),
    ]


def lookup_tables():
    reach, half = mp.mpf("1.001") / 30, mp.log(2) / 32 + mp.mpf("1e-5")
    yield (
        "LOG",
        "(log(1 + r) - r) / r^2 for |r| <= 1 / 30",
        (lambda r: (mp.log1p(r) - r) / r**2, chebyshev_points(-reach, reach), 8),
    )
    yield (
        "EXP",
        "(exp(r) - 1 - r) / r^2 for |r| <= log(2) / 32",
        (lambda r: (mp.expm1(r) - r) / r**2, chebyshev_points(-half, half), 5),
    )


def formula_tables():
    half = mp.log(2) / 2 + mp.mpf("1e-4")
    reach = (3 - 2 * mp.sqrt(2)) ** 2 * mp.mpf("1.001")
    yield (
        "EXP",
        "(exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2",
        (lambda r: (mp.expm1(r) - r) / r**2, chebyshev_points(-half, half), 10),
    )
    yield (
        "ATANH",
        "2 (atanh(s) - s) / s^3 in s^2, for (1 + s) / (1 - s) within a factor of sqrt(2) of 1",
        (atanh_remainder, chebyshev_points(0, reach), 7),
    )
    yield (
        "STIRLING_ERROR",
        "The error of Stirling's formula for log gamma(a), in a >= 1",
        (stirling_error, half_line(1, 3), 8, 9),
    )
    yield (
        "DIGAMMA_ERROR",
        "log(a) - 1 / (2 a) - digamma(a), in a >= 1",
        (digamma_error, half_line(1, 3), 8, 10),
    )
    yield (
        "LOG_GAMMA_1P",
        "log gamma(1 + a) / (a (a - 1)) for 0 <= a <= 1",
        (lambda a: mp.loggamma(1 + a) / (a * (a - 1)), chebyshev_points(0, 1), 6, 6),
    )
    yield (
        "MILLS",
        "The upper normal tail times exp(z^2 / 2), in z >= 0",
        (mills, half_line(0, 4), 10, 11, 0.5),
    )
    yield (
        "NORMAL_CENTRE",
        "P(0 < Z < z) / z for a standard normal Z, in z^2 <= 1",
        (
            lambda s: mp.erf(mp.sqrt(s / 2)) / (2 * mp.sqrt(s)),
            chebyshev_points(0, 1),
            9,
            0,
            mp.npdf(0),
        ),
    )
    yield (
        "ATAN",
        "(atan(x) - x) / x^3 in x^2 <= 1",
        (lambda s: (mp.atan(mp.sqrt(s)) / mp.sqrt(s) - 1) / s, chebyshev_points(0, 1), 6, 7),
    )
    root = digamma_root()
    yield (
        "DIGAMMA_NEAR_ROOT",
        "digamma(1 + a) / (1 + a - root) for 0 <= a <= 1",
        (lambda a: mp.digamma(1 + a) / (1 + a - root), chebyshev_points(0, 1), 5, 6),
    )


def special_tables():
    yield (
        "HALF_STEP",
        "(gamma(a + 1) / gamma(a + 1/2))^2, in a >= 0",
        (lambda a: (mp.gamma(a + 1) / mp.gamma(a + 0.5)) ** 2, half_line(0, 2), 9, 8),
    )
    yield (
        "QUANTILE_CENTRE",
        "z / (1 - 2 p) for the upper normal tail p, in w = -log(4 p (1 - p)) <= 6.25",
        (quantile_ratio, chebyshev_points(0, 6.25), 9, 8),
    )
    yield (
        "QUANTILE_TAIL",
        "The same in sqrt(w) - 2.5, down to the smallest float64",
        (
            lambda t: quantile_ratio((t + 2.5) ** 2),
            [mp.exp(u) - 2.5 for u in chebyshev_points(mp.log(2.5), mp.log(27.3))],
            16,
            15,
        ),
    )
    yield (
        "TAN_PI",
        "tan(pi x) / x in x^2 <= 1/16",
        (lambda s: mp.tan(mp.pi * mp.sqrt(s)) / mp.sqrt(s), chebyshev_points(0, 1 / 16), 3, 4),
    )
    yield (
        "LOG_GAMMA_BEND",
        "(log gamma(1 + 2 h) - 2 log gamma(1 + h)) / h^2 for 0 <= h <= 1",
        (
            lambda h: (mp.loggamma(1 + 2 * h) - 2 * mp.loggamma(1 + h)) / h**2,
            chebyshev_points(0, 1),
            8,
            8,
        ),
    )


def literal(value, indent=""):
    if isinstance(value, float):
        return repr(value)
    inner = indent + "    "
    return "(\n" + "".join(f"{inner}{literal(entry, inner)},\n" for entry in value) + indent + ")"


def write(path, title, tables):
    entries = [f"\n# {note}.\n{name} = {literal(value)}\n" for name, note, value in tables]
    (PACKAGE / path).write_text(HEADER.format(title) + "# fmt: off\n" + "".join(entries))


def fitted(tables):
    return [(name, note, fit(name, *problem)) for name, note, problem in tables]


def main():
    write(
        "formula/tables.py",
        "Coefficients of the functions that formulas are written with.",
        [*fitted(formula_tables()), *formula_constants()],
    )
    expansion = (
        "UNIFORM_EXPANSION",
        "Coefficients 1, 2, ... of Temme's expansion, each a polynomial in p q",
        uniform_expansion(),
    )
    tables = [*fitted(special_tables()), expansion]
    write("special/tables.py", "Coefficients of the special functions.", tables)
    powers = tuple(float(2 ** (mp.mpf(j) / 16)) for j in range(16))
    tables = [
        *fitted(lookup_tables()),
        ("LOG_NODES", "Floats y near 20 / (15 + j), and each -log(y)", logarithm_nodes()),
        ("POWERS", "2^(j / 16)", powers),
    ]
    write("kernels/llvm/tables.py", "Coefficients of the functions for AVX-512.", tables)


if __name__ == "__main__":
    main()
