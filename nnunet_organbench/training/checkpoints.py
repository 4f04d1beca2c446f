"""Training that survives being stopped, killed or starved of disk, at any moment."""

import math
import os
import signal
import time
from pathlib import Path
from typing import Any, SupportsFloat

import torch
import torch.distributed as dist

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import remove_partials, replacing
from nnunet_organbench.training.signals import StopRequest, deferring_signals
from nnunet_organbench.training.stepping import SteppingTrainer
from nnunet_organbench.training.unawaited import Fetched

# A lone overflow in float16 is normal, and the gradient scaler skips that step.
MAX_BAD_STEPS = 20
LONGEST_UNSAVED_S = 600
# Saving more often than that is allowed to cost this share of the time.
SAVING_SHARE = 0.01
_STEPS_KEY = "organbench_steps_into_epoch"


class ResumableTrainer(SteppingTrainer):
    """Saves whole checkpoints or none, by elapsed time and when asked to stop."""

    current_epoch: int
    num_iterations_per_epoch: int
    _stop = StopRequest()
    _steps_into_epoch = 0
    _bad_steps = 0
    _next_save = 0.0
    # Fast steps read these a step late, when the device has the next step to go on with.
    _last_loss: SupportsFloat = 0.0
    _last_vote: SupportsFloat = 0

    def run_training(self) -> None:
        self._stop = StopRequest()
        self.save_every = math.inf  # on_epoch_end saves by time instead
        if self.local_rank == 0:
            remove_partials(Path(self.output_folder))
        with deferring_signals(self._stop):
            try:
                super().run_training()
            finally:
                for loader in (self.dataloader_train, self.dataloader_val):
                    if hasattr(loader, "_finish"):
                        loader._finish()
        if number := int(float(self._vote_on_stopping())):  # it came too late to interrupt a step
            raise SystemExit(128 + number)

    def on_train_start(self) -> None:
        super().on_train_start()
        self._full_epoch = self.num_iterations_per_epoch

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.num_iterations_per_epoch = self._full_epoch - self._steps_into_epoch

    def train_step(self, batch: dict) -> dict:
        vote = self._vote_on_stopping()
        if self.fast_steps and self.is_ddp:
            vote, self._last_vote = self._last_vote, vote
        if number := int(float(vote)):
            self._save_latest()
            self.print_to_log_file(f"Stopped by {signal.Signals(number).name}. Resume with --c.")
            if self.is_ddp:
                dist.barrier()
            raise SystemExit(128 + number)
        result = super().train_step(batch)
        self._steps_into_epoch += 1
        loss = result["loss"]
        if self.fast_steps:
            loss, self._last_loss = self._last_loss, loss
        self._bad_steps = 0 if math.isfinite(loss) else self._bad_steps + 1
        if self._bad_steps >= MAX_BAD_STEPS:
            raise self._diverged(f"the loss has not been finite for {MAX_BAD_STEPS} steps")
        return result

    def on_train_epoch_end(self, train_outputs: list[dict]) -> None:
        self._require_finite_weights()
        super().on_train_epoch_end(train_outputs)
        self._steps_into_epoch = 0
        self.num_iterations_per_epoch = self._full_epoch

    def on_epoch_end(self) -> None:
        super().on_epoch_end()
        if time.monotonic() >= self._next_save and self.current_epoch < self.num_epochs:
            self._save_latest()

    def save_checkpoint(self, filename: str) -> None:
        if self.local_rank != 0 or self.disable_checkpointing:
            return
        try:
            with replacing(Path(filename)) as partial, partial.open("wb") as file:
                super().save_checkpoint(file)
                file.flush()
                os.fsync(file.fileno())
        except (OSError, RuntimeError) as error:  # torch turns a short write into the latter
            raise InputError(
                f"{filename} could not be written ({_root_cause(error)}). The earlier "
                "checkpoint is intact. Free some disk space and resume with --c."
            ) from error

    def load_checkpoint(self, filename_or_checkpoint: Any) -> None:
        super().load_checkpoint(filename_or_checkpoint)
        self._steps_into_epoch = self.my_init_kwargs.pop(_STEPS_KEY, 0)
        for values in self.logger.get_checkpoint().values():
            del values[self.current_epoch :]  # what an interrupted epoch had logged

    def _save_latest(self) -> None:
        """Save so that a resumed run takes exactly the steps that this one has left."""
        self._require_finite_weights()
        started = time.monotonic()
        self.my_init_kwargs[_STEPS_KEY] = self._steps_into_epoch
        self.current_epoch -= 1  # nnU-Net stores the epoch after the current one
        self.save_checkpoint(str(Path(self.output_folder, "checkpoint_latest.pth")))
        self.current_epoch += 1
        del self.my_init_kwargs[_STEPS_KEY]
        now = time.monotonic()
        self._next_save = now + min(LONGEST_UNSAVED_S, (now - started) / SAVING_SHARE)

    def _vote_on_stopping(self) -> SupportsFloat:
        """Return the signal that any rank has had: one that stopped alone would hang the rest."""
        if not self.is_ddp:
            return self._stop.signal
        number = torch.full((), self._stop.signal, device=self.device)
        dist.all_reduce(number, dist.ReduceOp.MAX)
        return Fetched(number) if self.fast_steps else number

    def _require_finite_weights(self) -> None:
        for name, tensor in self.bare_network.state_dict().items():
            if not tensor.isfinite().all():
                raise self._diverged(f"{name} is no longer finite")

    def _diverged(self, cause: str) -> InputError:
        return InputError(
            f"{self.output_folder}: training diverged in epoch {self.current_epoch}: {cause}. "
            "The checkpoints from before are kept. Look for NaN in the images; if there is none, "
            'resume with --c, or plan under another name with precision = "bf16" or "fp32".'
        )


def _root_cause(error: BaseException) -> BaseException:
    """Return the system's own error, which torch buries under those of its archive writer."""
    if isinstance(error, OSError) or error.__context__ is None:
        return error
    return _root_cause(error.__context__)
