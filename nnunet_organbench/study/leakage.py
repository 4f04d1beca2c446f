"""Finds external cases that are scans of the training set, whatever their names and formats."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from nnunet_organbench.planning.scans import scan_digests, training_scans
from nnunet_organbench.study.cohorts import Cohort
from nnunet_organbench.study.study import Study
from nnunet_organbench.wording import listing


def known_scans(
    study: Study,
    cohort: Cohort,
    images: Mapping[str, Sequence[Path]],
    held_out: Collection[str],
    *,
    remember: bool = False,
) -> dict[str, str]:
    """Map each of the cohort's cases that is in the folds to its name there.

    Args:
        remember: Keep what was read in the output folder, so that it is not read again.
    """
    if cases := study.unconverted_cases():
        training = scan_digests({name: case.images for name, case in cases.items()})
    else:
        training = training_scans(study.dataset)
    names = {scan: case for case, scan in reversed(training.items()) if case not in held_out}
    kept = study.output / "steps" / f"scans-{cohort.name}.json"
    own = scan_digests(images, kept, save=remember)
    return {case: names[scan] for case, scan in own.items() if scan in names}


def pairs_text(leaked: Mapping[str, str]) -> str:
    """Word what `known_scans` found."""
    return listing(case if case == twin else f"{case} (as {twin})" for case, twin in leaked.items())
