"""A step is one command, with the means to tell whether it has been done."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from filelock import FileLock, Timeout

from nnunet_organbench.datasets.layout import changed_sources
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.io.readers.formats import volume_name
from nnunet_organbench.io.written import Written, holds_json
from nnunet_organbench.planning.existing import data_folders
from nnunet_organbench.progress import last_report, time_left
from nnunet_organbench.training.record import read_record, validated_checkpoint, validation_note
from nnunet_organbench.training.runs import read_run


@dataclass(frozen=True, kw_only=True)
class Step:
    """A command that is done when it has succeeded with these settings and its outputs exist.

    Attributes:
        folder: Holds the logs, locks and marks of all the study's steps.
        needs: Names of the steps that must succeed first.
        settings: What the command reads besides its arguments, as JSON.
        outputs: With none, the step is never done and runs every time.
        model, seed, fold, cohort: What it trains or predicts, by the study file's names.
    """

    name: str
    arguments: tuple[str, ...]
    folder: Path
    environment: Mapping[str, str]
    needs: tuple[str, ...] = ()
    uses_device: bool = False
    gpus: int = 0
    settings: Any = None
    outputs: tuple[Path, ...] = ()
    model: str | None = None
    seed: int | None = None
    fold: int | None = None
    cohort: str | None = None

    def file(self, kind: str) -> Path:
        """Return this step's `log`, `lock`, `done`, `failed` or `job` file."""
        return self.folder / f"{self.name}.{kind}"

    def command(self) -> tuple[str, ...]:
        return self.arguments

    def is_done(self) -> bool:
        present = bool(self.outputs) and all(path.exists() for path in self.outputs)
        return present and holds_json(self.file("done"), self._mark())

    def edited(self) -> list[Path]:
        """List the step's label maps that were changed by hand, and so are not the model's."""
        return []

    def take_stock(self) -> None:
        """Note the checksums of a finished step's files, for later checks."""

    def is_running(self) -> bool:
        """Tell whether any launcher, on any machine that shares the folder, is at this step."""
        if not self.file("lock").is_file():
            return False
        try:
            with FileLock(self.file("lock")).acquire(timeout=0.1):
                return False
        except Timeout:
            return True

    def progress(self) -> str | None:
        """Say how far a running step has come, if it has said so in its log."""
        return last_report(self._output())

    def failure(self) -> str:
        """Say why the step failed, by the last error in its log."""
        errors = re.findall(r"^(?:error: (.+)|([\w.]*Error\b.*))", self._output(), re.MULTILINE)
        cause = f" ({''.join(errors[-1])})" if errors else ""
        return f"failed{cause}; see {self.file('log')}"

    def before(self) -> None:
        """Make ready to run the command. The step's lock is held."""
        self.file("done").unlink(missing_ok=True)

    def after(self) -> None:
        """Note that the command succeeded."""
        write_json(self.file("done"), self._mark())

    def _output(self) -> str:
        """Return what the latest attempt has written. Its first line is `$ COMMAND`."""
        log = self.file("log")
        return log.read_text(errors="replace").rpartition("\n$ ")[2] if log.is_file() else ""

    def _mark(self) -> Any:
        return {"command": list(self.arguments), "settings": self.settings}


@dataclass(frozen=True, kw_only=True)
class Conversion(Step):
    """A download converted to `target`. It is to be done again when a file in `source` changes."""

    source: Path
    target: Path

    def is_done(self) -> bool:
        return super().is_done() and not changed_sources(Written(self.target), self.source)

    def take_stock(self) -> None:
        changed_sources(written := Written(self.target), self.source)
        written.checksums.save()


@dataclass(frozen=True, kw_only=True)
class Planning(Step):
    """`organbench plan`. It is to be done again if other planning has rewritten the plans."""

    plans_file: Path
    configurations: frozenset[str]

    def is_done(self) -> bool:
        folders = data_folders(self.plans_file) if super().is_done() else []
        if not (folders and all(map(Path.is_dir, folders))):
            return False
        return self.configurations <= set(read_json(self.plans_file)["configurations"])


