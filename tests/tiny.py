"""A data set, plans and commands small enough to train with in seconds."""

import json
import subprocess
import sys
import time
from pathlib import Path

DATASET = "Dataset901_Test"


def use_workspace(root, monkeypatch):
    for kind in ("raw", "preprocessed", "results"):
        monkeypatch.setenv(f"nnUNet_{kind}", str(root / f"nnUNet_{kind}"))
    monkeypatch.delenv("nnUNet_n_proc_DA", raising=False)
    monkeypatch.setenv("nnUNet_def_n_proc", "1")
    monkeypatch.setenv("ORGANBENCH_CORES", "1")


def write_overrides(path, *, patch=(16, 24, 32), networks=None, variants=None, seeds=(), **recipe):
    from tests.networks.small import SMALL_OPTIONS

    tables = {
        "configurations.3d_fullres": {"patch_size": patch},
        "configurations.3d_fullres_iso": {"patch_size": (32, 32, 64)},
        "recipe": {"epochs": 2, "iterations_per_epoch": 2, "validation_iterations": 1} | recipe,
    }
    tables |= {
        f"networks.{key}": table for key, table in (SMALL_OPTIONS | (networks or {})).items()
    }
    tables |= {f"variants.{name}": table for name, table in (variants or {}).items()}
    lines = ["folds = 2", *[f"seeds = {[*seeds]}"] * bool(seeds)]
    for name, table in tables.items():
        lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    path.write_text("\n".join(lines) + "\n")
    return path


def replan(root, **changes):
    from nnunet_organbench import plan

    return json.loads(plan(DATASET, write_overrides(root / "tiny.toml", **changes)).read_text())


def make_trainer(name="nnUNetTrainerPlainUNet", configuration="3d_fullres", fold=0, resume=False):
    """Make a trainer as `nnUNetv2_train -device cpu` does."""
    import torch
    from nnunetv2.run.run_training import get_trainer_from_args, maybe_load_checkpoint

    trainer = get_trainer_from_args(
        DATASET, configuration, fold, name, "nnUNetPlans", resume, torch.device("cpu")
    )
    trainer.logger.plot_progress_png = lambda folder: None  # a second for each epoch
    maybe_load_checkpoint(trainer, resume, False)
    return trainer


def script(name):
    return str(Path(sys.executable).with_name(name))


def run(command, *, status=0, **options):
    name, *arguments = map(str, command.split() if isinstance(command, str) else command)
    done = subprocess.run(
        [script(name), *arguments], capture_output=True, text=True, timeout=900, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def wait_until(condition, seconds=240, every=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(every)


def processes_using(root):
    """List the living processes whose nnU-Net folders are under `root`."""
    import psutil

    found = []
    for process in psutil.process_iter(["environ", "status", "cmdline"]):
        ours = str(root) in (process.info["environ"] or {}).get("nnUNet_results", "")
        if ours and process.info["status"] != psutil.STATUS_ZOMBIE and process != psutil.Process():
            command = " ".join(process.info["cmdline"] or ())
            found += [process] if command and "resource_tracker" not in command else []
    return found
