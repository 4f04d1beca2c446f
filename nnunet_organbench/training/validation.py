"""A fold's final validation, through our predictor. After a kill it goes on where it stopped."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.inference.cases import open_window, predict_cases
from nnunet_organbench.inference.export import Case
from nnunet_organbench.inference.model import TrainedModel, not_covered
from nnunet_organbench.inference.summary import SUMMARY, summarised_maps, write_summary
from nnunet_organbench.io.plain_headers import PLACEMENT_KEY, placement_like
from nnunet_organbench.io.predictions import Predictions, recorded_origin
from nnunet_organbench.io.written import Owner, Written
from nnunet_organbench.processes import usable_cores
from nnunet_organbench.progress import progress
from nnunet_organbench.training.ranks import meet, rank_count
from nnunet_organbench.training.recipe import RecipeTrainer
from nnunet_organbench.training.record import validated_checkpoint, validation_note

_JOB: dict[str, Any] = {"job": "validation"}
# Where 0.2.0 noted the weights that made the maps beside it.
_WEIGHTS = ".weights.json"


def validate(
    trainer: RecipeTrainer,
    checkpoint: str | None,
    save_probabilities: bool,
    stock: Callable[[bool], None],
) -> None:
    """Write what nnU-Net's validation writes, and then the note that all of it is there.

    Args:
        checkpoint: `final` or `best`, whichever the trainer's network holds.
        stock: nnU-Net's validation, which takes cascades and file formats that we do not read.
    """
    model, names = _live_model(trainer), sorted(trainer.do_split()[1])
    note = validation_note(Path(trainer.output_folder))
    written, is_first = Written(note.parent, "Rename that folder"), trainer.local_rank == 0
    origin, cases = _JOB | {"weights": model.weights_digest()}, dict.fromkeys(names, ())
    predictions = Predictions(written, model.ending, origin, cases, model=checkpoint)
    grid = model.configuration
    by_stock = bool(not_covered(grid, model.dataset_json) or grid.next_stage_names)
    if is_first:
        _inherit(predictions, trainer, checkpoint)
        _clear(predictions, save_probabilities, by_stock=by_stock)
    if by_stock:
        meet()
        try:
            stock(save_probabilities)
        finally:
            if is_first:
                _record_stock_files(predictions, save_probabilities)
    else:
        trainer.set_deep_supervision_enabled(False)
        _predict(trainer, model, predictions, save_probabilities)
        trainer.set_deep_supervision_enabled(True)
        if is_first:
            _summarise(trainer, model, written, [f"{name}{model.ending}" for name in names])
    if is_first:
        file = note.parents[1] / f"checkpoint_{checkpoint}.pth"
        checksum = written.checksums(file) if file.is_file() else None
        written.checksums.save()
        write_json(note, {"checkpoint": checkpoint, "sha256": checksum, "fold": trainer.fold})


def _live_model(trainer: RecipeTrainer) -> TrainedModel:
    return TrainedModel(
        trainer.plans_manager,
        trainer.configuration_manager,
        trainer.dataset_json,
        tuple(trainer.inference_allowed_mirroring_axes or ()),
        trainer.bare_network,
        {str(trainer.fold): trainer.bare_network.state_dict()},
    )


def _inherit(predictions: Predictions, trainer: RecipeTrainer, checkpoint: str | None) -> None:
    """Record what 0.2.0 left. Its summary shows which maps are unedited."""
    folder, ending = predictions.folder, predictions.ending
    mark, finished = folder / _WEIGHTS, validated_checkpoint(folder.parent)
    if recorded_origin(folder) is not None or not (finished or mark.is_file()):
        return
    origin = predictions.origin if finished == checkpoint else {"weights": None}
    origin = read_json(mark) if mark.is_file() else origin
    unedited = summarised_maps(_references(trainer), folder, trainer.label_manager)
    proven = {name.removesuffix(ending) for name in unedited}
    earlier = Predictions(predictions.written, ending, _JOB | origin, predictions.images)
    earlier.inherit(proven.__contains__, proven=proven, ours=[SUMMARY])
    mark.unlink(missing_ok=True)


def _clear(predictions: Predictions, probabilities: bool, *, by_stock: bool) -> None:
    """Delete all that other weights made. After a finished validation, every map is made anew."""
    written, note = predictions.written, validation_note(predictions.folder.parent)
    names, ending = [*predictions.images], predictions.ending
    overwritten = [f"{name}{ending}" for name in names if by_stock]
    written.require_ours([SUMMARY, *written.edited_volumes(), *overwritten])
    todo = predictions.begin(
        names, probabilities=probabilities, keep=not (by_stock or note.exists())
    )
    note.unlink(missing_ok=True)
    maps = (f"{name}{ending}" for name in todo)
    written.remove([SUMMARY, *(name for name in maps if written.owner(name) is Owner.WE)])
    written.remove_leftovers([SUMMARY, note.name])


def _record_stock_files(predictions: Predictions, probabilities: bool) -> None:
    for name in predictions.images:
        predictions.adopt(name, probabilities=probabilities)
    if (predictions.folder / SUMMARY).is_file():
        predictions.written.adopt(SUMMARY)


def _predict(
    trainer: RecipeTrainer, model: TrainedModel, predictions: Predictions, probabilities: bool
) -> None:
    meet()  # every rank must find the same cases to do
    todo = [
        n for n in predictions.images if not predictions.is_done(n, probabilities=probabilities)
    ]
    meet()
    rank, ranks = trainer.local_rank, rank_count()
    predictions.notes["engine"] = trainer.prediction_engine.as_json()
    dataset = trainer.dataset_class(trainer.preprocessed_dataset_folder, todo)

    def cases() -> Iterator[Case]:
        for number, name in enumerate(todo):
            if number % ranks == rank:
                trainer.print_to_log_file(f"predicting {name}")
                image, *_, properties = dataset.load_case(name)
                if PLACEMENT_KEY not in properties:  # 0.2.0 noted none
                    reference = _references(trainer) / f"{name}{model.ending}"
                    properties[PLACEMENT_KEY] = placement_like(reference, properties)
                yield Case(image[:], properties, predictions.output(name))

    with progress("Validating", len(todo[::ranks]) if rank == 0 else 0) as advance:
        window = open_window(model, trainer.device, trainer.prediction_engine)
        workers = min(8, max(1, usable_cores() // ranks))
        predict_cases(
            model, window, cases(), advance, save_probabilities=probabilities, workers=workers
        )
    meet()


def _references(trainer: RecipeTrainer) -> Path:
    return Path(trainer.preprocessed_dataset_folder_base, "gt_segmentations")


def _summarise(
    trainer: RecipeTrainer, model: TrainedModel, written: Written, maps: Sequence[str]
) -> None:
    summary = write_summary(_references(trainer), written, maps, model.labels)
    for label, means in summary["mean"].items():
        trainer.logger.log_summary(f"final_val/class_{label}_dice", means["Dice"])
    dice = summary["foreground_mean"]["Dice"]
    trainer.logger.log_summary("final_val/foreground_dice", dice)
    trainer.print_to_log_file("Validation complete")
    trainer.print_to_log_file("Mean Validation Dice: ", dice)
