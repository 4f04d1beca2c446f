"""A scored case's masks and image, read again for the report's figures."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from nibabel.orientations import apply_orientation, io_orientation

from nnunet_organbench.io.grids import Grid, undone
from nnunet_organbench.io.naming.named_cases import NamedCases
from nnunet_organbench.io.readers.formats import Image, open_volume
from nnunet_organbench.io.readers.maps import read_values
from nnunet_organbench.io.structures import joined
from nnunet_organbench.metrics.masks import paint
from nnunet_organbench.scoring.pairs import frame_of
from nnunet_organbench.scoring.scores import Box


class CaseFiles:
    """The `CaseMaps` of a case on disk."""

    def __init__(
        self,
        reference: NamedCases,
        models: Mapping[str, NamedCases],
        grids: Mapping[str, Grid],
        images: Mapping[str, Image],
        case: str,
    ) -> None:
        self._reference, self._models = reference, models
        self._case, self._grid = case, grids[case]
        self._image = open_volume(images[case]) if case in images else None
        self._to_ras = io_orientation(self._grid.affine)
        self._axes = np.argsort(self._to_ras[:, 0]).tolist()
        self.shape = tuple(self._grid.shape[axis] for axis in self._axes)
        self.spacing_mm = tuple(self._grid.spacing_mm[axis] for axis in self._axes)
        read = [each.file for side in (reference, *models.values()) for each in side.files[case]]
        self.files: Sequence[Path] = [
            path for each in (*read, self._image) if each for path in each.files if path.exists()
        ]

    def crops(self, model: str | None) -> Callable[[str], tuple[Box, np.ndarray] | None]:
        """Read a model's prediction, or with None the reference, to give each organ's box."""
        side, grid = self._reference if model is None else self._models[model], self._grid
        structures = joined(grid, [each.read(grid) for each in side.files[self._case]])
        frame = frame_of(structures)

        def crop(organ: str) -> tuple[Box, np.ndarray] | None:
            if not (parts := structures.parts(side.members.get(organ, [organ]))):
                return None
            box, mask = paint(parts, frame).crop(frame)
            spans = [
                slice(size - span.stop, size - span.start) if sign < 0 else span
                for span, size, sign in zip(box, grid.shape, self._to_ras[:, 1], strict=True)
            ]
            return tuple(spans[axis] for axis in self._axes), apply_orientation(mask, self._to_ras)

        return crop

    def image_parts(self, boxes: Sequence[Box]) -> list[np.ndarray] | None:
        """Read the image in each of these thin boxes, if there is an image."""
        if self._image is None:
            return None
        shape, turn = self._image.grid.shape, undone(self._grid.turn_to(self._image.grid))
        indices = [
            apply_orientation(apply_orientation(np.broadcast_to(index, shape), turn), self._to_ras)
            for index in np.indices(shape, sparse=True)
        ]
        places = [
            np.ravel_multi_index([index[box] for index in indices], shape, order="F")
            for box in boxes
        ]
        values = read_values(self._image, np.concatenate([each.ravel() for each in places]))
        parts = np.split(values, np.cumsum([each.size for each in places[:-1]], dtype=int))
        return [part.reshape(each.shape) for part, each in zip(parts, places, strict=True)]
