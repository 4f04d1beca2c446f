import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from nnunet_organbench import InputError, convert_amos
from nnunet_organbench.cli.main import main
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.planning.raw import read_raw_dataset
from tests.odd_files import break_checksum

ORGANS = (
    "spleen right_kidney left_kidney gallbladder esophagus liver stomach aorta inferior_vena_cava "
    "pancreas right_adrenal_gland left_adrenal_gland duodenum bladder prostate_uterus"
)


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(np.full((3, 3, 3), value, np.int16), np.eye(4)), path)


def add_case(source, part, number, lowest=-1000):
    save(source / f"images{part}/amos_{number:04d}.nii.gz", lowest)
    save(source / f"labels{part}/amos_{number:04d}.nii.gz", 1)


@pytest.fixture
def source(workspace):
    folder = workspace / "amos22"
    for part, number, lowest in (("Tr", 1, -1000), ("Va", 500, -1024), ("Tr", 501, 0)):
        add_case(folder, part, number, lowest)
    training = [{"image": f"./imagesTr/amos_{number:04d}.nii.gz"} for number in (1, 501)]
    labels = {"0": "background", "1": "arota"}
    write_json(folder / "dataset.json", {"labels": labels, "training": training})
    return folder


@pytest.mark.parametrize(
    ("form", "cases"),
    [("challenge_ct", 200), ("challenge_ct_mri", 200), ("with_validation", 300)],
)
def test_each_real_form_gives_the_ct_cases_under_our_names(shared, workspace, form, cases):
    listing = shared / f"data/amos/dataset_{form}.json"
    description = json.loads(listing.read_text())
    for part, key in (("Tr", "training"), ("Va", "validation")):
        for entry in description.get(key, ()):
            add_case(workspace / "amos22", part, int(entry["image"][-11:-7]))
    shutil.copy(listing, workspace / "amos22/dataset.json")

    raw = read_raw_dataset(convert_amos(workspace / "amos22", 218).name)

    assert (raw.name, len(raw.cases)) == ("Dataset218_AMOS", cases)
    assert raw.description["labels"] == {
        n: i for i, n in enumerate(["background", *ORGANS.split()])
    }
    assert raw.description["overwrite_image_reader_writer"] == "NibabelIOWithReorient"


def test_mri_is_left_out_and_a_rerun_completes_the_copy(source):
    target = convert_amos(source, 7)
    (target / "imagesTr/amos_0500_0000.nii.gz").unlink()

    assert list(read_raw_dataset(convert_amos(source, 7).name).cases) == ["amos_0001", "amos_0500"]
    assert read_json(target / "dataset.json")["labels"] == {"background": 0, "aorta": 1}


def test_the_mri_cases_become_a_data_set_that_nnunet_gives_z_scores(source, capsys):
    from nnunetv2.preprocessing.normalization.map_channel_name_to_normalization import (
        get_normalization_scheme,
    )

    assert main(["convert", "amos", str(source), "-d", "7", "--modality", "mri"]) == 0

    raw = read_raw_dataset("Dataset007_AMOS_MRI")
    assert list(raw.cases) == ["amos_0501"]
    (channel,) = raw.description["channel_names"].values()
    assert get_normalization_scheme(channel).__name__ == "ZScoreNormalization"
    assert capsys.readouterr().out.endswith("1 MRI cases\nNext: organbench plan -d 7\n")
    with pytest.raises(InputError, match="Dataset007_AMOS_MRI already has this number"):
        convert_amos(source, 7)


def test_a_ct_among_the_mri_cases_is_named(source):
    add_case(source, "Tr", 502)

    with pytest.raises(InputError, match=r"amos_0502\S+ has values below -200, so it is a CT"):
        convert_amos(source, 7, modality="mri")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda s: add_case(s, "Tr", 2, lowest=0), "amos_0002.nii.gz has no value below -200 HU"),
        (lambda s: (s / "labelsVa/amos_0500.nii.gz").unlink(), "labelsVa/amos_0500.nii.gz"),
        (lambda s: (s / "imagesTr/amos_0001.nii.gz").unlink(), "imagesTr/amos_0001.nii.gz"),
        (lambda s: (s / "dataset.json").unlink(), "Give AMOS's own folder"),
    ],
)
def test_a_faulty_release_is_named_and_nothing_is_written(source, workspace, harm, message):
    harm(source)

    with pytest.raises(InputError, match=message):
        convert_amos(source, 218)
    assert not (workspace / "nnUNet_raw").exists()


def test_nothing_of_the_users_is_overwritten(source, workspace):
    corrected = convert_amos(source, 218) / "labelsTr/amos_0001.nii.gz"
    save(corrected, 0)
    (workspace / "nnUNet_results/Dataset005_Mine").mkdir(parents=True)

    with pytest.raises(InputError, match="is left as it is"):
        convert_amos(source, 218)
    with pytest.raises(InputError, match="Dataset005_Mine already has this number"):
        convert_amos(source, 5)
    assert not np.any(nib.load(corrected).dataobj)


@pytest.mark.parametrize("part", ["imagesTr", "labelsTr"])
def test_a_failed_checksum_is_named_and_nothing_is_copied(source, workspace, part):
    for each, value in (("imagesTr", -1000), ("labelsTr", 1)):  # more than one slab
        large = nib.Nifti1Image(np.full((128, 128, 80), value, np.int16), np.eye(4))
        nib.save(large, source / each / "amos_0001.nii.gz")
    break_checksum(source / part / "amos_0001.nii.gz")

    with pytest.raises(InputError, match=f"{part}/amos_0001.nii.gz cannot be read"):
        convert_amos(source, 218)
    assert not (workspace / "nnUNet_raw").exists()
