from functools import partial

import pytest
import torch
from torch.nn import functional as F

from nnunet_organbench.kernels.token_norm import token_norm
from tests.kernels.harness import CAPABILITIES, assert_as_accurate, assert_fits, compile_launches
from tests.kernels.recurrence import output_and_gradients


def layer_norm(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias, 1e-5)


@pytest.mark.parametrize(("width", "mean"), [(32, 0), (24, 100), (192, 1)])
def test_triton_is_as_accurate_as_torch(device, monkeypatch, width, mean):
    monkeypatch.setattr("nnunet_organbench.kernels.token_norm_triton._PROGRAMS", 2)
    torch.manual_seed(0)
    inputs = torch.randn(2, width, 75).mT + mean, torch.randn(width), torch.randn(width)
    inputs = [x.to(device).requires_grad_() for x in inputs]

    ours = output_and_gradients(partial(token_norm, eps=1e-5), inputs)

    assert "token_norm" in ours[0].grad_fn.name()
    exact = output_and_gradients(layer_norm, [x.double() for x in inputs])
    assert_as_accurate(ours, output_and_gradients(layer_norm, inputs), exact)


@pytest.mark.parametrize("lower", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("already_lower", [False, True])
def test_under_autocast_it_rounds_once(device, lower, already_lower):
    torch.manual_seed(0)
    x, dy = torch.randn(2, 3, 45, 48, device=device).to(lower)
    weight, bias = torch.randn(2, 48, device=device)
    inputs = [each.requires_grad_() for each in (x if already_lower else x.float(), weight, bias)]

    def results(y, given):
        return [y, *torch.autograd.grad(y, given, dy.to(y.dtype))]

    with torch.autocast(device.type, lower):
        ours = token_norm(*inputs, 1e-5)

    stock = layer_norm(*(each.float() for each in inputs)).to(lower)
    wide = [each.double() for each in inputs]
    exact = results(layer_norm(*wide), wide)
    assert_as_accurate(results(ours, inputs), results(stock, inputs), exact)


@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize(("width", "dtype"), [(32, torch.float32), (1536, torch.float16)])
def test_the_kernels_compile_with_wide_loads(capability, width, dtype):
    x, weight = torch.empty(2, 2**26 // width, width, dtype=dtype), torch.empty(width)

    def launch():
        torch.ops.organbench.token_norm_backward(
            x, weight, token_norm(x, weight, weight, 1e-5), 1e-5
        )

    launches = compile_launches(launch, capability)

    assert_fits(launches)
    assert all("LDG.E.128" in launch.sass for launch in launches)
