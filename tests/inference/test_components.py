"""Component filtering, against nnU-Net's own."""

import numpy as np
import pytest
from nnunetv2.postprocessing.remove_connected_components import (
    remove_all_but_largest_component_from_segmentation,
)

from nnunet_organbench.inference.components import keep_largest


@pytest.mark.parametrize("seed", range(20))
def test_filtering_equals_nnunets(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 12, 3)
    labels = (rng.integers(1, 4, shape) * (rng.random(shape) < rng.uniform(0, 0.3))).astype("u1")
    labels = np.asfortranarray(labels)[::-1] if seed % 2 else labels
    groups = [rng.choice(range(1, 6), rng.integers(1, 4), replace=False).tolist() for _ in range(3)]
    original = expected = labels.copy()
    for ids in groups:
        expected = remove_all_but_largest_component_from_segmentation(expected, ids)

    assert np.array_equal(keep_largest(labels, groups), expected)
    assert np.array_equal(labels, original)
