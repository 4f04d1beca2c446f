"""Signs, in the scores themselves, that the models were not compared on equal terms."""

from collections.abc import Iterator

import numpy as np

from nnunet_organbench.stats import missing
from nnunet_organbench.stats.cube import ScoreCube, by_case
from nnunet_organbench.wording import count, listing


def soundness(cube: ScoreCube) -> Iterator[str]:
    """Yield one sentence for each fault found."""
    models, organs = np.array(cube.models), np.array(cube.organs)
    has_folds = ~np.isnan(cube.folds).all(axis=(1, 2))
    if has_folds.any() and not has_folds.all():
        yield (
            f"The scores of {listing(models[has_folds])} are cross-validated and those of "
            f"{listing(models[~has_folds])} are not, so their means are not alike and nothing "
            "is tested."
        )
    if moved := missing.varies(cube.folds).any(axis=0).sum():
        yield f"The models did not use the same folds: they differ for {count(moved, 'case')}."
    if mixed := [organ for organ, mm in cube.tolerances_mm.items() if len(mm) > 1]:
        yield (
            f"NSD was measured at more than one tolerance for {listing(mixed)}, "
            "so those scores cannot be compared."
        )
    for metric in cube.headline:
        scored = ~np.isnan(by_case(cube.reference_values(metric.column)))
        gaps = scored.any(axis=0) & ~scored
        if gaps.any():
            named = listing(_gaps(cube, gaps, model) for model in np.flatnonzero(gaps.any((1, 2))))
            yield (
                f"{metric.label} is empty for some models where others have a score: {named}. "
                "An empty score is in no mean and no pair, which flatters a model that missed "
                "the organ."
            )
        has_mean = ~np.isnan(cube.values(metric.column)).all(axis=(1, 2))
        if (uneven := has_mean.any(axis=0) & ~has_mean.all(axis=0)).any():
            yield (
                f"Only some models have a mean {metric.label} for {listing(organs[uneven])}, so "
                "their overall means are over different organs. Two such models get no overall "
                "verdict."
            )


def _gaps(cube: ScoreCube, gaps: np.ndarray, model: np.integer) -> str:
    cases, organs = np.nonzero(gaps[model])
    first = f"{cube.organs[organs[0]]} in {cube.cases[cases[0]]}"
    where = first if len(cases) == 1 else f"{len(cases)} scores, the first {first}"
    return f"{cube.models[model]} ({where})"
