"""The options and the terminal summary shared by the commands that write results."""

import argparse
import atexit
import gc
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnunet_organbench.errors import InputError

if TYPE_CHECKING:
    from rich.table import Table

    from nnunet_organbench.metrics.catalog import Metric
    from nnunet_organbench.stats.acceptance import Acceptance
    from nnunet_organbench.stats.results import Results


def add_result_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `-o` (as `args.out`) and the options that `result_options` reads."""
    group = parser.add_argument_group("statistics and report")
    add = group.add_argument
    add("-o", "--out", type=Path, help="output folder (default: only print the summary)")
    add(
        "--reference-model",
        metavar="NAME",
        help="the published test's reference, named in advance (default: each metric's leader)",
    )
    add(
        "--margin",
        action="append",
        default=[],
        metavar="METRIC[:ORGAN]=SIZE",
        help="the largest gap to the leader that does not matter, as in dice=0.01, hd95=2 or "
        "dice:pancreas=0.03; repeat it for more",
    )
    add(
        "--limits",
        metavar="TOML",
        help="limits by organ and metric, or 'example'; the report then opens with the pass rates",
    )
    add(
        "--ratings",
        type=Path,
        metavar="TABLE",
        help="model, case, organ, and clinicians' ratings or editing times",
    )
    add("--no-report", action="store_true", help="write the CSV tables only")
    add("--case-table", type=Path, metavar="TABLE", help="subgroups: case, and sex, scanner, ...")
    add(
        "--costs",
        type=Path,
        metavar="TABLE",
        help="model, and any of parameters, gflops, seconds, peak_memory_gb, device",
    )
    add("--seed", type=int, default=0, help="of the bootstrap (default: 0)")


def result_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of `write_results`, without `out`."""
    return {
        "reference_model": args.reference_model,
        "report": not args.no_report,
        "case_table": args.case_table,
        "costs": args.costs,
        "seed": args.seed,
        "margin": _margins(args.margin),
        "limits": args.limits,
        "ratings": args.ratings,
    }


def _margins(arguments: list[str]) -> dict[str, str]:
    margins = {}
    for argument in arguments:
        name, _, size = argument.rpartition("=")
        if not name:
            raise InputError(f"--margin {argument} names no metric. Write it as dice=0.01.")
        if name in margins:
            raise InputError(f"--margin {name} is given twice. Keep one.")
        margins[name] = size
    return margins


def collect_less_garbage() -> None:
    """Save the quarter of a short run that goes on searching the libraries' objects for it."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def print_results(results: "Results", out: Path | None, title: str = "") -> None:
    """Print each organ's means, what the tests say, any findings and notes, and where `out` is."""
    from rich.console import Console

    from nnunet_organbench.wording import count

    console = Console(markup=False, highlight=False, emoji=False)
    cube = results.cube
    counts = ", ".join(map(count, cube.counts, ("model", "case", "organ")))
    kind = " (cross-validated)" if cube.cross_validated else ""
    for line in results.scores.reading:
        console.print(f"Read: {line}", soft_wrap=True)
    console.print(f"{title}{': ' if title else ''}{counts}{kind}", style="bold")
    for metrics in _side_by_side(cube.headline):
        for table in (_leaders, _overall) if len(cube.models) > 1 else (_one_model,):
            console.print(table(results, metrics))
    if len(cube.models) > 1:
        console.print(
            results.untested
            or f"* The leader beats every other model (two-sided {results.design.test}, Holm over "
            "all pairs). (+N) It does not beat N of them. That does not make them equal."
        )
        if results.margins and not results.untested:
            console.print(_within_margins(results))
    if results.tolerance_text:
        console.print(f"NSD is at {results.tolerance_text}.", results.penalty or "")
    if judged := getattr(results, "judged", None):
        console.print(_pass_rates(judged))
        console.print(f"Pass rates under {judged.limits.name}, with their 95% intervals.")
    for finding in results.findings:
        console.print(f"WARNING: {finding}", style="bold red", soft_wrap=True)
    for note in results.notes:
        console.print(f"Note: {note}", soft_wrap=True)
    if out is not None:
        report = Path(out) / "report.html"
        where = f"Report: {report}" if report.is_file() else f"Tables: {out}"
        console.print(where, soft_wrap=True)


