"""A step is one command, with the means to tell whether it has been done."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nnunet_organbench.datasets.images import list_images
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import file_digest, read_json, write_json
from nnunet_organbench.io.readers.formats import volume_name
from nnunet_organbench.io.readers.maps import read_label_map
from nnunet_organbench.progress import last_report, time_left
from nnunet_organbench.training.record import read_record, validated_checkpoint


@dataclass(frozen=True, kw_only=True)
class Step:
    """A command that is done when it has succeeded with these settings and its outputs exist.

    Attributes:
        folder: Holds the logs, locks and marks of all the study's steps.
        needs: Names of the steps that must succeed first.
        settings: What the command reads besides its arguments, as JSON.
        outputs: With none, the step is never done and runs every time.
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

    def file(self, kind: str) -> Path:
        """Return this step's `log`, `lock`, `done`, `failed` or `job` file."""
        return self.folder / f"{self.name}.{kind}"

    def command(self) -> tuple[str, ...]:
        return self.arguments

    def is_done(self) -> bool:
        present = bool(self.outputs) and all(path.exists() for path in self.outputs)
        return (
            present and self.file("done").is_file() and read_json(self.file("done")) == self._mark()
        )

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
class Training(Step):
    """One fold of one model. The trainer's own files say how far it is, whoever started it."""

    fold_folder: Path
    checkpoint: str

    def command(self) -> tuple[str, ...]:
        trained = (self.fold_folder / "checkpoint_final.pth").is_file()
        best = ["--val_best"] if self.checkpoint == "best" else []
        return (*self.arguments, "--val" if trained else "--c", *best)

    def is_done(self) -> bool:
        return validated_checkpoint(self.fold_folder) == self.checkpoint

    def progress(self) -> str | None:
        record = read_record(self.fold_folder)
        if record is None:
            return None
        if record.epochs_done == record.epochs:
            return super().progress() or "validating"
        left = self.seconds_left()
        epoch = f"{record.epochs_done} of {record.epochs} epochs"
        return f"{epoch}, {time_left(left)}" if left else epoch

    def seconds_left(self) -> float | None:
        """Estimate the time to the last epoch's end."""
        record = read_record(self.fold_folder)
        if record is None or record.seconds_per_epoch is None:
            return None
        return record.seconds_per_epoch * (record.epochs - record.epochs_done)


@dataclass(frozen=True, kw_only=True)
class Prediction(Step):
    """One model's ensemble on the external set. A rerun keeps each map that still holds."""

    images: Path
    predictions: Path
    fold_folders: tuple[Path, ...]
    checkpoint: str

    def before(self) -> None:
        super().before()
        note, now = self.predictions / "organbench.json", self._sources()
        then = read_json(note) if note.is_file() else {"weights": None, "images": {}}
        for path in self._maps():
            case = _case(path)
            try:
                read_label_map(path)  # one that nnUNetv2_predict wrote may have been cut short
                holds = _origin(then, case) == _origin(now, case)
            except InputError:
                holds = False
            if not holds:
                path.unlink()
        write_json(note, now)

    def is_done(self) -> bool:
        if not (all(map(Path.is_dir, self.fold_folders)) and super().is_done()):
            return False
        return {*map(_case, self._maps())} == read_json(self.file("done"))["images"].keys()

    def _mark(self) -> Any:
        return self._sources()

    def _maps(self) -> list[Path]:
        return sorted(self.predictions.glob(f"[!.]*{self._ending()}"))

    def _ending(self) -> str:
        return read_json(self.fold_folders[0].parent / "dataset.json")["file_ending"]

    def _sources(self) -> dict[str, Any]:
        records = map(read_record, self.fold_folders)
        cases = list_images(self.images, self._ending()).cases if self.images.is_dir() else {}
        images = {
            case: [file_digest(path, whole=False) for path in files]
            for case, files in cases.items()
        }
        weights = [self.checkpoint, *(record and record.run_id for record in records)]
        return {"checkpoint": self.checkpoint, "weights": weights, "images": images}


def _origin(sources: dict[str, Any], case: str) -> tuple[Any, Any]:
    return sources["weights"], sources["images"].get(case)


def _case(path: Path) -> str:
    return volume_name(path) or path.name
