"""The folds that every model shares."""

from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.nnunet import SPLITS, Split, read_splits
from nnunet_organbench.planning.raw import RawDataset

DEFAULT_FOLDS = 5


def shared_folds(raw: RawDataset, preprocessed: Path, count: int | None) -> list[Split]:
    """Return the data set's existing split, or else nnU-Net's seeded one."""
    existing = _existing(raw.folder, preprocessed)
    if not existing:
        count = count or DEFAULT_FOLDS
        if len(raw.cases) < count:
            raise InputError(
                f"{raw.folder} has {len(raw.cases)} cases, too few for {count} folds. "
                "Add cases, or set `folds` in an overrides file."
            )
        from nnunetv2.utilities.crossval_split import generate_crossval_split  # slow to import

        made = generate_crossval_split(sorted(raw.cases), seed=12345, n_splits=count)
        return [{part: list(map(str, cases)) for part, cases in fold.items()} for fold in made]

    path, splits = existing[0], read_splits(existing[0])
    fix = "Fix it, or delete it if no model has been trained on it."
    require_same_splits(raw.folder, preprocessed)
    if count not in (None, len(splits)):
        raise InputError(
            f"{path} has {len(splits)} folds, but the overrides ask for {count}. Take `folds` out "
            "of the overrides, or delete that file if no model has been trained on it."
        )
    for fold, split in enumerate(splits):
        if unknown := sorted({*split["train"], *split["val"]} - raw.cases.keys()):
            raise InputError(f"{path} names cases that {raw.folder} lacks: {unknown}. {fix}")
        if leaked := sorted({*split["train"]} & {*split["val"]}):
            raise InputError(f"{path}: fold {fold} both trains and validates on {leaked}. {fix}")
    return splits


def require_same_splits(raw: Path, preprocessed: Path) -> None:
    """Raise `InputError` if the raw data set has another split than the trainers read."""
    files = _existing(raw, preprocessed)
    if len(files) > 1 and read_splits(files[0]) != read_splits(files[1]):
        raise InputError(f"{files[0]} differs from {files[1]}. Delete the one you do not want.")


def fold_count(raw: Path, preprocessed: Path, count: int | None) -> int:
    """Return how many folds the data set has, or will have once it is planned."""
    existing = _existing(raw, preprocessed)
    return len(read_splits(existing[0])) if existing else count or DEFAULT_FOLDS


def _existing(raw: Path, preprocessed: Path) -> list[Path]:
    return [folder / SPLITS for folder in (preprocessed, raw) if (folder / SPLITS).is_file()]
