"""The figures drawn from label maps: one case in overview, and slices under every model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from scipy.ndimage import distance_transform_edt, find_objects, gaussian_filter

from nnunet_organbench.processes import for_each, usable_cores
from nnunet_organbench.progress import progress
from nnunet_organbench.report.canvas import (
    COLOURS,
    ORANGE,
    SKY,
    finish,
    house_style,
    new_figure,
    text_height,
    wrapped,
)
from nnunet_organbench.report.parts import Picture
from nnunet_organbench.scoring.scores import CaseMaps
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.rankings import worst_cases
from nnunet_organbench.stats.results import Results
from nnunet_organbench.wording import with_unit

MAX_ORGANS = 20
_COLUMNS = 5
_MAX_READERS = 4  # each holds a few whole masks
_MARGIN_MM = 25
_SOFT_TISSUE_HU = (-160, 240)
_PALETTE = np.array([to_rgb(colour) for colour in (*COLOURS[:-1], "#F0E442")])
_PREDICTED = np.array(to_rgb(ORANGE))
_HALO = [withStroke(linewidth=1.5, foreground="white")]
_VIEW = "Axial, seen from the feet: the patient's right is on the left, anterior at the top."


@dataclass(frozen=True)
class _Wanted:
    """An organ of a case, both by their place in the cube, and the name of its figure."""

    case: int
    organ: int
    name: str
    is_worst: bool = True


@dataclass(frozen=True, eq=False)
class _Slice:
    """An organ's axial slice, cut to a window around it."""

    place: str
    spacing_mm: Sequence[float]
    grey: np.ndarray
    truth: np.ndarray
    masks: dict[str, np.ndarray]


def overlays(results: Results, read_case: Callable[[str], CaseMaps]) -> list[Picture]:
    """Draw an overview, the best case of the hardest organ, and the hard organs' worst cases."""
    cube = results.cube
    _, merit = worst_cases(cube, cube.headline[0])
    organs = [o for o in np.argsort(missing.mean(merit, 0)) if not np.isnan(merit[:, o]).all()]
    if not organs:
        return []
    wanted = []
    for o in organs[:MAX_ORGANS]:
        slug = re.sub(r"[^a-z0-9]+", "-", cube.organs[o].lower())[:40].strip("-")
        name = f"worst-{o + 1}-{slug}".strip("-")
        wanted.append(_Wanted(int(np.nanargmin(merit[:, o])), o, name))
    best = _Wanted(int(np.nanargmax(merit[:, organs[0]])), organs[0], "best", is_worst=False)
    if best.case != wanted[0].case:
        wanted.insert(1, best)
    cases = [*dict.fromkeys(each.case for each in wanted)]
    cut = partial(_cut_slices, results, read_case, wanted)
    found = for_each(cut, cases, "Reading overlays", workers=min(usable_cores(), _MAX_READERS))
    slices = {key: each for of_case in found for key, each in of_case.items()}
    with house_style(), progress("Drawing overlays", len(slices)) as advance:
        pictures = [_overview(read_case(cube.cases[best.case]), cube.organs, cube.cases[best.case])]
        for each in filter(slices.__contains__, wanted):
            pictures.append(_under_models(each, slices[each], results, folded=len(pictures) > 2))
            advance(1)
    return pictures


def _cut_slices(
    results: Results, read_case: Callable[[str], CaseMaps], wanted: list[_Wanted], case: int
) -> dict[_Wanted, _Slice]:
    """Read each of a case's files once, for all the organs that are wanted from it."""
    maps = read_case(results.cube.cases[case])
    reference = maps.masks(None)
    predictions = {model: maps.masks(model) for model in results.ranked_models}
    planes = {}
    for each in (each for each in wanted if each.case == case):
        organ = results.cube.organs[each.organ]
        truth = reference(organ)
        interest = _areas(truth)
        if not (held := np.flatnonzero(interest)).size:
            continue
        span = np.s_[..., held[0] : held[-1] + 1]
        if each.is_worst:
            wrong = sum(_areas(truth[span] ^ masks(organ)[span]) for masks in predictions.values())
            interest[span] = np.where(interest[span], wrong * truth.size + interest[span], 0)
        z = int(interest.argmax())
        under = {model: masks(organ)[..., z].copy() for model, masks in predictions.items()}
        planes[each] = z, truth.shape[2], truth[..., z].copy(), under
    image = maps.image([z for z, *_ in planes.values()])
    slices = {}
    for number, (each, (z, depth, truth, under)) in enumerate(planes.items()):
        window = _window(np.logical_or.reduce([truth, *under.values()]), maps)
        slices[each] = _Slice(
            f"slice {z + 1} of {depth} from the feet",
            maps.spacing_mm,
            _grey(None if image is None else image[..., number], truth)[window],
            truth[window],
            {model: mask[window] for model, mask in under.items()},
        )
    return slices


