"""The fast form of a layer norm."""

from typing import Any

from torch import Tensor, nn

from nnunet_organbench.kernels.token_norm import token_norm
from nnunet_organbench.networks.fast import Fast


class FastLayerNorm(Fast, nn.LayerNorm):
    """For a norm that feeds only products, since it may round as autocast would before them."""

    @staticmethod
    def serves(layer: Any) -> bool:
        return len(layer.normalized_shape) == 1 and layer.bias is not None

    def fast(self, x: Tensor) -> Tensor:
        return token_norm(x, self.weight, self.bias, self.eps)
