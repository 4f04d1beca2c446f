import math

import contourpy
import nibabel as nib
import numpy as np
import pytest
import surface_distance
from scipy import ndimage
from scipy.spatial import KDTree

from nnunet_organbench import InputError, evaluate, score_arrays
from nnunet_organbench.metrics import outlines
from nnunet_organbench.metrics.frame import Frame
from tests.io.samples import ORIENTATIONS, SPACING_MM, save

RAS = np.diag([*SPACING_MM, 1])
VOXEL_ML = math.prod(SPACING_MM) / 1000
# Around 20 × 10 pixels: four sides between the outermost centres, and four cut corners.
OUTLINE_MM = 2 * 19 * 0.75 + 2 * 9 * 1.25 + 2 * math.hypot(0.75, 1.25)


def boxes():
    """1 is too long towards right and superior, and lacks a slice.

    2 is one voxel that has moved, and 3 one that has gained another 3 mm away.
    """
    reference, prediction = np.zeros((2, 90, 24, 14), np.uint8)
    reference[50:70, 10:20, 4:10] = prediction[50:76, 10:20, 5:13] = 1
    reference[8, 5, 2] = prediction[4, 2, 2] = 2
    reference[20, 20, 12] = prediction[20, 20, 12] = prediction[24, 20, 12] = 3
    return reference, prediction


BY_HAND = {
    "1": {
        # The right side is covered for 1 - 0.625 mm from each of its ends.
        "apl_mm": OUTLINE_MM + 5 * 10.5,
        "apl_relative": (OUTLINE_MM + 5 * 10.5) / (6 * OUTLINE_MM),
        **{"missed_slices": 1, "extra_slices": 3},
        "volume_difference_ml": (2080 - 1200) * VOXEL_ML,
        "volume_difference_percent": 100 * 880 / 1200,
        **{"centroid_left_mm": -2.25, "centroid_posterior_mm": 0, "centroid_superior_mm": 5},
        "centroid_shift_mm": math.hypot(2.25, 5),
        **{"extent_left_mm": 0, "extent_right_mm": 4.5, "extent_anterior_mm": 0},
        **{"extent_posterior_mm": 0, "extent_superior_mm": 7.5, "extent_inferior_mm": -2.5},
    },
    "2": {
        **{"apl_mm": 2 * math.hypot(0.75, 1.25), "apl_relative": 1},
        **{"centroid_left_mm": 3, "centroid_posterior_mm": 3.75},
        **{"extent_left_mm": 3, "extent_right_mm": -3},
        **{"extent_anterior_mm": -3.75, "extent_posterior_mm": 3.75},
        **dict.fromkeys(["mda_mm", "mda_to_prediction_mm"], math.hypot(3, 3.75)),
    },
    "3": {"apl_mm": 0, "mda_to_prediction_mm": 0, "mda_to_reference_mm": 1.5, "mda_mm": 0.75},
}


def radiotherapy(reference, prediction, spacing_mm=SPACING_MM, orientation="RAS", **options):
    options |= {"spacing_mm": spacing_mm, "orientation": orientation, "metrics": "radiotherapy"}
    return score_arrays(reference, prediction, **options).set_index("organ")


@pytest.fixture(scope="module")
def turned(tmp_path_factory):
    """The boxes in each orientation. The prediction is stored in another than its reference."""
    folder = tmp_path_factory.mktemp("turned")
    for place, orientation in enumerate(ORIENTATIONS):
        reference, prediction = boxes()
        save(folder / f"truth/{place}.nii", reference, RAS, orientation)
        save(folder / f"net/{place}.nii", prediction, RAS, ORIENTATIONS[place * 7 % 48])
    return folder / "truth", folder / "net"


def assert_rows(rows, expected):
    assert len(rows) == 48
    for column, value in expected.items():
        assert rows[column].tolist() == pytest.approx([value] * 48, abs=1e-6), column


def test_each_measure_equals_the_hand_in_every_orientation(turned):
    cases = evaluate(*turned, metrics="radiotherapy", convention="medpy").cases
    for organ, expected in BY_HAND.items():
        assert_rows(cases[cases.organ == organ], expected)


