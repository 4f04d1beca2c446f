"""Say what a study will cost before it runs: each model's memory, hours and disk, and the total.

It runs a few steps of each model at its full size, on a few of your cases in a temporary folder.
With no GPU at hand it counts memory and disk, and takes the times from --times.
"""

import argparse
import math

from nnunet_organbench.wording import EMPTY

EXAMPLE = "organbench estimate study.toml"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY.toml")
    parser.add_argument("--times", metavar="FILE.json", help="from organbench check -o")


def run(args: argparse.Namespace) -> None:
    from nnunet_organbench.inference.startup import start_torch

    start_torch()

    from rich.console import Console
    from rich.table import Column, Table

    from nnunet_organbench.study.estimating.estimate import estimate_study

    found = estimate_study(args.study, times=args.times)
    titles = "Runs", "Memory", "Longest step", "Time", "Disk"
    grid = Table("", *(Column(title, justify="right") for title in titles))
    for row in found.table.to_dict("records"):
        memory = EMPTY if math.isnan(row["memory_gib"]) else f"{row['memory_gib']:.1f} GiB"
        if row["least_memory_gib"] < 0.9 * row["memory_gib"]:
            memory += f" ({row['least_memory_gib']:.1f})"
        times = _time(row["run_hours"]), _time(row["hours"])
        grid.add_row(row["part"], str(row["runs"] or ""), memory, *times, _disk(row["disk_gb"]))
    grid.add_section()
    runs = str(found.table["runs"].sum())
    grid.add_row("Total", runs, "", "", _time(found.hours), _disk(found.disk_gb))
    Console(markup=False, highlight=False).print(grid)
    if found.table["least_memory_gib"].notna().any():
        print("In brackets: the least memory, with blocks computed again. That takes longer.")
    if found.device and not math.isnan(found.elapsed_hours):
        pace = f"with {found.at_once} at a time" if found.at_once else "if no job waits"
        print(f"On {found.device}, {pace}: about {_time(found.elapsed_hours)} to the report.")
    for note in found.notes:
        print(note)


def _time(hours: float) -> str:
    if math.isnan(hours):
        return EMPTY
    if hours < 1:
        return f"{hours * 3600:.0f} s" if hours < 1 / 60 else f"{hours * 60:.1f} min"
    return f"{hours:,.1f} h"


def _disk(gb: float) -> str:
    return EMPTY if math.isnan(gb) else f"{gb * 1000:.1f} MB" if gb < 1 else f"{gb:,.1f} GB"
