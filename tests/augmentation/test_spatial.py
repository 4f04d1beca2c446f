import numpy as np
import pytest
import torch
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform

from nnunet_organbench.augmentation.spatial import _vote, interpolate_labels
from tests.augmentation.loaders import DEVICE


@pytest.mark.parametrize("labels", [2, 3, 40])
def test_exact_ties_between_labels_are_settled_as_batchgenerators_does(labels):
    torch.manual_seed(labels)
    volume = torch.randint(-1, labels - 1, (8, 8, 8), dtype=torch.int16)
    # Odd eighths are exact in float32, and give equal sums without two voxels being equally near.
    positions = (2 * torch.randint(-10, 38, (3, 40, 30, 20)) + 1) / 8
    grid = ((2 * positions + 1) / 8 - 1).flip(0).movedim(0, -1)
    oracle = SpatialTransform(
        (40, 30, 20), 0, False, border_mode_seg="constant", padding_value_seg=-1
    )
    expected = oracle._apply_to_segmentation(volume[None], grid=grid)

    actual = interpolate_labels(volume.to(DEVICE), positions.flatten(1).to(DEVICE))

    np.testing.assert_array_equal(actual.cpu(), expected.flatten())


def test_a_vote_among_equal_labels_keeps_them():
    """A GPU holds the vote at every position, where the CPU skips these."""
    labels = torch.arange(-1, 99, dtype=torch.int16)

    assert torch.equal(_vote(labels.expand(8, -1), torch.rand(3, 100)), labels)
