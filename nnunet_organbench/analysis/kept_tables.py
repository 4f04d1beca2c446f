"""What lies beside a `cases.csv` of ours, for a later comparison of those scores."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from nnunet_organbench.analysis.folder import listed_hash, record_of
from nnunet_organbench.io.sheets import read_sheet
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.cube import OVERALL

_TEXT = {"model", "observer", "against", "case", "organ", "status", "device"}
_WHOLE = ["fold", "seed", "epoch", "flag"]


def kept_record(scores: Scores) -> dict[str, Any]:
    """Return the provenance of scores that are one output folder's, as they were written."""
    if len(tables := scores.inputs.get("tables", ())) != 1:
        return {}
    record, unchanged = record_of(Path(tables[0]))
    return record if unchanged else {}


def kept_table(scores: Scores, name: str) -> pd.DataFrame | None:
    """Read that folder's NAME.csv, unless it was edited, or its models or organs were renamed."""
    if len(tables := scores.inputs.get("tables", ())) != 1:
        return None
    path = Path(tables[0]).with_name(f"{name}.csv")
    with suppress(OSError):
        content = path.read_bytes()
        if listed_hash(content) != kept_record(scores).get("outputs", {}).get(path.name):
            return None
        table = _read(path, content.partition(b",")[0].decode())
        keys = table.columns.intersection(["organ"] if name == "optimistic" else ["model", "organ"])
        if all(table[key].isin([*scores.cases[key].unique(), OVERALL]).all() for key in keys):
            return table
    return None


def _read(path: Path, first: str) -> pd.DataFrame:
    sheet = read_sheet(path, {first: ()}, [first])
    numbers = sheet.numbers([column for column in sheet.cells if column not in _TEXT])
    numbers = numbers.astype(dict.fromkeys(numbers.columns.intersection(_WHOLE), "Int64"))
    columns = {name: numbers[name] if name in numbers else sheet.text(name) for name in sheet.cells}
    return pd.DataFrame(columns).reset_index(drop=True)
