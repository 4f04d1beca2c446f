"""Keeping patient details, and the paths that may hold them, in one file: the key."""

import os
import re
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike, digest, user_path

if TYPE_CHECKING:
    from nnunet_organbench.io.dicom.series import Series
    from nnunet_organbench.io.dicom.set_headers import SetHeader

KEY_ENDING = ".private-key.csv"
_PATH_END = re.compile(r"""(?=[\s.,;:)'"]|$)""")
_LONGEST_PATH = 1024


class _Row(NamedTuple):
    name: str
    what: str
    case: str = ""
    patient_id: str = ""
    patient_name: str = ""
    description: str = ""
    path: str = ""


class Key:
    """What each neutral name stands for. It does nothing until a path is covered.

    Leaving a `with` block saves the key, and hides the paths in an `InputError`.

    Attributes:
        path: Beside the output folder, so that the folder can be shared whole.
    """

    def __init__(self, out: PathLike | None = None) -> None:
        folder = None if out is None else os.path.abspath(user_path(out))  # noqa: PTH100
        self.path = Path(folder + KEY_ENDING) if folder else None
        self._roots: set[str] = set()
        self._rows: dict[_Row, None] = {}
        self._names: dict[str, str] = {}
        self._relative: dict[str, set[Path]] = defaultdict(set)

    def __bool__(self) -> bool:
        return bool(self._roots)

    def __enter__(self) -> "Key":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not (self and isinstance(error, InputError | OSError)):
            self.save()
            return
        text = self.hide(str(error))
        shown = [f"{name} is {path}" for path, name in self._names.items() if name in text]
        with suppress(InputError):
            self.save()
        if shown and sys.stderr.isatty():  # a terminal is no saved log
            print(*shown, sep="\n", file=sys.stderr)
        elif shown and self.note not in text:
            text += f"\n{self.note}"
        raise InputError(text) from None

    @property
    def note(self) -> str:
        """Say where the real names are."""
        where = (
            f"The key is beside the output folder, in the file that ends in {KEY_ENDING}. "
            "Do not share it."
            if self.path
            else "Give an output folder to get the key."
        )
        return f"Cases and files have neutral names, as theirs may identify patients. {where}"

    def cover(self, *paths: Path) -> None:
        """Hide these files and folders, and all below them."""
        self._roots.update(os.path.abspath(path) for path in paths)  # noqa: PTH100

    def add_series(self, series: "Series", case: str | None = None) -> None:
        """List a case's images."""
        patient, place = series.patient, str(series.place)
        what, case = f"{series.modality} series {series.uid}", case or series.name
        self._rows[_Row(case, what, case, patient.id, patient.name, series.description, place)] = (
            None
        )

    def add_set(self, header: "SetHeader", case: str = "", source: str = "") -> None:
        """List a structure set."""
        patient, what = header.patient, f"{header.modality} of {source}".removesuffix(" of ")
        name = self._names.setdefault(str(header.path), _neutral(header.path))
        row = _Row(name, what, case, patient.id, patient.name, header.label, str(header.path))
        self._rows[row] = None

    def add_file(self, path: Path, what: str = "", case: str = "", name: str = "") -> str:
        """List any other file or folder, and return its neutral name."""
        name = self._names.setdefault(str(path), name or _neutral(path))
        self._rows[_Row(name, what, case, path=str(path))] = None
        if case and path.suffix:  # some messages give a label map's name without its folder
            self._relative[path.name].add(path)
        return name

    def add_spelling(self, typed: PathLike) -> None:
        """Hide a file also where it is named as the user typed it, and not by its whole path."""
        if os.path.isfile(path := user_path(typed)) and not os.path.isabs(typed):  # noqa: PTH113, PTH117
            for spelling in (os.fspath(typed), str(Path(typed))):
                self._relative[spelling].add(path.absolute())

    def hide(self, content: Any) -> Any:
        """Replace every covered path in a text, or in the texts of a list or table."""
        if isinstance(content, dict):
            return {key: self.hide(value) for key, value in content.items()}
        if isinstance(content, list | tuple):
            return type(content)(map(self.hide, content))
        if not (self and isinstance(content, str)):
            return content
        roots = re.compile(rf"(?<![\w.~])(?:{'|'.join(map(re.escape, self._roots))})")
        parts, at = [], 0
        while match := roots.search(content, at):
            end = _path_end(content, match.start(), match.end())
            path = content[match.start() : end]
            if Path(path) != Path(path).parent:  # not a stroke in a sentence
                path = self._name(Path(path))
            parts += [content[at : match.start()], path]
            at = end
        text = "".join([*parts, content[at:]])
        for spelling in sorted(filter(text.__contains__, self._relative), key=len, reverse=True):
            first, *others = self._relative[spelling]
            name = "one file" if others else self._name(first)
            text = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", name, text)
        return text

    def save(self) -> None:
        """Add the new rows to the key. Nothing in it is ever replaced."""
        if not (self.path and self._rows):
            return
        import pandas as pd

        from nnunet_organbench.io.sheets import csv_bytes

        rows = sorted(self._rows, key=lambda row: (not row.case, row.case, row.name))
        header, *lines = csv_bytes(pd.DataFrame(rows)).splitlines(keepends=True)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)
            with self.path.open("r+b") as file:
                known = file.readlines()
                if known and b"patient_id" not in known[0]:
                    raise OSError(0, "it is a file that organbench did not write")
                seen = {line.rstrip() for line in known}
                new = [line for line in lines if line.rstrip() not in seen]
                start = [header] if not known else [] if known[-1].endswith(b"\n") else [b"\n"]
                file.writelines(start + new if new else [])
        except OSError as error:
            raise InputError(
                f"The key to the neutral names cannot be saved beside the output folder, in the "
                f"file that ends in {KEY_ENDING}: {error.strerror}. Choose another output folder."
            ) from None

    def _name(self, path: Path) -> str:
        return self._names.get(str(path)) or self.add_file(path)


def _neutral(path: Path) -> str:
    """The name also rests on the file's inode, so a guessed path cannot be checked against it."""
    inode = 0
    with suppress(OSError, ValueError):
        inode = path.stat().st_ino
    kind = "folder" if os.path.isdir(path) else "file"  # noqa: PTH112  # false for too long a name
    ending = path.suffix if path.suffix in (".toml", ".json", ".csv") else ""
    return f"{kind}_{digest(os.fsencode(f'{inode} {path}'), 8)}{ending}"


def _path_end(text: str, start: int, root_end: int) -> int:
    """Return where a path ends. It may have spaces, so the disk is asked."""
    stop = min(start + _LONGEST_PATH, (text + "\n").index("\n", root_end))
    ends = [match.start() for match in _PATH_END.finditer(text, root_end, stop)]
    for end in reversed(ends):
        path = text[start:end]
        if os.path.lexists(path) and not path.endswith((".", " ")):
            return end
        # A missing file in a folder that exists.
        folder, name = os.path.split(path)
        if name and " " not in name and name[-1].isalnum() and os.path.lexists(folder):
            return end
    return ends[0]
