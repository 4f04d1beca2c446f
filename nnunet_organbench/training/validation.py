"""A fold's final validation, through our predictor. After a kill it goes on where it stopped."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from nnunet_organbench.files import read_json, remove_partials, write_json
from nnunet_organbench.inference.cases import open_window, predict_cases
from nnunet_organbench.inference.export import Case, output_files
from nnunet_organbench.inference.model import TrainedModel, not_covered
from nnunet_organbench.inference.summary import SUMMARY, write_summary
from nnunet_organbench.processes import usable_cores
from nnunet_organbench.progress import progress
from nnunet_organbench.training.ranks import meet, rank_count
from nnunet_organbench.training.recipe import RecipeTrainer
from nnunet_organbench.training.record import validated_checkpoint, validation_note

# Says which weights made the maps beside it, from before the first is written.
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
    folder, is_first = note.parent, trainer.local_rank == 0
    if is_first:
        _clear(folder, names, model, checkpoint)
    grid = model.configuration
    if not_covered(grid, model.dataset_json) or grid.next_stage_names:
        meet()
        stock(save_probabilities)
    else:
        trainer.set_deep_supervision_enabled(False)
        _predict(trainer, model, [folder / name for name in names], save_probabilities)
        trainer.set_deep_supervision_enabled(True)
        if is_first:
            _summarise(trainer, model, [folder / f"{name}{model.ending}" for name in names])
    if is_first:
        write_json(note, {"checkpoint": checkpoint})


def _live_model(trainer: RecipeTrainer) -> TrainedModel:
    return TrainedModel(
        trainer.plans_manager,
        trainer.configuration_manager,
        trainer.dataset_json,
        tuple(trainer.inference_allowed_mirroring_axes or ()),
        trainer.bare_network,
        {str(trainer.fold): trainer.bare_network.state_dict()},
    )


def _clear(folder: Path, names: Sequence[str], model: TrainedModel, checkpoint: str | None) -> None:
    """Delete all that other weights made. After a finished validation, every map is made anew."""
    mark, weights = folder / _WEIGHTS, {"weights": model.weights_digest()}
    finished = validated_checkpoint(folder.parent)
    same = read_json(mark) == weights if mark.is_file() else finished and finished == checkpoint
    validation_note(folder.parent).unlink(missing_ok=True)
    (folder / SUMMARY).unlink(missing_ok=True)
    remove_partials(folder)
    for name in names if finished or not same else ():
        for file in output_files(folder / name, model.ending, probabilities=not same):
            file.unlink(missing_ok=True)
    write_json(mark, weights)


def _predict(
    trainer: RecipeTrainer, model: TrainedModel, outputs: Sequence[Path], probabilities: bool
) -> None:
    def is_done(output: Path) -> bool:
        files = output_files(output, model.ending, probabilities=probabilities)
        return all(file.is_file() for file in files)

    meet()  # every rank must find the same cases to do
    todo = [output for output in outputs if not is_done(output)]
    meet()
    rank, ranks = trainer.local_rank, rank_count()
    dataset = trainer.dataset_class(trainer.preprocessed_dataset_folder, [o.name for o in todo])

    def cases() -> Iterator[Case]:
        for number, output in enumerate(todo):
            if number % ranks == rank:
                trainer.print_to_log_file(f"predicting {output.name}")
                image, *_, properties = dataset.load_case(output.name)
                yield Case(image[:], properties, output)

    with progress("Validating", len(todo[::ranks]) if rank == 0 else 0) as advance:
        window = open_window(model, trainer.device, trainer.prediction_engine)
        workers = min(8, max(1, usable_cores() // ranks))
        predict_cases(
            model, window, cases(), advance, save_probabilities=probabilities, workers=workers
        )
    meet()


def _summarise(trainer: RecipeTrainer, model: TrainedModel, maps: Sequence[Path]) -> None:
    references = Path(trainer.preprocessed_dataset_folder_base, "gt_segmentations")
    summary = write_summary(references, maps, model.labels)
    for label, means in summary["mean"].items():
        trainer.logger.log_summary(f"final_val/class_{label}_dice", means["Dice"])
    dice = summary["foreground_mean"]["Dice"]
    trainer.logger.log_summary("final_val/foreground_dice", dice)
    trainer.print_to_log_file("Validation complete")
    trainer.print_to_log_file("Mean Validation Dice: ", dice)
