"""The estimate's sums and sizes. `benchmarks/study_estimate.py` holds its times against a study."""

import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from nnunet_organbench import InputError, estimate_study
from nnunet_organbench.files import write_json
from nnunet_organbench.study.estimating.costs import elapsed_seconds
from nnunet_organbench.study.estimating.sample import folder_bytes
from tests import manual
from tests.study.studies import write_study
from tests.tiny import DATASET, make_trainer, replan


def on_a_missing_gpu(root, monkeypatch, top):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("nnunet_organbench.planning.fingerprint.SAMPLES", 10**4)  # saves seconds
    study = write_study(root, top)
    study.write_text(study.read_text().replace('device = "cpu"', 'device = "cuda"'))
    return study


def write_times(path, patch=(16, 24, 32), machine=None):
    def job(**costs):
        slower = {name: 2 * seconds for name, seconds in costs.items()}
        return {"patch": patch, "costs": {"stock": slower, "fast": costs}}

    jobs = {"training": job(iteration=36, validation=18), "prediction": job(forward=0)}
    machine = machine or {"device": "A card", "capability": [8, 0]}
    about = {"format": "organbench-check", "format_version": 1, "machine": machine}
    write_json(path, about | {"networks": {"nnU-Net": jobs}})
    return path


def test_without_a_gpu_the_times_come_from_a_file_of_check(planned, monkeypatch, capsys):
    replan(planned, epochs=100, iterations_per_epoch=10, validation_iterations=2)
    study = on_a_missing_gpu(planned, monkeypatch, 'models = ["plain_unet"]\nseeds = [0, 1]')
    before = {path: path.stat().st_mtime_ns for path in planned.rglob("*")}

    estimate = estimate_study(study, times=write_times(planned.parent / "check.json"))

    row = estimate.table.set_index("part").loc["nnU-Net"]
    assert (row["runs"], estimate.device) == (4, "A card")
    assert row["run_hours"] == pytest.approx(100 * (10 * 36 + 2 * 18) / 3600, rel=0.01)
    assert estimate.hours == pytest.approx(44, rel=0.01) == estimate.elapsed_hours
    assert 0 < row["least_memory_gib"] <= row["memory_gib"] < 0.1
    assert {path: path.stat().st_mtime_ns for path in planned.rglob("*")} == before


def test_what_is_not_known_is_said_and_no_total_hides_it(planned, monkeypatch, capsys):
    monkeypatch.chdir(planned)
    on_a_missing_gpu(planned, monkeypatch, 'models = ["plain_unet", "segresnet"]')
    write_times(Path("check.json"), patch=(64, 192, 192))

    manual.run(manual.commands("docs/estimating.md", "organbench estimate")[-1])

    said = capsys.readouterr().out
    assert (
        "plain_unet has no time, because check.json was timed at the patch [64, 192, 192]" in said
    )
    assert "segresnet has no time, because check.json has no training time for SegResNet" in said
    (total,) = (line for line in said.splitlines() if "Total" in line)
    assert "–" in total and "MB" in total


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: write_json(path, []), "does not come from organbench check"),
        (lambda path: write_times(path, machine={"device": "A CPU"}), "the study runs on cuda"),
    ],
)
def test_an_unsuitable_file_of_times_is_refused(planned, monkeypatch, write, message):
    write(planned / "check.json")

    with pytest.raises(InputError, match=message):
        estimate_study(on_a_missing_gpu(planned, monkeypatch, ""), times=planned / "check.json")


def test_steps_wait_for_what_they_need_and_for_a_free_device():
    needs = {"plan": (), "a": ("plan",), "b": ("plan",), "c": ("plan",), "d": ("a", "done")}
    steps = [SimpleNamespace(name=name, needs=needed) for name, needed in needs.items()]
    seconds = {"plan": 1, "a": 10, "b": 3, "c": 4, "d": 2}

    assert [elapsed_seconds(steps, seconds, n) for n in (1, 2, 5)] == [20, 13, 13]
    assert math.isnan(elapsed_seconds(steps, seconds | {"b": math.nan}, 2))


@pytest.mark.slow
def test_a_rehearsal_finds_the_size_of_a_real_fold(planned):
    study = write_study(planned, 'models = ["plain_unet", "nnUNetTrainer_5epochs"]\nfolds = [0]')

    table = estimate_study(study).table.set_index("part")

    trainer = make_trainer()
    del trainer.logger.plot_progress_png
    trainer.run_training()
    trainer.perform_actual_validation()
    real = folder_bytes(planned / "nnUNet_results" / DATASET)
    assert table.loc["nnU-Net", "disk_gb"] * 1e9 == pytest.approx(real, rel=0.25)
    assert table.loc["nnUNetTrainer_5epochs", "hours"] > table.loc["nnU-Net", "hours"] > 0
