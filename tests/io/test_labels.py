import json

import pytest

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.labels import canonical_name, load_label_set, match_organs
from tests.io.samples import save_json


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("arota", "aorta"),
        ("Gall Bladder", "gallbladder"),
        ("prostate/uterus", "prostate_uterus"),
        ("prostate_and_uterus", "prostate_uterus"),
        ("kidney_right", "right_kidney"),
        ("Kidney_L", "left_kidney"),
        ("RightAdrenalGland", "right_adrenal_gland"),
        (" urinary-bladder ", "bladder"),
        ("Hepatic Vessel", "hepatic_vessel"),
        ("Schädel", "schädel"),
    ],
)
def test_spellings_have_one_name(spelling, name):
    assert canonical_name(spelling) == name


@pytest.mark.parametrize(
    ("preset", "size", "liver", "left_kidney"),
    [
        ("amos", 15, 6, 3),
        ("btcv", 13, 6, 3),
        ("FLARE22", 13, 1, 13),
        ("totalsegmentator-v1", 104, 5, 3),
        ("totalsegmentator-v2", 117, 5, 3),
    ],
)
def test_presets(preset, size, liver, left_kidney):
    labels = load_label_set(preset)
    assert labels.ids == set(range(1, size + 1))
    assert (labels.organs["liver"], labels.organs["left_kidney"]) == ((liver,), (left_kidney,))


def test_presets_equal_the_data_sets_own_tables(shared):
    for path in (shared / "data/amos").glob("dataset_*.json"):
        assert [*load_label_set(path).organs.items()] == [*load_label_set("amos").organs.items()]
    for version in ("v1", "v2"):
        own = load_label_set(shared / f"data/totalsegmentator/class_map_{version}.json")
        assert own.organs == load_label_set(f"totalsegmentator-{version}").organs


def test_a_cyst_counts_as_its_kidney_only_beside_a_set_without_cysts():
    amos, v2 = load_label_set("amos"), load_label_set("totalsegmentator-v2")
    _, members = match_organs([amos, v2])
    assert [*members] == [*amos.organs]
    assert members["left_kidney"] == ("left_kidney", "left_kidney_cyst")
    assert members["prostate_uterus"] == ("prostate",)
    assert match_organs([v2, v2])[0]["left_kidney"] == ("left_kidney",)
    # Every model is scored on the same kidney, even one that has cysts.
    assert match_organs([v2, v2, amos])[1]["left_kidney"] == members["left_kidney"]


def test_a_cyst_alone_is_no_kidney_and_two_kidneys_are_one():
    amos = load_label_set("amos")
    assert match_organs([amos, load_label_set({"kidney_cyst_left": 1})]) == [{}, {}]
    both, _ = match_organs([amos, load_label_set({"kidney": 1, "tumor": 2})])
    assert both == {"kidney": ("right_kidney", "left_kidney")}


def test_regions_and_the_ignore_label(tmp_path):
    labels = {"background": 0, "whole tumor": [1, 2, 3], "core": [2, 3], "ignore": 4}
    loaded = load_label_set(save_json(tmp_path / "dataset.json", {"labels": labels}))
    assert (loaded.organs, loaded.ignore) == ({"whole_tumor": (1, 2, 3), "core": (2, 3)}, 4)


def test_every_form_of_a_label_set_gives_the_same_organs(tmp_path):
    (tmp_path / "own.toml").write_text('[organs]\n"Kidneys" = [2, 3]\nliver = 300\n')
    (tmp_path / "bom.json").write_text(json.dumps({"kidney": [2, 3], "Liver": "300"}), "utf-8-sig")
    by_id = {0: "background", 2: "kidney", 3: "kidney", 300: "liver"}
    for form in (
        tmp_path / "own.toml",
        tmp_path / "bom.json",
        by_id,
        {"kidney": (2, 3), "liver": 300},
    ):
        assert load_label_set(form).organs == {"kidney": (2, 3), "liver": (300,)}


def test_labels_that_differ_only_in_spelling_stay_apart():
    labels = load_label_set({"HPV+": 1, "HPV-": 2, "zone 1 2": 3, "zone 2 1": 4})
    one, _ = match_organs([labels, labels])
    assert [labels.organs[member] for (member,) in one.values()] == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([], "no table"),
        ({"labels": {"liver": -1}}, "liver"),
        ({"labels": {"background": 0}}, "no organ"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"dataset\.json.*{cause}"):
        load_label_set(save_json(tmp_path / "dataset.json", content))


def test_a_mistyped_preset_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'amos'"):
        load_label_set("amso")
