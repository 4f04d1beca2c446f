"""Odd headers, large ids, and nnU-Net's ensembling of our probabilities."""

import itertools
import json

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from nnunetv2.ensembling.ensemble import merge_files
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_organbench import predict
from nnunet_organbench.inference.file_axes import FileAxes
from nnunet_organbench.io.plain_headers import plain_files
from nnunet_organbench.io.readers.formats import open_volume
from tests.inference.models import (
    blobs,
    description,
    labels_of,
    stock_plans,
    write_images,
    write_model,
)
from tests.odd_files import ODD_HEADERS, placed

READERS = ["NibabelIO", "NibabelIOWithReorient", "SimpleITKIO", "SimpleITKIOWithReorient"]
TURNS = [
    np.array(turn).T
    for turn in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    )
]


def run(images, out, model, **options):
    return predict(images, out, model, device="cpu", mirroring=False, **options)


def lps(image):
    return image.as_reoriented([[0, -1], [1, -1], [2, 1]])


@pytest.mark.parametrize("reader", READERS)
def test_an_odd_header_gives_the_plain_ones_map_under_its_own_header(tmp_path, reader):
    plain = lps(blobs((9, 8, 7), (3.0, 2.5, 4.0)))
    odd = {name: make(plain) for name, make in ODD_HEADERS.items()}
    images = write_images(tmp_path / "in", plain=plain, **odd)

    run(images, tmp_path / "out", write_model(tmp_path / "model", stock_plans(reader=reader)))

    expected = labels_of(tmp_path / "out/plain.nii.gz")
    assert len(np.unique(expected)) > 1
    for name in odd:
        files = tmp_path / f"out/{name}.nii.gz", images / f"{name}_0000.nii.gz"
        np.testing.assert_array_equal(labels_of(files[0]), expected, name)
        ours, theirs = map(nib.load, files)
        np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-5, err_msg=name)
        ours, theirs = (open_volume(file).grid.affine for file in files)
        np.testing.assert_allclose(ours, theirs, atol=1e-4, err_msg=name)
        if name != "fourth_axis":
            assert sitk.ReadImage(files[0]).IsSameImageGeometryAs(sitk.ReadImage(files[1]), 1e-4)


def test_a_model_that_was_planned_in_microns_still_predicts_them(tmp_path, capsys):
    plain = blobs((9, 8, 7))
    images = write_images(tmp_path / "mm", a=plain)
    microns = write_images(tmp_path / "um", a=ODD_HEADERS["microns"](plain))
    model = write_model(tmp_path / "model um", stock_plans(spacing=[2000.0] * 3))

    [expected] = run(images, tmp_path / "a", write_model(tmp_path / "model"))
    [actual] = run(microns, tmp_path / "b", model)

    np.testing.assert_array_equal(labels_of(actual), labels_of(expected))
    assert "units of 0.001 mm. By its voxel size, so is the model" in capsys.readouterr().out


@pytest.mark.parametrize("ending", [".nrrd", ".mha"])
def test_a_unit_that_itk_drops_is_applied(tmp_path, ending):
    plans = stock_plans(reader="SimpleITKIOWithReorient")
    model = write_model(tmp_path / "model", plans, description(ending=ending))
    image = sitk.ReadImage(write_images(tmp_path / "in", a=blobs((9, 8, 7))) / "a_0000.nii.gz")
    (tmp_path / "in/a_0000.nii.gz").unlink()
    sitk.WriteImage(image, tmp_path / f"in/mm_0000{ending}")
    image.SetSpacing(np.divide(image.GetSpacing(), 10))
    image.SetOrigin(np.divide(image.GetOrigin(), 10))
    sitk.WriteImage(image, cm := tmp_path / f"in/cm_0000{ending}")
    key, unit = (b"encoding", b'space units: "cm" "cm" "cm"\n')
    if ending == ".mha":
        key, unit = b"ElementSpacing", b"DistanceUnits = cm\n"
    cm.write_bytes(cm.read_bytes().replace(key, unit + key, 1))

    actual, expected = map(sitk.ReadImage, run(tmp_path / "in", tmp_path / "out", model))

    np.testing.assert_array_equal(*map(sitk.GetArrayFromImage, (actual, expected)))
    assert actual.IsSameImageGeometryAs(expected, 1e-4)


