"""`organbench check`: the self-check on demand, with what each network costs on either engine."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from nnunet_organbench.engine.cache import device_name, machine
from nnunet_organbench.engine.checker import Checker
from nnunet_organbench.engine.choice import (
    COMPILE,
    DATA,
    ENGINE,
    SCAN,
    choose,
    compiled_trials,
    with_compiling,
)
from nnunet_organbench.engine.parts import Part
from nnunet_organbench.engine.trials import Job, Purpose, Trial
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import user_path
from nnunet_organbench.inference.choosing import say
from nnunet_organbench.inference.devices import find_device
from nnunet_organbench.inference.workloads import Workload, workloads
from nnunet_organbench.io.written import Written
from nnunet_organbench.processes import environment

FORMAT = {"format": "organbench-check", "format_version": 1}
CPU_PATCH = (64, 64, 64)  # The published ones would take a CPU days.
Report = dict[str, Any]


def check(
    architectures: Sequence[str] | str | None = None,
    out: str | Path | None = None,
    *,
    dataset: int | str | None = None,
    plans: str = "nnUNetPlans",
    device: str | torch.device | None = None,
    only: Purpose | None = None,
    patch: Sequence[int] | None = None,
    thorough: bool = False,
    again: bool = False,
    show: Callable[[str, Report], object] | None = None,
) -> Report:
    """Check each network's fast parts on this machine, and time it on either engine.

    All results are kept, so a later call goes on where this one stopped, and training and
    prediction at the same sizes need no check of their own.

    Args:
        architectures: Keys such as `swin_unetr`, or trainers' names. By default, the ten.
        out: A JSON file for the report, written anew after each network.
        dataset, plans: Take the sizes from these plans. By default they are the published ones.
        device: By default the GPU, or without one the CPU.
        only: Leave out `training` or `prediction`, by naming the other.
        patch: Without a data set, the patch to use. On the CPU the default is `CPU_PATCH`.
        thorough: Also compile both engines. Training then uses the fastest.
        again: Discard the results that were kept.
        show: Is given each network's label and its part of the report, as soon as that is done.
    """
    found = find_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if found.type == "mps":
        raise InputError("There is no fast code for mps, so nothing to check. Give -device cpu.")
    if patch is not None and dataset is not None:
        raise InputError("The data set's plans give the patch. Leave out --patch or -d.")
    if patch is not None and not (len(patch) == 3 and all(8 <= edge <= 1024 for edge in patch)):
        raise InputError(f"The patch is {list(patch)}. Give three edges of 8 to 1024 voxels.")
    if file := out and user_path(out):
        if file.suffix.lower() != ".json":
            raise InputError(f"{file} is to hold JSON. Give a file name that ends in .json.")
        written = Written(file.parent, "Give another file with -o")
        written.require_ours([file.name])
    patch = patch or (CPU_PATCH if found.type == "cpu" else None)
    work = workloads(architectures, dataset, plans, patch)
    report: Report = FORMAT | {"machine": machine(str(found)), "networks": {}}
    say(f"Checking on {device_name(found)}, with {torch.get_num_threads()} thread(s).")
    unforced = environment(dict.fromkeys((ENGINE, DATA, SCAN, COMPILE)))
    with unforced, Checker(say, again=again) as checker:
        for workload in work:
            jobs = [job for job in _jobs(workload, found) if only in (None, job.purpose)]
            entry: Report = {
                job.purpose: _examine(job, workload, checker, thorough) for job in jobs
            }
            report["networks"][workload.architecture.label] = entry
            if file:
                written.write_bytes(file.name, json.dumps(report, indent=2).encode())
            if show is not None:
                show(workload.architecture.label, entry)
    return report


def _jobs(workload: Workload, device: torch.device) -> list[Job]:
    predicting = workload.job(device)
    return [predicting, predicting.to_train(workload.configuration, workload.dataset_json)]


def _examine(job: Job, workload: Workload, checker: Checker, thorough: bool) -> Report:
    engine = choose(job, checker)
    engines = {"stock": frozenset[Part](), "fast": engine.parts}
    if job.purpose == "prediction" and job.device_type == "cpu":
        del engines["stock"]  # Each forward pass is timed beside stock's, and has no peak here.
    if Part.BFLOAT16 in engine:
        engines["fast in float32"] = engine.parts - {Part.BFLOAT16}
    verdicts = dict(engine.verdicts)
    if job.purpose == "training":
        trials = compiled_trials(job, engine) if thorough and job.network else []
        for trial in trials:
            name = "compiled fast" if Part.LAYERS in trial.on else "compiled stock"
            verdicts[name] = checker.verdict(trial)
            if "seconds" in verdicts[name].figures:  # so it was right
                engines[name] = (
                    engine.parts if Part.LAYERS in trial.on else frozenset()
                ) | trial.on
        engine = with_compiling(job, engine, checker, nnunet_would=job.device_type == "cuda")
    costs = {name: _cost(job, parts, workload, checker) for name, parts in engines.items()}
    return {
        "patch": job.patch,
        "engine": engine.as_json(),
        "verdicts": {str(name): asdict(verdict) for name, verdict in verdicts.items()},
        "costs": costs if job.network else {},
    }


def _cost(job: Job, parts: frozenset[Part], workload: Workload, checker: Checker) -> Report:
    if job.network is None:
        return {}
    verdict = checker.verdict(Trial(job, None, frozenset(parts)))
    figures: Report = {"fault": verdict.fault} if verdict.fault else dict(verdict.figures)
    if "iteration" in figures:
        recipe = workload.recipe
        epoch = recipe.iterations_per_epoch * figures["iteration"]
        epoch += recipe.validation_iterations * figures["validation"]
        figures["fold_hours"] = recipe.epochs * epoch / 3600
    return figures
