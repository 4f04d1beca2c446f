"""The fast steps against nnU-Net's own."""

import copy

import numpy as np
import pytest
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunet_organbench.engine.choice import ENGINE
from nnunet_organbench.training.fetched import Fetched, arrived
from nnunet_organbench.training.loss import DiceCrossEntropy
from nnunet_organbench.training.optimizer import fused
from tests.augmentation.loaders import DEVICE
from tests.augmentation.waiting import never_waiting
from tests.networks.small import FAST, on
from tests.tiny import make_trainer


def trainer_on(engine, monkeypatch, device=DEVICE, supervised=True):
    """The engine chooses the steps alone: the network then runs the fast one's layers."""
    monkeypatch.setenv("nnUNet_compile", "false")
    monkeypatch.setenv(ENGINE, engine)
    trainer = make_trainer()
    trainer.device, trainer.enable_deep_supervision = device, supervised
    trainer.grad_scaler = torch.amp.GradScaler(device.type)  # nnU-Net has one on CUDA alone
    torch.manual_seed(0)
    trainer.initialize()
    on(FAST, trainer.network)
    return trainer


def random_batch(trainer):
    patch = np.array(trainer.configuration_manager.patch_size)
    classes = trainer.label_manager.num_segmentation_heads
    targets = [
        torch.randint(classes, (2, 1, *(patch * scale).astype(int)), dtype=torch.int16)
        for scale in trainer.bare_network.output_scales
    ]
    target = targets if trainer.enable_deep_supervision else targets[0]
    return {"data": torch.randn(2, 1, *patch), "target": target}


@pytest.mark.parametrize("supervised", [True, False])
def test_the_steps_are_nnunets(planned, monkeypatch, supervised):
    cpu = torch.device("cpu")
    fast, stock = (trainer_on(e, monkeypatch, cpu, supervised) for e in ("fast", "stock"))
    assert any(isinstance(module, DiceCrossEntropy) for module in fast.loss.modules())
    assert not any(isinstance(module, DiceCrossEntropy) for module in stock.loss.modules())

    batch = random_batch(fast)
    with torch.no_grad():
        (ours,) = arrived([fast.validation_step(batch)])
        theirs = nnUNetTrainer.validation_step(stock, batch)
    assert ours.keys() == theirs.keys()
    assert ours.pop("loss") == pytest.approx(theirs["loss"], abs=1e-5)
    for name, counts in ours.items():
        np.testing.assert_array_equal(counts, theirs[name], strict=True)

    for _ in range(3):
        batch = random_batch(fast)
        ours, theirs = fast.train_step(batch)["loss"], stock.train_step(batch)["loss"]
        assert (type(ours), type(theirs)) == (Fetched, np.ndarray)
        assert float(ours) == pytest.approx(theirs, abs=1e-5)
    weights = [trainer.network.state_dict() for trainer in (fast, stock)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-4)
    ours, theirs = (trainer.optimizer.state_dict() for trainer in (fast, stock))
    assert ours["param_groups"] == theirs["param_groups"]


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_no_step_waits_for_the_gpu(planned, monkeypatch):
    trainer = trainer_on("fast", monkeypatch)
    batch = random_batch(trainer)
    batch = {"data": batch["data"].cuda(), "target": [part.cuda() for part in batch["target"]]}
    trainer.train_step(batch)
    trainer.validation_step(batch)

    with never_waiting(DEVICE):
        outputs = [trainer.train_step(batch), trainer.validation_step(batch)]

    assert all(np.isfinite(output["loss"]) for output in arrived(outputs))


def test_no_step_reads_a_value_on_the_host(planned, monkeypatch):
    trainer = trainer_on("fast", monkeypatch, torch.device("cpu"))
    batch = random_batch(trainer)
    for name in ("item", "tolist", "__bool__", "__float__", "__int__"):
        monkeypatch.setattr(torch.Tensor, name, lambda *_, name=name: pytest.fail(name))

    outputs = [trainer.train_step(batch), trainer.validation_step(batch)]

    assert all(isinstance(value, Fetched) for output in outputs for value in output.values())


@pytest.mark.parametrize("overflows", [(), (0,), (0, 1, 3)])
def test_fused_sgd_takes_and_skips_the_steps_that_plain_sgd_does(overflows):
    torch.manual_seed(0)
    start = torch.randn(4, 3, 2, 2, 2, device=DEVICE)
    slopes = torch.randn(6, *start.shape, device=DEVICE)
    slopes[list(overflows)] = torch.inf

    def step(weight, optimizer, scaler, slope):
        optimizer.zero_grad()
        scaler.scale((weight * slope).sum()).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()

    def run(layout):
        weight = start.clone(memory_format=layout).requires_grad_()
        optimizer = torch.optim.SGD([weight], 0.1, 0.99, weight_decay=0.01, nesterov=True)
        return weight, optimizer, torch.amp.GradScaler(DEVICE.type)

    plain, ours = run(torch.contiguous_format), run(torch.channels_last_3d)
    for number, slope in enumerate(slopes):
        if number == 4:  # resuming from a checkpoint of the other engine, in another layout
            ours[1].load_state_dict(copy.deepcopy(plain[1].state_dict()))
        step(*plain, slope)
        with fused(ours[1]):
            step(*ours, slope)
        torch.testing.assert_close(ours[0], plain[0])
