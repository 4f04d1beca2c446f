"""A training step's peak memory, counted on tensors that have shapes but no values."""

import copy
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nnunet_organbench.networks.recompute import Recompute, set_recomputing

GIB = 2**30


class _Tally(TorchDispatchMode):
    """Follows the bytes of all storages that operators return, until they are freed."""

    def __init__(self) -> None:
        super().__init__()
        self.now = self.peak = 0
        self._held: set[int] = set()

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            self.hold(tensor)
        return result

    def hold(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._held:
            self._held.add(id(storage))
            self.now += storage.nbytes()
            self.peak = max(self.peak, self.now)
            weakref.finalize(storage, self._release, id(storage), storage.nbytes())

    def _release(self, storage: int, size: int) -> None:
        self._held.remove(storage)
        self.now -= size


def _stand_in(tensor: Tensor, device: torch.device) -> Tensor:
    empty = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
    return nn.Parameter(empty, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else empty


def step_bytes(
    network: nn.Module,
    batch_shape: Sequence[int],
    device: torch.device,
    level: Recompute,
    moments: int = 1,
) -> int:
    """Count the most that tensors take in a step: weights, momentum, features and gradients.

    SGD keeps one moment for each weight, and AdamW two.
    The network keeps its engine and is left as it is. What a library's operator needs inside
    itself, and what the allocator wastes, is not counted.
    """
    fake, tally = FakeTensorMode(allow_non_fake_inputs=True), _Tally()
    with fake, tally:
        tensors = *network.parameters(), *network.buffers()
        stand_ins = {id(each): _stand_in(each, device) for each in tensors}
    network = copy.deepcopy(network, stand_ins).train()
    set_recomputing(network, level, torch.Size(batch_shape[2:]).numel())
    with fake, tally:
        momentum = [torch.empty_like(weight) for weight in [*network.parameters()] * moments]
        image = torch.empty(*batch_shape, device=device)
        with torch.autocast("cuda", enabled=device.type == "cuda"):
            outputs = tree_leaves(network(image))
            # As nnU-Net's loss does, keep the probabilities and their logarithms in float32.
            terms = (
                part(x.float(), 1) for x in outputs for part in (torch.softmax, torch.log_softmax)
            )
            loss: Any = sum(term.sum() for term in terms)
        # Given a tensor, torch would suspend the caller's function modes while it recomputes.
        torch.autograd.backward(
            [torch.autograd.graph.get_gradient_edge(loss)], [torch.ones_like(loss)]
        )
        del momentum
    return tally.peak
