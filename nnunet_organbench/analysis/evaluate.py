"""From folders of label maps to tables, tests and the report, in one call."""

from dataclasses import replace
from functools import partial
from typing import Any

from nnunet_organbench.analysis.writing import check_options, write_results
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.io.discovery.case_file import CaseFile
from nnunet_organbench.io.discovery.paths import Predictions
from nnunet_organbench.io.labels import LabelChoice
from nnunet_organbench.io.naming.name_map import NamesChoice
from nnunet_organbench.io.privacy import Key
from nnunet_organbench.report.plots import PlottableResults
from nnunet_organbench.scoring.observers import Observers, score_with_observers
from nnunet_organbench.scoring.rules import RuleOptions
from nnunet_organbench.training.fairness import compare_folders

CACHE = ".scores"


def evaluate(
    reference: PathLike | None = None,
    predictions: Predictions | None = None,
    out: PathLike | None = None,
    *,
    cases: CaseFile | None = None,
    images: PathLike | None = None,
    observers: Observers | None = None,
    labels: LabelChoice | None = None,
    reference_labels: LabelChoice | None = None,
    names: NamesChoice | None = None,
    only_predicted: bool = False,
    workers: int | None = None,
    **options: Any,
) -> PlottableResults:
    """Score one or more models organ by organ, as `organbench-evaluate` does.

    Args:
        reference: A folder of label maps, of one folder of masks for each case, or of DICOM
            RTSTRUCT or SEG files.
        predictions: One path, several, or a table of model name and path. Each is like the
            reference, or an nnU-Net fold or model folder.
        out: Where to write the tables and the report. A later run with the same folder scores
            only what is new or changed. With None, nothing is written.
        cases: In place of `reference` and `predictions`, a CSV file or data frame with the columns
            case, source and path, and organ for masks. A source is `reference`, `image` or a
            model's name.
        images: A folder of the cases' images, for the report's overlays. RTSTRUCT files need
            them, unless they lie together.
        observers: Other people's contours of some or all cases, as a table of name and path.
        labels: A preset's name, a `dataset.json`, or a table of organ and ids. Default: the
            files' own names or `dataset.json`; without those, organs are named by id.
        reference_labels: The reference's label set where it differs. Organs are matched by name.
        names: A TOML file or a table of each source's own names for the organs, with unions.
        only_predicted: Score just the cases that every model has, and list the rest.
        workers: Threads. Default: the cores this process may use.
        **options: Any of the two groups below.

    Options for the scoring:
        convention: `deepmind` (default), `monai` or `medpy`: whose HD95, HD, ASSD and NSD.
        tolerance: For NSD: millimetres (default: 1), a preset's name, `observers`, a file, or a
            table of organ and mm.
        missed: A missed organ's distances: the image's `diagonal` (default), or `exclude`.
        spurious: The scores of an organ that is only predicted: `zero` (default), or `exclude`.
        metrics: One or more of: `radiotherapy`; a metric from `custom_metric`; the name of one of
            ours, such as `assd`, to test the models on it too.
        apl_tolerance: For the added path length, in mm. Default: 1.
        crop: The organs to score on the reference's axial slices only.
        lesions: The organs whose connected parts are counted and scored as lesions.
        lesion_matching: `panoptica` (default), `brats`, `brats-men` or `brats-met`.

    Options for the statistics and the report:
        reference_model: The published test's reference. Default: each metric's leader.
        margin: The largest gap to the leader that does not matter, as
            `{"dice": 0.01, "dice:pancreas": 0.03, "hd95": 2}`.
        limits: A TOML file, a preset or a table of limits by organ and metric.
        ratings: Clinicians' ratings and editing times by model, case and organ.
        report: Whether to make `report.html`, `figures/` and `tables/`. Default: True.
        case_table: A CSV file with a column of cases and columns of subgroups.
        costs: A CSV file or data frame of each model's parameters, gflops and the like.
        seed: Of the bootstrap. Default: 0.

    Returns:
        The data frames `cases`, `summary` and `tests`, with any `findings`.

    Raises:
        InputError: With every faulty file, or the faulty option.
    """
    rules = {name: options.pop(name) for name in RuleOptions.__annotations__ if name in options}
    with Key(out) as key:  # the overlays read images too, and their errors name paths
        scores = score_with_observers(
            reference,
            predictions,
            observers,
            cases=cases,
            images=images,
            labels=labels,
            reference_labels=reference_labels,
            names=names,
            only_predicted=only_predicted,
            workers=workers,
            cache=None if out is None else user_path(out) / CACHE,
            key=key,
            before_scoring=partial(check_options, out, **options),
            **rules,
        )
        fairness = compare_folders(scores.folders)
        findings, notes = (*fairness.findings, *scores.findings), (*scores.notes, *fairness.notes)
        scores = replace(scores, findings=findings, notes=notes)
        return write_results(scores, out, **options)
