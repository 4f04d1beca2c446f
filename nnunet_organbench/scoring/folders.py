"""Scoring predictions on disk against their reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike
from nnunet_organbench.io.cases import Inputs, locate
from nnunet_organbench.io.discovery.case_file import CaseFile
from nnunet_organbench.io.discovery.inputs import find_inputs
from nnunet_organbench.io.discovery.paths import Predictions
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.labels import LabelChoice
from nnunet_organbench.io.naming.name_map import NamesChoice
from nnunet_organbench.io.naming.named_cases import NamedCases, name_cases
from nnunet_organbench.io.privacy import Key
from nnunet_organbench.processes import check_workers
from nnunet_organbench.scoring import remarks
from nnunet_organbench.scoring.case_maps import CaseFiles
from nnunet_organbench.scoring.cohort import Cohort
from nnunet_organbench.scoring.contour_findings import contour_findings
from nnunet_organbench.scoring.findings import model_findings
from nnunet_organbench.scoring.measurements import CaseMeasurements
from nnunet_organbench.scoring.metric_notes import metric_findings, metric_notes
from nnunet_organbench.scoring.private import private
from nnunet_organbench.scoring.rules import RuleOptions, read_rules
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.scoring.tables import Tables
from nnunet_organbench.wording import count, listing

_ALL = 10**6  # as a limit on the length of a list


@private
def score_folders(
    reference: PathLike | None = None,
    predictions: Predictions | None = None,
    *,
    cases: CaseFile | None = None,
    labels: LabelChoice | None = None,
    reference_labels: LabelChoice | None = None,
    names: NamesChoice | None = None,
    only_predicted: bool = False,
    images: PathLike | None = None,
    workers: int | None = None,
    folds: Sequence[int] | None = None,
    against: str | None = None,
    cache: Path | None = None,
    key: Key | None = None,
    before_scoring: Callable[..., None] | None = None,
    **options: Unpack[RuleOptions],
) -> Scores:
    """Score each model on each case and organ. `analysis.evaluate.evaluate` describes the options.

    Args:
        folds: If given, the predictions are nnU-Net model folders and only these folds count.
        against: Score against this one of the predictions, in place of the reference.
        cache: A folder in which each measurement is kept as soon as it is made.
        key: Gets the real names, if any input is DICOM.
        before_scoring: Called with the names of the `models`, `cases` and `organs`, once known,
            and the records of the `metrics`. `organs` is None if they are named by id.

    Raises:
        InputError: With every faulty file.
    """
    rules = read_rules(**options)
    check_workers(workers)
    inputs = find_inputs(reference, predictions, cases, folds, images, key)
    chosen, gaps = _choose_cases(inputs, only_predicted)
    faults = Faults([] if only_predicted else gaps)
    truth, models = name_cases(
        inputs, chosen, labels, reference_labels, faults, names, rules.lesions
    )
    vocabularies = [side.vocabulary for side in (truth, *models.values()) if side.vocabulary]
    known = [organ for each in vocabularies for organ in each.organs]
    rules.tolerances.check_names(known or None)
    if against is not None:
        truth = models.pop(against)
    named = list(truth.members) or None
    rules = rules.for_organs(named, unscored=known)
    if before_scoring:
        before_scoring(models=list(models), cases=chosen, organs=named, metrics=rules.metrics)
    image_files = inputs.images_of(chosen)
    cohort = Cohort(truth, models, rules, faults)
    measured = cohort.measure(chosen, image_files, workers, cache)

    organs = named or _ids_found(measured)
    if not organs:
        raise InputError(
            f"{truth.listed} and the predictions hold only background. Check the paths."
        )
    rules.for_organs(organs)  # ids are known only now
    left_out = sorted(_expected(inputs) - set(chosen))
    notes = [*remarks.notes(truth, models), *metric_notes(rules, measured)]
    if cohort.unstated:
        notes.append(
            f"No file of {listing(cohort.unstated, 3)} gives the size of the whole image, so a "
            "missed organ's distance is the diagonal of the box that they store. Give --images."
        )
    findings = _findings(truth, models, chosen, left_out, measured)
    tables = Tables(truth, models, chosen, measured, rules)
    return Scores(
        tables.cases(organs),
        settings={
            **rules.settings,
            "organs_without_tolerance": [o for o in organs if rules.tolerances.given(o) is None],
            "labels": ", ".join(dict.fromkeys(each.name for each in vocabularies[1:])) or None,
            "reference_labels": truth.vocabulary and truth.vocabulary.name,
            **({} if names is None else {"names": str(names)}),
            "only_predicted": only_predicted,
            **({"left_out_cases": left_out} if left_out else {}),
        },
        inputs={
            **remarks.input_paths(inputs),
            "images": None if images is None else str(locate(images)),
            "reading": remarks.reading_lines(truth, models),
        },
        findings=(*findings, *metric_findings(rules, measured)),
        notes=tuple(notes),
        read_case=partial(CaseFiles, truth, models, cohort.grids, image_files),
        lesions=tables.lesions(),
        folders={model: listed.path for model, listed in inputs.models.items()},
    )


def _expected(inputs: Inputs) -> set[str]:
    """A case that any model should have is expected of all, or their means would not be alike."""
    every = inputs.reference.cases
    return {case for listed in inputs.models.values() for case in listed.expected or every}


def _choose_cases(inputs: Inputs, only_predicted: bool) -> tuple[list[str], list[str]]:
    """Return the cases to score, and a sentence for each side that lacks any expected case."""
    truth, expected = inputs.reference, _expected(inputs)
    cases = expected & truth.cases.keys()
    gaps = []
    for listed in (truth, *inputs.models.values()):
        if missing := sorted((expected if listed is truth else cases) - listed.cases.keys()):
            extra = sorted(listed.cases.keys() - truth.cases.keys())
            naming = f" Names must be the reference's, unlike {listing(extra, 3)}." if extra else ""
            gaps.append(
                f"{listed} lacks {count(len(missing), 'case')}: {listing(missing, _ALL)}."
                f"{naming}{listed.hint} Add what is missing, or score the rest with "
                "--only-predicted."
            )
    complete = cases.intersection(*(listed.cases for listed in inputs.models.values()))
    if not complete:
        first = "No case is in the reference and in every model. Check the paths, or use --cases."
        raise InputError("\n".join([first, *gaps]))
    return sorted(complete if only_predicted else cases), gaps


def _ids_found(measured: Mapping[tuple[str, str], CaseMeasurements]) -> list[str]:
    every = (each for case in measured.values() for each in case.organs.items())
    return sorted({organ for organ, one in every if one.reference or one.predicted}, key=int)


def _findings(
    truth: NamedCases,
    models: Mapping[str, NamedCases],
    cases: Sequence[str],
    left_out: Sequence[str],
    measured: Mapping[tuple[str, str], CaseMeasurements],
) -> Iterator[str]:
    sides = truth, *models.values()
    yield from dict.fromkeys(finding for side in sides for finding in side.listed.findings)
    for name, side in ((remarks.REFERENCE, truth), *models.items()):
        yield from (f"In {name}, {finding}" for finding in side.findings)
    for model, side in models.items():
        yield from model_findings(model, truth, side, {c: measured[model, c] for c in cases})
    yield from contour_findings(models, cases, measured)
    if left_out:
        yield (
            f"Only the {count(len(cases), 'case')} that every model predicted were scored. "
            f"Left out: {listing(left_out, 20)}."
        )
