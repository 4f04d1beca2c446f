"""Finding the cases in what a user points at: a folder, a file, or an nnU-Net fold or model."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import normalize

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike, read_json
from nnunet_organbench.scoring.naming import map_among, match_cases
from nnunet_organbench.volumes.formats import SUFFIXES, open_channels, volume_name
from nnunet_organbench.volumes.maps import list_masks, list_volumes
from nnunet_organbench.volumes.slicer import segment_names
from nnunet_organbench.wording import listing

Predictions = PathLike | Sequence[PathLike] | Mapping[str, PathLike]

# Folders of a data set that hold label maps. They are not cases with masks.
_LABEL_FOLDERS = ("labelsTr", "labelsTs", "labelsVa", "gt_segmentations", "labels")
_FOLD = re.compile(r"fold_(\d+|all)")
_GATHERED = re.compile(r"crossval_results_folds_(\d+(?:_\d+)*)")
_SPLITS = "splits_final.json"


@dataclass(frozen=True)
class Source:
    """The reference, or one model's predictions.

    Attributes:
        cases: Each case's label map, or its folder of masks.
        structures: The names of its masks or segments, if it has those in place of label ids.
        expected: The cases that it should have. None means all of the reference's.
        folds: The fold that held each case out.
        hint: Why all of the reference's cases are expected, if that may surprise.
    """

    path: Path
    cases: Mapping[str, Path]
    structures: frozenset[str] | None = None
    expected: frozenset[str] | None = None
    folds: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    hint: str = ""

    @property
    def is_named(self) -> bool:
        """Whether its structures carry their own names."""
        return self.structures is not None

    @property
    def has_mask_files(self) -> bool:
        """Whether each case is a folder of masks."""
        return self.is_named and all(map(Path.is_dir, self.cases.values()))

    def dataset_json(self) -> Path | None:
        """Return the `dataset.json` that nnU-Net leaves in a folder, or one or two above it."""
        folder = self.path if self.path.is_dir() else self.path.parent
        for path in (each / "dataset.json" for each in (folder, *folder.parents[:2])):
            if path.is_file() and isinstance(found := read_json(path), dict) and "labels" in found:
                return path
        return None


def locate(path: PathLike) -> Path:
    """Return the absolute path of something that must exist."""
    found = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100  # keeps a link's name
    if not found.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return found


def name_models(given: Iterable[tuple[str | None, PathLike]]) -> dict[str, Path]:
    """Name each unnamed model after its folder, with enough of its parents to tell it apart."""
    models = [(name, locate(path)) for name, path in given]
    unnamed = [_name_parts(path) for name, path in models if not name]
    named: dict[str, Path] = {}
    for name, path in models:
        if not name:
            parts = _name_parts(path)
            depths = (
                n for n in range(1, len(parts)) if [p[-n:] for p in unnamed].count(parts[-n:]) == 1
            )
            name = "/".join(parts[-next(depths, 1) :])
        if name in named:
            raise InputError(
                f"{named[name]} and {path} are both called {name!r}. Name each one, as NAME=FOLDER."
            )
        named[name] = path
    if not named:
        raise InputError("No predictions were given. Give at least one folder.")
    return named


def model_paths(predictions: Predictions) -> dict[str, Path]:
    """Return each model's path by its name, from one path, several, or a table of them."""
    if isinstance(predictions, Mapping):
        return name_models((str(name), path) for name, path in predictions.items())
    paths = [predictions] if isinstance(predictions, str | os.PathLike) else predictions
    return name_models((None, path) for path in paths)


def find_cases(path: Path) -> Source:
    """Find label maps, or folders of masks, in a folder. One file or one case's folder will do."""
    if name := volume_name(path) if path.is_file() else None:
        return replace(_of_maps(path, {name: path}), expected=frozenset([name]))
    if path.is_dir():
        if (path / "segmentations").is_dir() and list_masks(path):
            return replace(_of_folders(path, [path]), expected=frozenset([path.name]))
        if maps := list_volumes(path):
            return _of_maps(path, maps)
        if inner := [path / name for name in _LABEL_FOLDERS if (path / name).is_dir()]:
            raise InputError(
                f"{path} holds no label maps itself. Give a folder such as {inner[0]}."
            )
        folders = [each for each in sorted(path.glob("[!.]*")) if each.is_dir()]
        # A case that has lost all its masks is still a case.
        if cases := [f for f in folders if list_volumes(f) or (f / "segmentations").is_dir()]:
            return _of_folders(path, cases)
    raise InputError(
        f"{path} holds no label maps. Give a folder of {', '.join(SUFFIXES)} files, one with a "
        "folder of masks for each case, or an nnU-Net fold or model folder."
    )


