"""The methods paragraph, from the settings used and the scores themselves."""

from collections.abc import Iterator
from importlib.metadata import version

import numpy as np

from nnunet_organbench.stats.bootstrap import MIN_CASES, REPLICATES
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.wilcoxon import ALPHA
from nnunet_organbench.wording import count, listing

_CONVENTIONS = {
    "deepmind": "surface elements weighted by area, with HD95 the larger of the two directed "
    "95th percentiles, as in the surface-distance package",
    "monai": "border voxels, with HD95 the larger of the two directed 95th percentiles, as "
    "in MONAI",
    "medpy": "border voxels, with HD95 the 95th percentile of both directions pooled, as in MedPy",
}


def methods(results: Results) -> Iterator[str]:
    """Yield the paragraph, then the notes that a reader needs beside it."""
    yield " ".join([*_scoring(results), *_statistics(results)])
    cube = results.cube
    tolerance, finest = cube.values("tolerance_mm"), cube.values("finest_spacing_mm")
    if coarse := (tolerance < finest * (1 - 1e-4)).any(axis=(0, 2)).sum():
        yield (
            f"In {coarse} of {count(len(cube.cases), 'case')} the NSD tolerance is below the "
            "finest voxel edge, so NSD there measures only exact overlap of the surfaces."
        )
    yield from results.scores.notes


def _scoring(results: Results) -> Iterator[str]:
    cube, settings = results.cube, results.scores.settings
    models, cases, organs = map(count, cube.shape, ("model", "case", "organ"))
    metrics = listing(metric.label for metric in cube.metrics)
    yield f"We assessed {models} on {cases} and {organs} by {metrics}."
    if settings.get("convention") in _CONVENTIONS:
        yield f"Surface metrics used {_CONVENTIONS[settings['convention']]}."
    else:
        yield "The scores were read from tables that do not record how each metric was defined."
    by_tolerance: dict[float, list[str]] = {}
    for organ, values in zip(cube.organs, cube.values("tolerance_mm").T, strict=True):
        for mm in np.unique(values[~np.isnan(values)]):
            by_tolerance.setdefault(mm, []).append(organ)
    if len(by_tolerance) == 1:
        yield f"The NSD tolerance was {next(iter(by_tolerance)):g} mm."
    elif by_tolerance:
        parts = (f"{mm:g} mm for {listing(of, len(of))}" for mm, of in sorted(by_tolerance.items()))
        yield f"The NSD tolerance was {'; '.join(parts)}."
    if unset := settings.get("organs_without_tolerance"):
        yield f"The chosen tolerances have none for {listing(unset)}, which kept the default."
    if "missed" in settings:
        distance = (
            "no distances"
            if settings["missed"] == "exclude"
            else "the image's diagonal as its distances"
        )
        yield f"A missed organ had overlap scores of 0 and {distance}."
    if "spurious" in settings:
        rule = "was left out" if settings["spurious"] == "exclude" else "had overlap scores of 0"
        yield f"An organ that was predicted but not in the reference {rule}."


def _statistics(results: Results) -> Iterator[str]:
    cube = results.cube
    if cube.cross_validated:
        folds = len(np.unique(cube.folds[~np.isnan(cube.folds)]))
        yield (
            "Scores were averaged over cases within each organ and cross-validation fold, then "
            f"over {count(folds, 'fold')}; overall scores are means of the organ means. They "
            "were described and not tested."
        )
    else:
        yield (
            "Scores were averaged over cases within each organ; overall scores are means of the "
            f"organ means. Intervals are 95% percentile intervals from {REPLICATES} bootstrap "
            f"samples of cases, the same for every model (seed {results.seed}), given from "
            f"{MIN_CASES} cases up."
        )
    if not results.untested:
        reference = results.reference_model or "the model with the best overall mean"
        yield (
            f"Models were compared on {listing(m.label for m in cube.headline)} by two-sided "
            "Wilcoxon signed-rank tests on the cases whose reference has the organ, and on each "
            "case's mean over those organs, with zero differences dropped. P-values were "
            f"Holm-corrected over all pairs of models within each organ and metric, at {ALPHA}, "
            f"and not across organs or metrics. In addition, {reference} was tested one-sided "
            "against each other model, Holm-corrected over organs."
        )
    libraries = (
        ""
        if results.untested
        else f", SciPy {version('scipy')} and statsmodels {version('statsmodels')}"
    )
    yield f"The analysis used nnunet-organbench {version('nnunet-organbench')}{libraries}."
