"""Joining the saved per-case scores of one cohort, and refusing what does not belong together."""

from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from nnunet_organbench.analysis.saved.added import merged
from nnunet_organbench.analysis.saved.empty_masks import settle_empty_masks
from nnunet_organbench.analysis.saved.lesions import join_lesions
from nnunet_organbench.analysis.saved.organs import ids_of
from nnunet_organbench.analysis.saved.part import Part, each_distinct, rules_of
from nnunet_organbench.analysis.saved.sources import Tables, read_parts
from nnunet_organbench.analysis.side_tables import loosely
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.labels import LabelChoice, load_label_set, organ_key
from nnunet_organbench.io.sheets import name_key
from nnunet_organbench.metrics.catalog import METRICS, Metric
from nnunet_organbench.scoring.own_metrics import store_metrics
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.cube import KEYS
from nnunet_organbench.wording import count, listing

_FIRST = ("model", "fold", "seed", "case", "organ", "status")
_SAME: dict[str, Callable[[str], Hashable]] = {
    "model": name_key,
    "case": loosely,
    "organ": lambda name: ids_of(name) or organ_key(name),
}


def read_scores(
    tables: Tables,
    only_predicted: bool,
    labels: LabelChoice | None = None,
    asked: tuple[Metric, ...] = (),
) -> Scores:
    """Read and join the scores of one cohort."""
    label_set = None if labels is None else load_label_set(labels)
    parts, files, reading = read_parts(tables, label_set, asked)
    named = listing(dict.fromkeys(part.source for part in parts), 3)
    table = _stacked(parts)
    _require_asked(table, asked, parts, named)
    added = merged((metric for part in parts for metric in part.metrics), asked)
    metrics = list(table.columns.intersection([*METRICS, *(metric.column for metric in added)]))
    findings = [finding for part in parts for finding in part.findings]
    for key, same in _SAME.items():
        findings += _unify_spellings(table, metrics, key, same)
    findings += _unmatched_metrics(table, metrics, parts)
    lesions = join_lesions(table, parts)
    table = _merged(table, metrics, parts, named)
    _refuse_mixed_cohorts(table, named)
    _refuse_lone_models(table, metrics, named)
    table, left_out, lacking = _on_shared_cases(table, named, only_predicted)
    about_masks, notes = settle_empty_masks(table)
    if lesions is not None:
        lesions = lesions[~lesions["case"].isin(left_out)].reset_index(drop=True)
    elif "false_lesions" in table:
        notes.append(
            "Lesions are not listed by size. That needs each cases.csv with its lesions.csv and "
            "provenance.json, as they were written."
        )
    used = [rules_of(part.record) for part in parts]
    rules = {r: sorted({v for one in used for v in one.get(r, ())}) for each in used for r in each}
    findings += [*about_masks, *lacking, *_unequal_rules(rules)]
    earlier = [part.record["inputs"] for part in parts if part.record.get("inputs")]
    return Scores(
        table[[*(c for c in _FIRST if c in table), *(c for c in table if c not in _FIRST)]],
        settings=_shared_settings(parts, left_out) | store_metrics(added),
        inputs={
            "tables": [str(path.resolve()) for path in files],
            "reading": reading,
            "rules": rules,
            "scored_from": [each for run in earlier for each in run.get("scored_from", [run])],
        },
        findings=tuple(dict.fromkeys(findings)),
        notes=tuple(dict.fromkeys([*(note for part in parts for note in part.notes), *notes])),
        lesions=lesions,
    )


def _stacked(parts: list[Part]) -> pd.DataFrame:
    """Put the parts' rows under one another, each indexed by its part and its line."""
    table = pd.concat([part.table for part in parts], keys=range(len(parts)))
    table["fold"] = pd.Series(table.get("fold"), table.index, "Int64")
    if "seed" in table and table["seed"].isna().all():
        del table["seed"]
    return table


def _require_asked(
    table: pd.DataFrame, asked: tuple[Metric, ...], parts: list[Part], source: str
) -> None:
    for metric in asked:
        if metric.column not in table or table[metric.column].isna().all():
            others = listing(dict.fromkeys(name for part in parts for name in part.unused))
            raise InputError(
                f"{source} has no scores of {metric.label}. Check the name after --metric."
                + (others and f" These columns were not used: {others}.")
            )


