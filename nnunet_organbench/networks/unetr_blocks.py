"""The fast form of the residual block that UNETR and Swin UNETR share, from MONAI."""

from monai.networks.blocks import UnetResBlock
from torch import Tensor

from nnunet_organbench.networks.convolutions import PRODUCTS
from nnunet_organbench.networks.fast import Fast
from nnunet_organbench.networks.fusion import chain


class FastResBlock(Fast, UnetResBlock):
    def fast(self, x: Tensor) -> Tensor:
        shortcut = chain(x, self.conv3, self.norm3) if self.downsample else x
        main = self.conv1, self.norm1, self.lrelu, self.conv2, self.norm2
        return chain(x, *main, shortcut, self.lrelu)


UNETR_LAYERS = *PRODUCTS, FastResBlock
