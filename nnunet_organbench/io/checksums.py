"""Identifying files by their content, which unlike their date survives copying."""

import hashlib
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest, read_json, write_json

# A file system's clock may tick this slowly, so a younger file could change and keep its times.
_SETTLED_NS = 2 * 10**9


class Checksums:
    """Whole files' SHA-256, remembered in `file` so that an untouched file is read only once."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._saved: dict[str, list[str]] = {}
        self._new: dict[str, list[str]] = {}
        with suppress(InputError, AttributeError, TypeError, ValueError):
            self._saved = {path: [stamp, sha] for path, (stamp, sha) in read_json(file).items()}

    def __call__(self, path: Path) -> str:
        """Return what `sha256sum` prints for a file."""
        status = path.stat()
        if time.time_ns() - status.st_ctime_ns < _SETTLED_NS:
            return sha256(path)
        # No program can set the change time, so it catches an edit that restored the date.
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        known = self._saved.get(str(path))
        if known is None or known[0] != stamp:
            known = self._new[str(path)] = [stamp, _sha256_once(path, stamp)]
        return known[1]

    def save(self) -> None:
        """Remember the files read so far."""
        if self._new:
            write_json(self._file, self._saved | self._new)


def sha256(path: Path) -> str:
    """Return what `sha256sum` prints for a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(2**16)
def _sha256_once(path: Path, stamp: str) -> str:
    return sha256(path)


def ends_digest(path: Path) -> str:
    """Identify an image by its size and both ends, as plans and 0.2.0's studies store it."""
    with path.open("rb") as file:
        size, head = path.stat().st_size, file.read(2**16)
        file.seek(max(0, size - 2**16))
        return digest(b"%d:%b%b" % (size, head, file.read()))
