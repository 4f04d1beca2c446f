"""A folder of one model's label maps: what made each, and whether it is stale or edited.

`organbench predict`, the final validation and studies all write through `Predictions`.
"""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import aside, digest, read_json, write_json
from nnunet_organbench.io.checksums import Checksums
from nnunet_organbench.io.readers.formats import open_volume, volume_name
from nnunet_organbench.io.readers.maps import read_label_map
from nnunet_organbench.io.written import RECORDS, Owner, Save, Written
from nnunet_organbench.wording import listing

# nnU-Net notes its last command here.
ARGUMENTS = "predict_from_raw_data_args.json"
QUALITY = "quality.csv"
_PROBABILITIES = (".npz", ".pkl")
# Two runs of one model differ only where classes tie, and agree on more of the foreground.
_SAME_MODEL_SHARE = 0.998
Origin = dict[str, Any]


class State(Enum):
    """Where a case's label map stands."""

    MISSING = auto()
    CURRENT = auto()
    STALE = auto()  # made by another model or from other images
    EDITED = auto()
    FOREIGN = auto()


def model_origin(
    model: Path,
    folds: Iterable[int | str],
    checkpoint: str,
    checksums: Checksums,
    *,
    step_size: float = 0.5,
    mirroring: bool = True,
) -> Origin:
    """Identify a trained model and the settings that change its maps. Its path is no part of it."""
    names = sorted(map(str, folds))
    weights = [checksums(model / f"fold_{name}" / checkpoint) for name in names]
    # Our own part of the plans changes with other networks' options.
    plans = read_json(model / "plans.json") | {"organbench": None}
    described = plans, read_json(model / "dataset.json")
    return {
        "folds": names,
        "checkpoint": checkpoint,
        "weights": digest("".join(weights).encode()),
        "plans and labels": digest(json.dumps(described, sort_keys=True).encode()),
        "step_size": step_size,
        "mirroring": mirroring,
    }


def recorded_origin(folder: Path) -> Origin | None:
    """Return what makes a folder's maps, or None if it has no record of that."""
    with suppress(InputError):
        if isinstance(origin := read_json(folder / RECORDS / "origin.json"), dict):
            return origin
    return None


def difference(earlier: Origin, now: Origin) -> str:
    """Word the first setting that differs."""
    changed = (name for name in now if earlier.get(name, now[name]) != now[name])
    return next((f"{name} {earlier[name]}, not {now[name]}" for name in changed), "another model")


