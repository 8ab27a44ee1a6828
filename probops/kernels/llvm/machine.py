"""Turning LLVM IR into callable machine code. llvmlite is imported at the first compilation."""

import itertools
import os
import threading
import warnings
import weakref
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from probops.backend.settings import settings

# LLVM's target machines are not thread-safe, and a fork must not copy one in mid-use.
compile_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compile_lock.acquire,
        after_in_parent=compile_lock.release,
        after_in_child=compile_lock.release,
    )

_library_numbers = itertools.count()
# An engine keeps 10 kB for each library that it has ever held, so each serves only so many.
_LIBRARIES_PER_ENGINE = 128
# Unloading takes llvmlite's own lock, so it too must wait until `compile_lock` is held.
_unused: list[tuple[Any, Any]] = []
_may_execute: bool | None = None


@dataclass(frozen=True)
class Machine:
    """A processor to compile for, in LLVM's terms."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def width(self) -> int:
        """How many float64 a register holds."""
        return 8 if self.has("avx512f") else 4 if self.has("avx") else 2

    @property
    def has_fma(self) -> bool:
        return self.is_arm or self.has("fma")

    @property
    def has_floor(self) -> bool:
        return self.is_arm or self.has("sse4.1")

    def object_code(self, source: str) -> bytes:
        llvm = _llvm()
        with compile_lock:
            target = _target_machine(self)
            # A context of its own frees the module's constants along with it.
            with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
                module.triple, module.data_layout = self.triple, str(target.target_data)
                module.verify()
                return target.emit_object(module)

    def load(self, source: str, name: str) -> "Native":
        with compile_lock:
            while _unused:
                _unused[0][0].close()
                del _unused[0]
            builder = _llvm().JITLibraryBuilder().add_object_img(self.object_code(source))
            builder = builder.add_current_process().export_symbol(name)
            number = next(_library_numbers)
            engine = _engine(number // _LIBRARIES_PER_ENGINE)
            library = builder.link(engine, f"probops{number}")
            native = Native(library[name])
            weakref.finalize(native, _unused.append, (library, engine))
            return native


@dataclass(frozen=True)
class Native:
    """A compiled function. Once this object is gone, the next compilation unloads its code."""

    address: int


def is_enabled() -> bool:
    """Whether the settings ask for compiled code, and the system lets it run."""
    global _may_execute
    if settings.jit and _may_execute is None:
        with compile_lock:
            if _may_execute is None:
                try:
                    _llvm().check_jit_execution()
                    _may_execute = True
                except OSError as error:
                    _may_execute = False
                    warnings.warn(
                        "probops cannot run compiled code here, and uses slower NumPy calls: "
                        f"{error}. Set PROBOPS_JIT=0 to choose that without this warning.",
                        RuntimeWarning,
                        stacklevel=2,
                    )
    return settings.jit and bool(_may_execute)


@cache
def current() -> Machine:
    """The machine that kernels are compiled for."""
    llvm = _llvm()
    with compile_lock:
        features = llvm.get_host_cpu_features().flatten()
        return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@cache
def _llvm() -> Any:
    with compile_lock:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        return binding


@cache
def _target_machine(machine: Machine) -> Any:
    target = _llvm().Target.from_triple(machine.triple)
    return target.create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    return _llvm().create_lljit_compiler()
