import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.training.record import read_record
from tests.tiny import DATASET, make_trainer, processes_using, replan, script, wait_until

FOLD = f"nnUNet_results/{DATASET}/nnUNetTrainerPlainUNet__nnUNetPlans__3d_fullres/fold_0"


@pytest.fixture
def refusal(capsys):
    def one_line(action):
        with pytest.raises(SystemExit) as stop:
            action()
        assert stop.value.code == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return one_line


def on_step(trainer, action):
    """Call `action` with the number of each optimiser step, and return the steps' rates."""
    if not trainer.was_initialized:
        trainer.initialize()
    rates = []

    def hook(optimizer, *_):
        rates.append(optimizer.param_groups[0]["lr"])
        action(len(rates))

    trainer.optimizer.register_step_post_hook(hook)
    return rates


def load(path):
    return torch.load(path, weights_only=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("nnUNetTrainerSwinUNETR", "3d_fullres"), "Train it on 3d_fullres_iso"),
        (("nnUNetTrainerPlainUNet", "2d"), "unknown configuration '2d'"),
        (("nnUNetTrainerPlainUNet", "3d_fullres", 2), "no fold 2"),
    ],
)
def test_a_wrong_request_gives_one_line_and_leaves_nothing(planned, refusal, arguments, message):
    assert message in refusal(lambda: make_trainer(*arguments))
    assert not (planned / "nnUNet_results").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p["configurations"]["3d_fullres_iso"].update(patch_size=[48] * 3), "nearest"),
        (lambda p: p.pop("organbench"), "run: organbench plan"),
        (lambda p: p["organbench"].update(format=99), "newer"),
    ],
)
def test_unusable_plans_give_one_line(planned, refusal, change, message):
    path = planned / "nnUNet_preprocessed" / DATASET / "nnUNetPlans.json"
    change(plans := read_json(path))
    write_json(path, plans)

    assert message in refusal(lambda: make_trainer("nnUNetTrainerSwinUNETR", "3d_fullres_iso"))


def test_an_unset_results_path_gives_one_line(planned, refusal, monkeypatch):
    monkeypatch.delenv("nnUNet_results")

    assert "export nnUNet_results=" in refusal(make_trainer)


def test_unfinished_preprocessing_is_named(planned, refusal):
    next(planned.glob("*/*/nnUNetPlans_3d_fullres/synthetic_003.pkl")).unlink()

    assert "lacks 1 of 4 cases" in refusal(make_trainer)


def test_a_dynamic_network_runs_on_the_isotropic_grid_too(planned):
    trainer = make_trainer("nnUNetTrainerPlainUNet", "3d_fullres_iso")
    trainer.initialize()

    assert trainer.network.output_scales[1] == (0.5, 0.5, 0.5)