def _areas(mask: np.ndarray) -> np.ndarray:
    return np.array([np.count_nonzero(mask[..., z]) for z in range(mask.shape[2])])


def _under_models(wanted: _Wanted, cut: _Slice, results: Results, *, folded: bool) -> Picture:
    cube = results.cube
    scores = {m: cube.values(m.column)[:, wanted.case, wanted.organ] for m in cube.headline[:2]}
    x_mm, y_mm, _ = cut.spacing_mm
    columns = min(len(cut.masks), _COLUMNS)
    rows = -(-len(cut.masks) // columns)
    side = 1.44 if columns > 3 else 2.2
    height = side + 0.28 + text_height(cut.masks, 20)
    figure = new_figure(rows * height, columns * side)
    figure.set_layout_engine(None)
    # One set of axes, in inches, for all the panels: a set for each would take most of the time.
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, columns * side), ylim=(0, rows * height))
    axes.set_axis_off()
    size_mm = np.multiply(cut.truth.shape, (x_mm, y_mm))
    size = 0.96 * side * size_mm / size_mm.max()
    # The window may end inside the organ. Its contour then closes along the edge.
    contours = contour_generator(z=np.pad(cut.truth[::-1].T, 1)).lines(0.5)
    outline = [(np.asarray(line) - 0.5) / cut.truth.shape * size for line in contours]
    for place, (model, mask) in enumerate(cut.masks.items()):
        row, column = divmod(place, columns)
        corner = np.array([column * side, (rows - 1 - row) * height]) + (side - size) / 2
        filled = np.where(mask[..., None], 0.55 * cut.grey + 0.45 * _PREDICTED, cut.grey)
        (left, bottom), (right, top) = corner, corner + size
        _show(axes, filled, "auto", extent=(left, right, bottom, top))
        lines = LineCollection([corner + line for line in outline], colors=SKY, linewidths=1)
        axes.add_collection(lines, autolim=False)
        number = cube.models.index(model)
        value = "\n".join(f"{m.label} {with_unit(of[number], m)}" for m, of in scores.items())
        value = "missed\n" if cube.missed[number, wanted.case, wanted.organ] else value
        label = f"{wrapped(model, 20)}\n{value}"
        axes.text((left + right) / 2, top + 0.04, label, size=7, ha="center", va="bottom")
    title = (
        f"{'Worst' if wanted.is_worst else 'Best'} case of {cube.organs[wanted.organ]}: "
        f"{cube.cases[wanted.case]}"
    )
    why = "the models' errors are" if wanted.is_worst else "it is"
    caption = (
        f"Blue outline: reference. Orange: prediction. Of the slices with the reference's organ, "
        f"the one where {why} largest: {cut.place}, {size_mm[0]:.0f} mm across. The scores are "
        f"for the whole organ. {_VIEW}"
    )
    return finish(figure, wanted.name, title, caption, folded=folded)


