"""What bfloat16 does to the labels of fitted models, with and without its audits.

A narrow form of each of the ten learns a crop of the real CT by heart, and then predicts it with
mirroring. Its Dice shows only that it predicts real anatomy. The labels are model-labelled.
On a CPU without bfloat16, its arithmetic is emulated.
"""

import argparse
from contextlib import nullcontext
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_organbench.engine.choice import has_bfloat16
from nnunet_organbench.engine.parts import STOCK, Engine, Part
from nnunet_organbench.inference.precision import Audited, lowered
from nnunet_organbench.inference.startup import start_torch
from nnunet_organbench.inference.window import Network, SlidingWindow
from nnunet_organbench.networks.base import Geometry
from nnunet_organbench.networks.fast import set_engine
from nnunet_organbench.networks.table import ARCHITECTURES
from tests.half_floats import WideProducts

# TotalSegmentator v2's liver, kidney, stomach, aorta and gallbladder, and the crop that has them.
IDS, CROP = (5, 2, 6, 52, 4), np.s_[45:109, 36:84, 68:100]
CLASSES, PATCH = len(IDS) + 1, (64, 32, 32)
GEOMETRY = Geometry(1, CLASSES, PATCH, ((1, 1, 1), *[(2, 2, 2)] * 3), ((3, 3, 3),) * 4)
_WIDTHS = {"base_features": 8, "max_features": 32}
OPTIONS: dict[str, dict] = {
    "plain_unet": _WIDTHS,
    "resenc_m": {**_WIDTHS, "blocks_per_stage": [1, 2]},
    "segresnet": {"init_filters": 8, "blocks_down": [1, 1, 1, 1]},
    "attention_unet": {**_WIDTHS, "stages": 4},
    "mednext_b": {"init_filters": 8, "blocks_per_stage": 1},
    "unetr": {"feature_size": 8, "hidden_size": 48, "mlp_dim": 96, "num_heads": 2},
    "swin_unetr": {"feature_size": 12, "window_size": 4},
    "nnformer": {"embed_dim": 32, "num_heads": [2, 2, 4, 4]},
    "umamba_bot": _WIDTHS,
    "umamba_enc": {**_WIDTHS, "d_state": 2},
}
FAST = Engine.of(Part.LAYERS, Part.SCAN)


def fitted(key: str, image: Tensor, labels: Tensor, steps: int) -> nn.Module:
    """Fit with Adam, on patches at random places and with random mirrorings."""
    torch.manual_seed(0)
    architecture = ARCHITECTURES[key]
    network = architecture.build(GEOMETRY, architecture.options(**OPTIONS[key]))
    network.deep_supervision = False
    set_engine(network, FAST)
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-2, steps)
    for _ in range(steps):
        both = torch.stack([image, labels.float()])
        both = both.narrow(2, int(torch.randint(both.shape[2] - PATCH[1] + 1, ())), PATCH[1])
        both = both.flip(3) if torch.rand(()) < 0.5 else both
        logits, target = network(both[None, :1]), both[None, 1].long()
        soft, masks = logits.softmax(1), F.one_hot(target, CLASSES).movedim(-1, 1)
        dice = (2 * (soft * masks).sum((2, 3, 4)) + 1) / ((soft + masks).sum((2, 3, 4)) + 1)
        optimiser.zero_grad()
        (F.cross_entropy(logits, target) - dice.mean()).backward()
        optimiser.step()
        schedule.step()
    return network.eval()


def predicted(network: Network, image: Tensor) -> Tensor:
    cpu = torch.device("cpu")
    window = SlidingWindow(
        [network], PATCH, CLASSES, cpu, mirror_axes=(2,), step=0.25, batch_size=1
    )
    return torch.cat([*window.slabs(image[None].numpy(), lambda _: None)], 1).argmax(0)


def dice(first: Tensor, second: Tensor) -> Tensor:
    masks = (F.one_hot(each.flatten(), CLASSES)[:, 1:] for each in (first, second))
    one, other = masks
    return 2 * (one * other).sum(0) / (one + other).sum(0)


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds ct.nii.gz and labels_v2.nii.gz")
    parser.add_argument("--models", nargs="+", choices=OPTIONS, default=[*OPTIONS])
    parser.add_argument("--steps", type=int, default=150, help="of training")
    args = parser.parse_args()
    start_torch()
    torch.set_flush_denormal(True)  # or fitting slows down as its gradients vanish
    ct, ids = (
        np.asarray(nib.load(args.data / f"{x}.nii.gz").dataobj)[CROP] for x in ("ct", "labels_v2")
    )
    image = torch.tensor((ct.clip(-200, 300) - 50) / 100).float()
    labels = torch.tensor(sum((ids == each) * label for label, each in enumerate(IDS, 1)))
    print("voxels of each organ:", labels.flatten().bincount()[1:].tolist())
    for key in args.models:
        network = fitted(key, image, labels, args.steps)
        audited = Audited(network, CLASSES, regions=False)
        sides = {"audited": audited, "unaudited": lowered(network, CLASSES)}
        with nullcontext() if has_bfloat16() else WideProducts():
            maps = {name: predicted(side, image) for name, side in sides.items()}
        set_engine(network, STOCK)
        exact = predicted(network, image)
        ends_in = "bfloat16" if audited.is_close else "float32"
        print(f"{key}: mean Dice {dice(exact, labels).mean():.2f}; the audits end in {ends_in}")
        for name, found in maps.items():
            agreement = (found == exact)[(found > 0) | (exact > 0)].float().mean()
            shift = (dice(found, labels) - dice(exact, labels)).abs().max()
            print(f"  {name}: {agreement:.2%} agree, Dice moves by {shift:.4f} at most", flush=True)


if __name__ == "__main__":
    main()
