"""Whole networks through the Triton kernels, in the precision that they run in."""

import pytest
import torch

from nnunet_organbench.engine.parts import STOCK
from nnunet_organbench.networks.table import ARCHITECTURES
from tests.kernels.harness import assert_as_accurate
from tests.networks.small import build_small, on, smallest_geometry


def on_both_engines_and_in_float64(work, key, device):
    geometry = smallest_geometry(key)
    network = build_small(key, geometry).to(device)
    image = torch.randn(1, 2, *geometry.patch_size, device=device)
    with torch.autocast("cuda", enabled=device.type == "cuda"):
        ours = work(network, image)
        on(STOCK, network)
        stock = work(network, image)
    return ours, stock, work(network.double(), image.double())


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_predictions_are_as_accurate_as_the_stock_engines(device, key):
    if device.type == "cpu" and key not in ("plain_unet", "attention_unet", "nnformer"):
        pytest.skip("slow under the interpreter")

    def predict(network, image):
        with torch.no_grad():
            return network.eval()(image)

    assert_as_accurate(*on_both_engines_and_in_float64(predict, key, device))


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_gradients_are_as_accurate_as_the_stock_engines(device, key):
    if device.type == "cpu" and key != "resenc_m":
        pytest.skip("slow under the interpreter")

    def gradient(network, image):
        torch.manual_seed(0)  # for drop path
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        loss = sum(256 * output.double().sin().mean() for output in network(image))
        return torch.cat([each.flatten() for each in torch.autograd.grad(loss, weights)])

    ours, stock, exact = on_both_engines_and_in_float64(gradient, key, device)

    # An activation that rounds to the other side of zero moves either side by more than rounding.
    assert (ours - exact).norm() <= 2 * (stock - exact).norm() + 1e-3 * exact.norm()
