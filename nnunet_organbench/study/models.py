"""The models of a study: what each name in `models` and `[baselines]` stands for."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import read_json
from nnunet_organbench.networks.table import Architecture
from nnunet_organbench.planning.architectures import find_model, find_trainer
from nnunet_organbench.planning.json_files import resolved
from nnunet_organbench.planning.overrides import ANISOTROPIC, CONFIGURATIONS, Overrides
from nnunet_organbench.planning.variants import seeded


class Kind(Enum):
    """Who trains a model."""

    OURS = auto()  # the study, under the shared recipe or a variant of it
    STOCK = auto()  # the study, with one of nnU-Net's own trainers
    BASELINE = auto()  # someone did earlier, and its folder is only read


@dataclass(frozen=True)
class Repeat:
    """One seed of a model, which is one of nnU-Net's model folders.

    Attributes:
        name: For its steps and its folders of predictions.
        trainer, plans, configuration: As `nnUNetv2_train` takes them. Of a baseline, only the
            configuration is known.
    """

    name: str
    seed: int | None
    folder: Path
    trainer: str = ""
    plans: str = ""
    configuration: str = ""

    def fold_folder(self, fold: int) -> Path:
        return self.folder / f"fold_{fold}"


@dataclass(frozen=True)
class Model:
    """One row of the study: `name` as the study file has it, `label` as the report shows it.

    Attributes:
        needs_stock_predictor: It is a 2-D model or a cascade.
        first_stage: The model folder of a cascade's first stage.
    """

    name: str
    label: str
    kind: Kind
    repeats: tuple[Repeat, ...]
    architecture: Architecture | None = None
    variant: str | None = None
    needs_stock_predictor: bool = False
    first_stage: Path | None = None


def trained_model(name: str, results: Path, overrides: Overrides) -> Model:
    """Resolve a name in `models`: a network, a variant or a trainer, perhaps `@CONFIGURATION`."""
    network, _, grid = name.partition("@")
    suffix = f" ({grid})" * bool(grid)
    try:
        found = find_model(network, overrides)
    except InputError:
        if not _is_stock_trainer(network):
            raise
        model = Model(name, network + suffix, Kind.STOCK, ())
        trainer, configuration = network, ANISOTROPIC
    else:
        variant = network if found.variant else None
        model = Model(name, found.label + suffix, Kind.OURS, (), found.architecture, variant)
        trainer, configuration = found.trainer, found.configuration
    if grid and model.variant:
        raise InputError(f"{network} is a variant, and runs on its base's grid. Remove @{grid}.")
    if grid and grid not in CONFIGURATIONS:
        raise InputError(unknown_choice("configuration", grid, CONFIGURATIONS))
    repeats = []
    for seed in overrides.seeds or [None]:
        parts = trainer, overrides.name, seeded(grid or configuration, seed)
        own_name = name if seed is None else f"{name}-seed{seed}"
        repeats.append(Repeat(own_name, seed, results / "__".join(parts), *parts))
    return replace(model, repeats=tuple(repeats))


def baseline(name: str, folder: Path) -> Model:
    """Resolve an entry of `[baselines]`."""
    stem, _, configuration = folder.name.rpartition("__")
    for debug in sorted(folder.glob("fold_*/debug.json"))[:1]:  # the folder may have been renamed
        with suppress(InputError, KeyError, TypeError):
            configuration = read_json(debug)["configuration_name"]
    settings: dict[str, Any] = {}
    with suppress(InputError, KeyError, TypeError):  # `run` says what is wrong with the folder
        settings = resolved(read_json(folder / "plans.json"), configuration)
    first = settings.get("previous_stage")
    return Model(
        name,
        name,
        Kind.BASELINE,
        (Repeat(name, None, folder, configuration=configuration),),
        needs_stock_predictor=bool(first) or len(settings.get("patch_size", ())) == 2,
        first_stage=folder.with_name(f"{stem}__{first}") if first else None,
    )


def _is_stock_trainer(name: str) -> bool:
    trainer = find_trainer(name)
    return trainer is not None and not any(
        base.__module__.startswith("nnunet_organbench.") for base in trainer.__mro__
    )
