"""The study file. Its relative paths start from its own folder."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from nnunet_organbench.datasets.amos import Modality
from nnunet_organbench.discovery import bundled_folder
from nnunet_organbench.errors import unknown_choice
from nnunet_organbench.files import user_path
from nnunet_organbench.planning.overrides import Count
from nnunet_organbench.scoring.choices import CHOICES
from nnunet_organbench.settings import Settings
from nnunet_organbench.study.combining.settings import Ensembles
from nnunet_organbench.study.slurm_settings import Slurm

STUDY_FORMAT = 1
CROSS_VALIDATION, HOLDOUT, EXTERNAL = "cross-validation", "holdout", "external"
# A cohort's name is also that of its folder in the output, beside these.
_TAKEN = (CROSS_VALIDATION, HOLDOUT, "ensembles", "figures", "predictions", "steps", "tables")


def _beside_study(path: Path, info: ValidationInfo) -> Path:
    if "\0" in str(path):
        raise ValueError("a path cannot hold a null character.")
    return Path(os.path.normpath((info.context or {})["folder"] / user_path(path)))


def _one_of(option: str) -> AfterValidator:
    def check(value: str) -> str:
        if value not in CHOICES[option]:
            raise ValueError(unknown_choice("value", value, CHOICES[option]))
        return value

    return AfterValidator(check)


def _preset_or_file(presets: str) -> AfterValidator:
    """Leave a preset's name alone, even a mistyped one. Place a file beside the study file."""

    def place(name: Any, info: ValidationInfo) -> Any:
        if not isinstance(name, str):
            return name
        beside = _beside_study(Path(name), info)
        if name.lower() in (path.stem for path in Path(bundled_folder(presets)).glob("*.toml")):
            return name
        is_word = re.fullmatch(r"[\w-]+", name) and not (beside.is_file() or Path(name).is_file())
        return name if is_word else str((info.context or {})["folder"] / user_path(name))

    return AfterValidator(place)


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,59}", name):
        raise ValueError(
            f"{name!r} is also used as a folder's name. Use only letters, digits, _ and -, and "
            "at most 60 of them."
        )
    return name


Location = Annotated[Path, AfterValidator(_beside_study)]
Name = Annotated[str, AfterValidator(_folder_name)]
Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]


class Paths(Settings):
    """nnU-Net's three folders, in place of its environment variables."""

    raw: Location | None = None
    preprocessed: Location | None = None
    results: Location | None = None


class External(Settings):
    """An external set: TotalSegmentator to convert, or ready folders of images and labels."""

    name: Name = EXTERNAL
    totalsegmentator: Location | None = None
    cases: Count = 100
    seed: int = 0
    case_list: Location | None = None
    images: Location | None = None
    labels: Location | None = None
    label_set: Annotated[str, _preset_or_file("evaluation/labels")] | None = None
    case_table: Location | None = None
    skip_input_checks: bool = False

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        own = self.model_fields_set & {"images", "labels", "label_set"}
        converted = self.model_fields_set & {"totalsegmentator", "cases", "seed", "case_list"}
        if (own and converted) or not (self.totalsegmentator or (self.images and self.labels)):
            raise ValueError(
                "give either totalsegmentator (with cases and seed, or case_list), "
                "or both images and labels (with label_set)."
            )
        if self.name.casefold() in _TAKEN:
            raise ValueError(f"the study needs the name {self.name!r} itself. Choose another.")
        return self


class Scoring(Settings):
    """As the options of `organbench evaluate`."""

    convention: Annotated[str, _one_of("convention")] = CHOICES["convention"][0]
    tolerance: Annotated[
        Annotated[float, Field(ge=0)] | str, _preset_or_file("evaluation/tolerances")
    ] = 1.0
    missed: Annotated[str, _one_of("missed")] = CHOICES["missed"][0]
    margin: dict[str, float] = Field(default_factory=dict)
    reference_model: str | None = None
    costs: Location | None = None


class Execution(Settings):
    """Where the networks run."""

    device: Literal["cuda", "cpu"] = "cuda"
    gpus_per_run: Count = 1
    runs_at_once: Count | None = None


class StudyFile(Settings):
    """A whole study."""

    format: Annotated[int, Field(ge=1, le=STUDY_FORMAT)] = STUDY_FORMAT
    dataset: int | str
    amos: Location | None = None
    modality: Modality = "ct"
    overrides: Annotated[str, _preset_or_file("plans")] | None = None
    models: tuple[str, ...] | None = None
    baselines: dict[Name, Location] = Field(default_factory=dict)
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] | None = None
    holdout: Annotated[float, Field(gt=0, lt=1)] | None = None
    groups: Location | None = None
    ensembles: Ensembles = ()
    postprocess: bool = False
    trainers: Location | None = None
    folds: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)] | None = None
    checkpoint: Literal["final", "best"] = "final"
    output: Location | None = None
    note: str | None = None
    paths: Paths = Paths()
    external: tuple[External, ...] = ()
    scoring: Scoring = Scoring()
    execution: Execution = Execution()
    slurm: Slurm | None = None

    @field_validator("external", mode="before")
    @classmethod
    def _one_table_or_several(cls, tables: Any, info: ValidationInfo) -> Any:
        if isinstance(tables, dict):
            return (External.model_validate(tables, context=info.context),)
        return tables

    @field_validator("external")
    @classmethod
    def _own_names(cls, tables: tuple[External, ...]) -> tuple[External, ...]:
        if len({table.name.casefold() for table in tables}) < len(tables):
            raise ValueError('give each cohort a name of its own, as in name = "hospital_b".')
        return tables

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.models == () and not self.baselines:
            raise ValueError("models is empty. Name a model, or leave the key out for all ten.")
        if "modality" in self.model_fields_set and not self.amos:
            raise ValueError("modality chooses among AMOS's cases. Add amos, or remove it.")
        if self.seeds and len({*self.seeds}) < len(self.seeds):
            raise ValueError("seeds has a number twice. Give each once.")
        return self
