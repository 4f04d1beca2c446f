"""The process that runs trials, one for each that its input brings.

Run as `python -m nnunet_organbench.checking.child PARENT_PID SCRATCH_FOLDER`.
"""

import gc
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path

from nnunet_organbench.engine.parts import Part
from nnunet_organbench.engine.trials import Trial, Verdict
from nnunet_organbench.inference.startup import start_torch
from nnunet_organbench.processes import when_orphaned

# Words of errors that say more about this moment than about our code.
_PASSING = ("busy or unavailable", "no space left", "quota", "read-only", "permission denied")


def run(trial: Trial) -> Verdict:
    """Run a trial. Only what it needs is imported, since nnU-Net's trainer takes seconds."""
    if trial.part is None:
        from nnunet_organbench.checking.costs import measure as work
    elif trial.part is Part.DATA:
        from nnunet_organbench.checking.training import try_data_path as work
    elif trial.part is Part.STEPS:
        from nnunet_organbench.checking.training import try_steps as work
    elif trial.part is Part.WINDOW:
        from nnunet_organbench.checking.window import try_window as work
    else:
        from nnunet_organbench.checking.layers import try_layers as work
    return work(trial)


def answer(trial: Trial) -> tuple[Verdict, bool]:
    """Return the verdict, and whether to go on: after an error, CUDA may no longer work."""
    import torch

    from nnunet_organbench.checking.judging import is_out_of_memory
    from nnunet_organbench.checking.timing import watchdog

    try:
        if Part.COMPILE in trial.on:
            torch.compiler.reset()  # or the ten's one `forward` would count as recompiled too often
        gc.collect()  # Earlier trials' networks must count neither as peak nor against free memory.
        if trial.job.device_type == "cuda":
            torch.cuda.set_device(torch.device(trial.job.device).index or 0)
            torch.backends.cudnn.benchmark = True  # as nnU-Net sets it
        else:
            _fail_before_memory_is_gone()
        with watchdog.guarding(compiling=Part.COMPILE in trial.on):
            return run(trial), True
    except Exception as error:
        if is_out_of_memory(error):
            return Verdict("its check ran out of memory", lasting=False), False
        text = " ".join(str(error).split())
        passing = isinstance(error, OSError) or any(words in text.lower() for words in _PASSING)
        return Verdict(
            f"it failed with {type(error).__name__}: {text[:300]}", {}, not passing
        ), False


def _fail_before_memory_is_gone() -> None:
    """Linux would otherwise kill a process, and it need not be this one."""
    if sys.platform == "linux":
        import psutil

        process = psutil.Process()
        limit = process.memory_info().data + psutil.virtual_memory().available
        with suppress(ValueError, OSError):  # the job's own limit is lower
            process.rlimit(psutil.RLIMIT_DATA, (limit, process.rlimit(psutil.RLIMIT_DATA)[1]))


def main() -> None:
    parent, scratch = int(sys.argv[1]), Path(sys.argv[2])
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the libraries print must not mix with the answers.
    when_orphaned(parent, lambda: os._exit(1))
    if hasattr(os, "register_at_fork"):  # for nnU-Net's workers, or the parent would wait for them
        os.register_at_fork(after_in_child=answers.close)
        os.register_at_fork(after_in_child=lambda: when_orphaned(os.getppid(), lambda: os._exit(1)))
    for kind in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{kind}"] = str(scratch / kind)
    os.environ.update(nnUNet_compile="false", nnUNet_wandb_enabled="0")
    start_torch()
    while True:  # until the parent ends this process
        pickle.dump(answer(pickle.load(sys.stdin.buffer)), answers)
        answers.flush()


if __name__ == "__main__":
    main()