def find_predictions(
    model: str, path: Path, reference: Source, only_folds: Sequence[int] | None = None
) -> Source:
    """Find a model's predictions, and which of the reference's cases it should have."""
    if only_folds:
        chosen = [path / f"fold_{fold}" / "validation" for fold in only_folds]
        return _cross_validation(model, path, chosen, reference)
    if _is_validation(path):
        return _cross_validation(model, path, [path], reference)
    if _FOLD.fullmatch(path.name) and (path / "validation").is_dir():
        return _cross_validation(model, path, [path / "validation"], reference)
    folds = [each / "validation" for each in sorted(path.glob("fold_*")) if _is_nnunet_fold(each)]
    if folds and not list_volumes(path):
        held_out = [each for each in folds if each.parent.name != "fold_all"]
        return _cross_validation(model, path, held_out or folds, reference)
    source = find_cases(path)
    gathered = path.parent if path.name == "postprocessed" else path
    if match := _GATHERED.fullmatch(gathered.name):
        folds = [gathered.parent / f"fold_{n}" / "validation" for n in match[1].split("_")]
        return _gathered(_cross_validation(model, path, folds, reference), source.cases)
    name, first = next(iter(source.cases.items()))
    if (
        first.is_dir()
        and name not in reference.cases
        and match_cases(list_volumes(first), reference.cases)
    ):
        raise InputError(
            f"{path} holds folders of label maps. Give each as a model, such as {first}."
        )
    if source.expected and reference.expected:  # one case against one, whatever their names
        return replace(source, cases=dict.fromkeys(reference.cases, first), expected=None)
    return _under_reference_names(model, source, reference)


def _of_folders(path: Path, folders: list[Path]) -> Source:
    """Each folder is a case, with one label map in it or with masks."""
    files = {folder: list_masks(folder) for folder in folders}
    maps = {
        folder.name: masks[name]
        for folder, masks in files.items()
        if (name := map_among(folder.name, masks))
    }
    if len(maps) == len(folders):
        return _of_maps(path, maps)
    names = frozenset(name for masks in files.values() for name in masks)
    return Source(path, {folder.name: folder for folder in folders}, names)


def _of_maps(path: Path, maps: Mapping[str, Path]) -> Source:
    """The maps go by their own names if all are 3D Slicer's segmentations."""
    names: set[str] = set()
    for file in maps.values():
        with suppress(InputError):  # scoring lists it with the other faults
            if file.suffix.lower() != ".nrrd":
                return Source(path, maps)
            volume = open_channels(file)
            if not (segments := segment_names(volume)) and volume.grid.size > 1:
                return Source(path, maps)
            names.update(segments.values())
    return Source(path, maps, frozenset(names) or None)


def _under_reference_names(model: str, source: Source, reference: Source) -> Source:
    """Undo what a tool added to every name, unless some names are the reference's already."""
    spelling = {normalize("NFC", case): case for case in reference.cases}  # macOS splits accents
    cases = {spelling.get(normalize("NFC", n), n): file for n, file in source.cases.items()}
    if cases.keys() & reference.cases.keys() and len(cases) == len(source.cases):
        return replace(source, cases=cases, expected=source.expected and frozenset(cases))
    if not (names := match_cases(source.cases, reference.cases)):
        return source
    case_of = {name: case for case, name in names.items()}
    name, case = min(case_of.items())
    return replace(
        source,
        cases={case_of.get(name, name): file for name, file in source.cases.items()},
        expected=source.expected and frozenset(names),
        notes=(f"In {model}, {name} is taken for the case {case}, and so on.",),
    )


