"""Short runs of the fuzzers. For a long one, give `check_layouts` or `check_formula` more seeds."""

import signal
import subprocess
import sys

import pytest

from probops.formula.primitives import PRIMITIVES
from tests import support
from tests.child import ROOT, in_child
from tests.kernels.random_formulas import check_formula, random_formula

needs_guard_pages = pytest.mark.skipif(sys.platform == "win32", reason="no mprotect")


@needs_guard_pages
def test_no_layout_reads_or_writes_out_of_bounds(each_machine, pytestconfig):
    from tests.kernels.random_layouts import check_layouts

    if pytestconfig.getoption("--device") == "gpu":
        pytest.skip("a GPU's memory has no guard pages")
    is_cpu = support.DEVICE == "cpu"
    in_child(check_layouts, *((each_machine, 0, 100) if is_cpu else ("simulated", 1, 4)))


@needs_guard_pages
@pytest.mark.cpu_only
def test_the_guards_stop_a_read_of_one_byte_too_many():
    program = (
        "import ctypes, resource; from tests.kernels.guarded import memory; own = memory(9, True);"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); ctypes.string_at(own.ctypes.data, 10)"
    )
    ended = subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode
    assert -ended in (signal.SIGSEGV, signal.SIGBUS)


def test_random_formulas_agree_across_targets(each_machine):
    for seed in range(30 if support.DEVICE == "cpu" else 6):
        check_formula(seed)


@pytest.mark.cpu_only
def test_the_random_formulas_use_every_kind_of_step():
    def ops(block):
        for step in block.walk():
            yield from ops(step.data) if step.op == "call" else ()
            yield step.op

    used = {op for seed in range(30) for op in ops(random_formula(seed))}
    assert used == {*PRIMITIVES, "cond", "loop", "call", "item"}
