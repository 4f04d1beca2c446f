"""`evaluate` on DICOM exports: pairing, refusals and privacy."""

import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError, evaluate
from nnunet_organbench.cli.main import main
from nnunet_organbench.io.dicom.finding import find_dicom
from nnunet_organbench.io.privacy import Key
from tests import manual
from tests.io.dicom_files import BORN, ID, NAME, square, write_rtstruct, write_seg, write_series

PATIENTS = [(NAME, ID), ("Varnhagen^Ottoline", "MRN5520817")]
SECRETS = [BORN, *(w for name, number in PATIENTS for w in (*name.split("^"), number, number[3:]))]
# By patient. Each vendor's liver is the clinic's 8 × 8 square, moved by 2 or 4 columns.
DICE = [0.75, 0.5]


def contours(shift=0):
    return {
        "Liver": [(level, square(3 + shift, 4, 8)) for level in (1, 2, 3)],
        "Spleen": [(level, square(16, 12, 4)) for level in (2, 3)],
    }


def masks(shift=0):
    liver, spleen = np.zeros((2, 24, 20, 6), bool)
    liver[3 + shift : 11 + shift, 4:12, 1:4] = spleen[16:20, 12:16, 2:4] = True
    return {"Liver": liver, "Spleen": spleen}


def write_map(path, grid, shift):
    """Save in another orientation than the series', as most tools do."""
    liver, spleen = masks(shift).values()
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image((liver + 2 * spleen).astype(np.uint8), grid.affine)
    nib.save(nib.as_closest_canonical(image), path)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    root, scans = tmp_path_factory.mktemp("export"), []
    for place, (name, number) in enumerate(PATIENTS):
        folder, shift = f"{name} {BORN}", 2 + 2 * place
        images = write_series(root / "ct" / folder, PatientName=name, PatientID=number)
        own = {**contours(), f"PTV {name.partition('^')[0]}": [(0, square(1, 1, 3))] * 2}
        write_rtstruct(root / "clinic" / folder / f"plan/RS.{number}.dcm", images, own)
        doubled = contours(shift) | {
            "Spleen": contours()["Spleen"] * 2,
            "Iso": [(1, [(1, 1)], "POINT")],
        }
        # The names of these files point to the other patient.
        write_rtstruct(root / "a" / PATIENTS[1 - place][1], images, doubled)
        write_seg(root / "b" / folder / "seg", images, masks(shift))
        (series,) = find_dicom(root / "ct" / folder).series.values()
        write_map(root / f"maps/{name}_{number}_pred.nii.gz", series.grid, shift)
        scans.append((images, series))
    return root, scans


@pytest.fixture
def scans(exported, tmp_path, monkeypatch):
    shutil.copytree(exported[0], tmp_path / "Quixley study")
    monkeypatch.chdir(tmp_path / "Quixley study")
    return exported[1]


LABELS = {"liver": 1, "spleen": 2}


def livers(results, scans):
    rows = results.cases[results.cases["organ"] == "liver"]
    dice = rows.pivot(index="case", columns="model", values="dice")
    return dice.loc[[series.name for _, series in scans]].to_dict("list")


def secrets_in(content):
    content = content.encode() if isinstance(content, str) else content
    return [secret for secret in SECRETS if secret.lower().encode() in content.lower()]


def refusal(*arguments, **options):
    with pytest.raises(InputError) as caught:
        evaluate(*arguments, **options)
    assert not secrets_in(str(caught.value))
    return str(caught.value)


