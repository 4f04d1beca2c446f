"""Cases read and preprocessed ahead of the network."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager

from nnunet_organbench.datasets.images import resampled_size
from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.export import Case
from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.io.plain_headers import (
    PLACEMENT_KEY,
    odd_placement,
    plain_files,
    unit_dropped_mm,
)
from nnunet_organbench.io.predictions import Predictions
from nnunet_organbench.io.readers.formats import Volume, open_volume
from nnunet_organbench.resampling.preprocessor import planned_preprocessor

# No case is read ahead if the cases in memory would then have more voxels, before and after
# resampling together. One whole-body scan has about as many.
_VOXELS_AT_ONCE = 2**29


def preprocessed(
    model: TrainedModel,
    predictions: Predictions,
    cases: Sequence[str],
    on_fault: Callable[[str], None],
    *,
    workers: int,
) -> Generator[Case, None, None]:
    """Yield these cases in order. A bad one is passed over."""
    ahead: deque[tuple[int, Future[Case]]] = deque()

    def take() -> Iterator[Case]:
        try:
            yield ahead.popleft()[1].result()
        except InputError as error:
            on_fault(str(error))

    with ThreadPoolExecutor(max(1, workers)) as pool:
        for name in cases:
            try:
                configuration, voxels = _check_headers(model, predictions.images[name])
            except InputError as error:
                on_fault(str(error))
                continue
            while ahead and (
                len(ahead) > workers or voxels + sum(size for size, _ in ahead) > _VOXELS_AT_ONCE
            ):
                yield from take()
            ahead.append(
                (voxels, pool.submit(_preprocess, model, configuration, predictions, name))
            )
        while ahead:
            yield from take()


def _check_headers(model: TrainedModel, files: Sequence[Path]) -> tuple[ConfigurationManager, int]:
    """Refuse a case before a voxel is read, or return its grid in mm and its voxels in memory."""
    first, *others = map(open_volume, files)
    for other in others:
        other.turn_to(first)
    for note in first.notes:
        print(f"In {first.path}, {note}.")
    configuration = _in_millimetres(model, first)
    after = resampled_size(first, configuration.spacing)
    return configuration, len(files) * (first.grid.size + after)


def _in_millimetres(model: TrainedModel, image: Volume) -> ConfigurationManager:
    """Convert plans that are in the image's unit, as nnU-Net's are when its reader drops that."""
    configuration = model.configuration
    unit_mm = unit_dropped_mm(image, model.plans.plans["image_reader_writer"])
    ratio = np.cbrt(math.prod(image.grid.spacing_mm) / math.prod(configuration.spacing))
    if abs(math.log(ratio)) <= abs(math.log(ratio / unit_mm)):
        return configuration
    print(f"{image.path} is in units of {unit_mm:g} mm. By its voxel size, so is the model.")
    spacing = [size * unit_mm for size in configuration.spacing]
    return ConfigurationManager(configuration.configuration | {"spacing": spacing})


def _preprocess(
    model: TrainedModel, configuration: ConfigurationManager, predictions: Predictions, name: str
) -> Case:
    files = predictions.images[name]
    source = " or ".join(map(str, files))
    try:
        output = predictions.output(name)
        for file in files:
            open_volume(file).verify()  # nnU-Net's readers stop before the checksum
        with plain_files(files, model.plans.plans["image_reader_writer"]) as plain:
            image, _, properties = planned_preprocessor(configuration).run_case(
                plain, None, model.plans, configuration, model.dataset_json
            )
    except InputError:
        raise
    # Readers report a damaged file with almost any exception, and one case must not end the run.
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
        raise InputError(f"{source} cannot be read: {cause}. Copy or export it again.") from error
    if not np.isfinite(image.sum(dtype=float)):
        raise InputError(f"{source} has voxels that are not numbers (NaN). Fill them in.")
    return Case(image, properties | {PLACEMENT_KEY: odd_placement(files[0])}, output)
