"""From scores to the output folder: tables, provenance and the report."""

import os
import platform
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from nnunet_organbench.analysis.assessing import assess
from nnunet_organbench.analysis.folder import PROVENANCE, OutputFolder, provenance_bytes
from nnunet_organbench.analysis.kept_tables import kept_record, kept_table
from nnunet_organbench.analysis.ratings import read_ratings
from nnunet_organbench.analysis.report_files import REPORT, report_files
from nnunet_organbench.analysis.side_tables import read_case_table, read_costs
from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.io.sheets import csv_bytes, name_key
from nnunet_organbench.metrics.catalog import METRICS, Metric
from nnunet_organbench.progress import progress
from nnunet_organbench.report.plots import PlottableResults
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.assessed import Assessed
from nnunet_organbench.stats.bootstrap import REPLICATES
from nnunet_organbench.stats.cohorts import unlike_scoring
from nnunet_organbench.stats.cube import KEYS, check_size
from nnunet_organbench.stats.limits import LimitsChoice, load_limits
from nnunet_organbench.stats.margins import MarginChoice, check_margins, read_margins
from nnunet_organbench.stats.names import match_names
from nnunet_organbench.stats.results import Results as Results
from nnunet_organbench.stats.summary import FAILURE_DICE
from nnunet_organbench.stats.wilcoxon import ALPHA

SideTable: TypeAlias = PathLike | pd.DataFrame
Costs: TypeAlias = SideTable
CaseTables: TypeAlias = PathLike | Mapping[str, PathLike | None]

_TABLES = ("cases", "summary", "tests", "pairs", "verdicts")
_LIMIT_TABLES = ("acceptance", "failures")
_GROUP_TABLES = {"lesions": ("lesions", "lesion_sizes"), "radiotherapy": ("volume_agreement",)}
# These are written if they have rows.
_OTHER_TABLES = (
    *("subgroups", "observers", "ratings", "flags", "training", "optimistic"),
    *(name for names in _GROUP_TABLES.values() for name in names),
)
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
    case_table: CaseTables | None = None,
    costs: SideTable | None = None,
    seed: int = 0,
    margin: MarginChoice | None = None,
    limits: LimitsChoice | None = None,
    ratings: SideTable | None = None,
) -> None:
    """Raise, before any scoring, the `InputError` that these options would raise after it.

    Give the names of the `models`, `cases` and `organs` and the `metrics` where known, and the
    `cohorts` for `write_cohorts`. Nothing is written.
    """
    _read_options(models, reference_model, costs, seed)
    groups = _read_case_tables(case_table, dict.fromkeys(cohorts, cases))
    check_size(len(models or ()), 1, len(cases or ()), organs or ())
    rated = None if ratings is None else read_ratings(_source(ratings))
    if rated:
        known = zip(KEYS, (models, cases, organs), strict=True)
        rated.matched(**{key: names for key, names in known if names is not None})
    scored = METRICS.values() if metrics is None else metrics
    if metrics is not None or organs is not None:
        margins = read_margins(margin, scored)
        if organs is not None:
            check_margins(margins, organs, scored)
    if limits is not None and (metrics is not None or organs is not None):
        read = load_limits(limits, scored, rated.columns if rated else ())
        if organs is not None:
            read.check_organs(organs)
    if out is None:
        return
    path = user_path(out)
    existing = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if existing.is_dir() and not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not writable. Choose another output folder.")
    folder = OutputFolder(path)
    tables = [*_TABLES, *["subgroups"] * bool(groups), *["ratings"] * bool(rated)]
    tables += _LIMIT_TABLES * (limits is not None)
    tables += {name for metric in metrics or () for name in _GROUP_TABLES.get(metric.group, ())}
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
    case_table: CaseTables | None = None,
    costs: SideTable | None = None,
    seed: int = 0,
    margin: MarginChoice | None = None,
    limits: LimitsChoice | None = None,
    ratings: SideTable | None = None,
    training: pd.DataFrame | None = None,
    departures: Mapping[str, str] | None = None,
) -> dict[str, PlottableResults]:
    """Analyse each cohort, and write its tables in `out/NAME/` under one report.

    An earlier run's outputs in `out` are replaced, and no other file is touched. With None,
    nothing is written. `analysis.evaluate.evaluate` describes the other options.

    Args:
        case_table: One for all cohorts, or one for each, by the cohort's name.
        training: A row for each epoch of each run, as `report.curves.learning_curves` takes them.
        departures: For each model that departs from the shared recipe, a sentence on how.
    """
    if not cohorts:
        raise InputError("no cohort was given. Name at least one, with its scores.")
    if ratings is not None and len(cohorts) > 1:
        raise InputError("--ratings is for one cohort. Compare each cohort on its own.")
    prefixes = _prefixes(cohorts)
    models, cases, organs = (
        {name: scores.cases[key].unique().tolist() for name, scores in cohorts.items()}
        for key in KEYS
    )
    cost_table = _read_options(_all(models), reference_model, costs, seed)
    groups = _read_case_tables(case_table, cases)
    metrics = {
        column: metric
        for scores in cohorts.values()
        for column, metric in scores.catalog.items()
        if column in scores.cases and scores.cases[column].count()
    }.values()
    margins = read_margins(margin, metrics)
    check_margins(margins, _all(organs), metrics)
    rated = None if ratings is None else read_ratings(_source(ratings))
    read_limits = None
    if limits is not None:
        tables = [rated.table] if rated else [kept_table(s, "ratings") for s in cohorts.values()]
        columns = [c for table in tables if table is not None for c in table if c not in KEYS]
        read_limits = load_limits(limits, metrics, columns)
        read_limits.check_organs(_all(organs))
    named = [] if reference_model is None else [reference_model]
    assessed = {
        name: assess(
            scores,
            reference_model=next(iter(match_names(named, models[name], name_key).values()), None),
            case_table=groups.get(name),
            seed=seed,
            margins=margins,
            limits=read_limits,
            ratings=rated,
            training=training,
            departures=departures or kept_record(scores).get("departures", {}),
        )
        for name, scores in cohorts.items()
    }
    results = {
        name: replace(each, findings=(*each.findings, *unlike_scoring(assessed, name)))
        for name, each in assessed.items()
    }
    if out is None:
        return results

    path = user_path(out)
    own_files = {name: _table_files(each) for name, each in results.items()}
    private = any(scores.settings.get("private") for scores in cohorts.values())
    record = _run_record(reference_model, _described(case_table, private), cost_table, seed)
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
    inputs = [costs, ratings, *(t for s in cohorts.values() for t in s.inputs.get("tables", ()))]
    inputs += case_table.values() if isinstance(case_table, Mapping) else [case_table]
    read = [user_path(each) for each in inputs if isinstance(each, str | os.PathLike)]
    OutputFolder(path).write(files, record, read)
    return results


