"""Reading users' text files, and writing ours so that none is ever left half written."""

import hashlib
import json
import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """Expand `~` as a shell does, which leaves an unknown user's name as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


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
def aside(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, with the same ending. It is deleted after the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden path with the same ending, which replaces `path` if the block succeeds."""
    with aside(path) as partial:
        yield partial
        partial.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file, whole or not at all."""
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text, whole or not at all."""
    write_bytes(path, text.encode())


def json_bytes(content: Any) -> bytes:
    """Encode JSON as all our files have it."""
    return (json.dumps(content, indent=2) + "\n").encode()


def write_json(path: Path, content: Any) -> None:
    """Write JSON, whole or not at all."""
    write_bytes(path, json_bytes(content))


def remove_partials(folder: Path, names: Container[str] | None = None) -> None:
    """Delete what a killed process left half written: of these files, or else of any."""
    for partial in folder.glob(".partial-*"):
        if names is None or partial.name.split("-", 2)[-1] in names:
            partial.unlink(missing_ok=True)


def digest(content: bytes, length: int = 16) -> str:
    """Return a name for these bytes: the first `length` of SHA-256's 64 digits."""
    return hashlib.sha256(content).hexdigest()[:length]
