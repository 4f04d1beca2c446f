"""Means within subgroups of the cases, such as sex or scanner. Described, never tested."""

import numpy as np
import pandas as pd

from nnunet_organbench.stats import missing
from nnunet_organbench.stats.cube import OVERALL, ScoreCube, by_case, with_overall

MAX_LEVELS = 6
NOT_GIVEN = "(not given)"
OTHER = "(other)"
COLUMNS = ["variable", "level", "model", "organ", "metric", "mean", "n"]


def subgroups(cube: ScoreCube, case_table: pd.DataFrame | None) -> pd.DataFrame:
    """Return the rows of `subgroups.csv`, from a table indexed by case."""
    if case_table is None:
        return pd.DataFrame(columns=COLUMNS)
    index = pd.MultiIndex.from_product([cube.models, [*cube.organs, OVERALL]], names=COLUMNS[2:4])
    values = {metric.column: cube.values(metric.column) for metric in cube.headline}
    parts = []
    for variable, column in case_table.reindex(cube.cases).items():
        for level, chosen in _levels(column).items():
            for metric, scores in values.items():
                mean = cube.means(np.where(chosen[:, None], scores, np.nan))
                n = missing.count(with_overall(by_case(scores)[:, chosen]), 1)
                part = pd.DataFrame({"mean": mean.ravel(), "n": n.ravel()}, index).reset_index()
                parts.append(part.assign(variable=variable, level=level, metric=metric))
    return pd.concat(parts, ignore_index=True)[COLUMNS] if parts else pd.DataFrame(columns=COLUMNS)


def _levels(column: pd.Series) -> dict[str, np.ndarray]:
    """Return a mask of cases for each level; none if the column does not group the cases."""
    is_number = column.map(lambda value: isinstance(value, float)) & column.notna()
    numbers, levels = column.where(is_number).astype(float), {}
    if numbers.nunique() > MAX_LEVELS:
        groups = pd.qcut(numbers, 3, labels=False, duplicates="drop")
        masks = [groups == group for group in np.unique(groups.dropna())]
        levels = {f"{numbers[mask].min():g} to {numbers[mask].max():g}": mask for mask in masks}
    rest = column.mask(is_number) if levels else column
    sizes = rest.value_counts()
    if levels or len(sizes) <= MAX_LEVELS or sizes.max() > 1:  # or else it is an identifier
        kept = sorted(sizes.index[:MAX_LEVELS], key=lambda level: (isinstance(level, str), level))
        levels |= {k if isinstance(k, str) else f"{k:g}": rest == k for k in kept}
        levels[OTHER] = rest.notna() & ~rest.isin(kept)
    levels = {level: mask for level, mask in levels.items() if mask.any()}
    if len(levels) < 2:
        return {}
    levels[NOT_GIVEN] = column.isna()
    return {level: mask.to_numpy() for level, mask in levels.items() if mask.any()}
