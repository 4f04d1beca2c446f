"""What the self-check is asked, and what it answers."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from nnunet_organbench.engine.parts import Part

Purpose = Literal["training", "prediction"]
# The key of one of stock nnU-Net's two U-Nets. Its options are the plans' `architecture`.
PLANNED = "planned"


@dataclass(frozen=True)
class Blueprint:
    """Enough to build, in another process, a network that has fast parts.

    Attributes:
        key: One of the ten, or `PLANNED`.
        precision: The recipe's.
    """

    key: str
    options: dict[str, Any]
    precision: str = "mixed"
    has_scan: bool = False


@dataclass(frozen=True)
class Job:
    """A training or a prediction, as far as it bears on which code is right and fast.

    Attributes:
        network: None for a network that has no fast parts.
        topology: The planned `strides` and `kernel_sizes`.
        batches: For training alone: its `batch_size`, `batch_dice`, `use_mask_for_norm`, and the
            values of the data set's `labels`, with `ignore` and `regions_class_order`.
    """

    purpose: Purpose
    device: str
    network: Blueprint | None
    channels: int
    classes: int
    patch: list[int]
    topology: dict[str, Any]
    batches: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def to_predict(
        cls,
        device: object,
        network: Blueprint | None,
        configuration: dict[str, Any],
        channels: int,
        classes: int,
    ) -> "Job":
        """Read the sizes from a resolved configuration of nnU-Net's plans."""
        planned = configuration["architecture"]["arch_kwargs"]
        topology = {name: planned.get(name) for name in ("strides", "kernel_sizes")}
        patch = list(configuration["patch_size"])
        return cls("prediction", str(device), network, channels, classes, patch, topology)

    def to_train(self, configuration: dict[str, Any], dataset_json: dict[str, Any]) -> "Job":
        """Return the training of the network that this job predicts with."""
        labels = dict(dataset_json["labels"])
        batches = {
            **{
                key: configuration[key] for key in ("batch_size", "batch_dice", "use_mask_for_norm")
            },
            "ignore": labels.pop("ignore", None),
            "labels": [value for name, value in labels.items() if name != "background"],
            "regions_class_order": dataset_json.get("regions_class_order"),
        }
        return replace(self, purpose="training", batches=batches)

    @property
    def device_type(self) -> str:
        return self.device.partition(":")[0]

    def for_any_network(self) -> "Job":
        """Return the job on which the parts that all networks share are tried."""
        return replace(self, network=None, topology={})


@dataclass(frozen=True)
class Trial:
    """Is `part` right, and how fast is the job with the parts `on` against the parts `against`?

    With no `part`, the job's cost with the parts `on` is measured.
    """

    job: Job
    part: Part | None
    on: frozenset[Part]
    against: frozenset[Part] = frozenset()

    def __str__(self) -> str:
        cost = f"the cost with {'fast parts' if self.on else 'stock code'}"
        return f"{self.part or cost} in {self.job.purpose}"


@dataclass(frozen=True)
class Verdict:
    """The outcome of a trial.

    Attributes:
        fault: Why the part must not run, if it must not.
        figures: What was measured. For a part: its `error`, its `seconds`, and the
            `seconds_against`. For a cost, as `checking.costs` says.
        lasting: False if another attempt may end differently. Then it is not kept.
    """

    fault: str | None = None
    figures: dict[str, float] = field(default_factory=dict)
    lasting: bool = True

    @property
    def gain(self) -> float:
        """How many times as fast the job is with the part. 1 if that was not timed."""
        return self.figures.get("seconds_against", 1) / self.figures.get("seconds", 1)

    def __str__(self) -> str:
        measured = [f"error {self.figures['error']:.0e}"] if "error" in self.figures else []
        measured += [f"{self.gain:.2f}× the speed"] if "seconds" in self.figures else []
        return ", ".join([self.fault or "passed the check", *measured])
