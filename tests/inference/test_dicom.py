"""DICOM series in and out, and the manual's commands for zips, series and ensembles."""

import shutil
from pathlib import Path

import highdicom
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_organbench import InputError
from tests import manual
from tests.inference.models import blobs, labels_of, write_images, write_model
from tests.inference.test_geometry import run
from tests.io.dicom_files import BORN, ID, write_series

EXPORT = Path("export_from_pacs", f"Quixley {ID}")


@pytest.fixture
def series(tmp_path, monkeypatch):
    """A series in a folder that is named after its patient, and ITK's NIfTI of it."""
    monkeypatch.chdir(tmp_path)
    write_model(Path("path/to/unet"), mirror_axes=(0,))
    values = blobs((9, 8, 7)).get_fdata().round().astype(int)
    datasets = write_series(EXPORT / "ct", values.shape, (2, 1.5, 2.5), values=values)
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(EXPORT / "ct"))
    sitk.WriteImage(sitk.ReadImage(files), "scan.nii.gz")
    return datasets


def test_a_series_gives_its_niftis_map_and_a_seg_that_follows_corrections(series):
    [expected] = run("scan.nii.gz", "plain", "path/to/unet")

    [path] = run(min((EXPORT / "ct").iterdir()), "pred", "path/to/unet", format="seg")

    def delivered():
        seg = highdicom.seg.segread(next(Path("pred").glob("*.seg.dcm")))
        slices = [each.SOPInstanceUID for each in series]
        options = {"combine_segments": True, "assert_missing_frames_are_empty": True}
        return seg.get_pixels_by_source_instance(slices, **options).T

    assert len(np.unique(labels_of(expected))) > 2
    np.testing.assert_array_equal(labels_of(path), labels_of(expected))
    np.testing.assert_allclose(nib.load(path).affine, nib.load(expected).affine, atol=1e-4)
    np.testing.assert_array_equal(delivered(), labels_of(path))
    corrected = np.where(labels_of(path) == 1, 2, labels_of(path))
    nib.save(nib.Nifti1Image(corrected, nib.load(path).affine), path)
    run(EXPORT, "pred", "path/to/unet", continue_prediction=True)
    np.testing.assert_array_equal(delivered(), corrected)


def test_a_bad_series_is_passed_over_and_only_the_key_names_the_patient(series, capsys):
    write_series(EXPORT / "gap", offsets=[(0, 0, z) for z in (0, 2, 4, 10, 12)])

    with pytest.raises(InputError, match="has a gap") as error:
        run("export_from_pacs", "pred", "path/to/unet")

    assert len([*Path("pred").glob("case_*.nii.gz")]) == 1
    saved = [file.read_bytes() for file in Path("pred").rglob("*") if file.is_file()]
    texts = [*saved, *map(str.encode, (str(error.value), *capsys.readouterr()))]
    assert not any(word.encode() in text for word in ("Quixley", ID, BORN) for text in texts)
    assert ID in Path("pred.private-key.csv").read_text()
    with pytest.raises(InputError, match=r"scan\.nii\.gz is not one"):
        run("scan.nii.gz", "other", "path/to/unet", format="rtstruct")


def test_the_manuals_commands(series):
    write_images(Path("images"), a=blobs((9, 8, 7)))
    for name in ("winner", "swin"):
        shutil.make_archive(name, "zip", "path/to/unet")
    made = []
    for line in manual.blocks("docs/predicting.md", "bash"):
        manual.run(line)
        made += [file.name.partition(".")[2] for file in sorted(Path("pred").glob("[!.]*.*.*"))]
        assert Path("pred/quality.csv").is_file()
        shutil.rmtree("pred")

    assert made == ["nii.gz", "nii.gz", "rtstruct.dcm", "nii.gz"]
