"""Scores one cohort of a study, with all the seeds of a model under its one label."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_organbench.analysis.evaluate import CACHE
from nnunet_organbench.datasets.images import list_images
from nnunet_organbench.errors import InputError
from nnunet_organbench.planning.json_files import read_description
from nnunet_organbench.scoring.folders import score_folders
from nnunet_organbench.scoring.scores import Box, CaseMaps, Scores
from nnunet_organbench.stats.cohorts import BY_PROTOCOL
from nnunet_organbench.study.cohorts import Cohort
from nnunet_organbench.study.leakage import known_scans, pairs_text
from nnunet_organbench.study.settings import CROSS_VALIDATION
from nnunet_organbench.study.study import Study
from nnunet_organbench.wording import count

# By label, the folder of each seed. A model without seeds has one folder, under None.
Rows = Mapping[str, Mapping[int | None, Path]]


def score_cohort(study: Study, cohort: Cohort | None, rows: Rows) -> Scores:
    """Score folders of predictions on a test cohort, or with None model folders on their folds."""
    runs = {
        f"{label} (seed {seed})" if len(seeds) > 1 else label: (label, seed)
        for label, seeds in rows.items()
        for seed in seeds
    }
    scores = score_runs(
        study,
        cohort,
        {name: rows[label][seed] for name, (label, seed) in runs.items()},
        labels=study.preprocessed / "dataset.json",
        cache=study.output / CACHE / (cohort.name if cohort else CROSS_VALIDATION),
    )
    if cohort and cohort.external:
        scores = _without_training_scans(study, cohort, scores)
    has_seeds = any(seed is not None for _, seed in runs.values())
    return _joined(scores, runs) if has_seeds else scores


def score_runs(
    study: Study, cohort: Cohort | None, folders: Mapping[str, Path], **options: Any
) -> Scores:
    """Call `score_folders` with the study's settings for this cohort."""
    scoring = study.settings.scoring
    options |= {
        "convention": scoring.convention,
        "missed": scoring.missed,
        "tolerance": scoring.tolerance,
    }
    if cohort is None:
        reference, images = study.preprocessed / "gt_segmentations", study.raw / "imagesTr"
        options |= {"folds": study.folds, "images": images if images.exists() else None}
        return score_folders(reference, folders, **options)
    if cohort.external is None:
        return score_folders(cohort.labels, folders, images=cohort.images, **options)
    options |= {"reference_labels": cohort.label_set, "spurious": "exclude"}
    try:
        scores = score_folders(cohort.labels, folders, images=cohort.images, **options)
    except InputError as error:
        raise InputError(_with_our_keys(str(error))) from error
    return replace(
        scores,
        settings={**scores.settings, BY_PROTOCOL: ["spurious"]},
        findings=tuple(map(_with_our_keys, scores.findings)),
    )


def _with_our_keys(advice: str) -> str:
    """Scoring names the options of `organbench-evaluate`. A study has one key in their place."""
    advice = re.sub(r"--labels(,| or| and) (?=--)| and --names", "", advice)
    return advice.replace("--reference-labels", "label_set")


def _joined(scores: Scores, runs: Mapping[str, tuple[str, int | None]]) -> Scores:
    """Give the rows their model's label and a `seed`. Its first seed stands for it in pictures."""
    table, names = scores.cases.copy(), scores.cases["model"]
    table["model"] = names.map({name: label for name, (label, _) in runs.items()})
    table.insert(1, "seed", names.map({n: seed for n, (_, seed) in runs.items()}).astype("Int64"))
    first: dict[str, str] = {}
    for name, (label, _) in runs.items():
        first.setdefault(label, name)
    read_case = scores.read_case
    return replace(
        scores,
        cases=table,
        folders={label: scores.folders[name] for label, name in first.items()},
        read_case=read_case and (lambda case: _FirstSeeds(read_case(case), first)),
    )


def _without_training_scans(study: Study, cohort: Cohort, scores: Scores) -> Scores:
    """`run` refuses these at the start, unless the cohort had yet to be converted."""
    ending = read_description(study.preprocessed / "dataset.json")["file_ending"]
    images, held_out = list_images(cohort.images, ending).cases, study.planned_division()[1]
    if not (leaked := known_scans(study, cohort, images, held_out, remember=True)):
        return scores
    cases = scores.cases[~scores.cases["case"].isin(leaked)].reset_index(drop=True)
    if cases.empty:
        raise InputError("all its scans are also in the training set. Give other scans.")
    finding = (
        f"The cohort {cohort.name} is scored without {count(len(leaked), 'scan')} that the "
        f"training set has too: {pairs_text(leaked)}."
    )
    return replace(scores, cases=cases, findings=(finding, *scores.findings))


class _FirstSeeds:
    """`CaseMaps` in which a model's label stands for its first seed."""

    def __init__(self, maps: CaseMaps, first: Mapping[str, str]) -> None:
        self._maps, self._first = maps, first

    def crops(self, model: str | None) -> Callable[[str], tuple[Box, np.ndarray] | None]:
        return self._maps.crops(model and self._first[model])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._maps, name)
