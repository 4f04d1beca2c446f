"""What the rest of a study asks about its combinations: their checks, steps, rows and notes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.manifest import read_manifest
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.study.cohorts import Cohort
from nnunet_organbench.study.combining.rows import FILTERED, Combination, all_rows, combinations
from nnunet_organbench.study.combining.settings import BEST_PER_ORGAN
from nnunet_organbench.study.combining.steps import combination_step
from nnunet_organbench.study.steps import Step
from nnunet_organbench.study.study import Study
from nnunet_organbench.wording import listing

_ALL = 10**6  # as a limit on the length of a list


def check_combinations(study: Study) -> None:
    """Raise `InputError` for an ensemble or a model's Slurm table that names no model."""
    rows = all_rows(study)
    if study.settings.slurm:
        try:
            study.settings.slurm.check_models([row.name for row in rows])
        except InputError as error:
            raise InputError(f"{study.file}: {error}") from error


def combination_steps(study: Study) -> list[Step]:
    """List the steps that follow the models' own."""
    return [combination_step(study, row) for row in combinations(study)]


def combined_rows(study: Study, cohort: Cohort | None) -> dict[str, dict[int | None, Path]]:
    """Return the folder of each seed of each finished combination, by its label."""
    return {
        row.label: {
            run.seed: cohort.predictions(run.name) if cohort else run.folder for run in row.repeats
        }
        for row in combinations(study)
        if combination_step(study, row).is_done() and not _changes_nothing(row)
    }


def annotate(study: Study, cohort: Cohort | None, scores: Scores) -> Scores:
    """Say what each combination is, and on cross-validation mark those that were chosen there."""
    rows, scored = combinations(study), {*scores.cases["model"].unique()}
    shown = [row for row in rows if row.label in scored]
    absent = [row for row in rows if row.label not in scored]
    idle = [row for row in absent if combination_step(study, row).is_done()]
    notes, findings = [describe(study, row) for row in shown], []
    if idle:
        names = listing((row.sources[0].label for row in idle), _ALL)
        notes.append(f"No component filter raised the cross-validated Dice of {names}.")
    if unfinished := [row.label for row in absent if row not in idle]:
        findings.append(f"Not finished, and so left out: {'; '.join(unfinished)}.")
    chosen = tuple(row.label for row in shown if row.is_chosen and cohort is None)
    if chosen and not study.cohorts:
        notes.append(
            "The study has no test cohort, so what was chosen on cross-validation gets no "
            "verdict. Add holdout or [external] to the study file to judge it."
        )
    return replace(
        scores,
        optimistic=(*scores.optimistic, *chosen),
        findings=(*scores.findings, *findings),
        notes=(*scores.notes, *notes),
    )


def describe(study: Study, row: Combination) -> str:
    """Say what a finished combination is made of."""
    if row.rule == FILTERED:
        return (
            f"{row.label} keeps only the largest component for {'; for '.join(_filters(row))}. "
            "This was chosen on cross-validation."
        )
    labels = {run.folder.resolve(): m.label for m in study.models for run in m.repeats}
    members = {labels[m.path.resolve()]: m for m in read_manifest(row.repeats[0].folder).members}
    if row.rule == BEST_PER_ORGAN:
        shares = (f"{label} for {listing(m.weights or (), _ALL)}" for label, m in members.items())
        return (
            f"{row.label} takes each organ from the model with the best cross-validated Dice: "
            f"{'; '.join(shares)}."
        )
    why = ", which have the best cross-validated Dice" * row.is_chosen
    return f"{row.label} averages the probabilities of {listing(members, _ALL)}{why}."


def _filters(row: Combination) -> Iterator[str]:
    for run in row.repeats:
        steps = read_manifest(run.folder).keep_largest
        parts = [step[0] if len(step) == 1 else "all organs together" for step in steps]
        seed = f" (seed {run.seed})" * (len(row.repeats) > 1)
        yield (listing(parts, _ALL) or "no organ") + seed


def _changes_nothing(row: Combination) -> bool:
    manifests = (read_manifest(run.folder) for run in row.repeats)
    return row.rule == FILTERED and not any(manifest.keep_largest for manifest in manifests)
