"""Reading and joining the saved per-case scores of one cohort."""

import os
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from nnunet_organbench.analysis.score_files import read_nnunet_summary, read_score_table
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike
from nnunet_organbench.io.labels import organ_key
from nnunet_organbench.io.sheets import name_key
from nnunet_organbench.progress import progress
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.cube import KEYS
from nnunet_organbench.wording import count, listing

Source: TypeAlias = PathLike | pd.DataFrame
Tables: TypeAlias = Source | Iterable[Source]

_RULES = ("convention", "missed", "spurious")


def read_scores(tables: Tables, only_predicted: bool) -> Scores:
    """Read and join the scores of one cohort."""
    given = [tables] if isinstance(tables, str | os.PathLike | pd.DataFrame) else list(tables)
    sources = [source for each in given for source in _expand(each)]
    if not sources:
        raise InputError("no scores were given. Name at least one table.")
    parts = []
    with progress("Reading the scores", len(sources)) as advance:
        for source in sources:
            if isinstance(source, Path) and source.suffix.lower() == ".json":
                parts.append(read_nnunet_summary(source))
            else:
                parts.append(read_score_table(source))
            advance(1)
    names = [str(source) if isinstance(source, Path) else "the data frame" for source in sources]
    table = pd.concat([part.cases for part in parts], keys=range(len(parts)))
    findings = [finding for part in parts for finding in part.findings]
    for key, same in (("model", name_key), ("case", name_key), ("organ", organ_key)):
        findings += _unify_spellings(table, key, same)
    _refuse_duplicates(table, names)
    named = listing(dict.fromkeys(names), 3)
    _refuse_mixed_cohorts(table, named)
    table, left_out = _on_shared_cases(table, named, only_predicted)
    if "status" in table and table["status"].isna().any():
        findings.append("Only some tables have a status, so only their missed organs are counted.")
    settings = {
        key: value
        for key, value in parts[0].settings.items()
        if all(part.settings.get(key) == value for part in parts)
    }
    for rule in _RULES:
        if len(used := {part.settings[rule] for part in parts if rule in part.settings}) > 1:
            findings.append(
                f"The tables were scored with different settings of --{rule} "
                f"({listing(sorted(used))}), so their scores are not comparable."
            )
    return Scores(
        table.reset_index(drop=True),
        settings=settings,
        inputs={
            "tables": [str(path.resolve()) for path in sources if isinstance(path, Path)],
            "scored_from": [
                each
                for part in parts
                if part.inputs
                for each in part.inputs.get("scored_from", [part.inputs])
            ],
        },
        findings=tuple(dict.fromkeys([*findings, *left_out])),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )


def _expand(source: Source) -> list[Path | pd.DataFrame]:
    if isinstance(source, pd.DataFrame):
        return [source]
    path = Path(source).expanduser()
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save its sheet of scores as CSV UTF-8.")
    if not path.is_dir():
        return [path]
    for pattern in (
        "cases.csv",
        "fold_[0-9]*/validation/summary.json",
        "summary.json",
        "validation/summary.json",
    ):
        if found := sorted(path.glob(pattern)):
            return [*found]
    raise InputError(f"{path} holds no cases.csv or summary.json. Name the file of scores.")


def _unify_spellings(table: pd.DataFrame, key: str, same: Callable[[str], Hashable]) -> list[str]:
    """Use each name's first spelling, unless two spellings have a score for the same thing."""
    spellings: dict[Hashable, list[str]] = {}
    for name in table[key].unique():
        spellings.setdefault(same(name), []).append(name)
    if all(len(names) == 1 for names in spellings.values()):
        return []
    others = [other for other in KEYS if other != key]
    first = {name: names[0] for names in spellings.values() for name in names}
    unified = table[key].map(first)
    distinct = table[KEYS].assign(unified=unified).drop_duplicates()
    apart = distinct.loc[distinct.duplicated([*others, "unified"]), "unified"].unique()
    table[key] = unified.mask(unified.isin(apart), table[key])
    return [
        f"{listing(spellings[same(name)])} look like one {key}, but each has its own scores, so "
        "they were kept apart."
        for name in apart
    ]


def _refuse_duplicates(table: pd.DataFrame, names: list[str]) -> None:
    keys = [*KEYS, *table.columns.intersection(["seed"])]
    repeated = table[table.duplicated(keys, keep=False)]
    if repeated.empty:
        return
    groups = repeated.groupby(keys, sort=False, dropna=False)
    shown = [
        f"\n  {' / '.join(map(str, key))}: "
        + listing((f"{names[part]} line {line}" for part, line in rows.index), 4)
        for key, rows in repeated[groups.ngroup() < 5].groupby(keys, sort=False, dropna=False)
    ]
    raise InputError(
        f"duplicate rows for {count(groups.ngroups, 'combination')} of model, case and organ, "
        f"such as:{''.join(shown)}\nKeep one row of each. If they are different models or "
        "cohorts, give them different names or use --cohort."
    )


def _refuse_mixed_cohorts(table: pd.DataFrame, source: str) -> None:
    mixed = table["fold"].isna().groupby(table["model"]).nunique() > 1
    if mixed.any():
        raise InputError(
            f"{source}: {listing(mixed.index[mixed])} has rows with a fold and rows without. Fill "
            "in the folds or, for two cohorts, use --cohort NAME TABLE for each."
        )
    folds = table.groupby(["model", "case", *table.columns.intersection(["seed"])], dropna=False)[
        "fold"
    ].nunique()
    if (folds > 1).any():
        model, case, *_ = folds.idxmax()
        raise InputError(f"{source}: {model} has {case} in more than one fold. Mend its fold.")


def _on_shared_cases(
    table: pd.DataFrame, source: str, only_predicted: bool
) -> tuple[pd.DataFrame, list[str]]:
    cases = table.groupby("model", sort=False)["case"].agg(set)
    every, shared = set.union(*cases), set.intersection(*cases)
    if every == shared:
        return table, []
    lacking = [
        f"{m} lacks {listing(sorted(every - own))}" for m, own in cases.items() if own != every
    ]
    if only_predicted and shared:
        left_out = f"Left out {count(len(every - shared), 'case')} that not every model has"
        return table[table["case"].isin(shared)], [f"{left_out}: {'; '.join(lacking[:20])}."]
    fix = (
        f"Add those scores, or use --only-predicted for the {count(len(shared), 'case')} in common."
        if shared
        else "No case is common to all: check how the cases are named."
    )
    lines = "".join(f"\n  {line}" for line in lacking[:20])
    raise InputError(f"{source}: the models were scored on different cases:{lines}\n{fix}")
