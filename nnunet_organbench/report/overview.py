"""One case's reference labels: an axial slice, and a 3-D view from the front."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageColor, ImageDraw
from scipy.ndimage import distance_transform_edt, gaussian_filter

from nnunet_organbench.report.canvas import COLOURS
from nnunet_organbench.report.masks import within
from nnunet_organbench.report.text import wrap
from nnunet_organbench.report.tiles import FONT, LINE, Plane, font, upright
from nnunet_organbench.scoring.scores import Box, CaseMaps

Organs = Mapping[str, tuple[Box, np.ndarray]]

_PALETTE = np.array([ImageColor.getrgb(colour) for colour in (*COLOURS[:-1], "#F0E442")])
_SIDE, _NAMED, _COLUMNS = 620, 16, 4


def fullest_slice(organs: Organs, maps: CaseMaps) -> Plane:
    """Return the axial plane that cuts the most organs."""
    cut = np.zeros(maps.shape[2])
    for box, mask in organs.values():
        cut[box[2]] += mask.any(axis=(0, 1))
    boxes = zip(*(box for box, _ in organs.values()), strict=True)
    around = tuple(
        slice(min(p.start for p in parts), max(p.stop for p in parts)) for parts in boxes
    )
    point = np.array([around[0].start, around[1].start, cut.argmax()])
    return Plane.through(point, 2, around, maps, _SIDE)


def overview(organs: Organs, plane: Plane, grey: np.ndarray | None, maps: CaseMaps) -> Image.Image:
    """Draw both views, with a legend that numbers the organs in the slice."""
    numbered = list(enumerate(organs.values(), 1))
    labels = np.zeros_like(within(None, plane.box), np.int32)
    for number, crop in sorted(numbered, key=lambda each: -each[1][1].size):  # smaller over larger
        labels[within(crop, plane.box)] = number
    axial = plane.pixels(labels)
    behind = np.zeros((*axial.shape, 1)) if grey is None else grey[..., None]
    colours = _colours(len(organs))
    left = np.where(axial[..., None] > 0, 0.4 * behind + 0.6 * colours[axial], behind)
    named = np.unique(labels[labels > 0])[:_NAMED]
    names = [wrap(list(organs)[label - 1], 2 * _SIDE / _COLUMNS / FONT / 1.5) for label in named]
    step = LINE * max(map(len, names)) + 4
    page = Image.new("RGB", (2 * _SIDE, _SIDE + 10 + step * -(-len(named) // _COLUMNS)), "white")
    page.paste(Image.fromarray(left.astype(np.uint8)))
    front = _from_the_front(organs, colours, maps)
    page.paste(front, (_SIDE + (_SIDE - front.width) // 2, (_SIDE - front.height) // 2))
    draw = ImageDraw.Draw(page)
    for place, (label, lines) in enumerate(zip(named, names, strict=True)):
        depth = distance_transform_edt(axial[::4, ::4] == label)
        row, column = 4 * np.array(np.unravel_index(depth.argmax(), depth.shape))
        if depth.any():
            draw.text(
                (column, row),
                str(place + 1),
                "black",
                font(15),
                "mm",
                stroke_width=2,
                stroke_fill="white",
            )
        x, y = place % _COLUMNS * 2 * _SIDE // _COLUMNS, _SIDE + 10 + place // _COLUMNS * step
        draw.rectangle((x, y + 2, x + FONT, y + 2 + FONT), tuple(colours[label].astype(int)))
        draw.text((x + FONT + 6, y), f"{place + 1} " + "\n".join(lines), "black", font())
    return page


def _from_the_front(organs: Organs, colours: np.ndarray, maps: CaseMaps) -> Image.Image:
    """Render the nearest surface along each ray from the front, lit by its slope."""
    nearest, seen = np.zeros((2, maps.shape[0], maps.shape[2]), dtype=int)
    for number, ((x, y, z), mask) in enumerate(organs.values(), 1):
        surface = (y.stop - mask[:, ::-1].argmax(axis=1)) * mask.any(axis=1)
        seen[x, z][surface > nearest[x, z]] = number
        nearest[x, z] = np.maximum(nearest[x, z], surface)
    x_mm, y_mm, z_mm = maps.spacing_mm
    depth_mm = gaussian_filter(nearest * y_mm, (2 / x_mm, 2 / z_mm))
    dx, dz = (np.diff(depth_mm, axis=a, prepend=0) / mm for a, mm in enumerate((x_mm, z_mm)))
    light = 0.45 + 0.55 / np.sqrt(1 + dx**2 + dz**2)
    picture = np.where(seen[..., None] > 0, colours[seen] * light[..., None], 255)
    picture = picture[np.ix_(*(np.arange(at.min(), at.max() + 1) for at in np.nonzero(seen)))]
    size_mm = np.multiply(picture.shape[:2], (x_mm, z_mm))
    wide, high = np.ceil(0.95 * _SIDE * size_mm / size_mm.max()).astype(int).tolist()
    return Image.fromarray(upright(picture.astype(np.uint8))).resize((wide, high))


def _colours(organs: int) -> np.ndarray:
    """Give the labels from 0 up one of seven hues, in one of three tints."""
    turn, hue = np.divmod(np.arange(organs + 1) - 1, len(_PALETTE))
    tint = np.array([0, 0.55, -0.45])[turn % 3][:, None]
    return np.asarray(_PALETTE[hue] + tint * np.where(tint > 0, 255 - _PALETTE[hue], _PALETTE[hue]))
