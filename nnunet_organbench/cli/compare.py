"""Statistics and the report from saved per-case scores.

SCORES is a cases.csv or its folder, nnU-Net's summary.json or model folder, or a CSV file or
workbook with the scores of each case: a row or a column for each organ, in one file or in a file
for each model or metric. A file that names no model is named after its path, or by NAME=SCORES.
"""

import argparse

from nnunet_organbench.cli.evaluate import split_name
from nnunet_organbench.cli.reporting import (
    add_result_arguments,
    collect_less_garbage,
    print_results,
    result_options,
)
from nnunet_organbench.cli.startup import import_nibabel_alone
from nnunet_organbench.errors import InputError

EXAMPLE = (
    "organbench compare unet/cases.csv swin/cases.csv -o results\n"
    "  organbench compare unet=a/dice.csv unet=a/hd95.csv swin=b/scores.xlsx --labels amos\n"
    "  organbench compare --cohort cross-validation cv.csv --cohort external ext.csv -o results"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    add = parser.add_argument
    add("tables", nargs="*", metavar="[NAME=]SCORES", help="the scores of one cohort")
    add(
        "--cohort",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "SCORES"),
        help="a named cohort and its scores; repeat it to see whether the rankings agree",
    )
    add(
        "--labels",
        metavar="SET",
        help="names for the organs that are given by id: a preset such as amos, or a dataset.json",
    )
    add(
        "--metric",
        "--metrics",
        action="append",
        default=[],
        dest="metrics",
        metavar="NAME:higher",
        help="another column to test the models on, and whether higher or lower is better, as in "
        "minutes:lower; repeat it for more",
    )
    add(
        "--only-predicted",
        action="store_true",
        help="use just the cases that every model has, and list the rest",
    )
    add_result_arguments(parser)


def run(args: argparse.Namespace) -> None:
    """Compare, write the results and print the tables."""
    collect_less_garbage()
    import_nibabel_alone()
    from nnunet_organbench.analysis.compare import compare, compare_cohorts

    cohorts = {name: _named(tables) for name, *tables in args.cohort}
    if bool(args.tables) == bool(cohorts):
        raise InputError("give either SCORES, or --cohort NAME SCORES for each cohort.")
    if len(cohorts) < len(args.cohort) or not all([*cohorts, *cohorts.values()]):
        raise InputError("each --cohort needs a name of its own, followed by its scores.")
    options = {name: getattr(args, name) for name in ("labels", "only_predicted", "metrics")}
    options |= result_options(args)
    if args.tables:
        print_results(compare(_named(args.tables), args.out, **options), args.out)
        return
    for number, (name, results) in enumerate(compare_cohorts(cohorts, args.out, **options).items()):
        print_results(results, args.out if number == len(cohorts) - 1 else None, name)


def _named(arguments: list[str]) -> list[dict[str, str] | str]:
    return [{name: path} if name else path for name, path in map(split_name, arguments)]
