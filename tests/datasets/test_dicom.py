"""`organbench convert dicom`, `rtstruct` and `seg`."""

import gzip
import json
import shutil
import tarfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from nnunet_organbench.datasets.dicom import convert_dicom
from nnunet_organbench.datasets.to_dicom import convert_to_dicom
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom.patients import case_name
from nnunet_organbench.io.structures import open_segmentation
from tests import manual
from tests.io.dicom_files import BORN, ID, NAME, square, write_rtstruct, write_series
from tests.io.samples import ORIENTATIONS, save

# The left, top and size of a square on the slices 2 and 3. The tumour lies in the left lung.
SQUARES = {"Lung_L": (14, 2, 6), "Lung_R": (2, 2, 5), "Myelon": (10, 14, 2), "GTV": (15, 3, 2)}
NAMES = {"Lungs": ["Lung_L", "Lung_R"], "SpinalCord": ["Myelon", "RM"], "GTV": "GTV"}


def scan(folder, squares=SQUARES, **options):
    """Write a CT with its structure set, and return the case's neutral name."""
    images = write_series(folder / "CT", **options)
    contours = {
        n: [(at, square(*own)) for at in (2, 3)] if own else [] for n, own in squares.items()
    }
    if squares:
        write_rtstruct(folder / f"RS.{NAME}.dcm", images, contours)
    return case_name(images[0].SeriesInstanceUID)


def painted(*names):
    labels = np.zeros((24, 20, 6), np.uint8)
    for label, own in enumerate(names, 1):
        for left, top, size in map(SQUARES.get, own.split()):
            labels[left : left + size, top : top + size, 2:4] = label
    return labels


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


def structures(path):
    return [names[0] for names in open_segmentation(path).segments.values()]


@pytest.fixture
def export(tmp_path):
    return tmp_path / f"{NAME} {ID} {BORN}"


@pytest.mark.parametrize("orientation", [(-1, 0, 0, 0, -1, 0), (0.6, 0.8, 0, 0, 0, -1)])
def test_images_lie_where_itk_puts_them_and_masks_on_them(export, tmp_path, orientation):
    case = scan(export, SQUARES | {"Unused": None, "../a/b": (0, 0, 1)}, orientation=orientation)
    out = convert_dicom(export, tmp_path / "out").folder

    ours = sitk.ReadImage(out / f"images/{case}_0000.nii.gz")
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(export / "CT")))
    assert not sitk.GetArrayFromImage(sitk.Cast(ours, theirs.GetPixelID()) - theirs).any()
    masks = {path.name.removesuffix(".nii.gz"): path for path in (out / "masks" / case).iterdir()}
    assert masks.keys() == {*SQUARES, "_._a_b"}
    for name in SQUARES:
        assert np.array_equal(voxels(masks[name]), painted(name))
        assert sitk.ReadImage(masks[name]).IsSameImageGeometryAs(ours)


def test_the_published_mask_of_a_real_set(shared, tmp_path):
    with tarfile.open(shared / "data/dicom.tar.xz") as archive:
        archive.extractall(tmp_path, [m for m in archive if "ibsi_sts" in m.name], filter="data")
    (source,) = tmp_path.rglob("STS_001_CT")
    (mask,) = convert_dicom(source, tmp_path / "out").folder.glob("masks/*/*")
    ours, theirs = (nib.as_closest_canonical(nib.load(p)) for p in (mask, source / "mask.nii.gz"))
    assert np.array_equal(ours.dataobj, theirs.dataobj) and np.sum(ours.dataobj) == 117_145


def test_a_bad_series_is_named_and_the_others_are_written(export, tmp_path):
    good = scan(export / "one")
    bad = scan(export / "two", offsets=[(0, 0, z) for z in (0, 2, 4, 6, 8, 20)])
    with pytest.raises(InputError, match=rf"{bad} in folder_\w+ has a gap") as error:
        convert_dicom(export, tmp_path / "out")
    assert ID not in str(error.value)
    assert [path.name for path in (tmp_path / "out/masks").iterdir()] == [good]


def test_a_second_run_follows_the_names_and_spares_edits(export, tmp_path):
    case, out = scan(export), tmp_path / "out"
    convert_dicom(export, out)
    convert_dicom(export, out, names={"Cord": "Myelon", "GTV": []})
    masks = sorted((out / "masks" / case).iterdir())
    assert [path.name.split(".")[0] for path in masks] == ["Cord", "Lung_L", "Lung_R"]

    masks[0].write_bytes(b"edited")
    with pytest.raises(InputError, match="changed after organbench wrote it"):
        convert_dicom(export, out)
    assert masks[0].read_bytes() == b"edited"


def test_a_data_set(export, workspace):
    first, again = scan(export / "a"), scan(export / "b")
    renamed = {name.replace("Myelon", "RM"): own for name, own in SQUARES.items()}
    other = scan(export / "c", renamed, PatientID="another")
    bare = scan(export / "d", {})

    done = convert_dicom(export, dataset=301, names=NAMES)

    assert done.folder == workspace / "nnUNet_raw/Dataset301_DICOM"
    description = json.loads((done.folder / "dataset.json").read_text())
    assert description["labels"] == {"background": 0, "Lungs": 1, "SpinalCord": 2, "GTV": 3}
    assert (description["numTraining"], description["channel_names"]) == (3, {"0": "CT"})
    for case in (first, again, other):
        labels = voxels(done.folder / f"labelsTr/{case}.nii.gz")
        assert np.array_equal(labels, painted("Lung_L Lung_R", "Myelon", "GTV"))
    groups = pd.read_csv(done.folder / "groups.csv", index_col="case").group
    assert groups[first] == groups[again] != groups[other]
    notes = " ".join(done.notes)
    assert "GTV took 24 from Lungs" in notes and "RM as SpinalCord" in notes and bare in notes