def _keys(table: pd.DataFrame) -> list[str]:
    return [*KEYS, "seed"] if "seed" in table else list(KEYS)


def _unify_spellings(
    table: pd.DataFrame, metrics: list[str], key: str, same: Callable[[str], Hashable]
) -> list[str]:
    """Use each name's first spelling, unless two spellings have a score for the same thing."""
    spellings: dict[Hashable, list[str]] = {}
    for name in table[key].unique():
        spellings.setdefault(same(name), []).append(name)
    if all(len(names) == 1 for names in spellings.values()):
        return []
    first = {name: names[0] for names in spellings.values() for name in names}
    unified = table[_keys(table)].assign(**{key: table[key].map(first)}, spelling=table[key])
    apart = set()
    for metric in metrics:
        distinct = unified[table[metric].notna()].drop_duplicates()
        apart |= {*distinct.loc[distinct.duplicated(_keys(table)), key]}
    table[key] = each_distinct(table[key], lambda n: n if first[n] in apart else first[n])
    return [
        f"{listing(spellings[same(name)])} look like one {key}, but each has its own scores, so "
        "they were kept apart."
        for name in sorted(apart)
    ]


def _from_parts_with(metric: str, table: pd.DataFrame, parts: list[Part]) -> np.ndarray:
    """Flag the rows whose part gives this metric, even those where it is empty."""
    has = np.array([metric in part.table and part.table[metric].notna().any() for part in parts])
    return has[table.index.get_level_values(0)]


def _unmatched_metrics(table: pd.DataFrame, metrics: list[str], parts: list[Part]) -> Iterator[str]:
    """Name the cases that are in one of a model's files, and not in that of another metric."""
    for metric in metrics:
        if not (given := _from_parts_with(metric, table, parts)).all():
            has = table.assign(given=given).groupby(["model", "case"], sort=False)["given"].any()
            if len(gaps := has.index[~has & has.groupby("model").transform("any")]):
                cases = listing((f"{case} of {model}" for model, case in gaps), 5)
                yield f"These cases have other metrics, but no row for {metric}: {cases}."


def _merged(
    table: pd.DataFrame, metrics: list[str], parts: list[Part], source: str
) -> pd.DataFrame:
    """Make one row of those that give different metrics for one model, case and organ."""
    keys = _keys(table)
    repeated = table[table.duplicated(keys, keep=False)]
    for metric in metrics:
        rows = repeated[_from_parts_with(metric, repeated, parts)]
        _refuse_duplicates(rows[rows.duplicated(keys, keep=False)], parts)
    runs = [key for key in keys if key != "organ"]
    folds = table.loc[table["fold"].notna(), [*runs, "fold"]].drop_duplicates()
    if (moved := folds.duplicated(runs)).any():
        model, case = folds[moved].iloc[0][["model", "case"]]
        raise InputError(f"{source}: {model} has {case} in more than one fold. Fix its fold.")
    if len(repeated):
        table = table.groupby(keys, sort=False, dropna=False, as_index=False).first()
    return table.reset_index(drop=True)


def _refuse_duplicates(repeated: pd.DataFrame, parts: list[Part]) -> None:
    if repeated.empty:
        return
    groups = repeated.groupby(_keys(repeated), sort=False, dropna=False).ngroup()
    shown = [
        f"\n  {' / '.join(rows.iloc[0][KEYS])}: "
        + listing((f"{parts[part].source} line {line}" for part, line in rows.index), 4)
        for _, rows in repeated[groups < 5].groupby(groups[groups < 5].to_numpy())
    ]
    notes = dict.fromkeys(note for part, _ in repeated.index[:99] for note in parts[part].notes)
    rename = "If one of them is the organ or the model, call it 'organ' or 'model'."
    raise InputError(
        f"duplicate rows for {count(groups.max() + 1, 'combination')} of model, case and organ, "
        f"such as:{''.join(shown)}\nKeep one row of each. If they are different models, name each "
        "file's model, as NAME=PATH. For repeated training runs add a column 'seed', and for "
        "different cohorts use --cohort."
        + "".join(f"\n{n} {rename}" for n in notes if "not used" in n)
    )


