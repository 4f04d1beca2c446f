"""The note that a trainer keeps beside its checkpoints. Reading it needs no torch."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json, write_json

RECORD = "organbench.json"
RECORD_FORMAT = 1
LOCK = ".training.lock"


@dataclass(frozen=True)
class RunRecord:
    """One fold of one model.

    Attributes:
        run_id: Changes when training starts again, and not when it resumes.
        conditions: All that must be equal between models for a comparison to be fair.
        grid: What must also be equal between models on the same configuration.
        epochs_done: As of the last finished epoch, which may be ahead of the last checkpoint.
        seconds_per_epoch: Median of the latest epochs.
        engine: The fast parts that ran when training last started. None before release 0.3.
        recomputed: The blocks that were then computed again to save memory.
        variant: The name of the variant that was trained.
        declared: The conditions that the variant changes, with the shared recipe's values.
        options: The network's options that the variant sets.
        organ_weights: Each organ's weight in the loss, if the variant sets any.
        pretrained: The checkpoints that the weights descend from, nearest first. Each has its
            `file`, `sha256`, `dataset` and `fold`, and whether it was `checked` for a leak.
        curves: For each finished epoch, the `train_loss`, `val_loss`, `pseudo_dice`,
            `learning_rate` and `seconds`. None stands for a number that is not finite.
    """

    run_id: str
    parameters: int
    conditions: dict[str, Any]
    grid: dict[str, Any]
    epochs: int
    epochs_done: int = 0
    seconds_per_epoch: float | None = None
    engine: list[str] | None = None
    recomputed: str | None = None
    variant: str | None = None
    declared: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    organ_weights: dict[str, float] | None = None
    seed: int | None = None
    pretrained: list[dict[str, Any]] = field(default_factory=list)
    curves: dict[str, list[float | None]] = field(default_factory=dict)

    def write(self, fold_folder: Path) -> None:
        write_json(fold_folder / RECORD, {"format": RECORD_FORMAT, **asdict(self)})


_RECORD_TYPE = TypeAdapter(RunRecord)


def read_record(fold_folder: Path) -> RunRecord | None:
    """Return the fold's record, or None if none of our trainers has started there."""
    path = fold_folder / RECORD
    if not path.is_file():
        return None
    content = read_json(path)
    try:
        if content.pop("format") <= RECORD_FORMAT:
            return _RECORD_TYPE.validate_python(content)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged. Restore it, or delete it.") from error
    raise InputError(f"{path} comes from a newer nnunet-organbench. Upgrade this one.")


def validation_note(fold_folder: Path) -> Path:
    """Return the file that exists only while the fold's validation maps are complete."""
    return fold_folder / "validation" / RECORD


def validated_checkpoint(fold_folder: Path) -> str | None:
    """Return `final` or `best` once the fold's own cases have been predicted with it."""
    path = validation_note(fold_folder)
    note = read_json(path) if path.is_file() else None
    return note.get("checkpoint") if isinstance(note, dict) else None
