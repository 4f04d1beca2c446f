"""The trainer that all architectures share: the recipe, its safeguards and its record."""

import shutil
import statistics
import uuid
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import write_json
from nnunet_organbench.networks.cost import count_parameters
from nnunet_organbench.planning.architectures import require_fit
from nnunet_organbench.planning.folds import SPLITS
from nnunet_organbench.training import guards
from nnunet_organbench.training.conditions import conditions
from nnunet_organbench.training.feeding import FeedingTrainer
from nnunet_organbench.training.plot import PacedLogger
from nnunet_organbench.training.record import RunRecord, read_record, validation_note
from nnunet_organbench.training.validation import validate
from nnunet_organbench.workspace import nnunet_folder


class OrganBenchTrainer(FeedingTrainer):
    """Subclass this and set `architecture` to put a network under the shared recipe."""

    output_folder_base: str
    _weights: str | None = None  # the checkpoint that the network was loaded from or saved to

    def __init__(
        self,
        plans: dict,
        configuration: str,
        fold: int | str,
        dataset_json: dict,
        device: torch.device = torch.device("cuda"),  # noqa: B008
    ) -> None:
        name = type(self).__name__
        self._resuming = plans.setdefault("continue_training", False)
        with guards.exiting_on_bad_input():
            results = nnunet_folder("results") / plans["dataset_name"]
            require_fit(plans, configuration, name, self.architecture)
            self._splits = guards.planned_splits(plans, fold)
            model = results / f"{name}__{plans['plans_name']}__{configuration}"
            guards.require_unchanged(model, plans, self._splits, configuration, name)
            if device.type == "cuda" and not torch.cuda.is_available():
                raise InputError(
                    "torch finds no CUDA device. Check the driver, or add -device cpu."
                )
            super().__init__(plans, configuration, fold, dataset_json, device)
            guards.require_preprocessed(plans, Path(self.preprocessed_dataset_folder), self._splits)
        self._fold_folder = Path(self.output_folder)
        self._plotter = self.logger.local_logger = PacedLogger()
        self.share_cores()

    def initialize(self) -> None:
        # Taken first, because DDP then gives each rank its own share of the oversampling.
        self._conditions = conditions(self, self._splits)
        with guards.exiting_on_bad_input():
            super().initialize()

    def run_training(self) -> None:
        with guards.exiting_on_bad_input(), self._holding_fold():
            if not self._resuming:
                guards.refuse_overwriting(self._fold_folder)
            super().run_training()

    def on_train_start(self) -> None:
        # All folds share the model's folder, and stock nnU-Net rewrites its files in place.
        model = Path(self.output_folder_base)
        staging = self._fold_folder / f".staging-{self.local_rank}"
        staging.mkdir(exist_ok=True)
        self.output_folder_base = str(staging)
        super().on_train_start()
        self.output_folder_base = str(model)
        write_json(staging / SPLITS, self._splits)
        for file in staging.glob("[!.]*"):
            file.replace(model / file.name)
        shutil.rmtree(staging)

        earlier = read_record(self._fold_folder) if self._weights else None
        grid = self.configuration_manager
        self._record = RunRecord(
            run_id=earlier.run_id if earlier else uuid.uuid4().hex,
            parameters=count_parameters(self.bare_network),
            conditions=self._conditions,
            grid={"spacing": grid.spacing, "patch size": grid.patch_size},
            epochs=self.num_epochs,
        )
        if self.local_rank == 0:
            validation_note(self._fold_folder).unlink(missing_ok=True)
        self._write_progress()

    def on_epoch_end(self) -> None:
        if self.current_epoch == self.num_epochs - 1:
            self._plotter.next_plot = 0
        super().on_epoch_end()
        self._write_progress()
        self.print_to_log_file(f"Waited for data: {self.waited_s:.2f} s")
        left = round((self.num_epochs - self.current_epoch) * (self._pace() or 0))
        self.print_to_log_file(f"Time left: {timedelta(seconds=left)}")

    def load_checkpoint(self, filename_or_checkpoint: Any) -> None:
        super().load_checkpoint(filename_or_checkpoint)
        self._weights = Path(filename_or_checkpoint).stem.removeprefix("checkpoint_")

    def on_train_end(self) -> None:
        super().on_train_end()
        self._weights = "final"

    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        with guards.exiting_on_bad_input(), self._holding_fold():
            validate(self, self._weights, save_probabilities, super().perform_actual_validation)

    def _holding_fold(self) -> AbstractContextManager[None]:
        return guards.holding(self._fold_folder) if self.local_rank == 0 else nullcontext()

    def _write_progress(self) -> None:
        if self.local_rank == 0:
            done, pace = self.current_epoch, self._pace()
            replace(self._record, epochs_done=done, seconds_per_epoch=pace).write(self._fold_folder)

    def _pace(self) -> float | None:
        """Return the median seconds of the latest epochs."""
        starts, ends = (
            self.logger.get_value(f"epoch_{at}_timestamps", None) for at in ("start", "end")
        )
        seconds = [end - start for start, end in zip(starts, ends, strict=True)][-10:]
        return statistics.median(seconds) if seconds else None
