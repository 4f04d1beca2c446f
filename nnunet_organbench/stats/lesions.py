"""Lesions pooled over the cases, by size. Described, never tested."""

import numpy as np
import pandas as pd

from nnunet_organbench.stats import missing

# By the diameter of a ball with the lesion's volume, each from this many mm.
SIZES = {"under 5 mm": 0, "5 to 10 mm": 5, "10 to 20 mm": 10, "20 mm or more": 20}
ALL = "all"
COLUMNS = [
    *("model", "organ", "size", "found", "missed", "false", "sensitivity", "precision"),
    *("false_per_case", "missed_ml", "false_ml", "matched_dice"),
]


def lesion_sizes(lesions: pd.DataFrame | None, cases: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `lesion_sizes.csv`. A false lesion goes by its own size."""
    if lesions is None or "false_lesions" not in cases:
        return pd.DataFrame(columns=COLUMNS)
    keys = COLUMNS[:2]
    scored = cases.dropna(subset="false_lesions").groupby(keys, sort=False).size()
    places = np.digitize(lesions["diameter_mm"].to_numpy(float), [*SIZES.values()]) - 1
    flags = {status: lesions["status"] == status for status in ("found", "missed", "false")}
    terms = lesions[keys].assign(
        size=np.array([*SIZES], object)[places],
        **flags,
        missed_ml=lesions["reference_ml"].where(flags["missed"], 0),
        false_ml=lesions["predicted_ml"].where(flags["false"], 0),
        dice=lesions["dice"].where(flags["found"], 0),
    )
    by_size = terms.groupby(COLUMNS[:3], as_index=False).sum()
    sums = pd.concat([by_size, by_size.assign(size=ALL)]).groupby(COLUMNS[:3]).sum()
    rows = [(*key, size) for key in scored.index for size in (*SIZES, ALL)]
    sums = sums.reindex(pd.MultiIndex.from_tuples(rows, names=COLUMNS[:3]), fill_value=0)
    sums = sums.astype(float).astype(dict.fromkeys(flags, int))
    found = sums["found"]
    return sums.assign(
        sensitivity=missing.ratio(found, found + sums["missed"]),
        precision=missing.ratio(found, found + sums["false"]),
        false_per_case=sums["false"] / scored.to_numpy().repeat(len(SIZES) + 1),
        matched_dice=missing.ratio(sums["dice"], found),
    ).reset_index()[COLUMNS]
