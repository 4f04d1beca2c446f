"""The CPU's own forward passes, against float64."""

import numba
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from nnunet_organbench.kernels import loops, scan_cpu
from nnunet_organbench.kernels.norm import norm_act
from tests.kernels.recurrence import naive_gated_scan


@numba.njit
def copied(source, target):
    for at in range(len(source)):
        loops.write(target, at, loops.read(source, at))


def test_bfloat16_is_read_and_rounded_as_torch_does():
    torch.manual_seed(0)
    ties = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, torch.inf, -torch.inf, torch.nan, 3.4e38, 0])
    values = torch.cat([torch.randn(9999) * (30 * torch.randn(9999)).exp(), ties])
    narrow, wide = torch.empty(len(values), dtype=torch.bfloat16), torch.empty_like(values)

    copied(values.numpy(), loops._array(narrow))
    copied(loops._array(narrow), wide.numpy())

    torch.testing.assert_close(wide, values.bfloat16().float(), rtol=0, atol=0, equal_nan=True)


def test_exp_is_within_two_units_in_the_last_place():
    points = np.linspace(-87, 87, 4001, dtype=np.float32)

    np.testing.assert_allclose([*map(loops.exp, points)], np.exp(points.astype(float)), rtol=2.4e-7)
    assert np.isnan(loops.exp(np.float32("nan")))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(2, 4096, 32), (1, 1001, 3), (3, 6, 1500), (1, 70000, 1)])
def test_the_norm_rounds_once(dtype, shape):
    torch.manual_seed(0)
    x, residual = (torch.randn(shape) + 5).to(dtype), torch.randn(shape).to(dtype)
    weight, bias = torch.randn(2, shape[2])

    y, _ = norm_act(x, weight, bias, residual, None, 1e-5, 0.1)

    normal = F.instance_norm(x.double().mT, weight=weight.double(), bias=bias.double()).mT
    exact = F.leaky_relu(normal + residual, 0.1)
    torch.testing.assert_close(y.double(), exact, rtol=torch.finfo(dtype).eps, atol=2e-5)


@pytest.mark.parametrize(("channels", "states"), [(3, 2), (32, 16), (70, 5)])
def test_the_scan_and_its_convolution(channels, states):
    torch.manual_seed(0)
    u, step, gate = torch.randn(3, 2, 40, channels)
    b, c = torch.randn(2, 2, 40, states)
    step = 10 * step - 3  # from steps that vanish to steps that wipe out the state
    inputs = u, step, -torch.rand(channels, states) * 16, b, c, torch.randn(channels), 20 * gate
    taps, bias = torch.randn(4, channels), torch.randn(channels)

    exact = naive_gated_scan(*(each.double() for each in inputs))
    assert (scan_cpu.gated_scan(*inputs) - exact).norm() < 1e-6 * exact.norm()
    convolved = F.conv1d(F.pad(u.mT, (3, 0)), taps.T[:, None], bias, groups=channels).mT
    torch.testing.assert_close(scan_cpu.causal_conv_silu(u, taps, bias), F.silu(convolved))
