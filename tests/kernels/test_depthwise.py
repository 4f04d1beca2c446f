from functools import partial

import pytest
import torch

from nnunet_organbench.kernels.depthwise import depthwise_conv3d, plain_depthwise_conv3d
from tests.kernels.harness import assert_as_accurate, assert_fits, compile_launches
from tests.kernels.recurrence import output_and_gradients

KINDS = [(1, False), (2, False), (2, True)]  # MedNeXt's plain, down and up blocks


def conv_inputs(shape, k, dtype=torch.float32, device="cpu"):
    torch.manual_seed(k)
    shapes = shape, (shape[1], 1, k, k, k), shape[1:2]
    return [torch.randn(each).to(device, dtype).requires_grad_() for each in shapes]


def assert_as_accurate_as_torch(inputs, stride, transposed):
    ours, stock = (
        partial(function, stride=stride, transposed=transposed)
        for function in (depthwise_conv3d, plain_depthwise_conv3d)
    )

    results = output_and_gradients(ours, inputs)

    assert results[0].is_contiguous(memory_format=torch.channels_last_3d)
    exact = output_and_gradients(stock, [x.double() for x in inputs])
    assert_as_accurate(results, output_and_gradients(stock, inputs), exact)


@pytest.mark.parametrize(("stride", "transposed"), [*KINDS, (1, True)])
@pytest.mark.parametrize("k", [1, 3, 5, 7])
@pytest.mark.parametrize("shape", [(2, 35, 6, 7, 10), (1, 40, 1, 2, 1)])
def test_the_cpu_is_as_accurate_as_torch(shape, k, stride, transposed):
    assert_as_accurate_as_torch(conv_inputs(shape, k), stride, transposed)


@pytest.mark.parametrize(
    ("shape", "k", "dtype", "stride", "transposed"),
    [
        ((1, 24, 5, 3, 9), 3, torch.float32, 1, False),
        ((2, 20, 2, 9, 4), 3, torch.bfloat16, 2, False),
        ((1, 70, 3, 2, 5), 3, torch.float16, 2, True),
        ((1, 30, 4, 3, 1), 5, torch.float32, 2, False),
    ],
)
def test_triton_is_as_accurate_as_torch(device, monkeypatch, shape, k, dtype, stride, transposed):
    monkeypatch.setattr("nnunet_organbench.kernels.depthwise_triton._PROGRAMS", 6)

    assert_as_accurate_as_torch(conv_inputs(shape, k, dtype, device), stride, transposed)


def test_autocast_lowers_the_features_and_a_bias_is_optional():
    x, weight, _ = conv_inputs((1, 8, 4, 4, 4), 3)

    def results(function, *inputs):
        with torch.autocast("cpu", torch.bfloat16):
            return output_and_gradients(
                partial(function, bias=None, stride=1, transposed=False), inputs
            )

    assert_as_accurate(
        results(depthwise_conv3d, x, weight),
        results(plain_depthwise_conv3d, x, weight),
        results(plain_depthwise_conv3d, x.double(), weight.double()),
    )


@pytest.mark.parametrize(
    ("weight", "stride"), [((4, 1, 2, 2, 2), 1), ((3, 1, 3, 3, 3), 1), ((4, 1, 3, 3, 3), 3)]
)
def test_what_the_kernels_do_not_cover_is_refused(weight, stride):
    x = torch.ones(1, 4, 3, 3, 3)

    with pytest.raises(ValueError, match="odd, cubic kernel for each channel"):
        depthwise_conv3d(x, torch.ones(weight), None, stride=stride, transposed=False)


def test_the_operator_is_registered_correctly():
    shapes = (2, 3, 2, 4, 5), (3, 3, 3, 5), (5,)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]

    report = torch.library.opcheck(torch.ops.organbench.depthwise, (*inputs, [5, 4, 7], 2, True))

    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize(("capability", "channels", "stride"), [(90, 32, 1), (80, 64, 2)])
def test_the_kernels_compile_with_wide_loads(capability, channels, stride):
    fine = torch.empty(2, 128, 128, 128, channels, dtype=torch.float16)
    taps = torch.empty(3, 3, 3, channels)

    def launch():
        coarse = torch.ops.organbench.depthwise(
            fine, taps, None, [128 // stride] * 3, stride, False
        )
        torch.ops.organbench.depthwise(coarse, taps, None, [128] * 3, stride, True)
        torch.ops.organbench.depthwise_taps_gradient(fine, coarse, 3, stride)

    launches = compile_launches(launch, capability)

    assert_fits(launches)
    assert all("LDG.E.128" in launch.sass for launch in launches)
