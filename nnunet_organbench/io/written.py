"""Which files in a folder we wrote, and from what. No other file is ever replaced or deleted.

Each file has a record of its own in the hidden folder `.organbench`, so that several processes
can write side by side. A record is written before its file, so a kill leaves no file without one.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from enum import Enum, auto
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import aside, json_bytes, read_json, remove_partials, write_json
from nnunet_organbench.io.checksums import Checksums, sha256
from nnunet_organbench.io.readers.formats import volume_name
from nnunet_organbench.wording import listing

RECORDS = ".organbench"
RECORD_FORMAT = 1
Save = Callable[[Path], object]


class Owner(Enum):
    """Whose a file is."""

    NOBODY = auto()  # there is no such file
    WE = auto()  # we wrote it, and it has not changed
    EARLIER = auto()  # 0.2.0 wrote it and kept no checksum, so it may have been edited
    EDITOR = auto()  # we wrote it, and it has changed
    OTHER = auto()


_REASONS = {
    Owner.OTHER: "which organbench has no record of writing",
    Owner.EDITOR: "which changed after organbench wrote it",
    Owner.EARLIER: "which may have been edited, as no checksum was kept (0.2.0 kept none)",
}


@dataclass(frozen=True)
class Record:
    """One file's provenance.

    Attributes:
        source: What the content depends on, as JSON. With another source the file is stale.
        notes: What is worth knowing and never makes the file stale, as JSON.
        inherited: The file was there before its record, and was not shown to be unedited.
    """

    sha256: str
    writer: str
    source: Any = None
    notes: dict[str, Any] = field(default_factory=dict)
    inherited: bool = False


class Written:
    """A folder that may hold our files beside a user's. Files are named from the folder down."""

    def __init__(self, folder: Path, advice: str = "Give another folder") -> None:
        """`advice` tells the user a way round a file that must stay. It has no full stop."""
        self.folder, self.advice = folder, advice
        self.checksums = Checksums(folder / RECORDS / "checksums.json")
        self._records = folder / RECORDS / "files"

    def record(self, name: str) -> Record | None:
        """Return a file's provenance. A damaged record counts as none."""
        path = self._record_file(name)
        try:
            content = dict(read_json(path))
            if content.pop("format") <= RECORD_FORMAT:
                return Record(**content)
        except (KeyError, TypeError, ValueError):
            return None
        raise InputError(f"{path} comes from a newer nnunet-organbench. Upgrade this one.")

    def records(self) -> dict[str, Record]:
        """Return the provenance of each recorded file that still exists."""
        found = {n: self.record(n) for n in self._names() if (self.folder / n).exists()}
        return {name: record for name, record in found.items() if record}

    def deleted(self) -> list[str]:
        """Name the files that we wrote and that someone else removed."""
        return [name for name in self._names() if not (self.folder / name).exists()]

    def owner(self, name: str) -> Owner:
        """Tell whose a file is, by its content."""
        path = self.folder / name
        if not os.path.lexists(path):
            return Owner.NOBODY
        if not (path.is_file() and (record := self.record(name))):
            return Owner.OTHER
        if self.checksums(path) != record.sha256:
            return Owner.EDITOR
        return Owner.EARLIER if record.inherited else Owner.WE

    def made_from(self, name: str, source: Any) -> bool:
        """Tell whether a file exists and was made from `source`, whatever happened to it since."""
        record = self.record(name)
        return bool(record and record.source == source and (self.folder / name).is_file())

    def edited_volumes(self) -> list[str]:
        """Name the images and label maps that have changed since we wrote them."""
        names = (name for name in self._names() if volume_name(Path(name)))
        return [name for name in names if self.owner(name) is Owner.EDITOR]

    def require_ours(self, names: Iterable[str]) -> None:
        """Raise `InputError` unless each of these files can be replaced or deleted without loss."""
        for folder in (self.folder, *self.folder.parents):
            if os.path.lexists(folder) and not folder.is_dir():
                raise InputError(f"{folder} is not a folder. {self.advice}.")
        owners = {name: self.owner(name) for name in names}
        groups = [
            f"{listing(sorted(theirs))}, {reason}"
            for owner, reason in _REASONS.items()
            if (theirs := [name for name in owners if owners[name] is owner])
        ]
        if groups:
            raise InputError(
                f"{self.folder} holds {'; and '.join(groups)}. Nothing there is replaced. "
                f"{self.advice}, or move those files away."
            )

    def write(self, name: str, save: Save, source: Any = None) -> None:
        """Have `save` write a file, whole or not at all. See `put`."""
        with aside(self.folder / name) as partial:
            save(partial)
            self.put(name, partial, source)

    def write_bytes(self, name: str, content: bytes, source: Any = None) -> None:
        self.write(name, lambda path: path.write_bytes(content), source)

    def write_json(self, name: str, content: Any, source: Any = None) -> None:
        self.write_bytes(name, json_bytes(content), source)

    def put(self, name: str, finished: Path, source: Any = None, **notes: Any) -> None:
        """Move a finished file into place. A file with the same content just gets its record.

        Raises:
            InputError: If that would replace a file that is not ours.
        """
        path, record = self.folder / name, Record(sha256(finished), _writer(), source, notes)
        if self.owner(name) is not Owner.WE and path.is_file() and sha256(path) == record.sha256:
            self._note(name, record)
            return
        self.remove([name])
        self._note(name, record)
        finished.replace(path)

    def adopt(self, name: str, source: Any = None, *, proven: bool = True, **notes: Any) -> None:
        """Record a file that nnU-Net or 0.2.0 wrote. Unless `proven`, it is never replaced."""
        record = Record(sha256(self.folder / name), "nnU-Net or an earlier release", source, notes)
        self._note(name, replace(record, inherited=not proven))

    def remove(self, names: Iterable[str]) -> None:
        """Delete these files, all or none. See `require_ours`."""
        self.require_ours(names := [*names])
        for name in names:
            (self.folder / name).unlink(missing_ok=True)
            self._record_file(name).unlink(missing_ok=True)

    def remove_leftovers(self, names: Iterable[str]) -> None:
        """Delete what a killed run left of these files. Others may be being written right now."""
        paths = [path for n in names for path in (self.folder / n, self._record_file(n))]
        for folder in {path.parent for path in paths}:
            remove_partials(folder, {path.name for path in paths})

    def _names(self) -> list[str]:
        files = sorted(self._records.rglob("[!.]*.json"))
        return [file.relative_to(self._records).as_posix().removesuffix(".json") for file in files]

    def _record_file(self, name: str) -> Path:
        return self._records / f"{name}.json"

    def _note(self, name: str, record: Record) -> None:
        write_json(self._record_file(name), {"format": RECORD_FORMAT, **asdict(record)})


def holds_json(path: Path, content: Any) -> bool:
    """Tell whether a file has this JSON, however it is laid out."""
    with suppress(InputError):
        return read_json(path) == content
    return False


@cache
def _writer() -> str:
    return f"nnunet-organbench {version('nnunet-organbench')}"
