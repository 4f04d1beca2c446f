"""The fast form of a layer norm."""

import torch
from torch import Tensor, nn

from nnunet_organbench.kernels.backend import uses_triton
from nnunet_organbench.networks.fast import Fast, product_dtype


class FastLayerNorm(Fast, nn.LayerNorm):
    """For a norm that feeds only products: it rounds at once as autocast would before them."""

    def fast(self, x: Tensor) -> Tensor:
        # Training leaves it to torch.compile, which also fuses it with its neighbours.
        elsewhere = torch.is_grad_enabled() or torch.compiler.is_compiling()
        if elsewhere or x.dtype == torch.float64 or not uses_triton(x):
            return nn.LayerNorm.forward(self, x)
        from nnunet_organbench.kernels.layer_norm_triton import layer_norm

        return layer_norm(x, self.weight, self.bias, self.eps, product_dtype(x))
