"""Fingerprint, plan, split and preprocess a data set for all ten trainers.

If stock nnU-Net has planned the data set, this builds on its plans and data. It never changes
what preprocessed data or trained models depend on. Run it again to finish an interrupted run.
"""

import argparse

EXAMPLE = "organbench plan -d 218 --overrides amos"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-d", "--dataset", required=True, help="number or name in nnUNet_raw")
    parser.add_argument(
        "--overrides", metavar="PRESET|FILE", help="amos, trial, demo or a TOML file"
    )
    parser.add_argument("--name", help="name of the plans (default: nnUNetPlans)")
    parser.add_argument(
        "--variants", nargs="+", default=(), metavar="PRESET", help="preset variants to add"
    )
    parser.add_argument("--seeds", nargs="+", type=int, metavar="N", help="seeds for repeated runs")
    parser.add_argument(
        "--holdout", type=float, metavar="SHARE", help="cases to set aside for testing, such as 0.2"
    )
    parser.add_argument(
        "--groups", metavar="TABLE", help="columns case and group; a group stays in one fold"
    )
    parser.add_argument("-j", "--workers", type=int, help="cases at once (default: up to 4)")


def run(args: argparse.Namespace) -> None:
    from nnunet_organbench.planning.plan import plan

    keys = "name", "seeds", "holdout", "groups", "variants", "workers"
    options = {key: getattr(args, key) for key in keys}
    print(f"Ready: {plan(args.dataset, args.overrides, **options)}")
