"""Series, contours and frames as clinics export them."""

import shutil
from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import pydicom
import pytest
from pydicom import uid
from scipy.spatial.transform import Rotation

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom import remarks
from nnunet_organbench.io.dicom.decimals import read_decimals
from nnunet_organbench.io.dicom.finding import find_dicom
from nnunet_organbench.io.dicom.patients import Patient
from nnunet_organbench.io.dicom.raster import CROSSING, Polygons, rasterise
from nnunet_organbench.io.readers.maps import as_mask
from nnunet_organbench.io.structures import open_segmentation
from tests.io.dicom_files import (
    AXIAL,
    item,
    rtstruct,
    save,
    square,
    write_rtstruct,
    write_seg,
    write_series,
)

ORIENTATIONS = {
    "axial": AXIAL,
    "prone": (-1, 0, 0, 0, -1, 0),
    "feet first": (-1, 0, 0, 0, 1, 0),
    "sagittal": (0, 1, 0, 0, 0, -1),
    "oblique": Rotation.from_euler("xyz", (20, -35, 50), degrees=True).as_matrix()[:2].ravel(),
}


def series_in(path):
    (series,) = find_dicom(path).series.values()
    return series


@pytest.fixture(scope="module")
def ct(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ct")
    return write_series(folder), series_in(folder).grid


def draw(path, grid):
    """Return the mask of the first structure, and the remarks on it."""
    file = open_segmentation(path)
    file.check(grid)
    drawing, number = file.draw(grid), min(file.segments)
    return as_mask(drawing.voxels[number], grid), [*drawing.remarks.get(number, ())]


def boxes(*given):
    mask = np.zeros((24, 20, 6), bool)
    for left, top, size, level in given:
        mask[left : left + size, top : top + size, level] = True
    return mask


def filled(polygons, width, height, **options):
    corners = np.concatenate(polygons).astype(float)
    counts = np.array([*map(len, polygons)])
    spans, kinds = rasterise(Polygons(*corners.T, counts, 0 * counts), width, height, **options)
    mask = np.zeros(width * height, bool)
    for start, stop in zip(*spans, strict=True):
        assert not mask[start:stop].any()
        mask[start:stop] = True
    return mask.reshape(height, width), kinds


def by_the_rule(polygons, x, y):
    """Decide one centre in exact arithmetic."""
    inside = False
    for polygon in polygons:
        corners = [tuple(map(Fraction, corner)) for corner in polygon.tolist()]
        for (x0, y0), (x1, y1) in pairwise([*corners, corners[0]]):
            side = (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)
            if side == 0 and min(x0, x1) <= x <= max(x0, x1) and min(y0, y1) <= y <= max(y0, y1):
                return True
            inside ^= (y0 > y) != (y1 > y) and (side > 0) == (y1 > y0)
    return inside


@pytest.mark.parametrize("seed", range(4))
def test_any_polygons_follow_the_rule_in_exact_arithmetic(seed):
    """Corners on halves put many centres on edges and corners, and some outside the image."""
    rng = np.random.default_rng(seed)
    for _ in range(8):
        polygons = [
            rng.integers(-6, 24, (rng.integers(3, 8), 2)) / 2 for _ in range(rng.integers(1, 4))
        ]
        expected = [[by_the_rule(polygons, x, y) for x in range(9)] for y in range(7)]

        assert filled(polygons, 9, 7, is_xor=len(polygons) > 1)[0].tolist() == expected


@pytest.mark.parametrize("seed", range(10))
def test_the_outlines_of_speckle_give_it_back_however_deep_they_nest(seed):
    import contourpy

    rng = np.random.default_rng(seed)
    mask = rng.random((31, 40)) < rng.uniform(0.3, 0.9)
    mask[5:26, 5:26] ^= np.abs(np.mgrid[-10:11, -10:11]).max(axis=0) % 2 == seed % 2
    mask = mask if seed else np.abs(np.mgrid[-15:16, -20:20]).max(axis=0) % 2 == 0
    lines = contourpy.contour_generator(z=np.pad(mask, 1).astype(float)).lines(0.5)
    found, kinds = filled([lines[n] - 1 for n in rng.permutation(len(lines))], 40, 31)

    assert np.array_equal(found, mask)
    assert not kinds.any()


def test_contours_that_cross_are_united_and_keep_their_holes():
    found, kinds = filled([square(1, 1, 10), square(2, 2, 2), square(7, 7, 8)], 24, 20)
    expected = boxes((1, 1, 10, 0), (7, 7, 8, 0)) & ~boxes((2, 2, 2, 0))

    assert np.array_equal(found, expected[..., 0].T)
    assert kinds.tolist() == [0, 0, CROSSING]


@pytest.mark.parametrize("orientation", ORIENTATIONS.values(), ids=ORIENTATIONS)
def test_any_orientation_is_placed_as_itk_places_it(tmp_path, orientation):
    import SimpleITK as sitk

    values = np.random.default_rng(1).integers(-1000, 3000, (24, 20, 6))
    images = write_series(tmp_path / "ct", orientation=orientation, values=values)
    series = series_in(tmp_path / "ct")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "ct")))
    expected = boxes((3, 9, 5, 1), (3, 9, 5, 2))
    contours = write_rtstruct(tmp_path / "a", images, {"x": [(n, square(3, 9, 5)) for n in (1, 2)]})
    frames = write_seg(tmp_path / "b", images, {"x": expected})

    for voxel in product((0, 23), (0, 19), (0, 5)):
        place = (series.grid.affine @ (*voxel, 1))[:3] * (-1, -1, 1)
        assert np.allclose(place, image.TransformIndexToPhysicalPoint(voxel), atol=1e-4)
    assert np.array_equal(series.pixels(), values)
    assert series.pixels().dtype == np.int16
    for path in (contours, frames):
        mask, said = draw(path, series.grid)
        assert np.array_equal(mask, expected)
        assert not said


