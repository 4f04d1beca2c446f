"""Planes of a scan as square pictures, and sheets of them.

Pillow draws these, as it is many times faster than matplotlib and can work in several threads.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from nnunet_organbench.report.canvas import ORANGE, SKY
from nnunet_organbench.report.masks import Crop, overlap, within
from nnunet_organbench.report.parts import Picture
from nnunet_organbench.report.text import wrap
from nnunet_organbench.scoring.scores import Box, CaseMaps

SIDE, GAP, FONT, LINE = 280, 8, 18, 23  # pixels
PLANES = {2: "axial", 1: "coronal", 0: "sagittal"}  # by the axis that each cuts
_DPI = 200
_MARGIN_MM = 20
_SOFT_TISSUE_HU = (-160, 240)


@dataclass(frozen=True)
class Plane:
    """A square, one voxel thick along `axis`. It may reach beyond the scan."""

    axis: int
    box: Box
    side_mm: float
    side_px: int

    @classmethod
    def through(
        cls, point: np.ndarray, axis: int, around: Box, maps: CaseMaps, side_px: int = SIDE
    ) -> "Plane":
        """Cut through a voxel, wide enough to show it and the box `around`."""
        low = np.minimum(point, [part.start for part in around])
        high = np.maximum(point + 1, [part.stop for part in around])
        side_mm = np.delete((high - low) * maps.spacing_mm, axis).max() + 2 * _MARGIN_MM
        sizes = np.ceil(side_mm / np.array(maps.spacing_mm)).astype(int)
        starts = (low + high - sizes) // 2
        starts[axis], sizes[axis] = point[axis], 1
        return cls(
            axis, tuple(map(slice, starts.tolist(), (starts + sizes).tolist())), side_mm, side_px
        )

    def in_scan(self, maps: CaseMaps) -> Box:
        """Return the part that lies within the scan."""
        return overlap(self.box, tuple(slice(0, size) for size in maps.shape))

    def mask(self, crop: Crop) -> np.ndarray:
        """Return a mask in this plane, as pixels."""
        return self.pixels(within(crop, self.box))

    def shadow(self, crop: Crop) -> np.ndarray:
        """Return a whole mask as seen along the axis, as pixels."""
        if crop is None:
            return self.mask(None)
        box = tuple(self.box[a] if a == self.axis else crop[0][a] for a in range(3))
        return self.mask((box, crop[1].max(axis=self.axis, keepdims=True)))

    def grey(self, image: np.ndarray, maps: CaseMaps, is_ct: bool) -> np.ndarray:
        """Return the image of `in_scan` as pixels, in a soft-tissue window if it is CT."""
        image = np.nan_to_num(image.astype(np.float32))
        low, high = _SOFT_TISSUE_HU if is_ct else np.percentile(image, (1, 99.5))
        level = (255 * np.clip((image - low) / ((high - low) or 1), 0, 1)).astype(np.uint8)
        return self.pixels(within((self.in_scan(maps), level), self.box), Image.Resampling.BILINEAR)

    def pixels(
        self, voxels: np.ndarray, method: Image.Resampling = Image.Resampling.NEAREST
    ) -> np.ndarray:
        """Turn the voxels of `box` upright, and scale them to a tile."""
        picture = Image.fromarray(upright(voxels.squeeze(self.axis)))
        return np.asarray(picture.resize((self.side_px, self.side_px), method))

    def place(self, point: np.ndarray) -> tuple[float, float]:
        """Return a voxel's column and row in the tile."""
        shares = [
            (p.stop - at - 0.5) / (p.stop - p.start) for at, p in zip(point, self.box, strict=True)
        ]
        column, row = self.side_px * np.delete(shares, self.axis)
        return column, row


def upright(plane: np.ndarray) -> np.ndarray:
    """Turn two RAS axes into rows from the top, and columns from the patient's right or front."""
    return np.ascontiguousarray(plane.swapaxes(0, 1)[::-1, ::-1])


def looks_like_ct(parts: Sequence[np.ndarray]) -> bool:
    """Whether values are Hounsfield units, where fat and air lie well below zero."""
    return any(np.nanmin(part, initial=0) < -50 for part in parts)


def overlay(
    grey: np.ndarray | None, truth: np.ndarray, predicted: np.ndarray, shadow: np.ndarray | None
) -> Image.Image:
    """Fill the prediction, outline the reference, and dot the outline of its shadow."""
    rgb = np.repeat((truth * np.uint8(64) if grey is None else grey)[..., None], 3, axis=-1)
    rgb[predicted] = 0.5 * rgb[predicted] + 0.5 * np.array(ImageColor.getrgb(ORANGE))
    edge = _outline(truth)
    if shadow is not None:
        stripes = np.arange(SIDE) // 4
        edge |= _outline(shadow) & ((stripes[:, None] + stripes) % 2 == 0)
    rgb[edge] = ImageColor.getrgb(SKY)
    return Image.fromarray(rgb)


def _outline(mask: np.ndarray) -> np.ndarray:
    wide = np.pad(mask, 2)
    return np.asarray(mask > (wide[4:, 2:-2] & wide[:-4, 2:-2] & wide[2:-2, 4:] & wide[2:-2, :-4]))


@cache
def font(size: int = FONT) -> ImageFont.FreeTypeFont:
    """Return the typeface of the other figures."""
    path = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def sheet(
    groups: Sequence[tuple[Sequence[str], Sequence[Image.Image]]], columns: int
) -> Image.Image:
    """Lay out groups of tiles, each under its lines of text."""
    wide = len(groups[0][1]) * (SIDE + GAP) + GAP
    texts = [[p for line in lines for p in wrap(line, wide / FONT / 1.2)] for lines, _ in groups]
    top = LINE * max(map(len, texts)) + GAP
    high = top + SIDE + GAP
    columns = min(columns, len(groups))
    page = Image.new("RGB", (columns * wide, -(-len(groups) // columns) * high), "white")
    for place, (lines, (_, tiles)) in enumerate(zip(texts, groups, strict=True)):
        x, y = place % columns * wide + GAP, place // columns * high + top
        for number, line in enumerate(reversed(lines), 1):
            ImageDraw.Draw(page).text((x, y - number * LINE - 2), line, "black", font())
        for number, tile in enumerate(tiles):
            page.paste(tile, (x + number * (SIDE + GAP), y))
    return page


def as_picture(page: Image.Image, name: str, title: str, caption: str, organ: str = "") -> Picture:
    """Export a sheet as PNG and PDF."""
    png, pdf = io.BytesIO(), io.BytesIO()
    page.save(png, "png", compress_level=1, dpi=(_DPI, _DPI))
    page.save(pdf, "pdf", resolution=_DPI, quality=92, creationDate=None, modDate=None)
    shown = round(page.width * 2 / 3)
    return Picture(
        name, title, caption, png.getvalue(), pdf.getvalue(), shown, scan=True, organ=organ
    )
