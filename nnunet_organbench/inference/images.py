"""Cases read, checked and preprocessed ahead of the network."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel as nib
import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from nnunet_organbench.datasets.images import resampled_size
from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.export import Case
from nnunet_organbench.inference.file_axes import TURN_KEY
from nnunet_organbench.inference.input_checks import findings, sample
from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.inference.orientation import TURNED_TO, turn_for, turned_to
from nnunet_organbench.inference.scans import Scan
from nnunet_organbench.io.plain_headers import (
    PLACEMENT_KEY,
    odd_placement,
    plain_files,
    unit_dropped_mm,
)
from nnunet_organbench.io.predictions import Output, Predictions
from nnunet_organbench.io.readers.formats import Volume
from nnunet_organbench.resampling.preprocessor import planned_preprocessor

# The note in a label map's record that says that its scan failed the input checks.
UNUSUAL = "unusual"
# No case is read ahead if the cases in memory would then have more voxels, before and after
# resampling together. One whole-body scan has about as many.
_VOXELS_AT_ONCE = 2**29
_NIFTI = (".nii", ".nii.gz")


@dataclass(frozen=True)
class Reading:
    """How a run reads its scans.

    Attributes:
        refuses: Whether a scan that fails the input checks is a bad case.
        say: Prints a line for the user.
    """

    models: Sequence[TrainedModel]
    scans: Mapping[str, Scan]
    predictions: Predictions
    refuses: bool
    say: Callable[[str], None]

    def cases(
        self, names: Sequence[str], on_fault: Callable[[str], None], *, workers: int
    ) -> Generator[Case, None, None]:
        """Yield these cases in order, as the first model takes them. A bad one is passed over."""
        ahead: deque[tuple[int, Future[Case]]] = deque()

        def take() -> Iterator[Case]:
            try:
                yield ahead.popleft()[1].result()
            except InputError as error:
                on_fault(str(error))

        with ThreadPoolExecutor(max(1, workers)) as pool:
            for name in names:
                try:
                    voxels = self._check_headers(self.scans[name].volumes())
                except InputError as error:
                    on_fault(str(error))
                    continue
                while ahead and (
                    len(ahead) > workers or voxels + sum(n for n, _ in ahead) > _VOXELS_AT_ONCE
                ):
                    yield from take()
                ahead.append((voxels, pool.submit(self._checked_case, name)))
            while ahead:
                yield from take()

    def case_for(self, model: TrainedModel, output: Output) -> Case:
        """Read and preprocess a scan for one model."""
        volumes = self.scans[output.name].volumes()
        configuration = _in_millimetres(model, volumes[0])
        plans = _Turning(model.plans.plans, turn_for(model, volumes[0]))
        with (
            _reading(volumes) as source,
            _in_format(volumes, model.ending) as files,
            plain_files(files, model.reader) as plain,
        ):
            image, _, properties = planned_preprocessor(configuration).run_case(
                plain, None, plans, configuration, model.dataset_json
            )
            placement = odd_placement(files[0]) if model.ending in _NIFTI else None
        if not np.isfinite(image.sum(dtype=float)):
            raise InputError(f"{source} has voxels that are not numbers (NaN). Fill them in.")
        return Case(image, properties | {PLACEMENT_KEY: placement}, output)

    def _check_headers(self, volumes: Sequence[Volume]) -> int:
        """Refuse a case before a voxel is read, or return its voxels in memory."""
        first = volumes[0]
        for note in first.notes:
            self.say(f"In {first.path}, {note}.")
        grids = [_in_millimetres(model, first) for model in self.models]
        if grids != [model.configuration for model in self.models]:
            unit = f"{first.path} is in units of {first.unit_mm:g} mm."
            self.say(f"{unit} By its voxel size, so is the model.")
        after = max(resampled_size(first, grid.spacing) for grid in grids)
        return len(volumes) * (first.grid.size + after)

    def _checked_case(self, name: str) -> Case:
        volumes = self.scans[name].volumes()
        with _reading(volumes):
            output = self.predictions.output(name)
            samples = [*map(sample, volumes)]  # nnU-Net's readers stop before the checksum
        each = (
            findings(volumes, m.plans.plans, m.configuration_name, samples) for m in self.models
        )
        if causes := " ".join(next(filter(None, each), [])):
            if self.refuses:
                raise InputError(f"{causes} To predict it as it is, add --skip_input_checks.")
            self.say(f"Warning: {causes}")
            output.notes[UNUSUAL] = True
        if turned := turned_to(self.models, volumes[0]):
            output.notes[TURNED_TO] = turned
        return self.case_for(self.models[0], output)


def preprocessing_of(model: TrainedModel) -> list[Any]:
    """Return all that decides a model's preprocessed image. Models that agree in it share one."""
    keys = ("preprocessor_name", "spacing", "normalization_schemes", "use_mask_for_norm")
    keys_of_resampling = "resampling_fn_data", "resampling_fn_data_kwargs"
    return [
        *map(model.configuration.configuration.get, (*keys, *keys_of_resampling)),
        model.plans.plans.get("foreground_intensity_properties_per_channel"),
        *(model.reader, model.orientation, model.plans.transpose_forward),
    ]


