"""Resolving a job's engine, from what the user has asked for and what the self-check finds."""

import os
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec

import torch

from nnunet_organbench.engine.cache import Entry
from nnunet_organbench.engine.checker import Checker
from nnunet_organbench.engine.parts import PENDING, Engine, Part
from nnunet_organbench.engine.trials import Job, Trial, Verdict
from nnunet_organbench.errors import InputError, unknown_choice

ENGINE, DATA, SCAN = "ORGANBENCH_ENGINE", "ORGANBENCH_DATA", "ORGANBENCH_SCAN"
COMPILE = "nnUNet_compile"
SHARED = (Part.DATA, Part.STEPS, Part.WINDOW)  # by all networks
OF_THE_NETWORK = frozenset((Part.SCAN, Part.MAMBA_SSM, Part.LAYERS))
# The voxels that stock code takes through a full-width network in about the time of a check.
WORTH_A_CHECK = {"cpu": 1e7, "cuda": 2e9}


def candidates(job: Job) -> list[Part]:
    """List the parts that could serve a job. Each is tried on top of those before it."""
    if job.device_type not in ("cpu", "cuda"):
        return []
    network, training, on_cpu = job.network, job.purpose == "training", job.device_type == "cpu"
    parts = [Part.DATA, Part.STEPS] if training else [Part.WINDOW]
    if network is None:
        return parts
    if network.has_scan:
        parts += [Part.SCAN] + [Part.MAMBA_SSM] * bool(not on_cpu and find_spec("mamba_ssm"))
    parts.append(Part.LAYERS)
    may_lower = on_cpu and not training and network.precision == "mixed" and has_bfloat16()
    return parts + [Part.BFLOAT16] * may_lower


def has_bfloat16() -> bool:
    """On other CPUs torch convolves it in a plain loop, and one trial would take many minutes."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def trial_of(job: Job, part: Part, accepted: frozenset[Part] = frozenset()) -> Trial:
    """Return the trial of one more part, given the parts that have been accepted so far."""
    if part in SHARED:
        return Trial(job.for_any_network(), part, frozenset([part]))
    against = accepted & OF_THE_NETWORK
    rivals = {Part.SCAN} if part is Part.MAMBA_SSM else set()
    return Trial(job, part, against - rivals | {part}, against)


def compiled_trials(job: Job, engine: Engine) -> list[Trial]:
    """Return the thorough check's trials: compiled stock and compiled fast, against `engine`."""
    own = engine.parts & OF_THE_NETWORK
    each = dict.fromkeys([own - {Part.LAYERS}, own])
    return [Trial(job, Part.COMPILE, parts | {Part.COMPILE}, own) for parts in each]


def choose(
    job: Job,
    checker: Checker,
    *,
    ruled_out: Mapping[Part, str] | None = None,
    voxels: float | None = None,
    repeatable: bool = False,
) -> Engine:
    """Return the parts to run, without `torch.compile`.

    Args:
        ruled_out: Parts that the caller cannot use, with the reason.
        voxels: How many the job will take through the network. If given, it does not wait for a
            check until such jobs have together cost about as much as the check.
        repeatable: Run every part that is right, since timings differ from one start to the next.
    """
    settled = _forced(job) | {part: (False, why) for part, why in (ruled_out or {}).items()}
    parts: frozenset[Part] = frozenset()
    notes, verdicts, waits = {}, {}, voxels is None
    for part in candidates(job):
        trial = trial_of(job, part, parts)
        if part is Part.BFLOAT16 and Part.WINDOW not in parts:
            settled.setdefault(part, (False, "it needs our window"))
        if part not in settled and voxels is not None and not checker.known(trial):
            waits = Entry(trial).add_unchecked(voxels) >= WORTH_A_CHECK[job.device_type]
            voxels = None  # they are counted once
        if part in settled:
            is_on, notes[part] = settled[part]
        elif verdict := checker.verdict(trial) if waits else checker.known(trial):
            is_on, notes[part], verdicts[part.value] = verdict.fault is None, str(verdict), verdict
            is_right = "seconds" in verdict.figures  # only right ones are timed
            if repeatable and is_right and not is_on:
                is_on, notes[part] = True, f"{verdict}, but a seeded run does not go by timings"
        else:
            is_on, notes[part] = False, PENDING
        parts |= {part} if is_on else set()
        if {Part.SCAN, Part.MAMBA_SSM} <= parts:
            parts, notes[Part.SCAN] = parts - {Part.SCAN}, "mamba-ssm takes its place"
    return Engine(parts, notes, verdicts)


