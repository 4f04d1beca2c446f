"""Statistics and the report from saved per-case scores."""

from collections.abc import Mapping
from typing import Any

from nnunet_organbench.analysis.saved_scores import Tables, read_scores
from nnunet_organbench.analysis.writing import write_cohorts, write_results
from nnunet_organbench.files import PathLike
from nnunet_organbench.stats.results import Results


def compare(
    tables: Tables, out: PathLike | None = None, *, only_predicted: bool = False, **options: Any
) -> Results:
    """Compare the models in saved scores, as `organbench compare` does.

    Args:
        tables: One or more of: a CSV file or data frame with model, case, organ and a metric;
            an output folder of ours; nnU-Net's `summary.json`, or a model folder with those.
        out: Where to write the tables and the report. With None, nothing is written.
        only_predicted: Use just the cases that every model has, and list the rest.
        **options: `reference_model`, `report`, `case_table`, `costs` and `seed`, as for
            `evaluate`.

    Raises:
        InputError: Naming any duplicate rows, and any cases that only some models have.
    """
    return write_results(read_scores(tables, only_predicted), out, **options)


def compare_cohorts(
    cohorts: Mapping[str, Tables],
    out: PathLike | None = None,
    *,
    only_predicted: bool = False,
    **options: Any,
) -> dict[str, Results]:
    """Do as `compare` for each named cohort, with one report and the agreement of rankings."""
    scores = {name: read_scores(tables, only_predicted) for name, tables in cohorts.items()}
    return write_cohorts(scores, out, **options)
