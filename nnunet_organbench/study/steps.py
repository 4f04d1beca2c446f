"""A step is one command, with the means to tell whether it has been done."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import file_digest, read_json, write_json
from nnunet_organbench.training.record import read_record, validated_checkpoint
from nnunet_organbench.volumes.formats import volume_name
from nnunet_organbench.volumes.maps import read_label_map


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

    def before(self) -> None:
        """Make ready to run the command. The step's lock is held."""
        self.file("done").unlink(missing_ok=True)

    def after(self) -> None:
        """Note that the command succeeded."""
        write_json(self.file("done"), self._mark())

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
        then = read_json(note) if note.is_file() else {}
        for path in self._maps():
            case = _case(path)
            try:
                read_label_map(path)  # nnU-Net writes in place, so a kill can cut a file short
                holds = then.get("weights") == now["weights"] and then["images"].get(case) == now[
                    "images"
                ].get(case)
            except InputError:
                holds = False
            if not holds:
                path.unlink()
        write_json(note, now)

    def is_done(self) -> bool:
        if not super().is_done():
            return False
        return {*map(_case, self._maps())} == read_json(self.file("done"))["images"].keys()

    def _mark(self) -> Any:
        return self._sources()

    def _maps(self) -> list[Path]:
        return sorted(self.predictions.glob(f"*{self._ending()}"))

    def _ending(self) -> str:
        return read_json(self.fold_folders[0].parent / "dataset.json")["file_ending"]

    def _sources(self) -> dict[str, Any]:
        records = map(read_record, self.fold_folders)
        images: dict[str, list[str]] = {}
        for path in sorted(self.images.glob(f"*{self._ending()}")):
            images.setdefault(_case(path).rpartition("_")[0], []).append(
                file_digest(path, whole=False)
            )
        weights = [self.checkpoint, *(record and record.run_id for record in records)]
        return {"checkpoint": self.checkpoint, "weights": weights, "images": images}


def _case(path: Path) -> str:
    return volume_name(path) or path.name
