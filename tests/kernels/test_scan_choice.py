import sys
from types import SimpleNamespace

import pytest
import torch

from nnunet_organbench.errors import InputError
from nnunet_organbench.kernels.scan_choice import chosen_scan, mamba_ssm_scan
from nnunet_organbench.kernels.scan_gated import gated_scan
from tests.kernels.recurrence import gated_inputs, naive_gated_scan

INTERFACE = "mamba_ssm.ops.selective_scan_interface"


@pytest.fixture
def kernel_calls(monkeypatch):
    """Stands in for mamba-ssm, whose kernel needs a GPU and takes tokens on the last axis."""
    calls = []

    def selective_scan_fn(u, delta, a, b, c, d, z, *, delta_softplus):
        assert delta_softplus
        calls.append(u.shape)
        return naive_gated_scan(u.mT, delta.mT, a, b.mT, c.mT, d, z.mT).mT

    monkeypatch.setitem(
        sys.modules, INTERFACE, SimpleNamespace(selective_scan_fn=selective_scan_fn)
    )
    return calls


def test_ours_is_the_default_even_with_the_extra_installed(monkeypatch, kernel_calls):
    monkeypatch.delenv("ORGANBENCH_SCAN", raising=False)

    assert chosen_scan() is gated_scan


def test_the_extra_is_given_its_own_layout(kernel_calls):
    inputs = gated_inputs(7)

    torch.testing.assert_close(mamba_ssm_scan(*inputs), gated_scan(*inputs))
    assert kernel_calls == [(2, 3, 7)]


def test_cpu_tensors_never_reach_the_cuda_kernel(monkeypatch, kernel_calls):
    monkeypatch.setenv("ORGANBENCH_SCAN", "mamba-ssm")
    inputs = gated_inputs(7)

    torch.testing.assert_close(chosen_scan()(*inputs), naive_gated_scan(*inputs))
    assert not kernel_calls


def test_a_missing_extra_reports_its_install_command(monkeypatch):
    monkeypatch.setenv("ORGANBENCH_SCAN", "mamba-ssm")
    monkeypatch.setitem(sys.modules, INTERFACE, None)

    with pytest.raises(InputError, match=r"pip install .*mamba.*unset ORGANBENCH_SCAN"):
        chosen_scan()


def test_a_mistyped_scan_gets_the_nearest_name(monkeypatch):
    monkeypatch.setenv("ORGANBENCH_SCAN", "mamba_ssm")

    with pytest.raises(InputError, match="Did you mean 'mamba-ssm'"):
        chosen_scan()
