"""Clinicians' ratings and editing times, as more columns of the scores."""

import re
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from nnunet_organbench.analysis.side_tables import (
    CASE_HEADERS,
    LOOSE_CASE_HEADERS,
    MODEL_HEADERS,
    case_names,
    loosely,
)
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.labels import organ_key
from nnunet_organbench.io.sheets import name_key, read_sheet
from nnunet_organbench.metrics.catalog import METRICS
from nnunet_organbench.stats.cube import KEYS, OVERALL
from nnunet_organbench.wording import count, listing

_HEADERS = {
    "model": (*MODEL_HEADERS, "tool", "vendor"),
    "case": (*CASE_HEADERS, "id", *LOOSE_CASE_HEADERS),
    "organ": ("structure", "roi", "roi_name", "oar", "label"),
}
# Other columns are never read, as they may hold patient details.
_WORDS = ("rating", "score", "grade", "time", "minutes", "min", "seconds")
_SAME: dict[str, Callable[[str], Hashable]] = {
    "model": name_key,
    "case": loosely,
    "organ": organ_key,
}


@dataclass(frozen=True)
class Ratings:
    """A table as it was read, indexed by line.

    Attributes:
        table: `KEYS`, of which the model may be empty, and then the numbers.
        ignored: The headers of its other columns.
    """

    name: str
    table: pd.DataFrame
    ignored: list[str]

    @property
    def columns(self) -> list[str]:
        """Those of the numbers."""
        return list(self.table.columns[len(KEYS) :])

    def matched(self, **scored: Collection[str]) -> pd.DataFrame:
        """Return the rows of what was scored, given the names of each of `KEYS` that is known."""
        table = self.table.copy()
        if not table["model"].all() and (models := scored.get("model")):
            if len(models) > 1:
                raise InputError(
                    f"{self.name} has no column for model. Add one: there are several."
                )
            table["model"] = next(iter(models))
        for key, given in scored.items():
            names = {*given, OVERALL} if key == "organ" else {*given}
            spelling = {_SAME[key](name): name for name in names}
            found = {n: n if n in names else spelling.get(_SAME[key](n)) for n in table[key]}
            if not any(found.values()):
                raise InputError(
                    f"{self.name} names no {key} that was scored: it has {listing(found, 3)}, and "
                    f"the scores have {listing(sorted(given), 3)}. Use the same names in both."
                )
            table[key] = table[key].map(found)
        table = table.dropna(subset=KEYS)
        if (again := table.duplicated(KEYS)).any():
            raise InputError(
                f"{self.name}, line {again.idxmax()}: this model, case and organ have a row "
                "already. Keep one row, and give each clinician a column."
            )
        return table

    def notes(self) -> list[str]:
        """Say which columns were read."""
        rest = f" Its other columns were not read: {listing(self.ignored)}." * bool(self.ignored)
        return [f"{self.name} gave {listing(self.columns)}.{rest}"]

    def findings(self, matched: pd.DataFrame) -> list[str]:
        """Give the lines of the rows that were left out. Their names may be patients'."""
        if not len(lines := self.table.index.difference(matched.index)):
            return []
        return [
            f"In {self.name}, the model, case or organ of {count(len(lines), 'row')} has no "
            f"scores. Left out: line {listing(lines)}."
        ]


def read_ratings(source: Path | pd.DataFrame) -> Ratings:
    """Read a row for each model, case and organ. A row with no organ is about the whole case."""
    sheet = read_sheet(source, _HEADERS, ["case"])
    words = {h: re.findall(r"[^\W_]+", name_key(h)) for h in sheet.cells if h not in KEYS}
    taken = {
        header: "_".join(own)
        for header, own in words.items()
        if any(word.rstrip("0123456789") in _WORDS for word in own)
    }
    if not taken:
        raise InputError(
            f"{sheet.source} has no ratings or times. Name such a column with one of these "
            f"words: {', '.join(_WORDS)}."
        )
    if len({*taken.values()} - {*METRICS}) < len(taken):
        raise InputError(f"{sheet.source}: two of {listing(taken)} have one name. Rename one.")
    numbers = sheet.numbers(taken)
    for header, column in numbers.items():
        if (endless := np.isinf(column)).any():
            raise sheet.fault(endless.idxmax(), header, "not a number. Fix or empty it.")
    keys = {
        "model": sheet.names("model") if "model" in sheet.cells else "",
        "case": case_names(sheet.names("case")),
        "organ": sheet.text("organ").replace("", OVERALL) if "organ" in sheet.cells else OVERALL,
    }
    name = source.name if isinstance(source, Path) else "the table of ratings"
    table = pd.DataFrame(keys).join(numbers.rename(columns=taken))
    return Ratings(name, table, [header for header in words if header not in taken])


def with_ratings(cases: pd.DataFrame, ratings: pd.DataFrame) -> pd.DataFrame:
    """Add the organs' ratings to the scores, in place of any columns of the same names."""
    if ratings.empty:
        return cases
    by_organ = ratings[ratings["organ"] != OVERALL].dropna(axis=1, how="all")
    if by_organ.empty:
        return cases
    kept = cases.drop(columns=by_organ.columns.difference(KEYS), errors="ignore")
    return kept.merge(by_organ, how="left", on=KEYS)
