"""Seeded formulas of every primitive, with branches, loops and calls, and their derivatives."""

import math
from functools import cache

import numpy as np

import probops as po
from probops.formula.control import cond, subroutine, while_loop
from probops.formula.derivatives import with_gradient
from probops.formula.graph import apply, as_expr, record, trace
from probops.formula.operations import clip, from_bits, isnan, to_bits, where
from probops.formula.primitives import BITS, BOOL, PRIMITIVES, REAL
from probops.formula.rewrite import Replay, compile_ready, needed, with_results
from probops.kernels import Kernel
from tests import support

NUMBERS = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -3.25, 1e-310, 1e300, math.inf, -math.inf, math.nan]
INEXACT = {"exp", "expm1", "log", "log1p", "pow"}
ARITHMETIC = ["add", "sub", "mul", "div"]
OPERANDS = 4


class Writer:
    """Adds random steps to the formula being traced. A pool holds the values in sight, by kind."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, pool, kind):
        rng, values = self.rng, [value for value in pool if value.kind is kind]
        if values and rng.random() < 0.9:
            return values[-1 - int(len(values) * rng.random() ** 2)]
        if kind is REAL:
            return as_expr(rng.choice(NUMBERS) if rng.random() < 0.3 else rng.normal())
        left, right = self.pick(pool, REAL), self.pick(pool, REAL)
        return left < right if kind is BOOL else to_bits(left)

    def results(self, pool, kinds, depth):
        pool = list(pool)
        for _ in range(self.rng.integers(2, 5 + 4 * depth)):
            if depth and self.rng.random() < 0.22:
                control = self.rng.choice([self.branch, self.branch, self.loop, self.call])
                inner = [REAL, *self.rng.choice([REAL, REAL, BOOL, BITS], self.rng.integers(3))]
                pool += control(pool, inner, depth - 1)
            else:
                pool.append(self.primitive(pool))
        return tuple(self.pick(pool, kind) for kind in kinds)

    def primitive(self, pool):
        op = str(self.rng.choice(list(PRIMITIVES) + ARITHMETIC * 5))
        args = [self.pick(pool, kind) for kind in PRIMITIVES[op].operands]
        if op in ("bits_shl", "bits_shr"):
            args[1] &= 63
        if op == "from_bits":
            return from_bits(args[0] & (2**52 - 1) | 1023 << 52)
        if op == "product_error":
            args = [clip(abs(arg), 1e-9, 1e9) for arg in args]
        return apply(op, *args)

    def branch(self, pool, kinds, depth):
        def side():
            return self.results(pool, kinds, depth)

        return cond(self.pick(pool, BOOL), side, side)

    def loop(self, pool, kinds, depth):
        return while_loop(
            lambda *variables: variables[0] < self.pick([*pool, *variables[1:]], REAL),
            lambda *variables: self.results([*pool, *variables], kinds, depth),
            [self.pick(pool, kind) for kind in kinds],
            maximum_iterations=int(self.rng.integers(6)),
        )

    def call(self, pool, kinds, depth):
        function = subroutine(lambda *params: self.results(params, kinds, depth))
        return [v for _ in range(2) for v in function(*(self.pick(pool, k) for k in kinds * 2))]


class Repeatable(Replay):
    """Removes what targets may differ in: last digits, fused rounding and the bits of a NaN."""

    def step(self, step):
        if step not in self.live:
            return
        if step.op == "call":
            args = tuple(self[arg] for arg in step.args)
            self.values[step] = record("call", BOOL, args, repeatable(step.data))
        elif step.op == "fma":
            a, b, c = (self[arg] for arg in step.args)
            self.values[step] = apply("fma", apply("round32", a), apply("round32", b), c)
        elif step.op in ("copysign", "to_bits"):
            *others, last = (self[arg] for arg in step.args)
            self.values[step] = apply(step.op, *others, where(isnan(last), math.nan, last))
        else:
            super().step(step)
            if step.op in INEXACT:
                self.values[step] = apply("round32", self[step])


@cache
def repeatable(formula):
    replay = Repeatable(needed(formula, formula.results))
    kinds = [param.kind for param in formula.params]
    return trace(lambda *params: replay.block(formula, params, formula.results), kinds)


def random_formula(seed):
    """Three results, or for an odd seed the first of them and its derivatives."""

    def write(*operands):
        values = Writer(seed).results(operands, [REAL] * 4, 3)
        return [values[0] * values[1] + values[2], *values[2:]]

    formula = compile_ready(write, OPERANDS)
    return with_gradient(with_results(formula, (0,)), (0, 2, 3)) if seed % 2 else formula


def check_formula(seed):
    """The compiled target, with terms hoisted, gives the bits of the NumPy one without."""
    rng, formula, shape = np.random.default_rng(seed), repeatable(random_formula(seed)), (23, 9)
    arrays = [
        np.where(rng.random(own) < 0.1, rng.choice(NUMBERS, own), rng.normal(0.5, 1.5, own))
        for own in (shape, shape, (9,), ())
    ]
    with po.config(jit=False):
        expected = Kernel(formula, (), "cpu").map(arrays, shape, np.dtype(float))
    x, *parameters = map(support.put, arrays)
    results = Kernel(formula, tuple(parameters), support.DEVICE).map([x], shape, np.dtype(float))
    for got, wanted in zip(map(support.get, results), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, err_msg=f"seed {seed}")
        np.testing.assert_array_equal(
            np.signbit(got[got == 0]), np.signbit(wanted[got == 0]), err_msg=f"seed {seed}"
        )
    return formula
