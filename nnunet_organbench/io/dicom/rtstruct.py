"""RTSTRUCT: contours in millimetres, placed on the slices of a grid."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom import raster, remarks
from nnunet_organbench.io.dicom.decimals import read_decimals
from nnunet_organbench.io.dicom.elements import File, Item, parsing
from nnunet_organbench.io.dicom.planes import to_indices
from nnunet_organbench.io.dicom.set_headers import SetHeader, set_header
from nnunet_organbench.io.grids import Grid, SeriesGrid
from nnunet_organbench.io.readers.segmentation import Drawing, Segmentation, slice_runs
from nnunet_organbench.metrics.runs import Runs

_XOR = "CLOSEDPLANAR_XOR"
# In slices: how far rounding may move a contour, and how far its corners may lie from one plane.
_ROUNDING, _FLAT = 0.1, 0.5
_SKIPPED = "points and open lines enclose no volume, and are left out"


@dataclass(frozen=True, kw_only=True)
class StructureSet(Segmentation):
    """An RTSTRUCT. Its contours are read again when needed, so a cohort's do not fill memory."""

    header: SetHeader

    def check(self, grid: Grid) -> None:
        self.header.check(grid)

    def read(self, grid: Grid) -> dict[int, Runs]:
        return self.draw(grid).voxels

    def draw(self, grid: Grid) -> Drawing:
        voxels, outlines, said = {}, {}, {}
        with parsing(self.path):
            # A case with no images has one voxel, and an error that says so.
            drawn = _contours(File(self.path, "ROIContourSequence")) if grid.size > 1 else {}
            for number, names in (self.segments or {}).items():
                if closed := [*filter(_is_closed, drawn.get(number, ()))]:
                    runs, polygons, said[number] = _draw(closed, grid, f"{names[0]} in {self.path}")
                    if runs:
                        voxels[number], outlines[number] = runs, polygons
        return Drawing(voxels, outlines, said)


def open_rtstruct(path: Path) -> StructureSet:
    """List the structures, and find those that are empty or are only points and lines."""
    file = File(path, "ROIContourSequence")
    if "ROIContourSequence" not in file:
        raise EOFError("it ends before its contours")
    header, drawn = set_header(file), _contours(file)
    names = header.names(
        [
            (int(roi.number("ROINumber")), roi.text("ROIName", file.encodings))
            for roi in file.items("StructureSetROISequence")
        ]
    )
    closed = {number: [*map(_is_closed, drawn.get(number, ()))] for number in names}
    return StructureSet(
        path=path,
        files=(path,),
        segments={n: name for n, name in names.items() if any(closed[n]) or not closed[n]},
        is_selective=True,
        blank=frozenset(number for number in names if not closed[number]),
        notes=() if all(map(all, closed.values())) else (_SKIPPED,),
        header=header,
    )


def _contours(file: File) -> dict[int, list[Item]]:
    """Join contours to structures by number: the two lists need not be in the same order."""
    drawn: dict[int, list[Item]] = defaultdict(list)
    for roi in file.items("ROIContourSequence"):
        drawn[int(roi.number("ReferencedROINumber"))] += roi.items("ContourSequence")
    return drawn


def _is_closed(contour: Item) -> bool:
    has_area = contour.raw("ContourData").count(b"\\", 0, 1000) >= 8
    return has_area and not contour.text("ContourGeometricType").startswith(("POINT", "OPEN"))


