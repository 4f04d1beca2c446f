"""Scoring predictions on disk against their reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike
from nnunet_organbench.io.labels import LabelChoice
from nnunet_organbench.processes import check_workers
from nnunet_organbench.scoring.case_maps import CaseFiles, find_images
from nnunet_organbench.scoring.cohort import Cohort
from nnunet_organbench.scoring.lookalikes import lookalike_findings
from nnunet_organbench.scoring.predictions import Predictions, find_predictions, model_paths
from nnunet_organbench.scoring.rules import COLUMNS, Rules
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.scoring.sides import label_sides, matching_notes
from nnunet_organbench.scoring.sources import Source, find_cases, locate
from nnunet_organbench.scoring.tolerances import DEFAULT_MM, ToleranceChoice, load_tolerances
from nnunet_organbench.wording import count, listing

_ALL = 10**6  # as a limit on the length of a list


def score_folders(
    reference: PathLike,
    predictions: Predictions,
    *,
    labels: LabelChoice | None = None,
    reference_labels: LabelChoice | None = None,
    convention: str = "deepmind",
    tolerance: ToleranceChoice = DEFAULT_MM,
    missed: str = "diagonal",
    spurious: str = "zero",
    only_predicted: bool = False,
    images: PathLike | None = None,
    workers: int | None = None,
    folds: Sequence[int] | None = None,
    cache: Path | None = None,
    before_scoring: Callable[[list[str], list[str]], None] | None = None,
) -> Scores:
    """Score each model on each case and organ. `analysis.evaluate.evaluate` describes the options.

    Args:
        folds: If given, the predictions are nnU-Net model folders and only these folds count.
        cache: A folder in which each measurement is kept as soon as it is made.
        before_scoring: Called with the names of the models and of the cases, once known.

    Raises:
        InputError: With every faulty file.
    """
    rules = Rules(convention, load_tolerances(tolerance), missed, spurious)
    check_workers(workers)
    truth = find_cases(locate(reference))
    sources = {
        m: find_predictions(m, path, truth, folds) for m, path in model_paths(predictions).items()
    }
    truth_side, *sides = label_sides(truth, list(sources.values()), labels, reference_labels)
    models = dict(zip(sources, sides, strict=True))
    names = [organ for side in (truth_side, *sides) if side.labels for organ in side.labels.organs]
    rules.tolerances.check_names(names or None)

    cases, gaps = _choose_cases(truth, sources, only_predicted)
    if before_scoring:
        before_scoring(list(models), cases)
    image_files = {} if images is None else find_images(locate(images), cases)
    cohort = Cohort(truth_side, models, rules, [] if only_predicted else gaps)
    measured = cohort.measure(cases, image_files, workers, cache)

    found = {organ for case in measured.values() for organ in case.organs}
    organs = tuple(truth_side.members or sorted(found, key=int))
    if not organs:
        raise InputError(f"{truth.path} and the predictions hold only background. Check the paths.")
    # Where the reference labels only part of an organ, an empty mask may mean "not labelled".
    lenient = dict.fromkeys(truth_side.incomplete, replace(rules, spurious="exclude"))
    rows = [
        {"model": model, "fold": source.folds.get(case), "case": case}
        | lenient.get(organ, rules).row(organ, measured[model, case])
        for model, source in sources.items()
        for case in cases
        for organ in organs
    ]
    table = pd.DataFrame(rows, columns=["model", "fold", "case", *COLUMNS])

    findings = [finding for source in sources.values() for finding in source.findings]
    for model in models:
        findings += lookalike_findings(model, {case: measured[model, case] for case in cases})
    left_out = sorted(_expected(truth, sources) - set(cases))
    if left_out:
        findings.append(
            f"Only the {count(len(cases), 'case')} that every model predicted were scored. "
            f"Left out: {listing(left_out, 20)}."
        )
    notes = [
        *_shared_notes(sources),
        *matching_notes({"the reference": truth_side, **models}),
        *(f"A case whose reference lacks {organ} is left out for it." for organ in lenient),
        *_unreferenced_notes(truth, sources),
    ]
    if truth_side.labels and truth_side.labels.ignore is not None:
        notes.append("Whatever is predicted where the reference has the ignore label is left out.")
    model_labels = dict.fromkeys(side.labels.name for side in sides if side.labels)
    return Scores(
        table.astype({"fold": "Int64"}),
        settings={
            "convention": convention,
            "missed": missed,
            "spurious": spurious,
            "tolerance": rules.tolerances.name,
            "organs_without_tolerance": [o for o in organs if rules.tolerances.given(o) is None],
            "labels": ", ".join(model_labels) or None,
            "reference_labels": truth_side.labels and truth_side.labels.name,
            "only_predicted": only_predicted,
        },
        inputs={
            "reference": str(truth.path),
            "predictions": {model: str(source.path) for model, source in sources.items()},
            "images": None if images is None else str(locate(images)),
            "cases_left_out": left_out,
        },
        findings=tuple(findings),
        notes=tuple(notes),
        read_case=partial(CaseFiles, truth_side, models, image_files),
    )


def _expected(truth: Source, sources: Mapping[str, Source]) -> set[str]:
    """A case that any model should have is expected of all, or their means would not be alike."""
    return {case for source in sources.values() for case in source.expected or truth.cases}


def _choose_cases(
    truth: Source, sources: Mapping[str, Source], only_predicted: bool
) -> tuple[list[str], list[str]]:
    """Return the cases to score, and a sentence for each side that lacks any expected case."""
    expected = _expected(truth, sources)
    gaps = []
    for source in (truth, *sources.values()):
        wanted = expected if source is truth else expected & truth.cases.keys()
        if missing := sorted(wanted - source.cases.keys()):
            extra = sorted(source.cases.keys() - truth.cases.keys())
            naming = f" Names must be the reference's, unlike {listing(extra, 3)}." if extra else ""
            gaps.append(
                f"{source.path} lacks {count(len(missing), 'case')}: {listing(missing, _ALL)}."
                f"{naming}{source.hint} Add what is missing, or score the rest with "
                "--only-predicted."
            )
    cases = expected & truth.cases.keys()
    complete = cases.intersection(*(source.cases for source in sources.values()))
    if not complete:
        raise InputError("\n".join(["No case is in the reference and in every model.", *gaps]))
    return sorted(complete if only_predicted else cases), gaps


def _shared_notes(sources: Mapping[str, Source]) -> Iterator[str]:
    for note in dict.fromkeys(note for source in sources.values() for note in source.notes):
        models = [model for model, source in sources.items() if note in source.notes]
        yield f"{'Every model' if 1 < len(models) == len(sources) else ', '.join(models)}: {note}"


def _unreferenced_notes(truth: Source, sources: Mapping[str, Source]) -> Iterator[str]:
    for model, source in sources.items():
        if extra := sorted(source.cases.keys() - truth.cases.keys()):
            yield f"{model} has cases with no reference, which are not scored: {listing(extra)}."
