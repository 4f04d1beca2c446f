"""The trainer that all architectures share: the recipe, its safeguards and its record."""

import copy
import math
import shutil
import signal
import statistics
import uuid
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch

from nnunet_organbench.engine.parts import Part
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import remove_partials, write_json
from nnunet_organbench.inference.devices import find_device
from nnunet_organbench.networks.cost import count_parameters
from nnunet_organbench.planning.architectures import require_fit
from nnunet_organbench.planning.folds import SPLITS
from nnunet_organbench.planning.overrides import PLANS_KEY
from nnunet_organbench.planning.variants import variant_name
from nnunet_organbench.training import guards, ranks
from nnunet_organbench.training.checkpoints import SavingPace, write_whole
from nnunet_organbench.training.choosing import choose_for
from nnunet_organbench.training.conditions import conditions, declared
from nnunet_organbench.training.feeding import end_workers
from nnunet_organbench.training.plot import PacedLogger
from nnunet_organbench.training.pretrained import SOURCES_KEY, watch_loading
from nnunet_organbench.training.recipe import RecipeTrainer
from nnunet_organbench.training.record import RunRecord, read_record, validation_note
from nnunet_organbench.training.runs import planned_grid
from nnunet_organbench.training.signals import deferring_signals
from nnunet_organbench.training.validation import validate
from nnunet_organbench.training.watch import Watch, safer_precisions, weights_fault
from nnunet_organbench.workspace import nnunet_folder

_STEPS_KEY = "organbench_steps_into_epoch"
# What nnU-Net's logger calls the record's curves.
_CURVES = {
    "train_loss": "train_losses",
    "val_loss": "val_losses",
    "pseudo_dice": "mean_fg_dice",
    "learning_rate": "lrs",
}


