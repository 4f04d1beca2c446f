"""One case's way through a run's models, from the preprocessed image to the written files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from nnunet_organbench.engine.parts import Engine
from nnunet_organbench.inference.cases import Steps, Window, open_window
from nnunet_organbench.inference.components import keep_largest
from nnunet_organbench.inference.ensemble import Mean, Share
from nnunet_organbench.inference.estimate import Estimate
from nnunet_organbench.inference.export import Case, Export, Resampling
from nnunet_organbench.inference.images import UNUSUAL, Reading, preprocessing_of
from nnunet_organbench.inference.manifest import Volumes, organs_of
from nnunet_organbench.inference.quality import Agreement, case_rows
from nnunet_organbench.inference.votes import Votes
from nnunet_organbench.inference.window import Watch
from nnunet_organbench.io.predictions import Output
from nnunet_organbench.io.written import RECORDS

# Who voted in one model, and each organ's agreement.
_Poll = tuple[str, dict[str, float]]


@dataclass(kw_only=True)
class Run:
    """What all cases of a run share.

    Attributes:
        engines, estimates: One for each model. A GPU gets no estimates.
        weights: Each model's, for each organ.
        filters: The ids of each step that keeps a largest component.
        volumes: The organs' volumes in training. None turns the quality table off.
        advance: Is told of the progress, in cases.
    """

    reading: Reading
    engines: Sequence[Engine]
    estimates: Sequence[Estimate]
    weights: np.ndarray
    filters: Sequence[Sequence[int]]
    volumes: Mapping[str, Volumes] | None
    device: torch.device
    step: float
    sum_on_device: bool
    probabilities: bool
    advance: Callable[[float], object]
    _open: dict[int, Window] = field(default_factory=dict)

    def window(self, member: int) -> Window:
        """Return a model's window. Only one model is on the device at a time."""
        if member not in self._open:
            self._open.clear()
            model, engine = self.reading.models[member], self.engines[member]
            options: Any = {"step": self.step, "sum_on_device": self.sum_on_device}
            self._open[member] = open_window(model, self.device, engine, **options)
        return self._open[member]

    def predict(self, case: Case, steps: Steps) -> Callable[[], None]:
        """Run the networks over a case. See `write_cases`."""
        models, output = self.reading.models, case.output
        export = Export(case, models[0], probabilities=self.probabilities)
        if len(models) == 1:
            return partial(self._write, export, output, [self._pass(0, case, export, steps)])
        grid = self.reading.scans[output.name].volumes()[0].grid
        mean = Mean(export, models, self.weights, grid, output.predictions.folder / RECORDS)
        polls = []
        for member, model in enumerate(models):
            if member and preprocessing_of(model) != preprocessing_of(models[member - 1]):
                del case
                case = self.reading.case_for(model, output)
            polls.append(self._pass(member, case, Share(case, model, mean, member), steps))
            steps.finish()
        mean.finish()
        return partial(self._write, export, output, polls)

    def _pass(self, member: int, case: Case, target: Resampling, steps: Steps) -> _Poll:
        models, window = self.reading.models, self.window(member)
        watches: list[Watch] = [self.estimates[member].watch()] if self.estimates else []
        votes = None
        if self.volumes is not None:
            device = self.device if self.sum_on_device else None
            watches.append(votes := Votes(models[member], case.image.shape[1:], device))
        slabs = window.slabs(case.image, lambda share: self.advance(share / len(models)), watches)
        target.fill(steps.paced(slabs), steps.defer)
        if votes is None:
            return "", {}
        return votes.voters, votes.agreement(organs_of(models[member].dataset_json))

    def _write(self, export: Export, output: Output, polls: Sequence[_Poll]) -> None:
        if self.filters:
            export.labels = keep_largest(export.labels, self.filters)
        if self.volumes is not None:
            organs = organs_of(self.reading.models[0].dataset_json)
            output.notes["quality"] = case_rows(
                export.to_file_axes(export.labels),
                self.reading.scans[output.name].volumes()[0],
                organs,
                self._agreement([*organs], polls),
                self.volumes,
                is_unusual=UNUSUAL in output.notes,
            )
        export.write()

    def _agreement(self, organs: Sequence[str], polls: Sequence[_Poll]) -> Agreement:
        """Average each organ's agreement over the members, by their weights for it."""
        dice, voters = {}, {}
        for organ, weights in zip(organs, self.weights.T.tolist(), strict=True):
            heard = [(*poll, w) for poll, w in zip(polls, weights, strict=True) if w and poll[0]]
            voters[organ] = " and ".join(dict.fromkeys(who for who, _, _ in heard))
            if found := [(own[organ], weight) for _, own, weight in heard if organ in own]:
                dice[organ] = sum(d * w for d, w in found) / sum(w for _, w in found)
        return Agreement(dice, voters)