def levels(*z):
    return [(0, 0, each) for each in z]


@pytest.mark.parametrize(
    ("offsets", "cause"),
    [
        (levels(0, 2, 4, 8, 10), "has a gap: its slices at -26 and -22 mm are 4 mm apart"),
        (levels(0, 2, 4, 7, 10, 13), "is unevenly spaced"),
        (levels(0, 2, 2, 4), "has several slices at -28 mm"),
        ([(0, n * np.tan(np.radians(15)), n) for n in (0, 2, 4)], "is tilted by 15°"),
    ],
)
def test_slices_that_form_no_even_box_are_refused_with_the_cause(tmp_path, offsets, cause):
    write_series(tmp_path, offsets=offsets)

    with pytest.raises(InputError, match=cause):
        _ = series_in(tmp_path).grid


def test_spacing_comes_from_rounded_positions_and_not_from_the_thickness(tmp_path):
    write_series(tmp_path, offsets=levels(*np.round(np.arange(9) * 0.625, 1)), SliceThickness=0)

    assert series_in(tmp_path).grid.spacing_mm == (1, 1.5, 0.625)


def test_an_export_is_read_by_content_without_its_scouts_doses_and_copies(tmp_path):
    values = np.random.default_rng(2).integers(0, 99, (24, 20, 6))
    images = write_series(tmp_path / "a/b", values=values, RescaleSlope=0.5)
    same = {key: images[0].get(key) for key in ("SeriesInstanceUID", "FrameOfReferenceUID")}
    write_series(tmp_path / "a/b", (9, 9, 1), orientation=ORIENTATIONS["sagittal"], **same)
    write_series(tmp_path / "scout", (9, 9, 2), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(tmp_path / "dose", (9, 9, 2), Modality="RTDOSE")
    for path in [*(tmp_path / "a/b").iterdir()]:
        bare = pydicom.dcmread(path)
        bare.preamble, bare.file_meta = None, pydicom.FileMetaDataset()
        bare.save_as(path, implicit_vr=True, little_endian=True)
    shutil.copytree(tmp_path / "a/b", tmp_path / "a/copy")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "notes.dcm").write_text("not DICOM")
    series = series_in(tmp_path)

    assert np.array_equal(series.pixels(), (values + 1024) / 2 - 1024)
    assert "scout" in series.notes[0]


