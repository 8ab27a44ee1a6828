"""The five core families in mpmath, written without regard to cost."""

import itertools

import mpmath as mp

DIGITS = 80


def fraction(terms):
    """``1 / (1 + t_1 / (1 + t_2 / ...))`` by Lentz's method."""
    value, c, d = mp.mpf(1), mp.mpf(1), mp.mpf(0)
    changes = [1, 1]
    for term in terms:
        c, d = (1 + term / c) or mp.eps**2, 1 / ((1 + term * d) or mp.eps**2)
        value *= c * d
        changes = [changes[1], abs(c * d - 1)]
        if max(changes) < mp.mpf(10) ** (25 - mp.mp.dps):
            return 1 / value


def gamma_tails(a, x):
    """DLMF 8.9.1 and 8.9.2."""
    front = mp.exp(a * mp.log(x) - x - mp.loggamma(a))
    if x < a + 1:
        pairs = (
            (
                -(a + m) * x / ((a + 2 * m) * (a + 2 * m + 1)),
                (m + 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)),
            )
            for m in itertools.count()
        )
        lower = front / a * fraction(itertools.chain.from_iterable(pairs))
        return lower, 1 - lower
    upper = (
        front
        / (x - a + 1)
        * fraction(
            n * (a - n) / ((x - a + 2 * n - 1) * (x - a + 2 * n + 1)) for n in itertools.count(1)
        )
    )
    return 1 - upper, upper


def beta_tails(a, b, x, y):
    """DLMF 8.17.22, with ``y = 1 - x``."""
    if x * (b + 1) > y * (a + 1):
        return beta_tails(b, a, y, x)[::-1]

    def terms():
        for m in itertools.count():
            middle = a + 2 * m + 1
            yield -(a + m) * (a + b + m) * x / ((middle - 1) * middle)
            yield (m + 1) * (b - m - 1) * x / (middle * (middle + 1))

    lower = mp.exp(a * mp.log(x) + b * mp.log(y) - log_beta(a, b)) / a * fraction(terms())
    return lower, 1 - lower


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


class Normal:
    def log_prob(x, loc, scale):
        return -(((x - loc) / scale) ** 2) / 2 - mp.log(scale * mp.sqrt(2 * mp.pi))

    def tails(x, loc, scale):
        return mp.ncdf((x - loc) / scale), mp.ncdf((loc - x) / scale)

    def entropy(loc, scale):
        return mp.log(scale * mp.sqrt(2 * mp.pi * mp.e))


class Gamma:
    def log_prob(x, concentration, rate):
        a = concentration
        return a * mp.log(rate * x) - rate * x - mp.log(x) - mp.loggamma(a)

    def tails(x, concentration, rate):
        return gamma_tails(concentration, rate * x)

    def entropy(concentration, rate):
        a = concentration
        return a - mp.log(rate) + mp.loggamma(a) + (1 - a) * mp.digamma(a)


class StudentT:
    def log_prob(x, df, loc, scale):
        decay = (df + 1) / 2 * mp.log1p(((x - loc) / scale) ** 2 / df)
        return -decay - log_beta(df / 2, mp.mpf(0.5)) - mp.log(scale * mp.sqrt(df))

    def tails(x, df, loc, scale):
        square = ((x - loc) / scale) ** 2
        far = beta_tails(df / 2, mp.mpf(0.5), df / (df + square), square / (df + square))[0] / 2
        return (far, 1 - far) if x < loc else (1 - far, far)

    def entropy(df, loc, scale):
        rise = mp.digamma((df + 1) / 2) - mp.digamma(df / 2)
        return (df + 1) / 2 * rise + log_beta(df / 2, mp.mpf(0.5)) + mp.log(scale * mp.sqrt(df))


class Uniform:
    def log_prob(x, low, high):
        return -mp.log(high - low)

    def tails(x, low, high):
        return (x - low) / (high - low), (high - x) / (high - low)

    def entropy(low, high):
        return mp.log(high - low)


def chances(probs=None, logits=None):
    return (
        (probs, 1 - probs)
        if logits is None
        else (1 / (1 + mp.exp(-logits)), 1 / (1 + mp.exp(logits)))
    )


class Binomial:
    def log_prob(x, total_count, **chance):
        n, (p, q) = total_count, chances(**chance)
        return x * mp.log(p) + (n - x) * mp.log(q) - mp.log(n + 1) - log_beta(x + 1, n - x + 1)

    def tails(x, total_count, **chance):
        return beta_tails(x + 1, total_count - x, *chances(**chance))[::-1]
