import sys
from types import SimpleNamespace

import pytest
import torch

from nnunet_organbench.kernels.scan_gated import gated_scan
from nnunet_organbench.kernels.scan_mamba_ssm import mamba_ssm_scan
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


def test_the_extra_is_given_its_own_layout(kernel_calls):
    inputs = gated_inputs(7)

    torch.testing.assert_close(mamba_ssm_scan(*inputs), gated_scan(*inputs))
    assert kernel_calls == [(2, 3, 7)]
