"""nnU-Net's fingerprint, taken through a reader that respects orientation."""

from typing import Any

from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import (
    DatasetFingerprintExtractor,
)

from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.planning.raw import RawDataset, check_cases
from nnunet_organbench.workspace import nnunet_folder


def fingerprint(raw: RawDataset, *, workers: int) -> dict[str, Any]:
    """Check and fingerprint the cases, unless that was done for these very files.

    A fingerprint from stock nnU-Net is neither used nor replaced: its axes are in file order.
    """
    scratch = nnunet_folder("preprocessed") / raw.scratch_name
    kept = scratch / f"fingerprint-{raw.digest}.json"
    if not kept.is_file():
        check_cases(raw, workers=workers)
        extractor = DatasetFingerprintExtractor(raw.name, workers)
        extractor.dataset_name = raw.scratch_name
        extractor.dataset_json["overwrite_image_reader_writer"] = raw.reader
        extractor.run(overwrite_existing=True)
        (scratch / "dataset_fingerprint.json").replace(kept)
    content = read_json(kept)
    stock = scratch.parent / "dataset_fingerprint.json"  # the planner and trainer insist on it
    if not stock.is_file():
        write_json(stock, content)
    return content
