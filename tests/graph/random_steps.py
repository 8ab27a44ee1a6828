"""The steps of random programs. Each takes the scope and an array, and gives a float64 array.

Operands are moved into each function's domain. They are also moved off whole numbers and off each
other wherever a function jumps, since rounding would decide there.
"""

import math
import re

import numpy as np
import scipy.sparse
import scipy.special

import probops as po
from probops.special.ufuncs import UFUNCS

STEPS = []


class Unfit(Exception):
    """The step does not apply to these shapes."""


def step(weight):
    return lambda function: STEPS.extend([function] * weight) or function


def need(condition):
    if not condition:
        raise Unfit


def unit(x):
    return 0.5 + 0.4 * np.tanh(x)


def above_one(x):
    return np.hypot(x, 1.2345)


def off(x):
    return x + 0.0123456


def axis_of(s, x):
    need(x.ndim)
    return s.between(-x.ndim, x.ndim - 1)


def resized(shape, axis, size):
    return tuple(size if a == axis % len(shape) else n for a, n in enumerate(shape))


DOMAINS = {
    name: domain
    for domain, names in {
        unit: "arcsin arccos arctanh logit ndtri exp exp2 expm1 sinh cosh tan square power "
        "float_power rad2deg degrees",
        above_one: "sqrt cbrt log log2 log10 log1p arccosh reciprocal gammaln psi betaln xlogy "
        "xlog1py divide floor_divide remainder fmod",
    }.items()
    for name in names.split()
}
# They compile slowly, and special/test_bessel.py has them.
COSTLY = {name for name in UFUNCS if re.fullmatch("[ik][01v]e?|(gamma|beta)incc?", name)}
NAMES = sorted(set(UFUNCS) - {"clip"} - COSTLY)


@step(10)
def ufunc(s, x):
    name = s.choice(NAMES)
    function = getattr(np, name, None) or getattr(scipy.special, name)
    domain = DOMAINS.get(name, off)
    others = [domain(s.partner(x.shape) + 0.0371) for _ in range(function.nin - 1)]
    return function(*[domain(x), *others][:: s.choice((1, -1))]).astype(float)


@step(12)
def arithmetic(s, x):
    y = s.partner(x.shape)
    return s.choice((np.add, np.subtract, np.multiply))(*(x, y)[:: s.choice((1, -1))])


@step(4)
def choose(s, x):
    y = s.partner(x.shape)
    return s.choice(
        (
            lambda: np.where(off(x) > y, x, y),
            lambda: np.where(s.constant(x.shape[1:]) > 0, y, x),
            lambda: np.clip(x, -0.4321, above_one(y)),
            lambda: x * ((off(x) > y) & ~(off(x) > 1) | (x < -1.0987)),
            lambda: np.nan_to_num(x) + np.tanh(x) ** s.between(0, 5),
            lambda: x + (3 * off(np.tanh(x))).astype(int) // 2,
            lambda: np.ones_like(x) * y + np.zeros_like(x) + np.full_like(x, x.sum()),
        )
    )()


@step(3)
def density(s, x):
    y = s.partner(x.shape)
    return s.choice(
        (
            lambda: po.Normal(y, above_one(x)).log_prob(0.3),
            lambda: po.StudentT(3, x, 2).log_prob(y),
            lambda: po.Gamma(above_one(x), 2).cdf(above_one(y)),
            lambda: po.Poisson(above_one(x)).log_prob(s.numbers().integers(5, size=x.shape)),
            lambda: po.Normal(x, above_one(y)).sample(rng=3),
        )
    )()


@step(8)
def reduction(s, x):
    axes = tuple(a for a in range(x.ndim) if s.chance())
    options = {"axis": None if s.chance(0.2) else axes, "keepdims": s.chance()}
    if not x.size or s.chance(0.3):
        return s.choice((np.sum, np.sum, np.sum, np.sum if x.size else np.prod))(x, **options)
    return s.choice(
        (
            *(np.mean, np.max, np.min, np.var),
            lambda x, **own: np.std(x + s.constant(x.shape), **own),
            lambda x, **own: np.prod(np.tanh(x) if x.size < 50 else 1 + np.sin(x) / x.size, **own),
            lambda x, **own: np.any(off(x) > 1, **own) + 2.0 * np.all(off(x) > -1, **own),
        )
    )(x, **options)


