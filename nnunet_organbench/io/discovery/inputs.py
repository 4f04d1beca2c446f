"""From the arguments of `evaluate` to its list of cases, whichever way they were given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike
from nnunet_organbench.io.cases import CaseList, Inputs, locate
from nnunet_organbench.io.dicom.sniffing import holds_dicom
from nnunet_organbench.io.discovery.case_file import CaseFile, read_case_file
from nnunet_organbench.io.discovery.paths import (
    Predictions,
    discover,
    find_images,
    given_names,
    name_models,
)
from nnunet_organbench.io.privacy import Key
from nnunet_organbench.io.readers.formats import Image


@dataclass(frozen=True)
class FoundInputs(Inputs):
    """The cases, and a folder in which their images are still to be found by name."""

    image_folder: Path | None = None

    def images_of(self, cases: Sequence[str]) -> Mapping[str, Image]:
        """Return the image of each case that has one."""
        by_name = find_images(self.image_folder, cases) if self.image_folder else {}
        return {**self.images, **by_name}


def find_inputs(
    reference: PathLike | None,
    predictions: Predictions | None,
    cases: CaseFile | None,
    folds: Sequence[int] | None,
    images: PathLike | None,
    key: Key | None = None,
) -> FoundInputs:
    """List the cases. If any input is DICOM, `key` gets the real names and hides all paths."""
    key = Key() if key is None else key
    folder = None if images is None else locate(images)
    if cases is None and reference is not None:
        truth, models = locate(reference), name_models(predictions or ())
        named = given_names(predictions or ())
        if any(map(holds_dicom, (truth, *models.values()))):
            from nnunet_organbench.io.discovery.dicom_folders import pair_folders

            key.cover(*(Path(path.anchor) for path in (truth, *models.values(), folder or truth)))
            return FoundInputs(**vars(pair_folders(truth, models, named, folder, folds, key)))
        inputs = discover(truth, models, folds)
    elif cases is not None and reference is None and not predictions:
        inputs = read_case_file(cases)
        named = {*inputs.models}
    else:
        raise InputError(
            "Give either the reference and the predictions, or --cases with their list."
        )
    sides: list[CaseList] = [inputs.reference, *inputs.models.values()]
    listed = [path for side in sides for case in side.cases for path in side.paths(case)]
    pictures = [each for each in (folder, *inputs.images.values()) if isinstance(each, Path)]
    if any(map(holds_dicom, [*pictures, *(() if cases is None else listed)])):
        from nnunet_organbench.io.discovery.dicom_listed import bind_listed

        key.cover(*{Path(path.anchor) for path in (*pictures, *listed)})
        inputs, folder = bind_listed(inputs, named, folder, key), None
    return FoundInputs(**vars(inputs), image_folder=folder)
