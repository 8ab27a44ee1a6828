"""Other processors to compile for."""

import platform

import pytest

from probops.kernels import launch
from probops.kernels.llvm import machine
from probops.objects import compiled
from probops.objects.signatures import signature_of

FEATURES = {"AVX2": ("haswell", "+sse4.1,+avx,+avx2,+fma"), "plain x86-64": ("x86-64", "+sse2")}
HOST = machine.current


def forget_launches():
    """They hold code for the machine that was current."""
    for cache in (launch._launch, launch._totals, launch._hoisted, compiled._shared, signature_of):
        cache.cache_clear()


def named(name):
    return HOST() if name == "host" else machine.Machine(HOST().triple, *FEATURES[name])


@pytest.fixture(
    params=["host", *(pytest.param(name, marks=pytest.mark.cpu_only) for name in FEATURES)]
)
def each_machine(request, monkeypatch):
    if request.param != "host":
        if platform.machine() not in ("x86_64", "AMD64") or not HOST().has("avx2"):
            pytest.skip("this processor cannot run that code")
        other = named(request.param)
        monkeypatch.setattr(machine, "current", lambda: other)
    forget_launches()
    yield request.param
    forget_launches()
