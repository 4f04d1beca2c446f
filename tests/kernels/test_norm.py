import pytest
import torch
from torch.nn import functional as F

from nnunet_organbench.kernels.norm import norm_act
from tests.kernels import harness

EPS = 1e-5


@pytest.fixture(params=["twin", "triton"])
def place(request):
    return torch.device("cpu") if request.param == "twin" else request.getfixturevalue("device")


def ours(x, weight, bias, residual, slope):
    return norm_act(x, weight, bias, residual, None, EPS, slope)[0]


def stock(x, weight, bias, residual, slope):
    y = F.instance_norm(x.mT.contiguous(), weight=weight, bias=bias, eps=EPS).mT
    return F.leaky_relu(y if residual is None else y + residual, slope)


def results(function, x, slope, residual, dtype, device):
    """The output and all gradients. Features are rounded to `x`'s dtype whatever `dtype` is."""
    generator = torch.Generator().manual_seed(0)
    summand, dy = torch.randn(2, *x.shape, generator=generator).to(x.dtype).to(device, dtype)
    precise = torch.promote_types(dtype, torch.float32)
    weight, bias = torch.randn(2, x.shape[2], generator=generator).to(device, precise)
    inputs = [x.to(device, dtype), weight, bias, summand][: 3 + residual]
    inputs = [each.clone().requires_grad_() for each in inputs]
    y = function(*[*inputs, None][:4], slope)
    return [y, *torch.autograd.grad(y, inputs, dy)]


def assert_as_accurate(x, slope, residual, device):
    harness.assert_as_accurate(
        results(ours, x, slope, residual, x.dtype, device),
        results(stock, x, slope, residual, x.dtype, device),
        results(stock, x, slope, residual, torch.float64, "cpu"),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("shape", "slope", "residual"),
    [
        ((2, 300, 32), 0.01, False),
        ((2, 131, 48), 0.01, True),
        ((1, 70, 80), 0.0, False),
        ((1, 50, 27), 1.0, True),
    ],
)
def test_values_and_gradients_are_as_accurate_as_torchs(place, shape, slope, residual, dtype):
    torch.manual_seed(1)
    assert_as_accurate((3 * torch.randn(shape) + 2).to(dtype), slope, residual, place)


@pytest.mark.parametrize("level", [1.37, 300.0])
def test_uniform_air_with_a_padded_border_keeps_its_digits(place, level, monkeypatch):
    monkeypatch.setattr("nnunet_organbench.kernels.norm_triton._PARTS", 4)  # long loops
    torch.manual_seed(2)
    air = torch.full((1, 10_000, 32), level)
    air[:, :25] += torch.randn(25, 32)

    assert_as_accurate(air, 1.0, False, place)


def test_a_million_voxels_of_air_keep_their_digits_on_the_cpu():
    torch.manual_seed(3)
    air = torch.full((1, 32 * 192 * 192, 8), 1.37)
    air[:, : 192 * 192] = torch.randn(192 * 192, 8)

    assert_as_accurate(air, 1.0, False, "cpu")


def test_a_single_channel(place):
    x = torch.randn(2, 9000, 1, generator=torch.Generator().manual_seed(5))
    actual, expected = (results(f, x, 1.0, False, x.dtype, place) for f in (ours, stock))

    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_fixed_moments_give_batch_norm_in_evaluation(place):
    torch.manual_seed(4)
    x = torch.randn(1, 200, 24, device=place)
    weight, bias, mean, variance = torch.rand(4, 24, device=place)

    y, _ = norm_act(x, weight, bias, None, torch.stack((mean, variance))[:, None, None], EPS, 0.0)

    torch.testing.assert_close(y[0], F.batch_norm(x[0], mean, variance, weight, bias).relu())


@pytest.mark.parametrize("residual", [False, True])
def test_the_operator_is_registered_correctly(residual):
    x, summand, weight, bias = (
        torch.randn(shape, requires_grad=True) for shape in ((2, 9, 3), (2, 9, 3), 3, 3)
    )
    arguments = x, weight, bias, summand if residual else None, None, EPS, 0.01

    assert set(torch.library.opcheck(norm_act, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("capability", harness.CAPABILITIES)
@pytest.mark.parametrize(
    ("shape", "dtype", "residual"),
    [
        ((8, 128**3, 48), torch.float16, True),
        ((2, 64 * 192 * 192, 32), torch.float32, False),
        ((1, 2 * 128**3, 1), torch.bfloat16, False),
    ],
)
def test_the_kernels_compile_for_a_gpu(capability, shape, dtype, residual):
    x, weight = torch.empty(shape, dtype=dtype), torch.empty(shape[2])
    other = x if residual else None

    def launch():
        _, moments = norm_act(x, weight, weight, other, None, EPS, 0.01)
        torch.ops.organbench.norm_act_backward(x, x, moments, weight, weight, other, EPS, 0.01)

    harness.assert_fits(harness.compile_launches(launch, capability))
