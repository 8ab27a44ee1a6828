"""Seeded launches over guarded arrays of any layout, against the NumPy target on plain copies.

The values are small whole numbers, so every result and every sum is exact in any order.
"""

import math

import numpy as np

import probops as po
from probops.formula import cond, floor, sqrt, while_loop
from probops.formula.rewrite import compile_ready, with_results
from probops.kernels import Kernel
from probops.kernels.llvm import machine
from probops.kernels.products import projected_deviations, thin_product, weighted_product
from tests import simulated_gpu
from tests.kernels import machines
from tests.kernels.guarded import guarded_allocations, random_view

DTYPES = ["f8", "f8", "f8", "f4", "f4", "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
CONVERTED = ["f2", "g", ">f8", ">f4", ">i2", ">u8"]
SIZES = [1, 1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 32, 48, 100, 255, 256, 511, 512, 513, 4099, 70_001]


def three_results(x, a, b):
    def halved():
        return while_loop(lambda v: v > 1, lambda v: (floor(v / 2),), (x,), maximum_iterations=3)[0]

    return [x * floor(sqrt(a * a * 5)) - b, cond(x > b, halved, lambda: a - x), b * b]


THREE = compile_ready(three_results, 3)
ONE = with_results(THREE, (0,))


class Case:
    def __init__(self, seed, device):
        self.rng, self.device = np.random.default_rng(seed), device
        self.shape = self.random_shape(600_000 if seed % 16 == 0 else 9_000)

    def random_shape(self, most):
        shape = []
        for _ in range(self.rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 6])):
            fitting = [size for size in SIZES if size * math.prod(shape) <= most]
            shape.append(self.rng.choice(fitting[-4:] if most > 9_000 else fitting))
        if shape and self.rng.random() < 0.03:
            shape[0] = 0
        return tuple(map(int, self.rng.permutation(shape)))

    def part_of_shape(self, share=0.65):
        own = tuple(size if self.rng.random() < share else 1 for size in self.shape)
        return own[self.rng.integers(len(own) + 1) :] if self.rng.random() < 0.3 else own

    def view(self, shape, dtype, **options):
        return random_view(self.rng, shape, dtype, is_aligned=self.device == "gpu", **options)

    def operand(self, shape, dtypes=DTYPES, low=0):
        array, memory = self.view(shape, self.rng.choice(dtypes))
        array[...] = self.rng.integers(low, 12, shape)
        return array, memory

    def placed(self, arrays):
        return tuple(map(simulated_gpu.ndarray, arrays) if self.device == "gpu" else arrays)

    def run(self, formula, arrays, launch, out=()):
        """What `launch` gives on these arrays, with everything guarded."""
        data = int(self.rng.integers(len(arrays) + 1))
        placed = self.placed(arrays)
        with (
            po.config(threads=int(self.rng.integers(1, 4))),
            guarded_allocations(self.rng.random() < 0.7),
        ):
            kernel = Kernel(formula, placed[data:], self.device)
            results = launch(kernel, placed[:data], *self.placed(out))
        return [result.get() if self.device == "gpu" else result for result in results or ()]


def reference(formula, arrays, launch):
    with po.config(jit=False):
        return launch(Kernel(formula, (), "cpu"), [array.astype(float) for array in arrays])


def assert_all_same(got, expected):
    for one, other in zip(got, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def maps_and_sums(case):
    rng, shape = case.rng, case.shape
    arrays = [case.operand(case.part_of_shape())[0] for _ in range(3)]
    dtype, floating = np.dtype(rng.choice(["f8", "f4", "i8"])), np.dtype(rng.choice(["f8", "f4"]))
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.6)
    shapes = [shape if rng.random() < 0.3 else case.part_of_shape(0.4) for _ in range(3)]
    for launch in (
        lambda kernel, data: kernel.map(data, shape, dtype),
        lambda kernel, data: kernel.total(data, shape, axes),
        lambda kernel, data: kernel.totals(data, shape, shapes, floating),
    ):
        assert_all_same(case.run(THREE, arrays, launch), reference(THREE, arrays, launch))


