"""Runs notebooks, and fails if one raises or warns. With --save, stores their new outputs."""

import argparse
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all beside this file")
parser.add_argument("--save", action="store_true")
options = parser.parse_args()

for path in options.notebooks or sorted(Path(__file__).parent.glob("*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=300, record_timing=False, coalesce_streams=True)
    client.execute(cwd=path.parent)
    for cell in notebook.cells:
        for output in [own for own in cell.get("outputs", ()) if own.get("name") == "stderr"]:
            if "Warning" in output.text:
                sys.exit(f"{path.name} warned:\n{output.text}")
            cell.outputs.remove(output)  # What a progress bar leaves behind.
    if options.save:
        nbformat.write(notebook, path)
    print(f"{path.name} ran")
