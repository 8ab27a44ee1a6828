import os
import subprocess
import sys

import pytest

import probops as po

pytestmark = pytest.mark.cpu_only


def run(program, **variables):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PROBOPS", "OMP"))}
    command = [sys.executable, "-c", f"import sys, probops as po; print({program})"]
    return subprocess.run(command, env=kept | variables, capture_output=True, text=True)


def test_config_sets_and_restores():
    before = repr(po.config())
    with po.config(threads=3):
        po.config(jit=False)
        assert (po.config().threads, po.config().jit) == (3, False)
    assert repr(po.config()) == before


@pytest.mark.parametrize(
    "bad", [{"threads": 0}, {"threads": 1.5}, {"jit": "no"}, {"threads": 0, "jit": False}]
)
def test_a_bad_setting_changes_nothing(bad):
    before = repr(po.config())
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        po.config(**bad)
    assert repr(po.config()) == before


def test_defaults_come_from_the_environment():
    assert run("po.config()", OMP_NUM_THREADS="5,2").stdout == "config(threads=5, jit=True)\n"
    chosen = run("po.config()", OMP_NUM_THREADS="5", PROBOPS_THREADS="3", PROBOPS_JIT="0")
    assert chosen.stdout == "config(threads=3, jit=False)\n"
    assert run("po.config().cache", PROBOPS_CACHE="off").stdout == "False\n"
    assert "PROBOPS_THREADS must be" in run("0", PROBOPS_THREADS="many").stderr


def test_importing_loads_nothing_heavy():
    assert run("{'scipy', 'llvmlite', 'cupy', 'pandas'} & set(sys.modules)").stdout == "set()\n"