def test_a_clinics_export_is_scored_and_nothing_shareable_names_a_patient(scans, tmp_path, capsys):
    (tmp_path / "Quixley.toml").write_text("[organs]\nliver = 1\nspleen = 2\n")
    command = ["evaluate", "clinic", "vendorA=a", "vendorB=b", "maps", "--images", "ct"]
    command += ["--labels", "../Quixley.toml", "-o", str(tmp_path / "out")]
    assert main(command) == 0
    printed = "".join(capsys.readouterr())
    table = pd.read_csv(tmp_path / "out/cases.csv").set_index(["organ", "model", "case"])["dice"]
    key = (tmp_path / "out.private-key.csv").read_bytes()

    for model in ("vendorA", "vendorB", "maps"):
        assert [table["liver", model, series.name] for _, series in scans] == DICE
    assert "the same contour twice" in printed
    assert not secrets_in(printed)
    written = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not [
        (p, found)
        for p in written
        if (found := secrets_in(bytes(p)[len(bytes(tmp_path)) :] + p.read_bytes()))
    ]
    assert [*(tmp_path / "out/figures").glob("worst-*.png")]
    assert "There is no image of this case" not in (tmp_path / "out/report.html").read_text()
    rows = pd.read_csv(tmp_path / "out.private-key.csv").set_index("name")
    assert [rows.loc[series.name, "patient_id"] for _, series in scans] == [p[1] for p in PATIENTS]

    assert main(command) == 0  # from the cache
    assert "the same contour twice" in "".join(capsys.readouterr())
    assert (tmp_path / "out.private-key.csv").read_bytes() == key


def test_the_manual_runs_as_shown(scans):
    shutil.move("maps", "nifti")
    for line in manual.commands("docs/dicom.md"):
        manual.run(f"{line} --no-report")
    (python,) = manual.blocks("docs/dicom.md", "python")
    names = {}
    exec(python.replace('out="results"', 'out="results", report=False'), names)

    assert livers(names["results"], scans) == {"vendorA": DICE, "vendorB": DICE}
    assert Path("results.private-key.csv").stat().st_mode & 0o077 == 0


def test_overlays_show_the_series_own_pixels(scans):
    series = scans[0][1]
    maps = evaluate("clinic", "a", images="ct").scores.read_case(series.name)
    (part,) = maps.image_parts([np.s_[0:24, 0:20, 2:3]])

    assert np.array_equal(part, series.pixels()[::-1, ::-1, 2:3])


def test_images_may_lie_among_the_sets_and_a_source_within_another(scans):
    for folder in ("ct", "a"):
        shutil.move(folder, "clinic")

    assert livers(evaluate("clinic", {"a": "clinic/a"}), scans) == {"a": DICE}


def test_scoring_reads_no_pixel(scans, tmp_path):
    for path in filter(lambda path: path.is_file(), (tmp_path / "Quixley study/ct").rglob("*")):
        path.write_bytes(path.read_bytes()[:-900])

    assert livers(evaluate("clinic", "a", images="ct"), scans) == {"a": DICE}


def test_damaged_pixels_stop_the_overlays_and_name_no_patient(scans, tmp_path):
    for path in Path("ct").glob("*/*"):
        path.write_bytes(path.read_bytes()[:-900])

    assert "cannot be read" in refusal("clinic", "a", tmp_path / "out", images="ct")


def test_a_model_is_not_named_after_one_patients_path(scans):
    results = evaluate(f"clinic/{NAME} {BORN}", [f"b/{NAME} {BORN}"], images="ct")

    assert livers(results, scans[:1]) == {"model_1": DICE[:1]}


def test_a_reference_of_label_maps_is_paired_with_structure_sets(scans, tmp_path):
    for _, series in scans:
        write_map(tmp_path / f"truth/{series.name}.nii.gz", series.grid, 0)

    for images in ("ct", None):
        results = evaluate(tmp_path / "truth", "a", reference_labels=LABELS, images=images)
        assert livers(results, scans) == {"a": DICE}


