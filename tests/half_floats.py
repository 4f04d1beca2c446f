"""Half floats on a CPU that has no instructions for them, where torch would take minutes."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

PRODUCTS = {"convolution", "convolution_backward", "conv3d", "conv_transpose3d"}
PRODUCTS |= {"linear", "matmul", "mm", "bmm", "addmm"}


class WideProducts(TorchDispatchMode):
    """Sums the products in float32 and rounds the result once, as such instructions do."""

    def __torch_dispatch__(self, func, _, args=(), kwargs=None):
        if func.overloadpacket.__name__ not in PRODUCTS or args[1].element_size() != 2:
            return func(*args, **kwargs or {})
        result = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
        return tree_map_only(torch.Tensor, lambda x: x.to(args[1].dtype), result)
