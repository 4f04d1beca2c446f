"""nnU-Net's folders: models, folds, ensembles, splits, and the records that lie in them."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.io.cases import CaseList, real_path
from nnunet_organbench.io.file_names import owner
from nnunet_organbench.io.readers.formats import list_volumes, volume_name
from nnunet_organbench.wording import listing

SPLITS = "splits_final.json"
Split = dict[str, list[str]]
# In place of a fold's number: the case was held out, but we cannot tell by which fold.
UNKNOWN_FOLD = -1
# The folders of a data set that hold its label maps.
LABEL_FOLDERS = ("labelsTr", "labelsTs", "labelsVa", "gt_segmentations")

_RECORD = "organbench.json"
_FOLD = re.compile(r"fold_(\d{1,9}|all)")
_NUMBERS = r"(\d{1,9}(?:_\d{1,9})*)"
_GATHERED = re.compile(rf"crossval_results_folds_{_NUMBERS}|cv_niftis_(?:raw|postprocessed)")
_ENSEMBLE = re.compile(rf"ensemble___(.+)___{_NUMBERS}")


@dataclass(frozen=True)
class Place:
    """Where in nnU-Net's results a folder of validation maps was written.

    Attributes:
        model: The model's folder, or an ensemble's own.
        fold: Its number, or "all". None if several folds are pooled.
        pooled: Those folds.
        members: The folders of the models that made the maps.
        cases: Those that were written there, if a record says so.
    """

    model: Path
    fold: int | str | None = None
    pooled: tuple[int, ...] = ()
    members: tuple[Path, ...] = ()
    cases: frozenset[str] | None = None

    @property
    def validations(self) -> list[Path]:
        """The folders in which its members' folds wrote their maps."""
        folds = self.pooled or (self.fold,)
        return [m / f"fold_{n}" / "validation" for m in self.members for n in folds]


def place_of(folder: Path) -> Place | None:
    """Tell a folder of validation maps by its path alone, which need not exist."""
    # nnU-Net v1 has `all/validation_raw`, and people put a fold aside as `fold_1_old`.
    if folder.name.startswith("validation"):
        if folder.name.startswith("validation_raw") and folder.parent.name == "all":
            return _of_fold(folder.parents[1], "all")
        if match := _FOLD.match(folder.parent.name):
            return _of_fold(folder.parents[1], match[1])
    if folder.name in ("ensembled_raw", "ensembled_postprocessed"):
        return Place(folder.parent)
    pool = folder.parent if folder.name == "postprocessed" else folder
    if match := _GATHERED.fullmatch(pool.name):
        folds = tuple(map(int, (match[1] or "0_1_2_3_4").split("_")))
        return Place(pool.parent, pooled=folds, members=(pool.parent,))
    if match := _ENSEMBLE.fullmatch(pool.name):
        members = tuple(pool.parent.parent / name for name in match[1].split("___"))
        return Place(pool, pooled=tuple(map(int, match[2].split("_"))), members=members)
    return None


def origin_of(folder: Path) -> Place | None:
    """Tell a folder of validation maps through links, and after it was renamed or copied."""
    real = folder.resolve()
    found = [*filter(None, (place_of(real), place_of(folder), *_recorded_places(real)))]
    # People rename fold_all to fold_0, to get past nnU-Net's checks.
    return min(found, key=lambda place: place.fold != "all", default=None)


def folds_of(place: Place, reference: Path | None = None) -> dict[str, int]:
    """Return the fold that held out each of a place's cases, by its split or its folders."""
    folds = place.pooled or ((place.fold,) if isinstance(place.fold, int) else ())
    for member in place.members:
        _, split = _find_split(member, reference)
        if folds and max(folds) < len(split):
            return {case: fold for fold in folds for case in split[fold]}
    return {
        case: int(fold)
        for folder in reversed(place.validations)
        if folder.is_dir() and (fold := _fold_named(folder.parent)) not in (None, "all")
        for case in list_volumes(folder)
    }


def read_splits(path: Path, parts: tuple[str, ...] = ("train", "val")) -> list[Split]:
    """Read a `splits_final.json`, with the cases of each part in order."""
    content = read_json(path)
    try:
        return [{part: sorted(map(str, fold[part])) for part in parts} for fold in content]
    except (KeyError, TypeError) as error:
        keys = " and ".join(f'"{part}"' for part in parts)
        raise InputError(
            f"{path} is not a list of folds, each with {keys}. Fix or restore it."
        ) from error


def checkpoint_notes(validations: Iterable[Path]) -> tuple[str, ...]:
    """Say which checkpoint made the maps in these folders, if we recorded it."""
    used = sorted(
        {str(c) for each in validations if (c := _record(each / _RECORD).get("checkpoint"))}
    )
    if not used:
        return ()
    bias = " It was chosen on the fold that it is scored on, which flatters the scores."
    return (f"the {' or '.join(used)} checkpoint was scored.{bias * ('best' in used)}",)


