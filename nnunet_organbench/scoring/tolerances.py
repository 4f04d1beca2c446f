"""NSD tolerances: one for all organs, or one for each."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field, RootModel

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import read_json
from nnunet_organbench.io.labels import is_known_organ, organ_key
from nnunet_organbench.settings import check_settings, find_preset, read_toml

DEFAULT_MM = 1.0

ToleranceChoice = float | str | Path | Mapping[str, float]
_Millimetres = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_OneTolerance = RootModel[_Millimetres]
_ToleranceTable = RootModel[dict[str, _Millimetres]]


@dataclass(frozen=True)
class Tolerances:
    """The tolerance of each organ.

    Attributes:
        name: The number, preset or file that the user gave.
        by_organ: Keyed as the user spelled the organs.
        default_mm: For every other organ, if the user gave one.
    """

    name: float | str
    by_organ: Mapping[str, float] = field(default_factory=dict)
    default_mm: float | None = None

    def given(self, organ: str) -> float | None:
        """Return the tolerance that the user gave for an organ."""
        alike = (mm for name, mm in self.by_organ.items() if organ_key(name) == organ_key(organ))
        return self.by_organ.get(organ, next(alike, self.default_mm))

    def of(self, organ: str) -> float:
        """Return the tolerance that an organ is scored at."""
        given = self.given(organ)
        return DEFAULT_MM if given is None else given

    def check_names(self, organs: Collection[str] | None) -> None:
        """Refuse names that would silently apply to nothing. None means organs named by id."""
        if organs is None:
            if not all(name.isdecimal() for name in self.by_organ):
                raise InputError(
                    f"The tolerances of {self.name} go by organ name, but the labels have no "
                    "names. Give the label set with --labels."
                )
            return
        names = {organ_key(organ): organ for organ in organs}
        spelled: dict[tuple[str, ...], str] = {}
        for name in self.by_organ:
            first = spelled.setdefault(organ_key(name), name)
            if first != name and not {first, name} <= {*organs}:
                raise InputError(f"{self.name}: {first} and {name} are the same organ. Keep one.")
            if organ_key(name) not in names and not is_known_organ(name):
                raise InputError(f"{self.name}: {unknown_choice('organ', name, names.values())}")
        if self.default_mm is None and all(self.given(organ) is None for organ in names.values()):
            raise InputError(
                f"{self.name} gives a tolerance for none of the organs. Name them, or give one "
                "number for all."
            )


def load_tolerances(choice: ToleranceChoice) -> Tolerances:
    """Read millimetres, a preset's name, a TOML or JSON file, or a table of organ and mm."""
    choice = _without_unit(choice)
    if isinstance(choice, Mapping):
        name, table = "the tolerance table", {str(organ): mm for organ, mm in choice.items()}
    elif isinstance(choice, str | Path):
        path = find_preset(choice, "evaluation/tolerances")
        name, table = str(choice), (read_json if path.suffix == ".json" else read_toml)(path)
    else:
        mm = millimetres(choice, "the tolerance in mm")
        return Tolerances(mm, default_mm=mm)
    by_organ = check_settings(_ToleranceTable, table, name).root
    default_mm = by_organ.pop("default", None)
    return Tolerances(name, by_organ, default_mm)


def millimetres(choice: float | str, what: str) -> float:
    """Read one tolerance, such as 2 or "2mm"."""
    return check_settings(_OneTolerance, _without_unit(choice), what).root


def _without_unit(choice: ToleranceChoice) -> ToleranceChoice:
    with suppress(ValueError):
        return float(choice.lower().removesuffix("mm")) if isinstance(choice, str) else choice
    return choice
