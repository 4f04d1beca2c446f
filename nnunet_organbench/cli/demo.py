"""Run a small study on synthetic data, from planning to the report. It needs no GPU."""

import argparse
from pathlib import Path

from nnunet_organbench.cli.run import run_and_print

EXAMPLE = "organbench demo -o organbench-demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--out", type=Path, default="organbench-demo", help="folder (default: %(default)s)"
    )
    parser.add_argument("--data-only", action="store_true", help="write the data and run nothing")


def run(args: argparse.Namespace) -> int:
    from nnunet_organbench.study.demo import write_data, write_demo

    if args.data_only:
        write_data(args.out)
        print(f"Wrote synthetic data to {args.out}.")
        return 0
    study = write_demo(args.out)
    print(f"Running {study} on synthetic data. This takes a few minutes.", flush=True)
    return run_and_print(str(study))
