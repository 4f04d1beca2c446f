"""What is predicted with: the models, their weights by organ, and the filters that follow.

Users keep this in exported zips, so every format must open in later releases. It loads no torch.
"""

import json
import shlex
from collections.abc import Sequence
from itertools import permutations, product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest, read_json
from nnunet_organbench.io.checksums import Checksums
from nnunet_organbench.io.predictions import Origin, model_origin
from nnunet_organbench.settings import Settings, check_settings

MANIFEST = "organbench_model.json"
FORMAT = 1
FINAL = "checkpoint_final.pth"
ORIENTATIONS = frozenset(
    "".join(codes) for axes in permutations(("LR", "PA", "IS")) for codes in product(*axes)
)


class NotCovered(InputError):
    """A model that only stock nnU-Net can predict with."""

    def __init__(self, folder: Path, reason: str, flags: str = "") -> None:
        super().__init__(
            f"{folder} {reason}, which organbench predict does not cover. Use: "
            f"nnUNetv2_predict_from_modelfolder -m {shlex.quote(str(folder))} -i IN -o OUT{flags}"
        )


def _orientation(codes: str) -> str:
    if codes not in ORIENTATIONS:
        raise ValueError("give three letters, such as LAS or RAS")
    return codes


_Name = Annotated[str, Field(pattern=r"^[^/\\]+$", coerce_numbers_to_str=True)]


class Member(Settings):
    """One trained model.

    Attributes:
        folder: From the manifest's own folder.
        folds: By default, those that were trained.
        orientation: Of the training images, for a reader that ignores it.
        weights: By organ. One that is left out weighs 0. By default, each weighs 1.
    """

    folder: str = "."
    folds: list[_Name] | None = None
    checkpoint: _Name = FINAL
    orientation: Annotated[str, AfterValidator(_orientation)] | None = None
    weights: dict[str, Annotated[float, Field(ge=0)]] | None = None

    @property
    def path(self) -> Path:
        return Path(self.folder)

    def fold_names(self) -> list[str]:
        """Name the folds: those given, or the numbered ones, or else `all`."""
        if self.folds is not None:
            return [*dict.fromkeys(self.folds)]
        files = self.path.glob("fold_*/*.pth")
        started = {file.parent.name.removeprefix("fold_") for file in files}
        folds = sorted(filter(str.isdecimal, started), key=int) or sorted(started & {"all"})
        ready = [f for f in folds if (self.path / f"fold_{f}" / self.checkpoint).is_file()]
        if ready and ready != folds:
            raise InputError(
                f"{self.path}: fold {min({*folds} - {*ready})} has no {self.checkpoint} yet. "
                f"Finish its training, or leave it out with -f {' '.join(ready)}."
            )
        return ready


class Volumes(Settings):
    """An organ's smallest and largest volume in the training cases, and whether all have it."""

    least: float
    most: float
    always: bool = False


class Manifest(Settings):
    """A model or an ensemble.

    Attributes:
        keep_largest: Steps in order. Each keeps the largest component of its organs together.
    """

    format: int = FORMAT
    name: str = ""
    members: list[Member] = Field(min_length=1)
    volumes_ml: dict[str, Volumes] = Field(default_factory=dict)
    keep_largest: list[list[str]] = Field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def using(self, folds: Sequence[int | str] | None, checkpoint: str | None) -> Self:
        """Give every member these folds and this checkpoint, where they are not None."""
        given = {"folds": folds and [*map(str, folds)], "checkpoint": checkpoint}
        changes = {key: value for key, value in given.items() if value is not None}
        members = [member.model_copy(update=changes) for member in self.members]
        return self.model_copy(update={"members": members})


def read_manifest(folder: Path) -> Manifest:
    """Describe the model or ensemble in a folder. The members' folders come as whole paths."""
    if not (file := folder / MANIFEST).is_file():
        return Manifest(name=folder.name, members=[Member(folder=str(folder))])
    content = read_json(file)
    stated = content.get("format") if isinstance(content, dict) else None
    if isinstance(stated, int) and stated > FORMAT:
        raise InputError(f"{file} comes from a newer nnunet-organbench. Upgrade this one.")
    manifest = check_settings(Manifest, content, file)
    members = [m.model_copy(update={"folder": str(folder / m.folder)}) for m in manifest.members]
    return manifest.model_copy(update={"members": members, "name": manifest.name or folder.name})


def origin_of(
    manifest: Manifest,
    checksums: Checksums,
    folds: Sequence[int | str] | None = None,
    **settings: Any,
) -> Origin:
    """Identify all that changes the maps. One model without filters has its `model_origin`."""
    members = manifest.using(folds, None).members
    each = [
        model_origin(m.path, m.fold_names(), m.checkpoint, checksums, **settings) for m in members
    ]
    origin = each[0]
    if len(members) > 1:
        shares = [member.weights for member in members]
        origin = {"members": len(members), **origin} | {
            "weights": digest(json.dumps([each, shares], sort_keys=True).encode())
        }
    return origin | ({"keep_largest": manifest.keep_largest} if manifest.keep_largest else {})


def organs_of(dataset_json: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """Return each organ's ids. Only a region has several."""
    labels = {name: ids for name, ids in dataset_json["labels"].items() if name != "ignore"}
    organs = {n: tuple(map(int, i if isinstance(i, list) else [i])) for n, i in labels.items()}
    return {name: ids for name, ids in organs.items() if any(ids)}
