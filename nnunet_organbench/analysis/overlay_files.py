"""A cohort's overlays: drawn from its label maps, or taken over from the run that scored them."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nnunet_organbench.analysis.folder import CASES, listed_hash, record_of
from nnunet_organbench.files import digest
from nnunet_organbench.io.sheets import csv_bytes
from nnunet_organbench.report.parts import Picture
from nnunet_organbench.report.wanted import FAILING
from nnunet_organbench.stats.assessed import Assessed
from nnunet_organbench.stats.cube import KEYS

_DESCRIPTION = ("name", "title", "caption", "width_px", "folded", "organ")


def find_overlays(results: Assessed, tables: Mapping[str, bytes]) -> list[Picture]:
    """Draw the overlays, or else load those that were made for these very CSV files."""
    if results.scores.read_case:
        from nnunet_organbench.report.overlays import overlays  # imports matplotlib

        return overlays(results, results.scores.read_case, results.judged)
    for table in results.scores.inputs.get("tables", ()):
        folder, record = Path(table).parent, record_of(Path(table))[0]
        outputs = record.get("outputs", {})
        same_scores, same_failures = (
            name in tables and outputs.get(name) == listed_hash(tables[name])
            for name in (CASES, "failures.csv")
        )
        if not same_scores and len(rated := results.ratings.columns.difference(KEYS)):
            unrated = results.cases.drop(columns=rated, errors="ignore")
            same_scores = outputs.get(CASES) == listed_hash(csv_bytes(unrated))
        if same_scores:
            kept = (p for each in record.get("overlays", ()) if (p := _load(folder, each)))
            return [p for p in kept if same_failures or not p.name.startswith(FAILING)]
    return []


def describe_overlays(pictures: list[Picture]) -> list[dict[str, Any]]:
    """Return what the provenance keeps of each overlay, for `find_overlays`."""
    return [
        {key: getattr(picture, key) for key in _DESCRIPTION} | {"hash": _hash(picture)}
        for picture in pictures
    ]


def _hash(picture: Picture) -> str:
    return digest(picture.png + picture.pdf)


def _load(folder: Path, described: dict[str, Any]) -> Picture | None:
    """Load a figure, unless it has been removed or changed."""
    with suppress(OSError):
        stem = f"figures/{Path(described['name']).name}"
        png, pdf = ((folder / f"{stem}.{kind}").read_bytes() for kind in ("png", "pdf"))
        fields = {key: described[key] for key in _DESCRIPTION if key in described}
        picture = Picture(png=png, pdf=pdf, scan=True, **fields)
        if stem == f"figures/{picture.name}" and _hash(picture) == described["hash"]:
            return picture
    return None
