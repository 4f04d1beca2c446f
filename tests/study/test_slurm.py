"""A study on a real Slurm. `start_slurm.sh` beside this file starts one."""

import os
import re
import subprocess
from dataclasses import replace

import pytest
import torch

from nnunet_organbench import study_status
from nnunet_organbench.study.slurm import queued_jobs, submit
from nnunet_organbench.study.slurm_settings import Slurm
from nnunet_organbench.study.steps import Step
from tests import manual
from tests.study.studies import write_study
from tests.tiny import DATASET, replan, run, wait_until

FOLD = f"nnUNet_results/{DATASET}/nnUNetTrainerPlainUNet__nnUNetPlans__3d_fullres/fold_0"


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.slurm
@pytest.mark.parametrize("cause", ["time limit", "pre-emption", "grace time"])
def test_a_study_finishes_across_a_requeue(planned, cause):
    replan(planned, epochs=3, iterations_per_epoch=500 if cause == "time limit" else 150)
    table = "[slurm]\ncores = 1\nmemory_gb = 2\nminutes = 30"
    study = write_study(planned, 'models = ["plain_unet"]\nfolds = [0]', table)
    steps = planned / "study-results/steps"

    assert run(["organbench", "run", study]).stdout.count(": job ") == 4
    assert "Nothing to submit" in run(["organbench", "run", study]).stdout
    wait_until((planned / FOLD / "checkpoint_best.pth").exists)
    job = (steps / "train-plain_unet-0.job").read_text()
    if cause == "time limit":
        slurm("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    elif cause == "pre-emption":  # what PreemptMode=REQUEUE does with no grace time
        slurm("scontrol", "requeue", job)
    else:
        slurm("sbatch", "-p", "urgent", "--exclusive", "-o", os.devnull, "--wrap", "true")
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


@pytest.mark.slurm
def test_a_step_that_fails_is_not_requeued(tmp_path):
    failing = Step(name="bad", arguments=("organbench", "no"), folder=tmp_path, environment={})

    submit([failing], replace(failing, name="report"), Slurm(cores=1, memory_gb=1, minutes=10))
    wait_until(lambda: not queued_jobs([failing, replace(failing, name="report")]), every=1)

    shown = slurm("scontrol", "show", "job", failing.file("job").read_text())
    assert "JobState=FAILED" in shown and "Restarts=0" in shown


@pytest.mark.slurm
def test_slurm_takes_the_manuals_tables_and_each_job_gets_its_own_options(planned):
    tables = "".join(manual.blocks("docs/clusters.md", "toml")).replace('"cpu"', '"main"')
    tables = tables.replace("cores = 12", "cores = 1").replace("memory_gb = 64", "memory_gb = 2")
    tables = tables.replace('qos = "long"', "hold = true")
    study = write_study(planned, 'models = ["plain_unet", "umamba_enc"]\nfolds = [0]', tables)
    study.write_text(study.read_text().replace('device = "cpu"', 'device = "cuda"'))

    run(["organbench", "run", study])
    jobs = {file.stem: file.read_text() for file in planned.glob("study-results/steps/*.job")}
    columns = "Partition,Feature,tres-per-node:40,MinMemory,TimeLimit"
    asked = {n: slurm("squeue", "-h", "-j", job, "-O", columns).split() for n, job in jobs.items()}
    slurm("scancel", *jobs.values())

    assert asked["plan"] == asked["report"] == ["main", "(null)", "N/A", "2G", "1-00:00:00"]
    for name, expected in {
        "train-plain_unet-0": ["gpu", "a100", "gpu:1", "2G", "1-00:00:00"],
        "train-umamba_enc-0": ["gpu", "h100", "gpu:h100:1", "96G", "2-00:00:00"],
    }.items():
        assert [re.sub("^gres.", "", word) for word in asked[name]] == expected
    assert not any("wckey" in file.read_text() for file in planned.rglob("*_submission.sh"))
