"""The cache of compiled code."""

import os
import subprocess
import sys

import pytest

import probops as po
from probops.runtime import disk

pytestmark = pytest.mark.cpu_only

# It prints how often it compiled, and its results.
PROGRAM = """
import probops as po
from probops.kernels.llvm.machine import Machine
calls, compile = [], Machine.object_code
Machine.object_code = lambda *args: calls.append(1) or compile(*args)
model = po.value_and_grad(lambda a: po.Gamma(a, 2).log_prob([1, 3]).sum())
results = po.Weibull(2, 3).cdf([1, 2]).tolist(), model(2.0)
print(len(calls), results)
"""


def launched(folder):
    environment = {**os.environ, "PROBOPS_CACHE": str(folder)}
    command = [sys.executable, "-W", "error", "-c", PROGRAM]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def outcome(process):
    count, results = process.communicate(timeout=120)[0].split(" ", 1)
    return int(count), results


def test_processes_share_it_and_a_later_one_compiles_nothing(tmp_path):
    firsts = [outcome(process) for process in [launched(tmp_path) for _ in range(3)]]
    assert sum(count for count, _ in firsts) >= len(list(tmp_path.iterdir())) > 0
    assert {(0, results) for _, results in firsts} == {outcome(launched(tmp_path))}
    count, results = outcome(launched(""))
    assert (count > 0, results) == (True, firsts[0][1])


def built(name):
    """Whether it had to be."""
    calls = []
    assert disk.kept(name, lambda: calls.append(1) or name.encode() * 100) == name.encode() * 100
    return bool(calls)


@pytest.mark.parametrize(
    "damage", [lambda own, other: b"", lambda own, other: own[:-1] + b"?", lambda own, other: other]
)
def test_a_damaged_file_is_replaced(tmp_path, damage):
    with po.config(cache=tmp_path):
        assert built("a")
        (path,) = tmp_path.iterdir()
        assert built("b")
        (other,) = set(tmp_path.iterdir()) - {path}
        path.write_bytes(damage(path.read_bytes(), other.read_bytes()))
        assert [built("a"), built("a")] == [True, False]


def test_a_folder_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    (tmp_path / "file").touch()
    with po.config(cache=tmp_path / "file" / "folder"):
        assert [built("a"), built("a")] == [True, True]
    monkeypatch.setattr(os, "replace", full)
    with po.config(cache=tmp_path):
        assert [built("a"), built("a")] == [True, True]
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_folder_that_others_can_write_to_is_not_used(tmp_path):
    with po.config(cache=tmp_path):
        assert [built("a"), built("a")] == [True, False]
        tmp_path.chmod(0o777)
        assert [built("a"), built("b")] == [True, True]
    assert len(list(tmp_path.iterdir())) == 1


def test_the_size_is_bounded_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "MOST_BYTES", 4000)
    (tmp_path / "notes.txt").write_text("x" * 5000)
    with po.config(cache=tmp_path):
        assert all(built(f"{number:2}") for number in range(60))
    assert 2000 < sum(path.stat().st_size for path in tmp_path.glob("*.probops")) <= 4000
    assert (tmp_path / "notes.txt").exists()


def test_the_setting(tmp_path):
    before = po.config().cache
    for given, shown in [(False, False), ("", False), (str(tmp_path), tmp_path)]:
        with po.config(cache=given):
            assert po.config().cache == shown
    with po.config(cache=True) as default:
        assert "probops" in default.cache.parts
    with pytest.raises(TypeError, match="cache must be"):
        po.config(jit=False, cache=3)
    assert (po.config().cache, po.config().jit) == (before, True)
