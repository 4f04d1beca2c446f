from itertools import accumulate

import pytest
import torch

from nnunet_organbench.kernels import scan
from nnunet_organbench.kernels.scan import selective_scan
from tests.kernels.recurrence import naive_scan, output_and_gradients, scan_inputs


@pytest.fixture
def short_chunks(monkeypatch):
    """Chunks of 32 tokens."""
    monkeypatch.setattr(scan, "CPU_CHUNK_ELEMENTS", 0)


@pytest.mark.usefixtures("short_chunks")
@pytest.mark.parametrize("tokens", [*range(1, 35), 64, 101])
def test_values_and_gradients_equal_the_recurrence(tokens):
    inputs = scan_inputs(tokens)

    actual = output_and_gradients(selective_scan, inputs)

    expected = output_and_gradients(naive_scan, inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("step", [1e-5, 1e-2, 1.0, 30.0, 1e6])
def test_float32_is_accurate_from_no_decay_to_instant_decay(step):
    actual = output_and_gradients(selective_scan, scan_inputs(700, step=step, dtype=torch.float32))

    expected = output_and_gradients(naive_scan, scan_inputs(700, step=step))
    for ours, exact in zip(actual, expected, strict=True):
        assert (ours - exact).abs().max() <= 1e-5 * exact.abs().max()


def test_autocast_changes_nothing():
    inputs = scan_inputs(50, dtype=torch.float32)

    with torch.autocast("cpu", torch.bfloat16):
        actual = output_and_gradients(selective_scan, inputs)

    torch.testing.assert_close(actual, output_and_gradients(selective_scan, inputs))


def peak_bytes_beyond_results(tokens):
    """The most memory in use in a forward and backward pass, less the output and gradients."""
    inputs = scan_inputs(tokens, channels=16, state=16)
    dy = torch.ones_like(inputs[0])
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.autograd.grad(selective_scan(*inputs), inputs, dy)
    events = profile.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    peak = max(accumulate(size for _, size in changes))
    return peak - dy.nbytes - sum(tensor.nbytes for tensor in inputs)


def test_working_memory_does_not_grow_with_length():
    short, long = peak_bytes_beyond_results(4096), peak_bytes_beyond_results(32768)

    assert 0 < long < 1.05 * short


def test_torch_compile_sees_one_operator():
    graphs = []

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    inputs = scan_inputs(100)
    compiled = torch.compile(selective_scan, backend=backend, fullgraph=True)

    torch.testing.assert_close(compiled(*inputs), naive_scan(*inputs))
    [code] = graphs
    assert code.count("torch.ops.") == code.count("torch.ops.organbench.selective_scan") == 1


def test_the_operator_is_registered_correctly():
    report = torch.library.opcheck(torch.ops.organbench.selective_scan, (*scan_inputs(9), 4))

    assert set(report.values()) == {"SUCCESS"}