class OrganBenchTrainer(RecipeTrainer):
    """Subclass this and set `architecture` to put a network under the shared recipe."""

    current_epoch: int
    num_iterations_per_epoch: int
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
            guards.refuse_stock_plans_beside_ours(plans)
            require_fit(plans, configuration, name, self.architecture)
            self._splits = guards.planned_splits(plans, fold)
            model = results / f"{name}__{plans['plans_name']}__{configuration}"
            guards.require_unchanged(model, plans, self._splits, configuration, name)
            find_device(device)
            super().__init__(plans, configuration, fold, dataset_json, device)
            guards.require_preprocessed(plans, Path(self.preprocessed_dataset_folder), self._splits)
        self._fold_folder = Path(self.output_folder)
        self._plotter = self.logger.local_logger = PacedLogger()
        self._saving = SavingPace()

    def initialize(self) -> None:
        oversampling = self.oversample_foreground_percent
        with guards.exiting_on_bad_input():
            self.engine, self.prediction_engine, self.recompute = choose_for(self)
            super().initialize()
        self._conditions = conditions(self, self._splits, oversampling)
        validated = [] if self.fold == "all" else self._splits[self.fold]["val"]
        held_out = self.plans_manager.plans[PLANS_KEY].get("held_out", [])
        self._stop_watching_weights = watch_loading(self, validated + held_out)
        self._watch = Watch(self.device, late=Part.STEPS in self.engine)

    def run_training(self) -> None:
        with guards.exiting_on_bad_input(), self._holding_fold():
            if not self._resuming:
                guards.refuse_overwriting(self._fold_folder)
            if self.local_rank == 0:
                remove_partials(self._fold_folder)
            if not self.was_initialized:
                self.initialize()  # While the self-check runs, a signal still ends the process.
            self.save_every = math.inf  # on_epoch_end saves by time instead
            with deferring_signals(self._watch.request):
                try:
                    super().run_training()
                finally:
                    end_workers(self.dataloader_train, self.dataloader_val)
        if number := self._watch.stop_signal(final=True):  # too late to interrupt a step
            raise SystemExit(128 + number)

    def on_train_start(self) -> None:
        self._stop_watching_weights()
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
        grid = self.configuration_manager.configuration
        sources = self.my_init_kwargs.get(SOURCES_KEY, [])
        self._record = RunRecord(
            run_id=earlier.run_id if earlier else uuid.uuid4().hex,
            parameters=count_parameters(self.bare_network),
            conditions=self._conditions,
            grid=planned_grid(grid),
            epochs=self.num_epochs,
            engine=self.engine.as_json(),
            recomputed=str(self.recompute),
            variant=variant_name(grid),
            declared=declared(self),
            options=self.variant.options if self.variant else {},
            organ_weights=self.organ_weights,
            seed=self.seed,
            pretrained=[{k: v for k, v in each.items() if k != "cases"} for each in sources],
        )
        self._full_epoch = self.num_iterations_per_epoch
        if self.local_rank == 0:
            validation_note(self._fold_folder).unlink(missing_ok=True)
        self._write_progress()

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.num_iterations_per_epoch = self._full_epoch - self._steps_into_epoch
        self.feed.waited_s = 0
        self.feed.start_waiting()

    def train_step(self, batch: dict) -> dict:
        with self.feed.stepping():
            if number := self._watch.stop_signal():
                self._save_latest()
                self.print_to_log_file(
                    f"Stopped by {signal.Signals(number).name}. Resume with --c."
                )
                ranks.meet()
                raise SystemExit(128 + number)
            result = super().train_step(batch)
            self._steps_into_epoch += 1
            self._refuse_divergence(self._watch.loss_fault(result["loss"]))
            return result

    def on_train_epoch_end(self, train_outputs: list[dict]) -> None:
        self._refuse_divergence(weights_fault(self.bare_network))
        super().on_train_epoch_end(train_outputs)
        self._steps_into_epoch = 0
        self.num_iterations_per_epoch = self._full_epoch

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        self.feed.start_waiting()

    def validation_step(self, batch: dict) -> dict:
        with self.feed.stepping():
            return super().validation_step(batch)

    def on_epoch_end(self) -> None:
        if self.current_epoch == self.num_epochs - 1:
            self._plotter.next_plot = 0
        super().on_epoch_end()
        if self._saving.is_due and self.current_epoch < self.num_epochs:
            self._save_latest()
        self._write_progress()
        self.print_to_log_file(f"Waited for data: {self.feed.waited_s:.2f} s")
        left = round((self.num_epochs - self.current_epoch) * (self._pace() or 0))
        self.print_to_log_file(f"Time left: {timedelta(seconds=left)}")

    def save_checkpoint(self, filename: str) -> None:
        if self.local_rank == 0 and not self.disable_checkpointing:
            write_whole(Path(filename), super().save_checkpoint)

    def load_checkpoint(self, filename_or_checkpoint: Any) -> None:
        super().load_checkpoint(filename_or_checkpoint)
        self._stop_watching_weights()
        self._steps_into_epoch = self.my_init_kwargs.pop(_STEPS_KEY, 0)
        for values in self.logger.get_checkpoint().values():
            del values[self.current_epoch :]  # what an interrupted epoch had logged
        self._weights = Path(filename_or_checkpoint).stem.removeprefix("checkpoint_")

    def on_train_end(self) -> None:
        super().on_train_end()
        self._weights = "final"

    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        with guards.exiting_on_bad_input(), self._holding_fold():
            validate(self, self._weights, save_probabilities, super().perform_actual_validation)

    def _save_latest(self) -> None:
        """Save so that a resumed run takes exactly the steps that this one has left."""
        self._refuse_divergence(weights_fault(self.bare_network))
        snapshot = copy.copy(self)
        snapshot.my_init_kwargs = {**self.my_init_kwargs, _STEPS_KEY: self._steps_into_epoch}
        snapshot.current_epoch -= 1  # nnU-Net stores the epoch after the current one
        with self._saving.saving():
            snapshot.save_checkpoint(str(self._fold_folder / "checkpoint_latest.pth"))

    def _refuse_divergence(self, cause: str | None) -> None:
        if cause:
            raise InputError(
                f"{self.output_folder}: training diverged in epoch {self.current_epoch}: {cause}. "
                "The checkpoints from before are kept. Look for NaN in the images. If there is "
                "none, resume with --c, or plan under another name with precision = "
                f"{safer_precisions(self.device)}."
            )

    def _holding_fold(self) -> AbstractContextManager[None]:
        return guards.holding(self._fold_folder) if self.local_rank == 0 else nullcontext()

    def _write_progress(self) -> None:
        if self.local_rank != 0:
            return
        logged = {name: self.logger.get_value(key, None) for name, key in _CURVES.items()}
        curves = {
            name: [float(f"{value:.6g}") if math.isfinite(value) else None for value in values]
            for name, values in (logged | {"seconds": self._seconds()}).items()
        }
        done, pace = self.current_epoch, self._pace()
        record = replace(self._record, epochs_done=done, seconds_per_epoch=pace, curves=curves)
        record.write(self._fold_folder)

    def _seconds(self) -> list[float]:
        starts, ends = (
            self.logger.get_value(f"epoch_{at}_timestamps", None) for at in ("start", "end")
        )
        return [end - start for start, end in zip(starts, ends, strict=True)]

    def _pace(self) -> float | None:
        """Return the median seconds of the latest epochs."""
        return statistics.median(seconds[-10:]) if (seconds := self._seconds()) else None
