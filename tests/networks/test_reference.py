"""The three networks written here against the authors' own, whose layout and outputs are stored."""

import json
from math import prod
from pathlib import Path

import numpy as np
import pytest
import torch

from nnunet_organbench.networks.base import Geometry
from nnunet_organbench.networks.options import NNFormerOptions, UMambaOptions
from nnunet_organbench.networks.table import ARCHITECTURES


class ListedWidths(UMambaOptions):
    widths: list[int]

    def features(self, stages):
        return self.widths


def read_reference(key):
    return json.loads((Path(__file__).parents[1] / f"data/oracle/{key}.json").read_text())


def build(key, config):
    geometry = Geometry(
        config["input_channels"],
        config["num_classes"],
        tuple(config["patch"]),
        tuple(map(tuple, config.get("strides", ()))),
        tuple(map(tuple, config.get("kernels", ()))),
    )
    if key == "nnformer":
        options = NNFormerOptions(embed_dim=config["embed_dim"], num_heads=config["heads"])
    else:
        options = ListedWidths(widths=config["features"])
    return ARCHITECTURES[key].build(geometry, options)


def layout(named_tensors):
    return [[name, list(tensor.shape)] for name, tensor in named_tensors]


def seeded_weight(seed, name, shape):
    draw = np.random.RandomState(seed).standard_normal(shape)
    if len(shape) > 1:
        return draw / np.sqrt(prod(shape[1:]))
    return 0.1 * draw if name.endswith("bias") else 1 + 0.1 * draw


@pytest.mark.parametrize("key", ["nnformer", "umamba_bot", "umamba_enc"])
def test_checkpoints_have_the_authors_keys_and_shapes(key):
    reference = read_reference(key)
    with torch.device("meta"):
        network = build(key, reference["config"])

    expected = dict(reference["parameters"] + reference["buffers"])
    aliases = reference["state_dict_aliases"]
    expected |= {alias: expected[name] for alias, name in aliases.items()}
    state = network.state_dict(keep_vars=True)
    assert layout(network.named_parameters()) == reference["parameters"]
    assert dict(layout(state.items())) == expected
    assert all(state[alias] is state[name] for alias, name in aliases.items())


@pytest.mark.parametrize(
    ("key", "number", "dtype", "tolerance"),
    [
        ("nnformer", 0, torch.float32, 1e-4),
        ("nnformer", 1, torch.float32, 1e-4),  # Its windows need padding.
        ("umamba_bot", 0, torch.float32, 1e-3),
        ("umamba_bot", 0, torch.float64, 1e-4),
        ("umamba_enc", 0, torch.float32, 1e-2),
        ("umamba_enc", 0, torch.float64, 1e-4),
    ],
)
def test_outputs_equal_the_authors(key, number, dtype, tolerance):
    case = read_reference(key)["numeric_cases"][number]
    network = build(key, case["config"]).eval()
    assert layout(network.named_parameters()) == case["parameters"]
    image = np.random.RandomState(12345).standard_normal(case["input_shape"])

    with torch.no_grad():
        for seed, (name, weight) in enumerate(network.named_parameters()):
            weight.copy_(torch.from_numpy(seeded_weight(seed, name, weight.shape)))
        outputs = network.to(dtype)(torch.from_numpy(image).float().to(dtype))

    for output, expected in zip(outputs, case["outputs"], strict=True):
        assert list(output.shape) == expected["shape"]
        sampled = output.flatten()[expected["flat_index"]].tolist()
        assert sampled == pytest.approx(expected["value"], abs=tolerance)
        assert output.mean().item() == pytest.approx(expected["mean"], abs=tolerance)
