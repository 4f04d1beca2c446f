"""The tables of means, failures and tests."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import CORE, OWN, Metric
from nnunet_organbench.metrics.wording import gap, gap_interval, heading, score
from nnunet_organbench.report.parts import (
    Block,
    Row,
    counts,
    named_test,
    organs_with,
    p_value,
    percent,
    shown_organs,
)
from nnunet_organbench.report.tables import Cell, Table
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.summary import FAILURE_DICE
from nnunet_organbench.stats.verdicts import BEHIND, NOT_TESTED
from nnunet_organbench.wording import EMPTY, decimal

_BOLD = (
    " Bold marks the best mean, and the models that the test does not put behind it. That does "
    "not make them equal. The test is the {}."
)


class ScoreTables:
    """Builds one cohort's tables from its summary and verdicts."""

    def __init__(self, results: Results) -> None:
        self.results, self.cube, self.models = results, results.cube, results.ranked_models
        self.organs = [*shown_organs(results), OVERALL]
        self.summary, self.verdicts = results.summary_rows, results.verdict_rows
        self.bold = "" if results.untested else _BOLD.format(named_test(results))
        self.shortlist = {
            (row["model"], *key)
            for key, rows in self.verdicts.items()
            for row in rows
            if self.bold and row["verdict"] not in (BEHIND, NOT_TESTED)
        }

    def overall(self) -> Iterator[Table]:
        """Yield the overall means: the headline metrics, then the others."""
        spreads = sorted(set(self.results.summary["sd_over"]), reverse=True)
        caption = f"Mean of the organ means ± SD over {' or, with one fold, '.join(spreads)}."
        if self.results.design.intervals:
            caption += " Under it is the 95% interval of the mean."
        caption += " n is the number of cases. Missed and spurious are numbers of organs"
        caption += ", over all seeds." if self.results.design.seeds else "."
        # The other groups have sections of their own.
        rest = (metric for metric in self.cube.metrics if metric not in self.cube.headline)
        others = [metric for metric in rest if metric.group in (CORE, OWN)]
        yield self._overall("overall", "Overall scores", caption + self.bold, self.cube.headline)
        if others:
            yield self._overall("overall-other", "Other overall scores", caption, others)

    def one_model(self) -> Table:
        """Return the only model's means, with the metrics side by side."""
        (model,), metrics = self.models, self.cube.headline
        rows: list[list[Cell | str]] = [
            [organ, *(self._mean(self.summary[model, organ, m.column], m) for m in metrics)]
            for organ in [OVERALL, *self.organs[:-1]]
        ]
        caption = "Means, with the cases scored and any missed or spurious organs."
        return Table("organs", "Scores by organ", caption, ["Organ", *map(heading, metrics)], rows)

    def per_organ(self) -> Iterator[Table]:
        """Yield each headline metric by organ and model."""
        for metric in self.cube.headline:
            caption = "Means, with the cases scored and any missed or spurious organs."
            if metric.is_distance and self.cube.missed.any():
                caption += ' "Found" is the mean without the missed organs.'
            title = f"{heading(metric)} by organ"
            yield self._matrix("organ", title, caption + self.bold, metric, self._mean)

    def seeds(self) -> Iterator[Table]:
        """Yield the spread between each model's seeds."""
        if not self.results.design.seeds:
            return
        columns = []
        for metric in self.cube.headline:
            means = missing.mean(self.cube.run_means(self.cube.values(metric.column)), 2)[..., -1]
            columns.append((metric, np.fmin.reduce(means, 1), np.fmax.reduce(means, 1)))
        rows: list[list[Cell | str]] = []
        for model in self.models:
            place = self.cube.models.index(model)
            cells = [
                Cell(
                    score(self.summary[model, OVERALL, metric.column]["sd_seeds"], metric),
                    _range(score(low[place], metric), score(high[place], metric)),
                )
                for metric, low, high in columns
            ]
            rows.append([model, str(self.cube.seeds[place]), *cells])
        yield Table(
            "seeds",
            "Spread between seeds",
            "The SD of the seeds' overall means. Under it are the lowest and the highest of them. "
            "Each organ's SD is in summary.csv.",
            ["Model", "Seeds", *map(heading, self.cube.headline)],
            rows,
        )

    def failures(self) -> Iterator[Table]:
        """Yield the failure rates and the bad tail of each headline metric."""
        for metric in self.cube.headline:
            if metric.column == "dice":
                yield self._matrix(
                    "failures",
                    "Failure rate",
                    f"The share of reference organs missed or with Dice below {FAILURE_DICE}.",
                    metric,
                    lambda row, _: Cell(percent(row["failure_rate"])),
                )
            caption = (
                "The worst 5% of cases do not reach this score. Under it are the score that the "
                "worst 25% do not reach, and the median."
            )
            yield self._matrix("tail", f"Worst 5% of {heading(metric)}", caption, metric, _tail)

    def ranks(self) -> Iterator[Table]:
        """Yield the ranks with their intervals."""
        resampled = self.results.design.resampled
        caption = (
            f"The rank of the mean. Under it is its 95% interval over resampled {resampled}. This "
            "is not a test."
        )
        for metric in self.cube.headline:
            yield self._matrix("ranks", f"Ranks on {metric.label}", caption, metric, _rank)

    def tests(self) -> Iterator[Block]:
        """Yield the verdicts' evidence and the published test."""
        for metric in self.cube.headline:
            yield self._evidence(metric, [OVERALL], "all-pairs", "overall")
        for metric in self.cube.headline:
            yield self._evidence(metric, self.organs[:-1], "all-pairs-organ", "by organ")
        if self.results.tests.empty:
            yield "The paper's own test is not shown. It needs fixed models on a held-out set."
            return
        yield (
            "The paper's own test follows, so that you can compare with other studies. No verdict "
            "depends on it. If its reference model is picked from the same data, it finds gaps "
            "between identical models far more often than 5% of the time."
        )
        for metric in self.cube.headline:
            yield self._published(metric)

    def _overall(self, name: str, title: str, caption: str, metrics: list[Metric]) -> Table:
        tallies = ["n", "missed", "spurious"] if self.cube.has("status") else ["n"]
        found = [m for m in metrics if m.column == "hd95_mm" and self.cube.missed.any()]
        rows: list[list[Cell | str]] = []
        for model in self.models:
            of = {metric: self.summary[model, OVERALL, metric.column] for metric in metrics}
            means = [
                Cell(
                    score(row["mean"], m)
                    + ("" if pd.isna(row["sd"]) else f" ± {score(row['sd'], m)}"),
                    _range(score(row["ci_low"], m), score(row["ci_high"], m)),
                    (model, OVERALL, m.column) in self.shortlist,
                )
                for m, row in of.items()
            ]
            rest = [score(of[m]["mean_found"], m) for m in found]
            rows.append([model, *means, *rest, *(str(of[metrics[0]][t]) for t in tallies)])
        header = [*map(heading, metrics), *(f"{heading(m)}, found only" for m in found), *tallies]
        return Table(name, title, caption, ["Model", *header], rows, folded=name != "overall")

    def _mean(self, row: Row, metric: Metric) -> Cell:
        penalised = metric.is_distance and row["missed"]
        found = f", found {score(row['mean_found'], metric)}" if penalised else ""
        return Cell(score(row["mean"], metric), counts(row) + found)

    def _matrix(
        self,
        kind: str,
        title: str,
        caption: str,
        metric: Metric,
        cell: Callable[[Row, Metric], Cell],
    ) -> Table:
        rows: list[list[Cell | str]] = []
        for organ in organs_with(self.results, metric, self.organs):
            rows.append([organ])
            for model in self.models:
                key = (model, organ, metric.column)
                plain = cell(self.summary[key], metric)
                strong = kind == "organ" and key in self.shortlist
                rows[-1].append(Cell(plain.text, plain.detail, strong))
        header = ["Organ", *self.models]
        return Table(
            f"{kind}-{metric.column}", title, caption, header, rows, by_model=True, folded=True
        )

    def _evidence(self, metric: Metric, organs: list[str], kind: str, scope: str) -> Table:
        has_margin = any(column == metric.column for column, _ in self.results.margins)
        rows: list[list[Cell | str]] = []
        for organ in organs:
            best, *others = self.verdicts.get((organ, metric.column), [{}])
            for row in others:
                rows.append(
                    [
                        *(organ, row["model"]),
                        score(row["mean"], metric),
                        Cell(score(best["mean"], metric), best["model"]),
                        gap(best["mean"], row["mean"], metric),
                        gap_interval(row["ci_low"], row["ci_high"], metric),
                        str(row["n"] or 0),
                        Cell(percent(row["win_rate"]), _ties(row["tie_rate"])),
                        *(p_value(row["p_all_pairs"]), row["verdict"]),
                        *([_margin(row)] if has_margin else []),
                    ]
                )
        header = ["Organ", "Model", "Mean", "Leader", "Gap", "95% interval", "n", "Leader wins"]
        return Table(
            f"{kind}-{metric.column}",
            f"All-pairs test on {heading(metric)}, {scope}",
            f"The gap is how far the model's mean is behind the leader's. p is from the "
            f"{named_test(self.results)}. The interval is not corrected. A tie is not a win.",
            [*header, "p", "Verdict", *(["Margin"] if has_margin else [])],
            rows,
            labels=2,
            folded=organs != [OVERALL] or metric != self.cube.headline[0],
        )

    def _published(self, metric: Metric) -> Table:
        tests = self.results.tests[self.results.tests["metric"] == metric.column]
        reference = tests["reference"].iloc[0]
        cells = {
            (row.organ, row.challenger): Cell(
                row.band or EMPTY,
                f"{decimal(row.median_difference, metric.digits + metric.is_share, signed=True)}"
                f", {percent(row.win_rate)}, n={row.n}",
            )
            for row in tests.itertuples()
        }
        others = [model for model in self.models if model != reference]
        how = "named by the user" if self.results.reference_model else "picked for its best mean"
        return Table(
            f"published-{metric.column}",
            f"Published test on {heading(metric)}",
            f"One-sided Wilcoxon signed-rank test of {reference} ({how}) against each model, "
            "Holm-corrected over organs; overall is uncorrected. *** p < 0.001, ** p < 0.01, "
            "* p < 0.05, n.s. not significant. Under each are the median difference, the win "
            "rate and n. This is not a verdict.",
            ["Organ", *others],
            [
                [organ, *(cells[organ, model] for model in others)]
                for organ in organs_with(self.results, metric, self.organs)
            ],
            by_model=True,
            folded=True,
        )


def _ties(share: float) -> str:
    return f"{percent(share)} tied" if share > 0 else ""


def _margin(row: Row) -> Cell:
    if pd.isna(row["margin"]):
        return Cell(EMPTY)
    return Cell(row["margin_verdict"], f"{row['margin']:g}, p {p_value(row['p_margin'])}")


def _range(low: object, high: object) -> str:
    return "" if low in (None, EMPTY) else f"{low} to {high}"


def _tail(row: Row, metric: Metric) -> Cell:
    names = ("q05", "q25", "median") if metric.higher_is_better else ("q95", "q75", "median")
    worst, *rest = (score(row[name], metric) for name in names)
    return Cell(worst, ", ".join(rest))


def _rank(row: Row, _: Metric) -> Cell:
    return Cell(str(row["rank"] or EMPTY), _range(row["rank_low"], row["rank_high"]))
