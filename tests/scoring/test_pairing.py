"""Which files are cases, masks, images or the truth, and `--cases`, which says it outright."""

import os
import shutil
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError, evaluate
from nnunet_organbench.cli.main import main
from nnunet_organbench.io.readers.formats import READERS
from nnunet_organbench.io.readers.segmentation import Segmentation, stored_layout
from nnunet_organbench.metrics.runs import encode
from nnunet_organbench.scoring.folders import score_folders
from tests.io.samples import LABELS, abdomen, save, save_masks
from tests.scoring.studies import SHIFTS, assert_same_as_net, score, statuses

CT = abdomen().astype("i2") * 90 - 1000
MR = np.random.default_rng(0).integers(200, size=CT.shape, dtype="u1") * (abdomen(3) > 0)


def write(folder, files, cases=SHIFTS):
    """`files` has a name's pattern, and an array or else None for the model's own map."""
    for name, values in files.items():
        for case in cases:
            content = abdomen(SHIFTS.get(case, 1)) if values is None else values
            save(folder / f"{name.replace('{}', case)}.nii", content)


@pytest.mark.parametrize(
    "files",
    [
        {"{}_pred": None, "{}_gt": abdomen()},
        {"{}": None, "{}_gt": abdomen(), "{}_image": CT},
        {"pred_{}": None, "label_{}": abdomen(), "img_{}": MR},
        {"{}_unet": None, "{}_ground_truth": abdomen()},
        {"{}_seg": None, "{}": CT},
        {"{}_0000": None, "{}_0000_gt": abdomen()},
        {"{}": None, "{}_uncertainty": MR / 200},
        {"{}/prediction": None, "{}/label": abdomen(), "{}/image": CT},
        {"{}/{}_unet": None, "{}/{}_gt": abdomen()},
        {"{}/seg": None, "{}/t1": MR, "{}/Abdomen 5.0 B30f": CT},
    ],
)
def test_the_truth_and_images_beside_predictions_are_passed_over(study, files):
    write(study / "other", files)
    assert_same_as_net(study)
    assert "passed over" in score(study).notes[0]
    (study / "other" / f"{next(iter(files)).replace('{}', 'b')}.nii").unlink()
    with pytest.raises(InputError, match="lacks 1 case: b"):
        score(study)


@pytest.mark.parametrize(
    ("one", "other"),
    [("{}", "{}_pred"), ("{}_best", "{}_final"), ("{}_label", "{}_unet"), ("{}/label", "{}/{}_x")],
)
@pytest.mark.parametrize("cases", ["abc", "a"])
def test_two_files_for_a_prediction_are_both_shown(study, one, other, cases):
    write(study / "other", {one: abdomen()})
    write(study / "other", {other: None}, cases)
    with pytest.raises(InputError, match=r"two ways.*--cases") as raised:
        score(study)
    assert all(f"/{name.replace('{}', 'a')}.nii" in str(raised.value) for name in (one, other))


def test_the_truth_beside_a_models_masks_is_never_taken_for_them(study):
    for case in SHIFTS:
        save_masks(study / "other" / case, abdomen(), {f"{n}_gt": i for n, i in LABELS.items()})
        save_masks(study / "other" / case, abdomen(1), {"spleen_pred": 1})
        save_masks(study / "more" / case / "segmentations", abdomen(), LABELS)
        save(study / "more" / case / "pred.nii", abdomen(1))
        save_masks(study / "plain" / case, abdomen(1), {f"{n}_mask": i for n, i in LABELS.items()})
    for model, cause in (("other", "no mask file for spleen"), ("more", "two ways")):
        with pytest.raises(InputError, match=cause):
            score(study, model)
    assert set(statuses(score(study, "plain")).values()) == {"found"}


def test_one_stray_beside_exact_names_is_only_noted(study):
    save(study / "net/a_old.nii", abdomen())
    assert "not scored: a_old" in score(study, "net").notes[0]


def test_a_copy_of_the_truth_or_a_link_to_it_is_a_finding(study):
    shutil.copytree(study / "truth", study / "other")
    assert "equals the reference in every voxel of 3 cases" in score(study).findings[0]
    (study / "net/c.nii.gz").unlink()
    (study / "net/c.nii.gz").symlink_to(study / "truth/c.nii.gz")
    assert "of 1 case (c)" in score(study, "net").findings[0]