def test_compressed_pixels_are_read_too(tmp_path):
    values = np.random.default_rng(3).integers(-1000, 3000, (24, 20, 2))
    write_series(tmp_path, (24, 20, 2), values=values)
    for path in [*tmp_path.iterdir()]:
        dataset = pydicom.dcmread(path)
        dataset.compress(uid.RLELossless, generate_instance_uid=False)
        dataset.save_as(path)

    assert np.array_equal(series_in(tmp_path).pixels(), values)


@pytest.mark.parametrize(
    ("contours", "expected", "said"),
    [
        ([(1.04, square(2, 2, 4))], [(2, 2, 4, 1)], []),
        ([(1.3, square(2, 2, 4))], [(2, 2, 4, 1)], [remarks.BETWEEN]),
        (
            [(n + 0.5, square(2, 2, 4)) for n in (0, 1)],
            [(2, 2, 4, 1), (2, 2, 4, 2)],
            [remarks.BETWEEN],
        ),
        (
            [(1, square(2, 2, 8)), (1.3, square(4, 4, 3))],
            [(2, 2, 8, 1)],
            [remarks.BETWEEN, remarks.CROWDED],
        ),
        ([(n, square(2, 2, 4)) for n in (0, 2)], [(2, 2, 4, 0), (2, 2, 4, 2)], [remarks.SKIPS]),
        ([(0, square(2, 2, 4)), (2, square(9, 9, 4))], [(2, 2, 4, 0), (9, 9, 4, 2)], []),
        ([(n, square(2, 2, 4)) for n in (-3, 5, 6)], [(2, 2, 4, 5)], [remarks.BEYOND]),
        ([(0, square(-3, -3, 5))], [(0, 0, 2, 0)], [remarks.BEYOND]),
        ([(0, square(0, 0, 20))], [(0, 0, 20, 0)], []),
        (
            [(0, square(2, 2, 4)), (0, np.roll(square(2, 2, 4)[::-1], 1, axis=0))],
            [(2, 2, 4, 0)],
            [remarks.DUPLICATE],
        ),
        ([(0, square(2, 2, 4)), (0, square(9, 9, 4), "OPEN_PLANAR")], [(2, 2, 4, 0)], []),
    ],
)
def test_unusual_contours_are_placed_and_remarked_on(tmp_path, ct, contours, expected, said):
    mask, found = draw(write_rtstruct(tmp_path / "set", ct[0], {"x": contours}), ct[1])

    assert np.array_equal(mask, boxes(*expected))
    assert found == said


@pytest.mark.parametrize(("level", "expected"), [(2, 2), (2.4, 3)])
def test_a_reference_to_another_slice_counts_only_between_slices(tmp_path, ct, level, expected):
    dataset = rtstruct(ct[0], {"x": [(level, square(2, 2, 4))]})
    image = item(ReferencedSOPInstanceUID=ct[0][3].SOPInstanceUID)
    dataset.ROIContourSequence[0].ContourSequence[0].ContourImageSequence = [image]
    mask, said = draw(save(dataset, tmp_path / "set"), ct[1])

    assert np.array_equal(mask, boxes((2, 2, 4, expected)))
    assert remarks.MISREFERRED in said


def test_structures_are_joined_by_number_and_the_empty_ones_are_known(tmp_path, ct):
    structures = {
        "Liver": [(0, square(2, 2, 4))],
        "Heart": [],
        "Iso": [(0, [(3, 3)], "POINT")],
        "Rückenmark": [(0, square(3, 3, 4))],
    }
    path = write_rtstruct(tmp_path / "set", ct[0], structures, SpecificCharacterSet="ISO_IR 192")
    file = open_segmentation(path)
    drawing = file.draw(ct[1])

    assert file.segments == {3: ("Liver",), 6: ("Heart",), 12: ("Rückenmark",)}
    assert file.blank == {6}
    assert "points" in file.notes[0]
    assert np.array_equal(as_mask(drawing.voxels[12], ct[1]), boxes((3, 3, 4, 0)))
    assert np.allclose(drawing.outlines[3], [np.column_stack([square(2, 2, 4), [0] * 4])])


