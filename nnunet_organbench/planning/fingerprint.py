"""nnU-Net's fingerprint, taken in threads and through a reader that respects orientation."""

from pathlib import Path
from typing import Any

import numpy as np
from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import (
    DatasetFingerprintExtractor,
)
from nnunetv2.imageio.reader_writer_registry import recursive_find_reader_writer_by_name

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.io.plain_headers import plain_files
from nnunet_organbench.planning.raw import Case, RawDataset, check_cases
from nnunet_organbench.processes import for_each
from nnunet_organbench.workspace import nnunet_folder

# nnU-Net draws this many foreground voxels, however small the data set. Fewer would give other
# plans than those that stored models were trained with.
SAMPLES = 10**8
STOCK_FINGERPRINT = "dataset_fingerprint.json"  # nnU-Net's planner and trainer insist on it


def fingerprint(raw: RawDataset, *, workers: int) -> dict[str, Any]:
    """Check and fingerprint the cases, unless that was done for these very files.

    A fingerprint from stock nnU-Net is neither used nor replaced: its axes are in file order.
    """
    kept = fingerprint_file(raw, raw.digests["content"])
    if not kept.is_file():
        check_cases(raw, workers=workers)
        write_json(kept, _extract(raw, workers))
    content = read_json(kept)
    stock = kept.parents[1] / STOCK_FINGERPRINT
    if not stock.is_file():
        write_json(stock, content)
    return content


def fingerprint_file(raw: RawDataset, digest: str) -> Path:
    """Return where the fingerprint is kept for the raw files that have, or had, this digest."""
    return nnunet_folder("preprocessed") / raw.scratch_name / f"fingerprint-{digest}.json"


def _extract(raw: RawDataset, workers: int) -> dict[str, Any]:
    reader = recursive_find_reader_writer_by_name(raw.reader)

    def analyse(case: Case) -> tuple:
        with plain_files(case.files, raw.reader) as (*images, label):
            try:
                return DatasetFingerprintExtractor.analyze_case(
                    images, label, reader, SAMPLES // len(raw.cases)
                )
            # Readers report damage with almost any exception, and nnU-Net asserts on NaN.
            except Exception as error:
                raise InputError(
                    f"{' or '.join(map(str, case.images))} is damaged, or has voxels that are not "
                    f"numbers ({type(error).__name__}: {error}). Export it again, or remove it."
                ) from error

    analyses = for_each(analyse, [*raw.cases.values()], "Fingerprinting", workers=workers)
    shapes, spacings, samples, _, shares = zip(*analyses, strict=True)
    if not any(len(case[0]) for case in samples):
        raise InputError(f"{raw.folder} has no labelled voxel in any case. Check its label maps.")
    channels = enumerate(zip(*samples, strict=True))
    return {
        "foreground_intensity_properties_per_channel": {
            channel: _statistics(np.concatenate(values)) for channel, values in channels
        },
        "median_relative_size_after_cropping": float(np.median(shares)),
        "shapes_after_crop": shapes,
        "spacings": spacings,
    }


def _statistics(values: np.ndarray) -> dict[str, float]:
    mean, std = values.mean(), values.std()
    values.sort()  # vectorised, and so faster than selecting from them unsorted
    low, median, high = np.percentile(values, np.array([0.5, 50, 99.5]), overwrite_input=True)
    statistics = {"max": values.max(), "mean": mean, "median": median, "min": values.min()}
    statistics |= {"percentile_00_5": low, "percentile_99_5": high, "std": std}
    return {name: float(value) for name, value in statistics.items()}
