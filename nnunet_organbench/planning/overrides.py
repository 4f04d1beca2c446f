"""The overrides file, and the copy of it that travels in the plans."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from nnunet_organbench.errors import InputError
from nnunet_organbench.settings import Settings, check_settings, find_preset, read_toml

PLANS_KEY = "organbench"
PLANS_FORMAT = 1
ANISOTROPIC, ISOTROPIC = CONFIGURATIONS = ("3d_fullres", "3d_fullres_iso")

Count = Annotated[int, Field(gt=0, strict=True)]
Edge = Annotated[int, Field(ge=8, le=1024)]
Millimetres = Annotated[float, Field(gt=0)]


class Recipe(Settings):
    """The part of the recipe that can be changed, for all networks at once."""

    epochs: Count = 1000
    iterations_per_epoch: Count = 250
    validation_iterations: Count = 50
    batch_size: Count = 2
    precision: Literal["mixed", "fp32", "bf16"] = "mixed"


class GridOverride(Settings):
    """A configuration's voxel size and patch, in the plans' axis order: coarsest axis first."""

    spacing: tuple[Millimetres, Millimetres, Millimetres] | None = None
    patch_size: tuple[Edge, Edge, Edge] | None = None


class GridOverrides(Settings):
    """The two configurations."""

    anisotropic: GridOverride = Field(GridOverride(), alias="3d_fullres")
    isotropic: GridOverride = Field(GridOverride(), alias="3d_fullres_iso")


class Overrides(Settings):
    """What a user may set when planning."""

    # nnU-Net splits a model folder's name at double underscores.
    name: str = Field("nnUNetPlans", pattern=r"^[A-Za-z0-9]+([_.-][A-Za-z0-9]+)*$")
    folds: Annotated[int, Field(ge=2, le=10_000, strict=True)] | None = None
    configurations: GridOverrides = GridOverrides.model_validate({})
    recipe: Recipe = Recipe()
    networks: dict[str, dict[str, Any]] = Field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        """Return the form kept in the plans."""
        return self.model_dump(mode="json", by_alias=True)


def read_overrides(preset_or_file: str | Path | None) -> tuple[Overrides, str]:
    """Read an overrides file or preset. Returns it with the name that messages should give."""
    if preset_or_file is None:
        return Overrides.model_validate({}), "The default overrides"
    path = find_preset(preset_or_file, "plans")
    return check_settings(Overrides, read_toml(path), path), str(path)


def stored_overrides(plans: dict[str, Any]) -> Overrides:
    """Return the overrides that `organbench plan` left in these plans."""
    source = f"{plans['dataset_name']}/{plans['plans_name']}.json"
    if PLANS_KEY not in plans:
        raise InputError(
            f"{source} was not written by organbench plan, so it has no shared recipe. "
            f"Run: organbench plan -d {plans['dataset_name']}"
        )
    if plans[PLANS_KEY]["format"] > PLANS_FORMAT:
        raise InputError(f"{source} comes from a newer nnunet-organbench. Upgrade this one.")
    return check_settings(Overrides, plans[PLANS_KEY]["overrides"], source)
