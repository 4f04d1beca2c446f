"""Our RTSTRUCT and SEG files, read back by us and by other programs."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom.finding import find_dicom
from nnunet_organbench.io.dicom.writing.outlines import trace
from nnunet_organbench.io.dicom.writing.saving import save_label_map
from nnunet_organbench.io.readers.maps import as_mask
from nnunet_organbench.io.structures import open_segmentation
from tests.io.dicom_files import AXIAL, write_series
from tests.io.samples import ORIENTATIONS, save

KINDS = ("rtstruct", "seg")
DIRECTIONS = {
    "axial": AXIAL,
    "prone": (-1, 0, 0, 0, -1, 0),
    "feet first": (-1, 0, 0, 0, 1, 0),
    "sagittal": (0, 1, 0, 0, 0, -1),
    "oblique": None,
}
# They overlap, and one is empty.
ORGANS = {"Liver": (1, 3), "Nothing": (9,), "GTV": (2, 3)}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def random_mask(rng, shape):
    """Speckles, blobs or nested rings. All have holes and reach the image's edges."""
    if (kind := rng.integers(3)) == 0:
        return rng.random(shape) < rng.uniform(0.05, 0.95)
    if kind == 1:
        return ndimage.gaussian_filter(rng.normal(size=shape), (1, 1, 0)) > rng.uniform(-0.3, 0.2)
    offsets = np.indices(shape)[:2] - np.reshape(shape[:2], (2, 1, 1, 1)) // 2
    return np.abs(offsets).max(axis=0) // rng.integers(1, 3) % 2 == rng.integers(2)


class Scan:
    """A random series with a random label map, stored in another orientation."""

    def __init__(self, folder, seed, direction="axial", shape=None, **elements):
        rng = np.random.default_rng(seed)
        shape = shape or (*rng.integers(5, 30, 2).tolist(), int(rng.integers(2, 5)))
        orientation = DIRECTIONS[direction] or Rotation.random(rng=rng).as_matrix()[:2].ravel()
        spacing, origin = rng.uniform(0.05, 4, 3).round(6), rng.uniform(-1500, 1500, 3).round(4)
        self.folder = folder
        self.images = write_series(folder / "ct", shape, spacing, origin, orientation, **elements)
        (self.series,) = find_dicom(folder / "ct").series.values()
        self.labels = (random_mask(rng, shape) + 2 * random_mask(rng, shape)).astype(np.uint8)
        self.turn = ORIENTATIONS[rng.integers(48)]

    def mask(self, name):
        return np.isin(self.labels, ORGANS[name])

    def write(self, kind, organs=ORGANS):
        label_map = save(self.folder / "map.nii", self.labels, self.series.grid.affine, self.turn)
        save_label_map(kind, self.series, label_map, organs, path := self.folder / f"{kind}.dcm")
        return path


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("seed", range(8))
def test_any_mask_survives_exactly(tmp_path, direction, seed):
    scan = Scan(tmp_path, [seed, len(direction)], direction)
    for kind in KINDS:
        file = open_segmentation(scan.write(kind))
        drawn = file.draw(scan.series.grid)

        assert [names[0] for names in file.segments.values()] == [*ORGANS]
        assert file.blank == {2} and not file.notes and not any(drawn.remarks.values())
        for number, name in ((1, "Liver"), (3, "GTV")):
            assert np.array_equal(as_mask(drawn.voxels[number], scan.series.grid), scan.mask(name))


@pytest.mark.parametrize("seed", range(20))
def test_outlines_need_no_rule_for_holes_or_for_centres_on_a_line(seed):
    """Each polygon is filled alone, by an independent routine, and no two share a voxel."""
    from matplotlib.path import Path as Polygon

    mask = random_mask(np.random.default_rng(seed), (23, 17, 1))[..., 0]
    centres = np.indices(mask.shape)[::-1].reshape(2, -1).T
    polygons = [Polygon([*each, each[0]], closed=True) for each in trace(mask)]
    for shift in ((0, 0), (0.1, 0.05), (-0.1, -0.05)):
        times = sum(each.contains_points(centres + shift) for each in polygons)
        assert np.array_equal(np.reshape(times, mask.shape), mask)
    assert len(polygons) == ndimage.label(mask)[1]