class Predictions:
    """A folder that is to hold the maps of one origin, and no other's."""

    def __init__(
        self,
        written: Written,
        ending: str,
        origin: Origin,
        images: Mapping[str, Sequence[Path | Callable[[], str]]],
        *,
        engine: Any = None,
        model: str | None = None,
    ) -> None:
        """Describe the job. Nothing is read or written yet.

        Args:
            origin: The model and its settings, as JSON. Another origin may take the folder over
                only if it has the same `job`, or none.
            images: Every case of the job, with the files that it is predicted from. A function
                gives the checksum of files whose paths must not be recorded.
            engine, model: Which fast parts run (as JSON), and the model's name. Both are recorded
                with each map, and neither makes one stale.
        """
        self.written, self.folder = written, written.folder
        self.ending, self.origin, self.images = ending, origin, images
        self.notes = {"engine": engine, "model": model}

    def files(self, case: str, *, probabilities: bool) -> list[str]:
        """Name a case's files. The label map is first."""
        return [case + ending for ending in (self.ending, *_PROBABILITIES * probabilities)]

    def cases_on_disk(self) -> list[str]:
        """Name the cases that have a label map, whoever wrote it."""
        maps = sorted(self.folder.glob(f"[!.]*{self.ending}"))
        return [path.name.removesuffix(self.ending) for path in maps]

    def source(self, case: str) -> dict[str, Any]:
        """Return all that a case's files depend on."""
        images = [i() if callable(i) else self.written.checksums(i) for i in self.images[case]]
        return {"case": case, "origin": self.origin, "images": images}

    def sources(self) -> dict[str, dict[str, Any]]:
        """Return the `source` that each case's file on disk was made from."""
        sources = {name: record.source for name, record in self.written.records().items()}
        return {
            n: s
            for n, s in sources.items()
            if isinstance(s, dict) and s.keys() >= {"case", "origin"}
        }

    def state(self, case: str) -> State:
        """Tell where a case's label map stands."""
        name = case + self.ending
        plain = {
            Owner.NOBODY: State.MISSING,
            Owner.EDITOR: State.EDITED,
            Owner.OTHER: State.FOREIGN,
        }
        if state := plain.get(self.written.owner(name)):
            return state
        return State.CURRENT if self.written.made_from(name, self.source(case)) else State.STALE

    def is_done(self, case: str, *, probabilities: bool) -> bool:
        """Tell whether a case has its files from this origin and its images, edited or not."""
        label_map, *others = names = self.files(case, probabilities=probabilities)
        if not all((self.folder / name).is_file() for name in names):
            return False
        if not all(self.written.made_from(name, self.source(case)) for name in names):
            return False
        if self.written.owner(label_map) is Owner.EDITOR:
            try:  # a corrected map is done, but a damaged one is not
                open_volume(self.folder / label_map).verify()
            except InputError:
                return False
        records = map(self.written.record, others)
        return not any(record and record.notes.get("turned") for record in records)

    def begin(
        self,
        cases: Sequence[str],
        *,
        probabilities: bool,
        keep: bool,
        descriptions: Mapping[str, Any] = {},
        redo: Collection[str] = (),
    ) -> list[str]:
        """Take the folder for this origin, delete our stale files, and name the cases to predict.

        Args:
            cases: This run's share of the job. Other runs may be writing theirs.
            keep: Keep each case that is done, even if its map has been edited since.
            descriptions: JSON files by name, which are written when the origin changes.
                `ARGUMENTS` is written every time.
            redo: Cases that do not count as done.

        Raises:
            InputError: Before anything is changed, if a file would be lost or two origins mixed.
        """
        keepable = {*cases} - {*redo} if keep else set()
        try:  # first without the lock, whose file does not belong in a folder that is refused
            if not (self.folder / RECORDS).is_dir():
                self._survey(cases, probabilities, keepable, descriptions)
        except InputError:
            if not (self.folder / RECORDS).is_dir():
                raise
        with self.lock():
            todo, stale, described = self._survey(cases, probabilities, keepable, descriptions)
            self.written.remove([*stale, *described])
            self._claim()
            for name in described:
                self.written.write_json(name, descriptions[name])
        own = (name for case in cases for name in self.files(case, probabilities=True))
        self.written.remove_leftovers(own)
        return todo

    def discard_stale(self) -> None:
        """Delete our unedited files of another origin, or of cases that the job no longer has."""
        with self.lock():
            for name, source in self.sources().items():
                stale = source["origin"] != self.origin or source["case"] not in self.images
                if stale and self.written.owner(name) is Owner.WE:
                    self.written.remove([name])

    def inherit(
        self,
        trusted: Callable[[str], bool],
        *,
        proven: Collection[str] = (),
        ours: Iterable[str] = (),
    ) -> None:
        """Record the maps that 0.2.0 made with this origin. It kept no record of single files.

        Args:
            trusted: Tells whether a case's map surely comes from this origin and the case's present
                images. Any other is predicted again, to check it.
            proven: The cases whose maps are known to be unedited. No other map is ever replaced.
            ours: The files of no case that are known to be unedited.
        """
        with self.lock():
            if recorded_origin(self.folder) is not None:
                return
            for name in filter(lambda name: (self.folder / name).is_file(), ours):
                self.written.adopt(name)
            for case in self.cases_on_disk():
                sure = case in self.images and trusted(case)
                self.adopt(case, sure=sure, proven=case in proven)
            self._claim()

    def adopt(
        self, case: str, *, probabilities: bool = True, sure: bool = True, proven: bool = True
    ) -> None:
        """Record a case's files that nnU-Net or 0.2.0 wrote. See `inherit`.

        Their probabilities may be `turned` to RAS. Such are kept, but never count as done.
        """
        unsure = {"case": case, "origin": self.origin, "images": None}
        source = self.source(case) if sure else unsure
        label_map, *others = self.files(case, probabilities=probabilities)
        for name in (label_map, *others):
            if (self.folder / name).is_file():
                self.written.adopt(name, source, proven=proven or name in others, turned=True)

    def output(self, case: str) -> "Output":
        """Return a case's place in the folder. Call this before its images are read."""
        return Output(case, self, self.source(case))

    def lock(self) -> FileLock:
        """Return the lock that is held while files change hands."""
        return FileLock(self.folder / RECORDS / "lock")

    def put(self, files: Mapping[str, Path], source: dict[str, Any], **notes: Any) -> None:
        """Move a case's finished files into place. The label map is first, and moves last."""
        label_map, *others = files
        with self.lock():
            if recorded_origin(self.folder) != self.origin:
                raise InputError(
                    f"a run of another model has taken {self.folder}. Give each its own folder."
                )
            kept = self._check_inherited(source["case"], files[label_map])
            self.written.require_ours(others if kept else files)
            for name in others:
                self.written.put(name, files[name], source, **self.notes)
            if not kept:
                self.written.put(label_map, files[label_map], source, **self.notes, **notes)

    def _survey(
        self,
        cases: Sequence[str],
        probabilities: bool,
        keepable: Collection[str],
        descriptions: Collection[str],
    ) -> tuple[list[str], list[str], list[str]]:
        """Name the cases to predict, the stale files, and the descriptions to write."""
        earlier = recorded_origin(self.folder)
        if earlier != self.origin:
            stale = self._other_origins_files(earlier)
            wanted = (n for case in cases for n in self.files(case, probabilities=probabilities))
            self.written.require_ours({*stale, *wanted, *descriptions})
            return [*cases], stale, [*descriptions]
        todo = [
            case
            for case in cases
            if not (case in keepable and self.is_done(case, probabilities=probabilities))
        ]
        stale, replaced = [], []
        for case in todo:
            if self.written.owner(case + self.ending) is Owner.EARLIER:
                continue  # it will be compared with the new map
            replaced += self.files(case, probabilities=probabilities)
            recorded = filter(self.written.record, self.files(case, probabilities=True))
            stale += [n for n in recorded if not self.written.made_from(n, self.source(case))]
        described = [n for n in descriptions if n == ARGUMENTS or not (self.folder / n).exists()]
        self.written.require_ours([*stale, *replaced, *described])
        return todo, stale, described

    def _other_origins_files(self, earlier: Origin | None) -> list[str]:
        """Name all that must go before this origin can have the folder."""
        if earlier and earlier.get("job") != self.origin.get("job"):
            raise InputError(f"{self.folder} is kept for another job's maps. Give another folder.")
        sources = self.sources()
        if others := {source["case"] for source in sources.values()} - self.images.keys():
            raise InputError(
                f"{self.folder} holds {listing(sorted(others))}, predicted with "
                f"{difference(earlier or {}, self.origin)}, and this run has no images to predict "
                "them again. Give another folder, or delete those cases' files."
            )
        if earlier is not None:
            return [*sources]
        return [*sources, *(path.name for path in self.folder.glob("*") if volume_name(path))]

    def _check_inherited(self, case: str, new: Path) -> bool:
        """Compare a map from 0.2.0 with the same case predicted again. True if it is to stay."""
        old = self.folder / (case + self.ending)
        if self.written.owner(old.name) is not Owner.EARLIER:
            return False
        then, now = (read_label_map(path).labels for path in (old, new))
        equal = np.array_equal(then, now)
        if not equal and (
            then.shape != now.shape or (then == now)[(then | now) > 0].mean() < _SAME_MODEL_SHARE
        ):
            raise InputError(
                f"{old} has no checksum (0.2.0 kept none), and is not what this model predicts "
                "now. It was edited, or comes from another model or image. Move it away."
            )
        self.adopt(case, proven=equal)
        return not equal

    def _claim(self) -> None:
        write_json(self.folder / RECORDS / "origin.json", self.origin)


@dataclass(frozen=True)
class Output:
    """One case's place in a folder of predictions. `notes` go into its label map's record."""

    name: str
    predictions: Predictions
    source: dict[str, Any]
    notes: dict[str, Any] = field(default_factory=dict)

    def write(self, *savers: Save) -> None:
        """Have the label map saved, and perhaps the `.npz` and `.pkl`: each whole or not at all."""
        names = self.predictions.files(self.name, probabilities=len(savers) > 1)
        with ExitStack() as stack:
            files = {n: stack.enter_context(aside(self.predictions.folder / n)) for n in names}
            for save, path in zip(savers, files.values(), strict=True):
                save(path)
            self.predictions.put(files, self.source, **self.notes)
