"""The study, killed again and again, through the real commands."""

import contextlib
import signal
import subprocess

import nibabel as nib
import psutil
import pytest
import torch

from nnunet_organbench.datasets.synthetic import write_training_set
from nnunet_organbench.files import read_json
from tests.study.studies import write_study
from tests.tiny import DATASET, processes_using, replan, run, script, wait_until, write_overrides

MODEL = f"nnUNet_results/{DATASET}/nnUNetTrainerPlainUNet__nnUNetPlans__3d_fullres"


def launch(study):
    return subprocess.Popen([script("organbench"), "run", study], stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ending_the_launcher_saves_the_run_and_leaves_no_process(planned, monkeypatch, number):
    replan(planned, iterations_per_epoch=100_000)
    monkeypatch.setenv("nnUNet_n_proc_DA", "1")
    launcher = launch(write_study(planned))
    try:
        wait_until((planned / MODEL / "fold_0/organbench.json").exists)
        launcher.send_signal(number)
        launcher.wait(60)
        wait_until(lambda: not processes_using(planned), 30)
    finally:
        launcher.kill()

    assert torch.load(planned / MODEL / "fold_0/checkpoint_latest.pth", weights_only=False)
    assert not (planned / MODEL / "fold_1").exists()
    assert not list(planned.glob("study-results/steps/*.failed"))


def require_whole(root):
    """Open every file that a later step would trust."""
    for path in root.rglob("[!.]*"):
        if any(part.startswith(".") for part in path.relative_to(root).parts):
            continue
        if path.suffix == ".pth":
            torch.load(path, weights_only=False)
        elif path.suffix == ".json" and path.name not in ("debug.json", "summary.json"):
            read_json(path)


@pytest.mark.slow
def test_ten_kills_repeat_no_finished_work_and_corrupt_no_file(workspace):
    write_training_set(workspace / "nnUNet_raw" / DATASET, 8, spacing_mm=(10.0, 10.0, 16.0))
    wide = {"plain_unet": {"base_features": 16, "max_features": 320}}  # slow enough to save
    write_overrides(workspace / "tiny.toml", networks=wide, epochs=4, iterations_per_epoch=4)
    study, out = write_study(workspace), workspace / "study-results"
    preprocessed = f"nnUNet_preprocessed/{DATASET}"
    moments = [
        f"{preprocessed}/organbench/plan.lock",
        f"{preprocessed}/nnUNetPlans_3d_fullres/*.pkl",
        f"{MODEL}/fold_0/organbench.json",
        f"{MODEL}/fold_0/.partial-*-checkpoint_latest.pth",
        f"{MODEL}/fold_0/checkpoint_latest.pth",
        f"{MODEL}/fold_0/validation/*.nii.gz",
        f"{MODEL}/fold_1/.partial-*-checkpoint_final.pth",
        "study-results/predictions/*/new_1.nii.gz",
        "study-results/.scores/*/*.json",
        "study-results/*/cases.csv",
    ]
    finished = {}

    def require_untouched():
        patterns = [f"{preprocessed}/nnUNetPlans_*/*.pkl", f"{MODEL}/*/checkpoint_final.pth"]
        patterns += [f"{MODEL}/*/validation/organbench.json", "*/predictions/*/new_0.nii.gz"]
        for path in (path for pattern in patterns for path in workspace.glob(pattern)):
            assert finished.setdefault(path, path.stat().st_mtime_ns) == path.stat().st_mtime_ns

    for moment in moments:
        launcher = launch(study)
        wait_until(lambda moment=moment: any(workspace.glob(moment)), every=0.0005)
        assert launcher.poll() is None
        family = psutil.Process(launcher.pid)
        for process in [*family.children(recursive=True), family]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        launcher.wait()
        wait_until(lambda: not processes_using(workspace), 30)
        assert any(workspace.glob(moment)), f"the kill came too late for {moment}"
        require_whole(workspace)
        require_untouched()

    run(["organbench", "run", study])

    require_whole(workspace)
    require_untouched()
    assert (out / "report.html").is_file()
    assert not list((workspace / MODEL).rglob(".partial-*"))
    for path in workspace.rglob("*.nii.gz"):
        assert nib.load(path).get_fdata().size
    for fold in (0, 1):
        final = torch.load(
            workspace / MODEL / f"fold_{fold}/checkpoint_final.pth", weights_only=False
        )
        assert len(final["logging"]["train_losses"]) == final["current_epoch"] == 4
