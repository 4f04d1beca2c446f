"""Time MedNeXt-B's depthwise convolutions against torch's, in both of its layouts.

A GPU takes the published 128³ patch at batch 2 under float16 autocast, and the CPU 64³ at batch 1
in float32. Backward is the time of both passes less the forward pass's.
"""

from collections.abc import Callable

import torch
from kernel_timing import Side, compare, parse_arguments
from torch import Tensor

from nnunet_organbench.kernels.depthwise import depthwise_conv3d, plain_depthwise_conv3d

# Name, stride, whether transposed, and the levels of its inputs. Level 0 is the finest.
BLOCKS = [("plain", 1, False, range(5)), ("down", 2, False, range(4)), ("up", 2, True, range(1, 5))]


def sides(x: Tensor, stride: int, transposed: bool) -> dict[str, Side]:
    weight, bias = (
        torch.randn(x.shape[1], *rest, device=x.device) / 5 for rest in ((1, 3, 3, 3), ())
    )

    def side(convolve: Callable[..., Tensor], layout: torch.memory_format) -> Side:
        inputs = [each.requires_grad_() for each in (x.clone(memory_format=layout), weight, bias)]

        def forward() -> Tensor:
            with torch.autocast("cuda", enabled=x.is_cuda):
                return convolve(*inputs, stride=stride, transposed=transposed)

        return Side(forward, inputs)

    return {
        "ours": side(depthwise_conv3d, torch.channels_last_3d),
        "torch": side(plain_depthwise_conv3d, torch.contiguous_format),
        "torch, channels last": side(plain_depthwise_conv3d, torch.channels_last_3d),
    }


def main() -> None:
    """Run the benchmark."""
    args = parse_arguments(__doc__)
    torch.backends.cudnn.benchmark = True  # as nnU-Net sets it
    batch, edge, dtype = (2, 128, torch.half) if args.device == "cuda" else (1, 64, torch.float)
    for name, stride, transposed, levels in BLOCKS:
        for level in levels:
            x = torch.randn(
                batch, 32 << level, *[edge >> level] * 3, device=args.device, dtype=dtype
            )
            title = f"{name}, {x.shape[1]} channels at {x.shape[2]}³"
            compare(
                title, sides(x, stride, transposed), args, tolerance=1e-2 if x.is_cuda else 1e-3
            )


if __name__ == "__main__":
    main()
