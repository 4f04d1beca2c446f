"""Options that shrink each architecture enough to train on a CPU."""

from dataclasses import replace

import torch

from nnunet_organbench.engine.parts import Engine, Part
from nnunet_organbench.networks.base import Geometry
from nnunet_organbench.networks.fast import set_engine
from nnunet_organbench.networks.table import ARCHITECTURES

FAST = Engine.of(Part.LAYERS, Part.SCAN)
_NARROW = {"base_features": 4, "max_features": 16}

SMALL_OPTIONS: dict[str, dict] = {
    "plain_unet": _NARROW,
    "resenc_m": {**_NARROW, "blocks_per_stage": [1, 2]},
    "segresnet": {"init_filters": 4, "blocks_down": [1, 1, 1, 1]},
    "attention_unet": {**_NARROW, "stages": 4},
    "mednext_b": {"init_filters": 2, "blocks_per_stage": 1},
    "unetr": {"feature_size": 2, "hidden_size": 16, "mlp_dim": 32, "num_heads": 2},
    "swin_unetr": {
        "feature_size": 12,
        "depths": [1, 2, 1, 1],
        "num_heads": [1, 1, 2, 2],
        "window_size": 2,
    },
    "nnformer": {"embed_dim": 8, "num_heads": [2, 2, 4, 4]},
    "umamba_bot": {**_NARROW, "d_state": 4},
    "umamba_enc": {"base_features": 4, "max_features": 8, "d_state": 2},
}

SMALL_GEOMETRY = Geometry(
    input_channels=2,
    classes=3,
    patch_size=(32, 32, 64),
    strides=((1, 1, 1), (1, 2, 2), (2, 2, 2), (2, 2, 2)),
    kernel_sizes=((1, 3, 3), (3, 3, 3), (3, 3, 3), (3, 3, 3)),
)


def smallest_geometry(key):
    patches = {"swin_unetr": (32, 32, 64), "nnformer": (16, 32, 32)}
    return replace(SMALL_GEOMETRY, patch_size=patches.get(key, (16, 16, 32)))


def small_options(key, **changes):
    return ARCHITECTURES[key].options(**SMALL_OPTIONS[key] | changes)


def build_small(key, geometry=SMALL_GEOMETRY, precision="mixed", **changes):
    torch.manual_seed(0)
    network = ARCHITECTURES[key].build(geometry, small_options(key, **changes), precision)
    return on(FAST, network)


def on(engine, network):
    set_engine(network, engine)
    return network


def random_image(geometry=SMALL_GEOMETRY):
    shape = (1, geometry.input_channels, *geometry.patch_size)
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))