def _side_by_side(metrics: list["Metric"]) -> Iterator[list["Metric"]]:
    """Share the metrics among tables that fit a terminal, one group at a time."""
    for group in dict.fromkeys(metric.group for metric in metrics):
        own = [metric for metric in metrics if metric.group == group]
        yield from (own[start : start + 3] for start in range(0, len(own), 3))


def _organs(results: "Results", metrics: list["Metric"]) -> list[str]:
    """Return the organs that have a score on any of these metrics, and then the overall mean."""
    from nnunet_organbench.stats.cube import OVERALL

    organs = [*results.cube.scored_organs, OVERALL]
    return [o for o in organs if any((o, m.column) in results.verdict_rows for m in metrics)]


def _table(first: str, *others: str, justify: Any = "right") -> "Table":
    from rich import box
    from rich.table import Column, Table

    columns = [Column(name, justify=justify, overflow="fold") for name in others]
    return Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD, pad_edge=False)


def _pass_rates(judged: "Acceptance") -> "Table":
    from nnunet_organbench.report.acceptance import evidence

    table = _table("organ", "model", "cases that pass", "required", "verdict", justify="left")
    for row in judged.rates.itertuples():
        table.add_row(row.organ, row.model, evidence(row), f"{100 * row.required:g}%", row.verdict)
    return table


def _one_model(results: "Results", metrics: list["Metric"]) -> "Table":
    (model,), organs = results.cube.models, _organs(results, metrics)
    return _means(results, metrics, "organ", {organ: (model, organ) for organ in organs})


def _overall(results: "Results", metrics: list["Metric"]) -> "Table":
    from nnunet_organbench.stats.cube import OVERALL

    rows = {model: (model, OVERALL) for model in results.ranked_models}
    return _means(results, metrics, OVERALL, rows)


def _means(
    results: "Results", metrics: list["Metric"], corner: str, rows: dict[str, tuple[str, str]]
) -> "Table":
    """Tabulate the means for each named (model, organ)."""
    from nnunet_organbench.metrics.wording import heading, score

    is_first = results.cube.headline[0] in metrics
    counts = ["n", "missed", "spurious"] if is_first and results.cube.has("status") else ["n"]
    table = _table(corner, *map(heading, metrics), *counts)
    for name, key in rows.items():
        cells = [results.summary_rows[*key, metric.column] for metric in metrics]
        means = [score(cell["mean"], metric) for cell, metric in zip(cells, metrics, strict=True)]
        table.add_row(name, *means, *(str(cells[0][column]) for column in counts))
    return table


def _within_margins(results: "Results") -> "Table":
    from nnunet_organbench.stats.verdicts import LEADER, WITHIN
    from nnunet_organbench.wording import listing

    table = _table("organ", "margin", "the leader, and those shown within it", justify="left")
    verdicts = results.verdicts[results.verdicts["margin_verdict"].isin([LEADER, WITHIN])]
    for (column, organ), rows in verdicts.groupby(["metric", "organ"], sort=False):
        metric = results.cube.catalog[column]
        margin = f"{metric.label} {rows['margin'].iloc[0]:g} {metric.unit}"
        table.add_row(organ, margin, listing(rows["model"]))
    return table


def _leaders(results: "Results", shown: list["Metric"]) -> "Table":
    from nnunet_organbench.metrics.wording import heading, score
    from nnunet_organbench.stats.verdicts import BEHIND
    from nnunet_organbench.wording import EMPTY

    metrics = {metric.column: metric for metric in shown}
    cells = {}
    verdicts = results.verdicts[results.verdicts["metric"].isin(list(metrics))]
    for (organ, column), rows in verdicts.groupby(["organ", "metric"], sort=False):
        unbeaten = (rows["verdict"] != BEHIND).sum() - 1
        mark = "" if results.untested or len(rows) == 1 else f" (+{unbeaten})" if unbeaten else " *"
        best = rows.iloc[0]
        name = "tie" if (rows["rank"] == 1).sum() > 1 else best["model"]
        cells[organ, column] = f"{score(best['mean'], metrics[column])} {name}{mark}"
    table = _table("best mean", *map(heading, metrics.values()), justify="left")
    for organ in _organs(results, shown):
        table.add_row(organ, *(cells.get((organ, column), EMPTY) for column in metrics))
    return table