def _draw(
    contours: Sequence[Item], grid: Grid, source: str
) -> tuple[Runs | None, list[np.ndarray], list[str]]:
    """Return a structure's voxels, its outlines unless they cross, and the remarks on it."""
    corners, counts = _corners(contours, grid)
    firsts = np.cumsum(counts) - counts
    low, high = (each.reduceat(corners, firsts, axis=1) for each in (np.minimum, np.maximum))
    axis = 2 if isinstance(grid, SeriesGrid) else 2 - int((high - low).max(axis=1)[::-1].argmin())
    if np.max(high[axis] - low[axis]) > _FLAT:
        raise InputError(
            f"The contours of {source} do not lie in the slices of {grid.source}. Give the images "
            "that they were drawn on."
        )
    slices, kept, said = _place((low + high)[axis] / 2, _referred(contours, grid))
    within = kept & (slices >= 0) & (slices < grid.shape[axis])
    across = [other for other in range(3) if other != axis]
    width, height = (grid.shape[other] for other in across)
    outside = (low[across].T <= -1) | ([width, height] <= high[across].T)
    if (kept & ~within).any() or outside.any():
        said.append(remarks.BEYOND)
    if not within.any():
        return None, [], said
    if not within.all():
        corners = corners[:, np.repeat(within, counts)]
        counts, slices = counts[within], slices[within]
    polygons = raster.Polygons(corners[across[0]], corners[across[1]], counts, slices)
    is_xor = all(contour.text("ContourGeometricType") == _XOR for contour in contours)
    spans, kinds = raster.rasterise(polygons, width, height, is_xor=is_xor)
    crosses = raster.CROSSING in kinds
    said += [remarks.DUPLICATE] * (raster.DUPLICATE in kinds) + [remarks.CROSSING] * crosses
    said += [remarks.SKIPS] * _skips(polygons)
    corners[axis] = np.repeat(slices, counts)
    outlines = [
        corners.T[first : first + count]
        for first, count, kind in zip(polygons.firsts, counts, kinds, strict=True)
        if kind == raster.PLAIN and not crosses
    ]
    return slice_runs(*spans, grid, axis) if len(spans[0]) else None, outlines, said


def _corners(contours: Sequence[Item], grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return all corners as three rows of voxel indices, and how many each contour has."""
    texts = [contour.raw("ContourData").strip(b" \0\\") for contour in contours]
    values, numbers = read_decimals(texts)
    if (numbers % 3).any() or not np.abs(values).max() < 1e9:
        raise ValueError("a contour is not a list of points")
    affine = to_indices(grid)
    return affine[:3, :3] @ values.reshape(-1, 3).T + affine[:3, 3:], numbers // 3


def _referred(contours: Sequence[Item], grid: Grid) -> np.ndarray:
    """Return the slice that each contour refers to, or NaN if it names none of the grid's."""
    known = grid.slices if isinstance(grid, SeriesGrid) else {}
    images = (contour.items("ContourImageSequence") for contour in contours)
    uids = (each[0].text("ReferencedSOPInstanceUID") if len(each) == 1 else "" for each in images)
    return np.array([known.get(uid, np.nan) if uid else np.nan for uid in uids])


def _place(levels: np.ndarray, referred: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return each contour's slice, whether it is the nearest plane to that slice, and remarks."""
    # Contours half way between slices must all go the same way, whatever their last digit.
    nearest = np.floor(levels + 0.501)
    is_between = np.abs(levels - nearest) > _ROUNDING
    slices = np.where(is_between & (np.abs(referred - levels) < 1), referred, nearest)
    distinct, index = np.unique(slices, return_inverse=True)
    order = np.lexsort((np.abs(levels - slices), index))
    best = levels[order[np.searchsorted(index[order], np.arange(len(distinct)))]]
    kept = np.abs(levels - best[index]) <= _ROUNDING
    facts = {
        remarks.BETWEEN: is_between,
        remarks.CROWDED: ~kept,
        remarks.MISREFERRED: np.abs(referred - nearest) > 0,
    }
    return slices.astype(np.int64), kept, [remark for remark, at in facts.items() if at.any()]


def _skips(polygons: raster.Polygons) -> bool:
    """Say whether a structure stops, and goes on in the same place some slices later."""
    order = np.argsort(polygons.slices, kind="stable")
    slices, firsts = np.unique(polygons.slices[order], return_index=True)
    low = np.minimum.reduceat(polygons.boxes[order, :2], firsts)
    high = np.maximum.reduceat(polygons.boxes[order, 2:], firsts)
    in_line = ((low[1:] < high[:-1]) & (low[:-1] < high[1:])).all(axis=1)
    return bool((in_line & (np.diff(slices) > 1)).any())
