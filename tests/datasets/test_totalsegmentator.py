import hashlib
import io
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError, convert_totalsegmentator
from nnunet_organbench.datasets.layout import changed_sources
from nnunet_organbench.io.written import Written
from tests.odd_files import break_checksum

MASKS = {
    **{"spleen": 1, "kidney_right": 2, "kidney_left": 3, "gallbladder": 4, "esophagus": 5},
    **{"liver": 6, "stomach": 7, "aorta": 8, "inferior_vena_cava": 9, "pancreas": 10},
    **{"adrenal_gland_right": 11, "adrenal_gland_left": 12, "duodenum": 13, "urinary_bladder": 14},
    "colon": 0,
}
V2_MASKS = MASKS | {"prostate": 15, "kidney_cyst_left": 3, "kidney_cyst_right": 2}
SUBJECTS = [f"s{number:04d}" for number in range(6)]


def release(folder, masks=V2_MASKS):
    """Mask i fills slice i. The first subject is a head scan, with no liver."""
    for subject in SUBJECTS:
        (folder / subject / "segmentations").mkdir(parents=True)
        nib.save(
            nib.Nifti1Image(np.zeros((2, 2, 20), np.int16), np.eye(4)),
            folder / subject / "ct.nii.gz",
        )
        for level, name in enumerate(masks):
            mask = np.zeros((2, 2, 20), np.uint8)
            mask[..., level] = (subject, name) != ("s0000", "liver")
            nib.save(
                nib.Nifti1Image(mask, np.eye(4)), folder / subject / f"segmentations/{name}.nii.gz"
            )
    rows = "".join(f"{subject};5{subject[-1]}.0;f;=1+1\r\n" for subject in SUBJECTS)
    (folder / "meta.csv").write_text(f"image_id;age;gender;scanner\r\n{rows}", "utf-8-sig")
    return folder


@pytest.mark.parametrize(("masks", "version"), [(MASKS, "v1"), (V2_MASKS, "v2")])
def test_masks_become_amos_ids(tmp_path, masks, version):
    manifest = convert_totalsegmentator(release(tmp_path / "ts", masks), tmp_path / "out", cases=1)

    (case,) = manifest["case"]
    labels = np.asarray(nib.load(tmp_path / f"out/labels/{case}.nii.gz").dataobj)
    assert labels[0, 0, : len(masks)].tolist() == list(masks.values())
    assert (tmp_path / f"out/images/{case}_0000.nii.gz").is_file()
    assert manifest["release"][0].endswith(version)


@pytest.mark.parametrize("seed", range(3))
def test_the_draw_follows_the_stated_rule_and_its_manifest_rebuilds_it(tmp_path, seed):
    source = release(tmp_path / "ts")
    order = sorted(
        SUBJECTS[1:], key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest()
    )

    convert_totalsegmentator(source, tmp_path / "a", cases=3, seed=seed)
    again = convert_totalsegmentator(source, tmp_path / "b", case_list=tmp_path / "a/manifest.csv")

    saved = pd.read_csv(io.StringIO((tmp_path / "a/manifest.csv").read_text()))
    assert saved["case"].tolist() == again["case"].tolist() == sorted(order[:3])
    assert saved["age"].tolist() == [50 + int(case[-1]) for case in saved["case"]]
    assert set(saved["scanner"]) == {"'=1+1"}


@pytest.mark.parametrize("name", ["list.txt", "list.csv"])
@pytest.mark.parametrize(
    "text", ["s0000\ns0002", "\ufeffS0002 \r\n\r\ns0000\r\n", "image_id\ns0000\ns0002\n"]
)
def test_a_list_is_taken_as_it_is(tmp_path, name, text):
    (tmp_path / name).write_text(text)

    manifest = convert_totalsegmentator(
        release(tmp_path / "ts"), tmp_path / "out", case_list=tmp_path / name
    )

    assert manifest["case"].tolist() == ["s0000", "s0002"]


def test_faults_are_named(tmp_path):
    source, out = release(tmp_path / "ts"), tmp_path / "out"
    convert_totalsegmentator(source, out, cases=5)

    with pytest.raises(InputError, match="has 5 abdominal cases"):
        convert_totalsegmentator(source, out, cases=6)
    with pytest.raises(InputError, match="not part of this cohort"):
        convert_totalsegmentator(source, out, cases=2)
    (source / "s0003/segmentations/duodenum.nii.gz").unlink()
    with pytest.raises(InputError, match="s0003 has no mask file for duodenum"):
        convert_totalsegmentator(source, tmp_path / "other", cases=5)
    assert not (tmp_path / "other/manifest.csv").exists()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["manifest.csv", "labels/dataset.json", "labels/s0001.nii.gz"])
@pytest.mark.parametrize("recorded", [True, False])
def test_an_edited_file_survives_a_rerun(tmp_path, name, recorded):
    source, out = release(tmp_path / "ts", MASKS), tmp_path / "out"
    convert_totalsegmentator(source, out, cases=5)
    whole = contents(out / "images")
    (out / name).write_text("mine")
    (out / "images/s0002_0000.nii.gz").unlink()

    if recorded:
        convert_totalsegmentator(source, out, cases=5)
        assert contents(out / "images") == whole
    else:  # as 0.2.0 left it, where an edit cannot be told from another cohort's file
        shutil.rmtree(out / ".organbench")
        with pytest.raises(InputError, match=f"holds {name}, which"):
            convert_totalsegmentator(source, out, cases=5)
    assert (out / name).read_text() == "mine"


def test_a_cohort_follows_its_source_but_not_over_an_edit(tmp_path):
    source, out = release(tmp_path / "ts", MASKS), tmp_path / "out"
    manifest = convert_totalsegmentator(source, out, cases=5)
    listed = (out / "manifest.csv").read_bytes()
    shutil.rmtree(out / ".organbench")
    convert_totalsegmentator(source, out, case_list=out / "manifest.csv")
    (out / "labels/s0002.nii.gz").write_text("mine")
    for subject in ("s0001", "s0002"):
        masks = source / subject / "segmentations"
        shutil.copy(masks / "colon.nii.gz", masks / "aorta.nii.gz")
    assert len(changed_sources(Written(out), source)) == 2

    with pytest.raises(InputError, match=r"s0002\.nii\.gz, which changed"):
        convert_totalsegmentator(source, out, cases=len(manifest))

    assert nib.load(out / "labels/s0001.nii.gz").dataobj[0, 0, 14] == MASKS["aorta"]
    assert (out / "manifest.csv").read_bytes() == listed


def test_a_ct_whose_checksum_fails_is_not_copied(tmp_path):
    break_checksum(release(tmp_path / "ts", MASKS) / "s0001/ct.nii.gz")

    with pytest.raises(InputError, match=r"s0001/ct\.nii\.gz cannot be read"):
        convert_totalsegmentator(tmp_path / "ts", tmp_path / "out", cases=5)
    assert not (tmp_path / "out/images/s0001_0000.nii.gz").exists()
