"""Show how far a study has come: each model and fold, the time left, and any failure's log."""

import argparse
from typing import Any

EXAMPLE = "organbench status study.toml --curves"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY.toml")
    parser.add_argument(
        "--curves", action="store_true", help="also draw the learning curves so far, as a PNG"
    )


def run(args: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.table import Table

    from nnunet_organbench.study.status import draw_curves, study_status

    steps = study_status(args.study)
    runs = steps[steps["fold"].notna() | steps["cohort"].notna()]
    cells: dict[str, dict[str, str]] = {}
    for step in runs.fillna({"seed": -1, "fold": -1, "epochs": 0}).to_dict("records"):
        row = step["model"] + f", seed {step['seed']}" * (step["seed"] >= 0)
        column = f"fold {step['fold']}" if step["fold"] >= 0 else step["cohort"]
        cells.setdefault(row, {})[column] = _cell(step)
    columns = [*dict.fromkeys(column for row in cells.values() for column in row)]
    grid = Table("model", *columns)
    for row, states in cells.items():
        grid.add_row(row, *(states.get(column, "") for column in columns))
    Console(markup=False, highlight=False).print(grid)
    for step in steps.fillna({"note": ""}).to_dict("records"):
        if step["note"] or step["step"] not in runs["step"].array:
            print(f"{step['step']}: {step['note'] or step['state']}")
    if (steps["state"] == "outdated").any():
        print("The raw files have changed since planning. organbench run says what to do.")
    if args.curves:
        print(f"Learning curves: {draw_curves(args.study)}")


def _cell(step: Any) -> str:
    unfinished = step["epochs"] and step["state"] != "done"
    return step["state"] + f"\n{step['epoch']}/{step['epochs']}" * bool(unfinished)