@step(4)
def along_an_axis(s, x):
    axis = axis_of(s, x)
    size = x.shape[axis]
    return s.choice(
        (
            lambda: np.cumsum(x, axis=axis if s.chance(0.8) else None) / (1 + x.size) ** 0.5,
            lambda: np.diff(x, s.between(0, 2), axis, **({"prepend": 0} if s.chance() else {})),
            lambda: need(size) or np.logaddexp.reduce(x, axis=axis),
            lambda: need(size) or np.argmax(x + 0.01 * s.constant(x.shape), axis) * 1.0,
            lambda: np.flip(x, axis),
            lambda: np.roll(x, s.between(-3, 3), axis),
            lambda: np.repeat(x, s.numbers().integers(3, size=size), axis),
            lambda: np.split(x, [size // 2, size - size // 3], axis)[s.between(0, 2)],
            lambda: np.cumprod(np.tanh(x), axis),
            lambda: np.sort(x + 0.01 * s.constant(x.shape), axis),
            lambda: np.pad(
                x, (s.between(0, 2), 1), s.choice(("constant", "edge")[: 1 + bool(x.size)])
            ),
            lambda: np.interp(off(x), [-1, 0, 0.5, 2], s.shaped((4,))),
        )
    )()


@step(7)
def view(s, x):
    order = s.random.sample(range(x.ndim), x.ndim)
    return s.choice(
        (
            lambda: x.T,
            lambda: x.transpose(order),
            lambda: x.reshape([x.shape[a] for a in order], order=s.choice("CCF")),
            lambda: x.ravel(),
            lambda: np.squeeze(x),
            lambda: np.expand_dims(x, s.between(0, x.ndim)),
            lambda: np.moveaxis(x, axis_of(s, x), axis_of(s, x)),
            lambda: np.swapaxes(x, axis_of(s, x), axis_of(s, x)),
            lambda: np.broadcast_to(x, (s.between(1, 3), *(n + (n == 1) for n in x.shape))),
            lambda: np.tile(x, s.between(0, 2)),
        )
    )()


def positions(s, size, shape):
    """Constant or computed, with repeats and negative ones."""
    if s.chance():
        return s.numbers().integers(-size, size, size=shape)
    return np.floor(size * 0.9876 * np.sin(off(s.shaped(shape)))).astype(int)


@step(9)
def index(s, x):
    entries, shape = [], tuple(s.between(s.chance(0.9), 4) for _ in range(s.between(0, 2)))
    for size in x.shape[: s.between(1, 4)]:
        if not size or s.chance():
            bounds = (s.choice((None, None, s.between(-size - 1, size + 1))) for _ in range(2))
            entries.append(slice(*bounds, s.choice((1, 1, 1, -1, 2, -3))))
        elif s.chance(0.3):
            entries.append(s.between(-size, size - 1))
        else:
            entries.append(positions(s, size, shape[s.between(0, 1) :]))
    if x.ndim and s.chance(0.1):
        entries = [s.constant(x.shape[: s.between(1, x.ndim)]) > 0]
    if s.chance(0.2):
        entries.insert(s.between(0, len(entries)), None)
    return x[tuple(entries)]


@step(3)
def gather(s, x):
    axis = axis_of(s, x)
    need(x.shape[axis])
    s.allow(shape := resized(x.shape, axis, s.size()))
    if s.chance():
        return np.take_along_axis(x, positions(s, x.shape[axis], shape), axis)
    return np.take(x, positions(s, x.shape[axis], (shape[axis],)), axis)


@step(4)
def join(s, x):
    make = s.choice((s.shaped, s.shaped, s.constant))
    if s.chance(0.4):
        return np.stack([make(x.shape), x, x][: s.between(2, 3)], s.between(0, x.ndim))
    axis = axis_of(s, x)
    return np.concatenate([x, make(resized(x.shape, axis, s.size())), x][s.between(0, 1) :], axis)


@step(7)
def product(s, x):
    need(x.ndim)
    make, (inner, size) = s.choice((s.shaped, s.shaped, s.constant)), (x.shape[-1], s.size())
    s.allow((*x.shape[:-1], size))
    batch = tuple(1 if s.chance(0.3) else n for n in x.shape[:-2])[s.between(0, 1) :]
    sparse = scipy.sparse.csr_array(s.constant((size, inner)).clip(0.5) - 0.5)
    return (1 + inner) ** -0.5 * s.choice(
        (
            lambda: x @ make((*batch, inner, size)),
            lambda: need(x.ndim > 1) or make((*batch, size, inner)) @ x.mT,
            lambda: x @ make((size, inner)).T,
            lambda: need(x.ndim > 1) or make((x.shape[-2],)) @ x,
            lambda: np.dot(x, make((inner,))),
            lambda: np.inner(x, make((size, inner))),
            lambda: np.vecdot(x, make(x.shape[-2:])),
            lambda: np.tensordot(make((inner, size)), x, (0, -1)),
            lambda: s.allow((x.size, size)) or np.outer(x, make((size,))),
            lambda: np.kron(x, make((2, 1))),
            lambda: need(x.ndim < 3) or sparse @ x.T,
            lambda: need(x.ndim < 3) or x @ sparse.T,
        )
    )()


@step(3)
def einsum(s, x):
    sizes = dict(zip("abcdefg", (*x.shape, s.size(), s.size()), strict=False))
    need(math.prod(n or 1 for n in sizes.values()) <= 20 * s.most)
    others = ["".join(s.random.choices(list(sizes), k=s.between(0, 3))) for _ in range(2)]
    terms = ["abcde"[: x.ndim], *others[: s.between(0, 2)]]
    names = sorted(set("".join(terms)))
    kept = "".join(s.random.sample(names, s.between(0, len(names))))
    s.allow([sizes[name] for name in kept])
    operands = [s.shaped([sizes[name] for name in term]) for term in terms[1:]]
    return np.arcsinh(np.einsum(f"{','.join(terms)}->{kept}", x, *operands))


@step(3)
def diagonal(s, x):
    k = s.between(-2, 2)
    if x.ndim == 1:
        return s.allow(x.shape * 2) or np.diag(x, k)
    need(x.ndim)
    return s.choice((np.tril, np.triu, np.diagonal, np.trace))(x, k)


@step(4)
def factorisation(s, x):
    need(x.ndim > 1 and x.shape[-2] < 100)
    n, root = x.shape[-2], np.tanh(x) / (1 + x.shape[-1]) ** 0.5
    s.allow((*x.shape[:-1], n))
    definite = root @ root.mT + np.eye(n)
    shuffled = (definite + np.tanh(s.shaped((n, n))) / (2 * n + 1))[..., s.numbers().permutation(n)]
    return s.choice(
        (
            lambda: np.linalg.cholesky(definite, upper=s.chance(0.3)),
            lambda: np.linalg.solve(shuffled, s.shaped((n,))),
            lambda: np.linalg.solve(shuffled, s.shaped((*x.shape[:-2], n, s.size()))),
            lambda: np.linalg.solve(shuffled, s.shaped((2, *[1] * (x.ndim - 2), n, 2))),
            lambda: np.multiply(*np.linalg.slogdet(shuffled)),
            lambda: np.arcsinh(np.linalg.det(shuffled)),
            lambda: np.linalg.inv(shuffled),
            lambda: np.linalg.norm(definite + 1, axis=-1),
        )
    )()


def following(scope, old):
    """A carry's next value: often just another carry or a view of one, and never a large one."""
    return [
        scope.choice([x for x in old if x.shape == own.shape]).T.reshape(own.shape)
        if scope.chance(0.25)
        else 0.5 * own + 0.4 * np.tanh(scope.shaped(own.shape))
        for own in old
    ]


def loop_start(s, x):
    need(s.depth < 2)
    start = (x, s.pick(), s.shaped(()))[s.between(0, 2) :]
    need(all(own.size <= s.most // 4 for own in start))
    return start, s.body()


@step(5)
def scan(s, x):
    (start, body), length = loop_start(s, x), s.between(s.chance(0.9), 4)
    length = s.choice((length, 9, 33, 70)) if s.sizes == "medium" and not s.depth else length
    series = s.shaped((length, *x.shape[: s.between(0, 2)])), np.arange(length)

    def turn(carry, slices):
        scope = body(*carry, slices[0])
        y = scope.pick()
        y = y[slices[1] % len(y)] if y.ndim and len(y) and scope.chance(0.3) else y
        return tuple(following(scope, carry)), (y, scope.choice(carry))

    last, ys = po.scan(turn, start, series)
    s.values.append(s.choice(last))
    return ys[s.chance(0.2)]


@step(2)
def while_loop(s, x):
    (start, body), limit = loop_start(s, x), s.between(0, 4) + np.tanh(off(x.sum())) / 1.1

    def turn(count, *carry):
        return count + 1, *following(body(*carry), carry)

    last = po.while_loop(
        lambda count, *_: count < limit, turn, (0, *start), maximum_iterations=s.between(1, 5)
    )
    return s.choice(last[1:]) + last[0]
