"""A scored case's masks and image, read again for the report's figures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.io.readers.maps import list_images, list_volumes, read_values
from nnunet_organbench.io.readers.stacks import open_labels
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.masks import paint
from nnunet_organbench.metrics.runs import Runs
from nnunet_organbench.scoring.naming import match_cases
from nnunet_organbench.scoring.reading import STORED_AXES, read_runs
from nnunet_organbench.scoring.scores import Box
from nnunet_organbench.scoring.sides import Side


def find_images(folder: Path, cases: list[str]) -> dict[str, Path]:
    """Find CASE, nnU-Net's CASE_0000, CASE/ct or the like, for the cases that have one."""
    if folder.is_file() and len(cases) == 1:
        return {cases[0]: folder}
    files = list_volumes(folder)
    renamed = match_cases(files, cases)

    def candidates(case: str) -> Iterator[Path | None]:
        yield from map(files.get, (f"{case}_0000", case, renamed.get(case, case)))
        if (own := folder if folder.name == case else folder / case).is_dir():
            yield from list_images(own)

    images = {case: path for case in cases if (path := next(filter(None, candidates(case)), None))}
    if not images:
        raise InputError(
            f"{folder} has no image of any scored case, such as {cases[0]}_0000.nii.gz. "
            "Check --images."
        )
    return images


class CaseFiles:
    """The `CaseMaps` of a case on disk."""

    def __init__(
        self, reference: Side, models: Mapping[str, Side], images: Mapping[str, Path], case: str
    ) -> None:
        self._reference, self._models = reference, models
        self._case, self._image = case, images.get(case)
        self._anchor = open_labels(next(iter(reference.files(case).values())))
        grid = self._anchor.grid
        self._frame = Frame(grid.shape, grid.spacing_mm, STORED_AXES)
        self._to_ras = grid.turn_to_ras()
        self.spacing_mm = tuple(grid.spacing_mm[axis] for axis in self._to_ras.axes)
        self.shape = tuple(grid.shape[axis] for axis in self._to_ras.axes)
        sides = (reference, *models.values())
        self.files: Sequence[Path] = [
            *(path for side in sides for path in side.files(case).values()),
            *filter(None, [self._image]),
        ]

    def crops(self, model: str | None) -> Callable[[str], tuple[Box, np.ndarray] | None]:
        """Read a model's prediction, or with None the reference, to give each organ's box."""
        masks = self.masks(model)

        def crop(organ: str) -> tuple[Box, np.ndarray] | None:
            mask = masks(organ)
            if not mask.any():
                return None
            used = [np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
            box = tuple(slice(int(each[0]), int(each[-1]) + 1) for each in used)
            return box, mask[box]

        return crop

    def image_parts(self, boxes: Sequence[Box]) -> list[np.ndarray] | None:
        """Read the image in each of these thin boxes, if there is an image."""
        if self._image is None:
            return None
        volume = open_volume(self._image)
        turn, shape = volume.turn_to(self._anchor), volume.grid.shape
        indices = [
            self._to_ras.apply(turn.apply(np.broadcast_to(index, shape)))
            for index in np.indices(shape, sparse=True)
        ]
        places = [
            np.ravel_multi_index([index[box] for index in indices], shape, order="F")
            for box in boxes
        ]
        values = read_values(volume, np.concatenate([each.ravel() for each in places]))
        parts = np.split(values, np.cumsum([each.size for each in places[:-1]], dtype=int))
        return [part.reshape(each.shape) for part, each in zip(parts, places, strict=True)]

    def masks(self, model: str | None) -> Callable[[str], np.ndarray]:
        """Read a model's prediction, or with None the reference, to give each organ's mask."""
        side = self._reference if model is None else self._models[model]
        organs = side.organs
        runs: dict[int, Runs] = {}
        for label, path in side.files(self._case).items():
            runs |= read_runs(label, open_labels(path), self._anchor, side.labels)

        def mask(organ: str) -> np.ndarray:
            ids = organs[organ] if organs else [int(organ)]
            painted = paint([runs[label] for label in ids if label in runs], self._frame)
            return self._to_ras.apply(painted.unpack(self._frame))

        return mask

    def image(self, slices: Sequence[int]) -> np.ndarray | None:
        """Read these axial slices of the image, if there is one."""
        if self._image is None:
            return None
        volume = open_volume(self._image)
        turn, shape = volume.turn_to(self._anchor), volume.grid.shape
        indices = tuple(
            self._to_ras.apply(turn.apply(np.broadcast_to(index, shape)))[:, :, slices]
            for index in np.indices(shape, sparse=True)
        )
        return read_values(volume, np.ravel_multi_index(indices, shape, order="F"))
