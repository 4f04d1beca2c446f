"""The data sets that we write: nnU-Net's description, and the files that they came from."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nnunet_organbench.io.written import Written


def ct_description(organs: Mapping[int, str], cases: int, **credits: str) -> dict[str, Any]:
    """Return the `dataset.json` of a CT data set. It comes last, and marks the set as whole."""
    description = {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0, **{name: label for label, name in sorted(organs.items())}},
        "numTraining": cases,
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": "NibabelIOWithReorient",
    }
    return description | credits


def source_of(written: Written, root: Path, files: Iterable[Path]) -> dict[str, str]:
    """Return the checksums of the files that a converted one is made from, by path from `root`."""
    return {os.path.relpath(file, root): written.checksums(file) for file in files}


def changed_sources(written: Written, root: Path) -> list[Path]:
    """List the files under `root` that changed after they were converted. Deleted ones did not."""
    read = (item for record in written.records().values() for item in (record.source or {}).items())
    changed = (
        root / name
        for name, sha in read
        if (root / name).is_file() and written.checksums(root / name) != sha
    )
    return sorted({*changed})
