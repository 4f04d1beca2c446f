"""Measurements kept between runs, so that only what is new or changed is scored."""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest, read_json, write_text
from nnunet_organbench.io.labels import LabelSet
from nnunet_organbench.io.structures import NamedFile
from nnunet_organbench.scoring.measurements import CaseMeasurements, Measurement

# The packages whose code decides a measurement.
_PACKAGES = ("io", "metrics", "scoring")


class CacheEntry:
    """The place of one model's case. It is used only if nothing that it depends on has changed."""

    def __init__(
        self, folder: Path, model: str, case: str, files: Iterable[NamedFile], settings: Any
    ) -> None:
        self._path = folder / f"{digest(json.dumps([model, case]).encode())}.json"
        read = [[*map(_stamp, each.file.files), _meaning(each.names)] for each in files]
        self._key = digest(json.dumps([_code(), settings, read]).encode())

    def load(self) -> CaseMeasurements | None:
        """Return the stored measurements, unless they are absent, damaged or out of date."""
        with suppress(InputError, KeyError, TypeError, AttributeError):
            stored = read_json(self._path)[self._key]
            organs = {organ: _measurement(**fields) for organ, fields in stored["organs"].items()}
            shape, spacing_mm = tuple(stored["shape"]), tuple(stored["spacing_mm"])
            return CaseMeasurements(
                shape, spacing_mm, organs, stored["unmatched"], stored["remarks"]
            )
        return None

    def store(self, measurements: CaseMeasurements) -> None:
        """Keep the measurements, in place of any earlier ones."""
        write_text(self._path, json.dumps({self._key: measurements}, default=_plain))


def _measurement(lesions: dict[str, list[float]] | None, **fields: Any) -> Measurement:
    arrays = {name: np.array(column) for name, column in (lesions or {}).items()}
    return Measurement(lesions=arrays or None, **fields)


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray) else vars(value)


def _meaning(names: LabelSet | str | None) -> object:
    return (names.organs, names.ignore, names.background) if isinstance(names, LabelSet) else names


def _stamp(path: Path) -> tuple[object, ...] | None:
    """The change time catches a replacement that kept its size and date, as `cp -p` does."""
    with suppress(OSError):  # reading the file will say what is wrong
        status = path.stat()
        return str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


@cache
def _code() -> str:
    root = Path(__file__).parents[1]
    files = sorted(path for package in _PACKAGES for path in (root / package).rglob("*.py"))
    return digest(b"".join(map(Path.read_bytes, files)))
