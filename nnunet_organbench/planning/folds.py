"""The folds that every model shares, and the cases that none of them sees."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.nnunet import SPLITS, Split, read_splits
from nnunet_organbench.planning.groups import Tie, find_ties, joined
from nnunet_organbench.planning.overrides import Overrides
from nnunet_organbench.planning.raw import RawDataset
from nnunet_organbench.wording import count, listing

DEFAULT_FOLDS = 5
SEED = 12345  # nnU-Net's
_Groups = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Division:
    """How a data set's cases are used. No tie crosses a fold or the edge of `held_out`."""

    splits: list[Split]
    held_out: list[str]
    ties: list[Tie]


def divide(
    raw: RawDataset, preprocessed: Path, overrides: Overrides, groups: Path | None = None
) -> Division:
    """Check the data set's existing split, or else draw a seeded one. Nothing is written."""
    ties = find_ties(raw, groups)
    together = joined(raw.cases, ties)
    if not (existing := _existing(raw.folder, preprocessed)):
        held_out = _draw_holdout(together, overrides.holdout)
        rest = [group for group in together if group[0] not in held_out]
        return Division(_draw_folds(raw, rest, overrides.folds), sorted(held_out), ties)

    path, splits = existing[0], read_splits(existing[0])
    require_same_splits(raw.folder, preprocessed)
    _check_names(path, splits, raw, overrides.folds)
    halves = {f"fold {n} validates on": (s["val"], s["train"]) for n, s in enumerate(splits)}
    held_out = set()
    if overrides.holdout:
        held_out = raw.cases.keys() - split_cases(splits)
        _check_share(path, held_out, together, overrides.holdout)
        halves["the holdout has"] = sorted(held_out), sorted(split_cases(splits))
    if leaks := [*_leaks(halves, ties)]:
        more = f" The file has {count(len(leaks) - 1, 'more such leak')}." * (len(leaks) > 1)
        raise InputError(
            f"{path}: {leaks[0]}. The scores would be too good.{more} Move such cases to the same "
            f"side, or delete {listing(existing)} to get new folds. Models that were trained on "
            "the old folds must then be trained again."
        )
    return Division(splits, sorted(held_out), ties)


def split_cases(splits: Sequence[Split]) -> set[str]:
    """Name the cases that any fold trains or validates on."""
    return {case for split in splits for part in split.values() for case in part}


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


def _shuffled(groups: _Groups) -> list[Sequence[str]]:
    # Unlike NumPy's newer generators, this one is promised to give the same numbers for ever.
    return [groups[place] for place in np.random.RandomState(SEED).permutation(len(groups))]


def _draw_holdout(groups: _Groups, share: float | None) -> set[str]:
    """Take groups at random, as long as they fit into the share, and at least one."""
    wanted, held_out = round((share or 0) * sum(map(len, groups))), set[str]()
    for group in _shuffled(groups):
        if len(held_out) + len(group) <= wanted:
            held_out.update(group)
    return held_out or ({*min(_shuffled(groups), key=len)} if share else set())


def _draw_folds(raw: RawDataset, groups: _Groups, folds: int | None) -> list[Split]:
    cases, folds = sorted(case for group in groups for case in group), folds or DEFAULT_FOLDS
    if len(groups) < folds:
        left = " Copies and groups count as one, and held-out cases as none."
        raise InputError(
            f"{raw.folder} has {len(groups)} cases, too few for {folds} folds."
            f"{left * (len(groups) < len(raw.cases))} Add cases, or set `folds` in an overrides "
            "file."
        )
    if len(groups) == len(cases):
        from nnunetv2.utilities.crossval_split import generate_crossval_split  # slow to import

        made = generate_crossval_split(cases, seed=SEED, n_splits=folds)
        return [{part: list(map(str, names)) for part, names in fold.items()} for fold in made]
    parts: list[set[str]] = [set() for _ in range(folds)]
    for group in sorted(_shuffled(groups), key=len, reverse=True):
        min(parts, key=len).update(group)
    return [{"train": sorted({*cases} - part), "val": sorted(part)} for part in parts]


def _check_names(path: Path, splits: list[Split], raw: RawDataset, folds: int | None) -> None:
    if folds not in (None, len(splits)):
        raise InputError(
            f"{path} has {len(splits)} folds, but the overrides ask for {folds}. Take `folds` out "
            "of the overrides, or delete that file if no model has been trained on it."
        )
    fix = "Fix it, or delete it if no model has been trained on it."
    for fold, split in enumerate(splits):
        if unknown := sorted({*split["train"], *split["val"]} - raw.cases.keys()):
            raise InputError(f"{path} names cases that {raw.folder} lacks: {unknown}. {fix}")
        if leaked := sorted({*split["train"]} & {*split["val"]}):
            raise InputError(f"{path}: fold {fold} both trains and validates on {leaked}. {fix}")


def _check_share(path: Path, left_out: Collection[str], groups: _Groups, share: float) -> None:
    """The holdout is what the existing split leaves out, so that must be of the size asked for."""
    cases = sum(map(len, groups))
    if not left_out or abs(len(left_out) - share * cases) >= max(map(len, groups)):
        fitting = f"Set holdout to {len(left_out) / cases:.3g}" if left_out else "Leave holdout out"
        raise InputError(
            f"{path} leaves out {len(left_out)} of {cases} cases, but holdout is {share:g}. "
            f"{fitting}. Or, if no model has been trained on that file, delete it."
        )


def _leaks(halves: dict[str, tuple[list[str], list[str]]], ties: list[Tie]) -> Iterator[str]:
    for name, (tested, trained) in halves.items():
        for tie in ties:
            sides = [sorted(tie.cases.intersection(half)) for half in (tested, trained)]
            if all(sides):
                one, other = (side[0] for side in sides)
                yield f"{name} {one} after training on {other}, and the two {tie.reason}"