def test_crop_keeps_the_references_slices_in_every_orientation(turned):
    cases = evaluate(*turned, metrics="radiotherapy", crop=1).cases
    before = ("apl_mm", "extra_slices", "extent_superior_mm")
    expected = {
        **{"dice": 2 * 1000 / (1200 + 1300), "dice_uncropped": 2 * 1000 / (1200 + 2080)},
        **{"predicted_ml": 1300 * VOXEL_ML, "centroid_superior_mm": 1.25},
        **{column: BY_HAND["1"][column] for column in before},
    }
    assert_rows(cases[cases.organ == "1"], expected)
    assert cases.dice_uncropped[cases.organ == "2"].isna().all()


def test_slices_need_not_be_the_coarsest_axis():
    """With equal edges the engine's own axes follow the storage, so each of them is axial once."""
    images = [nib.Nifti1Image(each, np.eye(4)) for each in boxes()]
    whole_mm = 2 * 19 + 2 * 9 + 2 * math.sqrt(2)
    for orientation in ORIENTATIONS:
        pair = [image.as_reoriented(orientation) for image in images]
        arrays = [np.ascontiguousarray(image.dataobj) for image in pair]
        row = radiotherapy(*arrays, (1, 1, 1), nib.aff2axcodes(pair[0].affine), crop=1).loc["1"]
        expected = [whole_mm + 5 * 8, 0.8, 3, 6]
        assert row[["apl_mm", "dice", "extra_slices", "extent_right_mm"]].tolist() == pytest.approx(
            expected
        )


def test_shifts_are_on_the_patients_axes_in_an_oblique_scan(tmp_path):
    tilt = np.eye(4)
    tilt[1:3, 1:3] = [[0.96, -0.28], [0.28, 0.96]]
    paths = [save(tmp_path / f"{n}.nii", each, tilt @ RAS) for n, each in enumerate(boxes())]
    row = evaluate(*paths, metrics="radiotherapy").cases.iloc[1]
    columns = ["centroid_posterior_mm", "centroid_superior_mm", "extent_inferior_mm"]
    assert row[columns].tolist() == pytest.approx([3.6, -1.05, 1.05], abs=1e-5)


def test_empty_organs():
    reference, prediction = boxes()
    rows = radiotherapy(np.where(reference == 1, 1, 0), np.where(prediction == 2, 2, 0), crop=2)
    columns = ["apl_mm", "missed_slices", "volume_difference_percent", "mda_mm"]
    expected = [6 * OUTLINE_MM, 6, -100, rows.diagonal_mm["1"]]
    assert rows.loc["1", columns].tolist() == pytest.approx(expected)
    assert rows.loc["2", columns].isna().all() and np.isnan(rows.extent_left_mm["1"])
    assert rows.loc["2", ["status", "dice", "dice_uncropped"]].tolist() == ["spurious", 0, 0]


def test_a_prediction_beside_the_references_slices_is_missed_when_cropped():
    reference = boxes()[0] == 2
    row = radiotherapy(reference, np.roll(reference, 3, axis=2), crop=1).loc["1"]
    assert row[["status", "dice_uncropped", "extra_slices"]].tolist() == ["missed", 0, 1]


def points_on(mask, spacing_mm, per_edge=40):
    """Points along contourpy's outlines of one slice, and the length that each stands for."""
    lines = contourpy.contour_generator(z=np.pad(mask, 1).T.astype(float)).lines(0.5 + 1e-9)
    edges = [np.stack([line[:-1], line[1:]], 1) * spacing_mm for line in lines]
    start, end = np.concatenate([*edges, np.empty((0, 2, 2))]).transpose(1, 0, 2)
    jitter = np.random.default_rng(0).random((len(start), 1))
    shares = (np.arange(per_edge)[:, None, None] + jitter) / per_edge
    lengths = np.linalg.norm(end - start, axis=1) / per_edge
    return (start + shares * (end - start)).reshape(-1, 2), np.tile(lengths, per_edge)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(8))
