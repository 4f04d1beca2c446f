"""Counting a GPU's memory on the CPU."""

import pytest

from nnunet_organbench.networks.as_on_gpu import gpu_step_bytes
from nnunet_organbench.networks.recompute import Recompute
from tests.networks.small import FAST, build_small, on, smallest_geometry


@pytest.mark.slow
def test_recomputed_attention_is_counted_and_takes_less():
    geometry = smallest_geometry("swin_unetr")
    network, shape = on(FAST, build_small("swin_unetr", geometry)), (2, 2, *geometry.patch_size)

    plain, recomputed = (
        gpu_step_bytes(network, shape, level) for level in (Recompute.NOTHING, Recompute.ALL)
    )

    assert 0 < recomputed < plain
