"""The pictures of label maps: which cases are shown, and where they are cut."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from PIL import Image, ImageDraw

from nnunet_organbench.metrics.catalog import METRICS, Metric
from nnunet_organbench.processes import for_each, usable_cores
from nnunet_organbench.report import tiles
from nnunet_organbench.report.masks import Crop, centre, furthest_error, largest_error
from nnunet_organbench.report.overview import fullest_slice, overview
from nnunet_organbench.report.parts import Picture
from nnunet_organbench.report.tiles import PLANES, Plane
from nnunet_organbench.scoring.scores import CaseMaps
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.cube import by_case
from nnunet_organbench.stats.rankings import worst_cases
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.summary import sign
from nnunet_organbench.wording import with_unit

MAX_ORGANS = MAX_MODELS = 20
# Up to so many models are all shown in every picture. Each costs the reading of a file.
_FEW_MODELS = 3
_MAX_READERS = 4
_KEY = "Blue outline: reference. Orange: prediction. The patient's right is on the left"
_NO_IMAGE = " There is no image of this case (--images), so only the labels are drawn."


@dataclass(frozen=True)
class _View:
    """One plane of one model's prediction, which still lacks the image behind it."""

    plane: Plane
    truth: np.ndarray
    predicted: np.ndarray
    shadow: np.ndarray | None = None
    error: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class _Wanted:
    """A picture of one organ in one case: the worst on `metric`, or without one the best.

    Attributes:
        labels: The lines above each model that is shown.
        views: Each model's planes, once they are cut.
    """

    name: str
    case: str
    organ: str
    metric: Metric | None
    labels: dict[str, list[str]]
    views: dict[str, list[_View]] = field(default_factory=dict)


def overlays(results: Results, read_case: Callable[[str], CaseMaps]) -> list[Picture]:
    """Draw the hard organs' worst cases, the best case of the hardest, and an overview."""
    wanted = list(_choose(results))
    cases = [*dict.fromkeys(each.case for each in reversed(wanted))]
    draw = partial(_draw_case, read_case, wanted, results.cube.scored_organs)
    drawn = for_each(draw, cases, "Drawing overlays", workers=min(usable_cores(), _MAX_READERS))
    by_name = {picture.name: picture for pictures in drawn for picture in pictures}
    names = [name for name in (*(each.name for each in wanted), "overview") if name in by_name]
    return [replace(by_name[name], folded=place > 1) for place, name in enumerate(names)]


def _choose(results: Results) -> Iterator[_Wanted]:
    cube = results.cube
    first, hd95 = cube.headline[0], METRICS["hd95_mm"]
    metrics = [*dict.fromkeys([first, *(m for m in cube.headline if m == hd95)])]
    scores = {metric: by_case(cube.reference_values(metric.column)) for metric in metrics}
    missed, merit = cube.missed[:, 0], worst_cases(cube, first)[1]
    organs = [o for o in np.argsort(missing.mean(merit, 0)) if not np.isnan(merit[:, o]).all()]

    def labels(models: np.ndarray, case: int, organ: int) -> dict[str, list[str]]:
        lines = {}
        for m in models[:MAX_MODELS]:
            each = (f"{k.label} {with_unit(v[m, case, organ], k)}" for k, v in scores.items())
            text = ", ".join(words.replace(" ", "\N{NO-BREAK SPACE}") for words in each)
            lines[cube.models[m]] = [cube.models[m], "missed" if missed[m, case, organ] else text]
        return lines

    for o in organs[:MAX_ORGANS]:
        slug = re.sub(r"[^a-z0-9]+", "-", cube.organs[o].lower())[:40].strip("-")
        for metric in metrics:
            worse = sign(metric) * scores[metric][..., o]
            if metric != first:  # a miss has no surface, and the first picture shows one
                worse = np.where(missed[..., o], np.nan, worse)
            if np.isnan(worse).all():
                continue
            case = int(np.nanargmin(np.fmin.reduce(worse, axis=0)))
            models = np.argsort(worse[:, case], kind="stable")
            everyone = len(models) <= _FEW_MODELS or (o, metric) == (organs[0], first)
            name = f"worst-{o + 1}-{slug}".strip("-") + f"-{metric.column}" * (metric != first)
            shown = labels(models if everyone else models[:1], case, o)
            yield _Wanted(name, cube.cases[case], cube.organs[o], metric, shown)
    for o in organs[:1]:
        case = int(np.nanargmax(merit[:, o]))
        models = np.array([cube.models.index(model) for model in results.ranked_models])
        yield _Wanted("best", cube.cases[case], cube.organs[o], None, labels(models, case, o))


