"""Cases that must stay on one side of every split: copies of a scan, and a patient's scans."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.readers.formats import volume_name
from nnunet_organbench.planning.raw import RawDataset
from nnunet_organbench.planning.scans import raw_scans
from nnunet_organbench.wording import listing

GROUPS = "groups.csv"
SAME_SCAN = "are the same scan"
_COLUMNS = {
    "case": ("case_id", "case_name", "image_id", "scan_id", "scan", "image", "filename", "file"),
    "group": ("group_id", "patient", "patient_id", "subject", "subject_id"),
}


@dataclass(frozen=True)
class Tie:
    """Several cases, and why they belong together. The reason goes after "a and b"."""

    cases: frozenset[str]
    reason: str


def find_ties(raw: RawDataset, table: Path | None) -> list[Tie]:
    """Find the copies, and the groups of `table` and of the data set's own `groups.csv`."""
    own = raw.folder / GROUPS
    ties = []
    for path in dict.fromkeys(filter(None, [table, own if own.is_file() else None])):
        ties += _ties(_read_groups(path, raw.cases), f"are one group in {path}")
    return _ties(raw_scans(raw).items(), SAME_SCAN) + ties


def joined(cases: Iterable[str], ties: Iterable[Tie]) -> list[list[str]]:
    """Return the smallest groups that break no tie, in order. Most may be single cases."""
    groups = {case: frozenset([case]) for case in cases}
    for tie in ties:
        merged = frozenset().union(*{groups[case] for case in tie.cases})
        groups |= dict.fromkeys(merged, merged)
    return sorted(map(sorted, set(groups.values())))


def _ties(keys: Iterable[tuple[str, str]], reason: str) -> list[Tie]:
    by_key = defaultdict(set)
    for case, key in keys:
        by_key[key].add(case)
    return [Tie(frozenset(cases), reason) for cases in by_key.values() if len(cases) > 1]


def _read_groups(path: Path, cases: Collection[str]) -> list[tuple[str, str]]:
    """Pair cases with their groups. The table may have more cases than the data set, or fewer."""
    # These import pandas.
    from nnunet_organbench.io.cells import is_empty
    from nnunet_organbench.io.sheets import name_key, read_sheet

    def loosely(name: str) -> str:
        return name_key(name).lstrip("0")  # spreadsheets drop a number's leading zeros

    spellings = {loosely(case): case for case in cases}

    def find(text: str) -> str | None:
        stem = volume_name(Path(PureWindowsPath(text).name)) or text
        names = stem, re.sub(r"_\d{4}$", "", stem)
        found = [name for name in names if name in cases]
        return next(filter(None, (*found, *(spellings.get(loosely(n)) for n in names))), None)

    sheet = read_sheet(path, _COLUMNS, [*_COLUMNS])
    rows = [(find(text), text) for text in sheet.names("case")]
    unknown = [text for case, text in rows if case is None]
    if unknown and (unlisted := sorted({*cases} - {case for case, _ in rows})):
        raise InputError(
            f"{path} names {listing(unknown, 3)}, which the data set lacks, and has no row for "
            f"{listing(unlisted, 3)}. Use the data set's names, or remove those rows."
        )
    pairs = zip(rows, sheet.text("group"), strict=True)
    return [(case, loosely(group)) for (case, _), group in pairs if case and not is_empty(group)]