class _Turning(PlansManager):
    """Plans whose reader also turns each image, to the orientation of the training images."""

    def __init__(self, plans: dict[str, Any], turn: np.ndarray | None) -> None:
        super().__init__(plans)
        self._turn = turn

    @property
    def image_reader_writer_class(self) -> Any:
        stock, turn = super().image_reader_writer_class, self._turn
        if turn is None:
            return stock

        def read_images(reader: Any, files: Sequence[str]) -> tuple[np.ndarray, dict[str, Any]]:
            image, properties = stock.read_images(reader, files)
            spacing = np.take(properties["spacing"][::-1], turn[:, 0].argsort())[::-1].tolist()
            image = np.ascontiguousarray(nib.apply_orientation(image.T, turn).T)
            return image, properties | {"spacing": spacing, TURN_KEY: turn}

        return type(stock.__name__, (stock,), {"read_images": read_images})


def _in_millimetres(model: TrainedModel, image: Volume) -> ConfigurationManager:
    """Convert plans that are in the image's unit, as nnU-Net's are when its reader drops that."""
    configuration = model.configuration
    if image.unit_mm == 1 or not _is_in_format(image, model.ending):
        return configuration
    unit_mm = unit_dropped_mm(image, model.reader)
    ratio = np.cbrt(math.prod(image.grid.spacing_mm) / math.prod(configuration.spacing))
    if abs(math.log(ratio)) <= abs(math.log(ratio / unit_mm)):
        return configuration
    spacing = [size * unit_mm for size in configuration.spacing]
    return ConfigurationManager(configuration.configuration | {"spacing": spacing})


def _is_in_format(volume: Volume, ending: str) -> bool:
    return volume.path.name.endswith(_NIFTI if ending in _NIFTI else ending)


@contextmanager
def _in_format(volumes: Sequence[Volume], ending: str) -> Iterator[list[Path]]:
    """Yield the files, with a temporary NIfTI copy of each that is not in the model's format."""
    with TemporaryDirectory() as folder:
        files = [volume.path for volume in volumes]
        for number, volume in enumerate(volumes):
            if not _is_in_format(volume, ending):
                flat = np.concatenate([*map(volume.scaled, volume.slabs())], dtype=np.float32)
                image = nib.Nifti1Image(flat.reshape(volume.grid.shape, order="F"), None)
                image.set_sform(volume.grid.affine)
                image.header.set_zooms(volume.grid.spacing_mm)
                files[number] = Path(folder, f"{number}.nii")
                nib.save(image, files[number])
                del flat, image
        yield files


@contextmanager
def _reading(volumes: Sequence[Volume]) -> Iterator[str]:
    source = " or ".join(str(volume.path) for volume in volumes)
    try:
        yield source
    except InputError:
        raise
    # Readers report a damaged file with almost any exception, and one case must not end the run.
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
        raise InputError(f"{source} cannot be read: {cause}. Copy or export it again.") from error