@pytest.mark.parametrize(
    ("files", "predicted"),
    [
        ({"segmentation-{}": abdomen(), "volume-{}": CT}, "volume-{}"),
        ({"label{}": abdomen(), "img{}": abdomen() * 50}, "img{}_seg"),
        ({"Case{}_segmentation": abdomen(), "Case{}": MR}, "Case{}"),
        ({"c{}": abdomen(), "c{}_0000": MR, "c{}_0001": CT}, "c{}"),
        ({"c{}_gt": abdomen(), "c{}_pred": abdomen(3), "c{}_flair": MR}, "c{}"),
        ({"p{}/p{}_frame01_gt": abdomen(), "p{}/p{}_frame01": MR}, "p{}_frame01"),
        ({"p{}/p{}_f{}_gt": abdomen(), "p{}/p{}_4d": np.stack([CT, CT], -1)}, "p{}_f{}"),
        ({"p{}/p{}_ED_gt": abdomen(), "p{}/p{}_ES_gt": abdomen()}, "p{}_ED p{}_ES"),
        ({"p{}/truth": abdomen(), "p{}/data": CT}, "p{}"),
    ],
)
def test_images_beside_the_reference_are_not_cases(tmp_path, files, predicted):
    write(tmp_path / "truth", files, ["01", "02"])
    write(tmp_path / "other", dict.fromkeys(predicted.split()), ["01", "02"])
    write(tmp_path / "truth", {k: v for k, v in files.items() if v is CT or v is MR}, ["03"])
    cases = score(tmp_path).cases
    assert cases.case.nunique() == 2 * len(predicted.split())
    assert cases.groupby("organ").dice.nunique().eq(1).all()
    assert 0 < cases.dice.min() <= cases.dice.max() < 1


def test_one_folder_may_be_both_the_reference_and_the_model(study):
    write(study / "both", {"{}_pred": None, "{}_gt": abdomen()})
    found = score_folders(study / "both", study / "both").cases
    assert found.dice.tolist() == score(study, "net").cases.dice.tolist()


def test_two_files_for_a_reference_are_both_shown(study):
    write(study / "truth", {"{}_seg": None})
    with pytest.raises(InputError, match=r"reference may be .*/a\.nii\.gz, or .*/a_seg\.nii"):
        score(study, "net")


@pytest.mark.parametrize("usual", ["maps", "masks"])
def test_one_odd_folder_is_named_alone(study, usual):
    for case in "abc":
        if (case == "b") == (usual == "maps"):
            save_masks(study / "other" / case, abdomen(), LABELS)
        else:
            save(study / "other" / case / "label.nii", abdomen())
    with pytest.raises(InputError, match=r"^\S*other/b seems to hold [^\n]*$"):
        score(study)


def test_one_odd_mask_is_named_alone(tmp_path):
    for side in ("truth", "other"):
        for case in "abc":
            save_masks(tmp_path / side / case, abdomen(), LABELS)
    (tmp_path / "truth/b/spleen.nii.gz").rename(tmp_path / "truth/b/splen.nii.gz")
    with pytest.raises(InputError, match=r"^\S*truth/b/splen.nii.gz is the only [^\n]*$"):
        score(tmp_path, labels=None)


@pytest.mark.parametrize(
    "names",
    [
        ("skeletal_muscle", "subcutaneous_fat", "torso_fat"),
        ("Leber", "Milz", "Niere"),
        ("liver_segment_1", "liver_segment_2", "liver_segment_3"),
        ("vertebrae_L1", "vertebrae_L2", "vertebrae_L3"),
    ],
)
@pytest.mark.parametrize("place", ["", "p1", "p1/p1_"])
def test_one_cases_masks_are_not_cases(tmp_path, names, place):
    for side, shift in (("truth", 0), ("other", 1)):
        for label, name in enumerate(names, 1):
            path = f"{place}{name}" if place.endswith("_") else f"{place}/{name}"
            save(tmp_path / f"{side}/{path}.nii", (abdomen(shift) == label).astype("u1"))
    scores = score(tmp_path, labels=None)
    assert scores.cases.organ.tolist() == [name.lower() for name in names]


@pytest.mark.parametrize("names", [("liver_1", "liver_2"), ("Smith", "Jones"), ("s01", "s02")])
def test_cases_with_one_organ_on_one_grid_are_not_masks(tmp_path, names):
    for side, shift in (("truth", 0), ("other", 1)):
        for name in names:
            save(tmp_path / side / f"{name}.nii", (abdomen(shift) == 1).astype("u1"))
    assert sorted(score(tmp_path, labels=None).cases.case) == sorted(names)


