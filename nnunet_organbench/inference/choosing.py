"""A prediction's engine, for our predictor and for nnU-Net's."""

import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window
from torch import Tensor, nn

from nnunet_organbench.engine.checker import Checker
from nnunet_organbench.engine.choice import WORTH_A_CHECK, choose
from nnunet_organbench.engine.parts import STOCK, Engine, Part
from nnunet_organbench.engine.trials import PLANNED, Blueprint, Job
from nnunet_organbench.inference.devices import set_up
from nnunet_organbench.inference.model import TrainedModel, channel_names
from nnunet_organbench.networks.unet_blocks import STOCK_UNETS

_ONLY_OURS = dict.fromkeys((Part.WINDOW, Part.BFLOAT16), "only organbench predict has that")


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def engine_for(model: TrainedModel, device: torch.device, cases: int, step: float) -> Engine:
    """Choose the engine with which to predict so many cases, and say what it is."""
    configuration = model.configuration.configuration
    blueprint = getattr(model.network, "blueprint", None)
    if type(model.network) in STOCK_UNETS:
        blueprint = Blueprint(PLANNED, configuration["architecture"])
    sizes = len(channel_names(model.dataset_json)), model.labels.num_segmentation_heads
    job = Job.to_predict(device, blueprint, configuration, *sizes)
    usual = configuration.get("median_image_size_in_voxels", job.patch)
    volume = [max(round(edge), least) for edge, least in zip(usual, job.patch, strict=True)]
    patches = math.prod(map(len, compute_steps_for_sliding_window(volume, job.patch, step)))
    passes = cases * patches * len(model.weights) * 2 ** len(model.mirror_axes)
    with Checker(say) as checker:
        engine = choose(job, checker, voxels=passes * math.prod(job.patch))
    engine.log(say)
    return engine


class ChoosingForward:
    """Stands in for the `forward` of a network that nnU-Net's own predictor has built.

    That predictor says neither where it will run nor how much it has to do. So the engine is chosen
    at the first patch, and an outstanding check runs once the work has grown to be worth it.

    Args:
        job_on: Returns the prediction's job on a device.
    """

    def __init__(self, network: nn.Module, job_on: Callable[[torch.device], Job]) -> None:
        self._network, self._job_on = network, job_on
        self._device: torch.device | None = None
        self._chosen = self._running = STOCK
        self._voxels = 0
        # As a decorator it would load torch's compiler, which takes a second, for every command.
        self._uncompiled = torch.compiler.disable(ChoosingForward._update)

    def __call__(self, x: Tensor) -> Any:
        self._uncompiled(self, x)
        return type(self._network).forward(self._network, x)

    def _update(self, x: Tensor) -> None:
        wanted = STOCK
        if not (torch.is_grad_enabled() or self._network.training):  # what has been checked
            self._voxels += len(x) * x.shape[2:].numel()
            enough = WORTH_A_CHECK.get(x.device.type, math.inf) / 10
            if x.device != self._device or (self._chosen.is_pending and self._voxels >= enough):
                self._choose(x.device)
            wanted = self._chosen
        if wanted != self._running:
            self._running = wanted
            with torch.inference_mode(False):
                set_up(self._network, wanted)

    def _choose(self, device: torch.device) -> None:
        with Checker(say) as checker:
            engine = choose(
                self._job_on(device), checker, ruled_out=_ONLY_OURS, voxels=self._voxels
            )
        if device != self._device or not engine.is_pending:
            engine.log(say)
        self._chosen, self._device, self._voxels = engine, device, 0
