"""What one model costs for each epoch, patch and fold. NaN stands for what is not known."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nnunet_organbench.io.grids import Grid
from nnunet_organbench.study.models import Repeat


@dataclass(frozen=True)
class Task:
    """A model to try on the sample.

    Attributes:
        trains: False for a model that has only predictions left to make.
        cases: The grids of each group of cases that it will predict.
    """

    dataset: str
    repeat: Repeat
    trains: bool
    checkpoint: str
    device: str
    cases: Mapping[str, Sequence[Grid]]


@dataclass(frozen=True)
class Pace:
    """One model on one device.

    Attributes:
        training_s, predicting_s: Starting and ending such a process, without its steps or patches.
        pass_s: One patch through one fold's network, in one mirroring.
        passes: How many of those one fold takes for each group of cases.
        memory: Bytes at the peak of a training.
        least_memory: The same when it recomputes all that it can, if that was counted.
        fold_bytes: A fold's checkpoints and logs.
        fault: Why something is not known.
    """

    epochs: int = 0
    epoch_s: float = math.nan
    training_s: float = 0
    predicting_s: float = 0
    pass_s: float = math.nan
    passes: Mapping[str, int] = field(default_factory=dict)
    memory: float = math.nan
    least_memory: float = math.nan
    fold_bytes: float = math.nan
    fault: str | None = None

    def seconds_for(self, cases: str, folds: int) -> float:
        """Return the network's time for a group of cases."""
        return self.passes.get(cases, math.nan) * folds * self.pass_s
