"""Drawing the pictures of label maps: where each is cut, and its tiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
from PIL import Image, ImageDraw

from nnunet_organbench.processes import for_each, usable_cores
from nnunet_organbench.report import tiles
from nnunet_organbench.report.masks import Crop, centre, furthest_error, largest_error, on_slices
from nnunet_organbench.report.overview import fullest_slice, overview
from nnunet_organbench.report.parts import Picture
from nnunet_organbench.report.tiles import PLANES, Plane
from nnunet_organbench.report.wanted import FAILING, FEW_MODELS, Wanted, is_far, wanted_pictures
from nnunet_organbench.scoring.scores import CaseMaps
from nnunet_organbench.stats.acceptance import Acceptance
from nnunet_organbench.stats.results import Results

_MAX_READERS = 4
_NO_IMAGE = " There is no image of this case (--images), so only the labels are drawn."


@dataclass(frozen=True)
class _View:
    """One plane of one model's prediction, which still lacks the image behind it."""

    plane: Plane
    truth: np.ndarray
    predicted: np.ndarray
    shadow: np.ndarray | None = None
    error: np.ndarray | None = None


def overlays(
    results: Results, read_case: Callable[[str], CaseMaps], judged: Acceptance | None = None
) -> list[Picture]:
    """Draw the wanted pictures and an overview. The first two of each section are unfolded."""
    wanted = list(wanted_pictures(results, judged))
    cases = [*dict.fromkeys(each.case for each in reversed(wanted))]
    draw = partial(_draw_case, read_case, wanted, results.cube.scored_organs)
    drawn = for_each(draw, cases, "Drawing overlays", workers=min(usable_cores(), _MAX_READERS))
    by_name = {picture.name: picture for pictures in drawn for picture in pictures}
    names = [name for name in (*(each.name for each in wanted), "overview") if name in by_name]
    return [
        replace(by_name[name], folded=place > 1)
        for _, section in groupby(names, lambda name: name.startswith(FAILING))
        for place, name in enumerate(section)
    ]


def _draw_case(
    read_case: Callable[[str], CaseMaps], every: list[Wanted], organs: list[str], case: str
) -> list[Picture]:
    """Read each of a case's files once, for all the pictures that are wanted from it."""
    maps = read_case(case)
    reference, wanted = maps.crops(None), [each for each in every if each.case == case]
    has_overview = any(each.metric is None for each in wanted)
    needed = organs if has_overview else {each.organ for each in wanted}
    truths = {organ: crop for organ in needed if (crop := reference(organ))}
    wanted = [each for each in wanted if each.metric or each.organ in truths]
    views: dict[Wanted, dict[str, list[_View]]] = {}
    for model in dict.fromkeys(model for each in wanted for model in each.labels):
        prediction = maps.crops(model)
        for each in (each for each in wanted if model in each.labels):
            truth, predicted = truths.get(each.organ), prediction(each.organ)
            if truth or predicted:
                views.setdefault(each, {})[model] = _cut(each, truth, predicted, maps)
    planes = [view.plane for own in views.values() for cuts in own.values() for view in cuts]
    planes += [fullest_slice(truths, maps)] if has_overview and truths else []
    parts = maps.image_parts([plane.in_scan(maps) for plane in planes]) if planes else None
    is_ct = tiles.looks_like_ct(parts or [])
    greys = {id(p): p.grey(part, maps, is_ct) for p, part in zip(planes, parts or [], strict=False)}
    note = "" if parts else _NO_IMAGE
    pictures = [_picture(each, own, greys, maps, note) for each, own in views.items()]
    if has_overview and truths:
        page = overview(truths, planes[-1], greys.get(id(planes[-1])), maps)
        caption = (
            "An axial slice, whose organs the legend numbers, and a 3-D view from the front. The "
            f"patient's right is on the left.{note}"
        )
        pictures.append(tiles.as_picture(page, "overview", f"Reference labels of {case}", caption))
    return pictures


def _cut(wanted: Wanted, truth: Crop, predicted: Crop, maps: CaseMaps) -> list[_View]:
    shown, metric = truth or predicted, wanted.metric
    assert shown is not None
    if metric is None:
        plane = Plane.through(centre(truth), 2, shown[0], maps)
        return [_View(plane, plane.mask(truth), plane.mask(predicted))]
    find = furthest_error if is_far(metric) else largest_error
    scored = on_slices(predicted, truth) if wanted.cropped else predicted
    point, views = find(truth, scored, maps.spacing_mm), []
    for axis in PLANES:
        plane = Plane.through(point, axis, shown[0], maps)
        cut = plane.mask(truth)
        shadow = None if cut.any() else plane.shadow(truth)
        views.append(_View(plane, cut, plane.mask(predicted), shadow, point))
    return views


def _picture(
    wanted: Wanted,
    views: dict[str, list[_View]],
    greys: dict[int, np.ndarray],
    maps: CaseMaps,
    note: str,
) -> Picture:
    groups = [
        (lines, [_tile(view, greys.get(id(view.plane)), maps) for view in views[model]])
        for model, lines in wanted.labels.items()
        if model in views
    ]
    columns = 5 if wanted.metric is None else 2 if len(groups) > FEW_MODELS else 1
    page = tiles.sheet(groups, columns)
    return tiles.as_picture(page, wanted.name, wanted.title, wanted.caption + note, wanted.organ)


def _tile(view: _View, grey: np.ndarray | None, maps: CaseMaps) -> Image.Image:
    plane, tile = view.plane, tiles.overlay(grey, view.truth, view.predicted, view.shadow)
    draw = ImageDraw.Draw(tile)
    if view.error is not None:
        column, row = plane.place(view.error)
        draw.ellipse((column - 13, row - 13, column + 13, row + 13), outline="white", width=2)
    place = f"{plane.box[plane.axis].stop} of {maps.shape[plane.axis]}"
    text = f"{PLANES[plane.axis]} {place}, {plane.side_mm:.0f} mm"
    draw.rectangle((0, 0, tiles.SIDE, 19), "black")
    draw.text((4, 1), text + ", no image" * (grey is None), "white", tiles.font(14))
    return tile
