"""Real DICOM files, whose right answers were published with them."""

import tarfile

import numpy as np
import pandas as pd
import pydicom
import pytest
from nibabel.affines import from_matvec
from nibabel.orientations import apply_orientation

from nnunet_organbench import evaluate
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom import remarks
from nnunet_organbench.io.dicom.finding import find_dicom
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.io.readers.maps import as_mask, read_label_map
from nnunet_organbench.io.structures import open_segmentation


@pytest.fixture(scope="module")
def real(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dicom")
    with tarfile.open(shared / "data/dicom.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def series_in(path):
    (series,) = find_dicom(path).series.values()
    return series


def drawn(path, grid=None):
    file = open_segmentation(path)
    file.check(grid := grid or file.box)
    drawing, names = file.draw(grid), file.segments
    masks = {names[number][0]: as_mask(runs, grid) for number, runs in drawing.voxels.items()}
    return masks, {names[n][0]: [*said] for n, said in drawing.remarks.items() if said}


def labels_on(grid, path):
    turn = open_volume(path).grid.turn_to(grid)
    return apply_orientation(read_label_map(path).labels, turn)


def test_the_ibsi_mask_is_met_to_the_voxel(real):
    found = find_dicom(real / "ibsi_sts")
    (header,) = found.sets
    grid = found.series_of(header).grid
    masks, said = drawn(header.path, grid)

    assert masks["GTV_Mass_CT"].sum() == 117_145
    assert np.array_equal(
        masks["GTV_Mass_CT"], labels_on(grid, real / "ibsi_sts/STS_001_CT/mask.nii.gz")
    )
    assert not said


def test_the_analytic_shapes_have_their_known_sizes(real):
    masks, said = drawn(real / "analytic/RS.dcm", series_in(real / "analytic").grid)

    assert {name: mask.sum() for name, mask in masks.items()} == {
        **{"sphere20": 16_778, "tube2": 253, "island": 1021, "sq_centres": 121},
        **dict.fromkeys(("ring_nested", "ring_xor", "ring_keyhole"), 941),
        **dict.fromkeys(("duplicate", "sq_edges", "below_scan", "with_1pt"), 100),
        **{"two_apart": 200, "two_overlap": 175},
    }
    assert said == {
        "two_overlap": [remarks.CROSSING],
        "duplicate": [remarks.DUPLICATE],
        "below_scan": [remarks.BEYOND],
    }


@pytest.mark.parametrize(
    ("seg", "images", "labels", "voxels"),
    [
        ("liver.dcm", "ct-3slice", "liver_seg.nrrd", 107_098),
        ("23x38x3/seg/label.seg", "23x38x3/image", "23x38x3/nrrd/label.nrrd", 322),
        ("23x38x3/seg/label.seg", "23x38x3/multiframe", "23x38x3/nrrd/label.nrrd", 322),
        ("sparse-labelmap-noppv.dcm", None, "sparse_labelmap_noppv_seg.nrrd", None),
        ("sparse-labelmap-ppv5.dcm", None, "sparse_labelmap_ppv5_seg.nrrd", None),
    ],
)
def test_a_seg_equals_the_mask_that_it_was_made_from(real, seg, images, labels, voxels):
    folder = real / "dcmqi_seg"
    grid = series_in(folder / images).grid if images else open_segmentation(folder / seg).box
    masks, _ = drawn(folder / seg, grid)

    assert [*masks] == ["Liver"]
    assert np.array_equal(masks["Liver"], labels_on(grid, folder / labels) == 1)
    assert masks["Liver"].sum() == voxels or not voxels


def test_overlapping_segments_stay_whole(real):
    folder = real / "dcmqi_seg"
    grid = series_in(folder / "ct-3slice").grid
    maps = [labels_on(grid, folder / f"partial_overlaps-{n}.nrrd") for n in (1, 2, 3)]
    expected = [labels == value for labels in maps for value in np.unique(labels)[1:]]
    masks, _ = drawn(folder / "partial_overlaps.dcm", grid)

    assert len(masks) == 5
    assert {m.tobytes() for m in masks.values()} == {m.tobytes() for m in expected}


@pytest.mark.parametrize(
    "kind", ["binary", "binary_overlap", "binary_fractional", "true_fractional"]
)
def test_highdicom_reads_the_same_voxels(real, kind):
    import highdicom

    path = real / f"highdicom_seg/seg_image_ct_{kind}.dcm"
    volume = highdicom.seg.segread(path).get_volume()
    box = open_segmentation(path).box
    masks, _ = drawn(path)
    centres = np.argwhere(volume.array >= 0.5)
    theirs = np.column_stack([volume.map_indices_to_reference(centres[:, :3]), centres[:, 3]])
    ours = [
        (*(box.affine @ (*voxel, 1))[:3] * (-1, -1, 1), number)
        for number, mask in enumerate(masks.values())
        for voxel in np.argwhere(mask)
    ]

    assert len(ours)
    assert np.allclose(
        *(np.unique(np.round(each, 2), axis=0) for each in (ours, theirs)), atol=0.02
    )


def test_a_gap_is_refused_with_its_size(real):
    with pytest.raises(InputError, match=r"has a gap.* 202\.5 mm apart"):
        _ = series_in(real / "highdicom_seg/ct_source").grid


def test_multi_frame_ct_equals_its_slices_as_itk_reads_them(real):
    import SimpleITK as sitk

    folder = real / "dcmqi_seg/23x38x3"
    single, multi = series_in(folder / "image"), series_in(folder / "multiframe")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder / "image")))

    assert np.allclose(single.grid.affine, multi.grid.affine)
    assert np.allclose(single.grid.affine[:3, 3] * (-1, -1, 1), image.GetOrigin())
    assert np.array_equal(single.pixels(), sitk.GetArrayFromImage(image).T)
    assert np.array_equal(single.pixels(), multi.pixels())


