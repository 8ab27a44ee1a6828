"""The scalar families in mpmath, written without regard to cost."""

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


def of_hazard(hazard):
    return -mp.expm1(-hazard), mp.exp(-hazard)


class Beta:
    def log_prob(x, concentration1, concentration0):
        a, b = concentration1, concentration0
        return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b)

    def tails(x, concentration1, concentration0):
        return beta_tails(concentration1, concentration0, x, 1 - x)

    def entropy(concentration1, concentration0):
        a, b = concentration1, concentration0
        ends = (a - 1) * mp.digamma(a) + (b - 1) * mp.digamma(b)
        return log_beta(a, b) - ends + (a + b - 2) * mp.digamma(a + b)


class Exponential:
    def log_prob(x, rate):
        return mp.log(rate) - rate * x

    def tails(x, rate):
        return of_hazard(rate * x)

    def entropy(rate):
        return 1 - mp.log(rate)


class Chi2:
    def log_prob(x, df):
        return Gamma.log_prob(x, df / 2, mp.mpf(0.5))

    def tails(x, df):
        return gamma_tails(df / 2, x / 2)

    def entropy(df):
        return Gamma.entropy(df / 2, mp.mpf(0.5))


class InverseGamma:
    def log_prob(x, concentration, scale):
        return Gamma.log_prob(1 / x, concentration, scale) - 2 * mp.log(x)

    def tails(x, concentration, scale):
        return gamma_tails(concentration, scale / x)[::-1]

    def entropy(concentration, scale):
        a = concentration
        return a + mp.log(scale) + mp.loggamma(a) - (1 + a) * mp.digamma(a)


class LogNormal:
    def log_prob(x, loc, scale):
        return Normal.log_prob(mp.log(x), loc, scale) - mp.log(x)

    def tails(x, loc, scale):
        return Normal.tails(mp.log(x), loc, scale)

    def entropy(loc, scale):
        return Normal.entropy(loc, scale) + loc


class HalfNormal:
    def log_prob(x, scale):
        return Normal.log_prob(x, 0, scale) + mp.log(2)

    def tails(x, scale):
        return mp.erf(x / scale / mp.sqrt(2)), mp.erfc(x / scale / mp.sqrt(2))

    def entropy(scale):
        return Normal.entropy(0, scale) - mp.log(2)


class Cauchy:
    def log_prob(x, loc, scale):
        return mp.log(scale / (scale**2 + (x - loc) ** 2) / mp.pi)

    def tails(x, loc, scale):
        return mp.atan2(scale, loc - x) / mp.pi, mp.atan2(scale, x - loc) / mp.pi

    def entropy(loc, scale):
        return mp.log(4 * mp.pi * scale)


class HalfCauchy:
    def log_prob(x, scale):
        return Cauchy.log_prob(x, 0, scale) + mp.log(2)

    def tails(x, scale):
        return 2 * mp.atan2(x, scale) / mp.pi, 2 * mp.atan2(scale, x) / mp.pi

    def entropy(scale):
        return mp.log(2 * mp.pi * scale)


class Laplace:
    def log_prob(x, loc, scale):
        return -abs(x - loc) / scale - mp.log(2 * scale)

    def tails(x, loc, scale):
        far = mp.exp(-abs(x - loc) / scale) / 2
        return (far, 1 - far) if x < loc else (1 - far, far)

    def entropy(loc, scale):
        return mp.log(2 * mp.e * scale)


class Logistic:
    def log_prob(x, loc, scale):
        return mp.log(mp.fprod(Logistic.tails(x, loc, scale)) / scale)

    def tails(x, loc, scale):
        return chances(logits=(x - loc) / scale)

    def entropy(loc, scale):
        return mp.log(scale) + 2


class Gumbel:
    def log_prob(x, loc, scale):
        return (loc - x) / scale - mp.exp((loc - x) / scale) - mp.log(scale)

    def tails(x, loc, scale):
        return of_hazard(mp.exp((loc - x) / scale))[::-1]

    def entropy(loc, scale):
        return mp.log(scale) + mp.euler + 1