def ensembles_in(folder: Path) -> list[Path] | None:
    """List the ensembles in a data set's `ensembles` folder. Any other folder gives None."""
    if not folder.is_dir() or list_volumes(folder):
        return None
    found = [each for each in sorted(folder.iterdir()) if _ENSEMBLE.fullmatch(each.name)]
    is_empty = folder.name == "ensembles" and not any(folder.glob("[!.]*"))
    return found if found or is_empty else None


def name_parts(path: Path) -> tuple[str, ...]:
    """Return a path's parts for naming a model. A fold's `validation` goes by the fold's name."""
    return (path.parent if path.name == "validation" and _fold_named(path.parent) else path).parts


def held_out_cases(
    model: str, path: Path, reference: Path, only_folds: Sequence[int] | None
) -> CaseList | None:
    """List the validation maps in a fold's or a model's folder. Any other gives None."""
    if not (validations := _validations(path, only_folds)):
        return None
    places = {folder: origin_of(folder) for folder in validations}
    numbered = {f: p.fold for f, p in places.items() if p and isinstance(p.fold, int)}
    if not numbered:
        first = validations[0]
        maps = list_volumes(first) if first.is_dir() else {}
        return traced(model, CaseList(path, "nnU-Net's fold_all", maps), reference, first)

    cases: dict[str, Path] = {}
    folds = {}
    for folder, fold in numbered.items():
        for case, file in list_volumes(folder).items() if folder.is_dir() else ():
            if cases.setdefault(case, file) != file:
                raise InputError(
                    f"{cases[case]} and {file} are the same case in two folds. Remove the stale "
                    "one, or score the folds as separate models."
                )
            folds[case] = fold
    scored = sorted({*numbered.values()})
    layout = f"nnU-Net's validation of fold{'s' * (len(scored) > 1)} {listing(scored)}"
    found = CaseList(path, layout, cases, folds=folds, notes=checkpoint_notes(numbered))
    model_folder = validations[0].parents[1]
    split_file, split = _find_split(model_folder, reference)
    if max(scored) >= len(split):
        return replace(
            found, hint=f" No {SPLITS} with its folds was found: copy it into {model_folder}."
        )
    if strays := [cases[case] for case, fold in folds.items() if case not in split[fold]]:
        raise InputError(
            f"{split_file} does not hold these cases out in their folds: {listing(strays)}. Remove "
            f"them if they are stale, or copy the split used in training into {model_folder}."
        )
    some = f"{len(scored)} of {len(split)} folds were scored: {listing(scored)}."
    return replace(
        found,
        expected=frozenset(case for fold in scored for case in split[fold]),
        notes=found.notes + (some,) * (len(scored) < len(split)),
    )


def traced(model: str, found: CaseList, reference: Path, folder: Path | None = None) -> CaseList:
    """Add what is known of maps that came from nnU-Net's validation, wherever they lie now."""
    homes = {case: (real_path(file).parent, file.parent) for case, file in found.maps.items()}
    origins = {
        home: origin_of(home) for home in dict.fromkeys((folder, *chain(*homes.values()))) if home
    }
    places = {
        case: place
        for case, (real, given) in homes.items()
        if (place := origins[real] or origins[given])
    }
    known = dict.fromkeys(filter(None, origins.values()))
    if not known:
        return found
    folders = [*origins, *(each for place in known if place.pooled for each in place.validations)]
    found = replace(found, notes=found.notes + checkpoint_notes(folders))
    if any(place.fold == "all" for place in known):
        finding = (
            f"{model} is nnU-Net's fold_all, which was trained on the very cases it is scored on. "
            "Its scores say nothing about new cases."
        )
        return replace(found, findings=(*found.findings, finding))
    held_out = {case: fold for p in known for case, fold in folds_of(p, reference).items()}
    for place in known:
        if isinstance(place.fold, int):
            own = place.cases or [case for case in places if places[case] == place]
            held_out |= dict.fromkeys(own, place.fold)
    # Several folds may have been copied into one folder, under the record of the last.
    splits = (_find_split(member, reference)[1] for place in known for member in place.members)
    by_split = {case: n for split in splits for n, cases in enumerate(split) for case in cases}
    folds = by_split | held_out
    # Only a split or a record can say which cases there should be: the files cannot.
    is_stated = by_split or all(place.cases for place in known)
    is_whole = is_stated and not found.is_single and held_out.keys() >= found.cases.keys()
    return replace(
        found,
        layout=f"{found.layout}, from nnU-Net's cross-validation",
        folds={case: folds.get(case, UNKNOWN_FOLD) for case in found.cases},
        expected=frozenset(held_out) if is_whole else found.expected,
    )


