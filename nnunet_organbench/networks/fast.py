"""Fast twins of the libraries' layers, and switching a built network between the two.

The library builds its network as always. A layer turns fast by becoming an instance of a subclass
of its own class, so its weights and their names stay. Turned back, it is the library's again.
Fast layers keep features channels-last, which spares convolutions two changes of layout each.
"""

from copy import copy
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from nnunet_organbench.engine.parts import Engine, Part

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Fast(nn.Module):
    """Mixes in front of one layer class. A subclass implements `fast`, and holds no state."""

    part: ClassVar[Part] = Part.LAYERS

    @staticmethod
    def serves(layer: Any) -> bool:
        """Tell whether `fast` covers this layer's settings."""
        return True

    def fast(self, x: Tensor) -> Tensor:
        """Return what the layer's own `forward` does."""
        raise NotImplementedError

    def forward(self, *inputs: Any, **options: Any) -> Any:
        if len(inputs) != 1 or options or _is_watched(self):
            return super().forward(*inputs, **options)
        return self.fast(*inputs)

    def __prepare_scriptable__(self) -> nn.Module:
        """Give TorchScript the library's layer, with the same weights."""
        layer = copy(self)
        layer.__class__ = type(self).__bases__[-1]
        return layer


def _is_watched(layer: nn.Module) -> bool:
    """Tell whether a hook waits for one of the inner layers, which fused code would not call."""
    return bool(layer._modules) and (_has_hooks(torch_module, "_global") or _holds_hooks(layer))


def _holds_hooks(layer: Any) -> bool:
    inner = layer._modules.values()
    return any(each is not None and (_has_hooks(each) or _holds_hooks(each)) for each in inner)


def _has_hooks(holder: object, prefix: str = "") -> bool:
    return any(getattr(holder, prefix + kind) for kind in _HOOKS)


def offer(network: nn.Module, *twins: type[Fast]) -> None:
    """Note each twin on the layers that it serves: those that are exactly of its last base."""
    for layer in network.modules():
        for twin in twins:
            if type(layer) is twin.__bases__[-1] and twin.serves(layer):
                vars(layer).setdefault("_twins", {})[twin.part] = twin


def set_engine(network: nn.Module, engine: Engine) -> None:
    """Make each layer its twin if the engine has that twin's part, and else the library's."""
    for layer in network.modules():
        if twins := vars(layer).get("_twins"):
            own = next(iter(twins.values())).__bases__[-1]
            layer.__class__ = next((twin for part, twin in twins.items() if part in engine), own)
