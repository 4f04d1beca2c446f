"""The methods paragraph, from the settings used and the scores themselves."""

from collections.abc import Iterator
from importlib.metadata import version

import numpy as np

from nnunet_organbench.metrics.catalog import CORE, OWN
from nnunet_organbench.report.parts import tolerances
from nnunet_organbench.stats.assessed import Assessed
from nnunet_organbench.stats.bootstrap import REPLICATES
from nnunet_organbench.stats.design import MIN_CASES
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.wilcoxon import ALPHA
from nnunet_organbench.wording import count, listing, span

_CONVENTIONS = {
    "deepmind": "surface elements weighted by area, with HD95 the larger of the two directed "
    "95th percentiles, as in the surface-distance package",
    "monai": "border voxels, with HD95 the larger of the two directed 95th percentiles, as "
    "in MONAI",
    "medpy": "border voxels, with HD95 the 95th percentile of both directions pooled, as in MedPy",
}


def methods(results: Assessed) -> Iterator[str]:
    """Yield the paragraph, then the notes that a reader needs beside it."""
    yield " ".join([*_cohort(results), *_scoring(results), *_means(results), *_tests(results)])
    cube = results.cube
    yield from filter(None, [" ".join(_definitions(results)), " ".join(_limits(results))])
    yield from departures(results)
    tolerance, finest = cube.values("tolerance_mm"), cube.values("finest_spacing_mm")
    if coarse := ((tolerance < finest * (1 - 1e-4)) & cube.scored).any(axis=(0, 1, 3)).sum():
        yield (
            f"In {coarse} of {count(cube.counts[1], 'case')} the NSD tolerance is below the "
            "finest voxel edge, so NSD there measures only exact overlap of the surfaces."
        )
    yield from results.notes
    yield from (f"Read: {line}" for line in results.scores.reading)


def departures(results: Assessed) -> Iterator[str]:
    """Yield how each variant or baseline differs from the shared recipe."""
    for model in results.ranked_models:
        if how := results.departures.get(model):
            yield f"{model} departs from the shared recipe, as declared: {how.rstrip('.')}."


def _definitions(results: Results) -> Iterator[str]:
    for metric in results.cube.metrics:
        if metric.group != CORE and metric.definition:
            yield metric.definition
        if metric.group == OWN and metric.higher_is_better is not None:
            better = "higher" if metric.higher_is_better else "lower"
            yield f"For {metric.label}, {better} is better."


def _limits(results: Assessed) -> Iterator[str]:
    if results.judged:
        yield (
            f"Each case was checked against {results.judged.limits.name}. A score equal to its "
            "limit passed, and a missed organ failed. Pass rates have exact (Clopper-Pearson) 95% "
            "intervals, which assume that the cases are independent."
        )
        if results.design.seeds:
            yield "A case passed only if it passed with every seed."


def _cohort(results: Results) -> Iterator[str]:
    """Count what has a score, and name what does not."""
    cube = results.cube
    models, cases, organs = map(count, cube.counts, ("model", "case", "organ"))
    metrics = listing(metric.label for metric in cube.metrics)
    yield f"We assessed {models} on {cases} and {organs} by {metrics}."
    per_organ = cube.scored.sum(axis=0)
    if (per_organ := per_organ[per_organ > 0]).min() < cube.counts[1]:
        yield f"An organ had scores in {span(per_organ)} of those cases."
    unpredicted = results.scores.settings.get("left_out_cases", ())
    names, referenced = np.array(cube.organs), cube.in_reference.any(axis=0)
    for noun, left_out, why in (
        ("case", unpredicted, "that not every model had"),
        ("case", np.array(cube.cases)[~cube.scored.any(axis=1)], "with no score"),
        ("organ", names[~referenced], "that no case's reference had"),
        ("organ", names[referenced & ~cube.scored.any(axis=0)], "with no score"),
    ):
        if len(left_out):
            yield f"We left out {count(len(left_out), noun)} {why} ({listing(left_out, 5)})."


def _scoring(results: Results) -> Iterator[str]:
    settings = results.scores.settings
    if settings.get("convention") in _CONVENTIONS:
        yield f"Surface metrics used {_CONVENTIONS[settings['convention']]}."
    else:
        yield "The scores were read from tables that do not record how each metric was defined."
    if used := tolerances(results):
        yield f"The NSD tolerance was {used}."
    if settings.get("tolerance") == "observers":
        yield "It was each organ's median HD95 between two people who drew the same case."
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


def _means(results: Results) -> Iterator[str]:
    cube, design = results.cube, results.design
    steps = "within each organ"
    if design.folds:
        steps += f" and cross-validation fold, then over {len(cube.fold_names)} folds"
    if design.seeds:
        steps += f", then over each model's {span(cube.seeds)} seeds"
    yield f"Scores were averaged over cases {steps}; overall scores are means of the organ means."
    if not design.intervals:
        return
    samples = f"{REPLICATES} bootstrap samples of {design.resampled} (seed {results.seed})"
    if design.over_runs:
        yield f"Means and gaps have 95% t intervals, and ranks percentile intervals from {samples}."
    else:
        yield f"Intervals are 95% percentile intervals from {samples}, the same for every model."
    yield f"They are given from {MIN_CASES} cases up."


def _tests(results: Results) -> Iterator[str]:
    design, software = results.design, f"nnunet-organbench {version('nnunet-organbench')}"
    if design.untested:
        yield f"No model was tested against another. The analysis used {software}."
        return
    metrics = listing(metric.label for metric in results.cube.headline)
    yield f"On {metrics}, we tested the gap between every two models by a two-sided {design.test}."
    if design.folds:
        yield (
            "Its variance was the largest of the pair's over folds, that pooled over all pairs, "
            "and the pair's over cases. The folds share training cases, so the verdicts concern "
            "this data set."
        )
    if design.seeds:
        yield "The variance over each model's seeds was added, with Welch's degrees of freedom."
    if not design.over_runs:
        yield (
            "The test ranked each case's share of the gap, with zero differences dropped. Overall, "
            "a case's difference on an organ was weighted by 1 / that organ's number of cases."
        )
    yield (
        f"P-values were Holm-corrected over all pairs of models within each organ and metric, at "
        f"{ALPHA}, and not across organs or metrics."
    )
    if results.margins:
        margins = (
            f"{size:g} {results.cube.catalog[metric].unit}".strip()
            + f" on {results.cube.catalog[metric].label}{organ and f' for {organ}'}"
            for (metric, organ), size in results.margins.items()
        )
        yield (
            f"The margins were {listing(margins, len(results.margins))}. A model was within the "
            "margin if its gap to the leader was below it by a one-sided t-test at "
            f"{ALPHA / 2}, Holm-corrected over the models, and the gap's whole 95% interval was "
            "below it too."
        )
    if len(results.tests):
        reference = results.reference_model or "the model with the best overall mean"
        yield (
            f"In addition, {reference} was tested one-sided against each other model on the cases "
            "whose reference has the organ, Holm-corrected over organs."
        )
    yield f"The analysis used {software} and SciPy {version('scipy')}."
