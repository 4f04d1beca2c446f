"""Synthetic per-case scores, with every column that scoring writes."""

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import NSD_SWEEP_MM

VOLUMES_ML = {
    "spleen": 210, "right_kidney": 160, "left_kidney": 165, "gallbladder": 30, "esophagus": 15,
    "liver": 1400, "stomach": 330, "aorta": 120, "inferior_vena_cava": 72, "pancreas": 80,
    "right_adrenal_gland": 3.5, "left_adrenal_gland": 4.2, "duodenum": 60, "bladder": 150,
    "prostate_uterus": 55,
}  # fmt: skip


def _names(given, pattern):
    return [pattern(i) for i in range(given)] if isinstance(given, int) else list(given)


def synthetic_cases(models=3, cases=20, organs=4, *, folds=0, gap=1.0, seed=0):
    """Score models that get worse by `gap`. Give each of the first three as a count or names."""
    known = list(VOLUMES_ML)
    names = {
        "model": _names(models, lambda i: f"Model {chr(65 + i)}"),
        "case": _names(cases, lambda i: f"case_{i:04d}"),
        "organ": _names(organs, lambda i: known[i] if i < len(known) else f"structure_{i + 1}"),
    }
    m, c, o = shape = tuple(map(len, names.values()))
    rng = np.random.default_rng(seed)
    typical = np.array(
        [VOLUMES_ML.get(name, 2 + 7 * i % 300) for i, name in enumerate(names["organ"])]
    )
    skill = gap * (-0.5 * (np.arange(m)[:, None, None] / 6) ** 2 + rng.normal(0, 0.07, (m, 1, o)))
    ease = 0.7 + 0.38 * np.log(typical) + skill + rng.normal(0, 0.4, (1, c, o))
    dice = 1 / (1 + np.exp(-ease - rng.normal(0, 0.3, shape) + 3 * (rng.random(shape) < 0.01)))
    hd95 = (
        14
        * np.sqrt(1 - dice)
        * np.exp(rng.normal(0, 0.4, shape) + gap * rng.normal(0, 0.1, (m, 1, o)))
    )
    present = np.broadcast_to(rng.random((1, c, o)) > 0.06, shape)
    predicted = rng.random(shape) < np.where(present, np.where(typical < 50, 0.99, 1), 0.05)
    found = present & predicted
    reference_ml = typical * rng.lognormal(0, 0.3, (1, c, o)) * present
    diagonal = np.broadcast_to(rng.uniform(600, 750, (1, c, 1)), shape)

    def overlap(values):
        return np.where(found, np.clip(values, 0, 1), np.where(present | predicted, 0, np.nan))

    def distance(values):
        return np.where(found, values, np.where(present, diagonal, np.nan))

    lean, boundary = rng.normal(0, 0.02, shape), 1 - np.clip(dice**2 - rng.random(shape) / 20, 0, 1)
    columns = {
        "status": np.select([found, present, predicted], ["found", "missed", "spurious"], "absent"),
        "dice": overlap(dice),
        "iou": overlap(dice / (2 - dice)),
        "precision": np.where(predicted, overlap(dice + lean), np.nan),
        "recall": np.where(present, overlap(dice - lean), np.nan),
        "hd95_mm": distance(hd95),
        "hd_mm": distance(2.5 * hd95),
        "assd_mm": distance(hd95 / 4),
        "nsd": overlap(1 - boundary),
        "reference_ml": np.broadcast_to(reference_ml, shape),
        "predicted_ml": np.where(present, reference_ml * (1 - 2 * lean), 1) * predicted,
        "tolerance_mm": np.ones(shape),
        "diagonal_mm": diagonal,
        "finest_spacing_mm": np.full(shape, 0.7),
        **{name: overlap(1 - boundary**mm) for name, mm in NSD_SWEEP_MM.items()},
    }
    index = pd.MultiIndex.from_product(list(names.values()), names=list(names))
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
    table = table.reset_index()
    fold = pd.factorize(table["case"])[0] % folds if folds else [None] * len(table)
    table.insert(1, "fold", pd.array(fold, dtype="Int64"))
    return table
