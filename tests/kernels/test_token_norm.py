from functools import partial

import pytest
import torch
from torch.nn import functional as F

from nnunet_organbench.kernels.token_norm import token_norm
from tests.kernels.harness import CAPABILITIES, assert_as_accurate, assert_fits, compile_launches
from tests.kernels.recurrence import output_and_gradients


def layer_norm(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias, 1e-5)


@pytest.mark.parametrize(("width", "mean"), [(32, 0), (24, 100), (128, 1)])
def test_triton_is_as_accurate_as_torch(device, monkeypatch, width, mean):
    monkeypatch.setattr("nnunet_organbench.kernels.token_norm_triton._PROGRAMS", 2)
    torch.manual_seed(0)
    inputs = torch.randn(2, width, 75).mT + mean, torch.randn(width), torch.randn(width)
    inputs = [x.to(device).requires_grad_() for x in inputs]

    ours = output_and_gradients(partial(token_norm, eps=1e-5), inputs)

    assert "token_norm" in ours[0].grad_fn.name()
    exact = output_and_gradients(layer_norm, [x.double() for x in inputs])
    assert_as_accurate(ours, output_and_gradients(layer_norm, inputs), exact)


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_the_kernels_compile_with_wide_loads(capability):
    x, weight = torch.empty(2, 64 * 192 * 192, 32), torch.empty(32)

    def launch():
        torch.ops.organbench.token_norm_backward(
            x, weight, token_norm(x, weight, weight, 1e-5), 1e-5
        )

    launches = compile_launches(launch, capability)

    assert_fits(launches)
    assert all("LDG.E.128" in launch.sass for launch in launches)
