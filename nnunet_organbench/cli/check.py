"""Check the fast code on this machine, and time each network with it and without it.

Training and prediction run the same check by themselves when they first need it. Results are kept,
so after an interruption the same command goes on where it stopped.
"""

import argparse
import statistics
from typing import Any

EXAMPLE = "organbench check plain_unet swin_unetr -d 218 -o check.json"
# Each cost's name, its unit, and the factor from the stored figure to that unit.
_COSTS = {
    "forward": ("forward pass", "ms", 1000),
    "step": ("step", "ms", 1000),
    "iteration": ("iteration", "ms", 1000),
    "validation": ("validation iteration", "ms", 1000),
    "fold_hours": ("one fold, projected", "h", 1),
    "gib": ("peak memory", "GiB", 1),
}
_NOTES = {
    "busy": "was timed while other programs used the cores; run this again",
    "recompute": "computes blocks again in the backward pass, to fit in memory",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("architectures", nargs="*", metavar="MODEL", help="keys or trainers (default: the ten)")
    add("-o", "--out", metavar="FILE.json", help="write all the figures there too")
    add("-d", "--dataset", help="use this data set's plans (default: the published AMOS set-up)")
    add("-p", "--plans", default="nnUNetPlans", help="with -d (default: %(default)s)")
    add("-device", "--device", help="cuda, cuda:N or cpu (default: cuda, or without one cpu)")
    add("--only", choices=("training", "prediction"), help="leave out the other")
    add("--patch", type=int, nargs=3, metavar="N", help="without -d (on the CPU: 64 64 64)")
    add("--thorough", action="store_true", help="also compile; training then uses the fastest")
    add("--again", action="store_true", help="discard the results that were kept")


def run(args: argparse.Namespace) -> None:
    from nnunet_organbench.inference.startup import start_torch

    start_torch()

    from nnunet_organbench.checking.check import check

    names = "dataset", "plans", "device", "only", "patch", "thorough", "again"
    options = {name: getattr(args, name) for name in names}
    networks = check(args.architectures, args.out, show=_show, **options)["networks"]
    jobs = [job["costs"] for network in networks.values() for job in network.values()]
    for cost in ("forward", "step", "iteration"):
        ratios = [ratio for costs in jobs if (ratio := _ratio(costs, "fast", cost))]
        if len(ratios) > 1:
            print(
                f"{_COSTS[cost][0].capitalize()}: {statistics.geometric_mean(ratios):.2f}× stock "
                f"as the geometric mean of {len(ratios)} networks, and {min(ratios):.2f}× at least."
            )


def _stock(costs: dict[str, Any], side: str, cost: str) -> float | None:
    """Return stock's figure, if possible the one that was measured in turn with this side's."""
    return costs.get(side, {}).get(f"stock_{cost}") or costs.get("stock", {}).get(cost)


def _ratio(costs: dict[str, Any], side: str, cost: str) -> float | None:
    stock, own = _stock(costs, side, cost), costs.get(side, {}).get(cost)
    return stock / own if stock and own else None


def _show(label: str, jobs: dict[str, Any]) -> None:
    from nnunet_organbench.engine.trials import Verdict

    for purpose, job in jobs.items():
        print(f"\n{label}, {purpose}, patch {'×'.join(map(str, job['patch']))}")
        for part, verdict in job["verdicts"].items():
            print(f"  {part:<22}{Verdict(**verdict)}")
        print(f"  {'will use':<22}{', '.join(job['engine']) or 'stock code only'}")
        costs = job["costs"]
        for cost, (name, unit, factor) in _COSTS.items():
            values = {side: each.get(cost) for side, each in costs.items()}
            values = {"stock": None} | values | {"stock": _stock(costs, "fast", cost)}
            cells = []
            for side, value in values.items():
                ratio = side != "stock" and _ratio(costs, side, cost)
                times = f" ({ratio:.2f}×)" if ratio else ""
                cells += [f"{side} {factor * value:,.1f} {unit}{times}"] if value else []
            if cells:
                print(f"  {name:<22}{', '.join(cells)}")
        for side, each in job["costs"].items():
            for note in filter(
                None, (each.get("fault"), *(_NOTES.get(k) for k in each if each[k]))
            ):
                print(f"  {side:<22}{note}")
    print(end="", flush=True)
