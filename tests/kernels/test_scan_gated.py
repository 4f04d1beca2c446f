import pytest
import torch

pytest.importorskip("triton")
from nnunet_organbench.kernels import scan_gated, scan_triton
from nnunet_organbench.kernels.scan_gated import gated_scan, plain_gated_scan
from tests.kernels.harness import CAPABILITIES, assert_as_accurate, assert_fits, compile_launches
from tests.kernels.recurrence import gated_inputs, naive_gated_scan, output_and_gradients


def test_the_plain_scan_equals_the_definition():
    inputs = gated_inputs(9)

    torch.testing.assert_close(
        output_and_gradients(gated_scan, inputs), output_and_gradients(naive_gated_scan, inputs)
    )


@pytest.mark.parametrize(
    ("tokens", "chunk", "level", "sizes"),
    [
        (16, 7, -3, {"batch": 1, "channels": 40, "state": 16}),  # ragged chunks, tiles and blocks
        (11, 5, -8, {"batch": 2, "channels": 24, "state": 5}),  # hardly any decay
        (103, 100, -4, {"batch": 1, "channels": 32, "state": 16}),  # two running sums
        (9, 4, 25, {"batch": 1, "channels": 30, "state": 1}),  # instant decay
        (1, 30, 0, {"batch": 2, "channels": 9, "state": 64}),
    ],
)
def test_triton_is_as_accurate_as_torch(device, monkeypatch, tokens, chunk, level, sizes):
    monkeypatch.setattr(scan_gated, "MIN_CHUNK_TOKENS", chunk)
    inputs = gated_inputs(tokens, level=level, dtype=torch.float32, device=device, **sizes)

    ours = output_and_gradients(gated_scan, inputs)

    assert "gated_scan" in ours[0].grad_fn.name()
    exact = output_and_gradients(naive_gated_scan, [x.double() for x in inputs])
    assert_as_accurate(ours, output_and_gradients(plain_gated_scan, inputs), exact)


def test_the_operator_is_registered_correctly(device):
    inputs = gated_inputs(2, batch=1, dtype=torch.float32, device=device)

    report = torch.library.opcheck(torch.ops.organbench.gated_scan, (inputs, 5))

    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_the_kernels_compile_and_fill_a_gpu_at_the_published_size(capability):
    u, step, gate = torch.empty(3, 2, 64 * 192 * 192, 64)
    _, b, c = torch.empty(*u.shape[:2], 34).split([2, 16, 16], -1)
    inputs = u, step, torch.empty(64, 16).requires_grad_(), b, c, torch.empty(64), gate

    def launch():
        y = gated_scan(*inputs)
        *saved, entries, dy = (x.to("meta") for x in (*y.grad_fn.saved_tensors, y))
        scan_triton.backward(saved, entries, dy, y.grad_fn.chunk)  # On meta, its sums are free.

    launches = compile_launches(launch, capability)

    assert_fits(launches)
    assert {launch.grid for launch in launches if launch.name != "_carry"} == {(2048, 2)}
