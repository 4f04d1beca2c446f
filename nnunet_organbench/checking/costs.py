"""What a job costs on one engine.

The figures are seconds for a prediction's `forward` pass of one patch beside `stock_forward`,
and for a training's `step`
alone and its `iteration` and `validation` iteration with their data. `gib` is the peak memory:
measured on CUDA, and counted for a training on the CPU. `busy` marks times that other programs
have lengthened, and `recompute` is the level that the training needs here.
"""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from nnunet_organbench.checking.layers import Bench
from nnunet_organbench.checking.timing import Load, seconds
from nnunet_organbench.engine.parts import STOCK, Engine, Part
from nnunet_organbench.engine.trials import Job, Trial, Verdict
from nnunet_organbench.errors import InputError
from nnunet_organbench.networks.memory import GIB, step_bytes

_TIMED_S, _MOST_CALLS, _ROUNDS = 2.0, 60, 5


def measure(trial: Trial) -> Verdict:
    job, engine = trial.job, Engine(trial.on)
    try:
        figures = _training(job, engine) if job.purpose == "training" else _prediction(job, engine)
    except InputError as error:
        return Verdict(str(error), lasting=False)
    return Verdict(None, figures, lasting="busy" not in figures)


def _prediction(job: Job, engine: Engine) -> dict[str, float]:
    """Time stock's pass too, in turn with this one, so that a busy spell slows both."""
    bench = Bench(job, 1)
    figures: dict[str, float] = {}
    passes = {}
    for name, each in (("forward", engine), ("stock_forward", STOCK)):
        passes[name] = partial(bench.one_pass, bench.network(each))
        seconds(passes[name], job.device)
        figures = figures or _peak(passes[name], job)
    calls = min(_MOST_CALLS, 1 + int(0.1 / seconds(passes["forward"], job.device)))
    load = Load()
    rounds = [[seconds(x, job.device, calls) for x in passes.values()] for _ in range(_ROUNDS)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    return figures | dict(zip(passes, medians, strict=True)) | _busy(load, job)


def _peak(work: Callable[[], object], job: Job) -> dict[str, float]:
    """Measure a call that is not the first: cuDNN's first trials take whatever is free."""
    if job.device_type != "cuda":
        return {}
    torch.cuda.reset_peak_memory_stats()
    seconds(work, job.device)
    return {"gib": torch.cuda.max_memory_allocated() / GIB}


def _busy(load: Load, job: Job) -> dict[str, float]:
    return {"busy": 1} if job.device_type == "cpu" and load.is_high() else {}


def _training(job: Job, engine: Engine) -> dict[str, float]:
    from nnunet_organbench.checking.rehearsal import rehearse
    from nnunet_organbench.training.feeding import end_workers
    from nnunet_organbench.training.room import recomputing_needed

    device, shape = torch.device(job.device), (job.batches["batch_size"], job.channels, *job.patch)
    network = Bench(job, 1).network(engine.without([Part.COMPILE], "")).cpu()
    level = recomputing_needed(network, shape, device, print)
    figures = {"recompute": float(level)}
    if device.type == "cpu":
        figures["gib"] = step_bytes(network, shape, device, level) / GIB
    trainer = rehearse(job, engine, level)
    threads = torch.get_num_threads()
    if device.type == "cuda":
        torch.set_num_threads(1)  # as nnUNetv2_train does
    train, val = trainer.get_dataloaders()
    try:
        batch = next(train)
        batch["data"] = batch["data"].to(device)
        batch["target"] = [target.to(device) for target in batch["target"]]
        step = partial(trainer.train_step, batch)
        seconds(step, job.device)
        load = Load()
        figures |= _peak(step, job) | {"step": _steady(step, job, 1)} | _busy(load, job)
        figures["iteration"] = _with_data(trainer.train_step, train, job, trainer.feed.workers)
        trainer.network.eval()
        with torch.no_grad():
            seconds(partial(trainer.validation_step, batch), job.device)
            figures["validation"] = _with_data(
                trainer.validation_step, val, job, trainer.feed.workers
            )
    finally:
        end_workers(train, val)
        torch.set_num_threads(threads)
    return figures


def _with_data(step: Callable[[Any], object], loader: Any, job: Job, workers: int) -> float:
    """First use up the batches that were made while nothing was timed."""
    seconds(partial(next, loader), job.device, 2 * workers + 6 if workers else 1)
    first = seconds(lambda: step(next(loader)), job.device)
    # Workers deliver in bursts, so time a round of them all, unless the step hides them anyway.
    return _steady(lambda: step(next(loader)), job, max(1, workers) if first < 1 else 1)


def _steady(work: Callable[[], object], job: Job, least: int) -> float:
    """Return the mean time of at least so many calls, and of more if they are quick."""
    first = seconds(work, job.device, least)
    more = min(_MOST_CALLS, int(_TIMED_S / first)) - least
    if more <= 0:
        return first
    return (first * least + seconds(work, job.device, more) * more) / (least + more)