@pytest.mark.parametrize("reader", READERS[1::2])
@pytest.mark.parametrize("form", range(2))
def test_labels_drawn_on_either_form_lie_on_their_image(tmp_path, reader, form):
    image = blobs((9, 8, 7))
    forms = np.diag([-1, 1, 1, 1]) @ image.affine, image.affine
    files = tmp_path / "image.nii.gz", tmp_path / "labels.nii.gz"
    nib.save(placed(image, *forms), files[0])
    nib.save(nib.Nifti1Image(image.dataobj, forms[form]), files[1])
    io = PlansManager(stock_plans(reader=reader)).image_reader_writer_class()

    with plain_files(files, reader) as plain:
        np.testing.assert_array_equal(*(io.read_images([path])[0] for path in plain))


def test_channels_may_be_stored_in_different_orientations(tmp_path):
    model = write_model(tmp_path / "model", stock_plans(reader="NibabelIO"), description(2))
    first, second = (blobs((9, 8, 7), seed=seed) for seed in (0, 1))
    images = write_images(tmp_path / "in", a=[first, second], b=[first, lps(second)])

    np.testing.assert_array_equal(*map(labels_of, run(images, tmp_path / "out", model)))


@pytest.mark.parametrize(
    ("reader", "ending"), [(READERS[1], ".nii.gz"), (READERS[3], ".nrrd"), (READERS[3], ".mha")]
)
def test_ids_above_255_come_back_in_every_orientation(tmp_path, reader, ending):
    affine = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.1, 0.2) * (1, 2, 3), (5, 6, 7))
    ids = nib.Nifti1Image(np.arange(0, 600, 10, np.uint16).reshape(3, 4, 5), affine)
    io = PlansManager(stock_plans(reader=reader)).image_reader_writer_class()
    source, written = tmp_path / f"in{ending}", tmp_path / f"out{ending}"
    for turn in TURNS:
        nib.save(ids.as_reoriented(turn), tmp_path / "ids.nii")
        sitk.WriteImage(expected := sitk.ReadImage(tmp_path / "ids.nii"), source)
        (labels,), properties = io.read_seg(str(source))

        FileAxes(reader, properties, labels.shape).save_map(labels, written)

        actual = sitk.ReadImage(written)
        np.testing.assert_array_equal(*map(sitk.GetArrayFromImage, (actual, expected)))
        assert actual.IsSameImageGeometryAs(expected, 1e-4, 1e-4)


def ensemble(folders, case, plans_folder, out):
    """Merge a case as nnUNetv2_ensemble does, which takes the first folder's plans."""
    plans = PlansManager(str(plans_folder / "plans.json"))
    labels = plans.get_label_manager(json.loads((plans_folder / "dataset.json").read_text()))
    files = [str(folder / f"{case}.npz") for folder in folders]
    merge_files(files, str(out), ".nii.gz", plans.image_reader_writer_class(), labels)
    return nib.load(f"{out}.nii.gz")


@pytest.mark.parametrize("reader", READERS[1::2])
def test_probabilities_ensemble_with_those_of_plans_that_turn_nothing(tmp_path, reader, capsys):
    cube = blobs((7, 7, 9))  # so that a wrong order of axes would not be noticed
    cases = {f"c{n}": cube.as_reoriented(turn) for n, turn in enumerate(TURNS[::7])}
    images, ours, stock = write_images(tmp_path / "in", **cases), tmp_path / "a", tmp_path / "b"
    model = write_model(tmp_path / "ours", stock_plans((1, 2, 0), reader))
    run(images, ours, model, save_probabilities=True)
    plain = write_model(tmp_path / "stock", stock_plans(reader="SimpleITKIO"))
    run(images, stock, plain, save_probabilities=True, orientation="stored")

    for case, image in cases.items():
        first, second = (np.load(f / f"{case}.npz")["probabilities"] for f in (ours, stock))
        np.testing.assert_array_equal(first.argmax(0).T, labels_of(ours / f"{case}.nii.gz"))
        for folders in ((ours, stock), (stock, ours)):
            merged = ensemble(folders, case, folders[0], tmp_path / "merged")
            np.testing.assert_array_equal(merged.dataobj, (first + second).argmax(0).T)
            np.testing.assert_allclose(merged.affine, image.affine, atol=1e-4)
    assert "WARNING" not in capsys.readouterr().out

    # Cross-validated ensembles take the model's own plans, as does a folder begun without these.
    run(images, later := tmp_path / "later", model)
    run(images, later, model, save_probabilities=True, continue_prediction=True)
    for case, image in cases.items():
        merged = ensemble([later, ours], case, model, tmp_path / "merged")
        np.testing.assert_array_equal(merged.dataobj, labels_of(ours / f"{case}.nii.gz"))
        np.testing.assert_allclose(merged.affine, image.affine, atol=1e-4)