@needs("plastimatch")
@pytest.mark.parametrize("direction", ["axial", "prone", "feet first", "oblique"])
def test_plastimatch_reads_the_same_masks(tmp_path, direction):
    """On sagittal slices, plastimatch 1.9.4 misreads even a plain square."""
    scan = Scan(tmp_path, len(direction), direction)
    options = {"input": scan.write("rtstruct"), "referenced-ct": tmp_path / "ct"}
    options |= {"output-prefix": tmp_path / "masks", "prefix-format": "nii"}
    command = ["plastimatch", "convert", *(w for k, v in options.items() for w in (f"--{k}", v))]
    subprocess.run(command, check=True, capture_output=True)

    for name in ("Liver", "GTV"):
        (runs,) = open_segmentation(tmp_path / f"masks/{name}.nii").read(scan.series.grid).values()
        assert np.array_equal(as_mask(runs, scan.series.grid), scan.mask(name))


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_highdicom_reads_the_same_masks(tmp_path, direction):
    highdicom = pytest.importorskip("highdicom")
    scan = Scan(tmp_path, len(direction), direction)
    seg = highdicom.seg.segread(scan.write("seg"))
    expected = np.stack([*map(scan.mask, ORGANS)], axis=-1)

    uids = [image.SOPInstanceUID for image in scan.images]
    by_image = seg.get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True)
    by_position = seg.get_volume().match_geometry(highdicom.get_volume_from_series(scan.images))

    assert np.array_equal(by_image.transpose(2, 1, 0, 3), expected)
    assert np.array_equal(by_position.array[::-1].transpose(2, 1, 0, 3), expected)


@needs("dciodvfy")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("organs", [ORGANS, {"Rückenmark": (1, 2, 3)}])
def test_dciodvfy_finds_no_error(tmp_path, kind, organs):
    path = Scan(tmp_path, 0, "oblique").write(kind, organs)
    said = subprocess.run(["dciodvfy", path], capture_output=True, check=False).stderr.decode()
    assert {"rtstruct": "RTStructureSet", "seg": "Segmentation"}[kind] in said
    assert "Error" not in said, said


@pytest.mark.parametrize("kind", KINDS)
def test_the_file_is_new_and_belongs_to_the_images(tmp_path, kind):
    person = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë"}
    scan = Scan(tmp_path, 1, "oblique", **person)
    image = scan.images[0]
    one = pydicom.dcmread(scan.write(kind))
    other = pydicom.dcmread(scan.write(kind, {"脊髄": (1, 2, 3)}))

    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert one.get(keyword) == other.get(keyword) == image.get(keyword)
    for keyword in ("SeriesInstanceUID", "SOPInstanceUID"):
        assert len({each.get(keyword) for each in (one, other, image)}) == 3
    assert open_segmentation(tmp_path / f"{kind}.dcm").segments[1][0] == "脊髄"
    values = {}
    for element in one.iterall():
        values.setdefault(element.keyword, set()).add(str(element.value))
        if element.VR == "DS":
            assert max(len(str(n)) for n in np.ravel(np.array(element.value, object))) <= 16
    assert values.get("ROIGenerationAlgorithm", values.get("SegmentAlgorithmType")) == {"AUTOMATIC"}
    assert values["ReferencedSOPInstanceUID"] >= {image.SOPInstanceUID for image in scan.images}
    assert kind == "seg" or one.ApprovalStatus == "UNAPPROVED"


def test_a_contour_may_pass_65534_bytes(tmp_path):
    scan = Scan(tmp_path, 0, shape=(70, 70, 2))
    scan.labels[:] = 1
    scan.labels[1:-1:2, 1:-1:2] = 0
    path = scan.write("rtstruct")

    dataset = pydicom.dcmread(path)
    assert dataset.file_meta.TransferSyntaxUID.is_implicit_VR
    assert dataset.ROIContourSequence[0].ContourSequence[0].get_item("ContourData").length > 65534
    runs = open_segmentation(path).read(scan.series.grid)[1]
    assert np.array_equal(as_mask(runs, scan.series.grid), scan.labels)


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_map_gives_a_file_with_no_voxels(tmp_path, kind):
    scan = Scan(tmp_path, 0)
    scan.labels[:] = 0
    file = open_segmentation(scan.write(kind))
    assert len(file.segments) == 3 and not file.read(scan.series.grid)


def test_what_dicom_cannot_hold_is_refused(tmp_path):
    for name in ("a\\b", "x" * 65):
        with pytest.raises(InputError, match="cannot hold the name"):
            Scan(tmp_path / str(len(name)), 0).write("seg", {name: (1, 2, 3)})
    with pytest.raises(InputError, match="has no FrameOfReferenceUID"):
        Scan(tmp_path / "bare", 0, FrameOfReferenceUID="").write("rtstruct")
