import multiprocessing
import sys
from importlib.metadata import entry_points

import torch
from nnunetv2.training.logging.nnunet_logger import LocalLogger
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunet_organbench.datasets.synthetic import write_cases
from nnunet_organbench.io.checksums import sha256
from nnunet_organbench.study import run, worker
from nnunet_organbench.study.launcher import Outcome
from nnunet_organbench.training.recipe import RecipeTrainer


def write_study(root, top='models = ["plain_unet"]', tables="", runs=1):
    """Write a study of the planned data set, with a small external set."""
    names = [f"new_{number}" for number in range(3)]
    folders = root / "held out/images", root / "held out/labels"
    write_cases(*folders, names, spacing_mm=(12.0, 12.0, 12.0), orientation="PSR", seed=1)
    path = root / "study.toml"
    path.write_text(
        f'dataset = 901\noverrides = "tiny.toml"\n{top}\n'
        '[external]\nimages = "held out/images"\nlabels = "held out/labels"\n'
        f'[execution]\ndevice = "cpu"\nruns_at_once = {runs}\n{tables}'
    )
    return path


def run_steps_here(monkeypatch):
    """Have studies run their steps in this process, which spares each step its imports."""

    def run_locally(steps, slots):
        outcomes = {}
        for step in steps:
            step.folder.mkdir(parents=True, exist_ok=True)
            if any(outcomes[name] is not Outcome.DONE for name in step.needs):
                outcomes[step.name] = Outcome.BLOCKED
            else:
                outcomes[step.name] = Outcome.FAILED if worker.work(step) else Outcome.DONE
        return outcomes

    monkeypatch.setattr(sys, "argv", sys.argv)  # which `work` replaces
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setattr(run, "run_locally", run_locally)
    monkeypatch.setattr(LocalLogger, "plot_progress_png", lambda *_: None)  # a second each


def shrink_stock_nnunet(monkeypatch):
    """Give nnU-Net's own trainers two steps an epoch. Its workers fork, and so import nothing."""
    run_training = nnUNetTrainer.run_training

    def shortened(self):
        if not isinstance(self, RecipeTrainer):
            self.num_iterations_per_epoch, self.num_val_iterations_per_epoch = 2, 1
        run_training(self)

    monkeypatch.setattr(nnUNetTrainer, "run_training", shortened)
    monkeypatch.setenv("nnUNet_n_proc_DA", "0")
    fork = multiprocessing.get_context("fork")
    monkeypatch.setattr(multiprocessing, "get_context", lambda _=None: fork)


def stock_command(monkeypatch, words):
    monkeypatch.setattr(sys, "argv", words)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    entry_points(group="console_scripts")[words[0]].load()()


def checksums(*folders):
    return {path: sha256(path) for each in folders for path in each.rglob("*") if path.is_file()}
