"""Each convention against its own library, on masks chosen to be awkward."""

import itertools

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from nnunet_organbench import score_arrays
from nnunet_organbench.io.limits import MAX_AXIS
from nnunet_organbench.metrics.conventions import CONVENTIONS
from nnunet_organbench.scoring.choices import CHOICES
from tests.metrics.oracles import ORACLES, assert_agrees

every_convention = pytest.mark.parametrize("convention", ORACLES)
EDGES_MM = [0.5, 0.6, 0.7, 0.781, 1.0, 1.0, 1.25, 1.5, 2.0, 3.0, 5.0]


def random_mask(rng, shape):
    """Blobs, speckle, boxes or single voxels; any of them may touch the border."""
    kind = rng.integers(5)
    mask = np.zeros(shape, bool)
    if kind == 0:
        field = ndimage.gaussian_filter(rng.normal(size=shape), 2)
        mask = field > np.quantile(field, rng.uniform(0.3, 0.95))
    elif kind == 1:
        mask = rng.random(shape) < rng.choice([0.003, 0.05, 0.5, 0.97])
    elif kind < 4:
        mask[tuple(slice(*sorted(rng.integers(size + 1, size=2))) for size in shape)] = True
    mask[tuple(rng.integers(shape))] = True
    return mask


def stored_at_random(rng, array):
    """The same values, in any order and direction in memory."""
    axes, flips = rng.permutation(3), tuple(np.flatnonzero(rng.integers(2, size=3)))
    stored = np.flip(array, flips).transpose(axes).copy()
    return np.flip(stored.transpose(np.argsort(axes)), flips)


def check(convention, reference, prediction, spacing_mm, tolerance_mm=1.0):
    options = {"spacing_mm": spacing_mm, "convention": convention, "tolerance": tolerance_mm}
    row = score_arrays(reference, prediction, **options).iloc[0]
    assert_agrees(row, convention, reference, prediction, spacing_mm, tolerance_mm)
    return row


def test_the_command_offers_every_convention():
    assert CHOICES["convention"] == tuple(CONVENTIONS) == tuple(ORACLES)


@every_convention
@pytest.mark.parametrize("seed", range(60))
def test_random_masks_agree_with_the_library(convention, seed):
    rng = np.random.default_rng(seed)
    # One long axis crosses word boundaries, and takes distances beyond the row search.
    shape = tuple(rng.permutation([rng.integers(1, 12), rng.integers(1, 24), rng.integers(1, 200)]))
    spacing_mm = rng.choice(EDGES_MM, 3) if seed % 2 else rng.uniform(0.3, 6, 3)
    masks = [stored_at_random(rng, random_mask(rng, shape)) for _ in range(2)]
    tolerance_mm = rng.choice(spacing_mm) * rng.integers(4)  # always a distance that can occur
    check(convention, *masks, spacing_mm.tolist(), tolerance_mm)


@every_convention
@pytest.mark.parametrize("edge_mm", [0.1, 0.6, float(np.float32(0.6)), 1.0])
@pytest.mark.parametrize("offset", [(0, 0, 3), (0, 3, 4), (2, 1, 2), (0, 0, 40)])
def test_a_distance_exactly_at_the_tolerance_falls_on_the_librarys_side(
    convention, edge_mm, offset
):
    reference = np.zeros((8, 9, 50), bool)
    reference[1:4, 1:4, 1:4] = True
    prediction = np.roll(reference, offset, (0, 1, 2))
    tolerance_mm = round(edge_mm * np.linalg.norm(offset), 5)
    check(convention, reference, prediction, [edge_mm] * 3, tolerance_mm)


