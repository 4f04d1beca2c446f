"""The `[slurm]` table of a study file, and the `sbatch` options that it gives each job."""

import re
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.planning.overrides import Count
from nnunet_organbench.settings import Settings

Options = dict[str, str | int | bool]
# These choose a GPU or its node. Slurm refuses them on a partition that has no such node.
_CHOOSES_NODE = re.compile(r"constraint|prefer|nodelist")
_NEEDS_GPU = re.compile(r".*(gpu|gres|tres).*")
# Slurm refuses each of our options beside one of its rivals.
_RIVALS = {
    "mem": ("mem-per-cpu", "mem-per-gpu"),
    "gres": ("gpus", "gpus-per-node", "gpus-per-task"),
    "cpus-per-task": ("cpus-per-gpu",),
}


def _long_names(options: Options) -> Options:
    named = {key.removeprefix("--").replace("_", "-"): value for key, value in options.items()}
    for key in named:
        if not re.fullmatch(r"[a-z][a-z-]+", key):
            raise ValueError(f'{key!r} is no long option of sbatch. Write it as in qos = "long".')
    return named


def _size_or_false(value: object) -> object:
    if value is not False and not (type(value) is int and value > 0):
        raise ValueError("give a whole number of GB, or false to leave --mem out.")
    return value


Sbatch = Annotated[Options, AfterValidator(_long_names), Field(default_factory=dict)]


class Request(Settings):
    """What a job asks for. A model can have its own."""

    partition: str | None = None
    gpu: str | None = None
    minutes: Annotated[Count, Field(ge=3)] = 1440  # the last 90 s are for saving
    cores: Count = 12
    memory_gb: Annotated[Count | Literal[False], BeforeValidator(_size_or_false)] = 64
    sbatch: Sbatch


class Slurm(Request):
    """What each job asks of Slurm."""

    cpu_partition: str | None = None
    account: str | None = None
    setup: tuple[str, ...] = ()
    gpu_sbatch: Sbatch
    cpu_sbatch: Sbatch
    models: dict[str, Request] = Field(default_factory=dict)

    def check_models(self, names: Collection[str]) -> None:
        """Raise `InputError` for the table of a model that the study does not have."""
        for name in self.models.keys() - {*names}:
            raise InputError(f"[slurm.models]: {unknown_choice('model', name, names)}")

    def request(self, model: str | None) -> Request:
        """Return a model's own request, with ours wherever it gives no value."""
        own = self.models.get(model or "", Request.model_validate({}))
        given = own.model_dump(exclude_unset=True) | {"sbatch": own.sbatch}
        return self.model_copy(update=given)

    def options(self, *, model: str | None, runs_network: bool, gpus: int) -> Options:
        """Return a job's options by their long names."""
        request = self.request(model if runs_network else None)
        shared = {
            key: value
            for key, value in self.sbatch.items()
            if (gpus or not _NEEDS_GPU.fullmatch(key))
            and (runs_network or not _CHOOSES_NODE.fullmatch(key))
        }
        given = shared | (self.gpu_sbatch if gpus else self.cpu_sbatch) | request.sbatch
        ours = {
            "partition": request.partition if gpus else self.cpu_partition or request.partition,
            "account": self.account,
            "cpus-per-task": request.cores,
            "mem": request.memory_gb and f"{request.memory_gb}G",
            "gres": gpus > 0 and ":".join(filter(None, ["gpu", request.gpu, str(gpus)])),
            "requeue": True,
            "kill-on-invalid-dep": "yes",
        }
        ours |= {key: None for key, rivals in _RIVALS.items() if any(map(given.get, rivals))}
        every = (ours | given).items()
        return {key: value for key, value in every if value is not None and value is not False}
