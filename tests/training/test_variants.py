"""Variants and seeds, trained as `nnUNetv2_train` trains them."""

import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from nnunetv2.training.lr_scheduler.warmup import Lin_incr_LRScheduler, PolyLRScheduler_offset

from nnunet_organbench import InputError
from nnunet_organbench.engine.choice import DATA
from nnunet_organbench.inference.manifest import Member
from nnunet_organbench.inference.model import load_model
from nnunet_organbench.training import steps
from nnunet_organbench.training.fairness import compare_runs
from nnunet_organbench.training.logs import logged_curves
from nnunet_organbench.training.optimizer import WarmPolyScheduler, fused
from nnunet_organbench.training.record import read_record
from nnunet_organbench.training.runs import read_run
from tests.tiny import DATASET, make_trainer, replan

ADAMW = {"base": "plain_unet", "optimizer": "adamw", "learning_rate": 0.002, "warmup_epochs": 2}


def train(configuration, **options):
    trainer = make_trainer(configuration=configuration, **options)
    trainer.run_training()
    return Path(trainer.output_folder)


def checkpoint(fold):
    return torch.load(fold / "checkpoint_final.pth", weights_only=False)


def same_weights(one, other):
    return all(map(torch.equal, *(each["network_weights"].values() for each in (one, other))))


def test_a_variant_trains_as_it_says_on_the_same_data_and_is_a_departure(planned, monkeypatch):
    plain = train("3d_fullres")
    folders = {*(planned / "nnUNet_preprocessed" / DATASET).iterdir()}
    own = ADAMW | {"epochs": 3, "weight_decay": 0.1, "max_features": 6}
    replan(planned, variants={"mine": own | {"loss_weights": "inverse_volume"}})
    fast_steps = []
    monkeypatch.setattr(
        steps, "train_step", lambda *a, step=steps.train_step: fast_steps.append(1) or step(*a)
    )

    fold = train("mine")

    saved = checkpoint(fold)["optimizer_state"]
    assert saved["state"][0].keys() == {"step", "exp_avg", "exp_avg_sq"}
    assert saved["param_groups"][0]["weight_decay"] == 0.1
    assert len(fast_steps) == 6
    assert {*(planned / "nnUNet_preprocessed" / DATASET).iterdir()} == folders
    run = read_run(fold)
    assert run.curves["learning_rate"] == [0.001, 0.002, 0.002]
    assert run.parameters < read_run(plain).parameters
    assert run.hours == pytest.approx(sum(run.curves["seconds"]) / 3600)
    for name, values in logged_curves(fold).items():
        np.testing.assert_allclose(run.curves[name], values, atol=0.006)
    weights = read_record(fold).organ_weights
    assert min(weights, key=weights.get) == "liver"
    assert np.mean([*weights.values()]) == pytest.approx(1)
    load_model(Member(folder=str(fold.parent)))

    fairness = compare_runs({"Plain": [plain], "Mine": [fold]})
    assert fairness.findings == ()
    assert fairness.departures == {
        "Mine": "Mine departs from the shared recipe: epochs 3 in place of 2; optimiser AdamW in "
        "place of SGD; learning rate 0.002 in place of 0.01; weight decay 0.1 in place of 3e-05; "
        "warm-up epochs 2 in place of 0; loss weights inverse volume in place of equal; "
        "max_features = 6."
    }
    with pytest.raises(InputError, match=r"__mine \(would change: .*learning_rate"):
        replan(planned, variants={"mine": own | {"learning_rate": 0.1}})


def test_a_variant_refuses_another_networks_trainer(planned, capsys):
    replan(planned, variants={"mine": ADAMW})

    with pytest.raises(SystemExit, match="2"):
        make_trainer("nnUNetTrainerResEncM", "mine")

    assert "Train it with -tr nnUNetTrainerPlainUNet" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["fast", "stock"])
def test_a_seed_gives_the_same_weights_with_any_workers_and_after_a_stop(
    planned, monkeypatch, path
):
    monkeypatch.setenv(DATA, path)
    earlier = {*multiprocessing.active_children()}
    replan(planned, seeds=[0, 1], variants={"mine": ADAMW}, iterations_per_epoch=3)
    first = checkpoint(train("mine_seed0"))
    other = checkpoint(train("mine_seed1"))
    monkeypatch.setenv("nnUNet_results", str(planned / "again"))
    monkeypatch.setenv("nnUNet_n_proc_DA", "2")
    stopped = make_trainer(configuration="mine_seed0")

    def step_then_stop(trainer, batch, step=steps.train_step):
        if trainer is stopped and trainer.current_epoch == 1:
            for process in {
                *multiprocessing.active_children(),
                multiprocessing.current_process(),
            } - earlier:
                os.kill(process.pid, signal.SIGTERM)
        return step(trainer, batch)

    monkeypatch.setattr(steps, "train_step", step_then_stop)
    with pytest.raises(SystemExit, match="143"):
        stopped.run_training()
    fold = train("mine_seed0", resume=True)

    assert same_weights(first, checkpoint(fold))
    assert not same_weights(first, other)
    assert read_run(fold).seed == 0
    assert {*multiprocessing.active_children()} <= earlier


def test_the_warm_up_is_that_of_nnunets_own_trainers():
    optimizer = torch.optim.SGD([torch.zeros(1)])

    def rates(schedule, epochs):
        return [schedule.step(epoch) or optimizer.param_groups[0]["lr"] for epoch in epochs]

    expected = rates(Lin_incr_LRScheduler(optimizer, 0.3, 4), range(4))
    expected += rates(PolyLRScheduler_offset(optimizer, 0.3, 10, 4), range(4, 10))
    assert rates(WarmPolyScheduler(optimizer, 0.3, 10, 4), range(10)) == pytest.approx(expected)


def test_fused_adamw_takes_torchs_steps_after_a_checkpoint_in_another_layout():
    torch.manual_seed(0)
    plain = torch.randn(3, 4, 3, 3, 3, requires_grad=True)
    gradients = torch.randn(3, *plain.shape)
    expected = torch.optim.AdamW([plain], 0.1)
    plain.grad = gradients[0]
    expected.step()
    turned = plain.detach().clone(memory_format=torch.channels_last_3d).requires_grad_()
    actual = torch.optim.AdamW([turned], 0.1)
    actual.load_state_dict(
        torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, expected.state_dict())
    )

    for gradient in gradients[1:]:
        plain.grad, turned.grad = gradient, torch.empty_like(turned).copy_(gradient)
        expected.step()
        with fused(actual):
            actual.step()

    torch.testing.assert_close(turned, plain)


def test_primus_trains_with_its_authors_optimiser_and_predicts(planned):
    small = {"base": "primus_authors", "embed_dim": 12, "depth": 1, "num_heads": 1, "epochs": 1}
    replan(planned, variants={"small": small})

    fold = train("small", name="nnUNetTrainerPrimus")

    assert checkpoint(fold)["optimizer_state"]["param_groups"][0]["betas"] == (0.9, 0.98)
    network = load_model(Member(folder=str(fold.parent))).network
    assert network(torch.zeros(1, 1, 32, 32, 64)).shape == (1, 7, 32, 32, 64)