class Weibull:
    def log_prob(x, concentration, scale):
        hazard = (x / scale) ** concentration
        return mp.log(concentration * hazard / x) - hazard

    def tails(x, concentration, scale):
        return of_hazard((x / scale) ** concentration)

    def entropy(concentration, scale):
        return mp.euler * (1 - 1 / concentration) + mp.log(scale / concentration) + 1


class Pareto:
    def log_prob(x, concentration, scale):
        return mp.log(concentration / x) - concentration * mp.log(x / scale)

    def tails(x, concentration, scale):
        return of_hazard(concentration * mp.log(x / scale))

    def entropy(concentration, scale):
        return mp.log(scale / concentration) + 1 / concentration + 1


def normal_mass(low, high, loc, scale):
    a, b = (low - loc) / scale, (high - loc) / scale
    return mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)


class TruncatedNormal:
    def log_prob(x, loc, scale, low, high):
        return Normal.log_prob(x, loc, scale) - mp.log(normal_mass(low, high, loc, scale))

    def tails(x, loc, scale, low, high):
        below, above = normal_mass(low, x, loc, scale), normal_mass(x, high, loc, scale)
        return below / (below + above), above / (below + above)

    def moments(loc, scale, low, high):
        """The first two of the standard score."""
        mass = normal_mass(low, high, loc, scale)
        ends = [(sign, (end - loc) / scale) for sign, end in ((1, low), (-1, high))]
        first, second = (
            sum(sign * z**n * mp.npdf(z) for sign, z in ends if mp.isfinite(z)) / mass
            for n in (0, 1)
        )
        return first, 1 + second

    def entropy(loc, scale, low, high):
        width = scale * mp.sqrt(2 * mp.pi) * normal_mass(low, high, loc, scale)
        return mp.log(width) + TruncatedNormal.moments(loc, scale, low, high)[1] / 2


class Bernoulli:
    def log_prob(x, **chance):
        return mp.log(chances(**chance)[int(1 - x)])

    def tails(x, **chance):
        return chances(**chance)[::-1]


class Geometric:
    def log_prob(x, **chance):
        p, q = chances(**chance)
        return mp.log(p) + x * mp.log(q)

    def tails(x, **chance):
        p, q = chances(**chance)
        return of_hazard(-(x + 1) * (mp.log1p(-p) if p < q else mp.log(q)))


class Poisson:
    def log_prob(x, rate=None, log_rate=None):
        rate = rate or mp.exp(log_rate)
        return x * mp.log(rate) - rate - mp.loggamma(x + 1)

    def tails(x, rate=None, log_rate=None):
        return gamma_tails(x + 1, rate or mp.exp(log_rate))[::-1]


class NegativeBinomial:
    def log_prob(x, mu, concentration):
        r = concentration
        powers = x * mp.log(mu / (mu + r)) - r * mp.log1p(mu / r)
        return powers - mp.log(x + r) - log_beta(x + 1, r)

    def tails(x, mu, concentration):
        r = concentration
        return beta_tails(r, x + 1, r / (mu + r), mu / (mu + r))


class BetaBinomial:
    def log_prob(x, total_count, concentration1, concentration0):
        n, a, b = total_count, concentration1, concentration0
        ways = -mp.log(n + 1) - log_beta(x + 1, n - x + 1)
        return ways + log_beta(x + a, n - x + b) - log_beta(a, b)

    def masses(total_count, concentration1, concentration0):
        n, a, b = total_count, concentration1, concentration0
        masses = [mp.exp(BetaBinomial.log_prob(0, n, a, b))]
        for k in range(int(n)):
            masses.append(masses[-1] * (n - k) * (k + a) / ((k + 1) * (n - k - 1 + b)))
        return masses

    def tails(x, **parameters):
        masses = BetaBinomial.masses(**parameters)
        return mp.fsum(masses[: int(x) + 1]), mp.fsum(masses[int(x) + 1 :])
