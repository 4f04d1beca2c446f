"""What an exported model's card says: what it is, its scores by organ, and its limits."""

import shlex
from collections.abc import Iterator, Mapping
from datetime import date
from importlib.metadata import version

from nnunet_organbench.files import read_json
from nnunet_organbench.inference.manifest import Manifest
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.report.card import card_page
from nnunet_organbench.stats.results import Results, analyse
from nnunet_organbench.study.combining.hooks import describe
from nnunet_organbench.study.combining.rows import Combination, Run
from nnunet_organbench.study.models import Model, Repeat
from nnunet_organbench.study.schedule import finished
from nnunet_organbench.study.scoring import score_cohort
from nnunet_organbench.study.settings import CROSS_VALIDATION
from nnunet_organbench.study.study import Study
from nnunet_organbench.wording import count, listing

CARD = "card.html"


def model_card(
    study: Study, row: Model | Combination, run: Repeat | Run, manifest: Manifest, zip_name: str
) -> str:
    """Return the page. Its scores are those of this very seed, and it names no case."""
    folders = {None: run.folder} | {
        cohort: cohort.predictions(run.name)
        for cohort in study.cohorts
        if isinstance(row, Combination) or run in finished(study, row, cohort)
    }
    cohorts = {
        cohort.name if cohort else CROSS_VALIDATION: analyse(
            score_cohort(study, cohort, {row.label: {None: folder}})
        )
        for cohort, folder in folders.items()
    }
    labels = load_label_set(study.preprocessed / "dataset.json")
    is_chosen = isinstance(row, Combination) and row.is_chosen
    return card_page(
        row.label + f" (seed {run.seed})" * (run.seed is not None),
        facts=dict(_facts(study, row, manifest)),
        command=shlex.join(["organbench", "predict", "-m", zip_name, "-i", "SCAN", "-o", "OUT"]),
        cohorts=cohorts,
        optimistic=[CROSS_VALIDATION] * (is_chosen or study.settings.checkpoint == "best"),
        ids=labels.organs,
        volumes_ml={labels.find(n) or n: (v.least, v.most) for n, v in manifest.volumes_ml.items()},
        limits=[*_limits(study, cohorts, is_chosen)],
    )


def _facts(study: Study, row: Model | Combination, manifest: Manifest) -> Iterator[tuple[str, str]]:
    first = manifest.members[0]
    plans, description = (read_json(first.path / name) for name in ("plans.json", "dataset.json"))
    made = [describe(study, each) for each in _combined(row)]
    yield (
        "Model",
        f"{' '.join(made)} Each network is the mean of the {study.settings.checkpoint} checkpoints "
        f"of fold{'s' * (len(study.folds) > 1)} {listing(study.folds, len(study.folds))}.".strip(),
    )
    splits, _ = study.planned_division()
    cases = {case for fold in study.folds for case in splits[fold]["train"]}
    yield "Trained on", f"{count(len(cases), 'case')} of {study.dataset}."

    channels = description.get("channel_names") or description["modality"]
    intensities = plans.get("foreground_intensity_properties_per_channel", {})
    inputs = [
        f"{name}, with the organs' values from {own['percentile_00_5']:.0f} to "
        f"{own['percentile_99_5']:.0f}"
        if (own := intensities.get(channel))
        else name
        for channel, name in channels.items()
    ]
    voxel = " × ".join(f"{mm:.3g}" for mm in sorted(plans["original_median_spacing_after_transp"]))
    yield "Expects", f"{'; '.join(inputs)}. The median training voxel was {voxel} mm."
    stored = {member.orientation for member in manifest.members if member.orientation}
    yield (
        "Orientation",
        f"Trained on scans stored as {listing(sorted(stored))}. organbench predict turns each scan "
        "that way. nnUNetv2_predict does not, so turn the scans yourself for it."
        if stored
        else "Any. Each scan is turned by its header.",
    )
    packages = ", ".join(f"{name} {version(name)}" for name in ("nnunet-organbench", "nnunetv2"))
    yield "Exported", f"{date.today().isoformat()}, with {packages}."


def _combined(row: Model | Combination) -> list[Combination]:
    """List an ensemble before its filtered form."""
    return [*_combined(row.sources[0]), row] if isinstance(row, Combination) else []


def _limits(study: Study, cohorts: Mapping[str, Results], is_chosen: bool) -> Iterator[str]:
    if study.settings.note:
        yield study.settings.note
    if is_chosen:
        yield "It was chosen on the cross-validation cases, so its scores there are optimistic."
    elif study.settings.checkpoint == "best":
        yield "Each checkpoint was chosen on its own fold, so cross-validation is optimistic."
    if not any(cohort.external for cohort in study.cohorts if cohort.name in cohorts):
        yield "It was not tested on an external set. Expect lower scores on other scanners."
    if len(study.folds) > 1:
        yield "In cross-validation, one fold predicted each case. This file uses all its folds."
    for name, results in cohorts.items():
        if findings := len(results.findings):
            yield f"Scoring gave {count(findings, 'warning')} for {name}. See the study's report."
