"""Where we replace a library's forward pass, its own must give the same outputs."""

import pytest
import torch
from monai.networks.nets import SegResNetDS
from monai.networks.nets.mednext import MedNeXt, create_mednext

from nnunet_organbench.planning.architectures import find_model
from nnunet_organbench.planning.overrides import Overrides
from tests.networks.small import SMALL_GEOMETRY, build_small, random_image


def test_segresnet_loads_monais_weights_and_gives_its_outputs():
    library = SegResNetDS(3, 4, 2, 3, blocks_down=(1, 1, 1, 1), dsdepth=3)
    network = build_small("segresnet")

    network.load_state_dict(library.state_dict())

    with torch.no_grad():
        torch.testing.assert_close(network(random_image()), library(random_image()))


def test_mednext_gives_the_outputs_of_monais_forward():
    network = build_small("mednext_b")

    with torch.no_grad():
        expected = MedNeXt.forward(network, random_image())
        torch.testing.assert_close(network(random_image()), list(expected))


@pytest.mark.parametrize(
    ("name", "size", "kernel"), [("mednext_b", "B", 3), ("mednext_l_k5", "L", 5)]
)
def test_mednext_differs_from_monais_variants_in_two_down_blocks(name, size, kernel):
    model = find_model(name, Overrides())
    with torch.device("meta"):
        ours = model.architecture.build(SMALL_GEOMETRY, model.options).state_dict()
        library = create_mednext(size, 3, 2, 3, kernel, deep_supervision=True).state_dict()

    assert list(ours) == list(library)
    changed = {name.split(".conv")[0] for name in ours if ours[name].shape != library[name].shape}
    assert changed == {"down_blocks.0", "down_blocks.1"}
