"""From what `compare` is given to the files that hold scores, read and named."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from nnunet_organbench.analysis.folder import read_provenance, record_of
from nnunet_organbench.analysis.saved.added import Headers, merged
from nnunet_organbench.analysis.saved.lesions import attach_lesions
from nnunet_organbench.analysis.saved.models import give_name, name_after_paths
from nnunet_organbench.analysis.saved.part import Part, rules_of
from nnunet_organbench.analysis.saved.summaries import read_summary
from nnunet_organbench.analysis.saved.tables import read_score_tables
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.io.labels import LabelSet
from nnunet_organbench.io.nnunet import ensembles_in
from nnunet_organbench.io.pages import WORKBOOKS
from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.progress import progress
from nnunet_organbench.scoring.own_metrics import stored_metrics
from nnunet_organbench.stats.results import Results
from nnunet_organbench.wording import listing

Source: TypeAlias = PathLike | pd.DataFrame | Results
Tables: TypeAlias = Source | Mapping[str, "Tables"] | Iterable["Tables"]
_File: TypeAlias = Path | pd.DataFrame | Results

_SUMMARIES = ("summary.json", "validation/summary.json", "validation_raw/summary.json")


def read_parts(
    tables: Tables, labels: LabelSet | None, asked: tuple[Metric, ...]
) -> tuple[list[Part], list[Path], list[str]]:
    """Return the parts, each with its model's name, the files read, and how they were read."""
    notes: list[str] = []
    files = [(name, file) for name, each in _named(tables) for file in _expand(each, asked, notes)]
    if not files:
        raise InputError("no scores were given. Name at least one table.")
    parts = []
    with progress("Reading the scores", len(files)) as advance:
        for name, file in files:
            own = _read(file, labels, asked)
            if name:
                give_name(own, name)
            parts += own
            advance(1)
    parts[0].notes += notes
    reading = [*_layouts(parts), *name_after_paths([p for p in parts if "model" not in p.table])]
    return parts, [file for _, file in files if isinstance(file, Path)], reading


def _named(tables: Tables, name: str = "") -> Iterator[tuple[str, Source]]:
    if isinstance(tables, str | os.PathLike | pd.DataFrame | Results):
        yield name, tables
    elif isinstance(tables, Mapping):
        for key, each in tables.items():
            yield from _named(each, str(key).strip())
    elif isinstance(tables, Iterable):
        for each in tables:
            yield from _named(each, name)
    else:
        raise InputError(f"{tables!r} is no table of scores. Give a path or a data frame.")


def _expand(source: Source, asked: tuple[Metric, ...], notes: list[str]) -> list[_File]:
    if isinstance(source, pd.DataFrame | Results):
        return [source]
    path = user_path(source)
    if not path.is_dir():
        return [path]
    if (path / "cases.csv").is_file():
        return [path / "cases.csv"]
    if cohorts := (read_provenance(path) or {}).get("cohorts"):
        options = " ".join(f"--cohort {name} {path / folder}" for name, folder in cohorts.items())
        raise InputError(f"{path} holds the results of cohorts. Give them as {options}.")
    folds = sorted(each for each in path.glob("fold_*") if each.is_dir())
    held_out = [each for each in folds if re.fullmatch(r"fold_\d+", each.name)]
    if found := _summaries(held_out) or _summaries([path]) or _summaries([path / "fold_all"]):
        if unused := [each.name for each in folds if not any(each in f.parents for f in found)]:
            notes.append(
                f"{path}: {listing(unused)} left out. Only folders called fold_0, fold_1 and so "
                "on count, once they have been validated."
            )
        return [*found]
    found = _summaries(ensembles_in(path) or []) or sorted(
        each
        for each in path.iterdir()
        if each.suffix.lower() in (".csv", ".tsv", *WORKBOOKS)
        and Headers(asked)(each.stem).measure
        and not re.match(r"[.~]|.*_summary$", each.stem)  # hidden, Excel's lock, or MONAI's means
    )
    if not found and ensembles_in(path) != []:
        raise InputError(
            f"{path} holds no cases.csv, summary.json or table that is named after a metric. Name "
            "the file of scores."
        )
    return [*found]


def _summaries(folders: list[Path]) -> list[Path]:
    found = ([file for name in _SUMMARIES if (file := each / name).is_file()] for each in folders)
    return [files[0] for files in found if files]


def _read(file: _File, labels: LabelSet | None, asked: tuple[Metric, ...]) -> list[Part]:
    if isinstance(file, pd.DataFrame):
        return read_score_tables(file, labels, asked)
    if isinstance(file, Results):
        scores, intact = file.scores, True
        record = {key: getattr(scores, key) for key in ("settings", "inputs", "findings", "notes")}
    elif file.suffix.lower() == ".json":
        return [read_summary(file, labels)]
    else:
        record, intact = record_of(file)
    stored = stored_metrics(record.get("settings", {}))
    source = file if isinstance(file, Path) else file.cases
    parts = read_score_tables(source, labels, merged(stored, asked), ours=intact)
    first = parts[0]
    first.metrics = stored
    first.findings[:0], first.notes[:0] = record.get("findings", ()), record.get("notes", ())
    if intact:
        first.record = record
        attach_lesions(first, file, record)
    elif record:
        first.notes.append(
            f"{Path(first.source).name} changed after scoring, so the settings recorded beside it "
            "are not cited."
        )
        first.record = {"inputs": {"rules": rules_of(record)}}
        if record.get("cross_validated") and not any(
            p.table.filter(["fold"]).count().any() for p in parts
        ):
            first.findings.append(
                f"The scores in {first.source} are cross-validated, but their folds were removed. "
                "They are tested as if one trained model had made them, which is not true. "
                "Restore the column 'fold'."
            )
    return parts


def _layouts(parts: list[Part]) -> Iterator[str]:
    sources: dict[str, dict[str, None]] = {}
    for part in parts:
        sources.setdefault(part.layout or "a row for each case and organ", {})[part.source] = None
    for layout, names in sources.items():
        yield f"{listing(names, 2)}: {layout}."
