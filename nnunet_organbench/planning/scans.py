"""Recognising one scan under two names, by its voxels."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest, read_json, write_json
from nnunet_organbench.io.checksums import Checksums, sha256
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.planning.raw import RawDataset, read_raw_dataset
from nnunet_organbench.processes import for_each
from nnunet_organbench.workspace import nnunet_folder

_KEPT = "organbench/scans.json"


def scan_digest(files: Sequence[Path]) -> str:
    """Identify a case's images, whatever their format, number type, header and order of axes."""
    return digest(b"".join(map(_slice_sums, files)), 32)


def _slice_sums(path: Path) -> bytes:
    """Sum the voxels' bits in each slice along each axis. Turning only reorders these sums."""
    volume = open_volume(path)
    flat = np.concatenate([*map(volume.scaled, volume.slabs())], dtype=np.float32)
    flat += 0  # -0.0 has other bits than 0.0
    bits = flat.view(np.uint32).reshape(-1, *volume.grid.shape[1::-1])
    rows = bits.sum(2, dtype=np.uint64)
    sums = rows.sum(1), rows.sum(0), bits.sum((0, 1), dtype=np.uint64)
    return b"|".join(sorted(min(each.tobytes(), each[::-1].tobytes()) for each in sums))


def scan_digests(
    cases: Mapping[str, Sequence[Path]],
    kept: Path | None = None,
    *,
    save: bool = True,
    workers: int | None = None,
) -> dict[str, str]:
    """Return each case's `scan_digest`. The file `kept` saves reading unchanged images again."""
    checksums = kept and Checksums(kept.with_suffix(".checksums.json"))
    known = dict(_read(kept).values())

    def identify(files: Sequence[Path]) -> list[str]:
        content = " ".join(map(checksums or sha256, files))
        return [content, known.get(content) or scan_digest(files)]

    # Each worker holds a whole image.
    pairs = for_each(identify, [*cases.values()], "Comparing scans", workers=workers or 4)
    found = dict(zip(cases, pairs, strict=True))
    if kept and checksums and save:
        write_json(kept, found)
        checksums.save()
    return {case: scan for case, (_, scan) in found.items()}


def raw_scans(raw: RawDataset, *, save: bool = False, workers: int | None = None) -> dict[str, str]:
    """Return the `scan_digest` of each case of a raw data set."""
    images = {name: case.images for name, case in raw.cases.items()}
    kept = nnunet_folder("preprocessed") / raw.name / _KEPT
    return scan_digests(images, kept, save=save, workers=workers)


def training_scans(dataset: str) -> dict[str, str]:
    """Return `raw_scans`, or what planning noted of them if the raw files are gone."""
    with suppress(InputError):
        return raw_scans(read_raw_dataset(dataset))
    kept = _read(nnunet_folder("preprocessed") / dataset / _KEPT)
    return {case: scan for case, (_, scan) in kept.items()}


def _read(kept: Path | None) -> dict[str, tuple[str, str]]:
    with suppress(InputError, AttributeError, TypeError, ValueError):
        content = read_json(kept) if kept else {}
        return {case: (files, scan) for case, (files, scan) in content.items()}
    return {}