@pytest.mark.filterwarnings("ignore:The value for the data element")
@pytest.mark.parametrize("undefined_lengths", [False, True])
@pytest.mark.parametrize("syntax", uid.UncompressedTransferSyntaxes, ids=lambda each: each.keyword)
def test_every_encoding_gives_the_same_mask_and_a_cut_file_is_refused(
    tmp_path, ct, syntax, undefined_lengths
):
    """So many corners pass 65,534 bytes, and are then stored with the VR UN."""
    ring = square(2, 2, 9)
    corners = np.concatenate([np.linspace(a, b, 800) for a, b in pairwise([*ring, ring[0]])])
    dataset = rtstruct(ct[0], {"x": [(1, corners), (2, ring)]})
    for element in (each for each in dataset.iterall() if each.VR == "SQ"):
        element.is_undefined_length = undefined_lengths
        for each in element.value:
            each.is_undefined_length_sequence_item = undefined_lengths
    path = save(dataset, tmp_path / "set", syntax)
    whole = path.read_bytes()

    assert np.array_equal(draw(path, ct[1])[0], boxes((2, 2, 9, 1), (2, 2, 9, 2)))
    for size in (*range(140, 3000, 97), len(whole) // 2, len(whole) - 9):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="set"):
            draw(path, ct[1])


def test_contours_of_another_plane_or_frame_are_refused(tmp_path, ct):
    frame = ct[0][0].FrameOfReferenceUID
    other = write_series(tmp_path, orientation=ORIENTATIONS["sagittal"], FrameOfReferenceUID=frame)
    foreign = write_series(tmp_path)

    for images, cause in ((other, "do not lie in the slices"), (foreign, "another frame")):
        with pytest.raises(InputError, match=cause):
            draw(write_rtstruct(tmp_path / "set", images, {"x": [(1, square(2, 2, 9))]}), ct[1])


@pytest.mark.parametrize("seed", range(8))
def test_frames_are_placed_by_position_however_they_are_cut_and_turned(tmp_path, ct, seed):
    rng = np.random.default_rng(seed)
    mask, corner = rng.random((13, 7, 4)) < 0.4, rng.integers((-3, -3, -1), (15, 16, 4))
    mask[..., 2] = False
    padded = np.zeros((44, 40, 26), bool)
    padded[tuple(map(slice, corner + 10, corner + 10 + mask.shape))] = mask
    path = write_seg(tmp_path / "seg", ct[0], {"x": mask}, corner=corner, turned=seed % 2)
    found, said = draw(path, ct[1])

    assert np.array_equal(found, padded[10:-10, 10:-10, 10:-10])
    assert (remarks.BEYOND in said) == (found.sum() < mask.sum())


def test_frames_between_voxels_are_refused(tmp_path, ct):
    path = write_seg(tmp_path / "seg", ct[0], {"x": boxes((2, 2, 4, 1))}, corner=(0, 0, 0.5))

    with pytest.raises(InputError, match="between the voxels or slices"):
        open_segmentation(path).check(ct[1])


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("PTV_QUIXLEY", "PTV_patient"),
        ("gtvQuixley2", "gtvpatient2"),
        ("CTV 7731942 23.09.1947", "CTV patient patient"),
        ("Brain", "Brain"),
        ("PTV_Low", "PTV_Low"),
        ("Annulus", "Annulus"),
    ],
)
def test_a_patients_details_are_taken_out_of_names(typed, shown):
    assert Patient("Quixley^Ann^Brain^Low", "7731942", "19470923").hide(typed) == shown


def test_numbers_are_read_as_python_reads_them():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=600) * 10.0 ** rng.integers(-6, 5, 600)
    forms = ("{:.0f}", "{:.3f}", "{:.10f}", "{:.20f}", "{:+.6e}", " {:.8G} ")
    lists = [[*map(form.format, numbers[: 100 * n])] for n, form in enumerate(forms, 1)]
    lists.append([".5", "-.5", "5.", "-0"])
    values, counts = read_decimals(["\\".join(each).encode() for each in lists])

    assert values.tolist() == [float(text) for each in lists for text in each]
    assert counts.tolist() == [*map(len, lists)]
    for wrong in (b"1,5", b"1.2.3", b"-", b"1\\\\2"):
        with pytest.raises(ValueError, match="could not convert"):
            read_decimals([wrong])