def _overview(maps: CaseMaps, organs: list[str], case: str) -> Picture:
    labels, areas = _label_map(maps.masks(None), organs)
    z = int(np.count_nonzero(areas, axis=0).argmax())
    axial = labels[:, :, z]
    named = np.unique(axial[axial > 0])[:16]
    image = maps.image([z])
    grey = _grey(None if image is None else image[..., 0], axial > 0)
    names = [f"{n} {wrapped(organs[label - 1], 22)}" for n, label in enumerate(named, 1)]
    figure = new_figure(3.6 + text_height(organs, 22) * -(-len(named) // 4))
    left, right = figure.subplots(1, 2)
    x_mm, y_mm, z_mm = maps.spacing_mm
    _show(
        left, np.where(axial[..., None] > 0, 0.4 * grey + 0.6 * _colour(axial), grey), y_mm / x_mm
    )
    _show(right, _from_the_front(labels, maps.spacing_mm), z_mm / x_mm)
    for number, label in enumerate(named, 1):
        inside = _upright(axial == label)
        box = find_objects(inside.view(np.uint8))[0]
        depth = distance_transform_edt(np.pad(inside[box], 1))
        row, column = np.unravel_index(depth.argmax(), depth.shape)
        at = column + box[1].start - 1, row + box[0].start - 1
        left.text(*at, str(number), size=6, ha="center", va="center", path_effects=_HALO)
    left.set_title("Axial")
    right.set_title("3-D, from the front")
    patches = [Patch(color=tuple(_colour(label))) for label in named]
    figure.legend(patches, names, loc="outside lower center", ncols=4, fontsize=7)
    caption = f"The legend numbers the organs in the axial slice. {_VIEW}"
    return finish(figure, "overview", f"Reference labels of {case}", caption)


def _label_map(masks: Callable[[str], np.ndarray], organs: list[str]) -> tuple[np.ndarray, ...]:
    """Number the organs from 1, smaller over larger, and give each one's area in each slice."""
    areas = np.stack([_areas(masks(organ)) for organ in organs])
    labels = np.zeros_like(masks(organs[0]), np.min_scalar_type(len(organs)))
    for number in np.argsort(-areas.sum(axis=1)).tolist():
        mask = masks(organs[number])
        for z in np.flatnonzero(areas[number]):
            labels[..., z][mask[..., z]] = number + 1
    return labels, areas


def _from_the_front(labels: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """Render the nearest surface along each ray from the front, lit by its slope and depth."""
    labels = labels[:, ::-1]
    depth = (labels > 0).argmax(axis=1)
    seen = np.take_along_axis(labels, depth[:, None], axis=1)[:, 0]
    x_mm, y_mm, z_mm = spacing_mm
    depth_mm = gaussian_filter(depth * y_mm, (2 / x_mm, 2 / z_mm))
    dx, dz = (np.diff(depth_mm, axis=a, prepend=0) / mm for a, mm in enumerate((x_mm, z_mm)))
    light = 0.45 + 0.55 / np.sqrt(1 + dx**2 + dz**2)
    picture = np.where(seen[..., None] > 0, _colour(seen) * light[..., None], 1.0)
    return picture[np.ix_(*(np.arange(at.min(), at.max() + 1) for at in np.nonzero(seen)))]


def _colour(labels: np.ndarray) -> np.ndarray:
    """Give each label one of seven hues, in one of three tints."""
    turn, hue = np.divmod(labels.astype(int) - 1, len(_PALETTE))
    tint = np.array([0, 0.55, -0.45])[turn % 3][..., None]
    return _PALETTE[hue] + tint * np.where(tint > 0, 1 - _PALETTE[hue], _PALETTE[hue])


def _grey(image: np.ndarray | None, organs: np.ndarray) -> np.ndarray:
    """Return a slice as RGB: the image in a soft-tissue window if it is CT, or else the organs."""
    if image is None:
        level = 0.25 * organs
    else:
        image = np.nan_to_num(image.astype(float))
        low, high = _SOFT_TISSUE_HU if image.min() < -500 else np.percentile(image, (1, 99.5))
        level = np.clip((image - low) / ((high - low) or 1), 0, 1)
    return np.repeat(level[..., None], 3, axis=-1)


def _window(mask: np.ndarray, maps: CaseMaps) -> tuple[slice, ...]:
    """Return a square around the mask, with a margin."""
    extents = list(zip(np.nonzero(mask), maps.spacing_mm, strict=False))
    half_mm = max(np.ptp(at) * mm for at, mm in extents) / 2 + _MARGIN_MM
    ends = [((at.min() + at.max()) // 2, int(half_mm / mm) + 1) for at, mm in extents]
    return tuple(slice(max(middle - half, 0), middle + half + 1) for middle, half in ends)


def _upright(plane: np.ndarray) -> np.ndarray:
    """Turn axes (right, up) into rows from the top and columns from the patient's right."""
    return plane.swapaxes(0, 1)[::-1, ::-1]


def _show(axes: Axes, picture: np.ndarray, aspect: Any, **options: Any) -> None:
    pixels = (255 * _upright(picture)).astype(np.uint8)
    axes.imshow(pixels, aspect=aspect, interpolation="none", **options)
    axes.set_axis_off()
