"""Geometry that libraries read differently, units, and damage, in every format."""

import itertools
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.grids import is_turned
from nnunet_organbench.io.readers.formats import open_file, open_volume
from nnunet_organbench.io.readers.maps import read_label_map
from nnunet_organbench.io.structures import open_segmentation
from tests.io.samples import AFFINE, SPACING_MM, abdomen, save
from tests.io.writers import through_itk, write_forms, write_metaimage, write_nifti, write_nrrd

MIRRORED = AFFINE @ [[-1, 0, 0, 69], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
SFORMS = {
    "shifted": AFFINE + 40 * np.eye(4, k=3),
    "turned": nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3)) @ AFFINE,
    "mirrored": MIRRORED,
    "acdc": np.diag([-1.0, -1, 1, 1]),
}
COMPRESSED = {
    ".nii.gz": write_nifti,
    ".hdr.gz": write_nifti,
    ".nrrd": write_nrrd,
    ".nhdr": write_nrrd,
    ".mha": write_metaimage,
    ".mhd": write_metaimage,
}


def assert_written_from_it_is_on_its_grid(original):
    """Write through ITK and nibabel in the usual ways. None of them moves a voxel."""
    paths = [
        through_itk(original, original.with_name(f"i{e}"), abdomen()) for e in (".nii", ".mha")
    ]
    if original.suffix in (".nii", ".hdr"):
        image = nib.load(original)
        for n, header in enumerate((None, image.header)):
            paths.append(original.with_name(f"nibabel{n}.nii"))
            nib.save(nib.Nifti1Image(abdomen(), image.affine, header), paths[-1])
    reference = open_volume(original)
    assert reference.grid.spacing_mm == SPACING_MM
    assert not any(is_turned(open_volume(path).turn_to(reference)) for path in paths)


@pytest.mark.parametrize("sform", SFORMS)
@pytest.mark.parametrize("codes", [*itertools.product((0, 1, 2), (0, 1, 2, 4))])
def test_a_prediction_by_either_library_is_on_its_references_grid(tmp_path, sform, codes):
    forms = {"qform": AFFINE, "sform": SFORMS[sform], "codes": codes}
    assert_written_from_it_is_on_its_grid(write_forms(tmp_path / "a.nii", abdomen(), **forms))


@pytest.mark.parametrize(
    ("name", "write", "unit"),
    [
        *(("a.nii", write_nifti, "m"), ("a.hdr", write_nifti, "um")),
        *(("a.nrrd", write_nrrd, "cm"), ("a.mha", write_metaimage, "um")),
    ],
)
def test_a_unit_counts_and_a_writer_may_drop_it(tmp_path, name, write, unit):
    assert_written_from_it_is_on_its_grid(write(tmp_path / name, abdomen(), unit=unit))


def test_an_analyze_file_has_no_orientation_and_says_so(tmp_path):
    nib.save(nib.AnalyzeImage(abdomen(), AFFINE), tmp_path / "a.hdr")
    assert_written_from_it_is_on_its_grid(tmp_path / "a.hdr")
    assert "no orientation" in open_volume(tmp_path / "a.hdr").notes[0]


def test_a_map_that_nibabel_really_mirrored_is_turned_back(tmp_path):
    original = write_forms(tmp_path / "a.nii", abdomen(), qform=MIRRORED, sform=AFFINE)
    nib.save(nib.as_closest_canonical(nib.load(original)), tmp_path / "b.nii")
    turn = open_volume(tmp_path / "b.nii").turn_to(open_volume(original))
    labels = read_label_map(tmp_path / "b.nii").labels
    assert np.array_equal(nib.apply_orientation(labels, turn), abdomen())


def test_a_placeholder_never_makes_two_voxel_sizes_one(tmp_path):
    acdc = {"sform": SFORMS["acdc"]}
    one = open_volume(write_forms(tmp_path / "a.nii", abdomen(), qform=AFFINE, **acdc))
    finer = AFFINE @ np.diag([0.9, 0.9, 1, 1])
    others = [
        write_forms(tmp_path / "b.nii", abdomen(), qform=finer, **acdc),
        save(tmp_path / "c.nii", abdomen(), SFORMS["acdc"]),
    ]
    for other in others:
        with pytest.raises(InputError, match="has spacing"):
            one.turn_to(open_volume(other))
    with pytest.raises(InputError, match="two voxel sizes"):
        open_volume(write_forms(tmp_path / "d.nii", abdomen(), qform=AFFINE, sform=finer))


