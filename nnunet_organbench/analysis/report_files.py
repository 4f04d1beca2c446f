"""The report's files: drawn, or taken from the output folder if nothing that they show changed."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

import nnunet_organbench.report
from nnunet_organbench.analysis.folder import PROVENANCE, listed_hash, read_provenance
from nnunet_organbench.analysis.overlay_files import describe_overlays, find_overlays
from nnunet_organbench.files import digest
from nnunet_organbench.io.sheets import name_key
from nnunet_organbench.stats.assessed import Assessed
from nnunet_organbench.stats.names import match_names
from nnunet_organbench.stats.results import Results

REPORT = "report.html"


@dataclass(frozen=True)
class ReportFiles:
    """The files by their relative paths, and what the provenance keeps about them.

    Attributes:
        overlays: Each cohort's descriptions of them.
        fingerprint: Of everything that the report was made from.
    """

    files: dict[str, bytes]
    overlays: dict[str, list[dict[str, Any]]]
    fingerprint: str


def report_files(
    out: Path,
    results: Mapping[str, Assessed],
    folders: Mapping[str, str],
    tables: Mapping[str, Mapping[str, bytes]],
    costs: pd.DataFrame | None,
    records: object,
) -> ReportFiles:
    """Return the report over these cohorts, given their CSV files and the run's records."""
    hashes = [digest(content) for files in tables.values() for content in files.values()]
    code = sorted(Path(nnunet_organbench.report.__file__).parent.glob("**/*.*"))
    hashes += [digest(path.read_bytes()) for path in code if path.suffix != ".pyc"]
    made_from = [records, hashes, [_stamps(each) for each in results.values()]]
    fingerprint = digest(json.dumps(made_from, default=str).encode())
    if earlier := _earlier(out, folders, fingerprint):
        return earlier

    from nnunet_organbench.report.page import render  # imports matplotlib

    overlays = {name: find_overlays(each, tables[name]) for name, each in results.items()}
    own_costs = {name: _costs_of(each, costs) for name, each in results.items()}
    page, parts = render(results, folders, own_costs, overlays)
    described = {name: describe_overlays(pictures) for name, pictures in overlays.items()}
    return ReportFiles({**parts, REPORT: page.encode()}, described, fingerprint)


def _stamps(results: Results) -> list[object]:
    """Describe the files that the overlays come from, without reading them."""
    if read_case := results.scores.read_case:
        paths = [path for case in results.cube.cases for path in read_case(case).files]
    else:
        folders = {Path(table).parent for table in results.scores.inputs.get("tables", ())}
        return [(read_provenance(folder) or {}).get("overlays") for folder in sorted(folders)]
    return [(path, stat.st_size, stat.st_mtime_ns) for path in paths for stat in [path.stat()]]


def _earlier(out: Path, folders: Mapping[str, str], fingerprint: str) -> ReportFiles | None:
    """Load the last run's report, if it was made from the same and is still whole."""
    record = read_provenance(out) or {}
    if record.get("report_of") != fingerprint:
        return None
    outputs = record["outputs"]
    with suppress(OSError):
        names = (name for name in outputs if not name.endswith((".csv", PROVENANCE)))
        files = {name: (out / name).read_bytes() for name in names}
        records = {name: read_provenance(out / folder) or {} for name, folder in folders.items()}
        whole = all(listed_hash(content) == outputs[name] for name, content in files.items())
        if whole and all(each.get("report_of") == fingerprint for each in records.values()):
            overlays = {name: each["overlays"] for name, each in records.items()}
            return ReportFiles(files, overlays, fingerprint)
    return None


def _costs_of(results: Results, costs: pd.DataFrame | None) -> pd.DataFrame | None:
    """Index the costs by this cohort's spelling of the models."""
    if costs is None:
        return None
    return costs.rename(index=match_names(list(costs.index), results.cube.models, name_key))
