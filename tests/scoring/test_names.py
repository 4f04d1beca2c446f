"""Scoring sources that each have their own names."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError
from nnunet_organbench.io.dicom.patients import case_name
from nnunet_organbench.scoring.folders import score_folders
from tests import manual
from tests.io.dicom_files import square, write_rtstruct, write_series
from tests.io.samples import LABELS, abdomen, save, save_masks
from tests.io.writers import write_segments
from tests.scoring.studies import score, statuses


def draw(path, **ids):
    """Save a segment for each name, made of those ids of the abdomen."""
    masks = [np.isin(abdomen(), each) for each in ids.values()]
    write_segments(path.with_suffix(".seg.nrrd"), masks, {(n, 1): s for n, s in enumerate(ids)})


def as_masks(path, **ids):
    for name, each in ids.items():
        save(path / f"{name}.nii.gz", np.isin(abdomen(), each).astype(np.uint8))


def dice(scores):
    return dict(zip(scores.cases.organ, scores.cases.dice, strict=True))


@pytest.mark.parametrize("write", [draw, as_masks])
def test_own_names_unions_and_standard_names(tmp_path, write):
    for case in "ab":
        write(tmp_path / "truth" / case, Myelon=1, Lungs=[2, 3], Lung_L=3, BODY=[1, 2, 3])
        write(tmp_path / "other" / case, Cord=1, LtLung=3, RtLung=2, BODY=1)
    names = {
        "reference": {"SpinalCord": "Myelon", "body": []},
        "net": {"Lungs": ["Lung_L", "Lung_R"]},
    }

    scores = score(tmp_path, labels=None, names=names)

    assert dice(scores) == {"spinal_cord": 1, "lungs": 1, "lung_l": 1}
    notes = " ".join(scores.notes)
    assert "Myelon as spinal_cord" in notes and "LtLung plus RtLung as lungs" in notes
    assert "not scored: body." in notes


def test_a_union_of_labels_against_a_segment(tmp_path):
    draw(tmp_path / "truth/a", Nieren=[2, 3], Milz=1)
    save(tmp_path / "other/a.nii.gz", abdomen())
    names = {"Nieren": ["Kidney_L", "Kidney_R"], "reference": {"Spleen": "Milz"}}
    assert dice(score(tmp_path, names=names)) == {"spleen": 1, "nieren": 1}


def test_renaming_label_maps_can_swap_and_drop_organs(study):
    names = {"net": {"Kidney_L": "Kidney_R", "Kidney_R": "Kidney_L", "spleen": []}}
    assert dice(score(study, "net", names=names)) == {"right_kidney": 0, "left_kidney": 0}
    with pytest.raises(InputError, match="nothing to rename"):
        score(study, "net", names=names, labels=None)


def test_not_offered_is_listed_and_omitted_is_missed(tmp_path):
    for case in "ab":
        draw(tmp_path / "truth" / case, GTV=1, Cord=2, Heart=3)
        draw(tmp_path / "full" / case, GTV=1, Cord=2, Heart=3)
    draw(tmp_path / "other/a", SpinalCord=2, Heart=3)
    draw(tmp_path / "other/b", SpinalCord=2)
    models = {name: tmp_path / name for name in ("other", "full")}

    scores = score_folders(tmp_path / "truth", models)

    assert set(scores.cases.organ) == {"cord", "heart"}
    missed = scores.cases.query("status == 'missed'")
    assert missed[["model", "case", "organ"]].to_numpy().tolist() == [["other", "b", "heart"]]
    (note,) = [note for note in scores.notes if "gtv" in note]
    assert note.startswith("other: not offered")
    assert not any("misnamed" in finding for finding in scores.findings)
    offered = score_folders(tmp_path / "truth", models, names={"other": {"offers": ["GTV"]}})
    assert offered.cases.query("model == 'other' and organ == 'gtv'").dice.tolist() == [0, 0]


def test_in_dicom_not_drawn_not_offered_and_missed_differ(tmp_path):
    own = {n: [(2, square(5 * at, 3, 4))] for at, n in enumerate(["Heart", "Lung_L", "Lung_R"])}
    lungs = {"Lungs": own["Lung_L"] + own["Lung_R"]}
    sets = {
        "whole": (own | {"BODY": own["Heart"]}, lungs | {"Heart": own["Heart"]}),
        "omitted": (own, lungs),
        "undrawn": ({"Lung_L": own["Lung_L"], "Heart": []}, lungs | {"Heart": own["Heart"]}),
    }
    cases = {}
    for case, (truth, predicted) in sets.items():
        images = write_series(tmp_path / "truth" / case)
        write_rtstruct(tmp_path / "truth" / case / "set", images, truth)
        write_rtstruct(tmp_path / "other" / case, images, predicted)
        cases[case_name(images[0].SeriesInstanceUID)] = case
    names = {"reference": {"Lungs": ["Lung_L", "Lung_R"]}}

    def found(**options):
        scores = score(tmp_path, labels=None, names=names, **options)
        rows = scores.cases.dropna(subset="dice").itertuples()
        return {(cases[row.case], row.organ): row.dice for row in rows}, " ".join(scores.notes)

    scored, notes = found()

    expected = {("whole", "heart"): 1, ("whole", "lungs"): 1}
    assert scored == expected | {("omitted", "heart"): 0, ("omitted", "lungs"): 1}
    assert "heart (1 case) and lungs (1 case)" in notes and "so not scored: body." in notes
    assert found(lesions=["Heart"])[0] == scored | {("undrawn", "heart"): 0}


def test_a_mask_that_no_case_has_is_not_offered(tmp_path):
    for case in "ab":
        save_masks(tmp_path / "truth" / case, abdomen(), LABELS)
        save_masks(tmp_path / "other" / case, abdomen(1), {"spleen": 1, "Kidney_L": 3})
    assert statuses(score(tmp_path, labels=None)) == {"spleen": "found", "left_kidney": "found"}
    with pytest.raises(InputError, match="no mask file for right_kidney"):
        score(tmp_path)


def test_a_cord_is_never_scored_as_the_canal(tmp_path):
    draw(tmp_path / "truth/a", SpinalCord=1, Heart=2)
    draw(tmp_path / "other/a", SpinalCanal=1, SpinalCord_PRV=1, Heart=2)
    assert dice(score(tmp_path, labels=None)) == {"heart": 1}


def test_two_names_of_one_organ_stop_only_if_it_is_scored(tmp_path):
    draw(tmp_path / "truth/a", Cord=1, SpinalCord=2, Heart=3)
    draw(tmp_path / "other/a", Heart=3)
    assert dice(score(tmp_path, labels=None)) == {"heart": 1}
    draw(tmp_path / "other/a", spinal_cord=1)
    with pytest.raises(InputError, match=r"Cord and SpinalCord.*--names"):
        score(tmp_path, labels=None)
    names = {"reference": {"SpinalCord": "Cord"}}
    assert dice(score(tmp_path, labels=None, names=names)) == {"spinal_cord": 1}


def test_one_kidney_of_a_clinic_is_not_scored_against_both_of_a_model(tmp_path):
    left, right = [(2, square(0, 3, 4))], [(2, square(6, 3, 4))]
    for case, truth in {"both": {"Kidney_R": right}, "one": {}}.items():
        images = write_series(tmp_path / "truth" / case)
        write_rtstruct(tmp_path / "truth" / case / "set", images, truth | {"Kidney_L": left})
        write_rtstruct(tmp_path / "other" / case, images, {"Kidneys": left + right})

    assert score(tmp_path, labels=None).cases.dice.dropna().tolist() == [1]


def test_a_mistyped_name_and_half_a_union_are_named(tmp_path):
    draw(tmp_path / "truth/a", Lung_L=3, Lung_R=2, Myelon=1)
    draw(tmp_path / "truth/b", Lung_L=3, Myelon=1)
    for case in "ab":
        draw(tmp_path / "other" / case, Lungs=[2, 3], Cord=1)
    names = {"reference": {"Lungs": ["Lung_L", "Lung_R"], "Cord": "Myleon"}, "nett": {"a": "b"}}

    scores = score(tmp_path, labels=None, names=names)

    findings = " ".join(scores.findings)
    assert "Myleon (did you mean Myelon?)" in findings
    assert "Lungs lacks one of its parts in b" in findings
    assert any("no source of this run: nett" in note for note in scores.notes)


def test_another_file_of_names_scores_again(tmp_path):
    draw(tmp_path / "truth/a", x=1, y=2)
    draw(tmp_path / "other/a", Cord=1)
    for name, expected in (("x", 1), ("y", 0)):
        scores = score(tmp_path, labels=None, names={"Cord": name}, cache=tmp_path / "cache")
        assert dice(scores) == {"cord": expected}


def test_the_manuals_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("names.toml").write_text(*manual.blocks("docs/names.md", "toml"))
    for case, cord in (("p", "Myelon"), ("q", "RM")):
        draw(tmp_path / "clinic" / case, **{cord: 1}, Lungs=[2, 3], BODY=1)
        draw(tmp_path / "a" / case, SpinalCord=1, Lung_L=3, Lung_R=2)
        draw(tmp_path / "b" / case, SpinalCord=1, Lungs=[2, 3])

    (line,) = manual.commands("docs/names.md")
    manual.run(f"{line} --no-report")

    assert pd.read_csv("results/cases.csv").dice.tolist() == [1] * 8
    printed = " ".join("".join(capsys.readouterr()).split())
    assert all(line in printed for line in manual.blocks("docs/names.md", "text")[0].splitlines())
