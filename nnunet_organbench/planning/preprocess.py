"""nnU-Net's preprocessing, case by case, so that an interrupted run goes on where it stopped."""

import filecmp
import shutil
from pathlib import Path
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_organbench.files import replacing
from nnunet_organbench.planning.raw import RawDataset
from nnunet_organbench.processes import for_each
from nnunet_organbench.resampling.preprocessor import planned_preprocessor


def preprocess(
    raw: RawDataset, plans: dict[str, Any], configuration: str, folder: Path, *, workers: int
) -> None:
    """Preprocess the cases that `folder`, the data set's preprocessed folder, still lacks."""
    manager = PlansManager(plans)
    settings = manager.get_configuration(configuration)
    preprocessor = planned_preprocessor(settings)
    target = folder / settings.data_identifier
    staging = folder / f".{target.name}.partial"
    shutil.rmtree(staging, ignore_errors=True)

    def preprocess_case(name: str) -> None:
        case = raw.cases[name]
        stage = staging / name
        stage.mkdir(parents=True)
        images = [str(image) for image in case.images]
        preprocessor.run_case_save(
            str(stage / name), images, str(case.label), manager, settings, raw.description
        )
        target.mkdir(exist_ok=True)
        # The .pkl moves last, so its presence means that the case is whole.
        for file in sorted(stage.iterdir(), key=lambda file: file.suffix == ".pkl"):
            file.replace(target / file.name)

    missing = [name for name in raw.cases if not (target / f"{name}.pkl").is_file()]
    for_each(preprocess_case, missing, f"Preprocessing {configuration}", workers=workers)
    shutil.rmtree(staging, ignore_errors=True)


def copy_references(raw: RawDataset, folder: Path) -> None:
    """Put the label maps where nnU-Net's final validation looks for them."""
    for name, case in raw.cases.items():
        copy = folder / "gt_segmentations" / f"{name}{raw.description['file_ending']}"
        if not (copy.is_file() and filecmp.cmp(case.label, copy, shallow=False)):
            with replacing(copy) as partial:
                shutil.copyfile(case.label, partial)
