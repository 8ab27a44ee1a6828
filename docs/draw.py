"""Redraws the manual's pictures. Each is the figure that the code above it has left open."""

import doctest
import re
from pathlib import Path

import matplotlib.pyplot as plt

BLOCK_OR_PICTURE = re.compile(r"```py\w*\n(.*?)```|!\[[^]]*\]\((\S+)\)", re.DOTALL)

plt.rcParams.update({"figure.figsize": (6.4, 3.2), "figure.constrained_layout.use": True})
for name in ("tutorial.md", "gallery.md"):
    page, names = Path(__file__).with_name(name), {}
    for code, picture in BLOCK_OR_PICTURE.findall(page.read_text(encoding="utf-8")):
        if picture:
            plt.savefig(page.parent / picture, dpi=80, metadata={"Software": None})
            plt.close("all")
        elif ">>>" not in code:
            exec(code, names)
        else:
            for example in doctest.DocTestParser().get_examples(code):
                if not example.exc_msg:
                    exec(example.source, names)
