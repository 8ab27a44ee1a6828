"""The compiled targets against the NumPy one. With --device, the compiled target is CUDA."""

import platform

import numpy as np
import pytest
from llvmlite import binding

import probops as po
from probops.formula.single import guarded, with_single
from probops.kernels.llvm import machine
from probops.kernels.llvm.bordered import bordered_source
from probops.kernels.llvm.gram import gram_source, tile_shape
from probops.kernels.llvm.kernel import kernel_source
from probops.kernels.llvm.projection import band_shape, projection_source
from probops.kernels.llvm.runtime import drive_source, mover_source
from probops.kernels.llvm.stretch import stretch_source
from tests.catalog.families import CORE
from tests.catalog.values import Values
from tests.support import assert_close, assert_near, get, put

METHODS = ["log_prob", "log_cdf", "sf", "quantile"]
every_family = pytest.mark.parametrize("factory", CORE.values(), ids=CORE)


@every_family
def test_the_targets_agree(factory, each_machine):
    compiled = factory(Values((1001,), (1001,)))
    plain, p = compiled.to("cpu"), np.linspace(0, 1, 1001)
    x = get(compiled.sample(rng=1))
    arguments = {method: p if method == "quantile" else x for method in METHODS}
    results = {method: getattr(compiled, method)(put(arguments[method])) for method in METHODS}
    entropy = compiled.entropy()
    with po.config(jit=False):
        assert_close(x, plain.sample(rng=1), atol=1e-14)
        assert_close(entropy, plain.entropy(), atol=1e-14)
        for method in METHODS:
            assert_close(results[method], getattr(plain, method)(arguments[method]), atol=1e-14)


@every_family
def test_float32_arithmetic_agrees(factory, each_machine):
    compiled = factory(Values((1001,), dtype="float32"))
    x = compiled.sample(rng=1)
    found, (_, gradients) = compiled.log_prob(x), compiled.value_and_grad(x)
    with po.config(jit=False):
        assert_close(found, compiled.to("cpu").log_prob(get(x)), 1e-5, 1e-5)
        for key, expected in compiled.to("cpu").value_and_grad(get(x))[1].items():
            assert_near(gradients[key], expected, 1e-4)


def single_source(target):
    family = po.StudentT(1)
    formula = family._kernel("_traced_log_prob", 1, family._placement).formula
    return kernel_source(with_single(guarded(formula), (1, 2, 3)), target, (0, 4), (1,))


@pytest.mark.cpu_only
@pytest.mark.skipif(platform.machine() != "x86_64", reason="no back end for it")
def test_kernels_compile_for_avx512_on_any_x86():
    target = machine.Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+fma,+sse4.1")
    family = po.StudentT(1)
    source = kernel_source(family._kernel("_traced_log_cdf", 1, family._placement).formula, target)
    assert "avx512" in source
    assert target.object_code(source)[:4] == b"\x7fELF"
    assert "<16 x float>" in single_source(target)
    assert target.object_code(single_source(target))[:4] == b"\x7fELF"


@pytest.fixture(scope="module")
def arm():
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = machine.Machine("aarch64-unknown-linux-gnu", "generic", "+neon")
    try:
        binding.Target.from_triple(target.triple)
    except RuntimeError:
        pytest.skip("this llvmlite has no AArch64 back end")
    return target


def assert_is_arm_code(code):
    assert code[:4] == b"\x7fELF"
    assert int.from_bytes(code[18:20], "little") == 183


@pytest.mark.cpu_only
@every_family
def test_kernels_compile_for_aarch64(factory, arm):
    family = factory(Values())
    for method, data in {**dict.fromkeys(METHODS, 1), "sample": 2, "entropy": 0}.items():
        formula = family._kernel(f"_traced_{method}", data, family._placement).formula
        assert_is_arm_code(arm.object_code(kernel_source(formula, arm)))


@pytest.mark.cpu_only
def test_the_runtime_compiles_for_aarch64(arm):
    movers = [("read", "f4"), ("read", "i8"), ("write", "i8"), ("add", "f8")]
    for source in (
        drive_source(),
        single_source(arm),
        projection_source(arm.width, *band_shape(arm, 9, 9), "float"),
        gram_source(*tile_shape(arm, 9, 9, False)),
        bordered_source(arm.width, 3, "float"),
        stretch_source(arm.width, 9, "float", True),
        *(mover_source(r, np.dtype(d)) for r, d in movers),
    ):
        assert_is_arm_code(arm.object_code(source))
