"""The overrides file, and the copy of it that travels in the plans."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
)

from nnunet_organbench.errors import InputError
from nnunet_organbench.settings import Settings, check_settings, find_preset, read_toml

PLANS_KEY = "organbench"
PLANS_FORMAT = 1
ANISOTROPIC, ISOTROPIC = CONFIGURATIONS = ("3d_fullres", "3d_fullres_iso")

Count = Annotated[int, Field(gt=0, strict=True)]
Edge = Annotated[int, Field(ge=8, le=1024)]
Millimetres = Annotated[float, Field(gt=0)]
Positive = Annotated[float, Field(gt=0, strict=True)]
Beta = Annotated[float, Field(ge=0, lt=1, strict=True)]
Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
INVERSE_VOLUME = "inverse_volume"
# nnU-Net splits a model folder's name at double underscores.
_NAME = r"^[A-Za-z0-9]+([_.-][A-Za-z0-9]+)*$"


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _variant_name(name: str) -> str:
    if not re.fullmatch(_NAME, name) or re.search(r"^[23]d(_|$)|_seed\d+$", name):
        raise ValueError(
            "a variant's name becomes part of a folder's name. Use letters and digits, joined by "
            "single _ or -. Do not start it with 2d or 3d, or end it with _seed and a number."
        )
    return name


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if len({*seeds}) < len(seeds):
        raise ValueError("a seed comes twice. Remove one.")
    return seeds


class Recipe(Settings):
    """The part of the recipe that can be changed, for all networks at once."""

    epochs: Count = 1000
    iterations_per_epoch: Count = 250
    validation_iterations: Count = 50
    batch_size: Count = 2
    precision: Literal["mixed", "fp32", "bf16"] = "mixed"


class RunRecipe(Recipe):
    """All that one run follows. Only a variant can change the settings that are added here."""

    optimizer: Literal["sgd", "adamw"] = "sgd"
    learning_rate: float = 0.01
    weight_decay: float = 3e-5
    warmup_epochs: int = 0
    adam_betas: tuple[float, float] = (0.9, 0.999)
    adam_epsilon: float = 1e-8
    loss_weights: str | dict[str, float] | None = None


class Variant(BaseModel):
    """A network with departures from the shared recipe. Any other key is one of its options."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    base: str
    label: Annotated[str, Field(min_length=1)] | None = None
    optimizer: Annotated[Literal["sgd", "adamw"] | None, BeforeValidator(_lower_case)] = None
    learning_rate: Positive | None = None
    weight_decay: Annotated[float, Field(ge=0, strict=True)] | None = None
    warmup_epochs: Annotated[int, Field(ge=0, strict=True)] | None = None
    adam_betas: tuple[Beta, Beta] | None = None
    adam_epsilon: Positive | None = None
    epochs: Count | None = None
    loss_weights: dict[str, Positive] | str | None = None

    @field_validator("loss_weights", mode="wrap")
    @classmethod
    def _one_fault(cls, value: Any, validate: Any) -> Any:
        try:
            if value == INVERSE_VOLUME or not isinstance(value, str):
                return validate(value)
        except ValueError:
            pass
        raise ValueError(
            f'give "{INVERSE_VOLUME}", or a weight above 0 for some organs: {{ pancreas = 3 }}.'
        )

    @property
    def options(self) -> dict[str, Any]:
        """What it sets of the network's options."""
        return self.model_extra or {}

    @property
    def departures(self) -> dict[str, Any]:
        """What it sets of the recipe."""
        own = self.as_json().items()
        return {k: v for k, v in own if k in RunRecipe.model_fields and k not in self.options}

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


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

    name: str = Field("nnUNetPlans", pattern=_NAME)
    folds: Annotated[int, Field(ge=2, le=10_000, strict=True)] | None = None
    configurations: GridOverrides = GridOverrides.model_validate({})
    recipe: Recipe = Recipe()
    networks: dict[str, dict[str, Any]] = Field(default_factory=dict)
    variants: dict[Annotated[str, AfterValidator(_variant_name)], Variant] = Field(
        default_factory=dict
    )
    seeds: Annotated[tuple[Seed, ...], Field(max_length=100), AfterValidator(_distinct)] = ()
    holdout: Annotated[float, Field(gt=0, lt=1, strict=True)] | None = None

    def as_json(self) -> dict[str, Any]:
        """Return the form kept in the plans. A study plans again whenever this form changes."""
        unused = {key for key in ("variants", "seeds", "holdout") if not getattr(self, key)}
        variants = {name: variant.as_json() for name, variant in self.variants.items()}
        stored = self.model_dump(mode="json", by_alias=True, exclude=unused)
        return stored | ({"variants": variants} if variants else {})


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
            f"{source} has no shared recipe yet. To add one, and keep all that is there, run: "
            f"{plan_command(plans)}"
        )
    if plans[PLANS_KEY]["format"] > PLANS_FORMAT:
        raise InputError(f"{source} comes from a newer nnunet-organbench. Upgrade this one.")
    return check_settings(Overrides, plans[PLANS_KEY]["overrides"], source)


def plan_command(plans: dict[str, Any]) -> str:
    """Return the command that writes to these plans."""
    name, dataset = plans["plans_name"], plans["dataset_name"]
    flags = ["--name", name] * (name != Overrides.model_fields["name"].default)
    return shlex.join(["organbench", "plan", "-d", dataset, *flags])
