"""Telling DICOM by its content. This loads no library, so that other formats start no slower."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nnunet_organbench.io.readers.formats import volume_name

_UID_ROOT = b"1.2.840.10008."


def is_dicom(path: Path) -> bool:
    """Say whether a file is DICOM, with or without an ending or a preamble."""
    with suppress(OSError), path.open("rb", buffering=0) as file:
        head = file.read(512)
        return head[128:132] == b"DICM" or (head[:2] in (b"\2\0", b"\10\0") and _UID_ROOT in head)
    return False


def holds_dicom(path: Path) -> bool:
    """Say whether a path is a DICOM file, or a folder with DICOM nearer its top than any volume."""
    files = top_files(path)
    return bool(files) and not any(map(volume_name, files))


def top_files(path: Path) -> list[Path]:
    """Return the files at the first depth that has any volume or DICOM file."""
    found = (f for f in levels(path) if any(map(volume_name, f)) or any(map(is_dicom, f)))
    return next(found, [])


def levels(path: Path) -> Iterator[list[Path]]:
    """Yield the files at each depth below a folder, and whatever cannot be opened.

    Links are followed, and hidden names are passed over.
    """
    if path.is_file():
        yield [path]
    folders, seen = deque([path] if path.is_dir() else []), set()
    while folders:
        files = []
        for folder in [folders.popleft() for _ in range(len(folders))]:
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError:
                entries = []
                files.append(folder)
            for entry in (entry for entry in entries if not entry.name.startswith(".")):
                path = folder / entry.name
                if entry.is_file(follow_symlinks=False) or not os.path.exists(path):  # noqa: PTH110
                    files.append(path)
                elif path.is_dir():
                    folders.append(path)
                elif path.is_file():
                    files.append(path)
        yield files
