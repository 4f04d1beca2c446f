"""Which data path and which steps a run takes, and what its log says."""

import re
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from batchgenerators.dataloading.single_threaded_augmenter import SingleThreadedAugmenter
from batchgeneratorsv2.transforms.intensity.inversion import InvertImageTransform
from nnunetv2.training.logging.nnunet_logger import LocalLogger
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.training.nnUNetTrainer.variants.loss.nnUNetTrainerCELoss import nnUNetTrainerCELoss

from nnunet_organbench import OrganBenchTrainer
from nnunet_organbench.augmentation.loader import DeviceLoader
from nnunet_organbench.engine.choice import DATA, ENGINE
from nnunet_organbench.files import read_json
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.training import steps
from nnunet_organbench.training.record import read_record
from tests.tiny import DATASET, make_trainer, replan


def train(trainer):
    trainer.logger.plot_progress_png = lambda folder: None
    trainer.num_epochs = 1
    trainer.run_training()
    return Path(trainer.log_file).read_text()


def users_trainer(root, *mixins, **methods):
    members = {"architecture": ARCHITECTURES["plain_unet"], **methods}
    kind = type("Mine", (OrganBenchTrainer, *mixins), members)
    folder = root / "nnUNet_preprocessed" / DATASET
    plans, dataset = (read_json(folder / f"{name}.json") for name in ("nnUNetPlans", "dataset"))
    return kind(plans, "3d_fullres", 0, dataset, torch.device("cpu"))


def replaced(trainer):
    return read_record(Path(trainer.output_folder)).conditions["recipe methods replaced"]


@pytest.mark.parametrize(
    ("variables", "data", "steps"),
    [
        ({}, "fast", "on"),
        ({DATA: "stock"}, "nnU-Net's own", "on"),
        ({ENGINE: "stock"}, "nnU-Net's own", "off"),
        ({ENGINE: "stock", DATA: "fast"}, "fast", "off"),
    ],
)
def test_the_switches_choose_and_the_log_says_so(planned, monkeypatch, variables, data, steps):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    trainer = make_trainer()

    log = train(trainer)

    assert f"Data path: {data}" in log
    assert re.search(f"Training engine: .*steps.* {steps} ", log)
    recorded = read_record(Path(trainer.output_folder)).engine
    assert ("data path" in recorded, "steps" in recorded) == (data == "fast", steps == "on")
    loader = DeviceLoader if data == "fast" else SingleThreadedAugmenter
    assert type(trainer.dataloader_train) is type(trainer.dataloader_val) is loader
    assert re.search(r"Waited for data: \d+\.\d\d s \n.* Time left: 0:00:00", log)
    assert replaced(trainer) == []
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("reader")]


def test_a_mistyped_switch_gives_one_line(planned, monkeypatch, capsys):
    monkeypatch.setenv(DATA, "stok")

    with pytest.raises(SystemExit, match="2"):
        make_trainer().run_training()

    assert "Did you mean 'stock'?" in capsys.readouterr().err


def test_the_log_counts_the_time_in_the_loaders_and_the_epochs_left(planned, monkeypatch):
    replan(planned, epochs=3)
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr(
        "nnunet_organbench.training.feeding.time", SimpleNamespace(perf_counter=lambda: now.seconds)
    )
    monkeypatch.setattr("nnunetv2.training.nnUNetTrainer.nnUNetTrainer.time", lambda: now.seconds)

    def taking(seconds, work):
        def slowed(*arguments):
            now.seconds += seconds
            return work(*arguments)

        return slowed

    monkeypatch.setattr(DeviceLoader, "__next__", taking(5, DeviceLoader.__next__))
    monkeypatch.setattr(steps, "train_step", taking(1000, steps.train_step))
    trainer = make_trainer()
    trainer.run_training()

    log = Path(trainer.log_file).read_text()
    assert re.findall(r"Waited for data: (\S+)", log) == ["15.00"] * 3
    assert re.findall(r"Time left: (\S+)", log) == ["1:07:10", "0:33:35", "0:00:00"]


def test_the_plot_takes_a_small_share_of_the_time_and_ends_complete(planned, monkeypatch):
    replan(planned, epochs=4, iterations_per_epoch=1)
    trainer = make_trainer()
    del trainer.logger.plot_progress_png
    drawn = []  # Each drawing takes a second, and each epoch 60.
    clock = SimpleNamespace(monotonic=lambda: 60 * trainer.current_epoch + len(drawn))
    monkeypatch.setattr("nnunet_organbench.training.plot.time", clock)
    monkeypatch.setattr(
        LocalLogger, "plot_progress_png", lambda *_: drawn.append(trainer.current_epoch)
    )

    trainer.run_training()

    assert drawn == [0, 2, 3]


def test_a_transform_of_the_users_runs_on_nnunets_path(planned):
    seen = []

    class Noting(InvertImageTransform):
        def apply(self, sample, **_):
            seen.append(sample["image"].shape)
            return sample

    def get_training_transforms(*arguments, **options):
        transforms = nnUNetTrainer.get_training_transforms(*arguments, **options)
        transforms.transforms.append(Noting(1))
        return transforms

    trainer = users_trainer(planned, get_training_transforms=staticmethod(get_training_transforms))

    assert "nnU-Net's own, with 0 workers (the transforms include Noting)." in train(trainer)
    assert type(trainer.dataloader_train) is SingleThreadedAugmenter
    assert len(seen) >= 4
    assert replaced(trainer) == ["get_training_transforms"]


def test_a_subclass_that_handles_loaders_and_steps_gets_nnunets(planned):
    def get_dataloaders(self):
        loaders = OrganBenchTrainer.get_dataloaders(self)
        assert type(loaders[0]) is SingleThreadedAugmenter
        return loaders

    def train_step(self, batch):
        result = OrganBenchTrainer.train_step(self, batch)
        assert type(result["loss"]) is np.ndarray
        return result

    log = train(users_trainer(planned, get_dataloaders=get_dataloaders, train_step=train_step))

    assert "data path off (Mine replaces get_dataloaders)." in log
    assert "steps off (Mine replaces train_step)." in log


def test_one_of_nnunets_variants_mixed_in_counts_as_a_change(planned):
    trainer = users_trainer(planned, nnUNetTrainerCELoss)

    assert "steps off (Mine replaces _build_loss)." in train(trainer)
    assert isinstance(trainer.loss.loss, torch.nn.CrossEntropyLoss)
    assert replaced(trainer) == ["_build_loss"]


@pytest.mark.parametrize("engines", [("fast", "stock"), ("stock", "fast")])
def test_a_run_resumes_on_the_other_engine(planned, monkeypatch, engines):
    for epochs, engine in enumerate(engines, 1):
        monkeypatch.setenv(ENGINE, engine)
        trainer = make_trainer(resume=epochs > 1)
        trainer.num_epochs = epochs
        trainer.run_training()

    final = torch.load(Path(trainer.output_folder, "checkpoint_final.pth"), weights_only=False)
    assert np.isfinite(final["logging"]["train_losses"]).tolist() == [True, True]
    assert final["optimizer_state"]["param_groups"][0]["fused"] is None