def _draw_case(
    read_case: Callable[[str], CaseMaps], every: list[_Wanted], organs: list[str], case: str
) -> list[Picture]:
    """Read each of a case's files once, for all the pictures that are wanted from it."""
    maps = read_case(case)
    reference, wanted = maps.crops(None), [each for each in every if each.case == case]
    has_overview = any(each.metric is None for each in wanted)
    needed = organs if has_overview else {each.organ for each in wanted}
    truths = {organ: crop for organ in needed if (crop := reference(organ))}
    wanted = [each for each in wanted if each.organ in truths]
    for model in dict.fromkeys(model for each in wanted for model in each.labels):
        prediction = maps.crops(model)
        for each in (each for each in wanted if model in each.labels):
            each.views[model] = _cut(each.metric, truths[each.organ], prediction(each.organ), maps)
    planes = [view.plane for each in wanted for views in each.views.values() for view in views]
    planes += [fullest_slice(truths, maps)] if has_overview and truths else []
    parts = maps.image_parts([plane.in_scan(maps) for plane in planes]) if planes else None
    is_ct = tiles.looks_like_ct(parts or [])
    greys = {id(p): p.grey(part, maps, is_ct) for p, part in zip(planes, parts or [], strict=False)}
    note = "" if parts else _NO_IMAGE
    pictures = [_picture(each, greys, maps, note) for each in wanted]
    if has_overview and truths:
        page = overview(truths, planes[-1], greys.get(id(planes[-1])), maps)
        caption = (
            "An axial slice, whose organs the legend numbers, and a 3-D view from the front. The "
            f"patient's right is on the left.{note}"
        )
        pictures.append(tiles.as_picture(page, "overview", f"Reference labels of {case}", caption))
    return pictures


def _cut(metric: Metric | None, truth: Crop, predicted: Crop, maps: CaseMaps) -> list[_View]:
    assert truth is not None
    if metric is None:
        plane = Plane.through(centre(truth), 2, truth[0], maps)
        return [_View(plane, plane.mask(truth), plane.mask(predicted))]
    find = furthest_error if metric.unit else largest_error
    point, views = find(truth, predicted, maps.spacing_mm), []
    for axis in PLANES:
        plane = Plane.through(point, axis, truth[0], maps)
        cut = plane.mask(truth)
        shadow = None if cut.any() else plane.shadow(truth)
        views.append(_View(plane, cut, plane.mask(predicted), shadow, point))
    return views


def _picture(wanted: _Wanted, greys: dict[int, np.ndarray], maps: CaseMaps, note: str) -> Picture:
    groups = [
        (lines, [_tile(view, greys.get(id(view.plane)), maps) for view in wanted.views[model]])
        for model, lines in wanted.labels.items()
    ]
    if wanted.metric is None:
        title = f"Best case of {wanted.organ}: {wanted.case}"
        caption = (
            "The organ's largest axial slice, under each model. Errors in other slices are not "
            f"seen here, but they are in the scores. {_KEY}."
        )
        return tiles.as_picture(
            tiles.sheet(groups, 5), wanted.name, title, caption + note, wanted.organ
        )
    title = f"Worst {wanted.metric.label} of {wanted.organ}: {wanted.case}"
    where = "furthest error" if wanted.metric.unit else "largest error"
    caption = (
        f"The worst score of any model. Three planes through the {where}, which is ringed. {_KEY}. "
        "In the sagittal plane, the front is on the left. A dotted outline is the reference in "
        "other slices."
    )
    page = tiles.sheet(groups, 2 if len(groups) > _FEW_MODELS else 1)
    return tiles.as_picture(page, wanted.name, title, caption + note, wanted.organ)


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
