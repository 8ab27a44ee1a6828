"""Examples in docstrings, the README and docs/ run as they are written."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import probops as po
import probops.testing
from tests.catalog.families import FAMILIES

pytestmark = pytest.mark.cpu_only

ROOT = Path(__file__).parent.parent
NAMES = {"np": np, "po": po, "linalg": po.linalg, "bijectors": po.bijectors}


def examples():
    # Public classes name their package as their module, which doctest's own search would skip.
    for found in pkgutil.walk_packages(po.__path__, "probops."):
        for obj in vars(importlib.import_module(found.name)).values():
            if callable(obj) and str(getattr(obj, "__module__", "")).startswith("probops"):
                members = vars(obj).values() if inspect.isclass(obj) else ()
                for each in (obj, *filter(inspect.isfunction, members)):
                    if ">>>" in (each.__doc__ or ""):
                        yield each.__qualname__, each.__doc__
    yield "covariances", po.covariances.__doc__
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        if ">>>" in (text := page.read_text(encoding="utf-8")):
            yield page.name, text.replace("```", "\n")


EXAMPLES = dict(examples())


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    parsed = doctest.DocTestParser().get_doctest(EXAMPLES[name], dict(NAMES), name, None, 0)
    plt.switch_backend("agg")
    failed = doctest.DocTestRunner().run(parsed).failed
    plt.close("all")
    assert failed == 0


def test_the_gallery_has_every_scalar_family():
    drawn = set(re.findall(r"po\.(\w+)\(", (ROOT / "docs" / "gallery.md").read_text("utf-8")))
    assert drawn == {name.partition(",")[0] for name in FAMILIES}


def test_the_manual_has_every_public_name():
    pages = " ".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    modules = po, po.linalg, po.bijectors, po.covariances, po.domains, po.formula, probops.testing
    names = {name for own in modules for name in own.__all__}
    assert names <= set(re.findall(r"\w+", pages))


def test_the_quickstart_recognises_digits(capsys):
    runpy.run_path(str(ROOT / "notebooks" / "quickstart.py"))
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("accuracy"))
    assert float(line.removeprefix("accuracy:").rstrip("%")) > 97
