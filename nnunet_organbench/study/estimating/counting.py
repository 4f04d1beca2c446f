"""A model's pace away from its device: memory and disk are counted, and times come from a file."""

import contextlib
import io
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from nnunetv2.run.run_training import get_trainer_from_args

from nnunet_organbench.checking.check import FORMAT
from nnunet_organbench.engine.parts import Engine, Part
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.inference.estimate import forward_passes
from nnunet_organbench.inference.model import TrainedModel, channel_names
from nnunet_organbench.networks.as_on_gpu import gpu_step_bytes
from nnunet_organbench.networks.fast import set_engine
from nnunet_organbench.networks.memory import step_bytes
from nnunet_organbench.networks.recompute import Recompute
from nnunet_organbench.study.estimating.pace import Pace, Task
from nnunet_organbench.training.room import with_margin


@dataclass(frozen=True)
class Times:
    """A file that `organbench check -o` wrote."""

    file: Path
    device: str
    networks: dict[str, Any]

    @classmethod
    def read(cls, file: Path, device_type: str) -> "Times":
        content = read_json(file)
        if not (isinstance(content, dict) and content.get("format") == FORMAT["format"]):
            raise InputError(f"{file} does not come from organbench check. Give its -o file.")
        if content["format_version"] > FORMAT["format_version"]:
            raise InputError(f"{file} comes from a newer nnunet-organbench. Upgrade this one.")
        machine = content["machine"]
        if ("capability" in machine) != (device_type == "cuda"):
            raise InputError(
                f"{file} was timed on {machine['device']}, and the study runs on {device_type}. "
                f"Run organbench check with -device {device_type}."
            )
        return cls(file, machine["device"], content["networks"])

    def seconds(self, label: str, purpose: str, cost: str, patch: list[int]) -> float:
        """Return the time of the fastest engine, which is the one that will be used."""
        job = self.networks.get(label, {}).get(purpose, {})
        times = [each[cost] for each in job.get("costs", {}).values() if cost in each]
        if not times:
            raise InputError(f"{self.file.name} has no {purpose} time for {label}")
        if job["patch"] != patch:
            raise InputError(
                f"{self.file.name} was timed at the patch {job['patch']}, and the study uses "
                f"{patch}. Run organbench check with -d"
            )
        return min(times)


def counted(task: Task, timed_as: str, times: Times | None) -> Pace:
    """Build the model's trainer and network on the CPU, and run no step.

    Args:
        timed_as: The label of its network in `times`.
    """
    run = task.repeat
    with contextlib.redirect_stdout(io.StringIO()):
        trainer = get_trainer_from_args(
            task.dataset, run.configuration, 0, run.trainer, run.plans, False, torch.device("cpu")
        )
        *_, mirror_axes = trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
    plans, grid = trainer.plans_manager, trainer.configuration_manager
    sizes = len(channel_names(trainer.dataset_json)), trainer.label_manager.num_segmentation_heads
    network = trainer.network = trainer.build_network_architecture(
        plans, grid, *sizes, trainer.enable_deep_supervision
    )
    set_engine(network, Engine.of(Part.LAYERS, Part.SCAN))
    moments = 2 if "betas" in trainer.configure_optimizers()[0].defaults else 1
    weights = sum(weight.nbytes for weight in network.parameters())
    model = TrainedModel(
        plans, grid, trainer.dataset_json, tuple(mirror_axes or ()), network, {"0": {}}
    )
    pace = Pace(
        epochs=trainer.num_epochs,
        passes={name: forward_passes(model, grids, 0.5) for name, grids in task.cases.items()},
        fold_bytes=2 * (1 + moments) * weights,  # the best and the final checkpoint
    )

    def memory(level: Recompute) -> float:
        shape = grid.batch_size, sizes[0], *grid.patch_size
        with contextlib.suppress(Exception):  # A user's network may need its tensors' values.
            if task.device == "cuda":
                return with_margin(gpu_step_bytes(network, shape, level, moments))
            return with_margin(step_bytes(network, shape, trainer.device, level, moments=moments))
        return math.nan

    pace = replace(pace, memory=memory(min(Recompute)), least_memory=memory(max(Recompute)))
    if times is None:
        return pace
    try:
        step_s, validation_s, pass_s = (
            times.seconds(timed_as, *cost, list(grid.patch_size))
            for cost in (
                ("training", "iteration"),
                ("training", "validation"),
                ("prediction", "forward"),
            )
        )
    except InputError as error:
        return replace(pace, fault=str(error))
    epoch_s = trainer.num_iterations_per_epoch * step_s
    epoch_s += trainer.num_val_iterations_per_epoch * validation_s
    return replace(pace, epoch_s=epoch_s, pass_s=pass_s)
