import io
import os

import numpy as np
import pytest
from PIL import Image

from nnunet_organbench import evaluate
from nnunet_organbench.report import masks, page, tiles
from nnunet_organbench.report.overlays import overlays
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.results import analyse
from tests.io.samples import save
from tests.report.maps import Maps
from tests.stats.synthetic import synthetic_cases


def planes(png):
    """Return where a picture's three tiles are blue and where they are orange."""
    pixels = np.asarray(Image.open(png), dtype=int)[-tiles.GAP - tiles.SIDE : -tiles.GAP]
    warmth = np.array_split(pixels[..., 0] - pixels[..., 2], 3, axis=1)
    return [(np.argwhere(tile < -80), np.argwhere(tile > 80)) for tile in warmth]


def test_a_distant_island_is_shown_in_three_planes_the_radiological_way():
    def with_island(mask):
        mask[4:16, 4:16, 30:36] = True  # to the left, at the back and above
        return mask

    results = analyse(Scores(synthetic_cases(1, 1, 1)))
    pictures = overlays(results, lambda _: Maps(with_island))

    assert [picture.name for picture in pictures[:2]] == [
        "worst-1-spleen",
        "worst-1-spleen-hd95_mm",
    ]
    for picture in pictures[:2]:
        tiles_ = planes(io.BytesIO(picture.png))
        moves = [np.sign(orange.mean(axis=0) - blue.mean(axis=0)) for blue, orange in tiles_]
        assert np.array_equal(moves, [(1, 1), (-1, 1), (-1, 1)])  # as rows and columns


@pytest.mark.parametrize("flipped", [False, True])
def test_overlap_is_shown_at_the_largest_error_and_hd95_at_the_furthest(flipped):
    def with_two_errors(mask):
        mask[40:50, 40:50, 2:5] = False
        mask[3, 3:5, 38] = True
        return mask

    maps = Maps(with_two_errors)
    crops = [maps.crops(model)("") for model in (None, "model")]
    if flipped:  # as the readers give them: views of arrays stored in another order
        crops = [(box, np.asfortranarray(mask[::-1])[::-1]) for box, mask in crops]
    x, y, z = masks.largest_error(*crops, maps.spacing_mm)
    assert maps.reference[x, y, z] and not maps.predicted[x, y, z]
    assert list(masks.furthest_error(*crops, maps.spacing_mm)) == [3, 3, 38]


def test_a_missed_organ_and_a_perfect_one_are_shown_in_their_middle():
    maps = Maps()
    truth = maps.crops(None)("")
    for predicted in (None, truth):
        assert maps.reference[*masks.largest_error(truth, predicted, maps.spacing_mm)]


def test_a_report_is_drawn_again_only_if_something_in_it_changed(tmp_path, monkeypatch):
    labels = np.zeros((12, 12, 9), "u1")
    labels[2:10, 2:10, 2:7] = 1
    for case in "ab":
        save(tmp_path / f"truth/{case}.nii", labels)
        save(tmp_path / f"net/{case}.nii", np.roll(labels, 1 + (case == "b"), 0))
    image = save(tmp_path / "ct/a.nii", labels.astype("i2") * 200 - 100)
    drawn, render = [], page.render
    monkeypatch.setattr(page, "render", lambda *given: drawn.append(1) or render(*given))
    out = tmp_path / "out"

    def redraws(**options):
        drawn.clear()
        evaluate(tmp_path / "truth", tmp_path / "net", out, images=tmp_path / "ct", **options)
        return bool(drawn)

    assert redraws()
    first = {path: path.read_bytes() for path in out.rglob("*.*") if path.is_file()}
    assert not redraws()
    assert {path: path.read_bytes() for path in first} == first
    assert (out / "report.html").read_text().count("There is no image of this case") == 2  # of 4
    os.utime(image, (0, 0))
    assert redraws()
    (out / "figures/best.png").unlink()
    assert redraws()
    assert redraws(seed=1)