def with_compiling(
    job: Job, engine: Engine, checker: Checker, *, nnunet_would: bool, obstacle: str | None = None
) -> Engine:
    """Decide whether a training runs under `torch.compile`.

    Args:
        nnunet_would: What nnU-Net makes of the device and of its variable `nnUNet_compile`.
        obstacle: What speaks against compiling, unless the user asks for it.
    """

    def decided(is_on: bool, note: str) -> Engine:
        parts = engine.parts | {Part.COMPILE} if is_on else engine.parts
        return Engine(parts, {**engine.notes, Part.COMPILE: note})

    mode = _mode(ENGINE)
    if COMPILE in os.environ:
        return decided(nnunet_would, f"{COMPILE}={os.environ[COMPILE]}")
    if obstacle:
        return decided(False, obstacle) if nnunet_would else engine
    ranked = [] if mode != "auto" or not candidates(job) else _passed(job, engine, checker)
    if ranked:
        trial, verdict = max(ranked, key=lambda each: each[1].gain)
        engine = engine.without(trial.against - trial.on, "compiled stock layers are faster")
        return decided(True, str(verdict))
    if not nnunet_would:
        return engine
    if Part.LAYERS in engine:
        return decided(False, "organbench check --thorough tries it with the fast layers")
    if mode != "auto":
        return decided(True, "nnU-Net's default")
    verdict = checker.verdict(Trial(job.for_any_network(), Part.COMPILE, frozenset([Part.COMPILE])))
    return decided(verdict.fault is None, verdict.fault or "nnU-Net's default")


def _passed(job: Job, engine: Engine, checker: Checker) -> list[tuple[Trial, Verdict]]:
    trials = compiled_trials(job, engine) if job.network else []
    known = ((trial, checker.known(trial)) for trial in trials)
    return [(trial, verdict) for trial, verdict in known if verdict and verdict.fault is None]


def _mode(variable: str, choices: tuple[str, ...] = ("fast", "stock")) -> str:
    choice = os.environ.get(variable, "").strip().lower() or "auto"
    if choice not in (choices := ("auto", *choices)):
        raise InputError(f"{variable}: {unknown_choice('value', choice, choices)}")
    return choice


def _forced(job: Job) -> dict[Part, tuple[bool, str]]:
    """Return the parts that the user has turned on or off, each with the setting that did it."""
    forced = {}
    if (mode := _mode(ENGINE)) != "auto":
        exact = set(Part) - {Part.MAMBA_SSM, Part.BFLOAT16} if mode == "fast" else set()
        forced = {part: (part in exact, f"{ENGINE}={mode}") for part in Part}
    if (data := _mode(DATA)) != "auto":
        forced[Part.DATA] = data == "fast", f"{DATA}={data}"
    scan = _mode(SCAN, ("builtin", "mamba-ssm")) if job.network and job.network.has_scan else "auto"
    if scan != "auto":
        forced[Part.MAMBA_SSM] = scan == "mamba-ssm", f"{SCAN}={scan}"
    if scan == "mamba-ssm":
        _require_mamba_ssm()
    return forced


def _require_mamba_ssm() -> None:
    try:
        import_module("mamba_ssm.ops.selective_scan_interface")
    except ImportError as error:
        raise InputError(
            f"{SCAN}=mamba-ssm, but its CUDA kernel does not load ({error}). Install the mamba "
            f"extra with `pip install --no-build-isolation mamba-ssm`, or unset {SCAN}: the "
            "built-in scan uses the same weights."
        ) from error
