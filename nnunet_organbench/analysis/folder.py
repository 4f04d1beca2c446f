"""The output folder. `provenance.json` lists our files by hash; no other file is touched."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest, read_json, write_bytes
from nnunet_organbench.settings import check_settings
from nnunet_organbench.wording import listing

PROVENANCE = "provenance.json"
CASES = "cases.csv"
FORMAT = "organbench-results"
FORMAT_VERSION = 1


class _Rules(BaseModel):
    convention: str = ""
    missed: str = ""
    spurious: str = ""
    left_out_cases: list[str] = []


class _Inputs(BaseModel):
    rules: dict[str, list[str]] = {}
    scored_from: list[Any] = []


class _Record(BaseModel):
    """The parts of a provenance that we read back.

    Attributes:
        outputs: The hash of each file of the run.
        not_ours: Those among them that were there before the run, with the same content.
        replacing: Earlier runs' files that are still there: inputs, or not yet replaced.
        earlier: The record of the run that made `cases.csv`, if that was not this one.
        checksum: Of all the rest, to tell whether the record was edited.
    """

    outputs: dict[str, str] = {}
    not_ours: list[str] = []
    replacing: dict[str, str] = {}
    earlier: "_Record | None" = None
    checksum: str = ""
    settings: _Rules = _Rules()
    inputs: _Inputs = _Inputs()
    cohorts: dict[str, str] = {}
    overlays: list[dict[str, Any]] = []
    findings: list[str] = []
    notes: list[str] = []


def listed_hash(content: bytes) -> str:
    """Return the hash under which a file is listed, which is what `sha256sum` prints."""
    return digest(content, 64)


def read_provenance(folder: Path) -> dict[str, Any] | None:
    """Return the folder's provenance, if it is one of ours."""
    path = folder / PROVENANCE
    try:
        record = read_json(path) if path.is_file() else None
    except InputError:
        if FORMAT.encode() in path.read_bytes():  # damaged, and it may have held warnings
            raise
        return None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        return None
    if record.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release. Upgrade nnunet-organbench.")
    check_settings(_Record, record, f"{path} is damaged; restore or remove it")
    return record


def record_of(table: Path) -> tuple[dict[str, Any], bool]:
    """Return the record of the run that made a table of scores, and whether it is unchanged.

    The record is found through a link, and for a copy or an edited copy in the run's folder.
    """
    paths = dict.fromkeys([table.resolve(), table.absolute()])
    records = [
        (path, record)
        for path in paths
        for latest in filter(None, [read_provenance(path.parent)])
        for record in (latest, latest.get("earlier") or {})
        if CASES in record.get("outputs", {})
    ]
    content = _file_hash(table) if records else None
    for _, record in records:
        if record["outputs"][CASES] == content:
            return record, True
    return next((r for path, r in records if path.name.lower().startswith("cases")), {}), False


def provenance_bytes(record: Mapping[str, Any], files: Mapping[str, bytes]) -> bytes:
    """Encode a provenance that lists `files`."""
    return _encoded(
        {**record, "outputs": {name: listed_hash(data) for name, data in files.items()}}
    )


def _encoded(record: Mapping[str, Any]) -> bytes:
    whole = {"format": FORMAT, "format_version": FORMAT_VERSION, **record}
    whole = json.loads(json.dumps(whole, default=str))
    return (json.dumps(whole | {"checksum": _checksum(whole)}, indent=2) + "\n").encode()


def _checksum(record: Mapping[str, Any]) -> str:
    return digest(json.dumps({**record, "checksum": ""}, sort_keys=True).encode())


def _file_hash(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class OutputFolder:
    """A folder that may hold an earlier run's outputs beside a user's files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._earlier = record = read_provenance(path) or {}
        self.listed = [*record.get("outputs", {})]
        self._ours = {
            name: listed
            for section in ("outputs", "replacing")
            for name, listed in record.get(section, {}).items()
            if name not in record.get("not_ours", ())
            and self._is_inside(name)
            and _file_hash(path / name) == listed
        }

    def check(self, names: Iterable[str]) -> None:
        """Raise `InputError` unless these files can be written without harm."""
        targets = {name: self.path / name for name in (PROVENANCE, *names)}
        for folder in {parent for target in targets.values() for parent in target.parents}:
            if os.path.lexists(folder) and not folder.is_dir():
                raise InputError(f"{folder} is a file, not a folder. Choose another output folder.")
        ours = {*self._ours}
        checksum = _checksum(self._earlier)
        if self._earlier.get("checksum", self._earlier and checksum) == checksum:
            ours |= {PROVENANCE} if self._is_inside(PROVENANCE) else set()
        if theirs := [n for n, path in targets.items() if os.path.lexists(path) and n not in ours]:
            raise InputError(
                f"{self.path} holds {listing(theirs)}, which organbench did not write or which "
                "changed since. Nothing was overwritten: move that away, or choose another "
                "output folder."
            )

    def write(
        self, files: Mapping[str, bytes], record: Mapping[str, Any], inputs: Collection[Path]
    ) -> None:
        """Write `files` and the provenance, and remove our earlier outputs that are not inputs."""
        hashes = {name: listed_hash(content) for name, content in files.items()}
        changed = {
            n for n in files if (self._ours.get(n) or _file_hash(self.path / n)) != hashes[n]
        }
        read = {path.resolve() for path in inputs}
        kept = {name for name in {*changed, *self._ours} if (self.path / name).resolve() in read}
        if clash := sorted(kept & changed):
            raise InputError(
                f"{self.path / clash[0]} is an input, and the results would overwrite it. "
                "Choose another output folder."
            )
        self.check(sorted(changed))
        stale = self._ours.keys() - files.keys() - kept
        stale -= {name for name in stale if self._describes_remaining_scores(name, stale)}
        record = {**record, "outputs": hashes}
        if theirs := sorted(files.keys() - changed - self._ours.keys()):
            record["not_ours"] = theirs
        # Listing the old and new files first lets a later run clear up after an interruption.
        self._put_record(record, self._ours.keys(), old_scores=True)
        for name, content in files.items():
            if name in changed:
                write_bytes(self.path / name, content)
        for name in stale:
            (self.path / name).unlink()
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # not empty
                    (self.path / parent).rmdir()
        self._put_record(record, self._ours.keys() - files.keys() - stale, CASES not in files)

    def _is_inside(self, name: str) -> bool:
        """A link is the user's, and so is whatever lies behind one."""
        with suppress(ValueError, RuntimeError):  # no path at all, or links in a circle
            root = self.path.resolve()
            return (path := (root / name).resolve()) == root / name and path.is_relative_to(root)
        return False

    def _describes_remaining_scores(self, name: str, stale: Collection[str]) -> bool:
        scores = Path(name).with_name(CASES)
        remain = (self.path / scores).is_file() and scores.as_posix() not in stale
        return Path(name).name == PROVENANCE and remain

    def _put_record(
        self, record: dict[str, Any], remaining: Iterable[str], old_scores: bool
    ) -> None:
        """Write the provenance. While earlier scores remain, so does the record of their run."""
        extra: dict[str, Any] = {}
        if listed := {name: self._ours[name] for name in sorted(remaining)}:
            extra["replacing"] = listed
        if (
            old_scores
            and (earlier := record_of(self.path / CASES)[0])
            and (self.path / CASES).exists()
        ):
            extra["earlier"] = {key: value for key, value in earlier.items() if key != "earlier"}
        write_bytes(self.path / PROVENANCE, _encoded(record | extra))