@every_convention
@pytest.mark.parametrize("spacing_mm", [(1, 1, 1), (0.7, 0.7, 5), (0.3, 1.1, 0.9), (2.5, 0.8, 0.6)])
@pytest.mark.parametrize("islands", [20, 40, 100])
def test_exactly_five_percent_of_the_surface_far_away_is_decided_as_in_the_library(
    convention, spacing_mm, islands
):
    reference = np.zeros((3, 3 * islands, 45), bool)
    reference[1, ::3, 1] = True
    prediction = reference.copy()
    prediction[1, : 3 * islands // 20] = np.roll(prediction[1, : 3 * islands // 20], 40, axis=1)
    check(convention, reference, prediction, spacing_mm)


@every_convention
@pytest.mark.parametrize("width", [63, 64, 65, 128])
def test_a_mask_that_fills_the_grid_has_a_surface_at_the_border(convention, width):
    reference = np.ones((4, 5, width), bool)
    prediction = reference.copy()
    prediction[:2, :, width // 2 :] = False
    check(convention, reference, prediction, (3.0, 1.0, 0.8))


@pytest.mark.parametrize("axis", range(3))
def test_the_longest_axis_allowed_and_very_uneven_spacing(axis):
    reference, prediction = np.zeros((2, MAX_AXIS, 2, 2), bool)
    reference[[0, 9000, -1], 0, 0] = prediction[[1, 5000], 1, 1] = True
    masks = [np.moveaxis(mask, 0, axis) for mask in (reference, prediction)]
    check("deepmind", *masks, (50, 1, 0.01))


def test_a_shifted_box_has_the_scores_worked_out_by_hand():
    reference = np.zeros((12, 12, 12), bool)
    reference[2:6, 2:6, 2:6] = True
    for axis, hd_mm in enumerate((10.0, 1.0, 2.0)):
        prediction = np.roll(reference, 2, axis)
        row = score_arrays(reference, prediction, spacing_mm=(5, 0.5, 1)).iloc[0]
        assert (row.dice, row.hd_mm, row.reference_ml) == (0.5, hd_mm, 0.16)


def test_the_conventions_differ_where_the_libraries_do():
    """A distant island under a twentieth of both surfaces, but over a twentieth of one."""
    reference = np.zeros((20, 20, 60), bool)
    reference[2:16, 2:16, 2:16] = True
    prediction = reference.copy()
    prediction[5:10, 5:9, 50:54] = True
    hd95 = {name: check(name, reference, prediction, (1, 1, 1)).hd95_mm for name in ORACLES}
    assert hd95["medpy"] == 0
    assert hd95["monai"] > 30


def test_every_axis_order_scores_the_same():
    rng = np.random.default_rng(0)
    masks = [ndimage.gaussian_filter(rng.normal(size=(9, 30, 70)), 2) > 0.03 for _ in range(2)]
    spacing_mm = np.array([2.5, 0.9, 0.7])
    first = check("deepmind", *masks, spacing_mm).drop(["organ", "status"]).tolist()
    for axes in itertools.permutations(range(3)):
        turned = [mask.transpose(axes).copy() for mask in masks]
        row = score_arrays(*turned, spacing_mm=spacing_mm[list(axes)]).iloc[0]
        assert row.drop(["organ", "status"]).tolist() == pytest.approx(first, abs=1e-9)


@pytest.mark.parametrize("case", ["amos_0001", "amos_0013"])
def test_real_amos_maps_against_warped_copies(shared, case):
    image = nib.load(shared / f"data/amos/labels/{case}.nii.gz")
    reference, spacing_mm = np.asarray(image.dataobj), image.header.get_zooms()
    prediction = np.zeros_like(reference)
    for z in range(reference.shape[2]):
        shift = round(3 * np.sin(z / 3)), round(2 * np.cos(z / 5))
        prediction[..., z] = np.roll(reference[..., z - (z % 7 == 0)], shift, (0, 1))
    prediction[200:206, 250:256, 40:42] = 12
    boxes = zip(*(ndimage.find_objects(a.T) for a in (reference, prediction)), strict=True)
    tables = {
        name: score_arrays(reference, prediction, spacing_mm=spacing_mm, convention=name)
        for name in ORACLES
    }
    for label, both in enumerate(boxes, 1):
        box = tuple(
            slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(*both, strict=True)
        )
        masks = [array[box[::-1]] == label for array in (reference, prediction)]
        # The slower libraries take a third of the organs each.
        for name in {"deepmind", [*ORACLES][label % 3]}:
            assert_agrees(tables[name].iloc[label - 1], name, *masks, spacing_mm, 1.0)
