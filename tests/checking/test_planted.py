"""Each planted fault turns off its own part alone, and training is then stock's."""

import sys
from pathlib import Path

import pytest
import torch

from nnunet_organbench.checking import timing
from nnunet_organbench.engine import checker
from nnunet_organbench.engine.cache import folder
from nnunet_organbench.engine.choice import ENGINE
from nnunet_organbench.engine.parts import Part
from tests.tiny import make_trainer, replan

pytest.importorskip("triton")
from tests.checking import plants
from tests.kernels.harness import interpreted

ALL = {Part.DATA, Part.STEPS, Part.LAYERS}


@pytest.fixture(autouse=True)
def smallest(planned):
    replan(planned, patch=(8, 8, 8), precision="fp32")


def initialised():
    torch.manual_seed(0)
    trainer = make_trainer()
    trainer.initialize()
    return trainer


def trained(trainer):
    """Return the weights after three steps on seeded batches of the trainer's own data path."""
    from tests.augmentation.loaders import find, seed

    loader, _ = trainer.get_dataloaders()
    stock = getattr(loader, "data_loader", None)
    for noise in find(stock, "GaussianNoiseTransform") if stock else loader._pipeline._transforms:
        if "Noise" in type(getattr(noise, "transform", None)).__name__:
            noise.apply_probability = 0  # its values are drawn at different times
    for number in range(3):
        seed(number)
        trainer.train_step(next(loader))
    return trainer.network.state_dict()


def assert_off_alone(trainer, part, reason, monkeypatch):
    assert trainer.engine.parts == ALL - {part}, trainer.engine.notes
    assert part is None or f"{part} off (" in Path(trainer.log_file).read_text()
    assert part is None or reason in trainer.engine.notes[part]
    assert Part.WINDOW in trainer.prediction_engine
    ours = trained(trainer)
    monkeypatch.setenv(ENGINE, "stock")
    stock = initialised()
    start = {name: weight.clone() for name, weight in stock.network.state_dict().items()}
    stock = trained(stock)
    assert max((stock[name] - start[name]).abs().max() for name in start) > 1e-2
    torch.testing.assert_close(ours, stock, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("plant", "part", "reason"),
    [
        (plants.nothing, None, None),
        (plants.wrong_forward, Part.LAYERS, "is off by"),
        (plants.wrong_gradient, Part.LAYERS, "gradient of decoder.stages.0.convs.1.norm.bias"),
        (plants.unwritten_memory, Part.LAYERS, "is off by inf"),
        (plants.race, Part.LAYERS, "two different results"),
    ],
)
def test_a_fault_in_a_triton_kernel(in_this_process, monkeypatch, plant, part, reason):
    plant(monkeypatch)
    with interpreted():
        trainer = initialised()
        assert_off_alone(trainer, part, reason, monkeypatch)

    is_forward = plant not in (plants.nothing, plants.wrong_gradient)
    assert (Part.LAYERS in trainer.prediction_engine) != is_forward


@pytest.mark.parametrize(
    ("plant", "part", "reason"),
    [
        (plants.wrong_augmentation, Part.DATA, "labels are not nnU-Net's"),
        (plants.wrong_step, Part.STEPS, "differs from nnU-Net in the"),
        (plants.slow_kernel, Part.LAYERS, "it is slower"),
    ],
)
def test_a_fault_elsewhere(in_this_process, monkeypatch, plant, part, reason):
    plant(monkeypatch)
    monkeypatch.setattr(timing, "NOISE_S", 0.15)  # Only the planted delay is more.
    monkeypatch.setattr(timing, "SLOWEST", 1.05)
    monkeypatch.setattr(timing.time, "perf_counter", timing.time.thread_time)

    assert_off_alone(initialised(), part, reason, monkeypatch)


@pytest.mark.parametrize(
    ("plant", "reason", "kept"),
    [
        ("crash", "its check crashed: Segmentation fault", 3),
        ("hang", "did not finish in time", 3),
        ("missing_compiler", "Failed to find C compiler", 5),
    ],
)
def test_a_fault_that_ends_the_child(monkeypatch, plant, reason, kept):
    monkeypatch.setattr(checker, "COMMAND", (sys.executable, plants.__file__, plant))
    assert_off_alone(initialised(), Part.LAYERS, reason, monkeypatch)

    assert len([*folder().glob("*.json")]) == kept  # never a signal or a time-out
