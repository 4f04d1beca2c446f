"""A study on a real Slurm. `start_slurm.sh` beside this file starts one."""

import subprocess

import pytest
import torch

from nnunet_organbench import study_status
from tests.study.studies import write_study
from tests.tiny import DATASET, replan, run, wait_until

FOLD = f"nnUNet_results/{DATASET}/nnUNetTrainerPlainUNet__nnUNetPlans__3d_fullres/fold_0"


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.slurm
@pytest.mark.parametrize("cause", ["time limit", "pre-emption"])
def test_a_study_finishes_across_a_requeue(planned, cause):
    replan(planned, epochs=3, iterations_per_epoch=500)
    table = "[slurm]\ncores = 1\nmemory_gb = 2\nminutes = 30"
    study = write_study(planned, 'models = ["plain_unet"]\nfolds = [0]', table)
    steps = planned / "study-results/steps"

    assert run(["organbench", "run", study]).stdout.count(": job ") == 4
    assert "Nothing to submit" in run(["organbench", "run", study]).stdout
    wait_until((planned / FOLD / "checkpoint_best.pth").exists)
    job = (steps / "train-plain_unet-0.job").read_text()
    if cause == "time limit":
        slurm("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    else:  # what PreemptMode=REQUEUE does
        slurm("scontrol", "requeue", job)
    wait_until(lambda: "PENDING" in slurm("squeue", "-h", "-j", job, "-o", "%T"), every=1)
    assert study_status(study).set_index("step")["state"]["train-plain_unet-0"] == "queued"
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=30", "StartTime=now")
    report = (steps / "report.job").read_text()
    wait_until(lambda: report not in slurm("squeue", "-h", "-o", "%i").split(), 600, every=1)

    assert set(study_status(study)["state"]) == {"done"}
    assert (planned / "study-results/report.html").is_file()
    log = (steps / "train-plain_unet-0.log").read_text()
    assert (log.count("$ nnUNetv2_train"), log.count("Stopped by SIGTERM")) == (2, 1)
    assert log.count(": Epoch 0\n") == 1
    final = torch.load(planned / FOLD / "checkpoint_final.pth", weights_only=False)
    assert final["current_epoch"] == 3