def test_random_masks_agree_with_sampled_outlines_and_surface_distance(seed, monkeypatch):
    monkeypatch.setattr(outlines, "_SLAB_VOXELS", 4000)
    rng = np.random.default_rng(seed)
    spacing_mm, tolerance_mm = rng.uniform(0.4, 2, 3), rng.uniform(0.2, 3)
    fields = ndimage.gaussian_filter(rng.normal(size=(2, 70, 20, 3)), (0, *[seed % 3] * 2, 0))
    reference, prediction = fields > np.quantile(fields, [0.6, 0.9]).reshape(2, 1, 1, 1)
    whole = added = 0
    for z in range(3):
        (points, mm), (others, _) = (
            points_on(mask[..., z], spacing_mm[:2]) for mask in (reference, prediction)
        )
        whole += mm.sum()
        added += mm[KDTree(others).query(points)[0] > tolerance_mm].sum()
    row = radiotherapy(reference, prediction, spacing_mm, apl_tolerance=tolerance_mm).loc["1"]
    assert row.apl_mm / row.apl_relative == pytest.approx(whole)
    assert row.apl_mm == pytest.approx(added, abs=1e-3 * whole)
    found = surface_distance.compute_surface_distances(reference, prediction, spacing_mm)
    means = surface_distance.compute_average_surface_distance(found)
    columns = ["mda_to_prediction_mm", "mda_to_reference_mm", "mda_mm"]
    assert row[columns].tolist() == pytest.approx([*means, np.mean(means)])


def test_an_outline_at_exactly_the_tolerance_is_within_it():
    reference = boxes()[0] == 1
    moved = np.roll(reference, 2, axis=0)
    assert radiotherapy(reference, moved, apl_tolerance=1.5).apl_mm["1"] == pytest.approx(
        0, abs=1e-6
    )
    assert radiotherapy(reference, moved, apl_tolerance=1.49).apl_mm["1"] > 90
    assert radiotherapy(reference, reference, apl_tolerance=0).apl_mm["1"] == 0


FRAME = Frame((99, 99, 9), (2, 1, 3), (2, 1, 0))


def edges(*polygons):
    """Polygons in mm, on slice 4."""
    indices = [np.column_stack([np.divide(each, (2, 1)), [4] * len(each)]) for each in polygons]
    return outlines.polygon_edges(indices, FRAME)


def test_polygons_are_measured_as_stored():
    square = [(10, 10), (50, 10), (50, 50), (10, 50)]
    triangle = [(10, 10), (50, 10), (50, 50)]
    # Each of the two other sides is covered for 1.5 √2 mm from the diagonal.
    path = outlines.polygon_path(edges(square), edges(triangle), FRAME, 1.5)
    assert path == pytest.approx((160, 80 - 3 * math.sqrt(2)))
    far = [*triangle, (1e9, 1e9)]
    assert outlines.polygon_path(edges(square), edges(far), FRAME, 1.5) == pytest.approx(path)
    assert outlines.polygon_path(edges(square), None, FRAME, 1.5) == pytest.approx((160, 160))


def test_a_keyholes_channel_is_no_part_of_the_outline():
    outer, hole = [(0, 0), (30, 0), (30, 30), (0, 30)], [(9, 9), (9, 19), (19, 19), (19, 9)]
    keyhole = edges([*outer, outer[0], *hole, hole[0]])
    assert outlines.polygon_path(keyhole, edges(outer, hole), FRAME, 1) == pytest.approx((160, 0))
    assert outlines.polygon_edges([np.array([[1.0, 0, 0], [1, 5, 0], [1, 5, 5]])], FRAME) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "radiotherapy"}, "Give orientation"),
        ({"crop": 1, "orientation": "RLS"}, "one of A and P"),
        ({"crop": "cord", "orientation": "RAS"}, "labels have no names"),
        ({"lesions": "livr", "labels": "amos"}, "Did you mean 'liver'"),
        ({"metrics": "radiotherapie"}, "Did you mean 'radiotherapy'"),
        ({"metrics": "extent_left_mm"}, "has a sign"),
        ({"metrics": "lesion_f1"}, "together with --lesions"),
        ({"apl_tolerance": 2}, "together with --metrics radiotherapy"),
        ({"metrics": "apl", "apl_tolerance": -1}, "APL tolerance"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        score_arrays(*boxes(), spacing_mm=SPACING_MM, **options)
