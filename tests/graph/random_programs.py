"""Random NumPy programs. A seed and the shapes decide every step, so arrays and traces agree.

For a long run: ``python -m tests.graph.random_programs FIRST LAST [SIZES [MACHINE]]``.
"""

import math
import random
import sys
import traceback

import numpy as np

import probops as po
from probops.kernels.llvm import machine
from tests.graph.random_steps import STEPS, Unfit
from tests.kernels.machines import named
from tests.support import assert_close, get, put

# The sizes of axes, and the most elements of an array.
SIZES = {
    "small": ((0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 5, 8, 9), 500),
    "medium": ((1, 2, 3, 7, 8, 12, 16, 17, 24, 33, 70), 20_000),
    "long": ((1, 2, 2, 3, 3, 4, 5, 8, 65, 256, 300, 1031), 80_000),
    "large": ((1, 3, 37, 640, 701, 1003), 1_100_000),
}


class Scope:
    """The float64 arrays that a program or the body of a loop has so far, and its choices."""

    def __init__(self, seed, sizes, values=(), depth=0):
        self.random, self.sizes, self.depth = random.Random(seed), sizes, depth
        self.values, self.names = list(values), []
        self.choice, self.between = self.random.choice, self.random.randint
        self.most = SIZES[sizes][1]

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def size(self):
        return self.choice(SIZES[self.sizes][0])

    def shape(self):
        while True:
            shape = tuple(self.size() for _ in range(self.choice((0, 1, 1, 2, 2, 2, 3, 3, 4))))
            if math.prod(n or 1 for n in shape) <= self.most:
                return shape

    def numbers(self):
        return np.random.default_rng(self.random.getrandbits(32))

    def constant(self, shape):
        self.allow(shape)
        return self.numbers().normal(size=shape)

    def allow(self, shape):
        if math.prod(n or 1 for n in shape) > self.most or len(shape) > 5:
            raise Unfit

    def pick(self):
        return self.values[-1] if self.chance() else self.choice(self.values)

    def shaped(self, shape):
        """An array of that shape, made from one of the values."""
        self.allow(shape := tuple(shape))
        if (same := [x for x in self.values if x.shape == shape]) and self.chance(0.8):
            return self.choice(same)
        x, size = self.pick(), math.prod(shape)
        if x.size >= size and self.chance(0.7):
            return x.reshape(-1)[x.size - size :].reshape(shape)
        if x.size > 1:
            return x.reshape(-1)[self.numbers().integers(x.size, size=shape)]
        return x.sum() + self.constant(shape)

    def partner(self, shape):
        """A value, a constant or a number that broadcasts with that shape."""
        if self.chance(0.15):
            return self.choice((0, 1, 2, -1, 0.5, -1.75))
        own = [1 if self.chance(0.25) else self.size() if n == 1 else n for n in shape]
        own = own[self.between(0, len(own)) :] if self.chance(0.3) else own
        own = [self.size(), *[1] * len(shape)] if self.chance(0.08) else own
        self.allow(np.broadcast_shapes(tuple(own), shape))
        return self.constant(own) if self.chance(0.3) else self.shaped(own)

    def extend(self, count):
        while count:
            step = self.choice(STEPS)
            try:
                value = step(self, self.pick())
                self.allow(value.shape)
            except Unfit:
                continue
            assert value.dtype == np.float64, step.__name__
            self.values.append(value)
            self.names.append(f"{step.__name__}{list(value.shape)}")
            count -= 1
        return self

    def body(self):
        """Starts a loop's body from its own values, with the same choices in every turn."""
        seed, outer = self.random.getrandbits(32), self.values[-3:]
        count = self.between(0, 4)
        return lambda *own: Scope(seed, self.sizes, [*outer, *own], self.depth + 1).extend(count)


class Program:
    def __init__(self, seed, sizes="small"):
        self.seed, self.sizes = seed, sizes
        scope = Scope(f"inputs {seed}", sizes)
        self.inputs = [scope.constant(scope.shape()) for _ in range(scope.between(1, 3))]
        while sizes == "large" and self.inputs[-1].size < scope.most // 4:
            self.inputs[-1] = scope.constant(scope.shape())

    def results(self, *inputs):
        scope = Scope(self.seed, self.sizes, inputs)
        scope.extend(scope.between(2, 6 if self.sizes == "large" else 12))
        self.names = scope.names
        return [x for x in scope.values[:-1] if scope.chance(0.4)] + scope.values[-1:]

    def total(self, *inputs):
        rng = np.random.default_rng(self.seed)
        return sum(
            (y * rng.normal(size=y.shape) if rng.random() < 0.7 else y).sum()
            for y in self.results(*inputs)
        )

    def slope(self, position, direction, step):
        def at(distance):
            moved = list(self.inputs)
            moved[position] = np.asarray(moved[position] + distance * direction)
            return self.total(*moved)

        return (at(step) - at(-step)) / (2 * step)

    def check(self):
        """Returns how many slopes it could compare. Differences that disagree straddle a kink."""
        expected, arrays = self.results(*self.inputs), list(map(put, self.inputs))
        for got, own in zip(again(po.jit(self.results), arrays), expected, strict=True):
            assert got.dtype == own.dtype
            assert_close(got, own, 1e-8, 1e-9 * np.abs(own).max(initial=1))

        rng, count = np.random.default_rng(self.seed), 0
        argnums = tuple(i for i in range(len(arrays)) if not i or rng.random() < 0.8)
        value, gradients = again(po.value_and_grad(self.total, argnums), arrays)
        scale = 1 + sum(np.abs(y).sum() for y in expected)
        assert_close(value, self.total(*self.inputs), 0, 1e-9 * scale)
        for position, gradient in zip(argnums, map(get, gradients), strict=True):
            assert gradient.shape == self.inputs[position].shape
            assert np.isfinite(gradient).all()
            direction = rng.normal(size=gradient.shape)
            coarse, fine = (self.slope(position, direction, step) for step in (2e-6, 3e-7))
            tolerance = 1e-6 * abs(fine) + 1e-8 * scale
            if abs(coarse - fine) <= tolerance:
                assert_close((gradient * direction).sum(), fine, 0, 10 * tolerance)
                count += 1
        return count


def again(function, arrays):
    """The second call, which finds what the first has left in the workspace."""
    function(*(put(1 - get(x)) for x in arrays))
    return function(*arrays)


def main(first, last, sizes="small", processor="host"):
    other = named(processor)
    machine.current = lambda: other
    slopes = failures = 0
    for seed in range(int(first), int(last)):
        program = Program(seed, sizes)
        try:
            with po.config(jit=processor != "host" or seed % 5 > 0):
                slopes += program.check()
        except Exception:
            failures += 1
            print(seed, *getattr(program, "names", ()), traceback.format_exc(-2)[-700:], flush=True)
    print(f"{int(last) - int(first)} programs, {slopes} slopes, {failures} failures")


if __name__ == "__main__":
    main(*sys.argv[1:])
