"""docs/your-project.md, from nnU-Net alone to the report, and what a baseline must be like."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch

from nnunet_organbench import InputError, compare, run_study, study_status
from nnunet_organbench.cli.main import main
from nnunet_organbench.datasets.synthetic import write_cases, write_training_set
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.study.run import remaining_commands
from tests import manual
from tests.study import studies
from tests.tiny import use_workspace

PAGE = "docs/your-project.md"
NAME = "Dataset900_Synthetic"
PREPROCESSED, RESULTS = Path("nnUNet_preprocessed", NAME), Path("nnUNet_results", NAME)
BASELINE = RESULTS / "nnUNetTrainer_1epoch__nnUNetPlans__3d_fullres"
OUT = Path("study-results")


def follow_the_page(root, monkeypatch, *, own_processes):
    """The cases are coarser and fewer than the page's, and an epoch has two steps."""
    monkeypatch.chdir(root)
    project = root / "project"
    use_workspace(project, monkeypatch)
    studies.shrink_stock_nnunet(monkeypatch)
    if not own_processes:
        studies.run_steps_here(monkeypatch)
    write_training_set(project / "nnUNet_raw" / NAME, 12, spacing_mm=(20.0, 12.0, 24.0))
    overrides, study = manual.blocks(PAGE, "toml")
    coarse = "[8, 8, 16]\nspacing = [24.0, 24.0, 24.0]"
    for shown, small in {"= 100": "= 2", "= 5": "= 1", "[32, 32, 48]": coarse}.items():
        overrides = overrides.replace(shown, small)
    before = None
    for line in manual.commands(PAGE):
        if line.startswith("cd "):
            monkeypatch.chdir(line.split()[1])
            shutil.rmtree("held-out")
            names = [f"held_out_{number:03d}" for number in range(5)]
            folders = Path("held-out/images"), Path("held-out/labels")
            write_cases(*folders, names, spacing_mm=(16.0, 16.0, 16.0), orientation="PSR", seed=1)
        elif line.startswith("nnUNet"):
            studies.stock_command(monkeypatch, line.split())
        elif not line.startswith("export"):
            if line.startswith("organbench run") and before is None:
                Path("overrides.toml").write_text(overrides)
                Path("study.toml").write_text(study)
                before = studies.checksums(Path("nnUNet_raw"), PREPROCESSED, BASELINE)
            manual.run(line)
    return SimpleNamespace(folder=project, before=before)


def check_the_outcome(before):
    after = studies.checksums(Path("nnUNet_raw"), PREPROCESSED, BASELINE)
    plans = PREPROCESSED / "nnUNetPlans.json"
    assert [path for path in before if after[path] != before[path]] == [plans]
    assert not [path for path in after.keys() - before if path.is_relative_to(BASELINE)]
    then, now = read_json(BASELINE / "plans.json"), read_json(plans)
    assert now["configurations"]["3d_fullres"] == then["configurations"]["3d_fullres"]
    data = {path.parent.name for path in PREPROCESSED.rglob("*.b2nd")}
    assert data == {"nnUNetPlans_3d_fullres", "nnUNetPlans_3d_fullres_iso"}
    assert len([*RESULTS.iterdir()]) == 1 + 3 * 2

    for cohort, size in (("cross-validation", 6), ("external", 5)):
        cases = pd.read_csv(OUT / cohort / "cases.csv")
        assert sorted(cases.groupby("model")["seed"].nunique()) == [0, 2, 2, 2]
        assert set(cases.groupby("model")["case"].nunique()) == {size}
        verdicts = pd.read_csv(OUT / cohort / "verdicts.csv")
        assert set(verdicts["model"]) == set(cases["model"])
        record = read_json(OUT / cohort / "provenance.json")
        assert record["untested"] is None
        assert not [finding for finding in record["findings"] if "fair" in finding]
    assert len(pd.read_csv(OUT / "external/training.csv")) == 2 + 3 * 2 * 2
    assert "as declared: optimiser AdamW in place of SGD" in (OUT / "report.html").read_text()
    (variant,) = RESULTS.glob("*resenc_adamw_seed1/fold_0/checkpoint_final.pth")
    assert "exp_avg" in torch.load(variant, weights_only=False)["optimizer_state"]["state"][0]
    assert set(study_status("study.toml")["state"]) == {"done"}


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        return follow_the_page(tmp_path_factory.mktemp("page"), monkeypatch, own_processes=False)


@pytest.fixture
def project(followed, workspace, monkeypatch):
    shutil.copytree(followed.folder, workspace, dirs_exist_ok=True, copy_function=shutil.copy2)
    monkeypatch.chdir(workspace)
    studies.run_steps_here(monkeypatch)
    return followed


def edit_study(old, new):
    text = Path("study.toml").read_text()
    assert old in text
    Path("study.toml").write_text(text.replace(old, new))


def test_the_page_leads_from_nnunet_alone_to_verdicts(followed, monkeypatch):
    use_workspace(followed.folder, monkeypatch)
    monkeypatch.chdir(followed.folder)

    check_the_outcome(followed.before)
    read_back = compare([OUT / "cross-validation"], report=False).summary
    saved = pd.read_csv(OUT / "cross-validation/summary.csv")
    np.testing.assert_allclose(read_back["mean"], saved["mean"])


@pytest.mark.slow
def test_the_page_with_a_process_for_each_step(tmp_path, monkeypatch):
    check_the_outcome(follow_the_page(tmp_path, monkeypatch, own_processes=True).before)