def _table_files(results: Assessed) -> dict[str, bytes]:
    names = [*_TABLES, *_LIMIT_TABLES * bool(results.judged)]
    names += [name for name in _OTHER_TABLES if not getattr(results, name).empty]
    files = {}
    with progress("Writing the tables", len(names)) as advance:
        for name in names:
            files[f"{name}.csv"] = csv_bytes(getattr(results, name))
            advance(1)
    return files


def _all(names: Mapping[str, Collection[str] | None]) -> list[str]:
    """Join the cohorts' names."""
    return list(dict.fromkeys(name for own in names.values() for name in own or ()))


def _source(table: SideTable) -> Path | pd.DataFrame:
    return table if isinstance(table, pd.DataFrame) else user_path(table)


def _read_options(
    models: Collection[str] | None, reference_model: str | None, costs: SideTable | None, seed: int
) -> pd.DataFrame | None:
    """Check these options, and return the costs."""
    if seed < 0:
        raise InputError(f"the seed is {seed}. Give a whole number from 0 up.")
    if reference_model is not None and models is not None and reference_model not in models:
        raise InputError(unknown_choice("reference model", reference_model, models))
    return None if costs is None else read_costs(_source(costs), models)


def _read_case_tables(
    given: CaseTables | None, cases: Mapping[str, Collection[str] | None]
) -> dict[str, pd.DataFrame]:
    """Return the subgroups of each cohort that has any, given its cases if they are known."""
    if isinstance(given, Mapping):
        paths = {name: path for name in cases if (path := given.get(name))}
        return {name: read_case_table(user_path(path), cases[name]) for name, path in paths.items()}
    return (
        dict.fromkeys(cases, read_case_table(user_path(given), _all(cases) or None))
        if given
        else {}
    )


def _described(given: CaseTables | None, private: bool) -> object:
    """Return the paths of the case tables. With DICOM, a folder's name may be a patient's."""
    if isinstance(given, Mapping):
        return {name: _described(path, private) for name, path in given.items()}
    return given and (user_path(given).name if private else str(user_path(given).resolve()))


def _prefixes(cohorts: Collection[str]) -> dict[str, str]:
    """Return each cohort's folder, with its slash."""
    prefixes = {name: name and re.sub(r"[^\w-]", "_", name)[:60] + "/" for name in cohorts}
    if len({prefix.casefold() for prefix in prefixes.values()}) < len(prefixes):
        raise InputError(f"the cohorts {', '.join(cohorts)} would share a folder. Rename one.")
    return prefixes


def _run_record(
    reference_model: str | None, case_table: object, costs: pd.DataFrame | None, seed: int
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
            "case_table": case_table,
            "costs": None if costs is None else {m: dict(c.dropna()) for m, c in costs.iterrows()},
        },
    }


def _cohort_record(results: Assessed) -> dict[str, Any]:
    scores, inputs = results.scores, dict(results.scores.inputs)
    if scores.settings.get("private") and "tables" in inputs:
        inputs["tables"] = [Path(table).name for table in inputs["tables"]]
    return {
        "settings": dict(scores.settings),
        "inputs": inputs,
        "cross_validated": results.cube.cross_validated,
        "untested": results.untested,
        "test": None if results.untested else results.design.test,
        "margins": {
            f"{m}:{organ}".rstrip(":"): size for (m, organ), size in results.margins.items()
        },
        **({"limits": results.judged.limits.given} if results.judged else {}),
        **({"departures": results.departures} if results.departures else {}),
        "findings": list(scores.findings),
        "findings_in_scores": list(results.findings[len(scores.findings) :]),
        "notes": list(scores.notes),
        "overlays": [],
    }
