"""Whole runs: the command, going on after an interruption, and what is read and kept."""

import os
import shutil
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError, compare, evaluate
from nnunet_organbench.analysis.overlay_files import find_overlays
from nnunet_organbench.cli.main import main
from nnunet_organbench.io.sheets import csv_bytes
from nnunet_organbench.io.structures import NamedFile
from nnunet_organbench.io.written import Written
from nnunet_organbench.scoring import cohort, pairs
from nnunet_organbench.scoring.folders import score_folders
from tests.io.samples import LABELS, abdomen, save, save_json
from tests.io.writers import write_metaimage, write_nifti, write_nrrd


@pytest.fixture
def files_read(monkeypatch, study):
    """The files whose voxels have been read since the last look."""
    seen = []
    read = NamedFile.read

    def spy(named, grid):
        seen.append(str(named.file.path.relative_to(study)).removesuffix(".nii.gz"))
        return read(named, grid)

    monkeypatch.setattr(NamedFile, "read", spy)
    return lambda: sorted(seen.pop() for _ in range(len(seen)))


def run(study, models=("net",), **options):
    paths = [study / model for model in models]
    return evaluate(study / "truth", paths, study / "out", report=False, **options).cases


def test_a_rerun_scores_only_what_is_new_or_changed(study, files_read):
    first = run(study)
    files_read()
    pd.testing.assert_frame_equal(run(study), first, check_exact=True)
    run(study, missed="exclude", spurious="exclude")
    assert files_read() == []

    save(study / "net/b.nii.gz", abdomen())
    assert set(run(study).query("case == 'b'").dice) == {1.0}
    assert files_read() == ["net/b", "truth/b"]

    shutil.copytree(study / "net", study / "new")
    save(study / "truth/a.nii.gz", abdomen(1))
    run(study, ["net", "new"])
    assert files_read() == ["net/a", "new/a", "new/b", "new/c", "truth/a", "truth/b", "truth/c"]


@pytest.mark.parametrize("change", [{"convention": "medpy"}, {"tolerance": 2}, {"labels": "btcv"}])
def test_other_settings_are_never_served_from_an_earlier_run(study, change):
    run(study, labels="amos")
    options = {"labels": "amos", **change}
    fresh = evaluate(study / "truth", study / "net", **options).cases
    pd.testing.assert_frame_equal(run(study, **options), fresh)


def test_a_replacement_with_the_same_size_and_date_and_a_damaged_cache_are_noticed(study):
    (study / "net/a.nii.gz").unlink()
    before = save(study / "net/a.nii", abdomen(1)).stat()
    run(study)
    os.utime(save(study / "net/a.nii", abdomen()), ns=(before.st_atime_ns, before.st_mtime_ns))
    second = run(study)
    assert set(second.query("case == 'a'").dice) == {1.0}
    for entry, junk in zip((study / "out/.scores").iterdir(), ("", "[]", '{"a": 1}'), strict=True):
        entry.write_text(junk)
    pd.testing.assert_frame_equal(run(study), second)


def test_an_interrupted_run_writes_no_tables_and_goes_on_where_it_stopped(study, files_read):
    measure, calls = pairs.Reference.measure, []

    def interrupted(*arguments):
        if len(calls) == 2:
            raise KeyboardInterrupt
        calls.append(1)
        return measure(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pairs.Reference, "measure", interrupted)
        run(study, workers=1)
    assert [path.name for path in (study / "out").iterdir()] == [".scores"]
    files_read()
    assert len(run(study)) == 9
    assert files_read() == ["net/c", "truth/c"]


def test_a_bad_option_is_refused_before_any_file_is_read(study, files_read):
    with pytest.raises(InputError, match="Did you mean 'net'"):
        run(study, reference_model="nett")
    assert files_read() == []