def test_trained_folds_are_protected(planned, refusal):
    make_trainer().run_training()
    final = (planned / FOLD / "checkpoint_final.pth").read_bytes()

    assert "Add --c to resume" in refusal(make_trainer().run_training)
    with FileLock(planned / FOLD / ".training.lock"):
        assert "in use by another" in refusal(make_trainer(resume=True).run_training)
    path = planned / "nnUNet_preprocessed" / DATASET / "splits_final.json"
    write_json(path, read_json(path)[::-1])
    assert "changed: splits_final.json" in refusal(lambda: make_trainer(fold=1))
    assert (planned / FOLD / "checkpoint_final.pth").read_bytes() == final


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
@pytest.mark.parametrize("stop_after", [2, 3, 4, 9])
def test_a_stopped_run_resumes_with_exactly_the_steps_left(planned, number, stop_after):
    replan(planned, epochs=3, iterations_per_epoch=3)
    first = make_trainer()
    before = on_step(first, lambda step: step == stop_after and signal.raise_signal(number))
    with pytest.raises(SystemExit) as stop:
        first.run_training()
    run_id = read_record(planned / FOLD).run_id

    second = make_trainer(resume=True)
    for name, weight in first.network.state_dict().items():
        assert torch.equal(weight, second.network.state_dict()[name])
    after = on_step(second, lambda step: None)
    second.run_training()

    assert stop.value.code == 128 + number
    assert len(before) == stop_after
    assert before + after == pytest.approx([0.01 * (1 - step // 3 / 3) ** 0.9 for step in range(9)])
    final = load(planned / FOLD / "checkpoint_final.pth")
    assert {len(values) for values in final["logging"].values()} == {3}
    assert final["init_args"].keys() == {"plans", "configuration", "fold", "dataset_json", "device"}
    assert read_record(planned / FOLD).run_id == run_id


@pytest.mark.parametrize("iterations", [3, 30])
def test_divergence_stops_training_and_keeps_the_good_checkpoint(planned, refusal, iterations):
    replan(planned, epochs=5, iterations_per_epoch=iterations)
    trainer = make_trainer()

    def poison(step):
        if step == iterations + 1:
            next(trainer.network.parameters()).data.fill_(torch.nan)

    steps = on_step(trainer, poison)

    assert "diverged in epoch 1" in refusal(trainer.run_training)
    assert len(steps) <= iterations + 22  # 20 bad steps, each seen a step late
    for name in ("latest", "best"):
        weights = load(planned / FOLD / f"checkpoint_{name}.pth")["network_weights"]
        assert all(weight.isfinite().all() for weight in weights.values())


def test_a_full_disk_leaves_the_last_checkpoint_intact(planned, refusal):
    trainer = make_trainer()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    kept = {}

    def fill_disk(step):
        if step == 3:
            kept.update({path: path.read_bytes() for path in (planned / FOLD).glob("*.pth")})
            resource.setrlimit(
                resource.RLIMIT_FSIZE, (min(map(len, kept.values())) // 2, limits[1])
            )

    on_step(trainer, fill_disk)
    try:
        line = refusal(trainer.run_training)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert "could not be written ([Errno 27] File too large)" in line
    assert {path: path.read_bytes() for path in (planned / FOLD).glob("*.pth")} == kept
    make_trainer(resume=True).run_training()
    assert load(planned / FOLD / "checkpoint_final.pth")["current_epoch"] == 2


@pytest.mark.parametrize(
    ("path", "workers", "expected"),
    [("stock", "num_processes", (3, 1)), ("fast", "threads", (4, 1))],
)
def test_workers_are_sized_by_the_allocation(planned, monkeypatch, path, workers, expected):
    monkeypatch.setenv("ORGANBENCH_DATA", path)
    monkeypatch.delenv("ORGANBENCH_CORES")
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 3})
    threads = torch.get_num_threads()
    trainer = make_trainer()
    trainer.run_training()
    chosen = torch.get_num_threads(), getattr(trainer.dataloader_train, workers)
    torch.set_num_threads(threads)

    assert chosen == expected


@pytest.mark.parametrize(
    ("number", "path", "processes"),
    [(signal.SIGTERM, "fast", 1), (signal.SIGTERM, "stock", 3), (signal.SIGKILL, "stock", 3)],
)
def test_a_signal_to_the_real_command_leaves_no_process(
    planned, monkeypatch, number, path, processes
):
    monkeypatch.setenv("ORGANBENCH_DATA", path)
    replan(planned, iterations_per_epoch=100_000)
    monkeypatch.setenv("nnUNet_n_proc_DA", "1")
    command = [script("nnUNetv2_train"), "901", "3d_fullres", "0", "-device", "cpu"]
    process = subprocess.Popen(
        [*command, "-tr", "nnUNetTrainerPlainUNet"], stdout=subprocess.DEVNULL
    )
    try:
        wait_until(Path(planned, FOLD, "organbench.json").exists)
        assert len(processes_using(planned)) == processes
        process.send_signal(number)
        status = process.wait(60)
        wait_until(lambda: not processes_using(planned), 20)
    finally:
        process.kill()

    if number == signal.SIGTERM:
        assert status == 143
        assert load(planned / FOLD / "checkpoint_latest.pth")["current_epoch"] == 0
