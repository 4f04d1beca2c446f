"""From scores to the output folder: tables, provenance and the report."""

import os
import platform
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from typing import Any, TypeAlias

import pandas as pd

from nnunet_organbench.analysis.folder import PROVENANCE, OutputFolder, provenance_bytes
from nnunet_organbench.analysis.report_files import REPORT, report_files
from nnunet_organbench.analysis.side_tables import read_case_table, read_costs
from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.io.sheets import csv_bytes, name_key
from nnunet_organbench.metrics.catalog import METRICS, Metric
from nnunet_organbench.progress import progress
from nnunet_organbench.report.plots import PlottableResults
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.bootstrap import REPLICATES
from nnunet_organbench.stats.cohorts import unlike_scoring
from nnunet_organbench.stats.cube import check_size
from nnunet_organbench.stats.margins import MarginChoice, check_margins, read_margins
from nnunet_organbench.stats.names import match_names
from nnunet_organbench.stats.results import Results, analyse
from nnunet_organbench.stats.summary import FAILURE_DICE
from nnunet_organbench.stats.wilcoxon import ALPHA

Costs: TypeAlias = PathLike | pd.DataFrame

_TABLES = ("cases", "summary", "tests", "pairs", "verdicts")
_PACKAGES = (
    *("nnunet-organbench", "numpy", "pandas", "scipy", "matplotlib"),
    *("numba", "nibabel", "surface-distance"),
)
_ONLY = ""  # the name of a cohort whose files go straight into the output folder


def check_options(
    out: PathLike | None,
    *,
    models: Collection[str] | None = None,
    cases: Collection[str] | None = None,
    organs: Collection[str] | None = None,
    metrics: Collection[Metric] | None = None,
    cohorts: Collection[str] = (_ONLY,),
    reference_model: str | None = None,
    report: bool = True,
    case_table: PathLike | None = None,
    costs: Costs | None = None,
    seed: int = 0,
    margin: MarginChoice | None = None,
) -> None:
    """Raise, before any scoring, the `InputError` that these options would raise after it.

    Give the names of the `models`, `cases` and `organs` where known, and of the `cohorts` for
    `write_cohorts`. Nothing is written.
    """
    _read_options(models, cases, reference_model, case_table, costs, seed)
    check_size(len(models or ()), 1, len(cases or ()), organs or ())
    margins = read_margins(margin)
    if organs is not None:
        check_margins(margins, organs, METRICS.values() if metrics is None else metrics)
    if out is None:
        return
    path = user_path(out)
    existing = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if existing.is_dir() and not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not writable. Choose another output folder.")
    folder = OutputFolder(path)
    tables = (*_TABLES, "subgroups") if case_table else _TABLES
    names = [f"{prefix}{table}.csv" for prefix in _prefixes(cohorts).values() for table in tables]
    if report:
        names += [REPORT, *(name for name in folder.listed if not name.endswith(".csv"))]
    folder.check(names)


def write_results(scores: Scores, out: PathLike | None, **options: Any) -> PlottableResults:
    """Do as `write_cohorts` for one cohort, whose files go straight into `out`."""
    return write_cohorts({_ONLY: scores}, out, **options)[_ONLY]


