"""Whole networks through the Triton kernels, in the precision that they run in."""

import copy

import pytest
import torch

from nnunet_organbench.engine import ENGINE
from nnunet_organbench.networks.table import ARCHITECTURES
from tests.networks.small import build_small, smallest_geometry

harness = pytest.importorskip("tests.kernels.harness")


@pytest.mark.parametrize("key", ARCHITECTURES)
@torch.inference_mode()
def test_predictions_are_as_accurate_as_the_stock_engines(device, key, monkeypatch):
    if device.type == "cpu" and key in ("mednext_b", "umamba_enc"):
        pytest.skip("takes minutes under the interpreter")
    geometry = smallest_geometry(key)
    network = build_small(key, geometry).eval().to(device)
    image = torch.randn(1, 2, *geometry.patch_size, device=device)

    with torch.autocast("cuda", enabled=device.type == "cuda"):
        ours = network(image)
        monkeypatch.setenv(ENGINE, "stock")
        stock = network(image)

    harness.assert_as_accurate(ours, stock, copy.deepcopy(network).double()(image.double()))