def _gathered(folds: Source, cases: Mapping[str, Path]) -> Source:
    """Give the folds' numbers to the copies that nnU-Net gathered from them."""
    if unplaced := sorted(cases.keys() - folds.folds.keys()):
        raise InputError(
            f"{folds.path} is cross-validated, but no fold_N/validation beside it has "
            f"{listing(unplaced)}. Restore the folds' folders."
        )
    return replace(folds, cases=cases)


def _is_validation(path: Path) -> bool:
    """Older releases call it `validation_raw`, and `validation_raw_postprocessed`."""
    return path.name.startswith("validation") and bool(_FOLD.fullmatch(path.parent.name))


def _is_nnunet_fold(folder: Path) -> bool:
    """A fold that has not been validated yet is still a fold, if nnU-Net's plans are beside it."""
    signs = (folder / "validation", folder.parent / "plans.json")
    return bool(_FOLD.fullmatch(folder.name)) and folder.is_dir() and any(map(Path.exists, signs))


def _name_parts(path: Path) -> tuple[str, ...]:
    """A fold's `validation` folder goes by the fold's name, and a file without its ending."""
    if path.name == "validation" and _FOLD.fullmatch(path.parent.name):
        return path.parent.parts
    return (*path.parent.parts, (path.is_file() and volume_name(path)) or path.name)


def _cross_validation(model: str, path: Path, validations: list[Path], reference: Source) -> Source:
    model_folder = validations[0].parents[1]
    notes = _checkpoint_notes(model, validations)
    if validations[0].parent.name == "fold_all":
        finding = (
            f"{model} is nnU-Net's fold_all, which was trained on the very cases it is scored on. "
            "Its scores say nothing about new cases."
        )
        return Source(
            path, find_cases(locate(validations[0])).cases, notes=notes, findings=(finding,)
        )

    found = {
        int(each.parent.name.removeprefix("fold_")): list_volumes(each) if each.is_dir() else {}
        for each in validations
    }
    cases: dict[str, Path] = {}
    for case, file in (item for maps in found.values() for item in maps.items()):
        if cases.setdefault(case, file) != file:
            raise InputError(
                f"{cases[case]} and {file} are the same case in two folds. Remove the stale one, "
                "or score the folds as separate models."
            )
    folds = {case: fold for fold, maps in found.items() for case in maps}
    split_file = _find_split(model_folder, reference)
    split = _read_split(split_file) if split_file else []
    if max(found) >= len(split):
        hint = f" No {_SPLITS} with its folds was found: copy it into {model_folder}."
        return Source(path, cases, folds=folds, notes=notes, hint=hint)
    if strays := [cases[case] for case, fold in folds.items() if case not in split[fold]]:
        raise InputError(
            f"{split_file} does not hold these cases out in their folds: {listing(strays)}. Remove "
            f"them if they are stale, or copy the split used in training into {model_folder}."
        )
    if len(found) < len(split):
        notes += (f"{model} is scored on {len(found)} of {len(split)} folds: {listing(found)}.",)
    expected = frozenset(case for fold in found for case in split[fold])
    return Source(path, cases, expected=expected, folds=folds, notes=notes)


def _find_split(model_folder: Path, reference: Source) -> Path | None:
    dataset = model_folder.parent
    roots = [os.environ.get("nnUNet_preprocessed"), dataset.parent.parent / "nnUNet_preprocessed"]  # noqa: SIM112
    folders = [model_folder, reference.path.parent, *(Path(r) / dataset.name for r in roots if r)]
    return next((folder / _SPLITS for folder in folders if (folder / _SPLITS).is_file()), None)


def _read_split(path: Path) -> list[set[str]]:
    try:
        return [set(map(str, fold["val"])) for fold in read_json(path)]
    except (KeyError, TypeError) as error:
        raise InputError(f'{path} is not a list of folds, each with "val". Restore it.') from error


def _checkpoint_notes(model: str, validations: list[Path]) -> tuple[str, ...]:
    records = [read_json(f) for each in validations if (f := each / "organbench.json").is_file()]
    used = sorted({r["checkpoint"] for r in records if isinstance(r, dict) and "checkpoint" in r})
    if not used:
        return ()
    bias = " It was chosen on the fold that it is scored on, which flatters the scores."
    return (f"{model}: the {' or '.join(used)} checkpoint was scored.{bias * ('best' in used)}",)