def test_another_variant_or_seed_trains_only_its_own_runs(project):
    with Path("overrides.toml").open("a") as overrides:
        overrides.write('[variants.slow]\nbase = "segresnet"\nlearning_rate = 0.001\n')
    edit_study('"resenc_adamw"]', '"resenc_adamw", "slow"]')
    edit_study("seeds = [0, 1]", "seeds = [0, 1, 2]")

    listed = [line.split() for line in remaining_commands("study.toml")]

    trained = {words[2] for words in listed if words[0] == "nnUNetv2_train"}
    assert trained == {
        *("slow_seed0", "slow_seed1", "slow_seed2", "resenc_adamw_seed2"),
        *("3d_fullres_seed2", "3d_fullres_iso_seed2"),
    }
    assert sum(words[1] == "predict" for words in listed) == 3 + 3


def test_an_unfinished_seed_and_a_faulty_cohort_leave_the_rest_of_the_report(project, capsys):
    shutil.rmtree(next(RESULTS.glob("*resenc_adamw_seed1")) / "fold_1")
    file = Path("held-out/labels/held_out_004.nii.gz")
    file.write_bytes(file.read_bytes()[:-20])

    assert main(["run", "study.toml", "--report-only"]) == 1

    assert "score-external did not finish" in capsys.readouterr().out
    page = (OUT / "report.html").read_text()
    assert "leaves out seed 1 of" in page
    assert "The cohort external could not be scored" in page
    assert "held_out_004.nii.gz" in (OUT / "steps/score-external.log").read_text()
    seeds = pd.read_csv(OUT / "cross-validation/cases.csv").groupby("model")["seed"].nunique()
    assert sorted(seeds) == [0, 1, 2, 2]


def swap_folds():
    for old, new in (("fold_0", "aside"), ("fold_1", "fold_0"), ("aside", "fold_1")):
        (BASELINE / old).rename(BASELINE / new)


def train_on_more():
    for log in BASELINE.glob("fold_0/training_log_*.txt"):
        log.write_text(log.read_text().replace("has 9 training", "has 12 training"))


def relabel():
    description = read_json(BASELINE / "dataset.json")
    description["labels"] |= {"liver": 2, "stomach": 1}
    write_json(BASELINE / "dataset.json", description)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (swap_folds, "which the study's fold 0 is not. Its folds must be the study's"),
        (train_on_more, "trained on 12 cases, and the study's fold 0 has 9"),
        (relabel, "differ in their labels"),
        (lambda: next(BASELINE.glob("fold_1/validation/*.gz")).unlink(), "no validation map of"),
        (lambda: shutil.rmtree(BASELINE / "fold_1/validation"), "3d_fullres 1 -tr .* --val"),
        (lambda: edit_study('3d_fullres"', '3d_fullres/fold_0"'), "Give the model's folder"),
        (lambda: edit_study("seeds =", "holdout = 0.2\nseeds ="), "Leave holdout out"),
        (lambda: edit_study("my_nnunet", "segresnet"), "segresnet comes twice"),
    ],
)
def test_a_baseline_that_does_not_fit_is_refused(project, change, message):
    change()

    with pytest.raises(InputError, match=message):
        remaining_commands("study.toml")


@pytest.mark.slow
def test_nnunets_own_trainer_a_2d_model_and_a_cascade_join_both_cohorts(project, monkeypatch):
    studies.shrink_stock_nnunet(monkeypatch)
    plans = read_json(PREPROCESSED / "nnUNetPlans.json")
    plans["configurations"] |= {
        "first": {"inherits_from": "3d_fullres", "next_stage": "second"},
        "second": {"inherits_from": "3d_fullres", "previous_stage": "first"},
    }
    write_json(PREPROCESSED / "nnUNetPlans.json", plans)
    studies.stock_command(monkeypatch, ["nnUNetv2_preprocess", "-d", "900", "-c", "2d", "-np", "1"])
    for run in ("2d 0", *(f"first {fold}" for fold in range(5)), "second 0"):
        line = f"nnUNetv2_train 900 {run} -tr nnUNetTrainer_1epoch -device cpu"
        studies.stock_command(monkeypatch, line.split())
    shutil.rmtree(BASELINE / "fold_0")
    # One scan, stored in two ways.
    for kind, ending in (("images", "_0000.nii.gz"), ("labels", ".nii.gz")):
        volume = nib.load(f"held-out/{kind}/held_out_000{ending}")
        Path("two", kind).mkdir(parents=True)
        nib.save(volume, f"two/{kind}/psr{ending}")
        nib.save(nib.as_closest_canonical(volume), f"two/{kind}/ras{ending}")
    stem = str(BASELINE).removesuffix("3d_fullres")
    Path("other.toml").write_text(
        'dataset = 900\noverrides = "overrides.toml"\nmodels = ["nnUNetTrainer_1epoch"]\n'
        'folds = [0]\nexternal = {images = "two/images", labels = "two/labels"}\n'
        f'execution.device = "cpu"\nbaselines.slices = "{stem}2d"\n'
        f'baselines.cascade = "{stem}second"\n'
    )

    outcome = run_study("other.toml")

    assert outcome.failed == {}
    for name in ("nnUNetTrainer_1epoch", "slices", "cascade"):
        assert all(name in set(each.cases["model"]) for each in outcome.results.values())
        psr, ras = (
            np.asarray(nib.as_closest_canonical(nib.load(file)).dataobj)
            for file in sorted(Path("other-results/predictions", name).glob("*.gz"))
        )
        assert len(np.unique(ras)) > 1
        np.testing.assert_array_equal(psr, ras)
    assert set(study_status("other.toml")["state"]) == {"done"}
    # The study ran that validation, so it may run it again with the other checkpoint.
    Path("other.toml").write_text('checkpoint = "best"\n' + Path("other.toml").read_text())
    assert sum(line.endswith("--val --val_best") for line in remaining_commands("other.toml")) == 1
