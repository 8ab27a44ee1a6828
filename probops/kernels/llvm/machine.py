"""Turning LLVM IR into callable machine code. llvmlite is imported at the first compilation."""

import _thread
import atexit
import os
import queue
import threading
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

from probops.runtime.disk import kept
from probops.runtime.settings import settings

P = ParamSpec("P")
T = TypeVar("T")

# LLVM's target machines are not thread-safe, and a fork must not copy one in mid-use.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

# Unloading takes llvmlite's own lock, so it too must wait until ours is held.
_unused: list[Any] = []
_may_execute: bool | None = None
# Calls into the C runtime, such as Windows' stack probe, go through a table of addresses. The
# memory manager finds room for that table only in a page that holds other writable data.
_ROOM = "\n@room = global i64 1"
_OPTIONS = {"opt": 2, "reloc": "pic", "codemodel": "small", "jit": True}


def _sheltered(function: Callable[P, T]) -> Callable[P, T]:
    """Run a use of LLVM under the lock, and off the main thread, where signal handlers raise.

    An exception between two lines of llvmlite's wrappers frees LLVM's objects twice or out of
    order. The caller may be interrupted; the work then finishes unseen. `threading` would not do,
    since an interrupt can leave its conditions locked.
    """

    @wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        outcome: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def work() -> None:
            try:
                with _lock:
                    outcome.put(function(*args, **options))
            except BaseException as error:
                outcome.put(error)

        if _thread.get_ident() != threading.main_thread().ident:
            work()
        else:
            try:
                _thread.start_new_thread(work, ())
            except RuntimeError:  # The interpreter is shutting down, or has no threads to spare.
                work()
        if isinstance(result := outcome.get(), BaseException):
            raise result
        return result

    return call


@atexit.register
def _await_compilation() -> None:
    """LLVM's static objects must outlive a compilation whose caller was interrupted."""
    with _lock:
        pass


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
    def accumulators(self) -> int:
        """How many registers may hold sums, with a quarter of them left for operands."""
        return 24 if self.has("avx512f") or self.is_arm else 12

    @property
    def has_fma(self) -> bool:
        return self.is_arm or self.has("fma")

    @property
    def has_floor(self) -> bool:
        return self.is_arm or self.has("sse4.1")

    @_sheltered
    def object_code(self, source: str) -> bytes:
        llvm, target = _llvm(), _compiler(self)
        # A context of its own frees the module's constants along with it.
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple, module.data_layout = self.triple, str(target.target_data)
            module.verify()
            return target.emit_object(module)

    @_sheltered
    def load(self, source: str, *names: str) -> "Native":
        """Each function has an engine to itself, whose memory goes when the function does.

        Code reaches its constants by 32-bit offsets. llvmlite's memory manager puts the two in one
        block, where LLVM's own may put them on either side of a user's large array.
        """
        llvm = _llvm()
        while _unused:
            _unused.pop().close()
        source += _ROOM
        description = f"{llvm.llvm_version_info} {self} {_OPTIONS}\n{source}"
        code = llvm.ObjectFileRef.from_data(kept(description, partial(self.object_code, source)))
        empty, target = llvm.parse_assembly(""), _target_machine(self)
        engine = llvm.create_mcjit_compiler(empty, target, use_lmm=True)
        engine.add_object_file(code)
        first, *others = map(engine.get_function_address, names)
        native = Native(first, tuple(others))
        weakref.finalize(native, _unused.append, engine)
        return native


@dataclass(frozen=True)
class Native:
    """A compiled function. Once this object is gone, the next compilation unloads its code."""

    address: int
    others: tuple[int, ...]
    """Those of any further functions of its module."""


def is_enabled() -> bool:
    """Whether the settings ask for compiled code, and the system lets it run."""
    if settings.jit and _may_execute is None and (refusal := _try_executing()):
        warnings.warn(
            f"probops cannot run compiled code here, and uses slower NumPy calls: {refusal}. "
            "Set PROBOPS_JIT=0 to choose that without this warning.",
            RuntimeWarning,
            stacklevel=2,
        )
    return settings.jit and bool(_may_execute)


@_sheltered
def _try_executing() -> str | None:
    """Why the system refuses, if it does and no other thread has been told."""
    global _may_execute
    if _may_execute is None:
        try:
            _llvm().check_jit_execution()
        except OSError as error:
            _may_execute = False
            return str(error)
        _may_execute = True
    return None


@cache
@_sheltered
def current() -> Machine:
    """The machine that kernels are compiled for."""
    llvm = _llvm()
    triple = llvm.get_process_triple() + "-elf" * (os.name == "nt")  # MCJIT links no COFF.
    return Machine(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def _target_machine(machine: Machine) -> Any:
    target = _llvm().Target.from_triple(machine.triple)
    return target.create_target_machine(cpu=machine.cpu, features=machine.features, **_OPTIONS)


_compiler = cache(_target_machine)
