"""Files as people have them, and the ways in which they go wrong."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from nnunet_organbench import InputError, score_arrays
from nnunet_organbench.io.readers.formats import SUFFIXES
from nnunet_organbench.scoring import pairs
from nnunet_organbench.scoring.folders import score_folders
from tests.io.samples import (
    AFFINE,
    LABELS,
    ORIENTATIONS,
    SPACING_MM,
    abdomen,
    save,
    save_json,
    save_masks,
)
from tests.metrics.oracles import assert_agrees


def score(folder, **options):
    return score_folders(folder / "truth", folder / "net", **options)


def assert_every_case_is(cases, reference, prediction, **options):
    expected = score_arrays(reference, prediction, spacing_mm=SPACING_MM, **options)
    for _, rows in cases.groupby(["model", "case"]):
        actual = rows[expected.columns].reset_index(drop=True)
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-9)


def test_spacing_is_applied_along_the_files_own_axes(study):
    cases = score(study).cases.set_index(["case", "organ"])
    for label in (1, 2, 3):
        masks = abdomen() == label, abdomen(2) == label
        assert_agrees(cases.loc["c", str(label)], "deepmind", *masks, SPACING_MM, 1.0)
    assert cases.fold.isna().all()


def test_all_48_orientations_and_every_format_score_the_same(tmp_path):
    for n, orientation in enumerate(ORIENTATIONS):
        save(
            tmp_path / f"truth/{n}{SUFFIXES[n // 12]}",
            abdomen(),
            orientation=ORIENTATIONS[7 * n % 48],
        )
        save(tmp_path / f"net/{n}{SUFFIXES[n % 4]}", abdomen(2), orientation=orientation)
    scores = score(tmp_path)
    assert scores.cases.case.nunique() == 48
    assert_every_case_is(scores.cases, abdomen(), abdomen(2))
    assert not scores.findings


def test_a_skewed_affine_that_itk_rejects_is_ordinary(tmp_path):
    skewed = AFFINE.copy()
    skewed[0, 1], skewed[1, 2] = 3e-4, 1e-3
    save(tmp_path / "truth/a.nii.gz", abdomen(), skewed)
    save(
        tmp_path / "net/a.nii.gz",
        abdomen(1).astype(float)[..., None],
        skewed + 1e-5 * np.eye(4, k=3),
    )
    expected = score_arrays(abdomen(), abdomen(1), spacing_mm=SPACING_MM)
    assert score(tmp_path).cases.hd_mm.tolist() == pytest.approx(expected.hd_mm.tolist())


def test_hidden_and_stray_files_are_passed_over(study):
    expected = score(study).cases
    for name in ("._a.nii.gz", ".DS_Store", "a.npz", "a.pkl", "notes.txt", "summary.json"):
        (study / "net" / name).write_text("stray")
    save_json(study / "net/dataset.json", {"name": "no labels here"})
    (study / "net/logs").mkdir()
    (study / "net/b.nii.gz").rename(study / "net/b.NII.GZ")
    pd.testing.assert_frame_equal(score(study).cases, expected)


def test_every_faulty_file_is_listed_together_and_nothing_is_scored(study, monkeypatch):
    faults = {
        "d": (abdomen()[1:], "69 × 20 × 10 voxels"),
        "e": (abdomen() / 4, "probabilities"),
        "f": (abdomen() * 7, "not in the label set amos: 21"),
    }
    for case in "defgh":
        save(study / f"truth/{case}.nii.gz", abdomen())
    for case, (labels, _) in faults.items():
        save(study / f"net/{case}.nii.gz", labels)
    (study / "truth/c.nii.gz").write_text("version https://git-lfs")
    monkeypatch.delattr(pairs.Reference, "measure")
    with pytest.raises(InputError) as raised:
        score(study, labels="amos")
    heading, *lines = str(raised.value).splitlines()
    assert heading.startswith("5 faults")
    expected = [("net", "lacks 2 cases: g and h"), ("truth/c.nii.gz", "cannot be read")]
    expected += [(f"net/{case}.nii.gz", cause) for case, (_, cause) in faults.items()]
    for name, cause in expected:
        assert any(line.startswith(f"{study / name} ") and cause in line for line in lines)


def test_only_predicted_scores_the_shared_cases_and_lists_the_rest(study):
    shutil.copytree(study / "net", study / "other")
    (study / "other/b.nii.gz").rename(study / "other/z.nii.gz")
    scores = score_folders(study / "truth", [study / "net", study / "other"], only_predicted=True)
    assert scores.cases.groupby("model").case.agg(set).tolist() == [{"a", "c"}] * 2
    assert "Left out: b." in scores.findings[0]
    assert scores.notes == ("other has cases with no reference, which are not scored: z.",)


def test_one_case_saved_twice_is_refused(study):
    save(study / "net/a.nrrd", abdomen())
    with pytest.raises(InputError, match=r"a\.nii\.gz and .*a\.nrrd"):
        score(study)


def test_a_data_sets_own_folder_is_not_taken_for_cases(study):
    shutil.copytree(study / "truth", study / "Dataset/labelsTr")
    with pytest.raises(InputError, match=r"such as .*labelsTr"):
        score_folders(study / "Dataset", study / "net")


def test_a_folder_of_models_is_not_taken_for_cases(study):
    shutil.copytree(study / "net", study / "models/net")
    with pytest.raises(InputError, match=r"Give each as a model, such as .*models/net"):
        score_folders(study / "truth", study / "models")


def test_single_files(study):
    scores = score_folders(study / "truth/a.nii.gz", study / "net/c.nii.gz")
    assert_every_case_is(scores.cases, abdomen(), abdomen(2))
    assert set(score_folders(study / "truth", study / "net/c.nii.gz").cases.case) == {"c"}


def test_models_in_folders_of_the_same_name_are_told_apart(study):
    for model in ("x", "y"):
        shutil.copytree(study / "net", study / model / "pred")
    scores = score_folders(study / "truth", [study / "x/pred", study / "y/pred", study / "net"])
    assert scores.cases.model.unique().tolist() == ["x/pred", "y/pred", "net"]
    with pytest.raises(InputError, match="NAME=FOLDER"):
        score_folders(study / "truth", [study / "net", study / "net"])


def test_labels_come_from_the_nearest_dataset_json_and_are_matched_by_name(study):
    save_json(study / "dataset.json", {"labels": LABELS})
    save_json(study / "net/dataset.json", {"labels": {"Spleen": 300, "Kidney_L": 1, "Kidney_R": 2}})
    for case in "abc":
        save(study / f"net/{case}.nii.gz", np.array([0, 300, 2, 1], "u2")[abdomen(1)])
    assert_every_case_is(score(study).cases, abdomen(), abdomen(1), labels=LABELS)


def test_a_uterus_is_not_held_against_a_model_where_the_reference_labels_none(study):
    save(study / "net/a.nii.gz", np.array([0, 1, 15, 6], "u1")[abdomen()])
    scores = score(study, labels="amos", reference_labels="totalsegmentator-v2")
    rows = scores.cases.query("case == 'a' and status == 'spurious'").set_index("organ")
    assert rows.dice.to_dict() == pytest.approx(
        {"liver": 0, "prostate_uterus": np.nan}, nan_ok=True
    )


def test_a_stated_label_set_that_contradicts_the_references_own_is_refused(study):
    save_json(study / "truth/dataset.json", {"labels": LABELS})
    with pytest.raises(InputError, match="--reference-labels"):
        score(study, labels="flare22")


def test_an_organ_without_a_tolerance_keeps_one_millimetre_and_is_marked(study):
    scores = score(study, labels="amos", tolerance="flare22")
    assert scores.settings["organs_without_tolerance"] == ["bladder", "prostate_uterus"]
    assert set(scores.cases.query("organ == 'bladder'").tolerance_mm) == {1.0}


@pytest.mark.parametrize(
    ("sides", "options"),
    [
        (["truth"], {"labels": LABELS}),
        (["net"], {"labels": LABELS}),
        (["net"], {"reference_labels": "amos"}),
        (["truth", "net"], {"labels": LABELS}),
        (["truth", "net"], {}),
    ],
)
def test_mask_folders_score_as_label_maps_and_a_missing_mask_is_named(tmp_path, sides, options):
    names = {"spleen": 1, "kidney_right": 2, "kidney_left": 3}
    for side, labels in (("truth", abdomen()), ("net", abdomen(1))):
        for case in "ab":
            if side in sides:
                save_masks(tmp_path / side / case, labels, names)
                save(tmp_path / side / case / "ct.nii.gz", labels.astype("i2") - 1000)
            else:
                save(tmp_path / side / f"{case}.nii.gz", labels)
    cases = score(tmp_path, **options).cases
    order = cases.organ.map(LABELS).argsort(kind="stable")
    assert_every_case_is(cases.iloc[order], abdomen(), abdomen(1), labels=LABELS)
    (tmp_path / sides[-1] / "b/spleen.nii.gz").unlink()
    with pytest.raises(InputError, match=r"b has no mask file for spleen"):
        score(tmp_path, **options)


def test_a_mask_that_no_case_has_is_missing_if_the_label_set_has_it(tmp_path):
    save_masks(tmp_path / "truth/a", abdomen(), LABELS)
    save_masks(
        tmp_path / "net/a", abdomen(), {"spleen": 1, "right_kidney": 2, "left_kidney_cyst": 3}
    )
    with pytest.raises(InputError, match="no mask file for left_kidney"):
        score(tmp_path, labels=LABELS)


def test_overlapping_masks_are_each_scored_whole(tmp_path):
    for side in ("truth", "net"):
        save(tmp_path / side / "a/body.nii.gz", (abdomen() > 0).astype("u1") * 255)
        save_masks(tmp_path / side / "a", abdomen(), {"spleen": 1})
    volumes = score(tmp_path).cases.reference_ml / np.prod(SPACING_MM) * 1000
    assert volumes.tolist() == pytest.approx([(abdomen() > 0).sum(), (abdomen() == 1).sum()])


def test_swapped_sides_are_a_finding_even_in_one_case(study):
    assert not score(study, labels="amos").findings
    save(study / "net/b.nii.gz", np.array([0, 1, 3, 2], "u1")[abdomen(1)])
    (finding,) = score(study, labels="amos").findings
    assert finding.startswith("Left and right look swapped in net")
    assert "its left_kidney matches the reference's right_kidney" in finding
    assert "1 of 3 cases (b)" in finding


def test_another_data_sets_ids_are_a_finding(study):
    for case in "abc":
        save(study / f"net/{case}.nii.gz", np.array([0, 3, 2, 13], "u1")[abdomen(1)])
    (finding,) = score(study, labels="amos").findings
    assert "another data set" in finding
    assert "its duodenum matches the reference's left_kidney" in finding
    assert not score(study, labels="flare22", reference_labels="amos").findings


@pytest.mark.parametrize("orientation", ORIENTATIONS[::9])
def test_a_case_is_loaded_for_the_report_in_ras(study, orientation):
    save(study / "truth/a.nii.gz", abdomen(), orientation=orientation)
    image = np.arange(abdomen().size, dtype="i2").reshape(abdomen().shape)
    save(study / "images/a_0000.nrrd", image, orientation=ORIENTATIONS[13])
    save(
        study / "net/a.nii.gz",
        np.array([0, 3, 2, 13], "u1")[abdomen(1)],
        orientation=ORIENTATIONS[30],
    )
    scores = score(study, labels="flare22", reference_labels="amos", images=study / "images")
    maps = scores.read_case("a")
    assert maps.spacing_mm == SPACING_MM
    for model, labels in ((None, abdomen()), ("net", abdomen(1))):
        for organ, label in list(LABELS.items())[1:]:
            box, mask = maps.crops(model)(organ)
            assert box == ndimage.find_objects(labels[::-1])[label - 1]
            assert np.array_equal(mask, labels[::-1][box] == label)
    assert maps.crops("net")("liver") is None
    boxes = [np.s_[:, :, 7:8], np.s_[3:4, 2:9, :]]
    for box, part in zip(boxes, maps.image_parts(boxes), strict=True):
        assert np.array_equal(part, image[::-1][box])
    assert scores.read_case("b").image_parts(boxes) is None


def test_the_real_odd_prediction_is_refused_and_once_fixed_is_on_the_wrong_side(shared, tmp_path):
    reference = shared / "data/amos/labels/amos_0013.nii.gz"
    odd = shared / "data/amos/odd_prediction"
    with pytest.raises(InputError, match=r"spacing 1\.5 × 1\.5 × 1\.5 mm, not 0\.781"):
        score_folders(reference, odd)
    mask, affine = np.asarray(nib.load(odd / reference.name).dataobj), nib.load(reference).affine
    save(tmp_path / "as_mask/amos_0013/kidney_right.nii", mask.astype("u1"), affine)
    save(tmp_path / "as_map/amos_0013.nii", mask.astype("u1") * 2, affine)
    for model in ("as_mask", "as_map"):
        (finding,) = score_folders(reference, tmp_path / model, reference_labels="amos").findings
        assert "Left and right look swapped" in finding


def test_two_real_totalsegmentator_releases_are_matched_by_name(shared):
    folder = shared / "data/totalsegmentator"
    paths = folder / "labels_v2.nii.gz", folder / "labels_v1.nii.gz"
    scores = score_folders(
        *paths, labels="totalsegmentator-v1", reference_labels="totalsegmentator-v2"
    )
    cases = scores.cases.set_index("organ")
    v2, v1 = (nib.load(path).get_fdata() for path in paths)
    assert_agrees(cases.loc["pancreas"], "deepmind", v2 == 7, v1 == 10, (3, 3, 3), 1.0)
    assert cases.status["esophagus"] == "absent"
    assert "prostate" not in cases.index
    assert not scores.findings


def test_a_real_mask_folder_is_matched_to_amos(shared):
    case = shared / "data/totalsegmentator/per_structure"
    scores = score_folders(case, {"same": case}, labels="amos")
    assert len(scores.cases) == 15
    assert set(scores.cases.dice.dropna()) == {1.0}
    assert "In the reference and same, prostate_uterus is prostate only." in scores.notes
