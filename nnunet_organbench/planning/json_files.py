"""nnU-Net's `dataset.json` and plans, checked first, since nnU-Net takes their form on trust."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BaseModel, Field

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.planning.overrides import PLANS_FORMAT
from nnunet_organbench.settings import check_settings


def _axis_order(axes: list[int]) -> list[int]:
    if sorted(axes) != [0, 1, 2]:
        raise ValueError("give each of the axes 0, 1 and 2 once")
    return axes


class _Files(BaseModel):
    images: list[str]
    label: str


class _Description(BaseModel):
    channel_names: dict[str, str] = Field(
        min_length=1, validation_alias=AliasChoices("channel_names", "modality")
    )
    labels: dict[str, int | list[int]]
    file_ending: str
    regions_class_order: list[int] | None = None
    dataset: dict[str, _Files] = {}


class _Configuration(BaseModel):
    """One that inherits from another may leave anything out."""

    spacing: list[Annotated[float, Field(gt=0, allow_inf_nan=False)]] = []
    patch_size: list[Annotated[int, Field(gt=0)]] = []


class _OurPart(BaseModel):
    format: int
    data: str
    overrides: dict[str, Any]


class _Plans(BaseModel):
    dataset_name: str
    plans_name: str
    image_reader_writer: str
    label_manager: str = "LabelManager"
    transpose_forward: Annotated[list[int], AfterValidator(_axis_order)]
    transpose_backward: Annotated[list[int], AfterValidator(_axis_order)]
    foreground_intensity_properties_per_channel: dict[str, Any] = {}
    configurations: dict[str, _Configuration]
    organbench: _OurPart = _OurPart(format=PLANS_FORMAT, data="", overrides={})


def read_description(path: Path) -> dict[str, Any]:
    """Read a `dataset.json`."""
    check_settings(_Description, content := read_json(path), f"{path} is not in nnU-Net v2's form")
    return content


def read_plans(path: Path) -> dict[str, Any] | None:
    """Read a plans file, or return None if there is none."""
    if not path.is_file():
        return None
    check_settings(_Plans, content := read_json(path), f"{path} is not in nnU-Net v2's form")
    return content


def lineage(plans: dict[str, Any], name: str) -> list[str]:
    """Name a configuration and those that it inherits from, nearest first."""
    names = [name]
    while parent := plans["configurations"][names[-1]].get("inherits_from"):
        if parent in names or parent not in plans["configurations"]:
            raise InputError(
                f"{plans['dataset_name']}/{plans['plans_name']}.json: {names[-1]} cannot inherit "
                f"from {parent}, which is missing or inherits from it. Fix that there."
            )
        names.append(parent)
    return names


def resolved(plans: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a configuration with all that it inherits. nnU-Net's own way would import torch."""
    tables = (plans["configurations"][each] for each in reversed(lineage(plans, name)))
    return {key: value for table in tables for key, value in table.items()}
