"""Times a model by a few steps of its real trainer, and a patch through its real predictor.

Each model gets a process of its own, as in the study, so that starting and memory are timed too.
Run as `python -m nnunet_organbench.study.estimating.rehearsal PARENT_PID FILE`. The file holds a
pickled task, and then its pace.
"""

import math
import os
import pickle
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nnunet_organbench.processes import when_orphaned
from nnunet_organbench.study.estimating.pace import Pace, Task

_TIMED_S, _FEWEST, _MOST = 3.0, 3, 100


def rehearse(task: Task, environment: Mapping[str, str]) -> Pace:
    """Return what a process with these variables measures, or else why it failed."""
    with TemporaryDirectory(prefix="organbench-") as scratch:
        file = Path(scratch, "task.pkl")
        file.write_bytes(pickle.dumps(task))
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__, str(os.getpid()), file],
            env={**environment, "nnUNet_results": scratch, "nnUNet_wandb_enabled": "0"},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode == 0:
            return pickle.loads(file.read_bytes())
    errors = re.findall(r"^(?:error: |[\w.]*Error: )(.+)", done.stderr, re.MULTILINE)
    return Pace(fault=f"its trial failed: {errors[-1] if errors else 'it ran out of memory'}")


def measure(task: Task) -> Pace:
    """Time the task in this process, which has just started."""
    from nnunet_organbench.inference.startup import start_torch

    start_torch()

    import nnunet_organbench.inference.predict  # noqa: F401

    imported_s = time.process_time()
    pace, folder, checkpoint = Pace(), task.repeat.folder, task.checkpoint
    if task.trains:
        pace, folder = _train(task)
        pace, checkpoint = replace(pace, training_s=imported_s + pace.training_s), "final"
    return _predict(task, folder, checkpoint, replace(pace, predicting_s=imported_s))


def _train(task: Task) -> tuple[Pace, Path]:
    """Run a first, a middle and a last epoch. Only the first and last draw nnU-Net's plot."""
    started = time.perf_counter()

    import torch
    from nnunetv2.run.run_training import get_trainer_from_args

    from nnunet_organbench.study.estimating.sample import folder_bytes
    from nnunet_organbench.training.feeding import end_workers

    device, run = torch.device(task.device), task.repeat
    if device.type == "cuda":  # as nnUNetv2_train does
        torch.set_num_threads(1)
        torch.backends.cudnn.benchmark = True
    trainer = get_trainer_from_args(
        task.dataset, run.configuration, 0, run.trainer, run.plans, False, device
    )
    epochs = trainer.num_epochs
    counts = trainer.num_iterations_per_epoch, trainer.num_val_iterations_per_epoch
    started += _self_check(trainer)
    trainer.initialize()
    trainer.on_train_start()
    try:
        _epoch(trainer, timed=False)
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()  # cuDNN's first trials take whatever is free
        paused = time.perf_counter()
        step_s, validation_s, rest_s = _epoch(trainer, timed=True)
        started += time.perf_counter() - paused
        trainer.num_epochs = trainer.current_epoch + 1
        _epoch(trainer, timed=False)
        trainer.on_train_end()
    finally:
        end_workers(trainer.dataloader_train, trainer.dataloader_val)
    pace = Pace(
        epochs=epochs,
        epoch_s=counts[0] * step_s + counts[1] * validation_s + rest_s,
        training_s=time.perf_counter() - started - 2 * (step_s + validation_s + rest_s),
        memory=torch.cuda.max_memory_allocated() if device.type == "cuda" else _peak_ram(),
        fold_bytes=folder_bytes(Path(trainer.output_folder)),
    )
    return pace, Path(trainer.output_folder_base)


def _peak_ram() -> float:
    """Only Linux says this of one program. `getrusage` would count the one that started it too."""
    status = Path("/proc/self/status")
    peak = status.is_file() and re.search(r"VmHWM:\s*(\d+) kB", status.read_text())
    return int(peak[1]) * 1024 if peak else math.nan


