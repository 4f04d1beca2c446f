"""Measuring every model on every case: headers first, each reference once, in threads."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.naming.named_cases import NamedCases
from nnunet_organbench.io.readers.formats import Image, open_volume
from nnunet_organbench.io.structures import NamedFile, Structures, case_grid, joined
from nnunet_organbench.metrics.catalog import OWN
from nnunet_organbench.processes import for_each
from nnunet_organbench.scoring.cache import CacheEntry
from nnunet_organbench.scoring.measurements import CaseMeasurements
from nnunet_organbench.scoring.pairs import Reference
from nnunet_organbench.scoring.rules import Rules

# For a case of which no file has a voxel.
_NO_GRID = Grid("no file", (1, 1, 1), (1.0, 1.0, 1.0), np.eye(4))


@dataclass
class _Case:
    """A reference, which the first of its models prepares and the last lets go."""

    name: str
    grid: Grid
    files: Sequence[NamedFile] = ()
    waiting: int = 0
    prepared: Reference | None = None
    was_read: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class _Pair:
    model: str
    case: _Case
    files: Sequence[NamedFile]
    entry: CacheEntry | None


class Cohort:
    """One run of the scoring.

    After the first fault nothing more is scored, but the other files are still read, so that one
    run lists them all.

    Attributes:
        grids: Each case's, once it is measured.
        unstated: The cases of which no file states the grid of the whole image.
    """

    def __init__(
        self, reference: NamedCases, models: Mapping[str, NamedCases], rules: Rules, faults: Faults
    ) -> None:
        self.grids: dict[str, Grid] = {}
        self.unstated: list[str] = []
        self._reference = reference
        self._models = models
        self._rules = rules
        self._faults = faults
        self._measured: dict[tuple[str, str], CaseMeasurements] = {}
        self._unmatched = {
            model: [name for name in side.unscored if name in side.segments]
            for model, side in models.items()
        }

    def measure(
        self,
        cases: Sequence[str],
        images: Mapping[str, Image],
        workers: int | None,
        cache: Path | None,
    ) -> dict[tuple[str, str], CaseMeasurements]:
        """Return the measurements by model and case, or raise `InputError` with every fault."""
        if any(metric.group == OWN for metric in self._rules.metrics):
            cache = None  # a user's function may have changed, and nothing would show it
        pairs = [pair for case in cases for pair in self._plan(case, images.get(case), cache)]
        for_each(self._score, pairs, "Checking" if self._faults else "Scoring", workers=workers)
        self._faults.raise_any()
        return self._measured

    def _plan(self, name: str, image: Image | None, cache: Path | None) -> list[_Pair]:
        """Check a case's grids, and take what the cache has for it."""
        truth = self._reference.files.get(name, ())
        case = _Case(name, self._grid(name, image))
        case.files = self._on_grid(truth, case.grid)
        pairs = []
        for model, side in self._models.items():
            files = side.files.get(name, ())
            entry = None
            if cache:
                entry = CacheEntry(
                    cache, model, name, [*truth, *files], self._settings(model, case)
                )
            if entry and (stored := entry.load()):
                self._measured[model, name] = stored
            else:
                pairs.append(_Pair(model, case, self._on_grid(files, case.grid), entry))
        case.waiting = len(pairs)
        return pairs

    def _grid(self, case: str, image: Image | None) -> Grid:
        sides = (self._reference, *self._models.values())
        files = [each.file for side in sides for each in side.files.get(case, ())]
        of_image = None
        with self._faults.noting():
            of_image = open_volume(image).grid if image else None
        grid = self.grids[case] = case_grid(files, of_image) or _NO_GRID
        if of_image:
            with self._faults.noting():
                grid.turn_to(of_image)
        elif not any(file.grid for file in files):
            self.unstated.append(case)
        return grid

    def _settings(self, model: str, case: _Case) -> list[object]:
        """All that a measurement depends on, besides the files and their names."""
        rules, grid = self._rules, case.grid
        return [
            *(self._reference.members, self._models[model].members, self._unmatched[model]),
            *(rules.convention, rules.tolerances.by_organ, rules.tolerances.default_mm),
            *(rules.radiotherapy, rules.apl_tolerance_mm, rules.crop),
            *(rules.lesions, rules.lesion_matching),
            *(grid.shape, grid.spacing_mm, grid.affine.tolist()),
        ]

    def _on_grid(self, files: Sequence[NamedFile], grid: Grid) -> list[NamedFile]:
        fitting = []
        for each in files:
            with self._faults.noting():
                each.file.check(grid)
                fitting.append(each)
        return fitting

    def _score(self, pair: _Pair) -> None:
        model, case = pair.model, pair.case
        predicted = self._read(pair.files, case.grid)
        with case.lock:
            if not case.was_read:
                case.was_read, case.prepared = True, self._prepare(case)
            reference = case.prepared
            case.waiting -= 1
            if not case.waiting:
                case.prepared = None
        if reference and not self._faults:
            members = self._models[model].members
            try:
                measured = reference.measure(predicted, members, self._unmatched[model])
            except InputError as error:
                raise InputError(f"{model}, {case.name}, {error}") from None
            self._measured[model, case.name] = measured
            if pair.entry:
                pair.entry.store(measured)

    def _prepare(self, case: _Case) -> Reference | None:
        truth = self._read(case.files, case.grid)
        return None if self._faults else Reference(truth, self._reference.members, self._rules)

    def _read(self, files: Sequence[NamedFile], grid: Grid) -> Structures:
        found = []
        for each in files:
            with self._faults.noting():
                found.append(each.read(grid))
        return joined(grid, found)
