import pytest
import torch
from torch.nn import functional as F

from nnunet_organbench.kernels.causal_conv import causal_conv_silu
from tests.kernels.harness import CAPABILITIES, assert_as_accurate, assert_fits, compile_launches
from tests.kernels.recurrence import output_and_gradients


def with_conv1d(x, weight, bias):
    return F.silu(F.conv1d(F.pad(x.mT, (3, 0)), weight, bias, groups=len(bias))).mT


def conv_inputs(batch, tokens, channels, device="cpu"):
    torch.manual_seed(tokens)
    shapes = (batch, tokens, channels), (channels, 1, 4), (channels,)
    return [torch.randn(shape).to(device).requires_grad_() for shape in shapes]


def assert_as_accurate_as_conv1d(inputs):
    assert_as_accurate(
        output_and_gradients(causal_conv_silu, inputs),
        output_and_gradients(with_conv1d, inputs),
        output_and_gradients(with_conv1d, [x.double() for x in inputs]),
    )


def test_the_plain_sum_is_as_accurate_as_conv1d():
    assert_as_accurate_as_conv1d(conv_inputs(2, 21, 70))


@pytest.mark.parametrize("shape", [(2, 21, 70), (3, 1, 64)])
def test_triton_is_as_accurate_as_conv1d(device, monkeypatch, shape):
    monkeypatch.setattr("nnunet_organbench.kernels.causal_conv_triton._PROGRAMS", 2)

    assert_as_accurate_as_conv1d(conv_inputs(*shape, device))


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_the_kernels_compile_with_wide_loads(capability):
    x, taps, bias = torch.empty(2, 64 * 192 * 192, 64), torch.empty(4, 64), torch.empty(64)

    def launch():
        dy = torch.ops.organbench.causal_conv_silu(x, taps, bias)
        torch.ops.organbench.causal_conv_silu_backward(x, taps, bias, dy)

    launches = compile_launches(launch, capability)

    assert_fits(launches)
    assert all("LDG.E.128" in launch.sass for launch in launches)
