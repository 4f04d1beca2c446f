"""What the page's chooser needs. It makes no verdict of its own."""

from typing import Any

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import METRICS, Metric
from nnunet_organbench.report.answer import too_few
from nnunet_organbench.report.parts import Row, shown_organs
from nnunet_organbench.stats.acceptance import FAIL, NOT_CHECKED
from nnunet_organbench.stats.assessed import Assessed
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.summary import sign
from nnunet_organbench.stats.verdicts import BEHIND, NOT_TESTED, NOT_WITHIN

_TASKS = {
    "radiotherapy": ("hd95_mm", "Radiotherapy: HD95 on the organs at risk"),
    "surgery": ("hd95_mm", "Surgery: HD95 on the organ in question"),
    "volumetry": ("dice", "Volumetry: Dice, then the cheapest model"),
}
_COSTS = {"seconds": "s a volume", "gflops": "GFLOPs", "parameters": "parameters"}
_DROPPED = {FAIL: "fails the limits", NOT_CHECKED: "not checked against the limits"}


def chooser_data(results: Assessed, costs: pd.DataFrame | None) -> dict[str, Any] | None:
    """Return the data of `chooser.js`, as lists so that no name is ever a key."""
    cube, models, organs = results.cube, results.ranked_models, shown_organs(results)
    if len(models) < 2:
        return None
    covered = {column for column, _ in _TASKS.values()}
    others = {
        m.column: (m.column, f"By {m.label}") for m in cube.headline if m.column not in covered
    }
    tasks = [
        {
            "id": name,
            "metric": column,
            "label": label,
            "needs": "" if cube.has_metric(column) else f"needs {METRICS[column].label} scores",
        }
        for name, (column, label) in (_TASKS | others).items()
    ]
    return {
        "models": models,
        "organs": organs,
        "tasks": tasks,
        "metrics": {metric.column: _metric(results, metric, organs) for metric in cube.headline},
        "test": None if results.untested else results.design.test,
        "cost": None if costs is None else _cost(costs.reindex(models)),
        "limits": _limits(results, organs) if results.judged else None,
    }


def _limits(results: Assessed, organs: list[str]) -> dict[str, Any]:
    """Say by organ why each model is dropped, and whom each beats, in case the leader is."""
    cube, models = results.cube, results.ranked_models
    verdicts = results.acceptance.set_index(["organ", "model"])["verdict"].to_dict()
    order = [cube.models.index(model) for model in models]
    places = np.ix_([cube.organs.index(organ) for organ in organs], order, order)
    return {
        "dropped": [[_DROPPED.get(verdicts.get((o, m), ""), "") for m in models] for o in organs],
        "beats": {
            column: [[np.flatnonzero(row).tolist() for row in organ] for organ in beats[places]]
            for column, beats in results.beats.items()
        },
    }


def _metric(results: Results, metric: Metric, organs: list[str]) -> dict[str, Any]:
    verdicts = results.verdict_rows
    groups = [verdicts.get((organ, metric.column), []) for organ in organs]
    objections = [{row["model"]: _objection(row) for row in rows} for rows in groups]
    return {
        "label": metric.label,
        "unit": metric.unit,
        "digits": metric.digits,
        "sign": sign(metric),
        "mean": _lists(results.by_organ(metric.column).loc[organs]),
        "missed": _lists(results.by_organ(metric.column, "missed").loc[organs]),
        "margin": [bool(rows and rows[0]["margin"] > 0) for rows in groups],
        "few": [too_few(results, rows) for rows in groups],
        "objection": [
            [each.get(model, "no score") for model in results.ranked_models] for each in objections
        ],
    }


def _objection(row: Row) -> str:
    """Say what keeps a model off an organ's shortlist. A margin, where there is one, decides."""
    verdict = row["margin_verdict"] if row["margin"] > 0 else row["verdict"]
    return verdict if verdict in (BEHIND, NOT_WITHIN, NOT_TESTED) else ""


def _cost(costs: pd.DataFrame) -> dict[str, Any] | None:
    """Choose a cost that every model has; times from different devices are not comparable."""
    if "device" in costs and costs["device"].nunique() > 1:
        costs = costs.drop(columns="seconds", errors="ignore")
    for column, unit in _COSTS.items():
        if column in costs and costs[column].notna().all():
            return {"unit": unit, "values": costs[column].tolist()}
    return None


def _lists(table: pd.DataFrame) -> list[list[float | None]]:
    return [[None if pd.isna(v) else float(v) for v in row] for row in table.to_numpy()]
