"""Measurements kept between runs, so that only what is new or changed is scored."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest, read_json, write_text
from nnunet_organbench.io.readers.formats import DETACHED
from nnunet_organbench.scoring.rules import CaseMeasurements, Measurement

# The packages whose code decides a measurement.
_PACKAGES = ("metrics", "scoring", "volumes")


class CacheEntry:
    """The place of one model's case. It is used only if nothing that it depends on has changed."""

    def __init__(
        self, folder: Path, model: str, case: str, files: Iterable[Path], settings: Any
    ) -> None:
        self._path = folder / f"{digest(json.dumps([model, case]).encode())}.json"
        self._key = digest(
            json.dumps([_code(), settings, [*map(_stamp, _with_voxels(files))]]).encode()
        )

    def load(self) -> CaseMeasurements | None:
        """Return the stored measurements, unless they are absent, damaged or out of date."""
        with suppress(InputError, KeyError, TypeError):
            stored = read_json(self._path)[self._key]
            organs = {organ: Measurement(**fields) for organ, fields in stored["organs"].items()}
            return CaseMeasurements(tuple(stored["shape"]), tuple(stored["spacing_mm"]), organs)
        return None

    def store(self, measurements: CaseMeasurements) -> None:
        """Keep the measurements, in place of any earlier ones."""
        write_text(self._path, json.dumps({self._key: measurements}, default=vars))


def _with_voxels(files: Iterable[Path]) -> Iterator[Path]:
    for path in files:
        yield path
        if path.suffix.lower() == DETACHED:
            yield from map(path.with_suffix, (".raw", ".zraw"))


def _stamp(path: Path) -> tuple[str, int, int, int] | None:
    """The change time catches a replacement that kept its size and date, as `cp -p` does."""
    with suppress(OSError):  # reading the file will say what is wrong
        status = path.stat()
        return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


@cache
def _code() -> str:
    root = Path(__file__).parents[1]
    files = sorted(path for package in _PACKAGES for path in (root / package).glob("*.py"))
    return digest(b"".join(map(Path.read_bytes, files)))