@pytest.mark.parametrize(("blank", "fact"), [("GTV", "GTV"), ("Lung_R", "A part of Lungs")])
def test_an_organ_that_is_not_drawn_is_never_background_unasked(export, workspace, blank, fact):
    whole, part = scan(export / "a"), scan(export / "b", SQUARES | {blank: None})
    with pytest.raises(InputError, match=rf"{fact} is not drawn in {part}"):
        convert_dicom(export, dataset=1, names=NAMES)
    assert not list(workspace.glob("nnUNet_raw/*/*"))

    assert convert_dicom(export, dataset=1, names=NAMES, missing="skip").cases == (whole,)
    assert len(convert_dicom(export, dataset=1, names=NAMES, missing="background").cases) == 2
    with pytest.raises(InputError, match="holds other cases"):
        convert_dicom(export, dataset=1, names=NAMES, missing="skip")


@pytest.mark.parametrize(
    ("names", "modality", "cause"),
    [
        (None, "CT", r"needs --names.*Myelon \(2\)"),
        ({"GTV": "GTV", "Lung_L": "Lung_L"}, "CT", "cover all of GTV"),
        ({"GTV": "GTV", "Liver": "Leber"}, "CT", "No case has Liver"),
        (NAMES, "MR", "a data set of each kind"),
    ],
)
def test_no_data_set_is_finished_from_doubtful_input(export, workspace, names, modality, cause):
    scan(export / "a")
    scan(export / "b", Modality=modality)
    with pytest.raises(InputError, match=cause):
        convert_dicom(export, dataset=1, names=names)
    assert not list(workspace.rglob("dataset.json"))


@pytest.mark.parametrize("kind", ["rtstruct", "seg"])
def test_masks_go_back_to_their_own_series_by_name(export, tmp_path, kind):
    cases = {scan(export / "a"): [*SQUARES], scan(export / "b", {"GTV": SQUARES["GTV"]}): ["GTV"]}
    convert_dicom(export, tmp_path / "one")
    for path in export.rglob("RS.*"):
        path.unlink()

    convert_to_dicom(tmp_path / "one/masks", tmp_path / "back", images=export, format=kind)
    convert_dicom(tmp_path / "back", tmp_path / "two", images=export)

    for case, names in cases.items():
        assert {*structures(tmp_path / f"back/{case}.{kind}.dcm")} == {*names}
        for name in names:
            assert np.array_equal(
                voxels(tmp_path / f"two/masks/{case}/{name}.nii.gz"), painted(name)
            )


def test_a_map_with_any_name_needs_one_series_on_its_grid(export, tmp_path):
    case = scan(export / "a", {})
    scan(export / "elsewhere", {}, origin=(5, 5, 5))
    image = nib.load(
        convert_dicom(export / "a", tmp_path / "in").folder / f"images/{case}_0000.nii.gz"
    )
    path = save(tmp_path / "maps/p1.nii", painted("Lung_L", "GTV"), image.affine, ORIENTATIONS[29])
    options = {"labels": {"LungL": 1, "tumour": 2}, "names": {"GTV_1": "tumour"}}

    done = convert_to_dicom(path, tmp_path / "out", images=export, **options)

    assert structures(done.folder / f"{case}.rtstruct.dcm") == ["LungL", "GTV_1"]
    with pytest.raises(InputError, match="have no names"):
        convert_to_dicom(path, tmp_path / "out", images=export)
    with pytest.raises(InputError, match="is shifted by"):
        convert_to_dicom(path, tmp_path / "out", images=export / "elsewhere", **options)
    twin = scan(export / "twin", {}, PatientID="another")
    with pytest.raises(InputError, match="share a grid"):
        convert_to_dicom(path, tmp_path / "out", images=export, **options)
    named = shutil.copy(path, path.with_name(f"{twin}.nii"))
    with pytest.raises(InputError, match="is not in --images"):
        convert_to_dicom(named, tmp_path / "out", images=export / "a", **options)


def test_the_manual_runs_and_only_the_key_and_the_dicom_name_the_patient(
    workspace, monkeypatch, capsys
):
    monkeypatch.chdir(workspace)
    folder = Path("export") / f"{NAME} {ID} {BORN}"
    case = scan(folder, SQUARES | {"PTV Quixley": (1, 1, 1)})
    Path("names.toml").write_text(*manual.blocks("docs/converting.md", "toml"))
    first, *others = manual.commands("docs/converting.md")
    manual.run(first)
    affine = nib.load(f"nifti/images/{case}_0000.nii.gz").affine
    save(Path(f"pred/{NAME}.nii.gz"), painted("GTV"), affine)
    for line in others:
        manual.run(line)
    assert structures(Path(f"delivery/{case}.seg.dcm"))[:2] == ["spleen", "right_kidney"]
    assert manual.run_python("docs/converting.md")["done"].cases == (case,)

    outputs = ("nifti", "delivery", "nnUNet_raw/Dataset301_DICOM")
    shared = "".join(capsys.readouterr()).encode()
    for path in (path for out in outputs for path in Path(out).rglob("*") if path.is_file()):
        content = b"" if path.suffix == ".dcm" else path.read_bytes()
        shared += bytes(path) + (gzip.decompress(content) if path.suffix == ".gz" else content)
    assert not [word for word in (*NAME.split("^"), ID, BORN) if word.encode() in shared]
    for out in outputs:
        key = pd.read_csv(f"{out}.private-key.csv")
        assert (case, ID) in zip(key.case, key.patient_id, strict=True)
