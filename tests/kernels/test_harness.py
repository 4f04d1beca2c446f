import pytest
import torch

pytest.importorskip("triton")
import triton
import triton.language as tl

from nnunet_organbench.kernels.backend import uses_triton
from tests.kernels.harness import assert_as_accurate, assert_fits, compile_launches, interpreted


@triton.jit
def _sum_rows(x, total, rows, WIDTH: tl.constexpr):
    sums = tl.zeros([WIDTH], tl.float32)
    for row in range(rows):
        sums += tl.load(x + row * WIDTH + tl.arange(0, WIDTH))
    tl.store(total, sums.sum(0))


def total_of(x, rows, dtype=torch.float32):
    total = x.new_empty(1, dtype=dtype)
    _sum_rows[1,](x, total, rows, x.shape[1])
    return total


def test_bfloat16_rounds_to_nearest(device):
    x = torch.tensor([[1.0, 0.003], [0.003, 0.0]], device=device)

    assert total_of(x, 2, torch.bfloat16) == x.sum().bfloat16() > 1


def test_a_read_past_the_end_fails():
    with interpreted(), pytest.raises(triton.TritonError, match="out of bounds"):
        total_of(torch.ones(2, 64), 3)


def test_a_kernel_compiles_after_it_was_interpreted():
    x = torch.ones(3, 512)
    with interpreted():
        assert uses_triton(x) and total_of(x, 3) == x.numel()

    launches = compile_launches(lambda: total_of(x, 3), 90)

    assert_fits(launches)
    assert "LDG.E.128" in launches[0].sass
    assert not uses_triton(x)


def test_thrice_the_error_is_refused():
    exact = torch.ones(9, dtype=torch.float64)

    with pytest.raises(AssertionError, match="result 0"):
        assert_as_accurate(exact.float() + 3e-3, exact.float() + 1e-3, exact)
