"""What is public stays: its signatures, and the pickles that it wrote.

After adding to the interface, ``python -m tests.test_public`` adds the new lines to the list.
"""

import base64
import inspect
import json
import pickle
from pathlib import Path

import pytest

import probops as po
from probops import testing
from tests.catalog import OBJECTS
from tests.catalog.values import Values
from tests.objects.test_objects import fingerprint
from tests.support import assert_close

pytestmark = pytest.mark.cpu_only

SIGNATURES = Path(__file__).parent / "reference" / "signatures.txt"
PICKLES = Path(__file__).parent / "reference" / "pickles.json"


def describe(name, obj):
    if not inspect.isfunction(obj):
        return name
    parameters = inspect.signature(obj).parameters.values()
    return f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])}"


def signatures():
    for module in (po, po.linalg, po.bijectors, po.covariances, po.domains, po.formula, testing):
        for name in module.__all__:
            obj, path = getattr(module, name), f"{module.__name__}.{name}"
            yield describe(path, obj.__init__ if inspect.isclass(obj) else obj)
            if inspect.isclass(obj) and obj not in (po.formula.Expr, po.ShapeError):
                public = [getattr(module, other) for other in module.__all__]
                bases = [base for base in obj.__mro__[1:] if any(base is other for other in public)]
                for member, value in inspect.getmembers(obj):
                    is_inherited = any(getattr(base, member, ...) is value for base in bases)
                    if not member.startswith("_") and not is_inherited:
                        yield describe(f"{path}.{member}", value)


def test_the_public_signatures():
    assert sorted(signatures()) == SIGNATURES.read_text().splitlines()


@pytest.mark.parametrize("name", OBJECTS)
def test_stored_pickles_open(name):
    stored = pickle.loads(base64.b64decode(json.loads(PICKLES.read_text())[name]))
    assert_close(fingerprint(stored), fingerprint(OBJECTS[name](Values())), atol=1e-14)


if __name__ == "__main__":
    # Nothing that is stored already is replaced, but by a signature with more arguments at its end.
    lines = set(signatures())
    for old in SIGNATURES.read_text().splitlines():
        if not (old.endswith(")") and any(new.startswith(f"{old[:-1]}, ") for new in lines)):
            lines.add(old)
    SIGNATURES.write_text("".join(f"{line}\n" for line in sorted(lines)))
    fresh = {
        name: base64.b64encode(pickle.dumps(make(Values()))).decode()
        for name, make in OBJECTS.items()
    }
    PICKLES.write_text(json.dumps(fresh | json.loads(PICKLES.read_text()), indent=0) + "\n")