def test_label_maps_go_by_grid_only_where_that_tells_the_scans_apart(scans, tmp_path):
    write_map(tmp_path / "flat/x.nii.gz", scans[0][1].grid, 2)
    options = {"images": "ct", "labels": LABELS, "only_predicted": True}
    assert "may belong to case_" in refusal("clinic", {"m": tmp_path / "flat"}, **options)

    images = write_series("ct/third", origin=(0, 0, 0), PatientID="MRN3")
    write_rtstruct("clinic/third", images, contours())
    (series,) = find_dicom(tmp_path / "Quixley study/ct/third").series.values()
    write_map(tmp_path / "flat/x.nii.gz", series.grid, 4)
    results = evaluate("clinic", {"m": tmp_path / "flat"}, **options)
    assert livers(results, [(images, series)]) == {"m": [0.5]}
    assert "by their grids" in results.scores.reading[1]


def test_one_source_may_mix_sets_and_label_maps_but_not_pass_off_the_reference(scans):
    next(Path("maps").glob(f"*{ID}*")).unlink()
    shutil.copy(f"a/{PATIENTS[1][1]}", "maps/set")
    options = {"images": "ct", "labels": LABELS}
    assert livers(evaluate("clinic", {"m": "maps"}, **options), scans) == {"m": DICE}

    shutil.copy(f"clinic/{NAME} {BORN}/plan/RS.{ID}.dcm", "maps/set")
    assert f"m lacks 1 case: {scans[0][1].name}" in refusal("clinic", {"m": "maps"}, **options)


def test_images_of_another_format_serve_as_the_grid(scans):
    for (_, series), (_, number) in zip(scans, PATIENTS, strict=True):
        Path("nifti").mkdir(exist_ok=True)
        image = nib.Nifti1Image(series.pixels(), series.grid.affine)
        nib.save(image.as_reoriented([[2, -1], [0, 1], [1, -1]]), f"nifti/{number}_0000.nii.gz")

    assert livers(evaluate("clinic", ["a", "b"], images="nifti"), scans) == {"a": DICE, "b": DICE}


def test_segs_need_no_images_but_contours_do(scans):
    write_seg("truth/1", scans[0][0], masks())
    write_seg("truth/2", scans[1][0], masks())
    results = evaluate("truth", "b")

    assert livers(results, scans) == {"b": DICE}
    assert any("no DICOM images" in note for note in results.notes)
    assert "Give the folder of those with --images" in refusal("clinic", "b")


def test_several_sets_on_one_scan_are_listed_and_the_key_names_them(scans, tmp_path):
    shutil.copy(f"a/{ID}", "a/copy")
    assert livers(evaluate("clinic", "a", images="ct"), scans) == {"a": DICE}

    write_rtstruct(f"a/{NAME} edited", scans[0][0], contours())
    message = refusal("clinic", "a", tmp_path / "out", images="ct")
    key = pd.read_csv(tmp_path / "out.private-key.csv").set_index("path")["name"]
    assert f"{scans[0][1].name} has 2 structure sets" in message
    assert key[str(tmp_path / f"Quixley study/a/{NAME} edited")] in message


def test_a_set_with_a_stale_series_goes_by_its_frame_unless_two_series_share_that(scans):
    same = {key: scans[0][0][0].get(key) for key in ("FrameOfReferenceUID", "PatientID")}
    write_rtstruct(f"a/{PATIENTS[1][1]}", write_series("lost", **same), contours(2))
    results = evaluate("clinic", "a", images="ct")
    assert livers(results, scans) == {"a": DICE}
    assert any("refer to another series" in finding for finding in results.findings)

    write_series("ct/pet", Modality="PT", **same)
    assert "may belong to 2 series" in refusal("clinic", "a", images="ct")


@pytest.mark.parametrize("keeps_series", [True, False])
def test_a_set_in_another_frame_is_refused(scans, keeps_series):
    same = {"SeriesInstanceUID": scans[0][1].uid} if keeps_series else {}
    write_rtstruct(f"a/{PATIENTS[1][1]}", write_series("lost", **same), contours())

    assert "in another frame of reference" in refusal("clinic", "a", images="ct")


