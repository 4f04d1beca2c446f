"""Which label set names the ids: a file's own, an option's, or a `dataset.json` that is theirs."""

import shutil

import numpy as np
import pytest

from nnunet_organbench import InputError
from nnunet_organbench.scoring.folders import score_folders
from tests.io.samples import LABELS, abdomen, save, save_json
from tests.io.writers import write_nifti
from tests.scoring.studies import SHIFTS, assert_same_as_net, score

TABLE = {23: "spleen", 1: "kidney_right", 300: "kidney_left"}
BY_ID = {"labels": None}


@pytest.fixture
def named(study):
    """The model `other` is `net` under other ids, which its headers name."""
    for case, shift in SHIFTS.items():
        labels = np.array([0, *TABLE], "u2")[abdomen(shift)]
        write_nifti(study / f"other/{case}.nii.gz", labels, table=TABLE)
    return study


def test_each_header_names_its_own_ids(named):
    table = {0: "background", **{label: name for name, label in LABELS.items() if label}}
    write_nifti(named / "other/b.nii.gz", abdomen(1), table=table)
    assert_same_as_net(named, reference_labels=LABELS, **BY_ID)
    assert "each file's header" in score(named, reference_labels=LABELS, **BY_ID).reading[1]


@pytest.mark.parametrize("labels", ["amos", "totalsegmentator-v2", {"aorta": 23}])
def test_an_option_that_contradicts_a_header_is_refused(named, labels):
    with pytest.raises(InputError, match=r"--labels \S+ contradicts the header of \S+a\.nii\.gz"):
        score(named, labels=labels, reference_labels=LABELS)
    with pytest.raises(InputError, match=r"--reference-labels \S+ contradicts the header"):
        score_folders(named / "other", named / "net", reference_labels=labels)


def test_an_option_may_agree_with_a_header_or_be_meant_for_other_models(named):
    joined = {"spleen": 23, "kidney": [1, 300]}
    assert {*score(named, labels=joined, reference_labels=LABELS).cases.organ} == {*joined}
    both = score_folders(named / "truth", [named / "net", named / "other"], labels=LABELS).cases
    assert both.groupby(["case", "organ"]).dice.nunique().eq(1).all()


def test_a_tools_ids_are_never_taken_for_the_references(named):
    with pytest.raises(InputError, match=r"truth/a\.nii\.gz have no names.*--reference-labels"):
        score(named, **BY_ID)
    header = named / "other/a.nii.gz"
    save(named / "same.nii", np.array([0, *TABLE], "u2")[abdomen()])
    for pair, options in (
        ((header, named / "same.nii"), {}),
        ((named / "same.nii", header), {"reference_labels": header}),
    ):
        cases = score_folders(*pair, **options).cases
        assert dict(zip(cases.organ, cases.dice, strict=True)) == dict.fromkeys([*LABELS][1:], 1)


def test_the_references_header_does_not_name_a_model_with_other_ids(named):
    other = save(named / "other.nii", np.array([0, 1, 23, 300], "u2")[abdomen()])
    with pytest.raises(InputError, match=r"not those in the reference's header.*--labels"):
        score_folders(named / "other/a.nii.gz", other)


def test_a_file_that_lost_its_names_among_named_ones_is_refused(named):
    save(named / "other/b.nii.gz", abdomen(1))
    with pytest.raises(InputError, match=r"b\.nii\.gz does not name its ids, but the header of"):
        score(named, reference_labels=LABELS, **BY_ID)


def test_placeholders_are_no_names(study):
    write_nifti(study / "net/a.nii.gz", abdomen(), table={n: f"L{n}" for n in (1, 2, 3)})
    assert {*score(study, "net", **BY_ID).cases.organ} == {"1", "2", "3"}


@pytest.mark.parametrize(
    ("folder", "more", "is_theirs"),
    [
        ("labelsTs", {"numTraining": 200}, True),
        ("gt_segmentations", {}, True),
        ("labels", {"numTraining": 3}, True),
        ("x/y", {"training": [{"label": f"./labelsTr/{c}.nii.gz"} for c in "abcd"]}, True),
        ("x/y", {"dataset": {case: {} for case in "abc"}}, True),
        ("labels", {"numTraining": 200}, False),
        ("labels", {"training": [{"image": "./imagesTr/amos_0001.nii.gz"}]}, False),
        ("btcv", {}, False),
        ("btcv/labelsTr", {}, False),
    ],
)
def test_a_dataset_json_above_must_be_shown_to_be_theirs(study, folder, more, is_theirs):
    path = save_json(study / "data/dataset.json", {"labels": LABELS, **more})
    truth = shutil.copytree(study / "truth", study / "data" / folder)
    scores = score_folders(truth, study / "net")
    assert scores.cases.organ[0] == ("spleen" if is_theirs else "1")
    assert f"{path}{'.' if is_theirs else ' was not used'}" in scores.reading[0]


def test_its_images_or_a_link_show_that_it_is_theirs(study):
    save_json(study / "data/dataset.json", {"labels": LABELS})
    predictions = shutil.copytree(study / "net", study / "data/runs/unet")
    for case in "abc":
        save(study / f"data/imagesTs/{case}_0000.nii.gz", abdomen())
    (study / "link").symlink_to(predictions)
    for model in ("data/runs/unet", "link"):
        assert score(study, model, **BY_ID).cases.organ[0] == "spleen"


@pytest.mark.parametrize("place", ["runs/unet", "runs"])
def test_one_in_doubt_that_contradicts_the_other_sides_is_shown_beside_it(study, place):
    save_json(study / "data/dataset.json", {"labels": LABELS})
    save_json(study / place / "dataset.json", {"labels": {"spleen": 3, "liver": 1, "aorta": 2}})
    truth = shutil.copytree(study / "truth", study / "data/btcv")
    with pytest.raises(InputError, match=r"two ways: by \S+dataset\.json.* by \S+dataset\.json"):
        score_folders(
            truth, shutil.copytree(study / "net", study / "runs/unet", dirs_exist_ok=True)
        )
