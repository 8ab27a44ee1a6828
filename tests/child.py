"""Running a function in a new interpreter, where a crash or a hang fails one test alone."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def command(function, *args):
    """The arguments must be literals."""
    name = function.__name__
    program = f"from {function.__module__} import {name}; {name}(*{args!r})"
    return [sys.executable, "-X", "faulthandler", "-c", program]


def in_child(function, *args):
    done = subprocess.run(
        command(function, *args), cwd=ROOT, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, f"{done.stdout[-300:]}\n{done.stderr}"
    return done
