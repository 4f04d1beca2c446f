"""Channels-last networks for the CPU, whose convolutions otherwise reorder every tensor twice."""

import torch
from torch import Tensor, nn

# Anyone else's network might `view` a tensor in a way that only channels-first allows.
_KNOWN_PACKAGES = ("nnunet_organbench.networks.", "dynamic_network_architectures.")
_SPACE = (2, 3, 4)


class _Norm(nn.Module):
    """An instance or group norm that keeps its input's layout.

    Torch's instance norm returns to channels-first, and its channels-last group norm loses every
    digit on a large patch of uniform air.
    """

    def __init__(self, norm: nn.InstanceNorm3d | nn.GroupNorm) -> None:
        super().__init__()
        self.eps = norm.eps
        self.group = norm.num_channels // norm.num_groups if isinstance(norm, nn.GroupNorm) else 1
        self.weight, self.bias = (
            torch.tensor(default) if values is None else values.detach().view(-1, 1, 1, 1)
            for values, default in ((norm.weight, 1.0), (norm.bias, 0.0))
        )

    def forward(self, x: Tensor) -> Tensor:
        centred = x - self._by_group(x.mean(_SPACE, keepdim=True, dtype=torch.float32))
        # A few slices at a time, so that the squares never leave the cache.
        squares = [part.square().sum(_SPACE, keepdim=True) for part in centred.split(4, dim=2)]
        variance = self._by_group(torch.stack(squares).sum(0)) / x[0, 0].numel()
        scale = self.weight * torch.rsqrt(variance + self.eps)
        return torch.addcmul(self.bias, centred, scale, out=centred)

    def _by_group(self, values: Tensor) -> Tensor:
        """Give each channel its group's mean."""
        return values.unflatten(1, (-1, self.group)).mean(2).repeat_interleave(self.group, dim=1)


def is_depthwise(network: nn.Module) -> bool:
    """On the CPU such a network, as MedNeXt is, runs slower both channels-last and in batches."""
    return any(isinstance(layer, nn.Conv3d) and layer.groups > 1 for layer in network.modules())


def to_channels_last(network: nn.Module) -> nn.Module:
    """Change a network in place, after which it can predict but not train."""
    if is_depthwise(network) or not type(network).__module__.startswith(_KNOWN_PACKAGES):
        return network
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if type(module) is nn.GroupNorm or (
            type(module) is nn.InstanceNorm3d and not module.track_running_stats
        ):
            network.set_submodule(name, _Norm(module))
    return nn.utils.convert_conv3d_weight_memory_format(network, torch.channels_last_3d)
