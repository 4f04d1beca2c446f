"""From the models' paces to the seconds and bytes of each step, and the time of them all."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nnunet_organbench.io.grids import Grid
from nnunet_organbench.report.wanted import MAX_ORGANS
from nnunet_organbench.study.combining.rows import FILTERED, Combination, all_rows, combinations
from nnunet_organbench.study.combining.settings import TOP3
from nnunet_organbench.study.estimating.pace import Pace
from nnunet_organbench.study.estimating.sample import Sample
from nnunet_organbench.study.steps import Conversion, Step, Training
from nnunet_organbench.study.study import Study

# Measured on the demo: one cohort's charts, and one picture of a scan, in the page and as files.
_REPORT_S, _CHART_BYTES, _PICTURE_BYTES = 3.0, 1.5e6, 0.8e6
# Each label map has a record, a checksum, cached scores and rows in the tables.
_RECORD_BYTES = 4e3
_LOG_BYTES_AN_EPOCH = 1e3


class Cost(NamedTuple):
    seconds: float
    size: float


def fold_name(fold: int | None) -> str:
    """Name the group of cases that a fold holds out. No cohort's name has a space."""
    return f"fold {fold}"


@dataclass(frozen=True)
class Costs:
    """Prices a study's steps.

    Attributes:
        cases: The grids of each fold's held-out cases and of each cohort, by name.
        paces: By the model's name.
    """

    study: Study
    sample: Sample
    cases: Mapping[str, Sequence[Grid]]
    paces: Mapping[str, Pace]

    def of(self, step: Step) -> Cost:
        """Return what a step still takes."""
        if isinstance(step, Training):
            return self._training(step)
        if step.model and step.cohort:
            pace, maps = self.paces[step.model], self._maps([step.cohort])
            seconds = pace.predicting_s + pace.seconds_for(step.cohort, len(self.study.folds))
            return Cost(seconds + maps.seconds, maps.size)
        if step.model:
            return self._combination(*(r for r in combinations(self.study) if r.name == step.model))
        if isinstance(step, Conversion):
            converted = (c.name for c in self.study.cohorts if c.converted == step.target)
            cases = len(self.cases.get(next(converted, ""), self.sample.grids))
            size = self.sample.image_bytes + self.sample.map_bytes
            return Cost(cases * self.sample.case_s, cases * size)
        return Cost(self._start_s + self.sample.planning_s, self.sample.planning_bytes)

    def of_report(self) -> Cost:
        """Return what scoring and the report take."""
        runs = sum(len(row.repeats) for row in all_rows(self.study))
        cohorts = 1 + len(self.study.cohorts)
        scoring_s = runs * self._maps([*self.cases]).seconds / 2
        pictures = 1 + 2 * min(self.sample.organs, MAX_ORGANS)
        size = cohorts * (_CHART_BYTES + pictures * _PICTURE_BYTES)
        return Cost(self._start_s + cohorts * _REPORT_S + scoring_s, size)

    def _training(self, step: Training) -> Cost:
        pace, cases = self.paces[str(step.model)], fold_name(step.fold)
        done, maps = (step.epochs() or (0, 0))[0], self._maps([cases])
        seconds = pace.training_s + (pace.epochs - done) * pace.epoch_s + pace.seconds_for(cases, 1)
        size = pace.fold_bytes + pace.epochs * _LOG_BYTES_AN_EPOCH
        return Cost(seconds + maps.seconds, size + maps.size)

    def _combination(self, row: Combination) -> Cost:
        """An ensemble that has yet to be chosen is priced with its slowest possible members."""
        maps, seeds = self._maps([*self.cases]), len(row.repeats)
        if row.rule == FILTERED:
            return Cost(seeds * 2 * maps.seconds + self._start_s / 2, seeds * maps.size)
        folds = dict.fromkeys(self.cases, 1) | {
            cohort.name: len(self.study.folds) for cohort in self.study.cohorts
        }
        each = sorted(
            sum(self.paces[model.name].seconds_for(*group) for group in folds.items())
            + maps.seconds
            for model in row.sources
        )
        slowest = each[-3:] if row.rule == TOP3 and not math.isnan(sum(each)) else each
        return Cost(2 * self._start_s + seeds * sum(slowest), seeds * maps.size)

    def _maps(self, groups: Sequence[str]) -> Cost:
        """Return what reading, resampling and writing cost for these groups of cases."""
        cases = sum(len(self.cases[name]) for name in groups)
        return Cost(cases * self.sample.case_s, cases * (self.sample.map_bytes + _RECORD_BYTES))

    @property
    def _start_s(self) -> float:
        return min((p.predicting_s for p in self.paces.values() if not p.fault), default=0)


def elapsed_seconds(steps: Sequence[Step], seconds: Mapping[str, float], at_once: int) -> float:
    """Return how long the steps take when they start in order, so many at a time."""
    free, ends = [0.0] * at_once, {"": 0.0}
    for step in steps:
        start = max(heapq.heappop(free), *(ends.get(name, 0) for name in ("", *step.needs)))
        ends[step.name] = start + seconds[step.name]
        heapq.heappush(free, ends[step.name])
    return math.nan if math.isnan(sum(ends.values())) else max(ends.values())
