"""The figures drawn from label maps: one case in overview, and slices under every model."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter

from nnunet_organbench.report.canvas import (
    COLOURS,
    ORANGE,
    SKY,
    finish,
    new_figure,
    text_height,
    wrapped,
)
from nnunet_organbench.report.parts import Picture
from nnunet_organbench.scoring.scores import CaseMaps
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.rankings import worst_cases
from nnunet_organbench.stats.results import Results
from nnunet_organbench.wording import score

MAX_ORGANS = 20
_COLUMNS = 5
_MARGIN_MM = 25
_SOFT_TISSUE_HU = (-160, 240)
_PALETTE = np.array([to_rgb(colour) for colour in (*COLOURS[:-1], "#F0E442")])
_VIEW = "Axial, seen from the feet: the patient's right is on the left, anterior at the top."


@dataclass(eq=False)
class _Slice:
    """One organ's axial slice of a case, in the image and under each model."""

    case: int
    organ: int
    title: str
    name: str
    z: int = 0
    masks: dict[str, np.ndarray] = field(default_factory=dict)


def overlays(results: Results, read_case: Callable[[str], CaseMaps]) -> Iterator[Picture]:
    """Yield an overview, the best case of the hardest organ, and the hard organs' worst cases."""
    grid = results.grid
    _, _, merit = worst_cases(grid)
    organs = [o for o in np.argsort(missing.mean(merit, 0)) if not np.isnan(merit[:, o]).all()]
    if not organs:
        return
    wanted = []
    for o in organs[:MAX_ORGANS]:
        slug = re.sub(r"[^a-z0-9]+", "-", grid.organs[o].lower())[:40].strip("-")
        name = f"worst-{o + 1}-{slug}".strip("-")
        wanted.append(_Slice(int(np.nanargmin(merit[:, o])), o, "Worst case", name))
    wanted.insert(1, _Slice(int(np.nanargmax(merit[:, organs[0]])), organs[0], "Best case", "best"))
    pictures: dict[str, Picture] = {}
    for case in dict.fromkeys(each.case for each in wanted):
        maps = read_case(grid.cases[case])
        slices = [
            each for each in wanted if each.case == case and _choose_slice(each, maps, results)
        ]
        predicted_by = set(grid.table.loc[grid.table["case"] == grid.cases[case], "model"])
        for model in results.ranked_models:
            if model in predicted_by:
                prediction = maps.read_prediction(model)
                for each in slices:
                    each.masks[model] = prediction[:, :, each.z] == _label(each, maps, results)
        pictures |= {
            each.name: _under_models(each, maps, results, each not in wanted[:2]) for each in slices
        }
        if case == wanted[1].case and maps.reference.any():
            yield _overview(maps, grid.cases[case])
    yield from (pictures[each.name] for each in wanted if each.name in pictures)


def _label(chosen: _Slice, maps: CaseMaps, results: Results) -> int:
    return maps.organs.index(results.grid.organs[chosen.organ]) + 1


def _choose_slice(chosen: _Slice, maps: CaseMaps, results: Results) -> bool:
    """Take the slice where the reference's organ is largest; False if the maps lack it."""
    if results.grid.organs[chosen.organ] not in maps.organs:
        return False
    areas = (maps.reference == _label(chosen, maps, results)).sum(axis=(0, 1))
    chosen.z = int(areas.argmax())
    return bool(areas.any())


def _under_models(chosen: _Slice, maps: CaseMaps, results: Results, folded: bool) -> Picture:
    grid, metric = results.grid, results.grid.headline[0]
    scores = grid.values(metric.column)[:, chosen.case, chosen.organ]
    truth = maps.reference[:, :, chosen.z] == _label(chosen, maps, results)
    window = _window(np.logical_or.reduce([truth, *chosen.masks.values()]), maps)
    grey = _grey(maps, chosen.z)[window]
    columns = min(len(chosen.masks), _COLUMNS)
    rows = -(-len(chosen.masks) // columns)
    side = 1.44 if columns > 3 else 2.2
    height = side + 0.15 + text_height(chosen.masks, 20)
    figure = new_figure(rows * height, columns * side)
    figure.set_layout_engine(None)
    for place, (model, mask) in enumerate(chosen.masks.items()):
        row, column = divmod(place, columns)
        box = (
            (column + 0.02) / columns,
            (rows - 1 - row + 0.01) / rows,
            0.96 / columns,
            0.96 * side / height / rows,
        )
        axes = figure.add_axes(box)
        filled = np.where(
            mask[window][..., None], 0.45 * grey + 0.55 * np.array(to_rgb(ORANGE)), grey
        )
        _show(axes, filled, maps.spacing_mm[1] / maps.spacing_mm[0])
        outline = np.pad(_upright(truth[window]), 1)
        x, y = (np.arange(size) - 1 for size in outline.shape[::-1])
        axes.autoscale(False)
        axes.contour(x, y, outline, [0.5], colors=SKY, linewidths=1)
        value = score(scores[grid.models.index(model)], metric)
        axes.set_title(f"{wrapped(model, 20)}\n{metric.label} {value}", size=7, pad=3, y=1)
    title = f"{chosen.title} of {grid.organs[chosen.organ]}: {grid.cases[chosen.case]}"
    caption = (
        "Blue outline: reference. Orange: prediction. The slice is where the reference's organ is "
        f"largest; the scores are for the whole organ. {_VIEW}"
    )
    return finish(figure, chosen.name, title, caption, folded=folded)


def _overview(maps: CaseMaps, case: str) -> Picture:
    labels = maps.reference
    z = max(range(labels.shape[2]), key=lambda k: len(np.unique(labels[::2, ::2, k])))
    axial = labels[:, :, z]
    named = np.unique(axial[axial > 0])[:16]
    grey = _grey(maps, z)
    names = [f" {wrapped(maps.organs[label - 1], 22)}" for label in named]
    figure = new_figure(3.6 + text_height(maps.organs, 22) * -(-len(named) // 4))
    left, right = figure.subplots(1, 2)
    x_mm, y_mm, z_mm = maps.spacing_mm
    _show(
        left, np.where(axial[..., None] > 0, 0.4 * grey + 0.6 * _colour(axial), grey), y_mm / x_mm
    )
    _show(right, _from_the_front(maps), z_mm / x_mm)
    left.set_title("Axial")
    right.set_title("3-D, from the front")
    patches = [Patch(color=tuple(_colour(label))) for label in named]
    if names:
        figure.legend(patches, names, loc="outside lower center", ncols=4, fontsize=7)
    caption = f"The legend names organs in the axial slice. {_VIEW}"
    return finish(figure, "overview", f"Reference labels of {case}", caption)


def _from_the_front(maps: CaseMaps) -> np.ndarray:
    """Render the nearest surface along each ray from the front, lit by its slope and depth."""
    labels = maps.reference[:, ::-1]
    depth = (labels > 0).argmax(axis=1)
    seen = np.take_along_axis(labels, depth[:, None], axis=1)[:, 0]
    x_mm, y_mm, z_mm = maps.spacing_mm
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


def _grey(maps: CaseMaps, z: int) -> np.ndarray:
    """Return a slice as RGB: the image in a soft-tissue window if it is CT, or else the organs."""
    if maps.image is None:
        level = 0.25 * (maps.reference[:, :, z] > 0)
    else:
        image = np.nan_to_num(maps.image[:, :, z].astype(float))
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


def _show(axes: Axes, picture: np.ndarray, aspect: float) -> None:
    pixels = (255 * _upright(picture)).astype(np.uint8)
    axes.imshow(pixels, aspect=aspect, interpolation="none")
    axes.set_axis_off()
