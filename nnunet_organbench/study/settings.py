"""The study file. Its relative paths start from its own folder."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from nnunet_organbench.errors import unknown_choice
from nnunet_organbench.files import user_path
from nnunet_organbench.planning.overrides import Count
from nnunet_organbench.scoring.choices import CHOICES
from nnunet_organbench.settings import Settings

STUDY_FORMAT = 1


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


Location = Annotated[Path, AfterValidator(_beside_study)]


class Paths(Settings):
    """nnU-Net's three folders, in place of its environment variables."""

    raw: Location | None = None
    preprocessed: Location | None = None
    results: Location | None = None


class External(Settings):
    """The external set: TotalSegmentator to convert, or ready folders of images and labels."""

    totalsegmentator: Location | None = None
    cases: Count = 100
    seed: int = 0
    case_list: Location | None = None
    images: Location | None = None
    labels: Location | None = None
    label_set: str | None = None
    case_table: Location | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        own = self.model_fields_set & {"images", "labels", "label_set"}
        converted = self.model_fields_set & {"totalsegmentator", "cases", "seed", "case_list"}
        if (own and converted) or not (self.totalsegmentator or (self.images and self.labels)):
            raise ValueError(
                "give either totalsegmentator (with cases and seed, or case_list), "
                "or both images and labels (with label_set)."
            )
        return self


class Scoring(Settings):
    """As the options of `organbench evaluate`."""

    convention: Annotated[str, _one_of("convention")] = CHOICES["convention"][0]
    tolerance: Annotated[float, Field(ge=0)] | str = 1.0
    missed: Annotated[str, _one_of("missed")] = CHOICES["missed"][0]
    margin: dict[str, float] = Field(default_factory=dict)
    reference_model: str | None = None
    costs: Location | None = None


class Execution(Settings):
    """Where the networks run."""

    device: Literal["cuda", "cpu"] = "cuda"
    gpus_per_run: Count = 1
    runs_at_once: Count | None = None


class Slurm(Settings):
    """What each job asks of Slurm."""

    partition: str | None = None
    cpu_partition: str | None = None
    account: str | None = None
    minutes: Annotated[Count, Field(ge=3)] = 1440  # the last 90 s are for saving
    cores: Count = 12
    memory_gb: Count = 64
    setup: tuple[str, ...] = ()
    sbatch: dict[str, str | int | bool] = Field(default_factory=dict)


class StudyFile(Settings):
    """A whole study."""

    format: Annotated[int, Field(ge=1, le=STUDY_FORMAT)] = STUDY_FORMAT
    dataset: int | str
    amos: Location | None = None
    overrides: str | None = None
    models: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    trainers: Location | None = None
    folds: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)] | None = None
    checkpoint: Literal["final", "best"] = "final"
    output: Location | None = None
    note: str | None = None
    paths: Paths = Paths()
    external: External | None = None
    scoring: Scoring = Scoring()
    execution: Execution = Execution()
    slurm: Slurm | None = None
