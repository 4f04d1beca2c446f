"""Giving a built network's layers a second forward pass, which the fast engine takes.

The library builds its network as always. A layer then becomes an instance of a subclass of its own
class, so its weights and their names stay, and the stock engine still runs the library's code.
Fast layers keep features channels-last, which spares convolutions two changes of layout each.
"""

import torch
from torch import Tensor, nn

from nnunet_organbench.engine import is_fast

_is_fast = torch.compiler.assume_constant_result(is_fast)


def runs_fast(x: Tensor) -> bool:
    """Tell whether the fast engine serves the device of `x`."""
    return _is_fast(x.device.type)


class Fast(nn.Module):
    """Mixes in front of one layer class. A subclass implements `fast`, and holds no state."""

    def fast(self, x: Tensor) -> Tensor:
        """Return what the layer's own `forward` does."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.fast(x) if runs_fast(x) else super().forward(x)


def accelerate(network: nn.Module, *layers: type[nn.Module]) -> None:
    """Give each of `layers` the modules that are exactly of its last base class."""
    subclasses = {layer.__bases__[-1]: layer for layer in layers}
    for module in network.modules():
        module.__class__ = subclasses.get(type(module), type(module))
