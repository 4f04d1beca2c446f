"""bfloat16 runs only while its audits show that the labels hold."""

import numpy as np
import pytest
import torch
from torch import nn

from nnunet_organbench.inference import precision
from nnunet_organbench.inference.precision import Audited, lowered
from nnunet_organbench.inference.window import SlidingWindow
from nnunet_organbench.networks.table import ARCHITECTURES
from tests.networks.small import build_small, smallest_geometry


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_a_lowered_copy_is_near_and_its_logits_are_not_rounded(key):
    geometry = smallest_geometry(key)
    network = build_small(key, geometry).eval()
    network.deep_supervision = False
    image = torch.randn(1, 2, *geometry.patch_size)

    with torch.inference_mode():
        near, exact = lowered(network, 3)(image), network(image)

    assert 1e-5 < (near - exact).norm() / exact.norm() < (1 if key == "umamba_enc" else 0.1)
    assert not torch.equal(near, near.bfloat16().float())
    assert {weight.dtype for weight in network.parameters()} == {torch.float32}


class Counted(nn.Module):
    """Labels each voxel with its value, but for the first `wrong` voxels of label 2."""

    def __init__(self, regions, wrong=0):
        super().__init__()
        self.regions, self.wrong, self.calls = regions, wrong, 0

    def forward(self, x):
        self.calls += 1
        labels = x.long().flatten()
        labels[(labels == 2).nonzero()[: self.wrong, 0]] = 0
        masks = nn.functional.one_hot(labels, 3).T.reshape(1, 3, *x.shape[2:]).float()
        return masks[:, 1:] - 0.5 if self.regions else masks


def patch(large, small):
    return torch.tensor([1.0] * large + [2] * small + [0] * (64000 - large - small)).view(
        1, 1, 40, 40, 40
    )


@pytest.mark.parametrize("regions", [False, True])
@pytest.mark.parametrize(
    ("small", "wrong", "stays"),
    [(5000, 4, True), (300, 0, True), (300, 1, False), (30000, 400, False)],
    ids=["few changes", "none", "a small organ", "too little agreement"],
)
def test_the_audits_decide(monkeypatch, regions, small, wrong, stays):
    exact, rough = Counted(regions), Counted(regions, wrong)
    monkeypatch.setattr(precision, "lowered", lambda *_: rough)
    network = Audited(exact, 3 - regions, regions=regions)

    network(patch(30000, 0))
    audited = network(patch(30000, small))
    assert (exact.calls, rough.calls) == (2, 2)
    assert torch.equal(audited, Counted(regions)(patch(30000, small)))

    network(patch(30000, small))
    assert (exact.calls, rough.calls) == ((2, 3) if stays else (3, 2))


def test_a_sliver_does_not_condemn_an_organ_that_is_later_seen_whole(monkeypatch):
    monkeypatch.setattr(precision, "lowered", lambda *_: Counted(False, 1))
    network = Audited(Counted(False), 3, regions=False)

    network(patch(9000, 20))
    assert not network.is_close
    network(patch(9000, 5000))
    assert network.is_close


def test_a_scans_logits_do_not_depend_on_the_scans_before_it():
    network = build_small("plain_unet").eval()
    network.deep_supervision = False
    window = SlidingWindow(
        [Audited(network, 3, regions=False)], (8, 16, 16), 3, torch.device("cpu"), batch_size=1
    )
    first, second = np.random.default_rng(0).standard_normal((2, 2, 16, 24, 24), np.float32)

    alone, _, after = (
        torch.cat([*window.slabs(x, lambda _: None)], 1) for x in (first, second, first)
    )

    assert torch.equal(alone, after)
