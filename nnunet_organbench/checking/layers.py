"""The trial of a part inside a network: its layers, its scan, bfloat16 or `torch.compile`.

It runs at the job's own patch, batch and precision, since Triton compiles for the sizes it sees.
"""

import gc
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from nnunet_organbench.checking.judging import (
    GRADIENT,
    Results,
    Scrutiny,
    is_out_of_memory,
    judge,
    relative_error,
)
from nnunet_organbench.checking.specimens import AIR, build, phantom
from nnunet_organbench.checking.timing import race, seconds
from nnunet_organbench.engine.parts import STOCK, Engine, Part
from nnunet_organbench.engine.trials import Job, Trial, Verdict
from nnunet_organbench.inference import devices
from nnunet_organbench.inference.precision import lowered
from nnunet_organbench.networks.compiling import configure_compiling
from nnunet_organbench.networks.fast import set_engine
from nnunet_organbench.networks.recompute import Recompute, set_recomputing
from nnunet_organbench.processes import usable_cores

# bfloat16 moves random networks' logits by 0.5 to 3%. It must also pay for its audits.
BFLOAT16_ERROR, BFLOAT16_SLOWEST = 0.05, 0.85
_LOSS_SCALES = (2.0**16, 2.0**12, 2.0**8, 2.0**4, 1.0)  # from the gradient scaler's first, down


class Bench:
    """A job's inputs at one batch size, and passes of its network over them."""

    def __init__(self, job: Job, batch: int, recompute: Recompute = Recompute.NOTHING) -> None:
        self.job, self._batch, self._recompute = job, batch, recompute
        self._device, self._training = torch.device(job.device), job.purpose == "training"
        samples = batch if self._training else max(2, batch)
        image, labels = phantom(samples, job.channels, job.patch, job.classes)
        if samples > 1:
            image[-1], labels[-1] = AIR, 0
        self._image, self._labels = image.to(self._device), labels.to(self._device)
        self._scale = _LOSS_SCALES[0]

    def network(self, engine: Engine) -> Any:
        """Build the network as a training or a prediction on this engine would have it."""
        network = build(self.job)
        if not self._training:
            network = devices.ready_for(self._device, network, engine)
            return lowered(network, self.job.classes) if Part.BFLOAT16 in engine else network
        set_engine(network.to(self._device), engine)
        set_recomputing(network, self._recompute, math.prod(self.job.patch))
        if Part.COMPILE in engine:
            configure_compiling(usable_cores())
            network.compile()
        return network

    def one_pass(self, network: Any) -> None:
        """Do the work that is timed."""
        if self._training:
            self._differentiate(network, devices.running_on(self._device))
            network.zero_grad()
        else:
            with torch.inference_mode(), devices.running_on(self._device):
                network(self._image[: self._batch])

    def results(self, network: Any, *, exact: bool = False) -> Results:
        """Return, in RAM, all that the network's users see."""
        results: dict[str, Tensor] = {}

        def precision() -> AbstractContextManager[None]:
            return _without_tf32() if exact else devices.running_on(self._device)

        def keep(label: str, outputs: Any) -> None:
            for level, output in enumerate(tree_leaves(outputs)):
                for sample, logits in enumerate(output.detach().cpu()):
                    results[f"output {level} for sample {sample}{label}"] = logits

        def run() -> None:
            if not self._training:
                with torch.inference_mode(), precision():
                    for size in sorted({1, self._batch}):  # nnU-Net's window, and ours
                        logits = [network(patches) for patches in self._image.split(size)]
                        keep(f" in batches of {size}", torch.cat(logits))
                return
            with _without_tf32() if exact else nullcontext():
                keep("", self._differentiate(network, precision()))
            for name, weight in network.named_parameters():
                if weight.grad is not None:
                    results[GRADIENT + name] = weight.grad.cpu() / self._scale
            network.zero_grad()
            results.update((name, x.cpu().clone()) for name, x in network.named_buffers())
            with torch.no_grad(), precision():
                keep(" in validation", network.eval()(self._image))

        seconds(run, self.job.device)
        return results

    def references(self) -> tuple[Results, Results]:
        """Return stock's results in the job's precision, and its exact ones in float32.

        For the first, the weights are off by a few roundings. So the two differ by what rounding
        does to this network even where the job's precision is float32.
        """
        for self._scale in _LOSS_SCALES:
            network = self.network(STOCK)
            with torch.no_grad():
                for weight in network.parameters():
                    weight *= 1 + 1e-6 * torch.randn_like(weight)
            stock = self.results(network)
            if all(value.isfinite().all() for value in stock.values()):
                break
        else:
            raise ArithmeticError("stock's own results are not finite, so none can be judged")
        if self._scale < _LOSS_SCALES[0]:
            self._scale /= 16  # This near to overflowing, other roundings could tip ours over.
        network = self.network(STOCK)
        network.precision = "fp32"
        return stock, self.results(network, exact=True)

    def _differentiate(self, network: Any, precision: AbstractContextManager[None]) -> Any:
        torch.manual_seed(0)  # for drop path
        with precision:
            outputs = network.train()(self._image)
        loss: Any = 0
        for logits in outputs:
            labels = F.interpolate(self._labels[:, None].float(), logits.shape[2:])[:, 0].long()
            loss += F.cross_entropy(logits.float(), labels)
        (self._scale / len(outputs) * loss).backward()
        return outputs


@contextmanager
def _without_tf32() -> Iterator[None]:
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def try_layers(trial: Trial) -> Verdict:
    """Try the part. If memory is short, recompute, and then take one sample at a time."""
    job = trial.job
    if job.network is None:
        return _try_the_compiler(job)
    if job.purpose == "training":
        batch = job.batches["batch_size"]
        sizes = [(batch, Recompute.NOTHING), (batch, Recompute.ALL), (1, Recompute.ALL)]
    else:
        batch = devices.batch_size(torch.device(job.device), math.prod(job.patch))
        sizes = [(batch, Recompute.NOTHING), (1, Recompute.NOTHING)]
    *larger, smallest = dict.fromkeys(sizes)
    for size in larger:
        try:
            return _try_on(Bench(job, *size), trial)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        gc.collect()
    return _try_on(Bench(job, *smallest), trial)


def _try_on(bench: Bench, trial: Trial) -> Verdict:
    ours, slowest = bench.network(Engine(trial.on)), 0.0
    if trial.part is Part.BFLOAT16:
        results, exact = bench.results(ours), bench.results(bench.network(Engine(trial.against)))
        name = next(iter(exact))  # Air has no labels to change.
        error, slowest = relative_error(results[name], exact[name]), BFLOAT16_SLOWEST
        fault = None if error <= BFLOAT16_ERROR else "it moves the logits too far"
    else:
        references = bench.references()
        compiled = Part.COMPILE in trial.on
        with nullcontext() if compiled else Scrutiny():
            results = bench.results(ours)
        fault, error = judge(results, *references)
        slowest = 1.0 if compiled else 0
    if fault:
        return Verdict(fault, {"error": error})
    theirs = partial(bench.one_pass, bench.network(Engine(trial.against)))
    return race(partial(bench.one_pass, ours), theirs, bench.job.device, error, slowest)


def _try_the_compiler(job: Job) -> Verdict:
    """`torch.compile` needs a C compiler, Python's headers and a cache that it can write to."""
    bench = Bench(replace(job, patch=[8, 8, 8]), 2)
    references = bench.references()
    fault, error = judge(bench.results(bench.network(Engine.of(Part.COMPILE))), *references)
    return Verdict(fault, {"error": error})
