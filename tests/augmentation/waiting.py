"""Failing wherever the host would wait for a GPU, whether or not there is one."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _OneDevice(TorchDispatchMode):
    """The meta device has no values to wait for. This also makes it as strict as CUDA is."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        tensors = [t for t in tree_leaves((arguments, options)) if isinstance(t, torch.Tensor)]
        assert len({t.device for t in tensors if t.ndim}) <= 1, f"{operation} mixes devices"
        if operation is torch.ops.aten._to_copy.default and "device" in options:
            moved = options["device"] != tensors[0].device
            assert not moved or options.get("non_blocking"), "a copy that blocks"
        return operation(*arguments, **(options or {}))


@contextmanager
def never_waiting(device):
    if device.type == "meta":
        with _OneDevice():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