def find_description(folder: Path, cases: Collection[str]) -> tuple[Path | None, bool]:
    """Look for the `dataset.json` of label maps, in their folder and the two above it.

    Returns:
        The nearest that is shown to be theirs, and True. Or else the nearest of all, and False.
    """
    doubtful = None
    for start in dict.fromkeys((folder, folder.resolve())):
        for above in (start, *start.parents[:2]):
            if "labels" in (content := _description(above / "dataset.json")):
                if _describes(content, above, start, cases):
                    return above / "dataset.json", True
                doubtful = doubtful or above / "dataset.json"
    return doubtful, False


def _describes(content: dict[str, Any], above: Path, folder: Path, cases: Collection[str]) -> bool:
    """Say whether the `dataset.json` in `above` is about the cases in `folder`."""
    place = place_of(folder)
    if above in (folder, place and place.model) or (above / "plans.json").is_file():
        return True
    listed = _listed_cases(content)
    if folder.parent == above:
        fits = not listed and content.get("numTraining", len(cases)) == len(cases)
        if folder.name in LABEL_FOLDERS or (fits and not owner(folder.name)):
            return True
    images = _stems(file.name for file in above.glob("images??/*"))
    own = listed | {re.sub(r"_\d{4}$", "", name) for name in images}
    return 2 * len(own.intersection(cases)) > len(cases)


def _listed_cases(content: dict[str, Any]) -> set[str]:
    """Name the cases that a `dataset.json` lists, as the Decathlon's and some of nnU-Net's do."""
    lists = (content.get(key) for key in ("training", "validation", "test", "dataset"))
    entries = [entry for each in lists if isinstance(each, list | dict) for entry in each]
    paths = [
        p for entry in entries for p in (entry.values() if isinstance(entry, dict) else [entry])
    ]
    return _stems(path for path in paths if isinstance(path, str))


def _stems(paths: Iterable[str]) -> set[str]:
    files = (Path(path.replace("\\", "/")) for path in paths)
    return {volume_name(file) or file.name for file in files}


def _validations(path: Path, only_folds: Sequence[int] | None) -> list[Path]:
    if only_folds:
        return [path / f"fold_{fold}" / "validation" for fold in only_folds]
    for each in (path.resolve(), path):
        if (place := place_of(each)) and place.fold is not None and each.is_dir():
            return [each]
    if not path.is_dir() or list_volumes(path):
        return []
    inner = path.resolve() / "validation"
    if inner.is_dir() and (origin_of(inner) or _fold_named(path)):
        return [inner if origin_of(inner) else path / "validation"]
    # A fold that has not been validated yet is still a fold, if nnU-Net's plans are beside it.
    folds = [each for each in sorted(path.glob("fold_*")) if _fold_named(each) and each.is_dir()]
    has_plans = (path / "plans.json").exists()
    return [each / "validation" for each in folds if has_plans or (each / "validation").exists()]


def _fold_named(folder: Path) -> str | None:
    match = _FOLD.fullmatch(folder.name)
    return match[1] if match else None


def _of_fold(model: Path, fold: str) -> Place:
    return Place(model, fold if fold == "all" else int(fold), members=(model,))


def _recorded_places(folder: Path) -> Iterable[Place]:
    """nnU-Net's summary has the path of each map, and its debug file and our record the fold."""
    with suppress(KeyError, TypeError, IndexError, AttributeError):
        rows = _record(folder / "summary.json")["metric_per_case"]
        paths = [row["prediction_file"].replace("\\", "/") for row in rows]
        cases = frozenset(_stems(paths))
        if (place := place_of(Path(paths[0]).parent)) and cases & list_volumes(folder).keys():
            yield replace(place, cases=cases)
    debug = [folder.parent / "debug.json"] * folder.name.startswith("validation")
    for path in (folder / _RECORD, *debug):
        if fold := _fold_named(Path(f"fold_{_record(path).get('fold')}")):
            yield _of_fold(folder.parent.parent, fold)


def _description(path: Path) -> dict[str, Any]:
    content = read_json(path) if path.is_file() else None
    return content if isinstance(content, dict) else {}


def _record(path: Path) -> dict[str, Any]:
    """Read a file that only adds to what we know, and so may be missing or damaged."""
    with suppress(InputError):
        return _description(path)
    return {}


def _find_split(model: Path, reference: Path | None) -> tuple[Path | None, list[set[str]]]:
    """Return a model's split, with the cases that each fold holds out."""
    dataset = model.parent
    roots = [os.environ.get("nnUNet_preprocessed"), dataset.parent.parent / "nnUNet_preprocessed"]  # noqa: SIM112
    beside = [reference.parent] if reference else []
    for folder in (model, *beside, *(Path(root) / dataset.name for root in roots if root)):
        if (path := folder / SPLITS).is_file():
            return path, [set(fold["val"]) for fold in read_splits(path, ("val",))]
    return None, []
