"""The networks and the synthetic images that trials run on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_organbench.engine.trials import PLANNED, Job
from nnunet_organbench.networks.base import Geometry, SegmentationNetwork
from nnunet_organbench.networks.table import ARCHITECTURES

AIR = -2.0  # about what nnU-Net's normalisation makes of it


class Probe(SegmentationNetwork):
    """Next to no network, for the parts that serve all. It has a batch norm and two outputs."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv3d(channels, 4, 3, padding=1, bias=False), nn.BatchNorm3d(4), nn.Tanh()
        )
        self.heads = nn.ModuleList(nn.Conv3d(4, classes, 1) for _ in range(2))
        self.output_scales = [(1, 1, 1), (1, 0.5, 0.5)]

    def outputs(self, x: Tensor) -> list[Tensor]:
        x = self.features(x)
        coarse = x[..., : x.shape[3] // 2, : x.shape[4] // 2]
        return [self.heads[0](x), self.heads[1](coarse)]


def build(job: Job) -> Any:
    """Return the job's network on the CPU, always with the same weights.

    They are disturbed, since a weight that starts at zero or one would hide its misuse.
    """
    torch.manual_seed(0)
    network: Any = _initial(job)
    with torch.no_grad():
        for weight in network.parameters():
            spread = 0.05 if weight.ndim == 1 else 0.1 * float(weight.abs().mean()) or 0.01
            weight += spread * torch.randn_like(weight)
        for layer in network.modules():
            if getattr(layer, "running_mean", None) is not None:
                layer.running_mean.normal_(0, 0.1)
                layer.running_var.uniform_(0.8, 1.2)
    return network


def _initial(job: Job) -> nn.Module:
    training, blueprint = job.purpose == "training", job.network
    network: Any
    if blueprint is None:
        network = Probe(job.channels, job.classes)
    elif blueprint.key == PLANNED:
        from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

        keys = "network_class_name", "arch_kwargs", "_kw_requires_import"
        planned = (blueprint.options[key] for key in keys)
        return get_network_from_plans(*planned, job.channels, job.classes, deep_supervision=False)
    else:
        architecture = ARCHITECTURES[blueprint.key]
        geometry = Geometry.planned(job.channels, job.classes, job.patch, job.topology)
        precision: Any = blueprint.precision
        network = architecture.build(geometry, architecture.options(**blueprint.options), precision)
    network.deep_supervision = training
    return network


def phantom(
    samples: int, channels: int, shape: Sequence[int], classes: int
) -> tuple[Tensor, Tensor]:
    """Return noisy blocks beside some air, `(N, C, Z, Y, X)`, and their labels `(N, Z, Y, X)`."""
    random = torch.Generator().manual_seed(0)
    blocks = torch.randint(classes, (samples, 1, 4, 5, 6), generator=random)
    labels = F.interpolate(blocks.float(), tuple(shape))
    image = (
        2 * labels / classes - 1 + 0.3 * torch.randn(samples, channels, *shape, generator=random)
    )
    beside = ..., slice(shape[-1] // 5)
    image[beside], labels[beside] = AIR, 0
    return image, labels[:, 0].long()