def _self_check(trainer: Any) -> float:
    """Run it now and return its time. Its results are kept, so the study will not wait for it."""
    from nnunet_organbench.engine.checker import Checker
    from nnunet_organbench.engine.choice import choose
    from nnunet_organbench.inference.model import channel_names
    from nnunet_organbench.training.recipe import RecipeTrainer

    started = time.perf_counter()
    if isinstance(trainer, RecipeTrainer):
        grid, description = trainer.configuration_manager, trainer.dataset_json
        sizes = len(channel_names(description)), trainer.label_manager.num_segmentation_heads
        job = trainer.prediction_job(trainer.plans_manager, grid, *sizes, trainer.device)
        with Checker(print) as checker:
            choose(job.to_train(grid.configuration, description), checker)
            choose(job, checker)
    return time.perf_counter() - started


def _epoch(trainer: Any, *, timed: bool) -> tuple[float, float, float]:
    """Return the seconds of a step, of a validation step, and of all else in an epoch."""
    import torch

    started, stepping_s = time.perf_counter(), 0.0

    def steps(step: Callable[[Any], Any], loader: Any, limit_s: float) -> tuple[list[Any], float]:
        nonlocal stepping_s
        began, outputs = time.perf_counter(), []
        # Workers have made batches while nothing was timed.
        for _ in range(timed * 2 * getattr(loader, "num_processes", 0)):
            next(loader)
        each_s = _mean_seconds(lambda: outputs.append(step(next(loader))), trainer.device, limit_s)
        stepping_s += time.perf_counter() - began
        return outputs, each_s

    trainer.on_epoch_start()
    trainer.on_train_epoch_start()
    outputs, step_s = steps(trainer.train_step, trainer.dataloader_train, timed * _TIMED_S)
    trainer.on_train_epoch_end(outputs)
    with torch.no_grad():
        trainer.on_validation_epoch_start()
        outputs, validation_s = steps(trainer.validation_step, trainer.dataloader_val, timed / 2)
        trainer.on_validation_epoch_end(outputs)
    trainer.on_epoch_end()
    return step_s, validation_s, time.perf_counter() - started - stepping_s


def _predict(task: Task, folder: Path, checkpoint: str, pace: Pace) -> Pace:
    import numpy as np
    import torch

    from nnunet_organbench.inference.cases import open_window
    from nnunet_organbench.inference.choosing import engine_for
    from nnunet_organbench.inference.estimate import forward_passes
    from nnunet_organbench.inference.manifest import Member
    from nnunet_organbench.inference.model import channel_names, load_model

    started, device = time.perf_counter(), torch.device(task.device)
    member = Member(folder=str(folder), checkpoint=f"checkpoint_{checkpoint}.pth")
    model = load_model(member.model_copy(update={"folds": member.fold_names()[:1]}))
    loading_s = time.perf_counter() - started
    engine = engine_for(model, device, sum(map(len, task.cases.values())), 0.5)
    window = open_window(model, device, engine)
    shape = len(channel_names(model.dataset_json)), *model.configuration.patch_size
    patch = np.random.default_rng(0).standard_normal(shape, np.float32)

    def predict() -> object:
        return [*window.slabs(patch, lambda _: None)]

    first_s = _mean_seconds(predict, device, 0)
    patch_s = first_s if first_s > 30 else _mean_seconds(predict, device, 1, fewest=1)
    return replace(
        pace,
        predicting_s=pace.predicting_s + loading_s + first_s - patch_s,
        pass_s=patch_s / 2 ** len(model.mirror_axes),
        passes={name: forward_passes(model, grids, 0.5) for name, grids in task.cases.items()},
    )


def _mean_seconds(
    work: Callable[[], object], device: Any, limit_s: float, fewest: int = _FEWEST
) -> float:
    """Time one call, or with a limit as many as fit into it."""
    import torch

    started, calls = time.perf_counter(), 0
    while calls < (fewest if limit_s else 1) or (
        calls < _MOST and time.perf_counter() - started < limit_s
    ):
        work()
        calls += 1
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - started) / calls


if __name__ == "__main__":
    when_orphaned(int(sys.argv[1]), lambda: os._exit(1))
    _file = Path(sys.argv[2])
    _file.write_bytes(pickle.dumps(measure(pickle.loads(_file.read_bytes()))))
