"""Fingerprint, plan, split and preprocess a data set for all ten trainers.

Run it again to finish an interrupted run. It keeps your other configurations, and refuses to
change plans that preprocessed data or trained models depend on.
"""

import argparse

EXAMPLE = "organbench plan -d 218 --overrides amos"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-d", "--dataset", required=True, help="number or name in nnUNet_raw")
    parser.add_argument(
        "--overrides", metavar="PRESET|FILE", help="amos, trial, demo or a TOML file"
    )
    parser.add_argument("--name", help="name of the plans (default: nnUNetPlans)")
    parser.add_argument("-j", "--workers", type=int, help="cases at once (default: up to 4)")


def run(args: argparse.Namespace) -> None:
    from nnunet_organbench.planning.plan import plan

    print(f"Ready: {plan(args.dataset, args.overrides, name=args.name, workers=args.workers)}")