def test_a_gap_stops_only_a_run_that_scores_that_case(scans):
    next(iter(find_dicom(Path.cwd() / f"ct/{NAME} {BORN}").series.values())).files[2].unlink()
    message = refusal("clinic", "a", images="ct")
    assert f"{scans[0][1].name} in folder_" in message
    assert "has a gap" in message
    assert "faults" not in message

    results = evaluate("clinic", {"a": f"a/{ID}"}, images="ct")
    assert livers(results, scans[1:]) == {"a": DICE[1:]}


def test_files_that_cannot_be_read_are_never_passed_over_in_silence(scans):
    last = next(iter(find_dicom(Path(f"ct/{NAME} {BORN}")).series.values())).files[-1]
    last.write_bytes(last.read_bytes()[:700])
    Path(f"ct/{NAME}.dcm").symlink_to("lost")
    findings = " ".join(evaluate("clinic", "a", images="ct").findings)

    assert "passed over 2 damaged files" in findings
    assert not secrets_in(findings)


@pytest.mark.parametrize("name", [f"a/{ID}", f"clinic/{NAME} {BORN}/plan/RS.{ID}.dcm"])
def test_a_damaged_set_is_named_as_the_cause(scans, name):
    path = Path(name)
    whole = path.read_bytes()
    for size in (700, 1200, len(whole) - 100):
        path.write_bytes(whole[:size])
        assert "cannot be read" in refusal("clinic", "a", images="ct")


def test_listed_cases_keep_their_names_unless_those_name_the_patient(scans):
    rows = [
        ("first", "reference", f"clinic/{NAME} {BORN}"),
        ("first", "image", f"ct/{NAME} {BORN}"),
        ("first", "a", f"a/{PATIENTS[1][1]}"),
        (PATIENTS[1][1], "reference", f"clinic/{PATIENTS[1][0]} {BORN}"),
        (PATIENTS[1][1], "a", f"a/{ID}"),
    ]
    table = pd.DataFrame(rows, columns=["case", "source", "path"])
    scores = evaluate(cases=table, images="ct").cases
    dice = scores[scores["organ"] == "liver"].set_index("case")["dice"]

    assert (dice["first"], dice.drop("first").tolist()) == (DICE[0], DICE[1:])
    assert not secrets_in(scores.to_csv())
    table.loc[[2, 4], "path"] = table.loc[[4, 2], "path"].to_numpy()
    assert "another frame of reference" in refusal(cases=table, images="ct")


def test_label_maps_alone_find_their_series_for_overlays(scans, tmp_path):
    for (_, series), (_, number) in zip(scans, PATIENTS, strict=True):
        write_map(tmp_path / f"truth/{number}.nii.gz", series.grid, 0)
        write_map(tmp_path / f"Quixley/{number}.nii.gz", series.grid, 2)
    results = evaluate(tmp_path / "truth", tmp_path / "Quixley", images="ct", labels=LABELS)

    assert not secrets_in(results.cases.to_csv() + str(results.scores.inputs))
    assert results.scores.read_case(results.cases["case"][0]).image_parts([np.s_[:9, :9, 0:1]])


def test_the_key_replaces_nothing(tmp_path):
    (tmp_path / "out.private-key.csv").write_text("my notes")

    with pytest.raises(InputError, match="did not write"), Key(tmp_path / "out") as key:
        key.add_file(tmp_path)
    assert (tmp_path / "out.private-key.csv").read_text() == "my notes"


def test_other_formats_load_no_dicom_library_and_dicom_loads_no_torch(scans):
    script = (
        "import sys; from nnunet_organbench.cli.main import main\n"
        "assert main(['evaluate', 'maps', 'm=maps']) == 0\n"
        "assert 'pydicom' not in sys.modules\n"
        "assert main(['evaluate', 'clinic', 'a', 'b', '--images', 'ct']) == 0\n"
        "assert not {'torch', 'nnunetv2', 'highdicom', 'SimpleITK'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
