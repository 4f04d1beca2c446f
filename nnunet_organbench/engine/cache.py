"""Verdicts kept on this machine, under a name that changes with all that could change them."""

import getpass
import json
import os
import platform
import shutil
import sysconfig
import tempfile
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from platformdirs import user_cache_path

from nnunet_organbench.engine.trials import Trial, Verdict
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest, read_json, write_json

CACHE = "ORGANBENCH_CACHE"
_LIBRARIES = (
    "batchgeneratorsv2",
    "dynamic-network-architectures",
    "mamba-ssm",
    "monai",
    "nnunetv2",
    "numba",
    "numpy",
    "timm",
    "torch",
    "triton",
)
_SOURCE = (
    "augmentation",
    "checking",
    "engine",
    "inference",
    "kernels",
    "networks",
    "resampling",
    "training",
)
# These change what the same libraries do on the same device.
_VARIABLES = ("TRITON_INTERPRET", "TRITON_CACHE_DIR", "ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY")
_DRIVER = Path("/proc/driver/nvidia/version")


def folder() -> Path:
    """Return the user's cache folder or, if that is read-only, a temporary one."""
    usual = Path(os.environ.get(CACHE) or user_cache_path("nnunet-organbench")).expanduser()
    with suppress(OSError):
        usual.mkdir(parents=True, exist_ok=True)
        if os.access(usual, os.W_OK):
            return usual
    temporary = Path(tempfile.gettempdir(), f"nnunet-organbench-{getpass.getuser()}")
    temporary.mkdir(mode=0o700, exist_ok=True)
    return temporary


def device_name(device: str | torch.device) -> str:
    """Name the card or the processor. This gives the process no CUDA context."""
    if (kind := torch.device(device).type) != "cpu":
        return torch.cuda.get_device_name(device) if kind == "cuda" else "Apple MPS"
    return _processor().get("cpu_name") or platform.processor() or "CPU"


def _processor() -> dict[str, Any]:
    return dict(torch.cpu.get_capabilities()) if hasattr(torch.cpu, "get_capabilities") else {}


@cache
def machine(device: str) -> dict[str, Any]:
    """Describe the device and the software, but nothing that differs between equal nodes."""
    about: dict[str, Any] = {"device": device_name(device), "python": platform.python_version()}
    if device.startswith("cpu"):
        about["instructions"] = sorted(name for name, has in _processor().items() if has is True)
    else:
        card = torch.cuda.get_device_properties(device)
        about |= {
            "capability": [card.major, card.minor],
            "memory": card.total_memory,
            "driver": _DRIVER.read_text() if _DRIVER.is_file() else None,
            "cuda": torch.version.cuda,
            "cudnn": torch.backends.cudnn.version(),
        }
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            about[library] = version(library)
    package = Path(__file__).parents[1]
    files = (file for name in _SOURCE for file in sorted((package / name).glob("*.py")))
    compilers = (os.environ.get("CC", "gcc"), os.environ.get("CXX", "g++"), "clang")
    return about | {
        "compilers": [bool(shutil.which(name)) for name in compilers],
        "headers": Path(sysconfig.get_path("include"), "Python.h").is_file(),
        "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        "source": digest(b"".join(map(Path.read_bytes, files))),
    }


class Entry:
    """The place of one trial's verdict."""

    def __init__(self, trial: Trial) -> None:
        question = asdict(trial)
        self._about = {"machine": machine(question["job"].pop("device")), "trial": question}
        text = json.dumps(self._about, sort_keys=True, default=sorted)
        self._path = folder() / f"{digest(text.encode(), 32)}.json"

    def read(self) -> Verdict | None:
        with suppress(InputError):  # there is none, or it is damaged
            return Verdict(**read_json(self._path))
        return None

    def write(self, verdict: Verdict) -> None:
        with suppress(OSError):  # a full disk is no reason to stop a run
            write_json(self._path, asdict(verdict))

    def lock(self) -> FileLock:
        """Return the lock under which one process runs the trial while others wait for it."""
        return FileLock(self._path.with_suffix(".lock"))

    def add_unchecked(self, voxels: float) -> float:
        """Count work that goes without this trial, and return all such work so far."""
        ledger = self._path.with_suffix(".unchecked")
        with suppress(InputError):
            voxels += read_json(ledger)
        with suppress(OSError):
            write_json(ledger, voxels)
        return voxels
