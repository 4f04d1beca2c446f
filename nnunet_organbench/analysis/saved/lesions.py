"""The rows of `lesions.csv`, which follow a run's scores into `compare`."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nnunet_organbench.analysis.folder import listed_hash
from nnunet_organbench.analysis.saved.part import Part
from nnunet_organbench.scoring.scores import LESION_COLUMNS
from nnunet_organbench.stats.cube import KEYS
from nnunet_organbench.stats.results import Results

_FILE = "lesions.csv"


def attach_lesions(part: Part, source: Path | Results, record: Mapping[str, Any]) -> None:
    """Give a table that is as we wrote it its lesions, each with the line of its organ's scores."""
    if "false_lesions" not in part.table:
        return
    if isinstance(source, Results):
        cases, lesions = source.cases, source.scores.lesions
    else:
        cases, lesions = _read(source, usecols=KEYS), _beside(source, record)
    if lesions is not None:
        lines = cases[KEYS].assign(line=part.table.index)
        part.lesions = lesions.merge(lines, on=KEYS).drop(columns=KEYS)


def join_lesions(table: pd.DataFrame, parts: Sequence[Part]) -> pd.DataFrame | None:
    """Return the lesions under the names in `table`, which is indexed by part and line.

    Pooled counts need every model's lesions, so there are none if any table lacks them.
    """
    counted = {n: part.lesions for n, part in enumerate(parts) if "false_lesions" in part.table}
    known = {n: lesions for n, lesions in counted.items() if lesions is not None}
    if not counted or len(known) < len(counted):
        return None
    rows = pd.concat(lesions.assign(part=number) for number, lesions in known.items())
    return rows.join(table[KEYS], on=["part", "line"])[LESION_COLUMNS].reset_index(drop=True)


def _beside(table: Path, record: Mapping[str, Any]) -> pd.DataFrame | None:
    if _FILE not in record["outputs"]:  # with no lesion at all, there is no file
        return (
            pd.DataFrame(columns=LESION_COLUMNS)
            if "lesion_sizes.csv" in record["outputs"]
            else None
        )
    path = table.resolve().with_name(_FILE)
    content = path.read_bytes() if path.is_file() else b""
    return _read(io.BytesIO(content)) if listed_hash(content) == record["outputs"][_FILE] else None


def _read(file: Path | io.BytesIO, **options: Any) -> pd.DataFrame:
    """Read one of our own files, in which a name such as NA or 007 is text."""
    table = pd.read_csv(file, dtype=object, keep_default_na=False, **options)
    numbers = table.columns.difference([*KEYS, "status"])
    table[numbers] = table[numbers].mask(table[numbers] == "").astype(float)
    return table.astype({"lesion": int} if "lesion" in table else {})
