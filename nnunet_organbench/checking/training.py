"""The trials of the data path and of the steps, against nnU-Net's own."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from nnunet_organbench.checking.judging import relative_error
from nnunet_organbench.checking.rehearsal import Rehearsal, rehearse
from nnunet_organbench.checking.timing import race, seconds
from nnunet_organbench.engine.parts import STOCK, Engine, Part
from nnunet_organbench.engine.trials import Trial, Verdict
from nnunet_organbench.training.fetched import arrived

# Where two labels' weights all but tie, rounding chooses between them.
_IMAGE_ERROR, _OTHER_LABELS = 1e-3, 1e-4
_STEP_ERROR = {"cpu": 2e-3, "cuda": 2e-2}  # there, in float16
_BATCHES = 3


def _loaders(trainer: Rehearsal) -> Any:
    trainer.feed.workers = 0  # so that seeds decide the batches
    return trainer.get_dataloaders()


def _seeded(loader: Any, seed: int) -> dict[str, Any]:
    np.random.seed(seed)  # noqa: NPY002 (nnU-Net draws from the global generator)
    torch.manual_seed(seed)
    return next(loader)


def try_data_path(trial: Trial) -> Verdict:
    """With equal seeds, and every transform on, both paths must give the same batches."""
    trainers = [rehearse(trial.job, engine) for engine in (Engine(trial.on), STOCK)]
    for trainer in trainers:
        trainer.every_transform = True
    ours, stock = map(_loaders, trainers)
    if Part.DATA not in trainers[0].engine:
        return Verdict(trainers[0].engine.notes[Part.DATA])
    errors, shares = [], []

    def compare(kind: int, seed: int) -> None:
        mine, theirs = (_seeded(loaders[kind], seed) for loaders in (ours, stock))
        errors.append(relative_error(mine["data"].cpu(), theirs["data"]))
        pairs = zip(mine["target"], theirs["target"], strict=True)
        other = sum(int((one.cpu() != another).sum()) for one, another in pairs)
        shares.append(max(0, other - 2) / theirs["target"][0].numel())

    for kind, seed in [*((0, seed) for seed in range(_BATCHES)), (1, 0)]:
        seconds(partial(compare, kind, seed), trial.job.device)
    if max(errors) > _IMAGE_ERROR:
        return Verdict("its images are not nnU-Net's", {"error": max(errors)})
    if max(shares) > _OTHER_LABELS:
        return Verdict(f"{max(shares):.2%} of its labels are not nnU-Net's")
    batches = (partial(_seeded, loaders[0], 0) for loaders in (ours, stock))
    return race(next(batches), next(batches), trial.job.device, max(errors))


def try_steps(trial: Trial) -> Verdict:
    """A step that overflows, three that do not, and a validation step must all be nnU-Net's."""
    ours, stock = (rehearse(trial.job, engine) for engine in (Engine(trial.on), STOCK))
    batch = _seeded(_loaders(stock)[1], 0)
    mine, theirs = (_take_steps(trainer, batch) for trainer in (ours, stock))
    errors = {name: relative_error(mine[name], value) for name, value in theirs.items()}
    worst = max(errors, key=errors.__getitem__)
    if errors[worst] > _STEP_ERROR[trial.job.device_type]:
        return Verdict(f"it differs from nnU-Net in {worst}", {"error": errors[worst]})
    steps = (partial(trainer.train_step, batch) for trainer in (ours, stock))
    return race(next(steps), next(steps), trial.job.device, errors[worst])


def _take_steps(trainer: Rehearsal, batch: dict[str, Any]) -> dict[str, torch.Tensor]:
    def fresh() -> dict[str, Any]:  # nnU-Net's validation step writes into its target
        return batch | {"target": [target.clone() for target in batch["target"]]}

    network = trainer.network
    trainer.grad_scaler = torch.amp.GradScaler(trainer.device.type, init_scale=1024)
    start = parameters_to_vector(network.parameters()).detach().clone()
    with next(network.parameters()).register_hook(lambda gradient: gradient * math.inf):
        outputs = [trainer.train_step(fresh())]
    outputs += [trainer.train_step(fresh()) for _ in range(_BATCHES - 1)]
    with network.heads[0].bias.register_hook(lambda gradient: gradient + 100 * 1024):
        outputs.append(trainer.train_step(fresh()))  # This one's gradient is clipped.
        moved = parameters_to_vector(network.parameters()).detach() - start
    results = {
        "the losses": np.array([output["loss"] for output in arrived(outputs)]),
        "the weights": moved,
        "the first layer's weights": moved[: next(network.parameters()).numel()],
        "the running statistics": torch.cat([x.flatten().float() for x in network.buffers()]),
        "the loss scale": trainer.grad_scaler.get_scale(),
    }
    with torch.no_grad():
        network.eval()
        (validation,) = arrived([trainer.validation_step(fresh())])
        network.train()
    results["the validation loss"] = validation.pop("loss")
    results["the validation counts"] = np.array([validation[name] for name in sorted(validation)])
    return {name: torch.as_tensor(value).cpu() for name, value in results.items()}