def overlapping_out(case):
    """Nothing changes but the elements of `out`, whose memory is often an operand's."""
    rng, shape, dtype = case.rng, case.shape, np.dtype(case.rng.choice(["f8", "f4"]))
    out, memory = case.view(shape, dtype, may_repeat=False)
    arrays = [case.operand(case.part_of_shape())[0] for _ in range(3)]
    for slot in rng.integers(3, size=rng.integers(3)):
        if rng.random() < 0.3:
            arrays[slot] = out
        else:
            own = case.part_of_shape(0.8)
            arrays[slot] = case.view(own, rng.choice([dtype, *DTYPES[3:]]), within=memory)[0]
        arrays[slot][...] = rng.integers(0, 12, arrays[slot].shape)
    with np.errstate(all="ignore"):
        # Operands that overlap each other hold arbitrary bits, which no bool may.
        arrays = [array.view("u1") if array.dtype == bool else array for array in arrays]
        (expected,) = reference(ONE, arrays, lambda kernel, data: kernel.map(data, shape, dtype))
    before, old = memory.copy(), out.copy()
    case.run(ONE, arrays, lambda kernel, data, out: kernel.map_into(data, out), [out])
    assert_all_same([out], [expected])
    out[...] = old
    assert_all_same([memory], [before])


def public_calls(case):
    """Dtypes that no kernel reads are converted first; a second call reuses the first's launch."""
    x = case.operand(case.shape, DTYPES + CONVERTED * 2)[0]
    loc = case.operand(case.part_of_shape(), ["f8", ">f8", "g"])[0]
    expected = -abs(x.astype(float) - loc.astype(float)) * 2
    laplace = po.Laplace(loc, 0.5, validate=False)
    out = case.view(case.shape, "f8", may_repeat=False)[0]
    with guarded_allocations(at_end=True):
        results = laplace.log_prob(x), laplace.log_prob(x), laplace.log_prob(x, out=out)
    assert_all_same(results, [expected] * 3)


def weighted_products(case):
    rng = case.rng
    members, p, k = rng.choice([1, 1, 3, 40]), rng.choice([1, 3, 9, 70]), rng.integers(1, 35)
    n = int(2**15 // (members * max(p, k)) + rng.integers(1, 200))
    a, b, d = (
        case.operand((int(rng.choice([1, members])), n, *map(int, last)), ["f8", "f8", "f4"])[0]
        for last in ([p], [k], [])
    )
    d[...] = 2.0 ** rng.integers(-2, 3, d.shape)
    a = b if rng.random() < 0.3 else a
    with guarded_allocations(at_end=True):
        product = weighted_product(a, d, b)
    np.testing.assert_array_equal(product, a.astype(float).mT @ (b / d[..., None]))
    # Either side may be the short one, and the total may be added to in place or not.
    left, right = (a, b[..., :p, :]) if rng.random() < 0.5 else (b[..., :p, :], b.mT)
    if left.shape[-1] == right.shape[-2]:
        total, expected = case.operand((left @ right).shape, ["f8"])[0], left.astype(float) @ right
        with guarded_allocations(at_end=True):
            np.testing.assert_array_equal(thin_product(left, right), expected)
            if total.flags.writeable and 0 not in total.strides:
                np.testing.assert_array_equal(total + expected, thin_product(left, right, total))


def projections(case):
    rng = case.rng
    rows, k = int(rng.choice([1, 2, 7, 9, 70])), int(rng.integers(1, 65))
    n = int(2**15 // rows + rng.integers(1, 300))
    with guarded_allocations(at_end=True):
        x = np.empty((rows, n), rng.choice(["f8", "f4"]))
        centre, d, w = np.empty(n), np.empty(n), np.empty((n, k))
        for array in x, centre, w:
            array[...] = rng.integers(0, 12, array.shape)
        d[...] = 2.0 ** rng.integers(-2, 3, n)
        results = projected_deviations(x, centre, d, w)
    r = x - centre
    assert_all_same(results, [(r / d) @ w, (r * r / d).sum(-1)])


def check_layouts(processor, first, last):
    """`processor` is a name in `machines`, or "simulated" for the CUDA source."""
    checks = [maps_and_sums, overlapping_out]
    if processor == "simulated":
        simulated_gpu.install()
    else:
        chosen = machines.named(processor)
        machine.current = lambda: chosen
        checks += public_calls, weighted_products, projections
    for seed in range(first, last):
        for check in checks[: 5 if seed % 4 == 0 else 3]:
            print(check.__name__, seed, flush=True)
            check(Case(seed, "gpu" if processor == "simulated" else "cpu"))
