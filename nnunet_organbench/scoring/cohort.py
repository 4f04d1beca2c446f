"""Measuring every model on every case: headers first, each reference once, in threads."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.readers.formats import Volume, open_volume
from nnunet_organbench.io.readers.stacks import open_labels
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.runs import Runs
from nnunet_organbench.processes import for_each
from nnunet_organbench.scoring.cache import CacheEntry
from nnunet_organbench.scoring.pairs import Reference, named_by_id
from nnunet_organbench.scoring.reading import STORED_AXES, read_runs
from nnunet_organbench.scoring.rules import CaseMeasurements, Rules
from nnunet_organbench.scoring.sides import Side


@dataclass
class _Case:
    """A reference, which the first of its models prepares and the last lets go."""

    name: str
    volumes: dict[int, Volume]
    waiting: int
    prepared: Reference | None = None
    was_read: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class _Pair:
    model: str
    case: _Case
    volumes: dict[int, Volume]
    entry: CacheEntry | None


class Cohort:
    """One run of the scoring.

    Attributes:
        faults: Every fault found so far. After the first, nothing more is scored, but the other
            files are still read, so that one run lists them all.
    """

    def __init__(
        self, reference: Side, models: Mapping[str, Side], rules: Rules, faults: Sequence[str]
    ) -> None:
        self.faults = list(faults)
        self._reference = reference
        self._models = models
        self._rules = rules
        self._measured: dict[tuple[str, str], CaseMeasurements] = {}

    def measure(
        self,
        cases: Sequence[str],
        images: Mapping[str, Path],
        workers: int | None,
        cache: Path | None,
    ) -> dict[tuple[str, str], CaseMeasurements]:
        """Return the measurements by model and case, or raise `InputError` with every fault."""
        pairs = [pair for case in cases for pair in self._plan(case, images.get(case), cache)]
        for_each(self._score, pairs, "Checking" if self.faults else "Scoring", workers=workers)
        if faults := sorted(set(self.faults)):
            heading = [f"{len(faults)} faults in the input:"] if len(faults) > 1 else []
            raise InputError("\n".join(heading + faults))
        return self._measured

    def _plan(self, case: str, image: Path | None, cache: Path | None) -> list[_Pair]:
        """Take what the cache has for a case, and check the headers of the rest."""
        truth = self._files(self._reference, case)
        pending = {}
        for model, side in self._models.items():
            files = self._files(side, case)
            paths = [*truth.values(), *files.values()]
            entry = CacheEntry(cache, model, case, paths, self._settings(side)) if cache else None
            if entry and (stored := entry.load()):
                self._measured[model, case] = stored
            else:
                pending[model] = files, entry
        if not (pending or image):
            return []
        shared = _Case(case, self._open(truth, {}), len(pending))
        if image and shared.volumes:
            with self._noting_faults():
                open_volume(image).turn_to(_anchor(shared.volumes))
        return [
            _Pair(model, shared, self._open(files, shared.volumes), entry)
            for model, (files, entry) in pending.items()
        ]

    def _settings(self, side: Side) -> list[object]:
        """All that a measurement depends on, besides the files."""
        sides = [
            each.labels and (each.labels.organs, each.labels.ignore, each.members)
            for each in (self._reference, side)
        ]
        tolerances = self._rules.tolerances
        return [sides, self._rules.convention, tolerances.by_organ, tolerances.default_mm]

    def _files(self, side: Side, case: str) -> dict[int, Path]:
        with self._noting_faults():
            if case in side.source.cases:
                return side.files(case)
        return {}

    def _open(self, files: Mapping[int, Path], truth: Mapping[int, Volume]) -> dict[int, Volume]:
        """Open the files that are readable and on the grid of `truth`, or of the first of them."""
        volumes: dict[int, Volume] = {}
        for label, path in files.items():
            with self._noting_faults():
                volume = open_labels(path)
                volume.turn_to(_anchor(truth, volumes, {label: volume}))
                volumes[label] = volume
        return volumes

    def _score(self, pair: _Pair) -> None:
        side, case = self._models[pair.model], pair.case
        runs = self._read(side, pair.volumes, case)
        with case.lock:
            if not case.was_read:
                case.was_read, case.prepared = True, self._prepare(case)
            reference = case.prepared
            case.waiting -= 1
            if not case.waiting:
                case.prepared = None
        if reference and not self.faults:
            measured = reference.measure(runs, side.organs or named_by_id(runs))
            self._measured[pair.model, case.name] = measured
            if pair.entry:
                pair.entry.store(measured)

    def _prepare(self, case: _Case) -> Reference | None:
        side = self._reference
        runs = self._read(side, case.volumes, case)
        if self.faults:
            return None
        grid = _anchor(case.volumes).grid
        return Reference(
            runs,
            Frame(grid.shape, grid.spacing_mm, STORED_AXES),
            self._rules,
            side.organs or named_by_id(runs),
            ignore=side.labels.ignore if side.labels else None,
            unscored=side.unscored,
        )

    def _read(self, side: Side, volumes: Mapping[int, Volume], case: _Case) -> dict[int, Runs]:
        runs: dict[int, Runs] = {}
        for label, volume in volumes.items():
            with self._noting_faults():
                runs |= read_runs(label, volume, _anchor(case.volumes, volumes), side.labels)
        return runs

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except InputError as fault:
            self.faults.append(str(fault))


def _anchor(*choices: Mapping[int, Volume]) -> Volume:
    """Return the first volume, whose grid is the case's."""
    return next(volume for volumes in choices for volume in volumes.values())
