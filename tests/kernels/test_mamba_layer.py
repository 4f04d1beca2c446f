"""The kernels together, in the layer that uses them."""

from unittest.mock import Mock

import pytest
import torch

from nnunet_organbench.engine.parts import STOCK

pytest.importorskip("triton")
from nnunet_organbench.kernels import scan_triton
from nnunet_organbench.networks.fast import offer
from nnunet_organbench.networks.mamba import MAMBA_LAYERS, MambaLayer
from tests.kernels.recurrence import output_and_gradients
from tests.networks.small import FAST, on


def layer_and_features(device, width=8, size=(2, 1, 3), **options):
    torch.manual_seed(0)
    x = torch.randn(1, *size, 8, device=device).movedim(-1, 1).requires_grad_()
    layer = MambaLayer(width, 16, **options).to(device)
    offer(layer, *MAMBA_LAYERS)
    return on(FAST, layer), x


def results(layer, x):
    return output_and_gradients(lambda x, *_: layer(x), [x, *layer.parameters()])


@pytest.mark.parametrize("options", [{}, {"width": 6, "channel_tokens": True}])
def test_both_engines_agree_and_keep_the_layout(device, options):
    layer, x = layer_and_features(device, **options)

    with torch.autocast(device.type, torch.bfloat16):
        y = layer(x)
    fast = results(layer, x)

    assert y.stride() == x.stride() and torch.equal(y, fast[0])
    on(STOCK, layer)
    torch.testing.assert_close(fast, results(layer, x))


def test_it_compiles_as_one_graph(device):
    layer, x = layer_and_features(device)

    compiled = results(torch.compile(layer, backend="aot_eager", fullgraph=True), x)

    torch.testing.assert_close(compiled, results(layer, x))


@pytest.mark.filterwarnings("ignore:A saved_tensors_hooks context")
def test_training_keeps_less_than_mamba_ssm_and_scans_once(device, monkeypatch):
    layer, x = layer_and_features(device, size=(2, 3, 5))
    kept, scans = {}, Mock(wraps=scan_triton.forward)
    monkeypatch.setattr(scan_triton, "forward", scans)

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        layer(x).sum().backward()

    # mamba-ssm keeps the tokens before and after the norm, in_proj's output and the scan's.
    assert sum(kept.values()) < (2 + 4 + 2) * x.nbytes
    assert scans.call_count == 1
