"""HD95, HD, ASSD and NSD of two masks, from the library that each convention must equal."""

import warnings

import numpy as np
import pytest
import surface_distance
from medpy.metric import binary

BOUNDARY = ["hd95_mm", "hd_mm", "assd_mm", "nsd"]


def deepmind(reference, prediction, spacing_mm, tolerance_mm):
    found = surface_distance.compute_surface_distances(reference, prediction, spacing_mm)
    areas = [found["surfel_areas_gt"].sum(), found["surfel_areas_pred"].sum()]
    return [
        surface_distance.compute_robust_hausdorff(found, 95),
        surface_distance.compute_robust_hausdorff(found, 100),
        np.average(surface_distance.compute_average_surface_distance(found), weights=areas),
        surface_distance.compute_surface_dice_at_tolerance(found, tolerance_mm),
    ]


def monai(reference, prediction, spacing_mm, tolerance_mm):
    import torch
    from monai import metrics

    masks = [torch.from_numpy(mask.copy())[None, None] for mask in (prediction, reference)]
    options = {"include_background": True, "spacing": list(map(float, spacing_mm))}
    scores = [
        metrics.compute_hausdorff_distance(*masks, percentile=95, **options),
        metrics.compute_hausdorff_distance(*masks, **options),
        metrics.compute_average_surface_distance(*masks, symmetric=True, **options),
        metrics.compute_surface_dice(*masks, [float(tolerance_mm)], **options),
    ]
    return [score.item() for score in scores]


def medpy(reference, prediction, spacing_mm, tolerance_mm):
    """MedPy has no NSD, so that is counted from its own distances."""
    directed = getattr(binary, "__surface_distances")
    pooled = np.hstack(
        [directed(prediction, reference, spacing_mm), directed(reference, prediction, spacing_mm)]
    )
    scores = [f(prediction, reference, spacing_mm) for f in (binary.hd95, binary.hd, binary.assd)]
    return [*scores, np.mean(pooled <= tolerance_mm)]


ORACLES = {"deepmind": deepmind, "monai": monai, "medpy": medpy}


def assert_agrees(row, convention, reference, prediction, spacing_mm, tolerance_mm):
    with warnings.catch_warnings(action="ignore"):
        expected = ORACLES[convention](reference, prediction, spacing_mm, tolerance_mm)
    relative = 1e-6 if convention == "monai" else 0  # MONAI works in float32
    assert row[BOUNDARY[1:]].tolist() == pytest.approx(expected[1:], abs=1e-6, rel=relative)
    # How coarsely torch rounds the percentile's position depends on its release.
    assert row["hd95_mm"] == pytest.approx(expected[0], abs=1e-6, rel=100 * relative)
    overlap = [
        f(prediction, reference) for f in (binary.dc, binary.jc, binary.precision, binary.recall)
    ]
    assert row[["dice", "iou", "precision", "recall"]].tolist() == pytest.approx(overlap, abs=1e-12)