def test_an_unknown_unit_is_refused(tmp_path):
    path = write_nrrd(tmp_path / "a.nrrd", abdomen(), unit="cm")
    path.write_bytes(path.read_bytes().replace(b'"cm"', b'"inch"'))
    with pytest.raises(InputError, match="voxel size in inch"):
        open_volume(path)


@pytest.mark.parametrize("ending", [".nrrd", ".nhdr", ".mha", ".mhd", ".hdr"])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("shape", [(9, 40, 50), (9, 40, 50, 3)])
def test_the_voxels_are_those_that_itk_wrote(tmp_path, ending, compressed, shape):
    values = np.random.default_rng(0).integers(70_000, size=shape, dtype="u4")
    sitk.WriteImage(
        sitk.GetImageFromArray(values, len(shape) > 3), tmp_path / f"a{ending}", compressed
    )
    blocks = list(open_file(tmp_path / f"a{ending}").blocks())
    for channel, expected in enumerate(values.reshape(9 * 40 * 50, -1).T):
        read = np.concatenate([slab for n, slab in blocks if n == channel])
        assert np.array_equal(read, expected)


@pytest.mark.parametrize("ending", COMPRESSED)
@pytest.mark.parametrize("damage", ["checksum", "no checksum", "middle"])
def test_damage_is_an_error_in_every_format(tmp_path, ending, damage):
    image = np.random.default_rng(0).integers(-1000, 1000, (30, 30, 30), dtype="i2")
    volume = open_volume(COMPRESSED[ending](tmp_path / f"a{ending}", image))
    volume.verify()
    (voxels,) = [file for file in volume.files if file.stat().st_size > 10_000]
    content = bytearray(voxels.read_bytes())
    if damage == "no checksum":
        del content[-3:]
    else:
        content[-20_000 if damage == "middle" else -2 if ending.startswith(".m") else -6] ^= 1
    voxels.write_bytes(content)
    with pytest.raises(InputError, match=f"a{ending} cannot be read"):
        open_volume(volume.path).verify()


@pytest.mark.parametrize("ending", [".hdr", ".nhdr", ".mhd"])
def test_voxels_that_are_missing_are_named(tmp_path, ending):
    path = COMPRESSED.get(ending, write_nifti)(tmp_path / f"a{ending}", abdomen())
    (voxels,) = {*open_volume(path).files} - {path}
    voxels.unlink()
    with pytest.raises(InputError, match=voxels.name):
        read_label_map(path)


@pytest.mark.parametrize("ending", [".nii", ".hdr", ".nrrd", ".mha"])
def test_a_header_with_random_damage_is_read_or_refused_with_a_message(tmp_path, ending, capfd):
    path = COMPRESSED.get(ending, write_nifti)(tmp_path / f"a{ending}", abdomen())
    sound, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(120):
        content = np.frombuffer(sound, "u1").copy()
        content[rng.integers(min(340, len(sound)), size=3)] = rng.choice([0, 45, 57, 127, 255], 3)
        path.write_bytes(content.tobytes())
        try:
            file = open_segmentation(path)
            file.read(file.grid)
        except InputError as error:
            refused += str(error).startswith(str(path))
    assert refused


@pytest.mark.parametrize("ending", [".nrrd", ".mha"])
def test_a_volume_is_streamed(tmp_path, ending):
    labels = np.pad(abdomen(), ((0, 186), (0, 236), (0, 190))).astype("u2")
    volume = open_volume(COMPRESSED[ending](tmp_path / f"a{ending}", labels))
    tracemalloc.start()
    try:
        assert sum(map(np.count_nonzero, volume.slabs())) == np.count_nonzero(labels)
        assert 2**20 < tracemalloc.get_traced_memory()[1] < labels.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(1024, 1024, 513, 2), (8, 8, 8, 1001)])
def test_the_limits_on_channels_are_applied_to_the_header_alone(tmp_path, shape):
    header = nib.Nifti1Image(abdomen(), AFFINE).header
    header.set_data_shape(shape)
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(InputError, match="channels of"):
        open_segmentation(tmp_path / "a.nii")
