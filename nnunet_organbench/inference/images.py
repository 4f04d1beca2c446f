"""Cases read and preprocessed ahead of the network."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.export import Case
from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.io.grids import Turn
from nnunet_organbench.io.limits import MAX_VOXELS
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.resampling.preprocessor import planned_preprocessor

# No case is read ahead if the cases in memory would then have more voxels, before and after
# resampling together. One whole-body scan has about as many.
_VOXELS_AT_ONCE = 2**29


def preprocessed(
    model: TrainedModel,
    cases: Mapping[Path, Sequence[Path]],
    on_fault: Callable[[str], None],
    *,
    workers: int,
) -> Generator[Case, None, None]:
    """Yield the cases, given as output path and images, in order. A bad one is passed over."""
    ahead: deque[tuple[int, Future[Case]]] = deque()

    def take() -> Iterator[Case]:
        try:
            yield ahead.popleft()[1].result()
        except InputError as error:
            on_fault(str(error))

    with ThreadPoolExecutor(max(1, workers)) as pool:
        for output, files in cases.items():
            try:
                voxels = _check_headers(model, files)
            except InputError as error:
                on_fault(str(error))
                continue
            while ahead and (
                len(ahead) > workers or voxels + sum(size for size, _ in ahead) > _VOXELS_AT_ONCE
            ):
                yield from take()
            ahead.append((voxels, pool.submit(_preprocess, model, files, output)))
        while ahead:
            yield from take()


def _check_headers(model: TrainedModel, files: Sequence[Path]) -> int:
    """Refuse a case before a voxel is read, or else return its voxels before and after."""
    first, *others = map(open_volume, files)
    reorients = model.plans.plans["image_reader_writer"].endswith("WithReorient")
    for other in others:
        if other.turn_to(first) != Turn() and not reorients:
            raise InputError(f"{other.path} is not oriented as {first.path}. Save both alike.")
    grid, spacing_mm = first.grid, model.configuration.spacing
    before = math.prod(grid.shape)
    after = round(before * math.prod(grid.spacing_mm) / math.prod(spacing_mm))
    if not 0 < after <= MAX_VOXELS:
        raise InputError(
            f"{first.path} would have {after:,} voxels at the model's spacing, and the limits are "
            f"1 to {MAX_VOXELS:,}. Check the voxel size in its header, or crop it."
        )
    return len(files) * (before + after)


def _preprocess(model: TrainedModel, files: Sequence[Path], output: Path) -> Case:
    source = " or ".join(map(str, files))
    try:
        image, _, properties = planned_preprocessor(model.configuration).run_case(
            list(map(str, files)), None, model.plans, model.configuration, model.dataset_json
        )
    # Readers report a damaged file with almost any exception, and one case must not end the run.
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
        raise InputError(f"{source} cannot be read: {cause}. Copy or export it again.") from error
    if not np.isfinite(image.sum(dtype=float)):
        raise InputError(f"{source} has voxels that are not numbers (NaN). Fill them in.")
    return Case(image, properties, output)