def test_a_part_of_a_scan_cuts_its_contours_short_and_says_so(real):
    found = find_dicom(real / "raystation_cheese")
    masks, said = drawn(found.sets[0].path, found.series_of(found.sets[0]).grid)

    assert masks["External"].any(axis=(0, 1)).tolist() == [True] * 6
    assert said["External"] == [remarks.BEYOND]


def test_keyhole_contours_fill_the_area_that_they_enclose(real):
    """This set has no images, so it is laid on a fine grid through its own planes."""
    path = real / "mim_pancreas/RS_1-1.dcm"
    dataset = pydicom.dcmread(path)
    drawn_as = {
        roi.ReferencedROINumber: [
            np.array(each.get_item("ContourData").value.split(b"\\"), float).reshape(-1, 3)
            for each in roi.ContourSequence
        ]
        for roi in dataset.ROIContourSequence
    }
    corners = np.concatenate([each for contours in drawn_as.values() for each in contours])
    spacing = (0.31, 0.29, np.diff(np.unique(corners[:, 2].round(2))).min())
    low = corners.min(axis=0) - np.array([1, 1, 0])
    shape = tuple(int(size) + 5 for size in (corners.max(axis=0) - low) / spacing)
    affine = np.diag([-1, -1, 1, 1]) @ from_matvec(np.diag(spacing), low)
    drawing = open_segmentation(path).draw(Grid("test", shape, spacing, affine))

    for number, contours in drawn_as.items():
        area = sum(
            abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
            for x, y, _ in map(np.transpose, contours)
        )
        runs = drawing.voxels[number]
        assert (runs.stops - runs.starts).sum() * 0.31 * 0.29 == pytest.approx(area, rel=1e-3)
        assert not drawing.remarks[number]


@pytest.mark.parametrize("tolerance_mm", [1, 2])
def test_added_path_length_on_the_vitruvian_pairs_is_that_of_theory(real, tolerance_mm):
    folder = real / "vitruvian"
    theory = pd.read_csv(folder / "CC_VitruvianMan_shapePaper_theory_results.csv")
    rows = [
        (f"pair{n:02}", source, folder / f"CC_Coarse/RTSS/CC_VM_Shape{shape}{n}.dcm", "shape")
        for n in range(1, 17)
        for source, shape in (("reference", "A"), ("circle", "B"))
    ]
    scores = evaluate(
        cases=pd.DataFrame(rows, columns=["case", "source", "path", "organ"]),
        images=folder / "CC_Coarse/CT",
        metrics=["apl_relative"],
        apl_tolerance=tolerance_mm,
    ).cases

    assert np.allclose(scores["apl_relative"], theory[f"nAPLA{tolerance_mm}mm"], atol=0.02, rtol=0)