def _refuse_mixed_cohorts(table: pd.DataFrame, source: str) -> None:
    fixes = {"fold": " or, for two cohorts, use --cohort NAME TABLE for each", "seed": ""}
    for key in table.columns.intersection(fixes):
        mixed = table[key].isna().groupby(table["model"]).nunique() > 1
        if mixed.any():
            raise InputError(
                f"{source}: {listing(mixed.index[mixed])} has rows with a {key} and rows without. "
                f"Fill in the {key}s{fixes[key]}."
            )


def _refuse_lone_models(table: pd.DataFrame, metrics: list[str], source: str) -> None:
    """A model that shares no organ, or no metric, with any other is a file read wrongly."""
    scored = table[metrics].notna().groupby(table["model"], sort=False).any()
    pairs = {
        "organ": table[["model", "organ"]].drop_duplicates(),
        "metric": scored.reset_index()
        .melt("model", var_name="metric", value_name="_is")
        .query("_is"),
    }
    fixes = {
        "organ": "Use the same names for the organs. --labels names those that are given by id.",
        "metric": "If the files hold one model's metrics, give them one name, as NAME=PATH.",
    }
    for what, own in pairs.items():
        shares = own.duplicated(what, keep=False).groupby(own["model"], sort=False).any()
        if len(shares) > 1 and not shares.all():
            its = own["model"] == shares.idxmin()
            raise InputError(
                f"{source}: {shares.idxmin()} has no {what} in common with another model. It has "
                f"{listing(own.loc[its, what], 4)}, and the others have "
                f"{listing(own.loc[~its, what].unique(), 4)}. {fixes[what]}"
            )


def _on_shared_cases(
    table: pd.DataFrame, source: str, only_predicted: bool
) -> tuple[pd.DataFrame, set[str], list[str]]:
    """Return the rows of the cases that every run has, the other cases, and a finding on them."""
    run = [key for key in ("model", "seed") if key in table]
    present = table[[*run, "case"]].drop_duplicates()
    runs = present.groupby(run, sort=False, dropna=False)["case"]
    times = present["case"].value_counts()
    every, shared = set(times.index), set(times.index[times == runs.ngroups])
    if every == shared:
        return table, set(), []
    gaps = (
        f"{', seed '.join(str(each) for each in key if pd.notna(each))} lacks "
        + listing(sorted(every.difference(own)))
        for key, own in runs
        if len(own) < len(every)
    )
    lacking = list(islice(gaps, 20))
    if only_predicted and shared:
        left_out = f"Left out {count(len(every - shared), 'case')} that not every model has"
        kept = table[table["case"].isin(shared)].reset_index(drop=True)
        return kept, every - shared, [f"{left_out}: {'; '.join(lacking)}."]
    fix = (
        f"Add those scores, or use --only-predicted for the {count(len(shared), 'case')} in common."
        if shared
        else "No case is common to all: check how the cases are named. If several files hold one "
        "model's scores, give them one name, as NAME=PATH."
    )
    lines = "".join(f"\n  {line}" for line in lacking)
    raise InputError(f"{source}: the models were scored on different cases:{lines}\n{fix}")


def _unequal_rules(rules: dict[str, list[str]]) -> Iterator[str]:
    for rule, used in rules.items():
        if len(used) > 1:
            yield (
                f"The tables were scored with different settings of --{rule.replace('_', '-')} "
                f"({listing(used)}), so their scores are not comparable."
            )


def _shared_settings(parts: list[Part], left_out: set[str]) -> dict[str, Any]:
    first, *others = every = [part.record.get("settings", {}) for part in parts]
    shared = {
        key: value for key, value in first.items() if all(o.get(key) == value for o in others)
    }
    if left_out := left_out.union(*(each.get("left_out_cases", ()) for each in every)):
        shared["left_out_cases"] = sorted(left_out)
    return shared
