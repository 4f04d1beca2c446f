"""Time the gated scan and the whole Mamba layer against plain torch and, if installed, mamba-ssm.

A GPU takes U-Mamba's published sizes at batch 2 in float32, and mamba-ssm's scan is given its own
layout beforehand. On the CPU our scan has a forward pass only, so with gradients it is the plain
one. Backward is the time of both passes less the forward pass's.
"""

from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from math import ceil, prod

import torch
from kernel_timing import Side, compare, parse_arguments
from torch import Tensor

from nnunet_organbench.engine.parts import Engine, Part
from nnunet_organbench.kernels.scan_gated import gated_scan, plain_gated_scan
from nnunet_organbench.kernels.scan_mamba_ssm import mamba_ssm_scan
from nnunet_organbench.networks.fast import offer, set_engine
from nnunet_organbench.networks.mamba import MAMBA_LAYERS, MambaLayer

BATCH, STATES = 2, 16
# Width and size of Enc's first three feature maps, and of Bot's.
FEATURES = {
    "cuda": [(32, (64, 192, 192)), (64, (64, 96, 96)), (128, (32, 48, 48)), (320, (4, 6, 6))],
    "cpu": [(32, (8, 24, 24)), (320, (4, 6, 6))],
}


def scan_sides(width: int, tokens: int, with_peer: bool) -> dict[str, Side]:
    u, step, gate = (torch.randn(BATCH, tokens, 2 * width) for _ in range(3))
    _, b, c = torch.randn(BATCH, tokens, ceil(width / 16) + 2 * STATES).tensor_split(
        [-2 * STATES, -STATES], -1
    )
    a = -torch.arange(1.0, STATES + 1).repeat(2 * width, 1)
    inputs = [x.requires_grad_() for x in (u, step.sub_(4.5), a, b, c, torch.ones(2 * width), gate)]
    sides = {
        "ours": Side(partial(gated_scan, *inputs), inputs),
        "plain torch": Side(partial(plain_gated_scan, *inputs), inputs),
    }
    if with_peer:
        theirs = [x.mT.contiguous().mT if x.ndim == 3 else x for x in inputs]
        sides["mamba-ssm"] = Side(partial(mamba_ssm_scan, *theirs), theirs)
    return sides


def layer_sides(width: int, size: tuple[int, ...], with_peer: bool) -> dict[str, Side]:
    layer = MambaLayer(width, STATES)
    x = torch.randn(BATCH, *size, width).movedim(-1, 1).requires_grad_()
    names, weights = zip(*layer.mamba.named_parameters(), strict=True)
    offer(fast := deepcopy(layer), *MAMBA_LAYERS)
    set_engine(fast, Engine.of(Part.LAYERS, Part.SCAN))
    sides = {
        "ours": Side(partial(fast, x), [x, *fast.mamba.parameters()]),
        "plain torch": Side(partial(layer, x), [x, *weights]),
    }
    if with_peer:
        from mamba_ssm import Mamba

        mixer = Mamba(width, STATES)
        mixer.load_state_dict(layer.mamba.state_dict())

        def forward() -> Tensor:
            return mixer(layer.norm(x.flatten(2).mT)).mT.reshape(x.shape)

        sides["mamba-ssm"] = Side(forward, [x, *map(mixer.get_parameter, names)])
    return sides


def main() -> None:
    """Run the benchmark."""
    args = parse_arguments(__doc__)
    with_peer = args.device == "cuda" and find_spec("mamba_ssm") is not None
    for width, size in FEATURES[args.device]:
        with torch.device(args.device):
            sides = scan_sides(width, prod(size), with_peer)
        compare(f"scan, {prod(size):,} tokens × {2 * width} channels", sides, args, tolerance=1e-3)
        with torch.device(args.device):
            sides = layer_sides(width, size, with_peer)
        compare(f"layer, {prod(size):,} tokens of width {width}", sides, args, tolerance=1e-3)


if __name__ == "__main__":
    main()
