"""The commands and files that the manual shows for planning, studies and prediction."""

import shutil
import sys
import tomllib
from importlib.metadata import entry_points
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch

from nnunet_organbench.cli.main import main
from nnunet_organbench.datasets.synthetic import abdomen, write_cases
from nnunet_organbench.discovery import bundled_folder
from nnunet_organbench.files import write_json
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.planning.architectures import check_networks
from nnunet_organbench.planning.overrides import Overrides, read_overrides
from nnunet_organbench.study.study import open_study
from tests import manual
from tests.datasets.test_totalsegmentator import V2_MASKS
from tests.tiny import write_overrides

MODEL = "nnUNet_results/Dataset218_AMOS/nnUNetTrainerSwinUNETR__nnUNetPlans__3d_fullres_iso"
SWAPS = {
    "/data/": "data/",
    "--overrides amos": "--overrides tiny.toml",
    '"amos"': '"tiny.toml"',
    "--cases 100": "--cases 2",
    "cases = 100": "cases = 2",
    "-i images": "-i external/images",
    '"images"': '"external/images"',
    "IMAGES": "external/images",
    "path/to/model": MODEL,
    "[0, 1]": "[0]",
    "profile -o": "profile swin_unetr -d 218 --repeats 0 -o",
    "nnUNetTrainerTwoLevel -d 218": "-d 218 --repeats 0",
    "results/cases.csv": "study-results/external/cases.csv",
    'checkpoint = "best"': 'models = ["swin_unetr"]\nfolds = [0]\nexecution.device = "cpu"',
}


def scaled_down(text):
    for shown, actual in SWAPS.items():
        text = text.replace(shown, actual)
    return text


def write_amos(folder):
    names = [f"amos_{number:04d}" for number in range(4)]
    parts = folder / "imagesTr", folder / "labelsTr"
    write_cases(*parts, names, spacing_mm=(10.0, 10.0, 16.0), orientation="LAS", seed=0)
    for name in names:
        (parts[0] / f"{name}_0000.nii.gz").rename(parts[0] / f"{name}.nii.gz")
    labels = {"0": "background"} | {i: n for n, (i,) in load_label_set("amos").organs.items()}
    write_json(folder / "dataset.json", {"labels": labels, "training": []})


def write_totalsegmentator(folder):
    for number in range(2):
        image, labels = abdomen(np.random.default_rng(number), (12.0, 12.0, 12.0), "RAS")
        mask = nib.Nifti1Image(np.uint8(labels.get_fdata() == 1), labels.affine)
        (folder / f"s{number:04d}/segmentations").mkdir(parents=True)
        nib.save(image, folder / f"s{number:04d}/ct.nii.gz")
        for name in V2_MASKS:
            nib.save(mask, folder / f"s{number:04d}/segmentations/{name}.nii.gz")


@pytest.fixture
def run(workspace, monkeypatch):
    """Run a line. nnU-Net's commands also run in this process, which spares their imports."""
    monkeypatch.chdir(workspace)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    more = {"nnUNetv2_train": "", "nnUNetv2_predict": " -npp 0 -nps 0 --disable_tta"}

    def run(line):
        line, program = scaled_down(line), line.split()[0]
        if program in more or "organbench predict" in line:
            line += " -device cpu" + more.get(program, " --disable_tta")
        if program not in more:
            return manual.run(line)
        monkeypatch.setattr(sys, "argv", manual.words(line))
        return entry_points(group="console_scripts")[program].load()()

    return run


def test_the_pages_lead_from_the_downloads_to_the_report(run, capsys):
    write_amos(Path("data/amos22"))
    write_totalsegmentator(Path("data/Totalsegmentator_dataset_v201"))
    write_overrides(Path("tiny.toml"), epochs=1, iterations_per_epoch=1)
    Path("study.toml").write_text(scaled_down(manual.blocks("docs/study.md", "toml")[0]))
    *study, convert = manual.commands("docs/study.md")

    for line in (convert, *manual.commands("docs/planning.md"), *study):
        run(line)
    for line in manual.commands("docs/predicting.md"):
        run(line)
    names = {"__name__": "__main__"}
    for page in ("planning", "study", "predicting"):
        for block in manual.blocks(f"docs/{page}.md", "python"):
            exec(scaled_down(block), names)

    cases = pd.read_csv("external/manifest.csv")["case"].tolist()
    assert [path.name for path in names["maps"]] == [f"{case}.nii.gz" for case in cases]
    assert len([*Path("PREDICTED").glob("*.nii.gz")]) == 2
    assert set(names["steps"]["state"]) == {"done"}
    assert not Path("study-results/steps/train-swin_unetr-0.log").exists()  # trained by hand
    assert names["outcome"].results["external"].cases["case"].unique().tolist() == cases
    assert Path("report/report.html").is_file()

    # A label map is corrected afterwards.
    labels = sorted(Path("nnUNet_raw").glob("*/labelsTr/*"))
    shutil.copy(*labels[:2])
    capsys.readouterr()
    for command, status in (("run", 2), ("status", 0), ("run --report-only", 0)):
        assert main([*command.split(), "study.toml"]) == status
    said = capsys.readouterr()
    assert "has changed since it was planned" in said.err
    assert "plan: outdated" in said.out
    assert "have changed since they were planned" in Path("study-results/report.html").read_text()
    shutil.rmtree("nnUNet_raw/Dataset218_AMOS/imagesTr")  # archived, which is no change
    with open_study("study.toml") as archived:
        assert not archived.raw_has_changed()


def test_the_papers_study_is_the_bundled_one(workspace):
    shown = tomllib.loads(manual.blocks("docs/study.md", "toml")[0])
    bundled = tomllib.loads(Path(bundled_folder("plans"), "studies/amos.toml").read_text())

    assert bundled.pop("external") == shown.pop("external") | {"seed": 0}
    assert shown == bundled | {"paths": shown["paths"]}


def test_the_documented_study_and_overrides_open(workspace):
    path = workspace / "study.toml"
    tables = manual.blocks("docs/study.md", "toml")[1], *manual.blocks("docs/clusters.md", "toml")
    path.write_text("".join(tables))
    shown = Overrides.model_validate(tomllib.loads(manual.blocks("docs/planning.md", "toml")[0]))

    with open_study(path) as study:
        assert study.models[2].label == "nnU-Net (3d_fullres_iso)"
        assert study.settings.slurm.sbatch["qos"] == "long"
        assert shown.recipe == study.overrides.recipe
        assert shown.configurations == study.overrides.configurations


def test_a_rehearsal_narrows_all_ten_and_leaves_the_real_plans_and_folds_alone():
    trial, source = read_overrides("trial")

    check_networks(trial, source)
    assert len(trial.networks) == 10
    assert (trial.name, trial.folds) == ("Trial", None)
