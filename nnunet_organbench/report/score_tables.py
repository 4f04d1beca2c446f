"""The tables of means, failures and tests."""

from collections.abc import Callable, Iterator

import pandas as pd

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.report.answer import counts
from nnunet_organbench.report.parts import (
    Block,
    Row,
    difference,
    difference_interval,
    p_value,
    percent,
    summary_rows,
    verdict_rows,
)
from nnunet_organbench.report.tables import Cell, Table
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.summary import FAILURE_DICE
from nnunet_organbench.stats.verdicts import BEHIND, LEADER, NOT_TESTED
from nnunet_organbench.wording import EMPTY, heading, score

_BOLD = (
    " Bold: the best mean, and the models that the two-sided all-pairs Wilcoxon-Holm test does "
    "not put behind it, which does not make them equal."
)


class ScoreTables:
    """Builds one cohort's tables from its summary and verdicts."""

    def __init__(self, results: Results) -> None:
        self.results, self.cube, self.models = results, results.cube, results.ranked_models
        self.organs = [*self.cube.organs, OVERALL]
        self.summary, self.verdicts = summary_rows(results), verdict_rows(results)
        self.bold = "" if results.untested else _BOLD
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
        if not self.cube.cross_validated:
            caption += " Under it, the 95% bootstrap interval of the mean."
        caption += " n counts cases; missed and spurious count organs."
        others = [metric for metric in self.cube.metrics if metric not in self.cube.headline]
        yield self._overall("overall", "Overall scores", caption + self.bold, self.cube.headline)
        if others:
            yield self._overall("overall-other", "Other overall scores", caption, others)

    def per_organ(self) -> Iterator[Table]:
        """Yield each headline metric by organ and model."""
        for metric in self.cube.headline:
            caption = "Means, with the cases scored and any missed or spurious organs."
            if metric.unit and self.cube.missed.any():
                caption += " Where an organ was missed, also the mean over found organs alone."
            title = f"{heading(metric)} by organ"
            yield self._matrix("organ", title, caption + self.bold, metric, self._mean, False)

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
                    False,
                )
            caption = (
                "The score that the worst 5% of cases fall short of; under it, that of the worst "
                "25% and the median."
            )
            yield self._matrix(
                "tail", f"Worst 5% of {heading(metric)}", caption, metric, _tail, True
            )

    def tests(self) -> Iterator[Block]:
        """Yield the verdicts' evidence, the bootstrap ranks and the published test."""
        yield (
            "Two tests are shown. Every verdict rests on the all-pairs test. The published test is "
            "given for comparison with the literature: when its reference is picked from the same "
            "data, it finds gaps between identical models far more often than 5% of the time."
        )
        for metric in self.cube.headline:
            yield self._evidence(metric, [OVERALL], "all-pairs", "overall")
        for metric in self.cube.headline:
            yield self._evidence(metric, self.cube.organs, "all-pairs-organ", "by organ")
        for metric in self.cube.headline:
            caption = "Rank of the mean, and its 95% bootstrap interval. Not a test."
            yield self._matrix("ranks", f"Ranks on {metric.label}", caption, metric, _rank, True)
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
        return Table(name, title, caption, ["Model", *header], rows)

    def _mean(self, row: Row, metric: Metric) -> Cell:
        found = (
            f", found {score(row['mean_found'], metric)}" if metric.unit and row["missed"] else ""
        )
        return Cell(score(row["mean"], metric), counts(row) + found)

    def _matrix(
        self,
        kind: str,
        title: str,
        caption: str,
        metric: Metric,
        cell: Callable[[Row, Metric], Cell],
        folded: bool,
    ) -> Table:
        rows: list[list[Cell | str]] = []
        for organ in self.organs:
            rows.append([organ])
            for model in self.models:
                key = (model, organ, metric.column)
                plain = cell(self.summary[key], metric)
                strong = kind == "organ" and key in self.shortlist
                rows[-1].append(Cell(plain.text, plain.detail, strong))
        header = ["Organ", *self.models]
        return Table(f"{kind}-{metric.column}", title, caption, header, rows, folded=folded)

    def _evidence(self, metric: Metric, organs: list[str], kind: str, scope: str) -> Table:
        rows = [
            [
                *(organ, row["leader"], row["model"], row["verdict"], str(row["n"] or 0)),
                difference(row["mean_difference"], metric),
                difference_interval(row, metric),
                percent(row["win_rate"]),
                p_value(row["p_all_pairs"]),
            ]
            for organ in organs
            for row in self.verdicts.get((organ, metric.column), [])
            if row["verdict"] != LEADER
        ]
        return Table(
            f"{kind}-{metric.column}",
            f"All-pairs test on {heading(metric)}, {scope}",
            "Two-sided Wilcoxon signed-rank test, Holm-corrected over all pairs of models. The gap "
            "is the mean paired difference, positive in the leader's favour. Its interval is not "
            "corrected and concerns the mean, whereas the test concerns the typical case.",
            [
                "Organ",
                "Leader",
                "Model",
                "Model is",
                "n",
                "Gap",
                "95% interval",
                "Leader wins",
                "p",
            ],
            rows,
            labels=4,
            folded=organs != [OVERALL] or metric != self.cube.headline[0],
        )

    def _published(self, metric: Metric) -> Table:
        tests = self.results.tests[self.results.tests["metric"] == metric.column]
        reference = tests["reference"].iloc[0]
        cells = {
            (row.organ, row.challenger): Cell(
                row.band or EMPTY,
                f"{difference(row.median_difference, metric)}, {percent(row.win_rate)}, n={row.n}",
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
            "* p < 0.05, n.s. not significant. With it, the median difference, win rate and n. "
            "Not a verdict.",
            ["Organ", *others],
            [[organ, *(cells[organ, model] for model in others)] for organ in self.organs],
            folded=True,
        )


def _range(low: object, high: object) -> str:
    return "" if low in (None, EMPTY) else f"{low} to {high}"


def _tail(row: Row, metric: Metric) -> Cell:
    names = ("q05", "q25", "median") if metric.higher_is_better else ("q95", "q75", "median")
    worst, *rest = (score(row[name], metric) for name in names)
    return Cell(worst, ", ".join(rest))


def _rank(row: Row, _: Metric) -> Cell:
    return Cell(str(row["rank"] or EMPTY), _range(row["rank_low"], row["rank_high"]))
