"""From folders of label maps to tables, tests and the report, in one call."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from nnunet_organbench.analysis.writing import Costs, check_options, write_results
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.io.discovery.case_file import CaseFile
from nnunet_organbench.io.discovery.paths import Predictions
from nnunet_organbench.io.labels import LabelChoice
from nnunet_organbench.report.plots import PlottableResults
from nnunet_organbench.scoring.folders import score_folders
from nnunet_organbench.scoring.tolerances import DEFAULT_MM, ToleranceChoice

CACHE = ".scores"


def evaluate(
    reference: PathLike | None = None,
    predictions: Predictions | None = None,
    out: PathLike | None = None,
    *,
    cases: CaseFile | None = None,
    labels: LabelChoice | None = None,
    reference_labels: LabelChoice | None = None,
    convention: str = "deepmind",
    tolerance: ToleranceChoice = DEFAULT_MM,
    missed: str = "diagonal",
    spurious: str = "zero",
    only_predicted: bool = False,
    images: PathLike | None = None,
    workers: int | None = None,
    reference_model: str | None = None,
    report: bool = True,
    case_table: PathLike | None = None,
    costs: Costs | None = None,
    seed: int = 0,
    margin: Mapping[str, float] | None = None,
) -> PlottableResults:
    """Score one or more models organ by organ, as `organbench-evaluate` does.

    Args:
        reference: A folder of label maps, or of one folder of masks for each case.
        predictions: One path, several, or a table of model name and path. Each is like the
            reference, or an nnU-Net fold or model folder.
        out: Where to write the tables and the report. A later run with the same folder scores
            only what is new or changed. With None, nothing is written.
        cases: In place of `reference` and `predictions`, a CSV file or data frame with the columns
            case, source and path, and organ for masks. A source is `reference`, `image` or a
            model's name.
        labels: A preset's name, a `dataset.json`, or a table of organ and ids. Default: the
            files' own names or `dataset.json`; without those, organs are named by id.
        reference_labels: The reference's label set where it differs. Organs are matched by name.
        convention: `deepmind`, `monai` or `medpy`: whose HD95, HD, ASSD and NSD to compute.
        tolerance: For NSD: millimetres, a preset's name, a file, or a table of organ and mm.
        missed: A missed organ's distances: the image's `diagonal`, or `exclude`.
        spurious: The scores of an organ that is only predicted: `zero`, or `exclude`.
        only_predicted: Score just the cases that every model has, and list the rest.
        images: A folder of the cases' images, for the report's overlays.
        workers: Threads. Default: the cores this process may use.
        reference_model: The published test's reference. Default: each metric's leader.
        report: Whether to make `report.html`, `figures/` and `tables/`.
        case_table: A CSV file with a column of cases and columns of subgroups.
        costs: A CSV file or data frame of each model's parameters, gflops and the like.
        seed: Of the bootstrap.
        margin: The largest gap to the leader that does not matter, as
            `{"dice": 0.01, "dice:pancreas": 0.03, "hd95": 2}`.

    Returns:
        The data frames `cases`, `summary` and `tests`, with any `findings`.

    Raises:
        InputError: With every faulty file, or the faulty option.
    """
    options: dict[str, Any] = {
        "reference_model": reference_model,
        "report": report,
        "case_table": case_table,
        "costs": costs,
        "seed": seed,
        "margin": margin,
    }
    scores = score_folders(
        reference,
        predictions,
        cases=cases,
        labels=labels,
        reference_labels=reference_labels,
        convention=convention,
        tolerance=tolerance,
        missed=missed,
        spurious=spurious,
        only_predicted=only_predicted,
        images=images,
        workers=workers,
        cache=None if out is None else user_path(out) / CACHE,
        before_scoring=partial(check_options, out, **options),
    )
    return write_results(scores, out, **options)
