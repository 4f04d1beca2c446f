"""Label maps as DICOM files that belong to their series."""

from collections.abc import Mapping, Sequence
from functools import partial

from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.scans import Scan
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.predictions import Predictions

Organs = Mapping[str, Sequence[int]]


def require_deliverable(kind: str, scans: Mapping[str, Scan], organs: Organs) -> None:
    """Refuse, before anything is predicted, what could not be written afterwards."""
    from nnunet_organbench.io.dicom.writing.saving import check_names

    check_names(kind, [*organs])
    if others := [scan.files[0] for scan in scans.values() if not scan.series]:
        raise InputError(
            f"--format {kind} writes files that belong to a DICOM series, and {others[0]} is not "
            "one. Give the series with -i, or leave out --format."
        )


def deliver(
    kind: str | None,
    predictions: Predictions,
    scans: Mapping[str, Scan],
    organs: Organs,
    model: str,
) -> list[str]:
    """Write each series' file, and renew those of earlier runs whose label map has changed.

    Returns:
        What was wrong with any.
    """
    faults, written = Faults(), predictions.written
    for case, scan in scans.items():
        if not scan.series or scan.fault:
            continue
        from nnunet_organbench.io.dicom.writing.saving import WRITERS, file_name, save_label_map

        label_map = predictions.folder / (case + predictions.ending)
        for each in WRITERS:
            name = file_name(case, each)
            is_there = written.record(name) and (predictions.folder / name).exists()
            with faults.noting():
                if not predictions.is_done(case, probabilities=False):
                    written.remove([name] if is_there else [])
                elif each == kind or is_there:
                    source = predictions.source(case) | {"map": written.checksums(label_map)}
                    if not written.made_from(name, source):
                        save = partial(save_label_map, each, scan.series, label_map, organs)
                        written.write(name, partial(save, model=model), source)
    return faults
