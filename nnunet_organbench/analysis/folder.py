"""The output folder. `provenance.json` lists our files by hash; no other file is touched."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest, read_json, write_bytes
from nnunet_organbench.wording import listing

PROVENANCE = "provenance.json"
FORMAT = "organbench-results"
FORMAT_VERSION = 1


def listed_hash(content: bytes) -> str:
    """Return the hash under which a file is listed, which is what `sha256sum` prints."""
    return digest(content, 64)


def read_provenance(folder: Path) -> dict[str, Any] | None:
    """Return the folder's provenance, if it is one of ours."""
    with suppress(InputError):
        record = read_json(folder / PROVENANCE)
        if isinstance(record, dict) and record.get("format") == FORMAT:
            return record
    return None


def provenance_bytes(record: Mapping[str, Any], files: Mapping[str, bytes]) -> bytes:
    """Encode a provenance that lists `files`."""
    outputs = {name: listed_hash(content) for name, content in files.items()}
    whole = {"format": FORMAT, "format_version": FORMAT_VERSION, **record, "outputs": outputs}
    return (json.dumps(whole, indent=2, default=str) + "\n").encode()


class OutputFolder:
    """A folder that may hold an earlier run's outputs beside a user's files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._earlier = read_provenance(path)
        record = self._earlier or {}
        self.listed = [*record.get("outputs", {})]
        self._ours = {
            name: listed
            for section in ("outputs", "replacing")
            for name, listed in record.get(section, {}).items()
            if (path / name).resolve().is_relative_to(path.resolve())
            and self._digest(name) == listed
        }

    def check(self, names: Iterable[str]) -> None:
        """Raise `InputError` unless these files can be written without harm."""
        targets = {name: self.path / name for name in (PROVENANCE, *names)}
        for folder in {parent for target in targets.values() for parent in target.parents}:
            if folder.exists() and not folder.is_dir():
                raise InputError(f"{folder} is a file, not a folder. Choose another output folder.")
        ours = {*self._ours, PROVENANCE} if self._earlier else set()
        if theirs := [name for name, path in targets.items() if path.exists() and name not in ours]:
            raise InputError(
                f"{self.path} holds {listing(theirs)}, which organbench did not write or which "
                "changed since. Nothing was overwritten: move that away, or choose another "
                "output folder."
            )

    def write(
        self, files: Mapping[str, bytes], record: Mapping[str, Any], inputs: Collection[Path]
    ) -> None:
        """Write `files` and the provenance, and remove our earlier outputs that are not inputs."""
        changed = {
            name: data for name, data in files.items() if self._digest(name) != listed_hash(data)
        }
        read = {path.resolve() for path in inputs}
        kept = {name for name in {*changed, *self._ours} if (self.path / name).resolve() in read}
        if clash := sorted(kept & changed.keys()):
            raise InputError(
                f"{self.path / clash[0]} is an input, and the results would overwrite it. "
                "Choose another output folder."
            )
        self.check(changed)
        # Listing the old and new files first lets a later run clear up after an interruption.
        self._put(PROVENANCE, provenance_bytes({**record, "replacing": self._ours}, files))
        for name, content in changed.items():
            self._put(name, content)
        for name in self._ours.keys() - files.keys() - kept:
            (self.path / name).unlink()
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # not empty
                    (self.path / parent).rmdir()
        self._put(PROVENANCE, provenance_bytes(record, files))

    def _digest(self, name: str) -> str | None:
        path = self.path / name
        return listed_hash(path.read_bytes()) if path.is_file() else None

    def _put(self, name: str, content: bytes) -> None:
        write_bytes(self.path / name, content)