@dataclass(frozen=True, kw_only=True)
class Training(Step):
    """One fold of one model. The trainer's own files say how far it is, whoever started it."""

    fold_folder: Path
    checkpoint: str

    def command(self) -> tuple[str, ...]:
        trained = (self.fold_folder / "checkpoint_final.pth").is_file()
        best = ["--val_best"] if self.checkpoint == "best" else []
        return (*self.arguments, "--val" if trained else "--c", *best)

    def is_done(self) -> bool:
        return validated_checkpoint(self.fold_folder) == self.checkpoint and self._holds(
            self._maps()
        )

    def edited(self) -> list[Path]:
        maps = self._maps()
        return [maps.folder / name for name in maps.edited_volumes()]

    def take_stock(self) -> None:
        self._holds(maps := self._maps())
        maps.edited_volumes()
        maps.checksums.save()

    def epochs(self) -> tuple[int, int] | None:
        """Count the epochs that are done, and all of them, once training has started."""
        record = read_record(self.fold_folder)
        return (record.epochs_done, record.epochs) if record else None

    def progress(self) -> str | None:
        if (epochs := self.epochs()) is None:
            return None
        if epochs[0] == epochs[1]:
            return super().progress() or "validating"
        left, epoch = self.seconds_left(), f"{epochs[0]} of {epochs[1]} epochs"
        return f"{epoch}, {time_left(left)}" if left else epoch

    def seconds_left(self) -> float | None:
        """Estimate the time to the last epoch's end."""
        epochs, pace = self.epochs(), self._seconds_per_epoch()
        return None if epochs is None or pace is None else pace * (epochs[1] - epochs[0])

    def validated_with(self) -> str | None:
        """Return the checkpoint that made the validation maps, if that is known."""
        return validated_checkpoint(self.fold_folder)

    def _seconds_per_epoch(self) -> float | None:
        record = read_record(self.fold_folder)
        return record.seconds_per_epoch if record else None

    def _maps(self) -> Written:
        return Written(validation_note(self.fold_folder).parent)

    def _holds(self, maps: Written) -> bool:
        """Tell whether no map was deleted, and the checkpoint is the one that made them."""
        file = self.fold_folder / f"checkpoint_{self.checkpoint}.pth"
        used = read_json(validation_note(self.fold_folder)).get("sha256")
        if used and file.is_file() and maps.checksums(file) != used:
            return False
        return not any(volume_name(Path(name)) for name in maps.deleted())


@dataclass(frozen=True, kw_only=True)
class StockTraining(Training):
    """One fold of one of nnU-Net's own trainers, which keep no record of their validation.

    A validation that the study did not run itself is kept, whichever checkpoint made it.
    """

    def is_done(self) -> bool:
        return self._summary.is_file() and self.validated_with() in (None, self.checkpoint)

    def take_stock(self) -> None:
        """These maps have no checksums."""

    def before(self) -> None:
        if self.file("done").is_file():
            self._summary.unlink(missing_ok=True)  # nnU-Net writes it after the last map
        super().before()

    def epochs(self) -> tuple[int, int] | None:
        run = read_run(self.fold_folder)
        return (len(run.curves["seconds"]), run.epochs) if run and run.epochs else None

    def validated_with(self) -> str | None:
        return read_json(self.file("done"))["checkpoint"] if self.file("done").is_file() else None

    @property
    def _summary(self) -> Path:
        return self.fold_folder / "validation" / "summary.json"

    def _seconds_per_epoch(self) -> float | None:
        run = read_run(self.fold_folder)
        return median(run.curves["seconds"][-10:]) if run and run.curves["seconds"] else None

    def _mark(self) -> Any:
        return {"checkpoint": self.checkpoint}
