"""A line of progress for a long fit, where a person is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

DELAY = 2.0
"""The seconds that a fit runs before it shows."""


def is_watched() -> bool:
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    return is_terminal or type(sys.stderr).__module__.startswith("ipykernel")


@contextmanager
def progress(owner: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the log-likelihood after each pass over the data."""
    if not is_watched():
        yield lambda level: None
        return
    from tqdm import tqdm

    with tqdm(desc=owner, unit=" passes", delay=DELAY, leave=False) as bar:

        def report(level: float) -> None:
            bar.set_postfix_str(f"log-likelihood {level:.10g}", refresh=False)
            bar.update()

        yield report
