"""Compiled code on disk, which any number of processes may share.

A file holds a digest and then the code, and appears whole by a rename. It is only a cache: any
failure to read or write it costs the time to compile, and nothing else.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from probops.runtime.settings import folder_of, settings

MOST_BYTES = 2**28
_SUFFIX = ".probops"
_DIGEST = hashlib.sha256().digest_size

_unswept: dict[Path, int] = {}
"""The bytes that this process has written to a folder since it last measured that."""


def kept(description: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, which `description` must determine."""
    if (folder := _private_folder()) is None:
        return build()
    key = hashlib.sha256(description.encode()).digest()
    path = folder / (key.hex() + _SUFFIX)
    with suppress(OSError):
        stored = path.read_bytes() if path.is_file() else b""
        if stored[:_DIGEST] == _digest(key, stored[_DIGEST:]):
            with suppress(OSError):
                os.utime(path)
            return stored[_DIGEST:]
    code = build()
    with suppress(OSError):
        _write(path, _digest(key, code) + code)
    return code


def _digest(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


def _private_folder() -> Path | None:
    """Whoever could write there could run code in this process."""
    with suppress(OSError, RuntimeError):  # The second, if the user has no home.
        if folder := folder_of(settings.cache):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.stat()
            if os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022):
                return folder
    return None


def _write(path: Path, content: bytes) -> None:
    import tempfile

    folder = path.parent
    _unswept[folder] = _unswept.get(folder, MOST_BYTES) + len(content)
    if _unswept[folder] > MOST_BYTES // 16:
        _unswept[folder] = 0
        _sweep(folder)
    handle, name = tempfile.mkstemp(_SUFFIX, "partial-", folder)
    try:
        with open(handle, "wb") as file:
            file.write(content)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)


def _sweep(folder: Path) -> None:
    """Keep the files that were used last. The folder may hold others, which are not ours."""
    files = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(OSError):
            files.append(((status := path.stat()).st_mtime, status.st_size, path))
    room = MOST_BYTES * 7 // 8
    for _, size, path in sorted(files, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError):
                path.unlink()
