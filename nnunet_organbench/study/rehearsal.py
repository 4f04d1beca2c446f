"""Tries an external set before any training: all that predicting and scoring it would refuse."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel as nib
import numpy as np

from nnunet_organbench.datasets.images import list_images
from nnunet_organbench.datasets.totalsegmentator import find_subjects
from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.input_checks import findings, sample
from nnunet_organbench.io.discovery.paths import find_reference
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.io.readers.maps import read_label_map, read_values
from nnunet_organbench.planning.json_files import read_plans
from nnunet_organbench.planning.overrides import ANISOTROPIC
from nnunet_organbench.planning.raw import Case, read_raw_dataset
from nnunet_organbench.processes import for_each
from nnunet_organbench.study.cohorts import Cohort
from nnunet_organbench.study.leakage import known_scans, pairs_text
from nnunet_organbench.study.schedule import conversion_steps, prediction_steps
from nnunet_organbench.study.scoring import score_runs
from nnunet_organbench.study.study import Study
from nnunet_organbench.wording import count, listing

_SKETCHED_CASES = 8


def check_external(
    study: Study, cohort: Cohort, description: dict[str, Any], held_out: Collection[str]
) -> list[str] | None:
    """Raise `InputError` for an unsound external set. Returns its cases, once they are known."""
    ending, channels = description["file_ending"], len(description["channel_names"])
    if cohort.external and (source := cohort.external.totalsegmentator):
        if (ending, channels) != (".nii.gz", 1):
            raise InputError(
                f"{study.file}: TotalSegmentator has one channel in .nii.gz files, and "
                f"{study.dataset} has {channels} in {ending} files. Use another external set."
            )
        if study.settings.modality == "mri":
            raise InputError(f"{study.file}: TotalSegmentator is CT. Use an external set of MRI.")
        if not conversion_steps(study, cohort)[0].is_done():
            find_subjects(source, cohort.external.cases, cohort.external.case_list)
            return None
    listed = list_images(cohort.images, ending)
    predicted = all(step.is_done() for step in prediction_steps(study, cohort))
    listed.require_sound(channels, other_formats=predicted)
    labels = find_reference(cohort.labels).cases
    if unpaired := sorted(listed.cases.keys() ^ labels.keys()):
        raise InputError(
            f"{cohort.images} and {cohort.labels} do not both have {listing(unpaired)}. "
            "Give each external case its image and its labels."
        )
    if leaked := known_scans(study, cohort, listed.cases, held_out):
        fix = (
            "Give a case_list without them." if cohort.converted else "Give a folder without them."
        )
        raise InputError(
            f"{cohort.images} has {count(len(leaked), 'scan')} of the training set: "
            f"{pairs_text(leaked)}. The voxels are the same, so the scores would be too high. {fix}"
        )
    if not predicted:
        _check_images(study, cohort, listed.cases)
    _score_empty_maps(study, cohort, listed.cases)
    return [*labels]


def _check_images(study: Study, cohort: Cohort, images: Mapping[str, Sequence[Path]]) -> None:
    """Refuse what `organbench predict` would."""
    plans = None
    if not cohort.skips_input_checks:
        planned = read_plans(study.plans_file)
        plans = planned if planned and ANISOTROPIC in planned["configurations"] else _sketch(study)

    def check(files: Sequence[Path]) -> None:
        first, *others = volumes = [*map(open_volume, files)]
        for other in others:
            other.turn_to(first)
        samples = [*map(sample, volumes)]  # which reads each file to its checksum
        if plans and (found := findings(volumes, plans, ANISOTROPIC, samples)):
            raise InputError(f"{' '.join(found)} If it is right, set skip_input_checks = true.")

    for_each(check, [*images.values()], f"Checking {cohort.name}")


def _sketch(study: Study) -> dict[str, Any]:
    """Before planning, take the plans' spacing and intensities from a few training cases."""
    if unconverted := study.unconverted_cases():
        channels, cases = [str(study.settings.modality)], [*unconverted.values()]
    else:
        raw = read_raw_dataset(study.dataset)
        channels, cases = [*raw.description["channel_names"].values()], [*raw.cases.values()]
    cases = cases[:: 1 + len(cases) // _SKETCHED_CASES]
    grids = [open_volume(case.images[0]).grid for case in cases]
    intensities = {}
    for channel in (n for n, name in enumerate(channels) if name.casefold() == "ct"):
        values = np.concatenate([_organ_values(case, channel) for case in cases])
        if values.size:
            keys = "min", "percentile_00_5", "percentile_99_5", "max"
            ends = np.nanpercentile(values, (0, 0.5, 99.5, 100))
            intensities[str(channel)] = dict(zip(keys, ends, strict=True))
    schemes = ["CTNormalization"] * len(channels)  # only the channels with intensities count
    return {
        "configurations": {ANISOTROPIC: {"normalization_schemes": schemes}},
        "foreground_intensity_properties_per_channel": intensities,
        "original_median_spacing_after_transp": [*np.median([g.spacing_mm for g in grids], 0)][
            ::-1
        ],
        "original_median_shape_after_transp": [*np.median([g.shape for g in grids], 0)][::-1],
    }


def _organ_values(case: Case, channel: int) -> np.ndarray:
    image = open_volume(case.images[channel])
    turn = open_volume(case.label).turn_to(image)
    inside = np.flatnonzero(nib.apply_orientation(read_label_map(case.label).labels, turn).T)
    return read_values(image, inside[:: 1 + inside.size // 10**5])


def _score_empty_maps(study: Study, cohort: Cohort, images: Mapping[str, Sequence[Path]]) -> None:
    """Score a model that finds nothing. That checks each reference as the report will."""
    with TemporaryDirectory() as folder:
        for case, files in images.items():
            _write_empty_map(Path(folder, f"{case}.nii"), files[0])
        labels = study.description_file or "amos"
        try:
            score_runs(study, cohort, {"the models": Path(folder)}, labels=labels)
        except InputError as error:
            # An empty map lies on its image's grid, so a fault in that grid is the image's.
            said = str(error)
            for case, files in images.items():
                said = said.replace(str(Path(folder, f"{case}.nii")), str(files[0]))
            raise InputError(said.replace(folder, str(cohort.images))) from error


def _write_empty_map(path: Path, image: Path) -> None:
    """Only the header takes space on disk."""
    grid = open_volume(image).grid
    header = nib.Nifti1Image(np.broadcast_to(np.uint8(0), grid.shape), grid.affine).header
    header.set_data_offset(352)
    with path.open("wb") as file:
        header.write_to(file)
        file.truncate(352 + grid.size)
