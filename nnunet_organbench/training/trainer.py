"""The trainer that all architectures share: the recipe, its safeguards and its record."""

import os
import shutil
import statistics
import uuid
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from nnunetv2.utilities.default_n_proc_DA import get_allowed_n_proc_DA

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import write_json
from nnunet_organbench.networks.cost import count_parameters
from nnunet_organbench.planning.architectures import require_fit
from nnunet_organbench.planning.folds import SPLITS
from nnunet_organbench.processes import environment, usable_cores
from nnunet_organbench.training import guards
from nnunet_organbench.training.checkpoints import ResumableTrainer
from nnunet_organbench.training.conditions import conditions
from nnunet_organbench.training.record import RunRecord, read_record, validation_note
from nnunet_organbench.workspace import nnunet_folder

_WORKERS = "nnUNet_n_proc_DA"


class OrganBenchTrainer(ResumableTrainer):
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
        self._workers = self._share_cores()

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
        with environment({_WORKERS: str(self._workers)}):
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
        super().on_epoch_end()
        self._write_progress()

    def load_checkpoint(self, filename_or_checkpoint: Any) -> None:
        super().load_checkpoint(filename_or_checkpoint)
        self._weights = Path(filename_or_checkpoint).stem.removeprefix("checkpoint_")

    def on_train_end(self) -> None:
        super().on_train_end()
        self._weights = "final"

    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        """Predict the fold's own cases, and note with which weights once all are there."""
        note = validation_note(self._fold_folder)
        with guards.exiting_on_bad_input(), self._holding_fold():
            note.unlink(missing_ok=True)
            super().perform_actual_validation(save_probabilities)
            if self.local_rank == 0:
                write_json(note, {"checkpoint": self._weights})

    def _holding_fold(self) -> AbstractContextManager[None]:
        return guards.holding(self._fold_folder) if self.local_rank == 0 else nullcontext()

    def _write_progress(self) -> None:
        if self.local_rank != 0:
            return
        starts, ends = (
            self.logger.get_value(f"epoch_{at}_timestamps", None) for at in ("start", "end")
        )
        seconds = [end - start for start, end in zip(starts, ends, strict=True)][-10:]
        pace = statistics.median(seconds) if seconds else None
        record = replace(self._record, epochs_done=self.current_epoch, seconds_per_epoch=pace)
        record.write(self._fold_folder)

    def _share_cores(self) -> int:
        """Return the number of loading workers, by the cores we were given and not the host's."""
        cores = max(1, usable_cores() // (dist.get_world_size() if self.is_ddp else 1))
        on_cpu = self.device.type == "cpu"  # then the network needs most of the cores itself
        workers = min(get_allowed_n_proc_DA(), cores // 4 if on_cpu else cores)
        workers = int(os.environ.get(_WORKERS, workers))
        if on_cpu:
            torch.set_num_threads(max(1, cores - workers))
        return workers
