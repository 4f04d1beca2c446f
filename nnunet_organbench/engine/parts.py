"""The parts of the fast code, and the one value that says which of them run.

That value belongs to the machine, not to the model. It is stored in neither plans nor checkpoints,
so a model may be trained, resumed and predicted with different parts.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from nnunet_organbench.wording import listing

PENDING = "not checked yet, since the check would take longer than this job"


class Part(StrEnum):
    """A piece of code that is turned on or off as a whole."""

    DATA = "data path"
    STEPS = "steps"
    LAYERS = "layers"
    SCAN = "scan"
    MAMBA_SSM = "mamba-ssm"
    WINDOW = "window"
    BFLOAT16 = "bfloat16"
    COMPILE = "torch.compile"


@dataclass(frozen=True)
class Engine:
    """The parts that run in one training or one prediction.

    Attributes:
        notes: For each part that was considered, why it is on or off.
        verdicts: The self-check's, for the parts that it has decided.
    """

    parts: frozenset[Part] = frozenset()
    notes: Mapping[Part, str] = field(default_factory=dict, compare=False)
    verdicts: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, *parts: Part) -> "Engine":
        return cls(frozenset(parts))

    def __contains__(self, part: Part) -> bool:
        return part in self.parts

    @property
    def is_pending(self) -> bool:
        """Tell whether a part is off only because its check has been put off."""
        return PENDING in self.notes.values()

    def without(self, parts: Iterable[Part], reason: str) -> "Engine":
        """Turn off those of `parts` that are on."""
        dropped = self.parts.intersection(parts)
        return Engine(self.parts - dropped, {**self.notes, **dict.fromkeys(dropped, reason)})

    def as_json(self) -> list[str]:
        """Return the form in which a fold or a prediction records it."""
        return [part.value for part in Part if part in self]

    def log(self, say: Callable[[str], object], title: str = "Engine") -> None:
        """Say what is on and off, and why. Parts with the same note share a line."""
        groups: dict[tuple[str, str], list[Part]] = {}
        for part in filter(self.notes.__contains__, Part):
            groups.setdefault(("on" if part in self else "off", self.notes[part]), []).append(part)
        for (state, note), parts in groups.items():
            say(f"{title}: {listing(parts)} {state} ({note}).")


STOCK = Engine()
