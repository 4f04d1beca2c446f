"""Show how far a study has come: each model and fold, the time left, and any failure's log."""

import argparse
from typing import Any

EXAMPLE = "organbench status study.toml"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY.toml")


def run(args: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.table import Table

    from nnunet_organbench.study.status import study_status

    steps = study_status(args.study)
    console = Console(markup=False, highlight=False)
    runs = steps[steps["model"].notna()]
    columns = [f"fold {fold}" for fold in runs["fold"].dropna().unique()]
    grid = Table("model", *columns, *(["external"] if runs["fold"].isna().any() else []))
    for model, rows in runs.groupby("model", sort=False):
        grid.add_row(str(model), *map(_cell, rows.fillna({"epochs": 0}).itertuples()))
    console.print(grid)
    for step in steps.fillna({"note": ""}).itertuples():
        if step.note or step.step not in runs["step"].array:
            print(f"{step.step}: {step.note or step.state}")
    if (steps["state"] == "outdated").any():
        print("The raw files have changed since planning. organbench run says what to do.")


def _cell(step: Any) -> str:
    unfinished = step.epochs and step.state != "done"
    return f"{step.state}\n{step.epoch}/{step.epochs}" if unfinished else step.state
