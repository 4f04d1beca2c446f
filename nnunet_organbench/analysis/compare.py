"""Statistics and the report from saved per-case scores."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnunet_organbench.analysis.saved.added import asked_metrics
from nnunet_organbench.analysis.saved.joining import read_scores
from nnunet_organbench.analysis.saved.sources import Tables
from nnunet_organbench.analysis.writing import check_options, write_cohorts, write_results
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.io.labels import LabelChoice
from nnunet_organbench.report.plots import PlottableResults
from nnunet_organbench.scoring.rules import MetricChoice
from nnunet_organbench.scoring.scores import Scores


def compare(
    tables: Tables,
    out: PathLike | None = None,
    *,
    labels: LabelChoice | None = None,
    only_predicted: bool = False,
    metrics: MetricChoice | Mapping[str, str] = (),
    **options: Any,
) -> PlottableResults:
    """Compare the models in saved scores, as `organbench compare` does.

    Args:
        tables: One or more of: a CSV file, workbook or data frame of per-case scores; an output
            folder of ours, or the `Results` of a run; nnU-Net's `summary.json`, or a model folder
            with those. To name the models, give a table of name and scores, as
            `{"unet": ["unet/dsc.csv", "unet/nsd.csv"], "swin": frame}`.
        out: Where to write the tables and the report. With None, nothing is written.
        labels: Names for the organs that are given by id, as for `evaluate`.
        only_predicted: Use just the cases that every model has, and list the rest.
        metrics: Other columns to test the models on, as `{"minutes": "lower"}` or
            `"minutes:lower"`. Records from `custom_metric`, and names of ours, will do as well.
        **options: Those of `evaluate` for the statistics and the report.

    Raises:
        InputError: Naming any duplicate rows, and any cases that only some models have.
    """
    scores = read_scores(tables, only_predicted, labels, asked_metrics(metrics))
    _check_folder(out, {"": scores}, options)
    return write_results(scores, out, **options)


def compare_cohorts(
    cohorts: Mapping[str, Tables],
    out: PathLike | None = None,
    *,
    labels: LabelChoice | None = None,
    only_predicted: bool = False,
    metrics: MetricChoice | Mapping[str, str] = (),
    **options: Any,
) -> dict[str, PlottableResults]:
    """Do as `compare` for each named cohort, with one report and the agreement of rankings."""
    asked = asked_metrics(metrics)
    scores = {
        name: read_scores(each, only_predicted, labels, asked) for name, each in cohorts.items()
    }
    _check_folder(out, scores, options)
    return write_cohorts(scores, out, **options)


def _check_folder(
    out: PathLike | None, cohorts: Mapping[str, Scores], options: Mapping[str, Any]
) -> None:
    """Stop before the statistics if a file is in the way. An input there may yet be the output."""
    if out is None:
        return
    folder = user_path(out).resolve()
    tables = [Path(table) for scores in cohorts.values() for table in scores.inputs["tables"]]
    if not any(table.is_relative_to(folder) and table.name == "cases.csv" for table in tables):
        metrics = {m for s in cohorts.values() for m in s.catalog.values() if m.column in s.cases}
        check_options(out, cohorts=cohorts, metrics=metrics, **options)
