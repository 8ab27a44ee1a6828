"""Process-wide settings."""

from __future__ import annotations

import operator
import os
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

MAX_THREADS = 1024
_SWITCH = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}


@dataclass
class Settings:
    threads: int
    jit: bool
    cache: Path | bool
    """``True`` stands for the default folder, which is looked up only when it is needed."""


def _checked_threads(threads: int, name: str) -> int:
    if isinstance(threads, bool) or not hasattr(threads, "__index__"):
        raise TypeError(f"{name} must be an integer, not {threads!r}")
    if not 1 <= threads <= MAX_THREADS:
        raise ValueError(f"{name} must be from 1 to {MAX_THREADS}, not {threads}")
    return operator.index(threads)


def _default_threads() -> int:
    if text := os.environ.get("PROBOPS_THREADS", "").strip():
        if not text.isdecimal():
            raise ValueError(f"PROBOPS_THREADS must be a positive integer, not {text!r}")
        return _checked_threads(int(text), "PROBOPS_THREADS")
    # OpenMP's variable lists one count for each level of nesting. It is not ours to refuse.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        return min(int(outermost), MAX_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _default_jit() -> bool:
    text = os.environ.get("PROBOPS_JIT", "").strip() or "1"
    if text.lower() not in _SWITCH:
        raise ValueError(f"PROBOPS_JIT must be one of {', '.join(_SWITCH)}, not {text!r}")
    return _SWITCH[text.lower()]


def _checked_cache(cache: str | os.PathLike[str] | bool) -> Path | bool:
    if isinstance(cache, bool) or cache == "":
        return bool(cache)
    if not isinstance(cache, str | os.PathLike) or "\0" in str(cache):
        raise TypeError(f"cache must be the path of a folder, True or False, not {cache!r}")
    return Path(os.path.abspath(os.path.expanduser(cache)))


def _default_cache() -> Path | bool:
    text = os.environ.get("PROBOPS_CACHE", "1")
    return _checked_cache(_SWITCH.get(text.strip().lower(), text))


settings = Settings(_default_threads(), _default_jit(), _default_cache())


def folder_of(cache: Path | bool) -> Path | None:
    if cache is True:
        from platformdirs import user_cache_path

        return user_cache_path("probops", appauthor=False)
    return cache or None


in_task = ContextVar("in_task", default=False)
"""Whether this is one of Dask's tasks, whose scheduler has the other cores busy."""


class config:
    """Change settings for the whole process, or for the length of a ``with`` block.

    The result shows the settings in force as its attributes ``threads``, ``jit`` and ``cache``.

    Parameters
    ----------
    threads
        How many threads a CPU kernel may use; this never changes a result. The default comes from
        ``PROBOPS_THREADS``, then ``OMP_NUM_THREADS``, then the process's CPU affinity.
    jit
        ``False`` evaluates CPU formulas with NumPy calls instead of compiling them. The default
        comes from ``PROBOPS_JIT``.
    cache
        The folder that keeps compiled code for later processes. ``False`` or ``""`` keeps none.
        The default comes from ``PROBOPS_CACHE``, and is otherwise ``True``: a folder in the user's
        cache folder. One that others can write to is not used.

    Examples
    --------
    >>> with po.config(threads=1, jit=False):
    ...     po.config()
    config(threads=1, jit=False)
    """

    def __init__(
        self,
        *,
        threads: int | None = None,
        jit: bool | None = None,
        cache: str | os.PathLike[str] | bool | None = None,
    ) -> None:
        if jit not in (None, True, False):
            raise TypeError(f"jit must be True or False, not {jit!r}")
        folder = settings.cache if cache is None else _checked_cache(cache)
        self.threads = settings.threads if threads is None else _checked_threads(threads, "threads")
        self.jit = settings.jit if jit is None else bool(jit)
        self._previous = settings.threads, settings.jit, settings.cache
        settings.threads, settings.jit, settings.cache = self.threads, self.jit, folder
        self._cache = folder

    @property
    def cache(self) -> Path | bool:
        """The folder, or ``False``."""
        return folder_of(self._cache) or False

    def __enter__(self) -> config:
        return self

    def __exit__(self, *exception: object) -> None:
        settings.threads, settings.jit, settings.cache = self._previous

    def __repr__(self) -> str:
        return f"config(threads={self.threads}, jit={self.jit})"