def test_each_reference_is_prepared_once_and_let_go(study, monkeypatch):
    alive, seen_alive = weakref.WeakSet(), []

    def prepare(*arguments, **options):
        seen_alive.append(len(alive))
        alive.add(reference := pairs.Reference(*arguments, **options))
        return reference

    monkeypatch.setattr(cohort, "Reference", prepare)
    models = {str(n): study / "net" for n in range(4)}
    one_thread = score_folders(study / "truth", models, workers=1).cases
    assert seen_alive == [0, 0, 0]
    pd.testing.assert_frame_equal(
        score_folders(study / "truth", models, workers=5).cases, one_thread
    )
    assert len(seen_alive) == 6


def test_a_volume_is_never_held_whole(study):
    score_folders(study / "truth", study / "net")  # loads the kernels
    labels = np.pad(abdomen(), ((0, 186), (0, 236), (0, 190))).astype(float)
    path = save(study / "large.nii.gz", labels)
    tracemalloc.start()
    try:
        score_folders(path, path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < labels.nbytes / 10


def test_the_command_names_models_prints_organs_and_writes_tables(study, capsys, monkeypatch):
    monkeypatch.chdir(study)
    shutil.copytree("net", "lr=0.01")
    options = ["--labels", "amos", "--no-report", "-o", "out", "-j", "2"]
    assert main(["evaluate", "truth", "unet=net", "lr=0.01", *options]) == 0
    assert "right_kidney" in capsys.readouterr().out
    assert pd.read_csv("out/cases.csv").model.unique().tolist() == ["unet", "lr=0.01"]
    assert main(["evaluate", "truth", "unet=gone", *options]) == 2
    assert capsys.readouterr().err == "error: gone does not exist. Check the path.\n"


def test_a_plain_script_needs_no_main_guard_and_loads_neither_torch_nor_nnunet(study):
    (study / "script.py").write_text(
        "import sys, nnunet_organbench\n"
        "results = nnunet_organbench.evaluate('truth', 'net', workers=2)\n"
        "print(len(results.cases), {'torch', 'nnunetv2'} & set(sys.modules))\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=study, capture_output=True, text=True)
    assert done.stdout == "9 set()\n", done.stderr


def test_compare_keeps_the_overlays_while_they_show_its_scores(study):
    out = study / "out"
    evaluate(study / "truth", study / "net", out)
    drawn = {path.name: path.read_bytes() for path in out.glob("figures/worst-*")}

    compare(out, out)

    assert len(drawn) == 12
    assert {path.name: path.read_bytes() for path in out.glob("figures/worst-*")} == drawn
    (out / "figures/worst-1-1.pdf").write_text("edited")
    assert (
        len(find_overlays(compare(out), {"cases.csv": (out / "cases.csv").read_bytes()})) == 7
    )  # of eight
    wider = compare([out, compare(out).cases.assign(model="other")])
    assert not find_overlays(wider, {"cases.csv": csv_bytes(wider.cases)})


@pytest.mark.parametrize(
    ("ending", "write"), [(".hdr", write_nifti), (".nhdr", write_nrrd), (".mhd", write_metaimage)]
)
def test_a_change_to_voxels_that_lie_apart_from_their_header_is_noticed(study, ending, write):
    (study / "net/a.nii.gz").unlink()
    header = write(study / f"net/a{ending}", abdomen(1))
    run(study)
    changed = write(study / f"new/a{ending}", abdomen())
    (voxels,) = set(changed.parent.iterdir()) - {changed}
    shutil.copy(voxels, header.parent)
    assert set(run(study).query("case == 'a'").dice) == {1.0}


def test_a_change_to_a_dataset_json_is_noticed(study):
    for side in ("truth", "net"):
        save_json(study / side / "dataset.json", {"labels": LABELS})
    assert run(study).dice[0] == 1
    save_json(study / "net/dataset.json", {"labels": LABELS | {"spleen": 2, "right_kidney": 1}})
    assert run(study).dice[0] == 0


def test_a_map_that_was_edited_after_we_predicted_it_is_a_finding(study):
    Written(study / "net").write("c.nii.gz", lambda path: save(path, abdomen(2)))
    assert not score_folders(study / "truth", study / "net").findings
    save(study / "net/c.nii.gz", abdomen(1))
    (finding,) = score_folders(study / "truth", study / "net").findings
    assert finding.startswith("1 map of net changed after the prediction (c.nii.gz)")
