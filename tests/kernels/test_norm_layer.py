import pytest
import torch
from torch import nn

from nnunet_organbench.networks.layer_norm import FastLayerNorm

harness = pytest.importorskip("tests.kernels.harness")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(2, 45, 48), (3, 7, 5, 192), (2, 6000)])
@torch.no_grad()
def test_it_is_as_accurate_as_torchs_followed_by_autocast(device, shape, dtype):
    torch.manual_seed(0)
    norm, x = FastLayerNorm(shape[-1], device=device), torch.randn(shape, device=device) + 1
    for values in norm.parameters():
        values.normal_()

    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        ours = norm(x)

    stock = nn.LayerNorm.forward(norm, x).to(dtype)
    harness.assert_as_accurate(ours, stock, norm.double()(x.double()))


@pytest.mark.parametrize("capability", harness.CAPABILITIES)
@torch.no_grad()
def test_it_compiles_for_a_gpu(capability):
    def launch():
        for tokens, width in ((64**3, 48), (64, 3072)):
            FastLayerNorm(width)(torch.empty(tokens, width, dtype=torch.float16))

    harness.assert_fits(harness.compile_launches(launch, capability))