def write_cohorts(
    cohorts: Mapping[str, Scores],
    out: PathLike | None,
    *,
    reference_model: str | None = None,
    report: bool = True,
    case_table: PathLike | None = None,
    costs: Costs | None = None,
    seed: int = 0,
    margin: MarginChoice | None = None,
) -> dict[str, PlottableResults]:
    """Analyse each cohort, and write its tables in `out/NAME/` under one report.

    An earlier run's outputs in `out` are replaced, and no other file is touched. With None,
    nothing is written. `analysis.evaluate.evaluate` describes the options.
    """
    if not cohorts:
        raise InputError("no cohort was given. Name at least one, with its scores.")
    prefixes = _prefixes(cohorts)
    models = {name: list(scores.cases["model"].unique()) for name, scores in cohorts.items()}
    cases = {case for scores in cohorts.values() for case in scores.cases["case"].unique()}
    every_model = dict.fromkeys(model for names in models.values() for model in names)
    groups, cost_table = _read_options(every_model, cases, reference_model, case_table, costs, seed)
    margins = read_margins(margin)
    tables = [scores.cases for scores in cohorts.values()]
    organs = dict.fromkeys(organ for table in tables for organ in table["organ"].unique())
    metrics = [m for c, m in METRICS.items() if any(c in t and t[c].count() for t in tables)]
    check_margins(margins, organs, metrics)
    named = [] if reference_model is None else [reference_model]
    analysed = {
        name: analyse(
            scores,
            reference_model=next(iter(match_names(named, models[name], name_key).values()), None),
            case_table=groups,
            seed=seed,
            margins=margins,
        )
        for name, scores in cohorts.items()
    }
    results = {
        name: PlottableResults(
            **vars(replace(each, findings=(*each.findings, *unlike_scoring(analysed, name))))
        )
        for name, each in analysed.items()
    }
    if out is None:
        return results

    path = user_path(out)
    own_files = {name: _table_files(each) for name, each in results.items()}
    record = _run_record(reference_model, case_table, cost_table, seed)
    records = {name: _cohort_record(each) for name, each in results.items()}
    files: dict[str, bytes] = {}
    if report:
        drawn = report_files(path, results, prefixes, own_files, cost_table, [record, records])
        files, record["report_of"] = drawn.files, drawn.fingerprint
        records = {name: records[name] | {"overlays": drawn.overlays[name]} for name in records}
    for name, own in own_files.items():
        if name != _ONLY:
            own[PROVENANCE] = provenance_bytes(record | records[name], own)
        files |= {prefixes[name] + file: content for file, content in own.items()}
    record |= records[_ONLY] if _ONLY in results else {"cohorts": prefixes}
    inputs = [case_table, costs, *(t for s in cohorts.values() for t in s.inputs.get("tables", ()))]
    read = [user_path(each) for each in inputs if isinstance(each, str | os.PathLike)]
    OutputFolder(path).write(files, record, read)
    return results


def _table_files(results: Results) -> dict[str, bytes]:
    names = _TABLES if results.subgroups.empty else (*_TABLES, "subgroups")
    files = {}
    with progress("Writing the tables", len(names)) as advance:
        for name in names:
            files[f"{name}.csv"] = csv_bytes(getattr(results, name))
            advance(1)
    return files


def _read_options(
    models: Collection[str] | None,
    cases: Collection[str] | None,
    reference_model: str | None,
    case_table: PathLike | None,
    costs: Costs | None,
    seed: int,
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    if seed < 0:
        raise InputError(f"the seed is {seed}. Give a whole number from 0 up.")
    if reference_model is not None and models is not None and reference_model not in models:
        raise InputError(unknown_choice("reference model", reference_model, models))
    if costs is not None:
        source = costs if isinstance(costs, pd.DataFrame) else user_path(costs)
        costs = read_costs(source, models)
    return read_case_table(user_path(case_table), cases) if case_table else None, costs


def _prefixes(cohorts: Collection[str]) -> dict[str, str]:
    """Return each cohort's folder, with its slash."""
    prefixes = {name: name and re.sub(r"[^\w-]", "_", name)[:60] + "/" for name in cohorts}
    if len({prefix.casefold() for prefix in prefixes.values()}) < len(prefixes):
        raise InputError(f"the cohorts {', '.join(cohorts)} would share a folder. Rename one.")
    return prefixes


def _run_record(
    reference_model: str | None, case_table: PathLike | None, costs: pd.DataFrame | None, seed: int
) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "versions": versions,
        "statistics": {
            "reference_model": reference_model,
            "alpha": ALPHA,
            "seed": seed,
            "bootstrap_replicates": REPLICATES,
            "failure_dice": FAILURE_DICE,
            "case_table": case_table and str(user_path(case_table).resolve()),
            "costs": None if costs is None else {m: dict(c.dropna()) for m, c in costs.iterrows()},
        },
    }


def _cohort_record(results: Results) -> dict[str, Any]:
    scores = results.scores
    return {
        "settings": dict(scores.settings),
        "inputs": dict(scores.inputs),
        "cross_validated": results.cube.cross_validated,
        "untested": results.untested,
        "test": None if results.untested else results.design.test,
        "margins": {
            f"{m}:{organ}".rstrip(":"): size for (m, organ), size in results.margins.items()
        },
        "findings": list(scores.findings),
        "findings_in_scores": list(results.findings[len(scores.findings) :]),
        "notes": list(scores.notes),
        "overlays": [],
    }
