"""Reading users' text files, and writing ours so that none is ever left half written."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError

PathLike = str | os.PathLike[str]


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def read_json(path: Path) -> Any:
    """Read a JSON file."""
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Fix it there.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden path with the same ending, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file, whole or not at all."""
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text, whole or not at all."""
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    """Write JSON, whole or not at all."""
    write_text(path, json.dumps(content, indent=2) + "\n")


def remove_partials(folder: Path) -> None:
    """Delete what a killed process left half written in a folder that we now hold alone."""
    for partial in folder.glob(".partial-*"):
        partial.unlink()


def digest(content: bytes, length: int = 16) -> str:
    """Return a name for these bytes: the first `length` of SHA-256's 64 digits."""
    return hashlib.sha256(content).hexdigest()[:length]


def file_digest(path: Path, *, whole: bool) -> str:
    """Identify a file by its content, which unlike its date survives copying.

    Unless `whole`, only the size and both ends are read. A gzip file ends in a checksum.
    """
    with path.open("rb") as file:
        if whole:
            return digest(file.read())
        size, head = path.stat().st_size, file.read(2**16)
        file.seek(max(0, size - 2**16))
        return digest(b"%d:%b%b" % (size, head, file.read()))
