import gzip

import nibabel as nib
import numpy as np
import pytest

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.io.readers.formats import SUFFIXES, open_volume
from nnunet_organbench.io.readers.maps import read_label_map, read_mask_folder
from tests.io.samples import AFFINE, ORIENTATIONS, abdomen, save, save_masks


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "i8"])
def test_every_format_and_type_gives_the_same_map(tmp_path, suffix, dtype):
    read = read_label_map(save(tmp_path / f"a{suffix}", abdomen().astype(dtype)))
    assert np.array_equal(read.labels, abdomen())
    assert read.affine == pytest.approx(AFFINE)


def test_unusual_nifti_files_are_ordinary(tmp_path):
    labels = abdomen() * 4 + (abdomen() == 3)
    in_metres = nib.Nifti1Image(labels, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    in_metres.header.set_xyzt_units("meter")
    images = [
        nib.Nifti1Image(labels[..., None], AFFINE),
        nib.Nifti2Image(labels, AFFINE),
        nib.Nifti1Image(labels, AFFINE, nib.Nifti1Header(endianness=">"), dtype=">i2"),
        nib.Nifti1Image(labels.astype(float), AFFINE, dtype="u1"),  # saved with a scale factor
        in_metres,
    ]
    for image in images:
        nib.save(image, tmp_path / "a.nii.gz")
        read = read_label_map(tmp_path / "a.nii.gz")
        assert np.array_equal(read.labels, labels)
        assert read.affine == pytest.approx(AFFINE)


def test_a_gzip_file_in_several_members_is_read_to_its_end(tmp_path):
    raw = save(tmp_path / "a.nii", abdomen()).read_bytes()
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(raw[:5000]) + gzip.compress(raw[5000:]))
    assert np.array_equal(read_label_map(tmp_path / "b.nii.gz").labels, abdomen())


def test_all_48_orientations_turn_back_as_nibabel_turns_them(tmp_path):
    reference = open_volume(save(tmp_path / "a.nii", abdomen()))
    for orientation in ORIENTATIONS:
        volume = open_volume(save(tmp_path / "b.nii", abdomen(), orientation=orientation))
        labels = read_label_map(volume.path).labels
        assert np.array_equal(nib.apply_orientation(labels, volume.turn_to(reference)), abdomen())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.diag([1, 1, 1.02, 1]), r"spacing 0.75 × 1.25 × 2.55 mm, not 0.75 × 1.25 × 2.5"),
        (nib.affines.from_matvec(np.eye(3), [0, 0, 0.5]), "shifted by 1.25 mm"),
        (np.diag([-1, 1, 1, 1]), "mirrored"),
        (nib.affines.from_matvec(nib.eulerangles.euler2mat(z=0.005)), "other directions"),
    ],
)
def test_another_grid_is_refused_with_the_difference(tmp_path, change, cause):
    reference = open_volume(save(tmp_path / "a.nii", abdomen()))
    with pytest.raises(InputError, match=rf"b\.nii is not on the grid of .*a\.nii: .*{cause}"):
        open_volume(save(tmp_path / "b.nii", abdomen(), AFFINE @ change)).turn_to(reference)


def test_a_skewed_grid_equals_its_squared_up_copy(tmp_path):
    labels, skewed = np.zeros((512, 400, 3), "u1"), AFFINE.copy()
    skewed[0, 1] = 5e-4
    reference = open_volume(save(tmp_path / "a.nii", labels, skewed))
    copy = open_volume(save(tmp_path / "b.nii", labels, orientation=[[0, 1], [1, -1], [2, 1]]))
    assert copy.turn_to(reference).tolist() == [[0, 1], [1, -1], [2, 1]]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0, 0.01, 0.9])
def test_a_cut_file_is_named(tmp_path, suffix, kept):
    noise = np.random.default_rng(0).integers(4, size=(30, 30, 30), dtype=np.uint8)
    path = save(tmp_path / f"a{suffix}", noise)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"a{suffix} cannot be read"):
        read_label_map(path)


def test_a_wrong_checksum_is_noticed(tmp_path):
    path = save(tmp_path / "a.nii.gz", abdomen())
    content = bytearray(path.read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="cannot be read"):
        read_label_map(path)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (abdomen() / 3.0, "probabilities"),
        (np.where(abdomen(), 1, np.nan), "nan"),
        (np.where(abdomen(), np.inf, 0), "inf"),
        (abdomen().astype("i2") - 1024, "-1024"),
        (np.stack([abdomen()] * 4, -1), "4 values a voxel"),
        (abdomen()[..., 3], "2 axes"),
    ],
)
def test_what_is_not_a_label_map_is_refused(tmp_path, values, cause):
    with pytest.raises(InputError, match=rf"a\.nii .*{cause}"):
        read_label_map(save(tmp_path / "a.nii", values))


def test_a_header_that_contradicts_itself_is_refused(tmp_path):
    image = nib.Nifti1Image(abdomen(), AFFINE)
    image.header.set_zooms((1, 1, 1))
    nib.save(image, tmp_path / "a.nii")
    with pytest.raises(InputError, match="two voxel sizes"):
        open_volume(tmp_path / "a.nii")


def test_the_size_limit_is_applied_to_the_header_alone(tmp_path):
    header = nib.Nifti1Image(abdomen(), AFFINE).header
    for depth, name in ((2048, "largest.nii"), (2049, "beyond.nii")):
        header.set_data_shape((1024, 1024, depth))
        (tmp_path / name).write_bytes(header.binaryblock + bytes(4))
    assert open_volume(tmp_path / "largest.nii").grid.shape == (1024, 1024, 2048)
    with pytest.raises(InputError, match=r"beyond\.nii has 1024 × 1024 × 2049 voxels"):
        open_volume(tmp_path / "beyond.nii")


def test_masks_become_one_map_and_a_missing_one_is_never_background(tmp_path):
    names = {"spleen": 1, "kidney_left": 2, "kidney_cyst_left": 3, "heart": 4}
    source, amos = load_label_set(names), load_label_set("amos")
    save_masks(tmp_path / "segmentations", abdomen(), names)
    merged = read_mask_folder(tmp_path, amos, source)
    assert np.array_equal(merged.labels, np.array([0, 1, 3, 3])[abdomen()])
    (tmp_path / "segmentations/spleen.nii.gz").unlink()
    with pytest.raises(InputError, match=r"spleen\.nii\.gz"):
        read_mask_folder(tmp_path, amos, source)