def test_the_run_says_how_it_read_its_inputs(study, capsys):
    for case in SHIFTS:
        save_masks(study / "masks" / case, abdomen(1), LABELS)
    models = [f"{name}={study / 'net'}" for name in "xy"] + [str(study / "masks")]
    assert main(["evaluate", str(study / "truth"), "--reference-labels", "amos", *models]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for line in (
        "The reference: 3 cases (a label map for each case). Organs are named by "
        "--reference-labels amos.",
        "x, y: 3 cases (a label map for each case). Organs are named by the label set of the "
        "reference (amos).",
        "masks: 3 cases (a folder of masks for each case). Organs are named by the masks' names.",
    ):
        assert line in printed


@pytest.fixture
def listed(study):
    """The lines of a list of the study's files, and the path to save them under."""
    sources = {"Reference": "truth", "net": "net"}
    rows = [f"{c},{s},{folder}/{c}.nii.gz," for s, folder in sources.items() for c in SHIFTS]
    return ["case,source,path,organ", *rows], study / "list.csv"


def test_a_list_of_cases_serves_the_command_and_python(study, listed):
    lines, path = listed
    save_masks(study / "b masks", abdomen(1), {"x": 1, "y": 2, "z": 3})
    lines[5:6] = [
        f"B,Net,b masks\\{f}.nii.gz,{o}" for f, o in zip("xyz", [*LABELS][1:], strict=True)
    ]
    save(study / "ct.nii", CT)
    path.write_text("\r\n".join([*lines, "a,image,ct.nii,"]).replace(",", ";"))
    (study / "labels.toml").write_text("[organs]\nspleen = 1\nright_kidney = 2\nleft_kidney = 3")

    results = evaluate(cases=path, labels=LABELS)
    options = ["--labels", str(study / "labels.toml"), "--no-report", "-o", str(study / "out")]

    pd.testing.assert_frame_equal(results.cases, score(study, "net").cases)
    assert results.scores.read_case("a").image_parts([np.s_[:1, :1, :1]])[0].item() == -1000
    assert main(["evaluate", "--cases", str(path), *options]) == 0
    assert pd.read_csv(study / "out/cases.csv").dice.tolist() == pytest.approx(results.cases.dice)
    with pytest.raises(InputError, match="either the reference and the predictions, or --cases"):
        evaluate(study / "truth", study / "net", cases=path)


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("c,net,net/gone.nii,", r"line 7: path is 'net/gone\.nii', but .* does not exist"),
        ("c,net,truth/c.nii.gz,", "line 7: path .* as on line 4"),
        ("b,net,net/c.nii.gz,", "line 7: case is 'b', as on line 6"),
        ("b,net,net/c.nii.gz,liver", "line 6: organ is ''"),
        ("c,net,net/c.nii.gz,liver", "no mask file for spleen"),
        ("c,net,list.csv,", "in no format that we read"),
        ("", r"net in .*list\.csv lacks 1 case: c"),
    ],
)
def test_a_faulty_list_names_its_line(listed, last, cause):
    lines, path = listed
    path.write_text("\n".join([*lines[:-1], last]))
    with pytest.raises(InputError, match=cause):
        evaluate(cases=path, labels=LABELS)


def test_a_name_that_is_not_text_is_refused(study):
    for name in (b"other/M\xfcller.nrrd", b"M\xfcller/a.nii.gz"):
        path = study / os.fsdecode(name)
        path.parent.mkdir()
        shutil.copy(study / "net/a.nii.gz", path)
        with pytest.raises(InputError, match=r"M\?ller.* is not UTF-8"):
            score_folders(path.parent, path.parent)


def test_what_only_looks_like_a_file_is_named(study):
    os.mkfifo(study / "net/d.nii")
    (study / "net/e.nii").symlink_to(study / "net/e.nii")
    (study / "net/f.nii").symlink_to(study / "gone.nii")
    write(study / "net", {"g": np.arange(CT.size, dtype="u2").reshape(CT.shape)})
    write(study / "truth", {"{}": abdomen()}, "defg")
    with pytest.raises(InputError, match=r"(?s)4 faults.*d\.nii.*e\.nii.*f\.nii.*g\.nii.*an image"):
        score(study, "net")


def test_a_new_format_is_one_reader_and_one_line(study, monkeypatch):
    """Like DICOM's structure sets, these files have names and no grid of their own."""

    @dataclass(frozen=True, kw_only=True)
    class Outlines(Segmentation):
        def check(self, grid):
            pass

        def read(self, grid):
            layout = stored_layout(grid.shape, grid.turn_to(grid))
            labels = abdomen(int(self.path.read_text())).ravel("F")
            return encode([labels], lambda ids: ids, layout)

    def open_outlines(path):
        names = {label: (name,) for name, label in LABELS.items() if label}
        return Outlines(path=path, files=(path,), segments=names)

    monkeypatch.setitem(READERS, ".outlines", open_outlines)
    (study / "other").mkdir()
    for case, shift in SHIFTS.items():
        (study / f"other/{case}.outlines").write_text(str(shift))
    assert_same_as_net(study)
    assert set(statuses(score(study)).values()) == {"found"}
