"""The check of an installation covers every class, and notices a target that is wrong."""

import inspect
import subprocess
import sys

import pytest

import probops as po
from probops.kernels import numpy_target
from probops.testing import examples, installation
from tests import support
from tests.kernels.machines import forget_launches

GROUPS = {
    "DISTRIBUTIONS": (po, po.Distribution),
    "BIJECTORS": (po.bijectors, po.bijectors.Bijector),
    "OPERATORS": (po.linalg, po.linalg.LinearOperator),
}


def only(monkeypatch, *names):
    for group in (*GROUPS, "MODELS"):
        kept = {k: v for k, v in getattr(examples, group).items() if k in names}
        monkeypatch.setattr(examples, group, kept)


@pytest.mark.parametrize("group", GROUPS)
def test_every_public_class_has_an_example(group):
    module, base = GROUPS[group]
    classes = filter(inspect.isclass, map(vars(module).get, module.__all__))
    names = {cls.__name__ for cls in classes if issubclass(cls, base) and cls is not base}
    assert names - set(getattr(examples, group)) <= {"Continuous", "Discrete"}


@pytest.mark.not_simulated
def test_the_command_passes_away_from_the_sources(tmp_path):
    command = [sys.executable, "-m", "probops.testing", "--device", support.DEVICE]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"probops {po.__version__}" in done.stdout
    assert "FAILED" not in done.stdout


def test_the_report_of_a_few(monkeypatch, capsys):
    only(monkeypatch, "Normal", "Exp", "Diag")
    monkeypatch.setattr(installation, "_TIMED_SIZES", {support.DEVICE: 64})
    assert installation.report(support.DEVICE)
    assert "22 of 22 comparisons agree" in capsys.readouterr().out


def test_a_wrong_result_is_named(monkeypatch, capsys):
    def doubled(*form, right=numpy_target.prepare_total):
        return lambda arrays: [2 * total for total in right(*form)(arrays)]

    only(monkeypatch, "Gumbel")
    monkeypatch.setattr(numpy_target, "prepare_total", doubled)
    forget_launches()
    assert not installation.report(support.DEVICE)
    forget_launches()
    assert "FAILED\n    value_and_grad: it is not the plain path's" in capsys.readouterr().out
