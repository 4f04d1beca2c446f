"""TG-263's names, and the file of `--names`."""

import tomllib
from itertools import combinations

import pytest

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.labels import canonical_name, load_label_set, organ_key
from nnunet_organbench.io.naming.name_map import load_name_map
from tests.manual import ROOT

TABLE = tomllib.loads((ROOT / "evaluation/tg263.toml").read_text())


@pytest.mark.parametrize(
    "names",
    [
        ("A_Aorta", "aorta", "AORTA"),
        ("Glnd_Adrenal_L", "left adrenal gland", "adrenal_gland_left", "LAG"),
        ("OpticNrv_L", "Lt optic nerve", "OpticNerve_L", "OPTICNRV_L", "optic_nerve_left"),
        ("SpinalCord", "spinal cord", "Cord", "SPINALCORD", "spinal_cord"),
        ("V_Venacava_I", "IVC", "inferior_vena_cava", "postcava"),
        ("Parotid_R", "RParotid", "rt parotid", "parotid_gland_right", "ParotidR"),
        ("Brainstem", "BrainStem", "brain-stem"),
        ("Femur_Head_L", "FemoralHead_L", "Lt Fem Head"),
        ("Bag_Bowel", "BowelBag"),
    ],
)
def test_spellings_match(names):
    assert len({*map(organ_key, names)}) == 1


@pytest.mark.parametrize(
    "names",
    [
        ("SpinalCord", "SpinalCanal", "SpinalCord_PRV", "SpinalCord_05", "Cord+5", "Cord +"),
        ("Bowel", "Bowel_Small", "Bowel_Large", "Bag_Bowel", "Colon", "Colon_Sigmoid"),
        ("Brainstem", "Brainstem_PRV", "Brainstem_PRV03", "Brainstem+3", "Brainstem+"),
        ("Brain", "Brain~", "Brainstem"),
        ("Lung_L", "Lung_R", "Lungs", "Lung~_L", "Lungs-GTV"),
        ("Femur_Head_L", "femur_left"),
        ("V_Portal", "portal_vein_and_splenic_vein"),
    ],
)
def test_different_structures_never_match(names):
    assert len({*map(organ_key, names)}) == len(names)


def test_no_spelling_leads_to_two_standard_names():
    groups = [[name, *others] for name, others in TABLE["single"].items()]
    for side in "LR":
        groups += [[f"{n}_{side}" for n in (name, *more)] for name, more in TABLE["paired"].items()]
    keys = [{*map(organ_key, names)} for names in groups]
    assert all(len(each) == 1 for each in keys)
    assert not any(one & other for one, other in combinations(keys, 2))


@pytest.mark.parametrize("preset", ["totalsegmentator-v1", "totalsegmentator-v2", "btcv"])
def test_the_organs_of_a_preset_stay_apart(preset):
    organs = load_label_set(preset).organs
    assert len({*map(organ_key, organs)}) == len(organs)


def test_a_structure_keeps_its_own_name():
    names = ["A_Aorta", "Parotid_L", "thyroid_gland", "HPV+"]
    assert [*map(canonical_name, names)] == ["a_aorta", "parotid_l", "thyroid_gland", "hpv"]


@pytest.mark.parametrize(
    ("lines", "given", "expected"),
    [
        ({"Cord": "Myelon"}, ["MYELON", "Liver"], {"Cord": (0,), "Liver": (1,)}),
        ({"Cord": "Myelon"}, ["SpinalCord"], {"SpinalCord": (0,)}),
        ({"SpinalCord": "Cord"}, ["SpinalCord", "Cord"], {"SpinalCord": (1,)}),
        ({"PTV": "PTV+5"}, ["PTV-5", "PTV+5"], {"PTV-5": (0,), "PTV": (1,)}),
        ({"a": "b", "b": "a"}, ["a", "b"], {"b": (0,), "a": (1,)}),
        ({"ab": ["a", "b"]}, ["a", "b"], {"a": (0,), "b": (1,), "ab": (0, 1)}),
        ({"ab": ["a", "b"]}, ["b"], {"b": (0,), "ab": (0,)}),
        ({"body": []}, ["BODY", "a"], {"a": (1,)}),
        (
            {"x": "a", "Reference": {"X": "b"}, "net": {"y": "a"}},
            ["a", "b"],
            {"a": (0,), "X": (1,)},
        ),
    ],
)
def test_renaming(lines, given, expected):
    assert dict(load_name_map(lines).of("reference").apply(given, "here")) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no names"),
        ("liver = 6", "ids belong in --labels"),
        ('[net]\nliver = ["a", ""]', r"\[net\]: liver"),
        ('[unet.v2]\nliver = "a"', "a dot in quotes"),
        ('Cord = "a"\nSpinalCord = "b"', "are one organ"),
        ('offers = ["a"]', "belongs to one model"),
        ("liver = Leber", "in quotes"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, cause):
    (tmp_path / "names.toml").write_text(text)
    with pytest.raises(InputError, match=rf"names\.toml.*{cause}"):
        load_name_map(tmp_path / "names.toml")
